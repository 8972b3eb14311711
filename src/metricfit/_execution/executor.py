"""Sharing the parts of a table among workers, here or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from metricfit._execution.progress import advance
from metricfit._io.batch import Batch
from metricfit._io.schema import Schema
from metricfit._io.table import Part, Table
from metricfit._io.tally import Tally
from metricfit._threads import limit_threads
from metricfit._workflows.options import DataOptions

# More rows than any one file has.
_FAR = 2**40


class Mergeable(Protocol):
    def merge(self, other: Any) -> None: ...


R = TypeVar("R")
S = TypeVar("S", bound=Mergeable)


@dataclass(frozen=True)
class Piece:
    """Rows that one worker reads. `start` is the position of the first."""

    part: Part
    start: int

    def batches(self, schema: Schema, tally: Tally, **how: Any) -> Iterator[tuple[int, Batch]]:
        """Each batch, after the position of its first row. `how` is passed to `Part.batches`."""
        start = self.start + how.get("skip_rows", 0)
        for batch in self.part.batches(schema, tally, **how):
            yield start, batch
            start += batch.rows


def position_after(piece: Piece) -> int:
    """Where the next part's positions start.

    Rows are numbered straight on where a part's length is known, so that the way a table is cut
    into parts changes nothing. A text file would have to be read first, so the count jumps instead.
    """
    return piece.start + (_FAR if piece.part.rows is None else piece.part.rows)


def pieces_of(parts: Sequence[Part]) -> list[Piece]:
    pieces = [Piece(parts[0], 0)]
    for part in parts[1:]:
        pieces.append(Piece(part, position_after(pieces[-1])))
    return pieces


class Workers:
    """Does the work in this process. `cluster.DaskWorkers` has the same methods."""

    remote = False

    def each(self, work: Callable[[Piece], R], pieces: Sequence[Piece]) -> Iterator[R]:
        """The results of `work`, in the order of the rows. A cluster may split the pieces further."""
        return map(work, pieces)

    def merged(self, work: Callable[[Piece], S], pieces: Sequence[Piece]) -> S:
        """The results of `work`, each merged into the one before it."""
        results = self.each(work, pieces)
        total = next(results)
        for result in results:
            total.merge(result)
        return total


@contextmanager
def working_on(data: Any, options: DataOptions, **opening: Any) -> Iterator[tuple[Table, Workers]]:
    """Open the data, set the thread limit, and join the cluster if the options or the data call for one."""
    with limit_threads(options.threads):
        table = options.open(data, **opening)
        if options.scheduler is None and not type(data).__module__.startswith("dask"):
            yield table, Workers()
            return
        from metricfit._execution.cluster import connected

        with connected(table, options) as workers:
            yield table, workers


def report_reading(table: Table, tally: Tally, stage: str = "Reading") -> None:
    advance(stage, tally.bytes_read, table.size)
