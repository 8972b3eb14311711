"""Draw the pictures of docs/consistency.md into docs/images."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.neighbors import KNeighborsClassifier

from metricfit import AUCClassifier, RobustKNNClassifier
from metricfit._report.charts import house_style
from metricfit.consistency import CentredForestClassifier, HistogramClassifier, Problem, bayes_gap, check_loss

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "images"
SIZES = (100, 300, 1000, 3000, 10_000, 30_000)
GOOD = {"color": "#1f5fa8"}
BAD = {"color": "#c2570c", "marker": "s", "linestyle": "--"}
ALSO_BAD = {"color": "#5b6676", "marker": "^", "linestyle": "-."}


def growing_k(n: int) -> int:
    return int(n**0.6) | 1


def limit(axes: Axes, value: float, label: str) -> None:
    axes.axhline(value, color="#1c2430", linewidth=1, linestyle=":", label=label)
    axes.legend()


def neighbours(figure: Figure) -> None:
    axes = figure.subplots()
    for label, model, style in [
        ("k = 1", KNeighborsClassifier(1), BAD),
        ("k = 9", KNeighborsClassifier(9), ALSO_BAD),
        ("k = √n", lambda n: KNeighborsClassifier(int(n**0.5) | 1), GOOD),
    ]:
        bayes_gap(model, "ramp", sizes=SIZES, test_size=3000).plot(axes, label=label, **style)
    limit(axes, 1 / 12, "Limit for k = 1: 1/12")
    axes.set_title("k-NN reaches the Bayes risk only if k grows")


def partitions(figure: Figure) -> None:
    disc = Problem(
        lambda n, rng: rng.random((n, 2)), lambda X: np.clip(1.6 - 3 * np.hypot(*(X - 0.5).T), 0.1, 0.9)
    )
    forest = partial(CentredForestClassifier, n_estimators=11)
    rules: dict[str, list[tuple[str, Any]]] = {
        "Histogram rule": [
            ("√n bins a side: cells stay nearly empty", lambda n: HistogramClassifier(round(n**0.5))),
            ("3 bins a side: cells do not shrink", HistogramClassifier(3)),
            ("The default: ∜n bins a side", HistogramClassifier()),
        ],
        "Centred forest": [
            ("Depth √n: cells empty out", lambda n: forest(round(n**0.5))),
            ("Depth 3: cells do not shrink", forest(3)),
            ("The default: depth ⅔ log₂ n", forest()),
        ],
    }
    for axes, (title, lines) in zip(figure.subplots(1, 2, sharey=True), rules.items()):
        for (label, model), style in zip(lines, (BAD, ALSO_BAD, GOOD)):
            bayes_gap(model, disc, sizes=SIZES, repeats=5, test_size=3000).plot(axes, label=label, **style)
        axes.set(title=title, ylim=(0, 0.36))
        axes.legend(loc="upper right")
        axes.label_outer()


def noise(figure: Figure) -> None:
    for axes, rates in zip(figure.subplots(1, 2, sharey=True), [(0.2, 0.2), (0.4, 0.0)]):
        for label, model, style in [
            ("k-NN", lambda n: KNeighborsClassifier(growing_k(n)), BAD),
            ("RkNN, estimating the rates", lambda n: RobustKNNClassifier(growing_k(n)), GOOD),
        ]:
            gap = bayes_gap(model, "plateaus", sizes=SIZES[:5], noise_rates=rates, test_size=2000)
            gap.plot(axes, label=label, **style)
        kind = "Symmetric" if rates[0] == rates[1] else "Asymmetric"
        axes.set(title=f"{kind} noise: τ₊ = {rates[0]:g}, τ₋ = {rates[1]:g}", ylim=(0, 0.23))
        axes.label_outer()
    limit(axes, 1 / 18, "Limit for k-NN: 1/18")


def hinge_and_square(figure: Figure) -> None:
    found = check_loss("hinge", task="auc").counterexample
    assert found is not None
    eta = np.array(found.distribution["eta"])
    problem = Problem(lambda n, rng: np.eye(3)[rng.integers(3, size=n)], lambda X: X @ eta)
    rng = np.random.default_rng(0)
    X = problem.sample(100_000, rng)
    y = rng.random(len(X)) < problem.eta(X)
    left, right = figure.subplots(1, 2)
    for loss, style in [("hinge", BAD), ("square", GOOD)]:
        model = AUCClassifier(loss, alpha=1e-5)
        gap = bayes_gap(model, problem, sizes=SIZES, metric="auc", repeats=20, tie_tolerance=0.01)
        gap.plot(right, label=f"{loss.title()} loss", **style)
        scores = model.fit(X, y).decision_function(np.eye(3))
        left.plot(eta, scores - scores[0], **{"marker": "o", "label": f"{loss.title()} loss", **style})
    limit(right, found.best - found.reached, "Predicted for the hinge")
    left.set(title="The hinge ties two points", xlabel="Pr(positive)", ylabel="Score, from 100,000 rows")
    left.legend()
    right.set_title("More rows do not close its gap")


def main() -> None:
    pictures: dict[str, tuple[Callable[[Figure], None], float]] = {
        "neighbours": (neighbours, 7),
        "partitions": (partitions, 10),
        "noise": (noise, 10),
        "auc": (hinge_and_square, 10),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, (draw, width) in pictures.items():
        with house_style():
            figure = Figure(figsize=(width, 4), layout="constrained")
            draw(figure)
            figure.savefig(FOLDER / f"consistency-{name}.png", dpi=110)


if __name__ == "__main__":
    main()
