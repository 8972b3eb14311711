"""Held-out predictions, and the probabilities and the threshold that are set from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._findings import Finding
from metricfit._model.predictor import ExpectedAmount
from metricfit._types import Array
from metricfit.metrics._calibration import Calibration, calibrate_curve
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._thresholds import Rule, choose_threshold, threshold_findings
from metricfit.metrics._tie_groups import ratio
from metricfit.noise._corrected import corrected_curve, corrected_where_possible
from metricfit.noise._rates import NO_NOISE, Rates
from metricfit.noise._verified import Verified

# How far the flagged share may move, as a part of itself, before the threshold is set again.
FLAGGED_TOLERANCE = 0.1
_FLAG_NONE = Rule("cost", (1.0, 0.0))
_TOP_SHARE = 0.05

_SEEKING_RULES = ("best", "cost", "precision")  # The other rules only count rows, and seek no lucky cut.
_BOOTSTRAP_DRAWS = 40
_BIN_SHARES = np.concatenate([np.geomspace(1e-5, 0.05, 300, endpoint=False), np.linspace(0.05, 1, 400)])


@dataclass(frozen=True)
class Unsampled:
    """The scores of the held-out rows that the sample dropped."""

    curve: Curve
    counts: Array  # Their negatives and positives.
    sample_weight: Array | None  # Of the sample's held-out rows, which now stand only for themselves.

    def joined(self, y: Array, scores: Array) -> Curve:
        """The curve of all the held-out rows, given those of the sample."""
        return Curve.pooled([Curve.of(y, scores, self.sample_weight), self.curve])


@dataclass(frozen=True)
class HeldOutPredictions:
    """Labelled rows, scored by models that did not learn from them, on the scale of the saved model."""

    labels: LabelledRows  # With weights, groups and times, and without features.
    scores: Array  # They set the threshold and the probabilities.
    cross_fitted: Array  # Under a blend that was chosen without the row. They give the figures.
    amount: Array | None = None
    # Each fold's model scores identical rows a little differently, so a cut can pass among them. The saved
    # model would flag all of them or none. These are the `scores`, with its score for such rows.
    with_ties: Array | None = None
    unsampled: Unsampled | None = None
    window_sizes: tuple[int, ...] = ()  # In a backtest the rows come window by window, the latest first.
    dated: bool = False  # Whether the times are dates.
    refitted: bool = False  # Whether the saved model went on to learn from these rows.
    widen: float = 1.0  # A factor on every standard error, if the scores are less sure than held-out ones.
    # Without a backtest, the rows' times if the table has any. Their change was too slight to call for one.
    times: Array | None = None
    rare_share: float = 0.0  # The share of the rows whose score rests on a code of few rows.
    aged: Array | None = None  # In a backtest of three windows or more, the earliest model's scores.
    # And what each score would gain if its row came in the next period, by its time and its month.
    later_gain: Array | float = 0.0

    def curve(self, scores: Array) -> Curve:
        """The curve of all the held-out rows, under their given labels."""
        if self.unsampled:
            return self.unsampled.joined(self.labels.given_y, scores)
        return self.labels.given_curve(scores)

    def rescaled(self, rising: Callable[[Array], Array]) -> "HeldOutPredictions":
        """The predictions with every score passed through a rising function."""
        unsampled = self.unsampled
        if unsampled:
            curve = replace(unsampled.curve, scores=rising(unsampled.curve.scores))
            unsampled = replace(unsampled, curve=curve)
        scores, cross_fitted = rising(self.scores), rising(self.cross_fitted)
        return replace(self, scores=scores, cross_fitted=cross_fitted, unsampled=unsampled)

    def reweighted(self, factor: Callable[[Array], Array]) -> "HeldOutPredictions":
        """The predictions with each row's weight multiplied by a function of its score."""
        each, weight, unsampled = factor(self.scores), self.labels.weight, self.unsampled
        if unsampled:
            own = each if unsampled.sample_weight is None else each * unsampled.sample_weight
            unsampled = Unsampled(
                unsampled.curve.reweighted(factor(unsampled.curve.scores)), unsampled.counts, own
            )
        labels = replace(self.labels, weight=each if weight is None else each * weight)
        return replace(self, labels=labels, unsampled=unsampled)

    def by_amount(self, expected: ExpectedAmount, calibration: Calibration) -> "HeldOutPredictions":
        """The predictions with every score turned into an expected amount."""

        def ranked(risk: Array) -> Array:
            return risk if self.amount is None else expected(calibration(risk), self.amount)

        ties = None if self.with_ties is None else ranked(self.with_ties)
        scores, cross_fitted = ranked(self.scores), ranked(self.cross_fitted)
        return replace(self, scores=scores, cross_fitted=cross_fitted, with_ties=ties)

    def with_flips(
        self, curve: Curve, scores: Array, rates: Rates | None
    ) -> tuple[Curve, tuple[float, float]]:
        """Correct a curve by its verified rows, if the rates go by those. Also give the flips left in it."""
        labels = self.labels
        if labels.verified.all():
            return Curve.of(labels.y, scores, labels.weight), NO_NOISE
        if rates and rates.by_row and (verified := labels.verified_labels(scores)) is not None:
            return Verified(verified, curve).true_curve, NO_NOISE
        return curve, rates.trusted if rates else NO_NOISE

    def by_true_class(self, curve: Curve, scores: Array, rates: Rates | None) -> Curve:
        """The curve of the scores, corrected for any wrong labels."""
        curve, flips = self.with_flips(curve, scores, rates)
        return corrected_curve(curve, flips) if any(flips) else curve


