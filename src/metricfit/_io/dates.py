"""Dates as seconds since 1970, from typed cells, text or numbers. A time with an offset becomes UTC."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone

import numpy as np

from metricfit._io import arrow, numbers
from metricfit._io.date_text import DAY, by_arrow, read
from metricfit._io.numbers import Parsed
from metricfit._io.options import DATE_ORDERS, SOME_TIME
from metricfit._io.schema import DATE_UNITS, DateRule, NumberRule
from metricfit._io.words import is_missing
from metricfit._types import Array

PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
SERIALS = 10_000, 80_000  # The numbers that are taken for a spreadsheet's days.
EARLIEST, LATE = -5.4e9, 1e10  # In seconds: the years 1800 and 2286.
SERIAL_EPOCH = 25_569  # 1970, in a spreadsheet's days since the end of 1899.
EARLY = 1e8  # March 1973.


def _in_iso(cell: str, rule: DateRule) -> str:
    """A cell that is written in the rule's format, in ISO 8601. Any other stays as it is."""
    text, format = cell.strip(), rule.format or ""
    if digits := re.fullmatch(r"(\d+)(?:\.0+)?", text):  # As a number, it may have lost a leading zero.
        width = len(SOME_TIME.strftime(format))
        text = digits[1].zfill(width) if width - len(digits[1]) in (0, 1) else ""
    try:
        moment = datetime.strptime(text, format)
        year = rule.first_year + (moment.year - rule.first_year) % 100 if "%y" in format else moment.year
        return moment.replace(year=year).isoformat() if text else cell
    except ValueError:
        return cell


def respelled(column: arrow.Column, rule: DateRule) -> arrow.Column:
    """A column whose cells in the rule's format, if it has one, have been turned into ISO 8601."""
    if not rule.format or arrow.is_date(column):
        return column
    codes, cells = arrow.distinct(column)
    return arrow.take(arrow.strings([_in_iso(str(cell), rule) for cell in cells.to_pylist()]), codes)


