"""One file, frame or pipe of a table, with its own format and dialect."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import Any, NamedTuple

import pyarrow as pa

from metricfit._errors import InputError
from metricfit._io import arrow, limits
from metricfit._io.batch import Batch
from metricfit._io.bytes.streams import Origin
from metricfit._io.convert import Converter
from metricfit._io.formats.detect import open_source
from metricfit._io.formats.frames import PandasFrame
from metricfit._io.formats.sequences import Partition
from metricfit._io.options import ReadOptions
from metricfit._io.plan import Plan, Planner, locate
from metricfit._io.schema import Schema
from metricfit._io.source import Chunk, Job, Source, Wanted
from metricfit._io.tally import Tally
from metricfit._threads import in_order


class Head(NamedTuple):
    names: list[str]
    chunk: Chunk
    complete: bool  # Whether these are all of the part's rows.


class Part:
    """Picklable when it is a file or a URL. Nothing is opened before it is needed."""

    def __init__(self, data: Origin | Source, options: ReadOptions, block_bytes: int) -> None:
        self.name, self.options, self.block_bytes = data.name, options, block_bytes
        self.origin = data if isinstance(data, Origin) else None
        self.path = self.origin.path if self.origin else None
        self.size = self.origin.size if self.origin else None
        self.rereadable = data.pipe is None if isinstance(data, Origin) else data.rereadable
        self._source = data if isinstance(data, Source) else None
        self._sample: Head | None = None
        self._whole: Source | None = (
            None  # For a piece of a file, the file: its first rows settle the dialect.
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sample": None}

    @property
    def source(self) -> Source:
        if self._source is None:
            assert self.origin is not None
            self._source = open_source(self.origin, self.options)
        return self._source

    @cached_property
    def rows(self) -> int | None:
        """The number of rows, where it is known without reading them."""
        return self.source.row_count()

    @property
    def delayed(self) -> Any:
        """For a partition of a Dask frame, the task that computes it."""
        return self._source.delayed if isinstance(self._source, Partition) else None

    @property
    def filled(self) -> Callable[[Any], "Part"]:
        """A picklable function from the computed `delayed` to a part that reads it."""
        return partial(_of_frame, self.name, self.options, self.block_bytes)

    def split(self, n: int) -> list[tuple["Part", int]]:
        """Up to `n` parts that share out this one's rows, each with the number of rows before it."""
        pieces = self.source.split(n)
        if len(pieces) == 1:
            return [(self, 0)]
        parts = []
        for source, before in pieces:
            part = Part(self.origin or source, self.options, self.block_bytes)
            part._source, part._whole = source, self.source
            parts.append((part, before))
        return parts

    def sample(self, expected: Collection[str]) -> Head:
        """The first rows of every column. How many does not depend on the memory or the threads."""
        if self._sample is None:
            self._sample = _sample(self._whole or self.source, expected)
        return self._sample

    def _look_ahead(self, at: int) -> Iterator[arrow.Column]:
        """One column, from further on. What is read of a pipe stays in memory, so there it stops sooner."""
        blocks = limits.LOOK_AHEAD_BLOCKS if self.rereadable else limits.LOOK_AHEAD_BLOCKS // 8
        source = self._whole or self.source
        with closing(source.jobs(Wanted([at]), limits.PREFIX_BLOCK_BYTES, consume=False)) as jobs:
            yield from (job.parse().columns[at] for job in islice(jobs, blocks))

    def plan(self, schema: Schema, *, labelled: bool, training: bool) -> Plan:
        expected = [*schema.features, *schema.roles.columns.values()]
        self.source.names(expected)
        if (schema.sparse or schema.features) and self.source.sparse != schema.sparse:
            self._source, self._sample = self._adapted(schema.sparse), None
        names, chunk, _ = self.sample(expected)
        plan = locate(schema, names, self.source, labelled=labelled, training=training)
        return Planner(plan, names, chunk, self.source, self.options).complete(self._look_ahead)

    def _adapted(self, sparse: bool) -> Source:
        if (source := self.source.with_sparsity(sparse)) is None:
            kinds = ["named columns", "LIBSVM or sparse rows"]
            raise InputError(
                f"{self.name}: this holds {kinds[not sparse]}, but the model was trained on {kinds[sparse]}. "
                "If the format was guessed wrongly, give it with --format."
            )
        return source

    def batches(
        self,
        schema: Schema,
        tally: Tally,
        *,
        labelled: bool,
        training: bool = False,
        skip_rows: int = 0,
        consume: bool = True,
    ) -> Generator[Batch, None, None]:
        """The rows after the first `skip_rows`. `tally` always counts up to the last batch yielded.

        Only the ID is read unless `labelled`. Unless `training`, the ID, weight, group and checked
        columns may be absent, and the time is not read.
        """
        plan = self.plan(schema, labelled=labelled, training=training)
        converter = Converter(plan, self.sample([]).names)
        if consume:
            self._sample = None
        for remark in (*self.source.remarks, *plan.remarks):
            tally.remark(remark)

        def work(job: Job) -> tuple[Batch, Chunk, int]:
            chunk = job.parse()
            return converter.batch(chunk), chunk, job.position

        with closing(self.source.jobs(plan.wanted, self.block_bytes, consume=consume)) as jobs:
            position, rest = _skip(jobs, skip_rows)
            for batch, chunk, reached in in_order(work, rest):
                converter.check_labels(tally, chunk)
                chunk.tally.bytes_read, position = reached - position, reached
                tally.merge(chunk.tally)
                if batch.rows:
                    yield batch


def _of_frame(name: str, options: ReadOptions, block_bytes: int, frame: Any) -> Part:
    return Part(PandasFrame(name, frame, {}), options, block_bytes)


def _sample(source: Source, expected: Collection[str]) -> Head:
    names = source.names(expected)
    count, chunks, rows, size, complete = limits.prefix_rows(len(names)), [], 0, 0, True
    everything = Wanted(list(range(len(names))))
    with closing(source.jobs(everything, limits.PREFIX_BLOCK_BYTES, consume=False)) as jobs:
        for job in jobs:
            chunks.append(chunk := job.parse())
            rows += chunk.rows
            size += sum(column.nbytes for column in chunk.columns.values())
            size += 0 if chunk.sparse is None else 8 * chunk.sparse.nnz
            chunk.sparse = None
            if rows > count or size > limits.PREFIX_BYTES:
                complete = False
                break
    return Head(names, _joined(chunks, len(names), min(rows, count), source.name), complete)


def _skip(jobs: Iterator[Job], rows: int) -> tuple[int, Iterator[Job]]:
    """Pass over rows read before, and return the bytes that they took and the remaining jobs."""
    position, started = 0, []
    while rows and (job := next(jobs, None)):
        chunk, position = job.parse(), job.position
        if chunk.rows > rows:
            rest = chunk.after(rows)
            started = [Job(lambda rest=rest: rest, position)]  # type: ignore[misc]
        rows -= min(rows, chunk.rows)
    return position, (job for some in (started, jobs) for job in some)


def _joined(chunks: list[Chunk], width: int, rows: int, name: str) -> Chunk:
    chunks = [chunk for chunk in chunks if chunk.rows]
    if not chunks:
        return Chunk(0, dict.fromkeys(range(width), pa.nulls(0, pa.string())), lambda row: name)
    starts = [0, *accumulate(chunk.rows for chunk in chunks)]
    places = [chunk.place for chunk in chunks]

    def place(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return places[at](row - starts[at])

    columns = {at: arrow.concat([chunk.columns[at] for chunk in chunks])[:rows] for at in range(width)}
    return Chunk(rows, columns, place)
