"""Times, and the one definition of a window: how far back it reaches from a time."""

import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Meta

from metricfit._errors import InputError, quote
from metricfit._io import arrow, dates
from metricfit._io.schema import DateRule
from metricfit._options import Delay, check_unit, parse_length
from metricfit._types import Array

Length: TypeAlias = str | float | timedelta
Ticks = Annotated[float, Meta(ge=0, le=1e300)]

MICROSECONDS = 10**6
_UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
DAY = _UNITS["d"] * MICROSECONDS
# In seconds. Hours, days and weeks are the periods in which people repeat themselves.
_USUAL = (1, 10, 60, 600, 3600, 86_400, 7 * 86_400, 30 * 86_400, 90 * 86_400, 365 * 86_400)
_CHOSEN = 3
_LONGEST_YEARS = 10_000
_MOST_MARKS = 2**13
SLACK = 3.4e-16  # Three roundings of a float.


class Window(NamedTuple):
    """A length of time. One of calendar months has the `ticks` of its longest."""

    ticks: Ticks
    months: Annotated[int, Meta(ge=0, le=12 * _LONGEST_YEARS)] = 0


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
            return np.rint(times * MICROSECONDS)
        return times.astype(np.float32).astype(str).astype(float) if self.narrow else times

    def earliest(self, times: Any, window: Window, delay: float = 0.0, sign: int = 1) -> Any:
        """Where a window starts that ends `delay` before these times.

        Plain numbers get some slack, since 0.4 - 0.3 comes out above 0.1.
        """
        if window.months:
            return _months_before(np.asarray(times - delay), window.months)
        if not (length := window.ticks + delay) or self.dated:
            return times - length
        return times - (length + sign * SLACK * (abs(times) + 2 * length))

    def window(self, given: Length) -> Window:
        """What one --window gives."""
        if calendar := re.fullmatch(r"(\d{1,9}) *(?:mo|months?|(y|years?))", str(given).strip().lower()):
            months = int(calendar[1]) * (12 if calendar[2] else 1)
            amount, unit = 31.0 * _UNITS["d"] * months, True
        else:
            months, (amount, unit) = 0, parse_length(given) or (0.0, self.dated)
        check_unit("--window", unit, self.column, self.dated)
        if not (length := self._length("--window", amount)):
            example = (
                "a length of time such as 30min, 12h, 7d, 2w or 3mo" if self.dated else "a number above 0"
            )
            raise InputError(f"--window must be {example}, not {quote(given)}.")
        return Window(length, months)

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

    def spelled(self, window: Window) -> str:
        """A length as --window takes it. It has one spelling, since it is part of a column's name."""
        length = window.ticks
        if window.months or not self.dated:
            return f"{window.months}mo" if window.months else np.format_float_positional(length, trim="-")
        unit = next((unit for unit, size in _UNITS.items() if length % (size * MICROSECONDS) == 0), "s")
        return np.format_float_positional(length / (_UNITS[unit] * MICROSECONDS), trim="-") + unit

    def reach(self, window: Window, delay: float) -> str:
        """How far back a delayed window starts, for a message."""
        if window.months and delay:
            return f"{self.spelled(window)} and {self.spelled(Window(delay))}"
        return self.spelled(window._replace(ticks=window.ticks + delay))

    def shown(self, time: float) -> str:
        """A time, for a message."""
        if not self.dated:
            return f"{time:.15g}"
        seconds = np.datetime64(int(np.clip(time // MICROSECONDS, -1e15, 1e15)), "s")
        return str(seconds).removesuffix("T00:00:00")


def _months_before(times: Array, count: int) -> Array:
    """The same day and clock of an earlier month; or of its last day, if that month is too short."""
    days = (times // DAY).astype(np.int64).astype("datetime64[D]")
    month = days.astype("datetime64[M]")
    first, following = ((month - back).astype("datetime64[D]") for back in (count, count - 1))
    return np.minimum(first + (days - month), following - 1).astype(np.int64) * float(DAY) + times % DAY


class TimeSpan:
    """The range of a table's times, the steps that they move in, and roughly where they lie."""

    def __init__(self, scale: TimeScale) -> None:
        self._scale = scale
        self.first, self.last = math.inf, -math.inf
        self.marks, self._grain = np.empty(0), 0.0  # The times, rounded down to few enough.
        self._steps = [size * MICROSECONDS for size in _UNITS.values()] if scale.dated else [1]

    def update(self, ticks: Array) -> None:
        if not len(ticks):
            return
        self.first, self.last = min(self.first, ticks.min().item()), max(self.last, ticks.max().item())
        self._steps = [step for step in self._steps if (np.rint(ticks / step) * step == ticks).all()]
        self.marks = np.union1d(self.marks, ticks // self._grain * self._grain if self._grain else ticks)
        while len(self.marks) > _MOST_MARKS:
            self._grain = 2 * self._grain or 2.0 ** math.frexp(np.median(np.diff(self.marks)))[1]
            self.marks = np.unique(self.marks // self._grain * self._grain)

    @property
    def in_days(self) -> bool:
        """Whether the times are dates without a clock."""
        return DAY in self._steps

    @property
    def longest_pause(self) -> float:
        """About the longest time without an event, apart from any before or after a few strays."""
        strays = len(self.marks) // 100
        return float(np.diff(self.marks[strays : len(self.marks) - strays]).max(initial=0))

    def windows(self, *, covering: bool = False) -> list[Window]:
        """The longest few windows that fill well within the span, and none shorter than a step.

        With `covering`, the longest is the first that holds the whole span.
        """
        if not (room := 0.6 * self.last - 0.6 * self.first) > 0:
            raise InputError(
                f"Column {quote(self._scale.column)} has fewer than two different times, so there is no span "
                "to choose windows by. Check --time, or give --window."
            )
        usual: list[float] = [seconds * MICROSECONDS for seconds in _USUAL]
        if self._scale.dated and covering:
            room = next((length for length in usual if length >= room / 0.6), math.inf)
        elif not self._scale.dated:
            top = math.floor(math.log10(room := room * (4 if covering else 1)))
            longest = max(digit for digit in (1, 2, 5) if digit == 1 or digit * 10.0**top <= room)
            lengths = {1: (5, 20, 100), 2: (10, 50, 200), 5: (20, 100, 500)}[longest]
            usual = [float(f"{length}e{top - 2}") for length in lengths]
        usable = [length for length in usual if length >= max(self._steps, default=0)] or [1.0]
        return list(map(Window, [length for length in usable if length <= room][-_CHOSEN:] or usable[:1]))
