"""Sending many rows down a tree at once.

Walking a tree row by row stalls on every branch. This visits every split, but for 1,024 rows in one step.

Put a tree's leaves in a line, with the side that stays before the side that moves. Each split is then a
border, at the place of its first leaf that moves. `past[k]` is the set of rows at place k or later, with a
bit for each row. A split that divides the leaves from `low` up to `high` at `middle` gives

    past[middle] = past[high] or (past[low] and the rows that its question moves).

A row's place is the number of borders that it has passed.
"""

from typing import Any, NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._simd import (
    FLOAT_ORDER,
    LANES,
    SET_BYTES,
    SET_ROWS,
    above,
    above_or_nan,
    add,
    aligned_zeros,
    all_rows,
    in_both,
    in_either,
    in_one,
    load,
    load_set,
    no_rows,
    other_than,
    picked,
    store,
    store_set,
    transpose_sets,
)
from metricfit._types import Array

MOST_LEAVES = 256  # A row's place is kept in a byte.
_TOGETHER = 8  # A row adds the values of so many trees in one go.
_ABOVE, _ABOVE_OR_MISSING, _OTHER_THAN = range(3)
_LINE = SET_ROWS + 16  # Columns that lay a power of two apart would push each other out of the cache.


@kernel(inner=True)
def line_up(source: Array, borders: Array, places: Array, ends: Array) -> None:
    """For one tree, fill in each split's low, middle and high, and each leaf's place. `ends` is scratch."""
    for leaf in range(len(source) + 1):
        ends[leaf] = 1
    for split in range(len(source) - 1, -1, -1):  # For now, the number of leaves that each is split into.
        ends[source[split]] += ends[split + 1]
    places[0] = 0
    for split in range(len(source)):
        old, new = source[split], split + 1
        middle = places[new] = ends[old] - ends[new]
        borders[split, 0], borders[split, 1], borders[split, 2] = places[old], middle, ends[old]
        ends[new], ends[old] = ends[old], middle


@kernel
def _line_up_all(splits: Array, source: Array, borders: Array, places: Array, ends: Array) -> None:
    for tree in range(len(splits) - 1):
        first = splits[tree]
        line_up(source[first : splits[tree + 1]], borders[first:], places[first + tree :], ends)


def empty_sets(count: int = MOST_LEAVES + 1) -> Array:
    return aligned_zeros((count, SET_BYTES), np.uint8)


@kernel(inner=True)
def route(
    asked: Array, borders: Array, answers: Array, leaves: int, past: Array, out: Array, block: int
) -> None:
    """Write the places of a set's rows in one tree, as bytes, to a block of `out`. `past` is scratch.

    Each split has `asked` one of the questions, and their `answers` are the sets of rows that they move.
    """
    store_set(past, 0, all_rows())
    store_set(past, leaves, no_rows())
    for i in range(len(asked)):
        moving = in_both(load_set(past, borders[i, 0]), load_set(answers, asked[i]))
        store_set(past, borders[i, 1], in_either(load_set(past, borders[i, 2]), moving))
    # A bit of the place changes at each border that is a multiple of that bit's value.
    rows = no_rows()
    for bit in range(7, -1, -1):
        for border in range(1 << bit, leaves, 2 << bit):
            rows = in_one(rows, load_set(past, border))
        store_set(out, 8 * block + bit, rows)
    transpose_sets(out, 8 * block)


class Routes(NamedTuple):
    """Trees as lists of steps. Each distinct question is asked once, however many splits have it.

    A split on categories takes a step for each of them, and each step narrows the rows of the one before.
    """

    relation: Array  # Per question, as are the next two.
    column: Array
    value: Array
    asked: Array  # Per step, as is the next.
    borders: Array
    starts: Array  # Per tree, and one more: its first step, and where its values begin.
    values: Array  # By place.

    @classmethod
    def of(cls, trees: Any, column: Array) -> "Routes":
        """The routes of `Trees` whose splits read these columns."""
        split = np.repeat(np.arange(len(column)), np.maximum(trees.code_counts, 1))
        coded, value = trees.code_counts[split] > 0, trees.threshold[split]
        value[coded] = trees.codes
        relation = np.where(coded, _OTHER_THAN, trees.missing_moves[split])
        keys = (3 * column[split].astype(np.int64) + relation << 32) + value.view(np.uint32)
        _, first, asked = np.unique(keys, return_index=True, return_inverse=True)
        questions = relation[first], column[split[first]], value[first]

        splits = np.append(0, trees.sizes.cumsum(dtype=np.int64))
        borders, places = np.empty((len(column), 3), np.uint16), np.empty(len(trees.values), np.int64)
        _line_up_all(splits, trees.source, borders, places, np.empty(MOST_LEAVES, np.int64))
        borders, narrowing = borders[split], np.flatnonzero(split[1:] == split[:-1]) + 1
        borders[narrowing, 0] = borders[narrowing, 1]
        leaves, values = splits + np.arange(len(splits)), np.zeros(len(places))
        values[places + leaves[:-1].repeat(np.diff(leaves))] = trees.values
        starts = np.column_stack([split.searchsorted(splits), leaves])
        return cls(*questions, asked.astype(np.uint32), borders, starts, values)

    def sums(self, X: Array, used: Array, offset: float) -> Array:
        """`offset` plus the trees' values, for float32 rows. The questions' columns are among the `used`."""
        out = np.full((-(-len(X) // SET_ROWS), SET_ROWS), offset)
        cells = aligned_zeros((len(used), _LINE), np.float32)
        found = aligned_zeros((_TOGETHER, SET_ROWS // LANES), np.uint64)
        _add_trees(X, used, *self, cells, empty_sets(len(self.value)), empty_sets(), found, out)
        return out.ravel()[: len(X)]


@kernel
def _add_trees(
    X: Array,
    used: Array,
    relation: Array,
    column: Array,
    value: Array,
    asked: Array,
    borders: Array,
    starts: Array,
    values: Array,
    cells: Array,
    answers: Array,
    past: Array,
    found: Array,
    out: Array,
) -> None:
    for block in range(len(out)):
        for at in range(SET_ROWS):
            row = block * SET_ROWS + FLOAT_ORDER[at]
            if row < len(X):
                for j in range(len(used)):
                    cells[j, at] = X[np.uint64(row), used[j]]
        for q in range(len(value)):
            if relation[q] == _ABOVE:
                store_set(answers, q, above(cells, column[q] * _LINE, value[q]))
            elif relation[q] == _ABOVE_OR_MISSING:
                store_set(answers, q, above_or_nan(cells, column[q] * _LINE, value[q]))
            else:
                store_set(answers, q, other_than(cells, column[q] * _LINE, value[q]))
        for group in range(0, len(starts) - 1, _TOGETHER):
            last = min(group + _TOGETHER, len(starts) - 1)
            for tree in range(group, last):
                first, end = starts[tree, 0], starts[tree + 1, 0]
                leaves = starts[tree + 1, 1] - starts[tree, 1]
                route(asked[first:end], borders[first:end], answers, leaves, past, found, tree - group)
            for word in range(SET_ROWS // LANES):
                total = load(out, block * SET_ROWS + word * LANES)
                for at in range(last - group):
                    total = add(total, picked(values, starts[group + at, 1], found[at, word]))
                store(out, block * SET_ROWS + word * LANES, total)
