"""The solvers that read every row at each step: cutting planes and subgradient descent.

Both need a convex objective. A ramp is minimised in convex-concave rounds: each fixes the top k
positives of the weights so far, which gives a convex bound that touches the ramp there.
"""

import numpy as np

from metricfit._objectives.top import PRBEP
from metricfit._solvers.optimise.cutting_plane import falls_short, minimise_cutting_plane
from metricfit._solvers.optimise.subgradient import Callback, minimise_subgradient
from metricfit._solvers.top.problem import TopProblem, discriminant
from metricfit._types import Array

_MOST_ROUNDS = 10
_LEAST_GAIN = 0.01  # The share of the objective that a round must remove for another to follow.


def minimise_batch(
    problem: TopProblem, solver: str, alpha: float, watch: Callback | None = None
) -> tuple[Array, bool]:
    """The weights, and whether they minimise the last convex objective."""
    rows, y, weight, surrogate = problem.rows, problem.y, problem.weight, problem.surrogate
    ramp, radius = surrogate.ramp, surrogate.radius(alpha)
    objective = PRBEP() if ramp else surrogate.convex

    def minimise(weight: Array | None, start: Array | None) -> tuple[Array, bool]:
        if solver == "cutting-plane":
            run = minimise_cutting_plane(rows, y, weight, objective, alpha=alpha, start=start, watch=watch)
            return run.w, run.converged
        w = minimise_subgradient(
            rows, y, weight, objective, alpha=alpha, radius=radius, start=start, watch=watch
        )
        return w, True

    if ramp is None:
        w, converged = minimise(weight, None)
    else:
        w, last = discriminant(rows, y, weight), np.inf
        for round_ in range(_MOST_ROUNDS):
            weight = ramp.convex_weights(rows @ w, y, problem.weight)
            w, converged = minimise(weight, w if round_ else None)
            value = ramp(rows @ w, y, problem.weight)[0] + alpha / 2 * float(w @ w)
            if value >= (1 - _LEAST_GAIN) * last:
                break
            last = value
    # A caller who watches may have ended the run, and is timing it.
    if solver == "subgradient" and watch is None:
        converged = not falls_short(rows, y, weight, objective, w, alpha=alpha)
    return w, converged
