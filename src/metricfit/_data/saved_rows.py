"""The copy of every encoded row that a `--state` folder keeps, once they no longer fit in the sample."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

from metricfit._data.full import RowCopy
from metricfit._data.sample import LabelledRows
from metricfit._saved import Count, damaged, read_archive, saved_as, write_archive
from metricfit._types import State

_KIND, _VERSION = "metricfit file of rows", 1


class SavedRows(RowCopy):
    """A file for each batch. None is ever changed, so a summary and a checkpoint can each name their own."""

    def __init__(self, folder: Path, files: ExitStack, state: State | None = None) -> None:
        super().__init__(files)
        self._folder, self._rows = folder, saved_as(state or {}, dict[str, Count])

    def holds(self, rows: int) -> bool:
        """Whether it has just so many rows, and all their files are there."""
        return sum(self._rows.values()) == rows and set(self._rows) <= self._present()

    def to_state(self) -> State:
        return dict(self._rows)

    def delete_others(self, named: Sequence[str]) -> None:
        for name in self._present() - set(named):
            (self._folder / name).unlink()

    def _present(self) -> set[str]:
        return {path.name for pattern in ("rows-*.npz", ".rows-*.tmp") for path in self._folder.glob(pattern)}

    def _free_space(self) -> int:
        return shutil.disk_usage(self._folder).free

    def _append(self, chunk: LabelledRows) -> None:
        name = f"rows-{uuid4().hex}.npz"
        write_archive(self._folder / name, _KIND, _VERSION, chunk.to_state(), mode=0o600)
        self._rows[name] = len(chunk)

    def _give_up(self) -> None:
        self._rows = {}

    def _chunks(self) -> Iterator[LabelledRows]:
        for name in self._rows:
            state = read_archive(self._folder / name, _KIND, _VERSION)[1]
            try:
                chunk = LabelledRows.from_state(state)
            except (ValueError, TypeError, LookupError) as error:
                raise damaged(self._folder / name, _KIND, error) from None
            yield chunk
