"""The partitions of a Dask frame."""

import pickle
import shutil
import weakref
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from metricfit._io import names
from metricfit._io.formats.frames import PandasFrame
from metricfit._io.source import Jobs, Source, Wanted


class PartitionTasks:
    """Computes partitions one by one; or, where they share work, as after a shuffle, all at once."""

    def __init__(self, frame: Any) -> None:
        self.delayed = frame.to_delayed()
        self._futures: list[Any] | None = None

    @cached_property
    def _shared(self) -> bool:
        from dask.optimization import cull

        ends = self.delayed[0], self.delayed[-1]
        first, last = (cull(dict(task.__dask_graph__()), [task.key])[0] for task in ends)
        return len(self.delayed) > 1 and len(first.keys() & last.keys()) > 1

    def start_on(self, client: Any) -> None:
        """Leave shared work to a cluster, which keeps the results."""
        if self._shared:
            self._futures = client.compute(self.delayed)

    def future(self, number: int, client: Any) -> Any:
        return self._futures[number] if self._futures else client.compute(self.delayed[number])

    def frame(self, number: int) -> Any:
        if self._futures:
            return self._futures[number].result()
        if self._shared:
            return pickle.loads((self._spilled / str(number)).read_bytes())
        return self.delayed[number].compute()

    @cached_property
    def _spilled(self) -> Path:
        import dask

        folder, save = Path(mkdtemp(prefix="metricfit-")), dask.delayed(_save)
        weakref.finalize(self, shutil.rmtree, folder, True)
        dask.compute([save(task, folder / str(number)) for number, task in enumerate(self.delayed)])
        return folder


def _save(frame: Any, path: Path) -> None:
    path.write_bytes(pickle.dumps(frame))


class Partition(Source):
    """One partition of a Dask frame. Once computed, it is kept until its rows have been consumed."""

    format = "frame"

    def __init__(self, header: list[Any], tasks: PartitionTasks, number: int, rows: int | None) -> None:
        self.name, self.tasks, self.number = f"partition {number}", tasks, number
        self._header, self._rows = header, rows
        self._computed: PandasFrame | None = None

    def names(self, expected: Collection[str]) -> list[str]:
        return names.tidy(self._header, self.name)

    def row_count(self) -> int | None:
        return self._rows

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        frame = self._computed or PandasFrame(self.name, self.tasks.frame(self.number)[self._header], {})
        self._computed = None if consume else frame
        return frame.jobs(wanted, block_bytes, consume=consume)


def partitions(frame: Any) -> list[Partition]:
    tasks, header = PartitionTasks(frame), list(frame.columns)
    lengths = _lengths(frame)
    known = lengths if len(lengths) == len(tasks.delayed) else [None] * len(tasks.delayed)
    return [Partition(header, tasks, number, rows) for number, rows in enumerate(known)]


def _lengths(frame: Any) -> list[Any]:
    """The partitions' lengths, if Dask knows them without computing. It has no public way to ask."""
    try:
        from dask.dataframe.dask_expr._expr import Lengths

        return [int(length) for length in Lengths(frame.expr).simplify().value]
    except Exception:
        return []
