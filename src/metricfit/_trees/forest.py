"""A sum of trees, held as arrays and scored without LightGBM."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from metricfit._saved import saved_number
from metricfit._threads import in_order
from metricfit._trees import scoring, shapley
from metricfit._trees.layout import NO_TREES, Trees, checked_trees, starts_of
from metricfit._trees.walk import Nodes, walk
from metricfit._types import Array, Matrix, State


class Forest:
    """`offset` plus the sum of `trees`.

    Rows are dense or CSR, and are read as float32. NaN is missing. A categorical column holds whole
    codes from 0; any other value in it counts as a category that training never saw.
    """

    def __init__(self, trees: Trees = NO_TREES, offset: float = 0.0) -> None:
        self.trees = trees
        self.offset = float(offset)

    def __len__(self) -> int:
        return len(self.trees.sizes)

    @classmethod
    def weighted_sum(cls, forests: Sequence["Forest"], weights: Any, offset: float = 0.0) -> "Forest":
        """One forest that scores `offset` plus the weighted sum of the scores of `forests`."""
        parts = [NO_TREES]
        for forest, weight in zip(forests, map(float, weights), strict=True):
            if weight:
                trees = forest.trees
                parts.append(trees._replace(values=trees.values * weight, gain=trees.gain * abs(weight)))
                offset += forest.offset * weight
        return cls(Trees(*map(np.concatenate, zip(*parts))), offset)

    @classmethod
    def total(cls, forests: Sequence["Forest"]) -> "Forest":
        return cls.weighted_sum(forests, np.ones(len(forests)))

    def after(self, count: int) -> "Forest":
        """The trees after the first `count`, without the offset."""
        trees = self.trees
        splits = int(trees.sizes[:count].sum(dtype=np.int64))
        starts = {"sizes": count, "codes": int(trees.code_counts[:splits].sum())}
        starts |= dict.fromkeys(("values", "counts"), splits + count)
        return Forest(Trees(*(array[starts.get(name, splits) :] for name, array in trees._asdict().items())))

    def on_bins(self, levels: Array) -> Callable[[Array, Array], Array]:
        """What scores rows from their bins and their category codes, without the offset.

        `levels[j, b]` is the value that bin b of column j stands for. The codes are the later columns.
        """
        trees, planes, (used, _) = self.trees, self._planes, self._columns
        binned = used[used < len(levels)]
        tables = np.empty((len(planes.column), levels.shape[1]), np.uint8)
        scoring.fill_planes(levels[binned], *planes[:4], tables, np.empty(levels.shape[1], np.int32))
        code_column = np.maximum(trees.column - len(levels), 0).astype(np.uint32)
        splits = (
            trees.sizes,
            trees.source,
            planes.plane,
            planes.rank,
            code_column,
            *self._codes,
            trees.values,
        )

        def score(bins: Array, codes: Array) -> Array:
            scores = np.zeros(len(bins))
            scoring.add_binned(bins, codes, binned[planes.column], tables, *splits, scores)
            return scores

        return score

    def score(self, X: Matrix) -> Array:
        """The raw score of each row."""
        trees, planes, (_, column), codes = self.trees, self._planes, self._columns, self._codes
        scores = np.full(X.shape[0], self.offset)

        def work(block: Array, rows: slice) -> None:
            n = block.shape[1]
            ranks = np.empty((len(planes.column) + 1, n), np.uint8)
            scoring.fill_planes(block, *planes[:4], ranks, np.empty(n, np.int32))
            splits = (trees.sizes, trees.source, planes.plane, planes.rank, column, *codes)
            scoring.add_trees(block, ranks, *splits, trees.values, np.empty(n, np.uint8), scores[rows])

        self._each_block(X, scoring.BLOCK_ROWS, work)
        return scores

    def score_few(self, X: Array) -> Array:
        """The very same scores, for a few dense float32 rows that have every column."""
        walk(X, *self.nodes, self.offset, scores := np.empty(len(X)))
        return scores

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes.of(self.trees)

    def contributions(self, X: Matrix) -> Array:
        """Each column's Shapley contribution, then the base: shape (n, d + 1). A row sums to its score."""
        trees, (used, column) = self.trees, self._columns
        splits = (trees.sizes, trees.source, column, trees.threshold, trees.missing_moves, *self._codes)
        fixed = (*splits, trees.values, trees.counts, shapley.quadrature())
        result = np.zeros((X.shape[0], X.shape[1] + 1))
        result[:, -1] = self._base

        def work(block: Array, rows: slice) -> None:
            scratch = shapley.scratch(int(trees.sizes.max()), *block.shape)
            shapley.add_contributions(block, *fixed, *scratch)
            result[rows, used] = scratch[-1][:, : block.shape[1]].T

        self._each_block(X, shapley.BLOCK_ROWS, work)
        return result

    def to_state(self) -> State:
        return {"offset": self.offset, **self.trees._asdict()}

    @classmethod
    def from_state(cls, state: State, n_columns: int) -> "Forest":
        if not isinstance(state, dict):
            raise ValueError("the trees are missing")
        return cls(checked_trees(state, n_columns), saved_number(state.get("offset")))

    def _each_block(self, X: Matrix, size: int, work: Callable[[Array, slice], None]) -> None:
        """Call `work` with the used columns of each block of rows, as float32 shaped (columns, rows)."""
        used, _ = self._columns
        if not len(self):
            return
        if len(used) and used[-1] >= X.shape[1]:
            raise ValueError(f"the trees read column {used[-1]}, but the rows have {X.shape[1]} columns")
        dense = isinstance(X, np.ndarray)
        if not dense:
            X = X[:, used]

        def one(start: int) -> None:
            rows = slice(start, start + size)
            block = X[rows].T[used] if dense else X[rows].T.toarray(order="C")
            work(np.ascontiguousarray(block, np.float32), rows)

        for _ in in_order(one, range(0, X.shape[0], size), ahead=8):
            pass

    @cached_property
    def _columns(self) -> tuple[Array, Array]:
        """The columns that some split reads, and each split's position among them."""
        used, position = np.unique(self.trees.column, return_inverse=True)
        return used, position.astype(np.uint32)

    @cached_property
    def _codes(self) -> tuple[Array, Array]:
        """Where each split's categories begin, and the categories as they stand in a row."""
        return starts_of(self.trees.code_counts).astype(np.uint32), self.trees.codes.astype(np.float32)

    @cached_property
    def _planes(self) -> scoring.Planes:
        trees = self.trees
        return scoring.plan_planes(
            self._columns[1], trees.threshold, trees.missing_moves, trees.code_counts == 0
        )

    @cached_property
    def _base(self) -> float:
        """The mean score of the training rows."""
        trees = self.trees
        tree = np.repeat(np.arange(len(self)), trees.sizes.astype(int) + 1)
        return self.offset + float(trees.values @ (trees.counts / np.bincount(tree, trees.counts)[tree]))
