"""Each class's weight, mean and scatter: a summary of any number of rows that can be merged.

To find them in one read, rows are dealt into a block for each class and fold, and each block is multiplied
by itself as it fills. BLAS does that for wide rows. On narrow ones it spends most of its time repacking,
so a kernel of our own works on the block as it lies.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._runtime import in_order, limit_threads, thread_count
from metricfit._saved import saved_array
from metricfit._simd import (
    LANES,
    add_scaled,
    aligned_zeros,
    greatest,
    has_avx512,
    least,
    load,
    multiply,
    padded,
    repeated,
    store,
    subtract,
)
from metricfit._solvers.scaling import LinearFit, column_summary, inverse_scales, read_only
from metricfit._types import Array, Matrix, State

_NARROW = 128  # Rows with fewer columns use our kernel.
_SPAN_ROWS = 1 << 16  # Rows in one thread's task. Fixed, so that sums do not depend on the thread count.


class ClassMeans:
    """The weight and mean of the negative rows (index 0) and of the positive rows (index 1).

    `rows` counts the rows with weight, and `low` and `high` bound each column over both classes.
    """

    squares: Any  # From a subclass: each class's weighted sum of centred squares.

    def __init__(self, d: int) -> None:
        self.rows = np.zeros(2)
        self.weight = np.zeros(2)
        self.mean = np.zeros((2, d))
        self.low = np.full(d, np.inf)
        self.high = np.full(d, -np.inf)

    def merge_mean(self, c: int, rows: float, weight: float, mean: Array) -> tuple[Array, float]:
        """Add rows of class c, by the update of Chan, Golub and LeVeque. Return a gap and a factor.

        The class's scatter grows by that of the new rows, and by factor · outer(gap, gap).
        """
        gap, share = mean - self.mean[c], weight / (self.weight[c] + weight)
        factor = self.weight[c] * share
        self.mean[c] += gap * share
        self.weight[c] += weight
        self.rows[c] += rows
        return gap, factor

    def merge_bounds(self, low: Array, high: Array) -> None:
        np.minimum(self.low, low, out=self.low)
        np.maximum(self.high, high, out=self.high)

    def inverse_scales(self) -> Array:
        """One over each column's scale, with both classes counted equally."""
        seen = self.weight > 0
        variance = (self.squares[seen] / self.weight[seen, None]).mean(axis=0) + self.mean[seen].var(axis=0)
        return inverse_scales(self.mean[seen].mean(axis=0), variance, self.low, self.high)

    def fit(self, w: Array, solver: str, alpha: float) -> LinearFit:
        """The scorer for weights on scaled columns, with 0 midway between the classes' mean scores."""
        coef = w * self.inverse_scales()
        return LinearFit(coef, float(-self.mean.mean(axis=0) @ coef), solver, alpha)


class ClassMoments(ClassMeans):
    """The means, and each class's `scatter`: its weighted sum of centred outer products."""

    def __init__(self, d: int) -> None:
        super().__init__(d)
        self.scatter = np.zeros((2, d, d))

    @property
    def d(self) -> int:
        return len(self.low)

    @property
    def squares(self) -> Array:
        return np.diagonal(self.scatter, axis1=1, axis2=2)

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        """Add rows."""
        self.merge(fold_moments(X, y, weight)[0])

    def merge(self, other: "ClassMoments") -> None:
        """Add another summary's rows."""
        if other.d != self.d:
            raise ValueError(f"cannot merge moments of {other.d} columns into moments of {self.d}")
        for c in np.flatnonzero(other.weight).tolist():
            gap, factor = self.merge_mean(c, other.rows[c], other.weight[c], other.mean[c])
            self.scatter[c] += other.scatter[c]
            if factor:
                self.scatter[c] += np.outer(gap, gap * factor)
        self.merge_bounds(other.low, other.high)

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

    def to_state(self) -> State:
        return {name: array.copy() for name, array in vars(self).items()}

    @classmethod
    def from_state(cls, state: State) -> "ClassMoments":
        d = saved_array(state.get("mean"), np.float64, 2, None).shape[1]
        moments = cls(0)
        for name, empty in vars(moments).items():
            shape = [size or d for size in empty.shape]
            largest = np.inf if name in ("low", "high") else None
            setattr(moments, name, saved_array(state.get(name), np.float64, *shape, largest=largest).copy())
        if min(moments.rows.min(), moments.weight.min()) < 0:
            raise ValueError("a class has a negative weight")
        return moments


