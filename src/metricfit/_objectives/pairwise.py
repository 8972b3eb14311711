"""The mean of φ(a − b) over all pairs of a positive's score a and a negative's score b.

No objective here forms every pair of a large input. Without both classes the value and gradient are 0.
"""

from collections.abc import Callable
from math import comb
from typing import Any

import numpy as np

from metricfit._errors import InputError, check_choice, quote
from metricfit._objectives.formula import Loss
from metricfit._objectives.top import PartialAUC
from metricfit._types import Array

PAIRWISE_LOSSES = ("square", "exponential", "logistic", "squared_hinge", "hinge", "q-norm")

_ALL_PAIRS_UP_TO = 1 << 16
_GRID_STEP = 1 / 128
_GRID_POINTS = 1 << 16
_HINGE = PartialAUC(max_fpr=1.0)  # Up to a rate of 1 it takes all pairs.


class PairwiseObjective:
    """The mean of a smooth loss over pairs. A call gives the value and the gradient in the scores."""

    def __call__(self, scores: Array, y: Array, weight: Array | None = None) -> tuple[float, Array]:
        return self._per_row(scores, y, weight, order=1)

    def hessian_diagonal(self, scores: Array, y: Array, weight: Array | None = None) -> Array:
        """The second derivative in each score."""
        return self._per_row(scores, y, weight, order=2)[1]

    def _per_row(self, scores: Array, y: Array, weight: Array | None, order: int) -> tuple[float, Array]:
        scores, y = np.asarray(scores, dtype=np.float64), np.asarray(y, dtype=bool)
        mass = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=np.float64)
        up, down = np.flatnonzero(y & (mass > 0)), np.flatnonzero(~y & (mass > 0))
        derivative = np.zeros(len(y))
        if not len(up) or not len(down):
            return 0.0, derivative
        a, b, p, q = scores[up], scores[down], mass[up], mass[down]
        p, q = p / p.sum(), q / q.sum()
        centre = (p @ a + q @ b) / 2
        value, of_a, of_b = self._means(a - centre, b - centre, p, q, order)
        derivative[up], derivative[down] = p * of_a, (-1) ** order * q * of_b
        return float(value), derivative

    def _means(self, a: Array, b: Array, p: Array, q: Array, order: int) -> tuple[Any, Any, Any]:
        """The mean of φ; and for each a, then each b, its pairs' mean `order`-th derivative of φ."""
        raise NotImplementedError


class Exponential(PairwiseObjective):
    """exp(−t), which factors into one mean for each class."""

    def _means(self, a: Array, b: Array, p: Array, q: Array, order: int) -> tuple[Any, Any, Any]:
        of_a, of_b = np.exp(a.min() - a), np.exp(b - b.max())
        mean_a, mean_b = p @ of_a, q @ of_b
        value = np.exp(min(600.0, np.log(mean_a) + np.log(mean_b) + b.max() - a.min()))
        signed = (-1) ** order * value
        return value, signed * of_a / mean_a, signed * of_b / mean_b


class PowerHinge(PairwiseObjective):
    """max(0, 1 − t) to a whole power of 2 or more, from one sort of each class and running sums of powers."""

    def __init__(self, power: int) -> None:
        self.power = power

    def _means(self, a: Array, b: Array, p: Array, q: Array, order: int) -> tuple[Any, Any, Any]:
        by_a, by_b = np.argsort(a), np.argsort(-b)
        u, v, p, q = 1 - a[by_a], b[by_b], p[by_a], q[by_b]  # Both descend; a pair's loss is (u + v)₊.
        active_v = np.searchsorted(-v, u[::-1])[::-1]
        active_u = np.searchsorted(-u, v[::-1])[::-1]
        factor = -self.power if order == 1 else self.power * (self.power - 1)
        of_a, of_b = np.empty(len(a)), np.empty(len(b))
        of_a[by_a] = factor * _power_sums(u, v, q, active_v, self.power - order)
        of_b[by_b] = factor * _power_sums(v, u, p, active_u, self.power - order)
        return p @ _power_sums(u, v, q, active_v, self.power), of_a, of_b


def _power_sums(u: Array, v: Array, mass: Array, active: Array, power: int) -> Array:
    """For each u, Σ mass · (u + v)^power over its first `active` values of v, by the binomial theorem."""
    total, running = np.zeros(len(u)), np.zeros(len(v) + 1)
    for r in range(power + 1):
        np.cumsum(mass, out=running[1:])
        total = total * u + comb(power, r) * running[active]
        mass = mass * v
    return total


