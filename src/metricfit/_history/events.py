"""Reading a table as events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import Dataset, scan_each
from metricfit._execution.scan import Relay
from metricfit._features.rows import of_texts
from metricfit._findings import Finding
from metricfit._history.times import TimeScale
from metricfit._io import arrow
from metricfit._io.infer import infer_copied
from metricfit._io.part import Prefix, read_prefix
from metricfit._io.schema import Batch, Roles, Schema
from metricfit._io.words import Finder
from metricfit._sampling import ParallelArrays, mixed
from metricfit._saved import Count
from metricfit._types import Array

TIME, LABEL, AMOUNT = range(3)  # Columns of `Events.values`. The amount is the first of any numbers.
BLANK = 0  # The key or the ID of an event that has none.
KEY_BITS = 2**52 - 1  # A float holds so many exactly.


@dataclass
class Events(ParallelArrays):
    """Rows that could be read."""

    values: Array  # The time, the label, each number, and the key of each code. NaN is unknown.
    keys: Array  # (rows, entities) int64: a hash of each entity.
    row: Array  # Each one's place among the rows that get columns, or -1 for an event of the past.
    ids: Array  # int64: a hash of the ID.

    def __len__(self) -> int:
        return len(self.row)

    @property
    def times(self) -> Array:
        return self.values[:, TIME]

    def counted_once(self, *, by_id: bool) -> tuple[Array, Array]:
        """The place of each distinct event, and its label, which is positive if any of its copies' is.

        Rows are one event if they agree in all but the label, and either have one ID, or one is of the past
        and the other is not.
        """
        ids = self.ids if by_id else np.zeros(len(self), np.int64)
        identity = mixed(ids, 0)
        for column in (*self.keys.T, self.times, *np.nan_to_num(self.values[:, AMOUNT:], nan=np.inf).T):
            identity = mixed(identity ^ (column + 0).view(np.uint64), 0)
        if len(np.unique(identity)) == len(self):
            return np.arange(len(self)), self.values[:, LABEL]
        order = np.argsort(by_table := identity + (self.row < 0).astype(np.uint64), kind="stable")
        rank = np.empty(len(self), np.uint64)
        rank[order] = np.arange(len(self)) - by_table[order].searchsorted(by_table[order])
        _, first, member = np.unique(identity + rank * (ids == BLANK), return_index=True, return_inverse=True)
        np.fmax.at(labels := np.full(len(first), np.nan), member, self.values[:, LABEL])
        return np.sort(first), labels[first.argsort()]


@dataclass(frozen=True)
class EventFormat:
    """How a table is read as events. The schema's first categories are the entities, and the rest codes."""

    schema: Schema
    scale: TimeScale
    entities: Count
    id: str | None = None

    @classmethod
    def of(
        cls, prefix: Prefix, dataset: Dataset, roles: Roles, *columns: Sequence[str]
    ) -> tuple["EventFormat", list[Finding]]:
        """From the first rows, with what was assumed. `columns` are the entities, numbers and codes."""
        entities, numbers, codes = columns
        read, time = dataset.options.read, str(roles.time)
        schema, assumed = infer_copied(prefix, roles, read, numbers=numbers, groups=[*entities, *codes])
        scale = TimeScale(time, schema.plan.dates.get(time), prefix.columns[time].type == pa.float32())
        return cls(schema, scale, len(entities)), assumed

    @property
    def entity_names(self) -> tuple[str, ...]:
        return self.schema.categories[: self.entities]

    @property
    def value_names(self) -> tuple[str, ...]:
        """The numbers and the codes, which `Events.values` has from `AMOUNT` on."""
        return *self.schema.numbers, *self.schema.categories[self.entities :]

    def reader(self, kept: Sequence[str] = ()) -> "EventReader":
        kept = tuple(dict.fromkeys([*kept, *filter(None, [self.id])]))
        return EventReader(replace(self.schema, kept=kept, copied=True), format=self)


@dataclass
class ReadEvents:
    """A batch as events. Their `row` counts from the start of the batch."""

    events: Events
    cells: dict[str, Any]  # The kept columns that the file has.
    rows: int  # With the bad ones.
    positions: Array  # Of the first row from each file in the batch,
    counts: Array  # and how many rows that file has in it.


@dataclass
class EventReader(Relay):
    """Turns batches into events."""

    training = True
    format: EventFormat = field(kw_only=True)

    def update(self, batch: Batch) -> ReadEvents:
        scale, entities = self.format.scale, self.format.entities
        assert batch.time is not None
        if batch.dated != scale.dated:
            kinds = ["plain numbers", "dates"]
            raise InputError(
                f"{batch.source}: column {quote(scale.column)} holds {kinds[batch.dated]}, and "
                f"{kinds[scale.dated]} are needed."
            )
        labels = np.full(batch.rows, np.nan) if batch.y is None else np.where(batch.y < 0, np.nan, batch.y)
        hashes = (of_texts(arrow.strings(coded.values)) & KEY_BITS for coded in batch.categories)
        keys = np.column_stack(
            [arrow.spread(each, c.codes, BLANK) for each, c in zip(hashes, batch.categories)]
        )
        codes = np.where(keys[:, entities:] == BLANK, np.nan, keys[:, entities:])
        ids = arrow.blanks_as_null(arrow.as_text(batch.kept.get(self.format.id or "", pa.nulls(batch.rows))))
        events = Events(
            np.column_stack([scale.ticks(batch.time), labels, batch.numbers, codes]),
            keys[:, :entities],
            np.arange(batch.rows),
            np.where(arrow.present(ids), of_texts(ids), BLANK),
        )
        if batch.bad is not None:
            events = events[~batch.bad]
        cells = {
            name: arrow.take(c, events.row) if len(events) < len(c) else c for name, c in batch.kept.items()
        }
        starts = np.flatnonzero(np.diff(batch.positions, prepend=-2) != 1)
        return ReadEvents(
            events, cells, batch.rows, batch.positions[starts], np.diff(starts, append=batch.rows)
        )

    def read(self, dataset: Dataset) -> Iterator[ReadEvents]:
        """Every batch, with the rows counted from the start of the table."""
        done = 0
        for batch in scan_each(dataset, self, stage="Reading the events"):
            batch.events.row += done
            done += batch.rows
            yield batch


def find_columns(dataset: Dataset, asked: dict[str, Sequence[str]]) -> tuple[Prefix, list[list[str]]]:
    """A table's first rows, and the columns that each flag names, as the table spells them."""
    prefix = read_prefix(dataset.table.parts, [name for names in asked.values() for name in names])
    if prefix.first.source.sparse:
        raise InputError(f"{prefix.first.name}: history needs named columns, not LIBSVM or sparse rows.")
    finder, flags = Finder(list(prefix.columns), prefix.first.name), dict[str, str]()
    for flag, names in asked.items():
        for name in (finder.names[finder.find(name, flag)] for name in names):
            if flags.setdefault(name, flag) != flag:
                raise InputError(f"Column {quote(name)} cannot be both {flags[name]} and {flag}.")
    return prefix, [[name for name in flags if flags[name] == flag] for flag in asked]
