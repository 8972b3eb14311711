"""Dates and times in their usual spellings, as seconds since 1970. A time with an offset becomes UTC."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from metricfit._io import arrow
from metricfit._io.cells import numbers
from metricfit._io.cells.words import fold, normalise
from metricfit._types import Array

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4, "pst": -8, "pdt": -7}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(
    r"(?:t|,? (?:at )?)(?P<hour>\d\d?)"
    r"(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?|(?= ?[ap]m))"
    rf" ?(?P<half>[ap]\.?m\.?)? ?(?P<zone>{'|'.join(_ZONES)})? ?(?:(?P<sign>[-+])(?P<h>\d\d):?(?P<m>\d\d)?)?"
    r"(?P<year> \d{4})?$"
)
_NUMERIC = re.compile(r"(\d{4}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)\.?")
_YEAR_FIRST = re.compile(r"((?:19|20)\d\d)(?:[-/](\d\d)()|年(\d\d?)月(\d\d?)日)")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:t(\d\d)(\d\d)(\d\d)z?)?")
_NAMED = [
    re.compile(pattern.format(d=r"(?P<d>\d\d?)(?:st|nd|rd|th)?", m=r"(?P<m>[a-z]{3,9})", s=r"[-/., ]{0,2}"))
    for pattern in (
        r"{d}{s}(?:of )?{m}{s}(?P<y>\d{{4}}|\d\d)",
        r"{m}{s}{d}[-/., ]{{1,2}}(?P<y>\d{{4}}|\d\d)",
        r"(?P<y>\d{{4}}){s}{m}{s}{d}",
        r"{m}{s}(?P<y>\d{{4}})(?P<d>)",
    )
]
_EPOCH = date(1970, 1, 1).toordinal()
_DAY = 86_400.0


class DateReading(NamedTuple):
    """A cell's value under each order of day, month and year; None where that gives no date."""

    dmy: float | None
    mdy: float | None
    ymd: float | None


@dataclass
class DateSurvey:
    """What the cells of a text column look like. Counts are of rows."""

    dates: int = 0
    words: int = 0
    order: str | None = None  # The order that some cell proves.
    two_ways: str | None = None  # A cell whose day and month could be swapped.
    likelier: str = "mdy"

    @property
    def is_dates(self) -> bool:
        return self.dates > 0 and (self.dates >= 4 * self.words or self.words == 1 < self.dates)


def _midnight(year: str, month: int, day: int) -> float | None:
    number = int(year) if len(year) > 2 else int(year) + (2000 if int(year) < 69 else 1900)
    try:
        return (date(number, month, day).toordinal() - _EPOCH) * _DAY if len(year) > 1 else None
    except ValueError:
        return None


def _day(text: str) -> DateReading | None:
    value = None
    if parts := _NUMERIC.fullmatch(text):
        a, mark, b, c = parts.groups()
        if len(a) == 4:
            value = _midnight(a, int(b), int(c))
        elif mark != "." or len(c) == 4 or len(a + b + c) == 6:  # 1.2.10 is a version.
            short = _midnight(a, int(b), int(c)) if len(c) < 4 else None
            return DateReading(_midnight(c, int(b), int(a)), _midnight(c, int(a), int(b)), short)
    elif parts := _YEAR_FIRST.fullmatch(text):
        value = _midnight(parts[1], int(parts[2] or parts[4]), int(parts[5] or 1))
    elif parts := next(filter(None, (form.fullmatch(text) for form in _NAMED)), None):
        value = _midnight(parts["y"], _MONTHS.get(parts["m"], 0), int(parts["d"] or 1))
    return DateReading(value, value, value)


def _time_of_day(time: re.Match[str]) -> float | None:
    hour = int(time["hour"])
    if hour > (12 if time["half"] else 24):
        return None
    if time["half"]:
        hour = hour % 12 + 12 * time["half"].startswith("p")
    offset = (int(time["h"] or 0) * 60 + int(time["m"] or 0)) * (-1 if time["sign"] == "-" else 1)
    minutes = (hour - _ZONES.get(time["zone"], 0)) * 60 + int(time["minute"] or 0) - offset
    return minutes * 60 + float((time["second"] or "0").replace(",", "."))


def read(cell: str) -> DateReading | None:
    """Every reading of one cell, or None if it is not a date."""
    if not 6 <= len(cell) <= 80:
        return None
    text = _WEEKDAY.sub("", fold(cell))
    if parts := _COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*(part or "00" for part in parts.groups()))
    clock: float | None = 0.0
    if time := _TIME.search(text):
        text, clock = text[: time.start()] + (time["year"] or ""), _time_of_day(time)
    day = _day(text)
    if clock is None or day is None or day == (None, None, None):
        # Whatever Arrow reads in a tidy column must also be read in an untidy one.
        iso = _cast(arrow.strings([cell])) if re.match(r"\d{4}-\d\d-\d\d", cell) else None
        return None if iso is None else DateReading(*iso.tolist() * 3)
    return DateReading(*(None if value is None else value + clock for value in day))


