"""Which rows a model trains on, and which it is scored on."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from metricfit._types import Array


@dataclass(frozen=True)
class Reach:
    """A split told by folds and times, so that it holds for rows outside the sample too."""

    folds: frozenset[int] | None = None  # Those that are scored. None is all of them.
    start: float = -math.inf  # The scored times run from here
    end: float = math.inf  # up to, and without, here.
    before: float = math.inf  # The training rows come before this time.

    def scores(self, fold: Array, time: Array | None) -> Array:
        inside = np.ones(len(fold), bool) if self.folds is None else np.isin(fold, list(self.folds))
        return (
            inside
            if time is None or self.start == -math.inf
            else inside & (time >= self.start) & (time < self.end)
        )

    def trains(self, fold: Array, time: Array | None) -> Array:
        outside = ~self.scores(fold, time)
        return outside if time is None or self.before == math.inf else outside & (time < self.before)


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to train on, and other rows to score.

    `left_out` are the folds of the scored rows. A learner that works from a summary of each fold must do
    without them, and unless `by_folds`, as in a backtest, cannot be used. One that has rows beyond those
    at hand goes by `reach`. With `apart`, `test` points into another table.
    """

    train: Array  # A mask.
    test: Array  # Positions.
    left_out: frozenset[int]
    by_folds: bool = True
    apart: bool = False
    period: Reach | None = None

    def __post_init__(self) -> None:
        if not self.apart and self.train[self.test].any():
            raise ValueError("a split would score rows that it trains on")

    @property
    def reach(self) -> Reach | None:
        """None if only the sample's rows can be placed."""
        return Reach(self.left_out) if self.by_folds else self.period

    @classmethod
    def without(cls, folds: Iterable[int], fold: Array, scored: Array | None = None) -> "Split":
        """Train outside some folds, and score their rows, or those of them in the mask `scored`."""
        left_out = frozenset(map(int, folds))
        inside = np.isin(fold, list(left_out))
        return cls(~inside, np.flatnonzero(inside if scored is None else inside & scored), left_out)

    @classmethod
    def whole(cls, rows: int) -> "Split":
        """Train on every row, and score none."""
        return cls(np.ones(rows, bool), np.empty(0, np.intp), frozenset())

    def weights(self, weight: Array | None) -> Array:
        """Weights that are 0 outside the training rows, which spares a copy of those."""
        return self.train * (1.0 if weight is None else weight)


def deal(runs: Sequence[Array], folds: int, size: int, starts: Iterable[int] | None = None) -> Array:
    """The fold of each of `size` rows, after dealing each run of positions to the folds in turn.

    A run goes on where the last one stopped, or from its own place in `starts`. A row in no run gets `folds`.
    """
    fold = np.full(size, folds, np.uint8)
    for rows, start in zip(runs, np.cumsum([0, *map(len, runs)]) if starts is None else starts):
        turn = np.roll(np.arange(folds, dtype=np.uint8), -int(start))
        fold[rows] = np.tile(turn, len(rows) // folds + 1)[: len(rows)]
    return fold
