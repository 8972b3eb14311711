"""What our own boosters share: the rows' scores, their gradients, and the trees so far."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._objectives.boosting import Derivatives, through
from metricfit._trees.bins import MISSING
from metricfit._trees.booster import TreeRows, log_odds
from metricfit._trees.columns import BinnedColumns, BinnedTree
from metricfit._trees.forest import Forest
from metricfit._trees.histograms import pack
from metricfit._trees.row_draw import draw_rows
from metricfit._types import Array

_BLOCK_ROWS = 4096
_MOST_LOG_ODDS = np.float32(40)


@kernel
def _log_loss(odds: Array, y: Array, weight: Array, gradient: Array, hessian: Array) -> None:
    one = np.float32(1)
    for i in range(len(odds)):
        against = one / (one + odds[i])
        gradient[i] = weight[i] * (-against if y[i] else odds[i] * against)
        hessian[i] = weight[i] * odds[i] * against * against


@kernel
def find_leaves(
    bins: Array, shapes: Array, column: Array, moves: Array, question: Array, source: Array
) -> tuple[Array, Array]:
    """Each row's leaf, and each leaf's count of rows. As in `scoring`, a split moves a block at once."""
    leaf, stays = np.zeros(bins.shape[1], np.uint8), np.empty((len(column), MISSING + 1), np.uint8)
    sizes, answers = np.zeros(len(column), np.int64), np.empty(_BLOCK_ROWS, np.uint8)
    for q in range(len(column)):
        for own in range(shapes[column[q]].bins):
            stays[q, sizes[q]] = own
            sizes[q] += 1 - moves[q, own]
    for first in range(0, len(leaf), _BLOCK_ROWS):
        block, asked = leaf[first : first + _BLOCK_ROWS], -1
        for i, q in enumerate(question):
            if q != asked:
                cells, asked = bins[column[q], first : first + _BLOCK_ROWS], q
                if shapes[column[q]].coded:
                    for r in range(len(block)):
                        answers[r] = 1
                    for own in stays[q, : sizes[q]]:
                        for r in range(len(block)):
                            answers[r] &= cells[r] != own
                else:  # Adding 1 takes the missing bin round to 0.
                    shift = np.uint8(1 - moves[q, MISSING])
                    last = np.uint8(sizes[q] - 1 + shift)
                    for r in range(len(block)):
                        answers[r] = np.uint8(cells[r] + shift) > last
            old, new = source[i], np.uint8(i + 1)
            for r in range(len(block)):
                block[r] = max(block[r], np.uint8(new * ((block[r] == old) & (answers[r] != 0))))
    counts = np.zeros((4, len(source) + 1), np.int32)  # Four, so that a run of one leaf does not stall.
    for r in range(len(leaf)):
        counts[r & 3, leaf[r]] += 1
    for k in range(len(source) + 1):
        counts[0, k] += counts[1, k] + counts[2, k] + counts[3, k]
    return leaf, counts[0]


@kernel
def add_values(leaf: Array, values: Array, scores: Array) -> None:
    for r in range(len(leaf)):
        scores[r] += np.float32(values[leaf[r]])


class PackedRows(NamedTuple):
    """One tree's rows, with their gradients and Hessians packed in these units."""

    rows: Array
    stands_for: Array
    packed: Array
    pull_unit: float
    mass_unit: float


class BinnedBooster(ABC):
    """A `Booster`, by default with log loss."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        rows: TreeRows,
        columns: BinnedColumns,
        objective: Derivatives | None,
    ) -> None:
        self.columns, self.rng, count = columns, np.random.default_rng(settings["seed"]), len(rows.y)
        self._objective = through(rows.flips, objective) if rows.flips else objective
        self._given = rows.y, np.ones(count) if rows.weight is None else rows.weight
        self.y, self.weight = np.array(rows.y, bool), self._given[1].astype(np.float32)
        self._per_weight = np.float32(1) / np.maximum(self.weight, np.float32(1e-20))
        self._thrift = float(settings.get("thrift", 0))
        self._offset = log_odds(rows.y, rows.weight, rows.flips) if rows.start is None else 0.0
        self.scores = np.full(count, self._offset if rows.start is None else rows.start, np.float32)
        self.odds, self.gradient, self.hessian = np.empty((3, count), np.float32)
        self._seeds = random.Random(settings["seed"])
        self._grown: list[BinnedTree] = []

    @abstractmethod
    def tree(self) -> BinnedTree:
        """Grow the next tree, and add it to `scores`."""

    def draw(self, share: float) -> PackedRows:
        rows, stands_for, *slopes = draw_rows(
            self.gradient, self.hessian, self._per_weight, self._thrift, float(share), self.seed()
        )
        packed = np.empty(len(rows), np.int64)
        return PackedRows(rows, stands_for, packed, *pack(slopes[0], slopes[1], packed))

    def seed(self) -> int:
        return self._seeds.getrandbits(63)

    def boost(self) -> None:
        if not len(self.columns.shapes):
            return
        if self._objective:
            self.gradient[:], self.hessian[:] = self._objective(self.scores.astype(float), *self._given)
        else:
            np.exp(np.minimum(self.scores, _MOST_LOG_ODDS, out=self.odds), out=self.odds)
            _log_loss(self.odds, self.y, self.weight, self.gradient, self.hessian)
        if len((tree := self.tree()).source):
            self._grown.append(tree)

    def hand_over(self) -> Forest:
        forest, self._grown, self._offset = Forest(self.columns.trees(self._grown), self._offset), [], 0.0
        return forest
