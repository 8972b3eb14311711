"""What each format provides: a source of chunks of raw columns, with counts of what was met in them."""

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, SupportsInt

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, listed, quote
from metricfit._findings import Finding, cited, without_cells
from metricfit._io import arrow, labels, words
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Schema
from metricfit._io.streams import Origin
from metricfit._results import Level
from metricfit._saved import saved_as
from metricfit._types import Array, Matrix, State

_MOST_REMARKS = 30
_MOST_COLUMNS = 5
# By the level and code of a finding, and then by kind of count: the message.
_FINDINGS: dict[tuple[Level, str], dict[str, str]] = {
    ("info", "blank-labels"): {"blank labels": "Skipped {rows} with a blank label."},
    ("warning", "bad-rows"): {"bad rows": "Skipped {count} bad row{s}, {first}."},
    ("info", "skipped-lines"): {
        "empty rows": "Skipped {count} empty row{s}.",
        "repeated headers": "Skipped {count} repeat{s} of the header.",
    },
    ("info", "blank-groups"): {"blank groups": "{rows} without a group were kept together as one group."},
    ("info", "missing-cells"): {"missing entries": "Took {count} missing or infinite value{s} for zero."},
    ("info", "blank-times"): {"no time": "no period has the {rows} without a time."},
    ("warning", "odd-amounts"): {
        "no amount": "the amount is missing in {rows}, {first}. "
        "That counts as no money, and is ranked as a usual amount.",
        "negative amount": "the amount is negative in {rows}, {first}. That counts as nothing at stake.",
    },
    ("warning", "unreadable-cells"): {
        "words": "took {cells} that held no number for missing, {first}.",
        "not dates": "took {cells} that held no date for missing, {first}.",
    },
    ("warning", "ambiguous-cells"): {
        "two ways": "{cells} could have decimals or thousands, {first}. "
        "Say which is the decimal sign with --decimal.",
        "two orders": "the order of day and month is ambiguous in {cells}, {first}. "
        "Set it with --date-order.",
    },
    ("warning", "contrary-cells"): {
        "other sign": "{cells} had another decimal sign than the rest, {first}.",
        "percent sign": "{cells} had a percent sign, which the training data did not, {first}.",
        "no percent sign": "{cells} had no percent sign, and a value far above the training data's "
        "percentages, {first}.",
        "other unit": "{cells} had another unit or currency than the training data, {first}.",
        "other zone": "{cells} had a time zone where the training data had none, or the reverse, {first}.",
    },
}


