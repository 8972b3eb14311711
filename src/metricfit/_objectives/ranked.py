"""What the objectives for the top of the list share: each class as tie groups, by falling score.

A row of weight 3 counts as three rows, and tied rows share their gradient in proportion to their
weights. The gradient therefore never depends on the order of the rows, even when all scores are
equal, as they are at the start of training.
"""

from typing import NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array


class Ranked(NamedTuple):
    """Rows of one class: their distinct scores, highest first, and the weight at each."""

    score: Array
    mass: Array

    def top(self, amount: float) -> Array:
        """The share of each group that lies within the highest `amount` of weight."""
        return np.clip((amount - np.cumsum(self.mass)) / self.mass + 1, 0, 1)

    def top_sum(self, amounts: Array) -> Array:
        """The sum of the scores within the highest weight, for each of `amounts`."""
        return np.interp(amounts, _from_zero(self.mass), _from_zero(self.mass * self.score))


def _from_zero(values: Array) -> Array:
    return np.concatenate(([0.0], np.cumsum(values)))


class RankedObjective:
    """An objective that reads scores only through each class's `Ranked` groups."""

    # Whether adding a constant to all scores can lower the value, so that a model needs an intercept.
    needs_intercept = False
    needs_both_classes = True
    never_negative = True

    def __call__(self, scores: Array, y: Array, weight: Array | None = None) -> tuple[float, Array]:
        """The value and its (sub)gradient in the scores. Both are zero while the value is undefined."""
        scores = np.ascontiguousarray(scores, np.float64)
        y = np.ascontiguousarray(y, np.bool_)
        weight = np.ones(len(y)) if weight is None else np.ascontiguousarray(weight, np.float64)
        if scores.ndim != 1 or not scores.shape == y.shape == weight.shape:
            raise ValueError(
                f"Scores, labels and weights need one value per row, but their shapes are "
                f"{scores.shape}, {y.shape} and {weight.shape}."
            )
        groups = np.empty((2, 2, len(y) + 1))
        place = np.empty(len(y), np.int64)
        n_neg, n_pos, whole = _group_ties(scores, y, weight, scores.argsort(), groups, place)
        if n_pos == 0 or (n_neg == 0 and self.needs_both_classes):
            return 0.0, np.zeros(len(y))
        pos = Ranked(groups[1, 0, 1 : n_pos + 1], groups[1, 1, 1 : n_pos + 1])
        neg = Ranked(groups[0, 0, 1 : n_neg + 1], groups[0, 1, 1 : n_neg + 1])
        value, pos_slope, neg_slope = self.evaluate(pos, neg, whole)
        groups[1, 0, 1 : n_pos + 1], groups[0, 0, 1 : n_neg + 1] = pos_slope, neg_slope
        return float(value), groups.take(place) * weight

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        """The value, and for each positive and negative group the gradient per unit of weight.

        `whole` says that all weights are whole numbers, so that a list can end only between rows.
        """
        raise NotImplementedError


def list_length(k: float, total: float, whole: bool) -> float:
    """How much weight the top of the list holds. An int `k` is a count and a float is a share."""
    if isinstance(k, int | np.integer):
        return min(float(k), total)
    return float(np.ceil(k * total * (1 - 1e-12))) if whole else k * total


@kernel
def _group_ties(
    scores: Array, y: Array, weight: Array, rising: Array, groups: Array, place: Array
) -> tuple[int, int, bool]:
    """Fill groups[class, (score, mass), 1:], and give each row its score's flat position there."""
    stride = 2 * groups.shape[2]
    counts = np.zeros(2, np.int64)
    groups[0, 0, 0] = groups[1, 0, 0] = 0.0
    whole = True
    for at in range(len(rising) - 1, -1, -1):
        row = rising[at]
        if not weight[row] > 0:
            place[row] = 0
            continue
        label = np.int64(y[row])
        group = counts[label]
        if group > 0 and groups[label, 0, group] == scores[row]:
            groups[label, 1, group] += weight[row]
        else:
            group += 1
            counts[label] = group
            groups[label, 0, group] = scores[row]
            groups[label, 1, group] = weight[row]
        place[row] = label * stride + group
        whole &= weight[row] == np.floor(weight[row])
    return counts[0], counts[1], whole
