"""Whether the probabilities can be taken at face value: the points of the chart, and what they show."""

from dataclasses import dataclass

import numpy as np

from metricfit._report.spelling import percent
from metricfit._types import Array
from metricfit.metrics._curve import Curve

_BINS = 12
# A gap counts if it passes so many standard errors, and this part of the probability or of its complement.
_CLEAR, _CLEAR_IN_A_BIN, _LARGE = 2.5, 3.0, 0.1


@dataclass(frozen=True)
class Reliability:
    """Bins along the ranking, the highest first."""

    mass: Array
    promised: Array  # The mean probability.
    found: Array  # The share of positives.
    variance: Array  # Of that share, were the probabilities right.

    @classmethod
    def of(cls, curve: Curve, probabilities: Array) -> "Reliability":
        """Bins hold equal parts of the rows and the expected positives together: rare ones fill several."""
        mass = curve.pos + curve.neg
        expected = mass * probabilities
        part = mass / mass.sum() + expected / max(expected.sum(), np.finfo(float).tiny)
        bins = ((np.cumsum(part) - part / 2) / 2 * _BINS).astype(int)
        pos_weight, neg_weight = curve.row_weights
        spread = (
            expected * (1 - probabilities) * ((1 - probabilities) * pos_weight + probabilities * neg_weight)
        )
        total, predicted, found, variance = (
            np.bincount(bins, own) for own in (mass, expected, curve.pos, spread)
        )
        filled = total > 0
        total = total[filled]
        return cls(
            total,
            predicted[filled] / total,
            np.clip(found[filled] / total, 0, 1),
            variance[filled] / total**2,
        )

    def sentences(self) -> list[str]:
        weight = self.mass / self.mass.sum()
        promised, found = weight @ self.promised, weight @ self.found
        overall = (
            f"The model expected {percent(promised)} of the rows to be positive, and {percent(found)} were."
        )
        gaps = _errors_off(self.promised, self.found, self.variance)
        whole = _errors_off(promised, found, weight**2 @ self.variance)
        if abs(whole) <= _CLEAR and np.abs(gaps).max() <= _CLEAR_IN_A_BIN:
            return [
                overall,
                "The points lie close to the dotted line, or within noise of it. So the probabilities can "
                "be taken at face value.",
            ]
        worst = int(np.abs(self.promised - self.found).argmax() if not gaps.any() else np.abs(gaps).argmax())
        side = (
            "above the line, so the probabilities are too low"
            if whole > 0
            else "below the line, so the probabilities are too high"
        )
        return [
            overall,
            f"On the whole the points lie {side}."
            if abs(whole) > _CLEAR
            else "But some points lie far from the line.",
            f"Of the rows that were given about {percent(self.promised[worst])}, "
            f"{percent(self.found[worst])} were positive.",
            "With labelled rows, adjust --recalibrate can mend this.",
        ]


def _errors_off(promised: Array, found: Array, variance: Array) -> Array:
    """In standard errors, or 0 where the gap is small."""
    large = np.abs(found - promised) > _LARGE * np.minimum(promised, 1 - promised)
    return large * (found - promised) / np.sqrt(np.maximum(variance, 1e-300))
