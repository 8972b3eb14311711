"""Settling, before the candidates train, which wrong labels they should allow for."""

from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np

from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._errors import InputError
from metricfit._features.rows import ColumnMask
from metricfit._findings import Finding
from metricfit._fit.blending import LogLossCriterion
from metricfit._fit.config import FitConfig
from metricfit._fit.features import plain_features
from metricfit._fit.read import Sample
from metricfit._fit.search import BlendSearch
from metricfit._fit.splits import SplitPlan, can_train
from metricfit._forecast.held_out import HeldOutPredictions
from metricfit._learners.family import Effort, Task
from metricfit._learners.registry import Families, RoughFits
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import LabelNoise, TrainingSet
from metricfit._learners.trees.params import LONG_FOR_QUICK
from metricfit._model.predictor import Blend
from metricfit._objectives.boosting import sigmoid
from metricfit._runtime import OutOfTime, in_order, within
from metricfit._sampling import Split
from metricfit._solvers.logistic import fit_logistic
from metricfit._types import Array
from metricfit.metrics._curve import Outcomes
from metricfit.metrics._intervals import design_effects
from metricfit.metrics._measure import AUC
from metricfit.noise._rates import GivenRates, Rates, check_possible, rate_limits, settle_rates

MOST_ROWS = 500_000  # Out-of-fold models gain little from more.
_TIME_SHARE, _FEWEST_OF_A_CLASS, _ENOUGH_VERIFIED = 0.25, 10, 100
_VERIFIED_WEIGHT = 2.0  # Over that of another row, on average.
_FEWEST_VERIFIED, _MOST_VERIFIED = 20, 10_000  # Positives: of the missed and of the caught, and in all.
_EVIDENCE = 6.0  # In log-likelihood. With three inputs, chance gives that less than once in 100 times.


def estimate_noise(training: TrainingSet, given: GivenRates, config: FitConfig) -> LabelNoise:
    """Settle the flips to train through. An unknown rate, or some verified rows, take rough scores first."""
    data, unscored = training.data, np.zeros(len(training.data))
    if data.verified.all():
        return LabelNoise(
            settled=settle_rates(given, data.given_curve(unscored), data.verified_labels(unscored))
        )
    check_possible(given, data.given_curve(unscored))
    wanted = None in given or data.partly_verified
    if wanted and data.counts().min() >= _FEWEST_OF_A_CLASS and can_train(data, _out_of_fold_splits(data)):
        with within(_TIME_SHARE * config.limit.for_training), suppress(OutOfTime):
            pilot = OutOfFold.train(training, "linear" if config.families.cheap else "auto")
            return _from_scores(training, given, pilot, config.families.rough_fits())
    return LabelNoise((given[0] or 0.0, given[1] or 0.0))


def audit_models(sample: Sample, given: GivenRates, seed: int) -> "OutOfFold":
    """Train the models that score `audit`'s rows, allowing for the misses that verified rows show."""
    features = plain_features(sample, ColumnMask())
    training = TrainingSet(sample.rows, sample.drawn.seen, features, AUC, AUC.key, sample.memory, seed)
    models = OutOfFold.train(training)
    if sample.rows.partly_verified:
        noise = _from_scores(training, given, models, Families.of("auto", Task(AUC)).rough_fits())
        if noise.misses:
            return OutOfFold.train(replace(training, noise=noise))
    return models


def held_out_rates(given: GivenRates, noise: LabelNoise, held: HeldOutPredictions) -> Rates:
    """The rates to report: those of the held-out rows, unless those have few of the verified ones."""
    curve, verified = held.curve(held.cross_fitted), held.labels.verified_labels(held.cross_fitted)
    rates, earlier = (
        settle_rates(given, curve, verified, _widening(held.labels, held.cross_fitted)),
        noise.settled,
    )
    if not (earlier and earlier.verified and earlier.source == "checked") or earlier.refused:
        return rates
    enough = len(verified or ()) >= min(_ENOUGH_VERIFIED, len(earlier.verified.verdicts) / 10)
    if (rates.source == "checked" and enough) or any(np.greater_equal(list(earlier), rate_limits(curve))):
        return rates
    message = (
        "Too few of the held-out rows were verified, so the rates come from all the verified rows. "
        "The correction assumes that they hold for the held-out rows too, whatever their features."
    )
    findings = [finding for finding in earlier.findings if finding.code == "checked-not-random"]
    findings.append(Finding.info("noise-assumption", message))
    return replace(earlier, findings=findings, verified=rates.verified, by_row=False)


def _widening(rows: LabelledRows, scores: Array) -> float:
    outcomes = Outcomes(rows.given_y, scores, rows.given_weight, rows.group)
    return design_effects({AUC.key: AUC}, outcomes, 0.0, 0)[AUC.key]


def _from_scores(training: TrainingSet, given: GivenRates, pilot: "OutOfFold", fits: RoughFits) -> LabelNoise:
    data = training.data
    scores = pilot.score(data)
    rates = settle_rates(
        given, data.given_curve(scores), data.verified_labels(scores), _widening(data, scores)
    )
    if not (data.compared.any() and rates.verified) or rates.verified.chosen_by_score:
        return LabelNoise(rates.trusted)
    misses, chance = Misses(data, pilot, fits, training.seed), rates.verified.verdicts.chance
    chance = np.ones(1) if chance is None else chance
    reach = rates.verified.curve.total / float(np.sum(rates.verified.verdicts.mass / chance))
    emphasis = (_VERIFIED_WEIGHT - 1) / float(np.mean(1 / chance))
    return LabelNoise(
        rates.trusted, misses if misses.learn() else None, emphasis, float(chance.min()), rates, reach
    )


