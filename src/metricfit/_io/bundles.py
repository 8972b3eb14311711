"""Small files, joined so that the cost of settling and converting a batch is paid once for many."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from metricfit._io import limits
from metricfit._io.part import Part
from metricfit._io.schema import Schema
from metricfit._io.source import Head, Job, Jobs, Source, Wanted, joined
from metricfit._io.tally import Tally


class Bundle(NamedTuple):
    """A part that reads some consecutive parts as one batch, with the rows of each; or one part as it is."""

    part: Part
    rows: list[int] | None = None


class _Joined(Source):
    def __init__(self, members: Sequence[tuple[Part, Head]]) -> None:
        first, self._names = members[0][0].source, members[0][1].names
        self.name, self.format, self.typed = first.name, first.format, first.typed
        self.separator, self.positional = first.separator, first.positional
        self.remarks = tuple(dict.fromkeys(remark for part, _ in members for remark in part.source.remarks))
        self.omitted = tuple(n for n in first.omitted if all(n in part.source.omitted for part, _ in members))
        self._size = sum(part.size or 0 for part, _ in members)
        chunks = []
        for _, (names, chunk, _) in members:
            by_name = dict(zip(names, chunk.columns.values()))
            chunks.append(replace(chunk, columns={at: by_name[name] for at, name in enumerate(self._names)}))
        self._chunk = joined(chunks, len(self._names), self.name)

    def names(self, expected: Collection[str]) -> list[str]:
        return self._names

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        yield Job(lambda: replace(self._chunk, tally=Tally().merge(self._chunk.tally)), self._size)


def bundles(
    parts: Sequence[Part], schema: Schema, *, labelled: bool, training: bool, consume: bool = True
) -> Iterator[Bundle]:
    """The parts in order. Files that prove different dialects are not joined."""
    for run in _runs(parts, schema):
        if isinstance(run, Part):
            yield Bundle(run)
            continue
        whole = Part(_Joined(run), parts[0].options, parts[0].block_bytes)
        if len(run) == 1 or whole.plan(schema, labelled=labelled, training=training).conflicting:
            yield from (Bundle(part) for part, _ in run)
            continue
        for part, _ in run if consume else ():
            part.forget()
        yield Bundle(whole, [head.chunk.rows for _, head in run])


def _runs(parts: Sequence[Part], schema: Schema) -> Iterator[Part | list[tuple[Part, Head]]]:
    """Runs of small files that are laid out alike. A run is no longer than a file's `sample`."""
    run: list[tuple[Part, Head]] = []
    layout, rows, size = None, 0, 0
    for part in parts:
        head = part.head(schema) if part.is_small and len(parts) > 1 and not schema.sparse else None
        if head is None or not (head.complete and head.names):
            yield from [run] if run else []
            yield part
            run = []
            continue
        own = part.source.format, part.source.separator, part.source.positional, set(head.names)
        own_size = sum(column.nbytes for column in head.chunk.columns.values())
        rows, size = rows + head.chunk.rows, size + own_size
        if not run or own != layout or rows > limits.prefix_rows(len(head.names)) or size > part.block_bytes:
            yield from [run] if run else []
            run, layout, rows, size = [], own, head.chunk.rows, own_size
        run.append((part, head))
    yield from [run] if run else []
