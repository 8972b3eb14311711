"""Making a recipe from --entity, --window and --events, for `fit` and `audit`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._execution.dataset import DataOptions, Dataset
from metricfit._findings import Finding
from metricfit._history.attach import Collected, extended, read_own, related_tables, rereadable
from metricfit._history.columns import freely_named, own_columns, related_columns
from metricfit._history.events import EventFormat, find_columns
from metricfit._history.recipe import EventSource, Recipe, saved_format
from metricfit._history.times import Length, TimeSpan, Window
from metricfit._history.windows import AddedColumn
from metricfit._io.infer import kinds_of_events
from metricfit._io.options import several
from metricfit._io.part import Prefix, read_prefix
from metricfit._io.schema import Roles, column_names
from metricfit._io.words import Finder
from metricfit._options import Delay

_MONEY = re.compile(r"(?i)amount|amt|price|total|value|cost|spend|sum")


@dataclass(frozen=True)
class HistoryRequest:
    """The options that make history columns."""

    entities: tuple[str, ...]
    windows: list[Length]
    delay: Delay | None
    events_time: tuple[str, ...]

    @classmethod
    def of(cls, options: DataOptions, asked: Mapping[str, Any]) -> "HistoryRequest | None":
        entities, delay = column_names(asked["entity"]), asked["label_delay"]
        if asked["events_time"] is not None and options.events is None:
            raise InputError("--events-time names a column of the tables of --events. Give those too.")
        given = {"--window": asked["window"], "--past": options.past, "--events": options.events}
        for flag in (flag for flag, value in given.items() if value is not None and not entities):
            raise InputError(f"{flag} needs --entity, to name a column such as a card or a customer.")
        if entities and options.roles.time is None:
            raise InputError("--entity needs --time, to name the column that says when each row came.")
        if entities and asked.get("state") is not None:
            raise InputError(
                "A --state folder keeps no events, so it cannot go with --entity. Leave one out."
            )
        delay = None if delay is None else Delay.of(delay)
        request = cls(entities, several(asked["window"]), delay, column_names(asked["events_time"]))
        return request if entities else None

    def chosen_windows(self, format: EventFormat, span: TimeSpan, *, covering: bool) -> list[Window]:
        return sorted(set(map(format.scale.window, self.windows))) or span.windows(covering=covering)


def learn_history(dataset: Dataset, request: HistoryRequest, files: ExitStack) -> tuple[Recipe, Dataset]:
    """The recipe, and the table with its columns.

    Beside related tables the rows are snapshots, and no events themselves unless they have a --past.
    """
    dataset, memory = rereadable(dataset), dataset.options.memory
    tables = {name: rereadable(table) for name, table in related_tables(dataset, files).items()}
    prefixes = [read_prefix(table.table.parts, list(request.entities)) for table in tables.values()]
    given, dataset = dataset.options, _without_options_of(prefixes, dataset)
    are_events = not tables or given.past is not None
    own = read_own(dataset, _own_format(dataset, request, are_events=are_events), files)
    format, columns = own.format, list[AddedColumn]()
    if are_events:
        delay = format.scale.delay(request.delay) if request.delay and format.schema.roles.target else None
        windows = request.chosen_windows(format, own.span, covering=False)
        columns = freely_named(own_columns(format, windows, delay, bounded=True), format.schema.plan.order)
    sources, related = [_source("", own, columns, range(format.entities))], []
    for (name, table), prefix in zip(tables.items(), prefixes):
        theirs, places = _related_format(replace(table, options=given), prefix, format, request)
        related.append(events := Collected(theirs, memory, files).add(table, flag=f"--events {quote(name)}"))
        (before := TimeSpan(theirs.scale)).update(events.span.marks[events.span.marks < own.rows.last])
        if not len(before.marks):
            raise InputError(
                f"{prefix.first.name}: no event is earlier than the last row. Check --events-time."
            )
        windows = request.chosen_windows(theirs, before, covering=True)
        taken = [*format.schema.plan.order, *(c.name for source in sources for c in source.columns)]
        sources.append(
            _source(name, events, freely_named(related_columns(name, theirs, windows), taken), places)
        )
    recipe = Recipe(sources[0], tuple(sources[1:]))
    own.findings += [_described(source, request) for source in recipe.sources]
    return recipe, extended(dataset, recipe, own, related, files)


def _source(
    name: str, events: Collected, columns: Sequence[AddedColumn], places: Sequence[int]
) -> EventSource:
    span, format = events.span, events.format
    return EventSource(
        name,
        format,
        tuple(columns),
        tuple(places),
        span.first,
        span.longest_pause,
        span.in_days,
        events.filled_shares,
    )


def _without_options_of(related: Sequence[Prefix], dataset: Dataset) -> Dataset:
    """The data, without any --type or --ignore for a column that only a related table has."""
    options, table = dataset.options, dataset.table
    ours = Finder(list(read_prefix(table.parts, [*options.roles.columns.values()]).columns), table.name)
    theirs = Finder(list({name: None for prefix in related for name in prefix.columns}), "--events")

    def is_ours(name: str) -> bool:
        return bool(ours.find_all([name]) or not theirs.find_all([name]))

    table.options = replace(
        options.read, types={c: kind for c, kind in options.read.types.items() if is_ours(c)}
    )
    options = options.with_roles(ignore=tuple(filter(is_ours, options.roles.ignore)))
    return replace(dataset, options=replace(options, read=table.options))


def _own_format(dataset: Dataset, request: HistoryRequest, *, are_events: bool) -> EventFormat:
    """Labels count only with a delay, and of two classes. Without --amount, a column of money serves."""
    roles = dataset.table.infer(dataset.options.roles, features=False)[0].roles
    labelled = are_events and request.delay is not None and not roles.classes
    asked = {"--time": [str(roles.time)], "--target": [str(roles.target)], "--entity": request.entities}
    prefix, (_, _, entities) = find_columns(dataset, asked)
    kinds = kinds_of_events(prefix, dataset.options.read)
    taken = {*roles.columns.values(), *roles.targets, *roles.ignore, *entities}
    money = [
        name for name, kind in kinds.items() if kind == "number" and name not in taken and _MONEY.search(name)
    ]
    amounts = ([roles.amount] if roles.amount else money[:1]) if are_events else []
    spelled = Roles(roles.target, dataset.options.roles.positive) if labelled else Roles()
    format = EventFormat.of(prefix, dataset, replace(spelled, time=roles.time), entities, amounts, ())[0]
    return saved_format(format, roles.id if are_events and roles.id not in entities else None)


def _related_format(
    table: Dataset, prefix: Prefix, own: EventFormat, request: HistoryRequest
) -> tuple[EventFormat, list[int]]:
    """How to read a related table, and the places of its entities among the rows'."""
    finder, options = Finder(list(prefix.columns), prefix.first.name), table.options
    if not (found := finder.find_all(own.entity_names)):
        raise finder.absent(own.entity_names, "--events joins on --entity")
    entities = [finder.names[at] for at in found.values()]
    types = {name: kind for name, kind in options.read.types.items() if finder.find_all([name])}
    table = replace(table, options=replace(options, read=replace(options.read, types=types)))
    kinds = kinds_of_events(prefix, table.options.read)
    time = _time_column(finder, [name for name in kinds if kinds[name] == "date"], own, request)
    # A column of the labels' name would count labels that nobody had yet.
    unused = finder.find_all([*options.roles.ignore, *filter(None, [options.roles.target])]).values()
    free = [
        name for at, name in enumerate(finder.names) if at not in unused and name not in (time, *entities)
    ]
    numbers, codes = ([name for name in free if kinds[name] == kind] for kind in ("number", "code"))
    format = EventFormat.of(prefix, table, Roles(time=time), entities, numbers, codes)[0]
    if format.scale.dated != own.scale.dated:
        raise InputError(
            f"{finder.source}: {quote(time)} and the rows' {quote(own.scale.column)} must both hold dates, "
            "or both plain numbers. --type COLUMN=date reads numbers as dates."
        )
    return saved_format(format), [own.entity_names.index(name) for name in found]


