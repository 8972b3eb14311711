"""Reading a table as events, and the lengths and instants that are given on the scale of their times."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import Dataset, scan_each
from metricfit._execution.scan import Relay
from metricfit._findings import Finding
from metricfit._io import arrow, dates, file_plan, numbers, words
from metricfit._io.infer import infer_copied
from metricfit._io.part import Prefix, read_prefix
from metricfit._io.schema import Batch, DateRule, Roles
from metricfit._io.words import Finder
from metricfit._options import Delay, check_unit, parse_length
from metricfit._types import Array

Length: TypeAlias = str | float | timedelta

MICROSECONDS = 10**6
_UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
# In seconds. Hours, days and weeks are the periods in which people repeat themselves.
_USUAL = (1, 10, 60, 600, 3600, 86_400, 7 * 86_400, 30 * 86_400, 90 * 86_400, 365 * 86_400)
_CHOSEN = 3
_LONGEST_YEARS = 10_000
SLACK = 3.4e-16  # Three roundings of a float.


def earliest(times: Any, length: float, sign: int = 1) -> Any:
    """The times less a length. Floats get some slack, since 0.4 - 0.3 comes out above 0.1."""
    if not length or np.asarray(times).dtype.kind != "f":
        return times - length
    return times - (length + sign * SLACK * (np.abs(times) + 2 * length))


@dataclass(frozen=True)
class TimeScale:
    """The unit of a column of times. Dates count whole microseconds, so that a window's edges are exact."""

    column: str
    rule: DateRule | None  # None for plain numbers.
    narrow: bool = False  # Whether the numbers are float32. They then mean what they print as.

    @property
    def dated(self) -> bool:
        return self.rule is not None

    def ticks(self, times: Array) -> Array:
        if self.dated:
            return np.round(times * MICROSECONDS).astype(np.int64)
        return times.astype(np.float32).astype(str).astype(float) if self.narrow else times

    def window(self, given: Length) -> float:
        """What one --window gives."""
        amount, unit = parse_length(given) or (0.0, self.dated)
        check_unit("--window", unit, self.column, self.dated)
        if not (length := self._length("--window", amount)):
            example = "a length of time such as 30min, 12h, 7d or 2w" if self.dated else "a number above 0"
            raise InputError(f"--window must be {example}, not {quote(given)}.")
        return length

    def delay(self, given: Delay) -> float:
        return self._length("--label-delay", given.along(self.column, self.dated))

    def _length(self, flag: str, amount: float) -> float:
        if self.dated and amount > _LONGEST_YEARS * 366 * _UNITS["d"]:
            raise InputError(f"{flag} is past the limit of {_LONGEST_YEARS:,} years. Give a shorter one.")
        return round(amount * MICROSECONDS) if self.dated else amount

    def instant(self, given: object, order: str | None) -> float:
        """What --since gives. A date is read as a cell of the column would be."""
        if self.rule is not None:
            rule = replace(self.rule, order=order or self.rule.order)
            value = dates.parse(arrow.strings([str(given)]), rule, ()).values[0]
        else:
            try:
                value = float(str(given))
            except ValueError:
                value = math.nan
        if not math.isfinite(value):
            kind = "a date, such as 2024-03-31 or 2024-03-31T08:00" if self.dated else "a number"
            raise InputError(f"--since must be {kind}, as {quote(self.column)} holds, not {quote(given)}.")
        return float(value) if not self.dated else int(self.ticks(np.array(value)))

    def spelled(self, length: float) -> str:
        """A length as --window takes it. It has one spelling, since it is part of a column's name."""
        if not self.dated:
            return np.format_float_positional(length, trim="-")
        unit = next((unit for unit, size in _UNITS.items() if length % (size * MICROSECONDS) == 0), "s")
        return np.format_float_positional(length / (_UNITS[unit] * MICROSECONDS), trim="-") + unit


class TimeSpan:
    """The range of a table's times and the steps that they move in, which decide its windows."""

    def __init__(self, scale: TimeScale) -> None:
        self._scale = scale
        self.first, self.last = math.inf, -math.inf
        self._steps = [size * MICROSECONDS for size in _UNITS.values()] if scale.dated else [1]

    def update(self, ticks: Array) -> None:
        if len(ticks):
            self.first, self.last = min(self.first, ticks.min().item()), max(self.last, ticks.max().item())
            self._steps = [step for step in self._steps if not (ticks % step).any()]

    def windows(self) -> list[float]:
        """Choose the longest few windows that fill well within the span, and none shorter than a step."""
        if not (room := 0.6 * self.last - 0.6 * self.first) > 0:
            raise InputError(
                f"Column {quote(self._scale.column)} has fewer than two different times, so there is no span "
                "to choose windows by. Check --time, or give --window."
            )
        usual: list[float] = [seconds * MICROSECONDS for seconds in _USUAL]
        if not self._scale.dated:
            top = math.floor(math.log10(room))
            longest = max(digit for digit in (1, 2, 5) if digit == 1 or digit * 10.0**top <= room)
            lengths = {1: (5, 20, 100), 2: (10, 50, 200), 5: (20, 100, 500)}[longest]
            usual = [float(f"{length}e{top - 2}") for length in lengths]
        usable = [length for length in usual if length >= max(self._steps, default=0)] or [1.0]
        return [length for length in usable if length <= room][-_CHOSEN:] or usable[:1]


