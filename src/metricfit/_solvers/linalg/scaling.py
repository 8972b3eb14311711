"""The column scales that give `alpha` one meaning, whatever the units of the data.

Every solver minimises  mean loss + (alpha / 2) · Σ (scale_j · coef_j)².
"""

import numpy as np

from metricfit._errors import InputError
from metricfit._types import Array

LARGEST = 1e140  # Sums of squares of larger values may overflow.


def class_shares(y: Array, weight: Array | None) -> Array:
    """Each row's share of its class's weight. The rows of a class without weight get 0."""
    if weight is None:
        positives = int(np.count_nonzero(y))
        return np.where(y, 1 / max(positives, 1), 1 / max(len(y) - positives, 1))
    negative, positive = np.bincount(y, weight, 2)
    return weight / np.where(y, positive or 1.0, negative or 1.0)


def inverse_scales(mean: Array, variance: Array, low: Array, high: Array) -> Array:
    """One over each column's scale, and 0 for a constant column.

    The scale is the standard deviation, but at least variance / 2 · (1 / (high − mean) + 1 / (mean − low)).
    For a two-valued column that floor is half the gap between the values, so a rare indicator is
    penalised like a common one instead of being blown up. A bell-shaped column never reaches it.
    """
    with np.errstate(all="ignore"):
        if (large := np.flatnonzero(np.isfinite(high) & (high - low > LARGEST))).size:
            raise InputError(f"Column {large[0]} holds values beyond {LARGEST:g}. Rescale it.")
        floor = variance / 2 * (1 / (high - mean) + 1 / (mean - low))
        inverse = 1 / np.maximum(np.sqrt(variance), np.fmin(floor, (high - low) / 2))
    return np.where((high > low) & (variance > 0) & np.isfinite(inverse), inverse, 0.0)


def balanced_inverse_scales(weight: Array, mean: Array, squares: Array, low: Array, high: Array) -> Array:
    """`inverse_scales` from each class's weight, means and centred squares, counting the classes equally."""
    seen = weight > 0
    variance = (squares[seen] / weight[seen, None]).mean(axis=0) + mean[seen].var(axis=0)
    return inverse_scales(mean[seen].mean(axis=0), variance, low, high)
