"""STAMP, for F-beta (Narasimhan, Kar and Jain 2015).

    F_β ≥ v   ⇔   (1 + β² − v) · TP − v · FP ≥ v · β² · P

So it alternates stochastic descent on a loss with those class weights, and measuring the level v on
rows not yet trained on. Each stage is twice as long as the last.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from metricfit._solvers.linalg.whiten import WhitenedMatrix
from metricfit._solvers.optimise.subgradient import Steps
from metricfit._solvers.top.minibatch import MiniBatch
from metricfit._types import Array
from metricfit.metrics._formulas import f_beta

_FIRST_STAGE = 4


def class_costs(beta: float, level: float) -> tuple[float, float]:
    """The costs of a false alarm and of a miss, at which the best classifier improves on `level`."""
    return level, 1 + beta**2 - level


def stamp(
    rows: WhitenedMatrix, batches: Iterator[MiniBatch], beta: float, share: float, alpha: float
) -> Array:
    """Weights whose sign classifies. `rows` has an intercept, and `share` of their weight is positive."""
    path = Steps.at(np.zeros(rows.shape[1]))
    # At level 0 false alarms are free and the best classifier flags every row, so begin from there.
    level, length = float(f_beta(np.array(share), np.array(1 - share), np.array(share), beta)), _FIRST_STAGE
    while stage := list(islice(batches, length)):
        if length > _FIRST_STAGE:
            level = max(level / 2, _level(rows, stage[: 4 * _FIRST_STAGE], path.average, beta))
        false_alarm, miss = class_costs(beta, level)
        for index, y, weight in stage:
            batch = rows.take(index)
            cost = np.where(y, miss, false_alarm) * weight / (miss * share + false_alarm * (1 - share))
            # The logistic loss. Its slope is the probability less the label.
            path.advance(batch.pull(cost * (0.5 + 0.5 * np.tanh(batch @ path.w / 2) - y)), alpha, np.inf)
        length *= 2
    return path.average


def _level(rows: WhitenedMatrix, batches: list[MiniBatch], w: Array, beta: float) -> float:
    index, y, weight = map(np.concatenate, zip(*batches))
    flagged = weight * (rows.take(index) @ w > 0)
    return float(f_beta(flagged @ y, flagged @ ~y, weight @ y, beta))
