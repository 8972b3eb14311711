"""The status of a model on new rows, and what every check of them shares."""

import math
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from metricfit._errors import listed, quote
from metricfit._execution.dataset import Dataset, has_column
from metricfit._findings import Finding
from metricfit._io.schema import Schema
from metricfit._model.file import ModelFile
from metricfit._model.profile import SCORE_LEVELS
from metricfit._report.spelling import is_vague, percent
from metricfit._results import ColumnDrift, Figures, FitResult, Interval, Status
from metricfit._scoring.drift import Shift
from metricfit._scoring.scoring_pass import DriftCollector
from metricfit.metrics._curve import Curve

LABELLED = 0.9  # With fewer labels than this share, they may be those of the flagged rows alone.
_UNLIKE = 0.05  # A distance between two spreads of scores that matters.
_MANY_UNREAD, MOSTLY_UNREAD = 0.05, 0.5
_SMALL_PERIOD = 0.1  # Of the size of the period that a row usually lies in.
_OF_CELLS = ("unreadable-cells", "ambiguous-cells", "contrary-cells", "unseen-category")


@dataclass
class HealthStatus:
    """What some checks found. `|` joins two."""

    findings: list[Finding] = field(default_factory=list)
    failing: bool = False
    shifts: list[tuple[Shift, bool]] = field(default_factory=list)  # Each with whether it is an alarm.

    @classmethod
    def alarm(cls, code: str, message: str, *, failing: bool, columns: Iterable[str] = ()) -> "HealthStatus":
        return cls([Finding.warning(code, message, columns)], bool(failing))

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "warning"]

    @property
    def status(self) -> Status:
        return "failing" if self.failing else "warning" if self.warnings else "ok"

    @property
    def drift(self) -> list[ColumnDrift]:
        return [
            ColumnDrift(column=s.column, effect=s.effect, distance=s.distance, change=s.change, alarm=alarm)
            for s, alarm in self.shifts
        ]

    def __or__(self, other: "HealthStatus") -> "HealthStatus":
        return HealthStatus(
            self.findings + other.findings, self.failing or other.failing, self.shifts + other.shifts
        )

    def with_periods(self, periods: dict[str, "HealthStatus"], sizes: Sequence[float]) -> "HealthStatus":
        """Add the status of each period: a warning in any of them, and a failure in the latest.

        A small period cannot show that a failure is over. One that was not judged has the size 0.
        """
        findings = {finding.code: finding for finding in self.findings}
        warned = [(name, finding) for name, period in periods.items() for finding in period.warnings]
        for code in dict.fromkeys(finding.code for _, finding in warned):
            names, alike = zip(*((name, finding) for name, finding in warned if finding.code == code))
            where = f"In {quote(names[-1])}"
            if len(names) > 1:
                where += f", the latest of {len(names)} such periods since {quote(names[0])}"
            columns = [name for f in (*alike[::-1], findings.get(code)) if f for name in f.columns]
            message = f"{where}: {alike[-1].message}"
            if others := [name for name in columns if name not in alike[-1].columns]:
                message += f" At other times it was also {listed(others)}."
            findings[code] = Finding.warning(code, message, columns)
        usual = sum(size**2 for size in sizes) / max(sum(sizes), 1)
        latest = max((at for at, size in enumerate(sizes) if size > _SMALL_PERIOD * usual), default=0)
        failing = self.failing or any(period.failing for period in list(periods.values())[latest:])
        # A column that raised an alarm in a period is shown as it was in the latest such one.
        alarms = {s.column: (s, True) for period in periods.values() for s, alarm in period.shifts if alarm}
        shown = {shift.column: (shift, alarm) for shift, alarm in self.shifts} | alarms
        return HealthStatus(list(findings.values()), failing, ranked_shifts(shown.values()))

    def without_false_alarms(self, findings: Iterable[Finding]) -> list[Finding]:
        """Findings from reading the rows, in which a warning of cells in a harmless column is only a note."""
        harmless = {shift.column for shift, alarm in self.shifts if not alarm}
        return [
            replace(f, level="info") if f.code in _OF_CELLS and f.columns and harmless >= {*f.columns} else f
            for f in findings
        ]


