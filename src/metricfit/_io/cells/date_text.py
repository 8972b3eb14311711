"""Dates and times in their usual spellings, as seconds since 1970. A time with an offset becomes UTC."""

import re
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from metricfit._io import arrow
from metricfit._io.cells.words import fold
from metricfit._types import Array

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_OFFSETS = {
    "z utc gmt wet": 0,
    "cet bst west": 1,
    "cest eet sast": 2,
    "eest msk": 3,
    "ist": 5.5,
    "hkt sgt awst": 8,
    "jst kst": 9,
    "aest": 10,
    "aedt": 11,
    "nzst": 12,
    "nzdt": 13,
    "edt": -4,
    "est cdt": -5,
    "cst mdt": -6,
    "mst pdt": -7,
    "pst akdt": -8,
    "akst": -9,
    "hst": -10,
}
_ZONES = {name: hours for names, hours in _OFFSETS.items() for name in names.split()}
# Names that several zones share, and the one that each is taken for.
SHARED_ZONES = {"CST": "US Central time", "IST": "India's time", "BST": "British Summer Time"}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_TIME = re.compile(
    # SAS and web servers put a colon before the time. DB2 puts a dash, and it and Oracle put dots within.
    r"(?:t|,? (?:at )?|(?:(?<=\d{4})|(?<=[a-z]\d\d)):|(?<=\d{4}-\d\d-\d\d)[-_])(?P<hour>\d\d?)"
    r"(?:(?::|\.(?=\d\d\.))(?P<minute>[0-5]\d)(?:[:.](?P<second>[0-6]\d(?:[.,]\d+)?))?|(?= ?[ap]m))"
    rf" ?(?P<half>[ap]\.?m\.?)? ?(?P<zone>{'|'.join(_ZONES)})? ?(?:(?P<sign>[-+])(?P<h>\d\d):?(?P<m>\d\d)?)?"
    r"(?P<year> \d{4})?$"
)
_NUMERIC = re.compile(r"(\d{4}|\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)\.?")
_YEAR_FIRST = re.compile(r"((?:19|20)\d\d)(?:[-/](\d\d)()|年(\d\d?)月(\d\d?)日)")
_MONTH_FIRST = re.compile(r"(\d\d?)[-/]((?:19|20)\d\d)")
_QUARTER = re.compile(r"((?:19|20)\d\d)[- ]?q([1-4])")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:t(\d\d)(\d\d)(\d\d)z?)?")
_NAMED = [
    re.compile(pattern.format(d=r"(?P<d>\d\d?)(?:st|nd|rd|th)?", m=r"(?P<m>[a-z]{3,9})", s=r"[-/., ]{0,2}"))
    for pattern in (
        r"{d}{s}(?:of )?{m}{s}(?P<y>\d{{4}}|\d\d)",
        r"{m}{s}{d}[-/., ]{{1,2}}(?P<y>\d{{4}}|\d\d)",
        r"(?P<y>\d{{4}}){s}{m}{s}{d}",
        r"{m}{s}(?P<y>\d{{4}})(?P<d>)",
        r"{m}-(?P<y>\d\d)(?P<d>)",
    )
]
_EPOCH = date(1970, 1, 1).toordinal()
DAY = 86_400.0


class DateReading(NamedTuple):
    """A cell's value under each order of day, month and year; None where that gives no date."""

    dmy: float | None
    mdy: float | None
    ymd: float | None
    short_year: bool = False
    zone: str = "none"  # Or "utc", or "offsets" for any other.


def _midnight(year: str, month: int, day: int, first_year: int) -> float | None:
    number = int(year) if len(year) > 2 else first_year + (int(year) - first_year) % 100
    try:
        return (date(number, month, day).toordinal() - _EPOCH) * DAY if len(year) > 1 else None
    except ValueError:
        return None


