"""Comparing scores on held-out rows by the user's measure."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._objectives.flips import Flips
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._fast import auc_and_average_precision
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._thresholds import choose_threshold, default_rule
from metricfit.noise._corrected import soft_curve

_STEADY = AUC, Measure("ap")
_DRAWS = 16
_WORTHWHILE, _CLEAR = 0.025, 2.0


@dataclass(frozen=True)
class Criterion:
    """Labels, and the measure to hold scores to. With `flips`, it aims at the true labels."""

    measure: Measure
    y: Array
    weight: Array | None
    flips: Flips | None = None
    truth: Array | None = None  # Unbiased labels, which go with the flips.

    def __getitem__(self, index: Array) -> "Criterion":
        weight, truth = (None if column is None else column[index] for column in (self.weight, self.truth))
        return replace(
            self, y=self.y[index], weight=weight, flips=self.flips and self.flips[index], truth=truth
        )

    @property
    def able(self) -> bool:
        """Whether its rows have both classes."""
        return bool(self.y.any() and not self.y.all())

    def value(self, scores: Array) -> float:
        """The measure, at its best threshold if it needs one."""
        return float(self._figures(scores, self._weights, steadied=False)[0])

    def steadied(self, scores: Array) -> float:
        """The measure plus AUC and average precision, which decide where it is noisy or saturated."""
        return float(self._alike._figures(scores, self._weights, steadied=True)[0])

    @property
    def _alike(self) -> "Criterion":
        measure = self.measure.for_comparing
        return self if measure is self.measure else replace(self, measure=measure)

    @property
    def _weights(self) -> Array:
        return np.ones((1, len(self.y))) if self.weight is None else self.weight[None]

    def _figures(self, scores: Array, weights: Array, *, steadied: bool) -> Array:
        """The value, or the steadied one, under each line of `weights`. The first are the rows' own."""
        wanted, found = [self.measure, *_STEADY * steadied], np.zeros(len(weights))
        if self.truth is None and (steadied or self.measure in _STEADY):
            quick = auc_and_average_precision(self.y, scores, weights)
            if (
                np.isfinite(quick).all() and np.isfinite(scores).all()
            ):  # Otherwise the curve says what is wrong.
                found = np.array([wanted.count(measure) for measure in _STEADY]) @ quick
                wanted = [measure for measure in wanted if measure not in _STEADY]
        for k, weight in enumerate(weights if wanted else ()):
            curve = (replace(self, weight=weight) if k else self).curve(scores)
            found[k] += sum(_at_best_cut(measure, curve) for measure in wanted)
        return found

    def merit(self, scores: Array) -> float:
        """What a candidate's setting, such as its number of rounds, is chosen by."""
        return self.steadied(scores)

    def still_gains(self, scores: Array) -> bool:
        """Whether the last setting closed a good part of what was left, and clearly leads the first.

        One checkpoint's gain is lost in the noise of a measure at the top of the list, so AUC stands in.
        """
        judge = replace(self, measure=AUC)
        before, last = judge.steadied(scores[-2]), judge.steadied(scores[-1])
        large = last - before > _WORTHWHILE * (1 + len(_STEADY) - before)
        return large and judge.lead(scores[-1], scores[0], steadied=True) > _CLEAR

    def lead(
        self, first: Array, second: Array, *, steadied: bool = False, groups: Array | None = None
    ) -> float:
        """By how many standard errors the first scores beat the second, from a paired Bayesian bootstrap."""
        if np.array_equal(first, second):
            return 0.0
        drawn = np.random.default_rng(0).standard_exponential((_DRAWS, len(self.y)))
        if groups is not None:
            drawn = drawn[:, np.unique(groups, return_inverse=True)[1]]
        weights = np.vstack([self._weights, drawn * self._weights])
        ahead, behind = (
            self._alike._figures(scores, weights, steadied=steadied) for scores in (first, second)
        )
        gap, gaps = float(ahead[0] - behind[0]), (ahead - behind)[1:]
        # A gap that rests on one or two rows can look the same in every draw.
        floor = 0.1 / min(np.count_nonzero(self.y), np.count_nonzero(~self.y))
        return gap / max(float(np.std(gaps, ddof=1)), floor)

    def curve(self, scores: Array) -> Curve:
        true = None if self.truth is None else soft_curve(self.truth, scores, self.weight)
        return (
            true
            if true and min(true.positives, true.negatives) > 0
            else Curve.of(self.y, scores, self.weight)
        )

    def losses(self, log_odds: Array) -> Array:
        """Each label's negative log-likelihood."""
        if self.flips:
            return self.flips.loss(log_odds, self.y)
        return np.logaddexp(0.0, np.where(self.y, -log_odds, log_odds))


class LogLossCriterion(Criterion):
    """Chooses settings by log loss, a steady judge under wrong labels. The scores must be log-odds."""

    def merit(self, scores: Array) -> float:
        return -float(np.average(self.losses(scores), weights=self.weight))


def _at_best_cut(measure: Measure, curve: Curve) -> float:
    """A corrected figure may pass the measure's limits. Clipped, the best scores would all tie."""
    cut = choose_threshold(default_rule(measure), curve) if measure.needs_threshold else 0.0
    return value(measure, curve, cut, clipped=curve.own is None)
