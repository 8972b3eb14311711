"""Dates as features that still work next month."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from tests.tables import auc_on, bookings, found, linear, mixed

LATER = bookings(5000, 1, start=300, days=60)


def moved(frame, weeks):
    return frame.assign(**{name: frame[name] + pd.Timedelta(weeks=weeks) for name in ("booked", "visit")})


@pytest.mark.expects("column-drift")
@pytest.mark.parametrize("options", [{}, {"time": "booked"}], ids=str)
@pytest.mark.parametrize("family", ["linear", "trees", "kernel", "knn"])
@pytest.mark.usefixtures("short_trees")
def test_gaps_and_hours_are_learned_and_the_year_and_month_are_not(family, options, tmp_path):
    metricfit.fit(bookings(4000), target="y", model=family, output=tmp_path / "m", **options)
    model, january = (
        metricfit.load(tmp_path / "m"),
        bookings(300, 2, start=366, days=8).query("visit < '2025-01-29'"),
    )
    assert auc_on(model, LATER) > {"knn": 0.66}.get(family, 0.73)
    # Thirty-nine weeks after a day in January 2025 is the same weekday and day of the month, in October.
    np.testing.assert_allclose(
        model.decision_function(january), model.decision_function(moved(january, 39)), atol=1e-4
    )
    assert all("Left out" in finding["message"] for finding in found(model, "date-parts"))
    assert not found(model.evaluate(LATER), "column-drift")


def test_an_absolute_time_that_a_backtest_favours_is_kept():
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 2000, 6000)
    joined = pd.Timestamp("2024-01-01") - pd.to_timedelta(age, "D")
    frame = pd.DataFrame(
        {"joined": joined, "x": rng.normal(size=6000), "y": rng.logistic(size=6000) < 1 - age / 400}
    )
    for family in ("linear", "trees"):
        model = metricfit.fit(frame, target="y", model=family)
        assert "Kept" in found(model, "date-parts")[0]["message"] and auc_on(model, frame) > 0.75


def test_the_date_of_a_last_visit_describes_shuffled_rows_and_does_not_order_them():
    rng, today = np.random.default_rng(0), pd.Timestamp("2025-01-01")
    away, age, x = rng.exponential(30, 3000).round(), rng.uniform(0, 700, 3000), rng.normal(size=3000)
    frame = pd.DataFrame({"last_login": today - pd.to_timedelta(away, "D"), "x": x})
    frame["y"] = rng.logistic(size=3000) < away / 20 + x - age / 200
    assert not linear(frame).summary["backtest"]
    booked = linear(frame.assign(booked=today - pd.to_timedelta(age, "D")))
    assert 'along "booked"' in booked.summary["held_out"]["method"]


@pytest.mark.expects("few-windows", "leak")
def test_a_month_that_comes_round_again_and_a_date_of_birth_stay():
    rng = np.random.default_rng(0)
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 1095, 5000), "D")
    born = pd.Timestamp("1940-01-01") + pd.to_timedelta(rng.integers(0, 22_000, 5000), "D")
    for frame in (
        pd.DataFrame({"day": day, "y": day.month == 12}),
        pd.DataFrame({"born": born, "y": born.year < 1960}),
    ):
        assert auc_on(linear(frame), frame) > 0.99


def test_a_month_is_used_where_it_has_a_mild_effect_and_seldom_where_it_has_none():
    def is_used(seed, season):
        rng = np.random.default_rng(seed)
        day = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 730, 6000), "D")
        x = rng.normal(size=6000)
        y = rng.logistic(size=6000) < x - 1.5 + season * np.isin(day.month, [11, 12, 1, 2])
        model = linear(pd.DataFrame({"day": day, "x": x, "y": y}))
        # Both are Mondays, and the 13th.
        january, july = (model.score_one({"day": at, "x": 0}).score for at in ("2025-01-13", "2026-07-13"))
        return january != july

    assert sum(is_used(seed, 0.6) for seed in range(6)) == 6
    assert sum(is_used(seed, 0.0) for seed in range(6)) <= 1


def test_a_number_that_counts_the_time_is_an_absolute_time_too():
    frame = bookings(3000)
    frame["day_number"] = frame.booked.dt.dayofyear
    model = linear(frame, time="booked")
    assert (model.decision_function(frame) == model.decision_function(frame.assign(day_number=900))).all()


@pytest.mark.expects(
    "absent-column", "alert-rate", "below-promise", "column-drift", "miscalibrated", "unread-feed"
)
def test_rows_are_scored_without_the_time_column_with_a_warning(tmp_path):
    model, bare = linear(bookings(3000), time="booked"), LATER.drop(columns="booked")
    bare.to_csv(tmp_path / "t.csv", index=False)
    bare.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    blank = model.decision_function(LATER.assign(booked=pd.NaT))
    for data in (bare, tmp_path / "t.csv", tmp_path / "t.jsonl", bare[["visit", "x"]].to_numpy()):
        with pytest.warns(metricfit.DataWarning, match='"booked"'):
            np.testing.assert_allclose(model.decision_function(data), blank, atol=1e-6)
    assert found(model.evaluate(bare), "absent-column")[0]["columns"] == ["booked"]
    assert not found(linear(bookings(3000), time="booked", ignore="booked").evaluate(bare), "absent-column")


def test_what_is_left_out_is_the_same_in_any_memory_and_stays_in_the_state(tmp_path):
    frame = mixed(20_000)
    frame.to_csv(tmp_path / "t.csv", index=False)
    whole = linear(tmp_path / "t.csv", solver="exact")
    assert "Left out" in found(whole, "date-parts")[0]["message"]
    for _ in range(2):
        small = linear(tmp_path / "t.csv", solver="exact", memory="100kB", state=tmp_path / "s")
        assert np.corrcoef(whole.decision_function(frame), small.decision_function(frame))[0, 1] > 0.9999
        assert found(small, "date-parts") == found(whole, "date-parts")
