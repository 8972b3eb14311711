"""The columns of a linear model: scaled numbers, then one indicator or sparse column per key.

A key names a column whatever else has been seen, so designs that grew apart can be aligned.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.graph import Tensor, joined
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import Rows, select_columns
from metricfit._jit import kernel
from metricfit._sampling import evenly
from metricfit._saved import Saved, saved_array
from metricfit._types import Array, Matrix, State

_ROWS, _CELLS = 20_000, 4_000_000


@kernel
def _scale(numbers: Array, shift: Array, factor: Array, low: Array, high: Array, out: Array) -> None:
    width = numbers.shape[1]
    for i in range(numbers.shape[0]):
        inside = 0
        for j in range(width):
            z = (numbers[i, j] - shift[j]) * factor[j]
            inside += (z >= low[j]) & (z <= high[j])
            out[i, j] = z
        if inside == width:
            continue
        for j in range(width):
            wide = (np.float64(numbers[i, j]) - shift[j]) * factor[j]
            if wide > high[j]:
                out[i, j] = high[j] + math.log1p(math.log1p(wide - high[j]))
            elif wide < low[j]:
                out[i, j] = low[j] - math.log1p(math.log1p(low[j] - wide))
            elif wide != wide:
                out[i, j] = 0.0


def thinned(numbers: Array) -> Array:
    """Evenly spaced rows: enough to judge each column's distribution."""
    enough = min(_ROWS, max(_CELLS // max(numbers.shape[1], 1), 500))
    return numbers[evenly(numbers, enough)]


@dataclass
class Scaling(Saved):
    """z = (value - shift) * factor, compressed by log(1 + log(1 + excess)) outside [low, high].

    Compressing keeps the order of values, which clipping would lose. A missing value becomes 0,
    the median.
    """

    shift: Array
    factor: Array
    low: Array
    high: Array

    @classmethod
    def learn(cls, numbers: Array) -> "Scaling":
        settings = [_column_scaling(column) for column in thinned(numbers).T]
        return cls(*np.array(settings, np.float32).reshape(-1, 4).T.copy())

    def __call__(self, numbers: Array, out: Array | None = None) -> Array:
        """The scaled numbers. With `out`, they fill its first columns."""
        out = np.empty(numbers.shape, np.float32) if out is None else out
        _scale(np.ascontiguousarray(numbers), self.shift, self.factor, self.low, self.high, out)
        return out

    def to_graph(self, numbers: Tensor) -> Tensor:
        shift, factor, low, high = (np.append(array, 0.0) for array in vars(self).values())
        plain = (numbers - shift) * factor
        excess = plain - (inside := plain.clip(low, high))
        compressed = ((excess.apply("Abs") + 1).apply("Log") + 1).apply("Log")
        return (inside + excess.apply("Sign") * compressed).filled(0)

    def overshoot(self, extremes: Array) -> Array:
        """How far each of the (2, p) lowest and highest values lies outside, in widths of the range."""
        z = (extremes.astype(float) - self.shift) * self.factor
        return np.nan_to_num([self.low - z[0], z[1] - self.high], neginf=0.0) / (self.high - self.low)

    def misled(self, better: "Scaling", numbers: Array, extremes: Array) -> Array:
        """The columns that this scaling distorts, judged by one learned from `numbers`, a fair sample."""
        numbers = thinned(numbers)
        ours, theirs = (z - z.mean(axis=0, dtype=float) for z in (self(numbers), better(numbers)))
        ours_size, theirs_size = np.linalg.norm(ours, axis=0), np.linalg.norm(theirs, axis=0)
        distorted = (ours * theirs).sum(axis=0) < 0.99 * ours_size * theirs_size
        # A column that was constant has no range, so nothing compressed its outliers.
        exposed = (self.high >= LARGEST) & (better.overshoot(extremes).max(axis=0) > 10)
        return np.flatnonzero(distorted | exposed)

    @classmethod
    def from_state(cls, state: State, width: int) -> "Scaling":
        return cls(*(saved_array(state[each.name], np.float32, width, largest=1e19) for each in fields(cls)))


def _column_scaling(column: Array) -> tuple[float, float, float, float]:
    known = np.sort(column[~np.isnan(column)]).astype(float)
    median = known[len(known) // 2] if len(known) else 0.0
    low, high = _edge(known[known < median], median), _edge(known[known > median][::-1], median)
    span = high - low
    if span < 1 / LARGEST:
        return median, 1.0, -2 * LARGEST, 2 * LARGEST
    # A column of two values is an indicator: its step is the unit, however rare it is.
    indicator = not ((known > low) & (known < high)).any()
    scale = span if indicator else max(known.clip(low, high).std(), span / 10)
    return median, 1 / scale, (low - span - median) / scale, (high + span - median) / scale


def _edge(tail: Array, median: float) -> float:
    """The end of one side of a column, given from the outside in, without its few farthest values."""
    return float(tail[len(tail) // 250 + min(len(tail) // 10, 3)]) if len(tail) else median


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
    numbers = encoding.number_players[columns[kinds == MISSING]]
    codes = encoding.code_sources[columns[kinds == CATEGORY]]
    return np.concatenate([numbers, codes, encoding.sparse_sources(levels[kinds == SPARSE])])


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
class Design(Saved):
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
            import scipy.sparse as sp

            return sp.hstack([sp.csr_matrix(self.scaling(rows.numbers)), self.keyed(rows)], format="csr")
        out = np.empty((len(rows), self.width + spare), np.float32)
        self.scaling(rows.numbers, out)
        if len(self.keys):
            out[:, self.n_numbers : self.width] = 0
            for at, places, values in self._entries(rows):
                out[at, self.n_numbers + places] = values
        return out

    def to_graph(self, scaled: Tensor, missing: Tensor, inputs: GraphEncoder) -> Tensor:
        """`matrix` in an export, less the sparse columns, which are zero in every landmark."""
        kinds, owners, levels = split_keys(self.keys)
        blocks = [joined([scaled, missing])[np.r_[: self.n_numbers, scaled.width + owners[kinds == MISSING]]]]
        for column in np.unique(owners[kinds == CATEGORY]).tolist():
            codes = levels[(kinds == CATEGORY) & (owners == column)]
            blocks.append(inputs.code(column).apply("Equal", codes).pick(1, 0))
        return joined([block for block in blocks if block.width])

    def keyed(self, rows: Rows) -> Matrix:
        """The columns of the keys alone, as CSR."""
        import scipy.sparse as sp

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

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Design":
        scaling = Scaling.from_state(state["scaling"], len(encoding.centre))
        return cls(scaling, saved_keys(state["keys"], encoding))
