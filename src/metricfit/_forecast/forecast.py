"""The forecast: a model's figures on new rows, with intervals. `fit`, `evaluate` and `adjust` all use it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from metricfit._findings import Finding
from metricfit._forecast.amounts import Amounts, check_amounts
from metricfit._forecast.held_out import HeldOutPredictions, set_threshold, without_optimism
from metricfit._forecast.next_period import (
    ageing,
    drift_reach,
    slight_trends,
    with_next_labels,
    with_next_scores,
)
from metricfit._model.file import HeldOutCurves, compact
from metricfit._model.predictor import ExpectedAmount, Ranker
from metricfit._model.profile import SCORE_LEVELS
from metricfit._results import CheckedResult, Estimates, Interval, PartResult, WindowResult
from metricfit._types import Array
from metricfit.metrics._budget import Cases, for_units
from metricfit.metrics._calibration import Calibration, calibrate_curve
from metricfit.metrics._curve import Curve, Outcomes
from metricfit.metrics._intervals import (
    THRESHOLD_FIGURES,
    Estimate,
    delong,
    design_effects,
    estimate,
    full_design_effect,
    standard_error,
    threshold_figures,
)
from metricfit.metrics._measure import AUC, Measure, mcclish, parse_measure, value
from metricfit.metrics._thresholds import Rule, choose_threshold
from metricfit.noise._corrected import corrected_curve, corrected_estimate, true_curve
from metricfit.noise._rates import NO_NOISE, Rates
from metricfit.noise._verified import Verified

# Cross-validation scores models trained on fewer rows than the saved one, and on each other's test
# rows, so its plain intervals are too narrow. The second cause doubles the variance if there is no signal,
# or if the signal lies in codes whose few rows are scored by each other.
_WIDENING, _WIDENING_WITHOUT_SIGNAL = 1.1, 1.45
# Where a threshold falls depends on the rows, which adds to the error of each figure at it.
_FITTED_WIDENING = 1.15
_RESCALED_WIDENING = 1.15  # A refit spreads its scores a little otherwise, which moves the share flagged.
_COARSER = 3  # A window's saved curve has this many times fewer bins.


@dataclass(frozen=True)
class Forecast:
    """What scored rows with labels say of new rows like them."""

    curve: Curve
    cut: float  # The threshold, on the scale of the curve's scores.
    measures: Mapping[str, Measure]  # By their key in the result.
    widen: Mapping[str, float]  # The factor on each figure's standard error.
    seed: int = 0
    rule: Rule | None = None  # The rule that chose the cut, if it did so on these same rows.
    flips: tuple[float, float] = NO_NOISE  # The rates of wrong labels that the rule allowed for.
    rates: Rates | None = None  # With these, there are figures for the true labels too.
    backtest: Sequence[WindowResult] = ()  # With these, the intervals are for the next period.
    amounts: Amounts | None = None
    ageing: Mapping[str, float] = field(default_factory=dict)  # What a measure may lose as the model ages.
    cases: Cases | None = None  # With these, a measure of the top is a mean over their periods.

    @cached_property
    def estimates(self) -> Estimates:
        """The figures to expect of new rows, under their JSON keys. `fit` reports these."""
        if self.rule is None:
            figures = self._figures(self.curve.decided(self.cut))
        else:
            figures = self._figures(without_optimism(self.curve, self.cut, self.rule, self.flips, self.seed))
        if self.backtest:
            _allow_for_drift(figures, self.backtest, self.ageing)
        if rescaled := _on_mcclish_scale(figures["metrics"]):
            figures["mcclish"] = rescaled
        if self.amounts:
            figures["amount"] = self.amounts.caught(figures["at_threshold"]["amount"])
        return figures

    def observed(self) -> Estimates:
        """The figures that these very rows had, with intervals for new ones. `evaluate` reports these."""
        figures = replace(self, rule=None).estimates
        if self.rule is not None:
            deciding = {key: measure for key, measure in self.measures.items() if measure.needs_threshold}
            widen = {key: factor * _FITTED_WIDENING for key, factor in self.widen.items()}
            ours = _intervals(figures)
            for key, later in _intervals(replace(self, measures=deciding, widen=widen).estimates).items():
                ours[key]["low"] = min(later["low"], ours[key]["value"])
                ours[key]["high"] = max(later["high"], ours[key]["value"])
            if self.amounts:
                figures["amount"] = self.amounts.caught(figures["at_threshold"]["amount"])
        return figures

    @property
    def corrected(self) -> Curve | None:
        """The curve for the true labels, if that differs."""
        true = true_curve(self.curve, self.rates)
        return None if true is self.curve else true

    def part(self, rows: Outcomes) -> PartResult:
        """The figures of some of the rows, at the same cut."""
        return figures_of(rows, self.cut, self.measures, self.seed)

    def _figures(self, decided: Curve) -> Estimates:
        """Estimate every figure. `decided` has the rows on the two sides of the cut."""
        rates, seed, widen = self.rates, self.seed, self.widen
        cases = {key: (m, decided if m.needs_threshold else self.curve) for key, m in self.measures.items()}
        figures = Estimates(
            metrics={
                key: estimate(*case, seed=seed, widen=widen[key]).as_dict() for key, case in cases.items()
            },
            at_threshold={
                name: estimate(name, decided, 0.0, seed=seed, widen=widen[name]).as_dict()
                for name in threshold_figures(decided)
            },
        )
        for key in (key for key, measure in self.measures.items() if measure.top and self.cases):
            figures["metrics"][key] = (
                cast(Cases, self.cases).estimate(parse_measure(key), widen[key]).as_dict()
            )
        if rates is None:
            return figures
        cut = self.cut if rates.by_row else 0.0
        figures = {**figures, **rates.as_dict()}
        figures["corrected"] = {
            key: corrected_estimate(*case, rates, cut, seed=seed, widen=widen[key]).as_dict()
            for key, case in cases.items()
            if not case[0].definition.by_amount
        }
        figures["corrected_at_threshold"] = {
            name: corrected_estimate(name, decided, rates, cut, seed=seed, widen=widen[name]).as_dict()
            for name in THRESHOLD_FIGURES
        }
        if rates.verified:
            figures["checked"] = verified_figures(rates.verified, self.cut, self.measures, widen, seed)
        return figures


@dataclass(frozen=True, kw_only=True)
class ModelForecast(Forecast):
    """A forecast, with the probabilities and the threshold that were set on the same rows."""

    calibration: Calibration
    expected: ExpectedAmount | None  # With this, the model ranks by expected amount.
    threshold: float  # The one to save. `cut` gives the figures, and differs only if ties moved it.
    cuts: Curve  # The held-out scores by true class, from which any threshold can be set.
    rows: Outcomes  # The sample's held-out rows, with the scores that give the figures.
    counts: Array  # The negatives and positives behind the figures.
    risk: Curve  # The scores that the calibration takes.
    ungrouped_widen: float  # The factor on AUC's standard error for the refit and any trend, but not groups.
    window_curves: Sequence[Curve]
    findings: list[Finding]
    noise_findings: list[Finding]

    def saved_curves(self, total: float, parts: Mapping[str, Curve]) -> HeldOutCurves:
        """What a model keeps, so that another threshold needs no data. `total` is its table's weight."""
        rates, corrected = self.rates, None
        if rates and rates.by_row and rates.verified:
            corrected = rates.verified.true_curve
        elif rates:
            corrected = corrected_curve(self.curve, rates.applied)
        if rates and rates.verified and "metrics" in self.estimates["checked"]:
            parts = {**parts, "checked": rates.verified.verified_curve}
        return HeldOutCurves(
            replace(compact(self.cuts), amounts=None),
            compact(self.curve),
            corrected and replace(compact(corrected), amounts=None),
            [compact(curve, _COARSER) for curve in self.window_curves],
            dict(self.widen),
            self.flips,
            total,
            {name: compact(curve, _COARSER) for name, curve in parts.items()},
        )


