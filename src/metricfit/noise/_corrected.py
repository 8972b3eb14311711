"""Measures against the true labels, from labels flipped at known or estimated rates.

A row labelled y (0 or 1) counts as u = (y − tau_neg) / (1 − tau_pos − tau_neg) of a positive, and 1 − u of
a negative. Over the flips, the mean of u is the true label, so every count made from it is unbiased.
Where flips may depend on the row, `Verified` takes its place, with the curve that the rates were settled on.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve, TieGroups
from metricfit.metrics._intervals import DRAWS, Estimate, Resampled, Z, estimate, figure_at, figure_formula
from metricfit.metrics._measure import Measure, formula, value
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


def _drawn_rates(rates: Rates, groups: TieGroups, seed: int) -> list[Array]:
    """A pair of rates for each draw, spread like their intervals, and leaving some of each true class."""
    total = groups.positives + groups.negatives
    limits = groups.negatives / total, groups.positives / total
    normal = np.random.default_rng([seed, 1]).standard_normal((2, DRAWS)) / Z
    drawn = []
    for rate, limit, z in zip((rates.tau_pos, rates.tau_neg), limits, normal):
        spread = np.where(z > 0, rate.high - rate.value, rate.value - rate.low)
        drawn.append(np.clip(rate.value + z * spread, 0, 0.999 * limit)[:, None])
    return drawn


def _by_rates(
    figure: Callable[[TieGroups], Array],
    exact: float,
    resampled: Resampled,
    rates: Rates,
    seed: int,
    measure: Measure | None = None,
) -> Estimate:
    """A corrected figure's interval, where each draw of the rows is corrected by a draw of the two rates."""
    draws = [
        figure(_unflipped(groups, *_drawn_rates(rates, groups, seed)))
        for groups in (resampled.worst, resampled.best)
    ]
    # Left unclipped, this keeps the interval its width where the corrected figure had to be capped.
    binned = float(figure(_unflipped(resampled.centre, *rates.applied)))
    return resampled.estimate_from(exact, binned, draws, measure)


def _by_row(
    figure: Callable[[TieGroups], Array],
    exact: float,
    resampled: Resampled,
    verified: Verified,
    seed: int,
    measure: Measure | None = None,
) -> Estimate:
    """A corrected figure's interval, where each draw of the rows is corrected by one of the verified rows."""
    rng = np.random.default_rng([seed, 2])
    negatives, positives = verified.bands
    groups = verified.curve.groups_of(resampled.curve.scores)
    neg_bands, pos_bands = negatives.band_of(groups), positives.band_of(groups)

    def corrected(seen: TieGroups, missed: Array, invented: Array) -> Array:
        moved = seen.neg * missed[..., neg_bands] - seen.pos * invented[..., pos_bands]
        return figure(TieGroups(seen.pos + moved, seen.neg - moved, seen.merged))

    draws = [
        corrected(seen, negatives.drawn_shares(rng, missed_in), positives.drawn_shares(rng, -1 - missed_in))
        for seen, missed_in in ((resampled.worst, -1), (resampled.best, 0))
    ]
    binned = float(corrected(resampled.centre, negatives.wrong_shares, positives.wrong_shares))
    return resampled.estimate_from(exact, binned, draws, measure)


def _corrects_nothing(rates: Rates) -> bool:
    return rates.refused or rates.tau_pos.high == rates.tau_neg.high == 0


def _holding(corrected: Estimate, observed: Estimate) -> Estimate:
    """Widen an interval to hold the observed one, since estimated rates may be nothing but class overlap."""
    return Estimate(corrected.value, min(corrected.low, observed.low), max(corrected.high, observed.high))


def corrected_estimate(
    measure: Measure, curve: Curve, rates: Rates, threshold: float = 0.0, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """A measure against the true labels, from a curve of observed ones."""
    if rates.by_row and (verified := rates.verified):
        if verified.whole:
            return estimate(measure, verified.true_curve, threshold, seed=seed, widen=widen)
        exact = value(measure, verified.true_curve, threshold)
        resampled = Resampled.of(verified.curve, threshold if measure.needs_threshold else None, seed, widen)
        return _by_row(
            formula(measure, resampled.curve, threshold), exact, resampled, verified, seed, measure
        )
    if _corrects_nothing(rates):
        return estimate(measure, curve, threshold, seed=seed, widen=widen)
    if measure.needs_threshold:
        curve, threshold = curve.decided(threshold), 0.0
    exact = value(measure, corrected_curve(curve, rates.applied), threshold)
    resampled = Resampled.of(curve, threshold if measure.needs_threshold else None, seed, widen)
    corrected = _by_rates(
        formula(measure, resampled.curve, threshold), exact, resampled, rates, seed, measure
    )
    if rates.source == "estimated":
        return _holding(corrected, estimate(measure, curve, threshold, seed=seed, widen=widen))
    return corrected


def corrected_figure_at(
    name: str, curve: Curve, rates: Rates, threshold: float, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """One of the `threshold_figures` against the true labels, from a curve of observed ones."""
    if rates.by_row and (verified := rates.verified):
        true = figure_at(name, verified.true_curve, threshold, seed=seed, widen=widen)
        if verified.whole:
            return true
        resampled = Resampled.of(verified.curve, threshold, seed, widen)
        return _by_row(
            figure_formula(name, resampled.curve, threshold), true.value, resampled, verified, seed
        )
    observed = figure_at(name, curve, threshold, seed=seed, widen=widen)
    if _corrects_nothing(rates):
        return observed
    decided = curve.decided(threshold)
    resampled = Resampled.of(decided, 0.0, seed, widen)
    exact = float(np.clip(corrected_curve(decided, rates.applied).groups.at_cut(name, 1), 0, 1))
    corrected = _by_rates(figure_formula(name, resampled.curve, 0.0), exact, resampled, rates, seed)
    return _holding(corrected, observed) if rates.source == "estimated" else corrected
