"""Settling, before the candidates train, what they should allow for."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from metricfit._clock import OutOfTime, time_left, within
from metricfit._families.label_noise import LabelNoise
from metricfit._families.registry import Families, RoughFits
from metricfit._families.training_set import TrainingSet
from metricfit._findings import Finding
from metricfit._selection.misses import Misses
from metricfit._selection.out_of_fold import OutOfFold
from metricfit._selection.splits import can_score_out_of_fold
from metricfit.metrics._curve import Curve
from metricfit.noise._rates import Given, Rates, check_possible, rate_limits, settle_curve
from metricfit.noise._verified import Verdicts

_VERIFIED_WEIGHT = 2.0  # Over that of another row, on average.
_TIME_SHARE, _FEWEST, _ENOUGH_VERDICTS = 0.25, 10, 100


def learn_noise(training: TrainingSet, given: Given, families: Families) -> LabelNoise:
    """Where a rate is unknown or some rows are verified, rough out-of-fold scores come first."""
    data, unscored = training.data, np.zeros(len(training.data))
    if data.verified.all():
        return LabelNoise(settled=settle_curve(given, data.given_curve(unscored), data.verdicts(unscored)))
    check_possible(given, data.given_curve(unscored))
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


def held_out_rates(given: Given, curve: Curve, verdicts: Verdicts | None, noise: LabelNoise) -> Rates:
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
