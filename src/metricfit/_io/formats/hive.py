"""Hive's layout, in which folders named key=value hold a column that the files in them lack."""

import re
from collections.abc import Collection, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from metricfit._io import arrow
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted


def _folder_value(text: str) -> arrow.Column:
    """A folder's name has no type, so a whole number in it is a number."""
    number = float(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else np.nan
    return arrow.mixed(arrow.strings([text]), np.array([number]))


class Partitioned(Source):
    """A file under folders named key=value, each of which adds a constant column."""

    def __init__(self, inner: Source, values: dict[str, str]) -> None:
        self.inner, self.values = inner, values
        self.name, self.format, self.typed = inner.name, inner.format, inner.typed
        self._added: dict[int, str] = {}

    def names(self, expected: Collection[str]) -> list[str]:
        own = self.inner.names(expected)
        self.separator, self.remarks = self.inner.separator, self.inner.remarks
        self.indexes, self.omitted = self.inner.indexes, self.inner.omitted
        keys = [key for key in self.values if key not in own]
        self._added = {at: self.values[key] for at, key in enumerate(keys, len(own))}
        return own + keys

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        columns = [at for at in wanted.columns if at not in self._added] or [0]
        own = Wanted(columns, wanted.plain - set(self._added), wary=wanted.wary)
        with closing(self.inner.jobs(own, block_bytes, consume=consume)) as jobs:
            for job in jobs:
                yield Job(partial(self._extended, job), job.position)

    def _extended(self, job: Job) -> Chunk:
        chunk = job.parse()
        rows = np.zeros(chunk.rows, np.int32) if chunk.bad is None else -chunk.bad.astype(np.int32)
        chunk.columns.update(
            {at: arrow.take(_folder_value(value), rows) for at, value in self._added.items()}
        )
        return chunk

    def expect(self, names: Sequence[str]) -> bool:
        return self.inner.expect(names)

    def row_count(self) -> int | None:
        return self.inner.row_count()

    def split(self, count: int) -> list[tuple[Source, int]]:
        return [(Partitioned(piece, self.values), before) for piece, before in self.inner.split(count)]