def packed_format(column: arrow.Column, declared: Collection[str]) -> str | None:
    """The format of numbers that spell dates digit by digit, from 202401 to 20240131134500."""
    values = np.empty(0) if arrow.is_date(column) else numbers.parse(column, NumberRule("."), declared).values
    values = np.unique(values[(values > 0) & ~numbers.is_declared(values, declared)])
    usual = f"{values[len(values) // 2]:.15g}" if len(values) else ""
    if not re.fullmatch(r"(?:19|20)(?:\d\d){2,6}", usual):
        return None
    rule = DateRule(format="%Y%m%d%H%M%S"[: len(usual) - 2])
    cells = [str(value) for value in values[:: len(values) // 200 + 1].tolist()]
    return rule.format if sum(_in_iso(cell, rule) == cell for cell in cells) <= len(cells) / 50 else None


def stand_ins(rule: DateRule, declared: Collection[str]) -> list[float]:
    """The seconds of those words for missing that are dates, such as 1900-01-01."""
    readings = (read(_in_iso(word, rule), rule.first_year) for word in declared if rule.stand_ins)
    return [value for each in readings if each and (value := each.under(rule.order)) is not None]


def given_numbers(column: arrow.Column, declared: Collection[str]) -> Array:
    """The cells of a column of dates that are numbers, where they are typed or all the cells are."""
    if arrow.is_date(column):
        return np.empty(0)
    values = numbers.plain_values(column)
    values = arrow.typed_numbers(column) if values is None else values
    return np.empty(0) if values is None else values[~numbers.is_declared(values, declared)]


def counted_in(values: Array) -> str | None:
    """What the numbers of a column of dates count, by the size of the larger ones. 20240131 is "digits"."""
    sizes = np.sort(np.abs(values[np.isfinite(values) & (values != 0)]))
    if not len(sizes):
        return None
    size = sizes[len(sizes) * 9 // 10]
    if 19_000_101 <= sizes[len(sizes) // 2] <= size < 21_000_000:
        return "digits"
    return "days" if size < 3e6 else next((u for u, n in PER_SECOND.items() if size < 2e10 * n), "ns")


def from_numbers(values: Array, unit: str | None = None) -> Array:
    """Dates that a spreadsheet or a database turned into numbers; NaN for any other number.

    Without a unit, or where it gives no year from 1800 to 2286, the number's size tells what it counts.
    """
    seconds = np.full(len(values), np.nan)
    serial = (values >= SERIALS[0]) & (values < SERIALS[1])
    seconds[serial] = np.round((values[serial] - SERIAL_EPOCH) * DAY)
    for each in PER_SECOND.values():
        epoch = (values >= EARLY * each) & (values < LATE * each)
        seconds[epoch] = values[epoch] / each
    compact = (values >= 19_000_101) & (values < 21_000_000)
    days, codes = np.unique(values[compact], return_inverse=True)
    readings = (read(f"{day:.12g}") for day in days)
    seconds[compact] = np.array([reading and reading.ymd for reading in readings], float)[codes]
    if unit is None:
        return seconds
    with np.errstate(over="ignore"):
        told = np.round((values - SERIAL_EPOCH) * DAY) if unit == "days" else values / PER_SECOND[unit]
    return np.where((told > EARLIEST) & (told < LATE), told, seconds)


def unit_of(values: Array) -> str | None:
    """What a column's numbers count, if their sizes alone would misread some of them."""
    unit, values = counted_in(values), values[np.abs(values) > 1]
    alone = from_numbers(values)
    if unit not in DATE_UNITS or np.isnan(alone).all():
        return None
    return None if np.array_equal(alone, from_numbers(values, unit), equal_nan=True) else unit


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
    seen, open_readings = DateSurvey(), []
    for cell, count in zip(cells.to_pylist(), counts.tolist()):
        if reading := read(cell):
            seen.dates += count
            seen.short_years += count * reading.short_year
            seen.zones[reading.zone] += count
            if len(set(reading[:3])) > 1:
                open_readings.append((*reading[:3], count))
                if reading.dmy is not None and reading.mdy is not None:
                    seen.two_ways = cell if reading.dmy != reading.mdy else seen.two_ways or cell
        elif not is_missing(cell, declared):
            seen.words += count
    if open_readings:
        _weigh_orders(seen, np.array(open_readings, float))
    return seen


def first_order(columns: Iterable[arrow.Column], declared: Collection[str]) -> str | None:
    """The order of day and month from the first block of cells that proves one."""
    return next(filter(None, (survey(column, declared).order for column in columns)), None)


def _weigh_orders(seen: DateSurvey, values: Array) -> None:
    """`values` has a row for each distinct cell: its three readings and its count."""
    seen.fits.update(dict(zip(DATE_ORDERS, map(int, values[:, 3] @ np.isfinite(values[:, :3])))))
    seen.ordered = int(values[:, 3].sum())
    if seen.two_ways:
        # The first rows of a file tend to be close in time. Dots are the mark of day-first countries.
        spans = np.nanmax(values[:, :2], axis=0) - np.nanmin(values[:, :2], axis=0)
        seen.likelier = "dmy" if "." in seen.two_ways[:3] or spans[0] < spans[1] / 4 else "mdy"


def parse(
    column: arrow.Column, rule: DateRule, declared: Collection[str], rival: str | None = None
) -> Parsed:
    """Read a column of any type that is known to hold dates.

    A cell is odd if the order `rival` would make it another date.
    """
    values, odd = _parse(respelled(column, rule), rule, declared, rival)
    return Parsed(np.where(np.isin(values, stand_ins(rule, declared)), np.nan, values), odd)


def _parse(column: arrow.Column, rule: DateRule, declared: Collection[str], rival: str | None) -> Parsed:
    if not arrow.is_date(column) and (plain := numbers.plain_values(column)) is not None:
        return _from_plain(plain, rule, declared)
    cells, typed = (column, None) if arrow.is_date(column) else arrow.without_numbers(column)
    if cast := by_arrow(cells):
        seconds, zones = cast
        clashing = [rows for zone, rows in zones.items() if _is_other_zone(zone, rule) and rows.any()]
        parsed = Parsed(seconds, {"other zone": clashing[0]} if clashing else {})
    else:
        parsed = _parse_text(cells, rule, declared, rival)
    if typed is None:
        return parsed
    counted = _from_plain(typed, rule, declared)
    unread = parsed.odd.get("not dates", False) | counted.odd.get("not dates", np.zeros(len(typed), bool))
    values = np.where(np.isnan(typed), parsed.values, counted.values)
    return Parsed(values, parsed.odd).also("not dates", unread)


def parse_one(cell: object, rule: DateRule, declared: Collection[str]) -> float | None:
    """The seconds of a cell that `parse` would read so in any company, and without remark. Otherwise None."""
    if rule.format and type(cell) in (str, int, float):
        cell = _in_iso(str(cell), rule)
    seconds = _parse_one(cell, rule, declared)
    return math.nan if seconds in stand_ins(rule, declared) else seconds


def _parse_one(cell: object, rule: DateRule, declared: Collection[str]) -> float | None:
    if isinstance(cell, str):
        if is_missing(cell, declared):
            return math.nan
        reading = None if cell.strip().isdigit() else read(cell, rule.first_year)
        if reading is None or _is_other_zone(reading.zone, rule):
            return None
        if rule.order:
            return getattr(reading, rule.order)
        return reading.dmy if reading.dmy == reading.mdy else None
    if isinstance(cell, datetime):
        naive = cell.tzinfo is None
        if _is_other_zone("none" if naive else "offsets", rule) or getattr(cell, "nanosecond", None):
            return None
        since = cell - datetime(1970, 1, 1, tzinfo=None if naive else timezone.utc)
        return since.days * DAY + since.seconds + since.microseconds / 10**6
    if type(cell) in (int, float) and not (declared or rule.early or rule.unit):
        return float(cell) if EARLY <= cell < LATE else None  # type: ignore[arg-type, operator]
    return None


def _is_other_zone(zone: str, rule: DateRule) -> bool:
    """Whether a zone clashes with the rule's. Times without one are UTC, so only an offset does."""
    return {zone, rule.zone} == {"none", "offsets"}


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
            value = reading.under(rule.order)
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
