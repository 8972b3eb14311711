"""`--amount`, against sums by hand."""

import re

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit import InputError
from metricfit._scoring.model import write_predictions
from tests.tables import found, linear, loans, piped

FRESH = loans(20_000, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("money") / "m.mfit"
    linear(loans(10_000), amount="amount", metric="amount@5%", output=path)
    return metricfit.load(path)


def in_top(frame, scores, share=0.05):
    money = (frame["y"] * frame["amount"].fillna(0).clip(lower=0)).to_numpy()
    return money[np.argsort(-scores)[: round(share * len(frame))]].sum() / money.sum()


def test_the_score_is_the_default_models_probability_times_the_amount(model):
    default = linear(loans(10_000))
    chance = default.predict_proba(FRESH)[:, 1]
    assert model.predict_proba(FRESH)[:, 1] == pytest.approx(chance)
    assert model.decision_function(FRESH) == pytest.approx(chance * FRESH["amount"])
    caught = in_top(FRESH, model.decision_function(FRESH))
    assert caught > 1.3 * in_top(FRESH, chance)
    promise = model.summary["metrics"]["amount@0.05"]
    assert promise["low"] < caught < promise["high"] and model.info()["ranks_by_amount"] == "amount"


@pytest.mark.parametrize("memory", ["1GB", "100kB"])
def test_money_caught_and_missed_is_that_of_a_recount(model, memory):
    frame = FRESH.assign(w=1 + FRESH.index % 3)
    result, flagged = model.evaluate(piped(frame), weight="w", memory=memory), model.predict(frame) == 1
    money = frame["y"] * frame["amount"] * frame["w"]
    assert result["amount"]["total"] == pytest.approx(money.sum())
    for name, rows in (("caught", flagged), ("missed", ~flagged)):
        own = result["amount"][name]
        assert own["low"] < own["value"] == pytest.approx(money[rows].sum()) and own["value"] < own["high"]
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    expected = in_top(repeated, model.decision_function(repeated))
    assert result["metrics"]["amount@0.05"]["value"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.expects("odd-amounts")
def test_the_interval_covers_heavy_tailed_amounts():
    rng, covered = np.random.default_rng(0), 0

    def draw(rows):
        s, amount = rng.normal(size=rows), rng.lognormal(0, 1.2, rows)
        return pd.DataFrame(
            {"s": s + np.log(amount), "amount": amount, "y": 1 * (rng.logistic(size=rows) < s - 2.5)}
        )

    truth = in_top(whole := draw(1_000_000), whole["s"].to_numpy())
    for _ in range(60):
        result = metricfit.evaluate(draw(1500), scores="s", target="y", amount="amount", metric="amount@5%")
        covered += (
            result["metrics"]["amount@0.05"]["low"] <= truth <= result["metrics"]["amount@0.05"]["high"]
        )
    assert covered >= 54


def test_a_cost_flags_the_rows_whose_expected_loss_passes_it(model, tmp_path):
    plain = linear(loans(10_000), amount="amount")
    assert plain.info()["ranks_by_amount"] is None and plain.summary["amount"]["total"] > 0
    ways = [
        linear(loans(10_000), amount="amount", threshold="cost=2000:amount"),
        model.adjust(threshold="cost=2000:amount"),
        model.adjust(FRESH, threshold="cost=2000:amount", recalibrate=True),
        plain.adjust(FRESH, threshold="cost=2000:amount"),
    ]
    for own in ways:
        write_predictions(own, FRESH, tmp_path / "p.csv", explain=6)
        out = pd.read_csv(tmp_path / "p.csv")
        assert (out["prediction"] == (out["probability"] * FRESH["amount"] > 2000)).all()
        assert own.summary["threshold_rule"] == "cost=2000:amount" and own.monitor(FRESH)["status"] == "ok"
        explained = out.filter(regex="contribution|base").sum(axis=1)
        assert explained.corr(out["probability"], method="spearman") > 0.99999
    with pytest.raises(InputError, match="labelled rows"):
        plain.adjust(threshold="cost=2000:amount")


def test_it_goes_with_a_backtest_groups_wrong_labels_and_little_memory(tmp_path):
    frame = loans(30_000).assign(firm=np.arange(30_000) // 3)
    for how in ({"time": "day"}, {"group": "firm"}, {"noise": "0.1,0"}, {"memory": "100kB"}):
        ignore = None if "group" in how else "firm"
        linear(
            frame,
            amount="amount",
            metric="amount@5%",
            ignore=ignore,
            output=tmp_path / "m",
            report=tmp_path / "r.html",
            **how,
        )
        summary = metricfit.load(tmp_path / "m").adjust(threshold="top=5%").summary
        assert summary["amount"]["total"] == pytest.approx(frame["y"] @ frame["amount"], rel=0.05)
        assert summary["at_threshold"]["amount"]["value"] == pytest.approx(
            summary["metrics"]["amount@0.05"]["value"], abs=0.02
        )


@pytest.mark.expects("odd-amounts")
def test_odd_amounts_get_a_message(model):
    def changed(cell):
        return FRESH.assign(amount=FRESH["amount"].mask(FRESH.index == FRESH["y"].idxmax(), cell))

    for cell, words in ((np.nan, "missing in 1 row"), (-5, "negative in 1 row"), (1e12, "huge amounts")):
        result = model.evaluate(changed(cell))
        assert any(words in finding["message"] for finding in found(result, "odd-amounts"))
        assert result["metrics"]["amount@0.05"]["value"] == pytest.approx(
            in_top(changed(cell), model.decision_function(changed(cell)))
        )
    assert found(linear(changed(-5), amount="amount"), "odd-amounts")
    with pytest.warns(metricfit.DataWarning, match="times the largest in training"):
        model.predict(changed(1e12))
    with pytest.raises(InputError, match=r"row \d+.*too large for --amount"):
        model.predict(changed(1e200))
    with pytest.raises(InputError, match="amount above 0"):
        model.evaluate(FRESH.assign(amount=0))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "amount@5%"}, "Name the column"),
        ({"threshold": "cost=50:amount"}, "Name the column"),
        ({"threshold": "cost=50:debt", "amount": "debt"}, "the very word amount"),
        ({"amount": "amount", "ignore": "amount"}, "cannot be ignored"),
        ({"amount": "grade"}, "numbers are needed"),
        ({"amount": "typo"}, "--amount"),
    ],
)
def test_what_cannot_count_money_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        linear(loans(500), **options)


