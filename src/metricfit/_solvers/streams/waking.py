"""Noticing, in a stream, a column that was constant for long and now tells the classes apart."""

import numpy as np

from metricfit._types import Array

_STRIDE = 4  # One row in so many is compared with the next, which keeps the watch cheap.
_FEWEST_CHANGES, _FEWEST_OF_A_CLASS = 8, 5
_LIVELIER = 8  # How many times more often than before a column must change.
_STANDARD_ERRORS = 3  # How far apart the classes' means must lie.


class Sleepers:
    """Counts how often each column changes from one row to the next.

    A rare indicator seldom changes, and nor does a column by which the rows are sorted, so neither wakes.
    """

    def __init__(self, d: int) -> None:
        self.changes, self.rows = np.zeros(d), np.zeros(1)

    def woken_by(self, X: Array, y: Array) -> Array:
        """Take a block of rows, and return the positions of the columns that wake in it."""
        changes = np.count_nonzero(X[1::_STRIDE] != X[:-1:_STRIDE], axis=0)
        lively = changes >= max(_FEWEST_CHANGES, len(X) / _STRIDE / 16)
        woken = np.flatnonzero(lively & (changes * self.rows > _LIVELIER * len(X) * self.changes))
        if len(woken):
            woken = woken[_separates(X[:, woken], y)]
            # As if they had always been so lively, so that they wake only once.
            self.changes[woken] = changes[woken] * self.rows / len(X)
        self.changes += changes
        self.rows += len(X)
        return woken


def _separates(X: Array, y: Array) -> Array:
    counts = np.bincount(y, minlength=2)
    if counts.min() < _FEWEST_OF_A_CLASS:
        return np.zeros(X.shape[1], bool)
    gap = X[y].mean(axis=0) - X[~y].mean(axis=0)
    return np.abs(gap) > _STANDARD_ERRORS * X.std(axis=0) * np.sqrt((1 / counts).sum())
