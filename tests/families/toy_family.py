"""A whole family in one file: it scores a row by one column's distance from that column's best value.

It learns from every row through a scan, and picks its column by the measure's objective.
"""

from dataclasses import dataclass

import numpy as np

from metricfit._data.sample import FOLDS
from metricfit._learners.family import Family, SimpleCandidate
from metricfit._learners.scorer import Scorer
from metricfit._objectives.boosting import derivatives
from metricfit._saved import Number, saved_as, saved_count


@dataclass
class PeakScorer(Scorer):
    kind = "peak"
    column: int
    peak: Number
    factor: Number = 1.0
    shift: Number = 0.0

    def score(self, rows):
        return self.shift - self.factor * np.abs(np.nan_to_num(rows.numbers[:, self.column]) - self.peak)

    def to_graph(self, inputs):
        return (inputs.numbers[self.column].filled(0) - self.peak).apply("Abs") * -self.factor + self.shift

    def describe(self):
        return "distance from a peak"

    @classmethod
    def from_state(cls, state, encoding):
        saved_count(state["column"], high=len(encoding.centre) - 1)
        return saved_as(state, cls)


class PositiveSums:
    """By fold, the sum of each column over the positives, and their count."""

    def __init__(self, columns):
        self.sums, self.counts = np.zeros((FOLDS, columns)), np.zeros(FOLDS)

    def update(self, new):
        np.add.at(self.sums, new.fold[new.y], np.nan_to_num(new.rows.numbers[new.y]))
        np.add.at(self.counts, new.fold[new.y], 1)

    def merge(self, other):
        self.sums += other.sums
        self.counts += other.counts


class PeakCandidate(SimpleCandidate):
    def __init__(self, training):
        super().__init__("peak", training)
        self.positives = PositiveSums(training.data.rows.numbers.shape[1])
        if training.full and not training.complete:
            training.full.scan(self.positives, training.features.encoding)
            self.beyond_sample = f"The peak came from all {self.positives.counts.sum():,.0f} positives"
        else:
            self.positives.update(training.data)

    def fit(self, split):
        folds = [k for k in range(FOLDS) if k not in split.left_out]
        peaks = self.positives.sums[folds].sum(axis=0) / self.positives.counts[folds].sum()
        rows = self.training.training_rows(split)
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        gradient, _ = derivatives(self.training.measure, np.zeros(len(rows)), rows.y, weight)
        scorers = [PeakScorer(column, float(peak)) for column, peak in enumerate(peaks)]
        return min(scorers, key=lambda scorer: gradient @ scorer.score(rows.rows))


class PeakFamily(Family):
    name = "peak"
    portable = True

    def propose(self, training, task):
        return [PeakCandidate(training)]
