"""What every linear solver works on and returns: a matrix seen with clipped, scaled columns, and a fit.

The scales give `alpha` one meaning, whatever the units of the data. Every solver minimises

    mean loss + (alpha / 2) · Σ (scale_j · coef_j)²

Outliers are clipped first, or one cell of 1e12 would set a scale under which all the others look alike.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from metricfit._errors import InputError
from metricfit._jit import kernel
from metricfit._types import Array, Matrix

# Scores to the loss and its gradient in the scores.
ScoreLoss = Callable[[Array], tuple[float, Array]]

LARGEST = 1e140  # Sums of squares of larger values may overflow.
_BLOCK_CELLS = 1 << 18


def class_shares(y: Array, weight: Array | None) -> Array:
    """Each row's share of its class's weight. The rows of a class without weight get 0."""
    negative, positive = np.bincount(y, weight, 2)
    return (1.0 if weight is None else weight) / np.where(y, positive or 1.0, negative or 1.0)


def inverse_scales(mean: Array, variance: Array, low: Array, high: Array) -> Array:
    """One over each column's scale, and 0 for a constant column.

    The scale is the standard deviation, but at least variance / 2 · (1 / (high − mean) + 1 / (mean − low)).
    For a two-valued column that floor is half the gap between the values, so a rare indicator is
    penalised like a common one instead of being blown up. A bell-shaped column never reaches it.
    """
    with np.errstate(all="ignore"):
        if (large := np.flatnonzero(np.isfinite(high) & (high - low > LARGEST))).size:
            raise InputError(f"Column {large[0]} holds values beyond {LARGEST:g}. Rescale it.")
        floor = variance / 2 * (1 / (high - mean) + 1 / (mean - low))
        inverse = 1 / np.maximum(np.sqrt(variance), np.fmin(floor, (high - low) / 2))
    return np.where((high > low) & (variance > 0) & np.isfinite(inverse), inverse, 0.0)


def read_only(array: Array) -> Array:
    """A view that cannot be written, so that one compiled signature serves writable and read-only rows."""
    view = array.view()
    view.flags.writeable = False
    return view


def class_counts(y: Array, weight: Array | None) -> Array:
    """The numbers of negative and of positive rows that have weight."""
    rows = len(y) if weight is None else np.count_nonzero(weight)
    positives = np.count_nonzero(y if weight is None else y & (weight > 0))
    return np.array([rows - positives, positives])


def class_rows(
    y: Array, weight: Array | None = None, *, rng: np.random.Generator | None = None
) -> list[Array]:
    """The positions of the negative and of the positive rows that have weight, shuffled by any `rng`."""
    classes = [np.flatnonzero(member if weight is None else member & (weight > 0)) for member in (~y, y)]
    return classes if rng is None else [rng.permutation(rows) for rows in classes]


@dataclass(frozen=True)
class SolverWarning:
    """What went wrong in a fit, and what to do. Programs match on `code`."""

    code: Literal["not-converged", "collapsed", "few-rows"]
    problem: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}".strip()


@dataclass
class LinearFit:
    """The scorer `X @ coef + intercept`, for the columns as they were given."""

    coef: Array
    intercept: float
    solver: str
    alpha: float
    warnings: list[SolverWarning] = field(default_factory=list)
    # Row numbers and their scores from a fit without them, where the solver made such a fit anyway.
    held_out: tuple[Array, Array] | None = field(default=None, repr=False)
    # A learner of blocks that has seen these rows and can take more, where the solver has a small one.
    learner: Any = field(default=None, repr=False)

    def scores(self, X: Matrix) -> Array:
        """Score rows in float64. Rows in float32 are widened a block at a time, never all at once."""
        if X.dtype == np.float64:
            return X @ self.coef + self.intercept
        rows = X.shape[0]
        step = max(1, _BLOCK_CELLS * rows // max(X.size, 1))
        scores = np.empty(rows)
        for start in range(0, rows, step):
            scores[start : start + step] = X[start : start + step] @ self.coef
        return scores + self.intercept

    def warn_unless(self, converged: bool) -> "LinearFit":
        """This fit, with a warning if its solver stopped short of the optimum."""
        if not converged:
            problem = f'The "{self.solver}" solver stopped before it converged.'
            other = ', or use "cutting-plane"' if self.solver == "subgradient" else ""
            advice = f"Raise alpha, now {self.alpha:.3g}{other}."
            self.warnings.append(SolverWarning("not-converged", problem, advice))
        return self


# A column this many of its own ranges away from zero would lose digits in a matrix product.
_FAR = {4: 1e2, 8: 1e5}


class ScaledMatrix:
    """Z = (X − centre) / scale, for dense or CSR rows. `mass` weights the rows and sums to 1.

    Rows are copied only when a column lies so far from zero that products would cancel.
    """

    def __init__(self, X: Matrix, mass: Array) -> None:
        self.X, self.dense = X, isinstance(X, np.ndarray)
        self.rows, self.d = self.shape = X.shape
        self._offset = np.zeros(self.d)
        self.centre, variance, low, high = column_summary(X, mass)
        far = (high > low) & (np.abs(low) > _FAR[X.dtype.itemsize] * (high - low))
        if far.any():
            self._offset[far] = low[far]
            self.X = _shifted(X, self._offset.astype(X.dtype))
            self.centre, variance, low, high = column_summary(self.X, mass)
        self.inverse = inverse_scales(self.centre, variance, low, high)
        self.variance = variance * self.inverse**2

    def scores(self, w: Array) -> Array:
        """Z @ w."""
        coef = w * self.inverse
        return np.subtract(self.X @ coef.astype(self.X.dtype), self.centre @ coef, dtype=np.float64)

    def gradient(self, per_row: Array) -> Array:
        """Zᵀ @ per_row. Sparse rows are summed in float64."""
        if self.dense:
            back = self.X.T @ per_row.astype(self.X.dtype)
        else:
            X, back = self.X, np.zeros(self.d)
            per_row = np.require(per_row, float, ["C", "W"])
            sum_sparse_rows(X.data, X.indices, X.indptr, np.arange(self.rows), per_row, back)
        return (back - self.centre * per_row.sum()) * self.inverse

    # For the solvers that take any matrix with `shape`, `rows @ w` and `c @ rows`.
    __matmul__, __rmatmul__, __array_ufunc__ = scores, gradient, None

    def mean_and_variance(self, mass: Array) -> tuple[Array, Array]:
        """The mean and variance of each column of Z, under other row weights that sum to 1."""
        mean, variance, _, _ = column_summary(self.X, mass)
        return (mean - self.centre) * self.inverse, variance * self.inverse**2

    def block(self, rows: Array, mean: Array) -> Array:
        """Some rows of Z − mean, dense and in the precision of X."""
        block = self.X[rows] if self.dense else self.X[rows].toarray()
        shift = np.divide(mean, self.inverse, out=np.zeros(self.d), where=self.inverse > 0)
        block -= (self.centre + shift).astype(block.dtype)
        block *= self.inverse.astype(block.dtype)
        return block

    def scaled(self, fit: LinearFit) -> tuple[Array, float]:
        """The weights and intercept on Z that score as `fit` does on X."""
        w = np.divide(fit.coef, self.inverse, out=np.zeros(self.d), where=self.inverse > 0)
        return w, fit.intercept + float((self.centre + self._offset) @ fit.coef)

    def unscaled(self, w: Array, intercept: float, solver: str, alpha: float) -> LinearFit:
        """The scorer on X that equals Z @ w + intercept."""
        coef = w * self.inverse
        return LinearFit(coef, float(intercept - (self.centre + self._offset) @ coef), solver, float(alpha))


def _shifted(X: Matrix, offset: Array) -> Matrix:
    if isinstance(X, np.ndarray):
        return X - offset
    X = X.copy()
    X.data -= offset[X.indices]  # A column far from zero is stored in every row that counts.
    return X


def column_summary(X: Matrix, mass: Array) -> tuple[Array, Array, Array, Array]:
    """Each column's weighted mean and variance, and its least and greatest value, over rows with mass."""
    d = X.shape[1]
    if isinstance(X, np.ndarray):
        shift = X[mass.argmax()].astype(np.float64)
        first, second, low, high = np.zeros(d), np.zeros(d), shift.copy(), shift.copy()
        _sum_dense(read_only(X), mass, shift, first, second, low, high)
        return shift + first, np.maximum(second - first**2, 0), low, high
    table = np.tile([0.0, 0.0, np.inf, -np.inf, 0.0], (d, 1))
    _sum_sparse(X.data, X.indices, X.indptr, mass, table)
    first, second, low, high, stored = table.T
    has_zero = stored < np.count_nonzero(mass)
    low, high = np.where(has_zero, np.minimum(low, 0), low), np.where(has_zero, np.maximum(high, 0), high)
    return first.copy(), np.maximum(second - first**2, 0), low, high


