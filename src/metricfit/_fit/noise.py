"""Settling, before the candidates train, what they should allow for."""

from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._findings import Finding
from metricfit._fit.search import ModelSearch
from metricfit._fit.splits import can_score_out_of_fold, plan_out_of_fold
from metricfit._fit.trials import LogLossCriterion
from metricfit._learners.family import Effort, Task
from metricfit._learners.registry import Families, RoughFits
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import LabelNoise, TrainingSet
from metricfit._model.predictor import Blend
from metricfit._objectives.boosting import sigmoid
from metricfit._runtime import OutOfTime, in_order, time_left, within
from metricfit._sampling import Split
from metricfit._solvers.logistic import fit_logistic
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC
from metricfit.noise._rates import Given, Rates, check_possible, rate_limits, settle_curve
from metricfit.noise._verified import VerifiedLabels

MOST_ROWS = 500_000  # These models gain little from more.


@dataclass(frozen=True)
class OutOfFold:
    models: dict[frozenset[int], Blend]  # By the folds that each was trained without.
    findings: list[Finding]

    @classmethod
    def train(cls, training: TrainingSet, model: str = "auto") -> "OutOfFold":
        """Raises `OutOfTime` unless every fold gets its model."""
        data = training.data
        data = data if len(data) <= 2 * MOST_ROWS else data.subset(training.whole.train, MOST_ROWS)
        training = replace(
            training, data=data, measure=AUC, held_out=None, rescan=None, observers={}, codes=None
        )
        validation = plan_out_of_fold(data)
        candidates = Families.of(model, Task(AUC, effort=Effort.ROUGH)).propose(training)
        search = ModelSearch(training, candidates, validation, LogLossCriterion)
        if search.validation is not validation:
            raise OutOfTime
        choice = search.choose()
        return cls(
            {s.left_out: search.of_split(choice, at) for at, s in enumerate(validation.splits)},
            candidates.findings,
        )

    def score(self, rows: LabelledRows) -> Array:
        scores = np.empty(len(rows))

        def fill(left_out: frozenset[int]) -> None:
            if len(own := np.flatnonzero(np.isin(rows.fold, list(left_out)))):
                scores[own] = self.models[left_out].score(rows.rows[own])

        list(in_order(fill, self.models))
        return scores


_FEWEST, _MOST = 20, 10_000  # Verified positives: of the missed and of the caught, and in all.
_EVIDENCE = 6.0  # In log-likelihood. With three inputs, chance gives that less than once in 100 times.


class Misses:
    """A logistic regression on a row's out-of-fold score, and on what rough models make of its columns.

    Each split has rough models of its own, so no held-out verdict shapes the rows that it trains on.
    """

    def __init__(self, data: LabelledRows, pilot: OutOfFold, fits: RoughFits, seed: int) -> None:
        self._pilot, self._fits, self._seed = pilot, list(dict.fromkeys(fits)), seed
        self._at = np.flatnonzero(data.compared & data.y)
        self._at = self._at[np.argsort(data.priority[self._at])[:_MOST]]
        rows = data[self._at]
        weight = (np.ones(len(rows)) if rows.weight is None else rows.weight) / (
            1 if rows.chance is None else rows.chance
        )
        self._rows = replace(
            rows, y=~rows.given_y, given=None, weight=weight * weight.sum() / max(weight @ weight, 1e-300)
        )
        self._models: dict[bytes, list[Scorer]] = {}
        self._lock, self._coef, self._intercept = Lock(), np.zeros(1 + len(self._fits)), 0.0

    def learn(self) -> bool:
        """Whether the chance clearly varies."""
        rows, weight = self._rows, self._rows.weight
        if rows.counts().min() < _FEWEST or len(rows.folds_to_spare()) < len(np.unique(rows.fold)):
            return False
        inputs = np.empty((len(rows), len(self._coef)))
        for fold in np.unique(rows.fold):
            own = np.flatnonzero(rows.fold == fold)
            inputs[own] = self._inputs(rows[own], rows.fold != fold)
        fit = fit_logistic(inputs, rows.y, weight, alpha=1 / rows.masses().sum())
        self._coef, self._intercept = fit.coef, fit.intercept
        masses, log_odds = rows.masses(), fit.scores(inputs)
        loss = np.logaddexp(0, np.where(rows.y, -log_odds, log_odds)) @ weight
        return bool(-masses @ np.log(masses / masses.sum()) - loss > _EVIDENCE)

    def __call__(self, rows: LabelledRows, split: Split) -> Array:
        return sigmoid(self._inputs(rows, split.train[self._at]) @ self._coef + self._intercept)

    def _inputs(self, rows: LabelledRows, known: Array) -> Array:
        """The rough models learn from the `known` verified positives."""
        own, key = self._rows[np.flatnonzero(known)], known.tobytes()
        if not own.counts().all():  # As in the first window of a backtest.
            masses = self._rows.masses()
            return np.column_stack(
                [
                    self._pilot.score(rows),
                    np.full((len(rows), len(self._fits)), np.log(masses[1] / masses[0])),
                ]
            )
        with self._lock:
            if key not in self._models:
                self._models[key] = [fit(own, self._seed) for fit in self._fits]
        return np.column_stack([self._pilot.score(rows), *(m.score(rows.rows) for m in self._models[key])])


