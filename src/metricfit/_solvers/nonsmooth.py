"""Minimising a loss of the scores that has kinks: by subgradient descent, or by cutting planes.

Projected subgradient descent takes any objective, and has no step size to choose:

    w ← Π(w − γ·g),   γ = (the farthest w has been from its start) / √(Σ ‖g‖²)

Π projects onto a ball. The step is the "distance over gradients" rule of Ivgi, Hinder and Carmon
(2023), which falls as 1 / √t once the iterates settle. The mini-batch solvers take the same steps.

Cutting planes minimise  loss(rows @ w) + (alpha / 2) · ‖w‖²,  with any convex loss of the scores.
This is the one-slack method of SVM-perf (Joachims 2005). Its iterates swing widely when alpha is small,
so we keep each near the best point so far, as the proximal bundle method does (Kiwiel 1990). The same
multipliers give the plain method's dual bound, and the run stops when that meets the best value.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._solvers.scaling import ScoreLoss
from metricfit._types import Array

FIRST_MOVE = 0.3  # In units of the scores' spread, where columns are scaled or whitened.


@dataclass
class Steps:
    """The iterate, its start and its average, in which step t counts t times; then the step rule's sums."""

    w: Array
    start: Array
    average: Array
    sums: Array  # The number of steps, the farthest distance, and Σ ‖g‖².

    @classmethod
    def at(cls, w: Array, first_move: float = FIRST_MOVE) -> "Steps":
        return cls(w.copy(), w.copy(), w.copy(), np.array([0.0, first_move, 0.0]))

    def copy(self) -> "Steps":
        return Steps(self.w.copy(), self.start.copy(), self.average.copy(), self.sums.copy())

    def advance(self, gradient: Array, alpha: float, radius: float) -> None:
        """Step against `gradient` + alpha · w, and project onto ‖w‖ ≤ radius."""
        _advance(self.w, self.start, self.average, self.sums, gradient, float(alpha), float(radius))


def ridge_radius(alpha: float) -> float:
    """The ball that holds the minimiser of a loss between 0 and 1 at w = 0, plus (alpha / 2) · ‖w‖²."""
    return float(np.sqrt(2 / alpha)) if alpha > 0 else np.inf


def minimise_subgradient(
    rows: Any,
    loss: ScoreLoss,
    *,
    alpha: float,
    radius: float | None = None,
    steps: int = 300,
    start: Array | None = None,
    first_move: float = FIRST_MOVE,
) -> Array:
    """Minimise loss(rows @ w) + (alpha / 2) · ‖w‖², reading all rows at each step.

    `rows` needs `shape`, `rows @ w` and `c @ rows`, and should have columns of about unit scale. The answer
    is the better of the best iterate and the average. A cold start is no candidate: where w = 0 is the
    minimiser, the iterates around it still rank the rows.
    """
    path = Steps.at(np.zeros(rows.shape[1]) if start is None else start, first_move)
    best, lowest, stalled = path.w.copy(), np.inf, 0
    for step in range(steps):
        value, slopes = loss(rows @ path.w)
        value += alpha / 2 * float(path.w @ path.w)
        stalled = 0 if value < lowest - 1e-5 else stalled + 1
        if value < lowest and (step or start is not None):
            best, lowest = path.w.copy(), value
        if stalled > 20 + step // 2:
            break
        path.advance(slopes @ rows, alpha, ridge_radius(alpha) if radius is None else radius)
    value = loss(rows @ path.average)[0] + alpha / 2 * float(path.average @ path.average)
    return path.average if value <= lowest else best


@kernel(reorder=True)
def _advance(
    w: Array, start: Array, average: Array, sums: Array, gradient: Array, alpha: float, radius: float
) -> None:
    for j in range(len(w)):
        sums[2] += (gradient[j] + alpha * w[j]) ** 2
    if sums[2] == 0:
        return
    step = sums[1] / np.sqrt(sums[2])
    size = distance = 0.0
    for j in range(len(w)):
        w[j] -= step * (gradient[j] + alpha * w[j])
        size += w[j] ** 2
    shrink = radius / np.sqrt(size) if size > radius**2 else 1.0
    sums[0] += 1
    share = 2 / (sums[0] + 1)
    for j in range(len(w)):
        w[j] *= shrink
        distance += (w[j] - start[j]) ** 2
        average[j] += share * (w[j] - average[j])
    sums[1] = max(sums[1], np.sqrt(distance))


_MOST_STEPS = 1000
_MOST_PLANES = 150
_PLANE_CELLS = 20_000_000
_TOLERANCE = 1e-3
_FLOOR = 0.01  # Tolerances are relative to the value, or to this share of the value at zero if that is more.
_SHORT = 0.01  # Another solver's answer may lie this share of its value above the optimum.


class CuttingPlaneResult(NamedTuple):
    """The best weights and their value, whether the dual bound met that, and the bound at each step."""

    w: Array
    value: float
    converged: bool
    bounds: list[float]