@dataclass
class ReadStats:
    """Counts of the labels, and of the rows and cells that were skipped or in doubt."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # By kind and column.
    examples: dict[tuple[str, str], str] = field(default_factory=dict)  # The first of each.
    labels: Counter[str] = field(default_factory=Counter)  # By the JSON of each spelling.
    remarks: list[Finding] = field(default_factory=list)
    bytes_read: int = 0

    def count(self, kind: str, count: SupportsInt, column: str = "", example: str | None = None) -> None:
        if int(count):
            self.counts[kind, column] += int(count)
            if example is not None:
                self.examples.setdefault((kind, column), example)

    def remark(self, *remarks: Finding | str) -> None:
        """Keep each finding once. A plain sentence is information on the dialect."""
        for remark in remarks:
            new = Finding.info("dialect", remark) if isinstance(remark, str) else remark
            if new not in self.remarks and sum(old.code == new.code for old in self.remarks) < _MOST_REMARKS:
                self.remarks.append(new)

    def merge(self, other: "ReadStats") -> "ReadStats":
        """Add the counts of later rows to these, in place."""
        self.counts.update(other.counts)
        self.examples = other.examples | self.examples
        self.labels.update(other.labels)
        self.bytes_read += other.bytes_read
        self.remark(*other.remarks)
        return self

    def spellings(self) -> list[tuple[Any, int]]:
        """Each label as it was written, with its count, the commonest first."""
        ranked = sorted(self.labels.items(), key=lambda item: (-item[1], item[0]))
        return [(json.loads(text), count) for text, count in ranked]

    def label_pair(self, schema: Schema) -> tuple[Any, Any]:
        """The negative and the positive label, in the user's commonest spelling of each."""
        rule, seen = labels.LabelRule(schema), labels.grouped(self.spellings())
        sides = [[value for value, _ in seen if rule.side(labels.key(value)) == side] for side in (0, 1)]
        if seen and not sides[1]:
            raise InputError(labels.never_positive(schema.roles.target, schema.roles.positive, seen))
        negatives, positives = (side or [known] for side, known in zip(sides, rule.pair))
        return labels.spell_pair(negatives, positives[0])

    def findings(self, schema: Schema) -> list[Finding]:
        findings = list(self.remarks)
        for (level, code), messages in _FINDINGS.items():
            for kind, message in messages.items():
                columns = [column for what, column in self.counts if what == kind]
                for column in columns[:_MOST_COLUMNS]:
                    text = self._filled_in(message, kind, column)
                    findings.append(Finding(code, level, (column,) if column else (), text))
                if rest := tuple(columns[_MOST_COLUMNS:]):
                    findings.append(Finding(code, level, rest, f"The same holds for {listed(rest)}."))
        return findings + self._missing_cells() + self._negative_labels(schema)

    def _filled_in(self, message: str, kind: str, column: str) -> str:
        count, example = f"{self.counts[kind, column]:,}", self.examples.get((kind, column))
        s = "" if count == "1" else "s"
        things = {"rows": f"{count} row{s}", "cells": f"{count} cell{s}", "count": count, "s": s}
        text = message.format(first=f"the first at {example}", **things)
        return f"Column {quote(column)}: {text}" if column else text

    def _missing_cells(self) -> list[Finding]:
        ranked = sorted((-n, column) for (kind, column), n in self.counts.items() if kind == "missing")
        if not ranked:
            return []
        shown = ", ".join(f"{-count:,} in {quote(column)}" for count, column in ranked[:_MOST_COLUMNS])
        if len(ranked) > _MOST_COLUMNS:
            shown += f", and the rest in {len(ranked) - _MOST_COLUMNS:,} more columns"
        total = -sum(count for count, _ in ranked)
        cells = "cell" if total == 1 else "cells"
        message = f"Treated {total:,} blank, unknown or infinite {cells} as missing: {shown}."
        return [Finding.info("missing-cells", message, [column for _, column in ranked])]

    def _negative_labels(self, schema: Schema) -> list[Finding]:
        rule = labels.LabelRule(schema)
        negatives = [pair for pair in labels.grouped(self.spellings()) if rule.side(labels.key(pair[0])) == 0]
        message = (
            f"{len(negatives):,} labels all count as negative{cited(labels.with_counts(negatives, 30))}."
        )
        return (
            [Finding.info("negative-labels", message)]
            if len(negatives) > 1 and not schema.roles.classes
            else []
        )

    def to_state(self) -> State:
        places = {key: without_cells(example) for key, example in self.examples.items()}
        return {
            "counts": [[*key, count, places.get(key)] for key, count in self.counts.items()],
            "labels": [list(item) for item in self.labels.items()],
            "remarks": [finding.uncited().as_dict() for finding in self.remarks],
            "bytes_read": self.bytes_read,
        }

    @classmethod
    def from_state(cls, state: State) -> "ReadStats":
        tally = cls(bytes_read=saved_as(state["bytes_read"], int))
        tally.remarks += map(Finding.from_state, state["remarks"])
        for kind, column, count, example in saved_as(state["counts"], list[tuple[str, str, int, str | None]]):
            tally.count(kind, count, column, example)
        tally.labels.update(dict(saved_as(state["labels"], list[tuple[str, int]])))
        if not all(isinstance(value, str | int | float) for value, _ in tally.spellings()):
            raise ValueError("a label is not a single value")
        return tally


