"""Surveying and reading a column of dates, whether its cells are typed, text or numbers."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timezone

import numpy as np

from metricfit._io import arrow
from metricfit._io.cells import numbers
from metricfit._io.cells.date_numbers import EARLY, LATE, from_numbers
from metricfit._io.cells.date_text import DAY, by_arrow, read
from metricfit._io.cells.parsed import Parsed
from metricfit._io.cells.words import is_missing
from metricfit._io.options import DATE_ORDERS
from metricfit._io.plan import DateRule, NumberRule
from metricfit._types import Array


@dataclass
class DateSurvey:
    """What the cells of a column look like. Counts are of rows."""

    dates: int = 0
    words: int = 0
    # Of the cells that need an order, those that it fits.
    fits: Counter[str] = field(default_factory=Counter)
    ordered: int = 0  # The cells that need one.
    two_ways: str | None = None  # A cell whose day and month could be swapped.
    likelier: str = "mdy"
    short_years: int = 0
    zones: Counter[str] = field(default_factory=Counter)

    @property
    def is_dates(self) -> bool:
        return self.dates > 0 and (self.dates >= 4 * self.words or self.words == 1 < self.dates)

    @property
    def order(self) -> str | None:
        """The order that the cells prove."""
        dmy, mdy, ymd = (self.fits[order] for order in DATE_ORDERS)
        return "ymd" if ymd > max(dmy, mdy) else None if dmy == mdy else "dmy" if dmy > mdy else "mdy"


def survey(column: arrow.Column, declared: Collection[str]) -> DateSurvey:
    """Count the dates and the words of a column, and look for the order of day and month."""
    column = column if arrow.is_date(column) else arrow.as_text(column)
    if cast := by_arrow(column):
        zones = Counter({zone: int(rows.sum()) for zone, rows in cast[1].items()})
        return DateSurvey(dates=zones.total(), zones=zones)
    codes, cells = arrow.distinct(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(cells))
    found, open_readings = DateSurvey(), []
    for cell, count in zip(cells.to_pylist(), counts.tolist()):
        if reading := read(cell):
            found.dates += count
            found.short_years += count * reading.short_year
            found.zones[reading.zone] += count
            if len(set(reading[:3])) > 1:
                open_readings.append((*reading[:3], count))
                if reading.dmy is not None and reading.mdy is not None:
                    found.two_ways = cell if reading.dmy != reading.mdy else found.two_ways or cell
        elif not is_missing(cell, declared):
            found.words += count
    if open_readings:
        _weigh_orders(found, np.array(open_readings, float))
    return found


def _weigh_orders(found: DateSurvey, values: Array) -> None:
    """`values` has a row for each distinct cell: its three readings and its count."""
    found.fits.update(dict(zip(DATE_ORDERS, map(int, values[:, 3] @ np.isfinite(values[:, :3])))))
    found.ordered = int(values[:, 3].sum())
    if found.two_ways:
        # The first rows of a file tend to be close in time. Dots are the mark of day-first countries.
        spans = np.nanmax(values[:, :2], axis=0) - np.nanmin(values[:, :2], axis=0)
        found.likelier = "dmy" if "." in found.two_ways[:3] or spans[0] < spans[1] / 4 else "mdy"


def parse(
    column: arrow.Column, rule: DateRule, declared: Collection[str], rival: str | None = None
) -> Parsed:
    """Read a column of any type that is known to hold dates.

    A cell is odd if the order `rival` would make it another date.
    """
    if arrow.is_date(column):
        return _from_cast(by_arrow(column), rule)
    if (plain := numbers.plain_values(column)) is not None:
        return _from_plain(plain, rule, declared)
    text, typed = arrow.without_numbers(column)
    parsed = _from_cast(cast, rule) if (cast := by_arrow(text)) else _parse_text(text, rule, declared, rival)
    if typed is None:
        return parsed
    counted = _from_plain(typed, rule, declared)
    unread = parsed.odd.get("not dates", False) | counted.odd.get("not dates", np.zeros(len(typed), bool))
    return Parsed(np.where(np.isnan(typed), parsed.values, counted.values), parsed.odd).also(
        "not dates", unread
    )


def parse_one(cell: object, rule: DateRule, declared: Collection[str]) -> float | None:
    """The seconds of a cell that `parse` would read so in any company, and without remark. Otherwise None."""
    if isinstance(cell, str):
        if is_missing(cell, declared):
            return math.nan
        reading = None if cell.strip().isdigit() else read(cell, rule.first_year)
        if reading is None or _is_other_zone(reading.zone, rule):
            return None
        return (
            getattr(reading, rule.order)
            if rule.order
            else reading.dmy
            if reading.dmy == reading.mdy
            else None
        )
    if isinstance(cell, datetime):
        naive = cell.tzinfo is None
        if _is_other_zone("none" if naive else "offsets", rule) or getattr(cell, "nanosecond", None):
            return None
        since = (cell.replace(tzinfo=timezone.utc) if naive else cell) - datetime.fromtimestamp(
            0, timezone.utc
        )
        return since.days * DAY + since.seconds + since.microseconds / 10**6
    if type(cell) in (int, float) and not (declared or rule.early or rule.unit):
        return float(cell) if EARLY <= cell < LATE else None  # type: ignore[arg-type, operator]
    return None


def _is_other_zone(zone: str, rule: DateRule) -> bool:
    """Times without a zone are read as UTC, so only an offset beside them moves the clock."""
    return {zone, rule.zone} == {"none", "offsets"}


def _from_cast(cast: tuple[Array, dict[str, Array]] | None, rule: DateRule) -> Parsed:
    assert cast is not None
    other = [rows for zone, rows in cast[1].items() if _is_other_zone(zone, rule)]
    return Parsed(cast[0], {}).also("other zone", other[0]) if other else Parsed(cast[0], {})


def _from_plain(plain: Array, rule: DateRule, declared: Collection[str]) -> Parsed:
    plain = np.where(numbers.is_declared(plain, declared), np.nan, plain)
    values = from_numbers(plain, rule.unit)
    return Parsed(values, {}).also("not dates", np.isnan(values) & ~np.isnan(plain))


def _parse_text(text: arrow.Column, rule: DateRule, declared: Collection[str], rival: str | None) -> Parsed:
    codes, cells = arrow.distinct(text)
    values, others = np.full(len(cells), np.nan), []
    odd: dict[str, list[int]] = defaultdict(list)
    for at, cell in enumerate(cells.to_pylist()):
        if declared and is_missing(cell, declared):
            continue
        if reading := read(cell, rule.first_year):
            possible = {reading.dmy, reading.mdy} - {None}
            value = (
                getattr(reading, rule.order) if rule.order else possible.pop() if len(possible) == 1 else None
            )
            values[at] = np.nan if value is None else value
            if value is None:
                odd["contrary"].append(at)
            elif rival and getattr(reading, rival) not in (None, value):
                odd["two orders"].append(at)
            if _is_other_zone(reading.zone, rule):
                odd["other zone"].append(at)
        elif not is_missing(cell, declared):
            others.append(at)
    if others:
        rest = numbers.parse(arrow.take(cells, np.array(others)), NumberRule(".", bounds=False), ())
        values[others] = from_numbers(rest.values, rule.unit)
        odd["not dates"] = [at for at in others if np.isnan(values[at])]
    return Parsed.of_distinct(values, odd, codes)
