"""Online AUC maximisation with a buffer of each class (Zhao, Hoi, Jin and Yang 2011).

A row x is paired with each x′ in the other class's buffer: z = y · (x − x′), in scaled columns.

    sequential:  w += min(Cₜ / 2, (1 − w·z)₊ / ‖z‖²) · z,  one pair after another
    gradient:    w += (Cₜ / 2) · Σ z over the pairs with w·z ≤ 1

where Cₜ = C · max(1, rows of the other class / buffer size).
"""

import numpy as np

from metricfit._jit import kernel
from metricfit._solvers.result import LinearFit
from metricfit._solvers.streams.blocks import RunningScales
from metricfit._types import Array


class OAM:
    """The learner. A row's weight, over its class's mean weight, multiplies Cₜ in each of its pairs."""

    def __init__(self, d: int, *, sequential: bool, C: float, buffer_size: int, seed: int) -> None:
        self.sequential, self.C, self.seed = sequential, C, seed
        self.scales = RunningScales(d)
        self.buffers, self.importance = np.zeros((2, buffer_size, d)), np.zeros((2, buffer_size))
        self.seen, self.w = np.zeros(2), np.zeros(d)

    def learn(self, X: Array, y: Array, weight: Array) -> None:
        draws = np.random.default_rng([self.seed, int(self.seen.sum()), 3]).random(len(X))
        self.scales.update(X, y, weight)
        label = y.astype(np.intp)
        relative = weight * self.scales.rows[label] / self.scales.weight[label]
        buffers = self.buffers, self.importance, self.seen
        _learn(X, y, relative, draws, self.scales.inverse(), self.C, self.sequential, *buffers, self.w)

    def result(self) -> LinearFit:
        return self.scales.fit(self.w, "oam-seq" if self.sequential else "oam-gra", 0.0)


@kernel(reorder=True)
def _learn(
    X: Array,
    y: Array,
    weight: Array,
    draws: Array,
    inverse: Array,
    C: float,
    sequential: bool,
    buffers: Array,
    importance: Array,
    seen: Array,
    w: Array,
) -> None:
    size, d = buffers.shape[1], X.shape[1]
    z, change = np.empty(d), np.zeros(d)
    for i in range(len(X)):
        own = 1 if y[i] else 0
        other, sign = 1 - own, 2.0 * own - 1
        seen[own] += 1
        slot = int(seen[own]) - 1 if seen[own] <= size else int(draws[i] * seen[own])
        if slot < size:
            importance[own, slot] = weight[i]
            for j in range(d):
                buffers[own, slot, j] = X[i, j]
        half = C * max(1.0, seen[other] / size) * weight[i] / 2
        for b in range(min(size, int(seen[other]))):
            margin = length = 0.0
            for j in range(d):
                z[j] = sign * (X[i, j] - buffers[other, b, j]) * inverse[j]
                margin += w[j] * z[j]
                length += z[j] * z[j]
            if margin > 1 or length == 0:
                continue
            rate = half * importance[other, b]
            if sequential:
                rate = min(rate, (1 - margin) / length)
            target = w if sequential else change
            for j in range(d):
                target[j] += rate * z[j]
        for j in range(d):
            w[j] += change[j]
            change[j] = 0.0