class ForecastRequest(NamedTuple):
    """What to forecast. Any count of rows in the measures and the rule has been turned into a share."""

    measures: Mapping[str, Measure]
    rule: Rule
    rule_text: str  # As the user wrote it.
    find_rates: Callable[[HeldOutPredictions], Rates | None]
    seed: int
    amounts: Amounts | None = None
    expected: ExpectedAmount | None = None
    calibration: Calibration | None = None  # One to keep.
    given_rule: Rule | None = None  # With any count as it is, for rows that have periods or units.


def _in_next_period(past: HeldOutPredictions, rule: Rule, rates: Rates | None) -> HeldOutPredictions:
    """Carry a backtest's trend on, as far as what is known of the true labels allows."""
    if rates and past.labels.verified.all():
        held = _in_next_period(replace(past, labels=replace(past.labels, given=None)), rule, None)
        return replace(held, labels=replace(held.labels, given=past.labels.given))
    if rates and rates.verified:  # Verdicts, and rates of wrong labels, are of the rows as they came.
        return past
    held = with_next_scores(past, rule)
    return held if rates else with_next_labels(held, past)


def make_forecast(held: HeldOutPredictions, request: ForecastRequest) -> ModelForecast:
    """Set the probabilities and the threshold from held-out predictions, and forecast the result."""
    past, rates = held, request.find_rates(held)
    held = _in_next_period(past, request.rule, rates)
    if (calibration := request.calibration) is None:
        calibration = calibrate_curve(*held.with_flips(held.curve(held.scores), held.scores, rates))
    if request.expected:
        held = held.by_amount(request.expected, calibration)
        rates = request.find_rates(held) if rates and rates.verified else rates
    threshold = set_threshold(held, rule := _rule_for(held, request), request.rule_text, rates)

    labels, cut, unsampled = held.labels, threshold.value, held.unsampled
    rows = Outcomes(
        labels.given_y, held.cross_fitted, labels.given_weight, labels.group, held.amount, labels.slots
    )
    if threshold.rule_with_ties:
        cut, unsampled = choose_threshold(threshold.rule_with_ties, rows.curve), None
    curve = unsampled.joined(rows.y, rows.scores) if unsampled else rows.curve
    findings = check_amounts(request.amounts.column, curve) if request.amounts else []
    counts = np.bincount(rows.y, minlength=2) + (unsampled.counts if unsampled else 0)
    widen, ungrouped = _widening(held, rows, curve, cut, counts, request)
    windows = _windows(past, replace(rows, weight=past.labels.given_weight), cut, request)
    return ModelForecast(
        curve,
        cut,
        request.measures,
        widen,
        request.seed,
        threshold.rule_with_ties or rule,
        rates.trusted if rates else NO_NOISE,
        rates,
        [figures for figures, _ in windows],
        request.amounts,
        ageing(past, request.measures, request.seed),
        Cases.if_any(rows),
        calibration=calibration,
        expected=request.expected,
        threshold=threshold.value,
        cuts=threshold.cuts,
        rows=rows,
        counts=counts,
        risk=past.curve(past.cross_fitted) if request.expected else curve,
        ungrouped_widen=ungrouped,
        window_curves=[curve for _, curve in windows],
        findings=findings + threshold.findings,
        noise_findings=(rates.findings if rates else []) + threshold.noise_effect,
    )


