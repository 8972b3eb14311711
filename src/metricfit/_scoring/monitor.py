"""`monitor`: comparing rows that have no labels yet with training, in one pass."""

from dataclasses import replace
from operator import attrgetter
from typing import Any, cast

import numpy as np

from metricfit._errors import listed
from metricfit._execution.dataset import DataOptions, Dataset, check_options
from metricfit._files import REPORT, PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._history.attach import open_with_history
from metricfit._io.part import no_rows
from metricfit._io.schema import Roles, Schema
from metricfit._model.classes import ClassPredictor
from metricfit._model.file import ModelFile
from metricfit._report.content import Content
from metricfit._results import FEWEST_ROWS, MonitorResult, Watched, WatchedPeriod
from metricfit._scoring.class_health import UnlabelledClasses, class_terms
from metricfit._scoring.drift import bands_in_words
from metricfit._scoring.health import HealthStatus, promised, watching
from metricfit._scoring.periods import CellSums, Periods
from metricfit._scoring.queues import CaseCollector
from metricfit._scoring.scoring_pass import DriftCollector, ScoredBatch, ScoredChunk, ScoringPass
from metricfit._scoring.unlabelled import Totals, Unlabelled
from metricfit._types import Array
from metricfit.metrics._measure import parse_measure

_DRIFT_ROWS, _MOST_CHARTS = 100_000, 9
_TERMS_AT_ONCE = 2**21


