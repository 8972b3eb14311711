"""Numbers as people write them: decimal commas, grouped thousands, currencies, percentages, brackets.

A cell that can be read in only one way is read that way. The column's `Style` settles the others.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricfit._io import arrow
from metricfit._io.cells.words import fold, normalise
from metricfit._types import Array

_CURRENCY = (
    r"[a-z]{0,2}[$¢£¤¥\u20a0-\u20bf฿元円]|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf"
    r"|brl|mxn|zar|rub|kr\.?|zł|kč|rs\.?|fr\."
)
_SHAPE = re.compile(
    rf"'?(?P<before>[ (+%-]*)(?:(?:{_CURRENCY})(?P<between>[ (+-]*))?"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)(?P<power>e[-+]?\d+)?"
    rf"(?P<after>[ )%-]*)(?:(?:{_CURRENCY})|(?P<unit>(?:[^\W\d_]|°)(?:[^\W\d_]|[/.]){{0,11}}))?"
    r"(?P<end>[ )-]*)"
)
_PLAIN = r"(?:\d+(?:\.\d*)?|\.\d+)"
_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+|(?:'\d{3})+)(?:\.\d*)?|[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d*)?"
_DIGITS = {False: re.compile(f"{_PLAIN}|{_GROUPED}"), True: re.compile(_PLAIN)}  # By: is there an exponent?
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?|(-?\d+) days")
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
_SIGNS = str.maketrans("–—‐’", "---'")
_SWAP = str.maketrans(".,", ",.")

# The commonest spellings, which Arrow reads without a step through Python.
_COMMON = {
    decimal: (
        rf"^ *(?:[-+]?(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
        rf"|-?[$€£]?(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{decimal}]\d+)?) *$"
    )
    for decimal, group in (".,", ",.")
}


class NumberReading(NamedTuple):
    """A cell's value if the decimal sign is a point, and if it is a comma; None where it cannot be."""

    point: float | None
    comma: float | None
    percent: bool = False
    unit: str = ""

    @property
    def two_ways(self) -> bool:
        return self.point is not None and self.comma is not None and self.point != self.comma


@dataclass(frozen=True)
class Style:
    """How one column of one file writes its numbers."""

    decimal: str | None = None  # None: unknown. Then "1.234" has a decimal point, and "1,234" is unsettled.
    percent: float = 100.0  # What a cell with a percent sign is divided by.
    unit: str = ""


@dataclass
class NumberSurvey:
    """What the cells of a text column look like. Counts are of rows."""

    numbers: int = 0
    distinct_numbers: int = 0
    words: int = 0
    distinct_words: int = 0
    only: Counter[str] = field(default_factory=Counter)  # Cells that prove this decimal sign.
    two_ways: list[str] = field(default_factory=list)  # Distinct cells, such as "1,234".
    small_integers: bool = False
    percent: int = 0
    unit: str = ""
    plain: bool = True  # Whether Arrow can read the column unaided.

    @property
    def is_numeric(self) -> bool:
        """Whether the words are strays among numbers, and not the other way round."""
        few_words = self.distinct_words <= 3 and (
            self.distinct_numbers >= 10 or self.words <= min(2, self.numbers)
        )
        return self.numbers > 0 and (few_words or self.numbers >= 4 * self.words)

    @property
    def decimal(self) -> str | None:
        return max(".,", key=self.only.__getitem__) if any(self.only.values()) else None


def read(cell: str) -> NumberReading | None:
    """Both readings of one cell, or None if it is not a number."""
    if len(cell) > 80 or (not cell.isascii() and any(c.isdigit() and not c.isdecimal() for c in cell)):
        return None  # Folding would turn 10² into 102.
    text = fold(cell).translate(_SIGNS)
    if text in _WORDS:
        return NumberReading(_WORDS[text], _WORDS[text])
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds, whole_days = (float(part or 0) for part in clock.groups())
        value = (((days + whole_days) * 24 + hours) * 60 + minutes) * 60 + seconds
        return NumberReading(value, value)
    if not (shape := _SHAPE.fullmatch(text)):
        return None
    marks = shape["before"] + (shape["between"] or "") + shape["after"] + shape["end"]
    signs = marks.count("-") + marks.count("(")
    if signs + marks.count("+") > 1 or marks.count("(") != marks.count(")") or marks.count("%") > 1:
        return None
    point, comma = (
        _value(digits, shape["power"] or "", -1 if signs else 1)
        for digits in (shape["digits"], shape["digits"].translate(_SWAP))
    )
    return (
        None
        if point is None and comma is None
        else NumberReading(point, comma, "%" in marks, shape["unit"] or "")
    )


def _value(digits: str, power: str, sign: int) -> float | None:
    if not _DIGITS[bool(power)].fullmatch(digits):
        return None
    return sign * float(re.sub("[, ']", "", digits) + power)