@dataclass(frozen=True)
class Threshold:
    """A threshold, and what it was set from."""

    value: float
    cuts: Curve  # The held-out scores by true class, with the saved model's ties.
    rule_with_ties: Rule | None  # If ties got in the rule's way, one that flags what the saved model will.
    findings: list[Finding]
    noise_effect: list[Finding]


def set_threshold(held: HeldOutPredictions, rule: Rule, text: str, rates: Rates | None) -> Threshold:
    """Set the threshold by a rule. `text` is how the user wrote it, before a count became a share."""
    tied, weight = held.with_ties, held.labels.weight
    scores, seen = held.scores, held.curve(held.scores)
    cuts = held.by_true_class(seen, scores, rates)
    value, rule_with_ties = choose_threshold(rule, cuts), None
    if tied is not None:
        promised, flagged = (np.average(each > value, weights=weight) for each in (scores, tied))
        if not rule.is_fixed and abs(flagged - promised) > FLAGGED_TOLERANCE * min(promised, 1 - promised):
            scores, seen = tied, held.labels.given_curve(tied)
            cuts = held.by_true_class(seen, scores, rates)
            share = float(np.average(tied > choose_threshold(rule, cuts), weights=weight))
            rule_with_ties = Rule("top", share) if share else _FLAG_NONE
            value = choose_threshold(rule_with_ties, cuts)
    findings, effect = threshold_findings(rule, cuts, text), []
    if tied is not None and not rule_with_ties:
        cuts = held.by_true_class(held.curve(tied), tied, rates)
    curve, flips = held.with_flips(seen, scores, rates)
    if rates and (curve is not seen or any(rates.applied)):
        effect = [_noise_effect(seen, rule, rates, _outcome(curve, flips, rule), curve is not seen)]
    return Threshold(value, cuts, rule_with_ties, findings, effect)


def _outcome(curve: Curve, flips: tuple[float, float], rule: Rule) -> tuple[float, float]:
    """The mean probability at the top of the list, and the share that the rule flags."""
    mass = curve.pos + curve.neg
    top = slice(1 + int(np.searchsorted(np.cumsum(mass), _TOP_SHARE * curve.total)))
    flagged = mass[: curve.cut(choose_threshold(rule, corrected_curve(curve, flips)))].sum() / curve.total
    return float(np.average(calibrate_curve(curve, flips)(curve.scores[top]), weights=mass[top])), flagged


def _noise_effect(seen: Curve, rule: Rule, rates: Rates, saved: tuple[float, float], by_row: bool) -> Finding:
    """Say what allowing for wrong labels changed, or would change if unproven rates were real."""

    def change(before: tuple[float, float], after: tuple[float, float]) -> str:
        return (
            f"the mean probability of the top {_TOP_SHARE:.0%} of rows from {before[0]:.2f} to "
            f"{after[0]:.2f}, and the share that the threshold flags from {before[1]:.1%} to {after[1]:.1%}."
        )

    if by_row or any(rates.trusted):
        message = f"Allowing for wrong labels took {change(_outcome(seen, NO_NOISE, rule), saved)}"
    else:
        tau_pos, tau_neg = rates
        real = change(saved, _outcome(seen, (tau_pos, tau_neg), rule))
        message = f"Were the unproven rates real, --noise {tau_pos:.3g},{tau_neg:.3g} would take {real}"
    return Finding.info("noise-effect", message)


def without_optimism(
    curve: Curve, threshold: float, rule: Rule, flips: tuple[float, float], seed: int
) -> Curve:
    """`curve.decided(threshold)`, less the luck that choosing the threshold by `rule` found in these rows.

    A bootstrap measures that (Efron 1983). Each draw sets a threshold of its own. The gain is how the share
    of each class that it flags differs between the draw and the rows themselves.
    """
    decided = curve.decided(threshold)
    if rule.kind not in _SEEKING_RULES or not 0 < curve.cut(threshold) < len(curve.scores):
        return decided
    binned = curve.binned(bin_starts((curve.groups.tp, curve.groups.fp), _BIN_SHARES))
    rng = np.random.default_rng(seed)

    def drawn(mass: Array, squares: Array) -> Array:
        scale = ratio(squares, mass)
        return rng.standard_gamma(ratio(mass, scale)) * scale

    def shares(of: Curve, cut: int) -> Array:
        return np.array([of.groups.tp[cut] / of.positives, of.groups.fp[cut] / of.negatives])

    gains, ours = [], binned.cut(threshold)
    for _ in range(_BOOTSTRAP_DRAWS):
        pos = drawn(binned.pos, binned.pos_squares)
        draw = replace(binned, pos=pos, neg=drawn(binned.neg, binned.neg_squares))
        if draw.positives > 0 and draw.negatives > 0:
            true = corrected_where_possible(draw, flips) if any(flips) else draw
            cut = draw.cut(choose_threshold(rule, true))
            # The last two terms average to nothing, and cancel most of the draw's noise.
            gains.append(shares(draw, cut) - shares(binned, cut) - shares(draw, ours) + shares(binned, ours))
    gain = np.mean(gains, axis=0) if gains else np.zeros(2)
    pos, neg = (
        mass + np.array([-1, 1]) * np.clip(moved * mass.sum(), -mass[1] / 2, mass[0] / 2)
        for mass, moved in zip((decided.pos, decided.neg), gain)
    )
    pos_weight, neg_weight = curve.row_weights
    pos_squares = np.where(decided.pos > 0, ratio(decided.pos_squares, decided.pos), pos_weight) * pos
    neg_squares = np.where(decided.neg > 0, ratio(decided.neg_squares, decided.neg), neg_weight) * neg
    amounts = None if decided.amounts is None else decided.amounts * ratio(pos, decided.pos)
    return Curve(decided.scores, pos, neg, pos_squares, neg_squares, decided.unit, amounts=amounts)