class _AlertSums(CellSums):
    """The `Totals` by time, or else by file."""

    def __init__(self, dataset: Dataset, classes: int) -> None:
        super().__init__(classes * len(Totals._fields))
        self._starts = np.array([piece.start for piece in dataset.pieces])
        self._timed = dataset.options.roles.time is not None  # --per may have the times read too.

    def place(self, times: Array | None, positions: Array) -> Array:
        """Each row's time, or else the number of its file."""
        return (
            times
            if self._timed and times is not None
            else self._starts.searchsorted(positions, "right") - 1.0
        )

    def update(self, scored: ScoredBatch) -> None:
        batch, places = scored.batch, self.place(scored.batch.time, scored.batch.positions)
        if not isinstance(predictor := scored.predictor, ClassPredictor):
            terms = Totals.terms(scored.scores, scored.flagged, scored.probability, scored.weight)
            self.add(places, terms, dated=batch.dated and self._timed)
            return
        for at in np.array_split(np.arange(batch.rows), 1 + batch.rows * len(self.total) // _TERMS_AT_ONCE):
            terms = class_terms(
                predictor, scored.risk[at], None if scored.weight is None else scored.weight[at]
            )
            self.add(places[at], terms, dated=batch.dated and self._timed)


def monitor_model(
    model: ModelFile, data: Any, options: DataOptions, report: PathLike | None, command: str
) -> MonitorResult:
    """Score the rows, and judge them as a whole and period by period."""
    predictor, schema = model.predictor, _schema(model, options.roles)
    classes = len(model.result.get("classes", [0]))
    with open_with_history(model.recipe, data, options) as dataset:
        check_outputs({REPORT: report}, dataset.table.files)
        drift = DriftCollector(predictor, _DRIFT_ROWS // min(classes, 5), options.memory)
        sums = _AlertSums(dataset, classes)
        queues = _queues(model, schema, options.memory)
        tally = ScoringPass(schema, predictor, [drift, sums, *queues], labelled=False).run(dataset)
        if not drift.rows:
            raise no_rows(dataset.table.parts)
        sample, periods = drift.sample.settled(), _periods(dataset, sums)
        rows, whole, health = _judge(model, sample, sums.total)
        by_period, period_health = _judge_periods(model, sample, sums, periods) if periods else ([], {})
        gaps = _check_gaps(rows, by_period)
        if periods and options.roles.time is None and drift.rows >= FEWEST_ROWS:
            gaps += _check_latest_file(dataset, sums)
        sizes = [period["rows"] if period["rows"] >= FEWEST_ROWS else 0 for period in by_period]
        with_periods = health.with_periods(period_health, sizes) | HealthStatus(gaps)
        findings = [
            *with_periods.findings,
            *(periods.findings() if periods else []),
            *drift.check_huge_amounts(),
            *check_options(dataset, schema, "monitor", predictor.encoding.schema),
            *with_periods.without_false_alarms(tally.findings(schema)),
            *drift.unseen.findings(warn=False),
        ]
    result: MonitorResult = {
        **whole,
        "status": with_periods.status,
        "drift": with_periods.drift,
        **cast(Any, {key: part for key, part in model.result.items() if key.startswith("threshold")}),
        "promised": promised(model.result),
        "periods": by_period,
        **reported(findings),
    }
    if sample.weight is not None:
        result["weighted"] = True
    for collector in queues:
        result["budget"], result["metrics"] = collector.budget(schema), collector.implied()
    if report is not None:
        content = Content("monitor", result, dataset.table.name, command=command)
        _write_report(content, rows, [health, *period_health.values()], report)
    raise_warnings(result)
    return result


def _schema(model: ModelFile, roles: Roles) -> Schema:
    """A weight or a group that is named now must be there. The model's own are read where they are."""
    schema = model.predictor.schema_with(roles, ids=False, timed=True)
    named = (role for role in ("weight", "group") if role in roles.columns)
    schema = watching(model, replace(schema, asked=(*schema.asked, *named)))
    return schema if "classes" in model.result else schema.with_slots()


def _queues(model: ModelFile, schema: Schema, memory: int) -> list[CaseCollector]:
    """What collects each period's queue, if there are any."""
    if "slots" not in schema.asked:
        return []
    return [CaseCollector([parse_measure(model.result["metric"])], memory // 2, labelled=False)]


def _periods(dataset: Dataset, sums: CellSums) -> Periods | None:
    parts = dataset.table.parts
    if dataset.options.roles.time is not None:
        return Periods.of_times(sums) if len(sums.cells) else None
    several = len(parts) > 1 and all(part.partition is None for part in parts)
    return Periods.of_files(sums, [part.name for part in parts]) if several else None


def _judge_periods(
    model: ModelFile, sample: ScoredChunk, sums: _AlertSums, periods: Periods
) -> tuple[list[WatchedPeriod], dict[str, HealthStatus]]:
    members = periods.members(sums.cell_of(sums.place(sample.time, sample.position)))
    results, statuses = [], {}
    for name, at, totals in zip(periods.names, members, periods.totals(sums)):
        _, result, statuses[name] = _judge(model, sample[at], totals, periods=len(members))
        results.append(WatchedPeriod(period=name, **result))
    return results, statuses


def _judge(
    model: ModelFile, sample: ScoredChunk, totals: Array, periods: int = 0
) -> tuple[Unlabelled, Watched, HealthStatus]:
    """Judge all the rows, or one of so many `periods`. Of many classes, the first stands for the rows."""
    if "classes" in model.result:
        classes = UnlabelledClasses.of(model, sample, totals, periods or 1)
        return classes.first, *classes.judge(is_period=bool(periods))
    rows = Unlabelled(model, sample, Totals(*totals.tolist()), periods or 1)
    health = rows.check(is_period=bool(periods))
    result = Watched(
        rows=int(rows.totals.rows),
        flagged=int(rows.totals.flagged),
        status=health.status,
        at_threshold=rows.figures(),
        score_shift=rows.score_shift,
        drift=health.drift,
    )
    return rows, result, health


def _check_gaps(whole: Unlabelled, periods: list[WatchedPeriod]) -> list[Finding]:
    """Say what could not be judged."""
    findings, model, rows = [], whole.model, int(whole.totals.rows)
    if rows < FEWEST_ROWS:
        message = (
            f"There are too few rows to judge: {rows:,}, where it takes {FEWEST_ROWS}. Nothing was compared "
            "with training."
        )
        findings.append(Finding.warning("few-rows", message))
    elif small := [period["period"] for period in periods if period["rows"] < FEWEST_ROWS]:
        message = f"Too few rows to judge on their own, with under {FEWEST_ROWS} each: {listed(small)}."
        findings.append(Finding.info("small-period", message))
    if rows >= FEWEST_ROWS and not whole.comparable:
        message = (
            "These rows have no weights to compare with the model's promise, so the share flagged and the "
            "scores were not judged."
        )
        findings.append(Finding.info("not-compared", message))
    elif model.curves is None and "classes" not in model.result:
        message = (
            "An older release made the model, and saved no held-out scores to compare with. Fit again to "
            "have them."
        )
        findings.append(Finding.info("not-compared", message))
    return findings


def _check_latest_file(dataset: Dataset, sums: CellSums) -> list[Finding]:
    """Warn if the latest file is nearly empty: a feed that was cut short must not pass for a sound one."""
    parts = dataset.table.parts
    if (rows := int(sums.sums[sums.cells == len(parts) - 1, 0].sum())) >= FEWEST_ROWS:
        return []
    message = f"There are too few rows to judge in the latest file, {parts[-1].name}: {rows:,}."
    return [Finding.warning("few-rows", message)]


def _write_report(content: Content, rows: Unlabelled, statuses: list[HealthStatus], path: PathLike) -> None:
    from metricfit._report.html import write_report

    write_report(content if "classes" in content.result else _with_charts(content, rows, statuses), path)


def _with_charts(content: Content, rows: Unlabelled, statuses: list[HealthStatus]) -> Content:
    """Add the spread of the scores, and that of each drifted column where it moved the scores most."""
    by_effect, predictor = attrgetter("effect"), rows.model.predictor
    shifts = sorted((shift for health in statuses for shift, _ in health.shifts), key=by_effect)
    worst = sorted({shift.column: shift for shift in shifts}.values(), key=by_effect, reverse=True)
    spreads = [(s.column, s.change, bands_in_words(predictor, s)) for s in worst[:_MOST_CHARTS]]
    cut = np.array(predictor.threshold if predictor.expected is None else max(predictor.threshold, 0))
    scores = predictor.profile.scores, rows.score_quantiles, float(predictor.compressed(cut))
    return replace(content, spreads=spreads, scores=scores)
