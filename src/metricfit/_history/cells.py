"""Giving the numbers of a text file their types, for the outputs that have types: Parquet and Arrow."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricfit._io import arrow, words
from metricfit._io.schema import ReadingPlan


class NumberColumns:
    """Finds the columns whose every cell is a number or missing, and then converts them.

    A cell that says more than its number, as 007, +44, 5% and $5 do, keeps its whole column as text.
    """

    def __init__(self, names: list[str], plan: ReadingPlan, decimal: str | None) -> None:
        """`decimal` is the sign that the table has proved. Without one, 1,234 is no number."""
        self._decimal, self._group = (",", ".") if decimal == "," else (".", ",")
        self._declared = {name: words.declared_words(plan.missing_words(name)) for name in names}
        self._types: dict[str, pa.DataType | None] = dict.fromkeys(names)  # None while all are blank.
        whole = r"0|[1-9]\d{0,17}"  # Any longer might not fit.
        if decimal:
            whole += rf"|[1-9]\d{{0,2}}(?:[{self._group}]\d{{3}}){{1,5}}"
        digits = rf"(?:{whole})(?:[{self._decimal}]\d+)?|[{self._decimal}]\d+"
        self._number = rf"^ *-?(?:{digits})(?:[eE](?:-\d+|\+?\d\d?))? *$"

    def update(self, cells: Mapping[str, arrow.Column]) -> None:
        for name in [name for name in self._types if cells[name].type == pa.string()]:
            is_number = arrow.matches(text := cells[name], self._number)
            others = arrow.distinct(text.filter(arrow.from_numpy(~is_number)))[1]
            if not all(words.is_missing(cell.as_py(), self._declared[name]) for cell in others):
                del self._types[name]
            elif is_number.any() and self._types[name] != pa.float64():
                has_fractions = (is_number & arrow.matches(text, f"[{self._decimal}eE]")).any()
                self._types[name] = pa.float64() if has_fractions else pa.int64()

    def converted(self, cells: Mapping[str, arrow.Column]) -> dict[str, arrow.Column]:
        """Cells that `update` has seen, with numbers in place of their text."""
        columns = dict(cells)
        for name, kind in self._types.items():
            if kind is not None and (text := cells[name]).type == pa.string():
                text = arrow.take(text, np.where(arrow.matches(text, self._number), np.arange(len(text)), -1))
                for old, new in ((" ", ""), (self._group, ""), (",", ".")):
                    text = pc.replace_substring(text, old, new)
                columns[name] = text.cast(kind)
        return columns
