"""One 64-bit value for each cell of a column that may name things. Equal cells, and only they, share it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from metricfit._features.rows import Rows
from metricfit._io import arrow
from metricfit._jit import kernel
from metricfit._sampling import mixed
from metricfit._types import Array

NO_NUMBER = np.iinfo(np.int64).min  # A blank cell, or one that holds no whole number.
_HASHED_FROM = 2048  # Fewer values are found sooner by a binary search.
UNSEEN = NO_NUMBER + 1  # No cell has it.


def of_numbers(cells: Array) -> Array:
    whole = (cells == np.rint(cells)) & (np.abs(cells) <= 2.0**53)
    return np.where(whole, np.where(whole, cells, 0).astype(np.int64), NO_NUMBER)


@kernel
def _hash_each(text: Array, ends: Array, out: Array) -> None:
    for i in range(len(out)):
        bits = np.uint64(0xCBF29CE484222325)
        for at in range(ends[i], ends[i + 1]):
            bits = (bits ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
        out[i] = bits


def from_utf8(text: Array, ends: Array) -> arrow.Column:
    """Raises ValueError unless they are what `arrow.utf8` gives."""
    if not len(ends) or ends[0] or ends[-1] != len(text) or len(text) >= 2**31 or (np.diff(ends) < 0).any():
        raise ValueError("a list of values is damaged")
    buffers = [None, pa.py_buffer(ends.astype(np.int32)), pa.py_buffer(text)]
    texts = pa.Array.from_buffers(pa.string(), len(ends) - 1, buffers)
    texts.validate(full=True)
    return texts


def of_texts(texts: arrow.Column) -> Array:
    """Fowler, Noll and Vo's hash, FNV-1a. Among a million values, two share one once in 30 million times."""
    _hash_each(*arrow.utf8(texts), out := np.empty(len(texts), np.uint64))
    return out.view(np.int64)


def of_text(text: str) -> int:
    """`of_texts`, of one."""
    bits = 0xCBF29CE484222325
    for byte in text.encode():
        bits = (bits ^ byte) * 0x100000001B3 & 2**64 - 1
    return bits - 2**64 * (bits >> 63)


def combined(columns: Sequence[Array] | Array) -> Array:
    """One value for each row of one column, or of a pair."""
    return columns[0] if len(columns) == 1 else (mixed(columns[0], 1) ^ mixed(columns[1], 2)).view(np.int64)


def of_rows(rows: Rows, columns: Sequence[int]) -> Array:
    """Each row's value in one of its counted columns, or in a pair."""
    return combined([rows.value_column(j) for j in columns])


@kernel(inner=True)
def place_of(known: Array, value: int) -> int:
    """`places`, of one value. With `np.searchsorted`, loading a kernel would import `scipy.linalg`."""
    low, high = 0, len(known)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if known[middle] < value else (low, middle)
    return low if low < len(known) and known[low] == value else -1


@kernel
def _hashed_places(known: Array, values: Array, table: Array, shift: np.uint64, out: Array) -> None:
    """`table` is a power of two long, under half full, and probed linearly."""
    factor, last = np.uint64(0x9E3779B97F4A7C15), np.uint64(len(table) - 1)
    for k in range(len(known) - 1, -1, -1):
        at = np.uint64(known[k]) * factor >> shift
        while table[at] >= 0 and known[table[at]] != known[k]:
            at = (at + np.uint64(1)) & last
        table[at] = k
    for i in range(len(values)):
        at = np.uint64(values[i]) * factor >> shift
        while table[at] >= 0 and known[table[at]] != values[i]:
            at = (at + np.uint64(1)) & last
        out[i] = table[at]


def places(known: Array, values: Array) -> Array:
    """Where each value stands among the sorted known ones, or -1."""
    if not len(known):
        return np.full(len(values), -1)
    if len(values) < max(len(known) // 8, _HASHED_FROM):
        at = np.searchsorted(known, values).clip(max=len(known) - 1)
        return np.where(known[at] == values, at, -1)
    bits, out = len(known).bit_length() + 2, np.empty(len(values), np.int64)
    known, values = (np.require(own, np.int64, ("C", "W")) for own in (known, values))
    _hashed_places(known, values, np.full(2**bits, -1, np.int32), np.uint64(64 - bits), out)
    return out
