"""The columns of a linear model: scaled numbers, then one indicator or sparse column per key.

A key names a column whatever else has been seen, so designs that grew apart can be aligned.
"""

from dataclasses import dataclass

import numpy as np

import metricfit._sparse as sp
from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.rows import Rows, select_columns
from metricfit._features.scaling import Scaling
from metricfit._saved import saved_array
from metricfit._types import Array, Matrix, State

# Up to this many columns a design is dense, and its class moments are kept for every row.
DENSE_LIMIT = 1024

MISSING, CATEGORY, SPARSE = 1, 2, 3


def make_keys(kind: int, column: Array | int, level: Array | int) -> Array:
    return kind << 60 | np.asarray(column, np.int64) << 32 | np.asarray(level, np.int64)


def split_keys(keys: Array) -> tuple[Array, Array, Array]:
    """The kind, column and level (a code or a sparse index) of each key."""
    return keys >> 60, keys >> 32 & (2**28 - 1), keys & (2**32 - 1)


def count_keys(rows: Rows) -> tuple[Array, Array]:
    """The sorted keys that these rows need, and how many rows have each."""
    gaps = np.isnan(rows.numbers)
    missing = gaps.sum(axis=0) if gaps.any() else np.empty(0, np.int64)
    keys, counts = [make_keys(MISSING, np.flatnonzero(missing), 0)], [missing[missing > 0]]
    for j, codes in enumerate(rows.codes.T):
        seen = np.bincount(codes)
        keys.append(make_keys(CATEGORY, j, np.flatnonzero(seen)))
        counts.append(seen[seen > 0])
    if rows.sparse is not None:
        indices, seen = np.unique(rows.sparse.indices, return_counts=True)
        keys.append(make_keys(SPARSE, 0, indices))
        counts.append(seen)
    return np.concatenate(keys), np.concatenate(counts)


def commonest(keys: Array, counts: Array, most: int) -> Array:
    return np.sort(keys[np.argsort(-counts, kind="stable")[: max(most, 0)]])


def recoded_keys(keys: Array, tables: list[Array]) -> Array:
    """The same keys, in the same order, after each coded column's codes pass through its table."""
    kinds, columns, levels = split_keys(keys)
    keys = keys.copy()
    for j, table in enumerate(tables):
        here = (kinds == CATEGORY) & (columns == j)
        keys[here] = make_keys(CATEGORY, j, table[levels[here]])
    return keys


def key_sources(keys: Array, encoding: Encoding) -> Array:
    """The column of the user's table behind each of the sorted keys."""
    kinds, columns, levels = split_keys(keys)
    return np.concatenate(
        [
            encoding.number_players[columns[kinds == MISSING]],
            encoding.code_sources[columns[kinds == CATEGORY]],
            encoding.sparse_sources(levels[kinds == SPARSE]),
        ]
    )


def saved_keys(value: object, encoding: Encoding) -> Array:
    keys = saved_array(value, np.int64, None)
    kinds, columns, _ = split_keys(keys)
    sparse = int(encoding.schema.sparse or bool(encoding.schema.texts))
    widths = np.array([0, len(encoding.centre), len(encoding.code_sources), sparse])
    if (np.diff(keys) <= 0).any() or (keys < 0).any() or (columns >= widths.take(kinds, mode="wrap")).any():
        raise ValueError("a feature refers to a column that the model does not have")
    if (kinds > SPARSE).any() or (keys & 2**31).any():
        raise ValueError("a feature is of no known kind")
    return keys


@dataclass
class Design:
    scaling: Scaling
    keys: Array  # Sorted.

    @property
    def n_numbers(self) -> int:
        return len(self.scaling.shift)

    @property
    def width(self) -> int:
        return self.n_numbers + len(self.keys)

    @property
    def dense(self) -> bool:
        return self.width <= DENSE_LIMIT or len(self.keys) <= self.n_numbers

    def matrix(self, rows: Rows, spare: int = 0) -> Matrix:
        """The float32 design: dense, with `spare` more columns to fill in, or else CSR."""
        if not self.dense:
            return sp.hstack([sp.csr_matrix(self.scaling(rows.numbers)), self.keyed(rows)], format="csr")
        out = np.empty((len(rows), self.width + spare), np.float32)
        self.scaling.write(rows.numbers, out)
        if len(self.keys):
            out[:, self.n_numbers : self.width] = 0
            for at, places, values in self._entries(rows):
                out[at, self.n_numbers + places] = values
        return out

    def keyed(self, rows: Rows) -> Matrix:
        """The columns of the keys alone, as CSR."""
        at, places, values = (np.concatenate(part) for part in zip(*self._entries(rows)))
        return sp.csr_matrix((values, (at, places)), shape=(len(rows), len(self.keys)))

    def _entries(self, rows: Rows) -> list[tuple[Array, Array, Array]]:
        """The row, the place among the keys, and the value of each non-zero cell, kind by kind."""
        kinds, columns, levels = split_keys(self.keys[: np.searchsorted(self.keys, make_keys(SPARSE, 0, 0))])
        at, places = np.nonzero(np.isnan(rows.numbers[:, columns[kinds == MISSING]]))
        entries = [(at, places, np.ones(len(at), np.float32))]
        for j in np.unique(columns[kinds == CATEGORY]):
            codes = rows.codes[:, j]
            table = np.full(codes.max(initial=0) + 1, -1)
            here = np.flatnonzero((kinds == CATEGORY) & (columns == j) & (levels < len(table)))
            table[levels[here]] = here
            at = np.flatnonzero(table[codes] >= 0)
            entries.append((at, table[codes[at]], np.ones(len(at), np.float32)))
        if rows.sparse is not None:
            block = select_columns(rows.sparse, split_keys(self.keys[len(kinds) :])[2]).tocoo()
            entries.append((block.row, len(kinds) + block.col, block.data.clip(-LARGEST, LARGEST)))
        return entries

    def sources(self, encoding: Encoding) -> Array:
        return np.concatenate([encoding.number_players, key_sources(self.keys, encoding)])

    def to_state(self) -> State:
        return {"scaling": self.scaling.to_state(), "keys": self.keys}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Design":
        return cls(
            Scaling.from_state(state["scaling"], len(encoding.centre)), saved_keys(state["keys"], encoding)
        )
