"""`evaluate`: measuring a model, or a column of scores, on labelled rows, in one pass."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.opening import open_dataset
from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset, Summary, scan
from metricfit._files import PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._io.batch import Batch
from metricfit._io.schema import Schema, flag
from metricfit._io.tally import Tally
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._report.content import Content
from metricfit._results import Estimates, EvaluateResult, FitResult
from metricfit._selection.estimates import estimates, intervals
from metricfit._selection.optimism import as_on_new_rows
from metricfit._summaries.scores import ScoredRows
from metricfit._workflows.keywords import Column, DataKeywords, Noise, with_keywords
from metricfit._workflows.options import on_options
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, Measure, parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold, default_rule, parse_rule, threshold_findings
from metricfit.noise._corrected import true_curve
from metricfit.noise._rates import NO_NOISE, Given, Rates, parse_rates

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Where a threshold falls depends on the rows, which adds to the error of each figure at it.
_FITTED_WIDENING = 1.15


@dataclass(frozen=True)
class Request:
    """What was asked for, parsed before any data is read."""

    measures: list[Measure]
    threshold: Rule | float | None
    noise: Given | None
    report: PathLike | None
    options: DataOptions

    @classmethod
    def of(
        cls, metric: Any, threshold: Any, noise: Any, report: PathLike | None, options: DataOptions
    ) -> "Request":
        names = () if metric is None else [metric] if isinstance(metric, str | Measure) else metric
        if not np.iterable(names):
            raise InputError(f"metric must be a measure or a list of them, not {quote(metric)}.")
        rates = None if noise is None and options.roles.checked is None else parse_rates(noise)
        return cls(
            [parse_measure(name) for name in names], _parse_threshold(threshold), rates, report, options
        )


def _parse_threshold(threshold: Any) -> Rule | float | None:
    """A rule, or a plain number on the scale of the scores."""
    if threshold is None:
        return None
    with suppress(TypeError, ValueError):
        if np.isfinite(number := float(threshold)):
            return number
    return parse_rule(threshold)


@dataclass
class _Evaluation(Summary):
    """A predictor's scores, or else a column's, by label; and what was noticed while reading them."""

    schema: Schema
    predictor: Predictor | None
    options: DataOptions

    def __post_init__(self) -> None:
        self.scored, self.tally = ScoredRows(self.options.memory), Tally()
        self.drift = self.predictor.drift_counts() if self.predictor else None

    def update(self, batch: Batch) -> None:
        # A column that only the model's training named may be absent. One named now may not.
        read = {
            "weight": batch.weight,
            "group": batch.group,
            "checked": batch.checked,
            "checked_chance": batch.chance,
        }
        for role, column in read.items():
            if (name := getattr(self.options.roles, role)) is not None and column is None:
                raise InputError(f"{batch.source}: there is no column {quote(name)} for {flag(role)}.")
        scores = self.predictor.score(batch, self.drift) if self.predictor else batch.scores
        assert scores is not None
        self.scored.update(batch, scores)

    def blank(self) -> "_Evaluation":
        return replace(self)

    def merge(self, other: "_Evaluation") -> None:
        self.scored.merge(other.scored)
        self.tally.merge(other.tally)
        if self.drift and other.drift:
            self.drift.merge(other.drift)

    def finish(self) -> None:
        self.predictor = None


def _own_threshold(
    request: Request, measures: list[Measure], curve: Curve
) -> tuple[float, Rule | str, list[Finding]]:
    """A threshold that no model brought, and the rule that set it on these rows, or else its origin."""
    if isinstance(request.threshold, float):
        return request.threshold, f"{request.threshold:g}", []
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


def _default_measures(trained: FitResult | None, total: float) -> tuple[list[Measure], list[Finding]]:
    """A model's own measure, as a share if it is a count of more rows than there are; and AUC."""
    measure = parse_measure(trained["metric"]) if trained else AUC
    if not trained or not isinstance(measure.value, int) or measure.value <= total:
        return list(dict.fromkeys([measure, AUC])), []
    share = replace(measure, value=min(1.0, float(f"{measure.value / max(trained['rows'], 1):.2g}")))
    message = f"There are too few rows for {measure.key}, so the same share is measured: {share.key}."
    return [share, AUC], [Finding.info("count-as-share", message)]


