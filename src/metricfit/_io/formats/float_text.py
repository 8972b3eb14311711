"""Floats as the shortest text that reads back exactly. It is Arrow's text, in half the time.

The method is Giulietti's Schubfach (2020). Only ordinary sizes are done here, for which 128 bits are exact.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricfit._io import arrow
from metricfit._jit import kernel
from metricfit._types import Array

_LEAST, _MOST = 1e-6, 2.0**20
_WIDEST, _QUADS = 25, 6
_FEWEST_CELLS = 20_000  # Fewer would not repay loading the kernel.
_FIVES = 5 ** np.arange(24, dtype=np.uint64)
_U = np.uint64
_HALF, _LOW = _U(32), _U(2**32 - 1)
_ZERO, _POINT, _MINUS = b"0.-"
_LOG_2 = math.log10(2)


@kernel(inner=True)
def _shortest(mantissa: np.uint64, halvings: Any) -> tuple[np.uint64, int]:
    """The digits of mantissa / 2^halvings, and how many of them follow the point."""
    places = int(halvings * _LOG_2) + 1  # Neighbouring floats are then 1 to 10 apart in the last digit.
    gap, shift = _FIVES[places], _U(halvings - places)
    lows = (mantissa & _LOW) * (gap & _LOW)
    middle = (mantissa >> _HALF) * (gap & _LOW) + (mantissa & _LOW) * (gap >> _HALF) + (lows >> _HALF)
    high, low = (mantissa >> _HALF) * (gap >> _HALF) + (middle >> _HALF), mantissa * gap
    one = _U(1) << shift
    digits, rest = high << (_U(64) - shift) | low >> shift, low & (one - _U(1))
    last = digits % _U(10)
    if last * one + rest <= gap >> _U(1):
        digits -= last
    elif (_U(10) - last) * one - rest <= gap >> _U(1):
        digits += _U(10) - last
    else:
        digits += _U(rest + rest + (digits & _U(1)) > one)
    return digits, places


@kernel
def _spell(values: Array, spellings: Array, text: Array, ends: Array) -> None:
    """Leave a cell empty if it is of an unusual size, or a power of two, whose neighbours are uneven."""
    bits, quads, at = values.view(np.uint64), np.zeros(_QUADS, np.uint32), _U(0)
    padded, one = quads.view(np.uint8), _U(1)
    for i in range(len(values)):
        fraction = bits[i] & _U(2**52 - 1)
        if _LEAST <= abs(values[i]) < _MOST and fraction:
            digits, places = _shortest(fraction | _U(2**52), 1075 - np.int32(bits[i] >> _U(52) & _U(2047)))
            for k in range(_QUADS - 1, -1, -1):
                quads[k], digits = spellings[digits % _U(10_000)], digits // _U(10_000)
            point, end = _U(4 * _QUADS - places), _U(4 * _QUADS)
            first = min(point - one, _U(4 * _QUADS - 17))
            first += _U(padded[first] == _ZERO and first < point - one)
            while end > point and padded[end - one] == _ZERO:
                end -= one
            text[at] = _MINUS
            at += _U(values[i] < 0)
            for k in range(first, end):
                text[at] = _POINT
                at += _U(k == point)
                text[at] = padded[k]
                at += one
        ends[i + 1] = at


@cache
def _four_digits() -> Array:
    return (
        (np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + _ZERO)
        .astype(np.uint8)
        .view(np.uint32)
        .ravel()
    )


def float_text(column: arrow.Column) -> arrow.Column:
    """`arrow.as_text`, of a column of float64."""
    if not _FEWEST_CELLS <= len(column) < 2**31 // _WIDEST:
        return arrow.as_text(column)
    text, ends = np.empty(_WIDEST * len(column) + 1, np.uint8), np.zeros(len(column) + 1, np.int32)
    _spell(np.array(arrow.floats(column)), _four_digits(), text, ends)
    cells = pa.Array.from_buffers(pa.string(), len(column), [None, pa.py_buffer(ends), pa.py_buffer(text)])
    if not (left := ends[1:] == ends[:-1]).any():
        return cells
    return pc.replace_with_mask(
        cells, arrow.from_numpy(left), arrow.as_text(arrow.take(column, np.flatnonzero(left)))
    )
