"""Refusing cells that are not finite, and clipping wild ones: outliers far beyond the rest of a column.

One cell of 1e12 would otherwise set its column's scale, under which all the others look alike.
"""

from dataclasses import dataclass

import numpy as np

from metricfit._errors import InputError
from metricfit._jit import kernel
from metricfit._solvers.scaling import read_only
from metricfit._types import Array, Matrix

_SAMPLE_ROWS = 2048
_ENOUGH = 20  # Cells away from the median that it takes to tell how far a column reaches.


@dataclass
class Fences:
    """A cell is wild if it lies more than `limit` from its column's `median`.

    The limit is 50 times the distance that covers 95% of the other cells, which is about 100
    standard deviations of a bell-shaped column. Cells equal to the median do not count, so that
    a mostly zero column is judged by its other values.
    """

    median: Array
    reach: Array
    limit: Array

    @classmethod
    def of(cls, sample: Array) -> "Fences":
        """Fences from a sample of dense rows. A column that is constant in them gets a limit of 0."""
        columns = np.sort(np.array(sample.T, dtype=np.float64, order="C"))
        median = columns[:, len(sample) // 2].copy()
        with np.errstate(all="ignore"):
            distance = np.sort(np.abs(columns - median[:, None]))
            away = np.count_nonzero(distance, axis=1)
            skipped = np.where(away >= _ENOUGH, (away + 19) // 20, away // 2)
            reach = distance[np.arange(len(columns)), len(sample) - 1 - skipped]
            return cls(median, reach, reach * np.where(away >= _ENOUGH, 50.0, 1e4))

    def filled_from(self, earlier: "Fences") -> "Fences":
        """These fences, but the earlier limit for a column that merely rests at its earlier median."""
        resting = (self.limit == 0) & (self.median == earlier.median)
        return Fences(self.median, self.reach, np.where(resting, earlier.limit, self.limit))

    def contain(self, X: Array) -> bool:
        """Whether every cell is finite and inside."""
        return _count_outside(read_only(X), self.median, np.minimum(self.limit, np.finfo(float).max)) == 0

    def clip(self, X: Array) -> None:
        """Move wild cells, in place, to three times their column's reach."""
        step = max(1, (1 << 18) // X.shape[1])
        for start in range(0, len(X), step):
            block = X[start : start + step]
            rows, columns = np.nonzero(np.abs(block - self.median) > self.limit)
            side = np.sign(block[rows, columns] - self.median[columns])
            block[rows, columns] = self.median[columns] + 3 * side * self.reach[columns]


def check_finite(X: Matrix, largest: float = np.inf) -> None:
    """Raise an error that names the first cell that is NaN, infinite or as large as `largest`."""
    values = X.reshape(-1) if isinstance(X, np.ndarray) else X.data
    with np.errstate(all="ignore"):
        if float(values @ values) ** 0.5 < largest or (finite := np.abs(values) < np.float64(largest)).all():
            return
    at = int(finite.argmin())
    if isinstance(X, np.ndarray):
        row, column = divmod(at, X.shape[1])
    else:
        row, column = np.searchsorted(X.indptr, at, side="right") - 1, X.indices[at]
    if np.isfinite(values[at]):
        raise InputError(f"X contains a value beyond {largest:g} at row {row}, column {column}. Rescale it.")
    raise InputError(
        f"X contains {'NaN' if np.isnan(values[at]) else 'infinity'} at row {row}, column {column}. "
        "Fill it in first, or use MetricClassifier, which handles missing cells."
    )


def sampled_fences(X: Array, weight: Array | None) -> Fences:
    """Fences for all of these dense rows."""
    rows = np.arange(len(X)) if weight is None else np.flatnonzero(weight)
    if len(rows) > (size := min(_SAMPLE_ROWS, max(64, (1 << 21) // X.shape[1]))):
        rows = rows[np.random.default_rng(0).integers(len(rows), size=size)]
    fences = Fences.of(X[rows])
    fences.limit[fences.limit == 0] = np.inf
    return fences


def clip_outliers(X: Matrix, weight: Array | None = None) -> Matrix | None:
    """`X` itself, or a copy with its wild cells clipped. None if a cell is NaN or infinite."""
    if not isinstance(X, np.ndarray):
        return _clip_sparse(X)
    fences = sampled_fences(X, weight)
    if fences.contain(X):
        return X
    if not np.isfinite([X.min(), X.max()]).all():
        return None
    X = X.copy()
    fences.clip(X)
    return X


def _clip_sparse(X: Matrix) -> Matrix | None:
    """Clip the stored cells that are 10,000 times the geometric mean of the others in their column."""
    largest = np.maximum(X.data.max(initial=0), -X.data.min(initial=0))
    if not np.isfinite(largest):
        return None
    sample = np.abs(X.data[:: max(1, X.nnz // 4099)])
    if not sample.any() or largest <= 1e4 * np.quantile(sample[sample > 0], 0.05):
        return X
    stored = np.flatnonzero(X.data)
    logs, columns = np.log(np.abs(X.data[stored])), X.indices[stored]
    others = np.bincount(columns)[columns] - 1
    typical = (np.bincount(columns, logs)[columns] - logs) / np.maximum(others, 1)
    wild = (others >= 5) & (logs > typical + np.log(1e4))
    if not wild.any():
        return X
    data = X.data.copy()
    data[stored[wild]] = np.copysign(10 * np.exp(typical[wild]), data[stored[wild]])
    return type(X)((data, X.indices, X.indptr), shape=X.shape)


@kernel
def _count_outside(X: Array, median: Array, limit: Array) -> int:
    count = 0
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            count += not abs(X[i, j] - median[j]) <= limit[j]
    return count
