"""Giving a table its history columns, so that every command reads them as it reads the others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._execution.dataset import DataOptions, Dataset, open_dataset
from metricfit._execution.scan import Executor
from metricfit._findings import Finding
from metricfit._history.compute import AddedCells, Job, StoredEvents
from metricfit._history.events import AMOUNT, BLANK, LABEL, EventFormat, Events
from metricfit._history.recipe import EventSource, Recipe
from metricfit._history.times import TimeSpan
from metricfit._history.windows import Aggregate
from metricfit._io.databases import beside
from metricfit._io.formats.wrapped import Extended, Recorded
from metricfit._types import Array

# A part of a window would make these too low. A mean of it is only less sure.
_TOTALS = (Aggregate.COUNT, Aggregate.SUM)
_SURELY_SOME = 10  # Where so many cells are expected, none is no chance.


class Collected:
    """Events from one table or several, and what was noticed of them."""

    def __init__(self, format: EventFormat, memory: int, files: ExitStack) -> None:
        self.format, self.stored, self.span = format, StoredEvents(memory, files), TimeSpan(format.scale)
        self.rows = TimeSpan(format.scale)  # Of those that get columns.
        self.counts: list[int] = []  # How many of those each part of their table has.
        self.findings: list[Finding] = []
        self.files: list[Any] = []
        # Of the rows, and then of the past: how many events there are, and how many have each value.
        self._events, self._filled = np.zeros(2), np.zeros((2, AMOUNT + len(format.value_names)))
        self.labelled, self.by_id = False, format.id is not None

    def add(self, dataset: Dataset, *, flag: str | None = None) -> "Collected":
        """Read the rows that get columns, or with a `flag` the events that it gave."""
        reader, starts = self.format.reader(), np.array([piece.start for piece in dataset.pieces])
        counts = np.zeros(len(starts), np.int64)
        for batch in reader.read(dataset):
            self.append(replace(batch.events, row=0 * batch.events.row - 1) if flag else batch.events)
            self._events[int(bool(flag))] += len(batch.events)
            self._filled[int(bool(flag))] += np.count_nonzero(np.isfinite(batch.events.values), axis=0)
            for first, count in zip(batch.positions, batch.counts):
                counts += np.diff(np.append(starts, np.inf).clip(first, first + count)).astype(np.int64)
        if flag:  # What is odd in the rows themselves is told when they are read again.
            found = dataset.table.findings() + reader.tally.findings(reader.schema)
            warnings = (f for f in found if f.level == "warning" and f.code != "late-column")
            self.findings += [replace(f, message=f"In {flag}: {f.message}") for f in warnings]
            self.files += dataset.table.files
        else:
            self.counts = counts.tolist()
        return self

    def append(self, events: Events) -> None:
        self.stored.append(events)
        self.span.update(events.times)
        self.rows.update(events.times[events.row >= 0])
        self.labelled |= not np.isnan(events.values[:, LABEL]).all()
        self.by_id &= not len(events) or bool((events.ids != BLANK).any())

    def check_labels(self, source: EventSource) -> None:
        """Refuse events without labels, if the model counts the positives among them."""
        if (target := source.format.schema.roles.target) and not self.labelled:
            raise InputError(
                f"The model counts the positives among earlier events, and none of them has a label. Give "
                f"the column {quote(target)} in --past."
            )

    @property
    def filled_shares(self) -> tuple[float, ...]:
        return tuple((self._filled.sum(axis=0) / max(self._events.sum(), 1)).tolist())

    def check_cells(self, source: EventSource) -> None:
        """Refuse a past that lacks every cell of a column which the model takes history from."""
        lost = (self._filled[1] == 0) & (self._events[1] * np.array(source.filled) >= _SURELY_SOME)
        lost &= np.isin(np.arange(len(lost)), [column.value for column in source.columns])
        if blank := [name for name, is_lost in zip(self.format.value_names, lost[AMOUNT:]) if is_lost]:
            where = f"--events {quote(source.name)}" if source.name else "--past"
            raise InputError(
                f"In {where}, no event has a value in {listed(blank)}. They did in training, and the model "
                "takes its history from them. Check the export."
            )


def rereadable(dataset: Dataset) -> Dataset:
    """The same data, with any pipe or iterator kept in a temporary file as it is read."""
    table = dataset.table
    if table.rereadable:
        return dataset
    parts = [part if part.rereadable else part.reading(Recorded(part.source)) for part in table.parts]
    return replace(dataset, table=table.of_parts(parts))


def open_beside(dataset: Dataset, data: Any, files: ExitStack) -> Dataset:
    """Open the data of --past or --events. Beside a database, it may be the name of a table there."""
    options = replace(dataset.options, scheduler=None)
    return files.enter_context(open_dataset(beside(dataset.table.address, data), options))


def related_tables(dataset: Dataset, files: ExitStack) -> dict[str, Dataset]:
    """The tables of --events, by the names that their columns start with."""
    given, tables = dataset.options.events, dict[str, Dataset]()
    is_named = isinstance(given, Mapping) and all(map(_is_table, given.values()))
    items = given.values() if is_named else given if isinstance(given, list | tuple) else [given]
    for number, data in enumerate([] if given is None else items, 1):
        opened = open_beside(dataset, data, files)
        name = str(list(given)[number - 1]) if is_named else _short_name(opened, data) or f"events{number}"
        tables[name if name not in tables else f"{name}{number}"] = opened
    return tables


def _is_table(value: Any) -> bool:
    return isinstance(value, str | Path | Mapping) or hasattr(value, "columns")


def _short_name(dataset: Dataset, data: Any) -> str:
    """The name of a file, a folder or a database's table, if it is a plain word."""
    address = dataset.table.address
    name = (
        address.table.rpartition(".")[2]
        if address
        else Path(data).name
        if isinstance(data, str | Path)
        else ""
    )
    return stem if (stem := name.partition(".")[0]).replace("-", "_").isidentifier() else ""