@kernel
def _sum_dense(
    X: Array, mass: Array, shift: Array, first: Array, second: Array, low: Array, high: Array
) -> None:
    for i in range(X.shape[0]):
        m = mass[i]
        if m > 0:
            for j in range(X.shape[1]):
                # The bounds are read first and written last, which keeps out slow masked stores.
                value, least, most = X[i, j] - shift[j], min(low[j], X[i, j]), max(high[j], X[i, j])
                first[j] += m * value
                second[j] += m * value * value
                low[j], high[j] = least, most


@kernel
def _sum_sparse(data: Array, indices: Array, indptr: Array, mass: Array, table: Array) -> None:
    """Add up each column's five numbers. They lie side by side, so that a cell costs one cache miss."""
    for i in range(len(mass)):
        m = mass[i]
        if m > 0:
            for k in range(indptr[i], indptr[i + 1]):
                j, value = np.uint64(indices[k]), np.float64(data[k])
                table[j, 0] += m * value
                table[j, 1] += m * value * value
                table[j, 2] = min(table[j, 2], value)
                table[j, 3] = max(table[j, 3], value)
                table[j, 4] += 1


@kernel
def sum_sparse_rows(
    data: Array, indices: Array, indptr: Array, index: Array, per_row: Array, sums: Array
) -> float:
    """Add each row at `index`, times its factor, to `sums`. Return the sum of the factors.

    Indices are cast to unsigned, which spares the test for ones that count from the end.
    """
    total = 0.0
    for i in range(len(index)):
        c = per_row[i]
        if c != 0:
            total += c
            for k in range(np.uint64(indptr[index[i]]), np.uint64(indptr[index[i] + 1])):
                sums[np.uint64(indices[k])] += c * data[k]
    return total


