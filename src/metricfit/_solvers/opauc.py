"""One-pass AUC optimisation, and its low-rank form (Gao, Jin, Zhu and Zhou 2013).

Each row updates its own class's moments. With the other class's mean c and covariance S, and u = x − c:

    w ← w − γ · (alpha · w − y · u + u (u·w) + S w)

We take the steps in scaled columns, default to γ = 1 / (alpha + the running maximum of ‖u‖² + tr S),
and return an average of the iterates in which step t counts t times. When a column that was constant
starts to tell the classes apart, the past is discounted: it says that the column is useless.
"""

import numpy as np

from metricfit._errors import InputError
from metricfit._jit import kernel
from metricfit._simd import LANES, add_scaled, aligned_zeros, load, padded, store
from metricfit._solvers.exact import NEEDS_BOTH_CLASSES, effective_pairs
from metricfit._solvers.scaling import LinearFit
from metricfit._solvers.streams import RunningScales
from metricfit._types import Array

WIDEST_FULL = 4096
DEFAULT_RANK = 50
# What the past counts as once a column starts to vary: rows of each class, and steps in the average.
_PAST_ROWS, _PAST_STEPS = 32, 512
_STRIDE = 4  # One row in so many is compared with the next, which keeps the count cheap.
_FEWEST_CHANGES, _FEWEST_OF_A_CLASS = 8, 5
_MORE_OFTEN = 8  # How many times more often than before a column must change.
_STANDARD_ERRORS = 3  # How far apart the classes' means must lie.


class ConstantColumns:
    """Finds constant columns that start to vary, by counting changes from one row to the next.

    A rare indicator seldom changes, and nor does a column by which the rows are sorted, so neither is found.
    """

    def __init__(self, d: int) -> None:
        self.changes, self.rows = np.zeros(d), 0.0

    def started_by(self, X: Array, y: Array) -> Array:
        """Take a block of rows, and return the columns that start to vary in it and separate the classes."""
        changes = np.count_nonzero(X[1::_STRIDE] != X[:-1:_STRIDE], axis=0)
        frequent = changes >= max(_FEWEST_CHANGES, len(X) / _STRIDE / 16)
        started = np.flatnonzero(frequent & (changes * self.rows > _MORE_OFTEN * len(X) * self.changes))
        if len(started):
            started = started[_separates(X[:, started], y)]
            # As if the changes had always been so frequent, so that each column is found only once.
            self.changes[started] = changes[started] * self.rows / len(X)
        self.changes += changes
        self.rows += len(X)
        return started


def _separates(X: Array, y: Array) -> Array:
    counts = np.bincount(y, minlength=2)
    if counts.min() < _FEWEST_OF_A_CLASS:
        return np.zeros(X.shape[1], bool)
    gap = X[y].mean(axis=0) - X[~y].mean(axis=0)
    return np.abs(gap) > _STANDARD_ERRORS * X.std(axis=0) * np.sqrt((1 / counts).sum())


class OPAUC:
    """A learner of blocks. With a `rank`, time per row and memory are O(rank · d), not O(d²).

    `second` holds each class's scatter, or with a `rank` a sketch Y with YᵀY ≈ scatter.
    """

    def __init__(self, d: int, alpha: float | str, step: float | str, rank: int | None, seed: int) -> None:
        self.alpha, self.step, self.rank, self.seed = alpha, step, rank, seed
        self.scales = RunningScales(d)
        self.constant_columns = ConstantColumns(d)
        self.totals = np.zeros((2, 2))  # Each class's rows and weight.
        self.mean = np.zeros((2, d))
        self.second = np.zeros((2, rank or d, d))
        self.drawn = np.zeros((2, rank or 0))  # Each class's weighted sum of random vectors.
        self.w, self.average = np.zeros(d), np.zeros(d)
        self.pace = np.zeros(2)  # The steps taken, and the running maximum.

    def learn(self, X: Array, y: Array, weight: Array) -> None:
        rng = np.random.default_rng([self.seed, int(self.scales.rows.sum()), 3])
        draws = rng.standard_normal((len(X), self.rank or 0)) / np.sqrt(self.rank or 1)
        if len(started := self.constant_columns.started_by(X, y)):
            self._discount_past(started)
        self.scales.update(X, y, weight)
        step = 0.0 if isinstance(self.step, str) else self.step
        self.take_steps(X, y, weight, draws, self.scales.inverse_scales(), self._alpha(), step)

    def _discount_past(self, started: Array) -> None:
        """Keep the means, covariances and other columns' weights, but let new rows soon outweigh them."""
        kept = _PAST_ROWS / np.maximum(self.totals[:, :1], _PAST_ROWS)
        self.totals *= kept
        self.second *= (np.sqrt(kept) if self.rank else kept)[:, :, None]
        self.drawn *= np.sqrt(kept)
        self.scales.weight *= kept[:, 0]
        self.scales.squares *= kept
        self.w[:] = self.average
        self.w[started] = self.average[started] = 0
        self.pace[:] = min(self.pace[0], _PAST_STEPS), 0

    def take_steps(
        self, X: Array, y: Array, weight: Array, draws: Array, inverse: Array, alpha: float, step: float
    ) -> None:
        """Run the kernel on copies of the state that are padded to whole vectors. A step of 0 is "auto"."""
        _, height, d = self.second.shape
        second, vectors = aligned_zeros((2, height + height % 2, padded(d))), aligned_zeros((7, padded(d)))
        second[:, :height, :d] = self.second
        vectors[:5, :d] = *self.mean, self.w, self.average, inverse
        _learn(X, y, weight, draws, alpha, step, (self.totals, self.drawn, self.pace, second, vectors))
        self.second[:], self.mean[:] = second[:, :height, :d], vectors[:2, :d]
        self.w[:], self.average[:] = vectors[2:4, :d]

    def result(self) -> LinearFit:
        if not self.scales.weight.all():
            raise InputError(NEEDS_BOTH_CLASSES)
        if not np.abs(self.average).max(initial=0) < 1e6:
            raise InputError(f'OPAUC diverged with step={self.step}. Use a smaller step, or step="auto".')
        return self.scales.fit(self.average, "opauc-sketch" if self.rank else "opauc", self._alpha())

    def _alpha(self) -> float:
        """The automatic ridge fades as rows arrive, down to the size of the sketch's own noise."""
        if not isinstance(self.alpha, str):
            return self.alpha
        ridge = 3 / effective_pairs(np.maximum(self.scales.rows, 3))
        noise = 0.1 * np.count_nonzero(self.scales.inverse_scales()) / self.rank if self.rank else 0.0
        return ridge + noise