def pooled(parts: Sequence[ClassMoments]) -> ClassMoments:
    """The moments of all the parts' rows together."""
    total = deepcopy(parts[0])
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
    single = X.dtype == np.float32 and d >= _NARROW  # Multiplied in float32, and summed in float64.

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
    """Each fold's moments, where `group` is 2 · fold + class. Wide blocks are multiplied in `dtype`."""
    d, groups, unit = X.shape[1], 2 * folds, weight.max(initial=0.0) or 1.0
    root = np.sqrt(weight / unit)
    # Rows are shifted to near their class's mean, so that no large numbers are subtracted later.
    shift = np.zeros((2, d))
    for c in (0, 1):
        if len(first := np.flatnonzero(((group & 1) == c) & (root > 0))[:32]):
            shift[c] = X[first].mean(axis=0, dtype=np.float64)

    narrow = d < _NARROW
    width = padded(d + 1) if narrow else d + 1  # A last column of roots yields the plain sums.
    height = 64 if narrow else min(2048, len(X) + 1)
    blocks = aligned_zeros((groups, height, width), float if narrow else dtype)
    outer = aligned_zeros((groups, width, width))
    filled, rows, mass = np.zeros(groups, np.int64), np.zeros(groups), np.zeros(groups)
    low, high = np.full((folds, d), np.inf), np.full((folds, d), -np.inf)

    def flush(g: int) -> None:
        block = blocks[g, : filled[g]]
        outer[g] += block.T @ block
        filled[g] = 0

    X = read_only(np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else float))
    state = blocks, filled, outer if narrow else outer[:0], rows, mass, low, high
    row = 0
    while (row := _deal(X, group, root, shift, row, state, has_avx512())) < len(X):
        flush(int(group[row]))
    for g in np.flatnonzero(filled).tolist():
        flush(g)
    if narrow:
        outer = np.tril(outer) + np.tril(outer, -1).transpose(0, 2, 1)

    parts = [ClassMoments(d) for _ in range(folds)]
    for g in np.flatnonzero(mass).tolist():
        part, c, sums = parts[g // 2], g % 2, outer[g, d, :d]
        offset = sums / mass[g]
        np.multiply(outer[g, :d, :d] - np.outer(offset, sums), unit, out=part.scatter[c])
        part.rows[c], part.weight[c], part.mean[c] = rows[g], mass[g] * unit, shift[c] + offset
        part.low, part.high = low[g // 2], high[g // 2]
    return parts


@kernel(inner=True)
def _add_tile(block: Array, outer: Array, top: int, left: int) -> None:
    """outer[top : top + 8, left : left + 8] += the same tile of block.T @ block, summed in registers."""
    width = block.shape[1]
    at = top * width + left
    s0, s1 = load(outer, at), load(outer, at + width)
    s2, s3 = load(outer, at + 2 * width), load(outer, at + 3 * width)
    s4, s5 = load(outer, at + 4 * width), load(outer, at + 5 * width)
    s6, s7 = load(outer, at + 6 * width), load(outer, at + 7 * width)
    top = max(top, 0)  # Tells the compiler that no index counts from the end.
    for i in range(len(block)):
        x = load(block, i * width + left)
        s0, s1 = add_scaled(s0, block[i, top], x), add_scaled(s1, block[i, top + 1], x)
        s2, s3 = add_scaled(s2, block[i, top + 2], x), add_scaled(s3, block[i, top + 3], x)
        s4, s5 = add_scaled(s4, block[i, top + 4], x), add_scaled(s5, block[i, top + 5], x)
        s6, s7 = add_scaled(s6, block[i, top + 6], x), add_scaled(s7, block[i, top + 7], x)
    for total in (s0, s1, s2, s3, s4, s5, s6, s7):
        store(outer, at, total)
        at += width


@kernel(inner=True)
def _add_half_tile(block: Array, outer: Array, top: int, left: int) -> None:
    """Four rows of a tile. Without AVX-512, the sums of a whole one do not fit in the registers."""
    width = block.shape[1]
    at = top * width + left
    s0, s1 = load(outer, at), load(outer, at + width)
    s2, s3 = load(outer, at + 2 * width), load(outer, at + 3 * width)
    top = max(top, 0)
    for i in range(len(block)):
        x = load(block, i * width + left)
        s0, s1 = add_scaled(s0, block[i, top], x), add_scaled(s1, block[i, top + 1], x)
        s2, s3 = add_scaled(s2, block[i, top + 2], x), add_scaled(s3, block[i, top + 3], x)
    for total in (s0, s1, s2, s3):
        store(outer, at, total)
        at += width


@kernel
def _deal(X: Array, group: Array, root: Array, shift: Array, start: int, state: tuple, tall: bool) -> int:
    """Deal root · (x − shift) to blocks, from row `start`. A full one goes to `outer`'s lower triangle.

    If `outer` is empty, return instead the first row whose block is full.
    """
    blocks, filled, outer, rows, mass, low, high = state
    d = X.shape[1]
    for i in range(start, len(X)):
        g, r = group[i], root[i]
        if r == 0:
            continue
        if filled[g] == blocks.shape[1]:
            if len(outer) == 0:
                return i
            block, total = blocks[g], outer[g]
            for top in range(0, d + 1, LANES if tall else LANES // 2):
                for left in range(0, top + 1, LANES):
                    if tall:
                        _add_tile(block, total, top, left)
                    else:
                        _add_half_tile(block, total, top, left)
            filled[g] = 0
        slot, c, pair = filled[g], g & 1, g >> 1
        filled[g] += 1
        rows[g] += 1
        mass[g] += r * r
        blocks[g, slot, d] = r
        dealt = (g * blocks.shape[1] + slot) * blocks.shape[2]
        for first in range(0, d if d >= LANES else 0, LANES):
            j = min(first, d - LANES)  # The last run of columns overlaps the one before.
            x, bound = load(X, i * d + j), pair * d + j
            # With no other store between a bound's load and its own, the compiler would use a masked
            # store. On AMD's Zen 3 those take half as long as all the rest.
            lowest, highest = least(load(low, bound), x), greatest(load(high, bound), x)
            store(blocks, dealt + j, multiply(subtract(x, load(shift, c * d + j)), repeated(r)))
            store(low, bound, lowest)
            store(high, bound, highest)
        for j in range(d if d < LANES else 0):
            blocks[g, slot, j] = (X[i, j] - shift[c, j]) * r
            low[pair, j], high[pair, j] = min(low[pair, j], X[i, j]), max(high[pair, j], X[i, j])
    return len(X)


def add_sparse_rows(
    folds: list[ClassMoments],
    dense: Array,
    sparse: Matrix,
    start: int,
    y: Array,
    weight: Array | None,
    fold: Array,
) -> None:
    """Add rows that are `dense`, with the CSR columns of `sparse` put in from column `start`.

    The sparse columns are multiplied before they are centred, so none should lie far from zero.
    """
    count, mass = sparse.shape[1], np.ones(len(y)) if weight is None else np.array(weight, float)
    sparse_at = slice(start, start + count)
    dense_at, label = np.delete(np.arange(folds[0].d), sparse_at), y.astype(np.uint8)
    entries = sparse.data.astype(float), sparse.indices.astype(np.int64), sparse.indptr.astype(np.int64)
    for k, (total, part) in enumerate(zip(folds, fold_moments(dense, y, weight, fold, len(folds)))):
        rows = np.flatnonzero((fold == k) & (mass > 0))
        sums, cross = np.zeros((2, total.d)), np.zeros((2, count, part.d))
        _add_products(*entries, dense, rows, label, mass, part.mean, start, total.scatter, cross, sums)
        for c in np.flatnonzero(part.weight).tolist():
            scatter, sparse_mean = total.scatter[c], sums[c] / part.weight[c]
            scatter[np.ix_(dense_at, dense_at)] += part.scatter[c]
            scatter[sparse_at, dense_at] += cross[c]
            scatter[dense_at, sparse_at] += cross[c].T
            mean = np.insert(part.mean[c], start, sparse_mean[sparse_at])
            gap, factor = total.merge_mean(c, part.rows[c], part.weight[c], mean)
            _recentre(scatter, gap * np.sqrt(factor), sparse_mean * np.sqrt(part.weight[c]))
        _, _, low, high = column_summary(sparse, mass * (fold == k))
        total.merge_bounds(np.insert(part.low, start, low), np.insert(part.high, start, high))


@kernel
def _add_products(
    data: Array,
    indices: Array,
    indptr: Array,
    dense: Array,
    rows: Array,
    label: Array,
    mass: Array,
    centre: Array,
    start: int,
    scatter: Array,
    cross: Array,
    sums: Array,
) -> None:
    """Add the sparse columns' products with each other to `scatter`, and with the dense ones to `cross`."""
    for i in rows:
        c = label[i]
        for at in range(indptr[i], indptr[i + 1]):
            j, value = indices[at], data[at]
            weighted = mass[i] * value
            sums[c, start + j] += weighted
            for other in range(indptr[i], indptr[i + 1]):
                scatter[c, start + j, start + indices[other]] += weighted * data[other]
            for column in range(dense.shape[1]):
                cross[c, j, column] += weighted * (dense[i, column] - centre[c, column])


@kernel
def _recentre(scatter: Array, more: Array, less: Array) -> None:
    """scatter += outer(more, more) − outer(less, less), with no d × d temporary."""
    for i in range(len(more)):
        plus, minus = more[i], less[i]
        for j in range(len(more)):
            scatter[i, j] += plus * more[j] - minus * less[j]
