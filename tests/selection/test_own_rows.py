"""`--validation`: the user's own held-out rows."""

import numpy as np
import pytest

import metricfit
from tests.tables import auc_on, bookings, gaussian, linear, mixed, noted, piped


@pytest.mark.expects("column-drift", "unseen-category")
@pytest.mark.parametrize("family", ["linear", "kernel", "trees", "knn"])
def test_the_figures_are_those_of_the_saved_model_on_those_rows(family):
    own = mixed(900, 1).assign(shop=["web", "north", "new"] * 300)
    model = metricfit.fit(
        mixed(2000),
        target="y",
        model=family,
        validation=own,
        threshold="top=10%",
        solver="exact" if family in ("linear", "kernel") else "auto",
    )
    result = model.summary
    assert (result["rows"], result["held_out"]["rows"], result["held_out"]["positives"]) == (
        2000,
        900,
        own.y.sum(),
    )
    assert result["metrics"]["auc"]["value"] == pytest.approx(
        auc_on(model, own), abs=1e-9 if family in ("linear", "kernel") else 0.015
    )
    assert model.predict(own).mean() == pytest.approx(0.1, abs=0.015)
    assert noted(model, "In --validation", '"shop"', "not seen in training")


@pytest.mark.parametrize("memory", ["1GB", "100kB"])
def test_they_are_never_trained_on_and_every_other_row_is(memory):
    frame, own = gaussian(12_000), gaussian(8000, 1)
    options = {"solver": "exact", "memory": memory}
    scores = [
        linear(frame, **options, **more).decision_function(own)
        for more in ({}, {"validation": piped(own)}, {"validation": own.assign(y=1 - own.y)})
    ]
    assert np.corrcoef(scores).min() > 1 - 1e-9


def test_they_replace_the_backtest_and_need_no_column_of_a_role():
    past, later = bookings(2000).assign(w=2.0, g=np.arange(2000) // 4), bookings(700, 1, start=300)
    model = linear(past, time="booked", weight="w", group="g", validation=later)
    assert model.summary["backtest"] == [] and model.summary["held_out"]["rows"] == 700


def test_bad_rows_of_ones_own_are_refused_and_the_file_is_never_replaced(tmp_path):
    frame, path = gaussian(500, 1), tmp_path / "own.csv"
    frame.to_csv(path, index=False)
    for options, message in (
        ({"validation": frame.assign(y=0)}, "both classes"),
        ({"validation": frame.drop(columns="x1")}, 'no column "x1"'),
        ({"validation": path, "output": path}, "also an input"),
    ):
        with pytest.raises(metricfit.InputError, match=message):
            linear(gaussian(500), **options)
