"""Boosting trees that grow at their best leaf, as LightGBM's do (Ke and others 2017), on one thread.

The settings have LightGBM's names, so that tests can give both the same ones.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.bins import MISSING
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.histograms import (
    BinnedColumns,
    BinnedTree,
    SlotLists,
    histogram,
    pack,
    select_lists,
    unpacked,
)
from metricfit._learners.trees.lightgbm import TreeRows, log_odds
from metricfit._learners.trees.splitting import Rules, best_split
from metricfit._objectives.boosting import Derivatives, through
from metricfit._sampling import mixed_one
from metricfit._types import Array

DEFAULTS = {
    "max_bin": 255,
    "min_data_in_bin": 3,
    "min_data_in_leaf": 20,
    "min_sum_hessian_in_leaf": 1e-3,
    "lambda_l1": 0.0,
    "lambda_l2": 0.0,
    "cat_l2": 10.0,
    "cat_smooth": 10.0,
    "min_data_per_group": 100,
    "max_cat_to_onehot": 4,
    "bagging_fraction": 1.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 1.0,
    "extra_trees": False,
}
_LEAF = np.dtype(
    [(name, np.int64) for name in ("first", "end", "total", "home", "column")]
    + [(name, np.float64) for name in ("rows", "gain", "ridge")]
)
_BLOCK_ROWS = 4096
_MOST_LOG_ODDS = np.float32(40)


@kernel(inner=True)
def _uniform(row: int, seed: int) -> np.float32:
    bits = np.uint32(np.uint32(row) * np.uint32(0x9E3779B9) + np.uint32(seed))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(16)) * np.uint32(0x7FEB352D))
    bits = np.uint32(np.uint32(bits ^ bits >> np.uint32(15)) * np.uint32(0x846CA68B))
    return np.float32(np.int32(bits >> np.uint32(8))) * np.float32(2.0**-24)


@kernel(reorder=True)
def draw_rows(
    gradient: Array, hessian: Array, per_weight: Array, sampling_threshold: float, share: float, seed: int
) -> tuple[Array, Array, Array, Array]:
    """Draw one tree's rows by the size of their gradients, so that easy rows cost little.

    Return the rows, one over the chance of each, and their gradients and Hessians times that.

    This is minimal variance sampling (Ibragimov and Gusev 2019). A row is sure of its place if its size is
    `sampling_threshold` times the typical one, and else has less chance. Sizes are per unit of weight, or one
    heavy row would crowd out the rest. A `share` of those rows is then kept.
    """
    total = squares = np.float32(1e-30)
    for i in range(len(gradient)):
        size = max(abs(gradient[i]), hessian[i]) * per_weight[i]
        total, squares = total + size, squares + size * size
    sure, kept = np.float32(sampling_threshold * squares / total + 1e-30), np.empty(len(gradient), np.uint8)
    for i in range(len(gradient)):
        size = max(abs(gradient[i]), hessian[i]) * per_weight[i]
        kept[i] = _uniform(i, seed) * sure < min(size, sure) * np.float32(share)
    rows, count = np.empty(len(gradient), np.uint32), np.uint64(0)
    for i in range(len(gradient)):
        rows[count] = i
        count += kept[i]
    inverse_chance = np.empty(count, np.float32)
    gradients, hessians = np.empty(count, np.float32), np.empty(count, np.float32)
    for at in range(count):
        gradients[at], hessians[at], inverse_chance[at] = (
            gradient[rows[at]],
            hessian[rows[at]],
            per_weight[rows[at]],
        )
    for at in range(count):
        size = max(abs(gradients[at]), hessians[at]) * inverse_chance[at]
        inverse_chance[at] = max(sure / size, np.float32(1))
        gradients[at] *= inverse_chance[at]
        hessians[at] *= inverse_chance[at]
    return rows[:count], inverse_chance, gradients, hessians


@kernel
def _log_loss(odds: Array, y: Array, weight: Array, gradient: Array, hessian: Array) -> None:
    one = np.float32(1)
    for i in range(len(odds)):
        against = one / (one + odds[i])
        gradient[i] = weight[i] * (-against if y[i] else odds[i] * against)
        hessian[i] = weight[i] * odds[i] * against * against


@kernel
def find_leaves(
    bins: Array, layouts: Array, column: Array, moves: Array, question: Array, source: Array
) -> tuple[Array, Array]:
    """Each row's leaf, and each leaf's count of rows. As in `scoring`, a split moves a block at once."""
    leaf, stays = np.zeros(bins.shape[1], np.uint8), np.empty((len(column), MISSING + 1), np.uint8)
    sizes, answers = np.zeros(len(column), np.int64), np.empty(_BLOCK_ROWS, np.uint8)
    for q in range(len(column)):
        for bin_ in range(layouts[column[q]].bins):
            stays[q, sizes[q]] = bin_
            sizes[q] += 1 - moves[q, bin_]
    for first in range(0, len(leaf), _BLOCK_ROWS):
        block, asked = leaf[first : first + _BLOCK_ROWS], -1
        for i, q in enumerate(question):
            if q != asked:
                cells, asked = bins[column[q], first : first + _BLOCK_ROWS], q
                if layouts[column[q]].categorical:
                    for r in range(len(block)):
                        answers[r] = 1
                    for bin_ in stays[q, : sizes[q]]:
                        for r in range(len(block)):
                            answers[r] &= cells[r] != bin_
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
    inverse_chance: Array
    packed: Array
    gradient_unit: float
    hessian_unit: float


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
        self._sampling_threshold = float(settings.get("sampling_threshold", 0))
        self._offset = log_odds(rows.y, rows.weight, rows.flips) if rows.start is None else 0.0
        self.scores = np.full(count, self._offset if rows.start is None else rows.start, np.float32)
        self.odds, self.gradient, self.hessian = np.empty((3, count), np.float32)
        self._seeds = random.Random(settings["seed"])
        self._grown: list[BinnedTree] = []

    @abstractmethod
    def tree(self) -> BinnedTree:
        """Grow the next tree, and add it to `scores`."""

    def draw(self, share: float) -> PackedRows:
        rows, inverse_chance, *slopes = draw_rows(
            self.gradient, self.hessian, self._per_weight, self._sampling_threshold, float(share), self.seed()
        )
        packed = np.empty(len(rows), np.int64)
        return PackedRows(rows, inverse_chance, packed, *pack(slopes[0], slopes[1], packed))

    def seed(self) -> int:
        return self._seeds.getrandbits(63)

    def boost(self) -> None:
        if not len(self.columns.layouts):
            return
        if self._objective:
            self.gradient[:], self.hessian[:] = self._objective(self.scores.astype(float), *self._given)
        else:
            np.exp(np.minimum(self.scores, _MOST_LOG_ODDS, out=self.odds), out=self.odds)
            _log_loss(self.odds, self.y, self.weight, self.gradient, self.hessian)
        if len((tree := self.tree()).source):
            self._grown.append(tree)

    def pop_forest(self) -> Forest:
        forest, self._grown, self._offset = Forest(self.columns.trees(self._grown), self._offset), [], 0.0
        return forest


@kernel(inner=True)
def _partition(order: Array, rows: Array, bins: Array, moves: Array, spare: Array) -> int:
    """Put those of the drawn `rows` that move last in `order`. Return how many stay."""
    stay = moved = np.uint64(0)
    for i in range(len(order)):
        place = order[i]
        order[stay] = spare[moved] = place
        move = np.uint64(moves[bins[rows[place]]])
        stay, moved = stay + np.uint64(1) - move, moved + move
    for at in range(moved):
        order[stay + at] = spare[at]
    return np.int64(stay)  # type: ignore[return-value]


@kernel
def _grow(
    bins: Array,
    lists: SlotLists,
    rows: Array,
    places: Array,
    packed: Array,
    inverse_chance: Array,
    rules: Rules,
    seed: int,
    sums: Array,
    leaves: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """A tree of up to `len(leaves)` leaves: its splits, and each leaf's Newton step. `sums` is scratch."""
    most, order, spare = len(leaves), np.empty_like(rows), np.empty_like(rows)
    for i in range(len(order)):
        order[i] = i
    gains, picked = np.empty(sums.shape[1], np.float32), np.empty(len(lists.layouts) + MISSING, np.int64)
    offers, moves = np.empty((most, MISSING + 1), np.uint8), np.empty((most, MISSING + 1), np.uint8)
    column, source, gain = np.empty(most, np.int32), np.empty(most, np.uint8), np.empty(most, np.float32)
    root = leaves[0]
    root.first, root.end, root.home, root.ridge = 0, len(order), 0, rules.ridge
    root.total, root.rows = histogram(lists, order, places, packed, inverse_chance, sums[0])
    count, best = 1, 0
    while count < most:
        for side in range(min(count, 2)):
            at = count - 1 if side else best
            leaf, leaf_seed = leaves[at], mixed_one(seed, 2 * count + side)
            leaf.gain = 0.0
            if leaf.rows >= 2 * rules.fewest_rows - 1:
                leaf.column, leaf.gain = best_split(
                    sums[leaf.home], lists, leaf.total, leaf.rows, rules, leaf_seed, offers[at], gains, picked
                )
        for at in range(count):
            best = at if leaves[at].gain > leaves[best].gain else best
        old, new = leaves[best], leaves[count]
        if old.gain <= 0:
            break
        line = lists.layouts[old.column].line
        column[count - 1], source[count - 1], gain[count - 1] = line, best, old.gain
        for bin_ in range(MISSING + 1):
            moves[count - 1, bin_] = offers[best, bin_]
        new.first = old.first + _partition(order[old.first : old.end], rows, bins[line], offers[best], spare)
        new.end, old.end = old.end, new.first
        new.ridge = old.ridge = rules.ridge + rules.set_ridge * (old.column >= lists.plain)
        # The smaller side is added up, and the larger is what remains of its parent.
        small, large = (old, new) if old.end - old.first < new.end - new.first else (new, old)
        total, stood_for, home, less = old.total, old.rows, old.home, sums[count]
        small.total, small.rows = histogram(
            lists, order[small.first : small.end], places, packed, inverse_chance, less
        )
        small.home, large.home = count, home
        large.total, large.rows, rest = total - small.total, stood_for - small.rows, sums[home]
        for k in range(len(rest)):
            rest[k] -= less[k]
        count += 1
    steps = np.empty(count)
    for at in range(count):
        gradient, hessian = unpacked(leaves[at].total)
        steps[at] = -np.sign(gradient) * max(abs(gradient) - rules.lasso, 0.0) / (hessian + leaves[at].ridge)
    return column[: count - 1], moves[: count - 1], source[: count - 1], gain[: count - 1], steps


