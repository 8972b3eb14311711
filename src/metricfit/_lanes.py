"""Eight float64 values as one number, for kernels whose loops are too short to be vectorised well.

The compiler vectorises only innermost loops, and on some fifty columns its checks and leftovers cost
more than the work. LLVM splits these vectors to fit whatever registers the processor has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from metricfit._types import Array

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="metricfit_lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, _VECTOR)


def padded(count: int) -> int:
    """The least multiple of LANES that is at least `count`."""
    return -(-count // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: type = float) -> Array:
    """Zeros that start on a cache line, so that no load of padded rows spans two."""
    size = int(np.prod(shape))
    spare: Array = np.zeros(size + 16, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + size].reshape(shape)


def _address(context: Any, builder: Any, kind: Any, array: Any, cell: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [cell])
    return builder.bitcast(first, ir.VectorType(context.get_value_type(kind.dtype), LANES).as_pointer())


def splat(builder: Any, number: Any, lanes: int = LANES) -> Any:
    """For intrinsics: a vector with the number in every lane."""
    one = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def repeated(typing_context: Any, number: Any) -> Any:
    return _Lanes()(types.float64), lambda context, builder, signature, arguments: splat(builder, *arguments)


@intrinsic
def load(typing_context: Any, array: Any, cell: Any) -> Any:
    """array.flat[cell : cell + 8] of a C-ordered array of floats. No bounds are checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, array, *arguments), align=4)
        return values if array.dtype == types.float64 else builder.fpext(values, _VECTOR)

    return _Lanes()(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, cell: Any, values: Any) -> Any:
    """array.flat[cell : cell + 8] = values, in a C-ordered array of floats. No bounds are checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _address(context, builder, array, *arguments[:2])
        narrow = array.dtype != types.float64
        stored = (
            builder.fptrunc(arguments[2], ir.VectorType(ir.FloatType(), LANES)) if narrow else arguments[2]
        )
        builder.store(stored, place, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, values), generate


@intrinsic
def add_scaled(typing_context: Any, total: Any, factor: Any, values: Any) -> Any:
    """total + factor · values, where `factor` is one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(splat(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return total(total, types.float64, values), generate


def _by_lane(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on two operands."""

    def operation(typing_context: Any, first: Any, second: Any) -> Any:
        return first(first, second), lambda context, builder, signature, arguments: emit(builder, *arguments)

    return intrinsic(operation)


add = _by_lane(lambda builder, a, b: builder.fadd(a, b))
subtract = _by_lane(lambda builder, a, b: builder.fsub(a, b))
multiply = _by_lane(lambda builder, a, b: builder.fmul(a, b))
# Like Python's own, these keep the first operand if the second is NaN.
least = _by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
greatest = _by_lane(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))


@intrinsic
def lane_sum(typing_context: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) >= 1:
            places = ir.VectorType(ir.IntType(32), half)
            halves = (places(list(range(start, start + half))) for start in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, own) for own in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(values), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, cell: Any) -> Any:
    """Start to fetch array.flat[cell] into the cache. A cell that is out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = context.make_array(array)(context, builder, arguments[0]).data
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        place = builder.bitcast(builder.gep(first, [arguments[1]]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [place, word(0), word(3), word(1)])  # To read, to keep close, as data.
        return context.get_dummy_value()

    return types.void(array, types.intp), generate
