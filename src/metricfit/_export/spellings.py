"""The spellings of each category that an export knows. The reader itself says what each one means.

An engine can be relied on only to lower the case of ASCII letters.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, product

import numpy as np

from metricfit._export.graph import Words
from metricfit._features.encoding import Encoding
from metricfit._features.rows import MISSING_CODE, OTHER_CODE
from metricfit._io import words
from metricfit._types import Array

_FEW = 2000  # Up to so many values, rarer spellings are known too.
_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
_TIME = re.compile(r"([-0-9]{10} [:0-9]{8})\.0+")
WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))(?:\.0)?")


def known_words(encoding: Encoding, name: str, counted: Iterable[str]) -> tuple[Words, list[str], Array]:
    """The cells of a column of text, each kind's value, and each kind's code with that of others last."""
    schema, plan = encoding.schema, encoding.schema.plan
    is_coded = name in schema.categories
    vocabulary = encoding.vocabularies[schema.categories.index(name)] if is_coded else {}
    values = list(dict.fromkeys(["", *vocabulary, *counted]))
    places, declared = (
        {value: at for at, value in enumerate(values)},
        words.declared_words(plan.missing_words(name)),
    )
    marks = [
        *sorted(words.MISSING),
        *words.FLAGS,
        *sorted(declared),
        *map(words.exact, plan.missing_words(name)),
    ]
    kinds: dict[str, int] = {}
    few = len(values) <= _FEW
    widths, is_mixed = _widths(values) if name in plan.loose else ([], False)
    for value in (*values, *marks):
        for cell in chain(_spellings(value, widths, is_mixed), _rarer(value) if few else ()):
            meant = encoding.meaning(name, words.key_of(cell, declared, plan.loose.get(name)))[1]
            if meant in places:
                kinds.setdefault(cell.translate(_LOWER), places[meant])
    for time in filter(None, map(_TIME.fullmatch, vocabulary)):  # Arrow writes a typed one with decimals.
        for cell in (time[1], time[1].removesuffix(" 00:00:00")):
            kinds.setdefault(cell, places[time[0]])
    codes = [MISSING_CODE, *(vocabulary.get(value, OTHER_CODE) for value in values[1:]), OTHER_CODE]
    return Words(list(kinds), np.array(list(kinds.values()), np.int64), kinds[""]), values, np.array(codes)


def _widths(values: list[str]) -> tuple[list[int], bool]:
    """A loose reading drops a code's zeros. These are its likely lengths, and whether others are words."""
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
        for own in dict.fromkeys((value, value.replace("ss", "ß"), re.sub(r"σ\b", "ς", value))):
            for cased in (own, own.upper(), own.title(), own.capitalize()):
                yield from (cased, unicodedata.normalize("NFD", cased))


def _rarer(value: str) -> Iterator[str]:
    if whole := WHOLE.fullmatch(value):
        yield whole[1] + ".00"
    if " " in value:
        yield value.replace(" ", "\N{NO-BREAK SPACE}")
