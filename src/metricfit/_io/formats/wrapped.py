"""Sources that stand on another: one that keeps a stream's rows, and one that adds computed columns."""

import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from metricfit._errors import InputError
from metricfit._io import arrow
from metricfit._io.options import BLOCK_BYTES
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted, by_row
from metricfit._io.spill import Spool
from metricfit._io.words import free_name
from metricfit._runtime import advance
from metricfit._types import Array

_TRAITS = ("name", "format", "sparse", "typed", "positional", "separator", "indexes", "omitted", "remarks")


class _Wrapper(Source):
    def __init__(self, inner: Source) -> None:
        self._inner = inner
        self._copy_traits()

    def _copy_traits(self) -> None:
        vars(self).update({trait: getattr(self._inner, trait) for trait in _TRAITS})

    def names(self, expected: Collection[str]) -> list[str]:
        names = self._inner.names(expected)
        self._copy_traits()
        return names


class Recorded(_Wrapper):
    """Reads a stream once, into a temporary file. So every pass has the same rows, in the same order."""

    @cached_property
    def _chunks(self) -> Spool[Chunk]:
        weakref.finalize(self, (files := ExitStack()).close)
        chunks, every = Spool[Chunk](BLOCK_BYTES, files), Wanted(list(range(len(self.names(())))))
        for job in self._inner.jobs(every, BLOCK_BYTES, consume=True):
            advance(f"Reading {self.name}")
            chunks.append(replace(job.parse(), place=str))
        return chunks

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        before = 0
        for chunk in self._chunks:
            columns = {at: chunk.columns[at] for at in wanted.columns}
            yield Job(partial(replace, chunk, columns=columns, place=by_row(self.name, before)))
            before += chunk.rows


class Extended(_Wrapper):
    """A source of so many rows, with more columns after its own. `cells` gives those of a run of rows."""

    def __init__(
        self, inner: Source, names: Sequence[str], rows: int, cells: Callable[[int, int], Array]
    ) -> None:
        super().__init__(inner)
        self.computed, self.added, self.rows, self._cells = tuple(names), len(names), rows, cells

    def names(self, expected: Collection[str]) -> list[str]:
        own = super().names(expected)
        return [*(free_name(name, self.computed, " (given)") for name in own), *self.computed] if own else []

    def expect(self, names: Sequence[str]) -> bool:
        return self._inner.expect(names)

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        width, done = len(self._inner.names(())), 0
        own = [at for at in wanted.columns if at < width] or [0]
        with closing(
            self._inner.jobs(
                Wanted(own, wanted.plain & {*own}, (), wanted.wary), block_bytes, consume=consume
            )
        ) as jobs:
            for job in jobs:
                chunk = job.parse()
                cells, done = self._cells(done, done + chunk.rows).T.copy(), done + chunk.rows
                added = {
                    at: arrow.from_numpy(cells[at - width], np.isnan(cells[at - width]))
                    for at in wanted.columns
                    if at >= width
                }
                yield Job(partial(replace, chunk, columns=chunk.columns | added), job.position)
        if done != self.rows:
            raise InputError(f"{self.name} changed while it was read. Run the command on a copy.")