@kernel(reorder=True)
def _learn(X: Array, y: Array, weight: Array, draws: Array, alpha: float, step: float, state: tuple) -> None:
    """One step for each row. Moments are in the columns' own units and `w` in scaled ones.

    `vectors` holds the two class means, w, its average, the inverse scales, and two rows of scratch.
    """
    totals, drawn, pace, second, vectors = state
    w, average, inverse, gap, product = vectors[2], vectors[3], vectors[4], vectors[5], vectors[6]
    d, height, width = X.shape[1], second.shape[1], second.shape[2]
    u, added, taken = np.zeros(width), np.zeros(max(height, width)), np.zeros(max(height, width))
    traces = np.zeros(2)  # Of each class's scatter in scaled columns. Not used with a sketch.
    for c in range(2):
        for j in range(min(d, height)):
            traces[c] += second[c, j, j] * inverse[j] ** 2
    for i in range(len(X)):
        label = 1 if y[i] else 0
        other = 1 - label
        totals[label, 0] += 1
        totals[label, 1] += weight[i]
        share = weight[i] / totals[label, 1]
        for j in range(d):
            gap[j] = X[i, j]
        size = margin = trace = 0.0
        for j in range(width):
            u[j] = (gap[j] - vectors[other, j]) * inverse[j]
            size += u[j] * u[j]
            margin += u[j] * w[j]

        for j in range(width):
            gap[j] -= vectors[label, j]
            vectors[label, j] += share * gap[j]
        if draws.shape[1]:
            for r in range(draws.shape[1]):
                draw = np.sqrt(weight[i]) * draws[i, r]
                added[r] = (1 - share) * draw - share * drawn[label, r]
                drawn[label, r] += draw
                along = 0.0
                for j in range(width):
                    along += second[other, r, j] * inverse[j] * w[j]
                    trace += (second[other, r, j] * inverse[j]) ** 2
                taken[r] = along
        else:
            kept, growth = (1 - share) * weight[i], 0.0
            for j in range(width):
                added[j], taken[j] = kept * gap[j], w[j] * inverse[j]
                growth += (gap[j] * inverse[j]) ** 2
            traces[label] += kept * growth
            trace = traces[other]
        _add_and_multiply(second, label, added, gap, taken, product)
        if totals[other, 1] == 0:
            continue

        importance = share * totals[label, 0]  # The row's weight over its class's mean weight.
        residual, per_weight = margin - (2 * label - 1), 1 / totals[other, 1]
        pace[0] += 1
        pace[1] = max(pace[1], importance * (size + trace * per_weight))
        rate = importance * (step if step > 0 else 1 / max(importance * alpha + pace[1], 1e-300))
        later = 2 / (pace[0] + 1)
        for j in range(width):
            w[j] -= rate * (alpha * w[j] + residual * u[j] + product[j] * inverse[j] * per_weight)
            average[j] += later * (w[j] - average[j])


@kernel(inline=True)
def _add_and_multiply(
    second: Array, label: int, added: Array, gap: Array, taken: Array, product: Array
) -> None:
    """second[label] += outer(added, gap), and product = taken @ second[1 − label].

    Even and odd rows have a sum each, so that one addition need not wait for the last.
    """
    _, height, width = second.shape
    for j in range(0, width, LANES):
        change = load(gap, j)
        even = odd = add_scaled(change, -1.0, change)
        added_at, taken_at = label * height * width + j, (1 - label) * height * width + j
        for pair in range(height // 2):
            r = 2 * pair
            store(second, added_at, add_scaled(load(second, added_at), added[r], change))
            store(second, added_at + width, add_scaled(load(second, added_at + width), added[r + 1], change))
            even = add_scaled(even, taken[r], load(second, taken_at))
            odd = add_scaled(odd, taken[r + 1], load(second, taken_at + width))
            added_at, taken_at = added_at + 2 * width, taken_at + 2 * width
        store(product, j, add_scaled(even, 1.0, odd))
