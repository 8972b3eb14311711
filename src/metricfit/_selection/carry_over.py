"""Putting a backtest's scores on the scale of the model that is refitted on every row.

That model knows the windows' rows, so it spreads its scores otherwise than the windows' models did, and its
own scores of those rows are no guide. A stand-in is trained on all but some of them. Its scores of those,
beside the backtest's, give a rising map from one scale to the other. No label enters the map.
"""

from dataclasses import replace

import numpy as np

from metricfit._selection.search import ModelSearch, Selection
from metricfit._splits import Split
from metricfit._types import Array

_SPARED_FOLDS = (0, 1)
_FEWEST_ROWS, _ROWS_BEYOND = 100, 10
_TAILS = np.array([0.0001, 0.0003, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35])


def carried_over(search: ModelSearch, selection: Selection) -> Selection:
    data, tested = search.training.data, search.tested
    spared = np.flatnonzero(np.isin(data.fold[tested], _SPARED_FOLDS))
    train = np.ones(len(data), bool)
    train[tested[spared]] = False
    if len(spared) < _FEWEST_ROWS:
        return selection
    stand_in = search.refitted(selection.choice, Split(train, tested[spared], frozenset(), by_folds=False))
    weight = np.ones(len(spared)) if data.weight is None else data.weight[tested[spared]]
    tails = _TAILS[_TAILS * len(spared) >= _ROWS_BEYOND]
    levels = np.concatenate([tails, [0.5], 1 - tails[::-1]])
    theirs, first = np.unique(_quantiles(selection.scores[spared], weight, levels), return_index=True)
    ours = _quantiles(stand_in.score(data.rows[tested[spared]]), weight, levels)[first]
    if ours[-1] <= ours[0]:
        return selection
    slope = (ours[-1] - ours[0]) / (theirs[-1] - theirs[0])

    def moved(scores: Array) -> Array:
        beyond = scores - scores.clip(theirs[0], theirs[-1])
        # The last term keeps scores apart where the stand-in has ties.
        return np.interp(scores, theirs, ours) + slope * (beyond + 1e-6 * scores)

    return replace(selection, scores=moved(selection.scores), honest=moved(selection.honest))


def _quantiles(values: Array, weight: Array, levels: Array) -> Array:
    order = np.argsort(values)
    total = np.cumsum(weight[order])
    return np.interp(levels * total[-1], total - weight[order] / 2, values[order])
