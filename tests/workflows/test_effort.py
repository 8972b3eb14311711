"""What `fit` trains for, how far it goes, and how it keeps to a time limit.

The clock here is a count of the rounds boosted, so no test depends on the machine's speed.
"""

import time
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit._fit.config import TimeLimit
from metricfit._learners.trees import grow, params
from metricfit.metrics import partial_auc
from tests.tables import auc_on, found, gaussian, mixed

FRESH, FRESH_NOISE = mixed(20_000, 1), 0.008


def aims(model):
    return {c["name"]: c["trained_for"] for c in model.summary["candidates"]}


def test_at_the_best_effort_each_family_aims_at_a_measure_of_the_top_and_says_so():
    aimed = aims(metricfit.fit(mixed(600), target="y", metric="prec@20", effort="best"))
    assert "prec@20" not in aims(metricfit.fit(mixed(600), target="y", metric="prec@20")).values()
    for name in ("additive smooth", "focused large trees", "focused randomised trees"):
        assert aimed[name] == "prec@20"
    assert (aimed["boosted trees"], aimed["linear exact"]) == ("log loss", "auc")


@pytest.mark.expects("leak")
def test_the_smooth_solver_keeps_a_kernels_few_close_rows():
    """In these heavy tails, a landmark is close to a few rows and all but infinitely far from the rest."""

    def table(seed):
        X = np.random.default_rng(seed).standard_t(2, size=(4000, 3))
        return pd.DataFrame(X).assign(y=(np.hypot(X[:, 0] - 3, X[:, 1] - 3) < 2.5).astype(int))

    model = metricfit.fit(table(0), target="y", metric="pauc@0.05", model="kernel", solver="smooth")
    assert partial_auc(table(1)["y"], model.decision_function(table(1)), max_fpr=0.05) > 0.9


@pytest.fixture
def rounds(monkeypatch):
    """The rounds boosted so far. Each takes a hundredth of a second, and nothing else takes any time."""
    count, boost = [0], grow._InMemory.boost

    def counted(self, *step):
        count[0] += 1
        boost(self, *step)

    monkeypatch.setattr(grow._InMemory, "boost", counted)
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: 1 + count[0] / 100)
    return count


@pytest.mark.expects("leak")
@pytest.mark.parametrize("fine", [True, False])
def test_trees_go_on_past_their_usual_limit_only_while_held_out_rows_gain(monkeypatch, fine):
    plain = params.TreeParams("plain", {"learning_rate": 0.1}, 16, 32, 32, growing=False, last_rounds=128)
    monkeypatch.setattr(params, "default_params", lambda *shape: [plain])
    monkeypatch.setattr(params, "symmetric_params", lambda *shape: [])
    frame = gaussian(8000, share=0.5)
    if fine:
        frame["y"] = np.sin(3 * frame["x0"]) + np.sin(3 * frame["x1"]) * frame["x2"] > 0
    model = metricfit.fit(frame, target="y", model="trees")
    size = len(model._file.predictor.blend.parts[0].forest)
    assert size > 64 if fine else size <= 32


@pytest.mark.parametrize("fine", [True, False])
def test_focused_trees_join_a_default_fit_only_where_the_usual_ones_still_gain(fine):
    frame = gaussian(6000, share=0.2)
    if fine:
        frame["y"] = np.sin(4 * frame["x0"]) * np.sin(4 * frame["x1"] + frame["x2"]) > 0.5
    candidates = metricfit.fit(frame, target="y", metric="pauc@0.01").summary["candidates"]
    shares = [c["weight"] for c in candidates if c["trained_for"] == "pauc@0.01"]
    assert [share > 0 for share in shares] == [True] * fine


def test_on_a_long_clear_table_a_default_fit_gains_from_being_told_the_measure(real_data):
    frame, y = real_data.labelled("covtype", 200_000)
    train = frame[:60_000].assign(y=y[:60_000])
    scores = [
        metricfit.fit(train, target="y", metric=m).decision_function(frame) for m in ("pauc@0.01", "auc")
    ]
    told, untold = (partial_auc(y[60_000:], own[60_000:], max_fpr=0.01) for own in scores)
    assert told > untold + 0.005


