"""Parquet, a block of rows at a time, however large its row groups are."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from metricfit._io import arrow
from metricfit._io.source import Chunk, FileSource, Job, Jobs, Source, Wanted, by_row, rows_per_block
from metricfit._runtime import one_ahead


def _spans(coded: list[arrow.Column], rows: int, most_bytes: int) -> Iterable[tuple[int, int]]:
    """Runs of a batch's rows whose text, spelled out, takes about `most_bytes` at most."""
    lengths = [arrow.to_numpy(pc.binary_length(column.dictionary)) for column in coded]
    if rows * sum(int(each.max(initial=0)) for each in lengths) <= most_bytes:
        return [(0, rows)]
    sizes = np.zeros(rows, np.int64)
    for column, each in zip(coded, lengths):
        sizes += arrow.spread(each, np.where(arrow.present(column), arrow.to_numpy(column.indices), -1), 0)
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // most_bytes)) + 1
    return pairwise([0, *cuts.tolist(), rows])


def _decoded(chunk: Chunk, coded: set[int]) -> Chunk:
    plain = {at: c.dictionary_decode() if at in coded else arrow.single(c) for at, c in chunk.columns.items()}
    return Chunk(chunk.rows, plain, chunk.place)


class Parquet(FileSource):
    format = "parquet"
    _groups: list[int]  # The row groups of this piece of the file,
    _before = 0  # and the rows before them.

    @contextmanager
    def _open(self, consume: bool = False, coded: Sequence[str] = ()) -> Iterator[Any]:
        with self.origin.open(consume=consume, seekable=True) as (file, raw), ExitStack() as stack:
            # By its path, Arrow reads a file without taking Python's lock. It takes only paths in UTF-8.
            path = self.origin.path
            if file is raw and path and path.isprintable():
                file = stack.enter_context(pa.OSFile(path))
            yield pq.ParquetFile(
                file,
                pre_buffer=False,
                buffer_size=2**16,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # Nanoseconds end in 2262.
                read_dictionary=list(coded) or None,
            )

    def read_header(self, expected: Collection[str]) -> list[str]:
        with self._open() as file:
            schema, metadata = file.schema_arrow, file.metadata
            groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        arrow.register_types(schema)
        # pandas stores an unnamed index as a column.
        self._fields = [name for name in schema.names if not name.startswith("__index_level_")]
        self.indexes = arrow.stored_indexes(schema, self._fields)
        self._sizes = [group.num_rows for group in groups]
        self._groups = list(range(len(groups)))
        self._row_bytes = max((g.total_byte_size / g.num_rows for g in groups if g.num_rows), default=0)
        self._coded = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
        return self._fields

    def read_rows(self, wanted: Wanted, block_bytes: int, consume: bool) -> Jobs:
        chosen = {at: self._fields[at] for at in wanted.columns}
        # Text is read as codes, since a long string that is stored once may stand in every row.
        coded = {at for at, name in chosen.items() if name in self._coded}
        rows = min(rows_per_block(block_bytes, wanted), int(4 * block_bytes / max(self._row_bytes, 1)) + 1)
        groups = [group for group in self._groups if self._sizes[group]]
        with self._open(consume, [chosen[at] for at in coded]) as file, ExitStack() as stack:
            if not groups:
                return
            done = 0
            batches = file.iter_batches(rows, groups, list(chosen.values()), use_threads=False)
            for batch in stack.enter_context(closing(one_ahead(batches))) if consume else batches:
                columns = {at: batch.column(name) for at, name in chosen.items()}
                whole = Chunk(batch.num_rows, columns, by_row(self.name, self._before + done))
                for start, stop in _spans([columns[at] for at in coded], whole.rows, 4 * block_bytes):
                    done += stop - start
                    position = (self.origin.size or 0) * done // sum(self._sizes)
                    yield Job(partial(_decoded, whole.between(start, stop), coded), position)

    @cached_property
    def rows(self) -> int | None:  # type: ignore[override]
        if self.origin.pipe is not None:
            return None
        self.names(())
        return sum(self._sizes)

    def split(self, count: int) -> list[tuple[Source, int]]:
        if self.rows is None or len(self._groups) < len(self._sizes):
            return [(self, 0)]
        starts = np.cumsum([0, *self._sizes])
        owners = np.minimum((starts[:-1] + starts[1:]) * count // max(2 * starts[-1], 1), count - 1)
        pieces: list[tuple[Source, int]] = []
        for owner in np.unique(owners):
            piece = copy(self)
            piece._groups = np.flatnonzero(owners == owner).tolist()
            piece._before = int(starts[piece._groups[0]])
            piece.rows = sum(self._sizes[group] for group in piece._groups)
            pieces.append((piece, piece._before))
        return pieces or [(self, 0)]
