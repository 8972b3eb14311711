"""Setting the saved model's threshold and probabilities from held-out scores.

Each fold's model gives identical rows a slightly different score, so a cut of held-out scores can pass
among them. The saved model gives them one score, and would flag all of them or none.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.rows import Rows, fingerprints
from metricfit._findings import Finding
from metricfit._fit.search import ModelSearch, Selection
from metricfit._types import Array
from metricfit.metrics._calibration import Calibration, calibrate_curve
from metricfit.metrics._curve import Curve
from metricfit.metrics._thresholds import Rule, choose_threshold, threshold_findings
from metricfit.noise._corrected import corrected_curve
from metricfit.noise._rates import NO_NOISE, Rates
from metricfit.noise._verified import Verified

_CROWD = 20
# How far the flagged share may move, as a part of itself, before the threshold is set again.
_TOLERANCE = 0.1
_TOP = 0.05
_FLAG_NONE = Rule("cost", (1.0, 0.0))

Scoring = Callable[[Rows], Array]


@dataclass(frozen=True)
class Threshold:
    value: float
    rule: Rule  # One that flags the share that the saved model will: the user's, unless ties got in its way.
    findings: list[Finding]
    moved_by_ties: bool
    cuts: Curve  # The held-out scores by true class, with the saved model's ties.


def calibration_of(search: ModelSearch, selection: Selection, rates: Rates | None) -> Calibration:
    labels, scores = search.labels, selection.scores
    return calibrate_curve(*_with_flips(selection.curve(labels, scores), labels, scores, rates))


def set_threshold(
    search: ModelSearch, selection: Selection, score: Scoring, rule: Rule, text: str, rates: Rates | None
) -> Threshold:
    """`selection` has the held-out scores of the saved model, and `rule` is the user's `text`, as a share."""
    labels, scores, met = search.labels, selection.scores, rule
    seen = selection.curve(labels, scores)
    curve, flips = _with_flips(seen, labels, scores, rates)
    true = corrected_curve(curve, flips)
    threshold = choose_threshold(rule, true)
    tied = _as_saved(search, scores, score) if search.validation.refit else scores
    promised, given = (np.average(some > threshold, weights=labels.weight) for some in (scores, tied))
    if not rule.is_fixed and abs(given - promised) > _TOLERANCE * min(promised, 1 - promised):
        seen = labels.given_curve(tied)
        curve, flips = _with_flips(seen, labels, tied, rates)
        true = corrected_curve(curve, flips)
        share = float(np.average(tied > choose_threshold(rule, true), weights=labels.weight))
        met = Rule("top", share) if share else _FLAG_NONE
        threshold = choose_threshold(met, true)
    findings = threshold_findings(rule, true, text)
    if rates and (curve is not seen or any(rates.applied)):
        findings += _on_correcting(seen, rule, rates, _outcome(curve, flips, rule), curve is not seen)
    if tied is not scores and met is rule:
        true = corrected_curve(*_with_flips(selection.curve(labels, tied), labels, tied, rates))
    return Threshold(threshold, met, findings, met is not rule, true)


def _with_flips(
    curve: Curve, labels: LabelledRows, scores: Array, rates: Rates | None
) -> tuple[Curve, tuple[float, float]]:
    """The curve, corrected by its verified rows if the rates go by those; and the flips left in it."""
    if labels.verified.all():
        return Curve.of(labels.y, scores, labels.weight), NO_NOISE
    if rates and rates.by_row and (verdicts := labels.verdicts(scores)) is not None:
        return Verified(verdicts, curve).true_curve, NO_NOISE
    return curve, rates.trusted if rates else NO_NOISE


def _outcome(curve: Curve, flips: tuple[float, float], rule: Rule) -> tuple[float, float]:
    """The mean probability at the top of the list, and the share that the rule flags."""
    mass = curve.pos + curve.neg
    top = slice(1 + int(np.searchsorted(np.cumsum(mass), _TOP * curve.total)))
    flagged = mass[: curve.cut(choose_threshold(rule, corrected_curve(curve, flips)))].sum() / curve.total
    return float(np.average(calibrate_curve(curve, flips)(curve.scores[top]), weights=mass[top])), flagged


def _on_correcting(
    seen: Curve, rule: Rule, rates: Rates, saved: tuple[float, float], corrected: bool
) -> list[Finding]:
    def change(before: tuple[float, float], after: tuple[float, float]) -> str:
        return (
            f"the mean probability of the top {_TOP:.0%} of rows from {before[0]:.2f} to {after[0]:.2f}, "
            f"and the share that the threshold flags from {before[1]:.1%} to {after[1]:.1%}."
        )

    if corrected or any(rates.trusted):
        message = f"Allowing for wrong labels took {change(_outcome(seen, NO_NOISE, rule), saved)}"
    else:
        tau_pos, tau_neg = rates
        real = change(saved, _outcome(seen, (tau_pos, tau_neg), rule))
        message = f"Were the unproven rates real, --noise {tau_pos:.3g},{tau_neg:.3g} would take {real}"
    return [Finding.info("noise-effect", message)]


def _as_saved(search: ModelSearch, scores: Array, score: Scoring) -> Array:
    """The held-out scores, with those of each crowd of identical rows replaced by the saved model's."""
    rows, tested = search.training.scored.rows, search.tested
    _, first, kind, sizes = np.unique(
        fingerprints(rows)[tested], return_index=True, return_inverse=True, return_counts=True
    )
    crowds = sizes >= _CROWD
    if not crowds.any():
        return scores
    saved = np.zeros(len(sizes))
    saved[crowds] = score(rows[tested[first[crowds]]])
    return np.where(crowds[kind], saved[kind], scores)