def test_quick_fits_one_tree_model_once_and_its_figures_hold(rounds):
    model = metricfit.fit(mixed(15_000).drop(columns="day"), target="y", effort="quick")
    assert list(aims(model)) == ["boosted trees"]
    assert model.summary["held_out"]["method"] == "reserved rows"
    assert rounds[0] <= 128
    auc = model.summary["metrics"]["auc"]
    assert auc["low"] - FRESH_NOISE < auc_on(model, FRESH) < auc["high"] + FRESH_NOISE


@pytest.mark.expects("few-rows")
def test_best_tries_more_settings_and_families_and_its_model_can_be_saved(tmp_path):
    model = metricfit.fit(
        mixed(300).drop(columns="day"), target="y", effort="best", output=tmp_path / "m.mfit"
    )
    assert {"large trees", "small trees", "pairwise trees"} <= set(aims(model))
    assert auc_on(metricfit.load(tmp_path / "m.mfit"), FRESH) == auc_on(model, FRESH) > 0.7


@pytest.mark.parametrize(
    ("limit", "roles", "method"),
    [
        (5, {}, "reserved rows"),
        (14, {}, "reserved rows"),
        (30, {}, "of 5 cross"),
        pytest.param(4, {"time": "day"}, "latest rows", marks=pytest.mark.expects("few-windows")),
    ],
)
def test_a_time_limit_is_kept_and_the_figures_are_the_saved_models(rounds, limit, roles, method):
    model = metricfit.fit(mixed(4000), target="y", time_limit=limit, threads=1, threshold="top=10%", **roles)
    assert rounds[0] / 100 <= limit
    assert method in model.summary["held_out"]["method"]
    assert [f["level"] for f in found(model, "time-limit")] == ["info"]
    auc = model.summary["metrics"]["auc"]
    assert auc["low"] - FRESH_NOISE < auc_on(model, FRESH) < auc["high"] + FRESH_NOISE
    assert model.predict(FRESH).mean() == pytest.approx(0.1, abs=0.04)


def test_a_refit_that_runs_out_of_time_gives_way_to_the_first_splits_model(rounds, monkeypatch):
    monkeypatch.setattr("metricfit._fit.search._REFIT_COST", 0)
    model = metricfit.fit(mixed(4000), target="y", model="trees", time_limit=11, threads=1)
    assert rounds[0] / 100 <= 11
    assert model.summary["held_out"]["method"] == "reserved rows"
    assert model.summary["held_out"]["rows"] < 1000


def test_a_limit_too_short_for_anything_still_gives_a_model_and_says_what_was_left_out():
    with pytest.warns(metricfit.DataWarning) as warned:
        model = metricfit.fit(mixed(2000), target="y", time_limit=1e-6)
    assert model.summary["chosen"] == "linear logistic"
    assert {"too short", "no time to finish the checks"} == {
        words
        for words in ("too short", "no time to finish the checks")
        for w in warned
        if words in str(w.message)
    }


def test_an_ample_limit_changes_nothing():
    free, limited = (
        metricfit.fit(mixed(1000), target="y", effort="quick", time_limit=t) for t in (None, "1h")
    )
    np.testing.assert_array_equal(free.decision_function(FRESH), limited.decision_function(FRESH))
    assert not found(limited, "time-limit")


@pytest.mark.parametrize(
    "given", [90, 90.0, "90", "90s", "1.5min", "1.5m", "1.5 Minutes", timedelta(seconds=90)]
)
def test_spellings_of_a_limit(given):
    assert TimeLimit.of(given).seconds == 90


@pytest.mark.parametrize(
    "option",
    [
        {"effort": "hard"},
        {"effort": "rough"},
        *({"time_limit": t} for t in (0, -1, "soon", True, "5 km", np.nan)),
    ],
)
def test_a_wrong_effort_or_limit_is_refused_before_any_reading(option):
    with pytest.raises(metricfit.InputError, match=r"--effort.*quick, normal, best|--time-limit.*90s"):
        metricfit.fit("absent.csv", target="y", **option)
