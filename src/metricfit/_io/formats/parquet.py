"""Parquet, a block of rows at a time, however large its row groups are."""

from collections.abc import Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from metricfit._io import names
from metricfit._io.source import Chunk, FileSource, Job, Jobs, Source, Wanted, by_row, rows_per_block
from metricfit._threads import thread_count


def _one_ahead(batches: Iterator[Any]) -> Generator[Any, None, None]:
    """Decode the next batch on another thread while this one is used. Batches must be decoded in order."""
    if thread_count() == 1:
        yield from batches
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


class Parquet(FileSource):
    format = "parquet"
    _groups: list[int] | None = None  # The row groups of this piece of the file.
    _before = 0
    _fields: list[str] | None = None

    @contextmanager
    def _open(self, consume: bool = False) -> Iterator[Any]:
        with self.origin.open(consume=consume, seekable=True) as (file, raw):
            # By its path, Arrow reads a file without taking Python's lock.
            source = pa.OSFile(self.origin.path) if file is raw and self.origin.path else file
            with pq.ParquetFile(
                source, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
            ) as opened:
                yield opened

    def names(self, expected: Collection[str]) -> list[str]:
        if self._fields is None:
            with self._open() as file:
                # pandas stores an unnamed index as a column.
                self._fields = [f for f in file.schema_arrow.names if not f.startswith("__index_level_")]
        return names.tidy(self._fields, self.name)

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        fields = self._fields or []
        chosen = [fields[at] for at in wanted.columns]
        with self._open(consume) as file:
            groups = range(file.num_row_groups) if self._groups is None else self._groups
            rows, done = self._rows_per_block(file, wanted, block_bytes), self._before
            batches = file.iter_batches(rows, groups, chosen, use_threads=False) if groups else iter(())
            with closing(_one_ahead(batches)) as decoded:
                for batch in decoded:
                    columns = {at: batch.column(name) for at, name in zip(wanted.columns, chosen)}
                    chunk = partial(Chunk, batch.num_rows, columns, by_row(self.name, done))
                    done += batch.num_rows
                    yield Job(
                        chunk, (self.origin.size or 0) * (done - self._before) // file.metadata.num_rows
                    )

    @staticmethod
    def _rows_per_block(file: Any, wanted: Wanted, block_bytes: int) -> int:
        """Fewer than for numbers alone, where long text makes the rows heavy."""
        rows = rows_per_block(block_bytes, wanted)
        if file.num_row_groups and (group := file.metadata.row_group(0)).total_byte_size:
            rows = min(rows, max(128, 4 * block_bytes * group.num_rows // group.total_byte_size))
        return rows

    def _group_sizes(self) -> list[int]:
        with self._open() as file:
            groups = range(file.num_row_groups) if self._groups is None else self._groups
            return [file.metadata.row_group(group).num_rows for group in groups]

    def row_count(self) -> int | None:
        return sum(self._group_sizes()) if self.origin.pipe is None else None

    def split(self, count: int) -> list[tuple[Source, int]]:
        if self.origin.pipe is not None or self._groups is not None:
            return [(self, 0)]
        sizes = self._group_sizes()
        starts = np.cumsum([0, *sizes])
        owners = np.minimum((starts[:-1] + starts[1:]) * count // max(2 * starts[-1], 1), count - 1)
        pieces: list[tuple[Source, int]] = []
        for owner in np.unique(owners):
            piece = copy(self)
            piece._groups = groups = np.flatnonzero(owners == owner).tolist()
            piece._before = int(starts[groups[0]])
            pieces.append((piece, piece._before))
        return pieces or [(self, 0)]
