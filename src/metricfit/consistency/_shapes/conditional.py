"""The conditional risk η·φ(a) + (1 - η)·φ(-a) of a score a, and its minima, in floating point."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from metricfit._objectives.formula import Loss
from metricfit._types import Array

# Distances from 0 at which a loss is sampled: fine at ordinary scales, and sparse beyond.
_GRID = np.unique(np.r_[0.0, np.geomspace(1e-9, 1e9, 1801), np.arange(1, 6401) / 64])
_LADDER = np.r_[0.0, 10.0 ** np.arange(-300, 300.1, 0.5)]


def conditional_risk(loss: Loss, eta: Array | float, a: Array) -> Array:
    """Infinite wherever it cannot be computed, so that no minimum is found there."""
    with np.errstate(all="ignore"):
        risk = eta * loss.value(a) + np.where(eta == 1, 0.0, (1 - eta) * loss.value(-a))
    return np.where(np.isnan(risk), np.inf, risk)


def convex_minimiser(loss: Loss, eta: Array) -> Array:
    """For a convex loss and each η, the best score that is not negative."""
    risks = conditional_risk(loss, eta[:, None], _LADDER)
    lowest = np.minimum.accumulate(risks, axis=1)
    # A convex risk never falls again once it has risen; what seems to, far out, is rounding.
    with np.errstate(all="ignore"):
        risen = np.logical_or.accumulate(risks > lowest + 1e-12 * np.abs(risks[:, :1]), axis=1)
    best = np.where(risen, np.inf, risks).argmin(axis=1)
    low, high = _LADDER[np.maximum(best - 1, 0)], _LADDER[np.minimum(best + 1, len(_LADDER) - 1)]
    return _narrow(lambda a: conditional_risk(loss, eta, a), low, high)


def left_minimiser(loss: Loss, eta: float) -> float:
    """For any loss, the best score found that is not positive. Of equal ones, the nearest to 0."""
    risks = conditional_risk(loss, eta, -_GRID)
    best = int(risks.argmin())
    if not np.isfinite(risks[0]) or risks[best] >= risks[0] - 1e-14 * abs(risks[0]):
        return 0.0
    if best == len(_GRID) - 1:
        return -float(_GRID[best])
    found = _narrow(lambda a: conditional_risk(loss, eta, -a), _GRID[[best - 1]], _GRID[[best + 1]])
    return -float(found[0] if conditional_risk(loss, eta, -found)[0] < risks[best] else _GRID[best])


def _narrow(risk: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Search by thirds for the minimum in each range."""
    for _ in range(90):
        third = (high - low) / 3
        left, right = risk(np.stack([low + third, high - third]))
        low, high = np.where(left <= right, low, low + third), np.where(left <= right, high - third, high)
    return low


def sampled_best_on_left(loss: Loss, eta: Fraction, score: Fraction) -> bool:
    """Whether no sampled positive score has a lower risk than `score`."""
    risk = conditional_risk(loss, float(eta), np.r_[float(score), _GRID])
    return bool(np.isfinite(risk[1]) and risk[0] <= risk[1:].min() + 1e-14 * abs(risk[1]))


def sampled_concavity(loss: Loss) -> float | None:
    """A value of t where sampled values show, beyond rounding, that the loss is not convex."""
    t = np.r_[-_GRID[:0:-1], _GRID]
    values = loss.value(t)
    finite = np.isfinite(values)
    t, values = t[finite], values[finite]
    typical = np.abs(values[np.abs(t) <= 1]).min(initial=np.inf) + np.abs(values[t == 0]).sum()
    with np.errstate(all="ignore"):
        for reach in (1, 8, 64):
            before, here, after = slice(-2 * reach), slice(reach, -reach), slice(2 * reach, None)
            share = (t[here] - t[before]) / (t[after] - t[before])
            chord = (1 - share) * values[before] + share * values[after]
            rounding = 1e-12 * (np.abs(chord) + typical * (1 + np.abs(t[here])) ** 2)
            above = np.flatnonzero(values[here] - chord > rounding)
            if len(above):
                return float(min(t[here][above], key=abs))
    return None


def sampled_hole(loss: Loss) -> float | None:
    """A modest value of t where the loss is not a number. Far out, that may be mere overflow."""
    t = np.r_[_GRID[_GRID <= 30], -_GRID[_GRID <= 30]]
    values = loss.value(t)
    missing = np.isnan(values) | (values == -np.inf) | (np.isinf(values) & (np.abs(t) < 1e-8))
    return float(t[missing.argmax()]) if missing.any() else None
