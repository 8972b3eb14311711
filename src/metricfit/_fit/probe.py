"""A rough model, trained and scored on a bounded draw of the sample."""

from dataclasses import dataclass

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.rows import ColumnMask
from metricfit._learners.registry import RoughFit, RoughFits
from metricfit._objectives.boosting import log_losses
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._curve import Outcomes

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 10_000, 200_000, 2_000
_SCORED_ROWS = 20_000
_FEWEST_OF_A_CLASS = 10  # With fewer on either side of a split, a probe tells nothing.


def z_of_gain(gains: Array, rows: LabelledRows) -> float:
    """The mean of the rows' gains, in standard errors. The rows of a group count as one."""
    weight = np.ones(len(gains)) if rows.weight is None else rows.weight
    member = np.arange(len(gains)) if rows.group is None else np.unique(rows.group, return_inverse=True)[1]
    error = float(np.linalg.norm(np.bincount(member, weight * (gains - np.average(gains, weights=weight)))))
    return float(weight @ gains) / error if error else 0.0


@dataclass(frozen=True)
class Probe:
    """Draws rows for quick experiments, such as training without a column."""

    rows: LabelledRows
    fits: RoughFits
    seed: int

    @property
    def most_rows(self) -> int:
        """How many rows one model trains on."""
        empty = self.rows.rows[:0]
        width = empty.numbers.shape[1] + empty.codes.shape[1]
        return int(np.clip(_MOST_CELLS // max(width, 1), _FEWEST_ROWS, _MOST_ROWS))

    def draw(self, split: Split) -> "Draw | None":
        scored = np.zeros(len(self.rows), bool)
        scored[split.test] = True
        return self.of(self.rows.subset(split.train, self.most_rows), self.rows.subset(scored, _SCORED_ROWS))

    def shuffled(self) -> "Draw | None":
        """Score one random fold, and train on the others."""
        return self.draw(Split.without(self.rows.folds_to_spare()[:1], self.rows.fold))

    def of(self, train: LabelledRows, test: LabelledRows) -> "Draw | None":
        able = min(*train.counts(), *test.counts()) >= _FEWEST_OF_A_CLASS
        return Draw(train, test, self.fits.usual, self.seed) if able else None


@dataclass(frozen=True)
class Draw:
    """Rows to train a rough model on, and others to score."""

    train: LabelledRows
    test: LabelledRows
    fit: RoughFit
    seed: int

    def scores(self, without: ColumnMask | None = None) -> Array:
        """Train, perhaps without some columns, and give the log-odds of the test rows."""
        train, test = (rows.masked(without)[:] if without else rows for rows in (self.train, self.test))
        return self.fit(train, self.seed).score(test.rows)

    def losses(self, without: ColumnMask) -> Array:
        """Each test row's log loss."""
        return log_losses(self.test.y, self.scores(without))

    def outcomes(self, without: ColumnMask | None = None) -> Outcomes:
        return Outcomes(self.test.y, self.scores(without), self.test.weight, self.test.group)