class Wanted(NamedTuple):
    """The positions of the columns to read."""

    columns: list[int]
    plain: frozenset[int] = frozenset()  # Those that a text format should try to read as float64 at once.
    matrix: tuple[int, ...] = ()  # Those that may come as `Chunk.matrix` instead, in this order.
    wary: bool = False  # Whether a point in the `plain` columns may be other than a decimal sign.


@dataclass
class Chunk:
    """A run of rows as the format gives them, before any cell is interpreted."""

    rows: int
    columns: dict[int, arrow.Column]
    place: Callable[[int], str]  # Where a row is, for messages: "a.csv, line 7".
    matrix: Array | None = None
    sparse: Matrix | None = None
    bad: Array | None = None
    tally: ReadStats = field(default_factory=ReadStats)

    @property
    def nbytes(self) -> int:
        entries = 0 if self.sparse is None else self.sparse.nnz
        return 8 * entries + sum(column.nbytes for column in self.columns.values())

    def first_cell(self, at: int, rows: Array) -> tuple[str, str]:
        """The place and the text of a column's first cell among the flagged rows."""
        row = int(rows.argmax())
        return self.place(row), arrow.as_text(self.columns[at][row : row + 1])[0].as_py() or ""

    def between(self, start: int, stop: int) -> "Chunk":
        """Some of the rows, with nothing counted."""
        rows, place, count = slice(start, stop), self.place, min(stop, self.rows) - start
        columns = {at: column[rows] for at, column in self.columns.items()}
        matrix, sparse, bad = (None if a is None else a[rows] for a in (self.matrix, self.sparse, self.bad))
        return Chunk(count, columns, lambda row: place(start + row), matrix, sparse, bad)


class Head(NamedTuple):
    """The first rows of every column."""

    names: list[str]
    chunk: Chunk
    complete: bool  # Whether these are all of the rows.


