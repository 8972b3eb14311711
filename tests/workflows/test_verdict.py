"""`evaluate`: its verdict, its periods, and its comparison with an incumbent."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import metricfit
from benchmarks.paired import coverage, delong
from metricfit import InputError
from tests.tables import found, linear, loans, piped

FRESH = loans(12_000, 1, start="2025-01-01", days=180)


@pytest.fixture(scope="module")
def model():
    return linear(loans(10_000), threshold="top=7%")


@pytest.fixture(scope="module")
def old():
    return linear(loans(10_000), ignore="debt", threshold="top=20%")


def shuffled(frame, where):
    return frame.assign(y=np.where(where, np.random.default_rng(0).permutation(frame["y"]), frame["y"]))


@pytest.mark.expects("below-promise")
def test_a_kept_promise_is_ok_and_a_broken_one_fails(model):
    kept = [model.evaluate(loans(2000, seed)) for seed in range(2, 22)]
    assert sum(result["status"] == "ok" for result in kept) >= 19
    assert kept[0]["promised"]["metrics"] == model.summary["metrics"]
    broken = model.evaluate(shuffled(FRESH, True))
    assert broken["status"] == "failing" and "precision is" in found(broken, "below-promise")[0]["message"]
    assert not found(model.evaluate(FRESH, threshold="top=50%"), "below-promise")


@pytest.mark.expects("below-promise", "miscalibrated", "near-chance")
def test_each_period_has_its_own_figures_and_verdict(model):
    frame = shuffled(FRESH, FRESH["day"] >= "2025-06-01")
    frame = frame.assign(y=frame["y"] * (frame["day"].dt.month != 2), s=model.decision_function(frame))
    months = list(frame.groupby(frame["day"].dt.strftime("%Y-%m")))
    result = model.evaluate(frame, time="day")
    of_scores, sampled = (
        metricfit.evaluate(frame, scores="s", target="y", time="day"),
        model.evaluate(frame, time="day", memory="1MB"),
    )
    for (name, rows), *each in zip(
        months, result["periods"], of_scores["periods"], sampled["periods"], strict=True
    ):
        assert {(own["period"], own["rows"], own["positives"]) for own in each} == {
            (name, len(rows), rows["y"].sum())
        }
        for own in each[:2] if rows["y"].any() else ():
            assert own["metrics"]["auc"]["value"] == pytest.approx(roc_auc_score(rows["y"], rows["s"]))
    assert [own["status"] for own in result["periods"]] == ["ok"] * 5 + ["failing"]
    assert "2025-02" in found(result, "small-period")[0]["message"] and found(sampled, "sampled")


def test_a_model_its_file_and_its_column_give_one_comparison(model, old, tmp_path):
    old.save(tmp_path / "old.mfit")
    ours, theirs = model.decision_function(FRESH), old.decision_function(FRESH)
    frame, y = FRESH.assign(new=ours, old=theirs), FRESH["y"].to_numpy() == 1
    asked = {"metric": ["auc", "prec@5%"], "amount": "amount"}
    results = [
        model.evaluate(frame, against=own, **asked)["against"] for own in (old, tmp_path / "old.mfit", "old")
    ]
    results.append(
        metricfit.evaluate(
            piped(frame), scores="new", target="y", against="old", threshold=model.threshold, **asked
        )["against"]
    )
    flagged = ours > model.threshold
    rivals = theirs > np.sort(theirs)[-1 - flagged.sum()]
    gap, error = delong(y, ours, theirs)
    for result in results:
        assert result["difference"]["auc"] == pytest.approx(
            {"value": gap, "low": gap - 1.96 * error, "high": gap + 1.96 * error}, rel=1e-4
        )
        assert result["metrics"]["auc"]["value"] == pytest.approx(roc_auc_score(y, theirs))
        assert result["difference"]["prec@0.05"]["low"] > 0 and result["budget"] == flagged.sum()
        for side, rows in (("only_model", flagged & ~rivals), ("only_other", rivals & ~flagged)):
            assert result[side] == {
                "rows": rows.sum(),
                "positives": y[rows].sum(),
                "amount": FRESH["amount"][rows & y].sum(),
            }
    sampled = model.evaluate(frame, against=old, memory="1MB")["against"]
    assert sampled["difference"]["auc"]["value"] == pytest.approx(gap, abs=1e-4)
    assert sampled["only_model"]["positives"] == pytest.approx(results[0]["only_model"]["positives"], rel=0.2)


def test_what_cannot_be_compared_is_refused(model, old):
    for against, words in (
        ("typo", 'no column "typo"'),
        ("typo.mfit", "typo.mfit"),
        (pd.Series([1]), "must be a model"),
    ):
        with pytest.raises(InputError, match=words):
            model.evaluate(FRESH, against=against)
    with pytest.raises(InputError, match="reads the rows twice"):
        model.evaluate(piped(FRESH), against=old)


@pytest.mark.expects("few-rows")
@pytest.mark.parametrize("groups", [None, 40])
def test_paired_intervals_cover(groups):
    assert min(coverage(rows=1200, share=0.1, groups=groups, runs=40).values()) >= 0.85
