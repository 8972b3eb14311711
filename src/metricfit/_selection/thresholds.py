"""From held-out scores to the threshold, the probabilities and the figures that `fit` reports."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._selection.estimates import estimates
from metricfit._selection.search import PLAIN_FROM, ModelSearch, Outcome
from metricfit._types import Array
from metricfit.metrics._calibration import Calibration, calibrate_curve
from metricfit.metrics._curve import Curve, value
from metricfit.metrics._intervals import AUC, delong, design_effect
from metricfit.metrics._spec import Measure
from metricfit.metrics._thresholds import Rule, choose_threshold
from metricfit.noise._corrected import corrected_curve
from metricfit.noise._rates import Rates

# Cross-validation scores models trained on fewer rows than the saved one, and on each other's test
# rows, so its plain intervals are too narrow. Without any signal the second cause doubles the variance.
_WIDENING, _WIDENING_WITHOUT_SIGNAL = 1.25, 1.45


@dataclass
class Figures:
    threshold: float
    calibration: Calibration
    curve: Curve  # The scores that the figures come from.
    corrected: Curve | None
    summary: dict[str, Any]


def measure_up(
    contest: ModelSearch, outcome: Outcome, asked: Measure, rule: Rule, rates: Rates | None, notes: list[str]
) -> Figures:
    """`asked` is the measure as the user wrote it, and `rule` has any count turned into a share."""
    judge, material = contest.judge, contest.material
    applied = rates.applied if rates else (0.0, 0.0)
    own = Curve.of(judge.y, outcome.scores, judge.weight)
    threshold = choose_threshold(rule, corrected_curve(own, applied), notes)
    ranked = own if outcome.honest is outcome.scores else Curve.of(judge.y, outcome.honest, judge.weight)
    decided, cut = ranked, threshold
    if np.bincount(judge.y).min() < PLAIN_FROM:
        decided, cut = (
            Curve.of(judge.y, _margins(contest, outcome.honest, rule, applied, threshold), judge.weight),
            0.0,
        )

    widen = _widening(ranked) if contest.plan.refit else 1.0
    if material.data.group is not None:
        widen *= design_effect(judge.y, outcome.honest, judge.weight, material.data.group[contest.held])
    measures = {asked.key: material.measure, "auc": AUC}
    summary = estimates(measures, decided, cut, rates, ranked, seed=material.seed, widen=widen)
    corrected = corrected_curve(ranked, applied) if any(applied) else None
    return Figures(threshold, calibrate_curve(own, applied), ranked, corrected, summary)


def _widening(curve: Curve) -> float:
    """By how much to widen an interval from cross-validation: most where AUC is near chance."""
    auc = value(AUC, curve)
    nearness = np.exp(-((auc - 0.5) ** 2) / max(32 * delong(curve, auc)[0], 1e-12))
    return float(_WIDENING + (_WIDENING_WITHOUT_SIGNAL - _WIDENING) * nearness)


def _margins(
    contest: ModelSearch, scores: Array, rule: Rule, rates: tuple[float, float], fallback: float
) -> Array:
    """Each score less a threshold that was set without the row's part, so that it flatters nothing."""
    margins, parts = scores - fallback, contest.parts
    for part in np.unique(parts):
        others = np.flatnonzero(parts != part)
        judge = replace(contest.judge, rates=rates)[others]
        if judge.able:
            cut = choose_threshold(rule, judge.curve(scores[others]))
            margins[parts == part] = scores[parts == part] - cut
    return margins