def plain_values(column: arrow.Column) -> Array | None:
    """The values of a column whose cells are all blank or numbers as programs write them; else None."""
    if arrow.is_number(column):
        return arrow.floats(column)
    text = arrow.blanks_as_null(arrow.as_text(column))
    try:
        text[:8].cast(pa.float64())  # Arrow is slow to fail on many cells.
        return arrow.floats(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _survey_plain(text: arrow.Column) -> NumberSurvey | None:
    """A shortcut for plain numbers, unless every point among them has three digits after it."""
    if (values := plain_values(text)) is None:
        return None
    text = text.drop_null()
    point = arrow.to_numpy(pc.find_substring(text, "."))
    decimals = (arrow.to_numpy(pc.binary_length(text)) - point - 1)[point >= 0]
    proofs = int(np.count_nonzero(decimals != 3))
    if len(decimals) and not proofs:
        return None
    return NumberSurvey(numbers=int(np.count_nonzero(~np.isnan(values))), only=Counter({".": proofs}))


def survey(column: arrow.Column, missing: Collection[str]) -> NumberSurvey:
    """Count the numbers and words of a text column, and the evidence on how the numbers are written."""
    column = arrow.as_text(column)
    if found := _survey_plain(column):
        return found
    codes, cells = arrow.distinct(column)
    counts = np.bincount(codes[codes >= 0], minlength=len(cells))
    point, comma = (arrow.matches(cells, _COMMON[decimal]) for decimal in ".,")
    common = point | comma
    found = NumberSurvey(numbers=int(counts[common].sum()), distinct_numbers=int(common.sum()))
    found.only.update({".": int(counts[point & ~comma].sum()), ",": int(counts[comma & ~point].sum())})
    marked = arrow.matches(cells, "[.,]")
    found.small_integers = bool(arrow.matches(cells, r"^ *-?\d{1,3} *$").any())
    found.two_ways = cells.filter(arrow.from_numpy(point & comma & marked)).to_pylist()
    found.plain = not arrow.matches(cells, "[,$€£]").any()
    rest = np.flatnonzero(~common)
    _survey_rest(found, arrow.take(cells, rest).to_pylist(), counts[rest].tolist(), missing)
    return found


def _survey_rest(found: NumberSurvey, cells: list[str], counts: list[int], missing: Collection[str]) -> None:
    readings = [(c, n, read(c)) for c, n in zip(cells, counts) if normalise(c) not in missing]
    units: Counter[str] = Counter()
    for _, count, reading in readings:
        units[reading.unit if reading else ""] += count
    if units:
        found.plain = False
        unit, count = units.most_common(1)[0]
        if count >= 0.95 * (found.numbers + units.total()) and sum(map(bool, units)) == 1:
            found.unit = unit
    for cell, count, reading in readings:
        if reading is None or reading.unit not in ("", found.unit):
            found.words += count
            found.distinct_words += 1
            continue
        found.numbers += count
        found.distinct_numbers += 1
        found.percent += count * reading.percent
        if reading.two_ways:
            found.two_ways.append(cell)
        elif reading.point is None or reading.comma is None:
            found.only["," if reading.point is None else "."] += count


class ParsedNumbers(NamedTuple):
    """A column's values, NaN where missing, and the rows that hold a word or that read both ways."""

    values: Array
    words: Array | None = None
    unsettled: Array | None = None


def parse(column: arrow.Column, style: Style, missing: Collection[str]) -> ParsedNumbers:
    """Read a column of any type as float64. Infinities are left in."""
    if arrow.is_number(column):
        return ParsedNumbers(arrow.floats(column))
    text = arrow.as_text(column)
    if style.decimal != "," and (values := plain_values(text)) is not None:
        return ParsedNumbers(values)
    codes, cells = arrow.distinct(text)
    values, common = _parse_common(cells, style.decimal)
    words, unsettled = np.zeros((2, len(cells)), bool)
    rest = np.flatnonzero(~common)
    for at, cell in zip(rest.tolist(), arrow.take(cells, rest).to_pylist()):
        if normalise(cell) in missing:
            continue
        reading = read(cell)
        if reading is None or reading.unit not in ("", style.unit):
            words[at] = True
            continue
        unsettled[at] = style.decimal is None and reading.two_ways and "," in fold(cell)
        by_comma = reading.point is None or (style.decimal == "," and reading.comma is not None)
        value = reading.comma if by_comma else reading.point
        values[at] = (value or 0.0) / (style.percent if reading.percent else 1)
    flagged = (arrow.spread(mask, codes, False) if mask.any() else None for mask in (words, unsettled))
    return ParsedNumbers(arrow.spread(values, codes, np.nan), *flagged)


def _parse_common(cells: arrow.Column, decimal: str | None) -> tuple[Array, Array]:
    common = arrow.matches(cells, _COMMON[decimal or "."])
    if decimal is None:
        common &= ~arrow.matches(cells, ",")
    bare = pc.replace_substring_regex(
        cells.filter(arrow.from_numpy(common)), "[ +$€£.]" if decimal == "," else "[ +$€£,]", ""
    )
    values = np.full(len(cells), np.nan)
    values[common] = arrow.floats(pc.replace_substring(bare, ",", ".").cast(pa.float64()))
    return values, common


def typical(values: Array) -> float | None:
    """The median size of the values that are finite and not zero."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.sort(sizes)[len(sizes) // 2]) if len(sizes) else None
