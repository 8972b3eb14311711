"""Warnings about the training data."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from tests.tables import auc_on, gaussian, linear, noted


@pytest.mark.parametrize(
    "leak", [lambda y: y, lambda y: np.where(y, "paid", "open"), lambda y: y.where(y > 0)]
)
def test_a_leaking_column(leak):
    frame = gaussian(600)
    frame["outcome"] = leak(frame["y"])
    model = metricfit.fit(frame, target="y")
    assert auc_on(model, frame) == 1 and noted(model, "leak", '"outcome"')


def test_duplicates_across_folds_are_noted():
    frame = gaussian(500)
    assert noted(linear(pd.concat([frame, frame])), "duplicate") and not noted(linear(frame), "duplicate")
