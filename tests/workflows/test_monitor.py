"""`monitor`, and the alarms that `predict` and `evaluate` share with it."""

import warnings

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit import DataWarning, InputError
from metricfit._scoring.periods import CellSums, Periods
from tests.tables import bookings, found, linear, loans, piped, shops

BREAKS = {
    "unit": (lambda f: f.assign(rate=100 * f["rate"]), ["rate"], "mostly runs from 7"),
    "blank": (lambda f: f.assign(debt=np.nan), ["debt"], "is missing in 100%"),
    "swap": (lambda f: f.assign(rate=f["debt"], debt=f["rate"]), ["debt", "rate"], "mostly runs"),
    "new names": (lambda f: f.assign(grade="grade " + f["grade"]), ["grade"], "has a new value in 100%"),
    "mixed up": (lambda f: f.assign(grade=f["grade"].map({"a": "c", "b": "b", "c": "a"})), ["grade"], " is "),
}


@pytest.fixture(scope="module", params=["linear", "trees"])
def model(request):
    return metricfit.fit(loans(12_000), target="y", model=request.param, effort="quick", threshold="top=7%")


@pytest.fixture(scope="module")
def plain():
    return linear(loans(12_000), threshold="top=7%")


def later(rows, seed=1, **how):
    return loans(rows, seed, **{"start": "2025-01-01", **how}).drop(columns="y")


def test_unchanged_rows_and_the_passing_of_time_raise_no_alarm(model):
    results = [
        model.monitor(later(rows, seed, days=1)) for seed, rows in enumerate([200, 2000, 20_000] * 5, 1)
    ]
    assert [result["status"] for result in results] == ["ok"] * 15
    assert results[0]["promised"]["at_threshold"] == model.summary["at_threshold"]


@pytest.mark.expects("alert-rate", "column-drift", "score-drift", "unseen-category")
@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_column_is_named_by_monitor_and_by_predict(model, name):
    change, columns, words = BREAKS[name]
    result = model.monitor(rows := change(later(2000)))
    (finding,) = found(result, "column-drift")
    assert result["status"] != "ok" and sorted(finding["columns"]) == columns and words in finding["message"]
    with pytest.warns(DataWarning, match=f'Drift since training in .*"{columns[0]}"'):
        model.predict(rows)


@pytest.mark.expects("alert-rate", "column-drift")
def test_drift_is_ranked_by_how_far_it_moves_the_scores(plain):
    rows = later(20_000)
    moved = rows.assign(noise=rows["noise"] + 2, rate=rows["rate"] + 0.03)
    result = plain.monitor(moved)
    assert [(own["column"], own["alarm"]) for own in result["drift"]] == [("rate", True), ("noise", False)]
    scores, shifted = (plain.decision_function(own) for own in (rows, moved.assign(noise=rows["noise"])))
    assert result["drift"][0]["effect"] == pytest.approx(
        np.abs(shifted - scores).mean() / scores.std(), rel=0.3
    )
    harmless = plain.monitor(rows.assign(noise=rows["noise"] + 2))
    assert harmless["status"] == "ok" and [own["column"] for own in harmless["drift"]] == ["noise"]


@pytest.mark.expects("alert-rate", "column-drift", "score-drift")
def test_a_rate_sent_in_percent_fails_and_changes_the_share_flagged(plain):
    rows = BREAKS["unit"][0](later(2000))
    result = plain.monitor(rows)
    assert result["status"] == "failing" and found(result, "alert-rate") and found(result, "score-drift")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert result["flagged"] == plain.predict(rows).sum()
    assert any("where it promised 7" in str(warning.message) for warning in caught)


def test_columns_of_the_calendar_may_move_but_not_break():
    def dated(frame):
        day = frame.pop("day").dt
        return frame.assign(Year=day.year, MonthName=day.month_name(), month=day.month)

    frame = dated(loans(9000, days=720))
    model = linear(frame.assign(y=frame["y"] | ((frame["month"] > 6) & (frame["noise"] > 2))))
    january = dated(later(3000, start="2026-01-01", days=20))
    assert not model.monitor(january)["drift"]
    assert [own["column"] for own in model.monitor(january.assign(month=np.nan))["drift"]] == ["month"]


@pytest.mark.expects("column-drift", "repeated-entity", "score-drift")
def test_codes_that_training_never_saw_are_named():
    model = metricfit.fit(shops(9000, count=1500, text=True), target="y", model="trees")
    rows = shops(2000, 1, count=1500, text=True)
    assert model.monitor(rows)["status"] == "ok"
    result = model.monitor(rows.assign(shop_id="x" + rows["shop_id"]))
    assert found(result, "column-drift")[0]["columns"] == ["shop_id"]


@pytest.mark.expects("alert-rate", "column-drift", "score-drift")
def test_precision_is_estimated_under_a_shift_of_the_features_but_not_of_the_labels(plain):
    frame = loans(60_000, 2)
    risky = frame[np.random.default_rng(0).random(len(frame)) < frame["rate"] * frame["debt"] * 3]
    at, flagged = plain.monitor(risky)["at_threshold"], plain.predict(risky) == 1
    assert at["precision"]["value"] == pytest.approx(risky["y"][flagged].mean(), abs=0.03)
    assert at["recall"]["value"] == pytest.approx(flagged[risky["y"] == 1].mean(), abs=0.03)
    assert plain.monitor(risky.assign(y=0))["at_threshold"] == at


