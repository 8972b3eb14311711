"""Vector operations for kernels: on eight float64 values as one number, and on sets of 1,024 rows.

The compiler vectorises only innermost loops, and on short ones its checks and leftovers cost more than the
work. LLVM splits these vectors to fit whatever registers the processor has. No bounds are checked.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

from metricfit._types import Array

LANES, HALF = 8, 4
# A set has a bit for each of so many rows, in a line of bytes. Bit i of byte j stands for row 128·i + j.
SET_ROWS, SET_BYTES = 1024, 128
# The order in which the rows' float32 values must lie, so that comparing them moves no bit between lanes.
FLOAT_ORDER = np.arange(SET_ROWS).reshape(8, -1, 4).transpose(2, 0, 1).ravel()
_VECTOR, _WORDS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), SET_BYTES // 8)


@cache
def has_feature(name: str) -> bool:
    """Whether kernels are compiled to use this feature of the processor. NUMBA_CPU_FEATURES can deny it."""
    asked = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    return f"+{name}" in (get_host_cpu_features() if asked is None else asked).split(",")


def has_avx512() -> bool:
    """Whether there are 32 vector registers of 64 bytes."""
    return has_feature("avx512bw")


class _Vector(types.Type):
    def __init__(self, name: str, held_as: Any) -> None:
        super().__init__(name)
        self.held_as = held_as


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.held_as)


_LANES, _SET = _Vector("metricfit_lanes", _VECTOR), _Vector("metricfit_set", _WORDS)


def padded(count: int) -> int:
    """The least multiple of LANES that is at least `count`."""
    return -(-count // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: type = float) -> Array:
    """Zeros that start on a cache line, so that no load of padded rows spans two."""
    size = math.prod(shape)
    spare: Array = np.zeros(size + 64, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + size].reshape(shape)


def cell_address(context: Any, builder: Any, kind: Any, array: Any, cell: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [cell])


def _address(context: Any, builder: Any, kind: Any, array: Any, cell: Any, *, lanes: int = LANES) -> Any:
    first = cell_address(context, builder, kind, array, cell)
    return builder.bitcast(first, ir.VectorType(context.get_value_type(kind.dtype), lanes).as_pointer())


def splat(builder: Any, number: Any, lanes: int = LANES) -> Any:
    """For intrinsics: a vector with the number in every lane."""
    one = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), lanes)(None))


@intrinsic
def repeated(typing_context: Any, number: Any) -> Any:
    return _LANES(types.float64), lambda context, builder, signature, arguments: splat(builder, *arguments)


@intrinsic
def load(typing_context: Any, array: Any, cell: Any) -> Any:
    """array.flat[cell : cell + 8] of a C-ordered array of floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, array, *arguments), align=4)
        return values if array.dtype == types.float64 else builder.fpext(values, _VECTOR)

    return _LANES(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, cell: Any, values: Any) -> Any:
    """array.flat[cell : cell + 8] = values, in a C-ordered array of floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _address(context, builder, array, *arguments[:2])
        vector = arguments[2]
        if array.dtype != types.float64:
            vector = builder.fptrunc(vector, ir.VectorType(ir.FloatType(), LANES))
        builder.store(vector, place, align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, values), generate


@intrinsic
def load_twice(typing_context: Any, array: Any, cell: Any) -> Any:
    """array.flat[cell : cell + 4] of float64 values, in each half of a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        half = builder.load(_address(context, builder, array, *arguments[:2], lanes=HALF), align=8)
        return builder.shuffle_vector(half, half, ir.VectorType(ir.IntType(32), LANES)([*range(HALF)] * 2))

    return _LANES(array, types.intp), generate


def _halves_added(builder: Any, vector: Any) -> Any:
    half = vector.type.count // 2
    masks = (ir.VectorType(ir.IntType(32), half)([*range(start, start + half)]) for start in (0, half))
    return builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))


@intrinsic
def store_folded(typing_context: Any, array: Any, cell: Any, values: Any) -> Any:
    """array.flat[cell : cell + 4] = the sum of the two halves of `values`, in an array of float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _address(context, builder, array, *arguments[:2], lanes=HALF)
        builder.store(_halves_added(builder, arguments[2]), place, align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, values), generate


@intrinsic
def picked(typing_context: Any, array: Any, first: Any, places: Any) -> Any:
    """array[first + place] for each of the eight bytes of `places`, from the lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = cell_address(context, builder, array, *arguments[:2])
        values, word = _VECTOR(None), arguments[2].type
        for lane in range(LANES):
            place = builder.and_(builder.lshr(arguments[2], word(8 * lane)), word(255))
            values = builder.insert_element(values, builder.load(builder.gep(start, [place])), word(lane))
        return values

    return _LANES(array, types.intp, types.uint64), generate