def ranked_shifts(shifts: Iterable[tuple[Shift, bool]]) -> list[tuple[Shift, bool]]:
    return sorted(shifts, key=lambda pair: (not pair[1], -pair[0].effect))


def promised(result: FitResult) -> Figures:
    """A copy of the model's own figures."""
    figures: Any = {
        key: part for key, part in result.items() if key in ("metrics", "at_threshold", "classes")
    }
    return deepcopy(figures)


def standard(
    result: FitResult, section: Literal["metrics", "at_threshold"], key: str
) -> tuple[Interval, bool]:
    """What a figure is held to, and whether that is its promise.

    Windows that differ make a promise so wide that a useless model would keep it. Then the figure is that of
    the worst window, and the interval reaches to the top of the best.
    """
    promise, floor = result[section][key], 0.5 * (key == "auc")
    past = [
        window[section][key]
        for window in result["backtest"]
        if key != "precision" or window["at_threshold"]["flagged"]["value"]
    ]
    vague = section == "at_threshold" and is_vague(promise)
    if not past or not (vague or promise["low"] - floor < (promise["value"] - floor) / 2):
        return promise, True
    centre = promise["value"]  # After a trend, it lies beyond the windows.
    past.append(Interval(value=centre, low=centre, high=centre))
    worst = min(past, key=lambda figure: figure["value"])
    return {**worst, "high": max(figure["high"] for figure in past)}, False


def grouping_columns(model: ModelFile) -> tuple[str, ...]:
    """The columns by which training kept rows together, and after a backtest the one of people."""
    schema = model.predictor.encoding.schema
    together = [name for name in model.result["held_out"].get("together", ()) if name in schema.plan.order]
    people = schema.keys[:1] if schema.has_people and model.result["backtest"] else ()
    return tuple(dict.fromkeys(filter(None, [schema.roles.group, *together, *people])))


def grouped(model: ModelFile, dataset: Dataset, schema: Schema) -> Schema:
    """The schema of a pass with labels, whose group is the user's, or else one of training that is there."""
    for name in () if dataset.options.roles.group else grouping_columns(model):
        if has_column(dataset, with_group := replace(schema, roles=replace(schema.roles, group=name)), name):
            return with_group
    return schema


def watching(model: ModelFile, schema: Schema) -> Schema:
    """The schema of a pass without labels, so that it reads any weights and entities that training had."""
    weight = schema.roles.weight if model.result.get("weighted") or "weight" in schema.asked else None
    return replace(
        schema, roles=replace(schema.roles, weight=weight), keys=grouping_columns(model), watched=True
    )


def check_unread(rows: float, unread: float) -> HealthStatus:
    """Raise an alarm if many rows got no score, beside the `rows` that did."""
    if (share := unread / max(rows + unread, 1)) < _MANY_UNREAD:
        return HealthStatus()
    message = f"{percent(share)} of the rows could not be read or scored, and the figures leave them out."
    return HealthStatus.alarm("unread-feed", message, failing=share >= MOSTLY_UNREAD)


def check_labelled_part(drift: DriftCollector, labelled: Curve, rows: int) -> list[Finding]:
    """Warn if the `rows` that have a label score unlike all of them, by Kolmogorov's distance."""
    if rows >= LABELLED * drift.rows:
        return []
    sample = drift.sample.settled()
    cuts = np.quantile(sample.scores, SCORE_LEVELS)
    ours, theirs = (
        np.append(0, np.cumsum(curve.pos + curve.neg))[np.searchsorted(-curve.scores, -cuts)] / curve.total
        for curve in (labelled, sample.outcomes().curve)
    )
    if np.abs(ours - theirs).max() < _UNLIKE + 2 * math.sqrt(1 / rows + 1 / len(sample)):
        return []
    weighing = "with --weight for" if sample.weight is None else "weighted by"
    message = (
        f"Only {rows:,} of the {drift.rows:,} rows have a label, and they score otherwise than the rest, as "
        "when only alerts are checked. Their figures do not hold for all the rows. Label a random sample "
        f"too, and give just the labelled rows, {weighing} how many rows each stands for."
    )
    return [Finding.warning("selected-labels", message)]
