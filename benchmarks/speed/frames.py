"""Scoring a pandas frame with the default model, against CatBoost's default one. Quality is test AUC."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data, serving
from benchmarks.committee import peer_of, prepared
from benchmarks.speed.harness import Case, Side
from metricfit._runtime import thread_count
from metricfit._types import Array
from metricfit.metrics import auc

TRAINING_ROWS = 30_000

# The model, the rows as it takes them, and their labels.
Scoring = tuple[Any, pd.DataFrame, Array]


@cache
def _covtype(count: int) -> tuple[Scoring, Scoring]:
    from catboost import CatBoostClassifier

    frame, y = data.labelled("covtype", TRAINING_ROWS + count)
    (known, rows), (taught, truth) = ((each[:TRAINING_ROWS], each[TRAINING_ROWS:]) for each in (frame, y))
    peer = CatBoostClassifier(verbose=0, allow_writing_files=False).fit(known, taught)
    return (metricfit.fit(known.assign(y=taught), target="y"), rows, truth), (peer, rows, truth)


@cache
def _raw_table(name: str, count: int) -> tuple[Scoring, Scoring]:
    """The test rows, repeated. CatBoost gets its dates as numbers, and its codes as categories."""
    model, case = prepared(name)
    at = np.arange(count) % len(case.test)
    truth = case.truth.to_numpy()[at]
    return (model, case.test.iloc[at], truth), (peer_of(name), case.later.iloc[at], truth)


def _case(title: str, sides: Any, target: float) -> Case:
    def side(name: str, at: int, **options: Any) -> Side:
        return Side(
            name,
            lambda: sides()[at][0].predict_proba(sides()[at][1], **options),
            lambda chances: auc(sides()[at][2], chances[:, 1]),
        )

    return Case(title, side("metricfit", 0), [side("CatBoost", 1, thread_count=thread_count())], target)


def cases(scale: float) -> Iterator[Case]:
    count = int(380_000 * scale)
    yield _case(f"A frame of covtype, {count:,} rows", partial(_covtype, count), 0.5)
    for name in serving.TABLES:
        count = int(200_000 * scale)
        yield _case(f"A frame of `{name}`, {count:,} rows", partial(_raw_table, name, count), 2)
