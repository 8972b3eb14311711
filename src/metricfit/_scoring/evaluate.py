"""`evaluate`: measuring a model, or a column of scores, on labelled rows."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from typing_extensions import Unpack

from metricfit._data.new_rows import LeftOut, scan_new_rows
from metricfit._errors import InputError, quote
from metricfit._execution.dataset import (
    DataOptions,
    Dataset,
    absent_column_warning,
    check_options,
    has_column,
    open_dataset,
)
from metricfit._files import REPORT, PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._forecast.amounts import Amounts, asks_for_amounts, check_amounts, without_money
from metricfit._forecast.forecast import Forecast
from metricfit._history.attach import open_with_history, with_history
from metricfit._io.schema import Schema, column_names
from metricfit._model.file import ModelFile
from metricfit._options import Column, DataKeywords, Noise, with_keywords
from metricfit._report.content import Content, call
from metricfit._results import (
    CalibrationResult,
    Comparisons,
    Estimates,
    EvaluateResult,
    FitResult,
    PeriodResult,
)
from metricfit._scoring.against import SAMPLED_ROW_BYTES, Rival, compare
from metricfit._scoring.health import HealthStatus, check_labelled_part, check_unread, grouped, promised
from metricfit._scoring.periods import LabelCounts, MeasuredPeriods, by_period
from metricfit._scoring.queues import CaseCollector, refuse_noise_with_budget
from metricfit._scoring.scored_rows import CurveCollector, LabelledSample, ScoredRows
from metricfit._scoring.scoring_pass import Collector, DriftCollector, ScoringPass
from metricfit._scoring.segments import SegmentCollector, by_segment, learn_binners
from metricfit._scoring.unlabelled import check_drift
from metricfit._scoring.verdict import Verdict, label_widening
from metricfit.metrics._budget import for_units
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, Measure, parse_measure
from metricfit.metrics._thresholds import (
    Rule,
    choose_threshold,
    default_rule,
    parse_threshold,
    threshold_findings,
)
from metricfit.noise._corrected import true_curve
from metricfit.noise._rates import NO_NOISE, GivenRates, parse_rates

_DRIFT_ROWS = 10_000
# A file must have these columns if they are named now. One that only training named may be absent.
_REQUIRED_ROLES = ("weight", "group", "checked", "checked_chance")


@dataclass(frozen=True)
class Request:
    """The options of `evaluate`, checked."""

    measures: list[Measure]
    threshold: Rule | None
    noise: GivenRates | None
    rival: Rival | None
    by: tuple[str, ...]
    report: PathLike | None
    command: str
    options: DataOptions

    @classmethod
    def of(
        cls, options: DataOptions, amount: Column | None, report: PathLike | None, command: str, **asked: Any
    ) -> "Request":
        metric, noise, threshold = asked["metric"], asked["noise"], asked["threshold"]
        names = () if metric is None else [metric] if isinstance(metric, str | Measure) else metric
        if not np.iterable(names):
            raise InputError(f"metric must be a measure or a list of them, not {quote(metric)}.")
        rates = None if noise is None and options.roles.checked is None else parse_rates(noise)
        rule = None if threshold is None else parse_threshold(threshold)
        rival = None if asked["against"] is None else Rival.of(asked["against"])
        options = options.with_roles(amount=amount, against=rival and rival.column)
        measures = [parse_measure(name) for name in names]
        return cls(measures, rule, rates, rival, column_names(asked["by"]), report, command, options)


class _Evaluation:
    """Measures a model, or without one the column of --scores, with the collectors that a request needs."""

    def __init__(self, dataset: Dataset, schema: Schema, model: ModelFile | None, request: Request) -> None:
        self.dataset, self.model, self.request = dataset, model, request
        self.predictor = predictor = model.predictor if model else None
        self._refuse_impossible(schema)
        memory, rival, rule = request.options.memory, request.rival, request.threshold
        timed = request.options.roles.time is not None and has_column(dataset, schema, schema.roles.time)
        binners = learn_binners(dataset, request.by, schema) if request.by else []
        asked = tuple(role for role in schema.asked if timed or role != "time")
        asked += tuple(role for role in _REQUIRED_ROLES if role in request.options.roles.columns)
        self.schema = replace(
            schema, asked=asked, kept=tuple(binner.column for binner in binners)
        ).with_slots()
        cut = predictor.threshold if predictor and not rule else np.inf  # Unknown, if these rows will set it.
        if rule and rule.is_fixed:
            cut = rule.value

        self.scored = ScoredRows(memory // 2 if rival or timed else memory)
        self.segments = [SegmentCollector(binner, cut, memory // 2 // len(binners)) for binner in binners]
        self.drift = DriftCollector(predictor, _DRIFT_ROWS, memory) if predictor else None
        self.sample = LabelledSample(memory // SAMPLED_ROW_BYTES, memory) if rival or timed else None
        self.counts = LabelCounts() if timed else None
        self.against = CurveCollector("against", memory // 4) if rival and rival.column else None
        self.risk = CurveCollector("risk", memory // 16) if predictor and predictor.expected else None
        self.queues = CaseCollector(self._asked_measures, memory // 2) if schema.roles.has_budget else None
        optional: list[Collector | None] = [
            self.drift,
            self.sample,
            self.counts,
            self.against,
            self.risk,
            self.queues,
        ]
        in_use = [collector for collector in optional if collector is not None]
        self.scoring = ScoringPass(self.schema, predictor, [self.scored, *self.segments, *in_use])

    @property
    def _asked_measures(self) -> list[Measure]:
        """Those that the user named; or else the model's own and AUC."""
        own = [parse_measure(self.model.result["metric"])] if self.model else []
        return self.request.measures or list(dict.fromkeys([*own, AUC]))

    def _refuse_impossible(self, schema: Schema) -> None:
        request, table = self.request, self.dataset.table
        rival, rule = request.rival, request.threshold
        check_outputs({REPORT: request.report}, table.files)
        asks_for_amounts(request.measures, rule, schema.roles.amount)
        refuse_noise_with_budget(schema.roles, request.noise)
        if rule and rule.kind == "loss" and not (self.predictor and self.predictor.expected):
            raise InputError(
                f"{rule.text} is for a model that ranks by expected amount. Fit or adjust one with that "
                "rule. If the scores are expected amounts already, give --threshold the number alone."
            )
        if rival and rival.model and not table.rereadable:
            raise InputError(
                "With another model, --against reads the rows twice, which a pipe or an iterator does not "
                "allow. Save them to a file, or give the other model's scores as a column."
            )

    def _score_new_rows(self) -> LeftOut:
        """Fill the collectors from the rows that neither model trained on, and return the others."""
        rival, trained = self.request.rival, self.model.trained if self.model else None
        theirs = rival.trained_rows(self.for_rival, self.schema) if rival else None
        return scan_new_rows(self.dataset, self.scoring, "Reading", trained, theirs, record=rival is not None)

    def run(self) -> EvaluateResult:
        with ExitStack() as files:
            rival = self.request.rival and self.request.rival.model
            self.for_rival = with_history(rival.recipe, self.dataset, files) if rival else self.dataset
            result = self._measure()
        raise_warnings(result)
        return result

    def _measure(self) -> EvaluateResult:
        self.left_out = self._score_new_rows()
        positive = self.scoring.tally.label_pair(self.schema)[1]
        curve = self.scored.scores.curve()
        measures, of_measures = self._choose_measures(curve.total)
        rest = f", without {self.left_out.rows:,} rows that were trained on" if self.left_out.rows else ""
        curve.require_both_classes(f"{self.dataset.table.name}{rest}: {measures[0].key}")
        of_rows = self.scoring.tally.findings(self.schema) + self.scored.findings(curve, positive)
        of_rows += self._check_rows(curve)
        forecast, rule, of_threshold = self._forecast(curve, measures)
        figures = forecast.observed()
        periods, comparisons, of_parts = self._break_down(forecast)
        health, calibration, judged_periods = self._judge(forecast, figures, periods)
        of_rows = health.without_false_alarms(of_rows)
        of_noise = forecast.rates.findings if forecast.rates else []
        result: EvaluateResult = {
            **self.scored.counts(positive),
            "left_out": self.left_out.rows,
            "metric": measures[0].key,
            **figures,
            "threshold": forecast.cut,
            "threshold_rule": rule,
            "status": health.status,
            "promised": promised(self._promise(self.model)) if self.model else None,
            "calibration": calibration,
            "periods": judged_periods,
            "drift": health.drift,
            **comparisons,
            **reported(health.findings + of_noise + of_measures + of_rows + of_threshold + of_parts),
        }
        if self.queues:
            result["budget"] = self.queues.budget(self.schema)
        if self.request.report is not None:
            self._write_report(result, forecast, self.request.report)
        return result

    def _choose_measures(self, total: float) -> tuple[list[Measure], list[Finding]]:
        """The `_asked_measures`, with the model's own as a share if it counts too many rows."""
        measure, *_ = measures = self._asked_measures
        if self.request.measures or self.queues or not (self.model and isinstance(measure.value, int)):
            return measures, []
        if measure.value <= total:
            return measures, []
        share = replace(measure, value=min(1.0, float(f"{measure.value / self.model.total_weight:.2g}")))
        message = f"There are too few rows for {measure.key}, so the same share is measured: {share.key}."
        return [share, AUC], [Finding.info("count-as-share", message)]

    def _check_rows(self, curve: Curve) -> list[Finding]:
        """What was noticed of the options, the categories and the amounts, and whether rows were sampled."""
        schema, time = self.schema, self.request.options.roles.time
        trained = self.predictor.encoding.schema if self.predictor else None
        two_models = self.model and self.request.rival and self.request.rival.model
        findings = self.left_out.findings("one of the two models" if two_models else "the model")
        findings += check_options(self.dataset, schema, "evaluate", trained)
        if self.drift:
            findings += self.drift.unseen.findings() + self.drift.check_huge_amounts()
        if schema.roles.amount is not None:
            findings += check_amounts(schema.roles.amount, curve)
        if time is not None and "time" not in schema.asked:
            findings.append(absent_column_warning("time", time))
        if self.sample and (held := len(self.sample.settled())) < self.scored.scores.rows:
            message = (
                f"Periods and comparisons go by {held:,} of the rows, to keep within --memory. "
                "So their intervals are wider, and the rows that only one model flags are estimated."
            )
            findings.append(Finding.info("sampled", message))
        return findings

    def _forecast(self, curve: Curve, measures: list[Measure]) -> tuple[Forecast, str, list[Finding]]:
        """The forecast at the threshold in force, with that threshold's rule in words, and its findings."""
        noise, asked, seed = self.request.noise, self.request.threshold, self.request.options.seed
        rates = None if noise is None else self.scored.rates(noise, curve)
        rule, findings, cases = None, list[Finding](), self.queues.cases() if self.queues else None
        if self.model and asked is None:
            cut, words = self.model.predictor.threshold, self.model.result["threshold_rule"]
        elif asked and asked.is_fixed:
            cut, words = asked.value, asked.text
        elif len((true := true_curve(curve, rates)).scores) == 2 and asked is None:
            cut, words = float(true.scores.mean()), "the higher of the two scores"
        else:
            deciding = [measure for measure in measures if measure.needs_threshold]
            rule = asked or default_rule((deciding or measures)[0])
            words, rule = rule.text, for_units(rule, cases, curve)
            cut, findings = choose_threshold(rule, true), threshold_findings(rule, true, words)
            if deciding or asked:
                message = (
                    f"The threshold was set by {words} on these same rows, so figures at it may be a "
                    "little optimistic."
                )
                findings.append(Finding.info("threshold-fitted", message))
        amounts = None
        if self.schema.roles.amount is not None and curve.amounts is not None:
            amounts = Amounts(self.schema.roles.amount, float(curve.amounts[0].sum()))
        shares = self._as_shares([*measures, AUC], curve)
        widen = self.scored.groups.widening(shares, cut, seed)
        keyed = {measure.key: shares[measure.key] if cases else measure for measure in measures}
        flips = rates.trusted if rates else NO_NOISE
        forecast = Forecast(curve, cut, keyed, widen, seed, rule, flips, rates, amounts=amounts, cases=cases)
        return forecast, words, findings

    def _as_shares(self, measures: Iterable[Measure], curve: Curve) -> dict[str, Measure]:
        """By their keys. A period may have fewer rows than its budget."""
        if self.queues is None:
            return {measure.key: measure.as_share(curve.total) for measure in measures}
        usual = curve.total / self.queues.budget(self.schema)["periods"]
        return {measure.key: measure.as_share(max(usual, measure.top or 0)) for measure in measures}

    def _break_down(self, forecast: Forecast) -> tuple[MeasuredPeriods, Comparisons, list[Finding]]:
        """The figures of each period, of the rival and of each segment. They go by the labels as given."""
        shares = {key: measure.as_share(forecast.curve.total) for key, measure in forecast.measures.items()}
        whole = Forecast(
            forecast.curve, forecast.cut, shares, forecast.widen, forecast.seed, cases=forecast.cases
        )
        comparisons, findings, sample = Comparisons(), list[Finding](), self.sample
        if (rival := self.request.rival) and sample:
            curve = self.against.summary.curve() if self.against else None
            comparisons["against"], findings = compare(
                rival, self.for_rival, self.scoring, sample, curve, whole, self.left_out
            )
        if self.segments:
            of_rows = {key: measure for key, measure in shares.items() if not (whole.cases and measure.top)}
            with_auc = replace(whole, measures=of_rows | {AUC.key: AUC}, cases=None)
            segments, gaps, of_segments = by_segment(self.segments, with_auc)
            comparisons["segments"], comparisons["segment_gaps"] = segments, gaps
            findings += of_segments
        periods, of_periods = by_period(self.counts, sample, whole) if self.counts and sample else ({}, [])
        return periods, comparisons, findings + of_periods

    def _promise(self, model: ModelFile) -> FitResult:
        """The model's result, without the promises made for another threshold, budget or amount."""
        same_amount = self.schema.roles.amount == model.predictor.encoding.schema.roles.amount
        kept = model.result if same_amount else without_money(model.result)
        ours, theirs = self.schema.roles, model.predictor.encoding.schema.roles
        if (ours.per, ours.unit) != (theirs.per, theirs.unit):
            kept = {
                **kept,
                "metrics": {key: f for key, f in kept["metrics"].items() if not parse_measure(key).top},
            }
        if self.request.threshold is None:
            return kept
        metrics = {
            key: figure for key, figure in kept["metrics"].items() if not parse_measure(key).needs_threshold
        }
        return {**kept, "metrics": metrics, "at_threshold": {}}

    def _judge(
        self, forecast: Forecast, figures: Estimates, periods: MeasuredPeriods
    ) -> tuple[HealthStatus, CalibrationResult | None, list[PeriodResult]]:
        """The status and the calibration of the whole, and each period's result."""
        model, drift, rows = self.model, self.drift, self.scored.scores.rows
        widen, selected = max(forecast.widen.values()), []
        if drift:
            widen = max(forecast.widen[AUC.key], label_widening(model, drift.sample.settled(), drift.rows))
            selected = check_labelled_part(drift, forecast.curve, rows)
        stretch = widen / forecast.widen[AUC.key] if drift else 1.0
        verdict = Verdict(model, self._promise(model) if model else None, forecast.flips, stretch, selected)
        risk = self.risk.summary.curve() if self.risk else forecast.curve
        whole, calibration = verdict.of(figures, rows, risk, widen)
        health, results = verdict.with_periods(whole, periods)
        return health | self._check_reading(), calibration, results

    def _check_reading(self) -> HealthStatus:
        """The alarms that need no labels. Labels show what drift does, so only an unread feed fails."""
        unread = self.scoring.tally.counts["bad rows", ""] + self.scored.unscored
        health = check_unread(self.drift.rows if self.drift else self.scored.scores.rows, unread)
        if self.model and self.drift:
            of_rows = check_drift(self.model, self.drift)
            health |= replace(of_rows, failing=any(f.code == "unread-feed" for f in of_rows.findings))
        return health

    def _write_report(self, result: EvaluateResult, forecast: Forecast, path: PathLike) -> None:
        from metricfit._report.html import write_report
        from metricfit._report.sign_off import describe_model

        measure, source = forecast.measures[result["metric"]], self.dataset.table.name
        content = Content("evaluate", result, source, measure, forecast.curve, forecast.corrected)
        content.threshold, content.command = forecast.cut, self.request.command
        if self.model and self.drift:
            describe_model(content, self.model, self.schema, self.drift.sample.settled().rows)
        write_report(content, path)