def binned(rows: TreeRows, settings: Mapping[str, Any]) -> BinnedColumns:
    most, fewest = ({**DEFAULTS, **settings}[name] for name in ("max_bin", "min_data_in_bin"))
    return BinnedColumns.of(rows.X, rows.categorical, numbers=(most, fewest), categories=(MISSING, fewest))


class LeafwiseBooster(BinnedBooster):
    def __init__(
        self,
        settings: Mapping[str, Any],
        rows: TreeRows,
        columns: BinnedColumns,
        objective: Derivatives | None,
    ) -> None:
        super().__init__(settings, rows, columns, objective)
        self._settings: dict[str, Any] = {**DEFAULTS, **settings}
        self._lists = SlotLists.of(columns, self._settings["max_cat_to_onehot"])
        every = len(columns.layouts)
        self._drawn_columns = max(round(self._settings["feature_fraction"] * every), min(every, 2))
        self._room = np.empty(len(self._lists.slots) + 8, self._lists.slots.dtype)
        self._pool, self._in_order = np.empty(0, np.int64), np.arange(len(rows.y), dtype=np.uint32)
        self.set_step(settings["num_leaves"], settings["learning_rate"])

    def set_step(self, leaves: int, rate: float) -> None:
        self._leaves, self._rate = np.zeros(leaves, _LEAF), rate

    def tree(self) -> BinnedTree:
        settings, lists = self._settings, self._lists
        rows, inverse_chance, packed, gradient_unit, hessian_unit = self.draw(settings["bagging_fraction"])
        places = rows
        if self._drawn_columns < len(lists.layouts):
            chosen = np.sort(self.rng.permutation(len(lists.layouts))[: self._drawn_columns])
            lists, places = select_lists(lists, chosen, places, self._room), self._in_order
        rules = Rules(
            fewest_rows=float(settings["min_data_in_leaf"]),
            least_hessian=settings["min_sum_hessian_in_leaf"] / hessian_unit,
            lasso=settings["lambda_l1"] / gradient_unit,
            ridge=max(settings["lambda_l2"] / hessian_unit, 1e-3),
            set_ridge=settings["cat_l2"] / hessian_unit,
            set_smoothing=settings["cat_smooth"] / hessian_unit,
            set_member_rows=float(settings["cat_smooth"]),
            set_step_rows=float(settings["min_data_per_group"]),
            column_share=float(settings["feature_fraction_bynode"]),
            randomised=float(settings["extra_trees"]),
        )
        shape = len(self._leaves), len(lists.owner) - len(lists.layouts)
        if len(self._pool) < shape[0] * shape[1]:
            self._pool = np.empty(shape[0] * shape[1], np.int64)
        sums, bins = self._pool[: shape[0] * shape[1]].reshape(shape), self.columns.bins
        column, moves, source, gain, steps = _grow(
            bins, lists, rows, places, packed, inverse_chance, rules, self.seed(), sums, self._leaves
        )
        question = np.arange(len(column))
        leaf, counts = find_leaves(bins, self.columns.layouts, column, moves, question, source)
        values = steps * (self._rate * gradient_unit / hessian_unit)
        if len(source):
            add_values(leaf, values, self.scores)
        return BinnedTree(
            column, moves, question, source, gain * (gradient_unit**2 / hessian_unit), values, counts
        )
