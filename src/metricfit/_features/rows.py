"""Encoded rows: the compact form that the sample keeps and that every model scores.

A column that may be target encoded also has a 64-bit *value* for each cell. Equal cells, and only they,
share one. The functions that make and find values are here too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from metricfit._io import arrow
from metricfit._io.schema import HASH_WIDTH
from metricfit._jit import kernel
from metricfit._runtime import in_order
from metricfit._sampling import mixed
from metricfit._types import Array, Matrix, State

# The sparse block always has this nominal width. Nothing may allocate by it.
SPARSE_WIDTH = 2**31 - 1

# Category codes below FIRST_CODE are reserved.
MISSING_CODE, OTHER_CODE, FIRST_CODE = 0, 1, 2


def sparse_block(data: Array, indices: Array, indptr: Array, width: int = SPARSE_WIDTH) -> Matrix:
    import scipy.sparse as sp  # Predicting a plain table never needs it, and it takes long to load.

    return sp.csr_matrix((data, indices, indptr), shape=(len(indptr) - 1, width))


def keep_entries(block: Matrix, keep: Array, columns: Array, width: int) -> Matrix:
    """The entries of a CSR matrix where `keep` holds, moved to `columns` (given per entry)."""
    indptr = np.concatenate([[0], np.cumsum(keep)])[block.indptr]
    return sparse_block(block.data[keep], columns[keep], indptr, width)


def select_columns(block: Matrix, columns: Array) -> Matrix:
    """`block[:, columns]` for sorted columns, in memory that does not depend on the block's width."""
    places = np.searchsorted(columns, block.indices)
    wanted = np.append(columns, -1)[places] == block.indices
    return keep_entries(block, wanted, places, len(columns))


_NO_ENTRIES = np.empty(0, np.float32), np.empty(0, np.int32), np.empty(0, np.int64)


@dataclass
class Rows:
    numbers: Array  # (n, p) float32, centred and of modest size. NaN is missing.
    codes: Array  # (n, c) int32 category codes.
    sparse: Matrix | None = None  # (n, SPARSE_WIDTH) CSR float32: wide LIBSVM columns, or hashed text.
    values: Array | None = None  # (n, k) int64, the values of the columns in `Encoding.counted`.

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Array | slice) -> "Rows":
        """The rows of a slice, or at some positions. A mask will not do."""
        return Rows(
            self.numbers[index] if isinstance(index, slice) else self.numbers.take(index, axis=0),
            self.codes[index],
            None if self.sparse is None else self.sparse[index],
            None if self.values is None else self.values[index],
        )

    def copy(self) -> "Rows":
        """One whose dense blocks can be written to."""
        values = None if self.values is None else self.values.copy()
        return Rows(self.numbers.copy(), self.codes.copy(), self.sparse, values)

    def entries(self) -> tuple[Array, Array, Array]:
        """The sparse block's data, indices and indptr, for a kernel. Without a block, all are empty.

        For one row such a tuple may stand in for the block, as SciPy takes long to make one.
        """
        block = self.sparse
        if block is None or type(block) is tuple:
            return block or _NO_ENTRIES
        typed = partial(np.require, requirements=["C", "W"])
        return typed(block.data, np.float32), typed(block.indices, np.int32), typed(block.indptr, np.int64)

    def value_column(self, column: int) -> Array:
        assert self.values is not None
        return self.values[:, column]

    @property
    def nbytes(self) -> int:
        entries = 0 if self.sparse is None else 8 * self.sparse.nnz + 4 * len(self)
        values = 0 if self.values is None else self.values.nbytes
        return self.numbers.nbytes + self.codes.nbytes + entries + values

    def block_rows(self) -> int:
        """How many rows hold few enough cells for work on them to stay in the cache."""
        return int(np.clip(2**18 // max(self.numbers.shape[1] + self.codes.shape[1], 1), 64, 8192))

    def blocks(self, size: int) -> Iterator["Rows"]:
        """Consecutive runs of at most `size` rows, and at least one run."""
        return (self[start : start + size] for start in range(0, max(len(self), 1), size))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        sparse = None
        if parts[0].sparse is not None:
            import scipy.sparse as sp

            sparse = sp.vstack([part.sparse for part in parts], format="csr")
        return Rows(
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.codes for part in parts]),
            sparse,
            None if parts[0].values is None else np.concatenate([part.values for part in parts]),
        )

    def to_state(self) -> State:
        block = self.sparse
        sparse = None if block is None else [block.data, block.indices, block.indptr]
        return {"numbers": self.numbers, "codes": self.codes, "sparse": sparse, "values": self.values}

    @classmethod
    def from_state(cls, state: State) -> "Rows":
        block = state["sparse"] and sparse_block(*state["sparse"])
        if block is not None:
            block.check_format()
        return cls(state["numbers"], state["codes"], block, state.get("values"))


