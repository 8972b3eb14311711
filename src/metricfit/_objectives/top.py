"""Surrogates for the top of the list: for partial AUC, precision at k and F-beta, and a smooth one.

They follow Kar, Narasimhan and Jain (2014), with the "avg" and ramp surrogates of their 2015 paper. All but
the ramp and the smooth one are convex, and each costs one sort and a sweep. P and N are the weights of the
classes and n = P + N; A(a) and B(b) sum the highest a positive and b negative scores.

Each class is read as tie groups by falling score. A row of weight 3 counts as three rows, and tied rows share
their gradient in proportion to their weights. The gradient therefore never depends on the order of the rows,
even when all scores are equal, as they are at the start of training.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array
from metricfit.metrics._curve import Curve

_ROOM = 2.0  # The ramp's discount over the least that avoids a collapse.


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


@dataclass(frozen=True)
class PartialAUC(RankedObjective):
    """The mean of max(0, 1 − s₊ + s₋) over all positives and the top `max_fpr` share of negatives.

    It bounds 1 − pAUC from above, and is 1 where all scores are equal.
    """

    max_fpr: float

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        pos_slope, neg_slope = np.zeros(len(pos.mass)), np.zeros(len(neg.mass))
        return _partial_hinge(*pos, *neg, float(self.max_fpr), pos_slope, neg_slope), pos_slope, neg_slope


@dataclass(frozen=True)
class StructuralPrecisionAtK(RankedObjective):
    """The maximum of Σ z(1 − y) + Σ (z − y)s over lists z of k rows, divided by k.

    An int `k` is a count and a float is a share of the rows. Unless k = P this is no upper bound,
    and it falls without limit as all scores shift: train on it `Centred`.
    """

    k: float

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        return _structural(pos, neg, list_length(self.k, pos.mass.sum() + neg.mass.sum(), whole))


@dataclass(frozen=True)
class Centred(RankedObjective):
    """An objective of the scores less their mean, as centred features with no intercept give."""

    inner: RankedObjective
    never_negative = False

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        total = pos.mass.sum() + neg.mass.sum()
        mean = (pos.mass @ pos.score + neg.mass @ neg.score) / total
        value, pos_slope, neg_slope = self.inner.evaluate(
            Ranked(pos.score - mean, pos.mass), Ranked(neg.score - mean, neg.mass), whole
        )
        drift = (pos.mass @ pos_slope + neg.mass @ neg_slope) / total
        return value, pos_slope - drift, neg_slope - drift


@dataclass(frozen=True)
class PRBEP(RankedObjective):
    """Structural precision at k = P. It bounds 1 − PRBEP from above, and ignores shifts."""

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        return _structural(pos, neg, pos.mass.sum())


@dataclass(frozen=True)
class AveragePrecisionAtK(RankedObjective):
    """The maximum over b of b + B(b) − b·(the mean of the positives below their top k − b), over k.

    It bounds 1 − precision at k from above, and ignores shifts. An int `k` is a count and a float
    is a share of the rows. A k above P counts as P.
    """

    k: float

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        P, N, k = pos.mass.sum(), neg.mass.sum(), _most_hits(self.k, pos, neg, whole)
        most = min(k, N)
        # Whole weights give whole counts of false alarms; other weights get a fine, even grid.
        steps = max(1024, len(pos.mass) + len(neg.mass))
        wrong = np.linspace(0, most, 1 + (round(most) if whole and most <= 16 * steps else steps))
        missed = P - k + wrong
        discount = np.divide(wrong, missed, out=np.zeros_like(wrong), where=missed > 0)
        missed_sum = pos.mass @ pos.score - pos.top_sum(k - wrong)
        values = wrong + neg.top_sum(wrong) - discount * missed_sum
        best = values.argmax()
        pos_slope = discount[best] * (pos.top(k - wrong[best]) - 1)
        return values[best] / k, pos_slope / k, neg.top(wrong[best]) / k


@dataclass(frozen=True)
class RampPrecisionAtK(RankedObjective):
    """The maximum over b of b + B(r·b) / r + A(k − b) − A(k), over k, where r is the `discount`.

    This is the worst list against the top k positives, with each negative counting 1 / r. Times r it
    bounds 1 − precision at k from above. It ignores shifts, and is not convex unless k ≥ P. A k above
    P counts as P.
    """

    k: float
    discount: float = 1.0

    @classmethod
    def beating_zero(cls, k: float, curve: Curve) -> "RampPrecisionAtK":
        """The ramp that is lower at a small multiple of the curve's scores than at zero.

        That holds once the top k positives have a higher mean than the top r·k negatives.
        """
        pos, neg = (Ranked(curve.scores[mass > 0], mass[mass > 0]) for mass in (curve.pos, curve.neg))
        hits, depths = _most_hits(k, pos, neg, whole=False), np.cumsum(neg.mass)
        level = depths[neg.top_sum(depths) / depths >= pos.top_sum(np.array(hits)) / hits].max(initial=0)
        return cls(k, max(1.0, float(min(_ROOM * level, depths[-1]) / hits)))

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        k = _most_hits(self.k, pos, neg, whole)
        value, pos_slope, neg_slope = _structural(pos, Ranked(neg.score, neg.mass / self.discount), k)
        spared = (1 - pos.top(k)) / k
        return value + (spared * pos.mass) @ pos.score, pos_slope + spared, neg_slope / self.discount

    def convex_weights(self, scores: Array, y: Array, weight: Array | None) -> Array:
        """Row weights under which `PRBEP` is nowhere below this objective, and equals it at `scores`."""
        return _RampWeights(self)(scores, y, weight)[1]


@dataclass(frozen=True)
class _RampWeights(RankedObjective):
    """The weight with which each row counts in a ramp, in the place of a gradient."""

    ramp: RampPrecisionAtK

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        listed = pos.top(_most_hits(self.ramp.k, pos, neg, whole))
        return 0.0, listed, np.full(len(neg.mass), 1 / self.ramp.discount)


@dataclass(frozen=True)
class FBeta(RankedObjective):
    """The maximum over labellings z of 1 − F_β(z) + Σ (z − y)s / n.

    It bounds 1 − F_β of the rule s > 0 from above, so the model needs an intercept.
    """

    beta: float = 1.0
    needs_intercept = True
    needs_both_classes = False

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        pos_slope, neg_slope = np.zeros(len(pos.mass)), np.zeros(len(neg.mass))
        value = _worst_labelling(*pos, *neg, float(self.beta) ** 2, whole, pos_slope, neg_slope)
        return value, pos_slope, neg_slope


@dataclass(frozen=True)
class SmoothBands(RankedObjective):
    """Σ_q share_q · mean over positives of sigmoid((t_q − s₊) / T): a smoothed miss rate.

    t_q is the mean score of the negatives between false-positive rates edges[q] and edges[q + 1]. It is not
    convex and it reads the scores' scale, so keep that scale fixed. Unlike the hinge surrogates it does not
    prefer equal scores when the classes overlap.
    """

    edges: tuple[float, ...]
    shares: tuple[float, ...]
    temperature: float

    def evaluate(self, pos: Ranked, neg: Ranked, whole: bool) -> tuple[float, Array, Array]:
        edges = np.array(self.edges) * neg.mass.sum()
        cuts = np.diff(neg.top_sum(edges)) / np.diff(edges)  # The mean score in each band.
        mass = pos.mass / pos.mass.sum()
        value, pos_slope, cut_slopes = 0.0, np.zeros(len(mass)), np.empty(len(cuts))
        for band, share in enumerate(self.shares):
            # The sigmoid and its slope come from tanh, which is vectorised and cannot overflow.
            half = np.tanh((cuts[band] - pos.score) * (0.5 / self.temperature))
            missed, slope = 0.5 + 0.5 * half, (1 - half * half) * (0.25 / self.temperature)
            value += share * (mass @ missed)
            cut_slopes[band] = share * (mass @ slope)
            pos_slope -= share * slope
        # Pass the derivative in each band's mean on to the groups that lie in the band.
        reached = np.interp(np.cumsum(neg.mass), edges, _from_zero(cut_slopes))
        return value, pos_slope / pos.mass.sum(), np.diff(reached, prepend=0.0) / neg.mass


def _most_hits(k: float, pos: Ranked, neg: Ranked, whole: bool) -> float:
    return float(min(list_length(k, pos.mass.sum() + neg.mass.sum(), whole), pos.mass.sum()))


def _structural(pos: Ranked, neg: Ranked, k: float) -> tuple[float, Array, Array]:
    pos_listed, neg_listed = np.zeros(len(pos.mass)), np.zeros(len(neg.mass))
    value = _fill_list(*pos, *neg, float(k), pos_listed, neg_listed) - pos.mass @ pos.score
    return value / k, (pos_listed - 1) / k, neg_listed / k


@kernel
def _fill_list(a: Array, wa: Array, b: Array, wb: Array, k: float, za: Array, zb: Array) -> float:
    """List the highest k of the weight, with negatives raised by 1, and sum the raised scores."""
    i = j = 0
    total = 0.0
    while k > 0 and (i < len(a) or j < len(b)):
        if j == len(b) or (i < len(a) and a[i] > b[j] + 1):
            taken = min(k, wa[i])
            za[i] = taken / wa[i]
            total += taken * a[i]
            i += 1
        else:
            taken = min(k, wb[j])
            zb[j] = taken / wb[j]
            total += taken * (b[j] + 1)
            j += 1
        k -= taken
    return total


@kernel(reorder=True)
def _partial_hinge(a: Array, wa: Array, b: Array, wb: Array, max_fpr: float, ga: Array, gb: Array) -> float:
    """Walk down the top negatives, passing the positives that clear each one by the margin."""
    active = room = 0.0  # The weight of positives not yet passed, and of negatives that count.
    for i in range(len(a)):
        active += wa[i]
    for j in range(len(b)):
        room += wb[j] * max_fpr
    pairs = active * room
    i = j = 0
    above = value = 0.0
    while j < len(b) and above < room:
        while i < len(a) and a[i] >= b[j] + 1:
            ga[i] = -above / pairs
            active -= wa[i]
            i += 1
        if i == len(a):
            break
        counted = min(wb[j], room - above)
        gb[j] = counted / wb[j] * active / pairs
        value += gb[j] * wb[j] * (1 + b[j] - b[0])
        above += counted
        j += 1
    for rest in range(i, len(a)):
        ga[rest] = -above / pairs
    for i in range(len(a)):
        if ga[i] != 0:
            value += ga[i] * wa[i] * (a[i] - b[0])
    return value


@kernel
def _worst_labelling(
    a: Array, wa: Array, b: Array, wb: Array, beta2: float, whole: bool, ga: Array, gb: Array
) -> float:
    """The F-beta surrogate. Its maximiser flags the top positives and the top negatives.

    For given hits the value is concave in the false alarms. Its peak first rises with the hits and
    then falls, so one pointer follows it in O(P + N) moves.
    """
    P = missed_sum = 0.0
    for i in range(len(a)):
        P += wa[i]
        missed_sum += wa[i] * a[i]
    ends, sums = np.zeros(len(b) + 1), np.zeros(len(b) + 1)
    for j in range(len(b)):
        ends[j + 1], sums[j + 1] = ends[j] + wb[j], sums[j] + wb[j] * b[j]
    n = P + ends[len(b)]
    best, best_groups, best_wrong = -np.inf, 0, 0.0
    hits, j = 0.0, 0
    for i in range(len(a) + 1):
        gain, base = (1 + beta2) * hits, beta2 * P + hits
        # Move j to the number of groups at whose start the value still rises.
        while j < len(b) and gain * n + b[j] * (base + ends[j]) ** 2 > 0:
            j += 1
        while j > 0 and gain * n + b[j - 1] * (base + ends[j - 1]) ** 2 <= 0:
            j -= 1
        peak = ends[j]
        if j > 0 and b[j - 1] < 0:
            peak = max(ends[j - 1], min(peak, np.sqrt(gain * n / -b[j - 1]) - base))
        for side in range(2):
            wrong = peak if not whole else np.ceil(peak) if side else np.floor(peak)
            wrong_sum = sums[j] - (ends[j] - wrong) * b[j - 1] if j > 0 else 0.0
            value = 1 - gain / (base + wrong) + (wrong_sum - missed_sum) / n
            if value > best:
                best, best_groups, best_wrong = value, i, wrong
        if i < len(a):
            hits += wa[i]
            missed_sum -= wa[i] * a[i]
    for i in range(best_groups, len(a)):
        ga[i] = -1 / n
    for j in range(len(b)):
        gb[j] = min(max(best_wrong - ends[j], 0.0) / wb[j], 1.0) / n
    return best