def minimise_cutting_plane(
    rows: Any, loss: ScoreLoss, *, alpha: float, start: Array | None = None, goal: float | None = None
) -> CuttingPlaneResult:
    """Start from w = 0 or a better `start`, and stop within 0.1% of the optimum.

    `rows` needs only `shape`, `rows @ w` and `c @ rows`. With a `goal`, it also stops once the
    optimum is known to lie above or below that.
    """
    alpha = max(alpha, 1e-12)
    bundle = _Bundle(rows.shape[1])

    def cut(w: Array) -> float:
        height, slopes = loss(rows @ w)
        gradient = slopes @ rows
        bundle.add(gradient, height - float(gradient @ w))
        return float(height + alpha / 2 * w @ w)

    best = np.zeros(rows.shape[1])
    value, bounds = cut(best), [-np.inf]
    size = max(abs(value), 1e-12)
    proximity = bundle.gram[0, 0] / size  # The first step then promises to remove the whole loss.
    if start is not None and (tried := cut(start)) < value:
        best, value = start, tried
    for _ in range(_MOST_STEPS):
        if goal is not None and not bounds[-1] < goal <= value:
            break
        slack = _TOLERANCE * max(abs(value), _FLOOR * size)
        while True:
            w, modelled, bound = bundle.minimise(alpha, proximity, best)
            promised = value - modelled
            if promised > slack / 20 or proximity < alpha / 100:
                break
            proximity /= 4
        bounds.append(max(bounds[-1], bound))
        if value - bounds[-1] <= slack:
            return CuttingPlaneResult(best, value, True, bounds)
        tried = cut(w)
        if value - tried > promised / 2:
            proximity /= 2
        elif tried - value > promised:
            proximity = 1.3 * max(proximity, alpha / 10)
        if tried < value:
            best, value = w, tried
    return CuttingPlaneResult(best, value, False, bounds)


def falls_short(rows: Any, loss: ScoreLoss, w: Array, *, alpha: float) -> bool:
    """Whether some weights are more than 1% better than `w`.

    Planes are cut from `w` on, until they find such weights or their dual bound rules them out.
    """
    value, at_zero = (loss(rows @ v)[0] + alpha / 2 * v @ v for v in (w, 0 * w))
    goal = float(value - _SHORT * max(abs(value), _FLOOR * abs(at_zero)))
    return minimise_cutting_plane(rows, loss, alpha=alpha, start=w, goal=goal).value < goal


class _Bundle:
    """Planes  gradient · w + offset  that lie below the loss, and their multipliers."""

    def __init__(self, d: int) -> None:
        capacity = min(_MOST_PLANES, max(10, _PLANE_CELLS // max(d, 1)))
        self.gradients = np.empty((capacity, d))
        self.gram = np.zeros((capacity, capacity))
        self.offsets, self.shares, self.idle = np.zeros((3, capacity))
        self.count = 0

    def add(self, gradient: Array, offset: float) -> None:
        if self.count < len(self.offsets):
            slot, self.count = self.count, self.count + 1
        elif self.idle.any():
            slot = int(self.idle.argmax())
        else:  # Every plane is in use. The mixture of two keeps the dual point, and frees a slot.
            slot, other = np.argsort(self.shares)[:2]
            mix = self.shares[[slot, other]] / self.shares[[slot, other]].sum()
            self._put(other, mix @ self.gradients[[slot, other]], mix @ self.offsets[[slot, other]])
            self.shares[other] += self.shares[slot]
        self._put(slot, gradient, offset)
        self.shares[slot], self.idle[slot] = float(self.count == 1), 0

    def _put(self, slot: int, gradient: Array, offset: float) -> None:
        self.gradients[slot], self.offsets[slot] = gradient, offset
        n = self.count
        self.gram[slot, :n] = self.gram[:n, slot] = self.gradients[:n] @ gradient

    def minimise(self, alpha: float, proximity: float, centre: Array) -> tuple[Array, float, float]:
        """Minimise the planes' maximum + the ridge + (proximity / 2) · ‖w − centre‖².

        Returns the minimiser, the model's value there without the last term, and the dual bound.
        """
        n, ridge = self.count, alpha + proximity
        gradients, offsets, shares = self.gradients[:n], self.offsets[:n], self.shares[:n]
        anchor = centre * (proximity / ridge)
        _simplex_minimum(self.gram[:n, :n] / ridge, offsets + gradients @ anchor, shares)
        self.idle[:n] = np.where(shares > 0, 0, self.idle[:n] + 1)
        mixed = shares @ gradients
        w = anchor - mixed / ridge
        modelled = shares @ offsets + mixed @ w + alpha / 2 * w @ w
        return w, float(modelled), float(shares @ offsets - mixed @ mixed / (2 * alpha))


def _simplex_minimum(Q: Array, b: Array, x: Array) -> None:
    """Minimise ½ xᵀQx − b·x over the probability simplex by active sets, in place from a feasible x."""
    active = x > 0
    jitter = 1e-12 * Q.diagonal() + 1e-15 * (np.abs(b).max() or 1.0)
    for _ in range(10 * len(x) + 20):
        at = np.flatnonzero(active)
        system = np.ones((len(at) + 1, len(at) + 1))
        system[:-1, :-1] = Q[at[:, None], at] + np.diag(jitter[at])
        system[-1, -1] = 0
        target = np.linalg.solve(system, np.append(b[at], 1.0))[:-1]
        if (falling := np.flatnonzero(target < 0)).size:
            room = x[at[falling]] / (x[at[falling]] - target[falling])
            x[at] = np.maximum(x[at] + room.min() * (target - x[at]), 0)
            leaving = at[falling[room.argmin()]]
            x[leaving], active[leaving] = 0, False
            if room.min() == 0:  # The plane that just came in is no use beyond rounding.
                break
            continue
        x[at] = target
        slope = Q @ x - b
        entering = int(np.where(active, np.inf, slope).argmin())
        if active[entering] or slope[entering] >= slope @ x - 1e-10 * np.abs(b[at]).max():
            break
        active[entering] = True
    x /= x.sum()
