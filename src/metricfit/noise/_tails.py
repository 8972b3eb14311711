"""Flip rates from the ends of a ranking, where only one true class should be left."""

import math
from dataclasses import replace
from enum import Enum

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, wilson
from metricfit.metrics._measure import AUC, value
from metricfit.metrics._tie_groups import non_decreasing, running

# A tail is chosen by this upper confidence limit, in standard errors, of its share of contrary labels.
_TAIL_Z = 3.0
# Tails whose limits are within about this many standard errors of the best are averaged with it.
_TAIL_BLUR = 0.35
# Choosing the tail leaves its share a little uncertain beyond the binomial.
_CHOSEN_Z = 2.3
_SIGNAL_Z = 3.0  # How many standard errors above chance the scores must be.
# Labels level off if, of the outermost _DEPTH of a true class, the inner half is nearly as pure as the outer:
# at least _LEVEL times, and short of it by no more than _DROP times the rate.
_DEPTH, _LEVEL, _DROP = 0.6, 0.75, 0.6
_COMMON, _TELLING, _APART = 0.6, 0.05, 0.98


def _tail_rate(contrary: Array, agreeing: Array, odds: float) -> Estimate:
    """The share of contrary labels in the tail that bounds that share best.

    The arrays are effective row counts by group, from the extreme inwards, and a contrary row weighs
    `odds` times as much as an agreeing one. A short tail is pure but uncertain, and a long one certain
    but mixed with the other class, so the lowest upper confidence limit balances the two. The very
    lowest is partly luck, so tails that come close to it share the vote.
    """
    wrong, rows = running(contrary)[1:], running(contrary + agreeing)[1:]
    lengths = np.unique(np.searchsorted(rows, np.geomspace(min(10.0, rows[-1]), rows[-1], 120)))
    lengths = lengths.clip(max=len(rows) - 1)
    shares, rows = (wrong[lengths] / rows[lengths]).clip(0, 1), rows[lengths]
    limits = wilson(shares, rows, _TAIL_Z)[1]
    best = limits.argmin()
    error = max(limits[best] - shares[best], 1e-12) / _TAIL_Z
    votes = rows * np.exp((limits[best] - limits) / (_TAIL_BLUR * error))
    # Where the best tail has no contrary label at all, longer ones add nothing but overlap.
    share = min(1.0, np.average(shares, weights=votes)) if shares[best] else 0.0
    by_rows = np.array([share, *wilson(np.asarray(share), rows[best], _CHOSEN_Z)])
    by_weight = by_rows * odds / (by_rows * odds + 1 - by_rows)
    return Estimate(*by_weight.tolist())


def mann_whitney_z(curve: Curve) -> float:
    """AUC's distance above 1/2 in standard errors, were labels and scores unrelated (Mann and Whitney)."""
    positives, negatives = curve.effective_rows
    untied = 1 - float((((curve.pos + curve.neg) / curve.total) ** 3).sum())
    variance = untied * (positives + negatives + 1) / (12 * positives * negatives)
    return (value(AUC, curve) - 0.5) / math.sqrt(variance) if untied > 1e-12 else 0.0


def tail_rates(curve: Curve) -> tuple[Estimate, Estimate] | None:
    """Upper bounds on the rates, or None if the scores carry no signal."""
    if mann_whitney_z(curve) < _SIGNAL_Z:
        return None
    pos_weight, neg_weight = curve.row_weights
    pos, neg = curve.pos / pos_weight, curve.neg / neg_weight
    tau_pos = _tail_rate(neg, pos, neg_weight / pos_weight)
    tau_neg = _tail_rate(pos[::-1], neg[::-1], pos_weight / neg_weight)
    return tau_pos, tau_neg


def _levelness(labelled: Array, mass: Array, true: Array, row_weight: float) -> float:
    """The purity of a tail's inner half over that of its outer half, less a standard error.

    By tie group from that end inwards, these weigh its own label, all rows, and its true class.
    """
    depth = non_decreasing(running(true))
    edges = np.interp(np.array([0, 0.5, 1]) * _DEPTH * depth[-1], depth, running(mass))
    edges[0] = 0  # The other class may come first.
    agreeing = np.diff(np.interp(edges, running(mass), running(labelled)))
    if not agreeing.all():
        return 0.0
    purity = agreeing / np.diff(edges)
    error = math.sqrt(((1 - purity).clip(min=0) * row_weight / agreeing).sum())
    return float(purity[1] / purity[0] - error)


class Evidence(Enum):
    """How sure it is that a rate is real, and not mere overlap. The value is the chance that we give it."""

    NONE = 0.5
    LEVEL = 0.9  # Its end of the ranking levels off, which clean labels seldom do.
    FIRM = 1.0  # And without the flips the classes would hardly overlap. Or the rate was not estimated.


def tail_evidence(curve: Curve, rates: tuple[float, float]) -> list[Evidence]:
    """Whether the ends of the ranking bear out each of two estimated rates.

    Flips put a ceiling on a tail's purity, where overlap lets it rise to the very end. But rare events that
    the columns cannot see put one on the common class's tail too, so that counts only beside the other.
    """
    mass = curve.pos + curve.neg
    pos = (curve.pos - rates[1] * mass) / (1 - sum(rates))
    needed = [max(_LEVEL, 1 - _DROP * rate / (1 - rate)) for rate in rates]
    top = _levelness(curve.pos, mass, pos, curve.row_weights[0]) >= needed[0]
    bottom = _levelness(curve.neg[::-1], mass[::-1], (mass - pos)[::-1], curve.row_weights[1]) >= needed[1]
    share = pos.sum() / curve.total
    level = [
        top and (share <= _COMMON or (bottom and rates[1] > _TELLING)),
        bottom and (1 - share <= _COMMON or (top and rates[0] > _TELLING)),
    ]
    apart = value(AUC, replace(curve, pos=pos, neg=mass - pos)) >= _APART
    return [(Evidence.FIRM if apart else Evidence.LEVEL) if is_level else Evidence.NONE for is_level in level]
