"""Scoring a block of rows with many trees, in vector instructions.

Walking a tree row by row stalls on every branch. Here each split is applied to all rows of a block
at once, on one byte a row: the rows of leaf `source` whose byte passes the split's rank move to a
new leaf. That visits every split rather than one path, but 32 or 64 rows in a step.
"""

from typing import NamedTuple

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array

BLOCK_ROWS = 1024
_PER_PLANE = 255  # A byte can count this many thresholds.


class Planes(NamedTuple):
    """How numbers become bytes. A plane counts, for each row, how many of its thresholds the row exceeds."""

    column: Array  # Per plane.
    missing: Array  # Per plane: the byte of a missing value, 0 or 255.
    starts: Array  # Per plane, and one more: where its thresholds begin.
    thresholds: Array
    plane: Array  # Per split. Splits on categories share a spare plane, the last.
    rank: Array  # Per split: a row moves when its byte is above this.


def plan_planes(column: Array, threshold: Array, missing_moves: Array, numeric: Array) -> Planes:
    """Group the distinct numeric tests by column and by the side that missing values take."""
    # Flipping these bits makes float32 values sort as integers, so that one key orders a whole test.
    bits = threshold[numeric].view(np.int32).astype(np.int64)
    group = 2 * column[numeric].astype(np.int64) + missing_moves[numeric]
    keys = (group << 32) + np.where(bits < 0, ~bits, bits + 2**31)
    _, first, test_of_split = np.unique(keys, return_index=True, return_inverse=True)
    group = group[first]
    rank_of_test = (np.arange(len(group)) - np.searchsorted(group, group)) % _PER_PLANE
    starts = np.flatnonzero(rank_of_test == 0)

    plane = np.full(len(column), len(starts), np.uint32)
    plane[numeric] = (np.cumsum(rank_of_test == 0) - 1)[test_of_split]
    rank = np.zeros(len(column), np.uint8)
    rank[numeric] = rank_of_test[test_of_split]
    return Planes(
        column=(group[starts] // 2).astype(np.uint32),
        missing=(group[starts] % 2 * 255).astype(np.uint8),
        starts=np.append(starts, len(group)).astype(np.uint32),
        thresholds=threshold[numeric][first],
        plane=plane,
        rank=rank,
    )


@kernel
def fill_planes(
    block: Array,
    column: Array,
    missing: Array,
    starts: Array,
    thresholds: Array,
    planes: Array,
    counts: Array,
) -> None:
    """Turn `block`, shaped (columns, rows), into bytes. `counts` is scratch: one int32 a row."""
    rows = block.shape[1]
    for p in range(len(column)):
        j, if_missing = column[p], missing[p]
        for r in range(rows):
            counts[r] = 0
        for k in range(starts[p], starts[p + 1]):
            threshold = thresholds[k]
            for r in range(rows):
                counts[r] += block[j, r] > threshold
        for r in range(rows):
            planes[p, r] = counts[r] if block[j, r] == block[j, r] else if_missing


@kernel
def add_trees(
    block: Array,
    planes: Array,
    sizes: Array,
    source: Array,
    plane: Array,
    rank: Array,
    column: Array,
    code_starts: Array,
    codes: Array,
    values: Array,
    leaf: Array,
    scores: Array,
) -> None:
    """Add every tree's leaf value to `scores`. `leaf` is scratch: one byte a row."""
    rows = block.shape[1]
    split = np.uint32(0)
    first_leaf = np.uint32(0)
    for size in sizes:
        for r in range(rows):
            leaf[r] = 0
        for i in range(size):
            p, j = plane[split], column[split]
            if code_starts[split] < code_starts[split + 1]:
                for r in range(rows):
                    planes[p, r] = 1
                for k in range(code_starts[split], code_starts[split + 1]):
                    code = codes[k]
                    for r in range(rows):
                        planes[p, r] &= block[j, r] != code
            old, new, above = source[split], np.uint8(i + 1), rank[split]
            for r in range(rows):
                # A row's leaf number only ever rises. A maximum compiles to a plain store, which
                # is much quicker on some processors than the masked store that an `if` gives.
                leaf[r] = max(leaf[r], np.uint8(new * ((leaf[r] == old) & (planes[p, r] > above))))
            split = np.uint32(split + 1)
        for r in range(rows):
            scores[r] += values[first_leaf + leaf[r]]
        first_leaf = np.uint32(first_leaf + size + 1)


@kernel
def add_binned(
    bins: Array,
    categories: Array,
    binned: Array,
    tables: Array,
    sizes: Array,
    source: Array,
    plane: Array,
    rank: Array,
    column: Array,
    code_starts: Array,
    codes: Array,
    values: Array,
    scores: Array,
) -> None:
    """`add_trees` for any number of binned rows. Plane p is `tables[p]` at the bins of column `binned[p]`."""
    for start in range(0, len(scores), BLOCK_ROWS):
        own = bins[start : start + BLOCK_ROWS]
        rows = len(own)
        planes, block = (
            np.empty((len(binned) + 1, rows), np.uint8),
            np.empty((categories.shape[1], rows), np.float32),
        )
        for p in range(len(binned)):
            j = np.uint32(binned[p])
            for r in range(rows):
                planes[p, r] = tables[p, own[r, j]]
        for k in range(categories.shape[1]):
            for r in range(rows):
                block[k, r] = categories[start + r, k]
        leaf, out = np.empty(rows, np.uint8), scores[start : start + rows]
        add_trees(block, planes, sizes, source, plane, rank, column, code_starts, codes, values, leaf, out)