class AnyLoss(PairwiseObjective):
    """Any φ: exact on small inputs, and on large ones interpolated between scores 1/128 apart.

    There each score is shared between its two nearest grid points, and the sum over pairs becomes
    a convolution. The error is about 1e-5 times φ's second derivative.
    """

    def __init__(self, value: Callable[[Array], Array], slope: Callable[[Array], Array]) -> None:
        self.value, self.slope = value, slope

    def _derivative(self, t: Array, order: int) -> Array:
        if order == 1:
            return self.slope(t)
        step = 1e-4 if t.ndim == 2 else _GRID_STEP
        return (self.slope(t + step) - self.slope(t - step)) / (2 * step)

    def _means(self, a: Array, b: Array, p: Array, q: Array, order: int) -> tuple[Any, Any, Any]:
        if len(a) * len(b) <= _ALL_PAIRS_UP_TO:
            t = a[:, None] - b
            derivative = self._derivative(t, order)
            return p @ self.value(t) @ q, derivative @ q, p @ derivative
        step = max(_GRID_STEP, np.ptp(a) / _GRID_POINTS, np.ptp(b) / _GRID_POINTS)
        if not np.isfinite(step + a.sum() + b.sum()):
            return np.nan, np.nan, np.nan
        up, down = _Grid(a, p, step), _Grid(-b, q, step)
        t = (up.first + down.first + np.arange(len(up.mass) + len(down.mass) - 1)) * step
        derivative = self._derivative(t, order)
        value = up.mass @ _slide(self.value(t), down.mass)
        return value, up.read(_slide(derivative, down.mass)), down.read(_slide(derivative, up.mass))


class _Grid:
    """Weighted values spread over evenly spaced points."""

    def __init__(self, values: Array, mass: Array, step: float) -> None:
        below = np.floor(values / step)
        self.first = below.min()
        self._cell, self._part = (below - self.first).astype(np.intp), values / step - below
        size = self._cell.max() + 2
        self.mass = np.bincount(self._cell, mass * (1 - self._part), size)
        self.mass += np.bincount(self._cell + 1, mass * self._part, size)

    def read(self, table: Array) -> Array:
        return table[self._cell] + self._part * np.diff(table)[self._cell]


def _slide(table: Array, mass: Array) -> Array:
    """Σ_j table[i + j] · mass[j], for each i that fits, by FFT."""
    size = 1 << len(table).bit_length()
    product = np.fft.rfft(table, size) * np.fft.rfft(mass, size).conj()
    return np.fft.irfft(product, size)[: len(table) - len(mass) + 1]


def _logistic(t: Array) -> Array:
    return np.maximum(-t, 0) + np.log1p(np.exp(-np.abs(t)))


def _q_norm(q: float) -> PairwiseObjective | PartialAUC:
    if isinstance(q, str) or not 1 <= q <= 10:
        raise InputError(f"q must be a number from 1 to 10, not {quote(q)}.")
    if q != int(q):
        return AnyLoss(lambda t: np.maximum(1 - t, 0) ** q, lambda t: -q * np.maximum(1 - t, 0) ** (q - 1))
    return _HINGE if q == 1 else PowerHinge(int(q))


def loss_name(loss: object) -> str | None:
    """The entry of PAIRWISE_LOSSES that `loss` spells, in any case and with hyphens or underscores."""
    spellings = {name.replace("-", "_"): name for name in PAIRWISE_LOSSES}
    return spellings.get(loss.strip().lower().replace("-", "_")) if isinstance(loss, str) else None


def pairwise_objective(loss: str | Loss, *, q: float = 3) -> PairwiseObjective | PartialAUC:
    """The objective for a name in PAIRWISE_LOSSES, or for a parsed loss.

    `q` is the power of the "q-norm" hinge. All but the plain hinge have `hessian_diagonal`.
    """
    if not isinstance(loss, str):
        return AnyLoss(loss.value, loss.derivative)
    makers: dict[str, Callable[[], PairwiseObjective | PartialAUC]] = {
        "square": lambda: AnyLoss(lambda t: (1 - t) ** 2, lambda t: 2 * (t - 1)),  # Solvers use its moments.
        "exponential": Exponential,
        "logistic": lambda: AnyLoss(_logistic, lambda t: (np.tanh(t / 2) - 1) / 2),
        "squared_hinge": lambda: PowerHinge(2),
        "hinge": lambda: _HINGE,
        "q-norm": lambda: _q_norm(q),
    }
    return makers[check_choice("loss", loss_name(loss) or loss, PAIRWISE_LOSSES)]()
