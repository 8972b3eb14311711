"""What `history` costs as events grow, and what its columns are worth.

python -m benchmarks.history [scale] [hot] [fraud] [flights] [--effort LEVEL]
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import metricfit
from benchmarks.data import RAW_TABLES, SCRATCH
from benchmarks.processes import Finished, run_metricfit
from benchmarks.tables import header, row

MEMORY_MB = 200
_GROUP_ROWS = 250_000
_START, _SPAN = 1_700_000_000, 60 * 86_400


def events_file(rows: int, hot: float) -> Path:
    """Sixty days of payments in no order. A card has 100 on average, and one has the share `hot` of all."""
    path = SCRATCH / f"events-{rows}-{hot}.parquet"
    if not path.exists():
        SCRATCH.mkdir(exist_ok=True)
        draft, rng = path.with_suffix(f".{os.getpid()}"), np.random.default_rng(0)

        def group(size: int) -> pa.Table:
            milliseconds = 1000 * _START + rng.integers(1000 * _SPAN, size=size)
            columns = {
                "at": milliseconds.astype("datetime64[ms]"),
                "card": np.where(rng.random(size) < hot, 0, rng.integers(rows // 100, size=size)),
                "amount": rng.lognormal(3, size=size).round(2),
                "fraud": (rng.random(size) < 0.01).astype(np.int8),
            }
            return pa.table(columns)

        with pq.ParquetWriter(draft, group(1).schema) as writer:
            for start in range(0, rows, _GROUP_ROWS):
                writer.write_table(group(min(_GROUP_ROWS, rows - start)))
        draft.replace(path)
    return path


def add_history(path: Path) -> Finished:
    output = SCRATCH / f"history-{os.getpid()}.parquet"
    flags = f"--time at --entity card --amount amount --target fraud --label-delay 7d --memory {MEMORY_MB}MB"
    run = run_metricfit("history", path, *flags.split(), "-o", output, "--json")
    output.unlink(missing_ok=True)
    assert len(run.result["columns"]) == 13
    return run


def growth(hot: float) -> None:
    """The bound is twice --memory, plus what the interpreter and the libraries take on a tiny table."""
    bound = 2 * MEMORY_MB + add_history(events_file(1_000, 0.0)).peak_mb
    title = f"Events, {hot:.0%} of them one card's" if hot else "Events"
    header([title, "Seconds", "Ratio", "CPU seconds", "Ratio", "Peak, MB", "Bound, MB"])
    first = None
    for rows in (2_000_000, 20_000_000):
        before = _children_seconds()
        run = add_history(events_file(rows, hot))
        wall, cpu = run.seconds, _children_seconds() - before
        first = first or (wall, cpu)
        row([f"{rows:,}", wall, wall / first[0], cpu, cpu / first[1], round(run.peak_mb), round(bound)], 1)


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def worth(name: str, delay: str, effort: str) -> None:
    """Train on the earliest 70% of the rows, which are in order of time, and measure on the rest."""
    about = json.loads((RAW_TABLES / "tables.json").read_text())[name]
    roles = {"time": about["time"], "target": about["target"], "label_delay": delay}
    path = RAW_TABLES / f"{name}.csv.gz"
    whole = metricfit.history(path, entity=about["entities"], amount=about["amount"], **roles)
    own = [c for c in whole.column_names if not c.startswith(tuple(f"{e}_" for e in about["entities"]))]
    tables = {
        "None": whole.select(own),
        "Without labels": whole.select([c for c in whole.column_names if "_positive" not in c]),
        "All": whole,
    }
    header([f"Columns added to {name}", "AUC", "Average precision", "pauc@0.1"])
    cut, measures = int(0.7 * len(whole)), ["auc", "ap", "pauc@0.1"]
    for title, table in tables.items():
        model = metricfit.fit(table[:cut], id=about["id"], effort=effort, **roles)
        found = model.evaluate(table[cut:], metric=measures)["metrics"]
        row([title, *(found[measure]["value"] for measure in measures)], 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scale", "hot", "fraud", "flights"])
    parser.add_argument("--effort", default="normal")
    given = parser.parse_args()
    parts = {
        "scale": lambda: growth(0.0),
        "hot": lambda: growth(0.5),
        "fraud": lambda: worth("handbook_simulated", "7d", given.effort),
        "flights": lambda: worth("flights", "1d", given.effort),
    }
    for part in given.parts:
        parts[part]()


if __name__ == "__main__":
    main()
