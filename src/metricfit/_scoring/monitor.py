"""`monitor`: comparing rows that have no labels yet with training, in one pass."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._errors import listed
from metricfit._execution.dataset import DataOptions, Dataset, on_options, open_dataset, scan
from metricfit._execution.scan import Accumulator
from metricfit._files import PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._io.part import no_rows
from metricfit._io.schema import Batch, Schema
from metricfit._io.source import ReadStats
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._model.profile import SCORE_LEVELS
from metricfit._report.content import Content, Spread
from metricfit._results import FitResult, Interval, MonitorResult, Watched, WatchedPeriod
from metricfit._scoring.drift import bands_in_words
from metricfit._scoring.health import (
    FEWEST_ROWS,
    HealthStatus,
    on_alert_rate,
    on_columns,
    on_scores,
    promised,
)
from metricfit._scoring.periods import CellSums, Periods
from metricfit._scoring.scoring_pass import DriftCollector, ScoredChunk
from metricfit._types import Array
from metricfit.metrics._intervals import standard_error, wilson

_WATCHED_ROWS, _MOST_CHARTS = 100_000, 9
_ASSUMPTION = Finding.info(
    "estimated-figures",
    "Precision and recall are estimated from the model's own probabilities. That holds while a row's values "
    "mean what they did in training. If a column is broken, or positives now arise otherwise, only labels "
    "can tell: run evaluate when they come.",
)


@dataclass
class _Monitoring(Accumulator):
    """`sums` has the rows, those flagged, and the probabilities of each of the two."""

    labelled, ids = False, False

    schema: Schema
    predictor: Predictor | None
    memory: int
    starts: Array  # The first position of each file.

    def __post_init__(self) -> None:
        assert self.predictor is not None
        self.tally, self.sums = ReadStats(), CellSums(4)
        self.watch = DriftCollector(self.predictor, _WATCHED_ROWS, self.memory)

    def update(self, batch: Batch) -> None:
        predictor = self.predictor
        assert predictor is not None
        found = predictor.score(batch)
        cell = self.starts.searchsorted(batch.positions, "right") - 1.0 if batch.time is None else batch.time
        self.watch.update(predictor, batch, found, cell)
        read = ~np.isnan(found.scores)
        flagged, chance = found.scores[read] > predictor.threshold, predictor.calibration(found.risk[read])
        terms = np.column_stack([np.ones(len(chance)), flagged, chance, chance * flagged])
        self.sums.update(cell[read], terms, dated=batch.dated)

    def blank(self) -> "_Monitoring":
        return replace(self)

    def merge(self, other: "_Monitoring") -> None:
        self.tally.merge(other.tally)
        self.sums.merge(other.sums)
        self.watch.merge(other.watch)

    def finish(self) -> None:
        self.predictor = None


def monitor_model(
    model: ModelFile, data: Any, options: DataOptions, report: PathLike | None, command: str
) -> MonitorResult:
    predictor = model.predictor
    schema = predictor.schema_with(options.roles, ids=False, timed=True)
    with open_dataset(data, options) as dataset:
        check_outputs([report], dataset.table.files)
        done = _Monitoring(
            schema, predictor, options.memory, np.array([piece.start for piece in dataset.pieces])
        )
        scan(dataset, done, stage="Scoring")
        if not done.watch.rows:
            raise no_rows(dataset.table.parts)
        sample, periods = done.watch.sample.settled(), _periods(dataset, done.sums)
        whole, verdict = _judged(model, sample, done.sums.total, looks=1, dated=False)
        each = {}
        if periods and sample.cell is not None:
            member = periods.of(done.sums.cell_of(sample.cell))
            for at, (name, sums) in enumerate(zip(periods.names, periods.totals(done.sums))):
                each[name] = _judged(
                    model, sample[np.flatnonzero(member == at)], sums, looks=len(periods.names), dated=True
                )
        verdict = verdict.with_periods({name: own for name, (_, own) in each.items()})
        small = [name for name, (own, _) in each.items() if own["rows"] < FEWEST_ROWS]
        verdict |= HealthStatus(
            _on_gaps(model, whole["rows"], small)
            + _on_latest_file(dataset, done.sums, periods) * (whole["rows"] >= FEWEST_ROWS)
        )
        findings = [
            *verdict.findings,
            *(periods.findings() if periods else []),
            *done.watch.on_amounts(predictor),
            _ASSUMPTION,
            *on_options(dataset, schema, "monitor", predictor.encoding.schema),
            *done.tally.findings(schema),
            *done.watch.unseen.findings(warn=False),
        ]
    result: MonitorResult = {
        **whole,
        "status": verdict.status,
        "threshold": predictor.threshold,
        "threshold_rule": model.result["threshold_rule"],
        "promised": promised(model.result),
        "periods": [WatchedPeriod(period=name, **own) for name, (own, _) in each.items()],
        **reported(findings),
    }
    if report is not None:
        from metricfit._report.html import write_report

        content = Content(
            "monitor", result, dataset.table.name, command=command, threshold=predictor.threshold
        )
        content.spreads = _spreads(predictor, verdict, [own for _, own in each.values()])
        content.scores = _scores(predictor, sample)
        write_report(content, report)
    raise_warnings(result)
    return result


def _periods(dataset: Dataset, sums: CellSums) -> Periods | None:
    parts = dataset.table.parts
    if dataset.options.roles.time is not None:
        return Periods.of_times(sums) if len(sums.cells) else None
    several = len(parts) > 1 and all(part.partition is None for part in parts)
    return Periods.of_files(sums, [part.name for part in parts]) if several else None


def _judged(
    model: ModelFile, sample: ScoredChunk, sums: Array, looks: int, *, dated: bool
) -> tuple[Watched, HealthStatus]:
    """`dated` rows are of one period, so their place in the calendar alone may move their scores."""
    rows, flagged, positives, hits = map(float, sums)
    shift, of_scores = on_scores(model, sample)
    rate, predictor = on_alert_rate(model.result, int(rows), int(flagged), looks), model.predictor
    if dated and (rate | of_scores).findings and predictor.profile.calendar.any() and sample.rows is not None:
        scores = predictor.encoded_scores(predictor.profile.at_any_time(predictor.encoding, sample.rows))
        still = on_alert_rate(model.result, len(scores), int((scores > predictor.threshold).sum()), looks)
        rate = rate if still.findings else still
        of_scores = (
            of_scores if on_scores(model, replace(sample, scores=scores))[1].findings else HealthStatus()
        )
    verdict = rate | on_columns(model, sample, looks) | of_scores
    figures = {
        "flagged": _share(flagged, rows, rows),
        "precision": _estimated(model.result, "precision", hits, flagged),
        "recall": _estimated(model.result, "recall", hits, positives),
    }
    result = Watched(
        rows=int(rows),
        flagged=int(flagged),
        status=verdict.status,
        at_threshold=figures,
        score_shift=shift,
        drift=verdict.drift,
    )
    return result, verdict


def _estimated(trained: FitResult, name: str, part: float, whole: float) -> Interval:
    """The interval allows for the luck of these rows, and of the held-out ones behind the probabilities."""
    promise = trained.get("corrected_at_threshold", trained["at_threshold"])[name]
    middle = (promise["low"] + promise["high"]) / 2
    unsure = standard_error(promise) ** 2 / max(middle * (1 - middle), 1e-12)
    return _share(part, whole, whole / (1 + whole * unsure))


def _share(part: float, whole: float, rows: float) -> Interval:
    if whole <= 0:
        return Interval(value=0.0, low=0.0, high=1.0)
    low, high = wilson(np.array(share := min(part / whole, 1.0)), np.array(rows))
    return Interval(value=share, low=float(low), high=float(high))


def _on_gaps(model: ModelFile, rows: int, small: list[str]) -> list[Finding]:
    """What could not be judged."""
    findings = []
    if rows < FEWEST_ROWS:
        message = (
            f"There are too few rows to judge: {rows:,}, where it takes {FEWEST_ROWS}. Nothing was compared "
            "with training."
        )
        findings.append(Finding.warning("few-rows", message))
    elif small:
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


def _on_latest_file(dataset: Dataset, sums: CellSums, periods: Periods | None) -> list[Finding]:
    """A feed that was cut short must not pass for one that is well."""
    if periods is None or dataset.options.roles.time is not None:
        return []
    parts = dataset.table.parts
    if (rows := int(sums.sums[sums.cells == len(parts) - 1, 0].sum())) >= FEWEST_ROWS:
        return []
    message = f"There are too few rows to judge in the latest file, {parts[-1].name}: {rows:,}."
    return [Finding.warning("few-rows", message)]


def _spreads(predictor: Predictor, whole: HealthStatus, periods: list[HealthStatus]) -> list[Spread]:
    """Each drifted column where it moved the scores most."""
    every = sorted(
        (own for verdict in (whole, *periods) for own, _ in verdict.shifts), key=lambda own: own.effect
    )
    worst = sorted({own.column: own for own in every}.values(), key=lambda own: -own.effect)[:_MOST_CHARTS]
    return [Spread(own.column, own.effect, own.change, bands_in_words(predictor, own)) for own in worst]


def _scores(predictor: Predictor, sample: ScoredChunk) -> tuple[Array, Array, float]:
    cut = np.array(predictor.threshold if predictor.expected is None else max(predictor.threshold, 0))
    return (
        predictor.profile.scores,
        np.quantile(predictor.steady(sample.scores), SCORE_LEVELS),
        float(predictor.steady(cut)),
    )