@dataclass(frozen=True)
class OutOfFold:
    """Rough models that between them score any row without having learned its label."""

    models: dict[frozenset[int], Blend]  # By the folds that each was trained without.

    @classmethod
    def train(cls, training: TrainingSet, model: str = "auto") -> "OutOfFold":
        """Train a model for each split. Raise `OutOfTime` unless they all get one."""
        data = training.data
        data = data if len(data) <= 2 * MOST_ROWS else data.subset(training.whole.train, MOST_ROWS)
        if not can_train(data, splits := _out_of_fold_splits(data)):
            negatives, positives = data.counts()
            raise InputError(
                f"To score each row without its own label, audit needs each class in at least 2 of {FOLDS} "
                f"random folds, and there are only {positives:,} positive and {negatives:,} negative rows"
                f"{'' if data.group is None else ', in too few groups'}. Add data, or give --scores."
            )
        plan, features = SplitPlan(data, splits, refit=False), replace(training.features, target_encoder=None)
        training = replace(
            training, data=data, features=features, measure=AUC, held_out=None, full=None, observers={}
        )
        candidates = Families.of(model, Task(AUC, effort=Effort.ROUGH)).propose(training)
        search = BlendSearch(training, candidates, plan, LogLossCriterion)
        search.run()
        if search.plan is not plan:
            raise OutOfTime
        choice = search.choose()
        return cls({split.left_out: search.blend_of_split(choice, at) for at, split in enumerate(splits)})

    def score(self, rows: LabelledRows) -> Array:
        scores = np.empty(len(rows))

        def fill(left_out: frozenset[int]) -> None:
            if len(at := np.flatnonzero(np.isin(rows.fold, list(left_out)))):
                scores[at] = self.models[left_out].score(rows.rows[at])

        list(in_order(fill, self.models))
        return scores


def _out_of_fold_splits(rows: LabelledRows) -> list[Split]:
    """Splits that between them leave out every fold."""
    # On a long table, three models on fewer rows lose little against five.
    parts = [[0, 1], [2, 3], [4]] if len(rows) > LONG_FOR_QUICK else [[k] for k in range(FOLDS)]
    counts = rows.fold_counts()
    filled = [part for part in parts if counts[part].any()]
    filled[0] += [k for part in parts if not counts[part].any() for k in part]
    return [Split.without(part, rows.fold) for part in filled]


class Misses:
    """How the chance that a positive is missed varies from row to row, learned from verified positives.

    It is a logistic regression on a row's out-of-fold score, and on what rough models make of its columns.
    Each split has rough models of its own, so no held-out verdict shapes the rows that it trains on.
    """

    def __init__(self, data: LabelledRows, pilot: OutOfFold, fits: RoughFits, seed: int) -> None:
        self._pilot, self._fits, self._seed = pilot, list(dict.fromkeys(fits)), seed
        self._at = np.flatnonzero(data.compared & data.y)
        self._at = self._at[np.argsort(data.priority[self._at])[:_MOST_VERIFIED]]
        rows = data[self._at]
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        weight = weight if rows.chance is None else weight / rows.chance
        weight = weight * weight.sum() / max(weight @ weight, 1e-300)
        self._rows = replace(rows, y=~rows.given_y, given=None, weight=weight)
        self._models: dict[bytes, list[Scorer]] = {}
        self._lock, self._coef, self._intercept = Lock(), np.zeros(1 + len(self._fits)), 0.0

    def learn(self) -> bool:
        """Fit the regression, and say whether the chance clearly varies."""
        rows, weight = self._rows, self._rows.weight
        if rows.counts().min() < _FEWEST_VERIFIED or len(rows.folds_to_spare()) < len(np.unique(rows.fold)):
            return False
        inputs = np.empty((len(rows), len(self._coef)))
        for fold in np.unique(rows.fold):
            inside = np.flatnonzero(rows.fold == fold)
            inputs[inside] = self._inputs(rows[inside], rows.fold != fold)
        fit = fit_logistic(inputs, rows.y, weight, alpha=1 / rows.masses().sum())
        self._coef, self._intercept = fit.coef, fit.intercept
        masses, log_odds = rows.masses(), fit.scores(inputs)
        loss = np.logaddexp(0, np.where(rows.y, -log_odds, log_odds)) @ weight
        return bool(-masses @ np.log(masses / masses.sum()) - loss > _EVIDENCE)

    def __call__(self, rows: LabelledRows, split: Split) -> Array:
        return sigmoid(self._inputs(rows, split.train[self._at]) @ self._coef + self._intercept)

    def _inputs(self, rows: LabelledRows, known: Array) -> Array:
        """The regression's inputs, from rough models that learn from the `known` verified positives."""
        learned, key = self._rows[np.flatnonzero(known)], known.tobytes()
        if not learned.counts().all():  # As in the first window of a backtest.
            masses = self._rows.masses()
            constant = np.full((len(rows), len(self._fits)), np.log(masses[1] / masses[0]))
            return np.column_stack([self._pilot.score(rows), constant])
        with self._lock:
            if key not in self._models:
                self._models[key] = [fit(learned, self._seed) for fit in self._fits]
        return np.column_stack([self._pilot.score(rows), *(m.score(rows.rows) for m in self._models[key])])
