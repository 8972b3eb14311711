"""A uniform sample of each class from a stream, the same however the stream is cut into chunks.

It overwrites slots that are allocated at the start, so that a stream's state has one size from its first
row on. `_sampling.ClassSample` is the one that grows, merges and can be undone.
"""

import numpy as np

import metricfit._sparse as sp
from metricfit._types import Array, Matrix

_DENSE_UP_TO = 1024  # Wider rows are kept as CSR.


class ClassReservoir:
    """Every row draws a random key, and each class keeps the rows with the smallest keys."""

    def __init__(self, d: int, seed: int) -> None:
        size = 4096 if d <= 128 else 1024
        self._rng = np.random.default_rng([seed, 1])
        self._dense = d <= _DENSE_UP_TO
        self._rows = [np.zeros((size, d)) if self._dense else sp.csr_matrix((size, d)) for _ in range(2)]
        self._keys = np.full((2, size), np.inf)
        self._weights = np.zeros((2, size))
        self._totals = np.zeros(2)

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        rows = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        keys, labels = self._rng.random(len(rows)), y[rows]
        self._totals += np.bincount(labels, minlength=2)
        for c, held in enumerate(self._keys):
            if not len(new := np.flatnonzero((labels == c) & (keys < held.max()))):
                continue
            kept = np.zeros(len(held) + len(new), bool)
            kept[np.argpartition(np.append(held, keys[new]), len(held) - 1)[: len(held)]] = True
            slots, new = np.flatnonzero(~kept[: len(held)]), new[kept[len(held) :]]
            held[slots] = keys[new]
            self._weights[c, slots] = 1.0 if weight is None else weight[rows[new]]
            self._put(c, slots, X[rows[new]])

    def _put(self, c: int, slots: Array, X: Matrix) -> None:
        if self._dense:
            self._rows[c][slots] = X.toarray() if sp.issparse(X) else X
            return
        order = np.arange(self._keys.shape[1])
        order[slots] = len(order) + np.arange(len(slots))
        self._rows[c] = sp.vstack([self._rows[c], sp.csr_matrix(X)], format="csr")[order]

    def sample(self) -> tuple[Matrix, Array, Array]:
        """Rows, labels, and weights that undo the sampling."""
        slots = [np.argsort(keys)[: np.isfinite(keys).sum()] for keys in self._keys]
        parts = [rows[at] for rows, at in zip(self._rows, slots)]
        X = np.vstack(parts) if self._dense else sp.vstack(parts, format="csr")
        weights = [self._weights[c, at] * self._totals[c] / max(len(at), 1) for c, at in enumerate(slots)]
        return X, np.repeat([False, True], [len(at) for at in slots]), np.concatenate(weights)
