"""Reading a table as events: its cells as they came, and the few values that windows are taken over."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import Dataset
from metricfit._execution.scan import Relay
from metricfit._findings import Finding
from metricfit._history.times import TimeScale
from metricfit._io import arrow, file_plan, numbers, words
from metricfit._io.infer import infer_copied
from metricfit._io.part import Prefix, read_prefix
from metricfit._io.schema import Batch, Roles
from metricfit._io.words import Finder
from metricfit._types import Array


class Events(NamedTuple):
    """A batch without its bad rows. In the columns, null is unknown."""

    times: Array
    amounts: arrow.Column
    labels: arrow.Column
    entities: list[arrow.Column]
    cells: dict[str, arrow.Column]


class EventReader(Relay):
    """Turns batches into events. The schema's categories are the entities, and its number is the amount."""

    training = True

    @property
    def scale(self) -> TimeScale:
        time = str(self.schema.roles.time)
        return TimeScale(time, self.schema.plan.dates.get(time))

    def update(self, batch: Batch) -> Events:
        assert batch.time is not None
        rows = np.arange(batch.rows) if batch.bad is None else np.flatnonzero(~batch.bad)
        amounts = batch.numbers[rows, 0].astype(float) if self.schema.numbers else np.full(len(rows), np.nan)
        labels = np.full(len(rows), -1, np.int8) if batch.y is None else batch.y[rows]
        cells = {name: batch.kept.get(name, pa.nulls(batch.rows)) for name in self.schema.kept}
        return Events(
            self.scale.ticks(batch.time[rows]),
            arrow.from_numpy(amounts, np.isnan(amounts)),
            arrow.from_numpy(labels, labels < 0),
            [arrow.from_numpy(words.group_hashes(c)[rows], c.codes[rows] < 0) for c in batch.categories],
            cells if batch.bad is None else {name: arrow.take(cell, rows) for name, cell in cells.items()},
        )


class EventTable(NamedTuple):
    """What a table's first rows tell about how to read and write it."""

    reader: EventReader
    first_times: arrow.Column
    decimal: str
    findings: list[Finding]


def open_events(dataset: Dataset, entities: tuple[str, ...], amounts: tuple[str, ...]) -> EventTable:
    roles, options = dataset.options.roles, dataset.options.read
    asked = {
        "--time": [str(roles.time)],
        "--target": [] if roles.target is None else [roles.target],
        "--entity": entities,
        "--amount": amounts,
    }
    prefix = read_prefix(dataset.table.parts, [name for names in asked.values() for name in names])
    if prefix.first.source.sparse:
        raise InputError(f"{prefix.first.name}: history needs named columns, not LIBSVM or sparse rows.")
    finder = Finder(list(prefix.columns), prefix.first.name)
    flags: dict[str, str] = {}
    for flag, names in asked.items():
        for name in (finder.names[finder.find(name, flag)] for name in names):
            if flags.setdefault(name, flag) != flag:
                raise InputError(f"Column {quote(name)} cannot be both {flags[name]} and {flag}.")
    columns = {flag: [name for name in flags if flags[name] == flag] for flag in asked}
    roles = Roles(next(iter(columns["--target"]), None), roles.positive, time=columns["--time"][0])
    schema, findings = infer_copied(
        prefix, roles, options, numbers=columns["--amount"], groups=columns["--entity"]
    )
    decimal = options.decimal or _decimal_sign(prefix)
    return EventTable(EventReader(schema), prefix.columns[columns["--time"][0]], decimal, findings)


def _decimal_sign(prefix: Prefix) -> str:
    """The table's decimal sign. The added columns must share it, since it settles another column's 1.234."""
    texts = (column for column in prefix.columns.values() if pa.types.is_string(column.type))
    surveys = [survey for column in texts if (survey := numbers.survey(column, ())).is_numeric]
    signs = [survey.decimal for survey in surveys]
    if not any(signs) and ";" in prefix.separators:
        signs = [survey.likely_decimal for survey in surveys]
    return file_plan.shared(signs) or "."
