"""Plot what `benchmarks.accuracy` prints: pipe that to `python -m scripts.accuracy_picture`."""

import sys
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
MEASURES = ("auc", "pauc@0.1", "prec@0.02")
PEERS = {"LightGBM": (4, "#c45a10"), "CatBoost": (5, "#1f5fa8")}


def main() -> None:
    lines = sys.stdin.read().splitlines()
    table = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if line.startswith("| ")]
    figure = Figure(figsize=(10, 6), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(MEASURES), sharey=True), MEASURES):
        rows = [row for row in table if row[1] == measure and not row[0].startswith("*")][::-1]
        for peer, (column, colour) in PEERS.items():
            leads = [float(row[2]) - float(row[column]) for row in rows]
            axes.plot(leads, [row[0] for row in rows], "o", color=colour, alpha=0.8, label=f"over {peer}")
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xscale("symlog", linthresh=0.01)
        axes.set_xticks([-0.1, -0.01, 0, 0.01, 0.1], ["−0.1", "−0.01", "0", "0.01", "0.1"])
        axes.set(title=measure, xlim=(-0.6, 0.6), xlabel="metricfit's lead")
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(DOCS / "images" / "accuracy.png", dpi=100)


if __name__ == "__main__":
    main()
