"""The ways to write a date, and every reading of one cell."""

import re
from datetime import date
from functools import cache, reduce
from typing import NamedTuple

import pyarrow as pa

from metricfit._io import arrow
from metricfit._io.words import fold
from metricfit._types import Array

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_MONTHS |= {"q1": 1, "q2": 4, "q3": 7, "q4": 10}  # A quarter is read as its first month.
_LANGUAGES = "cs da de el es fi fr hu id it nb nl pl pt ro ru sv tr uk"  # No word is two months in these.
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
# Other ways to mark the parts of a date, each with the usual way.
_MARKS = [
    (re.compile(pattern), usual)
    for pattern, usual in (
        (
            r"(?<=\d) ?(?:года|uhr|hrs|[秒초]|[грrs]\b\.?)| ?\(\D+\)| -(?= )",
            "",
        ),  # Weekdays may be in brackets.
        (r"(?<=\d) ?[年년月월] ?", "-"),
        (r"(?<=\d) ?[日일],? ?", " "),
        (r"(?<=\d) ?(?:[時时点시分분]|[hm](?![a-z])) ?", ":"),
        (r" ?(?:上午|午前|오전) ?(.*)", r" \1 am"),
        (r" ?(?:下午|午後|오후) ?(.*)", r" \1 pm"),
        (r"^((?:19|20)\d\d)(\d\d)(\d\d)(?![\d.])", r"\1-\2-\3"),
        # A time without colons. 20240131-0001 is more likely an order's number.
        (r"^([\d./-]{10})(?!-\d{4}$)[t _:-](\d\d)[-.]?(\d\d)(?:[-.]?(\d\d))?(?!\d)", r"\1 \2:\3:\4"),
        (r"^(\d\d?:[\d:]+),? (.+)", r"\2 \1"),
    )
]
_TIME = re.compile(
    # SAS and web servers put a colon before the time. DB2 puts a dash, and it and Oracle put dots within.
    r"(?:t|,? (?:at |à )?|(?:(?<=\d{4})|(?<=[a-z]\d\d)):|(?<=\d{4}-\d\d-\d\d)[-_:])(?P<hour>\d\d?)"
    r"(?:(?::|\.(?=\d\d\.))(?P<minute>[0-5]?\d)?(?:[:.](?P<second>[0-6]?\d(?:[.,]\d+)?)?)?|(?= ?[ap]m))"
    rf" ?(?P<half>[ap]\.? ?m\.?)? ?(?P<zone>{'|'.join(_ZONES)})? ?"
    r"(?:(?P<sign>[-+])(?P<h>\d\d):?(?P<m>\d\d)?)?(?P<year> \d{4})?$"
)
_NUMERIC = re.compile(r"(\d{4}|\d\d?)([-/._]) ?(\d\d?)\2 ?(\d{4}|\d\d?)\.?")
_D, _M, _S = r"(?P<d>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<m>[^\W\d_]{3,12})", r"[-/., ]{0,2}"
_ONE_READING = [
    re.compile(pattern)
    for pattern in (
        r"(?P<y>(?:19|20)\d\d)(?:[-/m]|[- ]?(?=q))(?P<m>\d\d|\d(?=-)|q[1-4])-?",
        r"(?P<m>\d\d?(?=[-/])|q[1-4])[-/ ]?(?P<y>(?:19|20)\d\d)",
        rf"{_D}{_S}(?:of |de )?{_M}{_S}(?:de )?(?P<y>\d{{4}}|\d\d)",
        rf"{_M}{_S}{_D}[-/., ]{{1,2}}(?P<y>\d{{4}}|\d\d)",
        rf"(?P<y>\d{{4}}){_S}{_M}{_S}{_D}\.?",
        rf"{_M}(?:{_S}(?=\d{{4}})|-)(?P<y>\d{{4}}|\d\d)",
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

    def under(self, order: str | None) -> float | None:
        """The value under an order. Without one, the only value that day and month allow."""
        possible = {getattr(self, order)} if order else {self.dmy, self.mdy} - {None}
        return possible.pop() if len(possible) == 1 else None


@cache
def _foreign_months() -> dict[str, int]:
    from babel import Locale

    uses = (use for language in _LANGUAGES.split() for use in Locale(language).months.values())
    names = (name for use in uses for width in ("wide", "abbreviated") for name in use[width].items())
    return {fold(name).rstrip("."): number for number, name in names}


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
            if mark == "_" or (mark == "." and len(c) < 4 and len(a + b + c) < 6):  # 1.2.10 is a version.
                return None
            dmy, mdy = _midnight(c, int(b), int(a), first_year), _midnight(c, int(a), int(b), first_year)
            ymd = _midnight(a, int(b), int(c), first_year) if len(c) < 4 else None
            return DateReading(dmy, mdy, ymd, len(c) < 4)
        year, month, day = a, int(b), int(c)
    elif parts := next(filter(None, (form.fullmatch(text) for form in _ONE_READING)), None):
        year, word, day = parts["y"], parts["m"], int(parts.groupdict().get("d", 1))
        month = int(word) if word.isdecimal() else _MONTHS.get(word, 0)
        if not month and ("d" in parts.groupdict() or len(year) == 4):  # "set-12" is more likely a code.
            month = _foreign_months().get(word, 0)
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


def _moment(text: str, first_year: int) -> DateReading | None:
    """Every reading of a day that a time may follow."""
    time = _TIME.search(text)
    clock, zone = _time_of_day(time) if time else (0.0, "none")
    day = _day(text[: time.start()] + (time["year"] or "") if time else text, first_year)
    if clock is None or day is None or day[:3] == (None, None, None):
        return None
    dmy, mdy, ymd = (None if value is None else value + clock for value in day[:3])
    return DateReading(dmy, mdy, ymd, day.short_year, zone)


def read(cell: str, first_year: int = 1969) -> DateReading | None:
    """Every reading of one cell, or None if it is not a date."""
    if not 6 <= len(cell) <= 80 or not any(map(str.isdigit, cell)):
        return None
    text = _WEEKDAY.sub("", fold(cell))
    if (reading := _moment(text, first_year)) or not (text[:1].isdigit() or text.endswith(")")):
        return reading
    usual = reduce(lambda text, mark: mark[0].sub(mark[1], text).rstrip(), _MARKS, text)
    if usual != text and (reading := _moment(usual, first_year)):
        return reading
    # Whatever Arrow reads in a tidy column must also be read in an untidy one.
    if not re.match(r"\d{4}-\d\d-\d\d", cell) or not (iso := by_arrow(arrow.strings([cell]))):
        return None
    value = float(iso[0][0])
    return DateReading(value, value, value, False, next(zone for zone in iso[1] if iso[1][zone][0]))


def by_arrow(column: arrow.Column) -> tuple[Array, dict[str, Array]] | None:
    """The seconds of typed or ISO dates, and by kind of zone the cells that have it."""
    if arrow.is_date(column):
        zone = getattr(column.type, "tz", None)
        kind = "none" if zone is None else "utc" if re.search("UTC$|^[+-]00:?00$", zone) else "offsets"
        return arrow.seconds(column), {kind: arrow.present(column)}
    if (times := arrow.cast_text(column, pa.timestamp("us"))) is not None:
        return arrow.seconds(times), {"none": arrow.present(times)}
    if (times := arrow.cast_text(column, pa.timestamp("us", "UTC"))) is not None:
        utc = arrow.matches(column, "(?:Z|[+-]00(?::?00)?)$")
        return arrow.seconds(times), {"utc": utc, "offsets": arrow.present(times) & ~utc}
    return None
