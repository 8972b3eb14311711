"""Comparing held-out scores by the user's measure, and choosing each candidate's setting and share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metricfit._objectives.boosting import Flips, log_loss, log_losses
from metricfit._runtime import in_order
from metricfit._types import Array
from metricfit.metrics._budget import Cases
from metricfit.metrics._curve import Curve, Outcomes
from metricfit.metrics._kernels import auc_and_average_precision
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._thresholds import choose_threshold, default_rule
from metricfit.metrics._tie_groups import ratio
from metricfit.noise._corrected import soft_curve

_STEADY = AUC, Measure("ap")
_DRAWS = 16
# Training goes on while a step closes this share of what is left, and leads by so many standard errors.
_WORTHWHILE, _CLEAR = 0.025, 2.0

# How firmly the blend's shares are held to their prior: one over the variance of a share.
_PRIOR_PRECISION = 20.0
# A smaller share is not worth fitting, saving and scoring.
_SMALLEST_SHARE = 0.05
# Standard errors by which a rival must beat the stacked blend in the user's measure. Corrected for flips,
# that measure is so noisy that one of many rivals would often pass the usual mark by luck.
_CONVINCING, _CONVINCING_WITH_FLIPS = 1.5, 3.0
_HOPELESS = 3.0
_MANY_SPLITS = 20_000  # A blend with fewer is quick to score as it is.


@dataclass(frozen=True)
class Criterion:
    """Labels, and the measure to hold scores to. With `flips`, it aims at the true labels."""

    measure: Measure
    y: Array
    weight: Array | None
    flips: Flips | None = None
    truth: Array | None = None  # Unbiased labels, which go with the flips.
    # With --per or --unit: the rows' slots, and the measure with any count as it was given.
    slots: Array | None = None
    per_period: Measure | None = None

    def __getitem__(self, index: Array) -> "Criterion":
        parts = {name: getattr(self, name) for name in ("y", "weight", "flips", "truth", "slots")}
        return replace(self, **{name: part[index] for name, part in parts.items() if part is not None})

    @property
    def able(self) -> bool:
        """Whether its rows have both classes."""
        return bool(self.y.any() and not self.y.all())

    def value(self, scores: Array) -> float:
        """The measure, at its best threshold if it needs one."""
        return float(self._figures(scores, self._weights, steadied=False)[0])

    def steadied(self, scores: Array) -> float:
        """The measure plus AUC and average precision, which decide where it is noisy or saturated."""
        return float(self._for_comparing._figures(scores, self._weights, steadied=True)[0])

    @property
    def _for_comparing(self) -> "Criterion":
        return replace(self, measure=self.measure.for_comparing)

    @property
    def _weights(self) -> Array:
        return np.ones((1, len(self.y))) if self.weight is None else self.weight[None]

    def _figures(self, scores: Array, weights: Array, *, steadied: bool) -> Array:
        """The value, or the steadied one, under each line of `weights`. The first are the rows' own."""
        wanted = [self.measure, *_STEADY] if steadied else [self.measure]
        figures = np.zeros(len(weights))
        if self.truth is None and (steadied or self.measure in _STEADY):
            quick = auc_and_average_precision(self.y, scores, weights)
            # If anything is not finite, the curve says what is wrong.
            if np.isfinite(quick).all() and np.isfinite(scores).all():
                figures = np.array([wanted.count(measure) for measure in _STEADY]) @ quick
                wanted = [measure for measure in wanted if measure not in _STEADY]
        if self.per_period and self.measure.top and self.slots is not None:
            measure, wanted = replace(self.per_period, kind=self.measure.kind), wanted[1:]
            cases = Cases.of(Outcomes(self.y, scores, weights[0], slots=self.slots))
            factors = ratio(weights, weights[0])[:, cases.row]
            figures += [replace(cases, weight=cases.weight * factor).value(measure) for factor in factors]
        for k, weight in enumerate(weights if wanted else ()):
            curve = (replace(self, weight=weight) if k else self).curve(scores)
            figures[k] += sum(_at_best_cut(measure, curve) for measure in wanted)
        return figures

    def validation_metric(self, scores: Array) -> float:
        """What a candidate's setting, such as its number of rounds, is chosen by."""
        return self.steadied(scores)

    def still_gains(self, scores: Array) -> bool:
        """Whether the last setting closed a good part of what was left, and clearly leads the first.

        One checkpoint's gain is lost in the noise of a measure at the top of the list, so AUC stands in.
        """
        by_auc = replace(self, measure=AUC)
        before, last = by_auc.steadied(scores[-2]), by_auc.steadied(scores[-1])
        large = last - before > _WORTHWHILE * (1 + len(_STEADY) - before)
        return large and by_auc.paired_z(scores[-1], scores[0], steadied=True) > _CLEAR

    def paired_z(self, first: Array, second: Array, *, steadied: bool = False) -> float:
        """By how many standard errors the first scores beat the second, from a paired Bayesian bootstrap."""
        if np.array_equal(first, second):
            return 0.0
        drawn = np.random.default_rng(0).standard_exponential((_DRAWS, len(self.y)))
        weights = np.vstack([self._weights, drawn * self._weights])
        ahead, behind = (
            self._for_comparing._figures(scores, weights, steadied=steadied) for scores in (first, second)
        )
        gap, gaps = float(ahead[0] - behind[0]), (ahead - behind)[1:]
        # A gap that rests on one or two rows can look the same in every draw.
        floor = 0.1 / min(np.count_nonzero(self.y), np.count_nonzero(~self.y))
        return gap / max(float(np.std(gaps, ddof=1)), floor)

    def curve(self, scores: Array) -> Curve:
        true = None if self.truth is None else soft_curve(self.truth, scores, self.weight)
        if true and min(true.positives, true.negatives) > 0:
            return true
        return Curve.of(self.y, scores, self.weight)

    def losses(self, log_odds: Array) -> Array:
        """Each label's negative log-likelihood."""
        if self.flips:
            return self.flips.loss(log_odds, self.y)
        return log_losses(self.y, log_odds)


