"""Keeping the threshold out of a crowd of identical rows.

Each fold's model gives such rows a slightly different score, so a cut of held-out scores can pass
among them. The saved model gives them one score, and would flag all of them or none.
"""

from dataclasses import replace

import numpy as np

from metricfit._selection.diagnostics import fingerprints
from metricfit._selection.search import ModelSearch, Outcome
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._thresholds import Rule, choose_threshold
from metricfit.noise._corrected import corrected_curve

_CROWD = 20
# How far the flagged share may move, as a part of itself, before the threshold is set again.
_TOLERANCE = 0.1
_FLAG_NONE = Rule("cost", (1.0, 0.0))


def allow_for_ties(
    contest: ModelSearch, outcome: Outcome, rule: Rule, rates: tuple[float, float], notes: list[str]
) -> tuple[Outcome, Rule]:
    """The scores to set the threshold on, and a rule that flags the share that the saved model will.

    The scores behind the reported figures stay as they are, so no row is judged by its own label.
    """
    tied = _as_saved(contest, outcome) if contest.plan.refit else outcome.scores
    if tied is outcome.scores:
        return outcome, rule
    y, weight = contest.judge.y, contest.judge.weight

    def cut(scores: Array, notes: list[str] | None = None) -> float:
        return choose_threshold(rule, corrected_curve(Curve.of(y, scores, weight), rates), notes)

    threshold = cut(outcome.scores)
    promised, given = (np.average(scores > threshold, weights=weight) for scores in (outcome.scores, tied))
    if abs(given - promised) <= _TOLERANCE * min(promised, 1 - promised):
        return outcome, rule
    share = float(np.average(tied > cut(tied, notes), weights=weight))
    return replace(outcome, scores=tied), Rule("top", share) if share else _FLAG_NONE


def _as_saved(contest: ModelSearch, outcome: Outcome) -> Array:
    """The held-out scores, with each crowd's replaced by the one that the saved model gives it."""
    rows, held = contest.material.data.rows, contest.held
    _, first, kind, sizes = np.unique(
        fingerprints(rows)[held], return_index=True, return_inverse=True, return_counts=True
    )
    crowds = sizes >= _CROWD
    if not crowds.any():
        return outcome.scores
    saved = np.zeros(len(sizes))
    saved[crowds] = outcome.blend.score(rows[held[first[crowds]]])
    return np.where(crowds[kind], saved[kind], outcome.scores)
