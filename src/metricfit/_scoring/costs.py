"""`--costs`: a table of what it costs to predict each class for a row of each class."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._io import arrow
from metricfit._io.labels import key
from metricfit._io.options import ReadOptions
from metricfit._io.part import read_prefix
from metricfit._io.table import open_table
from metricfit._types import Array

_LAYOUT = (
    "It needs a row for each true class, named in the first column, and a column for each predicted class."
)
_LARGEST = 1e15


@dataclass(frozen=True)
class Costs:
    source: str
    cells: dict[tuple[str, str], float]  # By the true class and the predicted one, as `key` spells them.

    @classmethod
    def of(cls, given: Any) -> "Costs":
        """From a file, a pandas frame whose index has the true classes, or a mapping of mappings."""
        source = os.fsdecode(given) if isinstance(given, str | os.PathLike) else "costs"
        rows: Any = (
            given.T.items() if hasattr(given, "iloc") else given.items() if isinstance(given, Mapping) else ()
        )
        if isinstance(given, str | os.PathLike):
            columns = read_prefix(open_table(given, ReadOptions(header_row=1)).parts, []).columns
            lines = zip(*(arrow.as_text(column).to_pylist() for column in columns.values()))
            rows = [(name, dict(zip(list(columns)[1:], cells))) for name, *cells in lines]
        cells: dict[tuple[str, str], float] = {}
        for true, row in rows:
            for predicted, cell in row.items() if hasattr(row, "items") else ():
                place = f"{source}: the cost of predicting {quote(predicted)} for {quote(true)}"
                if (key(true), key(predicted)) in cells:
                    raise InputError(f"{place} is given twice.")
                cells[key(true), key(predicted)] = _number(cell, place)
        if not cells:
            raise InputError(f"{source}: this is no table of costs. {_LAYOUT}")
        return cls(source, cells)

    def matrix(self, names: Sequence[Any]) -> Array:
        """The costs of these classes, in their order."""
        for true in names:
            if lacking := [name for name in names if (key(true), key(name)) not in self.cells]:
                raise InputError(
                    f"{self.source}: there is no cost of predicting {listed(lacking)} for {quote(true)}. "
                    + _LAYOUT
                )
        matrix = np.array([[self.cells[key(true), key(name)] for name in names] for true in names])
        if not np.ptp(matrix, axis=1).any():
            raise InputError(f"{self.source}: every prediction costs the same, so the costs decide nothing.")
        return matrix


def _number(cell: Any, place: str) -> float:
    try:
        if abs(number := float(cell)) <= _LARGEST:
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{place} is {quote('' if cell is None else cell)}. It must be a number, up to {_LARGEST:g}."
    )
