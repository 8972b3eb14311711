"""Frames that arrive one at a time: from an iterator."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any

from metricfit._errors import InputError
from metricfit._io import names
from metricfit._io.bytes.streams import Replay
from metricfit._io.formats.frames import InMemory
from metricfit._io.formats.in_memory import frame_source
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted


class Frames(Source):
    """An iterator of frames, whose columns may be in any order."""

    format = "frame"
    rereadable = False

    def __init__(self, name: str, frames: Iterable[Any]) -> None:
        self.name, self._frames = name, Replay(frames, name)
        self._names: list[str] | None = None

    def _sources(self, consume: bool) -> Iterator[InMemory]:
        for frame in self._frames.items(consume=consume):
            if (source := frame_source(frame, self.name, {})) is None:
                raise InputError(f"{self.name} must yield frames, but it yielded a {type(frame).__name__}.")
            yield source

    def names(self, expected: Collection[str]) -> list[str]:
        if self._names is None:
            if (first := next(self._sources(consume=False), None)) is None:
                raise InputError(f"{self.name} is empty. An iterator can be read only once.")
            self._names, self.positional, self.sparse = first.names(()), first.positional, first.sparse
        return self._names

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        known, before = self.names(()), 0
        for source in self._sources(consume):
            own = source.names(())
            if own == known:
                yield from source.jobs(wanted, block_bytes, consume=consume, before=before)
            else:
                finder = names.Finder(own, f"{self.name}, from row {before + 1}")
                moved = {at: finder.find(known[at], "the first frame has it") for at in wanted.columns}
                for job in source.jobs(
                    Wanted(list(moved.values())), block_bytes, consume=consume, before=before
                ):
                    yield Job(partial(_renumbered, job, moved))
            before += source.rows


def _renumbered(job: Job, moved: dict[int, int]) -> Chunk:
    chunk = job.parse()
    chunk.columns = {at: chunk.columns[own] for at, own in moved.items()}
    return chunk
