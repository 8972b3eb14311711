"""What a kind of column must do, and the kinds that hold numbers: plain numbers, dates and sparse input.

A kind has three forms, which must agree: `encode` for a batch, `encode_one` for one row, and `to_graph` for
an export. To add a kind, subclass `ColumnKind` and list it in `encoding.KINDS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metricfit._errors import quote
from metricfit._features import one_row
from metricfit._features.graph import CellLookup, Graph, GraphColumns, Tensor
from metricfit._features.one_row import CellReader
from metricfit._features.rows import (
    FIRST_CODE,
    MISSING_CODE,
    NO_NUMBER,
    SPARSE_WIDTH,
    keep_entries,
    of_number,
    of_numbers,
    sparse_block,
)
from metricfit._io.dates import EARLY, stand_ins
from metricfit._io.file_plan import ORDER_WORDS, UNIT_WORDS
from metricfit._io.numbers import declared_codes
from metricfit._io.schema import Batch, DateRule, NumberRule, Schema
from metricfit._io.words import declared_words
from metricfit._jit import kernel
from metricfit._saved import saved_count
from metricfit._types import Array, Matrix, State

# The first batches of a table, each with how many of its rows to use.
Head = Sequence[tuple[Batch, int]]
# By column, the values that a model's target encodings know.
KnownValues = Mapping[str, list[Any]]


class Slot(NamedTuple):
    """One encoded number or code."""

    column: str  # The table's column that it comes from.
    title: str  # In reports.
    part: str = ""  # Which part of the cell it holds. It is empty for the cell itself.
    other: str | None = None  # A second column that it comes from.
    calendar: bool = False  # Whether it changes with the mere passing of time.


class Encoded(NamedTuple):
    """What a kind makes of a batch, as matrices; or of one row, as lists and `Rows.entries`."""

    numbers: Any = None  # For its `number_slots`. They are not yet centred, and NaN is missing.
    codes: Any = None  # For its `code_slots`.
    sparse: Any = None  # Only one kind in a table may give the sparse block.


@dataclass
class ColumnKind(ABC):
    """All of a table's columns of one kind. They are encoded together, since there may be 50,000."""

    key: ClassVar[str]  # In the model file, and among the `columns` of `info`.
    noun: ClassVar[str]  # What `info` calls one such column.
    # How the reader parses its cells: a field of `Schema` and of `Batch`. The kind whose `key` is this gets
    # the columns of the group that no other kind `claims`.
    group: ClassVar[str]

    schema: Schema
    names: tuple[str, ...]

    @classmethod
    def claims(cls, name: str) -> bool:
        """Whether a fit should take this column from the usual kind of its group."""
        return False

    @classmethod
    def learn(cls, schema: Schema, names: tuple[str, ...], head: Head) -> "ColumnKind":
        return cls(schema, names)

    def copy(self) -> "ColumnKind":
        """One that shares nothing that `encode` may change."""
        return self

    @cached_property
    def number_slots(self) -> list[Slot]:
        return []

    @cached_property
    def code_slots(self) -> list[Slot]:
        return []

    def levels(self) -> list[list[str]]:
        """For each code slot, the name of each code from `FIRST_CODE` on."""
        return []

    @abstractmethod
    def encode(self, batch: Batch, *, learn: bool = False) -> Encoded:
        """Encode a batch. With `learn`, it may learn from the cells, as of a new category."""

    @abstractmethod
    def cell_reader(self, name: str, *, dropped: bool) -> CellReader:
        """A function from a Python value of this column to what `encode_one` takes for it.

        It may raise `NeedsBatchPath`. With `dropped`, no model reads the column's sparse entries.
        """

    @abstractmethod
    def encode_one(self, cells: list[Any]) -> Encoded:
        """Encode one row, given what each column's `cell_reader` returned."""

    @abstractmethod
    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        """Encode the inputs of an export."""

    @abstractmethod
    def describe(self, name: str) -> list[str]:
        """Sentences on how one column is read."""

    def countable(self, first: Batch, rows: int) -> list[str]:
        """The columns that may be target encoded. Only they need `values` and `value_reader`."""
        return []

    def values(self, batch: Batch, name: str, *, learning: bool) -> Array:
        """A column of `Rows.values`."""
        raise NotImplementedError

    def value_reader(self, name: str) -> CellReader:
        """A function from a Python value of this column to its cell of `Rows.values`."""
        raise NotImplementedError

    def to_state(self) -> State:
        """Keys to add to the state of the encoding."""
        return {}

    @classmethod
    def from_state(cls, schema: Schema, names: tuple[str, ...], state: State) -> "ColumnKind":
        return cls(schema, names)

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each column stands among those of its group in a batch."""
        names = set(self.names)
        return {name: at for at, name in enumerate(getattr(self.schema, self.group)) if name in names}

    def cells(self, batch: Batch) -> Array:
        """The kind's columns of a batch, if its group is the numbers or the dates."""
        cells = getattr(batch, self.group)
        return cells if cells.shape[1] == len(self.names) else cells[:, list(self.places.values())]


