"""Matrix products in 16-bit integers, which AVX2 and AVX-512 run faster than float32, and BLAS lacks."""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metricfit._jit import has_avx512, has_feature, kernel
from metricfit._lanes import splat
from metricfit._types import Array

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
            theirs = [builder.load(_vector_at(builder, line, part, _WORD), align=4) for part in parts]
            for q in range(HEIGHT):
                at = builder.add(builder.mul(index(q), pairs), loop.index)
                mine = splat(builder, builder.load(builder.gep(left, [at])), _VECTOR)
                for total, other in zip(sums[q], theirs):
                    builder.store(_add_pair_products(builder, builder.load(total), mine, other), total)
        for q in range(HEIGHT):
            mine = splat(builder, builder.load(builder.gep(left_factors, [index(q)])), _VECTOR)
            line = builder.gep(out, [builder.mul(index(q), args[6])])
            for part in parts:
                factor, offset = (
                    builder.load(_vector_at(builder, a, part, real), align=4) for a in (factors, offsets)
                )
                product = builder.fmul(builder.sitofp(builder.load(sums[q][part]), factor.type), factor)
                key = builder.fadd(builder.fmul(product, mine), offset)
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
