"""A pass over only those rows of a table that a model did not train on.

A match in the `RowFilter` proves little alone: the filter errs now and then, and new rows can equal training
rows by chance. So matching rows are set aside while the table is read, and count after all unless there are
more of them than that explains.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._data.row_filter import FALSE_MATCH, RowFilter, RowHashes, checksum, hash_rows
from metricfit._errors import InputError
from metricfit._execution.dataset import Dataset, scan
from metricfit._execution.scan import Accumulator
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.schema import Batch, Coded
from metricfit._io.source import ReadStats
from metricfit._types import Array

# A row is surely new; or matches, or is unknown to the filter; or lies in a long run of such rows.
_NEW, _MATCHING, _IN_A_RUN = _GRADES = range(3)
_UNLIKELY = math.log(1e-6)
_LEAST_NOVELTY = 0.5  # If fewer of the new rows are told from trained ones, they do not stand for the rest.


@dataclass
class LeftOut:
    """Rows of a table: how many, and if they were recorded, the runs of their positions."""

    rows: int = 0
    runs: list[Array] = field(default_factory=list)  # Each is shaped (2, runs): the starts, and the ends.

    def __add__(self, other: "LeftOut") -> "LeftOut":
        runs = self.runs + other.runs
        return LeftOut(self.rows + other.rows, [np.sort(np.hstack(runs))] if runs else [])

    def holds(self, positions: Array) -> Array:
        """Which of these rows are among them. It needs a sum, whose runs are in order."""
        starts, ends = self.runs[0]
        return starts.searchsorted(positions, "right") > ends.searchsorted(positions, "right")

    def findings(self, who: str = "the model") -> list[Finding]:
        message = f"Left out {self.rows:,} of the rows, since {who} trained on them or may have."
        return [Finding.info("left-out", message)] if self.rows else []


def _runs(positions: Array) -> Array:
    last = np.append(np.diff(positions) != 1, True)
    return np.array([positions[np.roll(last, 1)], positions[last] + 1])


def _taken(part: Any, at: Array) -> Any:
    """Some rows of a batch, or of any of its fields."""
    if isinstance(part, Batch):
        fields: Any = {name: _taken(each, at) for name, each in vars(part).items()}
        return Batch(**fields | {"rows": len(at)})
    if isinstance(part, Coded):
        return part._replace(codes=part.codes[at])
    if isinstance(part, list):
        return [_taken(each, at) for each in part]
    if isinstance(part, dict):
        return {name: _taken(each, at) for name, each in part.items()}
    if isinstance(part, pa.Array):
        return arrow.take(part, at)
    return part[at] if hasattr(part, "shape") else part


@dataclass
class _Grade:
    """What is kept of the rows of one grade."""

    inner: Accumulator
    singles: RowHashes = field(default_factory=RowHashes)  # Of those that match a single training row.
    rows: LeftOut = field(default_factory=LeftOut)
    labelled: int = 0

    def merge(self, other: "_Grade") -> None:
        self.inner.merge(other.inner)
        self.singles.merge(other.singles)
        self.rows += other.rows
        self.labelled += other.labelled


@dataclass
class _Sieve(Accumulator):
    """Hands each row to the accumulator of its grade."""

    grades: list[_Grade]
    trained: RowFilter | None
    without: LeftOut
    record: bool
    checksum: int = 0
    tally: ReadStats = field(default_factory=ReadStats)

    def __post_init__(self) -> None:
        inner = self.grades[_NEW].inner
        vars(self).update(
            schema=inner.schema, labelled=inner.labelled, training=inner.training, ids=inner.ids
        )

    def update(self, batch: Batch) -> None:
        if self.without.rows:
            batch = _taken(batch, np.flatnonzero(~self.without.holds(batch.positions)))
        if not batch.rows:
            return
        if self.trained is None:
            self.grades[_NEW].inner.update(batch)
            return
        hashes = hash_rows(batch, self.schema)
        if batch.y is not None:
            self.checksum += checksum(batch, hashes)
        single, matching = self.trained.matches(hashes)
        run = np.cumsum(~matching)
        grades = np.where(np.bincount(run, single)[run] >= _long_run(self.trained), _IN_A_RUN, _MATCHING)
        for number, grade in enumerate(self.grades):
            if len(at := np.flatnonzero(grades * matching == number)):
                grade.inner.update(part := batch if len(at) == batch.rows else _taken(batch, at))
                grade.singles.add(hashes[at[single[at]]])
                grade.rows.rows += len(at)
                grade.rows.runs += [_runs(part.positions)] if self.record and number != _NEW else []
                grade.labelled += 0 if part.y is None else int(np.count_nonzero(part.y >= 0))

    def blank(self) -> "_Sieve":
        return replace(self, grades=[_Grade(grade.inner.blank()) for grade in self.grades], tally=ReadStats())

    def merge(self, other: "_Sieve") -> None:
        self.tally.merge(other.tally)
        self.checksum += other.checksum
        for ours, theirs in zip(self.grades, other.grades):
            ours.merge(theirs)

    def finish(self) -> None:
        for grade in self.grades:
            grade.inner.finish()
        self.trained = None


def _long_run(trained: RowFilter) -> float:
    """So many new rows hardly ever match single training rows without a surely new one among them."""
    matching = trained.chance + FALSE_MATCH
    return _UNLIKELY / math.log(matching / (matching + trained.novelty + 1e-9))


def _too_many(grades: list[_Grade], trained: RowFilter) -> bool:
    """Whether these rows match more of the single training rows than new ones could, by Chernoff's bound."""
    matched = RowHashes()
    for grade in grades:
        matched.merge(grade.singles)
    count = len(np.unique(matched.sorted()[0])) * max(trained.share / matched.share, 1)
    rows = trained.share * sum(grade.rows.rows for grade in grades)
    by_chance = -trained.singles * math.expm1(-trained.chance * rows / max(trained.singles, 1))
    expected = by_chance + FALSE_MATCH * rows
    return count > expected > 0 and count - expected - count * math.log(count / expected) < _UNLIKELY


