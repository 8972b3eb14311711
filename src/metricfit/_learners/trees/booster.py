"""A round of boosting: take the gradients, draw rows, grow a tree, and add it to every row's score.

The settings have LightGBM's names, so that tests can give both the same ones.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._learners.trees.bins import BinnedColumns, BinnedTree, Cells, column_start
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.histograms import MISSING, ONE_ROW
from metricfit._learners.trees.routing import MOST_LEAVES, empty_sets, line_up, route
from metricfit._learners.trees.team import BLOCK_ROWS, Member, Team, meet
from metricfit._objectives.boosting import Derivatives, Flips, with_flips
from metricfit._simd import SET_ROWS, above, all_rows, in_both, other_than, store_set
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
_TOTAL = 2.0**30  # What the sizes of the rounded gradients add up to, and the Hessians too.
_MOST_LOG_ODDS = np.float32(40)
_MOST_STOOD_FOR = np.float32(2**30)
_SETS_AT_ONCE = 8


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


@kernel(reorder=True, inner=True)
def _size_sums(gradient: Array, hessian: Array, per_weight: Array) -> tuple[float, float]:
    total = squares = np.float32(0)
    for i in range(len(gradient)):
        size = max(abs(gradient[i]), hessian[i]) * per_weight[i]
        total, squares = total + size, squares + size * size
    return np.float64(total), np.float64(squares)


@kernel(reorder=True, inner=True)
def _sum_of_sizes(values: Array) -> np.float32:
    total = np.float32(0)
    for i in range(len(values)):
        total += abs(values[i])
    return total


@kernel(inner=True)
def _totals(board: Array, by_block: Array, at: int) -> tuple[float, float]:
    """Wait for the team, and add up two columns of what it found in each block."""
    meet(board)
    first = second = 1e-30
    for block in range(len(by_block)):
        first, second = first + by_block[block, at], second + by_block[block, at + 1]
    return first, second


@kernel
def draw_rows(
    gradient: Array,
    hessian: Array,
    per_weight: Array,
    sampling_threshold: float,
    share: float,
    seed: int,
    by_block: Array,
    board: Array,
    first: int,
    end: int,
) -> tuple[Array, Array, Array, float, float]:
    """Draw one tree's rows by the size of their gradients, so that easy rows cost little.

    Return those from `first` up to `end`; how many rows each stands for; their gradients and Hessians times
    that, rounded and packed; and the unit of each. A Hessian must not be negative.

    This is minimal variance sampling (Ibragimov and Gusev 2019). A row is sure of its place if its size is
    `sampling_threshold` times the typical one, and else has less chance. Sizes are per unit of weight, or one
    heavy row would crowd out the rest. A `share` of those rows is then kept.
    """
    for start in range(first, end, BLOCK_ROWS):
        block, stop = by_block[start // BLOCK_ROWS], start + BLOCK_ROWS
        block[0], block[1] = _size_sums(gradient[start:stop], hessian[start:stop], per_weight[start:stop])
    total, squares = _totals(board, by_block, 0)
    sure, kept = np.float32(sampling_threshold * squares / total + 1e-30), np.empty(BLOCK_ROWS, np.uint8)
    rows, factors = np.empty(end - first, np.uint32), np.empty(end - first, np.float32)
    gradients, hessians, count = (
        np.empty(end - first, np.float32),
        np.empty(end - first, np.float32),
        np.uint64(0),
    )
    for start in range(first, end, BLOCK_ROWS):
        low, high, before = np.uint64(start), np.uint64(min(start + BLOCK_ROWS, end)), count
        for i in range(low, high):
            size = max(abs(gradient[i]), hessian[i]) * per_weight[i]
            kept[i - low] = _uniform(i, seed) * sure < min(size, sure) * np.float32(share)
        for i in range(low, high):
            rows[count] = i
            count += kept[i - low]
        for at in range(before, count):
            gradients[at], hessians[at], factors[at] = (
                gradient[rows[at]],
                hessian[rows[at]],
                per_weight[rows[at]],
            )
        for at in range(before, count):
            factors[at] = max(sure / (max(abs(gradients[at]), hessians[at]) * factors[at]), np.float32(1))
            gradients[at] *= factors[at]
            hessians[at] *= factors[at]
        block = by_block[start // BLOCK_ROWS]
        block[2], block[3] = _sum_of_sizes(gradients[before:count]), _sum_of_sizes(hessians[before:count])
    gradient_sum, hessian_sum = _totals(board, by_block, 2)
    gradient_scale, hessian_scale = (
        np.float32(_TOTAL / (gradient_sum + 1e-20)),
        np.float32(_TOTAL / (hessian_sum + 1e-20)),
    )
    stood_for, packed = np.empty(np.int64(count), np.int32), np.empty(np.int64(count), np.int64)
    for at in range(count):
        stood_for[at] = np.rint(min(factors[at] * np.float32(ONE_ROW), _MOST_STOOD_FOR))
        upper, lower = np.rint(gradients[at] * gradient_scale), np.rint(hessians[at] * hessian_scale)
        packed[at] = (np.int64(np.int32(upper)) << 32) + np.int32(lower)
    return rows[:count], stood_for, packed, 1 / np.float64(gradient_scale), 1 / np.float64(hessian_scale)


@kernel
def _log_loss(
    odds: Array, y: Array, weight: Array, gradient: Array, hessian: Array, first: int, end: int
) -> None:
    one = np.float32(1)
    for i in range(np.uint64(first), np.uint64(end)):
        against = one / (one + odds[i])
        gradient[i] = weight[i] * (-against if y[i] else odds[i] * against)
        hessian[i] = weight[i] * odds[i] * against * against


@kernel(inner=True)
def _answer(
    cells: Cells, layout: Any, moves: Array, first: int, end: int, answers: Array, question: int
) -> None:
    """Find the rows that one question moves. Each set of rows has a page of `answers`."""
    start, last = column_start(cells, layout, first, end) + first, -1
    for bin_ in range(np.uint32(layout.bins)):
        last += 1 - moves[bin_]
    for page in range((end - first + SET_ROWS - 1) // SET_ROWS):
        cell, moving = start + page * SET_ROWS, all_rows()
        if layout.categorical:
            for bin_ in range(np.uint32(layout.bins)):
                if not moves[bin_]:
                    moving = in_both(moving, other_than(cells.bins, cell, bin_))
        else:
            moving = above(cells.bins, cell, last)
        if not moves[MISSING]:
            moving = in_both(moving, other_than(cells.bins, cell, MISSING))
        store_set(answers, page * MOST_LEAVES + question, moving)


@kernel
def _find_places(
    cells: Cells,
    layouts: Array,
    column: Array,
    moves: Array,
    asked: Array,
    source: Array,
    answers: Array,
    past: Array,
    places: Array,
    first: int,
    end: int,
) -> tuple[Array, Array]:
    """Write the place of each row's leaf, as in `routing`. Return each leaf's place and count of rows."""
    borders, place = np.empty((len(source), 3), np.uint16), np.empty(len(source) + 1, np.int64)
    line_up(source, borders, place, np.empty(len(place), np.int64))
    for start in range(first, end, _SETS_AT_ONCE * SET_ROWS):
        stop = min(start + _SETS_AT_ONCE * SET_ROWS, end)
        for q in range(len(column)):
            _answer(cells, layouts[column[q]], moves[q], start, stop, answers, q)
        for page in range((stop - start + SET_ROWS - 1) // SET_ROWS):
            route(
                asked,
                borders,
                answers[page * MOST_LEAVES :],
                len(place),
                past,
                places,
                start // SET_ROWS + page,
            )
    # Four tallies for each place, so that a run of one does not stall.
    tallies, counts = np.empty(4 * len(place), np.int32), np.empty(len(place), np.int32)
    for k in range(len(tallies)):
        tallies[k] = 0
    for row in range(np.uint64(first), np.uint64(end)):
        tallies[np.uint64(4 * places[row]) + (row & np.uint64(3))] += 1
    for leaf in range(len(place)):
        k = 4 * place[leaf]
        counts[leaf] = tallies[k] + tallies[k + 1] + tallies[k + 2] + tallies[k + 3]
    return place, counts


@kernel
def _add_values(values: Array, place: Array, places: Array, scores: Array, first: int, end: int) -> None:
    by_place = np.empty(len(place), np.float32)
    for leaf in range(len(place)):
        by_place[place[leaf]] = values[leaf]
    for row in range(np.uint64(first), np.uint64(end)):
        scores[row] += by_place[places[row]]


def _log_odds(rows: TreeRows) -> float:
    y, weight, flips = rows.y, rows.weight, rows.flips
    share = flips.base_rate(y, weight) if flips else np.average(y, weights=weight)
    share = np.clip(share, 1e-15, 1 - 1e-15)
    return float(np.log(share / (1 - share)))


class Round(NamedTuple):
    """What is decided for a tree before the team grows it."""

    leaves: int
    rate: float
    seed_of_rows: int
    seed: int
    columns: Array | None


class Booster(ABC):
    """Adds one tree after another to the rows' scores, by default for log loss."""

    def __init__(
        self, settings: Mapping[str, Any], rows: TreeRows, columns: BinnedColumns, slots: int = 0
    ) -> None:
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
        self._team, blocks = Team(count, slots), -(-count // BLOCK_ROWS)
        self._by_block, self._places = np.empty((blocks, 4)), np.empty(blocks * BLOCK_ROWS, np.uint8)
        self._sets = cache(lambda member: (empty_sets(_SETS_AT_ONCE * MOST_LEAVES), empty_sets()))

    @abstractmethod
    def _grow_tree(self, plan: Round, member: Member) -> tuple[BinnedTree, Array]:
        """The next tree, with the counts of this member's rows; and the place of each leaf."""

    def _draw_columns(self) -> Array | None:
        """The columns of the next tree, or None for all."""
        return None

    def boost(self, leaves: int, rate: float) -> None:
        """Add a tree of up to so many leaves, at this learning rate, unless no split is found."""
        if not len(self._columns.layouts):
            return
        if self._objective:
            weight = np.ones(len(self._y)) if self._given_weight is None else self._given_weight
            self._gradient[:], self._hessian[:] = self._objective(self.scores.astype(float), self._y, weight)
        plan = Round(
            leaves, rate, self._seeds.getrandbits(63), self._seeds.getrandbits(63), self._draw_columns()
        )
        tree, *others = self._team.run(partial(self._take_part, plan))
        for other in others:
            tree.counts[:] += other.counts
        if len(tree.source):
            self._grown.append(tree)

    def _take_part(self, plan: Round, member: Member) -> BinnedTree:
        """One member's part in a round."""
        _, _, first, end = member
        if not self._objective:
            odds = self._odds[first:end]
            np.exp(np.minimum(self.scores[first:end], _MOST_LOG_ODDS, out=odds), out=odds)
            _log_loss(self._odds, self._y, self._weight, self._gradient, self._hessian, first, end)
        tree, place = self._grow_tree(plan, member)
        if len(tree.source):
            _add_values(tree.values, place, self._places, self.scores, first, end)
        return tree

    def pop_forest(self) -> Forest:
        """What the rounds since the last call have added to the scores."""
        forest = Forest(self._columns.trees(self._grown), self._offset)
        self._grown, self._offset = [], 0.0
        return forest

    def _draw_rows(
        self, share: float, plan: Round, member: Member
    ) -> tuple[Array, Array, Array, float, float]:
        rule = float(self._settings["sampling_threshold"]), float(share), plan.seed_of_rows
        sizes = self._gradient, self._hessian, self._per_weight
        return draw_rows(*sizes, *rule, self._by_block, member.board, member.first, member.end)

    def _find_leaves(
        self, column: Array, moves: Array, question: Array, source: Array, member: Member
    ) -> tuple[Array, Array]:
        columns, (answers, past), rows = self._columns, self._sets(member.number), (member.first, member.end)
        return _find_places(
            columns.cells,
            columns.layouts,
            column,
            moves,
            question,
            source,
            answers,
            past,
            self._places,
            *rows,
        )
