"""`per` and `unit`, against pandas."""

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit import InputError
from tests.events.payments import model, payments, quietly, split


def cases(table, period, unit="card"):
    """Each unit's highest score and whether it is positive, the highest first."""
    table = table.assign(period=period, money=table["amount"] * table["fraud"])
    each = table.groupby(["period", unit]).agg(
        score=("score", "max"), fraud=("fraud", "max"), money=("money", "sum")
    )
    return each.reset_index().sort_values(["period", "score"], ascending=[True, False])


def scored_payments():
    table = payments()
    return table.assign(score=table["fraud"] + np.random.default_rng(0).normal(size=len(table)))


@pytest.mark.parametrize(
    ("per", "period"),
    [
        ("day", lambda table: table["at"].dt.date),
        ("week", lambda table: table["at"].dt.isocalendar()["week"]),
        ("shop", lambda table: table["shop"]),
        (None, lambda table: 0),
    ],
)
@pytest.mark.parametrize("unit", ["card", None])
def test_a_measure_is_the_mean_over_the_periods(per, period, unit):
    table = scored_payments()
    periods = cases(table, period(table), unit or "tx").groupby("period")
    expected = {
        "prec@10": periods.apply(lambda each: each["fraud"][:10].mean()).mean(),
        "prec@150": periods.apply(lambda each: each["fraud"][:150].mean()).mean(),  # Some have fewer.
        "lift@10": periods.apply(
            lambda each: each["fraud"][:10].mean() / (each["fraud"].mean() or np.nan)
        ).mean(),
        "amount@10": periods.apply(
            lambda each: each["money"][:10].sum() / (each["money"].sum() or np.nan)
        ).mean(),
    }
    options = {"time": "at", "per": per, "unit": unit, "amount": "amount", "metric": list(expected)}
    found = quietly(metricfit.evaluate, table, scores="score", target="fraud", **options)["metrics"]
    assert {key: found[key]["value"] for key in expected} == pytest.approx(expected)


def test_tied_units_share_the_last_places():
    rows = {"day": [1] * 5, "card": list("aabcd"), "score": [9, 0, 5, 5, 5], "fraud": [0, 1, 1, 0, 0]}
    found = quietly(
        metricfit.evaluate, rows, scores="score", target="fraud", per="day", unit="card", metric="prec@2"
    )
    assert found["metrics"]["prec@2"]["value"] == pytest.approx((1 + 1 / 3) / 2)


def test_little_memory_changes_no_count(monkeypatch):
    table = scored_payments()
    options = {"scores": "score", "target": "fraud", "time": "at", "per": "day", "unit": "card", "memory": 1}
    expected = quietly(metricfit.evaluate, table, **options, metric="prec@10")["metrics"]
    monkeypatch.setattr("metricfit._scoring.queues._FEWEST_CASES", 1_500)
    pieces = [table.sample(frac=1, random_state=0)[start::20] for start in range(20)]
    assert quietly(metricfit.evaluate, pieces, **options, metric="prec@10")["metrics"][
        "prec@10"
    ] == pytest.approx(expected["prec@10"])
    with pytest.raises(InputError, match="--memory"):
        metricfit.evaluate(pieces, **options, metric="prec@10%")


def test_the_queue_has_each_periods_highest_units_once():
    past, today = split()
    today["score"] = quietly(model().decision_function, today, past=past)
    pieces = [today[:500], today[500:]]
    for top, options in [(10, {}), (3, {"top": 3, "explain": 1})]:
        queue = quietly(model().queue, pieces, past=past, **options).to_pandas()
        expected = cases(today, today["at"].dt.date).groupby("period").head(top)
        assert list(queue)[:5] == ["row", "tx", "period", "card", "score"]
        assert (
            queue[["period", "score"]].to_numpy().tolist()
            == expected[["period", "score"]].to_numpy().tolist()
        )
        assert not queue.duplicated(["period", "card"]).any()
        assert today["tx"][queue["row"] - 1].tolist() == queue["tx"].tolist()
    by_shop = quietly(model().queue, today, "10%", past=past, per="shop").to_pandas()
    assert (
        by_shop.groupby("shop").size().to_dict()
        == np.ceil(today.groupby("shop")["card"].nunique() / 10).to_dict()
    )


def test_the_forecast_evaluate_and_monitor_agree():
    past, today = split()
    today["score"] = quietly(model().decision_function, today, past=past)
    days = cases(today, today["at"].dt.date).groupby("period")
    truth, promised = days.head(10)["fraud"].mean(), model().summary["metrics"]["prec@10"]
    measured, watched = (
        quietly(command, today, past=past) for command in (model().evaluate, model().monitor)
    )
    assert measured["metrics"]["prec@10"]["value"] == pytest.approx(truth)
    assert measured["budget"] == watched["budget"] == {"per": "day", "unit": "card", "periods": 8}
    assert promised["low"] <= truth <= promised["high"] and abs(promised["value"] - truth) < 0.15
    assert watched["metrics"]["prec@10"]["value"] == pytest.approx(truth, abs=0.2)
    for data in (today, today.drop(columns="fraud")):
        threshold = quietly(model().adjust, data, past=pd.concat([past, today]), threshold="top=5").threshold
        assert (days.obj["score"] > threshold).sum() / len(days) == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize(
    "options", [{"time": "at", "per": "day"}, {"per": "date"}, {"per": "date", "memory": "300KB"}]
)
def test_the_forecast_holds_however_rows_are_held_out(options):
    rng, table = np.random.default_rng(0), payments(30_000)[["at", "card"]].copy()
    table["x"], table["date"] = rng.normal(size=len(table)), "day " + table["at"].dt.day_of_year.astype(str)
    table["fraud"] = (rng.random(len(table)) < 1 / (1 + np.exp(5 - 2 * table["x"]))).astype(int)
    ignore = "date" if "time" in options else "at"
    fitted = quietly(
        metricfit.fit,
        table,
        target="fraud",
        metric="prec@20",
        unit="card",
        ignore=ignore,
        model="linear",
        **options,
    )
    truth = (
        cases(table.assign(score=table["x"], amount=1), table["date"])
        .groupby("period")
        .head(20)["fraud"]
        .mean()
    )
    forecast = fitted.summary["metrics"]["prec@20"]
    assert forecast["low"] <= truth <= forecast["high"] and forecast["value"] == pytest.approx(
        truth, abs=0.08
    )
    assert fitted.summary["candidates"][0]["value"] == pytest.approx(truth, abs=0.1)
