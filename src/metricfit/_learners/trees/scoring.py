"""The kernels that score rows with many trees: a block in vector instructions, or a few one by one.

Walking a tree row by row stalls on every branch. So each split is applied to all rows of a block
at once, on one byte a row: the rows of leaf `source` whose byte passes the split's rank move to a
new leaf. That visits every split rather than one path, but 32 or 64 rows in a step.
"""

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array

BLOCK_ROWS = 1024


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
        block_bins = bins[start : start + BLOCK_ROWS]
        rows = len(block_bins)
        planes = np.empty((len(binned) + 1, rows), np.uint8)
        block = np.empty((categories.shape[1], rows), np.float32)
        for p in range(len(binned)):
            j = np.uint32(binned[p])
            for r in range(rows):
                planes[p, r] = tables[p, block_bins[r, j]]
        for k in range(categories.shape[1]):
            for r in range(rows):
                block[k, r] = categories[start + r, k]
        leaf, out = np.empty(rows, np.uint8), scores[start : start + rows]
        add_trees(block, planes, sizes, source, plane, rank, column, code_starts, codes, values, leaf, out)


@kernel
def link_nodes(sizes: Array, source: Array, roots: Array, links: Array) -> None:
    """Fill in the links of `Nodes`. From a tree's last split back, a leaf leads to its earliest split yet."""
    leads, first = np.empty(257, np.int32), 0
    for tree in range(len(sizes)):
        size = int(sizes[tree])
        for leaf in range(size + 1):
            leads[leaf] = -1 - (first + tree + leaf)
        for i in range(size - 1, -1, -1):
            split = first + i
            links[split, 0], links[split, 1] = leads[source[split]], leads[i + 1]
            leads[source[split]] = split
        roots[tree] = leads[0]
        first += size


@kernel
def walk(
    X: Array, roots: Array, splits: Array, codes: Array, values: Array, offset: float, out: Array
) -> None:
    """Score each row by following its path down each tree."""
    for i in range(len(out)):
        total = offset
        for at in roots:
            while at >= 0:
                split = splits[np.uint32(at)]
                x = X[i, np.uint32(split.column)]
                if split.code_count:
                    moves = True
                    for k in range(split.codes, split.codes + split.code_count):
                        moves &= x != codes[np.uint32(k)]
                else:
                    moves = x > split.threshold if x == x else split.missing_moves != 0
                at = split.next[np.int64(moves)]
            total += values[np.uint32(-1 - at)]
        out[i] = total
