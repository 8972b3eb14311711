"""Sums of outer products of shifted rows, for each of several groups, in one read of the rows.

Rows are dealt into one block per group, and each block is multiplied by itself as it fills. BLAS does
that for wide rows. On narrow ones it spends most of its time repacking, so a kernel of our own works
on the block as it lies.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metricfit._jit import kernel
from metricfit._types import Array

NARROW = 128  # Rows with fewer columns use our kernel.
_TILE = 8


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
    width = (d // _TILE + 1) * _TILE if narrow else d + 1  # A last column of roots yields the plain sums.
    blocks = _aligned((groups, 64 if narrow else min(2048, len(X) + 1), width), float if narrow else dtype)
    outer = _aligned((groups, width, width), float)
    filled, rows, mass = np.zeros(groups, np.int64), np.zeros(groups), np.zeros(groups)
    low, high = np.full((groups // 2, d), np.inf), np.full((groups // 2, d), -np.inf)

    def multiply(g: int) -> None:
        block = blocks[g, : filled[g]]
        outer[g] += block.T @ block
        filled[g] = 0

    X = X.view()
    X.flags.writeable = False  # One compiled signature serves writable and read-only rows.
    state = blocks, filled, outer if narrow else outer[:0], rows, mass, low, high
    row = 0
    while (row := _deal(X, group, root, shift, row, *state)) < len(X):
        multiply(int(group[row]))
    for g in np.flatnonzero(filled).tolist():
        multiply(g)
    if narrow:
        outer = np.tril(outer) + np.tril(outer, -1).transpose(0, 2, 1)
    return Products(outer[:, :d, :d], outer[:, d, :d], mass, rows, low, high)


def _aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line, so that no vector load spans two."""
    size = int(np.prod(shape))
    spare: Array = np.zeros(size + 16, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + size].reshape(shape)


@intrinsic
def _add_tile(typing_context: Any, block: Any, outer: Any, i: Any, j: Any) -> Any:
    """outer[i : i + 8, j : j + 8] += block[:, i : i + 8].T @ block[:, j : j + 8], for C-ordered arrays.

    The compiler vectorises only innermost loops, so the eight sums, one vector each, are spelled out.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, sums = (
            context.make_array(t)(context, builder, a) for t, a in zip(signature.args, arguments[:2])
        )
        first_row, first_column = arguments[2:]
        count, width = cgutils.unpack_tuple(builder, rows.shape)
        vector, wide = (ir.VectorType(context.get_value_type(t.dtype), _TILE) for t in signature.args[:2])
        lanes = ir.Constant(ir.VectorType(ir.IntType(32), _TILE), None)

        def cell(array: Any, row: Any, column: Any, kind: Any = None) -> Any:
            pointer = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
            return pointer if kind is None else builder.bitcast(pointer, kind.as_pointer())

        places = [builder.add(first_row, first_row.type(k)) for k in range(_TILE)]
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in places]
        with cgutils.for_range(builder, count) as loop:
            right = builder.load(cell(rows, loop.index, first_column, vector), align=4)
            for place, total in zip(places, totals):
                left = builder.load(cell(rows, loop.index, place))
                left = builder.insert_element(vector(None), left, ir.IntType(32)(0))
                product = builder.fmul(builder.shuffle_vector(left, left, lanes), right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for place, total in zip(places, totals):
            target = cell(sums, place, first_column, wide)
            value = builder.load(total) if vector == wide else builder.fpext(builder.load(total), wide)
            builder.store(builder.fadd(builder.load(target, align=8), value), target, align=8)
        return context.get_dummy_value()

    return types.void(block, outer, types.intp, types.intp), generate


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
) -> int:
    """Deal rows from `start`. A full block goes to the lower triangle of `outer`.

    If `outer` is empty, return instead the first row whose block is full.
    """
    d = X.shape[1]
    for i in range(start, len(X)):
        g, r = group[i], root[i]
        if r == 0:
            continue
        if filled[g] == blocks.shape[1]:
            if len(outer) == 0:
                return i
            block, total = blocks[g], outer[g]
            for top in range(0, d + 1, _TILE):
                for left in range(0, top + 1, _TILE):
                    _add_tile(block, total, top, left)
            filled[g] = 0
        slot, c, pair = filled[g], g & 1, g >> 1
        filled[g] += 1
        rows[g] += 1
        mass[g] += r * r
        blocks[g, slot, d] = r
        for j in range(d):
            blocks[g, slot, j] = (X[i, j] - shift[c, j]) * r
        for j in range(d):
            low[pair, j] = min(low[pair, j], X[i, j])
            high[pair, j] = max(high[pair, j], X[i, j])
    return len(X)