class Events(NamedTuple):
    """A batch without its bad rows. In the columns, null is unknown."""

    times: Array
    inputs: list[arrow.Column]  # The amounts, the labels, and then each entity.
    cells: dict[str, arrow.Column]


@dataclass
class EventReader(Relay):
    """Turns batches into events. The schema's categories are the entities, and its number is the amount."""

    training = True
    scale: TimeScale = field(kw_only=True)

    def update(self, batch: Batch) -> Events:
        assert batch.time is not None
        rows = np.arange(batch.rows) if batch.bad is None else np.flatnonzero(~batch.bad)
        amounts = batch.numbers[rows, 0].astype(float) if self.schema.numbers else np.full(len(rows), np.nan)
        labels = np.full(len(rows), -1, np.int8) if batch.y is None else batch.y[rows]
        cells = {name: batch.kept.get(name, pa.nulls(batch.rows)) for name in self.schema.kept}
        inputs = [arrow.from_numpy(amounts, np.isnan(amounts)), arrow.from_numpy(labels, labels < 0)]
        for entity in batch.categories:
            inputs.append(arrow.from_numpy(words.group_hashes(entity)[rows], entity.codes[rows] < 0))
        if batch.bad is not None:
            cells = {name: arrow.take(cell, rows) for name, cell in cells.items()}
        return Events(self.scale.ticks(batch.time[rows]), inputs, cells)


class EventTable:
    """A table of events. Its first rows tell how to read and write it."""

    def __init__(
        self, dataset: Dataset, entities: tuple[str, ...], amounts: tuple[str, ...], since: object
    ) -> None:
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
        (time,), target, groups, numeric = ([name for name in flags if flags[name] == flag] for flag in asked)
        roles = Roles(next(iter(target), None), roles.positive, time=time)
        schema, self._assumed = infer_copied(prefix, roles, options, numbers=numeric, groups=groups)
        ignored = finder.find_listed(dataset.options.roles.ignore, "--ignore")
        self.copied = [name for name in schema.kept if name not in ignored]
        self.schema = replace(schema, kept=tuple(dict.fromkeys([*self.copied, *flags])))
        self.dataset, self.first_times = dataset, prefix.columns[time]
        self.scale = TimeScale(time, schema.plan.dates.get(time), self.first_times.type == pa.float32())
        self.since = None if since is None else self.scale.instant(since, options.date_order)
        self._reader = EventReader(self.schema, scale=self.scale)
        self.tally = self._reader.tally
        # Of the events that have been read, and of those from `since` on.
        self.span, self.written = TimeSpan(self.scale), TimeSpan(self.scale)
        self.decimal = options.decimal or _decimal_sign(prefix)
        told = {finder.find(name, "--type"): kind for name, kind in options.types.items()}
        as_text = {*groups, *(finder.names[at] for at, kind in told.items() if kind != "number")}
        is_typed = all(part.source.typed for part, _ in prefix.heads)
        self.untyped = [] if is_typed else [name for name in self.copied if name not in as_text]

    def read(self) -> Iterator[Events]:
        for events in scan_each(self.dataset, self._reader, stage="Reading"):
            self.span.update(events.times)
            self.written.update(
                events.times if self.since is None else events.times[events.times >= self.since]
            )
            yield events

    def findings(self) -> list[Finding]:
        if self.dataset.options.roles.positive is not None:
            self.tally.label_pair(self.schema)  # Refuses a --positive that no row has.
        return self._assumed + self.tally.findings(self.schema)


def _decimal_sign(prefix: Prefix) -> str | None:
    """The table's decimal sign, if it shows one. The added columns share it, since it settles a 1.234."""
    texts = (column for column in prefix.columns.values() if pa.types.is_string(column.type))
    surveys = [survey for column in texts if (survey := numbers.survey(column, ())).is_numeric]
    signs = [survey.decimal for survey in surveys]
    if not any(signs) and ";" in prefix.separators:
        signs = [survey.likely_decimal for survey in surveys]
    return file_plan.shared(signs)
