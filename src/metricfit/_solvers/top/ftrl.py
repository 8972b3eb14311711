"""Follow the regularised leader, for losses that do not decompose (Kar, Narasimhan and Jain 2014).

    w ← argmin over ‖w‖ ≤ radius of  ℓ_t(w) + (μ / 2) · ‖w‖²,     ℓ_t = t · the surrogate on the first t rows

Every update reads the whole history, so all rows are kept.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from metricfit._objectives.top import RampPrecisionAtK
from metricfit._solvers.linalg.whiten import WhitenedMatrix
from metricfit._solvers.optimise.subgradient import FIRST_MOVE, Objective, minimise_subgradient
from metricfit._types import Array

_MOST_UPDATES = 24


def leaders(
    rows: WhitenedMatrix,
    order: Array,
    y: Array,
    weight: Array | None,
    objective: Objective,
    *,
    ends: Sequence[int],
    ridges: Sequence[float],
    radius: float,
    steps: int,
    least_move: float = 0.0,
) -> Iterator[Array]:
    """The leader after the first t rows of `order`, for each t in `ends`, with μ = t · its ridge."""
    w, move = np.zeros(rows.shape[1]), FIRST_MOVE
    y, weight = y[order], None if weight is None else weight[order]
    for t, ridge in zip(ends, ridges):
        previous = w
        w = minimise_subgradient(
            rows.take(order[:t]),
            y[:t],
            None if weight is None else weight[:t],
            objective,
            alpha=ridge,
            radius=radius,
            steps=steps,
            start=w if w.any() else None,
            first_move=move,
        )
        move = max(move / 2, float(np.linalg.norm(w - previous)) / 2, least_move)
        yield w


def averaged_leader(
    rows: WhitenedMatrix,
    order: Array,
    y: Array,
    weight: Array | None,
    objective: Objective,
    alpha: float,
    radius: float,
) -> Array:
    """Online-to-batch: the mean of the leaders. μ grows as √t, to a ridge of `alpha` on all the rows."""
    n = len(order)
    ends = np.linspace(0, n, 1 + min(_MOST_UPDATES, int(np.sqrt(n)))).astype(int)[1:]
    ridges = alpha * np.sqrt(n / ends)
    path = leaders(
        rows,
        order,
        y,
        weight,
        objective,
        ends=list(ends),
        ridges=list(ridges),
        radius=radius,
        steps=20,
        # Ever shorter steps would keep a ramp in the local minimum that the first rows gave it.
        least_move=FIRST_MOVE if isinstance(objective, RampPrecisionAtK) else 0.0,
    )
    return np.mean(list(path), axis=0)
