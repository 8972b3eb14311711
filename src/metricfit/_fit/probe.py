"""A rough model, trained and scored on a bounded draw of the sample."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.rows import ColumnMask, Rows
from metricfit._learners.registry import RoughFit, RoughFits
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._curve import Curve

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 10_000, 200_000, 2_000
_SCORED_ROWS = 20_000
FEWEST_OF_A_CLASS = 10  # With fewer on either side of a split, a probe tells nothing.


@dataclass(frozen=True)
class Probe:
    rows: LabelledRows
    fits: RoughFits
    seed: int

    @property
    def most_rows(self) -> int:
        """How many rows one model trains on."""
        width = self.rows.rows.numbers.shape[1] + self.rows.rows.codes.shape[1]
        return int(np.clip(_MOST_CELLS // max(width, 1), _FEWEST_ROWS, _MOST_ROWS))

    def draw(self, split: Split) -> "Draw | None":
        scored = np.zeros(len(self.rows), bool)
        scored[split.test] = True
        return self.of(self.rows.subset(split.train, self.most_rows), self.rows.subset(scored, _SCORED_ROWS))

    def shuffled(self) -> "Draw | None":
        """Score one random fold, and train on the others."""
        return self.draw(Split.without(self.rows.folds_to_spare()[:1], self.rows.fold))

    def of(self, train: LabelledRows, test: LabelledRows) -> "Draw | None":
        able = min(*train.counts(), *test.counts()) >= FEWEST_OF_A_CLASS
        return Draw(train, test, self.fits.usual, self.seed) if able else None


@dataclass(frozen=True)
class Draw:
    train: LabelledRows
    test: LabelledRows
    fit: RoughFit
    seed: int

    def scores(self, without: ColumnMask | None = None) -> Array:
        """The log-odds of the test rows."""
        train, test = (_without(rows.rows, without) for rows in (self.train, self.test))
        return self.fit(replace(self.train, rows=train), self.seed).score(test)

    def curve(self, without: ColumnMask | None = None) -> Curve:
        return Curve.of(self.test.y, self.scores(without), self.test.weight)


def _without(rows: Rows, muted: ColumnMask | None) -> Rows:
    return muted.apply(rows.copy()) if muted else rows
