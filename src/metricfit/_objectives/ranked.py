"""Objectives that read each class as tie groups by falling score: their base, and the smooth ones.

A row of weight 3 counts as three rows, and tied rows share their gradient in proportion to their
weights. The gradient therefore never depends on the order of the rows, even when all scores are
equal, as they are at the start of training.
"""

from dataclasses import dataclass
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


_TEMPERATURE = 0.2
# A band around a cut reaches this share of the cut's rank to either side.
_REACH = 0.5


@dataclass(frozen=True)
class SmoothBands(RankedObjective):
    """Σ_q share_q · mean over positives of sigmoid((t_q − s₊) / T): a smoothed miss rate.

    t_q is the mean score of the negatives between false-positive rates edges[q] and edges[q + 1]. It is not
    convex and it reads the scores' scale, so keep that scale fixed. Unlike the hinge surrogates it does not
    prefer equal scores when the classes overlap.
    """

    edges: tuple[float, ...]
    shares: tuple[float, ...]
    temperature: float = _TEMPERATURE

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        edges = np.array(self.edges) * neg.mass.sum()
        cuts = _band_means(neg, edges)
        mass = pos.mass / pos.mass.sum()
        value, pos_slope, cut_slopes = 0.0, np.zeros(len(mass)), np.empty(len(cuts))
        for band, share in enumerate(self.shares):
            missed, slope = _sigmoid(cuts[band] - pos.score, self.temperature)
            value += share * (mass @ missed)
            cut_slopes[band] = share * (mass @ slope)
            pos_slope -= share * slope
        return value, pos_slope / pos.mass.sum(), _band_slopes(neg, edges, cut_slopes)


def smooth_partial_auc(max_fpr: float, temperature: float = _TEMPERATURE, bands: int = 8) -> SmoothBands:
    """Equal bands up to `max_fpr`. With one negative in each it tends to 1 − pAUC as T falls."""
    return SmoothBands(tuple(np.linspace(0, max_fpr, bands + 1)), (1 / bands,) * bands, temperature)


def smooth_recall_at_fpr(max_fpr: float, temperature: float = _TEMPERATURE) -> SmoothBands:
    """One band around the cut: a smoothed 1 − recall at that false-positive rate."""
    reach = _REACH * max(min(max_fpr, 1 - max_fpr), 1e-6 * max_fpr)
    return SmoothBands((max_fpr - reach, min(max_fpr + reach, 1.0)), (1.0,), temperature)


def _sigmoid(margin: Array, temperature: float) -> tuple[Array, Array]:
    """σ(margin / T) and its derivative in the margin, by tanh, which is vectorised and cannot overflow."""
    half = np.tanh(margin * (0.5 / temperature))
    return 0.5 + 0.5 * half, (1 - half * half) * (0.25 / temperature)


def _band_means(rows: Ranked, edges: Array) -> Array:
    return np.diff(rows.top_sum(edges)) / np.diff(edges)


def _band_slopes(rows: Ranked, edges: Array, cut_slopes: Array) -> Array:
    """Pass the derivative in each band's mean on to the groups that lie in the band."""
    reached = np.interp(np.cumsum(rows.mass), edges, np.concatenate(([0.0], np.cumsum(cut_slopes))))
    return np.diff(reached, prepend=0.0) / rows.mass
