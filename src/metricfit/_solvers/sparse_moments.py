"""Class moments of rows whose columns are mostly zero, at a cost that follows the stored values."""

import numpy as np

from metricfit._jit import kernel
from metricfit._solvers.moments import ClassMoments, fold_moments
from metricfit._types import Array, Matrix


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
        seen = np.repeat([[0.0], [np.inf], [-np.inf]], count, axis=1)
        _add_products(*entries, dense, rows, label, mass, part.mean, start, total.scatter, cross, sums, seen)
        for c in np.flatnonzero(part.weight).tolist():
            scatter, sparse_mean = total.scatter[c], sums[c] / part.weight[c]
            scatter[np.ix_(dense_at, dense_at)] += part.scatter[c]
            scatter[sparse_at, dense_at] += cross[c]
            scatter[dense_at, sparse_at] += cross[c].T
            mean = np.insert(part.mean[c], start, sparse_mean[sparse_at])
            gap, factor = total.merge_mean(c, part.rows[c], part.weight[c], mean)
            _recentre(scatter, gap * np.sqrt(factor), sparse_mean * np.sqrt(part.weight[c]))
        stored, low, high = seen
        zero = stored < len(rows)
        low[zero], high[zero] = low[zero].clip(max=0), high[zero].clip(min=0)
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
    seen: Array,
) -> None:
    """Add the sparse columns' products with each other to `scatter`, and with the dense ones to `cross`.

    `seen` gets each sparse column's count of stored values, and the least and the greatest of them.
    """
    for i in rows:
        c = label[i]
        for at in range(indptr[i], indptr[i + 1]):
            j, value = indices[at], data[at]
            weighted = mass[i] * value
            sums[c, start + j] += weighted
            seen[0, j] += 1
            seen[1, j], seen[2, j] = min(seen[1, j], value), max(seen[2, j], value)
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