def _rule_for(held: HeldOutPredictions, request: ForecastRequest) -> Rule:
    if (slots := held.labels.slots) is None or request.given_rule is None:
        return request.rule
    ranked = Outcomes(held.labels.y, held.scores, held.labels.weight, slots=slots)
    return for_units(request.given_rule, Cases.of(ranked), ranked.curve)


def _widening(
    held: HeldOutPredictions,
    rows: Outcomes,
    curve: Curve,
    cut: float,
    counts: Array,
    request: ForecastRequest,
) -> tuple[dict[str, float], float]:
    """The factor on each standard error, and `ungrouped_widen`. `rows` are a sample of `counts` rows."""
    sampled = (np.bincount(rows.y, minlength=2) / counts).min()
    of_refit = held.widen * (_cross_validation_widening(curve, held.rare_share) if held.refitted else 1.0)
    effects = design_effects(request.measures, rows, cut, request.seed)
    widen = {key: of_refit * full_design_effect(effect, sampled) for key, effect in effects.items()}
    widen["flagged"] *= _RESCALED_WIDENING if held.refitted else 1.0
    trends = {} if held.times is None else slight_trends(rows, cut, held.times)
    for key in widen:
        widen[key] += trends.get(AUC.key if key in request.measures else key, 0.0)
    return widen, of_refit + trends.get(AUC.key, 0.0)


def figures_of(rows: Outcomes, cut: float, measures: Mapping[str, Measure], seed: int) -> PartResult:
    """The plain figures of some rows, such as those of one period."""
    widen = design_effects(measures, rows, cut, seed)
    figures = Forecast(rows.curve, cut, measures, widen, seed, cases=Cases.if_any(rows)).estimates
    return PartResult(
        rows=len(rows.y),
        positives=int(rows.y.sum()),
        metrics=figures["metrics"],
        at_threshold=figures["at_threshold"],
    )


