"""Holding and sorting more rows than fit in memory, in temporary files that vanish with the process."""

import pickle
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock
from typing import Any, Generic, TypeVar

import numpy as np

from metricfit._io import arrow
from metricfit._types import Array

T = TypeVar("T")

_MOST_RUNS = 32
_SMALLEST_RUN = 2**20


def free_space() -> int:
    """The bytes that temporary files can take."""
    try:
        return shutil.disk_usage(gettempdir()).free
    except OSError:  # No folder can be written to.
        return 0


def no_room(code: int | None, cause: str | None) -> OSError:
    """The error for a temporary file that could not be written."""
    remedy = "Make room for temporary files, or set TMPDIR to another folder"
    return OSError(code, f"{cause}. {remedy}", gettempdir())


class Spool(Generic[T]):
    """Copies of objects, in order. They move to disk past `memory` bytes, and go when `files` closes.

    Threads may share one.
    """

    def __init__(self, memory: int, files: ExitStack, items: Iterable[T] = ()) -> None:
        self._file = SpooledTemporaryFile(max(memory, 1), prefix="metricfit-")  # noqa: SIM115
        files.callback(self.close)
        self._ends = [0]
        self._lock = Lock()
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, item: T) -> int:
        """Add a copy of the item, and return its place."""
        with self._lock:
            try:
                self._file.seek(self._ends[-1])
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                raise no_room(error.errno, error.strerror) from None
            self._ends.append(self._file.tell())
            return len(self) - 1

    def __getitem__(self, at: int) -> T:
        with self._lock:
            self._file.seek(self._ends[at])
            return pickle.load(self._file)  # This process wrote the file, and it has no name.

    def __iter__(self) -> Iterator[T]:
        return (self[at] for at in range(len(self)))

    def drain(self) -> Iterator[T]:
        """Yield the objects once, then give their space back."""
        yield from self
        self.close()

    def close(self) -> None:
        with suppress(OSError):  # On a full disk, closing tries the failed write again.
            self._file.close()


@dataclass(frozen=True)
class Keyed:
    """Rows as Arrow columns, and the number that each is sorted by."""

    key: Array
    columns: dict[str, Any]

    def __len__(self) -> int:
        return len(self.key)

    @property
    def nbytes(self) -> int:
        return self.key.nbytes + sum(column.nbytes for column in self.columns.values())

    @staticmethod
    def join(chunks: Sequence["Keyed"]) -> "Keyed":
        columns = {name: arrow.concat([c.columns[name] for c in chunks]) for name in chunks[0].columns}
        return type(chunks[0])(np.concatenate([chunk.key for chunk in chunks]), columns)

    def take(self, rows: Array) -> "Keyed":
        columns = {name: arrow.take(column, rows) for name, column in self.columns.items()}
        return type(self)(self.key[rows], columns)

    def slice(self, start: int, stop: int) -> "Keyed":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Keyed(self.key[start:stop], columns)


def _sorted(chunks: Sequence[Keyed], block_bytes: int) -> Iterator[Keyed]:
    """The rows of several chunks by rising key, ties in the order given, in blocks."""
    joined = Keyed.join(chunks)
    order = np.argsort(joined.key, kind="stable")
    size = max(1, len(joined) * block_bytes // max(joined.nbytes, 1))
    for start in range(0, len(joined), size):
        yield joined.take(order[start : start + size])


def _merged(runs: Sequence[Spool[Keyed]], block_bytes: int) -> Iterator[Keyed]:
    """Merge sorted runs, holding one block of each. Ties come in the order of the runs."""
    readers = [run.drain() for run in runs]
    heads = {number: next(reader) for number, reader in enumerate(readers)}
    while heads:
        # No row still on disk can come before the block that ends first.
        bound, first = min((head.key[-1], number) for number, head in heads.items())
        ready = []
        for number, head in list(heads.items()):
            cut = int(np.searchsorted(head.key, bound, side="right" if number <= first else "left"))
            ready.append(head.slice(0, cut))
            rest = head.slice(cut, len(head)) if cut < len(head) else next(readers[number], None)
            if rest is None:
                del heads[number]
            else:
                heads[number] = rest
        yield from _sorted(ready, block_bytes)


def sort_on_disk(chunks: Iterable[Keyed], memory: int, files: ExitStack) -> Iterator[Keyed]:
    """A stable sort by key, in about `memory` bytes. Rows that fit never touch the disk."""
    run_bytes = max(memory // 4, _SMALLEST_RUN)
    block_bytes = run_bytes // _MOST_RUNS
    runs: list[Spool[Keyed]] = []
    held: list[Keyed] = []
    size = 0
    for chunk in filter(len, chunks):
        if size > run_bytes:
            runs.append(Spool(0, files, _sorted(held, block_bytes)))
            held, size = [], 0
        if len(runs) == _MOST_RUNS:
            runs = [Spool(0, files, _merged(runs, block_bytes))]
        held.append(chunk)
        size += chunk.nbytes
    if runs:
        runs.append(Spool(0, files, _sorted(held, block_bytes)))
        held.clear()
        yield from _merged(runs, block_bytes)
    elif held:
        yield from _sorted(held, block_bytes)
