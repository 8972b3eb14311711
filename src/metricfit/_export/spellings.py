"""The spellings of each category that an export knows. The reader itself says what each one means.

An engine can be relied on only to lower the case of ASCII letters.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from metricfit._export.graph import Words
from metricfit._features.encoding import Encoding
from metricfit._features.rows import MISSING_CODE, OTHER_CODE
from metricfit._io.cells import words
from metricfit._types import Array

_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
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
    for value in (*values, *marks):
        for cell in _spellings(value):
            meant = encoding.meaning(name, words.key_of(cell, declared, plan.loose.get(name)))[1]
            if meant in places:
                kinds.setdefault(cell.translate(_LOWER), places[meant])
    codes = [MISSING_CODE, *(vocabulary.get(value, OTHER_CODE) for value in values[1:]), OTHER_CODE]
    return Words(list(kinds), np.array(list(kinds.values()), np.int64), kinds[""]), values, np.array(codes)


def _spellings(value: str) -> Iterator[str]:
    yield value
    if whole := WHOLE.fullmatch(value):
        yield from (whole[1], whole[1] + ".0")
    if not value.isascii() or "ss" in value:
        for own in dict.fromkeys((value, value.replace("ss", "ß"), re.sub(r"σ\b", "ς", value))):
            yield from (own, own.upper(), own.title(), own.capitalize())
