"""The options of `fit`, and its smallest tables."""

import pickle

import numpy as np
import pandas as pd
import pytest

import metricfit
from tests.tables import gaussian, linear, noted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "stamp"}, "Valid solvers: auto, exact"),
        ({"solver": "exact", "model": "trees"}, "linear, additive, kernel"),
        ({"model": "jungle"}, "Valid values: auto, linear"),
        ({"metric": "prec@999"}, "needs at least 999 rows"),
        ({"memory": "lots"}, "--memory must be a size"),
        ({"threads": 0}, "--threads must be"),
        ({"seed": -1}, "--seed must be"),
    ],
)
def test_impossible_options_state_the_valid_ones(options, message):
    with pytest.raises(metricfit.InputError, match=message):
        linear(gaussian(200), **options)


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("family", ["auto", "kernel", "trees", "knn"])
@pytest.mark.parametrize(
    "column",
    [
        [1.0] * 6,
        list("ababab"),
        pd.date_range("2024-01-01", periods=6),
        [0.5, np.nan, 2.5, 0.1, np.nan, 0.2],
    ],
    ids=["constant", "category", "date", "gaps"],
)
def test_six_rows_of_one_column_save_pickle_and_score_one_at_a_time(family, column, tmp_path):
    frame, path = pd.DataFrame({"x": column, "y": [0, 1, 0, 1, 0, 0]}), tmp_path / ("模" * 80)
    model = metricfit.fit(frame, target="y", model=family, output=path)
    scores = model.decision_function(frame)
    assert np.isfinite(scores).all()
    for copy in (metricfit.load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.decision_function(frame[1:2]), scores[1:2], atol=1e-4)


@pytest.mark.expects("few-rows")
def test_three_positives_give_a_warning_and_one_an_error():
    frame = gaussian(300).assign(y=0)
    frame.loc[:2, "y"] = 1
    assert noted(metricfit.fit(frame, target="y"), "only 3 positives")
    with pytest.raises(metricfit.InputError, match=r"at least 2 rows of each class.* 1 positive"):
        metricfit.fit(frame[2:], target="y")


@pytest.mark.expects("few-rows")
def test_a_numbered_column_may_be_named_by_a_numpy_integer():
    frame = gaussian(300, columns=3).set_axis([10, 20, 30, 40], axis=1)
    first, second, _, label = frame.columns.to_numpy()
    model = metricfit.fit(frame, target=label, ignore=first, model="linear")
    assert model.info()["columns"] == {"numbers": ["20", "30"]}
    assert "10" in model.explain(frame, keep=first).column_names
    fresh = gaussian(300, 1, columns=3).set_axis(frame.columns, axis=1)
    assert list(model.evaluate(fresh, by=second)["segments"]) == ["20"]