@dataclass(frozen=True)
class ColumnMask:
    """The dropped numbers, codes and blocks of hashed text. They are held constant, so no model uses them."""

    numbers: tuple[int, ...] = ()
    codes: tuple[int, ...] = ()
    texts: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.numbers or self.codes or self.texts)

    def __or__(self, other: "ColumnMask") -> "ColumnMask":
        return ColumnMask(*(tuple(sorted({*a, *b})) for a, b in zip(astuple(self), astuple(other))))

    def __and__(self, other: "ColumnMask") -> "ColumnMask":
        return ColumnMask(*(tuple(sorted({*a} & {*b})) for a, b in zip(astuple(self), astuple(other))))

    def hides(self, indices: Array) -> Array:
        """Which of these sparse columns are dropped."""
        return np.isin(indices // HASH_WIDTH, self.texts)

    def apply(self, rows: Rows) -> Rows:
        """Change the rows in place, and return them."""
        if self.numbers or self.codes:
            rows.numbers = np.require(rows.numbers, requirements="W")
            rows.codes = np.require(rows.codes, requirements="W")
            rows.numbers[:, list(self.numbers)], rows.codes[:, list(self.codes)] = 0, MISSING_CODE
        if self.texts and (block := rows.sparse) is not None:
            rows.sparse = keep_entries(block, ~self.hides(block.indices), block.indices, SPARSE_WIDTH)
        return rows


def fingerprints(rows: Rows) -> Array:
    """A 64-bit hash of each row's features."""
    if len(rows) > rows.block_rows():
        return np.concatenate(list(in_order(fingerprints, rows.blocks(rows.block_rows()))))
    cells = np.hstack([rows.numbers.view(np.uint32), rows.codes.view(np.uint32)])
    factors = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64) | np.uint64(1)
    prints = cells.astype(np.uint64) @ factors
    if rows.sparse is not None:
        entries = mixed(rows.sparse.indices.astype(np.int64) << 32 | rows.sparse.data.view(np.uint32), 0)
        prints += np.diff(np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])[rows.sparse.indptr])
    return prints


NO_NUMBER = np.iinfo(np.int64).min  # A blank cell, or one that holds no whole number.
_HASHED_FROM = 2048  # Fewer values are found sooner by a binary search.
UNSEEN = NO_NUMBER + 1  # No cell has it.


def of_numbers(cells: Array) -> Array:
    """The values of a column of numbers: each whole number is its own."""
    whole = (cells == np.rint(cells)) & (np.abs(cells) <= 2.0**53)
    return np.where(whole, np.where(whole, cells, 0).astype(np.int64), NO_NUMBER)


def of_number(cell: float) -> int:
    """`of_numbers`, of one."""
    return int(cell) if cell.is_integer() and abs(cell) <= 2.0**53 else NO_NUMBER


@kernel
def _hash_each(text: Array, ends: Array, out: Array) -> None:
    for i in range(len(out)):
        bits = np.uint64(0xCBF29CE484222325)
        for at in range(ends[i], ends[i + 1]):
            bits = (bits ^ np.uint64(text[at])) * np.uint64(0x100000001B3)
        out[i] = bits


def from_utf8(text: Array, ends: Array) -> arrow.Column:
    """The strings that `arrow.utf8` turned into these arrays, or a ValueError if it could not have."""
    if not len(ends) or ends[0] or ends[-1] != len(text) or len(text) >= 2**31 or (np.diff(ends) < 0).any():
        raise ValueError("a list of values is damaged")
    buffers = [None, pa.py_buffer(ends.astype(np.int32)), pa.py_buffer(text)]
    texts = pa.Array.from_buffers(pa.string(), len(ends) - 1, buffers)
    texts.validate(full=True)
    return texts


def of_texts(texts: arrow.Column) -> Array:
    """The values of strings, by Fowler, Noll and Vo's hash, FNV-1a.

    Among a million strings, two share a value once in 30 million times.
    """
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
def count_below(known: Array, value: int) -> int:
    """As `np.searchsorted`, which is slow to compile, and imports `scipy.linalg` when a kernel is loaded."""
    low, high = 0, len(known)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if known[middle] < value else (low, middle)
    return low


@kernel(inner=True)
def place_of(known: Array, value: int) -> int:
    """`places`, of one value."""
    at = count_below(known, value)
    return at if at < len(known) and known[at] == value else -1


@kernel(inner=True)
def hashed_slot(table: Array, known: Array, value: int) -> np.uint64:
    """Where a `hash_table` has the place of a value among the known ones, or else −1."""
    last = np.uint64(len(table) - 1)
    at = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & last
    while table[at] >= 0 and known[np.uint32(table[at])] != value:
        at = (at + np.uint64(1)) & last
    return at


@kernel
def _fill_table(known: Array, table: Array) -> None:
    for k in range(len(known) - 1, -1, -1):
        table[hashed_slot(table, known, known[k])] = k


def hash_table(known: Array) -> Array:
    """A table to find these values in. It is a power of two long, mostly empty, and probed linearly."""
    _fill_table(known, table := np.full(4 << len(known).bit_length(), -1, np.int32))
    return table


@kernel
def _hashed_places(known: Array, values: Array, table: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = table[hashed_slot(table, known, values[i])]


def places(known: Array, values: Array) -> Array:
    """Where each value stands among the sorted known ones, or -1."""
    if not len(known):
        return np.full(len(values), -1)
    if len(values) < max(len(known) // 8, _HASHED_FROM):
        at = np.searchsorted(known, values).clip(max=len(known) - 1)
        return np.where(known[at] == values, at, -1)
    known, values = (np.require(array, np.int64, ("C", "W")) for array in (known, values))
    _hashed_places(known, values, hash_table(known), out := np.empty(len(values), np.int64))
    return out
