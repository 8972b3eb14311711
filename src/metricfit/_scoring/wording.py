"""`--wording`: the user's own sentences for reasons, read and checked against a model."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from metricfit._errors import InputError, listed, quote, suggest
from metricfit._features.encoding import Encoding
from metricfit._io import arrow, words
from metricfit._io.options import BLOCK_BYTES, ReadOptions
from metricfit._io.source import Wanted
from metricfit._io.table import open_table
from metricfit.metrics._measure import parse_number

# By column, and then by level or `value_key`: the sentence. The empty key is for any other row.
Wording: TypeAlias = dict[str, dict[str, str]]

VALUE = "{value}"
OF_NUMBERS, OF_DATES, OF_ENTRIES = (
    ("low", "typical", "high"),
    ("early", "typical", "late"),
    ("absent", "present"),
)
_HEADER = ("column", "when", "sentence")


def levels_of(encoding: Encoding, name: str) -> tuple[str, ...]:
    """What a cell of this column can be, beside "missing". What the model does not read has no level."""
    if name not in encoding.kind_of:  # Wide sparse data, of whose columns the model keeps no quantiles.
        return OF_ENTRIES
    key, dropped = encoding.kind_of[name].key, encoding.dropped
    if key == "dates":
        return () if encoding.slot(name, "time") in dropped.numbers else OF_DATES
    if key in ("numbers", "sparse"):
        is_flag = encoding.schema.plan.number_rule(name).flag
        return () if is_flag or encoding.slot(name) in dropped.numbers else OF_NUMBERS
    return ("unseen",) if key == "categories" and encoding.slot(name) not in dropped.codes else ()


def value_key(encoding: Encoding, name: str, cell: str) -> str:
    """One spelling for each value of a column. It starts with "=", so that it is never a level."""
    plan, categories = encoding.schema.plan, encoding.category_columns
    if categories and name in categories.names:
        key = words.key_of(cell, (), plan.loose.get(name), name in plan.ids)
        return f"={categories.spelled_one(name, key)}"
    key = words.normalise(cell)
    return f"={int(words.FLAGS[key]) if key in words.FLAGS else key}"


def read_wording(given: Any, encoding: Encoding) -> Wording:
    """Read a table or a mapping. Whatever could never match a reason is refused."""
    wording: Wording = {}
    for place, column, when, sentence in _entries(given) if isinstance(given, Mapping) else _lines(given):
        name = _column(encoding, column, place)
        key, sentences = _when(encoding, name, when, place), wording.setdefault(name, {})
        if key in sentences:
            raise InputError(f"{place}: {quote(name)} has a sentence for this case already. Keep one.")
        if re.findall(r"\{.*?\}", sentence) not in ([], [VALUE]):
            raise InputError(f"{place}: a sentence may hold {VALUE} once, and nothing else in braces.")
        if sentence:
            sentences[key] = sentence
    return wording


def _entries(given: Mapping[Any, Any]) -> Iterator[tuple[str, ...]]:
    for column, cases in given.items():
        place = f"wording[{quote(column)}]"
        for when, sentence in cases.items() if isinstance(cases, Mapping) else [("", cases)]:
            if not isinstance(sentence, str):
                raise InputError(f"{place}: a sentence must be text, not a {type(sentence).__name__}.")
            yield place, str(column), "" if when is None else str(when), sentence


def _lines(path: Any) -> Iterator[tuple[str, ...]]:
    for part in open_table(path, ReadOptions()).parts:
        finder = words.Finder(part.source.names(_HEADER), part.name)
        places = finder.find_all(_HEADER)
        # Under another name, the cases would be lost and their sentences given to every row.
        needed = _HEADER if len(finder.names) > 2 else ("column", "sentence")
        if absent := [name for name in needed if name not in places]:
            raise finder.absent(absent, f"--wording has the header {', '.join(_HEADER)}", places.values())
        for job in part.source.jobs(Wanted(sorted(places.values())), BLOCK_BYTES, consume=True):
            chunk = job.parse()
            cells = {name: arrow.as_text(chunk.columns[at]).to_pylist() for name, at in places.items()}
            for row, line in enumerate(zip(*(cells.get(name, [""] * chunk.rows) for name in _HEADER))):
                if any(line):
                    yield chunk.place(row), *((cell or "").strip() for cell in line)


def _column(encoding: Encoding, column: str, place: str) -> str:
    features = encoding.schema.features
    if encoding.schema.sparse and re.fullmatch("[0-9]{1,10}", column):
        return str(int(column))
    if found := words.Finder(features, place).find_all([column]):
        return features[found[column]]
    hint = f" Its columns are {listed(features, 12)}." if features else " Give a LIBSVM index."
    raise InputError(f"{place}: the model has no column {quote(column)}.{suggest(column, features) or hint}")


def _when(encoding: Encoding, name: str, when: str, place: str) -> str:
    key, known = value_key(encoding, name, when), encoding.categories.get(name)
    levels = [*levels_of(encoding, name), "missing"]
    if when and known and key[1:] in known:
        return key
    if not when or when.lower() in levels:
        return when.lower()
    is_number = encoding.schema.sparse or name in encoding.schema.numbers
    if known == {} or (is_number and parse_number(key[1:]) is not None):  # A long list of values is not kept.
        return key
    values = "a value that training saw, " if known else "a number, " if is_number else ""
    raise InputError(
        f"{place}: {quote(name)} is never {quote(when)}.{suggest(when, [*levels, *(known or ())])} "
        f"Give {values}{', '.join(levels)}, or nothing for any row."
    )