def with_signs(solve: Callable[[Array], LinearFit], signs: Array) -> LinearFit:
    """A fit in which no weight has the opposite of its column's sign.

    `solve` takes the columns to do without. Those whose weight is wrong join them, until none is. For the
    ramps of one number that pools neighbouring bands, as isotonic regression does. A column is never taken
    back, so with several numbers the result can fall a little short of the best.
    """
    dropped = np.zeros(len(signs), bool)
    while (wrong := (fit := solve(np.flatnonzero(dropped))).coef * signs * ~dropped < 0).any():
        dropped |= wrong
    return replace(fit, coef=np.where(dropped, 0.0, fit.coef)) if dropped.any() else fit


def zeroed(X: Matrix, columns: Array) -> Matrix:
    """Set these columns of X to 0, in place, and return it."""
    if isinstance(X, np.ndarray):
        X[:, columns] = 0
    elif len(columns):
        X.data[np.isin(X.indices, columns)] = 0
    return X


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
    ) from None


def sampled_fences(X: Array, weight: Array | None) -> Fences:
    """Fences for all of these dense rows."""
    rows = np.arange(len(X)) if weight is None else np.flatnonzero(weight)
    if len(rows) > (size := min(_SAMPLE_ROWS, max(64, (1 << 21) // X.shape[1]))):
        rows = rows[np.random.default_rng(0).integers(len(rows), size=size)]
    fences = Fences.of(X[rows])
    fences.limit[fences.limit == 0] = np.inf
    return fences


def clip_outliers(X: Matrix, weight: Array | None = None) -> Matrix:
    """`X` itself, or a copy with its wild cells clipped. A NaN or an infinity raises `InputError`."""
    if not isinstance(X, np.ndarray):
        return _clip_sparse(X)
    fences = sampled_fences(X, weight)
    if fences.contain(X):
        return X
    check_finite(X)
    X = X.copy()
    fences.clip(X)
    return X


def _clip_sparse(X: Matrix) -> Matrix:
    """Clip the stored cells that are 10,000 times the geometric mean of the others in their column."""
    largest = np.maximum(X.data.max(initial=0), -X.data.min(initial=0))
    if not np.isfinite(largest):
        check_finite(X)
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
