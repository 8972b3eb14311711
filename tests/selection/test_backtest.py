"""`--time` and `--label-delay`: windows, their figures, and the model that is then saved."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import metricfit
from benchmarks.drift import PERIODS, drifting, one_run
from metricfit._options import Delay
from tests.selection.test_splits import searches_of
from tests.tables import auc_on, bookings, found, gaussian, linear, piped


def test_windows_follow_each_other_and_are_scored_by_earlier_rows_less_the_delay():
    frame = gaussian(4000).assign(t=np.random.default_rng(0).permutation(4000) / 10)
    trials, training, result = searches_of(frame, time="t", label_delay=30, solver="exact")
    time, windows = training.data.time, result["backtest"]
    assert len(windows) == 5 and windows[0]["start"] == 185 and windows[-1]["end"] == 369.9
    assert sum(window["rows"] for window in windows) == result["held_out"]["rows"] == 1850
    for (split, trial), window in zip(trials[::-1], windows, strict=True):
        assert (split.train == (time < window["start"] - 30)).all()
        inside = frame[frame.t.between(window["start"], window["end"])]
        assert (window["rows"], window["positives"]) == (len(inside), inside.y.sum())
        assert window["metrics"]["auc"]["value"] == pytest.approx(roc_auc_score(inside.y, trial.scores[0]))


@pytest.mark.expects("few-windows")
@pytest.mark.parametrize(("years", "starts"), [(2, [1]), (3, [1, 2]), (4, [1, 2, 3]), (6, [3, 4, 5])])
def test_few_times_give_as_many_windows_as_they_allow(years, starts):
    model = linear(gaussian(1200).assign(year=np.arange(1200) % years), time="year")
    assert [window["start"] for window in model.summary["backtest"]] == starts
    assert bool(found(model, "few-windows")) == (years < 4)


@pytest.mark.expects("column-drift")
@pytest.mark.parametrize("memory", ["1GB", "100KB"])
def test_the_saved_model_learns_from_the_latest_rows_too(memory):
    frame = gaussian(20_000).assign(t=np.arange(20_000) / 7)
    frame["new"] = np.where(frame.index >= 19_000, frame.y - 0.5, 0) + gaussian(20_000, 1, gap=0).x0 / 10
    timed, plain = (
        linear(frame, solver="exact", memory=memory, **{role: "t"}) for role in ("time", "ignore")
    )
    np.testing.assert_allclose(timed.decision_function(frame), plain.decision_function(frame), atol=0.3)
    assert auc_on(timed, frame[19_000:]) > 0.97 and timed.summary["passes"] == plain.summary["passes"]


def test_the_threshold_and_the_probabilities_hold_for_the_refitted_trees():
    model = metricfit.fit(bookings(6000), target="y", time="booked", model="trees", threshold="top=5%")
    later = bookings(30_000, 1, start=300, days=60)
    said = model.summary["metrics"]["auc"]
    assert 0.04 < model.predict(later).mean() < 0.062 and said["low"] < auc_on(model, later) < said["high"]
    assert model.predict_proba(later)[:, 1].mean() == pytest.approx(later.y.mean(), abs=0.015)


def test_intervals_carry_a_random_walk_and_a_fall():
    calm, walk, decay = (
        np.mean([one_run(case, "linear", seed) for seed in range(12)], axis=0)
        for case in ("no drift", "fast random walk", "steady decay")
    )
    assert walk[:5].min() >= 0.75 and walk[5] > 1.3 * calm[5]
    assert decay[0] >= 0.75 and decay[6] == 1 and calm[6] < 0.1


def test_the_backtest_is_saved_and_drawn(tmp_path):
    past = drifting("no drift", 0, 3000, 0, PERIODS)
    model = linear(
        past, time="day", noise="0.1,0", metric="pauc@0.2", report=tmp_path / "r.html", output=tmp_path / "m"
    )
    windows = metricfit.load(tmp_path / "m").summary["backtest"]
    assert windows == model.summary["backtest"] and pd.Timestamp(windows[-1]["end"]) == past.day.max()
    page = (tmp_path / "r.html").read_text()
    assert (
        'aria-labelledby="windows-caption"' in page
        and f"{windows[0]['start']} to {windows[0]['end']}" in page
    )
    assert linear(past).summary["backtest"] == []


@pytest.mark.parametrize("given", ["2d", "48h", "2 Days", "2880min", timedelta(2), pd.Timedelta("2D")])
def test_lengths_of_time(given):
    assert Delay.of(given).along("t", True) == 172_800


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_delay": "7d"}, "needs --time"),
        ({"time": "booked", "label_delay": "7"}, "needs a unit"),
        ({"time": "x", "label_delay": "7d"}, "plain number"),
        ({"time": "booked", "label_delay": "1m"}, "such as 30min"),
        ({"time": "booked", "label_delay": -1}, "such as 30min"),
        ({"time": "booked", "label_delay": "160d"}, "With --time and --label-delay, there is no time"),
        ({"time": "booked", "label_delay": "400d"}, "only the labels up to .* have arrived"),
        ({"time": "booked", "shuffled": True}, "cannot go with --time"),
        ({"time": "booked", "label_delay": "7d", "validation": "v.csv"}, "only one"),
    ],
)
def test_a_delay_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(metricfit.InputError, match=message):
        linear(bookings(500), **options)


@pytest.mark.parametrize(
    ("memory", "through"), [("1GB", pd.DataFrame), ("100kB", pd.DataFrame), ("100kB", piped)]
)
def test_labels_that_have_not_arrived_are_neither_learned_nor_judged(memory, through):
    frame = gaussian(20_000).assign(day=np.arange(20_000) // 200)
    extract = frame.assign(y=frame.y * (frame.day < 80))
    model = linear(through(extract), time="day", label_delay=20, solver="exact", memory=memory)
    assert model.summary["backtest"][-1]["end"] == 79 and model.summary["rows"] == 20_000
    assert model.predict_proba(gaussian(9000, 1))[:, 1].mean() == pytest.approx(0.2, abs=0.02)
    ripe = linear(frame[frame.day < 80], time="day", solver="exact")
    assert np.corrcoef(*(each.decision_function(frame) for each in (model, ripe)))[0, 1] > 0.995
    assert model.evaluate(frame)["rows"] == pytest.approx(4000, abs=40)


@pytest.mark.expects("column-drift")
def test_the_threshold_is_set_for_the_rows_to_come_when_they_grow_safer():
    def rows(seed, count, start, days):
        frame = gaussian(count, seed, gap=0).assign(day=np.linspace(start, start + days, count))
        frame["x0"] -= frame.day / 60
        return frame.assign(y=np.random.default_rng(seed + 1).logistic(size=count) < 1.5 * frame.x0 - 0.5)

    model = linear(rows(0, 20_000, 0, 100), time="day", threshold="top=5%")
    assert model.predict(rows(5, 30_000, 100, 10)).mean() == pytest.approx(0.05, abs=0.012)
