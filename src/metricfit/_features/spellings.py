"""The spellings of each category that an export knows. The reader itself says what each one means.

An engine can be relied on only to lower the case of ASCII letters.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product

import numpy as np

from metricfit._features.graph import Words
from metricfit._io import words
from metricfit._io.schema import ReadingPlan

_FEW = 2000  # Up to so many values, rarer spellings are known too.
_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
_TIME = re.compile(r"([-0-9]{10} [:0-9]{8})\.0+")
WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))(?:\.0)?")


def known_words(
    plan: ReadingPlan, name: str, values: list[str], coded: Iterable[str], respell: Callable[[str, str], str]
) -> Words:
    """The cells of a column that mean one of `values`, of which those in `coded` have a code.

    `respell` turns the column's name and a normalised cell into the value as training spelled it.
    """
    places = {value: at for at, value in enumerate(values)}
    missing = plan.missing_words(name)
    declared = words.declared_words(missing)
    marks = [*sorted(words.MISSING), *words.FLAGS, *sorted(declared), *map(words.exact, missing)]
    widths, is_mixed = _widths(values) if name in plan.loose else ([], False)
    cells: dict[str, int] = {}
    for value in (*values, *marks):
        for cell in chain(_spellings(value, widths, is_mixed), _rarer(value) if len(values) <= _FEW else ()):
            meant = respell(name, words.key_of(cell, declared, plan.loose.get(name)))
            if meant in places:
                cells.setdefault(cell.translate(_LOWER), places[meant])
    for time in filter(None, map(_TIME.fullmatch, coded)):  # Arrow writes a typed one with decimals.
        for cell in (time[1], time[1].removesuffix(" 00:00:00")):
            cells.setdefault(cell, places[time[0]])
    return Words(list(cells), np.array(list(cells.values()), np.int64), cells[""])


def _widths(values: list[str]) -> tuple[list[int], bool]:
    """The likely lengths of codes whose zeros a loose reading dropped, and whether other values are words."""
    usual = Counter(len(value) for value in values if value and not WHOLE.fullmatch(value)).most_common(1)
    longest = max((len(value) for value in values if WHOLE.fullmatch(value)), default=0)
    return sorted({longest, *(width for width, _ in usual)}), bool(usual)


def _spellings(value: str, widths: list[int], is_mixed: bool) -> Iterator[str]:
    yield value
    if whole := WHOLE.fullmatch(value):
        yield from (digits := whole[1], digits + ".0", *(digits.zfill(width) for width in widths))
        # Among hexadecimal codes, such a one as 258766e2 was read as a number too.
        for zeros in range(len(digits) - len(digits.rstrip("0")) + 1 if is_mixed else 0):
            for power, width in product((str(zeros), f"{zeros:02}"), widths):
                if len(spelled := f"{digits[: len(digits) - zeros]}e{power}") <= width:
                    yield spelled.zfill(width)
    if not value.isascii() or "ss" in value:
        for variant in dict.fromkeys((value, value.replace("ss", "ß"), re.sub(r"σ\b", "ς", value))):
            for cased in (variant, variant.upper(), variant.title(), variant.capitalize()):
                yield from (cased, unicodedata.normalize("NFD", cased))


def _rarer(value: str) -> Iterator[str]:
    if whole := WHOLE.fullmatch(value):
        yield whole[1] + ".00"
    if " " in value:
        yield value.replace(" ", "\N{NO-BREAK SPACE}")
