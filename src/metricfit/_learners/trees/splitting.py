"""Finding a leaf's best split from its histogram, in the units of the rounded gradients."""

from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.bins import MISSING
from metricfit._learners.trees.histograms import SlotLists, mark_moves, unpacked
from metricfit._sampling import mixed_one
from metricfit._types import Array

_MOST_IN_A_SET = 32
_SHELL_GAPS = (57, 23, 10, 4, 1)  # Ciura's.


class Rules(NamedTuple):
    """What limits a split. LightGBM's settings of the same meaning are given beside them."""

    fewest_rows: float  # min_data_in_leaf. A side's rows are estimated from its share of the Hessian.
    least_hessian: float  # min_sum_hessian_in_leaf
    lasso: float  # lambda_l1
    ridge: float  # lambda_l2
    set_ridge: float  # cat_l2
    set_smoothing: float  # cat_smooth, as a Hessian.
    set_member_rows: float  # cat_smooth, as rows.
    set_step_rows: float  # min_data_per_group
    column_share: float  # feature_fraction_bynode
    randomised: float  # extra_trees


@kernel(inner=True)
def _uniform_bits(bits: int, column: int) -> np.uint32:
    """A uniform number for each column. Any two are independent, and a loop over them can be vectorised."""
    return np.uint32(np.uint32(column) * np.uint32(bits) + np.uint32(bits >> 32))


@kernel(inner=True)
def leaf_gain(total: int, lasso: float, ridge: float) -> float:
    """Twice the loss that one Newton step would take off these rows."""
    gradient, hessian = unpacked(total)
    return max(abs(gradient) - lasso, 0.0) ** 2 / (hessian + ridge)


@kernel(reorder=True, inner=True)
def _fill_gains(
    halves: Array,
    owner: Array,
    total: int,
    least: float,
    rules: Rules,
    bits: int,
    share: float,
    gains: Array,
) -> None:
    """Give each slot the `leaf_gain` of its two sides, or 0 if one is too small or its column not drawn."""
    gradient, hessian = np.int32(total >> 32), np.int32(total)
    lasso, ridge, lightest = np.float32(rules.lasso), np.float32(rules.ridge), np.float32(least)
    bound, zero = np.uint32(share * 0xFFFFFFFF), np.float32(0)
    for k in range(len(gains)):
        left_hessian, right_hessian = np.float32(halves[2 * k]), np.float32(np.int32(hessian - halves[2 * k]))
        left = max(abs(np.float32(halves[2 * k + 1])) - lasso, zero)
        right = max(abs(np.float32(np.int32(gradient - halves[2 * k + 1]))) - lasso, zero)
        able = (
            (left_hessian >= lightest)
            & (right_hessian >= lightest)
            & (_uniform_bits(bits, owner[k]) <= bound)
        )
        left_hessian, right_hessian = left_hessian + ridge, right_hessian + ridge
        gain = (left * left * right_hessian + right * right * left_hessian) / (left_hessian * right_hessian)
        gains[k] = gain if able else zero


@kernel(inner=True)
def highest(values: Array) -> int:
    """Where the highest int32 is. Of a run of equals, such as a leaf's empty bins give, its middle."""
    top, first = np.int32(-(2**31)), np.int32(len(values))
    for k in range(len(values)):
        top = max(top, values[k])
    for k in range(len(values)):
        first = min(first, np.int32(k) if values[k] == top else np.int32(2**31 - 1))
    last = first
    while last + 1 < len(values) and values[last + 1] == top:
        last += 1
    return int(first + last) // 2


