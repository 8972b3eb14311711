"""`adjust`, against a new fit and against a recount on new rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import metricfit
from metricfit import InputError
from tests.tables import found, linear, loans, verified

OLD = Path(__file__).parents[1] / "fixtures" / "format-1"
FRESH = loans(40_000, 1)


@pytest.fixture(scope="module")
def model():
    return linear(loans(10_000), metric="f1")


def holds(interval, truth, slack=0.005):
    return interval["low"] - slack <= truth <= interval["high"] + slack


def recount(model, frame, y=None):
    flagged, y = model.predict(frame) == 1, np.asarray(frame["y"] if y is None else y) == 1
    return {
        "flagged": flagged.mean(),
        "precision": y[flagged].mean(),
        "recall": flagged[y].mean(),
        "fpr": flagged[~y].mean(),
    }


@pytest.mark.parametrize(
    "rule", ["top=2%", "top=500", "fpr=1%", "precision=0.5", "recall=0.8", "cost=1:5", "ks"]
)
def test_without_data_it_gives_what_a_new_fit_would(model, rule, tmp_path):
    model.adjust(threshold=rule, output=tmp_path / "m.mfit")
    adjusted, refitted = (
        metricfit.load(tmp_path / "m.mfit"),
        linear(loans(10_000), metric="f1", threshold=rule),
    )
    ours, theirs = adjusted.summary, refitted.summary
    assert (adjusted.decision_function(FRESH) == model.decision_function(FRESH)).all()
    assert (ours["threshold_rule"], ours["metrics"]["auc"]) == (
        theirs["threshold_rule"],
        theirs["metrics"]["auc"],
    )
    assert ours["metrics"]["f1"] == pytest.approx(theirs["metrics"]["f1"], abs=0.02)
    for name, truth in recount(adjusted, FRESH).items():
        assert ours["at_threshold"][name] == pytest.approx(theirs["at_threshold"][name], abs=0.025)
        assert holds(ours["at_threshold"][name], truth, 0.02)


def test_info_says_what_was_adjusted_and_the_first_model_stays(model):
    before = model.summary
    twice = model.adjust(threshold="top=2%").adjust(FRESH, threshold=0.25, recalibrate=True)
    steps = [
        (own["earlier_rule"], own["threshold_rule"], own["recalibrated"]) for own in twice.info()["adjusted"]
    ]
    assert steps == [("f1", "top=0.02", False), ("top=0.02", "0.25", True)]
    assert twice.threshold == 0.25 and len(found(twice, "adjusted")) == 1 and model.summary == before


@pytest.mark.expects("column-drift", "score-drift")
@pytest.mark.parametrize("blank_labels", [False, True])
def test_rows_without_labels_reset_a_share_and_nothing_else(model, blank_labels):
    risky = FRESH[FRESH["rate"] > 0.15]
    rows = risky.assign(y=np.nan) if blank_labels else risky.drop(columns="y")
    adjusted = model.adjust(rows, threshold="top=300")
    assert adjusted.predict(rows).sum() == 300
    for name, truth in recount(adjusted, risky).items():
        assert holds(adjusted.summary["at_threshold"][name], truth, 0.02)
    assert not found(adjusted.monitor(rows), "alert-rate")
    with pytest.raises(InputError, match="needs labelled rows"):
        model.adjust(rows, threshold="fpr=1%")
    with pytest.raises(InputError, match="--recalibrate needs labelled rows"):
        model.adjust(rows, recalibrate=True)


@pytest.mark.expects("miscalibrated", "below-promise", "threshold-unmet")
@pytest.mark.parametrize("memory", ["1GB", "3MB"])
def test_labelled_rows_reset_any_rule_and_the_probabilities(model, memory):
    rarer = FRESH[(FRESH["y"] == 0) | (FRESH["noise"] > 0.5)]
    adjusted = model.adjust(rarer, threshold="fpr=5%", recalibrate=True, memory=memory)
    assert recount(adjusted, rarer)["fpr"] == pytest.approx(0.05, abs=0.006)
    assert adjusted.predict_proba(rarer)[:, 1].mean() == pytest.approx(rarer["y"].mean(), rel=0.05)
    assert (adjusted.decision_function(rarer) == model.decision_function(rarer)).all()
    assert model.evaluate(rarer)["status"] == "failing" and adjusted.evaluate(rarer)["status"] == "ok"
    assert model.adjust(rarer, recalibrate=True).threshold == model.threshold
    assert recount(adjusted.adjust(threshold="top=1%"), rarer)["flagged"] == pytest.approx(0.01, rel=0.2)


def test_a_backtests_windows_follow_the_threshold():
    model, refitted = (linear(loans(10_000), time="day", threshold=rule) for rule in ("top=20%", "top=5%"))
    ours, theirs = model.adjust(threshold="top=5%").summary, refitted.summary
    for one, other in zip([ours, *ours["backtest"]], [theirs, *theirs["backtest"]], strict=True):
        assert one["at_threshold"]["recall"] == pytest.approx(other["at_threshold"]["recall"], abs=0.03)


@pytest.mark.parametrize("how", [{"noise": "0.3,0"}, {"checked": "v"}])
def test_a_threshold_for_the_true_labels_stays_one(how, tmp_path):
    frame, found_out = loans(20_000), np.random.default_rng(5).random(20_000) > 0.3
    missed, later = (rows.assign(y=rows["y"] * found_out) for rows in (frame, loans(20_000, 2)))
    model = linear(verified(missed, frame["y"], 0.2) if "checked" in how else missed, **how)
    model.adjust(threshold="precision=0.5", output=tmp_path / "m.mfit")
    adjusted = metricfit.load(tmp_path / "m.mfit")
    truth = recount(adjusted, FRESH)["precision"]
    assert truth == pytest.approx(0.5, abs=0.05) and holds(
        adjusted.summary["corrected_at_threshold"]["precision"], truth
    )
    again = model.adjust(later, threshold="precision=0.5", output=tmp_path / "again.mfit")
    assert recount(metricfit.load(tmp_path / "again.mfit"), FRESH)["precision"] == pytest.approx(
        0.5, abs=0.05
    )
    assert again.summary["corrected_at_threshold"]


@pytest.mark.expects("column-drift", "few-rows", "figures-unknown", "unseen-category")
def test_an_older_model_needs_data(tmp_path):
    old, rows = metricfit.load(OLD / "linear.mfit"), pd.read_csv(OLD / "rows.csv")
    with pytest.raises(InputError, match="needs data"):
        old.adjust(threshold="top=10%")
    old.adjust(rows.drop(columns="outcome"), threshold="top=25%", output=tmp_path / "m.mfit")
    adjusted = metricfit.load(tmp_path / "m.mfit")
    assert (adjusted.predict(rows) == "fraud").mean() == 0.25 and found(adjusted, "figures-unknown")
    assert old.adjust(rows, threshold="recall=0.5").adjust(threshold="top=50%").summary["adjusted"]
    many = pd.concat([rows] * 10)
    assert "amount" in found(old.monitor(many.assign(amount=np.nan)), "column-drift")[0]["columns"]


def test_there_must_be_something_to_do(model):
    with pytest.raises(InputError, match="nothing to adjust"):
        model.adjust()
    with pytest.raises(InputError, match="--amount"):
        model.adjust(threshold="cost=50:amount")
    with pytest.raises(InputError, match="both classes"):
        model.adjust(FRESH.assign(y=0), threshold="fpr=1%")


@pytest.mark.expects("few-rows", "selected-labels")
def test_labels_of_the_alerts_alone_are_refused(model):
    rows = loans(3000, 1)
    checked = rows.assign(y=rows["y"].where(model.predict(rows) == 1))
    with pytest.raises(InputError, match="only alerts are checked"):
        model.adjust(checked, recalibrate=True)
    result = model.evaluate(checked)
    assert found(result, "selected-labels") and not found(result, "below-promise")
    drawn = rows.assign(y=rows["y"].where(np.arange(len(rows)) % 5 == 0))
    assert model.adjust(drawn, recalibrate=True).summary["held_out"]["rows"] == 600


def test_the_other_label_as_positive_is_refused(model):
    with pytest.raises(InputError, match="backwards"):
        model.adjust(loans(2000, 1), positive=0, recalibrate=True)


@pytest.mark.expects("alert-rate", "column-drift", "score-drift")
@pytest.mark.parametrize("labelled", [True, False])
def test_weights_count_with_or_without_labels(model, labelled):
    rows = loans(6000, 3)
    rows["w"] = np.where(rows["grade"] == "c", 20, 1)
    adjusted = model.adjust(rows if labelled else rows.drop(columns="y"), weight="w", threshold="top=10%")
    assert np.average(adjusted.predict(rows), weights=rows["w"]) == pytest.approx(0.1, abs=0.003)
    assert adjusted.monitor(rows)["status"] == "ok"
    plain = adjusted.adjust(rows, threshold="top=10%")
    assert found(plain.monitor(rows.assign(rate=rows["rate"] * 100)), "alert-rate")


@pytest.mark.expects("threshold-unmet")
def test_a_kept_threshold_that_no_longer_meets_its_rule_is_told(model):
    costed, rows = model.adjust(threshold="cost=1:4"), loans(8000, 2)
    rarer = rows[(rows["y"] == 0) | (np.arange(len(rows)) % 3 == 0)]
    assert found(costed.adjust(rarer, recalibrate=True).summary, "threshold-unmet")
    assert not found(costed.adjust(rows, recalibrate=True).summary, "threshold-unmet")


@pytest.mark.expects("few-rows", "leak", "unreadable-cells", "unused-option")
def test_a_later_adjustment_sheds_the_findings_of_an_earlier_ones_rows(tmp_path):
    frame = loans(600)
    model = linear(
        frame.assign(debt=frame["debt"].mask(frame.index % 9 == 0), paid=frame["y"] + frame["noise"] / 9)
    )
    rows = loans(400, 1).assign(
        paid=lambda new: new["noise"], noise=lambda new: new["noise"].mask(new.index < 5)
    )
    rows = rows.assign(
        paid=rows["y"] + rows["paid"] / 9, rate=rows["rate"].astype(object).mask(rows.index == 3, "?!")
    )
    model.adjust(rows, threshold="top=10%", sheet="a", output=tmp_path / "m.mfit")
    once = metricfit.load(tmp_path / "m.mfit")
    of_rows = {f["code"] for f in once.summary["findings"] if f["message"].startswith("In the rows given")}
    assert of_rows >= {"few-rows", "unreadable-cells", "unused-option", "missing-cells"}
    assert found(model, "leak") and found(model, "few-rows") and found(model, "missing-cells")
    twice = once.adjust(threshold="top=20%").summary["findings"]
    assert [f for f in twice if f["code"] != "adjusted"] == model.summary["findings"]


def test_the_figures_of_verified_rows_move_with_the_threshold(tmp_path):
    frame = loans(6000)
    table = verified(frame.assign(y=frame["y"] * (np.arange(6000) % 4 > 0)), frame["y"], 0.3)
    linear(table, checked="v", threshold="top=5%", output=tmp_path / "m.mfit")
    model, refitted = metricfit.load(tmp_path / "m.mfit"), linear(table, checked="v", threshold="top=25%")
    later = FRESH.assign(y=FRESH["y"] * (np.arange(len(FRESH)) % 4 > 0))
    for rows in (None, later):
        ours, theirs = model.adjust(rows, threshold="top=25%").summary["checked"], refitted.summary["checked"]
        assert ours["metrics"] == theirs["metrics"]
        for name, figure in theirs["at_threshold"].items():
            assert ours["at_threshold"][name] == pytest.approx(figure, abs=0.03)
