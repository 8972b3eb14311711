"""Boosting on one thread, with trees that grow at their best leaf as LightGBM's do (Ke and others 2017).

The settings have LightGBM's names, so that tests can give both the same ones.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.bins import (
    BinnedColumns,
    BinnedTree,
    Cells,
    column_bins,
    select_lists,
    slot_lists,
)
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.splitting import (
    LEAF,
    MISSING,
    Rules,
    SlotLists,
    best_split,
    histogram,
    newton_step,
    partition,
    set_bounds,
    take_histogram,
)
from metricfit._objectives.boosting import Derivatives, Flips, with_flips
from metricfit._sampling import mixed_one
from metricfit._types import Array, Matrix

DEFAULTS: dict[str, Any] = {
    "objective": None,  # Any `Derivatives`. None is log loss.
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
    "sampling_threshold": 0.0,  # LightGBM has no such setting: see `draw_rows`.
}
_HISTOGRAM_BYTES = 64 << 20  # Large trees on many columns would otherwise take gigabytes.
_BLOCK_ROWS = 4096
_TOTAL = 2.0**30  # What the sizes of the rounded gradients add up to, and the Hessians too.
_MOST_LOG_ODDS = np.float32(40)


@dataclass(frozen=True)
class TreeRows:
    """Rows to boost on."""

    X: Matrix  # Or a `BinnedMatrix`.
    y: Array
    weight: Array | None
    categorical: Sequence[int]
    start: Array | None = None  # The scores so far. By default, the booster begins with the base rate.
    # The usual weight of a negative and of a positive, if that is not their mean among these rows.
    usual: Array | None = None
    flips: Flips | None = None  # To train through.
    monotone: Mapping[int, int] = field(default_factory=dict)  # By column: 1 to only rise, -1 to only fall.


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
        gradients[at], hessians[at] = gradient[rows[at]], hessian[rows[at]]
        inverse_chance[at] = per_weight[rows[at]]
    for at in range(count):
        size = max(abs(gradients[at]), hessians[at]) * inverse_chance[at]
        inverse_chance[at] = max(sure / size, np.float32(1))
        gradients[at] *= inverse_chance[at]
        hessians[at] *= inverse_chance[at]
    return rows[:count], inverse_chance, gradients, hessians


@kernel(reorder=True)
def _pack(gradient: Array, hessian: Array, packed: Array) -> tuple[float, float]:
    """Round both into `packed`, and return the unit of each. A Hessian must not be negative."""
    gradient_sum = hessian_sum = np.float32(1e-20)
    for i in range(len(packed)):
        gradient_sum += abs(gradient[i])
        hessian_sum += hessian[i]
    gradient_scale, hessian_scale = np.float32(_TOTAL / gradient_sum), np.float32(_TOTAL / hessian_sum)
    for i in range(len(packed)):
        high = np.int32(np.rint(gradient[i] * gradient_scale))
        low = np.int32(np.rint(hessian[i] * hessian_scale))
        packed[i] = (np.int64(high) << 32) + low
    return float(1 / gradient_scale), float(1 / hessian_scale)


@kernel
def _log_loss(odds: Array, y: Array, weight: Array, gradient: Array, hessian: Array) -> None:
    one = np.float32(1)
    for i in range(len(odds)):
        against = one / (one + odds[i])
        gradient[i] = weight[i] * (-against if y[i] else odds[i] * against)
        hessian[i] = weight[i] * odds[i] * against * against


@kernel
def find_leaves(
    cells: Cells, layouts: Array, column: Array, moves: Array, question: Array, source: Array
) -> tuple[Array, Array]:
    """Each row's leaf, and each leaf's count of rows. As in `forest`, a split moves a block at once."""
    leaf, stays = np.zeros(cells.row_count, np.uint8), np.empty((len(column), MISSING + 1), np.uint8)
    sizes = np.zeros(len(column), np.int64)
    answers, scratch = np.empty(_BLOCK_ROWS, np.uint8), np.empty(_BLOCK_ROWS, np.uint8)
    for q in range(len(column)):
        for bin_ in range(layouts[column[q]].bins):
            stays[q, sizes[q]] = bin_
            sizes[q] += 1 - moves[q, bin_]
    for first in range(0, len(leaf), _BLOCK_ROWS):
        block, asked = leaf[first : first + _BLOCK_ROWS], -1
        for i, q in enumerate(question):
            if q != asked:
                bins, asked = column_bins(cells, layouts[column[q]], first, first + len(block), scratch), q
                if layouts[column[q]].categorical:
                    for r in range(len(block)):
                        answers[r] = 1
                    for bin_ in stays[q, : sizes[q]]:
                        for r in range(len(block)):
                            answers[r] &= bins[r] != bin_
                else:  # Adding 1 takes the missing bin round to 0.
                    shift = np.uint8(1 - moves[q, MISSING])
                    last = np.uint8(sizes[q] - 1 + shift)
                    for r in range(len(block)):
                        answers[r] = np.uint8(bins[r] + shift) > last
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
def _add_values(leaf: Array, values: Array, scores: Array) -> None:
    for r in range(len(leaf)):
        scores[r] += np.float32(values[leaf[r]])


def _log_odds(rows: TreeRows) -> float:
    y, weight, flips = rows.y, rows.weight, rows.flips
    share = flips.base_rate(y, weight) if flips else np.average(y, weights=weight)
    share = np.clip(share, 1e-15, 1 - 1e-15)
    return float(np.log(share / (1 - share)))


class Booster(ABC):
    """Adds one tree after another to the rows' scores, by default for log loss."""

    def __init__(self, settings: Mapping[str, Any], rows: TreeRows, columns: BinnedColumns) -> None:
        self._settings = {**DEFAULTS, **settings}
        objective: Derivatives | None = self._settings["objective"]
        self._objective = with_flips(rows.flips, objective) if rows.flips else objective
        self._rng, self._seeds = np.random.default_rng(settings["seed"]), random.Random(settings["seed"])
        self._columns, count = columns, len(rows.y)
        self._y, self._given_weight = np.array(rows.y, bool), rows.weight
        self._weight = np.ones(count, np.float32) if rows.weight is None else rows.weight.astype(np.float32)
        self._per_weight = np.float32(1) / np.maximum(self._weight, np.float32(1e-20))
        self._offset = _log_odds(rows) if rows.start is None else 0.0
        self.scores = np.full(count, self._offset if rows.start is None else rows.start, np.float32)
        self._odds, self._gradient, self._hessian = np.empty((3, count), np.float32)
        self._grown: list[BinnedTree] = []

    @abstractmethod
    def _grow_tree(self, leaves: int, rate: float) -> tuple[BinnedTree, Array]:
        """The next tree, and each row's leaf in it."""

    def boost(self, leaves: int, rate: float) -> None:
        """Add a tree of up to so many leaves, at this learning rate, unless no split is found."""
        if not len(self._columns.layouts):
            return
        if self._objective:
            weight = np.ones(len(self._y)) if self._given_weight is None else self._given_weight
            self._gradient[:], self._hessian[:] = self._objective(self.scores.astype(float), self._y, weight)
        else:
            np.exp(np.minimum(self.scores, _MOST_LOG_ODDS, out=self._odds), out=self._odds)
            _log_loss(self._odds, self._y, self._weight, self._gradient, self._hessian)
        tree, leaf = self._grow_tree(leaves, rate)
        if len(tree.source):
            _add_values(leaf, tree.values, self.scores)
            self._grown.append(tree)

    def pop_forest(self) -> Forest:
        """What the rounds since the last call have added to the scores."""
        forest = Forest(self._columns.trees(self._grown), self._offset)
        self._grown, self._offset = [], 0.0
        return forest

    def _draw_rows(self, share: float) -> tuple[Array, Array, Array, float, float]:
        """One tree's rows, one over their chances, their packed gradients and Hessians, and both units."""
        threshold = float(self._settings["sampling_threshold"])
        rows, inverse_chance, gradient, hessian = draw_rows(
            self._gradient, self._hessian, self._per_weight, threshold, float(share), self._seed()
        )
        packed = np.empty(len(rows), np.int64)
        return rows, inverse_chance, packed, *_pack(gradient, hessian, packed)

    def _seed(self) -> int:
        return self._seeds.getrandbits(63)