_GLANCE = 200  # In so many rows, a fraction shows that a column is a quantity.
_LARGEST_WHOLE, _NO_WHOLE = 2.0**53, -(2.0**54)


class NumberColumns(ColumnKind):
    """Each column is one encoded number."""

    key = group = "numbers"
    noun = "number"

    @cached_property
    def number_slots(self) -> list[Slot]:
        return [Slot(name, name) for name in self.names]

    def encode(self, batch: Batch, *, learn: bool = False) -> Encoded:
        return Encoded(self.cells(batch))

    def cell_reader(self, name: str, *, dropped: bool) -> CellReader:
        return one_row.number_reader(self.schema, name)

    def encode_one(self, cells: list[float]) -> Encoded:
        return Encoded(cells)

    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        cells = {name: number_input(graph, self.schema, name) for name in self.names}
        values = {name: _whole_number_lookup(cells[name], known[name]) for name in known if name in cells}
        return GraphColumns(list(cells.values()), [], values)

    def describe(self, name: str) -> list[str]:
        return describe_number(self.schema.plan.numbers[name])

    def countable(self, first: Batch, rows: int) -> list[str]:
        fractional = (np.nan_to_num(self.cells(first)[: min(rows, _GLANCE)]) % 1).any(axis=0)
        return [self.names[at] for at in np.flatnonzero(~fractional)]

    def values(self, batch: Batch, name: str, *, learning: bool) -> Array:
        return of_numbers(batch.numbers[:, self.places[name]])

    def value_reader(self, name: str) -> CellReader:
        read = one_row.number_reader(self.schema, name)
        return lambda cell: of_number(read(cell))


def number_input(graph: Graph, schema: Schema, name: str) -> Tensor:
    """A column of numbers as an export reads it, with the declared codes for missing taken out."""
    return without_missing_codes(graph.number(name, schema.plan.number_rule(name)).finite(), schema, name)


def without_missing_codes(cells: Tensor, schema: Schema, name: str) -> Tensor:
    codes = declared_codes(declared_words(schema.plan.missing_words(name)))
    for code in sorted({*codes, *(float(np.float32(code)) for code in codes if abs(code) < 1e38)}):
        cells = cells.apply("Equal", code).pick(np.nan, cells)
    return cells


def _whole_number_lookup(cells: Tensor, known: list[int]) -> CellLookup:
    """`of_numbers` as a graph, and a search for its result among the known values."""
    whole = cells.apply("Abs").above(_LARGEST_WHOLE).pick(np.nan, cells)
    key = whole.apply("Floor").apply("Equal", whole).pick(whole, _NO_WHOLE)
    keys = np.array([int(_NO_WHOLE) if value == NO_NUMBER else value for value in known], np.int64)
    return CellLookup(cells.graph.find(key, keys, np.arange(len(keys))), known, np.zeros(len(keys) + 1, int))


def describe_number(rule: NumberRule) -> list[str]:
    sentences = {
        "The decimal sign is a comma.": rule.decimal == ",",
        "The decimal sign is a point.": rule.decimal == ".",
        f"5% is {5 / rule.percent:g}.": rule.has_percent,
        f"The unit is {quote(rule.unit)}.": rule.unit,
        f"The currency is {quote(rule.currency)}.": rule.currency,
        "Yes and no are 1 and 0.": rule.flag,
    }
    return [sentence for sentence, holds in sentences.items() if holds]


DAY = 86_400
_NUMBER_PARTS = {"time": "seconds since 1970", "day of the month": "day of the month", "hour": "hour"}
_CODE_PARTS = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
}
_ZONES = {"none": "Times have no zone.", "utc": "Times are in UTC.", "offsets": "Times are turned to UTC."}
_ALL_PAIRS = 6  # Of more dates than this, each is measured only from one.
_EPOCH = date(1970, 1, 1).toordinal()  # It was a Thursday.
_ERA = 146_097  # The days of 400 years.
_MARCH_OF_YEAR_0 = 719_468  # Days before 1970.


