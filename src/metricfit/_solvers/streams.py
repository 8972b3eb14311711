"""Feeding a learner in blocks of fixed size, so that the caller's chunking cannot change the model."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from metricfit._sampling import ParallelArrays
from metricfit._solvers.moments import ClassMeans
from metricfit._solvers.scaling import Fences, LinearFit, column_summary
from metricfit._types import Array, Matrix

_DENSE_UP_TO = 1024  # Wider rows are sampled as CSR.


@dataclass(frozen=True)
class StreamRows(ParallelArrays):
    """Labelled rows. Nothing writes to them, so copies of a stream can share them."""

    X: Matrix
    y: Array
    weight: Array | None = None
    priority: Array | None = None  # In a sample.

    @property
    def nbytes(self) -> int:
        return self.X.size * self.X.dtype.itemsize

    @property
    def mass(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @staticmethod
    def join(parts: Sequence["StreamRows"]) -> "StreamRows":
        """A copy of all the parts' rows, in order."""
        weighted = any(part.weight is not None for part in parts)
        priorities = [part.priority for part in parts if part.priority is not None]
        return StreamRows(
            _stacked([part.X for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.mass for part in parts]) if weighted else None,
            np.concatenate(priorities) if len(priorities) == len(parts) else None,
        )


def in_format(X: Matrix, *, sparse: bool) -> Matrix:
    """Dense or CSR rows as the one or the other."""
    if not sparse:
        return X if isinstance(X, np.ndarray) else X.toarray()
    import scipy.sparse as sp  # A fit of a plain table never needs it.

    return sp.csr_matrix(X)


def _stacked(parts: Sequence[Matrix]) -> Matrix:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    import scipy.sparse as sp

    return sp.vstack(parts, format="csr")


class Learner(Protocol):
    """Takes dense float64 blocks whose weights are all above 0."""

    def learn(self, X: Array, y: Array, weight: Array) -> None: ...
    def result(self) -> LinearFit: ...


class BlockStream:
    """A learner behind a ring of the latest rows, which also tell which cells of a block are wild."""

    def __init__(self, learner: Learner, d: int) -> None:
        size = int(np.clip((1 << 21) // max(d, 1), 2, 2048))
        self.learner = learner
        self._X, self._y, self._weight = np.zeros((size, d)), np.zeros(size, bool), np.zeros(size)
        self._fences = Fences(*np.zeros((3, d)))
        self._seen = 0

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        """Take finite dense or CSR rows."""
        kept = None if weight is None or weight.all() else np.flatnonzero(weight)
        size, count = len(self._X), len(y if kept is None else kept)
        start = 0
        while start < count:
            at = self._seen % size
            stop = min(count, start + size - at)
            rows = slice(start, stop) if kept is None else kept[start:stop]
            slots = slice(at, at + stop - start)
            self._X[slots] = in_format(X[rows], sparse=False)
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
        if waiting := self._seen % len(self._X):
            learner = deepcopy(learner)
            self._teach(learner, self._X[:waiting].copy())
        return learner

    def _teach(self, learner: Learner, X: Array) -> Fences:
        """Clip the block's wild cells in place, give it to the learner, and return the fences used."""
        fences = self._fences
        if not fences.contain(X):
            fences = Fences.of(self._X[: self._seen]).filled_from(fences)
            fences.clip(X)
        learner.learn(X, self._y[: len(X)], self._weight[: len(X)])
        return fences


class SampledStream:
    """A stream, and a uniform sample of each class on which to calibrate. Neither depends on the chunks.

    Every row draws a random key, and each class keeps the rows with the smallest. They overwrite slots that
    are allocated at the start, so unlike a `ClassSample`, the state has one size from its first row on.
    """

    def __init__(self, stream: BlockStream, d: int, seed: int) -> None:
        import scipy.sparse as sp

        size, self._sparse = 4096 if d <= 128 else 1024, d > _DENSE_UP_TO
        self._stream, self._rng = stream, np.random.default_rng([seed, 1])
        self._rows = [sp.csr_matrix((size, d)) if self._sparse else np.zeros((size, d)) for _ in range(2)]
        self._keys, self._weights = np.full((2, size), np.inf), np.zeros((2, size))
        self._counts = np.zeros(2)

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        self._stream.update(X, y, weight)
        rows = np.arange(len(y)) if weight is None else np.flatnonzero(weight)
        keys, labels = self._rng.random(len(rows)), y[rows]
        self._counts += np.bincount(labels, minlength=2)
        for c, held in enumerate(self._keys):
            if not len(new := np.flatnonzero((labels == c) & (keys < held.max()))):
                continue
            kept = np.zeros(len(held) + len(new), bool)
            kept[np.argpartition(np.append(held, keys[new]), len(held) - 1)[: len(held)]] = True
            slots, new = np.flatnonzero(~kept[: len(held)]), new[kept[len(held) :]]
            held[slots] = keys[new]
            self._weights[c, slots] = 1.0 if weight is None else weight[rows[new]]
            self._overwrite(c, slots, in_format(X[rows[new]], sparse=self._sparse))

    def _overwrite(self, c: int, slots: Array, X: Matrix) -> None:
        if self._sparse:
            order = np.arange(self._keys.shape[1])
            order[slots] = len(order) + np.arange(len(slots))
            self._rows[c] = _stacked([self._rows[c], X])[order]
        else:
            self._rows[c][slots] = X

    def result(self) -> LinearFit:
        return self._stream.result()

    def sample(self) -> tuple[Matrix, Array, Array]:
        """Rows, labels, and weights that undo the sampling."""
        slots = [np.argsort(keys)[: np.isfinite(keys).sum()] for keys in self._keys]
        X = _stacked([rows[at] for rows, at in zip(self._rows, slots)])
        weights = [self._weights[c, at] * self._counts[c] / max(len(at), 1) for c, at in enumerate(slots)]
        return X, np.repeat([False, True], [len(at) for at in slots]), np.concatenate(weights)


class RunningScales(ClassMeans):
    """Column scales from every block so far, for learners that keep their weights in scaled columns."""

    def __init__(self, d: int) -> None:
        super().__init__(d)
        self.squares = np.zeros((2, d))

    def update(self, X: Array, y: Array, weight: Array) -> None:
        for c, member in enumerate((~y, y)):
            if total := weight @ member:
                mean, variance, low, high = column_summary(X, weight * member / total)
                gap, factor = self.merge_mean(c, member.sum(), total, mean)
                self.squares[c] += total * variance + gap**2 * factor
                self.merge_bounds(low, high)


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