def joined(chunks: Sequence[Chunk], width: int, name: str) -> Chunk:
    """Chunks of all the columns, end to end."""
    tally = ReadStats()
    for chunk in chunks:
        tally.merge(chunk.tally)
    chunks = [chunk for chunk in chunks if chunk.rows]
    if not chunks:
        return Chunk(0, dict.fromkeys(range(width), pa.nulls(0, pa.string())), lambda row: name, tally=tally)
    starts = [0, *accumulate(chunk.rows for chunk in chunks)]
    places = [chunk.place for chunk in chunks]

    def place(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return places[at](row - starts[at])

    columns = {at: arrow.concat([chunk.columns[at] for chunk in chunks]) for at in range(width)}
    whole = Chunk(starts[-1], columns, place, tally=tally)
    if any(chunk.bad is not None for chunk in chunks):
        whole.bad = np.concatenate([np.zeros(c.rows, bool) if c.bad is None else c.bad for c in chunks])
    return whole


class Job(NamedTuple):
    parse: Callable[[], Chunk]  # Safe to call on any thread.
    position: int = 0  # The bytes of the source that have been read, this job's included.

    def then(self, step: Callable[[Chunk], Chunk]) -> "Job":
        return Job(lambda: step(self.parse()), self.position)


Jobs = Generator[Job, None, None]


class Source(ABC):
    """One file, frame or pipe in one format."""

    name: str
    format: str
    header: Sequence[object] = ()  # The columns' names as they came, if nothing need be read for them.
    rows: int | None = None  # The number of rows, where it is known without reading them.
    sparse = False
    typed = True  # Whether a cell that comes as text was meant as text.
    rereadable = True
    added = 0  # How many of the last columns were put beside the data by the caller.
    computed: tuple[str, ...] = ()  # The names of those, if they are history columns.
    positional = False  # Whether the columns have no names of their own.
    separator: str | None = None
    indexes: frozenset[int] = frozenset()  # The columns that hold a frame's stored index.
    omitted: tuple[str, ...] = ()  # The names that `expect` added.
    remarks: tuple[str, ...] = ()  # What was guessed, known once `names` has been called.

    def names(self, expected: Collection[str]) -> list[str]:
        """The column names. `expected` helps to find a header."""
        return words.tidy(self.header, self.name)

    @abstractmethod
    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        """Jobs for all the rows, in order. A pipe can be read again unless `consume` is set."""

    def expect(self, names: Sequence[str]) -> bool:
        """Add these columns, if the format leaves out a cell that is missing. Say whether it does."""
        return False

    def with_sparsity(self, sparse: bool) -> "Source":
        """The same rows as sparse rows, or as named columns. Only a matrix can change between them."""
        kinds = ["named columns", "LIBSVM or sparse rows"]
        raise InputError(
            f"{self.name}: this holds {kinds[not sparse]}, but the model was trained on {kinds[sparse]}. "
            "If the format was guessed wrongly, give it with --format."
        )

    def split(self, count: int) -> list[tuple["Source", int]]:
        """Up to `count` sources that share out the rows, each with the number of rows before it."""
        return [(self, 0)]


class FileSource(Source):
    """A file. Each folder above it that is named key=value adds a constant column."""

    def __init__(self, origin: Origin, options: ReadOptions) -> None:
        self.origin, self.options, self.name = origin, options, origin.name
        self.stored_names: list[str] | None = None
        self._constants: dict[int, str] = {}

    @abstractmethod
    def read_header(self, expected: Collection[str]) -> list[str]:
        """The names in the file itself. It is called once, before `read_rows`."""

    @abstractmethod
    def read_rows(self, wanted: Wanted, block_bytes: int, consume: bool) -> Jobs:
        """`jobs`, for columns in the file itself."""

    def names(self, expected: Collection[str]) -> list[str]:
        if self.stored_names is None:
            self.stored_names = words.tidy(self.read_header(expected), self.name)
        folders = {} if self.sparse else self.origin.partition
        self.positional &= not folders
        keys = [key for key in folders if key not in self.stored_names]
        self._constants = {at: folders[key] for at, key in enumerate(keys, len(self.stored_names))}
        return self.stored_names + keys

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        if self._constants:
            columns = [at for at in wanted.columns if at not in self._constants] or [0]
            wanted = Wanted(columns, wanted.plain - set(self._constants), wary=wanted.wary)
        with closing(self.read_rows(wanted, block_bytes, consume)) as jobs:
            yield from (job.then(self._add_constants) for job in jobs)

    def _add_constants(self, chunk: Chunk) -> Chunk:
        for at, text in self._constants.items():
            # A folder's name has no type, so a whole number in it is a number.
            number = float(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else np.nan
            rows = np.zeros(chunk.rows, np.int32) if chunk.bad is None else -chunk.bad.astype(np.int32)
            chunk.columns[at] = arrow.take(arrow.mixed(arrow.strings([text]), np.array([number])), rows)
        return chunk

    def by_line(self, lines: Array | list[int]) -> Callable[[int], str]:
        return lambda row: f"{self.name}, line {lines[row]}"

    def refuse_row(self, line: int, problem: str) -> None:
        """Raise for a row that cannot be read, unless such rows are to be skipped."""
        if not self.options.skip_bad_rows:
            raise InputError(f"{self.name}, line {line}: {problem}. Fix the row, or pass --skip-bad-rows.")


class EmptyFile(Source):
    """An empty file among others."""

    format = "empty"

    def __init__(self, name: str) -> None:
        self.name, self.remarks = name, (f"{name} is empty.",)

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        yield from ()

    def with_sparsity(self, sparse: bool) -> Source:
        return self


def by_row(name: str, before: int) -> Callable[[int], str]:
    return lambda row: f"{name}, row {before + row + 1}"


def rows_per_block(block_bytes: int, wanted: Wanted) -> int:
    """How many rows of a typed format fill a block. Unlike text, they do not swell, so it is larger."""
    return max(128, 2 * block_bytes // (8 * max(len(wanted.columns), 4)))


def mask(flags: list[bool]) -> Array | None:
    return np.array(flags) if any(flags) else None
