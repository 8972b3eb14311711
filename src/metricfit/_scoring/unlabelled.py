"""The alarms that need no labels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from metricfit._errors import listed, quote
from metricfit._model.file import ModelFile
from metricfit._model.predictor import amounts_of, is_flagged
from metricfit._model.profile import SCORE_LEVELS
from metricfit._report.spelling import percent, ranged, span
from metricfit._results import FEWEST_ROWS, Interval
from metricfit._scoring.drift import CHANCE, Shift, held_out_effect, shifts
from metricfit._scoring.entities import design_effect, entities_in, in_full
from metricfit._scoring.health import MOSTLY_UNREAD, HealthStatus, check_unread, ranked_shifts, standard
from metricfit._scoring.scoring_pass import DriftCollector, ScoredChunk
from metricfit._types import Array
from metricfit.metrics._intervals import corrected_wilson, errors_below, standard_error, wilson

FAR_SHORT = 0.2  # A model fails that has lost this part of what it promised.
# Movements of the scores, in their standard deviations: one that matters, and one that breaks the model.
_MATTERS, _BREAKS, _SCORES_MOVED = 0.15, 0.5, 0.25
# A column among the first few, with this share of the importance, matters once so many of its rows change.
_MAIN_COLUMNS, _MAIN_SHARE, _MANY_ROWS = 5, 0.03, 0.2
_SIGNAL_LOST = 0.05  # Values that are gone matter if they marked this share of the positives.
_RATE_MOVED, _RATE_BROKEN = 1.25, 2.0  # Factors on the odds of being flagged, beyond both intervals.
_COLLAPSED = 1 / 3  # The part of its recall that a model has lost, by its own estimate, when it fails.
_MOST_TOLD = 3


class Totals(NamedTuple):
    """Sums over scored rows."""

    rows: float
    flagged: float
    weight: float
    flagged_weight: float
    squares: float  # Of the weights.
    flagged_squares: float
    positives: float = 0.0  # The weight of those that the probabilities expect,
    hits: float = 0.0  # and of those among the flagged rows.
    unread: float = 0.0  # Rows without a score, which the others do not count.

    @staticmethod
    def terms(scores: Array, flagged: Array, probability: Array, weight: Array | None) -> Array:
        """Each row's part of each sum."""
        read = ~np.isnan(scores)
        mass = read * (1.0 if weight is None else weight)
        pairs = ((term, term * flagged) for term in (read, mass, mass**2, mass * probability))
        return np.column_stack([*(term for pair in pairs for term in pair), ~read])