def test_the_gain_over_logistic_regression_is_of_the_risk_alone():
    def gain(**options):
        model = metricfit.fit(
            loans(2000), target="y", model="additive", threshold="cost=500:amount", **options
        )
        return float(re.search(r"is ([-+][.\d]+)", str(found(model.summary, "gain-over-logistic")))[1])

    assert abs(gain(amount="amount")) < 0.01


@pytest.mark.expects("below-promise", "odd-amounts")
def test_money_is_judged_only_where_there_is_some_of_the_same_kind(tmp_path):
    model, rows = linear(loans(4000), amount="amount", metric="amount@5%"), loans(4000, 1)
    late = rows["day"].dt.month == 12
    blanked = rows.assign(amount=rows["amount"].where(~late), late=late)
    result = model.evaluate(blanked, time="day", by="late", report=tmp_path / "r.html")
    for part in (result["periods"][-1], result["segments"]["late"]["true"]):
        assert "amount@0.05" not in part["metrics"] and "amount" not in part["at_threshold"]
    other = model.evaluate(rows.assign(loss=1 / rows["amount"]), amount="loss", report=tmp_path / "r.html")
    assert other["status"] == "ok" and "amount" not in other["promised"]["at_threshold"]
    moved = model.evaluate(rows, threshold=1e9, time="day", report=tmp_path / "r.html")
    assert moved["promised"]["at_threshold"] == {}
