"""The compiled loops of neighbour search.

Every search fills a *shortlist* for each query: the `keys` and `rows` of candidates, and a `state` of
(size, size at which to prune next, limit). It holds every row seen whose key is under the limit.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from metricfit._jit import kernel
from metricfit._simd import has_avx512, has_feature, splat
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
                    at = start + trailing_zeros(bits)
                    keys[q, size], rows[q, size] = tile[q, at], first + at
                    size += 1
                    bits &= bits - 1
                state[q, SIZE] = size
                if size >= state[q, PRUNE_AT]:
                    _prune(keys[q], rows[q], state[q], keep, margin[q], share)
                    size, limit = int(state[q, SIZE]), state[q, LIMIT]


@kernel(reorder=True)
def walk_tree(queries: Array, scale: Array, tree: tuple, lists: tuple, keep: int) -> int:
    """Fill the shortlists from a k-d tree, nearer child first. Returns the number of leaves read."""
    boxes, right, leaves = tree
    keys, rows, state = lists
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
                at = trailing_zeros(bits)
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
def sum_votes(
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


# One step multiplies HEIGHT queries by WIDTH rows: as many sums as can stay in the registers.
HEIGHT, WIDTH, _VECTOR = 6, 64 if has_avx512() else 16, 16
_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, _VECTOR)
# Rows are scaled to this length before rounding, so that no product of two overflows 32 bits.
LENGTH = 32000.0


def rounded(X: Array, lengths: Array, multiple: int) -> tuple[Array, Array]:
    """Rows as pairs of int16, each pair one int32, and the factors that restore their squared `lengths`.

    The rows are padded with zeros to a `multiple`.
    """
    count = -(-len(X) // multiple) * multiple
    whole, factors = np.zeros((count, X.shape[1] + X.shape[1] % 2), np.int16), np.zeros(count, np.float32)
    steps = np.sqrt(np.maximum(lengths, 1e-200)) / LENGTH
    whole[: len(X), : X.shape[1]], factors[: len(X)] = np.rint(X / steps[:, None]), steps
    return whole.view(np.int32), factors


def _vector_at(builder: Any, start: Any, part: int, element: Any) -> Any:
    """A pointer to the `part`-th vector after `start`."""
    first = builder.gep(start, [ir.IntType(64)(part * _VECTOR)])
    return builder.bitcast(first, ir.VectorType(element, _VECTOR).as_pointer())


def _add_pair_products(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Multiply the int16 halves of two vectors, and add each word's two products to `total`."""
    if has_avx512() and has_feature("avx512vnni"):
        # LLVM would split this instruction in two, which shortens a chain of sums but slows many at once.
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(_WORDS, [_WORDS] * 3)
        return builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", [total, a, b], side_effect=False)
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * _VECTOR) for bits in (16, 32))
    product = builder.mul(*(builder.sext(builder.bitcast(packed, narrow), wide) for packed in (a, b)))
    lanes = (_WORDS(list(range(first, 2 * _VECTOR, 2))) for first in (0, 1))
    pairs = builder.add(*(builder.shuffle_vector(product, product, picked) for picked in lanes))
    return builder.add(total, pairs)


@intrinsic
def _step(
    _: Any, left: Any, left_factors: Any, panel: Any, factors: Any, offsets: Any, out: Any, stride: Any
) -> Any:
    """`multiply` for HEIGHT queries and one panel. Lines of the flat `out` are `stride` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = [
            context.make_array(kind)(context, builder, at) for kind, at in zip(signature.args, args[:6])
        ]
        left, left_factors, panel, factors, offsets, out = (array.data for array in arrays)
        pairs = builder.extract_value(arrays[0].shape, 1)
        index, real, parts = pairs.type, ir.FloatType(), range(WIDTH // _VECTOR)
        sums = [[cgutils.alloca_once_value(builder, _WORDS(None)) for _ in parts] for _ in range(HEIGHT)]
        with cgutils.for_range(builder, pairs) as loop:
            line = builder.gep(panel, [builder.mul(loop.index, index(WIDTH))])
            row_vectors = [builder.load(_vector_at(builder, line, part, _WORD), align=4) for part in parts]
            for q in range(HEIGHT):
                at = builder.add(builder.mul(index(q), pairs), loop.index)
                query = splat(builder, builder.load(builder.gep(left, [at])), _VECTOR)
                for total, other in zip(sums[q], row_vectors):
                    builder.store(_add_pair_products(builder, builder.load(total), query, other), total)
        for q in range(HEIGHT):
            query = splat(builder, builder.load(builder.gep(left_factors, [index(q)])), _VECTOR)
            line = builder.gep(out, [builder.mul(index(q), args[6])])
            for part in parts:
                factor, offset = (
                    builder.load(_vector_at(builder, a, part, real), align=4) for a in (factors, offsets)
                )
                product = builder.fmul(builder.sitofp(builder.load(sums[q][part]), factor.type), factor)
                key = builder.fadd(builder.fmul(product, query), offset)
                builder.store(key, _vector_at(builder, line, part, real), align=4)
        return context.get_dummy_value()

    return types.none(left, left_factors, panel, factors, offsets, out, types.intp), emit


@kernel(reorder=True)
def multiply(
    left: Array, left_factors: Array, panels: Array, factors: Array, offsets: Array, out: Array
) -> None:
    """out[q, i] = offsets[i] + left_factors[q] · factors[i] · (left[q] · row i), for C-ordered arrays.

    `panels` holds the rows by column, in shape (rows / WIDTH, pairs, WIDTH).
    """
    for number in range(len(panels)):
        panel, at = panels[number], number * WIDTH
        for q in range(0, len(left), HEIGHT):
            _step(left[q:], left_factors[q:], panel, factors[at:], offsets[at:], out[q, at:], out.shape[1])
