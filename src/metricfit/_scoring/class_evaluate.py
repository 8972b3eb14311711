"""`evaluate` and `adjust` for a model of many classes or labels. Both make one pass over labelled rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._data.first_pass import FEWEST_OF_A_CLASS
from metricfit._data.new_rows import scan_new_rows
from metricfit._data.sample import LabelledRows, TrimmedSample
from metricfit._errors import InputError, listed, quote
from metricfit._execution.dataset import DataOptions, Dataset, check_options
from metricfit._features.rows import Rows
from metricfit._files import MODEL, REPORT, PathLike, check_outputs
from metricfit._findings import Finding, cited, raise_warnings, reported
from metricfit._forecast.classes import ClassRows, Tally, check_class_sizes, class_figures, forecast_classes
from metricfit._history.attach import open_with_history
from metricfit._io import labels
from metricfit._io.classes import members
from metricfit._io.options import several
from metricfit._model.classes import ClassPredictor, goal_of
from metricfit._model.file import ModelFile
from metricfit._report.content import Content
from metricfit._report.spelling import counted
from metricfit._results import FEWEST_ROWS
from metricfit._sampling import mixed
from metricfit._scoring.adjust import IN_DATA
from metricfit._scoring.class_health import (
    check_class_drift,
    class_predictor,
    class_widening,
    judge_classes,
    refuse_for_classes,
)
from metricfit._scoring.costs import Costs
from metricfit._scoring.health import HealthStatus, check_labelled_part, check_unread, grouped, promised
from metricfit._scoring.periods import LabelCounts, Periods
from metricfit._scoring.scoring_pass import DriftCollector, ScoredBatch, ScoringPass
from metricfit._types import Array
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._classes import Goal
from metricfit.metrics._curve import Curve

_DRIFT_ROWS, _ROW_BYTES, _CLASS_BYTES = 10_000, 100, 60


def _class_rows(predictor: ClassPredictor, rows: LabelledRows) -> ClassRows:
    """From rows whose numbers are the classes' scores."""
    assert rows.classes is not None
    probabilities = predictor.calibration(rows.rows.numbers)
    return ClassRows.of(
        rows, members(rows.classes, predictor.labels), probabilities, predictor.decision(probabilities)
    )


