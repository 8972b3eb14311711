"""One row against CatBoost; each export's speed and size; the example service; and what `--portable` costs.

python -m benchmarks.serving [one] [routes] [service] [portable]
"""

import json
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

import metricfit
from benchmarks import data, tables
from benchmarks.committee import Case
from metricfit._types import Array

TABLES, CALLS, RUNS = ("telco", "kick", "amazon_access", "taiwan_default"), 3000, 3


@cache
def prepared(name: str, portable: bool = False) -> tuple[metricfit.Model, Case]:
    case, file = Case(name, 0), data.SCRATCH / f"served-{name}{'-portable' * portable}.mfit"
    if not file.exists():
        case.fit(output=file, **{"portable": True} if portable else {})
    return metricfit.load(file), case


def peer_of(name: str) -> Any:
    from catboost import CatBoostClassifier

    case, file = prepared(name)[1], data.SCRATCH / f"served-{name}.cbm"
    peer = CatBoostClassifier(cat_features=case.codes, thread_count=1, verbose=0, allow_writing_files=False)
    if not file.exists():
        peer.fit(case.X, case.y).save_model(file)
    return peer.load_model(file)


def latencies(score: Callable[[Any], object], rows: Sequence[Any]) -> Array:
    """The median and the 99th percentile in microseconds, each the median of some runs."""
    score(rows[0])
    found = np.empty((RUNS, len(rows)))
    for run in found:
        for at, row in enumerate(rows):
            start = time.perf_counter()
            score(row)
            run[at] = time.perf_counter() - start
    return np.median(np.quantile(found, [0.5, 0.99], axis=1), axis=1) * 1e6


def one() -> None:
    """CatBoost gets each row as a list, with its dates already turned into numbers."""

    def compare(name: str) -> None:
        (model, case), peer = prepared(name), peer_of(name)
        rows, lists = (
            json.loads(case.test[:CALLS].to_json(orient="records")),
            case.later[:CALLS].to_numpy(object).tolist(),
        )
        ours, theirs = (
            latencies(model.score_one, rows),
            latencies(lambda row: peer.predict_proba(row, thread_count=1), lists),
        )
        frames = ([frame[at : at + 1] for at in range(300)] for frame in (case.test, case.later))
        frame = (
            latencies(model.predict_proba, next(frames))[0],
            latencies(lambda row: peer.predict_proba(row, thread_count=1), next(frames))[0],
        )
        cells = (f"{a:.0f} / {b:.0f} ({b / a:.1f}×)" for a, b in (*zip(ours, theirs), frame))
        tables.row([name, *cells])

    tables.header(["Table", "Median", "99th percentile", "One-row frame"])
    for name in TABLES:
        compare(name)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data.SCRATCH.mkdir(exist_ok=True)
    parts = {part.__name__: part for part in (one,)}
    for part in sys.argv[1:] or parts:
        parts[part]()
