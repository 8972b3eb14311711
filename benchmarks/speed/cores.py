"""What a second thread gains, and what training for the top of the list costs. The peer is our own fit."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data
from benchmarks.speed.commands import payments
from benchmarks.speed.harness import Case, Side
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.grow import grow
from metricfit._learners.trees.params import quick_params
from metricfit._runtime import limit_threads


@cache
def _table(name: str, count: int) -> pd.DataFrame:
    if name == "payments":
        return payments(count, 0).drop(columns=["payment", "card", "at"]).rename(columns={"fraud": "y"})
    frame, y = data.labelled(name, count)
    return frame.assign(y=y)


def _fit(name: str, count: int, **options: Any) -> None:
    metricfit.fit(_table(name, count), target="y", **options)


def _one_model(count: int, threads: int) -> None:
    X, y = _table("covtype", count).drop(columns="y").to_numpy(np.float32), _table("covtype", count)["y"] > 0
    with limit_threads(threads):
        grow(quick_params(len(y), y.sum(), X.shape[1]), TreeRows(X, y.to_numpy(), None, []), seed=0)


def _two_over_one(title: str, work: Any, target: float | None) -> Case:
    return Case(
        title, Side("", partial(work, threads=2)), [Side("One thread", partial(work, threads=1))], target
    )


def cases(scale: float) -> Iterator[Case]:
    for effort, rows, target in (("normal", 150_000, 1.7), ("quick", 400_000, 1.6)):
        for name in ("covtype", "payments"):
            work = partial(_fit, name, int(rows * scale), effort=effort)
            yield _two_over_one(f"Two threads, `{effort}`, {name}, {int(rows * scale):,} rows", work, target)
    count = int(400_000 * scale)
    yield _two_over_one(
        f"Two threads, one tree model, covtype, {count:,} rows", partial(_one_model, count), None
    )
    for name in ("telco", "kick", "taiwan_default", "adult", "covtype"):
        work = partial(_fit, name, int(100_000 * scale))
        ours = Side("", partial(work, metric="pauc@0.02"))
        yield Case(f"A fit for `pauc@0.02`, {name}", ours, [Side("A fit for AUC", work)], 1 / 1.5)
