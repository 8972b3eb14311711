"""Boosting trees that grow at their best leaf, as LightGBM's do (Ke and others 2017), on one thread.

It takes LightGBM's settings, and is several times as fast on a table that fits it: see `histograms`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._objectives.boosting import Derivatives
from metricfit._sampling import mixed_one
from metricfit._trees.binned_booster import BinnedBooster, add_values, find_leaves
from metricfit._trees.bins import MISSING
from metricfit._trees.booster import TreeRows
from metricfit._trees.columns import BinnedColumns, BinnedTree
from metricfit._trees.histograms import unpacked
from metricfit._trees.slot_lists import SlotLists, histogram, narrowed
from metricfit._trees.splitting import Rules, best_split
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


@kernel(inner=True)
def _partition(order: Array, rows: Array, bins: Array, moves: Array, spare: Array) -> int:
    """Put those of the drawn `rows` that move last in `order`. Return how many stay."""
    stay = moved = np.uint64(0)
    for i in range(len(order)):
        own = order[i]
        order[stay] = spare[moved] = own
        move = np.uint64(moves[bins[rows[own]]])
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
    stands_for: Array,
    rules: Rules,
    seed: int,
    sums: Array,
    leaves: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """A tree of up to `len(leaves)` leaves: its splits, and each leaf's Newton step. `sums` is scratch."""
    most, order, spare = len(leaves), np.empty_like(rows), np.empty_like(rows)
    for i in range(len(order)):
        order[i] = i
    fits, picked = np.empty(sums.shape[1], np.float32), np.empty(len(lists.shapes) + MISSING, np.int64)
    offers, moves = np.empty((most, MISSING + 1), np.uint8), np.empty((most, MISSING + 1), np.uint8)
    column, source, gain = np.empty(most, np.int32), np.empty(most, np.uint8), np.empty(most, np.float32)
    root = leaves[0]
    root.first, root.end, root.home, root.ridge = 0, len(order), 0, rules.ridge
    root.total, root.rows = histogram(lists, order, places, packed, stands_for, sums[0])
    count, best = 1, 0
    while count < most:
        for side in range(min(count, 2)):
            at = count - 1 if side else best
            leaf, own = leaves[at], mixed_one(seed, 2 * count + side)
            leaf.gain = 0.0
            if leaf.rows >= 2 * rules.fewest_rows - 1:
                leaf.column, leaf.gain = best_split(
                    sums[leaf.home], lists, leaf.total, leaf.rows, rules, own, offers[at], fits, picked
                )
        for at in range(count):
            best = at if leaves[at].gain > leaves[best].gain else best
        old, new = leaves[best], leaves[count]
        if old.gain <= 0:
            break
        line = lists.shapes[old.column].line
        column[count - 1], source[count - 1], gain[count - 1] = line, best, old.gain
        for own in range(MISSING + 1):
            moves[count - 1, own] = offers[best, own]
        new.first = old.first + _partition(order[old.first : old.end], rows, bins[line], offers[best], spare)
        new.end, old.end = old.end, new.first
        new.ridge = old.ridge = rules.ridge + rules.set_ridge * (old.column >= lists.plain)
        # The smaller side is added up, and the larger is what remains of its parent.
        small, large = (old, new) if old.end - old.first < new.end - new.first else (new, old)
        total, stood_for, home, less = old.total, old.rows, old.home, sums[count]
        small.total, small.rows = histogram(
            lists, order[small.first : small.end], places, packed, stands_for, less
        )
        small.home, large.home = count, home
        large.total, large.rows, rest = total - small.total, stood_for - small.rows, sums[home]
        for k in range(len(rest)):
            rest[k] -= less[k]
        count += 1
    steps = np.empty(count)
    for at in range(count):
        pull, mass = unpacked(leaves[at].total)
        steps[at] = -np.sign(pull) * max(abs(pull) - rules.lasso, 0.0) / (mass + leaves[at].ridge)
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
        every = len(columns.shapes)
        self._drawn_columns = max(round(self._settings["feature_fraction"] * every), min(every, 2))
        self._room = np.empty(len(self._lists.slots) + 8, self._lists.slots.dtype)
        self._pool, self._in_order = np.empty(0, np.int64), np.arange(len(rows.y), dtype=np.uint32)
        self.retune(settings["num_leaves"], settings["learning_rate"])

    def retune(self, leaves: int, rate: float) -> None:
        self._leaves, self._rate = np.zeros(leaves, _LEAF), rate

    def tree(self) -> BinnedTree:
        settings, lists = self._settings, self._lists
        rows, stands_for, packed, pull_unit, mass_unit = self.draw(settings["bagging_fraction"])
        places = rows
        if self._drawn_columns < len(lists.shapes):
            chosen = np.sort(self.rng.permutation(len(lists.shapes))[: self._drawn_columns])
            lists, places = narrowed(lists, chosen, places, self._room), self._in_order
        rules = Rules(
            fewest_rows=float(settings["min_data_in_leaf"]),
            least_hessian=settings["min_sum_hessian_in_leaf"] / mass_unit,
            lasso=settings["lambda_l1"] / pull_unit,
            ridge=max(settings["lambda_l2"] / mass_unit, 1e-3),
            set_ridge=settings["cat_l2"] / mass_unit,
            set_smoothing=settings["cat_smooth"] / mass_unit,
            set_member_rows=float(settings["cat_smooth"]),
            set_step_rows=float(settings["min_data_per_group"]),
            column_share=float(settings["feature_fraction_bynode"]),
            randomised=float(settings["extra_trees"]),
        )
        shape = len(self._leaves), len(lists.owner) - len(lists.shapes)
        if len(self._pool) < shape[0] * shape[1]:
            self._pool = np.empty(shape[0] * shape[1], np.int64)
        sums, bins = self._pool[: shape[0] * shape[1]].reshape(shape), self.columns.bins
        column, moves, source, gain, steps = _grow(
            bins, lists, rows, places, packed, stands_for, rules, self.seed(), sums, self._leaves
        )
        question = np.arange(len(column))
        leaf, counts = find_leaves(bins, self.columns.shapes, column, moves, question, source)
        values = steps * (self._rate * pull_unit / mass_unit)
        if len(source):
            add_values(leaf, values, self.scores)
        return BinnedTree(column, moves, question, source, gain * (pull_unit**2 / mass_unit), values, counts)
