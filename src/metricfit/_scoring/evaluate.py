"""The steps of `evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._execution.dataset import (
    DataOptions,
    Dataset,
    has_column,
    on_absent,
    on_options,
    open_dataset,
    scan,
)
from metricfit._files import PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._forecast.forecast import (
    Forecast,
    figures_of,
)
from metricfit._forecast.money import Amounts, asks_for_amounts, check_amounts, has_no_money, without_money
from metricfit._io.schema import Schema, column_names
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._options import Column, DataKeywords, Noise, with_keywords
from metricfit._report.content import Content, call
from metricfit._results import Comparisons, Estimates, EvaluateResult, FitResult, PartResult, PeriodResult
from metricfit._scoring.against import Rival, compare
from metricfit._scoring.evaluation import Evaluation
from metricfit._scoring.health import (
    HealthStatus,
    comparable,
    on_alert_rate,
    on_columns,
    on_labelled_part,
    on_promise,
    promised,
)
from metricfit._scoring.periods import Periods
from metricfit._scoring.segment_figures import by_segment
from metricfit._scoring.segments import cutters
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, Measure, parse_measure
from metricfit.metrics._thresholds import (
    Rule,
    choose_threshold,
    default_rule,
    parse_threshold,
    threshold_findings,
)
from metricfit.noise._corrected import corrected_where_possible, true_curve
from metricfit.noise._rates import NO_NOISE, Given, parse_rates

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Request:
    measures: list[Measure]
    threshold: Rule | None
    noise: Given | None
    rival: Rival | None
    by: tuple[str, ...]
    report: PathLike | None
    command: str
    options: DataOptions

    @classmethod
    def of(
        cls,
        *,
        metric: Any,
        noise: Noise | None,
        threshold: str | float | None,
        against: Any,
        by: Any,
        amount: Column | None,
        report: PathLike | None,
        command: str,
        options: DataOptions,
    ) -> "Request":
        names = () if metric is None else [metric] if isinstance(metric, str | Measure) else metric
        if not np.iterable(names):
            raise InputError(f"metric must be a measure or a list of them, not {quote(metric)}.")
        rates = None if noise is None and options.roles.checked is None else parse_rates(noise)
        rule = None if threshold is None else parse_threshold(threshold)
        rival = None if against is None else Rival.of(against)
        options = options.with_roles(amount=amount, against=rival and rival.column)
        measures = [parse_measure(name) for name in names]
        return cls(measures, rule, rates, rival, column_names(by), report, command, options)


def default_measures(trained: FitResult | None, total: float) -> tuple[list[Measure], list[Finding]]:
    """A model's own measure, as a share if it is a count of more rows than there are; and AUC."""
    measure = parse_measure(trained["metric"]) if trained else AUC
    if not trained or not isinstance(measure.value, int) or measure.value <= total:
        return list(dict.fromkeys([measure, AUC])), []
    share = replace(measure, value=min(1.0, float(f"{measure.value / max(trained['rows'], 1):.2g}")))
    message = f"There are too few rows for {measure.key}, so the same share is measured: {share.key}."
    return [share, AUC], [Finding.info("count-as-share", message)]


def as_shares(measures: list[Measure], curve: Curve) -> dict[str, Measure]:
    return {measure.key: measure.as_share(curve.total) for measure in measures}


def own_threshold(
    request: Request, measures: list[Measure], curve: Curve
) -> tuple[float, Rule | str, list[Finding]]:
    """A threshold that no model brought, and the rule that set it on these rows, or else its origin."""
    if request.threshold and request.threshold.is_fixed:
        return request.threshold.value, request.threshold.text, []
    if request.threshold is None and len(curve.scores) == 2:
        return float(curve.scores.mean()), "the higher of the two scores", []
    deciding = [measure for measure in measures if measure.needs_threshold]
    rule = request.threshold or default_rule((deciding or measures)[0])
    findings = threshold_findings(rule, curve)
    if deciding or request.threshold:
        message = (
            f"The threshold was set by {rule.text} on these same rows, so figures at it may be a little "
            "optimistic. To fix it beforehand, give --threshold a number."
        )
        findings.append(Finding.info("threshold-fitted", message))
    return choose_threshold(rule, curve), rule, findings


_FEWEST_OF_A_CLASS = 5


