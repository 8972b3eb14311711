"""Choosing each candidate's setting and its share of the blend, without flattering the report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metricfit._fit.trials import Criterion
from metricfit._objectives.boosting import log_loss
from metricfit._types import Array

# How firmly the blend's shares are held to their prior: one over the variance of a share.
_PULL = 20.0
# A smaller share is not worth fitting, saving and scoring.
_SMALLEST_SHARE = 0.05
# Standard errors by which a rival must beat the stacked blend in the user's measure. Corrected for flips,
# that measure is so noisy that one of many rivals would often pass the usual mark by luck.
_CONVINCING, _CONVINCING_WITH_FLIPS = 1.5, 3.0
_HOPELESS = 3.0
_EARNED = 2.0  # Standard errors by which parts that hold training rows must improve the blend.
_PROMISING = 0.5  # The same on the first split, for them to be tried on the others.


@dataclass(frozen=True)
class Choice:
    settings: list[int]
    shares: Array


class HeldOutScores:
    """Every candidate's held-out scores, shaped (settings, rows). They are blended once standardised."""

    def __init__(self, scores: Sequence[Array], prior: Array, holds_rows: Array | None = None) -> None:
        self._holds_rows = np.zeros(len(prior), bool) if holds_rows is None else holds_rows
        self.means = [s.mean(axis=1) for s in scores]
        self.spreads = [np.where((sd := s.std(axis=1)) > 1e-12, sd, 1.0) for s in scores]
        self.scores, self.prior = scores, prior / prior.sum()

    def picked(self, settings: Sequence[int], rows: Array | slice = slice(None)) -> Array:
        """Each candidate's standardised scores at one setting."""
        each = zip(self.scores, self.means, self.spreads, settings)
        return np.array([(scores[at, rows] - mean[at]) / spread[at] for scores, mean, spread, at in each])

    def blended(self, choice: Choice) -> Array:
        return np.einsum("c,ci->i", choice.shares, self.picked(choice.settings))

    def rescaling(self, choice: Choice, candidate: int) -> tuple[float, float]:
        """The factor and the shift that turn one candidate's own scores into its part of the blend."""
        setting = choice.settings[candidate]
        factor = choice.shares[candidate] / self.spreads[candidate][setting]
        return float(factor), float(-factor * self.means[candidate][setting])

    def choose(self, criterion: Criterion, rows: Array) -> Choice:
        """Choose by the given rows alone."""
        criterion = criterion[rows]
        if not criterion.able:
            prior = self.prior if self._holds_rows.all() else self.prior * ~self._holds_rows
            return Choice([len(scores) // 2 for scores in self.scores], prior / prior.sum())
        settings = [_best_setting(scores[:, rows], criterion) for scores in self.scores]
        if len(settings) == 1:
            return Choice(settings, self.prior)
        shares, without, lead = self._with_and_without_rows(self.picked(settings, rows), criterion)
        return Choice(settings, shares if lead > _EARNED else without)

    def _with_and_without_rows(self, scores: Array, criterion: Criterion) -> tuple[Array, Array, float]:
        """The best shares, the best for parts that hold no training rows, and the lead of the first."""
        shares, plain = _shares(scores, criterion, self.prior), ~self._holds_rows
        if not (shares[~plain].any() and plain.any()):
            return shares, shares, 0.0
        without = np.zeros(len(shares))
        without[plain] = _shares(scores[plain], criterion, self.prior[plain] / self.prior[plain].sum())
        return shares, without, criterion.lead(shares @ scores, without @ scores, steadied=True)

    def hopeless(self, criterion: Criterion, rows: Array) -> list[bool]:
        """Which candidates add nothing to the blend, and fall far behind it.

        One that holds training rows must earn its share, so it goes unless it shows some promise of that.
        """
        choice, criterion = self.choose(criterion, rows), criterion[rows]
        if not criterion.able:
            return [False] * len(self.scores)
        scores = self.picked(choice.settings, rows)
        holds, blended = self._holds_rows, choice.shares @ scores
        mixed = holds.any() and not holds.all()
        vain = mixed and self._with_and_without_rows(scores, criterion)[2] < _PROMISING
        return [
            not share and (bool(vain and holding) or criterion.lead(blended, own, steadied=True) > _HOPELESS)
            for share, own, holding in zip(choice.shares, scores, holds)
        ]

    def cross_fitted(self, criterion: Criterion, rows: Array, part: Array, final: Array) -> Array:
        """Each row's score under a choice made without its part, moved by rank to the scale of `final`."""
        if len(self.scores) == 1 and len(self.scores[0]) == 1:
            return final
        scale, honest = np.sort(final), np.empty(len(final))
        for k in np.unique(part):
            blended = self.blended(self.choose(criterion, rows[part[rows] != k]))
            ordered, own = np.sort(blended), blended[part == k]
            honest[part == k] = scale[(ordered.searchsorted(own) + ordered.searchsorted(own, "right")) // 2]
        return honest


def _shares(scores: Array, criterion: Criterion, prior: Array) -> Array:
    return _challenged(_pruned(_stacked(scores, criterion, prior)), scores, criterion)


def _best_setting(scores: Array, criterion: Criterion) -> int:
    """Settings come in order, so each borrows strength from its neighbours."""
    if len(scores) == 1:
        return 0
    validation_metric = np.pad([criterion.validation_metric(one) for one in scores], 1, mode="edge")
    return int(np.convolve(validation_metric, [1, 2, 1], mode="valid").argmax())


def _stacked(scores: Array, criterion: Criterion, prior: Array) -> Array:
    """Shares from a non-negative logistic regression on the scores, drawn towards the prior shares.

    The likelihood uses every row, so it is far steadier than a measure at the top of the list.
    """
    count, y = len(scores), criterion.y
    X = np.vstack([scores, np.ones(len(y))])
    # Weights that only undo sampling would hide how many rows of the rarer class there are.
    weight = np.ones(len(y)) if criterion.weight is None else criterion.weight
    usual = np.bincount(y, weight) / np.bincount(y)
    weight = weight / (usual.min() if criterion.flips else usual[y.view(np.uint8)])
    derivatives = criterion.flips.derivatives if criterion.flips else log_loss
    away = np.hstack([np.eye(count) - prior[:, None], np.zeros((count, 1))])

    def cost(w: Array, penalty: Array) -> float:
        return float(weight @ criterion.losses(w @ X) + w @ penalty @ w / 2)

    w = np.append(prior, np.log(y.mean() / (1 - y.mean())))
    for _ in range(25):
        penalty = _PULL / max(w[:-1].sum(), 1) ** 2 * away.T @ away + np.diag([0.01] * count + [1e-6])
        slopes, curvatures = derivatives(w @ X, y, weight)
        gradient = X @ slopes + penalty @ w
        step = _bounded_step(w, gradient, (X * curvatures) @ X.T + penalty)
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


def _challenged(shares: Array, scores: Array, criterion: Criterion) -> Array:
    """Move to one candidate, or half way to it, where the user's measure clearly prefers that."""
    alone = np.eye(len(shares))
    best = max([shares, *alone, *(shares + alone) / 2], key=lambda rival: criterion.value(rival @ scores))
    needed = _CONVINCING_WITH_FLIPS if criterion.flips else _CONVINCING
    return _pruned(best) if criterion.lead(best @ scores, shares @ scores) > needed else shares
