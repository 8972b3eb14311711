"""Rates, chances of a wrong label and corrected measures, where the truth is known."""

import itertools

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from metricfit import InputError, metrics, noise
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate
from metricfit.metrics._measure import AUC, value
from metricfit.metrics._thresholds import choose_threshold, parse_rule
from metricfit.noise._corrected import corrected_curve, corrected_estimate
from metricfit.noise._rates import Rates, parse_rates, settle_rates

RATES = (0.3, 0.1)


def draw(rows=20_000, share=0.3, gap=4.0, rates=RATES, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random(rows) < share
    return truth, rng.normal(size=rows) + gap * truth, noise.flip(truth, rates, random_state=rng)


def verify(truth, every=10):
    return np.where(np.arange(len(truth)) % every == 0, truth, np.nan)


def test_flip_keeps_the_labels_spelling_and_meets_the_rates():
    labels = np.array(["ok", "fraud"] * 20_000)
    flipped = noise.flip(labels, RATES, random_state=0, pos_label="fraud")
    assert (flipped[1::2] == "ok").mean() == pytest.approx(0.3, abs=0.01)
    assert (flipped[::2] == "fraud").mean() == pytest.approx(0.1, abs=0.01)
    assert set(noise.flip([1, -1] * 50, RATES, random_state=0)) == {-1, 1}
    assert (labels[::2] == "ok").all()


def test_averaging_over_every_flip_recovers_the_clean_counts():
    truth, scores = np.array([1, 0, 1, 1, 0, 0], bool), np.array([4, 3, 3, 2, 1, 0.0])
    chance = np.where(truth, 0.03, 0.01)
    tp, pairs, ordered = 0, 0, 0
    for wrong in map(np.array, itertools.product([False, True], repeat=6)):
        observed = truth ^ wrong
        u = (observed - 0.01) / 0.96
        pairs_of = np.outer(u, 1 - u) * (1 - np.eye(6))
        wins = (pairs_of * (np.sign(scores[:, None] - scores) + 1) / 2).sum()
        weight = np.where(wrong, chance, 1 - chance).prod()
        counts = np.array([u[scores >= t].sum() for t in (4, 3, 2, 1, 0)])
        tp, pairs, ordered = tp + weight * counts, pairs + weight * pairs_of.sum(), ordered + weight * wins
        if 0 < observed.sum() < 6:
            curve = corrected_curve(Curve.of(observed, scores), (0.03, 0.01))
            assert curve.groups.tp[1:] == pytest.approx(counts)
            assert value(AUC, curve) == pytest.approx(np.clip(wins / pairs_of.sum(), 0, 1))
    assert tp == pytest.approx([1, 2, 3, 3, 3])
    assert ordered / pairs == pytest.approx(5 / 6)


def test_worked_number_for_auc():
    _, scores, observed = draw(400_000, share=0.5, gap=norm.ppf(0.9) * 2**0.5)
    assert metrics.auc(observed, scores) == pytest.approx(0.75, abs=0.003)
    assert float(noise.corrected("auc", observed, scores, rates=RATES)) == pytest.approx(0.9, abs=0.004)


@pytest.mark.parametrize(
    "measure", ["ap", "pauc@0.1", "recall@fpr=0.05", "recall@precision=0.8", "prbep", "accuracy"]
)
def test_every_measure_is_corrected(measure):
    truth, scores, observed = draw(100_000, gap=2)
    clean = metrics.interval(measure, truth, scores, threshold=1).value
    result = noise.corrected(measure, observed, scores, rates=RATES, threshold=1)
    assert result.low <= clean <= result.high < result.low + 0.08


def test_corrected_threshold_aims_at_the_true_labels():
    truth, scores, observed = draw(100_000, gap=2)
    curve = Curve.of(observed, scores)
    threshold = choose_threshold(parse_rule("fpr=5%"), corrected_curve(curve, RATES))
    assert (scores[~truth] > threshold).mean() == pytest.approx(0.05, abs=0.005)
    precision = corrected_estimate(
        "precision", curve, settle_rates(RATES, Curve.of(observed, scores)), threshold
    ).as_dict()
    assert precision["low"] <= truth[scores > threshold].mean() <= precision["high"]


def test_rate_intervals_cover_where_classes_separate():
    found = [noise.estimate_rates(*draw(4000, gap=5, seed=seed)[:0:-1]) for seed in range(100)]
    assert np.mean([tuple(rates) for rates in found], axis=0) == pytest.approx(RATES, abs=0.015)
    assert np.mean([rates.tau_pos.low <= 0.3 <= rates.tau_pos.high for rates in found]) >= 0.9
    assert np.mean([rates.tau_neg.low <= 0.1 <= rates.tau_neg.high for rates in found]) >= 0.9


def test_sampling_weights_are_undone():
    _, scores, observed = draw(200_000, share=0.02, gap=6, rates=(0.3, 0))
    kept = observed | (np.arange(len(scores)) % 20 == 0)
    rates = noise.estimate_rates(observed[kept], scores[kept], sample_weight=np.where(observed[kept], 1, 20))
    assert rates.tau_pos.low <= 0.3 <= rates.tau_pos.high < 0.45


def test_p_wrong_is_the_posterior():
    _, scores, observed = draw(gap=2)
    eta = expit(2 * scores - 2 + np.log(0.3 / 0.7))
    expected = np.where(observed, 0.1 * (1 - eta) / (0.1 + 0.6 * eta), 0.3 * eta / (0.9 - 0.6 * eta))
    assert np.abs(noise.p_wrong(observed, scores, rates=RATES) - expected).mean() < 0.015
    assert not noise.p_wrong(observed, scores, rates=(0.3, 0))[observed].any()


def test_only_ranks_matter():
    _, scores, observed = draw(3000)
    warped = np.exp(3 * scores) * 1e-12
    assert noise.estimate_rates(observed, scores) == noise.estimate_rates(observed, warped)
    assert (noise.p_wrong(observed, scores) == noise.p_wrong(observed, warped)).all()
    assert noise.corrected("ap", observed, scores) == noise.corrected("ap", observed, warped)


def test_overlap_looks_like_noise_until_rows_are_checked():
    truth, scores, _ = draw(share=0.1, gap=1)
    guessed = noise.estimate_rates(truth, scores)
    assert guessed.tau_pos.value > 0.2
    assert "upper bound" in " ".join(guessed.notes)
    result, seen = noise.corrected("prbep", truth, scores), metrics.interval("prbep", truth, scores)
    assert result.low <= seen.low < seen.high < result.value
    settled = noise.estimate_rates(truth, scores, checked=verify(truth))
    assert (settled.source, *settled) == ("checked", 0, 0)
    assert settled.tau_pos.high < 0.03


def test_checked_rows_expose_flips_that_depend_on_the_features():
    truth, scores, observed = draw(gap=2)
    assert "contradict" not in " ".join(noise.estimate_rates(observed, scores, checked=verify(truth)).notes)
    hard_ones_missed = truth & (scores > 1.5)
    notes = noise.estimate_rates(hard_ones_missed, scores, checked=verify(truth)).notes
    assert "among verified positives, those with a wrong label score lower" in " ".join(notes)


def test_given_rates_stand_but_are_compared_with_checked_rows():
    truth, scores, observed = draw()
    rates = noise.estimate_rates(observed, scores, rates="0.1,auto", checked=verify(truth))
    assert rates.tau_pos == Estimate(0.1, 0.1, 0.1)
    assert "tau_pos was given as 0.1" in " ".join(rates.notes)


@pytest.mark.parametrize("gap", [0, -2])
def test_without_signal_nothing_is_corrected(gap):
    for seed in range(20):
        _, scores, observed = draw(2000, gap=gap, seed=seed)
        assert settle_rates("auto", Curve.of(observed, scores)).applied == (0, 0)
    for function in (noise.estimate_rates, noise.p_wrong):
        with pytest.raises(InputError, match="no signal"):
            function(observed, scores)


def test_uncertain_rates_are_shrunk_and_given_ones_are_not():
    def applied(half):
        return Rates(Estimate(0.3, 0.3 - half, 0.3 + half), Estimate(0.1, 0.1, 0.1), "estimated").applied

    assert applied(0) == RATES
    assert applied(0.3)[0] < 0.2 < applied(0.1)[0] < applied(0.01)[0] < 0.3


def test_forms_of_rates():
    assert parse_rates(" AUTO ") == parse_rates("auto,auto") == (None, None)
    assert parse_rates("auto, 0") == parse_rates(("auto", 0)) == (None, 0)
    assert parse_rates("30%,0.1") == parse_rates(np.array(RATES)) == RATES
    for bad in ("0.3", "a,b", "0.1,0.2,0.3", (-0.1, 0), (np.nan, 0), 0.2, "1,0"):
        with pytest.raises(InputError, match="noise rates"):
            parse_rates(bad)
    with pytest.raises(InputError, match="sum to 1 or more"):
        parse_rates("0.6,0.4")


def test_a_rate_above_the_share_of_its_label_is_an_error():
    _, scores, observed = draw(share=0.05, rates=(0, 0))
    with pytest.raises(InputError, match="none would truly be positive"):
        noise.corrected("auc", observed, scores, rates=(0, 0.2))


def test_a_given_rate_that_the_ranking_rules_out_is_noted():
    _, scores, observed = draw(rates=(0.05, 0))
    assert "allow at most" in " ".join(settle_rates((0.3, 0), Curve.of(observed, scores)).notes)
    assert "allow at most" not in " ".join(settle_rates((0.05, 0), Curve.of(observed, scores)).notes)
    capped = noise.corrected("prec@0.1", observed, scores, rates=(0.3, 0))
    assert capped.low < capped.value == 1


def test_flips_are_independent_of_labels_drawn_from_the_same_seed():
    truth = np.random.default_rng(0).random(20_000) < 0.1
    assert noise.flip(truth, RATES, random_state=0)[truth].mean() == pytest.approx(0.7, abs=0.04)
