"""The update rules of the online methods that we compare with: AROW, NHERD and OAM."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from metricfit._errors import InputError
from metricfit._jit import kernel
from metricfit._solvers.scaling import LinearFit
from metricfit._solvers.streams import RunningScales
from metricfit._types import Array, Matrix

_MOST_FULL_COLUMNS = 10_000
_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True)
class Belief:
    """A Gaussian over the weights, for AROW (Crammer, Kulesza & Dredze 2009) and NHERD (Crammer & Lee 2010).

    With m = y·wᵀx, z = Σx and v = xᵀz, each row with m < 1 makes the step

        w += (1 − m)·y·z / (v + 1/C),    Σ⁻¹ += c·xxᵀ,    c = C (AROW) or 2C + C²v (NHERD).

    The intercept comes last. A one-dimensional `covariance` keeps only the diagonal of Σ⁻¹, inverted.
    """

    mean: Array
    covariance: Array

    @classmethod
    def prior(cls, columns: int, *, diagonal: bool, intercept: bool) -> "Belief":
        if not diagonal and columns > _MOST_FULL_COLUMNS:
            raise InputError(
                f"A full covariance is limited to {_MOST_FULL_COLUMNS:,} columns, and X has {columns:,}. "
                'Use covariance="diagonal".'
            )
        # An intercept with no variance never leaves zero.
        variances = np.append(np.ones(columns), float(intercept))
        return cls(np.zeros(columns + 1), variances if diagonal else np.diag(variances))

    def after(self, X: Matrix, y: Array, costs: Array, *, herd: bool) -> "Belief":
        """The belief after these rows, in order, with `costs` as each row's C. This one is not changed."""
        mean, covariance = self.mean.copy(), self.covariance.copy()
        update = _update_full if covariance.ndim == 2 else _update_diagonal
        signs = np.where(y, 1.0, -1.0)
        step = max(1, _BLOCK_CELLS * len(y) // max(X.size, 1))
        for start in range(0, len(y), step):
            part = slice(start, start + step)
            rows = sp.csr_matrix(X[part], dtype=np.float64, copy=True)
            rows.sum_duplicates()
            update(rows.data, rows.indices, rows.indptr, signs[part], costs[part], herd, mean, covariance)
        if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
            raise InputError("The weights overflowed on these rows. Scale the columns down, or lower C.")
        return Belief(mean, covariance)


@kernel
def _update_full(
    values: Array, columns: Array, starts: Array, signs: Array, costs: Array, herd: bool, w: Array, S: Array
) -> None:
    z = np.empty(len(w))
    for row in range(len(signs)):
        score, C = w[-1], costs[row]
        for a in range(starts[row], starts[row + 1]):
            score += w[columns[a]] * values[a]
        if C == 0 or signs[row] * score >= 1:
            continue
        for j in range(len(w)):
            z[j] = S[-1, j]
        for a in range(starts[row], starts[row + 1]):
            column, value = columns[a], values[a]
            for j in range(len(w)):
                z[j] += S[column, j] * value
        v = z[-1]
        for a in range(starts[row], starts[row + 1]):
            v += z[columns[a]] * values[a]
        if v <= 0:  # The row is all zeros, or rounding has used up the variance along it.
            continue
        step = (signs[row] - score) / (v + 1 / C)
        shrink = 1 / (v + 1 / (2 * C + C * C * v if herd else C))
        for i in range(len(w)):
            along = z[i]
            w[i] += step * along
            for j in range(len(w)):
                S[i, j] -= shrink * (along * z[j])


@kernel
def _update_diagonal(
    values: Array, columns: Array, starts: Array, signs: Array, costs: Array, herd: bool, w: Array, S: Array
) -> None:
    for row in range(len(signs)):
        score, v, C = w[-1], S[-1], costs[row]
        for a in range(starts[row], starts[row + 1]):
            score += w[columns[a]] * values[a]
            v += S[columns[a]] * values[a] ** 2
        if C == 0 or signs[row] * score >= 1:
            continue
        step = (signs[row] - score) / (v + 1 / C) if v < np.inf else np.nan
        c = 2 * C + C * C * v if herd else C
        for a in range(starts[row], starts[row + 1]):
            j = columns[a]
            w[j] += step * S[j] * values[a]
            S[j] /= 1 + c * S[j] * values[a] ** 2
        w[-1] += step * S[-1]
        S[-1] /= 1 + c * S[-1]


class OAM:
    """Online AUC maximisation with a buffer of each class (Zhao, Hoi, Jin and Yang 2011).

    A row x is paired with each x′ in the other class's buffer: z = y · (x − x′), in scaled columns.

        sequential:  w += min(Cₜ / 2, (1 − w·z)₊ / ‖z‖²) · z,  one pair after another
        gradient:    w += (Cₜ / 2) · Σ z over the pairs with w·z ≤ 1

    where Cₜ = C · max(1, rows of the other class / buffer size). A row's weight, over its class's mean
    weight, multiplies Cₜ in each of its pairs.
    """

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
        state = self.buffers, self.importance, self.seen, self.w
        _learn(X, y, relative, draws, self.scales.inverse_scales(), self.C, self.sequential, state)

    def result(self) -> LinearFit:
        return self.scales.fit(self.w, "oam-seq" if self.sequential else "oam-gra", 0.0)


@kernel(reorder=True)
def _learn(
    X: Array, y: Array, weight: Array, draws: Array, inverse: Array, C: float, sequential: bool, state: tuple
) -> None:
    buffers, importance, seen, w = state
    size, d = buffers.shape[1], X.shape[1]
    z, change = np.empty(d), np.zeros(d)
    for i in range(len(X)):
        label = 1 if y[i] else 0
        other, sign = 1 - label, 2.0 * label - 1
        seen[label] += 1
        slot = int(seen[label]) - 1 if seen[label] <= size else int(draws[i] * seen[label])
        if slot < size:
            importance[label, slot] = weight[i]
            for j in range(d):
                buffers[label, slot, j] = X[i, j]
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
