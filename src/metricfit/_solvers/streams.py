"""Feeding a learner in blocks of fixed size, so that the caller's chunking cannot change the model.

A uniform sample of each class from a stream, the same however the stream is cut into chunks.

It overwrites slots that are allocated at the start, so that a stream's state has one size from its first
row on. `_sampling.ClassSample` is the one that grows, merges and can be undone.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

import metricfit._sparse as sp
from metricfit._solvers.outliers import Fences
from metricfit._solvers.scaling import LinearFit, balanced_inverse_scales, column_summary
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


class Learner(Protocol):
    """Takes dense float64 blocks whose weights are all above 0. Its state is float64 arrays."""

    def learn(self, X: Array, y: Array, weight: Array) -> None: ...
    def result(self) -> LinearFit: ...


class BlockStream:
    """A learner behind a ring of the latest rows, which also tell which cells of a block are wild."""

    def __init__(self, learner: Learner, d: int) -> None:
        size = int(np.clip((1 << 21) // max(d, 1), 2, 2048))
        self.learner = learner
        self._X, self._y, self._weight = np.zeros((size, d)), np.zeros(size, bool), np.zeros(size)
        self._fences = Fences(*np.zeros((3, d)))
        self._seen = np.zeros(1, np.int64)

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        """Take finite dense or CSR rows."""
        if X.shape != (len(y), self._X.shape[1]):
            raise ValueError(f"expected rows of shape {(len(y), self._X.shape[1])}, not {X.shape}")
        kept = None if weight is None or weight.all() else np.flatnonzero(weight)
        size, count, start = len(self._X), len(y if kept is None else kept), 0
        while start < count:
            at = int(self._seen[0] % size)
            stop = min(count, start + size - at)
            rows, slots = (
                slice(start, stop) if kept is None else kept[start:stop],
                slice(at, at + stop - start),
            )
            self._X[slots] = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
            self._y[slots], self._weight[slots] = y[rows], 1.0 if weight is None else weight[rows]
            self._seen += stop - start
            start = stop
            if slots.stop == size:
                self._fences = self._teach(self.learner, self._X)

    def result(self) -> LinearFit:
        return self.caught_up().result()

    def caught_up(self) -> Learner:
        """A learner that has seen every row so far. Rows still waiting in the ring go to a copy."""
        learner = self.learner
        if waiting := int(self._seen[0] % len(self._X)):
            learner = deepcopy(learner)
            self._teach(learner, self._X[:waiting].copy())
        return learner

    def _teach(self, learner: Learner, X: Array) -> Fences:
        fences = self._fences
        if not fences.hold(X):
            fences = Fences.of(self._X[: self._seen[0]]).filled_from(fences)
            fences.pull_in(X)
        learner.learn(X, self._y[: len(X)], self._weight[: len(X)])
        return fences


class SampledStream:
    """A stream, and a sample of its rows on which to calibrate."""

    def __init__(self, stream: BlockStream, d: int, seed: int) -> None:
        self._stream, self._reservoir = stream, ClassReservoir(d, seed)

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        self._stream.update(X, y, weight)
        self._reservoir.update(X, y, weight)

    def result(self) -> LinearFit:
        return self._stream.result()

    def sample(self) -> tuple[Matrix, Array, Array]:
        return self._reservoir.sample()


class RunningScales:
    """Column scales from every block so far, for learners that keep their weights in scaled columns."""

    def __init__(self, d: int) -> None:
        self.rows, self.weight = np.zeros(2), np.zeros(2)
        self.mean, self.squares = np.zeros((2, d)), np.zeros((2, d))
        self.low, self.high = np.full(d, np.inf), np.full(d, -np.inf)

    def update(self, X: Array, y: Array, weight: Array) -> None:
        for c, member in enumerate((~y, y)):
            if not (total := weight @ member):
                continue
            mean, variance, low, high = column_summary(X, weight * member / total)
            gap, share = mean - self.mean[c], total / (self.weight[c] + total)
            self.squares[c] += total * variance + gap**2 * (self.weight[c] * share)
            self.mean[c] += gap * share
            self.weight[c] += total
            self.rows[c] += np.count_nonzero(member)
            self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)

    def inverse(self) -> Array:
        return balanced_inverse_scales(self.weight, self.mean, self.squares, self.low, self.high)

    def fit(self, w: Array, solver: str, alpha: float) -> LinearFit:
        """The scorer for weights on scaled columns, with 0 midway between the classes' mean scores."""
        coef = w * self.inverse()
        return LinearFit(coef, float(-self.mean.mean(axis=0) @ coef), solver, alpha)


def feed(stream: BlockStream, X: Matrix, y: Array, weight: Array | None, seed: int) -> LinearFit:
    """One pass over rows in memory: in their order, unless they come in long runs of one label."""
    positives = np.count_nonzero(y)
    if np.count_nonzero(y[1:] != y[:-1]) >= positives * (1 - positives / len(y)):
        stream.update(X, y, weight)
    else:
        order = np.random.default_rng([seed, 4]).permutation(len(y))
        for rows in np.array_split(order, 1 + X.size // (1 << 19)):
            stream.update(X[rows], y[rows], None if weight is None else weight[rows])
    learner = stream.caught_up()
    return replace(learner.result(), learner=learner)


@dataclass(frozen=True)
class Held:
    """Labelled rows. Nothing writes to them, so copies of a stream can share them."""

    X: Matrix
    y: Array
    weight: Array | None
    priority: Array | None = None  # In a sample.

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | Array) -> "Held":
        return Held(*(None if part is None else part[rows] for part in vars(self).values()))  # type: ignore[arg-type]

    @property
    def nbytes(self) -> int:
        return self.X.size * self.X.dtype.itemsize

    @property
    def mass(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @staticmethod
    def join(parts: Sequence["Held"]) -> "Held":
        """A copy of all the parts' rows, in order."""
        if isinstance(parts[0].X, np.ndarray):
            X = np.concatenate([part.X for part in parts])
        else:
            X = sp.vstack([part.X for part in parts], format="csr")
        weighted = any(part.weight is not None for part in parts)
        priorities = [part.priority for part in parts if part.priority is not None]
        return Held(
            X,
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.mass for part in parts]) if weighted else None,
            np.concatenate(priorities) if len(priorities) == len(parts) else None,
        )
