"""Estimating the shape of a loss from its values, which can refute it but never prove it.

That is all that can be done for a Python function. A formula's shape is proved in `_proofs`.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from metricfit._objectives.formula import Loss
from metricfit._types import Array
from metricfit.consistency._algebra import Interval, Undecided, between, exactly
from metricfit.consistency._proofs import Facts, ProvedShape
from metricfit.consistency._signs import Point

# Distances from 0 at which a loss is sampled: fine at ordinary scales, and sparse beyond.
_GRID = np.unique(np.r_[0.0, np.geomspace(1e-9, 1e9, 1801), np.arange(1, 6401) / 64])
_LADDER = np.r_[0.0, 10.0 ** np.arange(-300, 300.1, 0.5)]


def conditional_risk(loss: Loss, eta: Array | float, a: Array) -> Array:
    """η·φ(a) + (1 - η)·φ(-a). It is infinite where it cannot be computed, so no minimum is found there."""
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
    narrowed = _narrow(lambda a: conditional_risk(loss, eta, -a), _GRID[[best - 1]], _GRID[[best + 1]])
    return -float(narrowed[0] if conditional_risk(loss, eta, -narrowed)[0] < risks[best] else _GRID[best])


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


def sampled_concavity(loss: Loss) -> str | None:
    """Say where sampled values show, beyond rounding, that the loss is not convex, if they do."""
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
                return f"it bends downward at t = {min(t[here][above], key=abs):.6g}"
    return None


def sampled_hole(loss: Loss) -> str | None:
    """Say at which modest t the loss is not a number, if at any. Far out, that may be mere overflow."""
    t = np.r_[_GRID[_GRID <= 30], -_GRID[_GRID <= 30]]
    values = loss.value(t)
    missing = np.isnan(values) | (values == -np.inf) | (np.isinf(values) & (np.abs(t) < 1e-8))
    return f"it is not a finite number at t = {t[missing.argmax()]:.6g}" if missing.any() else None


class SampledShape:
    """The shape of a function. It answers the questions of `ProvedShape` from sampled values."""

    proved = False

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.facts = Facts()
        self.kinks: list[Point] = []
        if hole := sampled_hole(loss):
            self.facts.fail("defined", hole)
            return
        before, here, after = loss.value([-1.0, 0.0, 1.0])
        if before != after and abs(before - after) < 1e-9 * abs(here):
            # Rounding would hide the slopes. With every fact left open, nothing is searched for.
            return
        self.facts.defined = True
        if bend := sampled_concavity(loss):
            self.facts.fail("convex", bend)
            return
        self.facts.convex = True
        # A kink that matters is the best score for a whole range of η.
        scores = convex_minimiser(loss, np.linspace(0.51, 0.99, 49))
        places = {float(f"{a:.12g}") for a in scores if 1e-9 < a < 1e9}
        self.kinks = [Point.of(Fraction(k)) for k in sorted(places) if self._kinked(k) or self._kinked(-k)]
        self.facts.calibrated = not self._kinked(0.0) and self._slopes(0.0)[0] < 0

    def allow(self) -> None:
        """Sampling needs no budget."""

    def _kinked(self, t: float) -> bool:
        left, right = self._slopes(t)
        return left < right

    def _slopes(self, t: float) -> tuple[float, float]:
        """The slopes to the left and right. A jump or a slope is real if it persists as the step shrinks."""
        steps = (abs(t) or 1.0) * np.array([1e-5, 1e-6, 1e-7])
        with np.errstate(all="ignore"):
            here = self.loss.value(np.array([t]))
            left = (here - self.loss.value(t - steps)) / steps
            right = (self.loss.value(t + steps) - here) / steps
            jump, central = right - left, (left + right) / 2
            if np.ptp(jump) < 3e-3 * jump[1] and jump[2] * steps[2] > 100 * np.spacing(abs(here[0])):
                return left[1], right[1]
            slope = central[0] if t or np.ptp(central) < 0.5 * abs(central[0]) else 0.0
        return slope, slope

    def value(self, t: Fraction) -> Interval:
        value = float(self.loss.value(float(t)))
        if not np.isfinite(value):
            return between(-np.inf, np.inf)
        return exactly(value) * between(1 - 1e-14, 1 + 1e-14)

    def slope(self, side: int, place: Point, toward: int) -> Interval:
        slope = float(self._slopes(side * float(place.low))[toward > 0])
        if not np.isfinite(slope):
            raise Undecided
        return exactly(slope)


Shape: TypeAlias = ProvedShape | SampledShape
