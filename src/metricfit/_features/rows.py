"""Encoded rows: the compact form that the sample keeps and that every model scores."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

import metricfit._sparse as sp
from metricfit._io.batch import HASH_WIDTH
from metricfit._sampling import mixed
from metricfit._types import Array, Matrix, State

# The sparse block always has this nominal width. Nothing may allocate by it.
SPARSE_WIDTH = 2**31 - 1

# Category codes below FIRST_CODE are reserved.
MISSING_CODE, OTHER_CODE, FIRST_CODE = 0, 1, 2


def sparse_block(data: Array, indices: Array, indptr: Array) -> Matrix:
    return sp.csr_matrix((data, indices, indptr), shape=(len(indptr) - 1, SPARSE_WIDTH))


def keep_entries(block: Matrix, keep: Array, columns: Array, width: int) -> Matrix:
    """The entries of a CSR matrix where `keep` holds, moved to `columns` (given per entry)."""
    indptr = np.concatenate([[0], np.cumsum(keep)])[block.indptr]
    return sp.csr_matrix((block.data[keep], columns[keep], indptr), shape=(block.shape[0], width))


def select_columns(block: Matrix, columns: Array) -> Matrix:
    """`block[:, columns]` for sorted columns, in memory that does not depend on the block's width."""
    places = np.searchsorted(columns, block.indices)
    found = np.append(columns, -1)[places] == block.indices
    return keep_entries(block, found, places, len(columns))


class Entries(NamedTuple):
    """The arrays of a sparse block. For one row they may stand in for it, as SciPy takes long to make one."""

    data: Array
    indices: Array
    indptr: Array


_KINDS = np.float32, np.int32, np.int64
_NO_ENTRIES = Entries(*(np.empty(0, kind) for kind in _KINDS))


@dataclass
class Rows:
    numbers: Array  # (n, p) float32, centred and of modest size. NaN is missing.
    codes: Array  # (n, c) int32 category codes.
    sparse: Matrix | None = None  # (n, SPARSE_WIDTH) CSR float32: wide LIBSVM columns, or hashed text.
    values: Array | None = None  # (n, k) int64, of `Encoding.counted`: see `_features.values`.

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return Rows(
            self.numbers[index] if isinstance(index, slice) else self.numbers.take(index, axis=0),
            self.codes[index],
            None if self.sparse is None else self.sparse[index],
            None if self.values is None else self.values[index],
        )

    def copy(self) -> "Rows":
        """One whose dense blocks can be written to."""
        return Rows(
            self.numbers.copy(),
            self.codes.copy(),
            self.sparse,
            None if self.values is None else self.values.copy(),
        )

    def entries(self) -> "Entries":
        """The sparse block as a kernel takes it. Without one, even `indptr` is empty."""
        block = self.sparse
        if block is None or type(block) is Entries:
            return block or _NO_ENTRIES
        return Entries(
            *(
                np.require(own, kind, ["C", "W"])
                for own, kind in zip((block.data, block.indices, block.indptr), _KINDS)
            )
        )

    def value_column(self, column: int) -> Array:
        assert self.values is not None
        return self.values[:, column]

    @property
    def nbytes(self) -> int:
        entries = 0 if self.sparse is None else 8 * self.sparse.nnz + 4 * len(self)
        return (
            self.numbers.nbytes
            + self.codes.nbytes
            + entries
            + (0 if self.values is None else self.values.nbytes)
        )

    def block_rows(self) -> int:
        """How many rows hold few enough cells for work on them to stay in the cache."""
        return int(np.clip(2**18 // max(self.numbers.shape[1] + self.codes.shape[1], 1), 64, 8192))

    def blocks(self, size: int) -> Iterator["Rows"]:
        """Consecutive runs of at most `size` rows, and at least one run."""
        return (self[start : start + size] for start in range(0, max(len(self), 1), size))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            np.concatenate([part.numbers for part in parts]),
            np.concatenate([part.codes for part in parts]),
            None if parts[0].sparse is None else sp.vstack([part.sparse for part in parts], format="csr"),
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
class Muted:
    """Number and code columns, and blocks of hashed values, held constant so that no model can use them."""

    numbers: tuple[int, ...] = ()
    codes: tuple[int, ...] = ()
    texts: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.numbers or self.codes or self.texts)

    def __or__(self, other: "Muted") -> "Muted":
        return Muted(*(tuple(sorted({*a, *b})) for a, b in zip(astuple(self), astuple(other))))

    def hides(self, indices: Array) -> Array:
        """Which of these sparse columns are muted."""
        return np.isin(indices // HASH_WIDTH, self.texts)

    def apply(self, rows: Rows) -> Rows:
        """Change the rows in place, and return them."""
        if self.numbers or self.codes:
            rows.numbers, rows.codes = (
                np.require(block, requirements="W") for block in (rows.numbers, rows.codes)
            )
            rows.numbers[:, list(self.numbers)], rows.codes[:, list(self.codes)] = 0, MISSING_CODE
        if self.texts and (block := rows.sparse) is not None:
            rows.sparse = keep_entries(block, ~self.hides(block.indices), block.indices, SPARSE_WIDTH)
        return rows


def fingerprints(rows: Rows) -> Array:
    """A 64-bit hash of each row's features."""
    return np.concatenate([_fingerprints(block) for block in rows.blocks(rows.block_rows())])


def _fingerprints(rows: Rows) -> Array:
    cells = np.hstack([rows.numbers.view(np.uint32), rows.codes.view(np.uint32)])
    factors = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64) | np.uint64(1)
    prints = cells.astype(np.uint64) @ factors
    if rows.sparse is not None:
        entries = mixed(rows.sparse.indices.astype(np.int64) << 32 | rows.sparse.data.view(np.uint32), 0)
        prints += np.diff(np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])[rows.sparse.indptr])
    return prints
