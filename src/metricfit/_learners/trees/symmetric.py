"""Boosting symmetric trees, in which every leaf of a level is split by the same question.

One question per level is a strong restraint, which pays where a class has few rows. The method
follows CatBoost's plain mode (Prokhorenkova and others 2018).
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.bins import BinnedColumns, BinnedTree, Cells, column_start
from metricfit._learners.trees.booster import Booster, Round, TreeRows
from metricfit._learners.trees.histograms import MISSING, cumulate, mark_moves, slot_of, unpacked
from metricfit._learners.trees.team import Member
from metricfit._sampling import mixed_one
from metricfit._types import Array

_BINS = 63
_CATEGORIES = 16  # Of each column, the commonest can be asked about.
_COMMON = 0.005  # If they have this share of the rows.
_ROW_SHARE = 0.8
_DEPTH = 6
_RIDGE, _RIDGE_IN_CHOOSING = 3.0, 0.3
# Repeated steps let a small, pure leaf reach the large value that one step under the ridge would not.
_NEWTON_STEPS = 6


@kernel
def _slots_by_row(cells: Cells, layouts: Array, slots: Array) -> None:
    """Each cell's slot in its column. The usual bin gets a spare one, after the others."""
    for j in range(len(layouts)):
        layout = layouts[j]
        start = column_start(cells, layout, 0, len(slots))
        for row in range(len(slots)):
            bin_ = cells.bins[start + row]
            slots[row, j] = layout.slots if bin_ == layout.usual else slot_of(layout, bin_)


@kernel(reorder=True, inner=True)
def _add_gains(halves: Array, total: int, ridge: float, gains: Array) -> None:
    """Add one leaf's gain under the split of each slot. `halves` are its sums as int32."""
    gradient, hessian, added = np.int32(total >> 32), np.int32(total), np.float32(ridge)
    for k in range(len(gains)):
        left, right = np.float32(halves[2 * k + 1]), np.float32(np.int32(gradient - halves[2 * k + 1]))
        left_hessian = np.float32(halves[2 * k]) + added
        right_hessian = np.float32(np.int32(hessian - halves[2 * k])) + added
        numerator = left * left * right_hessian + right * right * left_hessian
        gains[k] += numerator / (left_hessian * right_hessian)


@kernel(inner=True)
def _best_question(
    layouts: Array,
    slots: Array,
    rows: Array,
    leaf: Array,
    totals: Array,
    packed: Array,
    ridge: float,
    noise: Array,
    spread: float,
    sums: Array,
    halves: Array,
    gains: Array,
    reads: Array,
) -> tuple[int, int, float]:
    """Which of these columns, and which of its slots, best fits all leaves at once; and the gain.

    The last four arrays are scratch, and `halves` is `sums` as int32.
    """
    width = 0
    for j in range(len(layouts)):
        layouts[j].start, reads[j, 0], reads[j, 1] = width, width, layouts[j].line
        width += layouts[j].slots + 1
    sums[: len(totals) * width], gains[:width] = 0, 0
    for i in range(len(rows)):
        row, first, added = rows[i], np.uint32(leaf[i] * width), packed[i]
        for j in range(len(layouts)):
            sums[np.uint32(first + reads[j, 0] + slots[row, reads[j, 1]])] += added
    before = 0.0
    for k in range(len(totals)):
        for j in range(len(layouts)):
            if layouts[j].slots > 1:
                cumulate(sums[k * width :], layouts[j])
        _add_gains(halves[2 * k * width :], totals[k], ridge, gains[:width])
        gradient, hessian = unpacked(totals[k])
        before += gradient * gradient / (hessian + ridge)
    best, column, slot = -np.inf, 0, 0
    for j, layout in enumerate(layouts):
        for k in range(layout.start, layout.start + layout.slots):
            noisy_gain = np.sqrt(gains[k]) + spread * noise[k]
            if noisy_gain > best:
                best, column, slot = noisy_gain, j, k
    return column, slot - layouts[column].start, max(gains[slot] - before, 0.0)


@kernel(inner=True)
def _split(
    bins: Array,
    moves: Array,
    rows: Array,
    packed: Array,
    leaf: Array,
    leaves: int,
    parents: Array,
    totals: Array,
    sides: Array,
) -> int:
    """Divide each leaf with drawn rows on both sides. Note each new leaf's parent, and return the count."""
    sums, filled, renamed, count = sides[0], sides[1], sides[2], leaves
    sums[: 2 * leaves], filled[: 2 * leaves] = 0, 0
    for i in range(len(leaf)):
        leaf[i] = side = np.uint8(2 * leaf[i] + moves[bins[rows[i]]])
        sums[side] += packed[i]
        filled[side] = 1
    for k in range(leaves):
        renamed[2 * k] = renamed[2 * k + 1] = k
        if filled[2 * k] and filled[2 * k + 1]:
            totals[k], totals[count] = sums[2 * k], sums[2 * k + 1]
            renamed[2 * k + 1], parents[count - 1] = count, k
            count += 1
    for i in range(len(leaf)):
        leaf[i] = renamed[leaf[i]]
    return count


