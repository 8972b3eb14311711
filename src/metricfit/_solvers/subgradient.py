"""Projected subgradient descent for any objective, with no step size to choose.

    w ← Π(w − γ·g),   γ = (the farthest w has been from its start) / √(Σ ‖g‖²)

Π projects onto a ball. The step is the "distance over gradients" rule of Ivgi, Hinder and Carmon
(2023), which falls as 1 / √t once the iterates settle. The mini-batch solvers take the same steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._solvers.scaling import ScoreLoss
from metricfit._types import Array

# Receives the current answer after each step, and returns True to stop.
Callback = Callable[[Array], bool]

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
    callback: Callback | None = None,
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
        if callback is not None and callback(path.average if stalled else path.w):
            break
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
