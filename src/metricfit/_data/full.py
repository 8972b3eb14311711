"""Going over every row again, for what the sample cannot tell."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from metricfit._data.new_rows import LeftOut, scan_new_rows
from metricfit._data.row_filter import RowFilter
from metricfit._data.sample import LabelledRows
from metricfit._execution.dataset import Dataset
from metricfit._execution.scan import Accumulator, Ask
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask
from metricfit._io.schema import Batch
from metricfit._io.source import ReadStats
from metricfit._io.spill import Spool, free_space
from metricfit._sampling import mixed

_STAGE = "Reading again"
_SPARE_BYTES = 2**28  # The table's length is unknown, so a copy is given up before it fills the disk.

Arrange = Callable[[LabelledRows], LabelledRows]


def _prepared(rows: LabelledRows, arrange: Arrange | None, dropped: ColumnMask) -> LabelledRows:
    """Columns are dropped last, since one of them may give the time, or tell a copy."""
    rows = arrange(rows) if arrange else rows
    return replace(rows, rows=dropped.apply(rows.rows), keys=None, slots=None)


class RowAccumulator(Protocol):
    """What is kept from encoded, labelled rows. It is given empty, and copied for each worker."""

    def update(self, new: LabelledRows) -> None: ...
    def merge(self, other: Any) -> None: ...


class FullData(ABC):
    """A way to every row of a table. Its temporary files go when `files` closes."""

    passes = 0  # How many times it has read the user's data.
    arrange: Arrange | None = None

    def arranged(self, arrange: Arrange) -> "FullData":
        """The same way to the rows, which gives them as `arrange` makes them."""
        twin = copy(self)
        twin.arrange = arrange
        return twin

    @abstractmethod
    def scan(self, accumulator: RowAccumulator, encoding: Encoding) -> None:
        """Give an empty accumulator every row."""

    @abstractmethod
    def keep(self, accumulator: Any, encoding: Encoding) -> Ask:
        """Fill an accumulator that stays where the rows are read, and return a way to ask it questions."""

    def free_space(self) -> int:
        """The bytes that a kept accumulator can have on disk."""
        return free_space()


@dataclass
class _Encoded(Accumulator):
    """Encodes each batch for an accumulator of rows."""

    training, ids = True, False

    inner: Any
    encoding: Encoding
    seed: int
    arrange: Arrange | None
    dropped: ColumnMask  # The encoding drops nothing.
    tally: ReadStats = field(default_factory=ReadStats)

    def __post_init__(self) -> None:
        self.schema = self.encoding.schema

    def update(self, batch: Batch) -> None:
        rows = LabelledRows.of(batch, self.encoding, self.seed, learn=self.training)
        self.inner.update(_prepared(rows, self.arrange, self.dropped))

    def blank(self) -> "_Encoded":
        return replace(self, inner=deepcopy(self.inner), encoding=self.encoding.copy(), tally=ReadStats())

    def merge(self, other: "_Encoded") -> None:
        self.inner.merge(other.inner)
        self.tally.merge(other.tally)

    def close(self) -> None:
        self.inner.close()


class _EncodedApart(_Encoded):
    """The same for a table other than the training one."""

    training = False

    def update(self, batch: Batch) -> None:
        # A file may lack a role's column, and its rows must still join those of a file that has it.
        roles = self.schema.roles
        if roles.weight and batch.weight is None:
            batch.weight = np.ones(batch.rows)
        if roles.group and batch.group is None:
            batch.group = mixed(batch.positions, self.seed)
        if roles.checked and batch.checked is None:
            batch.checked = np.full(batch.rows, -1, np.int8)
        if roles.checked_chance and batch.chance is None:
            batch.chance = np.ones(batch.rows)
        super().update(batch)


@dataclass
class Rescan(FullData):
    """Reads a table again. With `apart`, it is not the training table."""

    dataset: Dataset
    files: ExitStack
    apart: bool = False
    left_out: LeftOut = field(default_factory=LeftOut)

    def scan(self, accumulator: RowAccumulator, encoding: Encoding) -> None:
        self.read(accumulator, encoding, _STAGE)

    def read(
        self, accumulator: RowAccumulator, encoding: Encoding, stage: str, trained: RowFilter | None = None
    ) -> ReadStats:
        """Scan the table, and return what was met in it. Rows in `trained` are left out, from now on."""
        encoded = self._encoded(accumulator, encoding)
        who = "the model, which --validation is to judge,"
        self.left_out = scan_new_rows(
            self.dataset, encoded, stage, trained, self.left_out, record=True, who=who
        )
        return encoded.tally

    def keep(self, accumulator: Any, encoding: Encoding) -> Ask:
        kept = self.dataset.executor.keep(self._encoded(accumulator, encoding), self.dataset.pieces, _STAGE)
        ask = self.files.enter_context(kept)
        return lambda question: ask(partial(_ask_inner, question))

    def free_space(self) -> int:
        return self.dataset.executor.free_space()

    def _encoded(self, accumulator: RowAccumulator, encoding: Encoding) -> _Encoded:
        self.passes += 1
        kind = _EncodedApart if self.apart else _Encoded
        whole = replace(encoding.copy(), dropped=ColumnMask())
        return kind(accumulator, whole, self.dataset.options.seed, self.arrange, encoding.dropped)


def _ask_inner(question: Callable[[Any], Any], encoded: _Encoded) -> Any:
    return question(encoded.inner)


class RowCopy(FullData):
    """Replays rows that cannot be read again, from a copy of them on disk, as they were encoded."""

    def __init__(self, files: ExitStack) -> None:
        self._files = files
        self.whole = True  # False once the disk has had no room.

    def add(self, chunks: Sequence[LabelledRows]) -> None:
        for chunk in chunks if self.whole else ():
            try:
                self.whole &= self._free_space() > chunk.nbytes + _SPARE_BYTES
                if self.whole:
                    self._append(chunk)
            except OSError:
                self.whole = False
        if not self.whole:
            self._give_up()

    def scan(self, accumulator: RowAccumulator, encoding: Encoding) -> None:
        for chunk in self._chunks():
            accumulator.update(_prepared(chunk, self.arrange, encoding.dropped))

    def keep(self, accumulator: Any, encoding: Encoding) -> Ask:
        self.scan(self._files.enter_context(closing(accumulator)), encoding)
        return lambda question: [question(accumulator)]

    def _free_space(self) -> int:
        return free_space()

    @abstractmethod
    def _append(self, chunk: LabelledRows) -> None: ...
    @abstractmethod
    def _give_up(self) -> None: ...
    @abstractmethod
    def _chunks(self) -> Iterator[LabelledRows]: ...


class PipeCopy(RowCopy):
    """The copy of a pipe, in a temporary file."""

    def __init__(self, files: ExitStack) -> None:
        super().__init__(files)
        self._copy = Spool[LabelledRows](0, files)

    def _append(self, chunk: LabelledRows) -> None:
        self._copy.append(chunk)

    def _give_up(self) -> None:
        self._copy.close()

    def _chunks(self) -> Iterator[LabelledRows]:
        return iter(self._copy)
