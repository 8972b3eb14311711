"""What each format provides: column names, and jobs that parse runs of rows into Arrow columns."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError
from metricfit._io import arrow, limits
from metricfit._io.bytes.streams import Origin
from metricfit._io.options import ReadOptions
from metricfit._io.tally import Tally
from metricfit._types import Array, Matrix


class Wanted(NamedTuple):
    """The positions of the columns to read."""

    columns: list[int]
    plain: frozenset[int] = frozenset()  # Those that a text format should try to read as float64 at once.
    matrix: tuple[int, ...] = ()  # Those that may come as `Chunk.matrix` instead, in this order.
    wary: bool = False  # Whether a point in the `plain` columns may be other than a decimal sign.


@dataclass
class Chunk:
    """A run of rows as the format gives them, before any cell is interpreted."""

    rows: int
    columns: dict[int, arrow.Column]
    place: Callable[[int], str]  # Where a row is, for messages: "a.csv, line 7".
    matrix: Array | None = None
    sparse: Matrix | None = None
    bad: Array | None = None
    tally: Tally = field(default_factory=Tally)

    def first(self, count: int) -> "Chunk":
        """The first rows of the columns alone."""
        return Chunk(min(count, self.rows), {at: c[:count] for at, c in self.columns.items()}, self.place)

    def after(self, count: int) -> "Chunk":
        """The rows after the first `count`, which have been seen, and counted, before."""
        arrays = {name: getattr(self, name) for name in ("matrix", "sparse", "bad")}
        return replace(
            self,
            rows=self.rows - count,
            columns={at: column[count:] for at, column in self.columns.items()},
            place=lambda row: self.place(row + count),
            tally=Tally(),
            **{name: None if array is None else array[count:] for name, array in arrays.items()},
        )


class Head(NamedTuple):
    """The first rows of every column."""

    names: list[str]
    chunk: Chunk
    complete: bool  # Whether these are all of the rows.


def joined(chunks: Sequence[Chunk], width: int, name: str) -> Chunk:
    """Chunks of all the columns, end to end."""
    tally = Tally()
    for chunk in chunks:
        tally.merge(chunk.tally)
    chunks = [chunk for chunk in chunks if chunk.rows]
    if not chunks:
        return Chunk(0, dict.fromkeys(range(width), pa.nulls(0, pa.string())), lambda row: name, tally=tally)
    starts = [0, *accumulate(chunk.rows for chunk in chunks)]
    places = [chunk.place for chunk in chunks]

    def place(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return places[at](row - starts[at])

    columns = {at: arrow.concat([chunk.columns[at] for chunk in chunks]) for at in range(width)}
    whole = Chunk(starts[-1], columns, place, tally=tally)
    if any(chunk.bad is not None for chunk in chunks):
        whole.bad = np.concatenate([np.zeros(c.rows, bool) if c.bad is None else c.bad for c in chunks])
    return whole


class Job(NamedTuple):
    parse: Callable[[], Chunk]  # Safe to call on any thread.
    position: int = 0  # The bytes of the source that have been read, this job's included.


Jobs = Generator[Job, None, None]


class Source(ABC):
    """One file, frame or pipe in one format."""

    name: str
    format: str
    sparse = False
    typed = True  # Whether a cell that comes as text was meant as text.
    rereadable = True
    added = 0  # How many of the last columns were put beside the data by the caller.
    positional = False  # Whether the columns have no names of their own.
    separator: str | None = None
    indexes: frozenset[int] = frozenset()  # The columns that hold a frame's stored index.
    omitted: tuple[str, ...] = ()  # The names that `expect` added.
    remarks: tuple[str, ...] = ()  # What was guessed, known once `names` has been called.

    @abstractmethod
    def names(self, expected: Collection[str]) -> list[str]:
        """The column names. `expected` helps to find a header."""

    @abstractmethod
    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        """Jobs for all the rows, in order. A pipe can be read again unless `consume` is set."""

    def expect(self, names: Sequence[str]) -> bool:
        """Add these columns, if the format leaves out a cell that is missing. Say whether it does."""
        return False

    def row_count(self) -> int | None:
        """The number of rows, where it is known without reading them."""
        return None

    def with_sparsity(self, sparse: bool) -> "Source | None":
        """The same rows as sparse rows, or as named columns, where that is possible."""
        return None

    def split(self, count: int) -> list[tuple["Source", int]]:
        """Up to `count` sources that share out the rows, each with the number of rows before it."""
        return [(self, 0)]


class FileSource(Source):
    def __init__(self, origin: Origin, options: ReadOptions) -> None:
        self.origin, self.options, self.name = origin, options, origin.name

    def by_line(self, lines: Array | list[int]) -> Callable[[int], str]:
        return lambda row: f"{self.name}, line {lines[row]}"

    def refuse_row(self, line: int, problem: str) -> None:
        """Raise for a row that cannot be read, unless such rows are to be skipped."""
        if not self.options.skip_bad_rows:
            raise InputError(f"{self.name}, line {line}: {problem}. Fix the row, or pass --skip-bad-rows.")


def by_row(name: str, before: int) -> Callable[[int], str]:
    return lambda row: f"{name}, row {before + row + 1}"


def rows_per_block(block_bytes: int, wanted: Wanted) -> int:
    """How many rows of a typed format fill a block. Larger blocks are slow to turn into rows."""
    row_bytes = 8 * max(len(wanted.columns), 4)
    return max(128, min(block_bytes // row_bytes, max(4096, limits.BLOCK_BYTES // row_bytes)))


def mask(flags: list[bool]) -> Array | None:
    return np.array(flags) if any(flags) else None
