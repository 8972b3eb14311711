"""Target encoding, as a model saves it: for each value, how common it was and how often positive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.graph import Tensor
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import Rows, combined, from_utf8, of_rows, of_texts, places
from metricfit._io import arrow
from metricfit._saved import saved_array, saved_count
from metricfit._types import Array, State

STATISTICS = ("excess", "frequency")
SMOOTHING = 5.0  # In rows.


def statistics(masses: Array, totals: Array) -> Array:
    """The `STATISTICS` of each value, from its negatives and positives and those of all, in units of a row.

    The excess is the value's smoothed share of positives less that of all rows, so an unseen value has 0.
    """
    rows, total = masses[:, 0] + masses[:, 1], np.maximum(totals[..., 0] + totals[..., 1], 1e-9)
    excess = (masses[:, 1] - rows * totals[..., 1] / total) / (rows + SMOOTHING)
    return np.stack([excess, rows / total], axis=1, dtype=np.float32)


@dataclass
class ValueTable:
    """The `STATISTICS` of one column's values, or of a pair's."""

    columns: tuple[int, ...]  # Places in `Encoding.counted`.
    cells: list[Array | arrow.Column]  # For each of those, the values: whole numbers, or strings.
    statistics: Array  # (values, 2)

    @cached_property
    def index(self) -> tuple[Array, Array]:
        """The sorted values, and their statistics with those of an unseen value last."""
        known = combined([c if isinstance(c, np.ndarray) else of_texts(c) for c in self.cells])
        order = np.argsort(known)
        return known[order], np.vstack([self.statistics[order], np.zeros((1, 2), np.float32)])

    def lookup(self, rows: Rows) -> Array:
        known, table = self.index
        return table.take(places(known, of_rows(rows, self.columns)), axis=0)

    def listed(self, encoding: Encoding) -> list[tuple[str, list[Any]]]:
        """Each column's name, and its cells as Python's values."""
        return [
            (encoding.counted[j], cells.tolist() if isinstance(cells, np.ndarray) else cells.to_pylist())
            for j, cells in zip(self.columns, self.cells)
        ]

    def to_graph(self, inputs: GraphEncoder) -> list[Tensor]:
        """`lookup` in an export, with a tensor for each statistic."""
        lookups, keys = [], []
        for name, cells in self.listed(inputs.encoding):
            lookups.append(inputs.values[name])
            place = {value: at for at, value in enumerate(lookups[-1].values)}
            keys.append(np.array([place[cell] for cell in cells], np.int64))
        shortest = self.statistics.astype(str).astype(float)  # The fewest digits for each float32.
        if len(lookups) == 1:
            finder, table = lookups[0].finder, np.zeros((len(lookups[0].codes), len(STATISTICS)))
            table[keys[0]] = shortest
        else:
            first, second = (lookup.finder(np.arange(len(lookup.codes))) for lookup in lookups)
            count, table = len(lookups[1].codes), np.vstack([shortest, np.zeros(len(STATISTICS))])
            pairs = keys[0] * count + keys[1]
            finder = inputs.graph.find(first * count + second, pairs, np.arange(len(pairs)))
        return list(map(finder, table.T))

    def to_state(self) -> State:
        cells = [c if isinstance(c, np.ndarray) else list(arrow.utf8(c)) for c in self.cells]
        return {"columns": list(self.columns), "cells": cells, "statistics": self.statistics}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "ValueTable":
        columns = tuple(saved_count(j, 0, len(encoding.counted) - 1) for j in state["columns"])
        table = saved_array(state["statistics"], np.float32, None, len(STATISTICS))
        cells = [
            from_utf8(saved_array(saved[0], np.uint8, None), saved_array(saved[1], np.int64, len(table) + 1))
            if encoding.counts_text(j)
            else saved_array(saved, np.int64, len(table))
            for j, saved in zip(columns, state["cells"], strict=True)
        ]
        if len(columns) not in (1, 2):
            raise ValueError("a table of values is not of one column or of two")
        return cls(columns, cells, table)


def known_values(tables: Sequence[ValueTable], encoding: Encoding) -> dict[str, list[Any]]:
    """By column, the values that any of the tables has."""
    known: dict[str, list[Any]] = {}
    for table in tables:
        for name, cells in table.listed(encoding):
            known[name] = list(dict.fromkeys([*known.get(name, ()), *cells]))
    return known