def scan_new_rows(
    dataset: Dataset,
    accumulator: Accumulator,
    stage: str,
    trained: RowFilter | None,
    without: LeftOut | None = None,
    *,
    record: bool = False,
    who: str = "the model",
) -> LeftOut:
    """Give an empty accumulator the rows that are not in `trained` or `without`, and return the others.

    With `record`, the result can be the `without` of another pass. It refuses a table with no new rows.
    """
    without = without or LeftOut()
    if trained is None and not without.rows:
        scan(dataset, accumulator, stage=stage)
        return without
    grades = [_Grade(accumulator), _Grade(accumulator.blank()), _Grade(accumulator.blank())]
    scan(dataset, sieve := _Sieve(grades, trained, without, record), stage=stage)
    accumulator.tally.merge(sieve.tally)
    if trained is None:
        return without
    counted = len(grades)
    while counted > 1 and _too_many(grades[:counted], trained):
        counted -= 1
    left_out = sum((grade.rows for grade in grades[counted:]), without)
    new = grades[_NEW].labelled if any(grade.labelled for grade in grades) else grades[_NEW].rows.rows
    if (counted < len(grades) and not new) or sieve.checksum % 2**64 == trained.checksum != 0:
        raise InputError(
            f"{dataset.table.name}: {who} trained on these rows, so figures from them would be too good. "
            "Give rows that were kept out of training."
        )
    if counted == 1 and trained.novelty < _LEAST_NOVELTY:
        raise InputError(
            f"{dataset.table.name}: {who} trained on some of these rows, and in a table with so many equal "
            "rows they cannot be told from the new ones. Give only rows that were kept out of training."
        )
    for grade in grades[1:counted]:
        accumulator.merge(grade.inner)
    accumulator.finish()
    return left_out
