"""The standard error of the difference between two scores' measures, on the same rows."""

import math
from dataclasses import replace

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import Groups
from metricfit.metrics._grouped import Outcomes, for_few_groups
from metricfit.metrics._intervals import effective_rows, placements
from metricfit.metrics._measure import AUC, Measure, formula, value
from metricfit.metrics._resample import DRAWS, usual_amount


def paired_error(
    measure: Measure, sides: tuple[Outcomes, Outcomes], thresholds: tuple[float, float], seed: int
) -> float:
    """The sides differ only in their scores. A count of rows must have been turned into a share."""
    if rescaled := measure.definition.of_auc:
        return (rescaled(1.0) - rescaled(0.0)) * _delong(*sides)
    factors = np.random.default_rng([seed, 3]).standard_exponential((DRAWS, sides[0].lots.max() + 1))
    draws, steps = [], []
    for side, threshold in zip(sides, thresholds):
        binned, drawn = side.drawn(threshold, factors)
        figure = formula(measure, binned, threshold)
        draws.append(figure(drawn))
        best, worst = (figure(_with_a_positive(binned, drawn.merged, at)) for at in (0, -1))
        steps.append(float(best - worst))
    gaps = draws[0] - draws[1]
    widen = 1.0 if sides[0].group is None else for_few_groups((gaps - gaps.mean()) @ (factors - 1))
    # Draws cannot imagine a row on which the scores disagree, if none was seen. One is added, as in Wilson's.
    return widen * math.hypot(gaps.std(), max(steps))


def _with_a_positive(curve: Curve, merged: Array | None, at: int) -> Groups:
    groups, one = curve.groups, np.eye(len(curve.scores))[at]
    amount = None if groups.amount is None else groups.amount + one * usual_amount(curve)
    return replace(groups, pos=groups.pos + one * curve.row_weights[0], merged=merged, amount=amount)


def _delong(first: Outcomes, second: Outcomes) -> float:
    """DeLong, DeLong and Clarke-Pearson (1988), or with groups Obuchowski (1997)."""
    pulls = (_pulls(first) - _pulls(second)) * (1.0 if first.weight is None else first.weight)
    if first.group is not None and first.lots.any():
        pulls = np.bincount(np.unique(first.group, return_inverse=True)[1], pulls)
        return for_few_groups(pulls) * float(np.linalg.norm(pulls))
    classes = zip((pulls[first.y], pulls[~first.y]), effective_rows(first.curve))
    return math.sqrt(sum(own @ own * rows / max(rows - 1, 1) for own, rows in classes))


def _pulls(rows: Outcomes) -> Array:
    curve = rows.curve
    at = np.searchsorted(-curve.scores, -rows.scores).clip(max=len(curve.scores) - 1)
    positive, negative = placements(curve, value(AUC, curve))
    return np.where(rows.y, positive[at], negative[at])