class LogLossCriterion(Criterion):
    """Chooses settings by log loss, a steady judge under wrong labels. The scores must be log-odds."""

    def validation_metric(self, scores: Array) -> float:
        return -float(np.average(self.losses(scores), weights=self.weight))


def _at_best_cut(measure: Measure, curve: Curve) -> float:
    """The measure at its best threshold. A corrected one is not clipped, or the best scores would all tie."""
    cut = choose_threshold(default_rule(measure), curve) if measure.needs_threshold else 0.0
    return value(measure, curve, cut, clipped=curve.self_pairs is None)


@dataclass(frozen=True)
class Choice:
    """A setting and a share of the blend for each candidate."""

    settings: list[int]
    shares: Array


class HeldOutScores:
    """Every candidate's held-out scores, shaped (settings, rows). They are blended once standardised."""

    def __init__(self, scores: Sequence[Array], prior: Array) -> None:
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
        """Choose each candidate's setting and share, by the given rows alone."""
        criterion = criterion[rows]
        if not criterion.able:
            return Choice([len(scores) // 2 for scores in self.scores], self.prior)
        settings = [_best_setting(scores[:, rows], criterion) for scores in self.scores]
        if len(settings) == 1:
            return Choice(settings, self.prior)
        scores = self.picked(settings, rows)
        return Choice(
            settings, _challenged(_pruned(_stacked(scores, criterion, self.prior)), scores, criterion)
        )

    def smaller(
        self, choice: Choice, splits: Sequence[Sequence[int]], criterion: Criterion, rows: Array
    ) -> Choice:
        """The smallest blend that has at most half the splits, and is no worse on the rows; or else this one.

        Its largest model, or all its trees, may stop at an earlier setting. The largest may also go.
        """

        def sizes(blend: Choice) -> Array:
            each = zip(splits, blend.settings, blend.shares)
            return np.array([own[min(at, len(own) - 1)] if own and share else 0 for own, at, share in each])

        def value(blend: Choice) -> float:
            return criterion[rows].validation_metric(self.blended(blend)[rows])

        if (whole := sizes(choice)).sum() < _MANY_SPLITS or not criterion[rows].able:
            return choice
        largest = np.arange(len(whole)) == whole.argmax()
        rivals = [
            replace(choice, settings=(choice.settings - back * which).clip(min=0).tolist())
            for back in range(1, 5)
            for which in (largest, whole > 0)
        ]
        if (others := choice.shares * ~largest).any():
            rivals.append(replace(choice, shares=others / others.sum()))
        small = sorted((r for r in rivals if 2 * sizes(r).sum() <= whole.sum()), key=lambda r: sizes(r).sum())
        needed = value(choice)
        return next((rival for rival in small if value(rival) >= needed), choice)

    def hopeless(self, criterion: Criterion, rows: Array) -> list[bool]:
        """Which candidates add nothing to the blend, and fall far behind it."""
        choice, criterion = self.choose(criterion, rows), criterion[rows]
        if not criterion.able:
            return [False] * len(self.scores)
        scores = self.picked(choice.settings, rows)
        blended = choice.shares @ scores
        return [
            not share and criterion.paired_z(blended, alone, steadied=True) > _HOPELESS
            for share, alone in zip(choice.shares, scores)
        ]

    def cross_fitted_scores(self, criterion: Criterion, rows: Array, part: Array, final: Array) -> Array:
        """Each row's score under a choice made without its part, moved by rank to the scale of `final`."""
        if len(self.scores) == 1 and len(self.scores[0]) == 1:
            return final
        scale, cross_fitted = np.sort(final), np.empty(len(final))

        def fill(k: int) -> None:
            blended = self.blended(self.choose(criterion, rows[part[rows] != k]))
            ordered, inside = np.sort(blended), blended[part == k]
            ranks = (ordered.searchsorted(inside) + ordered.searchsorted(inside, "right")) // 2
            cross_fitted[part == k] = scale[ranks]

        list(in_order(fill, np.unique(part)))
        return cross_fitted


def _best_setting(scores: Array, criterion: Criterion) -> int:
    """The best of a candidate's settings. They come in order, so each is averaged with its neighbours."""
    if len(scores) == 1:
        return 0
    values = np.pad(list(in_order(criterion.validation_metric, scores)), 1, mode="edge")
    return int(np.convolve(values, [1, 2, 1], mode="valid").argmax())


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
    ridge = np.diag([0.01] * count + [1e-6])

    def cost(w: Array, penalty: Array) -> float:
        return float(weight @ criterion.losses(w @ X) + w @ penalty @ w / 2)

    w = np.append(prior, np.log(y.mean() / (1 - y.mean())))
    for _ in range(25):
        penalty = _PRIOR_PRECISION / max(w[:-1].sum(), 1) ** 2 * away.T @ away + ridge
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
    if criterion.measure == AUC and not criterion.flips:  # The likelihood judges that better.
        return shares
    alone = np.eye(len(shares))
    best = max([shares, *alone, *(shares + alone) / 2], key=lambda rival: criterion.value(rival @ scores))
    needed = _CONVINCING_WITH_FLIPS if criterion.flips else _CONVINCING
    return _pruned(best) if criterion.paired_z(best @ scores, shares @ scores) > needed else shares
