"""What a fit notices without being told: drift, entities that repeat, and leaks of several columns."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from benchmarks.drift import harmless_table, warned
from metricfit._fit import checks
from metricfit._runtime import OutOfTime
from tests.tables import found, gaussian, linear


def fading(rows=6000):
    """In the latest third, the columns say little."""
    return pd.concat([gaussian(2 * rows // 3, gap=0.9), gaussian(rows // 3, 1, gap=0.2)], ignore_index=True)


@pytest.mark.expects("time-drift")
@pytest.mark.parametrize(
    ("name", "times", "shuffle"),
    [
        ("day", pd.date_range("2024-01-01", periods=6000, freq="h"), True),
        ("Year", 1994 + np.arange(6000) // 2000, True),
        ("season", 1994 + np.arange(6000) // 2000, False),
        ("ts", 1_700_000_000 + 977 * np.arange(6000), False),
    ],
)
def test_drift_leads_the_findings_with_its_figures_and_the_flag(name, times, shuffle):
    frame = fading().assign(**{name: times})
    first = linear(frame.sample(frac=1, random_state=0) if shuffle else frame).summary["findings"][0]
    assert (first["code"], first["level"], first["columns"]) == ("time-drift", "warning", [name])
    assert f'--time "{name}"' in first["message"] and first["message"].count("an AUC of 0.") == 2


@pytest.mark.expects("time-drift", "time-limit")
def test_running_out_of_time_in_the_last_experiment_keeps_what_the_others_found(monkeypatch):
    def out_of_time(*_):
        raise OutOfTime

    monkeypatch.setattr(checks, "_SUSPICIOUS_AUC", 0)
    monkeypatch.setattr(checks, "check_leaks", out_of_time)
    model = linear(fading().assign(day=pd.date_range("2024-01-01", periods=6000, freq="h")), time_limit="1h")
    assert found(model, "time-drift")
    assert "no time to finish the checks" in found(model, "time-limit")[0]["message"]


@pytest.mark.expects("time-drift")
def test_a_share_flagged_that_moves_is_drift_too():
    frame = gaussian(6000).assign(day=pd.date_range("2024-01-01", periods=6000, freq="h"))
    frame.loc[4500:, "x0"] += 1
    assert found(linear(frame, threshold="top=5%"), "time-drift")


@pytest.mark.expects("leak", "repeated-entity")
@pytest.mark.parametrize(
    ("name", "spell", "people"),
    [
        ("customer_id", int, 150),
        ("who", int, 150),
        ("who", "p{}".format, 300),
        ("device", "d{}".format, 1500),
    ],
)
@pytest.mark.usefixtures("short_trees")
def test_an_entity_that_repeats_is_named(name, spell, people):
    rng = np.random.default_rng(0)
    person = rng.integers(0, people, 6000)
    frame = gaussian(6000, gap=0).assign(
        **{name: [spell(p) for p in person]}, y=rng.integers(0, 2, people)[person]
    )
    model = metricfit.fit(frame, target="y", model="trees" if spell is int else "linear")
    (finding,) = found(model, "repeated-entity")
    assert finding["columns"] == [name] and f'--group "{name}"' in finding["message"]
    assert not found(linear(frame, group=name), "repeated-entity")


@pytest.mark.expects("leak")
def test_a_quantity_that_repeats_is_no_entity():
    frame = gaussian(6000, gap=0).assign(term=np.arange(6000) * 7 % 300)
    assert not warned(
        metricfit.fit(frame.assign(y=frame.term + 60 * frame.x0 > 200), target="y", model="trees").summary
    )


def test_harmless_dates_and_codes_seldom_warn():
    assert (
        sum(bool(warned(linear(harmless_table(2000, seed), solver="exact").summary)) for seed in range(30))
        <= 1
    )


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


def test_a_closed_set_with_a_few_large_values_is_no_entity():
    rng = np.random.default_rng(0)
    city = rng.zipf(1.3, 6000) % 130
    frame = gaussian(6000, gap=0).assign(
        city=[f"c{at}" for at in city], y=rng.random(6000) < rng.random(130)[city]
    )
    assert not warned(linear(frame).summary)
