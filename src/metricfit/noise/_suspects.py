"""Each row's chance that its label is wrong, given its rank and its label."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._types import Array
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import effective_rows
from metricfit.noise._rates import Rates, rate_limits


@dataclass(frozen=True, eq=False)
class Suspicion:
    """Pr(true label positive) at each of the rising `scores`, and the rates that it assumes."""

    scores: Array
    chances: Array
    rates: tuple[float, float]

    @classmethod
    def of(cls, curve: Curve, rates: Rates) -> "Suspicion":
        """Calibrate on the log-odds of each score's rank, so that only the order of the scores matters."""
        # An estimate of exactly 0 would tie all the rows with one label, though its interval allows more.
        tau_pos, tau_neg = (
            0.0 if rates.refused else max(rate.value, min(rate.high, limit) / 20)
            for rate, limit in zip((rates.tau_pos, rates.tau_neg), rate_limits(curve))
        )
        mass = curve.pos + curve.neg
        ranks = np.log(np.cumsum(mass[::-1])[::-1] - mass / 2) - np.log(np.cumsum(mass) - mass / 2)
        chances = calibrate_curve(replace(curve, scores=ranks), (tau_pos, tau_neg))(ranks)
        # n rows of a class cannot show that it is certain to within much less than 1 / n.
        at_top, at_bottom = (0.5 / (rows + 2) for rows in effective_rows(curve))
        chances = at_bottom + (1 - at_top - at_bottom) * chances
        return cls(curve.scores[::-1].copy(), chances[::-1].copy(), (tau_pos, tau_neg))

    def doubt(self, y: Array, scores: Array) -> Array:
        """From the score alone, the chance that a row's true class is not its label."""
        order = np.argsort(scores)  # A search for sorted values stays within the processor's cache.
        chance = np.empty(len(scores))
        chance[order] = np.interp(scores[order], self.scores, self.chances)
        return np.where(y, 1 - chance, chance)

    def p_wrong(self, y: Array, doubt: Array) -> Array:
        """Bayes' rule: the label came from the other class by a flip, or from its own without one."""
        tau_pos, tau_neg = self.rates
        flipped = doubt * np.where(y, tau_neg, tau_pos)
        return flipped / (flipped + (1 - doubt) * np.where(y, 1 - tau_pos, 1 - tau_neg))
