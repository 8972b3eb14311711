"""Statistics of codes, as a model saves them: for each value, how common it was and how often positive."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricfit._features import rows as values
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._io import arrow
from metricfit._saved import saved_array, saved_count
from metricfit._types import Array, State

STATISTICS = ("excess", "frequency")
SMOOTHING = 5.0  # In rows.


def statistics(masses: Array, totals: Array) -> Array:
    """From the negatives and positives of each value, and of all rows, in units of a row.

    The excess is the value's smoothed share of positives less that of all rows, so an unseen value has 0.
    """
    rows, total = masses[:, 0] + masses[:, 1], np.maximum(totals[..., 0] + totals[..., 1], 1e-9)
    found = np.empty((len(rows), len(STATISTICS)), np.float32)
    found[:, 0], found[:, 1] = (
        (masses[:, 1] - rows * totals[..., 1] / total) / (rows + SMOOTHING),
        rows / total,
    )
    return found


@dataclass
class ValueTable:
    """The `STATISTICS` of one column's values, or of a pair's."""

    columns: tuple[int, ...]  # Places in `Encoding.counted`.
    cells: list[Array | arrow.Column]  # For each of those, the values: whole numbers, or strings.
    statistics: Array  # (values, 2)

    @cached_property
    def index(self) -> tuple[Array, Array]:
        """The sorted values, and their statistics with those of an unseen value last."""
        known = values.combined([c if isinstance(c, np.ndarray) else values.of_texts(c) for c in self.cells])
        order = np.argsort(known)
        return known[order], np.vstack([self.statistics[order], np.zeros((1, 2), np.float32)])

    def lookup(self, rows: Rows) -> Array:
        known, found = self.index
        return found.take(values.places(known, values.of_rows(rows, self.columns)), axis=0)

    def to_state(self) -> State:
        cells = [c if isinstance(c, np.ndarray) else list(arrow.utf8(c)) for c in self.cells]
        return {"columns": list(self.columns), "cells": cells, "statistics": self.statistics}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "ValueTable":
        columns = tuple(saved_count(j, 0, len(encoding.counted) - 1) for j in state["columns"])
        found = saved_array(state["statistics"], np.float32, None, len(STATISTICS))
        cells = [
            values.from_utf8(
                saved_array(own[0], np.uint8, None), saved_array(own[1], np.int64, len(found) + 1)
            )
            if encoding.counts_text(j)
            else saved_array(own, np.int64, len(found))
            for j, own in zip(columns, state["cells"], strict=True)
        ]
        if len(columns) not in (1, 2):
            raise ValueError("a table of values is not of one column or of two")
        return cls(columns, cells, found)