@intrinsic
def add_scaled(typing_context: Any, total: Any, factor: Any, values: Any) -> Any:
    """total + factor · values, where `factor` is one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(splat(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return total(total, types.float64, values), generate


def _by_lane(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic that combines two vectors, lane by lane."""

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
        while vector.type.count > 1:
            vector = _halves_added(builder, vector)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(values), generate


@intrinsic
def prefetch(typing_context: Any, array: Any, cell: Any) -> Any:
    """Start to fetch array.flat[cell] into the cache. A cell that is out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        place = builder.bitcast(cell_address(context, builder, array, *arguments), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [place, word(0), word(3), word(1)])  # To read, to keep close, as data.
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


def _line_address(context: Any, builder: Any, kind: Any, array: Any, line: Any) -> Any:
    first = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(first, _WORDS.as_pointer()), [line])


@intrinsic
def load_set(typing_context: Any, lines: Any, line: Any) -> Any:
    """The set in a line of bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_line_address(context, builder, lines, *arguments), align=1)

    return _SET(lines, types.intp), generate


@intrinsic
def store_set(typing_context: Any, lines: Any, line: Any, rows: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _line_address(context, builder, lines, *arguments[:2]), align=1)
        return context.get_dummy_value()

    return types.void(lines, types.intp, rows), generate


@intrinsic
def no_rows(typing_context: Any) -> Any:
    return _SET(), lambda *_: _WORDS(None)


@intrinsic
def all_rows(typing_context: Any) -> Any:
    return _SET(), lambda *_: _WORDS([-1] * _WORDS.count)


in_both = _by_lane(lambda builder, a, b: builder.and_(a, b))
in_either = _by_lane(lambda builder, a, b: builder.or_(a, b))
in_one = _by_lane(lambda builder, a, b: builder.xor(a, b))


@intrinsic
def transpose_sets(typing_context: Any, lines: Any, first: Any) -> Any:
    """Turn eight sets, from line `first` on, into a byte for each row. Its bit b tells if it was in set b."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = _line_address(context, builder, lines, *arguments)
        cells = [builder.gep(start, [ir.IntType(32)(line)]) for line in range(8)]
        sets = [builder.load(cell, align=1) for cell in cells]
        for step, byte in ((1, 0x55), (2, 0x33), (4, 0x0F)):  # As in Warren's Hacker's Delight, 7-3.
            shift, mask = (_WORDS([word] * _WORDS.count) for word in (step, byte * 0x0101010101010101))
            for low in (line for line in range(8) if not line & step):
                traded = builder.and_(builder.xor(builder.lshr(sets[low], shift), sets[low + step]), mask)
                sets[low] = builder.xor(sets[low], builder.shl(traded, shift))
                sets[low + step] = builder.xor(sets[low + step], traded)
        for rows, cell in zip(sets, cells):
            builder.store(rows, cell, align=1)
        return context.get_dummy_value()

    return types.void(lines, types.intp), generate


def _rows_where(relation: str, *, if_nan: bool) -> Any:
    """An intrinsic: the set of rows whose bytes or float32 values, from array.flat[cell] on, so compare."""

    def operation(typing_context: Any, array: Any, cell: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            of_floats = builder.fcmp_unordered if if_nan else builder.fcmp_ordered
            compare = of_floats if isinstance(array.dtype, types.Float) else builder.icmp_unsigned
            lanes = SET_ROWS // array.dtype.bitwidth
            line = ir.VectorType(ir.IntType(array.dtype.bitwidth), lanes)
            first, rows = _address(context, builder, array, *arguments[:2], lanes=lanes), line(None)
            given = splat(builder, arguments[2], lanes)
            for bit in reversed(range(array.dtype.bitwidth)):
                values = builder.load(builder.gep(first, [ir.IntType(32)(bit)]), align=1)
                holds = builder.sext(compare(relation, values, given), line)
                rows = builder.sub(builder.add(rows, rows), holds)
            return builder.bitcast(rows, _WORDS)

        return _SET(array, types.intp, array.dtype), generate

    return intrinsic(operation)


above = _rows_where(">", if_nan=False)
above_or_nan = _rows_where(">", if_nan=True)
other_than = _rows_where("!=", if_nan=True)