def read_own(
    dataset: Dataset, format: EventFormat, files: ExitStack, earlier: Iterable[Dataset] = ()
) -> Collected:
    """The rows of a table as events, with those of --past."""
    own = Collected(format, dataset.options.memory, files).add(dataset)
    if dataset.options.past is not None:
        earlier = [*earlier, open_beside(dataset, dataset.options.past, files)]
    for past in earlier:
        own.add(past, flag="--past")
    return own


def extended(
    dataset: Dataset, recipe: Recipe, own: Collected, related: Sequence[Collected], files: ExitStack
) -> Dataset:
    """The table with the recipe's columns. From here on, it is read in this process."""
    scale, table = recipe.own.format.scale, dataset.table
    first = own.span.first - recipe.own.leeway if recipe.own.columns else None
    jobs = [Job(recipe.own.columns, scale, own.stored, first=first, blanked=_TOTALS, by_id=own.by_id)]
    for source, events in zip(recipe.related, related):
        jobs.append(
            Job(
                source.columns, scale, events.stored, own.stored, source.places, source.in_days, own.rows.last
            )
        )
    cells = AddedCells(jobs, dataset.options.memory, files)

    def of_part(before: int, start: int, stop: int) -> Array:
        return cells.of(np.arange(before + start, before + stop))

    starts = np.cumsum([0, *own.counts]).tolist()
    parts = [
        part.reading(Extended(part.source, cells.names, rows, partial(of_part, before)))
        for part, rows, before in zip(table.parts, own.counts, starts)
    ]
    read = own, *related
    findings = [finding for events in read for finding in events.findings]
    wider = table.of_parts(parts, findings, [file for events in read for file in events.files])
    return Dataset(wider, dataset.options, Executor(), plain=dataset)


def with_history(
    recipe: Recipe | None, dataset: Dataset, files: ExitStack, training: Dataset | None = None
) -> Dataset:
    """The table with a model's history columns. Rows that are held out beside `training` may lack a past."""
    dataset = dataset.plain or dataset
    if recipe is None:
        return dataset
    dataset, memory = rereadable(dataset), dataset.options.memory
    tables = _matched(recipe, related_tables(dataset, files))
    if recipe.own.columns:
        own = read_own(dataset, recipe.own.format, files, [training.plain or training] if training else [])
    else:
        own = Collected(recipe.own.format, memory, files).add(dataset)
    related = [
        Collected(source.format, memory, files).add(table, flag=f"--events {quote(source.name)}")
        for source, table in zip(recipe.related, tables)
    ]
    for source, events in zip((recipe.own, *recipe.related), (own, *related)):
        if source.columns and len(own.rows.marks) and not training:
            events.findings += source.check_past(events.span, own.rows.first)
            events.findings += _check_end(source, events, own.rows.last) if not events.findings else []
            events.check_cells(source)
            events.check_labels(source)
    return extended(dataset, recipe, own, related, files)


def _check_end(source: EventSource, events: Collected, last: float) -> list[Finding]:
    shown = source.format.scale.shown
    message = (
        f"The events of {quote(source.name)} end at {shown(events.span.last)}, and the rows at {shown(last)}."
    )
    return [Finding.warning("short-past", message)] if last - events.span.last > source.leeway else []


def _matched(recipe: Recipe, tables: dict[str, Dataset]) -> list[Dataset]:
    """The related tables in the recipe's order: by their names if they have the same, or else as given."""
    names = [source.name for source in recipe.related]
    if names and len(tables) != len(names):
        raise InputError(
            f"The model was trained with the events of {listed(names)}. Give the same tables with --events, "
            f"in that order. There {'is' if len(tables) == 1 else 'are'} {len(tables)}."
        )
    return [tables[name] for name in names] if set(names) == set(tables) else list(tables.values())


@contextmanager
def open_with_history(recipe: Recipe | None, data: Any, options: DataOptions) -> Iterator[Dataset]:
    """Open the data that a model is to score."""
    with open_dataset(data, options) as dataset, ExitStack() as files:
        yield with_history(recipe, dataset, files)
