"""Setting the saved model's threshold from held-out scores.

Each fold's model gives identical rows a slightly different score, so a cut of held-out scores can pass
among them. The saved model gives them one score, and would flag all of them or none.
"""

from dataclasses import dataclass

import numpy as np

from metricfit._features.rows import fingerprints
from metricfit._findings import Finding
from metricfit._model.scorers import Blend
from metricfit._selection.search import ModelSearch, Selection
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._thresholds import Rule, choose_threshold, threshold_findings
from metricfit.noise._corrected import corrected_curve

_CROWD = 20
# How far the flagged share may move, as a part of itself, before the threshold is set again.
_TOLERANCE = 0.1
_FLAG_NONE = Rule("cost", (1.0, 0.0))


@dataclass(frozen=True)
class Threshold:
    value: float
    rule: Rule  # One that flags the share that the saved model will: the user's, unless ties got in its way.
    curve: Curve  # The held-out scores that it was set on.
    findings: list[Finding]
    moved_by_ties: bool


def set_threshold(
    search: ModelSearch, selection: Selection, blend: Blend, rule: Rule, text: str, rates: tuple[float, float]
) -> Threshold:
    """`selection` has the held-out scores of `blend`, and `rule` is the user's `text`, as a share."""
    y, weight, scores, met = search.criterion.y, search.criterion.weight, selection.scores, rule
    curve = selection.unsampled.joined(y, scores) if selection.unsampled else Curve.of(y, scores, weight)
    true = corrected_curve(curve, rates)
    threshold = choose_threshold(rule, true)
    tied = _as_saved(search, scores, blend) if search.validation.refit else scores
    promised, given = (np.average(some > threshold, weights=weight) for some in (scores, tied))
    if abs(given - promised) > _TOLERANCE * min(promised, 1 - promised):
        curve = Curve.of(y, tied, weight)
        true = corrected_curve(curve, rates)
        share = float(np.average(tied > choose_threshold(rule, true), weights=weight))
        met = Rule("top", share) if share else _FLAG_NONE
        threshold = choose_threshold(met, true)
    return Threshold(threshold, met, curve, threshold_findings(rule, true, text), met is not rule)


def _as_saved(search: ModelSearch, scores: Array, blend: Blend) -> Array:
    """The held-out scores, with those of each crowd of identical rows replaced by the saved model's."""
    rows, tested = search.training.scored.rows, search.tested
    _, first, kind, sizes = np.unique(
        fingerprints(rows)[tested], return_index=True, return_inverse=True, return_counts=True
    )
    crowds = sizes >= _CROWD
    if not crowds.any():
        return scores
    saved = np.zeros(len(sizes))
    saved[crowds] = blend.score(rows[tested[first[crowds]]])
    return np.where(crowds[kind], saved[kind], scores)
