"""Estimating the shape of a Python function from its values. This can refute a loss, but never prove it."""

from fractions import Fraction

import numpy as np

from metricfit._objectives.formula import Loss
from metricfit.consistency._shapes.conditional import (
    convex_minimiser,
    sampled_best_on_left,
    sampled_concavity,
    sampled_hole,
)
from metricfit.consistency._shapes.shape import Facts
from metricfit.consistency._symbolic.algebra import Undecided
from metricfit.consistency._symbolic.intervals import Interval, between, exactly
from metricfit.consistency._symbolic.signs import Point


class SampledShape:
    """The `Shape` of a function."""

    proved = False

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.facts = Facts()
        self.kinks: list[Point] = []
        if (hole := sampled_hole(loss)) is not None:
            self.facts.fail("defined", f"it is not a finite number at t = {hole:.6g}")
            return
        before, here, after = loss.value([-1.0, 0.0, 1.0])
        if before != after and abs(before - after) < 1e-9 * abs(here):
            # Rounding would hide the slopes. With every fact left open, nothing is searched for.
            return
        self.facts.defined = True
        if (bend := sampled_concavity(loss)) is not None:
            self.facts.fail("convex", f"it bends downward at t = {bend:.6g}")
            return
        self.facts.convex = True
        # A kink that matters is the best score for a whole range of η.
        scores = convex_minimiser(loss, np.linspace(0.51, 0.99, 49))
        places = {float(f"{a:.12g}") for a in scores if 1e-9 < a < 1e9}
        self.kinks = [Point.of(Fraction(k)) for k in sorted(places) if self._kinked(k) or self._kinked(-k)]
        self.facts.calibrated = not self._kinked(0.0) and self._slopes(0.0)[0] < 0

    def allow(self) -> None:
        pass

    def _kinked(self, t: float) -> bool:
        left, right = self._slopes(t)
        return left < right

    def _slopes(self, t: float) -> tuple[float, float]:
        """The slopes to the left and right. A jump or a slope is real if it persists as the step shrinks."""
        steps = (abs(t) or 1.0) * np.array([1e-5, 1e-6, 1e-7])
        with np.errstate(all="ignore"):
            here = self.loss.value(np.array([t]))
            left, right = (
                (here - self.loss.value(t - steps)) / steps,
                (self.loss.value(t + steps) - here) / steps,
            )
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

    def best_on_left(self, share: Fraction, score: Fraction) -> bool:
        return sampled_best_on_left(self.loss, share, score)
