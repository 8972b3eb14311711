"""Measures against the true labels, from labels flipped at known or estimated rates.

A row labelled y (0 or 1) counts as u = (y − tau_neg) / (1 − tau_pos − tau_neg) of a positive, and 1 − u of
a negative. Over the flips, the mean of u is the true label, so every count made from it is unbiased.
Where flips may depend on the row, `Verified` takes its place, with the curve that the rates were settled on.
"""

from typing import Any

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import (
    DRAWS,
    Estimate,
    Figure,
    Resampled,
    Z,
    estimate,
    figure_value,
    needs_threshold,
)
from metricfit.metrics._tie_groups import TieGroups
from metricfit.noise._rates import Rates, check_possible, rate_limits
from metricfit.noise._verified import Verified


def _unflipped(groups: TieGroups, tau_pos: Any, tau_neg: Any) -> TieGroups:
    rows = groups.pos + groups.neg
    pos = (groups.pos - tau_neg * rows) / (1 - tau_pos - tau_neg)
    return TieGroups(pos, rows - pos, groups.merged)


def corrected_curve(curve: Curve, rates: tuple[float, float]) -> Curve:
    """The expected masses of the true classes. Some are negative: clipping them would bias the counts."""
    tau_pos, tau_neg = rates
    if not (tau_pos or tau_neg):
        return curve
    check_possible(rates, curve)
    true = _unflipped(curve.groups, tau_pos, tau_neg)
    u = (np.array([1.0, 0.0]) - tau_neg) / (1 - tau_pos - tau_neg)
    pos_squares, neg_squares, self_pairs = (
        factor[0] * curve.pos_squares + factor[1] * curve.neg_squares
        for factor in (u**2, (1 - u) ** 2, u * (1 - u))
    )
    return Curve(curve.scores, true.pos, true.neg, pos_squares, neg_squares, curve.unit, self_pairs)


def soft_curve(truth: Array, scores: Array, weight: Array | None) -> Curve:
    """The curve of rows that each count as `truth` of a positive, such as their u."""
    order = np.argsort(-scores)
    scores, truth = scores[order], truth[order]
    mass = 1.0 if weight is None else weight[order]
    starts = np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]])
    pos, neg = mass * truth, mass * (1 - truth)
    sums = [np.add.reduceat(part, starts) for part in (pos, neg, pos * pos, neg * neg, pos * neg)]
    return Curve(scores[starts], sums[0], sums[1], sums[2], sums[3], float(weight is None), sums[4])


def true_curve(curve: Curve, rates: Rates | None) -> Curve:
    """The curve that the rates were settled on, by true class, as far as that can be trusted."""
    if rates and rates.by_row and rates.verified:
        return rates.verified.true_curve
    return corrected_curve(curve, rates.trusted) if rates else curve


def corrected_where_possible(curve: Curve, rates: tuple[float, float]) -> Curve:
    """Correct the curve of a part of the rows, unless it has too few of one label for the rates to apply."""
    possible = any(rates) and all(rate < limit for rate, limit in zip(rates, rate_limits(curve)))
    return corrected_curve(curve, rates) if possible else curve


def _by_rates(resampled: Resampled, rates: Rates, seed: int) -> list[TieGroups]:
    """The resampled masses by true class, where each draw is corrected by a draw of the two rates."""
    seen, *draws = resampled.masses
    # Left unclipped, this keeps the interval its width where the corrected figure had to be capped.
    corrected = [_unflipped(seen, *rates.applied)]
    normal = np.random.default_rng([seed, 1]).standard_normal((2, DRAWS)) / Z
    for groups in draws:
        # The rates are spread like their intervals, and leave some of each true class.
        limits = groups.negatives / groups.total, groups.positives / groups.total
        drawn = []
        for rate, limit, z in zip((rates.tau_pos, rates.tau_neg), limits, normal):
            spread = np.where(z > 0, rate.high - rate.value, rate.value - rate.low)
            drawn.append(np.clip(rate.value + z * spread, 0, 0.999 * limit)[:, None])
        corrected.append(_unflipped(groups, *drawn))
    return corrected


def _by_row(resampled: Resampled, verified: Verified, seed: int) -> list[TieGroups]:
    """The resampled masses by true class, where each draw is corrected by a draw of the verified rows."""
    rng = np.random.default_rng([seed, 2])
    negatives, positives = verified.bands
    groups = verified.curve.groups_of(resampled.scores)
    neg_bands, pos_bands = negatives.band_of(groups), positives.band_of(groups)

    def corrected(seen: TieGroups, missed: Array, invented: Array) -> TieGroups:
        moved = seen.neg * missed[..., neg_bands] - seen.pos * invented[..., pos_bands]
        return TieGroups(seen.pos + moved, seen.neg - moved, seen.merged)

    seen, worst, best = resampled.masses
    return [
        corrected(seen, negatives.wrong_shares, positives.wrong_shares),
        corrected(worst, negatives.drawn_shares(rng, -1), positives.drawn_shares(rng, 0)),
        corrected(best, negatives.drawn_shares(rng, 0), positives.drawn_shares(rng, -1)),
    ]


def corrected_estimate(
    figure: Figure, curve: Curve, rates: Rates, threshold: float = 0.0, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """A figure against the true labels, from a curve of observed ones."""
    if rates.by_row and (verified := rates.verified):
        if verified.whole:
            return estimate(figure, verified.true_curve, threshold, seed=seed, widen=widen)
        exact = figure_value(figure, verified.true_curve, threshold)
        resampled = Resampled(figure, verified.curve, threshold, seed, widen)
        return resampled.estimate(exact, _by_row(resampled, verified, seed))
    if rates.refused or rates.tau_pos.high == rates.tau_neg.high == 0:
        return estimate(figure, curve, threshold, seed=seed, widen=widen)
    if needs_threshold(figure):
        curve, threshold = curve.decided(threshold), 0.0
    exact = figure_value(figure, corrected_curve(curve, rates.applied), threshold)
    resampled = Resampled(figure, curve, threshold, seed, widen)
    corrected = resampled.estimate(exact, _by_rates(resampled, rates, seed))
    if rates.source != "estimated":
        return corrected
    # Estimated rates may be nothing but class overlap, so the interval must hold the observed one.
    observed = estimate(figure, curve, threshold, seed=seed, widen=widen)
    return Estimate(exact, min(corrected.low, observed.low), max(corrected.high, observed.high))
