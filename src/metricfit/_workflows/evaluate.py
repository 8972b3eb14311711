"""Measuring a model, or a column of scores, on labelled rows, in one pass."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.executor import Piece, Workers, pieces_of, report_reading, working_on
from metricfit._files import PathLike, check_output
from metricfit._io.schema import Schema
from metricfit._io.table import Table
from metricfit._io.tally import Tally
from metricfit._model.predictor import Predictor
from metricfit._report.content import Content
from metricfit._selection.estimates import estimates
from metricfit._summaries.scores import Evidence, source_name
from metricfit._workflows.options import DataOptions
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import AUC
from metricfit.metrics._spec import Measure, parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold, default_rule, parse_rule
from metricfit.noise._corrected import corrected_curve
from metricfit.noise._rates import parse_rates


@dataclass(frozen=True)
class _Request:
    """What was asked for, parsed before any data is read."""

    measures: list[Measure]
    threshold: Rule | float | None
    noise: tuple[float | None, float | None] | None
    report: PathLike | None
    options: DataOptions

    @classmethod
    def of(cls, metric: Any, threshold: Any, noise: Any, report: PathLike | None, options: Any) -> "_Request":
        names = () if metric is None else [metric] if isinstance(metric, str | Measure) else metric
        if not np.iterable(names):
            raise InputError(f"metric must be a measure or a list of them, not {quote(metric)}.")
        settings = DataOptions.of(**options)
        rates = None if noise is None and settings.roles.checked is None else parse_rates(noise)
        return cls(
            [parse_measure(name) for name in names], _parse_threshold(threshold), rates, report, settings
        )


def _parse_threshold(threshold: Any) -> Rule | float | None:
    """A rule, or a plain number on the scale of the scores."""
    if threshold is None:
        return None
    with suppress(TypeError, ValueError):
        if np.isfinite(number := float(threshold)):
            return number
    return parse_rule(threshold)


class _Pass:
    """The evidence of some pieces of the table, and what was noticed while reading them."""

    def __init__(self, schema: Schema, fitted: Predictor | None, options: DataOptions) -> None:
        self.schema, self.fitted, self._named = schema, fitted, options.roles
        self.evidence, self.tally = Evidence(options.memory), Tally()
        self.watch = fitted.watch() if fitted else None

    def read(self, piece: Piece) -> Iterator[None]:
        """Add a piece, pausing after each batch."""
        for start, batch in piece.batches(self.schema, self.tally, labelled=True):
            # A column that only the model's training named may be absent. One named now may not.
            for role in ("weight", "group", "checked"):
                if (name := getattr(self._named, role)) is not None and getattr(batch, role) is None:
                    raise InputError(f"{piece.part.name}: there is no column {quote(name)} for --{role}.")
            scores = self.fitted.score(batch, self.watch) if self.fitted else batch.scores
            assert scores is not None
            self.evidence.update(batch, scores, start)
            yield

    def merge(self, other: "_Pass") -> None:
        self.evidence.merge(other.evidence)
        self.tally.merge(other.tally)
        if self.watch and other.watch:
            self.watch.merge(other.watch)


def _read_apart(blank: Callable[[], _Pass], piece: Piece) -> _Pass:
    done = blank()
    for _ in done.read(piece):
        pass
    done.fitted = None  # The model need not travel back.
    return done


def _read(
    table: Table, workers: Workers, schema: Schema, fitted: Predictor | None, request: _Request
) -> _Pass:
    if request.report is not None:
        check_output(request.report, table.paths)
    blank = partial(_Pass, schema, fitted, request.options)
    if workers.remote:
        return workers.merged(partial(_read_apart, blank), pieces_of(table.parts))
    done = blank()
    for piece in pieces_of(table.parts):
        for _ in done.read(piece):
            report_reading(table, done.tally)
    return done


def _own_threshold(request: _Request, curve: Curve, notes: list[str]) -> tuple[float, str]:
    """A threshold that no model brought, and how it was set."""
    if isinstance(request.threshold, float):
        return request.threshold, f"{request.threshold:g}"
    if request.threshold is None and len(curve.scores) == 2:
        return float(curve.scores.mean()), "the higher of the two scores"
    deciding = [measure for measure in request.measures if measure.needs_threshold]
    rule = request.threshold or default_rule((deciding or request.measures)[0])
    threshold = choose_threshold(rule, curve, notes)
    if deciding or request.threshold:
        notes.append(
            f"The threshold was set by {rule.text} on these same rows, so figures at it may be a little "
            "optimistic. To fix it beforehand, give --threshold a number."
        )
    return threshold, rule.text


def _conclude(
    done: _Pass, request: _Request, content: Content, notes: list[str], saved: tuple[float, str] | None = None
) -> dict[str, Any]:
    """The summary, and the report if one was asked for. `saved` is a model's threshold and its rule."""
    evidence, curve = done.evidence, done.evidence.scores.curve()
    curve.require_both_classes(f"{content.source}: {request.measures[0].key}")
    positive = done.tally.label_pair(done.schema)[1]
    notes += done.tally.notes(done.schema) + evidence.notes(curve, positive)
    notes += done.watch.notes() if done.watch else []
    rates = None if request.noise is None else evidence.rates(request.noise, curve)
    notes += rates.notes if rates else []
    true = corrected_curve(curve, rates.applied) if rates else curve
    threshold, rule = saved if saved and request.threshold is None else _own_threshold(request, true, notes)
    how: dict[str, Any] = {"seed": request.options.seed, "widen": evidence.groups.widening()}
    summary = {
        **evidence.counts(positive),
        "metric": request.measures[0].key,
        **estimates({m.key: m for m in request.measures}, curve, threshold, rates, **how),
        "threshold": threshold,
        "threshold_rule": rule,
        "notes": notes,
    }
    if request.report is not None:
        from metricfit._report.html import write_report

        shown = replace(content, result=summary, measure=request.measures[0], threshold=threshold)
        write_report(replace(shown, curve=curve, corrected=None if true is curve else true), request.report)
    return summary


