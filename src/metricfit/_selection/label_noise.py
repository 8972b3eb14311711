"""Settling, before the candidates train, what they should allow for."""

from contextlib import suppress

import numpy as np

from metricfit._clock import OutOfTime, time_left, within
from metricfit._families.label_noise import LabelNoise
from metricfit._families.registry import Families, RoughFits
from metricfit._families.training_set import TrainingSet
from metricfit._selection.misses import Misses
from metricfit._selection.out_of_fold import OutOfFold
from metricfit._selection.splits import can_score_out_of_fold
from metricfit.metrics._curve import Curve
from metricfit.noise._rates import check_possible, settle_curve

Given = tuple[float | None, float | None]

_VERIFIED_WEIGHT = 2.0  # Over that of another row, on average.
_TIME_SHARE, _FEWEST = 0.25, 10


def learn_noise(training: TrainingSet, given: Given, families: Families) -> LabelNoise:
    """Where a rate is unknown or some rows are verified, rough out-of-fold scores come first."""
    data = training.data
    if data.verified.all():
        return LabelNoise()
    check_possible(given, Curve.of(data.given_y, np.zeros(len(data)), data.weight))
    if (
        (None in given or data.partly_verified)
        and data.counts().min() >= _FEWEST
        and can_score_out_of_fold(data)
    ):
        model = "linear" if all(family.cheap for family in families.members) else "auto"
        with within(_TIME_SHARE * time_left()), suppress(OutOfTime):
            return from_scores(training, given, OutOfFold.train(training, model), families.rough_fits())
    return LabelNoise((given[0] or 0.0, given[1] or 0.0))


def from_scores(training: TrainingSet, given: Given, pilot: OutOfFold, fits: RoughFits) -> LabelNoise:
    data = training.data
    scores = pilot.score(data)
    rates = settle_curve(given, Curve.of(data.given_y, scores, data.weight), data.verdicts(scores))
    if not (data.partly_verified and rates.verified) or rates.verified.chosen_by_score:
        return LabelNoise(rates.trusted)
    misses, chance = Misses(data, pilot, fits, training.seed), rates.verified.verdicts.chance
    emphasis = (_VERIFIED_WEIGHT - 1) / (1 if chance is None else float(np.mean(1 / chance)))
    return LabelNoise(rates.trusted, misses if misses.learn() else None, emphasis)