def _day(text: str, first_year: int) -> DateReading | None:
    if parts := _NUMERIC.fullmatch(text):
        a, mark, b, c = parts.groups()
        if len(a) < 4:
            if mark == "." and len(c) < 4 and len(a + b + c) < 6:  # 1.2.10 is a version.
                return None
            dmy, mdy = _midnight(c, int(b), int(a), first_year), _midnight(c, int(a), int(b), first_year)
            ymd = _midnight(a, int(b), int(c), first_year) if len(c) < 4 else None
            return DateReading(dmy, mdy, ymd, len(c) < 4)
        year, month, day = a, int(b), int(c)
    elif parts := _YEAR_FIRST.fullmatch(text):
        year, month, day = parts[1], int(parts[2] or parts[4]), int(parts[5] or 1)
    elif parts := _MONTH_FIRST.fullmatch(text):
        year, month, day = parts[2], int(parts[1]), 1
    elif parts := _QUARTER.fullmatch(text):
        year, month, day = parts[1], 3 * int(parts[2]) - 2, 1
    elif parts := next(filter(None, (form.fullmatch(text) for form in _NAMED)), None):
        year, month, day = parts["y"], _MONTHS.get(parts["m"], 0), int(parts["d"] or 1)
    else:
        return None
    value = _midnight(year, month, day, first_year)
    return DateReading(value, value, value, len(year) == 2)


def _time_of_day(time: re.Match[str]) -> tuple[float | None, str]:
    """Seconds from midnight in UTC, and the kind of zone."""
    hour = int(time["hour"])
    if hour > (12 if time["half"] else 24):
        return None, "none"
    if time["half"]:
        hour = hour % 12 + 12 * time["half"].startswith("p")
    offset = (int(time["h"] or 0) * 60 + int(time["m"] or 0)) * (-1 if time["sign"] == "-" else 1)
    offset += int(60 * _ZONES.get(time["zone"], 0))
    minutes = hour * 60 + int(time["minute"] or 0) - offset
    zone = "offsets" if offset else "utc" if time["zone"] or time["sign"] else "none"
    return minutes * 60 + float((time["second"] or "0").replace(",", ".")), zone


def read(cell: str, first_year: int = 1969) -> DateReading | None:
    """Every reading of one cell, or None if it is not a date."""
    if not 6 <= len(cell) <= 80 or not any(map(str.isdigit, cell)):
        return None
    text = _WEEKDAY.sub("", fold(cell))
    if parts := _COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*(part or "00" for part in parts.groups())) + "z" * ("z" in text)
    clock: float | None
    clock, zone = 0.0, "none"
    if time := _TIME.search(text):
        text, (clock, zone) = text[: time.start()] + (time["year"] or ""), _time_of_day(time)
    day = _day(text, first_year)
    if clock is None or day is None or day[:3] == (None, None, None):
        # Whatever Arrow reads in a tidy column must also be read in an untidy one.
        iso = by_arrow(arrow.strings([cell])) if re.match(r"\d{4}-\d\d-\d\d", cell) else None
        if iso is None:
            return None
        value = float(iso[0][0])
        return DateReading(value, value, value, False, next(zone for zone in iso[1] if iso[1][zone][0]))
    dmy, mdy, ymd = (None if value is None else value + clock for value in day[:3])
    return DateReading(dmy, mdy, ymd, day.short_year, zone)


def by_arrow(column: arrow.Column) -> tuple[Array, dict[str, Array]] | None:
    """The seconds of typed or ISO dates, and by kind of zone the cells that have it."""
    if arrow.is_date(column):
        zone = getattr(column.type, "tz", None)
        kind = "none" if zone is None else "utc" if re.search("UTC$|^[+-]00:?00$", zone) else "offsets"
        return arrow.seconds(column), {kind: arrow.present(column)}
    text = arrow.blanks_as_null(column)
    for zone in (None, "UTC"):
        try:
            text[:8].cast(pa.timestamp("us", zone))  # Arrow is slow to fail on many cells.
            seconds = arrow.seconds(text.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
        if zone is None:
            return seconds, {"none": arrow.present(text)}
        utc = arrow.matches(text, "(?:Z|[+-]00(?::?00)?)$")
        return seconds, {"utc": utc, "offsets": arrow.present(text) & ~utc}
    return None
