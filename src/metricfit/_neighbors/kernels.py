"""The compiled loops of neighbour search.

Every search fills a *shortlist* for each query: the `keys` and `rows` of candidates, and a `state` of
(size, size at which to prune next, limit). It holds every row seen whose key is under the limit.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from metricfit._jit import kernel
from metricfit._lanes import splat
from metricfit._types import Array

# Keys are compared with the limit this many at a time, so arrays of keys are padded with NaN to a multiple.
LANES = 64
SIZE, PRUNE_AT, LIMIT = 0, 1, 2
# Squared distances that differ by less than this share are tied: it is rounding that tells them apart.
TIE = 1e-12


@intrinsic
def _at_most(_: Any, values: Any, start: Any, limit: Any) -> Any:
    """Bit i tells whether the flat array's `values[start + i] <= limit`, for LANES values at once."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(values.dtype), LANES)
        first = builder.gep(context.make_array(values)(context, builder, args[0]).data, [args[1]])
        loaded = builder.load(builder.bitcast(first, vector.as_pointer()), align=1)
        spread = splat(builder, args[2], LANES)
        return builder.bitcast(builder.fcmp_ordered("<=", loaded, spread), ir.IntType(LANES))

    return types.int64(values, types.intp, values.dtype), emit


@intrinsic
def _lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@kernel
def _prune(keys: Array, rows: Array, state: Array, keep: int, margin: float, share: float) -> None:
    """Lower the limit to just above the `keep`-th key, and drop what lies beyond.

    Counting takes vector instructions and no branches, which makes this quicker than a heap.
    """
    size = int(state[SIZE])
    low, high = -np.inf, np.inf
    for i in range(size):
        pivot = keys[i]
        if (low < pivot) & (pivot < high):
            count = 0
            for j in range(size):
                count += keys[j] <= pivot
            if count < keep:
                low = pivot
            else:
                high = pivot
                if count <= keep + keep // 16:
                    break
    limit = min(state[LIMIT], high + share * abs(high) + margin)
    while True:
        kept = 0
        for i in range(size):
            key = keys[i]
            keys[kept], rows[kept] = key, rows[i]
            kept += key < limit
        size = kept
        if size <= len(keys) // 2:
            break
        limit = min(limit, high)  # The ties do not fit. If they matter, the search is run again.
    state[SIZE], state[LIMIT] = size, limit
    state[PRUNE_AT] = min(max(size, keep) * 3 // 2 + 8, len(keys) - LANES)


@kernel
def offer_tile(
    tile: Array, first: int, keys: Array, rows: Array, state: Array, keep: int, margin: Array, share: float
) -> None:
    """Add to each query's shortlist from its line of `tile`, the keys of rows `first` and on."""
    width = tile.shape[1]
    for q in range(len(tile)):
        size, limit = int(state[q, SIZE]), state[q, LIMIT]
        for start in range(0, width, LANES):
            bits = _at_most(tile, q * width + start, limit)
            if bits:
                while bits:
                    at = start + _lowest_bit(bits)
                    keys[q, size], rows[q, size] = tile[q, at], first + at
                    size += 1
                    bits &= bits - 1
                state[q, SIZE] = size
                if size >= state[q, PRUNE_AT]:
                    _prune(keys[q], rows[q], state[q], keep, margin[q], share)
                    size, limit = int(state[q, SIZE]), state[q, LIMIT]


@kernel(reorder=True)
def walk_tree(
    queries: Array,
    scale: Array,
    boxes: Array,
    right: Array,
    leaves: Array,
    keys: Array,
    rows: Array,
    state: Array,
    keep: int,
) -> int:
    """Fill the shortlists from a k-d tree, nearer child first. Returns the number of leaves read."""
    stack, gaps = np.empty(128, np.int64), np.empty(128)
    distances = np.empty(LANES)
    read = 0
    for q in range(len(queries)):
        stack[0], gaps[0], top = 0, 0.0, 1
        while top:
            top -= 1
            node = stack[top]
            if gaps[top] >= state[q, LIMIT]:
                continue
            if right[node] > 0:
                near, far, near_gap, far_gap = node + 1, right[node], 0.0, 0.0
                for j in range(len(scale)):
                    x = queries[q, j]
                    a = max(max(boxes[near, 0, j] - x, x - boxes[near, 1, j]), 0.0) * scale[j]
                    b = max(max(boxes[far, 0, j] - x, x - boxes[far, 1, j]), 0.0) * scale[j]
                    near_gap += a * a
                    far_gap += b * b
                if far_gap < near_gap:
                    near, far, near_gap, far_gap = far, near, far_gap, near_gap
                stack[top], gaps[top], stack[top + 1], gaps[top + 1] = far, far_gap, near, near_gap
                top += 2
                continue
            leaf = -right[node]
            read += 1
            for i in range(LANES):
                distances[i] = 0.0
            for j in range(len(scale)):
                x, factor = queries[q, j], scale[j]
                for i in range(LANES):
                    step = (leaves[leaf, j, i] - x) * factor
                    distances[i] += step * step
            size = int(state[q, SIZE])
            bits = _at_most(distances, 0, state[q, LIMIT])
            while bits:
                at = _lowest_bit(bits)
                keys[q, size], rows[q, size] = distances[at], leaf * LANES + at
                size += 1
                bits &= bits - 1
            state[q, SIZE] = size
            if size >= state[q, PRUNE_AT]:
                _prune(keys[q], rows[q], state[q], keep, 1e-300, 4 * TIE)
    return read


@kernel
def prune_all(keys: Array, rows: Array, state: Array, keep: int, margin: Array, share: float) -> None:
    """Trim every shortlist once more, so that few distances are left to measure and sort."""
    for q in range(len(keys)):
        _prune(keys[q], rows[q], state[q], keep, margin[q], share)


@kernel(reorder=True)
def measure_dense(queries: Array, X: Array, scale: Array, keys: Array, rows: Array, state: Array) -> None:
    """Replace the keys by squared distances. Subtracting first keeps them exact far from the origin."""
    for q in range(len(queries)):
        # Touching every candidate first lets the memory fetch them together, and not one by one.
        for j in range(0, len(scale), 16):
            for i in range(int(state[q, SIZE])):
                keys[q, i] += X[rows[q, i], j]
        for i in range(int(state[q, SIZE])):
            row, total = rows[q, i], 0.0
            for j in range(len(scale)):
                step = (X[row, j] - queries[q, j]) * scale[j]
                total += step * step
            keys[q, i] = total


@kernel
def sparse_keys(queries: tuple, first: int, columns: tuple, lengths: Array, tile: Array) -> None:
    """Fill `tile` with |x|² - 2 q·x for queries `first` and on, from the rows held by column."""
    q_values, q_columns, q_starts = queries
    values, rows, starts = columns
    for q in range(len(tile)):
        for row in range(len(lengths)):
            tile[q, row] = lengths[row]
        for a in range(q_starts[first + q], q_starts[first + q + 1]):
            factor = -2.0 * q_values[a]
            for b in range(np.uint64(starts[q_columns[a]]), np.uint64(starts[q_columns[a] + 1])):
                tile[q, np.uint64(rows[b])] += factor * values[b]


@kernel
def measure_sparse(queries: tuple, X: tuple, scale: Array, keys: Array, rows: Array, state: Array) -> None:
    """`measure_dense` for rows in CSR form: the row's own columns, then the query's that it lacks."""
    q_values, q_columns, q_starts = queries
    values, columns, starts = X
    # By column: the query's value, and the last candidate that had the column too.
    spread, shared = np.zeros(len(scale)), np.zeros(len(scale), np.int64)
    candidate = 0
    for q in range(len(keys)):
        for a in range(q_starts[q], q_starts[q + 1]):
            spread[q_columns[a]] = q_values[a]
        for i in range(int(state[q, SIZE])):
            candidate += 1
            total = 0.0
            for b in range(np.uint64(starts[rows[q, i]]), np.uint64(starts[rows[q, i] + 1])):
                j = np.uint64(columns[b])
                total += ((values[b] - spread[j]) * scale[j]) ** 2
                shared[j] = candidate
            for a in range(np.uint64(q_starts[q]), np.uint64(q_starts[q + 1])):
                j = np.uint64(q_columns[a])
                total += (q_values[a] * scale[j]) ** 2 * (shared[j] != candidate)
            keys[q, i] = total
        for a in range(q_starts[q], q_starts[q + 1]):
            spread[q_columns[a]] = 0.0


@kernel
def tally(
    distances: Array, rows: Array, floors: Array, copies: Array, mass: Array, ks: Array, votes: Array
) -> Array:
    """Sum `mass` over the k nearest rows into `votes`, for each of the rising `ks`.

    `distances` are sorted and end in infinity, and no row left off lies under the query's floor. Rows
    tied for the last places share them. Returns how many rows tie for first place, or 0 for a query
    whose shortlist does not settle the vote.
    """
    nearest = np.zeros(len(distances))
    inside = np.empty(mass.shape[1])
    for q in range(len(distances)):
        inside[:] = 0.0
        last, reached, begin, taken = -1, 0.0, 0, 0.0
        edge = np.inf
        for slot in range(len(ks)):
            while reached < ks[slot] and distances[q, last + 1] < np.inf:
                last += 1
                reached += copies[rows[q, last]]
            edge = distances[q, last] if reached >= ks[slot] else np.inf
            if edge * (1 + 2 * TIE) >= floors[q]:
                edge = np.inf
                break
            while distances[q, begin] < edge * (1 - TIE):
                taken += copies[rows[q, begin]]
                for c in range(len(inside)):
                    inside[c] += mass[rows[q, begin], c]
                begin += 1
            end, tied = begin, 0.0
            while distances[q, end] <= edge * (1 + TIE):
                tied += copies[rows[q, end]]
                for c in range(len(inside)):
                    votes[q, slot, c] += mass[rows[q, end], c]
                end += 1
            for c in range(len(inside)):
                votes[q, slot, c] = inside[c] + votes[q, slot, c] * (ks[slot] - taken) / tied
        end = 0
        while edge < np.inf and distances[q, end] <= distances[q, 0] * (1 + TIE):
            nearest[q] += copies[rows[q, end]]
            end += 1
    return nearest
