"""Choosing which columns of a very wide, sparse table the trees may split."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from metricfit._types import Array, Matrix


def useful_columns(X: Matrix, y: Array, categorical: Sequence[int]) -> Array | None:
    """The columns to keep, in order, or None for all.

    Every split searches every column, so thousands of rare words would take most of the time. This keeps
    the fullest columns, and those whose presence or sum is most closely tied to the label.
    """
    limit = int(np.clip(X.shape[0] // 16, 600, 2000))
    if not sp.issparse(X) or X.shape[1] <= limit or not X.nnz:
        return None
    present = np.flatnonzero(np.bincount(X.indices))
    place = np.zeros(X.shape[1], np.intp)
    place[present] = np.arange(len(present))
    column = place[X.indices]
    surprise = np.repeat(y - y.mean(), np.diff(X.indptr))
    values = np.nan_to_num(X.data).astype(np.float64)
    counts = np.bincount(column)
    by_presence = np.bincount(column, surprise) ** 2 / (counts + 10)
    squares = np.bincount(column, values**2) * (1 + 10 / counts)
    by_sum = np.bincount(column, surprise * values) ** 2 / np.maximum(squares, 1e-300)
    merit = np.maximum(by_presence, by_sum)
    merit[np.argsort(-counts, kind="stable")[: limit // 3]] = np.inf
    return np.union1d(present[np.argsort(-merit, kind="stable")[:limit]], np.array(categorical, int))
