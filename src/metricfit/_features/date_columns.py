"""The kind of column that holds dates."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from metricfit._errors import quote
from metricfit._features import one_row
from metricfit._features.columns import ColumnKind, Encoded, Head, KnownValues, Slot
from metricfit._features.graph import CellLookup, Graph, GraphColumns, Tensor
from metricfit._features.one_row import CellReader
from metricfit._features.rows import FIRST_CODE, MISSING_CODE
from metricfit._io.dates import EARLY, stand_ins
from metricfit._io.file_plan import ORDER_WORDS, UNIT_WORDS
from metricfit._io.numbers import declared_codes
from metricfit._io.schema import Batch, DateRule, Schema
from metricfit._io.words import declared_words
from metricfit._saved import saved_count
from metricfit._types import State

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