def verified_figures(
    verified: Verified,
    cut: float | None,
    measures: Mapping[str, Measure],
    widen: Mapping[str, float],
    seed: int,
) -> CheckedResult:
    """The figures of the verified rows alone, against their verified labels."""
    curve = verified.verified_curve
    result = CheckedResult(rows=len(verified.verdicts), wrong=int(verified.verdicts.wrong.sum()))
    if min(curve.positives, curve.negatives) > 0:
        shares = {
            key: m.as_share(verified.curve.total) for key, m in measures.items() if not m.definition.by_amount
        }
        figures = Forecast(curve, cut or 0.0, shares, widen, seed).estimates
        result["metrics"] = figures["metrics"]
        if cut is not None:
            result["at_threshold"] = figures["at_threshold"]
    return result


def score_quantiles(ranker: Ranker, curve: Curve) -> Array:
    """The quantiles of held-out scores that `monitor` compares new scores with."""
    mass = np.maximum.accumulate(np.cumsum((curve.pos + curve.neg)[::-1]))
    return ranker.compressed(curve.scores[::-1].take(mass.searchsorted(SCORE_LEVELS * mass[-1]), mode="clip"))


def _windows(
    held: HeldOutPredictions, rows: Outcomes, cut: float, request: ForecastRequest
) -> list[tuple[WindowResult, Curve]]:
    """The figures and the curve of each window of a backtest, the earliest first."""
    windows: list[tuple[WindowResult, Curve]] = []
    for first, last in pairwise(np.cumsum([0, *held.window_sizes])):
        window, times = rows[first:last], held.labels[first:last].time
        # A window's only rows of one class may be so by their verified labels.
        if times is not None and min(window.curve.positives, window.curve.negatives) > 0:
            start, end = (spell_time(float(edge), held.dated) for edge in (times.min(), times.max()))
            figures = figures_of(window, cut, request.measures, request.seed)
            windows.append(({"start": start, "end": end, **figures}, window.curve))
    return windows[::-1]


def _cross_validation_widening(curve: Curve, rare_share: float) -> float:
    """By how much to widen an interval from cross-validation: most near chance, or with rare codes."""
    auc = value(AUC, curve)
    nearness = np.exp(-((auc - 0.5) ** 2) / max(32 * delong(curve, auc)[0], 1e-12))
    return float(_WIDENING + (_WIDENING_WITHOUT_SIGNAL - _WIDENING) * max(nearness, rare_share))


def _intervals(figures: Estimates) -> dict[tuple[str, str], Interval]:
    """Each figure, by its section and its key. Changing one changes `figures`."""
    sections = {
        "metrics": figures["metrics"],
        "at_threshold": figures["at_threshold"],
        "corrected": figures.get("corrected", {}),
        "corrected_at_threshold": figures.get("corrected_at_threshold", {}),
    }
    return {(name, key): interval for name, section in sections.items() for key, interval in section.items()}


def _allow_for_drift(figures: Estimates, backtest: Sequence[WindowResult], lost: Mapping[str, float]) -> None:
    """Widen each interval in place, from one for the mean of the past windows to one for the next."""
    intervals = _intervals(figures)
    errors = {place: standard_error(interval) for place, interval in intervals.items()}
    for (section, key), interval in intervals.items():
        at_threshold = section.endswith("at_threshold")
        reach = drift_reach(backtest, key, at_threshold)
        if section.startswith("corrected"):  # Correcting stretches drift as it does noise.
            observed = errors["at_threshold" if at_threshold else "metrics", key]
            reach *= max(errors[section, key] / max(observed, 1e-12), 1)
        lowest, highest = (0.0, 1.0) if at_threshold else parse_measure(key).definition.limits
        centre = interval["value"]
        interval["low"] = max(
            centre - math.hypot(centre - interval["low"], reach[0]) - lost.get(key, 0), lowest
        )
        interval["high"] = min(centre + math.hypot(interval["high"] - centre, reach[1]), highest)


def _on_mcclish_scale(metrics: Mapping[str, Interval]) -> dict[str, Interval]:
    limits = {key: m.value for key in metrics if (m := parse_measure(key)).has_mcclish_scale and m.value}
    return {
        key: Estimate(*(mcclish(area, limit) for area in astuple(Estimate(**metrics[key])))).as_dict()
        for key, limit in limits.items()
    }


def spell_time(time: float, dated: bool) -> str | float:
    """A time as JSON holds it."""
    if not dated:
        return int(time) if time.is_integer() and abs(time) < 2**53 else time
    return str(np.datetime64(round(time), "s")).removesuffix("T00:00:00")
