"""Feeding a learner in blocks of fixed size, so that the caller's chunking cannot change the model."""

from copy import deepcopy
from dataclasses import replace
from typing import Protocol

import numpy as np

from metricfit._solvers.linalg.outliers import Fences
from metricfit._solvers.linalg.scaled import column_summary
from metricfit._solvers.linalg.scaling import balanced_inverse_scales
from metricfit._solvers.result import LinearFit
from metricfit._solvers.streams.reservoir import ClassReservoir
from metricfit._types import Array, Matrix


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
