"""The compiled parsers. Each reads what is ordinary, and leaves the rest to a slower, more careful one.

Their text must end with a line feed: that, and not a test at each byte, keeps them within bounds.
The helpers are `inner` kernels, since counting references to arrays at each call doubles the time or more.
"""

from typing import Any

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array

FINE, UNSORTED, ODD = 0, 1, 2
SKIP = -1

# Positions are unsigned, which spares every access a test for a negative index.
_U = np.uint64
_signed: Any = np.int64  # Numba's `int` would keep an unsigned value unsigned.
_ZERO, _ONE, _TEN = _U(0), _U(1), _U(10)
_DIGIT = _U(ord("0"))
_LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _COLON, _E = b"\n\r #+-.:e"
_QID = tuple(b"qid:")
_POWERS = np.array([float(10**power) for power in range(65)])
_SIGNS = np.array([1.0, -1.0])
_LARGEST = float(np.finfo(np.float32).max)


@kernel(inner=True)
def _digits(text: Array, at: np.uint64, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    digit = _U(text[at]) - _DIGIT
    while digit < _TEN:
        value = value * _TEN + digit
        at += _ONE
        digit = _U(text[at]) - _DIGIT
    return at, value


@kernel(inner=True)
def _short_number(text: Array, at: np.uint64) -> tuple[np.uint64, float]:
    """Read up to 15 digits with a sign and a point, or give NaN.

    Both the digits and the power of ten are exact in a float64, so the quotient is correctly rounded.
    """
    negative = _U(text[at] == _MINUS)
    start = at + negative
    at, whole = _digits(text, start, _ZERO)
    count, decimals = at - start, _ZERO
    if text[at] == _POINT:
        start = at + _ONE
        at, whole = _digits(text, start, whole)
        decimals = at - start
    if count + decimals - _ONE >= _U(15):
        return at, np.nan
    return at, _signed(whole) / _POWERS[decimals] * _SIGNS[negative]


@kernel(inner=True)
def _any_number(text: Array, at: np.uint64) -> tuple[np.uint64, float]:
    """Read a number of any length, perhaps with an exponent, well enough for a float32; or give NaN."""
    negative = _U(text[at] == _MINUS)
    at += negative | _U(text[at] == _PLUS)
    whole, power, count, after_point = _ZERO, 0, 0, False
    while True:
        digit = _U(text[at]) - _DIGIT
        if digit < _TEN:
            room = whole < _U(10**17)
            whole = whole * _TEN + digit if room else whole
            power += (not room) - _signed(after_point)
            count += 1
        elif text[at] == _POINT and not after_point:
            after_point = True
        else:
            break
        at += _ONE
    if text[at] | 32 == _E:
        down = text[at + _ONE] == _MINUS
        start = at + _ONE + _U(down | (text[at + _ONE] == _PLUS))
        at, exponent = _digits(text, start, _ZERO)
        count = count if start < at <= start + _U(3) else 0
        power += -_signed(exponent) if down else _signed(exponent)
    if count == 0 or not -64 <= power <= 64:
        return at, np.nan
    value = _signed(whole) * _POWERS[power] if power > 0 else _signed(whole) / _POWERS[-power]
    return at, value * _SIGNS[negative] if value <= _LARGEST else np.nan


@kernel(inner=True)
def _qid(text: Array, at: np.uint64) -> tuple[np.uint64, int]:
    """Read "qid:12", or give -1."""
    for letter in _QID:
        if text[at] != letter:
            return at, -1
        at += _ONE
    end, value = _digits(text, at, _ZERO)
    return end, _signed(value) if at < end <= at + _U(18) and text[end] <= _SPACE else -1


@kernel(inner=True)
def _skip_spaces(text: Array, at: np.uint64) -> np.uint64:
    while text[at] <= _SPACE and text[at] != _LF:
        at += _ONE
    return at


@kernel(inline=True)
def _entries(
    text: Array, at: np.uint64, limit: int, indices: Array, values: Array, filled: np.uint64
) -> tuple[np.uint64, np.uint64, int]:
    """Read index:value pairs to the end of the line. Returns the position, the new `filled` and a state."""
    state, previous = FINE, -1
    while True:
        start = _skip_spaces(text, at)
        at, index = _digits(text, start, _ZERO)
        if text[at] != _COLON or at - start - _ONE >= _TEN or index > _U(limit):
            return start, filled, state if text[start] == _LF or text[start] == _HASH else ODD
        start = at + _ONE
        at, value = _short_number(text, start)
        if text[at] > _SPACE or np.isnan(value):
            at, value = _any_number(text, start)
            if text[at] > _SPACE or np.isnan(value):
                return at, filled, ODD
        state |= _signed(index) <= previous
        previous = _signed(index)
        indices[filled], values[filled] = index, value
        filled += _ONE
        at += _U(text[at] == _SPACE)


@kernel
def parse_libsvm(text: Array, limit: int, rows: Array, labels: Array, indices: Array, values: Array) -> int:
    """Parse LIBSVM lines, and return the number of rows.

    Row r of `rows` receives the end of its entries, its line from 0, its first byte, its qid or -1,
    and FINE, UNSORTED or ODD. An odd row has no entries. There must be room for a row for each line
    and an entry for each four bytes.
    """
    at, filled, row, line = _ZERO, _ZERO, 0, 0
    while at < _U(len(text)):
        at = first = _skip_spaces(text, at)
        if text[at] != _LF and text[at] != _HASH:
            at, label = _any_number(text, first)
            state = ODD if np.isnan(label) or text[at] > _SPACE else FINE
            if text[at] == _COLON:  # The line has no label.
                at, label, state = first, np.nan, FINE
            after, qid = _qid(text, _skip_spaces(text, at))
            if state == FINE:
                at, end, state = _entries(text, after if qid >= 0 else at, limit, indices, values, filled)
                filled = filled if state == ODD else end
            rows[row, 0], rows[row, 1], rows[row, 2] = filled, line, first
            rows[row, 3], rows[row, 4], labels[row] = qid, state, label
            row += 1
        while text[at] != _LF:
            at += _ONE
        at += _ONE
        line += 1
    return row


@kernel
def parse_delimited(text: Array, sep: int, slots: Array, numbers: Array, spans: Array) -> bool:
    """Parse one row of unquoted cells for each row of `numbers`, or return False at anything unusual.

    Column j goes to `numbers[:, slots[j]]`, or if `slots[j]` is below SKIP, its start and end go to
    `spans[SKIP - 1 - slots[j]]`. `text` must have exactly that many lines.
    """
    at, width = _ZERO, len(slots)
    for row in range(len(numbers)):
        blanks = 0
        for column in range(width):
            start, slot = at, slots[column]
            if slot >= 0:
                at, value = _short_number(text, start)
                numbers[row, _U(slot)] = value
                if np.isnan(value):
                    blanks += 1
                    if at > start:
                        return False
            else:
                while text[at] != sep and text[at] != _LF and text[at] != _CR:
                    at += _ONE
                if slot != SKIP:
                    spans[SKIP - 1 - slot, row, 0], spans[SKIP - 1 - slot, row, 1] = start, at
            if column < width - 1:
                if text[at] != sep:
                    return False
                at += _ONE
        at += _U(text[at] == _CR)
        if text[at] != _LF or blanks == numbers.shape[1]:
            return False
        at += _ONE
    return True
