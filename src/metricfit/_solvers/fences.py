"""Pulling in wild cells, so that one mistyped value cannot set a column's scale for training."""

from dataclasses import dataclass

import numpy as np

from metricfit._types import Array, Matrix

_ROWS_PER_CLASS = 512
_WILD = 100  # A wild cell lies this many usual ranges outside the usual range.


@dataclass(frozen=True)
class Fences:
    """Each column's usual range: all but the outer 1% at each end of a sample of both classes.

    The range is unbounded where nearly all values are equal, since nothing there can be called usual.
    """

    low: Array
    high: Array

    @classmethod
    def of_rows(cls, X: Matrix, y: Array) -> "Fences":
        classes = np.flatnonzero(y), np.flatnonzero(~y)
        sample = X[np.concatenate([rows[:: 1 + len(rows) // _ROWS_PER_CLASS] for rows in classes])]
        outer = min(1 + sample.shape[0] // 100, (sample.shape[0] - 1) // 2)
        if isinstance(sample, np.ndarray):
            low, high = np.sort(sample.T)[:, [outer, -1 - outer]].T.astype(np.float64)
        else:
            low, high = -_largest(-sample, outer), _largest(sample, outer)
        return cls(np.where(low < high, low, -np.inf), np.where(low < high, high, np.inf))

    def tame(self, X: Matrix) -> Matrix:
        """X itself, or a copy in which wild cells have moved to the nearer end of the usual range."""
        with np.errstate(over="ignore"):
            floor, ceiling = (
                end + _WILD * (end - other) for end, other in ((self.low, self.high), (self.high, self.low))
            )
        if isinstance(X, np.ndarray):
            columns = np.flatnonzero((X.min(axis=0) < floor) | (X.max(axis=0) > ceiling))
            X = X.copy() if len(columns) else X
            for j in columns:
                wild = (X[:, j] < floor[j]) | (X[:, j] > ceiling[j])
                X[wild, j] = X[wild, j].clip(self.low[j], self.high[j])
            return X
        wild = np.flatnonzero((X.data < floor[X.indices]) | (X.data > ceiling[X.indices]))
        if len(wild):
            X = X.copy()
            X.data[wild] = X.data[wild].clip(self.low[X.indices[wild]], self.high[X.indices[wild]])
        return X


def _largest(X: Matrix, skip: int) -> Array:
    """Each sparse column's largest value after the first `skip`, counting the zeros not stored."""
    rows, d = X.shape
    values = np.append(X.data[np.lexsort((-X.data, X.indices))], 0.0)
    stored = np.bincount(X.indices, minlength=d)
    above = np.bincount(X.indices[X.data > 0], minlength=d)
    rank = np.where(skip < above, skip, skip - (rows - stored))
    is_stored = (skip < above) | (rank >= above)
    return values[np.where(is_stored, np.cumsum(stored) - stored + rank, -1)]