@dataclass(frozen=True)
class Unlabelled:
    """Some scored rows, to be compared with training: their exact totals, and a sample of them."""

    model: ModelFile
    sample: ScoredChunk
    totals: Totals
    looks: int = 1  # How many sets of rows are being judged at once.

    @classmethod
    def of_sample(cls, model: ModelFile, sample: ScoredChunk, looks: int = 1) -> "Unlabelled":
        flagged = is_flagged(sample.scores, model.predictor.threshold)
        terms = Totals.terms(sample.scores, flagged, model.predictor.calibration(sample.risks), sample.weight)
        return cls(model, sample, Totals(*terms.sum(axis=0).tolist()), looks)

    @cached_property
    def _design_effect(self) -> float:
        predictor, scores = self.model.predictor, self.sample.scores
        entities = entities_in(predictor, self.sample)
        of_flags = design_effect(entities, 1.0 * is_flagged(scores, predictor.threshold), if_constant=0)
        return max(design_effect(entities, predictor.compressed(scores)), of_flags)

    @cached_property
    def _row_weight(self) -> float:
        """The weight that tells as much as one independent row does."""
        totals = self.totals
        sums = (totals.squares, totals.weight), (totals.flagged_squares, totals.flagged_weight)
        usual = max((squares / weight for squares, weight in sums if weight), default=1.0)
        return usual * in_full(self._design_effect, len(self.sample), totals.rows)

    @property
    def comparable(self) -> bool:
        """Whether there are enough rows, with weights if the model's promises are shares of weight."""
        weighed = self.sample.weight is not None or not self.model.result.get("weighted")
        return weighed and self.totals.rows >= FEWEST_ROWS and self.totals.weight > 0

    def figures(self) -> dict[str, Interval]:
        """The share flagged, and the precision and recall that the probabilities imply."""
        totals, result = self.totals, self.model.result
        figures = {"flagged": self._share(totals.flagged_weight, totals.weight)}
        for name, whole in (("precision", totals.flagged_weight), ("recall", totals.positives)):
            promise = result.get("corrected_at_threshold", result["at_threshold"])[name]
            middle = (promise["low"] + promise["high"]) / 2
            unsure = standard_error(promise) ** 2 / max(middle * (1 - middle), 1e-12)
            figures[name] = self._share(totals.hits, whole, unsure)
        return figures

    def _share(self, part: float, whole: float, unsure: float = 0.0) -> Interval:
        """A share with its interval. `unsure` adds the luck of other rows, as one over their number."""
        if whole <= 0:
            return Interval(value=0.0, low=0.0, high=1.0)
        share = min(part / whole, 1.0)
        low, high = wilson(np.array(share), np.array(1 / (self._row_weight / whole + unsure)))
        return Interval(value=share, low=float(low), high=float(high))

    @cached_property
    def score_quantiles(self) -> Array:
        order, weight = np.argsort(self.sample.scores), self.sample.weight
        mass = np.cumsum(np.ones(len(order)) if weight is None else weight[order])
        return self.model.predictor.compressed(
            self.sample.scores[order[mass.searchsorted(SCORE_LEVELS * mass[-1])]]
        )

    @cached_property
    def score_shift(self) -> float | None:
        """How many standard deviations the scores' quantiles lie from the held-out ones."""
        then = self.model.predictor.profile.scores
        if not self.comparable or len(self.sample) < FEWEST_ROWS or not len(then) or not then.std():
            return None
        return float(np.abs(self.score_quantiles - then).mean() / then.std())

    def check(self, *, is_period: bool) -> HealthStatus:
        """Every alarm that needs no labels."""
        of_rate, of_scores = self.check_alert_rate(), self._check_scores()
        if is_period and (of_rate | of_scores).findings and self.model.predictor.profile.calendar.any():
            # A period's place in the calendar alone may move its scores, so an alarm must hold at any time.
            again = self._at_any_time()
            of_rate = of_rate if again.check_alert_rate().findings else HealthStatus()
            of_scores = of_scores if again._check_scores().findings else HealthStatus()
        return check_unread(self.totals.rows, self.totals.unread) | of_rate | self.check_columns() | of_scores

    def _at_any_time(self) -> "Unlabelled":
        predictor = self.model.predictor
        assert self.sample.rows is not None
        rows = predictor.profile.at_any_time(predictor.encoding, self.sample.rows)
        risk = predictor.blend.score(rows)
        scores = predictor.ranked(risk, amounts_of(predictor.encoding, rows))
        return self.of_sample(self.model, replace(self.sample, scores=scores, risk=risk), self.looks)

    def check_alert_rate(self) -> HealthStatus:
        """Compare the share flagged with the promised one."""
        if not self.comparable:
            return HealthStatus()
        promise, is_promise = standard(self.model.result, "at_threshold", "flagged")
        if promise["low"] <= (share := self.totals.flagged_weight / self.totals.weight) <= promise["high"]:
            return HealthStatus()
        low, high = corrected_wilson(share, self.totals.weight / self._row_weight, self._beyond_chance)
        factor = max(_odds(low) / _odds(promise["high"]), _odds(promise["low"]) / _odds(high))
        if factor <= _RATE_MOVED:
            return HealthStatus()
        source = "it promised" if is_promise else "the backtest foretold"
        then = ranged(promise, percent) if is_promise else span(promise, percent)
        by_weight = "" if self.sample.weight is None else " by weight"
        message = (
            f"The model flags {percent(share)} of these rows{by_weight}, where {source} {then}. "
            "If the data is right and the rows have changed, adjust can set the threshold anew."
        )
        return HealthStatus.alarm("alert-rate", message, failing=factor > _RATE_BROKEN)

    @property
    def _beyond_chance(self) -> float:
        return NormalDist().inv_cdf(1 - CHANCE / self.looks)

    def check_recall(self) -> HealthStatus:
        """Compare the recall that the probabilities imply with the promised one."""
        if not self.comparable:
            return HealthStatus()
        promise, is_promise = standard(self.model.result, "at_threshold", "recall")
        hits, positives = self.totals.hits, self.totals.positives
        lost = 1 - hits / max(positives * promise["value"], 1e-300) if promise["value"] else 0.0
        if (
            lost <= FAR_SHORT
            or errors_below(promise, now := self._share(hits, positives)) <= self._beyond_chance
        ):
            return HealthStatus()
        message = (
            f"By its own probabilities, the model now finds only {percent(now['value'])} of the positives, "
            f"where {'it promised' if is_promise else 'the worst window had'} {percent(promise['value'])}."
        )
        return HealthStatus.alarm("score-drift", message, failing=lost > _COLLAPSED)

    def _check_scores(self) -> HealthStatus:
        if (of_recall := self.check_recall()).findings or (shift := self.score_shift) is None:
            return of_recall
        of_weights = self.totals.rows * self.totals.squares / self.totals.weight**2
        unsure = of_weights * self._design_effect / len(self.sample)
        unsure += held_out_effect(self.model) / max(self.model.result["held_out"]["rows"], 1)
        if shift < _SCORES_MOVED + 4 * math.sqrt(unsure):
            return HealthStatus()
        message = (
            f"The scores are spread otherwise than on held-out rows: they have moved by {shift:.2f} standard "
            "deviations."
        )
        return HealthStatus.alarm("score-drift", message, failing=False)

    def check_columns(self) -> HealthStatus:
        """Find the columns that have drifted, and whether most of the cells are blank."""
        if len(self.sample) < FEWEST_ROWS:
            return HealthStatus()
        importance = self.model.result["importance"]
        ranked = sorted(importance, key=lambda name: -importance[name])
        main = [name for name in ranked[:_MAIN_COLUMNS] if importance[name] >= _MAIN_SHARE]
        drifted = shifts(self.model, self.sample, self.looks)
        health = HealthStatus(shifts=ranked_shifts((shift, _matters(shift, main)) for shift in drifted))
        if alarming := [shift for shift, alarm in health.shifts if alarm]:
            names = [shift.column for shift in alarming]
            changes = " ".join(f"{quote(shift.column)} {shift.change}." for shift in alarming[:_MOST_TOLD])
            message = (
                f"Drift since training in {listed(names)}: the figures from training may no longer hold. "
                f"{changes}"
            )
            failing = any(shift.effect >= _BREAKS or shift.lost > FAR_SHORT for shift in alarming)
            health |= HealthStatus.alarm("column-drift", message, failing=failing, columns=names)
        blanked = sum(max(s.now[0] - s.then[0], 0) / max(1 - s.then[0], 1e-9) for s in drifted)
        if (share := blanked / max(len(self.model.predictor.encoding.schema.features), 1)) > MOSTLY_UNREAD:
            message = f"{percent(share)} of the cells that training had filled are blank or unreadable."
            health |= HealthStatus.alarm("unread-feed", message, failing=True)
        return health


def _matters(shift: Shift, main: list[str]) -> bool:
    moved = shift.effect >= _MATTERS or shift.lost >= _SIGNAL_LOST
    return moved or (shift.column in main and shift.distance >= _MANY_ROWS)


def _odds(share: float) -> float:
    return float((share + 1e-9) / (1 - share + 1e-9))


def check_drift(
    model: ModelFile, drift: DriftCollector, *, alert_rate: bool = True, recall: bool = False
) -> HealthStatus:
    """Compare a table's columns with training, and if asked its share flagged and its estimated recall."""
    if drift.rows < FEWEST_ROWS:
        return HealthStatus()
    sample = drift.sample.settled()
    rows = Unlabelled(model, sample, Totals(drift.rows, drift.flagged, *drift.weights.tolist()))
    of_rate = rows.check_alert_rate() if alert_rate else HealthStatus()
    of_recall = (
        Unlabelled.of_sample(model, sample).check_recall()
        if recall and not of_rate.findings
        else HealthStatus()
    )
    return of_rate | rows.check_columns() | of_recall
