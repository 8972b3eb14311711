"""Numbers as people write them: decimal commas, grouped thousands, currencies, percentages, brackets.

A cell that can be read in only one way is read that way. The column's rule settles the others.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricfit._io import arrow
from metricfit._io.schema import NumberRule
from metricfit._io.words import FLAGS, fold, is_missing
from metricfit._types import Array


class Parsed(NamedTuple):
    """Each row's value, NaN where missing; and, by kind of oddity, a mask of the rows that have it."""

    values: Array
    odd: dict[str, Array]

    @classmethod
    def of_distinct(cls, values: Array, odd: Mapping[str, list[int]], codes: Array) -> "Parsed":
        """From the values of the distinct cells, and the positions of the odd ones among them."""
        masks = {kind: np.isin(codes, cells) for kind, cells in odd.items() if len(cells)}
        return cls(arrow.spread(values, codes, np.nan), masks)

    def also(self, kind: str, rows: Array) -> "Parsed":
        return Parsed(self.values, self.odd | {kind: rows}) if rows.any() else self


# These are currencies in any column. So are whatever letters a column has before its sums: see `_SUM`.
_CURRENCY = (
    r"[a-z]{0,2}[$¢£¤¥\u20a0-\u20bf฿元円]|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf"
    r"|brl|mxn|zar|rub|(?:kr|rs|rp)\.?|zł|kč|fr\."
)
# A few signs before a number with thousands or cents, as in "RM12.50". "E11.65" is a diagnosis.
_SUM = re.compile(
    r"[-(]?(?![a-z]\d\d\.\d\d$)([^\d\s(<>≤≥+.,'-][^\d\s(-]{0,3}) ?[-(]?"
    r"(?:\d{1,3}(?:[.,' ]\d{3})+(?:[.,]\d\d)?|\d+[.,]\d\d)\)?"
)
_NO_CENTS = re.compile(r"(?<=\d[.,])-+(?!\d)")
_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}  # After a sum, as in "$1.2M".
_PLAIN = r"(?:\d+(?:\.\d*)?|\.\d+)"
_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?: \d{3})+|(?:'\d{3})+)(?:\.\d*)?|[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d*)?"
_DIGITS = {False: re.compile(f"{_PLAIN}|{_GROUPED}"), True: re.compile(_PLAIN)}  # By: is there an exponent?
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?|(-?\d+) days?")
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
_SYMBOLS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
# What is a unit even in a column that has none. "12k" is not among them: it is not 12.
_UNITS = re.compile(
    r"[kmcµμ]?g|lb|oz|[kmc]m|mi|ft|in|[mcd]?l|m?s|sec|min|h|hr|hour|week|month|yr|year|°[cf]?|k?wh?|[kmg]b"
    r"|bpm|mmhg|mph|km/h|kcal|(?:[mµμn]?g|[mµμ]?mol|i?u)/[dm]?l"
)
_SIGNS = str.maketrans("–—‐’", "---'")
_SURE = re.compile(r"-?[0-9]+(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?")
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
    currency: str = ""
    bound: bool = False

    @property
    def two_ways(self) -> bool:
        return self.point is not None and self.comma is not None and self.point != self.comma


@dataclass
class NumberSurvey:
    """What the cells of a column look like. Counts are of rows."""

    numbers: int = 0
    distinct_numbers: int = 0  # Not counted where there is no word.
    words: int = 0
    distinct_words: int = 0
    only: Counter[str] = field(default_factory=Counter)  # Cells that prove this decimal sign.
    two_ways: list[str] = field(default_factory=list)  # Distinct cells, such as "1,234".
    small_integers: bool = False
    percent: int = 0
    bounds: int = 0
    unit: str = ""
    currencies: Counter[str] = field(default_factory=Counter)
    plain: bool = True  # Whether Arrow can read the column unaided.

    @property
    def is_numeric(self) -> bool:
        """Whether the words are strays among numbers, and not values of a category as the numbers are."""
        if self.distinct_numbers >= 10:
            return self.distinct_words <= 3 or self.numbers >= 4 * self.words
        return self.numbers > 0 and self.words <= max(min(2, self.numbers), self.numbers / 50)

    @property
    def decimal(self) -> str | None:
        return max(".,", key=self.only.__getitem__) if any(self.only.values()) else None

    @property
    def currency(self) -> str:
        return max(self.currencies, key=self.currencies.__getitem__, default="")

    @property
    def likely_decimal(self) -> str | None:
        """Evidence short of proof, for a column in which every sign could be either kind."""
        if not self.two_ways:
            return None
        # Someone who writes 594 without decimals does not write 15.020 with them.
        zeros = any(re.search(r"0\D*$", cell) for cell in self.two_ways)
        round_sums = self.currency and all(re.search(r"000\D*$", cell) for cell in self.two_ways)
        if round_sums or (self.small_integers and (zeros or len(self.two_ways) >= 50)):
            return "." if "," in self.two_ways[0] else ","
        has_point = re.compile(r"^\W*[$£¥₩₹] ?\d+,|,\d+ ?[円元원]")  # As these countries' decimal sign.
        return "." if all(has_point.search(fold(cell)) for cell in self.two_ways) else None


@lru_cache(64)
def _shape(currency: str) -> re.Pattern[str]:
    """The parts of a number, in a column that may have a currency of its own."""
    known = f"{_CURRENCY}|{re.escape(currency or '$')}"
    return re.compile(
        rf"'?(?P<bound>[<>≤≥]=?)?(?P<before>[ (+%-]*)(?:(?P<first>{known})(?P<between>[ (+-]*))?"
        r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)(?P<power>e[-+]?\d+)?(?P<plus>\+)?(?P<after>[ )%-]*)"
        rf"(?:(?P<last>{known})|(?P<unit>(?:[^\W\d_]|°)(?:[^\W\d_]|[/.]){{0,11}}))?(?P<end>[ )-]*)"
    )


