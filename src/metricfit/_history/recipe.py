"""What a model saves of its history columns: how to make them again. It holds no event."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit._history.events import AMOUNT, EventFormat
from metricfit._history.times import MICROSECONDS, Ticks, TimeSpan, Window
from metricfit._history.windows import AddedColumn, Aggregate
from metricfit._results import HistoryInfo
from metricfit._saved import Count, Number, Share, saved_as
from metricfit._types import State

_LEEWAY = 0.01  # Of the longest window. A past may be so much too short, or by two of its usual pauses.


@dataclass(frozen=True)
class EventSource:
    """A table of events, and the columns that it gives."""

    name: str  # That of a related table. The rows' own table has none.
    format: EventFormat
    columns: tuple[AddedColumn, ...]
    places: tuple[Count, ...]  # Of its entities, among those of the rows.
    first: Number  # The time of its first event in training.
    pause: Ticks  # The longest time without an event, in training.
    in_days: bool  # Whether its events have no clock, though the rows may.
    filled: tuple[Share, ...]  # The share of the events that had each of their values, in training.

    @cached_property
    def window(self) -> Window:
        return max(column.window or Window(0) for column in self.columns)

    @cached_property
    def delay(self) -> float:
        return max(column.delay for column in self.columns)

    @property
    def reach(self) -> str:
        return self.format.scale.reach(self.window, self.delay)

    @property
    def leeway(self) -> float:
        return max(2 * self.pause, _LEEWAY * self.window.ticks)

    def needed_from(self, time: float) -> float:
        """The time from which a row needs the events. A related table need not start before it did."""
        earliest = float(self.format.scale.earliest(time, self.window, self.delay))
        return max(earliest, self.first) if self.name else earliest

    def check_past(self, events: TimeSpan, time: float, flag: str = "--past") -> list[Finding]:
        """Refuse events that start too late for a row at this time, or that end long before it."""
        shown, start = self.format.scale.shown, self.needed_from(time)
        which, flag = (
            (f"the events of {quote(self.name)}", "--events") if self.name else ("earlier events", flag)
        )
        need = (
            f"The model looks back {self.reach}. For a row of {shown(time)}, it needs {which} from "
            f"{shown(start)} on"
        )
        earlier = events.marks[(events.marks < time) & (events.first < time)]
        if events.first > start + self.leeway or not (len(earlier) or self.name):
            has = f"they start at {shown(events.first)}" if len(earlier) else "there are none"
            raise InputError(f"{need}, and {has}. Give those of all entities with {flag}.")
        if not len(earlier) or (gap := time - earlier[-1]) <= self.leeway:
            return []
        message = (
            f"{need}, and there are none after about {shown(earlier[-1])}. Give the latest too, with {flag}."
        )
        if gap > self.window.ticks / 2:
            raise InputError(message)
        return [Finding.warning("short-past", message)]

    def check(self, entities: int) -> None:
        """Raise ValueError unless the kernel will find every value that the columns name."""
        format, schema = self.format, self.format.schema
        schema.check()
        width = AMOUNT + len(format.value_names)
        fits = all(c.entity < format.entities and c.value < width and c.window for c in self.columns)
        if not (
            fits
            and len(self.filled) == width
            and 0 < format.entities == len(self.places) <= len(schema.categories)
        ):
            raise ValueError("a history column is of no entity or value")
        if max(self.places) >= entities or schema.roles.time is None or schema.sparse:
            raise ValueError("a table of events has no entity or no time")


@dataclass(frozen=True)
class Recipe:
    """The rows' own table, which may give no columns, and the related tables."""

    own: EventSource
    related: tuple[EventSource, ...]

    @property
    def sources(self) -> list[EventSource]:
        return [source for source in (self.own, *self.related) if source.columns]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for source in self.sources for column in source.columns)

    @property
    def complete_from(self) -> float:
        """From when on a training row had all its own history. It is in seconds, if the times are dates."""
        own = self.own
        start = own.first + own.window.ticks + own.delay if own.columns else -math.inf
        return start / (MICROSECONDS if own.format.scale.dated else 1)

    def groups(self) -> list[list[str]]:
        """The columns that a backtest keeps or drops together: of one entity, and of one kind or window."""
        groups: dict[object, list[str]] = {}
        for source in self.sources:
            for column in source.columns:
                kind = column.window if source.name else column.value
                groups.setdefault((source.name, column.entity, kind), []).append(column.name)
        return list(groups.values())

    def describe(self) -> list[HistoryInfo]:
        return [
            HistoryInfo(
                table=source.name or None,
                entities=list(source.format.entity_names),
                past=source.reach,
                columns=[column.name for column in source.columns],
            )
            for source in self.sources
        ]

    def to_state(self) -> State:
        return msgspec.to_builtins(self)

    @classmethod
    def from_state(cls, state: State, added: tuple[str, ...]) -> "Recipe":
        recipe = saved_as(state, cls)
        for source in (recipe.own, *recipe.related):
            source.check(recipe.own.format.entities)
        is_plain = all(column.aggregate is not Aggregate.DISTINCT for column in recipe.own.columns)
        if not (
            is_plain and added and recipe.names == added and all(each.columns for each in recipe.related)
        ):
            raise ValueError("the history columns do not match the schema")
        return recipe


def saved_format(format: EventFormat, id: str | None = None) -> EventFormat:
    """The format without the columns that only `history` copies."""
    return replace(format, schema=replace(format.schema, kept=()), id=id)
