"""Column scales that let every feature count in a distance, whatever its unit."""

import hashlib
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from metricfit._types import Array, Matrix

# A value this many times further from the centre than nine tenths of the others is a slip, not a range.
_WILD = 30.0


def range_scale(X: Matrix) -> Array:
    """One over each column's range. Wild values are left out of it; a constant or repeated column gets 0."""
    scale = np.zeros(X.shape[1])
    seen = set()
    for column, rows, values in _columns(X):
        digest = hashlib.blake2b(rows.tobytes() + values.tobytes(), digest_size=16).digest()
        if digest not in seen:
            seen.add(digest)
            spread = _range(np.unique(values if len(values) == X.shape[0] else np.append(values, 0)))
            scale[column] = 1 / spread if spread > np.finfo(float).tiny else 0.0
    return scale


def _columns(X: Matrix) -> Iterator[tuple[int, Array, Array]]:
    """Each column's number, and the rows and values that are not zero."""
    if sp.issparse(X):
        X = sp.csc_matrix(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        for column in map(int, np.flatnonzero(np.diff(X.indptr))):
            part = slice(X.indptr[column], X.indptr[column + 1])
            yield column, X.indices[part], X.data[part]
    else:
        for column, values in enumerate(X.T):
            rows = np.flatnonzero(values)
            yield column, rows, values[rows]


def _range(distinct: Array) -> float:
    distinct = distinct.astype(float)
    if len(distinct) > 2:
        away = np.abs(distinct - distinct[len(distinct) // 2])
        usual = np.sort(away)[max(int(0.9 * (len(away) - 1)), 1)]
        distinct = distinct[away / _WILD <= usual]
    return float(distinct[-1]) - float(distinct[0])
