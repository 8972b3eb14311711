"""What a fit notices without being told: drift, codes that carry the figures, and leaks."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from benchmarks.drift import harmless_table
from metricfit._fit import checks
from metricfit._runtime import OutOfTime
from tests.tables import found, gaussian, linear


def fading(rows=6000):
    """In the latest third, the columns say little."""
    return pd.concat([gaussian(2 * rows // 3, gap=0.9), gaussian(rows // 3, 1, gap=0.2)], ignore_index=True)


@pytest.mark.expects("few-windows")
@pytest.mark.parametrize(
    ("name", "times", "shuffle"),
    [
        ("day", pd.date_range("2024-01-01", periods=6000, freq="h"), True),
        ("Year", 1994 + np.arange(6000) // 2000, True),
        ("season", 1994 + np.arange(6000) // 2000, False),
        ("ts", 1_700_000_000 + 977 * np.arange(6000), False),
    ],
)
def test_drift_brings_a_backtest_along_a_named_column_unless_it_is_declined(name, times, shuffle):
    frame = fading().assign(**{name: times})
    frame = frame.sample(frac=1, random_state=0) if shuffle else frame
    result = linear(frame).summary
    assert f'along "{name}"' in result["held_out"]["method"]
    assert result["backtest"][-1]["metrics"]["auc"]["value"] < 0.65
    declined = linear(frame, shuffled=True).summary
    assert not declined["backtest"] and declined["held_out"]["method"] == "5-fold cross-validation"


def changed(how):
    """Each kind of change but the first leaves the share of positives as it was."""
    rng, late = np.random.default_rng(0), np.arange(6000) >= 3000
    a, b, kind = rng.normal(size=6000), rng.normal(size=6000), rng.integers(6, size=6000)
    log_odds = {
        "bursts": rng.normal(size=25).repeat(240) * np.resize([1, -1], 25).repeat(240),
        "a number's sign": np.where(late, b, -b) / 2,
        "a category's meaning": np.where(late, 1, -1) * (kind % 2 - 0.5),
        "a weekly rhythm": 1.0 * (np.arange(6000) // 24 % 7 < 2),
    }[how]
    columns = {"day": pd.date_range("2024-01-01", periods=6000, freq="h"), "a": a, "b": b}
    return pd.DataFrame(columns).assign(
        kind=list(map("k{}".format, kind)), y=rng.logistic(size=6000) < a + log_odds - 2
    )


@pytest.mark.parametrize("how", ["bursts", "a number's sign", "a category's meaning", "a weekly rhythm"])
def test_each_kind_of_change_brings_a_backtest_and_a_rhythm_does_not(how):
    assert bool(linear(changed(how), solver="exact").summary["backtest"]) == (how != "a weekly rhythm")


@pytest.mark.usefixtures("short_trees")
def test_past_memory_an_unasked_backtest_has_the_figures_of_an_asked_one(tmp_path):
    fading(30_000).assign(day=pd.date_range("2024-01-01", periods=30_000, freq="h")).to_parquet(
        tmp_path / "t.parquet"
    )
    unasked, asked = (
        metricfit.fit(tmp_path / "t.parquet", target="y", model="trees", memory="200kB", time=time).summary
        for time in (None, "day")
    )
    assert "every row" in " ".join(unasked["notes"])
    for ours, theirs in zip(unasked["backtest"], asked["backtest"], strict=True):
        assert ours["metrics"]["auc"]["value"] == pytest.approx(theirs["metrics"]["auc"]["value"], abs=0.03)


@pytest.mark.expects("time-limit")
def test_running_out_of_time_in_the_checks_is_told(monkeypatch):
    def out_of_time(*_):
        raise OutOfTime

    monkeypatch.setattr(checks, "_SUSPICIOUS_AUC", 0)
    monkeypatch.setattr(checks, "check_leaks", out_of_time)
    model = linear(gaussian(600), time_limit="1h")
    assert "no time to finish the checks" in found(model, "time-limit")[0]["message"]


def test_a_share_flagged_that_moves_is_drift_too():
    frame = gaussian(6000).assign(day=pd.date_range("2024-01-01", periods=6000, freq="h"))
    frame.loc[4500:, "x0"] += 1
    assert linear(frame, threshold="top=5%").summary["backtest"]


@pytest.mark.expects("leak", "repeated-entity")
@pytest.mark.parametrize(
    ("name", "spell", "warns"), [("who", int, True), ("who", "p{}".format, True), ("shop", int, False)]
)
@pytest.mark.usefixtures("short_trees")
def test_a_code_that_carries_the_figures_is_named_unless_it_is_plainly_of_things(name, spell, warns):
    rng = np.random.default_rng(0)
    code = rng.integers(0, 150, 6000)
    frame = gaussian(6000, gap=0).assign(**{name: list(map(spell, code))}, y=rng.integers(0, 2, 150)[code])
    findings = found(metricfit.fit(frame, target="y", model="trees"), "repeated-entity")
    assert [f'--group "{name}"' in finding["message"] for finding in findings] == [True] * warns


def test_a_long_table_of_few_years_and_few_positives_gets_no_backtest_in_vain():
    frame = gaussian(80_000, share=0.05).assign(year=2020 + np.arange(80_000) // 40_000)
    assert not linear(frame, solver="exact").summary["backtest"]


def test_harmless_dates_seldom_bring_a_backtest():
    results = (linear(harmless_table(2000, seed), solver="exact").summary for seed in range(30))
    assert sum(bool(result["backtest"]) for result in results) <= 2


@pytest.mark.parametrize(
    "rule",
    [lambda t: t.x0 > 0.5, lambda t: t.x0 + t.x1 > 1, lambda t: t.x0 + t.x1 + t.x2 + t.x3 / 2 > 1],
    ids=["one column", "two", "four"],
)
def test_an_easy_rule_is_no_leak_and_has_no_entity(rule):
    frame = gaussian(3000, gap=0).assign(term=np.arange(3000) * 7 % 300)
    model = linear(frame.assign(y=rule(frame)))
    assert model.summary["metrics"]["auc"]["value"] > 0.99 and not model.summary["findings"]


@pytest.mark.expects("leak")
@pytest.mark.parametrize("family", ["linear", "auto"])
@pytest.mark.usefixtures("short_trees")
def test_a_leak_of_two_columns(family):
    frame, rng = gaussian(3000, gap=0.3), np.random.default_rng(0)
    frame["lent"] = rng.uniform(1000, 20_000, 3000)
    frame["repaid"] = frame.lent * np.where(frame.y, rng.uniform(0.3, 0.9, 3000), 1.1)
    (finding,) = found(metricfit.fit(frame, target="y", model=family), "leak")
    assert "repaid" in finding["columns"] and set(finding["columns"]) <= {"lent", "repaid"}


def test_a_near_perfect_model_on_many_columns_is_no_leak():
    model = linear(gaussian(3000, columns=12, gap=1.3))
    assert model.summary["metrics"]["auc"]["value"] > 0.99 and not found(model, "leak")
