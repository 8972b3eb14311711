"""What each measure is trained on: the solvers' surrogates, and the gradient and Hessian for boosting.

`Flips` gives log loss through wrong labels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from metricfit._objectives import top
from metricfit._objectives.pairwise import PairwiseObjective, pairwise_objective
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._definitions import Aim
from metricfit.metrics._measure import Measure
from metricfit.metrics._thresholds import choose_threshold, default_rule

_LEAST_INFORMATION = 0.02  # As a share of a true label's. It vanishes where flips explain every label.
_REACH = 0.5  # A band around a cut reaches this share of the cut's rank to either side.
_BANDS = 8


def sigmoid(scores: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(-scores, 80)))


def log_losses(y: Array, log_odds: Array) -> Array:
    return np.logaddexp(0.0, np.where(y, -log_odds, log_odds))


def unbiased_labels(y: Array, tau_pos: Array | float, tau_neg: Array | float) -> Array:
    """Labels whose mean over the flips is the true one (Natarajan and others 2013)."""
    return (y - tau_neg) / (1 - tau_pos - tau_neg)


@dataclass(frozen=True)
class Flips:
    """Each row's chance of a wrong label, were it truly positive, and were it truly negative.

    A row whose true class has the log odds s is labelled positive with the chance tau_neg + ρ·sigmoid(s),
    where ρ = 1 − tau_pos − tau_neg.
    """

    tau_pos: Array
    tau_neg: Array

    def __getitem__(self, index: Array) -> "Flips":
        return Flips(self.tau_pos[index], self.tau_neg[index])

    @property
    def kept(self) -> Array:
        return 1 - self.tau_pos - self.tau_neg

    def unbiased(self, y: Array) -> Array:
        return unbiased_labels(y, self.tau_pos, self.tau_neg)

    def base_rate(self, y: Array, weight: Array | None) -> float:
        """The share of true positives. By chance, the flips alone may seem to explain all of one label."""
        seen = np.average(y, weights=weight)
        return float(np.clip(np.average(self.unbiased(y), weights=weight), seen / 100, 1 - (1 - seen) / 100))

    def loss(self, scores: Array, y: Array) -> Array:
        """Each label's negative log-likelihood."""
        yes, no = self._chances(scores)[1:]
        return -np.log(np.where(y, yes, no))

    def derivatives(self, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
        """The gradient of `loss`, and Fisher's information in place of its Hessian."""
        spread, yes, no = self._chances(scores)
        slope = self.kept * spread
        scale = weight * slope / (yes * no)
        return scale * np.where(y, -no, yes), np.maximum(scale * slope, _LEAST_INFORMATION * weight * spread)

    def cautious_derivatives(self, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
        """The same with the Hessian of true labels, as in EM. Steps are then short where labels say least."""
        spread, yes, no = self._chances(scores)
        spread *= weight
        return self.kept * spread / np.where(y, -yes, no), spread

    def _chances(self, scores: Array) -> tuple[Array, Array, Array]:
        """The variance of the true class, and the chances of a positive and of a negative label."""
        true, kept = sigmoid(scores.clip(-30, 30)), self.kept
        return true * (1 - true), self.tau_neg + kept * true, self.tau_pos + kept * (1 - true)


def _bands_at_cut(measure: Measure, curve: Curve, least: float, temperature: float) -> top.SmoothBands:
    """One band around the cut: a smoothed 1 − recall at that false-positive rate."""
    rate = curve.groups.fp[curve.cut(choose_threshold(default_rule(measure), curve))] / curve.negatives
    rate = float(np.clip(rate, least, 1 - least))
    reach = _REACH * max(min(rate, 1 - rate), 1e-6 * rate)
    return top.SmoothBands((rate - reach, min(rate + reach, 1.0)), (1.0,), temperature)


def _bands_up_to_fpr(measure: Measure, curve: Curve, least: float, temperature: float) -> top.SmoothBands:
    """Equal bands. With one negative in each, the value tends to 1 − pAUC as the temperature falls."""
    edges = np.linspace(0, max(measure.max_fpr or 1.0, least), _BANDS + 1)
    return top.SmoothBands(tuple(edges), (1 / _BANDS,) * _BANDS, temperature)


def _bands_by_precision(measure: Measure, curve: Curve, least: float, temperature: float) -> top.SmoothBands:
    # Raising recall r by δ at the rate f raises average precision by about r·δ·df / (share flagged)².
    recall, rate = curve.groups.tp / curve.positives, curve.groups.fp / curve.negatives
    edges = np.append(0, np.geomspace(least, 1, _BANDS))
    middles = (edges[1:] + edges[:-1]) / 2
    hits = np.maximum(np.interp(middles, rate, recall), 1e-3)
    worth = hits * np.diff(edges) / (hits * curve.positives + middles * curve.negatives) ** 2
    return top.SmoothBands(tuple(edges), tuple(worth / worth.sum()), temperature)


def _around(rate: float) -> float:
    """The false-positive rate up to which mean recall is near the recall at `rate`."""
    return min(max(2 * rate, 1e-4), 1.0)


@dataclass(frozen=True)
class Objectives:
    """The surrogates for one aim. Each function but `bands` takes the measure's parameter first."""

    # For the `smooth` solver: the false-positive rates that decide the measure on a curve.
    bands: Callable[[Measure, Curve, float, float], top.SmoothBands] = _bands_at_cut
    # For the surrogate solvers, where there is one: a convex bound on the loss,
    convex: Callable[[float], top.RankedObjective] | None = None
    # and about what share of the negatives it looks at, given the share of rows that are positive.
    depth: Callable[[float, float], float] = lambda _, positive_share: positive_share
    # For boosting: the share of the negatives, from the top, to pair with the positives, given each class's
    # weight. A measure of one cut gains from a band as heavy as the positives: narrower ones overfit.
    paired: Callable[[float, float, float], float] = lambda _, positives, negatives: positives / negatives
    # A tighter bound than `convex`, suited to a rough fit's curve. The solvers prefer it where there is one.
    ramp: Callable[[float, Curve], top.RampPrecisionAtK] | None = None
    # What the name "structural" selects, where that is not `convex`.
    structural: Callable[[float], top.RankedObjective] | None = None


_BY_AIM = {
    Aim.ALL_PAIRS: Objectives(_bands_up_to_fpr, depth=lambda *_: 1.0, paired=lambda *_: 1.0),
    Aim.UP_TO_FPR: Objectives(_bands_up_to_fpr, top.PartialAUC, lambda rate, _: rate, lambda rate, *_: rate),
    Aim.AT_FPR: Objectives(
        convex=lambda rate: top.PartialAUC(_around(rate)),
        depth=lambda rate, _: _around(rate),
        paired=lambda rate, positives, negatives: max(positives / negatives, 2 * rate),
    ),
    Aim.TOP_ROWS: Objectives(
        convex=top.AveragePrecisionAtK,
        depth=min,
        paired=lambda k, positives, negatives: (
            max(positives, top.list_length(k, positives + negatives, whole=False)) / negatives
        ),
        ramp=top.RampPrecisionAtK.beating_zero,
        structural=lambda k: top.Centred(top.StructuralPrecisionAtK(k)),
    ),
    Aim.BREAK_EVEN: Objectives(convex=lambda _: top.PRBEP()),
    Aim.F_BETA: Objectives(convex=top.FBeta),
    Aim.AVERAGE_PRECISION: Objectives(_bands_by_precision),
    Aim.CUT_NEAR_TOP: Objectives(),
    Aim.CUT_ANYWHERE: Objectives(depth=lambda *_: 1.0, paired=lambda *_: 1.0),
}


def objectives_for(measure: Measure) -> Objectives:
    return _BY_AIM[measure.definition.aim]


def top_weights(scores: Array, y: Array, weight: Array, max_fpr: float, rest: float = 0.0) -> Array:
    """Weights that turn a pairwise objective into a surrogate for partial AUC.

    The top `max_fpr` of the negatives hold 1 − `rest` of their class's weight, with ties sharing
    theirs, and `rest` is spread over all negatives. The weights change only when scores cross, so the
    pairwise gradient and Hessian under them are the true ones. The hinge with no rest is `PartialAUC`.
    """
    negative = np.flatnonzero(~y & (weight > 0))
    distinct, group = np.unique(-scores[negative], return_inverse=True)
    ranked = top.Ranked(-distinct, np.bincount(group, weight[negative]))
    result = weight.copy()
    result[negative] *= rest + (1 - rest) / max_fpr * ranked.top(max_fpr * ranked.mass.sum())[group]
    return result


# Each loss's second derivative where all scores are equal. The square and hinge losses are left
# out: with trees they can fall 0.01 or more short of log loss.
CURVATURES = {"logistic": 0.25, "exponential": 1.0}
RANKING_LOSSES = (*CURVATURES, "focused")
RIDGE = 0.05
_REST = 0.6  # The weight left to all negatives. With little, long steps chase whichever rows are on top.
_FEWEST_NEGATIVES = 50  # Fewer at the top would take turns to be pushed down, one tree each.
_FOCUS_REST, _FOCUS_SLOPE, _NARROWEST_FOCUS, _WIDEST_FOCUS = 0.05, 1.5, 0.1, 0.5
_SCORE_BINS = 1024

# From scores, labels and weights to each row's gradient and Hessian.
Derivatives = Callable[[Array, Array, Array], tuple[Array, Array]]


def aimed_at(measure: Measure, positive_share: float) -> Derivatives | None:
    """What trees train on for the measure, or None where that would differ little from log loss."""
    if measure.needs_threshold:
        return partial(derivatives, measure) if measure.definition.aim is Aim.F_BETA else None
    share = _focus_share(measure, positive_share)
    return Focused(share) if share <= _WIDEST_FOCUS else None


def with_flips(flips: Flips, objective: Derivatives | None) -> Derivatives:
    """Log loss with the flips in it, and the focus of an objective that has one."""
    loss = flips.cautious_derivatives
    return replace(objective, loss=loss) if isinstance(objective, Focused) else loss


def log_loss(scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
    probability = sigmoid(scores)
    return weight * (probability - y), weight * probability * (1 - probability)


def derivatives(
    measure: Measure, scores: Array, y: Array, weight: Array, *, loss: str = "logistic", ridge: float = RIDGE
) -> tuple[Array, Array]:
    """Each row's gradient and Hessian, for rows of both classes. `loss` and `ridge` are for rankings.

    Those minimise c·(pairwise loss / φ″(0) + ridge · ((N − P) / n)² · the scores' variance). c = PN / 2n
    gives the Hessian the same sum at the start as log loss has, so that a booster's usual settings keep
    their meaning.
    """
    if measure.needs_threshold:
        return _with_costs(measure, scores, y, weight)
    total, positives = weight.sum(), weight[y].sum()
    if loss == "focused":
        return Focused(_focus_share(measure, positives / total))(scores, y, weight)
    scale = positives * (total - positives) / (2 * total)
    share = objectives_for(measure).paired(measure.value or 0, positives, weight[~y].sum())
    share = max(share, _FEWEST_NEGATIVES / np.count_nonzero(weight[~y]))
    paired = weight if share >= 1 else top_weights(scores, y, weight, share, _REST)
    objective = cast(PairwiseObjective, pairwise_objective(loss))
    gradient = objective(scores, y, paired)[1]
    hessian = np.maximum(objective.hessian_diagonal(scores, y, paired), 0)
    mass, ridge = weight / total, ridge * (1 - 2 * positives / total) ** 2
    return (
        scale * (gradient / CURVATURES[loss] + 2 * ridge * mass * (scores - mass @ scores)),
        scale * (hessian / CURVATURES[loss] + 2 * ridge * mass * (1 - mass)),
    )


def _with_costs(measure: Measure, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
    """The derivatives of log loss, with class costs that make `scores > 0` the measure's best rule.

    F_β ≥ v exactly when (1 + β² − v)·TP − v·FP ≥ vβ²P. The costs are those at the v reached so far.
    """
    if measure.definition.aim is Aim.F_BETA:
        beta2, positives, flagged = (measure.value or 1) ** 2, weight[y].sum(), scores > 0
        now = weight[flagged & y].sum() / (beta2 * positives + weight[flagged].sum())
        flagging_all = positives / (beta2 * positives + weight.sum())
        threshold = max(now, flagging_all)  # v / (1 + β²)
        weight = weight * 2 * np.where(y, 1 - threshold, threshold)
    return log_loss(scores, y, weight)


@dataclass(frozen=True)
class Focused:
    """The derivatives of a likelihood, each row's times a factor that rises with its score.

    The factor does not depend on the label, so the best scores are still the log odds.
    """

    share: float  # A row matters little if its log odds lie below this top share of the negatives.
    loss: Derivatives = log_loss

    def __call__(self, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
        gradient, hessian = self.loss(scores, y, weight)
        negative, lowest = weight * ~y, scores.min()
        width = max(scores.max() - lowest, 1e-9) / _SCORE_BINS
        below = np.bincount(((scores - lowest) / width).astype(np.intp), negative).cumsum()
        cut = lowest + width * np.searchsorted(below, (1 - self.share) * below[-1])
        factor = _FOCUS_REST + sigmoid(_FOCUS_SLOPE * (scores - cut))
        factor *= hessian.sum() / max(hessian @ factor, 1e-300)
        return gradient * factor, hessian * factor


def _focus_share(measure: Measure, positive_share: float) -> float:
    """The share of the negatives in focus. It is wider than the measure's, so as not to fit a few rows."""
    depth = objectives_for(measure).depth(measure.value or 0, positive_share)
    return min(max(2 * depth, _NARROWEST_FOCUS), 1.0)