def _own_measure(trained: dict[str, Any], total: float, notes: list[str]) -> Measure:
    """The model's measure; as a share, if it is a count of more rows than there are."""
    measure = parse_measure(trained["metric"])
    if measure.kind != "prec" or not isinstance(measure.value, int) or measure.value <= total:
        return measure
    share = Measure("prec", min(1.0, float(f"{measure.value / max(trained['rows'], 1):.2g}")))
    notes.append(f"There are too few rows for {measure.key}, so the same share is measured: {share.key}.")
    return share


def evaluate_model(
    fitted: Predictor,
    trained: dict[str, Any],
    data: Any,
    *,
    metric: Any = None,
    noise: Any = None,
    threshold: Any = None,
    report: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure a model: by default by its own measure and AUC. `trained` is the summary of its fit."""
    request = _Request.of(metric, threshold, noise, report, options)
    if request.options.roles.scores is not None:
        raise InputError("--scores measures another model's scores, so it cannot be used with a model file.")
    notes: list[str] = []
    with working_on(data, request.options) as (table, workers):
        done = _read(table, workers, fitted.schema_with(request.options.roles, ids=False), fitted, request)
    if not request.measures:
        own = _own_measure(trained, done.evidence.scores.curve().total, notes)
        request = replace(request, measures=list(dict.fromkeys([own, AUC])))
    content = Content("evaluate", {}, source_name(table), calibration=fitted.calibration)
    return _conclude(done, request, content, notes, (fitted.threshold, trained["threshold_rule"]))


def evaluate_scores(
    data: Any,
    *,
    scores: str,
    target: str | None = None,
    metric: Any = None,
    noise: Any = None,
    threshold: Any = None,
    report: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure a column of another model's scores: by default by AUC."""
    request = _Request.of(
        metric or AUC, threshold, noise, report, options | {"scores": scores, "target": target}
    )
    notes: list[str] = []
    with working_on(data, request.options) as (table, workers):
        done = _read(table, workers, table.infer(request.options.roles, notes, features=False), None, request)
    return _conclude(done, request, Content("evaluate", {}, source_name(table)), notes)
