"""For each aim that a measure can name, the objectives that train for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metricfit._objectives.ranked import RankedObjective, list_length
from metricfit._objectives.smooth import SmoothBands, smooth_partial_auc, smooth_recall_at_fpr
from metricfit._objectives.top import (
    PRBEP,
    AveragePrecisionAtK,
    Centred,
    FBeta,
    PartialAUC,
    RampPrecisionAtK,
    StructuralPrecisionAtK,
)
from metricfit.metrics._curve import Curve
from metricfit.metrics._definitions import Aim
from metricfit.metrics._measure import Measure
from metricfit.metrics._thresholds import choose_threshold, default_rule


def _bands_at_cut(measure: Measure, curve: Curve, least: float, temperature: float) -> SmoothBands:
    rate = curve.groups.fp[curve.cut(choose_threshold(default_rule(measure), curve))] / curve.negatives
    return smooth_recall_at_fpr(float(np.clip(rate, least, 1 - least)), temperature)


def _bands_up_to_fpr(measure: Measure, curve: Curve, least: float, temperature: float) -> SmoothBands:
    return smooth_partial_auc(max(measure.max_fpr or 1.0, least), temperature)


def _bands_by_precision(measure: Measure, curve: Curve, least: float, temperature: float) -> SmoothBands:
    # Raising recall r by δ at the rate f raises average precision by about r·δ·df / (share flagged)².
    recall, rate = curve.groups.tp / curve.positives, curve.groups.fp / curve.negatives
    edges = np.append(0, np.geomspace(least, 1, 8))
    middles = (edges[1:] + edges[:-1]) / 2
    hits = np.maximum(np.interp(middles, rate, recall), 1e-3)
    worth = hits * np.diff(edges) / (hits * curve.positives + middles * curve.negatives) ** 2
    return SmoothBands(tuple(edges), tuple(worth / worth.sum()), temperature)


def _around(rate: float) -> float:
    """The mean recall up to twice a false-positive rate is near the recall at it."""
    return min(max(2 * rate, 1e-4), 1.0)


@dataclass(frozen=True)
class Objectives:
    """The first argument of each function but `bands` is the measure's parameter."""

    # For the `smooth` solver: the false-positive rates that decide the measure on a curve.
    bands: Callable[[Measure, Curve, float, float], SmoothBands] = _bands_at_cut
    # For the surrogate solvers, where there is one: a convex bound on the loss,
    convex: Callable[[float], RankedObjective] | None = None
    # and about what share of the negatives it looks at, given the share of rows that are positive.
    depth: Callable[[float, float], float] = lambda _, positive_share: positive_share
    # For boosting: the share of the negatives, from the top, to pair with the positives, given each class's
    # weight. A measure of one cut gains from a band as heavy as the positives: narrower ones overfit.
    paired: Callable[[float, float, float], float] = lambda _, positives, negatives: positives / negatives
    # A tighter bound than `convex`, suited to a rough fit's curve. The solvers prefer it where there is one.
    ramp: Callable[[float, Curve], RampPrecisionAtK] | None = None
    # What the name "structural" selects, where that is not `convex`.
    structural: Callable[[float], RankedObjective] | None = None


_BY_AIM = {
    Aim.ALL_PAIRS: Objectives(_bands_up_to_fpr, depth=lambda *_: 1.0, paired=lambda *_: 1.0),
    Aim.UP_TO_FPR: Objectives(_bands_up_to_fpr, PartialAUC, lambda rate, _: rate, lambda rate, *_: rate),
    Aim.AT_FPR: Objectives(
        convex=lambda rate: PartialAUC(_around(rate)),
        depth=lambda rate, _: _around(rate),
        paired=lambda rate, positives, negatives: max(positives / negatives, 2 * rate),
    ),
    Aim.TOP_ROWS: Objectives(
        convex=AveragePrecisionAtK,
        depth=min,
        paired=lambda k, positives, negatives: (
            max(positives, list_length(k, positives + negatives, whole=False)) / negatives
        ),
        ramp=RampPrecisionAtK.beating_zero,
        structural=lambda k: Centred(StructuralPrecisionAtK(k)),
    ),
    Aim.BREAK_EVEN: Objectives(convex=lambda _: PRBEP()),
    Aim.F_BETA: Objectives(convex=FBeta),
    Aim.AVERAGE_PRECISION: Objectives(_bands_by_precision),
    Aim.CUT_NEAR_TOP: Objectives(),
    Aim.CUT_ANYWHERE: Objectives(depth=lambda *_: 1.0, paired=lambda *_: 1.0),
}


def objectives_for(measure: Measure) -> Objectives:
    return _BY_AIM[measure.definition.aim]