_VERIFIED_WEIGHT = 2.0  # Over that of another row, on average.
_TIME_SHARE, _FEWEST_LABEL_NOISE, _ENOUGH_VERDICTS = 0.25, 10, 100


def learn_noise(training: TrainingSet, given: Given, families: Families) -> LabelNoise:
    """Where a rate is unknown or some rows are verified, rough out-of-fold scores come first."""
    data, unscored = training.data, np.zeros(len(training.data))
    if data.verified.all():
        return LabelNoise(settled=settle_curve(given, data.given_curve(unscored), data.verdicts(unscored)))
    check_possible(given, data.given_curve(unscored))
    if (
        (None in given or data.partly_verified)
        and data.counts().min() >= _FEWEST_LABEL_NOISE
        and can_score_out_of_fold(data)
    ):
        model = "linear" if all(family.cheap for family in families.members) else "auto"
        with within(_TIME_SHARE * time_left()), suppress(OutOfTime):
            return from_scores(training, given, OutOfFold.train(training, model), families.rough_fits())
    return LabelNoise((given[0] or 0.0, given[1] or 0.0))


def from_scores(training: TrainingSet, given: Given, pilot: OutOfFold, fits: RoughFits) -> LabelNoise:
    data = training.data
    scores = pilot.score(data)
    rates = settle_curve(given, data.given_curve(scores), data.verdicts(scores))
    if not (data.compared.any() and rates.verified) or rates.verified.chosen_by_score:
        return LabelNoise(rates.trusted)
    misses, chance = Misses(data, pilot, fits, training.seed), rates.verified.verdicts.chance
    chance = np.ones(1) if chance is None else chance
    reach = rates.verified.curve.total / float(np.sum(rates.verified.verdicts.mass / chance))
    emphasis = (_VERIFIED_WEIGHT - 1) / float(np.mean(1 / chance))
    return LabelNoise(
        rates.trusted, misses if misses.learn() else None, emphasis, float(chance.min()), rates, reach
    )


def held_out_rates(given: Given, curve: Curve, verdicts: VerifiedLabels | None, noise: LabelNoise) -> Rates:
    """The rates to report: those of the held-out rows, unless nearly all verdicts are among the others."""
    own, earlier = settle_curve(given, curve, verdicts), noise.settled
    if not (earlier and earlier.verified and earlier.source == "checked") or earlier.refused:
        return own
    enough = len(verdicts or ()) >= min(_ENOUGH_VERDICTS, len(earlier.verified.verdicts) / 10)
    if (own.source == "checked" and enough) or any(np.greater_equal(list(earlier), rate_limits(curve))):
        return own
    message = (
        "Too few of the held-out rows were verified, so the rates come from all the verified rows. "
        "The correction assumes that they hold for the held-out rows too, whatever their features."
    )
    findings = [f for f in earlier.findings if f.code == "checked-not-random"] + [
        Finding.info("noise-assumption", message)
    ]
    return replace(earlier, findings=findings, verified=own.verified, by_row=False)