def read(cell: str, rule: NumberRule = NumberRule()) -> NumberReading | None:  # noqa: B008
    """Both readings of one cell, or None if it is not a number."""
    cell = cell.replace("m²", "sqm")
    if len(cell) > 80 or (not cell.isascii() and any(c.isdigit() and not c.isdecimal() for c in cell)):
        return None  # Folding would turn 10² into 102.
    text = fold(cell).translate(_SIGNS)
    if text in _WORDS:
        return NumberReading(_WORDS[text], _WORDS[text])
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds, whole_days = (float(part or 0) for part in clock.groups())
        value = (((days + whole_days) * 24 + hours) * 60 + minutes) * 60 + seconds
        return NumberReading(value, value)
    text = _NO_CENTS.sub("00", text.removesuffix("/-")) if rule.dash else text
    if not (shape := _shape(rule.currency).fullmatch(text)):
        return None
    marks = shape["before"] + (shape["between"] or "") + shape["after"] + shape["end"]
    signs = marks.count("-") + marks.count("(")
    if signs + marks.count("+") > 1 or marks.count("(") != marks.count(")") or marks.count("%") > 1:
        return None
    digits, power, sign = shape["digits"], shape["power"] or "", -1 if signs else 1
    unit, currency = shape["unit"] or "", shape["first"] or shape["last"] or ""
    if currency and unit in _SCALES and not rule.unit:
        sign, unit = sign * _SCALES[unit], ""
    point, comma = _value(digits, power, sign), _value(digits.translate(_SWAP), power, sign)
    if (point is None and comma is None) or set(unit) == {"x"}:  # 123xx is a masked code.
        return None
    bound = bool(shape["bound"] or shape["plus"])
    return NumberReading(point, comma, "%" in marks, singular(unit), _SYMBOLS.get(currency, currency), bound)


def is_unit(word: str) -> bool:
    """Whether a folded word is a currency or a usual unit."""
    return bool(re.fullmatch(f"{_CURRENCY}|[mkvwa]", word) or _UNITS.fullmatch(singular(word)))


def singular(unit: str) -> str:
    unit = unit.rstrip(".")
    return unit.removesuffix("s") if len(unit) > 2 and "/" not in unit else unit


def _value(digits: str, power: str, sign: int) -> float | None:
    if not _DIGITS[bool(power)].fullmatch(digits):
        return None
    return sign * float(re.sub("[, ']", "", digits) + power)


def plain_values(column: arrow.Column) -> Array | None:
    """The values of a column whose cells are all blank or numbers as programs write them; else None."""
    if arrow.is_number(column):
        return arrow.floats(column)
    values = arrow.cast_text(arrow.as_text(column), pa.float64())
    return None if values is None else arrow.floats(values)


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


