"""Fitted trees, as a part of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

import metricfit._sparse as sp
from metricfit._features.design import SPARSE, key_sources, saved_keys, split_keys
from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.rows import Rows, select_columns
from metricfit._features.statistics import STATISTICS, ValueTable
from metricfit._model.scorers import FEW_ROWS, Scorer, by_source
from metricfit._model.shapley import Background
from metricfit._model.tree_inputs import TreeInputs
from metricfit._trees.forest import Forest
from metricfit._types import Array, Matrix, State


def tree_matrix(rows: Rows, keys: Array, statistics: Sequence[Array] = ()) -> Matrix:
    """What trees split on: numbers, category codes, their statistics, then the sparse columns of `keys`."""
    blocks = [rows.numbers, rows.codes, *statistics]
    dense = np.hstack(blocks, dtype=np.float32) if rows.codes.shape[1] or statistics else rows.numbers
    if not len(keys):
        return dense
    block = select_columns(rows.sparse, split_keys(keys)[2])
    block.data = block.data.clip(-LARGEST, LARGEST)
    return sp.hstack([sp.csr_matrix(dense), block], format="csr", dtype=np.float32)


@dataclass
class TreeScorer(Scorer):
    kind: ClassVar[str] = "trees"
    dense: int  # How many of the forest's columns are numbers and codes.
    keys: Array  # Of the sparse columns, which come last.
    forest: Forest
    tables: Sequence[ValueTable] = ()  # Their statistics come between.

    @classmethod
    def joined(cls, parts: Sequence["TreeScorer"]) -> "TreeScorer":
        """The sum of the parts as one forest, on only the tables and sparse columns that it splits."""
        dense, every, each = parts[0].dense, max((part.tables for part in parts), key=len), len(STATISTICS)
        forest = Forest.total([part.forest for part in parts])
        sparse = [part.forest.trees.column - dense - each * len(part.tables) for part in parts]
        split_on = np.concatenate([part.keys[own[own >= 0]] for part, own in zip(parts, sparse)])
        column, is_sparse, keys = forest.trees.column, np.concatenate(sparse) >= 0, np.unique(split_on)
        table, statistic = np.divmod(column[counted := (column >= dense) & ~is_sparse] - dense, each)
        used, place = np.unique(table, return_inverse=True)
        column[counted] = dense + each * place + statistic
        column[is_sparse] = dense + each * len(used) + np.searchsorted(keys, split_on)
        return cls(dense, keys, forest, [every[at] for at in used])

    @cached_property
    def _inputs(self) -> TreeInputs:
        return TreeInputs.of(self.tables, self.keys)

    def matrix(self, rows: Rows) -> Matrix:
        return tree_matrix(rows, self.keys, [table.lookup(rows) for table in self.tables])

    def score(self, rows: Rows) -> Array:
        if len(rows) <= FEW_ROWS:
            return self.forest.score_few(self._inputs.matrix(rows))
        return np.concatenate([self.forest.score(self.matrix(block)) for block in rows.blocks(2**17)])

    def scaled(self, factor: float, shift: float = 0.0) -> "TreeScorer":
        return replace(self, forest=Forest.weighted_sum([self.forest], [factor], shift))

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """The statistics of a pair are credited half to each of its columns."""
        terms = self.forest.contributions(self.matrix(rows))
        counted = encoding.value_sources
        first, second = (
            np.concatenate(
                [
                    encoding.number_players,
                    encoding.code_sources,
                    np.repeat([counted[table.columns[member]] for table in self.tables], len(STATISTICS)),
                    key_sources(self.keys, encoding),
                ]
            ).astype(np.int64)
            for member in (0, -1)
        )
        found = by_source(terms[:, :-1], first)
        found = found if (first == second).all() else (found + by_source(terms[:, :-1], second)) / 2
        return found, float(terms[0, -1]) if len(terms) else 0.0

    def describe(self) -> str:
        return (
            f"{len(self.forest):,} trees"
            + ", which hold statistics for each value of some columns" * bool(self.tables)
        )

    def to_state(self) -> State:
        return {
            "keys": self.keys,
            "forest": self.forest.to_state(),
            "tables": [t.to_state() for t in self.tables],
        }

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "TreeScorer":
        keys = saved_keys(state["keys"], encoding)
        if (split_keys(keys)[0] != SPARSE).any():
            raise ValueError("trees refer to a column that is not sparse")
        dense = len(encoding.centre) + len(encoding.code_sources)
        tables = [ValueTable.from_state(table, encoding) for table in state.get("tables", ())]
        width = dense + len(STATISTICS) * len(tables) + len(keys)
        return cls(dense, keys, Forest.from_state(state["forest"], width), tables)