@kernel
def _grow(
    cells: Cells,
    lists: SlotLists,
    rows: Array,
    places: Array,
    packed: Array,
    inverse_chance: Array,
    rules: Rules,
    seed: int,
    sums: Array,
    most: int,
) -> tuple[Array, Array, Array, Array, Array]:
    """A tree of up to `most` leaves: its splits, and each leaf's Newton step. `sums` is scratch."""
    leaves, order, spare = np.zeros(most, LEAF), np.empty_like(rows), np.empty_like(rows)
    for i in range(len(order)):
        order[i] = i
    gains, picked = np.empty(sums.shape[1], np.float32), np.empty(len(lists.layouts) + MISSING, np.int64)
    offers, moves = np.empty((most, MISSING + 1), np.uint8), np.empty((most, MISSING + 1), np.uint8)
    column, source, gain = np.empty(most, np.int32), np.empty(most, np.uint8), np.empty(most, np.float32)
    scratch, root = np.empty(cells.row_count, np.uint8), leaves[0]
    root.first, root.end, root.histogram = 0, len(order), 0
    root.ridge, root.low, root.high = rules.ridge, -np.inf, np.inf
    root.total, root.rows = histogram(lists, order, places, packed, inverse_chance, sums[0])
    count, best = 1, 0
    while count < most:
        for side in range(min(count, 2)):
            at = count - 1 if side else best
            leaf, leaf_seed = leaves[at], mixed_one(seed, 2 * count + side)
            leaf.gain = 0.0
            if leaf.rows >= 2 * rules.fewest_rows - 1:
                leaf.column, leaf.gain = best_split(
                    sums[leaf.histogram], lists, leaf, rules, leaf_seed, offers[at], gains, picked
                )
        for at in range(count):
            best = at if leaves[at].gain > leaves[best].gain else best
        old, new = leaves[best], leaves[count]
        if old.gain <= 0:
            break
        layout = lists.layouts[old.column]
        column[count - 1], source[count - 1], gain[count - 1] = layout.line, best, old.gain
        for bin_ in range(MISSING + 1):
            moves[count - 1, bin_] = offers[best, bin_]

        whole, old.histogram, drawn = old.histogram, -1, order[old.first : old.end]
        if whole < 0:
            whole = take_histogram(leaves[:count], len(sums))
            histogram(lists, drawn, places, packed, inverse_chance, sums[whole])
        part = take_histogram(leaves[:count], len(sums))
        bins = column_bins(cells, layout, root.first, cells.row_count, scratch)
        new.first = old.first + partition(drawn, rows, bins, offers[best], spare)
        new.end, old.end = old.end, new.first

        # The smaller side is added up, and the larger is what remains of its parent.
        small, large = (old, new) if old.end - old.first < new.end - new.first else (new, old)
        total, stood_for, less, rest = old.total, old.rows, sums[part], sums[whole]
        small.total, small.rows = histogram(
            lists, order[small.first : small.end], places, packed, inverse_chance, less
        )
        large.total, large.rows = total - small.total, stood_for - small.rows
        small.histogram, large.histogram = part, whole
        for k in range(len(rest)):
            rest[k] -= less[k]

        new.ridge = old.ridge = rules.ridge + rules.set_ridge * (old.column >= lists.plain)
        new.low, new.high = old.low, old.high
        if layout.monotone and offers[best, MISSING - 1]:  # Missing values alone have no place in the order.
            lower, upper = (old, new) if layout.monotone > 0 else (new, old)
            set_bounds(lower, upper, rules.lasso)
        count += 1
    steps = np.empty(count)
    for at in range(count):
        steps[at] = newton_step(leaves[at].total, rules.lasso, leaves[at].ridge, leaves[at])
    return column[: count - 1], moves[: count - 1], source[: count - 1], gain[: count - 1], steps


