"""Periods: exact sums by cell of time or by file, the periods that cells join into, and their figures."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metricfit._errors import listed
from metricfit._findings import Finding
from metricfit._forecast.amounts import has_no_money, without_money
from metricfit._forecast.forecast import Forecast, spell_time
from metricfit._results import PartResult
from metricfit._scoring.scored_rows import LabelledSample
from metricfit._scoring.scoring_pass import ScoredBatch, ScoredChunk
from metricfit._types import Array

_MOST_PERIODS, _MOST_CELLS, _HOUR = 36, 2**16, 3600.0
_FEWEST_OF_A_CLASS = 5
_OUTERMOST = 0.05  # The share of the rows, at each end of the time, that may be strays.
MeasuredPeriods = dict[str, tuple[PartResult, ScoredChunk]]  # By name: the figures, and the rows behind them.


class CellSums:
    """Sums by cell of time. Dates fall in cells of an hour; other times are their own cells, while few.

    The first sum counts the rows.
    """

    def __init__(self, width: int) -> None:
        self.cells, self.sums = np.empty(0), np.empty((0, width))
        self.step, self.dated = 0.0, False
        self.total = np.zeros(width)  # With the rows that have no time.

    def cell_of(self, times: Array) -> Array:
        return np.floor(times / self.step) * self.step if self.step else times

    def add(self, times: Array, terms: Array, *, dated: bool = False) -> None:
        self.total += terms.sum(axis=0)
        self._pool(times[known := ~np.isnan(times)], terms[known], dated)

    def _pool(self, times: Array, terms: Array, dated: bool) -> None:
        if dated and not self.dated:
            self.step, self.dated = _HOUR, True
        self.cells, member = np.unique(self.cell_of(np.append(self.cells, times)), return_inverse=True)
        self.sums = np.column_stack(
            [np.bincount(member, column, len(self.cells)) for column in np.vstack([self.sums, terms]).T]
        )
        if len(self.cells) > _MOST_CELLS and not self.dated:
            self.step = 2.0 ** math.frexp((self.cells[-1] / 2 - self.cells[0] / 2) / _MOST_CELLS * 8)[1]
            self._pool(times[:0], terms[:0], dated)

    def merge(self, other: "CellSums") -> None:
        self.step = max(self.step, other.step)
        self.total += other.total
        self._pool(other.cells, other.sums, other.dated)


@dataclass(frozen=True)
class Periods:
    """Runs of cells, with their names."""

    names: list[str]
    starts: Array  # The first cell of each.
    empty: list[str]  # Those between them that have no rows.

    @classmethod
    def of_times(cls, sums: CellSums) -> "Periods":
        """Periods that suit the bulk of the rows, and one for any strays far before it, or far after."""
        cells, below = sums.cells, np.cumsum(sums.sums[:, 0])
        first, last = cells[below.searchsorted(below[-1] * np.array([_OUTERMOST, 1 - _OUTERMOST]))]
        reach = max(last - first, 24 * _HOUR * sums.dated) or np.inf
        early, bulk, late = np.split(
            cells, [cells.searchsorted(first - reach), cells.searchsorted(last + reach, "right")]
        )
        periods = _of_dates(bulk) if sums.dated else _of_numbers(bulk)

        def name(far: Array) -> list[str]:
            ends = [
                str(spell_time(float(end), sums.dated)).partition("T")[0] for end in (*far[:1], *far[-1:])
            ]
            return [_span(*ends)] if ends else []

        starts = np.concatenate([early[:1], periods.starts, late[:1]])
        return cls([*name(early), *periods.names, *name(late)], starts, periods.empty)

    @classmethod
    def of_files(cls, sums: CellSums, paths: Sequence[str]) -> "Periods":
        """A period for each file, or for each run of files if they are many. The cells index `paths`."""
        short = [os.path.basename(path) for path in paths]
        names = short if len(set(short)) == len(short) else paths
        runs = np.array_split(sums.cells.astype(int), min(len(sums.cells), _MOST_PERIODS))
        empty = [names[at] for at in np.setdiff1d(np.arange(len(paths)), sums.cells).astype(int)]
        return cls(
            [_span(names[run[0]], names[run[-1]]) for run in runs], np.array([run[0] for run in runs]), empty
        )

    def members(self, cells: Array) -> list[Array]:
        """For each period, the places of the cells that lie in it."""
        period = np.where(np.isnan(cells), -1, np.searchsorted(self.starts, cells, "right") - 1)
        return [np.flatnonzero(period == at) for at in range(len(self.names))]

    def totals(self, sums: CellSums) -> Array:
        return np.add.reduceat(sums.sums, np.searchsorted(sums.cells, self.starts))

    def findings(self) -> list[Finding]:
        message = f"There are no rows in {listed(self.empty)}, so nothing can be said of that time."
        return [Finding.info("empty-period", message)] if self.empty else []


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _of_dates(cells: Array) -> Periods:
    """Months if there are three or more; else weeks, days or hours. Past three years, quarters or years."""
    hours = (cells.clip(-1e13, 1e13) // _HOUR).astype(np.int64).astype("datetime64[h]")
    months, days = (hours.astype(f"datetime64[{unit}]").astype(np.int64) for unit in "MD")
    # Each has the first step of every cell's period, the steps in a period, and their unit.
    units = [(months - months % step, step, "M") for step in (1, 3, 12, 120, 12_000)]
    fitting = next((unit for unit in units if len(np.unique(unit[0])) <= _MOST_PERIODS), units[-1])
    if len(np.unique(months)) < 3:
        count = len(np.unique(days))
        if count > 14:
            fitting = days - (days + 3) % 7, 7, "D"  # Weeks start on Monday.
        else:
            fitting = (days, 1, "D") if count > 1 else (hours.astype(np.int64), 1, "h")
    keys, step, unit = fitting
    known, first = np.unique(keys, return_index=True)

    def name(key: int) -> str:
        start, end = (str(np.datetime64(int(at), unit)) for at in (key, key + step - 1))  # type: ignore[call-overload]
        return start.replace("T", " ") + ":00" if unit == "h" else _span(start, end)

    between = np.arange(known[0], known[-1], step)[: 100 * _MOST_PERIODS]
    return Periods(list(map(name, known)), cells[first], list(map(name, np.setdiff1d(between, known))))


def _of_numbers(cells: Array) -> Periods:
    """Each value, if they are few; or else stretches of one round length."""
    keys, width = cells, 0.0
    if len(cells) > _MOST_PERIODS:
        least = (cells[-1] / 2 - cells[0] / 2) / 8
        width = next(w for w in 10.0 ** math.floor(math.log10(least)) * np.array([1, 2, 5, 10]) if w >= least)
        keys = np.floor(cells / width)
    known, first = np.unique(keys, return_index=True)

    def name(key: float) -> str:
        return f"{key * width:.15g} to under {(key + 1) * width:.15g}" if width else f"{key:.15g}"

    empty = np.setdiff1d(np.arange(known[0], known[-1]), known) if width else ()
    return Periods(list(map(name, known)), cells[first], list(map(name, empty)))


class LabelCounts(CellSums):
    """By time: the rows that have a label and a score, and the positives among them."""

    def __init__(self) -> None:
        super().__init__(2)

    def update(self, scored: ScoredBatch) -> None:
        if (rows := scored.labelled).time is not None:
            self.add(rows.time, np.column_stack([np.ones(len(rows)), rows.y]), dated=scored.batch.dated)


def by_period(
    counts: LabelCounts, sample: LabelledSample, whole: Forecast
) -> tuple[MeasuredPeriods, list[Finding]]:
    """Each period's figures, which come from the sample, with its exact counts."""
    if not len(counts.cells):
        return {}, []
    periods, sampled = Periods.of_times(counts), sample.settled()
    assert sampled.time is not None
    outcomes, members = sampled.outcomes(sample.thinning()), periods.members(counts.cell_of(sampled.time))
    results, small, without_amounts = MeasuredPeriods(), [], []
    for name, at, (rows, positives) in zip(periods.names, members, periods.totals(counts)):
        period = outcomes[at]
        if period.minority_rows < _FEWEST_OF_A_CLASS:
            figures = PartResult(rows=0, positives=0, metrics={}, at_threshold={})
            small.append(name)
        elif has_no_money(period.curve):
            figures = without_money(whole.part(period))
            without_amounts.append(name)
        else:
            figures = whole.part(period)
        figures["rows"], figures["positives"] = int(rows), int(positives)
        results[name] = figures, replace(sampled[at], weight=period.weight)
    findings = periods.findings()
    if small:
        message = f"Too few rows to judge, with under {_FEWEST_OF_A_CLASS} of one class: {listed(small)}."
        findings.append(Finding.info("small-period", message))
    if without_amounts:
        names = listed(without_amounts)
        message = f"The positives hold no amount in {names}, so the money caught was not judged there."
        findings.append(Finding.info("odd-amounts", message))
    return results, findings
