"""The one loop over a table's rows, which fills an accumulator here or on a cluster."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np

from metricfit._io.file_plan import Purpose
from metricfit._io.part import Bundle, Part, bundles
from metricfit._io.schema import Batch, Schema
from metricfit._io.source import ReadStats
from metricfit._io.spill import free_space
from metricfit._runtime import advance

_FAR = 2**40  # More rows than any one file has.


class Accumulator(ABC):
    """What is kept from a pass over the rows. It takes batches, and merges with another of later rows."""

    schema: Schema
    tally: ReadStats
    labelled: bool = True  # Whether it reads the label and the other roles, or only the ID.
    training: ClassVar[bool] = False  # Whether every role's column must be there.
    ids: bool = True  # Whether it reads the ID, which can cost more than all the features.

    @abstractmethod
    def update(self, batch: Batch) -> Any:
        """Take a batch. What it returns is what `scan_each` yields."""

    @abstractmethod
    def blank(self) -> "Accumulator":
        """An empty accumulator with the same settings, for a worker to fill. It is pickled."""

    @abstractmethod
    def merge(self, other: Any) -> None:
        """Add a filled `blank`, tally included. That one is used up."""

    def finish(self) -> None:  # noqa: B027
        """Shed what need not be kept, or travel back from a worker, once the rows have been read."""

    def close(self) -> None:  # noqa: B027
        """Give up any temporary files, after `Executor.keep`."""


@dataclass(frozen=True)
class Piece:
    """Rows that one worker reads. `start` is the position of the part's first; `skip` were read before."""

    part: Part
    start: int
    skip: int = 0

    @property
    def end(self) -> int:
        """Where the next part's positions start.

        Rows are numbered straight on where a part's length is known, so that the way a table is cut
        into parts changes nothing. A text file would have to be read first, so the count jumps instead.
        """
        rows = self.part.source.rows
        return self.start + (_FAR if rows is None else rows)


class Scanned(NamedTuple):
    """A batch, the piece that it ends in, its rows from that piece, and what `update` returned."""

    batch: Batch
    piece: Piece
    rows: int
    output: Any


def read_into(accumulator: Accumulator, pieces: Sequence[Piece]) -> Iterator[Scanned]:
    """Give the accumulator each batch of the pieces."""
    purpose = Purpose(accumulator.schema, accumulator.labelled, accumulator.training, accumulator.ids)
    for resumed, group in groupby(pieces, lambda piece: piece.skip > 0):
        left = deque(group)
        parts = [piece.part for piece in left]
        for part, rows in map(Bundle, parts) if resumed else bundles(parts, purpose):
            members = [left.popleft() for _ in rows or [0]]
            last = members[-1]
            start = last.start + last.skip
            for batch in part.batches(purpose, accumulator.tally, last.skip):
                runs = zip([piece.start for piece in members[:-1]] + [start], rows or [batch.rows])
                batch.positions = np.concatenate([np.arange(first, first + count) for first, count in runs])
                batch.source = part.name
                start += batch.rows
                yield Scanned(batch, last, rows[-1] if rows else batch.rows, accumulator.update(batch))


AfterBatch = Callable[[Scanned], object]
# Puts a question to accumulators that stay where their rows were read, and returns each one's answer.
Ask = Callable[[Callable[[Any], Any]], list[Any]]


class Executor:
    """Reads in this process. `cluster.DaskExecutor` has the same methods."""

    def fill(
        self, accumulator: Accumulator, pieces: Sequence[Piece], stage: str, after: AfterBatch | None
    ) -> None:
        for step in self._steps(accumulator, pieces, stage):
            if after:
                after(step)

    def outputs(self, accumulator: Accumulator, pieces: Sequence[Piece], stage: str) -> Iterator[Any]:
        return (step.output for step in self._steps(accumulator, pieces, stage))

    @contextmanager
    def keep(self, accumulator: Accumulator, pieces: Sequence[Piece], stage: str) -> Iterator[Ask]:
        """Fill an accumulator that is too large to travel, and close it on leaving."""
        with closing(accumulator):
            self.fill(accumulator, pieces, stage, None)
            yield lambda question: [question(accumulator)]

    def free_space(self) -> int:
        """The bytes that such accumulators can keep in temporary files."""
        return free_space()

    @staticmethod
    def _steps(accumulator: Accumulator, pieces: Sequence[Piece], stage: str) -> Iterator[Scanned]:
        sizes = [piece.part.size for piece in pieces]
        before = accumulator.tally.bytes_read
        total = None if None in sizes else sum(filter(None, sizes))
        for step in read_into(accumulator, pieces):
            advance(stage, accumulator.tally.bytes_read - before, total)
            yield step


@dataclass
class Relay(Accumulator):
    """Hands each batch to `scan_each`, or whatever a subclass makes of it. Only the tally adds up."""

    schema: Schema
    tally: ReadStats = field(default_factory=ReadStats)

    def update(self, batch: Batch) -> Any:
        return batch

    def blank(self) -> Accumulator:
        return replace(self, tally=ReadStats())

    def merge(self, other: "Relay") -> None:
        self.tally.merge(other.tally)
