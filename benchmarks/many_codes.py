"""Time and memory with a million distinct codes, and what random codes cost in accuracy.

python -m benchmarks.many_codes [million] [random]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import metricfit
from benchmarks import data
from benchmarks.processes import run_metricfit
from benchmarks.tables import header, row
from metricfit.metrics import auc

CODES, MEMORY_MB, _GROUP_ROWS = 1_000_000, 1000, 250_000


def events(rows: int, seed: int) -> pa.Table:
    """Each terminal has a risk of their own."""
    rng, risk = np.random.default_rng([seed, 1]), np.random.default_rng(0).standard_normal(CODES)
    terminal, x = rng.integers(CODES, size=rows), rng.standard_normal((4, rows), np.float32)
    y = x[0] + risk[terminal] + rng.logistic(size=rows) > 2.5
    names = pc.binary_join_element_wise("c", pa.array(terminal).cast(pa.string()), "")
    return pa.table({f"x{j}": column for j, column in enumerate(x)} | {"terminal": names, "y": y})


def events_file(rows: int) -> Path:
    path = data.SCRATCH / f"codes-{rows}.parquet"
    if not path.exists():
        data.SCRATCH.mkdir(exist_ok=True)
        with pq.ParquetWriter(draft := path.with_suffix(".part"), events(1, 0).schema) as writer:
            for start in range(0, rows, _GROUP_ROWS):
                writer.write_table(events(min(_GROUP_ROWS, rows - start), start))
        draft.replace(path)
    return path


def million() -> None:
    fresh, output = events(200_000, 10**9), data.SCRATCH / "codes.mfit"
    header(["Rows", "Seconds", "Peak, MB", "Values held", "File, MB", "Held-out AUC", "AUC on new rows"])
    for rows in (1_000, 2_000_000, 20_000_000):
        run = run_metricfit(
            "fit", events_file(rows), "--target", "y", "--memory", f"{MEMORY_MB}MB", "-o", output, "--json"
        )
        promised, model = run.result["metrics"]["auc"]["value"], metricfit.load(output)
        held = sum(table["values"] for table in model.info()["holds_statistics"])
        sizes = round(run.seconds), round(run.peak_mb), f"{held:,}", round(output.stat().st_size / 1e6)
        row([f"{rows:,}", *sizes, promised, auc(fresh["y"].to_numpy(), model.decision_function(fresh))])


def random() -> None:
    """Means over three folds."""
    frame, y = data.labelled("bank-marketing")
    header(["Added to bank-marketing", "Held-out AUC", "Test AUC"])
    for name, count in (("Nothing", 0), ("300 codes", 300), ("5,000 codes", 5000), ("Unique values", 10**12)):
        figures = []
        for seed, (train, test) in enumerate(data.folds(y, 3)):
            number, word = np.random.default_rng(seed).integers(max(count, 1), size=(2, len(y)))
            own = frame.assign(number=number, word=[f"w{code}" for code in word]) if count else frame
            types = {"word": "category"} if count else None
            model = metricfit.fit(own.iloc[train].assign(y=y[train]), target="y", types=types, threads=1)
            promised = model.summary["metrics"]["auc"]["value"]
            figures.append((promised, auc(y[test], model.decision_function(own.iloc[test]))))
        row([name, *np.mean(figures, axis=0)])


if __name__ == "__main__":
    warnings.simplefilter("ignore", metricfit.DataWarning)
    for part in sys.argv[1:] or ["million", "random"]:
        {"million": million, "random": random}[part]()
