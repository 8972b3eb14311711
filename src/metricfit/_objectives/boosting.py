"""The gradient and diagonal Hessian that boosting uses for each measure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from metricfit._objectives.by_aim import objectives_for
from metricfit._objectives.flips import Flips, sigmoid
from metricfit._objectives.pairwise import SmoothPairwiseObjective, pairwise_objective
from metricfit._objectives.top_pairs import top_weights
from metricfit._types import Array
from metricfit.metrics._definitions import Aim
from metricfit.metrics._measure import Measure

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


def through(flips: Flips, objective: Derivatives | None) -> Derivatives:
    """Log loss with the flips in it, and the focus of an objective that has one."""
    loss = flips.cautious_derivatives
    return replace(objective, loss=loss) if isinstance(objective, Focused) else loss


def log_loss(scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
    probability = sigmoid(scores)
    return weight * (probability - y), weight * probability * (1 - probability)


def derivatives(
    measure: Measure, scores: Array, y: Array, weight: Array, *, loss: str = "logistic", ridge: float = RIDGE
) -> tuple[Array, Array]:
    """Each row's gradient and Hessian, for rows of both classes. `loss` and `ridge` are for rankings."""
    if measure.needs_threshold:
        return _deciding(measure, scores, y, weight)
    if loss == "focused":
        return Focused(_focus_share(measure, weight[y].sum() / weight.sum()))(scores, y, weight)
    return _ranking(measure, loss, ridge, scores, y, weight)


def _ranking(
    measure: Measure, loss: str, ridge: float, scores: Array, y: Array, weight: Array
) -> tuple[Array, Array]:
    """The derivatives of c·(pairwise loss / φ″(0) + ridge · ((N − P) / n)² · the scores' variance).

    c = PN / 2n gives the Hessian the same sum at the start as log loss has, so that a booster's
    usual settings keep their meaning.
    """
    total, positives = weight.sum(), weight[y].sum()
    scale = positives * (total - positives) / (2 * total)
    share = objectives_for(measure).paired(measure.value or 0, positives, weight[~y].sum())
    share = max(share, _FEWEST_NEGATIVES / np.count_nonzero(weight[~y]))
    paired = weight if share >= 1 else top_weights(scores, y, weight, share, _REST)
    objective = cast(SmoothPairwiseObjective, pairwise_objective(loss))
    gradient = objective(scores, y, paired)[1]
    hessian = np.maximum(objective.hessian_diagonal(scores, y, paired), 0)
    mass, ridge = weight / total, ridge * (1 - 2 * positives / total) ** 2
    return (
        scale * (gradient / CURVATURES[loss] + 2 * ridge * mass * (scores - mass @ scores)),
        scale * (hessian / CURVATURES[loss] + 2 * ridge * mass * (1 - mass)),
    )


def _deciding(measure: Measure, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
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

    share: float
    loss: Derivatives = log_loss

    def __call__(self, scores: Array, y: Array, weight: Array) -> tuple[Array, Array]:
        gradient, hessian = self.loss(scores, y, weight)
        factor = _focus(self.share, scores, y, weight)
        factor *= hessian.sum() / max(hessian @ factor, 1e-300)
        return gradient * factor, hessian * factor


def _focus(share: float, scores: Array, y: Array, weight: Array) -> Array:
    """How much each row matters: little if its log odds lie below the top `share` of the negatives."""
    negative, lowest = weight * ~y, scores.min()
    width = max(scores.max() - lowest, 1e-9) / _SCORE_BINS
    below = np.bincount(((scores - lowest) / width).astype(np.intp), negative).cumsum()
    cut = lowest + width * np.searchsorted(below, (1 - share) * below[-1])
    return _FOCUS_REST + sigmoid(_FOCUS_SLOPE * (scores - cut))


def _focus_share(measure: Measure, positive_share: float) -> float:
    """The share of the negatives in focus. It is wider than the measure's, so as not to fit a few rows."""
    depth = objectives_for(measure).depth(measure.value or 0, positive_share)
    return min(max(2 * depth, _NARROWEST_FOCUS), 1.0)
