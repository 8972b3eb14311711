"""A leaf's best split, from its histogram. Gains and steps are in the units of that histogram's sums.

Monotone columns are kept as by LightGBM's basic method. A split on one must have its sides in the right
order. The mean of their steps then bounds every leaf below: from above on one side, and from below on the
other. Finer methods reason from thresholds, which a missing cell ignores.
"""

from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.histograms import MISSING, SlotLists, mark_moves, side_of, unpacked
from metricfit._sampling import mixed_one
from metricfit._types import Array

LEAF = np.dtype(
    [
        ("first", np.int64),  # Its drawn rows are those from `first` up to `end`.
        ("end", np.int64),
        ("total", np.int64),  # Their packed gradients and Hessians.
        ("rows", np.float64),  # How many rows they stand for.
        ("histogram", np.int64),  # Its place among the histograms, or -1 if it has none.
        ("ridge", np.float64),
        ("low", np.float64),  # The bounds of its step.
        ("high", np.float64),
        ("column", np.int64),  # Of its best split, as is the next.
        ("gain", np.float64),
    ]
)
_MOST_IN_A_SET = 32
_SHELL_GAPS = (57, 23, 10, 4, 1)  # Ciura's.


class Rules(NamedTuple):
    """What limits a split, in the units of one tree."""

    fewest_rows: float  # A side's rows are estimated from its share of the Hessian.
    least_hessian: float
    lasso: float
    ridge: float
    set_ridge: float  # This and the next three are for splits by sets of categories.
    set_smoothing: float
    set_member_rows: float
    set_step_rows: float
    column_share: float
    randomised: float


@kernel(inner=True)
def _uniform_bits(bits: int, column: int) -> np.uint32:
    """A uniform number for each column. Any two are independent, and a loop over them can be vectorised."""
    return np.uint32(np.uint32(column) * np.uint32(bits) + np.uint32(bits >> 32))


@kernel(inner=True)
def _leaf_gain(total: int, lasso: float, ridge: float) -> float:
    """Twice the loss that one Newton step would take off these rows."""
    gradient, hessian = unpacked(total)
    return max(abs(gradient) - lasso, 0.0) ** 2 / (hessian + ridge)


@kernel(inner=True)
def _free_step(total: int, lasso: float, ridge: float) -> float:
    gradient, hessian = unpacked(total)
    return -np.sign(gradient) * max(abs(gradient) - lasso, 0.0) / (hessian + ridge)


@kernel(inner=True)
def newton_step(total: int, lasso: float, ridge: float, leaf: Any) -> float:
    """The Newton step of these rows, within the leaf's bounds."""
    return min(max(_free_step(total, lasso, ridge), leaf.low), leaf.high)


@kernel(inner=True)
def _lost_gain(total: int, lasso: float, ridge: float, leaf: Any) -> float:
    """What the leaf's bounds take off the `_leaf_gain` of these rows."""
    excess = _free_step(total, lasso, ridge) - newton_step(total, lasso, ridge, leaf)
    return excess * excess * (unpacked(total)[1] + ridge)


@kernel(inner=True)
def _cost_of_bounds(side: int, rules: Rules, ridge: float, leaf: Any) -> float:
    """What the leaf's bounds take off the gain of splitting `side` from it."""
    lost = _lost_gain(side, rules.lasso, ridge, leaf)
    lost += _lost_gain(leaf.total - side, rules.lasso, ridge, leaf)
    return lost - _lost_gain(leaf.total, rules.lasso, rules.ridge, leaf)


@kernel(inner=True)
def _random_slot(bits: int, layouts: Array, column: int) -> int:
    return np.int64(_uniform_bits(bits, column)) * layouts[column].slots >> 32


@kernel(inner=True)
def _keep_monotone(sides: Array, layouts: Array, leaf: Any, rules: Rules, bits: int, gains: Array) -> None:
    """Charge each split for the leaf's bounds, and rule out those that go the wrong way."""
    if leaf.low > -np.inf or leaf.high < np.inf:
        for k in range(len(gains)):
            cost = _cost_of_bounds(sides[k], rules, rules.ridge, leaf)
            gains[k] = max(gains[k] - cost, 0.0) if gains[k] else 0.0
    for j, layout in enumerate(layouts):
        if not layout.monotone:
            continue
        first, count = (j, 1) if rules.randomised else (layout.start, layout.slots)
        for k in range(first, first + count):
            if gains[k]:
                slot = _random_slot(bits, layouts, j) if rules.randomised else k - first
                inside = newton_step(sides[k], rules.lasso, rules.ridge, leaf)
                outside = newton_step(leaf.total - sides[k], rules.lasso, rules.ridge, leaf)
                gains[k] *= layout.monotone * side_of(layout, slot) * (inside - outside) >= 0


