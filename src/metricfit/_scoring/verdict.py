"""The alarms that need labels: a broken promise, a model near chance, and probabilities that are off."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import Any

from metricfit._findings import Finding
from metricfit._model.file import ModelFile
from metricfit._report.sentences import measured
from metricfit._report.spelling import count, percent, ranged, two_places
from metricfit._results import CalibrationResult, Figures, FitResult, Interval, PeriodResult
from metricfit._scoring.drift import held_out_effect
from metricfit._scoring.entities import design_effect, entities_in, in_full
from metricfit._scoring.health import HealthStatus, standard
from metricfit._scoring.periods import MeasuredPeriods
from metricfit._scoring.scoring_pass import ScoredChunk
from metricfit._scoring.unlabelled import FAR_SHORT
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Z, errors_below, estimate, standard_error
from metricfit.metrics._measure import AUC, parse_measure
from metricfit.metrics._reliability import reliability
from metricfit.noise._rates import NO_NOISE

_FALSE_ALARM = 0.003  # For one figure.
_SAME_SIZE = 0.1  # A measure that counts rows is compared only on a table within this of training's size.
_PROMISED_AT_THRESHOLD = {
    "precision": "precision",
    "recall": "recall",
    "amount": "the share of the money caught",
}
# An AUC is near chance under the first, or with only a small part of its promised lead. That is an alarm if
# it is surely under the second, or under its promise.
NEAR_CHANCE, _WEAK, _SMALL_PART = 0.55, 0.6, 0.25
_USEFUL_LIFT = 2.0  # A model that knows only a rare signal has an AUC near chance, and is useful.
_OFF, _FAR_OFF = 1.15, 2.0  # Factors on the positives or the slope, beyond the noise of both sides.
_LARGE_ERROR = 0.1  # Of the rarer class. With a smaller calibration error, a wrong slope does no harm.
_Judged = tuple[HealthStatus, CalibrationResult | None]


def label_widening(model: ModelFile | None, sample: ScoredChunk, rows: int) -> float:
    """The factor that entities put on the standard error of the positives in so many rows, from a sample."""
    predictor, labels = model.predictor if model else None, sample.y if sample.label is None else sample.label
    if (entities := entities_in(predictor, sample)) is None:
        return 1.0
    known = labels >= 0
    surprises = labels[known] - (predictor.calibration(sample.risks[known]) if predictor else 0.0)
    return math.sqrt(in_full(design_effect(entities[known], surprises), len(sample), rows))


@dataclass(frozen=True)
class Verdict:
    """Judges labelled rows by a model's promise. A column of scores has none."""

    model: ModelFile | None
    promise: FitResult | None  # Without the figures that do not apply to these rows.
    flips: tuple[float, float]  # The rates of wrong labels in these rows, if they are known.
    stretch: float  # By how much the figures' intervals may be too narrow, as when no column names entities.
    selected: list[Finding]  # If the labelled rows are a selection, no promise was made for them.
    looks: int = 1  # How many sets of rows are being judged at once.

    def of(self, figures: Figures, rows: int, risk: Curve, widen: float) -> _Judged:
        """Judge some rows. `widen` is the factor that their entities put on a standard error."""
        calibration = self._calibration(risk, widen)
        if self.selected:
            return HealthStatus(self.selected), calibration
        health = self._check_promise(self.promise, figures, rows) if self.promise else HealthStatus()
        if (of_chance := self._check_chance(figures, risk, widen)).failing:
            return health if health.failing else health | of_chance, calibration
        if self.model and calibration:
            health |= self._check_calibration(self.model, calibration, risk, widen)
        return health, calibration

    def with_periods(
        self, whole: HealthStatus, periods: MeasuredPeriods
    ) -> tuple[HealthStatus, list[PeriodResult]]:
        """Judge each period, and add that to the status of the whole."""
        each, statuses, results, sizes = replace(self, looks=len(periods)), {}, [], []
        for name, (part, sample) in periods.items():
            statuses[name], calibration = HealthStatus(), None
            if part["metrics"]:
                risk = Curve.of(sample.y, sample.risks, sample.weight)
                widen = max(self.stretch, label_widening(self.model, sample, len(sample)))
                statuses[name], calibration = each.of(part, part["rows"], risk, widen)
            results.append(
                PeriodResult(period=name, status=statuses[name].status, calibration=calibration, **part)
            )
            sizes.append(min(part["positives"], part["rows"] - part["positives"]) if part["metrics"] else 0)
        health = whole.with_periods(statuses, sizes)
        # Where the whole has an alarm of its own, that says more than one period's.
        health.findings = list(
            {finding.code: finding for finding in health.findings + whole.findings}.values()
        )
        return health, results

    def _calibration(self, risk: Curve, widen: float) -> CalibrationResult | None:
        """How the model's probabilities hold; or without a model the scores, if they could be probabilities.

        Labels may be right, or wrong as often as in training, or at the rates of `flips`. The expected ones
        are those of the reading that fits best.
        """
        model = self.model
        if model is None and not (len(risk.scores) > 2 and risk.scores[-1] >= 0 and risk.scores[0] <= 1):
            return None
        chances = model.predictor.calibration(risk.scores) if model else risk.scores
        trained = model.curves.flips if model and model.curves else NO_NOISE
        results = [
            reliability(risk, tau_neg + (1 - tau_pos - tau_neg) * chances, widen)
            for tau_pos, tau_neg in dict.fromkeys([NO_NOISE, trained, self.flips])
        ]
        best = min(results, key=lambda result: result["error"])
        return best if best is results[0] else {**best, "allows_for_noise": True}

    @property
    def beyond_noise(self) -> float:
        return NormalDist().inv_cdf(1 - _FALSE_ALARM / self.looks)

    def _check_promise(self, result: FitResult, delivered: Figures, rows: int) -> HealthStatus:
        """Warn of figures that fall short by more than the noise of both sides."""
        pairs: dict[str, tuple[Interval, bool, Interval, Callable[[Any], str]]] = {}
        for key, figure in delivered["metrics"].items():
            resized = parse_measure(key).is_count and abs(rows / result["rows"] - 1) > _SAME_SIZE
            if key in result["metrics"] and (not resized or "budget" in result):
                pairs[key] = *standard(result, "metrics", key), figure, partial(measured, key)
        at = delivered["at_threshold"]
        for name, words in _PROMISED_AT_THRESHOLD.items():
            if (
                name in at
                and name in result["at_threshold"]
                and (name != "precision" or at["flagged"]["value"])
            ):
                pairs[words] = (
                    *standard(result, "at_threshold", name),
                    at[name],
                    partial(ranged, spell=percent),
                )
        told, most = [], 0.0
        # Training may not have known of the entities either.
        of_promise = max(self.stretch / math.sqrt(held_out_effect(self.model)), 1) if self.model else 1.0
        for name, (then, is_promise, now, spell) in pairs.items():
            lost = (then["value"] - now["value"]) / max(then["value"] - 0.5 * (name == "auc"), 1e-9)
            errors = errors_below(stretched(then, of_promise), stretched(now, self.stretch))
            if errors > self.beyond_noise and (is_promise or lost > FAR_SHORT):
                against = spell(then) if is_promise else f"{spell(_exact(then['value']))} in the worst window"
                told.append(f"{name} is {spell(now)}, against {against}")
                most = max(most, lost)
        if not told:
            return HealthStatus()
        message = "The model does worse than it promised, by more than the noise of both figures: "
        message += f"{'; '.join(told)}."
        return HealthStatus.alarm("below-promise", message, failing=most > FAR_SHORT)

    def _check_chance(self, figures: Figures, risk: Curve, widen: float) -> HealthStatus:
        """Fail scores that are hardly better than guessing, however wide their promise was."""
        auc, at = estimate(AUC, risk, widen=widen).as_dict(), figures["at_threshold"]
        promised = self.promise["metrics"][AUC.key]["value"] if self.promise else _WEAK
        near = auc["value"] < max(NEAR_CHANCE, 0.5 + _SMALL_PART * (promised - 0.5))
        never_better = promised < _WEAK and self.looks == 1
        sure = never_better or errors_below(_exact(max(promised, _WEAK)), auc) > self.beyond_noise
        if not (near and sure) or at["recall"]["low"] > _USEFUL_LIFT * at["flagged"]["high"]:
            return HealthStatus()
        message = f"The scores are hardly better than guessing, if at all: AUC is {measured(AUC.key, auc)}."
        return HealthStatus.alarm("near-chance", message, failing=True)

    def _check_calibration(
        self, model: ModelFile, calibration: CalibrationResult, risk: Curve, widen: float
    ) -> HealthStatus:
        """Warn if there are far more or fewer positives than expected, or if the slope is far from 1."""
        observed, expected, ratio = calibration["observed"], calibration["expected"], calibration["ratio"]
        fitted_on, rarer = _calibrated_on(model), min(expected, risk.total - expected)
        reach = ratio["high"] - ratio["value"] if observed < expected else ratio["value"] - ratio["low"]
        if observed < expected and model.curves:  # The heavy positives may be absent by luck.
            then, now = (pos / neg for pos, neg in (model.curves.seen.row_weights, risk.row_weights))
            reach *= math.sqrt(max(then / now, 1))
        noise = math.hypot(reach / Z * expected / rarer, 1 / math.sqrt(fitted_on))
        # The gap counts as a part of the rarer class.
        gap = (observed - expected) / rarer * (1 if rarer == expected else -1)
        if (factor := self._sure_factor(gap, noise)) > _OFF:
            what = (
                f"too {'high' if observed < expected else 'low'}: they expect {count(expected)} positives, "
                f"and there are {count(observed)}"
            )
            return _miscalibrated(what, failing=factor > _FAR_OFF)
        slope, rows = calibration["slope"], min(risk.effective_rows) / widen**2
        noise = standard_error(slope) * math.sqrt(1 + rows / fitted_on)
        large = calibration["error"] * risk.total > _LARGE_ERROR * rarer
        if large and self._sure_factor(slope["value"] - 1, noise) > _OFF:
            how = "extreme" if slope["value"] < 1 else "cautious"
            return _miscalibrated(f"too {how}: their slope is {ranged(slope, two_places)}, where 1 is right")
        return HealthStatus()

    def _sure_factor(self, gap: float, noise: float) -> float:
        """By what factor, at least, a ratio is off that lies so far from 1."""
        sure = max(abs(gap) - self.beyond_noise * noise, 0.0)
        return 1 + sure if gap > 0 else 1 / max(1 - sure, 1e-9)


def _calibrated_on(model: ModelFile) -> float:
    """How many independent rows of the rarer class the probabilities were fitted to."""
    if model.curves:
        return min(model.curves.seen.effective_rows) / max(model.curves.widen.values()) ** 2
    held = model.result["held_out"]
    return max(min(held["positives"], held["rows"] - held["positives"]), 1)


def _miscalibrated(what: str, *, failing: bool = False) -> HealthStatus:
    message = f"The probabilities are {what}. If data and labels are right, adjust --recalibrate mends that."
    return HealthStatus.alarm("miscalibrated", message, failing=failing)


def stretched(figure: Interval, factor: float) -> Interval:
    value = figure["value"]
    low, high = (value + factor * (end - value) for end in (figure["low"], figure["high"]))
    return Interval(value=value, low=low, high=high)


def _exact(value: float) -> Interval:
    return Interval(value=value, low=value, high=value)
