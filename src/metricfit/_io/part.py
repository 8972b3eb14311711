"""One file, frame or pipe of a table, with its own format and dialect."""

from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from metricfit._errors import InputError
from metricfit._io import arrow, limits
from metricfit._io.batch import Batch
from metricfit._io.bytes.streams import Origin
from metricfit._io.columns import find_columns, locate
from metricfit._io.convert import Converter
from metricfit._io.file_plan import FilePlan
from metricfit._io.formats.detect import Nothing, open_source
from metricfit._io.formats.frames import PandasFrame
from metricfit._io.formats.pandas_types import as_printed
from metricfit._io.formats.partitions import Partition
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Schema
from metricfit._io.source import Chunk, Head, Job, Source, Wanted, joined
from metricfit._io.tally import Tally
from metricfit._threads import in_order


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
        self.alone = True  # Whether it is the table's only part, and so must have columns.
        # For a piece of a file, the file: its first rows settle the dialect.
        self._whole: Source | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sample": None}

    @property
    def source(self) -> Source:
        if self._source is None:
            assert self.origin is not None
            self._source = open_source(self.origin, self.options, may_be_empty=not self.alone)
        return self._source

    @cached_property
    def rows(self) -> int | None:
        """The number of rows, where it is known without reading them."""
        return self.source.row_count()

    @property
    def partition(self) -> Partition | None:
        """The partition of a Dask frame that this part is, if it is one."""
        return self._source if isinstance(self._source, Partition) else None

    @property
    def filled(self) -> Callable[[Any], "Part"]:
        """A picklable function from the computed `partition` to a part that reads it."""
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

    @property
    def is_small(self) -> bool:
        return self.size is not None and self.size <= limits.SMALL_BYTES and self._whole is None

    def sample(self, expected: Collection[str]) -> Head:
        """The first rows of every column. How many does not depend on the memory or the threads."""
        if self._sample is None:
            self._sample = _sample(self._whole or self.source, expected, None, limits.prefix_block(self.size))
        return self._sample

    def glance(self, expected: Collection[str], rows: int) -> Head:
        """Fewer rows than `sample` gives, more cheaply."""
        names, chunk, complete = self._sample or _sample(self.source, expected, rows, limits.SMALL_BYTES // 2)
        return Head(names, chunk.first(rows), complete and chunk.rows <= rows)

    def forget(self) -> None:
        self._sample = None

    def look_ahead(self, positions: list[int], blocks: int = limits.LOOK_AHEAD_BLOCKS) -> Iterator[Chunk]:
        """Some columns, from further on. What is read of a pipe stays in memory, so there it stops sooner."""
        blocks = blocks if self.rereadable else min(blocks, limits.LOOK_AHEAD_BLOCKS // 8)
        source = self._whole or self.source
        with closing(source.jobs(Wanted(positions), limits.PREFIX_BLOCK_BYTES, consume=False)) as jobs:
            yield from (job.parse() for job in islice(jobs, blocks))

    def head(self, schema: Schema) -> Head:
        """The `sample`, once the source has been fitted to the schema."""
        names = self.source.names(schema.needed)
        if (
            (schema.sparse or schema.features)
            and self.source.sparse != schema.sparse
            and not isinstance(self.source, Nothing)
        ):
            self._source, self._sample = self._adapted(schema.sparse), None
        elif absent := set(schema.features).difference(names):
            absent -= set(find_columns(schema, names, self.name)[1])
            if 0 < len(absent) < len(schema.features) and self.source.expect(sorted(absent)):
                self._sample = None
        return self.sample(schema.needed)

    def plan(self, schema: Schema, *, labelled: bool, training: bool, ids: bool = True) -> FilePlan:
        head = self.head(schema)
        head = head._replace(chunk=_printed(head.chunk, schema))
        placed = locate(schema, head.names, self.source, labelled=labelled, training=training)
        if not ids:
            placed.roles.pop("id", None)
            placed.kept.clear()

        def look_ahead(at: int) -> Iterator[arrow.Column]:
            return (chunk.columns[at] for chunk in (() if head.complete else self.look_ahead([at])))

        return FilePlan(schema, placed, head, self.source, self.options, look_ahead, training=training)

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
        ids: bool = True,
        skip_rows: int = 0,
        consume: bool = True,
    ) -> Generator[Batch, None, None]:
        """The rows after the first `skip_rows`. `tally` always counts up to the last batch yielded.

        Only the ID is read unless `labelled`. Unless `training`, the ID, weight, group and checked
        columns may be absent, and the time is not read.
        """
        if not self.alone and (head := self.head(schema)).complete and not head.chunk.rows:
            tally.remark(*self.source.remarks)  # Spark and Hive write a file for an empty partition too.
            return
        plan = self.plan(schema, labelled=labelled, training=training, ids=ids)
        converter = Converter(plan)
        if consume:
            self.forget()
        tally.remark(*self.source.remarks, *plan.findings)

        def work(job: Job) -> tuple[Batch, Chunk, int]:
            chunk = _printed(job.parse(), schema)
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


def _printed(chunk: Chunk, schema: Schema) -> Chunk:
    if not schema.plan.printed:
        return chunk
    return replace(chunk, columns={at: as_printed(column) for at, column in chunk.columns.items()})


def _sample(source: Source, expected: Collection[str], count: int | None, block_bytes: int) -> Head:
    names = source.names(expected)
    count, chunks, rows, size, complete = count or limits.prefix_rows(len(names)), [], 0, 0, True
    everything = Wanted(list(range(len(names))))
    with closing(source.jobs(everything, block_bytes, consume=False)) as jobs:
        for job in jobs:
            chunks.append(chunk := job.parse())
            rows += chunk.rows
            size += sum(column.nbytes for column in chunk.columns.values())
            size += 0 if chunk.sparse is None else 8 * chunk.sparse.nnz
            chunk.sparse = None
            if rows > count or size > limits.PREFIX_BYTES:
                complete = False
                break
    whole = joined(chunks, len(names), source.name)
    return Head(names, whole if complete else whole.first(count), complete)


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