@kernel(inner=True)
def _best_set(
    sums: Array,
    layout: Any,
    total: int,
    rows: float,
    rules: Rules,
    drawn: np.uint32,
    best: float,
    moves: Array,
    spare: Array,
) -> float:
    """Try sets of a column's categories, from either end of their order by gradient. Return the best gain.

    A set that does better than `best` is marked in `moves`.
    """
    per_row, count = unpacked(total)[1] / rows, 0
    sums[layout.start] = total - sums[layout.start]  # The commonest category's own, for now.
    for bin_ in range(layout.bins):
        gradient, hessian = unpacked(sums[layout.start + bin_])
        if hessian >= (rules.set_member_rows - 0.5) * per_row:
            spare[count] = np.int64(gradient / (hessian + rules.set_smoothing) * 2.0**20) << 8 | bin_
            count += 1
    for gap in _SHELL_GAPS:
        for i in range(gap, count):
            key, at = spare[i], i
            while at >= gap and spare[at - gap] > key:
                spare[at] = spare[at - gap]
                at -= gap
            spare[at] = key
    most, ridge = min(_MOST_IN_A_SET, (count + 1) // 2), rules.ridge + rules.set_ridge
    least = max((rules.fewest_rows - 0.5) * per_row, rules.least_hessian)
    step = max((rules.set_step_rows - 0.5) * per_row, least)
    best_first = best_size = 0
    for from_top in range(2):
        inside, tried = 0, 0.0
        for size in range(1, most + 1):
            inside += sums[layout.start + (spare[count - size if from_top else size - 1] & MISSING)]
            hessian = unpacked(inside)[1]
            if unpacked(total - inside)[1] < step:
                break
            if hessian - tried < (step if tried == 0 else (rules.set_step_rows - 0.5) * per_row):
                continue
            tried = hessian
            gain = leaf_gain(inside, rules.lasso, ridge) + leaf_gain(total - inside, rules.lasso, ridge)
            if gain > best and (not rules.randomised or size == 1 + drawn % max(most - 1, 1)):
                best, best_first, best_size = gain, (count - size) * from_top, size
    sums[layout.start] = total - sums[layout.start]
    if best_size:
        moves[:] = 1
        for at in range(best_first, best_first + best_size):
            moves[spare[at] & MISSING] = 0
    return best


@kernel(inner=True)
def best_split(
    sums: Array,
    lists: SlotLists,
    total: int,
    rows: float,
    rules: Rules,
    seed: int,
    moves: Array,
    gains: Array,
    spare: Array,
) -> tuple[int, float]:
    """The column of the best split and its gain, which is 0 if none helps. Its bins are marked in `moves`."""
    layouts, plain, owner = lists.layouts, lists.plain, lists.owner
    least = max((rules.fewest_rows - 0.5) * unpacked(total)[1] / rows, rules.least_hessian, 1.0)
    before = leaf_gain(total, rules.lasso, rules.ridge)
    best, column, share = before * (1 + 1e-6), -1, rules.column_share
    draw, places = mixed_one(seed, 1), mixed_one(seed, 2)
    tried, count = sums, layouts[plain - 1].start + layouts[plain - 1].slots if plain else 0
    if rules.randomised:
        for j in range(plain):
            spare[j] = sums[layouts[j].start + (np.int64(_uniform_bits(places, j)) * layouts[j].slots >> 32)]
        tried, count, owner = spare, plain, owner[len(sums) :]
    for _ in range(2):  # If the drawn columns have no split, all are tried.
        if count:
            _fill_gains(tried.view(np.int32), owner, total, least, rules, draw, share, gains[:count])
            at = highest(gains[:count].view(np.int32))
            if gains[at] > best:
                best, column, layout = gains[at], int(owner[at]), layouts[owner[at]]
                slot = (
                    np.int64(_uniform_bits(places, at)) * layout.slots >> 32
                    if rules.randomised
                    else at - layout.start
                )
                mark_moves(layout, slot, moves)
        for j in range(plain, len(layouts) if rows >= 2 * rules.set_step_rows else 0):
            if _uniform_bits(draw, j) <= share * 0xFFFFFFFF:
                gain = _best_set(
                    sums,
                    layouts[j],
                    total,
                    rows,
                    rules,
                    _uniform_bits(places, j) >> 8,
                    best,
                    moves,
                    spare[plain:],
                )
                best, column = gain, j if gain > best else column
        if column >= 0 or share == 1:
            break
        share = 1.0
    return column, best - before if column >= 0 else 0.0