@dataclass
class DateColumns(ColumnKind):
    """Each date gives three numbers and two codes. The gaps between dates follow as more numbers."""

    key = group = "dates"
    noun = "date"

    gaps: list[list[int]]  # Pairs of places in `names`. The second less the first is a number.

    @classmethod
    def learn(cls, schema: Schema, names: tuple[str, ...], head: Head) -> "DateColumns":
        if len(names) <= _ALL_PAIRS:
            return cls(schema, names, [list(pair) for pair in combinations(range(len(names)), 2)])
        anchor = names.index(schema.roles.time) if schema.roles.time in names else 0
        return cls(schema, names, [[anchor, at] for at in range(len(names)) if at != anchor])

    @cached_property
    def number_slots(self) -> list[Slot]:
        parts = [
            Slot(name, f"{name}: {title}", part, calendar=True)
            for name in self.names
            for part, title in _NUMBER_PARTS.items()
        ]
        pairs = [(self.names[first], self.names[second]) for first, second in self.gaps]
        return parts + [Slot(end, f"seconds from {start} to {end}", "gap", start) for start, end in pairs]

    @cached_property
    def code_slots(self) -> list[Slot]:
        return [
            Slot(name, f"{name}: {part}", part, calendar=True) for name in self.names for part in _CODE_PARTS
        ]

    def levels(self) -> list[list[str]]:
        return list(_CODE_PARTS.values()) * len(self.names)

    def encode(self, batch: Batch, *, learn: bool = False) -> Encoded:
        seconds = self.cells(batch)
        known = ~np.isnan(seconds)
        whole = np.where(known, seconds, 0).clip(-1e15, 1e15).astype(np.int64)
        days = (whole // DAY).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        numbers = np.stack([seconds, (days - months).astype(float) + 1, whole % DAY / 3600], axis=2)
        codes = np.stack([months.astype(np.int64) % 12, (days.astype(np.int64) + 3) % 7], axis=2) + FIRST_CODE
        numbers[~known], codes[~known] = np.nan, MISSING_CODE
        first, second = np.array(self.gaps, int).reshape(-1, 2).T
        parts = numbers.reshape(batch.rows, len(self.names) * len(_NUMBER_PARTS))
        return Encoded(
            np.hstack([parts, seconds[:, second] - seconds[:, first]]),
            codes.reshape(batch.rows, len(self.names) * len(_CODE_PARTS)),
        )

    def cell_reader(self, name: str, *, dropped: bool) -> CellReader:
        read_seconds = one_row.date_reader(self.schema, name)

        def read(cell: Any) -> tuple[list[float], list[int]]:
            seconds = read_seconds(cell)
            if seconds != seconds:
                return [seconds] * len(_NUMBER_PARTS), [MISSING_CODE] * len(_CODE_PARTS)
            days, clock = divmod(int(seconds), DAY)
            day = date.fromordinal(days + _EPOCH)
            return [seconds, day.day, clock / 3600], [day.month - 1 + FIRST_CODE, day.weekday() + FIRST_CODE]

        return one_row.cached(read)

    def encode_one(self, cells: list[tuple[list[float], list[int]]]) -> Encoded:
        numbers, codes = [], []
        for date_numbers, date_codes in cells:
            numbers += date_numbers
            codes += date_codes
        numbers += [cells[second][0][0] - cells[first][0][0] for first, second in self.gaps]
        return Encoded(numbers, codes)

    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        """The calendar is worked out by Howard Hinnant's method, `civil_from_days`."""
        times = [_date_input(graph, self.schema, name) for name in self.names]
        numbers, codes = [], []
        for seconds in times:
            whole = seconds.apply("Sign") * seconds.apply("Abs").apply("Floor")
            days = whole // DAY
            of_era = (days + _MARCH_OF_YEAR_0) % _ERA
            year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // (_ERA - 1)) // 365
            of_year = of_era - (year * 365 + year // 4 - year // 100)
            month = (of_year * 5 + 2) // 153  # From March.
            numbers += [seconds, of_year - (month * 153 + 2) // 5 + 1, (whole - days * DAY) / 3600]
            codes += [CellLookup.of_levels((month + 2) % 12, 12), CellLookup.of_levels((days + 3) % 7, 7)]
        numbers += [times[second] - times[first] for first, second in self.gaps]
        return GraphColumns(numbers, codes, {})

    def describe(self, name: str) -> list[str]:
        return describe_date(self.schema.plan.dates[name])

    def to_state(self) -> State:
        return {"gaps": self.gaps}

    @classmethod
    def from_state(cls, schema: Schema, names: tuple[str, ...], state: State) -> "DateColumns":
        gaps = [[saved_count(at, 0, len(names) - 1) for at in (a, b)] for a, b in state["gaps"]]
        return cls(schema, names, gaps)


def _date_input(graph: Graph, schema: Schema, name: str) -> Tensor:
    """A column of dates as an export reads it, without the dates that stand for missing."""
    rule, declared = schema.plan.dates[name], declared_words(schema.plan.missing_words(name))
    seconds = graph.seconds(name, rule).finite()
    unix_times = [code for code in declared_codes(declared) if code >= EARLY]
    for stand_in in sorted({*stand_ins(rule, declared), *unix_times}):
        seconds = seconds.apply("Equal", stand_in).pick(np.nan, seconds)
    return seconds


def describe_date(rule: DateRule) -> list[str]:
    sentences = [f"{ORDER_WORDS[rule.order].capitalize()}."] if rule.order else []
    sentences += [f"The format is {quote(rule.format)}."] if rule.format else []
    sentences += [_ZONES[rule.zone]] if rule.zone else []
    sentences += [f"Numbers are {UNIT_WORDS[rule.unit]}."] if rule.unit else []
    return [*sentences, f"Years of two digits are {rule.first_year} to {rule.first_year + 99}."]


# Sparse input is kept as plain columns when it is this narrow and at least this full.
_DENSE_COLUMNS, _DENSE_SHARE = 1024, 0.03


@dataclass
class SparseInput(NumberColumns):
    """LIBSVM rows or a SciPy matrix. A table of this kind has no other.

    The indices in `dense` become encoded numbers, and are the `names`. The rest stay in the sparse block.
    """

    key = "sparse"

    dense: range

    @classmethod
    def learn(cls, schema: Schema, names: tuple[str, ...], head: Head) -> "SparseInput":
        blocks = [batch.sparse[:rows] for batch, rows in head if batch.sparse is not None]
        indices = np.concatenate([block.indices for block in blocks] or [[]])
        dense = range(0)
        if len(indices) and indices.max() < _DENSE_COLUMNS:
            span = range(min(int(indices.min()), 1), int(indices.max()) + 1)
            if len(indices) >= _DENSE_SHARE * (sum(block.shape[0] for block in blocks) * len(span)):
                dense = span
        return cls(schema, tuple(map(str, dense)), dense)

    def encode(self, batch: Batch, *, learn: bool = False) -> Encoded:
        block: Matrix = batch.sparse
        if not self.dense:
            return Encoded(sparse=sparse_block(block.data, block.indices, block.indptr))
        numbers = np.zeros((batch.rows, len(self.dense)), block.dtype)
        if _spread(block.data, block.indices, block.indptr, self.dense.start, numbers):
            outside = (block.indices < self.dense.start) | (block.indices >= self.dense.stop)
            return Encoded(numbers, sparse=keep_entries(block, outside, block.indices, SPARSE_WIDTH))
        empty = sparse_block(block.data[:0].copy(), np.empty(0, int), np.zeros(batch.rows + 1, int))
        return Encoded(numbers, sparse=empty)

    def encode_one(self, cells: list[float]) -> Encoded:
        raise one_row.NeedsBatchPath

    def to_graph(self, graph: Graph, known: KnownValues) -> GraphColumns:
        return GraphColumns([number_input(graph, self.schema, name).filled(0) for name in self.names], [], {})

    def to_state(self) -> State:
        return {"dense": [self.dense.start, self.dense.stop]}

    @classmethod
    def from_state(cls, schema: Schema, names: tuple[str, ...], state: State) -> "SparseInput":
        start, stop = (saved_count(end, 0, _DENSE_COLUMNS) for end in state["dense"])
        return cls(schema, tuple(map(str, range(start, stop))), range(start, stop))


@kernel
def _spread(data: Array, indices: Array, indptr: Array, start: int, dense: Array) -> int:
    """Add the entries of the columns from `start` to `dense`. Return how many lie outside it."""
    outside = 0
    for i in range(len(dense)):
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = np.uint64(indices[k] - start)
            if j < np.uint64(dense.shape[1]):
                dense[i, j] += data[k]
            else:
                outside += 1
    return outside
