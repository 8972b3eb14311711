"""Cutting planes for  loss(rows @ w) + (alpha / 2) · ‖w‖²,  with any convex loss of the scores.

This is the one-slack method of SVM-perf (Joachims 2005). Its iterates swing widely when alpha is small,
so we keep each near the best point so far, as the proximal bundle method does (Kiwiel 1990). The same
multipliers give the plain method's dual bound, and the run stops when that meets the best value.
"""

from typing import Any, NamedTuple

import numpy as np

from metricfit._solvers.scaling import ScoreLoss
from metricfit._solvers.subgradient import Callback
from metricfit._types import Array

_MOST_STEPS = 1000
_MOST_PLANES = 150
_PLANE_CELLS = 20_000_000
_TOLERANCE = 1e-3
_FLOOR = 0.01  # Tolerances are relative to the value, or to this share of the value at zero if that is more.
_SHORT = 0.01  # Another solver's answer may lie this share of its value above the optimum.


class CuttingPlaneResult(NamedTuple):
    """The best weights, whether the bound met their value, and both after each iteration."""

    w: Array
    converged: bool
    values: list[float]
    bounds: list[float]


def minimise_cutting_plane(
    rows: Any,
    loss: ScoreLoss,
    *,
    alpha: float,
    start: Array | None = None,
    goal: float | None = None,
    callback: Callback | None = None,
) -> CuttingPlaneResult:
    """Start from w = 0 or a better `start`, and stop within 0.1% of the optimum.

    `rows` needs only `shape`, `rows @ w` and `c @ rows`. After each iteration `callback` gets the
    best weights so far, and stops the run by returning True. With a `goal`, it also stops once the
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
    values, bounds = [cut(best)], [-np.inf]
    size = max(abs(values[0]), 1e-12)
    proximity = bundle.gram[0, 0] / size  # The first step then promises to remove the whole loss.
    if start is not None and (tried := cut(start)) < values[0]:
        best, values = start, [tried]
    for _ in range(_MOST_STEPS):
        value = values[-1]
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
            return CuttingPlaneResult(best, True, [*values, value], bounds)
        tried = cut(w)
        if tried < value:
            best = w
        values.append(min(value, tried))
        if value - tried > promised / 2:
            proximity /= 2
        elif tried - value > promised:
            proximity = 1.3 * max(proximity, alpha / 10)
        if callback is not None and callback(best):
            break
    return CuttingPlaneResult(best, False, values, bounds)


def falls_short(rows: Any, loss: ScoreLoss, w: Array, *, alpha: float) -> bool:
    """Whether some weights are more than 1% better than `w`.

    Planes are cut from `w` on, until they find such weights or their dual bound rules them out.
    """
    value, at_zero = (loss(rows @ v)[0] + alpha / 2 * v @ v for v in (w, 0 * w))
    goal = float(value - _SHORT * max(abs(value), _FLOOR * abs(at_zero)))
    run = minimise_cutting_plane(rows, loss, alpha=alpha, start=w, goal=goal)
    return run.values[-1] < goal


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