def _time_column(finder: Finder, dates: list[str], own: EventFormat, request: HistoryRequest) -> str:
    """The column that --events-time names, or that has the name of --time, or the only one of dates."""
    for name in (*request.events_time, own.scale.column):
        for at in finder.find_all([name]).values():
            return finder.names[at]
    if len(dates) == 1:
        return dates[0]
    if dates:
        raise InputError(
            f"{finder.source}: the time of an event could be any of {listed(dates)}. Name the one at which "
            "the whole event was known, with --events-time."
        )
    raise InputError(
        f"{finder.source}: no column holds dates, so nothing says what was known at each row's time. Name a "
        "column of times with --events-time. If the table's facts never change, join it to the rows instead."
    )


def _described(source: EventSource, request: HistoryRequest) -> Finding:
    format, flag = source.format, "--events" if source.name else "--past"
    windows = np.unique([column.window for column in source.columns], axis=0)
    lengths = ", ".join(format.scale.spelled(Window(ticks, int(months))) for ticks, months in windows)
    origin = f"the events of {quote(source.name)}" if source.name else "their earlier events"
    message = (
        f"Added {len(source.columns)} history columns for {listed(format.entity_names)}, from {origin} over "
        f"{lengths}. To score rows, give the {source.reach} before them with {flag}."
    )
    if not source.name and request.delay is None:
        message += " With --label-delay, the columns count earlier labels too."
    return Finding.info("history", message, format.entity_names)
