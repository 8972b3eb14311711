"""Sums of outer products of shifted rows, for each of several groups, in one read of the rows.

Rows are dealt into one block per group, and each block is multiplied by itself as it fills. BLAS does
that for wide rows. On narrow ones it spends most of its time repacking, so a kernel of our own works
on the block as it lies.
"""

from typing import NamedTuple

import numpy as np

from metricfit._jit import has_avx512, kernel
from metricfit._lanes import (
    LANES,
    add_scaled,
    aligned_zeros,
    greatest,
    least,
    load,
    multiply,
    padded,
    prefetch,
    repeated,
    store,
    subtract,
)
from metricfit._solvers.linalg.arrays import read_only
from metricfit._types import Array

NARROW = 128  # Rows with fewer columns use our kernel.
_AHEAD, _LINES_A_TILE = 128, 12  # Rows, and cache lines.


class Products(NamedTuple):
    """For each group: Σ weight · u uᵀ, Σ weight · u and Σ weight, where u = x − shift; and its rows.

    Groups 2k and 2k + 1 use the first and second shift, and share `low[k]` and `high[k]`.
    """

    outer: Array
    sums: Array
    mass: Array
    rows: Array
    low: Array
    high: Array


def group_products(X: Array, group: Array, groups: int, root: Array, shift: Array, dtype: type) -> Products:
    """`root` is the square root of each row's weight. Wide blocks are multiplied in `dtype`."""
    d = X.shape[1]
    narrow = d < NARROW
    width = padded(d + 1) if narrow else d + 1  # A last column of roots yields the plain sums.
    height = 64 if narrow else min(2048, len(X) + 1)
    blocks = aligned_zeros((groups, height, width), float if narrow else dtype)
    outer = aligned_zeros((groups, width, width))
    filled, rows, mass = np.zeros(groups, np.int64), np.zeros(groups), np.zeros(groups)
    low, high = np.full((groups // 2, d), np.inf), np.full((groups // 2, d), -np.inf)

    def flush(g: int) -> None:
        block = blocks[g, : filled[g]]
        outer[g] += block.T @ block
        filled[g] = 0

    X = read_only(np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else float))
    state = blocks, filled, outer if narrow else outer[:0], rows, mass, low, high, has_avx512()
    row = 0
    while (row := _deal(X, group, root, shift, row, *state)) < len(X):
        flush(int(group[row]))
    for g in np.flatnonzero(filled).tolist():
        flush(g)
    if narrow:
        outer = np.tril(outer) + np.tril(outer, -1).transpose(0, 2, 1)
    return Products(outer[:, :d, :d], outer[:, d, :d], mass, rows, low, high)


@kernel
def _add_tile(block: Array, outer: Array, top: int, left: int) -> None:
    """outer[top : top + 8, left : left + 8] += the same tile of block.T @ block, summed in registers."""
    width = block.shape[1]
    at = top * width + left
    s0, s1 = load(outer, at), load(outer, at + width)
    s2, s3 = load(outer, at + 2 * width), load(outer, at + 3 * width)
    s4, s5 = load(outer, at + 4 * width), load(outer, at + 5 * width)
    s6, s7 = load(outer, at + 6 * width), load(outer, at + 7 * width)
    top = max(top, 0)  # Tells the compiler that no index counts from the end.
    for i in range(len(block)):
        x = load(block, i * width + left)
        s0, s1 = add_scaled(s0, block[i, top], x), add_scaled(s1, block[i, top + 1], x)
        s2, s3 = add_scaled(s2, block[i, top + 2], x), add_scaled(s3, block[i, top + 3], x)
        s4, s5 = add_scaled(s4, block[i, top + 4], x), add_scaled(s5, block[i, top + 5], x)
        s6, s7 = add_scaled(s6, block[i, top + 6], x), add_scaled(s7, block[i, top + 7], x)
    for total in (s0, s1, s2, s3, s4, s5, s6, s7):
        store(outer, at, total)
        at += width


@kernel
def _add_half_tile(block: Array, outer: Array, top: int, left: int) -> None:
    """Four rows of a tile. Without AVX-512, the sums of a whole one do not fit in the registers."""
    width = block.shape[1]
    at = top * width + left
    s0, s1 = load(outer, at), load(outer, at + width)
    s2, s3 = load(outer, at + 2 * width), load(outer, at + 3 * width)
    top = max(top, 0)
    for i in range(len(block)):
        x = load(block, i * width + left)
        s0, s1 = add_scaled(s0, block[i, top], x), add_scaled(s1, block[i, top + 1], x)
        s2, s3 = add_scaled(s2, block[i, top + 2], x), add_scaled(s3, block[i, top + 3], x)
    for total in (s0, s1, s2, s3):
        store(outer, at, total)
        at += width


@kernel
def _deal(
    X: Array,
    group: Array,
    root: Array,
    shift: Array,
    start: int,
    blocks: Array,
    filled: Array,
    outer: Array,
    rows: Array,
    mass: Array,
    low: Array,
    high: Array,
    tall: bool,
) -> int:
    """Deal rows from `start`. A full block goes to the lower triangle of `outer`.

    If `outer` is empty, return instead the first row whose block is full.
    """
    d, fetched, line = X.shape[1], 0, 64 // X.itemsize
    for i in range(start, len(X)):
        g, r = group[i], root[i]
        if r == 0:
            continue
        if filled[g] == blocks.shape[1]:
            if len(outer) == 0:
                return i
            block, total = blocks[g], outer[g]
            for top in range(0, d + 1, LANES if tall else LANES // 2):
                for left in range(0, top + 1, LANES):
                    # Memory would stand idle while the tiles are multiplied.
                    fetched = min(max(fetched, i * d), (i + _AHEAD) * d)
                    for _ in range(_LINES_A_TILE):
                        prefetch(X, fetched)
                        fetched += line
                    if tall:
                        _add_tile(block, total, top, left)
                    else:
                        _add_half_tile(block, total, top, left)
            filled[g] = 0
        slot, c, pair = filled[g], g & 1, g >> 1
        filled[g] += 1
        rows[g] += 1
        mass[g] += r * r
        blocks[g, slot, d] = r
        dealt = (g * blocks.shape[1] + slot) * blocks.shape[2]
        for first in range(0, d if d >= LANES else 0, LANES):
            j = min(first, d - LANES)  # The last run of columns overlaps the one before.
            x, bound = load(X, i * d + j), pair * d + j
            # With no other store between a bound's load and its own, the compiler would use a masked
            # store. On AMD's Zen 3 those take half as long as all the rest.
            lowest, highest = least(load(low, bound), x), greatest(load(high, bound), x)
            store(blocks, dealt + j, multiply(subtract(x, load(shift, c * d + j)), repeated(r)))
            store(low, bound, lowest)
            store(high, bound, highest)
        for j in range(d if d < LANES else 0):
            blocks[g, slot, j] = (X[i, j] - shift[c, j]) * r
            low[pair, j], high[pair, j] = min(low[pair, j], X[i, j]), max(high[pair, j], X[i, j])
    return len(X)