def evaluate_model(model: ModelFile, data: Any, request: Request) -> EvaluateResult:
    """Measure a model: by default by its own measure and AUC."""
    if request.options.roles.scores is not None:
        raise InputError("--scores measures another model's scores, so it cannot be used with a model file.")
    schema = model.predictor.schema_with(request.options.roles, ids=False, timed=True)
    if request.noise is None:
        schema = replace(schema, roles=replace(schema.roles, checked=None, checked_chance=None))
    with open_with_history(model.recipe, data, request.options) as dataset:
        return _Evaluation(dataset, grouped(model, dataset, schema), model, request).run()


@with_keywords(DataKeywords)
def evaluate(
    data: Any,
    *,
    scores: Column,
    target: Column | None = None,
    metric: str | Sequence[str] | None = None,
    noise: Noise | None = None,
    threshold: str | float | None = None,
    against: Any = None,
    by: Column | Sequence[Column] | None = None,
    amount: Column | None = None,
    per: Column | None = None,
    unit: Column | None = None,
    report: PathLike | None = None,
    **options: Unpack[DataKeywords],
) -> EvaluateResult:
    """Measure a column of any model's scores, and return what `evaluate --json` prints.

    Parameters
    ----------
    data
        In any form that `fit` takes. It may be longer than memory.
    scores, target
        The columns of scores and of labels.
    metric
        A measure, or several. By default it is "auc".
    noise
        "auto", or the rates of wrong labels, to get corrected figures too.
    threshold
        A number on the scale of the scores, or a rule such as "top=2%".
    against
        The incumbent: a model, its file, or another column of scores. Each difference gets a paired interval.
    by
        Columns whose values, or bands of numbers, each get their figures.
    amount
        The column of what is at stake in each row, to count the money that is caught and missed.
    per, unit
        "day", "week" or a column, and a column such as a card: the top of the list is then that of each
        period, and counts those units.
    report
        Where to write the HTML report.
    **options
        The data options of the command line. With `time`, each period gets its figures.

    Examples
    --------
    >>> rows = {"old": [0.1, 0.4, 0.35, 0.8] * 100, "fraud": [0, 0, 1, 1] * 100}
    >>> evaluate(rows, scores="old", target="fraud")["metrics"]["auc"]["value"]
    0.75
    """
    asked = {"metric": metric, "noise": noise, "threshold": threshold, "against": against, "by": by}
    command = call(
        "metricfit.evaluate",
        scores=scores,
        target=target,
        **asked,
        amount=amount,
        per=per,
        unit=unit,
        **options,
    )
    settings = DataOptions.of(scores=scores, target=target, per=per, unit=unit, **options)
    request = Request.of(settings, amount, report, command, **asked)
    with open_dataset(data, request.options) as dataset:
        schema = dataset.table.infer(request.options.roles, features=False)[0]
        return _Evaluation(dataset, replace(schema, asked=("time",)), None, request).run()