def survey(column: arrow.Column, declared: Collection[str]) -> NumberSurvey:
    """Count the numbers and words of a column, and the evidence on how its text writes numbers."""
    if arrow.is_number(column):
        return NumberSurvey(numbers=len(column) - column.null_count)
    text, typed = arrow.without_numbers(column)
    seen = NumberSurvey()
    if typed is not None:
        known = typed[~np.isnan(typed)]
        seen.numbers, seen.distinct_numbers = len(known), len(np.unique(known))
    if plain := _survey_plain(text):
        plain.numbers += seen.numbers
        return plain
    codes, cells = arrow.distinct(text)
    counts = np.bincount(codes[codes >= 0], minlength=len(cells))
    point, comma = (arrow.matches(cells, _COMMON[decimal]) for decimal in ".,")
    common = point | comma
    seen.numbers += int(counts[common].sum())
    seen.distinct_numbers += int(common.sum())
    seen.only.update({".": int(counts[point & ~comma].sum()), ",": int(counts[comma & ~point].sum())})
    seen.small_integers = bool(arrow.matches(cells, r"^\D*\d{1,3}\D*$").any())
    seen.two_ways = cells.filter(arrow.from_numpy(point & comma & arrow.matches(cells, "[.,]"))).to_pylist()
    if arrow.matches(cells, "[,$€£]").any():
        seen.plain = False
        seen.currencies += {
            sign: int(counts[common & arrow.matches(cells, f"[{sign}]")].sum()) for sign in "$€£"
        }
    words = _plain_words(cells, declared)
    seen.words, seen.distinct_words = int(counts[words].sum()), int(words.sum())
    seen.plain &= not seen.words
    rest = np.flatnonzero(~common & ~words)
    _survey_rest(seen, arrow.take(cells, rest).to_pylist(), counts[rest].tolist(), declared)
    return seen


def _plain_words(cells: arrow.Column, declared: Collection[str]) -> Array:
    """Cells that are plainly words, as dates and many IDs are. `declared` could name any of them."""
    return arrow.matches(cells, r"\d[-/]\d") & (not declared)


def _survey_rest(seen: NumberSurvey, cells: list[str], counts: list[int], declared: Collection[str]) -> None:
    signs = Counter(found[1] for cell in cells[:200] if (found := _SUM.fullmatch(fold(cell[:80]))))
    rule = NumberRule(currency=next((sign for sign, count in signs.most_common(1) if count >= 5), ""))
    readings = [(c, n, read(c, rule)) for c, n in zip(cells, counts) if not is_missing(c, declared)]
    seen.plain &= not readings
    units: Counter[str] = Counter()
    for _, count, reading in readings:
        units[reading.unit if reading else ""] += count
    filled = seen.numbers + seen.words + units.total()
    del units[""]
    for unit, count in units.most_common(1):
        alone = len(units) == 1 and count >= 0.95 * filled
        if alone or (_UNITS.fullmatch(unit) and count >= max(0.8 * units.total(), 0.2 * filled)):
            seen.unit = unit
    valid = [each[2] if each[2] and each[2].unit in ("", seen.unit) else None for each in readings]
    # "<5" beside ">10" and no plain number is a category's value.
    bounds = seen.distinct_numbers + sum(not reading.bound for reading in valid if reading) >= 3
    for (cell, count, _), reading in zip(readings, valid):
        if reading is None or (reading.bound and not bounds):
            seen.words += count
            seen.distinct_words += 1
            continue
        seen.numbers += count
        seen.distinct_numbers += 1
        seen.percent += count * reading.percent
        seen.bounds += count * reading.bound
        if reading.currency:
            seen.currencies[reading.currency] += count
        if reading.two_ways:
            seen.two_ways.append(cell)
        elif reading.point is None or reading.comma is None:
            seen.only["," if reading.point is None else "."] += count


def parse(column: arrow.Column, rule: NumberRule, declared: Collection[str], watched: str = "") -> Parsed:
    """Read a column of any type as float64. Infinities are left in.

    A cell that reads two ways is odd if its sign is among `watched`. Where the rule has no decimal sign,
    it is read with a point.
    """
    if arrow.is_number(column):
        parsed = Parsed(arrow.floats(column), {})
    else:
        text, typed = arrow.without_numbers(column)
        parsed = _parse_text(text, rule, declared, watched)
        if typed is not None:
            parsed = Parsed(np.where(np.isnan(typed), parsed.values, typed), parsed.odd)
    if rule.has_percent and rule.percent == 100 and rule.typical:
        large = np.isfinite(parsed.values) & (np.abs(parsed.values) > max(1, 10 * rule.typical))
        if large.any():
            parsed = parsed.also("no percent sign", large & ~arrow.matches(arrow.as_text(column), "[%％]"))
    return parsed


