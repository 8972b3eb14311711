"""Matrix products in 16-bit integers, which AVX-512 runs at twice the rate of float32 and BLAS lacks."""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from metricfit._jit import kernel
from metricfit._types import Array

# One step multiplies HEIGHT queries by WIDTH rows: 16 vectors of sums, which all stay in registers.
HEIGHT, WIDTH, _VECTOR = 4, 64, 16
# Rows are scaled to this length before rounding, so that no product of two overflows 32 bits.
LENGTH = 32000.0


def is_quick() -> bool:
    """Whether this processor has the registers that the product needs. It is correct on any."""
    try:
        return bool(binding.get_host_cpu_features().get("avx512bw"))
    except RuntimeError:
        return False


def rounded(X: Array, lengths: Array, multiple: int) -> tuple[Array, Array]:
    """Rows as pairs of int16, each pair one int32, and the factors that restore their squared `lengths`.

    The rows are padded with zeros to a `multiple`.
    """
    count = -(-len(X) // multiple) * multiple
    whole, factors = np.zeros((count, X.shape[1] + X.shape[1] % 2), np.int16), np.zeros(count, np.float32)
    steps = np.sqrt(np.maximum(lengths, 1e-200)) / LENGTH
    whole[: len(X), : X.shape[1]], factors[: len(X)] = np.rint(X / steps[:, None]), steps
    return whole.view(np.int32), factors


@intrinsic
def _step(_: Any, left: Any, first: Any, panel: Any, sums: Any) -> Any:
    """sums[q, i] = left[first + q] · panel[:, i], each int32 read as two int16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        queries, rows, out = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 3)
        )
        pairs = builder.extract_value(queries.shape, 1)
        word, index = ir.IntType(32), pairs.type
        vector = ir.VectorType(word, _VECTOR)

        def vector_at(start: Any, part: int) -> Any:
            return builder.bitcast(builder.gep(start, [index(part * _VECTOR)]), vector.as_pointer())

        def widened(packed: Any) -> Any:
            halves = builder.bitcast(packed, ir.VectorType(ir.IntType(16), 2 * _VECTOR))
            return builder.sext(halves, ir.VectorType(word, 2 * _VECTOR))

        parts = WIDTH // _VECTOR
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(HEIGHT * parts)]
        with cgutils.for_range(builder, pairs) as loop:
            line = builder.gep(rows.data, [builder.mul(loop.index, index(WIDTH))])
            theirs = [widened(builder.load(vector_at(line, part), align=4)) for part in range(parts)]
            for q in range(HEIGHT):
                at = builder.add(builder.mul(builder.add(args[1], index(q)), pairs), loop.index)
                one = builder.insert_element(
                    vector(None), builder.load(builder.gep(queries.data, [at])), word(0)
                )
                mine = widened(builder.shuffle_vector(one, one, vector(None)))
                for total, other in zip(totals[q * parts :], theirs):
                    # LLVM turns "multiply, then add the even lanes to the odd" into one instruction.
                    product = builder.mul(mine, other)
                    even, odd = (
                        builder.shuffle_vector(product, product, vector(list(range(lane, 2 * _VECTOR, 2))))
                        for lane in (0, 1)
                    )
                    builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        for part, total in enumerate(totals):
            builder.store(builder.load(total), vector_at(out.data, part), align=4)
        return context.get_dummy_value()

    return types.none(left, types.intp, panel, sums), emit


@kernel(reorder=True)
def multiply(
    left: Array, left_factors: Array, panels: Array, factors: Array, offsets: Array, out: Array
) -> None:
    """out[q, i] = offsets[i] + left_factors[q] · factors[i] · (left[q] · row i).

    `panels` holds the rows by column, in shape (rows / WIDTH, pairs, WIDTH).
    """
    sums = np.empty((HEIGHT, WIDTH), np.int32)
    for number in range(len(panels)):
        panel, start = panels[number], np.uint64(number * WIDTH)
        for first in range(0, len(left), HEIGHT):
            _step(left, first, panel, sums)
            for q in range(HEIGHT):
                factor = left_factors[first + q]
                for i in range(WIDTH):
                    at = start + np.uint64(i)
                    out[first + q, at] = offsets[at] + factor * (factors[at] * np.float32(sums[q, i]))
