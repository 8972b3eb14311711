"""Boosting trees that grow at their best leaf, as LightGBM's do (Ke and others 2017)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.bins import (
    BinnedColumns,
    BinnedTree,
    Cells,
    column_start,
    select_lists,
    slot_lists,
)
from metricfit._learners.trees.booster import DEFAULTS, Booster, Round, TreeRows
from metricfit._learners.trees.histograms import MISSING, ONE_ROW, SlotLists, histogram
from metricfit._learners.trees.splitting import (
    LEAF,
    Rules,
    best_split,
    newton_step,
    partition,
    set_bounds,
    take_histogram,
)
from metricfit._learners.trees.team import Member, pool
from metricfit._sampling import mixed_one
from metricfit._types import Array

_HISTOGRAM_BYTES = 64 << 20  # Large trees on many columns would otherwise take gigabytes.
_ROOM = 8  # Spare slots after each thread's lists.


@kernel
def _grow(
    cells: Cells,
    lists: SlotLists,
    rows: Array,
    places: Array,
    packed: Array,
    stood_for: Array,
    rules: Rules,
    seed: int,
    sums: Array,
    most: int,
    board: Array,
    member: int,
    first: int,
    end: int,
) -> tuple[Array, Array, Array, Array, Array]:
    """A tree of up to `most` leaves: its splits, and each leaf's Newton step. `sums` is scratch.

    Each member of a team sums its own rows, and all then make the same choices.
    """
    leaves, order, spare = (
        np.empty(most, LEAF),
        np.empty(len(rows), np.uint32),
        np.empty(len(rows), np.uint32),
    )
    for i in range(len(order)):
        order[i] = i
    gains, picked = np.empty(sums.shape[1], np.float32), np.empty(len(lists.layouts) + MISSING, np.int64)
    offers, moves = np.empty((most, MISSING + 1), np.uint8), np.empty((most, MISSING + 1), np.uint8)
    column, source, gain = np.empty(most, np.int32), np.empty(most, np.uint8), np.empty(most, np.float32)
    root, surplus = leaves[0], np.empty(1, np.int64)
    root.first, root.end, root.histogram = 0, len(order), 0
    root.ridge, root.low, root.high = rules.ridge, -np.inf, np.inf
    histogram(lists, order, places, packed, stood_for, sums[0])
    pool(board, member, sums[0])
    root.total, root.rows = sums[0, -1], sums[0, -2] / ONE_ROW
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
            histogram(lists, drawn, places, packed, stood_for, sums[whole])
            pool(board, member, sums[whole])
        part = take_histogram(leaves[:count], len(sums))
        bins = cells.bins[column_start(cells, layout, first, end) :]
        new.first = old.first + partition(drawn, rows, bins, offers[best], spare)
        new.end, old.end = old.end, new.first

        # The smaller side is added up, and the larger is what remains of its parent.
        surplus[0] = (old.end - old.first) - (new.end - new.first)
        pool(board, member, surplus)
        small, large = (old, new) if surplus[0] < 0 else (new, old)
        less, rest = sums[part], sums[whole]
        histogram(lists, order[small.first : small.end], places, packed, stood_for, less)
        pool(board, member, less)
        for k in range(len(rest)):
            rest[k] -= less[k]
        small.histogram, small.total, small.rows = part, less[-1], less[-2] / ONE_ROW
        large.histogram, large.total, large.rows = whole, rest[-1], rest[-2] / ONE_ROW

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
        self._lists = lists = slot_lists(columns, {**DEFAULTS, **settings}["max_cat_to_onehot"])
        super().__init__(settings, rows, columns, len(lists.owner))
        self._room = np.empty(len(lists.slots) + _ROOM * self._team.most, lists.slots.dtype)
        self._pools = [np.empty(0, np.int64)] * self._team.most
        self._in_order = np.arange(len(rows.y), dtype=np.uint32)

    def _draw_columns(self) -> Array | None:
        every = len(self._lists.layouts)
        count = max(round(self._settings["feature_fraction"] * every), 2)
        return np.sort(self._rng.permutation(every)[:count]) if count < every else None

    def _grow_tree(self, plan: Round, member: Member) -> tuple[BinnedTree, Array]:
        rows, stood_for, packed, *units = self._draw_rows(self._settings["bagging_fraction"], plan, member)
        lists, places = self._lists, rows
        if plan.columns is not None:
            room = self._room[int(lists.starts[member.first]) + _ROOM * member.number :]
            lists, places = select_lists(lists, plan.columns, rows, room), self._in_order
        rules, sums = _rules(self._settings, *units), self._histograms(lists, plan.leaves, member)
        column, moves, source, gain, steps = _grow(
            self._columns.cells,
            lists,
            rows,
            places,
            packed,
            stood_for,
            rules,
            plan.seed,
            sums,
            plan.leaves,
            *member,
        )
        question = np.arange(len(column), dtype=np.uint32)
        place, counts = self._find_leaves(column, moves, question, source, member)
        gradient_unit, hessian_unit = units
        values = steps * (plan.rate * gradient_unit / hessian_unit)
        gain = gain * (gradient_unit**2 / hessian_unit)
        return BinnedTree(column, moves, question, source, gain, values, counts), place

    def _histograms(self, lists: SlotLists, leaves: int, member: Member) -> Array:
        """Room for a histogram of each leaf, or for as many as the limit allows."""
        width, at = len(lists.owner) - len(lists.layouts), member.number
        count = min(leaves, max(_HISTOGRAM_BYTES // (8 * width * (len(member.board) - 2)), 2))
        if len(self._pools[at]) < count * width:
            self._pools[at] = np.empty(count * width, np.int64)
        return self._pools[at][: count * width].reshape(count, width)
