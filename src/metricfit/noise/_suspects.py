"""Each row's chance that its label is wrong, given its rank and its label."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._types import Array
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.noise._rates import Rates, rate_limits

_FEWEST_TO_LEARN = 10  # Verified rows with one label, of either true class.


@dataclass(frozen=True, eq=False)
class WrongLabelModel:
    """The chance that a label is wrong, at each of the rising `scores`: for a negative one, then a positive.

    `doubts` are the chances of the other class from the score alone, without the label's own evidence.
    """

    scores: Array
    doubts: Array
    chances: Array

    @classmethod
    def of(cls, curve: Curve, rates: Rates) -> "WrongLabelModel":
        """Calibrate on the log-odds of each score's rank, so that only the order of the scores matters."""
        # An estimate of exactly 0 would tie all the rows with one label, though its interval allows more.
        tau_pos, tau_neg = (
            0.0 if rates.refused else min(max(rate.value, min(rate.high, limit) / 20), limit * (1 - 1e-9))
            for rate, limit in zip((rates.tau_pos, rates.tau_neg), rate_limits(curve))
        )
        mass = curve.pos + curve.neg
        ranks = np.log(np.cumsum(mass[::-1])[::-1] - mass / 2) - np.log(np.cumsum(mass) - mass / 2)
        true = calibrate_curve(replace(curve, scores=ranks), (tau_pos, tau_neg))(ranks)
        # n rows of a class cannot show that it is certain to within much less than 1 / n.
        at_top, at_bottom = (0.5 / (rows + 2) for rows in curve.effective_rows)
        true = at_bottom + (1 - at_top - at_bottom) * true
        # Bayes' rule: the label came from the other class by a flip, or from its own without one.
        doubts = np.array([true, 1 - true])
        flipped = doubts * [[tau_pos], [tau_neg]]
        chances = flipped / (flipped + doubts[::-1] * [[1 - tau_neg], [1 - tau_pos]])
        chances *= [[proof.value] for proof in rates.evidence]
        if rates.by_row and (verified := rates.verified):
            verified_ranks = np.interp(verified.verdicts.scores, curve.scores[::-1], ranks[::-1])
            for label in (0, 1):
                chosen = verified.verdicts.given == label
                truth = verified.verdicts.truth[chosen]
                if np.bincount(truth, minlength=2).min() >= _FEWEST_TO_LEARN:
                    by_truth = Curve.of(truth, verified_ranks[chosen], verified.weight[chosen])
                    learned = calibrate_curve(by_truth)(ranks)
                    chances[label] = 1 - learned if label else learned
        chances = np.minimum(chances, 1 - 1e-12)  # Only a verdict is certain.
        return cls(curve.scores[::-1].copy(), doubts[:, ::-1].copy(), chances[:, ::-1].copy())

    def at(self, y: Array, scores: Array) -> tuple[Array, Array]:
        """Each row's chance of a wrong label, and its doubt."""
        order = np.argsort(scores)  # A sorted search stays within the cache.
        out = np.empty((2, len(scores)))
        for label in (0, 1):
            rows = order[y[order] == label]
            for line, values in zip(out, (self.chances, self.doubts)):
                line[rows] = np.interp(scores[rows], self.scores, values[label])
        return out[0], out[1]