def _parse_text(text: arrow.Column, rule: NumberRule, declared: Collection[str], watched: str) -> Parsed:
    plain = plain_values(text) if rule.decimal != "," else None
    if plain is not None and not ("." in watched and arrow.matches(text, r"\.\d{3}$").any()):
        return Parsed(plain, {})
    codes, cells = arrow.distinct(text)
    values, common = _parse_common(cells, rule)
    odd: dict[str, list[int]] = defaultdict(list)
    if watched:
        two_ways = arrow.matches(cells, rf"^\D*[1-9]\d?\d?[{watched}]\d{{3}} *$")
        odd["two ways"] = np.flatnonzero(common & two_ways).tolist()
    odd["words"] = np.flatnonzero(words := _plain_words(cells, declared)).tolist()
    rest = np.flatnonzero(~common & ~words)
    for at, cell in zip(rest.tolist(), arrow.take(cells, rest).to_pylist()):
        if not is_missing(cell, declared):
            values[at], kinds = _parse_cell(cell, rule, watched)
            for kind in kinds:
                odd[kind].append(at)
    return Parsed.of_distinct(values, odd, codes)


def _parse_cell(cell: str, rule: NumberRule, watched: str) -> tuple[float, list[str]]:
    if rule.flag and fold(cell) in FLAGS:
        return FLAGS[fold(cell)], []
    reading = read(cell, rule)
    if reading is None or (reading.bound and not rule.bounds):
        return np.nan, ["words"]
    other_unit = reading.unit not in ("", rule.unit)
    if other_unit and (rule.unit or not _UNITS.fullmatch(reading.unit)):
        return np.nan, ["words"]
    planned, other = (reading.comma, reading.point) if rule.decimal == "," else (reading.point, reading.comma)
    odd = {
        "two ways": reading.two_ways and any(sign in fold(cell) for sign in watched),
        "other sign": planned is None and rule.decimal is not None,
        "percent sign": reading.percent and not rule.has_percent,
        "other unit": other_unit or (rule.currency and reading.currency not in ("", rule.currency)),
    }
    value = ((other if planned is None else planned) or 0.0) / (rule.percent if reading.percent else 1)
    return value, [kind for kind, holds in odd.items() if holds]


def parse_one(cell: str, rule: NumberRule, declared: Collection[str]) -> float | None:
    """The value of a cell that `parse` would read so in any company, and without remark. Otherwise None."""
    if rule.decimal != "," and _SURE.fullmatch(cell):
        return float(cell)
    if is_missing(cell, declared):
        return math.nan
    value, odd = _parse_cell(cell, rule, ".,")
    return None if odd else float(value)


def _parse_common(cells: arrow.Column, rule: NumberRule) -> tuple[Array, Array]:
    common = arrow.matches(cells, _COMMON[rule.decimal or "."])
    if rule.currency:
        common &= ~arrow.matches(cells, f"[{'$€£'.replace(rule.currency, '')}]")
    dropped = "[ +$€£.]" if rule.decimal == "," else "[ +$€£,]"
    bare = pc.replace_substring_regex(cells.filter(arrow.from_numpy(common)), dropped, "")
    values = np.full(len(cells), np.nan)
    values[common] = arrow.floats(pc.replace_substring(bare, ",", ".").cast(pa.float64()))
    return values, common


def is_declared(values: Array, declared: Collection[str], *, narrow: bool = False) -> Array:
    """Which values are codes for missing. With `narrow`, they came as float32, and so did the codes."""
    with np.errstate(over="ignore"):
        codes = np.array(declared_codes(declared), np.float32 if narrow else np.float64)
    return np.isin(values, codes)


def declared_codes(declared: Collection[str]) -> list[float]:
    """Those of the words for missing that are plain numbers."""
    plain = (cell for cell in map(read, declared) if cell and not (cell.percent or cell.unit or cell.bound))
    return [code for cell in plain if (code := cell.comma if cell.point is None else cell.point) is not None]


def typical(values: Array) -> float | None:
    """The median size of the values that are finite and not zero."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.sort(sizes)[len(sizes) // 2]) if len(sizes) else None
