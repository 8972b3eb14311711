"""Rates and figures from verified rows, drawn at random or by known chances."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import metricfit
from benchmarks.corrected import at_random
from benchmarks.review import simulate, subtle_missed
from metricfit import InputError, noise
from tests.tables import found


def draw(flipper, rows=20_000, gap=2.5, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random(rows) < 0.3
    scores = rng.normal(size=rows) + gap * truth
    return pd.DataFrame({"score": scores, "y": flipper(truth, scores, rng).astype(int)}), truth


def evaluated(frame, truth, rows, **options):
    frame = frame.assign(v=np.where(rows, truth, np.nan))
    return metricfit.evaluate(frame, target="y", scores="score", checked="v", **options)


@pytest.mark.expects("noise-depends-on-row", "noise-unproven", "noise-upper-bound")
@pytest.mark.parametrize(("flipper", "rounds"), [(at_random((0.2, 0.1)), 1), (subtle_missed, 2)])
def test_reviews_give_unbiased_rates_and_figures_with_intervals_that_hold(flipper, rounds):
    figures = simulate(flipper, 0.3, 3, rounds, repeats=20)
    for key in ("tau_pos", "tau_neg", "auc", "prec@0.1"):
        assert abs(figures[f"{key} bias"]) < 0.02
        assert figures[f"{key} coverage"] >= 0.85
    assert figures["yield"] > (3 if rounds == 1 else 1.5)


def test_rates_by_chance_agree_with_plain_inverse_weights():
    frame, truth = draw(at_random((0.3, 0.1)))
    chance = np.where((frame["score"] > 1.5) != frame["y"], 0.8, 0.1)
    rows = np.random.default_rng(1).random(len(frame)) < chance
    verdicts, wrong = np.where(rows, truth, np.nan), frame["y"] != truth
    rates = noise.estimate_rates(frame["y"], frame["score"], checked=verdicts, checked_chance=chance)
    expected = [np.average(wrong[rows & own], weights=1 / chance[rows & own]) for own in (truth, ~truth)]
    assert list(rates) == pytest.approx(expected, abs=0.015)
    assert not rates.notes
    with pytest.raises(InputError, match="above 0 and up to 1"):
        noise.estimate_rates(frame["y"], frame["score"], checked=verdicts, checked_chance=chance * 2)


def test_with_every_row_verified_the_corrected_figures_are_the_true_ones():
    frame, truth = draw(subtle_missed, 3000)
    result = evaluated(frame, truth, True, metric=["auc", "f1"])
    clean = metricfit.evaluate(frame.assign(y=truth), target="y", scores="score", metric=["auc", "f1"])
    assert result["threshold"] == clean["threshold"]
    assert result["corrected"]["auc"] == result["checked"]["metrics"]["auc"] == clean["metrics"]["auc"]
    assert result["corrected"]["f1"]["value"] == pytest.approx(clean["metrics"]["f1"]["value"])
    assert result["metrics"]["auc"]["value"] == pytest.approx(roc_auc_score(frame["y"], frame["score"]))
    assert result["tau_pos"]["value"] == pytest.approx(1 - frame["y"][truth].mean())


@pytest.mark.expects("noise-depends-on-row")
def test_corrected_figures_and_chances_follow_misses_that_depend_on_the_score():
    frame, truth = draw(subtle_missed, gap=2)
    rows = np.random.default_rng(1).random(len(frame)) < 0.1
    result, true = evaluated(frame, truth, rows), roc_auc_score(truth, frame["score"])
    assert result["metrics"]["auc"]["low"] > true + 0.03
    assert result["corrected"]["auc"]["value"] == pytest.approx(true, abs=0.012)
    on_checked = result["checked"]["metrics"]["auc"]["value"]
    assert on_checked == pytest.approx(roc_auc_score(truth[rows], frame["score"][rows]))
    assert found(result, "noise-depends-on-row") and not found(result, "noise-assumption")

    rates = noise.estimate_rates(frame["y"], frame["score"], checked=np.where(rows, truth, np.nan))
    wrong = frame["y"] != truth
    learned, constant = (noise.p_wrong(frame["y"], frame["score"], rates=r) for r in (rates, tuple(rates)))
    assert np.mean((learned - wrong) ** 2) < 0.9 * np.mean((constant - wrong) ** 2)
    assert learned.sum() == pytest.approx(wrong.sum(), rel=0.15)


@pytest.mark.expects("checked-not-random", "noise-unproven", "noise-upper-bound")
@pytest.mark.parametrize("how", ["suspects", "doubtful", "corrections", "one label"])
def test_checked_rows_that_are_plainly_not_random_are_named(how):
    frame, truth = draw(at_random((0.3, 0.1)))
    y, score, luck = frame["y"] == 1, frame["score"], np.random.default_rng(1).random(len(frame))
    rows = {
        "suspects": ~y & (score > 3),
        "doubtful": (score - 1.25).abs() < 0.1,
        "corrections": (y != truth) & (luck < 0.1),
        "one label": luck < np.where(y, 0.2, 0.03),
    }[how]
    result = evaluated(frame, truth, rows)
    assert found(result, "checked-not-random")
    assert result["rates_source"] == ("checked" if how == "one label" else "estimated")
    assert result["tau_pos"]["value"] == pytest.approx(0.3, abs=0.06)


def test_random_samples_of_any_size_raise_no_alarm():
    frame, truth = draw(at_random((0.3, 0.1)), 5000)
    frame["score"] = frame["score"].round()
    for seed, share in enumerate(np.geomspace(0.004, 0.9, 40), 1):
        rows = np.random.default_rng(seed).random(len(frame)) < share
        rates = noise.estimate_rates(frame["y"], frame["score"], checked=np.where(rows, truth, np.nan))
        assert not any("plainly not" in note for note in rates.notes)


@pytest.mark.expects("noise-depends-on-row")
def test_more_verdicts_than_fit_in_memory_are_thinned_fairly():
    frame, truth = draw(subtle_missed, 150_000)
    result = evaluated(frame, truth, True, memory="1MB")
    assert result["corrected"]["auc"]["value"] == pytest.approx(
        roc_auc_score(truth, frame["score"]), abs=0.003
    )
    assert result["tau_pos"]["value"] == pytest.approx(0.4, abs=0.015)
    # The scores are binned too, which must not bias the rate.
    assert result["tau_pos"]["value"] == pytest.approx(1 - frame["y"][truth].mean(), abs=0.006)


def test_chances_of_1_on_most_rows_still_settle_the_rates():
    frame, truth = draw(at_random((0.3, 0.1)), 4000)
    result = evaluated(frame.assign(c=1), truth, frame.index > 5, checked_chance="c")
    assert result["rates_source"] == "checked"
    assert result["tau_pos"]["value"] == pytest.approx(1 - frame["y"][truth].mean(), abs=0.005)