class _LabelledCollector:
    """Exact sums of the labelled rows, and a sample of them that is fair to each class."""

    def __init__(self, goal: Goal, count: int, memory: int, roles: Sequence[str]) -> None:
        self.sample = TrimmedSample(memory // (_ROW_BYTES + _CLASS_BYTES * count), memory)
        self.tallies: list[Tally] = []  # One, once there are rows.
        self._goal, self._roles = goal, roles

    def update(self, scored: ScoredBatch) -> None:
        chunk, predictor = scored.labelled, scored.predictor
        assert isinstance(predictor, ClassPredictor)
        if not (count := len(chunk)):
            return
        # A file may lack a role's column, and its rows must still join those of a file that has it.
        lacking = {"weight": np.ones(count), "group": mixed(chunk.position, 0)}
        roles: Any = {
            name: lacking[name] for name in self._roles if name in lacking and getattr(chunk, name) is None
        }
        chunk, scores = replace(chunk, **roles), Rows(chunk.risks, np.empty((count, 0), np.int32))
        beside = chunk.priority, chunk.weight, chunk.time, chunk.group
        rows = LabelledRows(scores, chunk.y, np.zeros(count, np.uint8), *beside, classes=chunk.classes)
        self.sample.update(rows)
        self._add([Tally.of(_class_rows(predictor, rows), self._goal)])

    def merge(self, other: "_LabelledCollector") -> None:
        self.sample.merge(other.sample)
        self._add(other.tallies)

    def _add(self, tallies: list[Tally]) -> None:
        every = self.tallies + tallies
        self.tallies = [sum(every[1:], every[0])] if every else []


class _LabelledPass:
    """Scores the rows that the model did not train on, and keeps what was noticed of them."""

    def __init__(self, model: ModelFile, dataset: Dataset, command: str) -> None:
        options, predictor = dataset.options, class_predictor(model)
        refuse_for_classes(
            **{role: getattr(options.roles, role) for role in ("positive", "checked", "scores")}
        )
        schema = grouped(
            model, dataset, predictor.schema_with(options.roles, ids=False, timed=command == "evaluate")
        )
        schema = replace(schema, asked=(*schema.asked, *({"weight", "group"} & {*options.roles.columns})))
        drift, self.times = DriftCollector(predictor, _DRIFT_ROWS, options.memory), LabelCounts()
        labelled = _LabelledCollector(
            goal_of(model.result), len(predictor.labels), options.memory, [*schema.roles.columns]
        )
        scoring = ScoringPass(schema, predictor, [drift, labelled, self.times])
        self.left_out = scan_new_rows(dataset, scoring, "Reading", model.trained)
        if not labelled.tallies or not labelled.sample.mass.any():
            raise InputError(f"{dataset.table.name}: {command} needs labelled rows, and there are none.")
        labelled.sample.trim()
        self.sample, self.tally = labelled.sample.weighted_rows(), labelled.tallies[0]
        self.rows, self.watched = int(labelled.sample.seen.sum()), drift.sample.settled()
        every = Curve.of(self.sample.y, self.sample.rows.numbers.max(axis=1), self.sample.weight)
        self.selected = check_labelled_part(drift, every, self.rows)
        assert self.watched.classes is not None
        self.widen = class_widening(
            model, self.watched, members(self.watched.classes, predictor.labels), drift.rows
        )
        of_rows = check_class_drift(model, drift)
        self.health = check_unread(drift.rows, scoring.tally.counts["bad rows", ""])
        self.health |= replace(of_rows, failing=any(f.code == "unread-feed" for f in of_rows.findings))
        self.health |= _check_new_classes(predictor, scoring.tally.spellings())
        self.findings = self.left_out.findings() + check_options(
            dataset, schema, command, predictor.encoding.schema
        )
        self.findings += scoring.tally.findings(schema) + drift.unseen.findings()
        self.findings += check_class_sizes(dict(zip(predictor.labels, self.tally.rows.tolist())))
        if not labelled.sample.complete:
            what = "AUC and any periods go" if command == "evaluate" else "The decision and the figures go"
            message = f"{what} by {len(self.sample):,} of the rows, to keep within --memory."
            self.findings.append(Finding.info("sampled", message))


def _check_new_classes(predictor: ClassPredictor, seen: labels.Seen) -> HealthStatus:
    known = set(map(labels.key, predictor.labels))
    if not (new := [pair for pair in labels.grouped(seen) if labels.key(pair[0]) not in known]):
        return HealthStatus()
    message = (
        f"There are {counted(sum(count for _, count in new), 'row')} of a class that training did not have"
        f"{cited(labels.with_counts(new))}. The model cannot predict it, so they count as mistakes. "
        "Check the spelling, or fit again with such rows."
    )
    return HealthStatus.alarm(
        "new-class", message, failing=False, columns=[str(predictor.encoding.schema.roles.target)]
    )


def _risks(goal: Goal, sample: LabelledRows, y: Array) -> list[Curve]:
    """Each class's scores against the rest, weighted as its probabilities are."""
    weight = goal.weighted(y, sample.weight)
    return [Curve.of(own, scores, weight) for own, scores in zip(y.T, sample.rows.numbers.T)]


def evaluate_classes(
    model: ModelFile, data: Any, metric: Any, options: DataOptions, report: PathLike | None, command: str
) -> Any:
    """Measure the model by every measure that applies, and judge that by its promise."""
    predictor, goal = class_predictor(model), goal_of(model.result)
    asked = [replace(goal, metric=str(name).strip().lower()).check().metric for name in several(metric)]
    with open_with_history(model.recipe, data, options) as dataset:
        check_outputs({REPORT: report}, dataset.table.files)
        read = _LabelledPass(model, dataset, "evaluate")
    rows = _class_rows(predictor, read.sample)
    widen = read.widen if read.sample.group is None else 1.0  # The lots keep named groups whole.
    figures = class_figures(rows, predictor.labels, goal, options.seed, widen=widen, tally=read.tally)
    health, periods = HealthStatus(read.selected), list[Any]()
    if not read.selected:
        health = judge_classes(model, figures, _risks(goal, read.sample, rows.y), read.widen)
        health, periods = _with_periods(model, read, rows, health, options.seed)
    health |= read.health
    result = {
        "rows": read.rows,
        **({"weighted": True} if read.watched.weight is not None else {}),
        "left_out": read.left_out.rows,
        "metric": (asked or [goal.metric])[0],
        **figures,
        "status": health.status,
        "promised": promised(model.result),
        "periods": periods,
        "drift": health.drift,
        **reported(health.findings + health.without_false_alarms(read.findings)),
    }
    if report is not None:
        from metricfit._report.html import write_report

        write_report(Content("evaluate", result, dataset.table.name, command=command), report)
    raise_warnings(result)  # type: ignore[arg-type]
    return result


def _with_periods(
    model: ModelFile, read: _LabelledPass, rows: ClassRows, whole: HealthStatus, seed: int
) -> tuple[HealthStatus, list[Any]]:
    """Judge each period, and add that to the status of the whole."""
    if not len(read.times.cells) or rows.time is None:
        return whole, []
    periods, goal, results, statuses = Periods.of_times(read.times), goal_of(model.result), list[Any](), {}
    places = periods.members(read.times.cell_of(rows.time))
    for name, at, (count, _) in zip(periods.names, places, periods.totals(read.times)):
        figures, statuses[name] = dict[str, Any](metrics={}, classes={}, confusion=None), HealthStatus()
        if len(at) >= FEWEST_ROWS:
            figures |= class_figures(rows[at], model.predictor.labels, goal, seed)
            risks = _risks(goal, read.sample[at], rows.y[at])
            statuses[name] = judge_classes(model, figures, risks, read.widen, len(places))
        results.append({"period": name, "rows": int(count), "status": statuses[name].status} | figures)
    health = whole.with_periods(statuses, [period["rows"] * bool(period["metrics"]) for period in results])
    of_periods = [f for f in health.findings if f.code not in {finding.code for finding in whole.findings}]
    return replace(health, findings=whole.findings + of_periods + periods.findings()), results


def adjust_classes(
    model: ModelFile,
    data: Any,
    metric: Any,
    costs: Any,
    recalibrate: bool,
    output: PathLike | None,
    options: DataOptions,
) -> ModelFile:
    """Tune the decision anew on labelled rows, for the model's own measure or for another."""
    predictor, goal = class_predictor(model), _new_goal(model, metric, costs)
    if data is None:
        raise InputError(
            "A model of many classes or labels is adjusted on labelled rows. Give some new ones."
        )
    with open_with_history(model.recipe, data, options) as dataset:
        check_outputs({MODEL: output}, dataset.table.files)
        read = _LabelledPass(model, dataset, "adjust")
    for finding in read.selected:
        raise InputError(finding.message)
    rarer = np.minimum(read.tally.rows, read.rows - read.tally.rows)
    if lacking := [name for name, count in zip(predictor.labels, rarer) if count < FEWEST_OF_A_CLASS]:
        raise InputError(
            f"{dataset.table.name}: adjust needs rows of every class, and has too few of {listed(lacking)}."
        )
    if recalibrate:
        risks = _risks(goal, read.sample, y := _class_rows(predictor, read.sample).y)
        each = [
            replace(member, calibration=calibrate_curve(risk))
            for member, risk in zip(predictor.members, risks)
        ]
        predictor = replace(predictor, members=each).calibrated(
            read.sample.rows.numbers, y, read.sample.weight
        )
    decision, figures = forecast_classes(
        _class_rows(predictor, read.sample), predictor.labels, goal, options.seed
    )
    fresh = [
        replace(f, message=IN_DATA + f.message)
        for f in read.health.warnings + read.findings
        if f.code != "alert-rate"
    ]
    result = _adjusted_result(model.result, figures, read, recalibrate, fresh)
    adjusted = ModelFile(
        predictor.deciding(decision, read.sample.rows.numbers, read.sample.weight),
        result,
        None,
        model.trained,
        model.recipe,
    )
    if output is not None:
        adjusted.write(output)
    raise_warnings(reported(fresh))
    return adjusted


def _new_goal(model: ModelFile, metric: Any, costs: Any) -> Goal:
    earlier = goal_of(model.result)
    if metric is None and costs is None:
        return earlier
    if costs is not None and not earlier.exclusive:
        raise InputError("--costs is for classes, of which a row has one. This model has many labels.")
    key = "cost" if metric is None else str(metric).strip().lower()
    kept_costs = earlier.costs if key == "cost" else None
    matrix = kept_costs if costs is None else Costs.of(costs).matrix(model.predictor.labels)
    goal = Goal(key, earlier.exclusive, matrix).check()
    if (key == "ranking-loss") != (earlier.metric == "ranking-loss"):
        raise InputError(f"ranking-loss weights the rows in training, so {quote(key)} needs a new fit.")
    return goal


def _adjusted_result(
    earlier: Any, figures: Any, read: _LabelledPass, recalibrated: bool, fresh: list[Finding]
) -> Any:
    """The result with the new figures, and the step added to its history and to its findings."""
    by = counted(read.rows, "labelled row")
    counts = {name: each["rows"] for name, each in figures["classes"].items()}
    for name, each in figures["classes"].items():
        each["rows"] = earlier["classes"][name]["rows"]
    step = {
        "metric": figures["metric"],
        "earlier_metric": earlier["metric"],
        "recalibrated": bool(recalibrated),
        "by": by,
    }
    also = "the probabilities were recalibrated, and " if recalibrated else ""
    note = Finding.info(
        "adjusted", f"Adjusted by {by}: {also}the decision was tuned for {goal_of(figures).rule}."
    )
    findings = map(Finding.from_state, earlier["findings"])
    lasting = [f for f in findings if f.code != "adjusted" and not f.message.startswith(IN_DATA)]
    return {
        **earlier,
        **figures,
        "weighted": read.watched.weight is not None,
        "held_out": earlier["held_out"]
        | {"rows": read.rows, "classes": counts, "method": "the rows given to adjust"},
        "adjusted": [*earlier["adjusted"], step],
        **reported([*fresh, note, *lasting]),
    }
