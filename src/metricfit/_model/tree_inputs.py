"""What trees split on, for a few rows: `tree_matrix` in one step, and dense."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metricfit._features.design import split_keys
from metricfit._features.encoding import LARGEST
from metricfit._features.rows import Rows
from metricfit._features.statistics import ValueTable
from metricfit._features.values import place_of
from metricfit._jit import kernel
from metricfit._sampling import mixed_one
from metricfit._types import Array

_NO_VALUES = np.empty((0, 0), np.int64)


class TreeInputs(NamedTuple):
    """The tables of statistics end to end, and the sparse columns."""

    columns: Array  # (tables, 2). The second is −1 for a table of one column.
    starts: Array
    known: Array
    statistics: Array
    sparse_columns: Array

    @classmethod
    def of(cls, tables: Sequence[ValueTable], keys: Array) -> "TreeInputs":
        known = [table.index[0] for table in tables]
        return cls(
            np.array([(*table.columns, -1)[:2] for table in tables], np.int64).reshape(-1, 2),
            np.cumsum([0, *map(len, known)]),
            np.concatenate([np.empty(0, np.int64), *known]),
            np.vstack([np.empty((0, 2), np.float32), *(table.index[1][:-1] for table in tables)]),
            split_keys(keys)[2],
        )

    def matrix(self, rows: Rows) -> Array:
        numbers, codes = rows.numbers, rows.codes
        width = numbers.shape[1] + codes.shape[1] + 2 * len(self.columns) + len(self.sparse_columns)
        out = np.zeros((len(numbers), width), np.float32)
        _fill(numbers, codes, _NO_VALUES if rows.values is None else rows.values, *rows.entries(), *self, out)
        return out


@kernel
def _fill(
    numbers: Array,
    codes: Array,
    values: Array,
    data: Array,
    indices: Array,
    indptr: Array,
    columns: Array,
    starts: Array,
    known: Array,
    statistics: Array,
    sparse_columns: Array,
    out: Array,
) -> None:
    dense = numbers.shape[1] + codes.shape[1]
    for i in range(len(out)):
        for j in range(numbers.shape[1]):
            out[i, j] = numbers[i, j]
        for j in range(codes.shape[1]):
            out[i, numbers.shape[1] + j] = codes[i, j]
        for t in range(len(columns)):
            value = values[i, columns[t, 0]]
            if columns[t, 1] >= 0:
                value = mixed_one(value, 1) ^ mixed_one(values[i, columns[t, 1]], 2)
            at = starts[t] + place_of(known[starts[t] : starts[t + 1]], value)
            if at >= starts[t]:
                out[i, dense + 2 * t], out[i, dense + 2 * t + 1] = statistics[at, 0], statistics[at, 1]
        first, last = (indptr[i], indptr[i + 1]) if len(indptr) else (0, 0)
        for k in range(first, last):
            at = place_of(sparse_columns, indices[k])
            if at >= 0:
                out[i, dense + 2 * len(columns) + at] += min(max(data[k], -LARGEST), LARGEST)
