"""One file, frame or pipe of a table; small ones bundled; and the first rows of them all."""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from metricfit._errors import InputError
from metricfit._io import arrow, options
from metricfit._io.convert import Converter
from metricfit._io.detect import detect_format
from metricfit._io.file_plan import FilePlan, Purpose, find_columns
from metricfit._io.formats.frames import Partition
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Batch, Schema
from metricfit._io.source import Chunk, EmptyFile, Head, Job, Jobs, ReadStats, Source, Wanted, joined
from metricfit._io.streams import Origin, empty_file
from metricfit._io.words import Finder
from metricfit._runtime import in_order

# Each format's module in `formats`, and its reader there. It is imported on use: most runs need only one.
_READERS = {
    "csv": ("delimited", "Delimited"),
    "parquet": ("parquet", "Parquet"),
    "libsvm": ("libsvm", "Libsvm"),
    "jsonl": ("jsonl", "JsonLines"),
    "excel": ("excel", "Sheet"),
}


class Part:
    """One file, frame or pipe, with its own format and dialect.

    Nothing is opened before it is needed. It can be pickled if it is a file or a URL.
    """

    def __init__(self, data: Origin | Source, options: ReadOptions, block_bytes: int) -> None:
        self.name, self.options, self.block_bytes = data.name, options, block_bytes
        self.origin = data if isinstance(data, Origin) else None
        self.path = self.origin.path if self.origin else None
        self.size = self.origin.size if self.origin else None
        self.rereadable = data.pipe is None if isinstance(data, Origin) else data.rereadable
        self.partition = data if isinstance(data, Partition) else None  # Of a Dask frame.
        if isinstance(data, Source):
            self.source = data
        self._sample: Head | None = None
        self.alone = True  # Whether it is the table's only part, and so must have columns.
        # For a piece of a file, the file: its first rows settle the dialect.
        self._whole: Source | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sample": None}

    @cached_property
    def source(self) -> Source:
        assert self.origin is not None
        format = None if self.size == 0 else self.options.format or detect_format(self.origin, self.options)
        if format is None and self.alone:
            raise empty_file(self.name)
        if format is None:
            return EmptyFile(self.name)
        module, reader = _READERS[format]
        return getattr(import_module(f"metricfit._io.formats.{module}"), reader)(self.origin, self.options)

    def split(self, n: int) -> list[tuple["Part", int]]:
        """Up to `n` parts that share out this one's rows, each with the number of rows before it."""
        pieces = self.source.split(n)
        if len(pieces) == 1:
            return [(self, 0)]
        parts = []
        for source, before in pieces:
            part = Part(self.origin or source, self.options, self.block_bytes)
            part.source, part._whole = source, self.source
            parts.append((part, before))
        return parts

    def reading(self, source: Source) -> "Part":
        """The same part, through a source that stands on its own and can be read again."""
        twin = copy(self)
        twin.source, twin._sample, twin.rereadable = source, None, True
        return twin

    def sample(self, expected: Collection[str]) -> Head:
        """The first rows of every column. How many does not depend on the memory or the threads."""
        if self._sample is None:
            self._sample = _sample(self._whole or self.source, expected, None, options.PREFIX_BLOCK_BYTES)
        return self._sample

    def glance(self, expected: Collection[str], rows: int) -> Head:
        """Fewer rows than `sample` gives, more cheaply."""
        block_bytes = options.SMALL_BYTES // 2
        names, chunk, complete = self._sample or _sample(self.source, expected, rows, block_bytes)
        return Head(names, chunk.between(0, rows), complete and chunk.rows <= rows)

    def position(self, name: str, expected: Collection[str]) -> int | None:
        return Finder(self.source.names(expected), self.name).find_all([name]).get(name)

    def look_ahead(self, positions: list[int], blocks: int = options.LOOK_AHEAD_BLOCKS) -> Iterator[Chunk]:
        """Some columns, from further on. What is read of a pipe stays in memory, so there it stops sooner."""
        blocks = blocks if self.rereadable else min(blocks, options.LOOK_AHEAD_BLOCKS // 8)
        source = self._whole or self.source
        with closing(source.jobs(Wanted(positions), options.PREFIX_BLOCK_BYTES, consume=False)) as jobs:
            yield from (job.parse() for job in islice(jobs, blocks))

    def use_code_page(self, schema: Schema) -> None:
        """Take text that is not Unicode to be in the code page of training."""
        if self.origin:
            self.origin.code_page = schema.plan.encoding

    def head(self, schema: Schema) -> Head:
        """The `sample`, once the source has been fitted to the schema."""
        self.use_code_page(schema)
        names = self.source.names(schema.needed)
        if (schema.sparse or schema.features) and self.source.sparse != schema.sparse:
            self.source, self._sample = self.source.with_sparsity(schema.sparse), None
        elif absent := set(schema.features).difference(names):
            absent -= set(find_columns(schema, names, self.name)[1])
            if 0 < len(absent) < len(schema.features) and self.source.expect(sorted(absent)):
                self._sample = None
        return self.sample(schema.needed)

    def plan(self, purpose: Purpose) -> FilePlan:
        head = self.head(purpose.schema)
        head = head._replace(chunk=_printed(head.chunk, purpose.schema))

        def look_ahead(at: int) -> Iterator[arrow.Column]:
            return (chunk.columns[at] for chunk in (() if head.complete else self.look_ahead([at])))

        return FilePlan(purpose, head, self.source, self.options, look_ahead)

    def batches(self, purpose: Purpose, tally: ReadStats, skip_rows: int = 0) -> Generator[Batch, None, None]:
        """The rows after the first `skip_rows`. `tally` always counts up to the last batch yielded."""
        schema = purpose.schema
        if not self.alone and (head := self.head(schema)).complete and not head.chunk.rows:
            tally.remark(*self.source.remarks)  # Spark and Hive write a file for an empty partition too.
            return
        plan = self.plan(purpose)
        converter = Converter(plan)
        if purpose.consume:
            self._sample = None
        tally.remark(*self.source.remarks, *plan.findings)

        def work(job: Job) -> tuple[Batch, Chunk, int]:
            chunk = _printed(job.parse(), schema)
            return converter.batch(chunk), chunk, job.position

        with closing(self.source.jobs(plan.wanted, self.block_bytes, consume=purpose.consume)) as jobs:
            position, rest = _skip(jobs, skip_rows)
            for batch, chunk, reached in in_order(work, rest):
                converter.check_labels(tally, chunk)
                chunk.tally.bytes_read, position = reached - position, reached
                tally.merge(chunk.tally).remark(*self.source.remarks)  # An encoding may show late.
                if batch.rows:
                    yield batch


def _printed(chunk: Chunk, schema: Schema) -> Chunk:
    if not schema.plan.printed:
        return chunk
    return replace(chunk, columns={at: arrow.as_printed(column) for at, column in chunk.columns.items()})


def _sample(source: Source, expected: Collection[str], count: int | None, block_bytes: int) -> Head:
    names = source.names(expected)
    count = count or options.prefix_rows(len(names))
    chunks, rows, size = [], 0, 0
    with closing(source.jobs(Wanted(list(range(len(names)))), block_bytes, consume=False)) as jobs:
        for job in jobs:
            chunks.append(chunk := job.parse())
            rows += chunk.rows
            size += chunk.nbytes
            chunk.sparse = None
            if rows > count or size > options.PREFIX_BYTES:
                return Head(names, joined(chunks, len(names), source.name).between(0, count), False)
    return Head(names, joined(chunks, len(names), source.name), True)


def _skip(jobs: Iterator[Job], rows: int) -> tuple[int, Iterator[Job]]:
    """Pass over rows read before, and return the bytes that they took and the remaining jobs."""
    position = 0
    while rows and (job := next(jobs, None)):
        chunk, position = job.parse(), job.position
        if chunk.rows > rows:
            return position, chain([Job(partial(chunk.between, rows, chunk.rows), position)], jobs)
        rows -= chunk.rows
    return position, jobs


class Bundle(NamedTuple):
    """A part that reads some consecutive parts as one batch, with the rows of each; or one part as it is."""

    part: Part
    rows: list[int] | None = None


class _Joined(Source):
    """Small files that have been read whole, as one chunk."""

    def __init__(self, members: Sequence[tuple[Part, Head]]) -> None:
        first, self.header = members[0][0].source, members[0][1].names
        self.name, self.format, self.typed = first.name, first.format, first.typed
        self.separator, self.positional = first.separator, first.positional
        self.remarks = tuple(dict.fromkeys(remark for part, _ in members for remark in part.source.remarks))
        self.omitted = tuple(n for n in first.omitted if all(n in part.source.omitted for part, _ in members))
        self._size = sum(part.size or 0 for part, _ in members)
        chunks = []
        for _, (names, chunk, _) in members:
            by_name = dict(zip(names, chunk.columns.values()))
            chunks.append(replace(chunk, columns={at: by_name[name] for at, name in enumerate(self.header)}))
        self._chunk = joined(chunks, len(self.header), self.name)

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        yield Job(lambda: replace(self._chunk, tally=ReadStats().merge(self._chunk.tally)), self._size)


def bundles(parts: Sequence[Part], purpose: Purpose) -> Iterator[Bundle]:
    """The parts in order, with small files joined unless they prove different dialects."""
    for run in filter(None, _runs(parts, purpose.schema)):
        if isinstance(run, Part):
            yield Bundle(run)
            continue
        whole = Part(_Joined(run), parts[0].options, parts[0].block_bytes)
        if len(run) == 1 or whole.plan(purpose).conflicting:
            yield from (Bundle(part) for part, _ in run)
            continue
        for part, _ in run if purpose.consume else ():
            part._sample = None
        yield Bundle(whole, [head.chunk.rows for _, head in run])


def _runs(parts: Sequence[Part], schema: Schema) -> Iterator[Part | list[tuple[Part, Head]]]:
    """Runs of small files that are laid out alike. A run is no longer than a file's `sample`."""
    run: list[tuple[Part, Head]] = []
    run_layout, rows, size = None, 0, 0
    for part in parts:
        small = part.size is not None and part.size <= options.SMALL_BYTES and part._whole is None
        head = part.head(schema) if small and len(parts) > 1 and not schema.sparse else None
        if head is None or not (head.complete and head.names):
            yield from (run, part)
            run, run_layout = [], None
            continue
        layout = part.source.format, part.source.separator, part.source.positional, set(head.names)
        part_size = head.chunk.nbytes
        rows, size = rows + head.chunk.rows, size + part_size
        if layout != run_layout or rows > options.prefix_rows(len(head.names)) or size > part.block_bytes:
            yield run
            run, run_layout, rows, size = [], layout, head.chunk.rows, part_size
        run.append((part, head))
    yield run


def code_page(parts: Iterable[Part]) -> str | None:
    """The first encoding other than Unicode's that any of these has been read in."""
    encodings = (part.origin.encoding for part in parts if part.origin)
    return next((name for name in encodings if name and not name.lower().startswith("utf")), None)


@dataclass
class Prefix:
    """The first rows of a table, pooled across its files. The schema is decided from them."""

    parts: list[Part]
    expected: list[str]
    heads: list[tuple[Part, Head]]  # Those with rows.
    columns: dict[str, arrow.Column]
    complete: bool  # Whether these are all of the table's rows.

    @property
    def first(self) -> Part:
        return self.heads[0][0]

    @property
    def separators(self) -> set[str | None]:
        return {part.source.separator for part, _ in self.heads}

    def later(self, name: str) -> Iterator[arrow.Column]:
        """More of a column: the start of every file, then each file further on, up to a limit."""
        parts = [part for part in self.parts if part.origin and (part.rereadable or part is self.first)]
        placed = [(part, at) for part in parts if (at := part.position(name, self.expected)) is not None]
        yield from (part.glance(self.expected, 200).chunk.columns[at] for part, at in placed)
        if not placed and (at := self.first.position(name, self.expected)) is not None:
            placed = [(self.first, at)]
        blocks = (chunk.columns[at] for part, at in placed for chunk in part.look_ahead([at]))
        yield from islice(blocks, options.LOOK_AHEAD_BLOCKS)


def read_prefix(parts: list[Part], expected: list[str]) -> Prefix:
    heads: list[tuple[Part, Head]] = []
    room, read, complete = 1, 0, True
    while read < len(parts) and room > 0:
        head = parts[read].sample(expected)
        if head.chunk.rows:
            room = room if heads else options.prefix_rows(len(head.names))
            heads.append((parts[read], head._replace(chunk=head.chunk.between(0, room))))
            room -= head.chunk.rows
        read, complete = read + 1, complete and head.complete
    if not heads:
        raise no_rows(parts)
    names = heads[0][1].names
    # A pipe or a partition of a Dask frame costs too much to look into ahead of its turn.
    later = [part for part in parts[read:] if part.rereadable and part.partition is None]
    chosen = np.unique(np.linspace(len(later) - 1, 0, min(len(later), options.POOLED_PARTS)).astype(int))
    share = max(20, options.prefix_rows(len(names)) // max(len(chosen), 2))
    glances = ((later[n], later[n].glance(expected, share)) for n in chosen)
    heads += [(part, head) for part, head in glances if head.chunk.rows]
    return Prefix(parts, expected, heads, _pooled(heads), complete and room >= 0 and read == len(parts))


def _pooled(heads: list[tuple[Part, Head]]) -> dict[str, arrow.Column]:
    """The columns of the first file. Where a format omits what is missing, those of the later ones too."""
    first, head = heads[0]
    pieces: dict[str, list[arrow.Column]] = {name: [] for name in head.names}
    for part, (names, chunk, _) in heads:
        same = names == list(pieces)
        places = dict(zip(names, range(len(names)))) if same else Finder(names, part.name).find_all(pieces)
        if first.source.format == "jsonl":
            matched = set(places.values())
            places |= {name: at for at, name in enumerate(names) if at not in matched}
        for name, at in places.items():
            pieces.setdefault(name, []).append(arrow.as_printed(chunk.columns[at]))
    return {name: arrow.concat(columns) for name, columns in pieces.items()}


def no_rows(parts: list[Part]) -> InputError:
    name = parts[0].name
    return InputError(f"{name}: there are no rows of data, only a header at most. Check what wrote it.")