def _cast(text: arrow.Column) -> Array | None:
    text = arrow.blanks_as_null(text)
    for zone in (None, "UTC"):
        try:
            return arrow.seconds(text.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    return None


def survey(column: arrow.Column, missing: Collection[str]) -> DateSurvey:
    """Count the dates and the words of a text column, and look for the order of day and month."""
    if arrow.is_date(column):
        return DateSurvey(dates=len(column) - column.null_count)
    codes, cells = arrow.distinct(arrow.as_text(column))
    counts = np.bincount(codes[codes >= 0], minlength=len(cells))
    if _cast(cells) is not None:
        return DateSurvey(dates=int(counts.sum()))
    found, open_readings = DateSurvey(), []
    for cell, count in zip(cells.to_pylist(), counts.tolist()):
        if reading := read(cell):
            found.dates += count
            if len(set(reading)) > 1:
                open_readings.append((*reading, count))
                if reading.dmy is not None and reading.mdy is not None:
                    found.two_ways = cell if reading.dmy != reading.mdy else found.two_ways or cell
        elif normalise(cell) not in missing:
            found.words += count
    if open_readings:
        _settle_order(found, np.array(open_readings, float))
    return found


def _settle_order(found: DateSurvey, values: Array) -> None:
    """`values` has a row for each distinct cell: its three readings and its count."""
    dmy, mdy, ymd = values[:, 3] @ np.isfinite(values[:, :3])
    if ymd > max(dmy, mdy):
        found.order = "ymd"
    elif dmy != mdy:
        found.order = "dmy" if dmy > mdy else "mdy"
    elif found.two_ways:
        # The first rows of a file tend to be close in time. Dots are the mark of day-first countries.
        spans = np.nanmax(values[:, :2], axis=0) - np.nanmin(values[:, :2], axis=0)
        found.likelier = "dmy" if "." in found.two_ways[:3] or spans[0] < spans[1] / 4 else "mdy"


class ParsedDates(NamedTuple):
    """A column's values, NaN where missing, and the rows that hold a word or a date in another order."""

    values: Array
    words: Array | None = None
    contrary: Array | None = None


def from_numbers(values: Array) -> Array:
    """Dates that a spreadsheet or a database turned into numbers; NaN for any other number."""
    seconds = np.full(len(values), np.nan)
    serial = (values >= 10_000) & (values < 80_000)  # Days since the end of 1899.
    seconds[serial] = np.round((values[serial] - 25_569) * _DAY)
    for unit in (1, 1e3, 1e6, 1e9):
        epoch = (values >= 1e8 * unit) & (values < 1e10 * unit)
        seconds[epoch] = values[epoch] / unit
    compact = (values >= 19_000_101) & (values < 21_000_000)
    days, codes = np.unique(values[compact], return_inverse=True)
    readings = (read(f"{day:.12g}") for day in days)
    seconds[compact] = np.array([reading and reading.ymd for reading in readings], float)[codes]
    return seconds


def parse(column: arrow.Column, order: str | None, missing: Collection[str]) -> ParsedDates:
    """Read a column of any type that is known to hold dates."""
    if arrow.is_date(column):
        return ParsedDates(arrow.seconds(column))
    if (plain := numbers.plain_values(column)) is not None:
        values = from_numbers(plain)
        words = np.isnan(values) & ~np.isnan(plain)
        return ParsedDates(values, words if words.any() else None)
    codes, cells = arrow.distinct(arrow.as_text(column))
    if (iso := _cast(cells)) is not None:
        return ParsedDates(arrow.spread(iso, codes, np.nan))
    values = np.full(len(cells), np.nan)
    others, contrary = np.zeros((2, len(cells)), bool)
    for at, cell in enumerate(cells.to_pylist()):
        if reading := read(cell):
            possible = {reading.dmy, reading.mdy} - {None}
            value = getattr(reading, order) if order else possible.pop() if len(possible) == 1 else None
            values[at], contrary[at] = np.nan if value is None else value, value is None
        else:
            others[at] = normalise(cell) not in missing
    if others.any():
        rest = arrow.take(cells, np.flatnonzero(others))
        values[others] = from_numbers(numbers.parse(rest, numbers.Style("."), missing).values)
    masks = others & np.isnan(values), contrary
    flagged = (arrow.spread(mask, codes, False) if mask.any() else None for mask in masks)
    return ParsedDates(arrow.spread(values, codes, np.nan), *flagged)
