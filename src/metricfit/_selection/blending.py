"""Choosing each candidate's setting and its share of the blend, without flattering the report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metricfit._selection.criterion import Criterion
from metricfit._types import Array

# How firmly the blend's shares are held to their prior: one over the variance of a share.
_PULL = 20.0
# A smaller share is not worth fitting, saving and scoring.
_SMALLEST_SHARE = 0.05
# Standard errors by which a rival must beat the stacked blend in the user's measure.
_CONVINCING = 1.5
_HOPELESS = 3.0


@dataclass(frozen=True)
class Choice:
    settings: list[int]
    shares: Array


class HeldOutScores:
    """Every candidate's held-out scores, shaped (settings, rows), standardised without labels."""

    def __init__(self, scores: Sequence[Array], prior: Array) -> None:
        self.means = [s.mean(axis=1) for s in scores]
        self.spreads = [np.where((sd := s.std(axis=1)) > 1e-12, sd, 1.0) for s in scores]
        self.scores = [(s - m[:, None]) / sd[:, None] for s, m, sd in zip(scores, self.means, self.spreads)]
        self.prior = prior / prior.sum()

    def picked(self, settings: Sequence[int], rows: Array | slice = slice(None)) -> Array:
        return np.array([scores[setting, rows] for scores, setting in zip(self.scores, settings)])

    def blended(self, choice: Choice) -> Array:
        return np.einsum("c,ci->i", choice.shares, self.picked(choice.settings))

    def choose(self, judge: Criterion, rows: Array) -> Choice:
        """Choose by the given rows alone."""
        judge = judge[rows]
        if not judge.able:
            return Choice([len(scores) // 2 for scores in self.scores], self.prior)
        settings = [_best_setting(scores[:, rows], judge) for scores in self.scores]
        if len(settings) == 1:
            return Choice(settings, self.prior)
        scores = self.picked(settings, rows)
        return Choice(settings, _challenged(_pruned(_stacked(scores, judge, self.prior)), scores, judge))

    def hopeless(self, judge: Criterion, rows: Array) -> list[bool]:
        """Which candidates add nothing to the blend, and fall far behind it."""
        choice, judge = self.choose(judge, rows), judge[rows]
        scores = self.picked(choice.settings, rows)
        return [
            judge.able and not share and judge.lead(choice.shares @ scores, own, steadied=True) > _HOPELESS
            for share, own in zip(choice.shares, scores)
        ]

    def cross_fitted(self, judge: Criterion, rows: Array, part: Array, final: Array) -> Array:
        """Each row's score under a choice made without its part, moved by rank to the scale of `final`."""
        if len(self.scores) == 1 and len(self.scores[0]) == 1:
            return final
        scale, honest = np.sort(final), np.empty(len(final))
        for k in np.unique(part):
            blended = self.blended(self.choose(judge, rows[part[rows] != k]))
            ordered, own = np.sort(blended), blended[part == k]
            honest[part == k] = scale[(ordered.searchsorted(own) + ordered.searchsorted(own, "right")) // 2]
        return honest


def _best_setting(scores: Array, judge: Criterion) -> int:
    """Settings come in order, so each borrows strength from its neighbours."""
    if len(scores) == 1:
        return 0
    merit = np.pad([judge.steadied(one) for one in scores], 1, mode="edge")
    return int(np.convolve(merit, [1, 2, 1], mode="valid").argmax())


def _stacked(scores: Array, judge: Criterion, prior: Array) -> Array:
    """Shares from a non-negative logistic regression on the scores, drawn towards the prior shares.

    The likelihood uses every row, so it is far steadier than a measure at the top of the list.
    """
    count, y = len(scores), judge.y
    X = np.vstack([scores, np.ones(len(y))])
    # Weights that only undo sampling would hide how many rows of the rarer class there are.
    weight = np.ones(len(y)) if judge.weight is None else judge.weight
    weight = weight / (np.bincount(y, weight) / np.bincount(y))[y.view(np.uint8)]
    away = np.hstack([np.eye(count) - prior[:, None], np.zeros((count, 1))])

    def cost(w: Array, penalty: Array) -> float:
        log_odds = w @ X
        return float(weight @ (np.logaddexp(0, log_odds) - y * log_odds) + w @ penalty @ w / 2)

    w = np.append(prior, np.log(y.mean() / (1 - y.mean())))
    for _ in range(25):
        penalty = _PULL / max(w[:-1].sum(), 1) ** 2 * away.T @ away + np.diag([0.01] * count + [1e-6])
        chance = 0.5 + 0.5 * np.tanh(w @ X / 2)
        gradient = X @ (weight * (chance - y)) + penalty @ w
        step = _bounded_step(w, gradient, (X * (weight * chance * (1 - chance))) @ X.T + penalty)
        if -gradient @ step < 0.01:
            break
        before = cost(w, penalty)
        while cost(w + step, penalty) > before and np.abs(step).max() > 1e-6:
            step /= 2
        w = w + step
    shares = w[:-1] + 0.01 * prior
    return shares / shares.sum()


def _bounded_step(w: Array, gradient: Array, hessian: Array) -> Array:
    """Newton's step, keeping every weight but the intercept at 0 or above, by an active set."""
    free = np.ones(len(w), bool)
    while True:
        step = np.where(free, 0.0, -w)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], -(gradient + hessian @ step)[free])
        if (w + step)[:-1].min() >= 0:
            return step
        free[(w + step)[:-1].argmin()] = False


def _pruned(shares: Array) -> Array:
    shares = np.where(shares < _SMALLEST_SHARE, 0.0, shares)
    return shares / shares.sum()


def _challenged(shares: Array, scores: Array, judge: Criterion) -> Array:
    """Move to one candidate, or half way to it, where the user's measure clearly prefers that."""
    alone = np.eye(len(shares))
    best = max([shares, *alone, *(shares + alone) / 2], key=lambda rival: judge.value(rival @ scores))
    return _pruned(best) if judge.lead(best @ scores, shares @ scores) > _CONVINCING else shares
