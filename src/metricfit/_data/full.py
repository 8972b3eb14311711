"""Going over the rows again, for what could not be learned from them the first time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

from metricfit._data.sample import LabelledRows
from metricfit._execution.dataset import Dataset, scan
from metricfit._execution.scan import Accumulator, Ask
from metricfit._execution.spill import Spool, free_space
from metricfit._features.encoding import Encoding
from metricfit._io.schema import Batch
from metricfit._io.source import ReadStats

_STAGE = "Reading again"
_SPARE_BYTES = 2**28  # A pipe's length is unknown, so its copy is given up before it fills the disk.


class RowAccumulator(Protocol):
    """A summary of encoded, labelled rows. It is given empty, and copied for each worker."""

    def update(self, new: LabelledRows) -> None: ...
    def merge(self, other: Any) -> None: ...


@dataclass
class _Encoded(Accumulator):
    training, ids = True, False

    inner: Any
    encoding: Encoding
    seed: int
    tally: ReadStats = field(default_factory=ReadStats)

    def __post_init__(self) -> None:
        self.schema = self.encoding.schema

    def update(self, batch: Batch) -> None:
        self.inner.update(LabelledRows.of(batch, self.encoding, self.seed, learn=self.training))

    def blank(self) -> "_Encoded":
        return replace(self, inner=deepcopy(self.inner), encoding=self.encoding.copy(), tally=ReadStats())

    def merge(self, other: "_Encoded") -> None:
        self.inner.merge(other.inner)
        self.tally.merge(other.tally)

    def close(self) -> None:
        self.inner.close()


class _EncodedApart(_Encoded):
    training = False


@dataclass
class Rescan:
    """Further passes over a table that can be read again. With `apart`, it is not the training table."""

    dataset: Dataset
    encoding: Encoding
    apart: bool = False
    passes: int = 0

    def __call__(self, summary: RowAccumulator) -> None:
        scan(self.dataset, self._encoded(summary), stage=_STAGE)

    @contextmanager
    def keep(self, summary: Any) -> Iterator[Ask]:
        """Fill a summary that stays where the rows are read. It has `update` and `close`."""
        with self.dataset.executor.keep(self._encoded(summary), self.dataset.pieces, _STAGE) as ask:
            yield lambda question: ask(partial(_of_inner, question))

    def free_space(self) -> int:
        return self.dataset.executor.free_space()

    def _encoded(self, summary: RowAccumulator) -> _Encoded:
        self.passes += 1
        kind = _EncodedApart if self.apart else _Encoded
        return kind(summary, self.encoding.copy(), self.dataset.options.seed)


def _of_inner(question: Callable[[Any], Any], encoded: _Encoded) -> Any:
    return question(encoded.inner)


class PipeCopy:
    """A `Rescan` for a pipe, from a copy of its encoded rows on disk. The copy goes when `files` closes."""

    passes = 0

    def __init__(self, encoding: Encoding, files: ExitStack) -> None:
        self._encoding, self._copy = encoding, Spool[LabelledRows](0, files)
        self.whole = True  # False once the disk has had no room.

    def add(self, chunks: Sequence[LabelledRows]) -> None:
        for chunk in chunks if self.whole else ():
            try:
                self.whole &= free_space() > chunk.nbytes + _SPARE_BYTES
                if self.whole:
                    self._copy.append(chunk)
            except OSError:
                self.whole = False
        if not self.whole:
            self._copy.close()

    def __call__(self, summary: RowAccumulator) -> None:
        for chunk in self._copy:
            self._encoding.muted.apply(chunk.rows)
            summary.update(chunk)

    @contextmanager
    def keep(self, summary: Any) -> Iterator[Ask]:
        with closing(summary):
            self(summary)
            yield lambda question: [question(summary)]

    def free_space(self) -> int:
        return free_space()
