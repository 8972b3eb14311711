"""Any pairwise loss, between all positives and the highest-scoring negatives."""

import numpy as np

from metricfit._objectives.ranked import Ranked
from metricfit._types import Array


def top_weights(scores: Array, y: Array, weight: Array, max_fpr: float, rest: float = 0.0) -> Array:
    """Weights that turn a pairwise objective into a surrogate for partial AUC.

    The top `max_fpr` of the negatives hold 1 − `rest` of their class's weight, with ties sharing
    theirs, and `rest` is spread over all negatives. The weights change only when scores cross, so the
    pairwise gradient and Hessian under them are the true ones. The hinge with no rest is `PartialAUC`.
    """
    negative = np.flatnonzero(~y & (weight > 0))
    distinct, group = np.unique(-scores[negative], return_inverse=True)
    ranked = Ranked(-distinct, np.bincount(group, weight[negative]))
    result = weight.copy()
    result[negative] *= rest + (1 - rest) / max_fpr * ranked.top(max_fpr * ranked.mass.sum())[group]
    return result
