"""Scoring the held-out rows that the sample dropped, for a threshold that too few of its own rows pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._model.predictor import Blend
from metricfit._sampling import Reach
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._grouped import Outcomes
from metricfit.metrics._summary import SidedSummary
from metricfit.metrics._thresholds import Rule

_FAR = 0.005
# With fewer of the sample's rows beyond it, a threshold's rate is off by 3% or more.
_ENOUGH_BEYOND = 1_000


def is_far(rule: Rule) -> bool:
    """Whether the rule names a rate so small that it is worth a pass over the data. A count of rows may."""
    return rule.kind in ("fpr", "top") and (isinstance(rule.value, int) or rule.value <= _FAR)


def is_thin(rule: Rule, held_out: Array, masses: Array) -> bool:
    """Whether few of the sample's held-out rows, with these labels, will lie beyond the threshold."""
    share = rule.value if rule.kind in ("fpr", "top") else masses.min() / masses.sum()
    return bool(share * np.count_nonzero(held_out == masses.argmax()) < _ENOUGH_BEYOND)


@dataclass(frozen=True)
class Dropped:
    """Picks the rows that some split scores, and that a sample with these cutoffs does not hold."""

    reaches: list[Reach]
    cutoff: Array

    def __call__(self, rows: LabelledRows) -> LabelledRows:
        scored = np.any([reach.scores(rows.fold, rows.time) for reach in self.reaches], axis=0)
        return rows[np.flatnonzero(scored & (rows.priority >= self.cutoff[rows.strata]))]


class DroppedScores:
    """Their scores, each by its split's blend. Those above `cut` are kept apart, and so more finely."""

    def __init__(self, dropped: Dropped, blends: list[Blend], cut: float, memory: int) -> None:
        self._models = [(replace(dropped, reaches=[reach]), b) for reach, b in zip(dropped.reaches, blends)]
        self._cut, self.summary = cut, SidedSummary(memory // 4)

    def update(self, new: LabelledRows) -> None:
        for pick, blend in self._models:
            if len(own := pick(new)):
                scores = blend.score(own.rows)
                self.summary.update(Outcomes(own.y, scores, own.weight), scores > self._cut)

    def merge(self, other: "DroppedScores") -> None:
        self.summary.merge(other.summary)


@dataclass(frozen=True)
class Unsampled:
    """What makes the sample's held-out rows up to all of them."""

    curve: Curve
    counts: Array  # Its negatives and positives.
    own_weight: Array | None  # Of the sample's held-out rows, when they stand only for themselves.

    @classmethod
    def of(cls, scores: DroppedScores, own_weight: Array | None) -> "Unsampled":
        found = scores.summary
        return cls(found.curve(), np.array([found.rows - found.positives, found.positives]), own_weight)

    def joined(self, y: Array, scores: Array) -> Curve:
        return Curve.pooled([Curve.of(y, scores, self.own_weight), self.curve])

    def moved(self, rising: Callable[[Array], Array]) -> "Unsampled":
        return replace(self, curve=replace(self.curve, scores=rising(self.curve.scores)))
