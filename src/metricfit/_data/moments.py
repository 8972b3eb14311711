"""Class moments per fold, over a basis that gains a column for each new category."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np

from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._features.basis import Basis
from metricfit._features.design import CATEGORY, DENSE_LIMIT, MISSING, count_keys, recoded_keys, split_keys
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask, Rows
from metricfit._runtime import check_time
from metricfit._solvers.moments import ClassMoments, add_sparse_rows, fold_moments
from metricfit._types import Array, State

# Training from moments holds two sets of them: 8 bytes a cell, for each class and fold.
_BYTES_PER_CELL = 2 * 8 * 2 * FOLDS
_WIDEST = 2_400
# Past this width, the working copies of all folds' moments at once would outweigh the rows.
_WIDE = 512
# With this many keys for each that a row has, it is quicker to multiply only those that it has.
_KEYS_PER_VALUE, _SPARSE_ROWS = 16, 2**16


def moments_fit(basis: Basis, memory: int) -> bool:
    """Whether the exact solver can afford moments of this basis. Otherwise it iterates on the sample."""
    room = min(math.isqrt(memory // _BYTES_PER_CELL), _WIDEST)
    return basis.design.dense and basis.width <= max(room, DENSE_LIMIT)


class FoldMoments:
    """What the exact AUC solution needs from every row, for any choice of training folds.

    With `room`, the design grows to that many columns, and past them the moments are given up and
    `folds` is empty. Without, the basis is fixed.
    """

    def __init__(self, basis: Basis, room: int | None = None) -> None:
        self.basis, self.room = basis, room
        fits = room is None or basis.width <= room
        self.folds = [ClassMoments(basis.width) for _ in range(FOLDS if fits else 0)]

    def update(self, new: LabelledRows) -> None:
        if self.room is not None and self.folds:
            self._widen(count_keys(new.rows)[0])
        if not self.folds:
            return
        if self._mostly_zeros(new.rows):
            self._update_sparsely(new)
        elif self.basis.width > _WIDE:
            self._update_by_fold(new)
        else:
            for block in new.blocks(self.basis.block_rows()):
                self._add(
                    fold_moments(self.basis.matrix(block.rows), block.y, block.weight, block.fold, FOLDS)
                )

    def _mostly_zeros(self, rows: Rows) -> bool:
        stored = rows.codes.shape[1] + (0 if rows.sparse is None else rows.sparse.nnz / max(len(rows), 1))
        return self.basis.landmarks is None and len(self.basis.design.keys) > _KEYS_PER_VALUE * (1 + stored)

    def _update_sparsely(self, new: LabelledRows) -> None:
        design = self.basis.design
        dense = replace(self.basis, design=replace(design, keys=design.keys[:0]))
        for block in new.blocks(min(dense.block_rows(), _SPARSE_ROWS)):
            check_time()
            parts = dense.matrix(block.rows), design.keyed(block.rows)
            add_sparse_rows(self.folds, *parts, design.n_numbers, block.y, block.weight, block.fold)

    def _update_by_fold(self, new: LabelledRows) -> None:
        # Wide blocks are long too, or adding up their moments would cost more than the product.
        size = max(self.basis.block_rows(), 2 * self.basis.width)
        for k, fold in enumerate(self.folds):
            inside = np.flatnonzero(new.fold == k)
            for start in range(0, len(inside), size):
                check_time()
                block = new[inside[start : start + size]]
                fold.update(self.basis.matrix(block.rows), block.y, block.weight)

    def merge(self, other: "FoldMoments", tables: list[Array] | None = None) -> None:
        """Add another's rows. `tables` turn its category codes into ours."""
        theirs = recoded_keys(other.basis.design.keys, tables or [])
        if not other.folds or len(np.unique(theirs)) < len(theirs):
            self.folds = []
        self._widen(theirs)
        if self.folds:
            self._add(other.folds if self.room is None else self._moved(other.folds, theirs))

    def masked(self, mask: ColumnMask) -> "FoldMoments":
        """The moments that the rows would have without some columns."""
        if not mask:
            return self
        design, moments = self.basis.design, deepcopy(self)
        kinds, columns, levels = split_keys(design.keys)
        keyed = np.select(
            [kinds == CATEGORY, kinds == MISSING],
            [np.isin(columns, mask.codes), np.isin(columns, mask.numbers)],
            mask.hides(levels),
        )
        dropped = np.concatenate([np.array(mask.numbers, int), design.n_numbers + np.flatnonzero(keyed)])
        for fold in moments.folds:
            fold.zero(dropped)
        return moments

    def _add(self, parts: list[ClassMoments]) -> None:
        check_time()
        for fold, part in zip(self.folds, parts):
            fold.merge(part)

    def _widen(self, keys: Array) -> None:
        design = self.basis.design
        keys = np.union1d(design.keys, keys)
        if self.room is None or not self.folds or len(keys) == len(design.keys):
            return
        self.basis = Basis(replace(design, keys=keys))
        self.folds = self._moved(self.folds, design.keys) if self.basis.width <= self.room else []

    def _moved(self, folds: list[ClassMoments], keys: Array) -> list[ClassMoments]:
        """Moments whose columns have these keys, laid out as ours are."""
        design = self.basis.design
        places = np.r_[: design.n_numbers, design.n_numbers + np.searchsorted(design.keys, keys)]
        return [fold.reindexed(places, design.width) for fold in folds]

    def to_state(self) -> State:
        return {
            "basis": self.basis.to_state(),
            "room": self.room,
            "folds": [f.to_state() for f in self.folds],
        }

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "FoldMoments":
        moments = cls(Basis.from_state(state["basis"], encoding), room=-1)
        moments.room, moments.folds = state["room"], [ClassMoments.from_state(f) for f in state["folds"]]
        return moments
