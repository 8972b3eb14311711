"""The figures that `fit` reports, from held-out scores that no choice was made on."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._results import Estimates
from metricfit._selection.estimates import estimates
from metricfit._selection.search import NO_NOISE, ModelSearch
from metricfit._selection.thresholds import Threshold
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import delong, design_effect
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._thresholds import choose_threshold
from metricfit.noise._corrected import corrected_curve
from metricfit.noise._rates import Rates

# Cross-validation scores models trained on fewer rows than the saved one, and on each other's test
# rows, so its plain intervals are too narrow. Without any signal the second cause doubles the variance.
_WIDENING, _WIDENING_WITHOUT_SIGNAL = 1.25, 1.45


@dataclass(frozen=True)
class Figures:
    estimates: Estimates
    curve: Curve  # The scores that they come from.
    corrected: Curve | None


def estimate_figures(
    search: ModelSearch, honest: Array, threshold: Threshold, asked: Measure, rates: Rates | None
) -> Figures:
    """`asked` is the measure as the user wrote it."""
    y, weight, training = search.criterion.y, search.criterion.weight, search.training
    applied = rates.applied if rates else NO_NOISE
    ranked = Curve.of(y, honest, weight)
    decided, cut = ranked, threshold.value
    if search.needs_cross_fitting:
        decided, cut = Curve.of(y, _margins(search, honest, threshold, applied), weight), 0.0
    widen = _widening(ranked) if search.validation.refit else 1.0
    if training.data.group is not None:
        widen *= design_effect(y, honest, weight, training.data.group[search.tested])
    measures = {asked.key: training.measure, AUC.key: AUC}
    found = estimates(measures, decided, cut, rates, ranked, seed=training.seed, widen=widen)
    return Figures(found, ranked, corrected_curve(ranked, applied) if any(applied) else None)


def _widening(curve: Curve) -> float:
    """By how much to widen an interval from cross-validation: most where AUC is near chance."""
    auc = value(AUC, curve)
    nearness = np.exp(-((auc - 0.5) ** 2) / max(32 * delong(curve, auc)[0], 1e-12))
    return float(_WIDENING + (_WIDENING_WITHOUT_SIGNAL - _WIDENING) * nearness)


def _margins(search: ModelSearch, scores: Array, threshold: Threshold, rates: tuple[float, float]) -> Array:
    """Each score less a threshold that was set without the row's part, so that it flatters nothing."""
    margins, parts = scores - threshold.value, search.parts
    for part in np.unique(parts):
        others = np.flatnonzero(parts != part)
        criterion = replace(search.criterion, rates=rates)[others]
        if criterion.able:
            cut = choose_threshold(threshold.rule, criterion.curve(scores[others]))
            margins[parts == part] = scores[parts == part] - cut
    return margins
