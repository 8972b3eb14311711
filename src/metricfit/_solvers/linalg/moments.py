"""Each class's weight, mean and scatter: a summary of any number of rows that can be merged."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np

from metricfit._saved import saved_array
from metricfit._solvers.linalg.products import NARROW, group_products
from metricfit._solvers.linalg.scaling import balanced_inverse_scales
from metricfit._threads import in_order, limit_threads, thread_count
from metricfit._types import Array, Matrix, State

_SPAN_ROWS = 1 << 16  # Rows in one thread's task. Fixed, so that sums do not depend on the thread count.


class ClassMoments:
    """Moments of the negative rows (index 0) and of the positive rows (index 1).

    `rows` counts the rows with weight, `scatter` is the weighted sum of centred outer products,
    and `low` and `high` bound each column over both classes.
    """

    def __init__(self, d: int) -> None:
        self.rows = np.zeros(2)
        self.weight = np.zeros(2)
        self.mean = np.zeros((2, d))
        self.scatter = np.zeros((2, d, d))
        self.low = np.full(d, np.inf)
        self.high = np.full(d, -np.inf)

    @property
    def d(self) -> int:
        return len(self.low)

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        """Add rows."""
        self.merge(fold_moments(X, y, weight)[0])

    def merge(self, other: "ClassMoments") -> None:
        """Add another summary's rows, by the update of Chan, Golub and LeVeque."""
        if other.d != self.d:
            raise ValueError(f"cannot merge moments of {other.d} columns into moments of {self.d}")
        for c in np.flatnonzero(other.weight):
            share = other.weight[c] / (self.weight[c] + other.weight[c])
            gap = other.mean[c] - self.mean[c]
            self.scatter[c] += other.scatter[c]
            if self.weight[c]:
                self.scatter[c] += np.outer(gap, gap * (self.weight[c] * share))
            self.mean[c] += gap * share
            self.weight[c] += other.weight[c]
        self.rows += other.rows
        np.minimum(self.low, other.low, out=self.low)
        np.maximum(self.high, other.high, out=self.high)

    def copy(self) -> "ClassMoments":
        return deepcopy(self)

    def reindexed(self, positions: Array, d: int) -> "ClassMoments":
        """The same rows in `d` columns: column j moves to `positions[j]`, and the others hold zeros."""
        at = np.asarray(positions, dtype=np.intp)
        wider = ClassMoments(d)
        wider.rows, wider.weight = self.rows.copy(), self.weight.copy()
        wider.mean[:, at] = self.mean
        wider.scatter[:, at[:, None], at] = self.scatter
        if self.weight.any():
            wider.low[:] = wider.high[:] = 0.0
        wider.low[at], wider.high[at] = self.low, self.high
        return wider

    def zero(self, columns: Array) -> None:
        """Make it as if these columns had held 0 in every row."""
        self.mean[:, columns] = self.scatter[:, columns] = self.scatter[:, :, columns] = 0
        self.low[columns] = self.high[columns] = 0

    def inverse_scales(self) -> Array:
        """One over each column's scale, with both classes counted equally."""
        squares = np.diagonal(self.scatter, axis1=1, axis2=2)
        return balanced_inverse_scales(self.weight, self.mean, squares, self.low, self.high)

    def to_state(self) -> State:
        return {name: array.copy() for name, array in vars(self).items()}

    @classmethod
    def from_state(cls, state: State) -> "ClassMoments":
        moments = cls(0)
        d = saved_array(state.get("mean"), np.float64, 2, None).shape[1]
        shapes = {
            "rows": (2,),
            "weight": (2,),
            "mean": (2, d),
            "scatter": (2, d, d),
            "low": (d,),
            "high": (d,),
        }
        for name, shape in shapes.items():
            largest = np.inf if name in ("low", "high") else None
            setattr(moments, name, saved_array(state.get(name), np.float64, *shape, largest=largest).copy())
        if min(moments.rows.min(), moments.weight.min()) < 0:
            raise ValueError("a class has a negative weight")
        return moments


def pooled(parts: list[ClassMoments]) -> ClassMoments:
    """The moments of all the parts' rows together."""
    total = parts[0].copy()
    for part in parts[1:]:
        total.merge(part)
    return total


def fold_moments(
    X: Matrix, y: Array, weight: Array | None = None, fold: Array | None = None, folds: int = 1
) -> list[ClassMoments]:
    """The moments of each fold, from one read of `X`. `fold` gives each row's fold, below `folds`.

    A NaN or an infinity in a row with weight shows as a mean that is not finite.
    """
    rows, d = X.shape
    group = y.astype(np.uint8) if fold is None else (2 * fold + y).astype(np.uint8)
    if len(group) != rows or (weight is not None and len(weight) != rows):
        raise ValueError("X, y and weight must have the same number of rows")
    if rows and group.max() >= 2 * folds:
        raise ValueError(f"fold numbers must be below {folds}")
    dense = isinstance(X, np.ndarray)
    step = _SPAN_ROWS if dense and X.flags.c_contiguous else max(512, (1 << 22) // max(d, 1))
    single = X.dtype == np.float32 and d >= NARROW  # Multiplied in float32, and summed in float64.

    def summarise(start: int) -> list[ClassMoments]:
        span = slice(start, start + step)
        block = np.ascontiguousarray(X[span] if dense else X[span].toarray())
        mass = np.ones(len(block)) if weight is None else np.array(weight[span], dtype=np.float64)
        with np.errstate(all="ignore"):
            parts = _span_moments(block, group[span], mass, folds, np.float32 if single else np.float64)
            if single and not all(_fits_single(part) for part in parts):
                parts = _span_moments(block, group[span], mass, folds, np.float64)
        return parts

    if rows <= step:
        return summarise(0)
    # Spans share out the cores better than BLAS can share out one small product.
    with limit_threads(None) if thread_count() > 1 else nullcontext(), np.errstate(all="ignore"):
        spans = in_order(summarise, range(0, rows, step))
        totals = next(spans)
        for parts in spans:
            for total, part in zip(totals, parts):
                total.merge(part)
    return totals


def _fits_single(moments: ClassMoments) -> bool:
    """Whether squares of these columns stay well inside the range of float32."""
    width = moments.high - moments.low
    return bool(((width <= 0) | ((width > 1e-12) & (width < 1e15))).all())


def _span_moments(X: Array, group: Array, weight: Array, folds: int, dtype: type) -> list[ClassMoments]:
    """Rows are first shifted to near their class's mean, so that no large numbers are subtracted later."""
    d = X.shape[1]
    unit = weight.max(initial=0.0) or 1.0
    root = np.sqrt(weight / unit)
    shift = np.zeros((2, d))
    for c in (0, 1):
        if len(first := np.flatnonzero(((group & 1) == c) & (root > 0))[:32]):
            shift[c] = X[first].mean(axis=0, dtype=np.float64)
    found = group_products(X, group, 2 * folds, root, shift, dtype)
    parts = [ClassMoments(d) for _ in range(folds)]
    for g in np.flatnonzero(found.mass).tolist():
        part, c, offset = parts[g // 2], g % 2, found.sums[g] / found.mass[g]
        np.multiply(found.outer[g] - np.outer(offset, found.sums[g]), unit, out=part.scatter[c])
        part.rows[c], part.weight[c], part.mean[c] = found.rows[g], found.mass[g] * unit, shift[c] + offset
        part.low, part.high = found.low[g // 2], found.high[g // 2]
    return parts