def _rules(settings: Mapping[str, Any], gradient_unit: float, hessian_unit: float) -> Rules:
    return Rules(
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


def binned(rows: TreeRows, settings: Mapping[str, Any]) -> BinnedColumns:
    most, fewest = ({**DEFAULTS, **settings}[name] for name in ("max_bin", "min_data_in_bin"))
    return BinnedColumns.of(rows.X, rows.categorical, rows.monotone, (most, fewest), (MISSING, fewest))


class LeafwiseBooster(Booster):
    """Its trees grow at their best leaf."""

    def __init__(self, settings: Mapping[str, Any], rows: TreeRows, columns: BinnedColumns) -> None:
        super().__init__(settings, rows, columns)
        self._lists = slot_lists(columns, self._settings["max_cat_to_onehot"])
        self._room = np.empty(len(self._lists.slots) + 8, self._lists.slots.dtype)
        self._pool, self._in_order = np.empty(0, np.int64), np.arange(len(rows.y), dtype=np.uint32)

    def _grow_tree(self, leaves: int, rate: float) -> tuple[BinnedTree, Array]:
        share, cells = self._settings["bagging_fraction"], self._columns.cells
        rows, inverse_chance, packed, gradient_unit, hessian_unit = self._draw_rows(share)
        lists, places = self._draw_columns(rows)
        rules, sums = _rules(self._settings, gradient_unit, hessian_unit), self._histograms(lists, leaves)
        column, moves, source, gain, steps = _grow(
            cells, lists, rows, places, packed, inverse_chance, rules, self._seed(), sums, leaves
        )
        question = np.arange(len(column))
        leaf, counts = find_leaves(cells, self._columns.layouts, column, moves, question, source)
        values = steps * (rate * gradient_unit / hessian_unit)
        gain = gain * (gradient_unit**2 / hessian_unit)
        return BinnedTree(column, moves, question, source, gain, values, counts), leaf

    def _draw_columns(self, rows: Array) -> tuple[SlotLists, Array]:
        """The lists of one tree's columns, and the places of its rows in them."""
        every = len(self._lists.layouts)
        count = max(round(self._settings["feature_fraction"] * every), 2)
        if count >= every:
            return self._lists, rows
        chosen = np.sort(self._rng.permutation(every)[:count])
        return select_lists(self._lists, chosen, rows, self._room), self._in_order

    def _histograms(self, lists: SlotLists, leaves: int) -> Array:
        """Room for a histogram of each leaf, or for as many as the limit allows."""
        width = len(lists.owner) - len(lists.layouts)
        count = min(leaves, max(_HISTOGRAM_BYTES // (8 * width), 2))
        if len(self._pool) < count * width:
            self._pool = np.empty(count * width, np.int64)
        return self._pool[: count * width].reshape(count, width)
