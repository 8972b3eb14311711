"""`monitor`: comparing rows that have no labels yet with training, in one pass."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from metricfit._errors import listed
from metricfit._execution.dataset import DataOptions, Dataset, check_options, open_dataset
from metricfit._files import REPORT, PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._io.part import no_rows
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._model.profile import SCORE_LEVELS
from metricfit._report.content import Content
from metricfit._results import FitResult, Interval, MonitorResult, Watched, WatchedPeriod
from metricfit._scoring.health import FEWEST_ROWS, HealthStatus, bands_in_words, check_unlabelled, promised
from metricfit._scoring.periods import CellSums, Periods
from metricfit._scoring.scoring_pass import DriftCollector, ScoredBatch, ScoredChunk, ScoringPass
from metricfit._types import Array
from metricfit.metrics._intervals import standard_error, wilson

_DRIFT_ROWS, _MOST_CHARTS = 100_000, 9
_ASSUMPTION = Finding.info(
    "estimated-figures",
    "Precision and recall are estimated from the model's own probabilities. That holds while a row's values "
    "mean what they did in training. If a column is broken, or positives now arise otherwise, only labels "
    "can tell: run evaluate when they come.",
)


class _AlertSums(CellSums):
    """By time, or else by file: the rows, those flagged, and the sum of the probabilities of each."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(4)
        self._starts = np.array([piece.start for piece in dataset.pieces])

    def place(self, times: Array | None, positions: Array) -> Array:
        """Each row's time, or else the number of its file."""
        return self._starts.searchsorted(positions, "right") - 1.0 if times is None else times

    def update(self, scored: ScoredBatch) -> None:
        batch, read = scored.batch, ~np.isnan(scored.scores)
        flagged, probability = scored.flagged[read], scored.probability[read]
        terms = np.column_stack([np.ones(len(flagged)), flagged, probability, probability * flagged])
        self.add(self.place(batch.time, batch.positions)[read], terms, dated=batch.dated)


def monitor_model(
    model: ModelFile, data: Any, options: DataOptions, report: PathLike | None, command: str
) -> MonitorResult:
    """Score the rows, and judge them as a whole and period by period."""
    predictor = model.predictor
    schema = predictor.schema_with(options.roles, ids=False, timed=True)
    with open_dataset(data, options) as dataset:
        check_outputs({REPORT: report}, dataset.table.files)
        drift, sums = DriftCollector(predictor, _DRIFT_ROWS, options.memory), _AlertSums(dataset)
        tally = ScoringPass(schema, predictor, [drift, sums], labelled=False).run(dataset)
        if not drift.rows:
            raise no_rows(dataset.table.parts)
        sample, periods = drift.sample.settled(), _periods(dataset, sums)
        whole, health = _judge(model, sample, sums.total)
        by_period, period_health = _judge_periods(model, sample, sums, periods) if periods else ([], {})
        gaps = _check_gaps(model, drift.rows, by_period)
        if periods and options.roles.time is None and drift.rows >= FEWEST_ROWS:
            gaps += _check_latest_file(dataset, sums)
        health = health.with_periods(period_health) | HealthStatus(gaps)
        findings = [
            *health.findings,
            *(periods.findings() if periods else []),
            *drift.check_huge_amounts(),
            _ASSUMPTION,
            *check_options(dataset, schema, "monitor", predictor.encoding.schema),
            *tally.findings(schema),
            *drift.unseen.findings(warn=False),
        ]
    result: MonitorResult = {
        **whole,
        "status": health.status,
        "threshold": predictor.threshold,
        "threshold_rule": model.result["threshold_rule"],
        "promised": promised(model.result),
        "periods": by_period,
        **reported(findings),
    }
    if report is not None:
        from metricfit._report.html import write_report

        content = Content("monitor", result, dataset.table.name, command=command)
        write_report(_with_charts(content, predictor, sample, [health, *period_health.values()]), report)
    raise_warnings(result)
    return result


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
    for name, rows, totals in zip(periods.names, members, periods.totals(sums)):
        result, statuses[name] = _judge(model, sample[rows], totals, len(members), is_period=True)
        results.append(WatchedPeriod(period=name, **result))
    return results, statuses


def _judge(
    model: ModelFile, sample: ScoredChunk, sums: Array, looks: int = 1, *, is_period: bool = False
) -> tuple[Watched, HealthStatus]:
    """Compare some rows with training, from their exact `sums` and a sample of them."""
    rows, flagged, positives, hits = map(float, sums)
    shift, health = check_unlabelled(model, sample, int(rows), int(flagged), looks, is_period=is_period)
    figures = {
        "flagged": _share(flagged, rows, rows),
        "precision": _estimated(model.result, "precision", hits, flagged),
        "recall": _estimated(model.result, "recall", hits, positives),
    }
    result = Watched(
        rows=int(rows),
        flagged=int(flagged),
        status=health.status,
        at_threshold=figures,
        score_shift=shift,
        drift=health.drift,
    )
    return result, health


def _estimated(trained: FitResult, name: str, part: float, whole: float) -> Interval:
    """A share of the probabilities. Its interval allows for these rows' luck, and the held-out ones'."""
    promise = trained.get("corrected_at_threshold", trained["at_threshold"])[name]
    middle = (promise["low"] + promise["high"]) / 2
    unsure = standard_error(promise) ** 2 / max(middle * (1 - middle), 1e-12)
    return _share(part, whole, whole / (1 + whole * unsure))


def _share(part: float, whole: float, rows: float) -> Interval:
    if whole <= 0:
        return Interval(value=0.0, low=0.0, high=1.0)
    low, high = wilson(np.array(share := min(part / whole, 1.0)), np.array(rows))
    return Interval(value=share, low=float(low), high=float(high))


def _check_gaps(model: ModelFile, rows: int, periods: list[WatchedPeriod]) -> list[Finding]:
    """Say what could not be judged."""
    findings = []
    if rows < FEWEST_ROWS:
        message = (
            f"There are too few rows to judge: {rows:,}, where it takes {FEWEST_ROWS}. Nothing was compared "
            "with training."
        )
        findings.append(Finding.warning("few-rows", message))
    elif small := [period["period"] for period in periods if period["rows"] < FEWEST_ROWS]:
        message = f"Too few rows to judge on their own, with under {FEWEST_ROWS} each: {listed(small)}."
        findings.append(Finding.info("small-period", message))
    if model.result.get("weighted"):
        message = (
            "The model promised shares of its --weight, so the share flagged and the scores were not judged."
        )
        findings.append(Finding.info("not-compared", message))
    elif model.curves is None:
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


def _with_charts(
    content: Content, predictor: Predictor, sample: ScoredChunk, statuses: list[HealthStatus]
) -> Content:
    """Add the spread of the scores, and that of each drifted column where it moved the scores most."""
    by_effect = attrgetter("effect")
    shifts = sorted((shift for health in statuses for shift, _ in health.shifts), key=by_effect)
    worst = sorted({shift.column: shift for shift in shifts}.values(), key=by_effect, reverse=True)
    spreads = [(s.column, s.change, bands_in_words(predictor, s)) for s in worst[:_MOST_CHARTS]]
    cut = np.array(predictor.threshold if predictor.expected is None else max(predictor.threshold, 0))
    quantiles = np.quantile(predictor.compressed(sample.scores), SCORE_LEVELS)
    scores = predictor.profile.scores, quantiles, float(predictor.compressed(cut))
    return replace(content, spreads=spreads, scores=scores)
