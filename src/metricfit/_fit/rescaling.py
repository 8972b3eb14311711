"""Putting a backtest's scores on the scale of the model that is refitted on every row.

That model spreads its scores otherwise than the windows' models did. It has learned the windows' rows, so its
own scores of them are no guide to new ones. A stand-in, trained on all but some of those rows, joins the two
scales. It is matched with the backtest on rows that neither has learned, and with the refit on rows that both
have. Each match is of quantiles, so no label enters it and no order changes.
"""

from collections.abc import Callable

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._fit.splits import SplitPlan
from metricfit._model.predictor import Blend
from metricfit._sampling import Reach, Split
from metricfit._types import Array

_SPARED_FOLDS = (0, 1)
_FEWEST_ROWS, _ROWS_BEYOND = 100, 10
_TAILS = np.array([0.0001, 0.0003, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35])


def to_scale_of_refit(
    data: LabelledRows, plan: SplitPlan, scores: Array, refit: Blend, train: Callable[[Split], Blend]
) -> Callable[[Array], Array] | None:
    """A rising function from the backtest's `scores` to the refit's. None if the rows are too few."""
    tested = plan.tested
    spare = np.isin(data.fold[tested], _SPARED_FOLDS)
    if min(spare.sum(), (~spare).sum()) < _FEWEST_ROWS:
        return None
    learned = np.ones(len(data), bool)
    learned[tested[spare]] = False
    earliest = plan.splits[-1].period
    period = earliest and Reach(frozenset(_SPARED_FOLDS), earliest.start)
    stand_in = train(Split(learned, tested[spare], frozenset(), by_folds=False, period=period))
    unknown, known = data[tested[spare]], data[tested[~spare]]
    to_stand_in = _matching(scores[spare], stand_in.score(unknown.rows), unknown.weight)
    to_refit = _matching(stand_in.score(known.rows), refit.score(known.rows), known.weight)
    return lambda scores: to_refit(to_stand_in(scores))


def _matching(source: Array, target: Array, weight: Array | None) -> Callable[[Array], Array]:
    """A rising broken line that takes the quantiles of one model's scores to those of another's."""
    tails = _TAILS[_TAILS * len(source) >= _ROWS_BEYOND]
    levels = np.concatenate([tails, [0.5], 1 - tails[::-1]])
    weight = np.ones(len(source)) if weight is None else weight
    knots, first = np.unique(_quantiles(source, weight, levels), return_index=True)
    heights = _quantiles(target, weight, levels)[first]
    slope = (heights[-1] - heights[0]) / (knots[-1] - knots[0]) if heights[-1] > heights[0] else 1.0

    def moved(scores: Array) -> Array:
        beyond = scores - scores.clip(knots[0], knots[-1])
        # The last term keeps scores apart where the target has ties.
        return np.interp(scores, knots, heights) + slope * (beyond + 1e-6 * scores)

    return moved


def _quantiles(values: Array, weight: Array, levels: Array) -> Array:
    order = np.argsort(values)
    total = np.cumsum(weight[order])
    return np.interp(levels * total[-1], total - weight[order] / 2, values[order])
