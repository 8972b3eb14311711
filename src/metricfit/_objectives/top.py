"""Surrogates for partial AUC, precision at k and F-beta.

They follow Kar, Narasimhan and Jain (2014), with the "avg" and ramp surrogates of their 2015 paper.
All but the ramp are convex, and each costs one sort and a sweep. P and N are the weights of the classes
and n = P + N; A(a) and B(b) sum the highest a positive and b negative scores.
"""

from dataclasses import dataclass

import numpy as np

from metricfit._jit import kernel
from metricfit._objectives.ranked import Ranked, RankedObjective, list_length
from metricfit._types import Array
from metricfit.metrics._curve import Curve

_ROOM = 2.0  # The ramp's discount over the least that avoids a collapse.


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
