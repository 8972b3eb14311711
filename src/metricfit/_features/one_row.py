"""Encoding one row of Python values without a reader.

It takes only cells that a batch would read in one way and without remark. Any other row is left to the batch.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from metricfit._features import columns
from metricfit._features import rows as values
from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.rows import MISSING_CODE, OTHER_CODE, Entries, Rows, sparse_block
from metricfit._io import dates as date_cells
from metricfit._io import numbers as number_cells
from metricfit._io import words
from metricfit._io.schema import HASH_WIDTH

_REMEMBERED = 4096  # Cells of each column of text or dates.
_FIRST_SECOND, _LAST_SECOND = -6e10, 2.5e11


class NeedsBatchPath(Exception):
    """The row needs the whole reader."""


def _plain(cell: Any) -> Any:
    """A NumPy scalar as Python's, and any mark for missing as None."""
    if isinstance(cell, np.bool_ | np.integer | np.float64 | np.str_):
        cell = cell.item()
    return (
        None
        if type(cell).__name__ in ("NAType", "NaTType") or (type(cell) is float and cell != cell)
        else cell
    )


class RowEncoder:
    """Many threads may share one."""

    def __init__(self, encoding: Encoding, *, real_sparse: bool) -> None:
        """With `real_sparse`, hashed text comes as SciPy's matrix."""
        schema, muted = encoding.schema, encoding.muted
        self._encoding, self._real_sparse = encoding, real_sparse
        self._numbers = [(name, self._number_reader(name)) for name in schema.numbers]
        self._dates = [(name, self._remembering(self._date_reader(name))) for name in schema.dates]
        self._categories = [(name, self._remembering(self._text_reader(name))) for name in schema.categories]
        self._texts = [(name, self._remembering(self._text_reader(name))) for name in schema.texts]
        self._centre, self._unit = encoding.centre, encoding.unit.copy()
        self._muted_numbers, self._muted_codes = list(muted.numbers), muted.codes
        texts = [*schema.categories, *schema.texts]
        self._counted = [
            (True, texts.index(name)) if encoding.counts_text(j) else (False, schema.numbers.index(name))
            for j, name in enumerate(encoding.counted)
        ]

    def __call__(self, row: Mapping[Any, Any]) -> tuple[Rows, list[float], bool]:
        """The row, its raw numbers, and whether it has a category that training did not."""
        try:
            raw = [read(row[name]) for name, read in self._numbers]
            texts = [read(row[name]) for name, read in (*self._categories, *self._texts)]
            times = [read(row[name]) for name, read in self._dates]
        except (KeyError, TypeError, OverflowError, UnicodeError):
            raise NeedsBatchPath from None
        codes = [own[0] for own in texts[: len(self._categories)]]
        for parts, date_codes in times:
            raw += parts
            codes += date_codes
        raw += [times[second][0][0] - times[first][0][0] for first, second in self._encoding.gaps]
        for at in self._muted_codes:
            codes[at] = MISSING_CODE
        numbers = (
            ((np.array([raw], float) - self._centre) * self._unit).clip(-LARGEST, LARGEST).astype(np.float32)
        )
        if self._muted_numbers:
            numbers[0, self._muted_numbers] = 0
        counted = [texts[at][1] if is_text else _whole(raw[at]) for is_text, at in self._counted]
        rows = Rows(
            numbers,
            np.array([codes], np.int32),
            self._hashed(texts[len(self._categories) :]) if self._texts else None,
            np.array([counted], np.int64) if counted else None,
        )
        return rows, raw, OTHER_CODE in codes

    def _hashed(self, texts: list[Any]) -> Any:
        data, indices = (np.concatenate([own[at] for own in texts]) for at in (2, 3))
        entries = Entries(data, indices, np.array([0, len(data)], np.int64))
        return sparse_block(*entries) if self._real_sparse else entries

    @staticmethod
    def _remembering(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lru_cache(_REMEMBERED, typed=True)(read)

    def _declared(self, name: str) -> frozenset[str]:
        return words.declared_words(self._encoding.schema.plan.missing_words(name))

    def _number_reader(self, name: str) -> Callable[[Any], float]:
        schema, declared = self._encoding.schema, self._declared(name)
        rule, codes, undecided = (
            schema.plan.numbers[name],
            number_cells.declared_codes(declared),
            name in schema.undecided,
        )
        largest = (
            max(1, 10 * rule.typical) if rule.has_percent and rule.percent == 100 and rule.typical else 1e200
        )
        narrowed = {float(np.float32(code)) for code in codes if abs(code) < 1e38} - set(codes)

        def read(cell: Any) -> float:
            if type(cell) is not float and type(cell) is not int:
                cell = _plain(cell)
                if type(cell) is str and not undecided:
                    cell = number_cells.parse_one(cell, rule, declared)
                elif cell is None:
                    return math.nan
                if type(cell) not in (float, int, bool):
                    raise NeedsBatchPath
            if abs(cell) > largest or (narrowed and cell in narrowed):
                raise NeedsBatchPath
            return math.nan if cell in codes else float(cell)

        return read

    def _date_reader(self, name: str) -> Callable[[Any], tuple[list[float], list[int]]]:
        rule, declared = self._encoding.schema.plan.dates[name], self._declared(name)

        def read(cell: Any) -> tuple[list[float], list[int]]:
            seconds = (
                math.nan if (cell := _plain(cell)) is None else date_cells.parse_one(cell, rule, declared)
            )
            if seconds is None or seconds < _FIRST_SECOND or seconds > _LAST_SECOND:
                raise NeedsBatchPath
            return columns.parts_of(seconds)

        return read

    def _text_reader(self, name: str) -> Callable[[Any], tuple[Any, ...]]:
        """It gives a cell's code and its value among `Rows.values`, and for hashed text its entries."""
        encoding, schema = self._encoding, self._encoding.schema
        declared, apart = self._declared(name), schema.plan.loose.get(name)
        block = schema.texts.index(name) if name in schema.texts else None

        def read(cell: Any) -> tuple[Any, ...]:
            cell = None if name in schema.undecided else _plain(cell)
            if type(cell) is float and cell.is_integer() and 0 < abs(cell) < 1e9:
                cell = int(cell)
            if cell is not None and type(cell) not in (str, int, bool):
                raise NeedsBatchPath
            key = "" if cell is None else words.key_of(str(cell), declared, apart)
            code, spelled = encoding.meaning(name, key)
            value = values.of_text(spelled) if name in encoding.counted else 0
            if block is None:
                return code, value
            tokens = (
                []
                if block in encoding.muted.texts or not key
                else [key]
                if name in schema.wide
                else words.tokens(key)
            )
            counts = sorted(Counter(words.buckets_of(tokens).tolist()).items())
            indices = np.array([block * HASH_WIDTH + bucket for bucket, _ in counts], np.int32)
            return code, value, np.log1p(np.array([count for _, count in counts], np.float32)), indices

        return read


def _whole(number: float) -> int:
    return int(number) if number.is_integer() and abs(number) <= 2.0**53 else values.NO_NUMBER
