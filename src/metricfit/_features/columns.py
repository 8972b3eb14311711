"""What a kind of column must do, and the kind that holds plain numbers.

A kind has three forms, which must agree: `encode` for a batch, `encode_one` for one row, and `to_graph` for
an export. To add a kind, subclass `ColumnKind` and list it in `encoding.KINDS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metricfit._errors import quote
from metricfit._features import one_row
from metricfit._features.graph import CellLookup, Graph, GraphColumns, Tensor
from metricfit._features.one_row import CellReader
from metricfit._features.rows import NO_NUMBER, of_number, of_numbers
from metricfit._io.numbers import declared_codes
from metricfit._io.schema import Batch, NumberRule, Schema
from metricfit._io.words import declared_words
from metricfit._types import Array, State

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