def _estimates(
    scored: ScoredRows,
    curve: Curve,
    measures: list[Measure],
    threshold: float,
    rule: Rule | str,
    rates: Rates | None,
    seed: int,
) -> Estimates:
    """The values are those of these rows. The intervals are for new ones, which set no threshold."""
    by_key = {measure.key: measure for measure in measures}
    widen = scored.groups.widening(
        {key: m.as_share(curve.total) for key, m in by_key.items()}, threshold, seed
    )
    found = estimates(by_key, curve, threshold, rates, seed=seed, widen=widen)
    if isinstance(rule, str):
        return found
    decided = as_on_new_rows(curve, threshold, rule, rates.trusted if rates else NO_NOISE, seed)
    deciding = {key: measure for key, measure in by_key.items() if measure.needs_threshold}
    widen = {key: factor * _FITTED_WIDENING for key, factor in widen.items()}
    later = estimates(deciding, curve, threshold, rates, decided=decided, seed=seed, widen=widen)
    own = intervals(found)
    for key, theirs in intervals(later).items():
        ours = own[key]
        ours["low"], ours["high"] = min(theirs["low"], ours["value"]), max(theirs["high"], ours["value"])
    return found


def _measure(dataset: Dataset, schema: Schema, model: ModelFile | None, request: Request) -> EvaluateResult:
    check_outputs([request.report], dataset.table.files)
    done = _Evaluation(schema, model.predictor if model else None, request.options)
    scan(dataset, done)
    scored, curve = done.scored, done.scored.scores.curve()
    measures, findings = request.measures, list[Finding]()
    if not measures:
        measures, findings = _default_measures(model.result if model else None, curve.total)
    curve.require_both_classes(f"{dataset.table.name}: {measures[0].key}")
    positive = done.tally.label_pair(schema)[1]
    findings += done.tally.findings(schema) + scored.findings(curve, positive)
    findings += on_options(dataset, schema, "evaluate", model.predictor.encoding.schema if model else None)
    findings += done.drift.findings() if done.drift else []
    rates = None if request.noise is None else scored.rates(request.noise, curve)
    findings = (rates.findings if rates else []) + findings
    true = true_curve(curve, rates)
    rule: Rule | str
    if model and request.threshold is None:
        threshold, rule = model.predictor.threshold, model.result["threshold_rule"]
    else:
        threshold, rule, of_threshold = _own_threshold(request, measures, true)
        findings += of_threshold
    result: EvaluateResult = {
        **scored.counts(positive),
        "metric": measures[0].key,
        **_estimates(scored, curve, measures, threshold, rule, rates, request.options.seed),
        "threshold": threshold,
        "threshold_rule": rule if isinstance(rule, str) else rule.text,
        **reported(findings),
    }
    if request.report is not None:
        from metricfit._report.html import write_report

        corrected, calibration = (
            None if true is curve else true,
            model.predictor.calibration if model else None,
        )
        content = Content(
            "evaluate", result, dataset.table.name, measures[0], curve, corrected, threshold, calibration
        )
        write_report(content, request.report)
    raise_warnings(result)
    return result


def evaluate_model(model: ModelFile, data: Any, request: Request) -> EvaluateResult:
    """Measure a model: by default by its own measure and AUC."""
    if request.options.roles.scores is not None:
        raise InputError("--scores measures another model's scores, so it cannot be used with a model file.")
    schema = model.predictor.schema_with(request.options.roles, ids=False)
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
    report
        Where to write the HTML report.
    **options
        The data options of the command line.

    Examples
    --------
    >>> rows = {"old": [0.1, 0.4, 0.35, 0.8] * 100, "fraud": [0, 0, 1, 1] * 100}
    >>> evaluate(rows, scores="old", target="fraud")["metrics"]["auc"]["value"]
    0.75
    """
    request = Request.of(
        metric, threshold, noise, report, DataOptions.of(scores=scores, target=target, **options)
    )
    with open_dataset(data, request.options) as dataset:
        return _measure(dataset, dataset.table.infer(request.options.roles, features=False)[0], None, request)
