"""Fitted trees, as a part of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from metricfit._features.derived import Derived, widened
from metricfit._features.design import SPARSE, key_sources, saved_keys, split_keys
from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.graph import Splits, Tensor, joined
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import Rows, hash_table, hashed_slot, place_of, select_columns
from metricfit._features.target_encoding import STATISTICS, ValueTable
from metricfit._jit import kernel
from metricfit._learners.scorer import FEW_ROWS, Background, Scorer, by_source
from metricfit._learners.trees.forest import Forest
from metricfit._runtime import in_order
from metricfit._sampling import mixed_one
from metricfit._types import Array, Matrix, State

_NO_VALUES = np.empty((0, 0), np.int64)
_NUDGE = 1e-13
_BLOCK_ROWS = 4096


class TreeInputs(NamedTuple):
    """`tree_matrix` as a dense one, from the target encodings laid end to end and the sparse columns."""

    columns: Array  # (tables, 2). The second is −1 for a table of one column.
    starts: Array  # Per table, and one more: where it begins in `known`, and in `hashed`.
    known: Array
    hashed: Array
    statistics: Array
    sparse_columns: Array

    @classmethod
    def of(cls, tables: Sequence[ValueTable], keys: Array) -> "TreeInputs":
        known = [table.index[0] for table in tables]
        hashed = list(map(hash_table, known))
        return cls(
            np.array([(*table.columns, -1)[:2] for table in tables], np.int64).reshape(-1, 2),
            np.cumsum([(0, 0), *zip(map(len, known), map(len, hashed))], axis=0),
            np.concatenate([np.empty(0, np.int64), *known]),
            np.concatenate([np.empty(0, np.int32), *hashed]),
            np.vstack([np.empty((0, 2), np.float32), *(table.index[1][:-1] for table in tables)]),
            split_keys(keys)[2],
        )

    def matrix(self, rows: Rows) -> Array:
        numbers, codes = rows.numbers, rows.codes
        width = numbers.shape[1] + codes.shape[1] + 2 * len(self.columns) + len(self.sparse_columns)
        out = np.zeros((len(numbers), width), np.float32)
        _fill(numbers, codes, _NO_VALUES if rows.values is None else rows.values, *rows.entries(), *self, out)
        return out


# The arrays come one by one, since Numba takes longer over a tuple, which counts for a single row.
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
    hashed: Array,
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
        first, last = (indptr[i], indptr[i + 1]) if len(indptr) else (0, 0)
        for k in range(first, last):
            at = place_of(sparse_columns, indices[k])
            if at >= 0:
                out[i, dense + 2 * len(columns) + at] += min(max(data[k], -LARGEST), LARGEST)
    for t in range(len(columns)):
        table, own = hashed[starts[t, 1] : starts[t + 1, 1]], known[starts[t, 0] :]
        for i in range(len(out)):
            value = values[i, columns[t, 0]]
            if columns[t, 1] >= 0:
                value = mixed_one(value, 1) ^ mixed_one(values[i, columns[t, 1]], 2)
            at = table[hashed_slot(table, own, value)]
            if at >= 0:
                out[i, dense + 2 * t] = statistics[starts[t, 0] + at, 0]
                out[i, dense + 2 * t + 1] = statistics[starts[t, 0] + at, 1]


def tree_matrix(rows: Rows, keys: Array, statistics: Sequence[Array] = ()) -> Matrix:
    """What trees split on: numbers, codes, target encodings, then the sparse columns of `keys`."""
    blocks = [rows.numbers, rows.codes, *statistics]
    dense = np.hstack(blocks, dtype=np.float32) if rows.codes.shape[1] or statistics else rows.numbers
    if not len(keys):
        return dense
    import scipy.sparse as sp

    block = select_columns(rows.sparse, split_keys(keys)[2])
    block.data = block.data.clip(-LARGEST, LARGEST)
    return sp.hstack([sp.csr_matrix(dense), block], format="csr", dtype=np.float32)


@dataclass
class TreeScorer(Scorer):
    kind: ClassVar[str] = "trees"
    takes_entries = True
    dense: int  # How many of the forest's columns are numbers, derived features and codes, in that order.
    keys: Array  # Of the sparse columns, which come last.
    forest: Forest
    tables: Sequence[ValueTable] = ()  # Their statistics come between.
    derived: Sequence[Derived] = ()

    def __post_init__(self) -> None:
        self.joins = None if self.forest.is_deep else f"trees on {self.dense} columns"

    @classmethod
    def joined(cls, parts: Sequence["TreeScorer"]) -> "TreeScorer":
        """The sum of the parts as one forest, on only the tables and sparse columns that it splits."""
        dense, every, each = parts[0].dense, max((part.tables for part in parts), key=len), len(STATISTICS)
        forest = Forest.total([part.forest for part in parts])
        sparse = [part.forest.trees.column - dense - each * len(part.tables) for part in parts]
        split_on = np.concatenate([part.keys[at[at >= 0]] for part, at in zip(parts, sparse)])
        column, is_sparse, keys = forest.trees.column, np.concatenate(sparse) >= 0, np.unique(split_on)
        table, statistic = np.divmod(column[counted := (column >= dense) & ~is_sparse] - dense, each)
        used, place = np.unique(table, return_inverse=True)
        column[counted] = dense + each * place + statistic
        column[is_sparse] = dense + each * len(used) + np.searchsorted(keys, split_on)
        return cls(dense, keys, forest, [every[at] for at in used], parts[0].derived)

    @cached_property
    def _inputs(self) -> TreeInputs:
        return TreeInputs.of(self.tables, self.keys)

    def matrix(self, rows: Rows) -> Matrix:
        rows = widened(rows, self.derived)
        if self.tables and not len(self.keys):
            return self._inputs.matrix(rows)
        return tree_matrix(rows, self.keys, [table.lookup(rows) for table in self.tables])

    def score(self, rows: Rows) -> Array:
        if len(rows) <= FEW_ROWS:
            return self.forest.score_few(self._inputs.matrix(widened(rows, self.derived)))
        blocks = list(rows.blocks(_BLOCK_ROWS))
        return np.concatenate(list(in_order(lambda block: self.forest.score(self.matrix(block)), blocks)))

    def scaled(self, factor: float, shift: float = 0.0) -> "TreeScorer":
        return replace(self, forest=Forest.weighted_sum([self.forest], [factor], shift))

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """Exact Shapley values. What comes from several columns is credited to them equally."""
        terms = self.forest.contributions(self.matrix(rows))
        players = encoding.number_players
        if self.derived:
            start, sources = len(players), [feature.sources(encoding) for feature in self.derived]
            counts = np.array(list(map(len, sources)))
            shares = (terms[:, start : start + len(counts)] / counts).repeat(counts, axis=1)
            terms = np.hstack([terms[:, :start], shares, terms[:, start + len(counts) :]])
            players = np.concatenate([players, *sources])
        dense, sparse = (players, encoding.code_sources), key_sources(self.keys, encoding)
        ends = (encoding.value_sources[[table.columns[end] for table in self.tables]] for end in (0, -1))
        first, second = (np.concatenate([*dense, end.repeat(len(STATISTICS)), sparse]) for end in ends)
        credited = by_source(terms[:, :-1], first)
        if (first != second).any():
            credited = (credited + by_source(terms[:, :-1], second)) / 2
        return credited, float(terms[0, -1]) if len(terms) else 0.0

    def sparse_columns(self) -> Array:
        return split_keys(self.keys)[2]

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        encoding, nodes = inputs.encoding, self.forest.nodes
        if not len(nodes.splits):
            return inputs.graph.zero() + (self.forest.offset + nodes.values.sum())
        used, place = np.unique(nodes.splits["column"], return_inverse=True)
        numbers = len(encoding.centre)
        blocks = [inputs.numbers[used[used < numbers]]] if used[0] < numbers else []
        codes_from = numbers + len(self.derived)
        blocks += [
            self.derived[j - numbers].to_graph(inputs) for j in used.tolist() if numbers <= j < codes_from
        ]
        blocks += [inputs.code(j - codes_from) for j in used.tolist() if codes_from <= j < self.dense]
        statistics = [block for table in self.tables for block in table.to_graph(inputs)]
        blocks += [statistics[column - self.dense] for column in used[used >= self.dense]]
        # An engine may read a centre one bit off, unless it is whole.
        slack = 4 * np.spacing(np.abs(encoding.centre)) * encoding.unit * (encoding.centre % 1 != 0)
        splits, codes = nodes.splits, nodes.codes.astype(int).tolist()
        slack = np.append(slack, 0).take(splits["column"], mode="clip")
        linked = Splits(
            nodes.roots.tolist(),
            place.tolist(),
            _in_doubles(splits["threshold"], slack).tolist(),
            splits["missing_moves"].astype(bool).tolist(),
            [codes[start : start + count] for start, count in splits[["codes", "code_count"]].tolist()],
            splits["next"][:, 0].tolist(),
            splits["next"][:, 1].tolist(),
            nodes.values.tolist(),
        )
        return inputs.graph.forest(joined(blocks), linked) + self.forest.offset

    def describe(self) -> str:
        held = ", which hold statistics for each value of some columns" if self.tables else ""
        derived = f", with {len(self.derived)} derived features" if self.derived else ""
        return f"{len(self.forest):,} {'deep ' * self.forest.is_deep}trees{derived}{held}"

    def to_state(self) -> State:
        return {name: part for name, part in super().to_state().items() if name != "dense"}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "TreeScorer":
        keys = saved_keys(state["keys"], encoding)
        if (split_keys(keys)[0] != SPARSE).any():
            raise ValueError("trees refer to a column that is not sparse")
        derived = [Derived.from_state(feature, encoding) for feature in state.get("derived", ())]
        dense = len(encoding.centre) + len(derived) + len(encoding.code_sources)
        tables = [ValueTable.from_state(table, encoding) for table in state.get("tables", ())]
        width = dense + len(STATISTICS) * len(tables) + len(keys)
        return cls(dense, keys, Forest.from_state(state["forest"], width), tables, derived)


def _in_doubles(thresholds: Array, slack: Array) -> Array:
    """What a double must exceed, to exceed each threshold once it is rounded to float32.

    That is the middle between the threshold and the next float32. The middle itself rounds to the even one.
    """
    low = thresholds.clip(-1e38, 1e38)
    middle = (low.astype(float) + np.nextafter(low, np.float32(np.inf))) / 2
    middle *= 1 + _NUDGE * np.sign(middle) * np.where(low.view(np.uint32) % 2, -1, 1)
    return np.copysign(np.maximum(np.abs(middle), slack), middle)
