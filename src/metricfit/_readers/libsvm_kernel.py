"""The compiled LIBSVM parser. It reads ordinary lines, and marks the others for the parser in Python."""

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array

POWERS = 10.0 ** np.arange(-64, 65)
FINE, UNSORTED, ODD = 0, 1, 2

# Positions are unsigned, which spares every access a test for a negative index.
_U = np.uint64
_ZERO, _ONE, _TEN = _U(0), _U(1), _U(10)
_DIGIT = _U(ord("0"))
_LF, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _COLON, _E = b"\n #+-.:e"
_QID = tuple(b"qid:")
_LARGEST = float(np.finfo(np.float32).max)


@kernel(inline=True)
def _digits(text: Array, at: np.uint64, value: np.uint64) -> tuple[np.uint64, np.uint64]:
    digit = _U(text[at]) - _DIGIT
    while digit < _TEN:
        value = value * _TEN + digit
        at += _ONE
        digit = _U(text[at]) - _DIGIT
    return at, value


@kernel(inline=True)
def _number(text: Array, at: np.uint64, powers: Array) -> tuple[np.uint64, float]:
    """Read a decimal number that ends at white space. The value is NaN for anything else."""
    negative = text[at] == _MINUS
    first = start = at + _U(negative | (text[at] == _PLUS))
    at, whole = _digits(text, start, _ZERO)
    count, power = np.int64(at - start), 0
    if text[at] == _POINT:
        start = at + _ONE
        at, whole = _digits(text, start, whole)
        power = -np.int64(at - start)
        count -= power
    if count > 18:
        # Too many digits for an integer. Those past the eighteenth do not matter to a float32.
        whole, back = _ZERO, first
        while back < at:
            if text[back] != _POINT:
                if whole < _U(10**17):
                    whole = whole * _TEN + _U(text[back]) - _DIGIT
                else:
                    power += 1
            back += _ONE
    if text[at] > _SPACE:
        if text[at] | 32 != _E:
            return at, np.nan
        down = text[at + _ONE] == _MINUS
        start = at + _ONE + _U(down | (text[at + _ONE] == _PLUS))
        at, exponent = _digits(text, start, _ZERO)
        if at == start or at - start > _U(3) or text[at] > _SPACE:
            return at, np.nan
        power += -np.int64(exponent) if down else np.int64(exponent)
    if count == 0 or abs(power) > 64:
        return at, np.nan
    return at, np.int64(whole) * powers[_U(power + 64)] * (1 - 2 * np.int64(negative))


@kernel
def _qid(text: Array, start: np.uint64) -> tuple[np.uint64, int]:
    """Read "qid:12". The value is -1 for anything else."""
    at = start
    for letter in _QID:
        if text[at] != letter:
            return start, -1
        at += _ONE
    end, value = _digits(text, at, _ZERO)
    return end, np.int64(value) if at < end <= at + _U(18) and text[end] <= _SPACE else -1


@kernel
def parse_lines(
    text: Array, limit: int, powers: Array, rows: Array, labels: Array, indices: Array, values: Array
) -> int:
    """Parse `text`, which must end with a line feed, and return the number of rows.

    Row r of `rows` receives the end of its entries, its line from 0, its first byte, its qid or -1,
    and FINE, UNSORTED or ODD. An odd row has no entries. There must be room for a row for each line
    and an entry for each four bytes.
    """
    at, filled, row, line = _ZERO, _ZERO, 0, 0
    while at < _U(len(text)):
        first_byte, first_entry, state, previous, qid = at, filled, FINE, -1, -1
        label, empty = np.nan, True
        while True:
            while text[at] <= _SPACE and text[at] != _LF:
                at += _ONE
            if text[at] == _LF or text[at] == _HASH:
                break
            start = at
            at, index = _digits(text, at, _ZERO)
            is_entry = text[at] == _COLON and at > start
            if not is_entry and not empty:
                at, qid = _qid(text, start)
                if qid >= 0 and filled == first_entry:
                    continue
                state = ODD
                break
            empty, width = False, at - start
            at, value = _number(text, at + _ONE if is_entry else start, powers)
            if not abs(value) <= _LARGEST or (is_entry and (width > _TEN or index > _U(limit))):
                state = ODD
                break
            if is_entry:
                state |= np.int64(index) <= previous
                previous = np.int64(index)
                indices[filled], values[filled] = index, value
                filled += _ONE
            else:
                label = value
        if state == ODD:
            filled = first_entry
        if not empty:
            rows[row, 0], rows[row, 1], rows[row, 2] = filled, line, first_byte
            rows[row, 3], rows[row, 4], labels[row] = qid, state, label
            row += 1
        while text[at] != _LF:
            at += _ONE
        at += _ONE
        line += 1
    return row
