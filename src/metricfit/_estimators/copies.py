"""Copies of a row, which an estimator must not part when it holds rows out."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from metricfit._fit.copies import equal_rows, has_copies
from metricfit._types import Array, Matrix

# Of a class of n rows, so many times √n are screened. If each row has one copy, they hold 50 pairs.
_SCREENED, _FEWEST_SCREENED = 10, 2_000


def first_copies(X: Matrix, y: Array) -> Array | None:
    """For each row, the first one with the same cells and class. None if the table has no copies."""
    rng = np.random.default_rng(0)
    classes = [np.flatnonzero(member) for member in (y, ~y)]
    sizes = [min(len(rows), max(int(_SCREENED * math.sqrt(len(rows))), _FEWEST_SCREENED)) for rows in classes]
    with np.errstate(over="ignore", invalid="ignore"):
        at = np.sort(
            np.concatenate([rng.choice(rows, size, replace=False) for rows, size in zip(classes, sizes)])
        )
        if not has_copies(X[at], y[at]):
            return None
        leader = equal_rows(X)
    np.minimum.at(first := np.full(2 * len(y), len(y)), 2 * leader + y, np.arange(len(y)))
    return first[2 * leader + y]


def merged(X: Matrix, y: Array, weight: Array | None) -> tuple[Matrix, Array, Array | None]:
    """The rows, with each set of copies as one row of their joint weight."""
    if (first := first_copies(X, y)) is None:
        return X, y, weight
    kept = np.flatnonzero(first == np.arange(len(first)))
    return X[kept], y[kept], np.bincount(first, weight)[kept].astype(float)


def as_numbers(X: Any) -> Matrix:
    """A matrix with the same equal rows as any table that an estimator may take, such as one of text."""
    if sp.issparse(X):
        return X.tocsr()
    cells = np.asarray(X, None if hasattr(X, "shape") else object)
    cells = cells.reshape(len(cells), -1)
    if cells.dtype.kind in "biuf":
        return cells
    columns = []
    for column in cells.T:
        codes: dict[str, int] = {}
        columns.append([codes.setdefault(str(cell), len(codes)) for cell in column])
    return np.array(columns).T