def by_period(
    done: Evaluation, measures: dict[str, Measure], threshold: float
) -> tuple[dict[str, PartResult], list[Finding]]:
    """The counts are exact. The figures come from the sample."""
    periods, sample = Periods.of_times(done.sums), done.sample.settled()
    assert sample.cell is not None
    outcomes, member = (
        sample.outcomes(done.sample.thinning(sample)),
        periods.of(done.sums.cell_of(sample.cell)),
    )
    found, small, penniless = dict[str, PartResult](), [], []
    for at, (name, (rows, positives)) in enumerate(zip(periods.names, periods.totals(done.sums))):
        own, figures = (
            outcomes[np.flatnonzero(member == at)],
            PartResult(rows=0, positives=0, metrics={}, at_threshold={}),
        )
        if own.fewest_of_a_class >= _FEWEST_OF_A_CLASS:
            figures = figures_of(own, threshold, measures, done.options.seed)
            if has_no_money(own.curve):
                figures = without_money(figures)
                penniless.append(name)
        else:
            small.append(name)
        found[name] = {**figures, "rows": int(rows), "positives": int(positives)}
    message = f"Too few rows to judge, with under {_FEWEST_OF_A_CLASS} of one class: {listed(small)}."
    findings = periods.findings() + [Finding.info("small-period", message)] * bool(small)
    message = (
        f"The positives hold no amount in {listed(penniless)}, so the money caught was not judged there."
    )
    return found, findings + [Finding.info("odd-amounts", message)] * bool(penniless)


def _read(dataset: Dataset, schema: Schema, predictor: Predictor | None, request: Request) -> Evaluation:
    rival, rule, time = request.rival, request.threshold, request.options.roles.time
    check_outputs([request.report], [*dataset.table.files, *([rival.path] if rival and rival.path else [])])
    asks_for_amounts(request.measures, rule, schema.roles.amount)
    if rule and rule.kind == "loss" and not (predictor and predictor.expected):
        raise InputError(
            f"{rule.text} is for a model that ranks by expected amount. Fit or adjust one with that rule. "
            "If the scores are expected amounts already, give --threshold the number alone."
        )
    if rival:
        rival.check(dataset)
    timed = time is not None and has_column(dataset, schema, schema.roles.time)
    cuts = cutters(dataset, request.by, schema) if request.by else []
    asked = tuple(role for role in schema.asked if timed or role != "time")
    schema = replace(schema, asked=asked, kept=tuple(own.column for own in cuts))
    known = (
        rule.value if rule and rule.is_fixed else predictor.threshold if predictor and not rule else np.inf
    )
    scan(
        dataset,
        done := Evaluation(schema, predictor, request.options, rival is not None or timed, cuts, known),
    )
    return done


def _noticed(dataset: Dataset, done: Evaluation, predictor: Predictor | None, curve: Curve) -> list[Finding]:
    schema, time = done.schema, done.options.roles.time
    findings = done.tally.findings(schema) + done.scored.findings(curve, done.tally.label_pair(schema)[1])
    findings += on_options(dataset, schema, "evaluate", predictor.encoding.schema if predictor else None)
    if done.watch and predictor:
        findings += done.watch.unseen.findings() + done.watch.on_amounts(predictor)
    if schema.roles.amount is not None:
        findings += check_amounts(schema.roles.amount, curve)
    if time is not None and "time" not in schema.asked:
        findings.append(on_absent("time", time))
    if done.by_row and (held := len(done.sample.settled())) < done.scored.scores.rows:
        message = (
            f"Periods and comparisons go by {held:,} of the rows, to keep within --memory. "
            "So their intervals are wider, and the rows that only one model flags are estimated."
        )
        findings.append(Finding.info("sampled", message))
    return findings