@pytest.mark.expects("alert-rate", "column-drift", "score-drift")
def test_each_month_is_judged_and_counted_exactly_in_any_memory(plain):
    rows = later(12_000, days=180)
    rows = rows[rows["day"].dt.month != 3]
    rows = rows.assign(debt=rows["debt"].where(rows["day"] < "2025-06-01"))
    flagged = pd.Series(plain.predict(rows)).groupby(rows["day"].dt.strftime("%Y-%m").to_numpy())
    for data, memory in ((rows, "1GB"), (piped(rows.sample(frac=1, random_state=0), 700), "100kB")):
        result = plain.monitor(data, time="day", memory=memory)
        counted = [(own["period"], own["rows"], own["flagged"]) for own in result["periods"]]
        assert counted == [(name, len(own), own.sum()) for name, own in flagged]
        assert [own["status"] == "ok" for own in result["periods"]] == [True] * 4 + [False]
        assert found(result, "column-drift")[0]["message"].startswith('In "2025-06"')
        assert "2025-03" in found(result, "empty-period")[0]["message"]


@pytest.mark.expects("few-rows")
def test_files_are_periods_and_small_or_empty_ones_are_named(plain, tmp_path):
    for name, rows in (("a", 500), ("b", 0), ("c", 10), ("d", 500)):
        later(500)[:rows].to_csv(tmp_path / f"{name}.csv", index=False)
    result = plain.monitor(tmp_path)
    assert [(own["period"], own["rows"]) for own in result["periods"]] == [
        ("a.csv", 500),
        ("c.csv", 10),
        ("d.csv", 500),
    ]
    assert "b.csv" in found(result, "empty-period")[0]["message"]
    assert "c.csv" in found(result, "small-period")[0]["message"]
    assert found(plain.monitor(later(10)), "few-rows")
    with pytest.raises(InputError, match="no rows"):
        plain.monitor(tmp_path / "b.csv")
    with pytest.raises(InputError, match='no column "when"'):
        plain.monitor(later(100), time="when")


def test_a_row_without_a_time_counts_in_the_whole_alone(plain):
    rows = later(600).assign(week=np.where(np.arange(600) < 7, np.nan, np.arange(600) // 200))
    result = plain.monitor(rows, time="week")
    assert result["rows"] == 600 and [own["rows"] for own in result["periods"]] == [193, 200, 200]
    assert "7 rows" in found(result, "blank-times")[0]["message"]


@pytest.mark.parametrize(
    ("span", "count", "first"),
    [
        ("20h", 20, "2025-01-01 00:00"),
        ("5D", 5, "2025-01-01"),
        ("40D", 6, "2024-12-30 to 2025-01-05"),
        ("1460D", 16, "2025-01 to 2025-03"),
    ],
)
def test_periods_follow_the_span(span, count, first):
    sums, start = CellSums(1), pd.Timestamp("2025-01-01").timestamp()
    sums.add(
        start + np.arange(0, pd.Timedelta(span).total_seconds(), 1800),
        np.ones((pd.Timedelta(span) // pd.Timedelta("30min"), 1)),
        dated=True,
    )
    periods = Periods.of_times(sums)
    assert (len(periods.names), periods.names[0], periods.empty) == (count, first, [])
    assert periods.totals(sums).sum() == sums.total


def test_very_many_plain_times_merge_into_round_stretches():
    times, parts = np.random.default_rng(0).uniform(0, 1000, 200_000), [CellSums(1), CellSums(1)]
    for sums, own in zip(parts, np.split(times, [150_000])):
        sums.add(own, np.ones((len(own), 1)))
    parts[1].merge(parts[0])
    periods = Periods.of_times(parts[1])
    assert periods.names[1] == "100 to under 200"
    assert periods.totals(parts[1]).ravel().tolist() == np.bincount((times // 100).astype(int)).tolist()


@pytest.mark.expects("column-drift")
@pytest.mark.parametrize("seed", range(3))
def test_weights_that_undo_a_sampling_raise_no_alarm(seed):
    rows = loans(15_000, seed)
    kept = rows[(rows["y"] == 1) | (np.arange(len(rows)) % 10 == 0)]
    model = linear(kept.assign(w=np.where(kept["y"], 1, 10)), weight="w")
    assert model.monitor(loans(2000, 9))["status"] == model.monitor(kept)["status"] == "ok"
    assert found(model.monitor(loans(2000, 9).assign(debt=np.nan)), "column-drift")


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("seed", range(3))
def test_a_short_training_table_is_no_drift(seed):
    assert not found(linear(loans(60, seed)).monitor(loans(5000, 7)), "column-drift")


def test_the_hours_of_a_day_are_not_held_to_the_promise_for_all_hours():
    model, day = linear(bookings(2500), time="booked"), bookings(4000, 1, start=400, days=1)
    result = model.monitor(day, time="booked")
    assert len(result["periods"]) > 20 and result["status"] == "ok"


@pytest.mark.expects("few-rows")
def test_a_feed_that_was_cut_short_is_not_ok(tmp_path):
    model = linear(loans(2000))
    assert model.monitor(loans(30, 1))["status"] == "warning"
    for name, rows in (("a", 1000), ("b", 0)):
        loans(1000, 1)[:rows].to_csv(tmp_path / f"{name}.csv", index=False)
    result = model.monitor(tmp_path / "*.csv")
    assert result["status"] == "warning" and found(result, "few-rows")
