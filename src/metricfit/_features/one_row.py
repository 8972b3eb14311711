"""Reading one Python value as a batch would read it, without the fixed cost of a batch.

These readers take only cells that a batch reads in one way and without remark. Any other row is left to it.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from metricfit._io import dates, numbers, words
from metricfit._io.schema import Schema

CellReader = Callable[[Any], Any]

_CACHED_CELLS = 4096  # Of each column of text or dates.
_FIRST_SECOND, _LAST_SECOND = -6e10, 2.5e11


class NeedsBatchPath(Exception):
    """The row needs the whole reader."""


def cached(read: CellReader) -> CellReader:
    """The same reader, remembering its latest cells. Many threads may share it."""
    return lru_cache(_CACHED_CELLS, typed=True)(read)


def number_reader(schema: Schema, name: str) -> Callable[[Any], float]:
    """A function from a cell of this column to its number, or NaN."""
    rule, declared = schema.plan.number_rule(name), words.declared_words(schema.plan.missing_words(name))
    missing_codes = numbers.declared_codes(declared)
    narrowed_codes = {float(np.float32(code)) for code in missing_codes if abs(code) < 1e38}
    narrowed_codes.difference_update(missing_codes)
    undecided = name in schema.undecided
    largest = 1e200
    if rule.has_percent and rule.percent == 100 and rule.typical:
        largest = max(1, 10 * rule.typical)

    def read(cell: Any) -> float:
        if type(cell) is float or type(cell) is int:
            if not missing_codes and -largest <= cell <= largest:  # As nearly always.
                return float(cell)
        else:
            cell = _plain(cell)
            if type(cell) is str and not undecided:
                cell = numbers.parse_one(cell, rule, declared)
            elif cell is None:
                return math.nan
            if type(cell) not in (float, int, bool):
                raise NeedsBatchPath
        if abs(cell) > largest or (narrowed_codes and cell in narrowed_codes):
            raise NeedsBatchPath
        return math.nan if cell in missing_codes else float(cell)

    return read


def date_reader(schema: Schema, name: str) -> Callable[[Any], float]:
    """A function from a cell of this column to seconds since 1970, in the years 1 to 9999, or NaN."""
    rule, declared = schema.plan.dates[name], words.declared_words(schema.plan.missing_words(name))

    def read(cell: Any) -> float:
        seconds = math.nan if (cell := _plain(cell)) is None else dates.parse_one(cell, rule, declared)
        if seconds is None or seconds < _FIRST_SECOND or seconds > _LAST_SECOND:
            raise NeedsBatchPath
        return seconds

    return read


def word_reader(schema: Schema, name: str) -> Callable[[Any], str]:
    """A function from a cell of this column to its normalised text, which is empty if it is missing."""
    apart, declared = schema.plan.loose.get(name), words.declared_words(schema.plan.missing_words(name))
    undecided, is_id = name in schema.undecided, name in schema.plan.ids

    def read(cell: Any) -> str:
        if undecided or (cell := _plain(cell)) is None:
            return ""
        if type(cell) is float and cell.is_integer() and 0 < abs(cell) < 1e9:
            cell = int(cell)
        if type(cell) not in (str, int, bool):
            raise NeedsBatchPath
        return words.key_of(str(cell), declared, apart, is_id)

    return read


def _plain(cell: Any) -> Any:
    """A NumPy scalar as Python's, and any mark for missing as None."""
    if isinstance(cell, np.bool_ | np.integer | np.float64 | np.str_):
        cell = cell.item()
    is_missing = type(cell).__name__ in ("NAType", "NaTType") or (type(cell) is float and cell != cell)
    return None if is_missing else cell
