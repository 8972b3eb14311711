"""Choosing which columns of a very wide table the trees may split, since every split searches them all."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import metricfit._sparse as sp
from metricfit._types import Array, Matrix

_MOST, _FEWEST, _FEWEST_FOR_A_TREE = 2000, 600, 64
_JUDGED_CELLS = 2**22
_RANKS = 8


def useful_columns(X: Matrix, y: Array, categorical: Sequence[int]) -> Array | None:
    """The columns to keep, in order, or None for all. Categories are always kept."""
    rows, columns = X.shape
    if sp.issparse(X):
        limit = int(np.clip(rows // 16, _FEWEST, _MOST))
        kept = _of_sparse(X, y, limit) if columns > limit and X.nnz else None
    else:
        limit = int(np.clip(rows // 2, _FEWEST, _MOST))
        wide = isinstance(X, np.ndarray) and columns - len(categorical) > limit
        kept = _of_dense(X, y, limit, categorical) if wide else None
    return None if kept is None else np.union1d(kept, np.array(categorical, int))


def thinned_settings(X: Matrix, settings: Mapping[str, Any]) -> dict[str, float]:
    """LightGBM's settings that give each tree of a short, dense table one column for every two rows.

    Screening down to so few would lose what many weak columns say together.
    """
    share = max(X.shape[0] / 2, _FEWEST_FOR_A_TREE) / max(X.shape[1], 1)
    if not isinstance(X, np.ndarray) or share >= settings.get("feature_fraction", 1):
        return {}
    by_node = min(settings.get("feature_fraction_bynode", 1) / share, 1)
    return {"feature_fraction": share, "feature_fraction_bynode": by_node}


def _of_sparse(X: Matrix, y: Array, limit: int) -> Array:
    """The fullest columns, and those whose presence or sum is most closely tied to the label."""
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
    return present[np.argsort(-merit, kind="stable")[:limit]]


def _of_dense(X: Array, y: Array, limit: int, categorical: Sequence[int]) -> Array:
    """The numbers whose rank, distance from the middle rank or absence is most closely tied to the label."""
    step, surprise = max(_JUDGED_CELLS // len(X), 1), (y - y.mean()).astype(np.float32)
    merit = np.concatenate([_ties(X[:, at : at + step], surprise) for at in range(0, X.shape[1], step)])
    merit[list(categorical)] = -np.inf
    return np.argsort(-merit, kind="stable")[:limit]


def _ties(X: Array, surprise: Array) -> Array:
    missing = np.isnan(X)
    places = (len(X) - missing.sum(axis=0)) * np.arange(1, _RANKS)[:, None] // _RANKS
    rank = np.zeros(X.shape, np.float32)
    for cut in np.take_along_axis(np.sort(X, axis=0), places, axis=0):
        rank += (cut < X).view(np.int8) - (cut > X).view(np.int8)
    merits = []
    for shape in (rank, np.abs(rank), missing.astype(np.float32)):
        shape = shape - shape.mean(axis=0)
        merits.append((surprise @ shape) ** 2 / np.maximum(np.einsum("ij,ij->j", shape, shape), 1e-6))
    return np.max(merits, axis=0)