def _measure(dataset: Dataset, schema: Schema, model: ModelFile | None, request: Request) -> EvaluateResult:
    predictor, seed, stakes = model.predictor if model else None, request.options.seed, schema.roles.amount
    done = _read(dataset, schema, predictor, request)
    scored, curve = done.scored, done.scored.scores.curve()
    measures, findings = request.measures, list[Finding]()
    if not measures:
        measures, findings = default_measures(model.result if model else None, curve.total)
    curve.require_both_classes(f"{dataset.table.name}: {measures[0].key}")
    findings += _noticed(dataset, done, predictor, curve)
    rates = None if request.noise is None else scored.rates(request.noise, curve)
    findings = (rates.findings if rates else []) + findings
    true = true_curve(curve, rates)
    rule: Rule | str
    if model and request.threshold is None:
        threshold, rule = model.predictor.threshold, model.result["threshold_rule"]
    else:
        threshold, rule, of_threshold = own_threshold(request, measures, true)
        findings += of_threshold
    amounts = None
    if stakes is not None and curve.amounts is not None:
        amounts = Amounts(stakes, float(curve.amounts[0].sum()))
    figures = Forecast(
        curve,
        threshold,
        {measure.key: measure for measure in measures},
        scored.groups.widening(as_shares(measures, curve), threshold, seed),
        seed,
        None if isinstance(rule, str) else rule,
        rates.trusted if rates else NO_NOISE,
        rates,
        amounts=amounts,
    ).observed()

    shares, parts = as_shares(measures, curve), Comparisons()
    periods, on_periods = by_period(done, shares, threshold) if len(done.sums.cells) else ({}, [])
    if request.rival:
        parts["against"], on_rival = compare(request.rival, dataset, done, shares, curve, threshold)
        findings += on_rival
    if done.segments:
        parts["segments"], parts["segment_gaps"], on_segments = by_segment(
            done, shares | {AUC.key: AUC}, threshold
        )
        findings += on_segments
    verdict, each, promise = HealthStatus(), dict.fromkeys(periods, HealthStatus()), None
    if model:
        same_amount = stakes == model.predictor.encoding.schema.roles.amount
        promise = comparable(model.result, same_threshold=request.threshold is None, same_amount=same_amount)
        verdict, each = _judged(model, promise, done, curve, figures, periods)
    result: EvaluateResult = {
        **scored.counts(done.tally.label_pair(schema)[1]),
        "metric": measures[0].key,
        **figures,
        "threshold": threshold,
        "threshold_rule": rule if isinstance(rule, str) else rule.text,
        "status": verdict.status,
        "promised": promised(promise) if promise else None,
        "periods": [
            PeriodResult(period=name, status=each[name].status, **own) for name, own in periods.items()
        ],
        "drift": verdict.drift,
        **parts,
        **reported(verdict.findings + findings + on_periods),
    }
    if request.report is not None:
        from metricfit._report.html import write_report

        content = Content("evaluate", result, dataset.table.name, measures[0], curve, command=request.command)
        content.corrected, content.threshold = None if true is curve else true, threshold
        content.calibration = predictor.calibration if predictor else None
        if predictor and predictor.expected:
            content.risk = corrected_where_possible(done.risk.curve(), rates.trusted if rates else NO_NOISE)
        write_report(content, request.report)
    raise_warnings(result)
    return result


def _judged(
    model: ModelFile,
    promise: FitResult,
    done: Evaluation,
    curve: Curve,
    figures: Estimates,
    periods: dict[str, PartResult],
) -> tuple[HealthStatus, dict[str, HealthStatus]]:
    """Of the whole, and of each period. With labels at hand, only a broken promise is a failure."""
    watch, scores, judge = (done.watch, done.scored.scores, partial(on_promise, promise))
    assert watch is not None
    each = {name: judge(own, looks=len(periods)) for name, own in periods.items()}
    overall = judge(
        PartResult(
            rows=scores.rows,
            positives=scores.positives,
            metrics=figures["metrics"],
            at_threshold=figures["at_threshold"],
        )
    )
    verdict = overall.with_periods(each)
    if selected := on_labelled_part(watch, curve, scores.rows):  # The promise was for other rows than these.
        overall = verdict = HealthStatus(selected)
        each = dict.fromkeys(each, verdict)
    rate = HealthStatus() if done.scored.weighted else on_alert_rate(model.result, watch.rows, watch.flagged)
    of_rows = replace(rate | on_columns(model, watch.sample.settled()), failing=False)
    return replace(verdict, findings=overall.findings or verdict.findings) | of_rows, each


def evaluate_model(model: ModelFile, data: Any, request: Request) -> EvaluateResult:
    """Measure a model: by default by its own measure and AUC."""
    if request.options.roles.scores is not None:
        raise InputError("--scores measures another model's scores, so it cannot be used with a model file.")
    schema = model.predictor.schema_with(request.options.roles, ids=False, timed=True)
    if request.noise is None:
        schema = replace(schema, roles=replace(schema.roles, checked=None, checked_chance=None))
    with open_dataset(data, request.options) as dataset:
        return _measure(dataset, schema, model, request)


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
    report: PathLike | None = None,
    **options: "Unpack[DataKeywords]",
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
    asked: dict[str, Any] = {
        "metric": metric,
        "noise": noise,
        "threshold": threshold,
        "against": against,
        "by": by,
        "amount": amount,
    }
    command = call("metricfit.evaluate", scores=scores, target=target, **asked, **options)
    settings = DataOptions.of(scores=scores, target=target, **options)
    request = Request.of(**asked, report=report, command=command, options=settings)
    with open_dataset(data, request.options) as dataset:
        schema = dataset.table.infer(request.options.roles, features=False)[0]
        return _measure(dataset, replace(schema, asked=("time",)), None, request)