@kernel(reorder=True)
def _leaf_values(leaf: Array, counts: Array, odds: Array, y: Array, weight: Array) -> Array:
    """Newton's steps on each leaf's log likelihood."""
    ends, values, end = np.empty(len(counts), np.uint32), np.empty(len(counts)), 0
    for k in range(len(counts)):
        ends[k], values[k], end = end, 0, end + counts[k]
    by_leaf, one = np.empty((2, len(leaf)), np.float32), np.float32(1)
    for i in range(len(leaf)):
        at = ends[leaf[i]]
        by_leaf[0, at], by_leaf[1, at], ends[leaf[i]] = odds[i], -weight[i] if y[i] else weight[i], at + 1
    for k in range(len(counts)):
        first = ends[k] - counts[k]
        leaf_odds, signed = by_leaf[0, first : ends[k]], by_leaf[1, first : ends[k]]
        for _ in range(_NEWTON_STEPS):
            factor, slope, curvature = np.float32(np.exp(values[k])), np.float32(0), np.float32(0)
            for i in range(len(leaf_odds)):
                against = one / (one + leaf_odds[i] * factor)
                chance = leaf_odds[i] * factor * against
                slope -= signed[i] * (against if signed[i] < 0 else chance)
                curvature += abs(signed[i]) * against * chance
            values[k] += min(max(slope / (curvature + _RIDGE), -2.0), 2.0)
    return values


@kernel
def _grow(
    cells: Cells,
    layouts: Array,
    slots: Array,
    rows: Array,
    packed: Array,
    ridge: float,
    asked: int,
    noise: Array,
    spread: float,
    seed: int,
    sums: Array,
    halves: Array,
    gains: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """A tree's questions and splits."""
    most = 2**_DEPTH
    column, moves = np.empty(_DEPTH, np.int32), np.empty((_DEPTH, MISSING + 1), np.uint8)
    question, source, gain = np.empty(most, np.uint32), np.empty(most, np.uint8), np.empty(most, np.float32)
    leaf, totals, sides = (
        np.empty(len(packed), np.uint8),
        np.empty(most, np.int64),
        np.empty((3, most), np.int64),
    )
    lines, chosen, reads = (
        np.empty(len(layouts), np.int64),
        np.empty(asked, layouts.dtype),
        np.empty((asked, 2), np.uint32),
    )
    leaves, totals[0] = 1, 0
    for i in range(len(packed)):
        leaf[i], totals[0] = 0, totals[0] + packed[i]
    for j in range(len(lines)):
        lines[j] = j
    for level in range(_DEPTH):
        bits = mixed_one(seed, level)
        for j in range(asked):
            other = j + mixed_one(bits, j) % (len(lines) - j)
            lines[j], lines[other] = lines[other], lines[j]
            chosen[j] = layouts[lines[j]]
        level_noise = noise[bits % (len(noise) // 2) :]
        j, slot, gained = _best_question(
            chosen,
            slots,
            rows,
            leaf,
            totals[:leaves],
            packed,
            ridge,
            level_noise,
            spread,
            sums,
            halves,
            gains,
            reads,
        )
        column[level], before = chosen[j].line, leaves
        mark_moves(chosen[j], slot, moves[level])
        bins = cells.bins[column_start(cells, chosen[j], 0, cells.row_count) :]
        leaves = _split(bins, moves[level], rows, packed, leaf, leaves, source, totals, sides)
        for at in range(before - 1, leaves - 1):
            question[at], gain[at] = level, gained / (leaves - before)
    return column, moves, question[: leaves - 1], source[: leaves - 1], gain[: leaves - 1]


class SymmetricBooster(Booster):
    """It trains on log loss, on one thread, at a fixed depth and rate, and knows no monotone columns."""

    def __init__(self, settings: Mapping[str, Any], rows: TreeRows) -> None:
        fewest = math.ceil(_COMMON * len(rows.y))
        columns = BinnedColumns.of(rows.X, rows.categorical, {}, (_BINS, 1), (_CATEGORIES, fewest))
        super().__init__(settings, rows, columns)
        self._slots = np.empty((len(rows.y), len(columns.layouts)), np.uint8)
        _slots_by_row(columns.cells, columns.layouts, self._slots)
        self._team.most = 1
        self._noise = self._rng.standard_normal(4 * columns.layouts["slots"].sum() + 2048, np.float32)
        self._rate, self._rounds = settings["learning_rate"], 0
        self._asked = math.ceil(settings["column_share"] * len(columns.layouts))
        gains = np.empty(columns.layouts["slots"].sum() + len(columns.layouts), np.float32)
        sums = np.empty(len(gains) << _DEPTH - 1, np.int64)
        self._scratch = sums, sums.view(np.int32), gains

    def _grow_tree(self, plan: Round, member: Member) -> tuple[BinnedTree, Array]:
        rows, _, packed, gradient_unit, hessian_unit = self._draw_rows(_ROW_SHARE, plan, member)
        cells, layouts, gradient = self._columns.cells, self._columns.layouts, self._gradient
        # Noise in the gains keeps trees apart. It fades as the steps taken add up.
        fading = 1 / (1 + math.exp(min(self._rounds * self._rate - math.log(len(gradient)), 30)))
        chance = math.sqrt(_ROW_SHARE * float(gradient @ gradient) / (float(self._hessian.sum()) + 1e-20))
        spread = fading * chance * math.sqrt(hessian_unit) / gradient_unit
        ridge = min(_RIDGE_IN_CHOOSING / hessian_unit, 1e15)  # More would overflow.
        column, moves, question, source, gain = _grow(
            cells,
            layouts,
            self._slots,
            rows,
            packed,
            ridge,
            self._asked,
            self._noise,
            spread,
            plan.seed,
            *self._scratch,
        )
        place, counts = self._find_leaves(column, moves, question, source, member)
        places = self._places[: len(gradient)]
        values = (
            _leaf_values(places, counts[place.argsort()], self._odds, self._y, self._weight)[place]
            * self._rate
        )
        self._rounds += 1
        gain = gain * (gradient_unit**2 / hessian_unit)
        return BinnedTree(column, moves, question, source, gain, values, counts), place