@kernel(reorder=True, inner=True)
def _fill_gains(
    halves: Array, owner: Array, total: int, least: float, rules: Rules, bits: int, share: float, gains: Array
) -> None:
    """Give each slot the gain of its two sides, or 0 if one is too small or its column is not drawn."""
    gradient, hessian = np.int32(total >> 32), np.int32(total)
    lasso, ridge, lightest = np.float32(rules.lasso), np.float32(rules.ridge), np.float32(least)
    bound, zero = np.uint32(share * 0xFFFFFFFF), np.float32(0)
    for k in range(len(gains)):
        left_hessian, right_hessian = np.float32(halves[2 * k]), np.float32(np.int32(hessian - halves[2 * k]))
        left = max(abs(np.float32(halves[2 * k + 1])) - lasso, zero)
        right = max(abs(np.float32(np.int32(gradient - halves[2 * k + 1]))) - lasso, zero)
        large_enough = (left_hessian >= lightest) & (right_hessian >= lightest)
        able = large_enough & (_uniform_bits(bits, owner[k]) <= bound)
        left_hessian, right_hessian = left_hessian + ridge, right_hessian + ridge
        gain = (left * left * right_hessian + right * right * left_hessian) / (left_hessian * right_hessian)
        gains[k] = gain if able else zero


@kernel(inner=True)
def _highest(values: Array) -> int:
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
    leaf: Any,
    rules: Rules,
    bits: np.uint32,
    best: float,
    moves: Array,
    spare: Array,
) -> float:
    """Try sets of a column's categories, from either end of their order by gradient. Return the best gain.

    A set that does better than `best` is marked in `moves`.
    """
    total = leaf.total
    per_row, count = unpacked(total)[1] / leaf.rows, 0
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
            gain = _leaf_gain(inside, rules.lasso, ridge) + _leaf_gain(total - inside, rules.lasso, ridge)
            if gain > best:
                gain -= _cost_of_bounds(inside, rules, ridge, leaf)
            if gain > best and (not rules.randomised or size == 1 + bits % max(most - 1, 1)):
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
    leaf: Any,
    rules: Rules,
    seed: int,
    moves: Array,
    gains: Array,
    spare: Array,
) -> tuple[int, float]:
    """The column of the best split and its gain, which is 0 if none helps. Its bins are marked in `moves`."""
    layouts, plain, owner, total = lists.layouts, lists.plain, lists.owner, leaf.total
    least = max((rules.fewest_rows - 0.5) * unpacked(total)[1] / leaf.rows, rules.least_hessian, 1.0)
    before = _leaf_gain(total, rules.lasso, rules.ridge)
    best, column, share = before * (1 + 1e-6), -1, rules.column_share
    column_bits, slot_bits = mixed_one(seed, 1), mixed_one(seed, 2)
    sides, count = sums, layouts[plain - 1].start + layouts[plain - 1].slots if plain else 0
    if rules.randomised:
        for j in range(plain):
            spare[j] = sums[layouts[j].start + _random_slot(slot_bits, layouts, j)]
        sides, count, owner = spare, plain, owner[len(sums) :]
    for _ in range(2):  # If the drawn columns have no split, all are tried.
        if count:
            _fill_gains(sides.view(np.int32), owner, total, least, rules, column_bits, share, gains[:count])
            _keep_monotone(sides, layouts, leaf, rules, slot_bits, gains[:count])
            at = _highest(gains[:count].view(np.int32))
            if gains[at] > best:
                best, column, layout = gains[at], int(owner[at]), layouts[owner[at]]
                slot = _random_slot(slot_bits, layouts, at) if rules.randomised else at - layout.start
                mark_moves(layout, slot, moves)
        for j in range(plain, len(layouts) if leaf.rows >= 2 * rules.set_step_rows else 0):
            if _uniform_bits(column_bits, j) <= share * 0xFFFFFFFF:
                size_bits = _uniform_bits(slot_bits, j) >> 8
                gain = _best_set(sums, layouts[j], leaf, rules, size_bits, best, moves, spare[plain:])
                best, column = gain, j if gain > best else column
        if column >= 0 or share == 1:
            break
        share = 1.0
    return column, best - before if column >= 0 else 0.0


@kernel(inner=True)
def partition(order: Array, rows: Array, bins: Array, moves: Array, spare: Array) -> int:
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


@kernel(inner=True)
def take_histogram(leaves: Array, count: int) -> int:
    """A place among the `count` histograms. If all are in use, take that of the least promising leaf."""
    if len(leaves) < count:
        return len(leaves)
    worst = -1
    for at, leaf in enumerate(leaves):
        if leaf.histogram >= 0 and (worst < 0 or leaf.gain < leaves[worst].gain):
            worst = at
    place, leaves[worst].histogram = leaves[worst].histogram, -1
    return place


@kernel(inner=True)
def set_bounds(lower: Any, upper: Any, lasso: float) -> None:
    """Keep every step under one of two new leaves at or below every step under the other."""
    below = newton_step(lower.total, lasso, lower.ridge, lower)
    above = newton_step(upper.total, lasso, upper.ridge, upper)
    lower.high = upper.low = (below + above) / 2
