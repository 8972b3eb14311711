"""Tables longer than the sample."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import metricfit
from tests.tables import auc_on, gaussian, linear, mixed, noted, piped

TINY = "100KB"
FRESH = gaussian(20_000, seed=9)


def test_every_row_counts_in_tiny_memory():
    weak = gaussian(150_000, columns=20, gap=0.01)
    weak["shop"] = np.where(np.arange(len(weak)) > 100_000, "late", "early")
    weak.loc[120_000::7, "x3"] = np.nan
    whole, small = (linear(piped(weak, 20_000), solver="exact", memory=memory) for memory in ("1GB", TINY))
    sample = linear(weak[::30], solver="exact")
    scores = np.corrcoef([model.decision_function(weak[::5]) for model in (whole, small, sample)])[0]
    assert scores[1] > 0.99999 and scores[2] < 0.9
    assert (small.summary["passes"], small.summary["rows"]) == (1, len(weak))
    assert noted(small, "sample of 5,000")


def test_batch_sizes_do_not_change_the_model():
    frame = mixed(24_000)
    one, other = (linear(piped(frame, size), memory=TINY) for size in (24_000, 1111))
    np.testing.assert_allclose(one.decision_function(frame), other.decision_function(frame), atol=1e-6)


@pytest.mark.expects("solver")
@pytest.mark.parametrize("ascending", [True, False])
@pytest.mark.parametrize(
    ("metric", "solver"),
    [("auc", "auto"), ("auc", "opauc"), ("auc", "opauc-sketch"), ("pauc@0.3", "1pmb"), ("f1", "2pmb")],
)
def test_rows_sorted_by_label(metric, solver, ascending):
    frame = gaussian(60_000)
    ordered = frame.sort_values("y", ascending=ascending, kind="stable")
    shuffled, model = (linear(piped(f), metric=metric, solver=solver, memory="1MB") for f in (frame, ordered))
    assert auc_on(model, FRESH) > auc_on(shuffled, FRESH) - 0.005
    assert f1_score(FRESH["y"], model.predict(FRESH)) > f1_score(FRESH["y"], shuffled.predict(FRESH)) - 0.015
    assert model.summary["passes"] == 1


@pytest.mark.expects("few-rows")
def test_very_rare_positives():
    model = linear(piped(gaussian(120_000, share=0.0005, gap=1.5), 30_000), memory="1MB")
    fresh = gaussian(200_000, 1, share=0.0005, gap=1.5)
    assert f1_score(fresh["y"], model.predict(fresh)) > 0.2
    precision = model.summary["at_threshold"]["precision"]
    assert precision["high"] - precision["low"] > 0.2 and noted(model, "only", "positives")


@pytest.mark.expects("duplicates")
def test_weights_act_as_repeated_rows():
    frame = gaussian(4000).assign(w=np.tile([0, 1, 3, 2], 1000))
    weighted = linear(frame, weight="w", solver="exact")
    repeated = linear(frame.loc[frame.index.repeat(frame["w"])].drop(columns="w"), solver="exact")
    assert np.corrcoef(weighted.decision_function(FRESH), repeated.decision_function(FRESH))[0, 1] > 0.9995
    assert weighted.summary["rows"] == 3000


def test_categories_past_the_dense_limit_fall_back_on_the_sample():
    frame = gaussian(40_000)
    codes = np.where(frame.index < 25_000, frame.index % 3, frame.index % 12_000)
    model = linear(frame.assign(shop=[f"s{c}" for c in codes]), solver="exact", memory=TINY)
    assert noted(model, "trained on a sample")
    assert auc_on(model, FRESH.assign(shop="s1")) > 0.78


def test_adult_in_one_pass(real_data):
    adult = pd.read_csv(real_data.path("adult"))
    model = metricfit.fit(adult[:32_561], target="income", positive=">50K", model="linear")
    assert model.evaluate(adult[32_561:])["metrics"]["auc"]["value"] >= 0.89
    assert model.summary["passes"] == 1


@pytest.mark.parametrize("row", [0, 1, 999, 1000])
@pytest.mark.parametrize("value", [1e9, -1e9])
def test_a_wild_cell_is_noticed_in_any_row_and_beside_blanks(row, value):
    frame = gaussian(1001)
    frame.loc[[0, 1, 998, 999, 1000], "x1"] = np.nan
    frame.loc[row, "x1"] = value
    assert noted(linear(frame), f"such as {value:.4g},")
