"""Measures against the true labels, from labels flipped at known or estimated rates.

A row labelled y (0 or 1) counts as u = (y − tau_neg) / (1 − tau_pos − tau_neg) of a positive, and 1 − u of
a negative. Over the flips, the mean of u is the true label, so every count made from it is unbiased.
Where flips may depend on the row, `Verified` takes its place, with the curve that the rates were settled on.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import Groups
from metricfit.metrics._intervals import DRAWS, Estimate, Resampled, Z, estimate, figure_at
from metricfit.metrics._measure import Measure, formula, value
from metricfit.noise._rates import Rates, check_possible, rate_limits
from metricfit.noise._verified import Verified


def _unflipped(groups: Groups, tau_pos: Any, tau_neg: Any) -> Groups:
    rows = groups.pos + groups.neg
    pos = (groups.pos - tau_neg * rows) / (1 - tau_pos - tau_neg)
    return Groups(pos, rows - pos, groups.merged)


def corrected_curve(curve: Curve, rates: tuple[float, float]) -> Curve:
    """The expected masses of the true classes. Some are negative: clipping them would bias the counts."""
    tau_pos, tau_neg = rates
    if not (tau_pos or tau_neg):
        return curve
    check_possible(rates, curve)
    true = _unflipped(curve.groups, tau_pos, tau_neg)
    u = (np.array([1.0, 0.0]) - tau_neg) / (1 - tau_pos - tau_neg)
    pos_squares, neg_squares, own = (
        factor[0] * curve.pos_squares + factor[1] * curve.neg_squares
        for factor in (u**2, (1 - u) ** 2, u * (1 - u))
    )
    return Curve(curve.scores, true.pos, true.neg, pos_squares, neg_squares, curve.unit, own)


def soft_curve(truth: Array, scores: Array, weight: Array | None) -> Curve:
    """The curve of rows that each count as `truth` of a positive, such as their u."""
    order = np.argsort(-scores)
    scores, truth, mass = scores[order], truth[order], 1.0 if weight is None else weight[order]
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
    """A part of the rows may by chance hold too few of one label for the rates to apply."""
    possible = any(rates) and all(rate < limit for rate, limit in zip(rates, rate_limits(curve)))
    return corrected_curve(curve, rates) if possible else curve


def _drawn_rates(rates: Rates, groups: Groups, seed: int) -> list[Array]:
    """A pair of rates for each draw, spread like their intervals, and leaving some of each true class."""
    total = groups.positives + groups.negatives
    limits = groups.negatives / total, groups.positives / total
    normal = np.random.default_rng([seed, 1]).standard_normal((2, DRAWS)) / Z
    drawn = []
    for rate, limit, z in zip((rates.tau_pos, rates.tau_neg), limits, normal):
        spread = np.where(z > 0, rate.high - rate.value, rate.value - rate.low)
        drawn.append(np.clip(rate.value + z * spread, 0, 0.999 * limit)[:, None])
    return drawn


def _limits(
    figure: Callable[[Groups], Array],
    exact: float,
    resampled: Resampled,
    rates: Rates,
    seed: int,
    measure: Measure | None = None,
) -> tuple[float, float]:
    draws = [
        figure(_unflipped(groups, *_drawn_rates(rates, groups, seed)))
        for groups in (resampled.worst, resampled.best)
    ]
    # Left unclipped, this keeps the interval its width where the corrected figure had to be capped.
    binned = float(figure(_unflipped(resampled.centre, *rates.applied)))
    return resampled.limits_around(exact, binned, draws, measure)


def _by_row(
    verified: Verified,
    figure: Callable[[Curve], Callable[[Groups], Array]],
    exact: float,
    threshold: float | None,
    seed: int,
    widen: float,
    measure: Measure | None = None,
) -> Estimate:
    """Each draw of the observed rows is corrected by a draw of the verified ones."""
    curve, rng = verified.curve, np.random.default_rng([seed, 2])
    resampled = Resampled.of(curve, threshold, seed, widen)
    groups = np.searchsorted(-curve.scores, -resampled.curve.scores).clip(max=len(curve.scores) - 1)
    negatives, positives = verified.bands

    def corrected(seen: Groups, missed: Array, invented: Array) -> Array:
        moved = (
            seen.neg * missed[..., negatives.band_of(groups)]
            - seen.pos * invented[..., positives.band_of(groups)]
        )
        return figure(resampled.curve)(Groups(seen.pos + moved, seen.neg - moved, seen.merged))

    draws = [
        corrected(seen, negatives.drawn_shares(rng, missed_in), positives.drawn_shares(rng, -1 - missed_in))
        for seen, missed_in in ((resampled.worst, -1), (resampled.best, 0))
    ]
    binned = float(corrected(resampled.centre, negatives.wrong_shares, positives.wrong_shares))
    return Estimate(exact, *resampled.limits_around(exact, binned, draws, measure))


def _is_void(rates: Rates) -> bool:
    return rates.refused or rates.tau_pos.high == rates.tau_neg.high == 0


def corrected_estimate(
    measure: Measure, curve: Curve, rates: Rates, threshold: float = 0.0, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """A measure against the true labels, from a curve of observed ones.

    Estimated rates may be nothing but class overlap, so their interval also holds the observed one.
    """
    if rates.by_row and (verified := rates.verified):
        if verified.whole:
            return estimate(measure, verified.true_curve, threshold, seed=seed, widen=widen)
        exact, cut = (
            value(measure, verified.true_curve, threshold),
            threshold if measure.needs_threshold else None,
        )
        return _by_row(
            verified, lambda bins: formula(measure, bins, threshold), exact, cut, seed, widen, measure
        )
    if _is_void(rates):
        return estimate(measure, curve, threshold, seed=seed, widen=widen)
    if measure.needs_threshold:
        curve, threshold = curve.decided(threshold), 0.0
    exact = value(measure, corrected_curve(curve, rates.applied), threshold)
    resampled = Resampled.of(curve, threshold if measure.needs_threshold else None, seed, widen)
    low, high = _limits(formula(measure, resampled.curve, threshold), exact, resampled, rates, seed, measure)
    if rates.source == "estimated":
        observed = estimate(measure, curve, threshold, seed=seed, widen=widen)
        low, high = min(low, observed.low), max(high, observed.high)
    return Estimate(exact, low, high)


def corrected_figure_at(
    name: str, curve: Curve, rates: Rates, threshold: float, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """`figure_at`, against the true labels."""
    if rates.by_row and (verified := rates.verified):
        true = figure_at(name, verified.true_curve, threshold, seed=seed, widen=widen)
        if verified.whole:
            return true
        return _by_row(
            verified,
            lambda bins: partial(Groups.at_cut, name=name, cut=bins.cut(threshold)),
            true.value,
            threshold,
            seed,
            widen,
        )
    observed = figure_at(name, curve, threshold, seed=seed, widen=widen)
    if _is_void(rates):
        return observed
    decided = curve.decided(threshold)
    resampled = Resampled.of(decided, 0.0, seed, widen)
    exact = float(np.clip(corrected_curve(decided, rates.applied).groups.at_cut(name, 1), 0, 1))
    figure = partial(Groups.at_cut, name=name, cut=resampled.curve.cut(0.0))
    low, high = _limits(figure, exact, resampled, rates, seed)
    if rates.source == "estimated":
        low, high = min(low, observed.low), max(high, observed.high)
    return Estimate(exact, low, high)
