"""`--state`: a folder that keeps the summary, with a ledger of the files in it.

`summary.npz` holds whole files only. While new files are read, `progress.npz` holds checkpoints, so a
file with a bad row can be given up without touching what was there before.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from metricfit._errors import InputError
from metricfit._execution.executor import Piece, Workers, position_after
from metricfit._execution.progress import advance
from metricfit._files import PathLike
from metricfit._io.table import Part, Table
from metricfit._model.archive import damaged, read_archive, write_archive
from metricfit._summaries.passes import Needs, empty_summary, read_into, read_on_workers
from metricfit._summaries.table import TableSummary
from metricfit._types import State
from metricfit._workflows.options import DataOptions

_KIND, _VERSION = "metricfit state file", 1
# Between checkpoints pass at least so many seconds, and so many times what the last one took.
_CHECKPOINT_SECONDS, _CHECKPOINT_COST = 0.5, 10


@dataclass
class _Entry:
    path: str
    size: int
    modified: int
    sha256: str
    start: int  # The position of its first row,
    end: int  # and of the next file's.
    rows: int = 0
    done: bool = False


def _file_digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def locked(folder: PathLike) -> Iterator[Path]:
    """Hold the folder for this process. The system lets go of the lock if the process is killed."""
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"{folder}: another fit is running there, and holds its lock. Wait for it to end."
        ) from None
    except OSError as error:
        raise InputError(
            f"{folder}: --state needs a folder that can be written ({error.strerror})."
        ) from None
    with held:
        for draft in (*folder.glob(".progress.npz.*.tmp"), *folder.glob(".summary.npz.*.tmp")):
            draft.unlink()
        yield folder


class Ledger:
    """The summary in a locked folder, and the files that it has counted."""

    def __init__(self, folder: Path, table: Table, options: DataOptions, needs: Needs, goal: State) -> None:
        """`goal` holds the options of `fit` that must not change, beside those in `options`."""
        self._whole, self._progress = folder / "summary.npz", folder / "progress.npz"
        self._folder, self._table, self._seed = folder, table, options.seed
        if not all(part.path and os.path.isfile(part.path) for part in table.parts):
            raise InputError(
                "--state needs local files: it cannot tell whether it has counted a pipe, frame or URL."
            )
        fixed = {
            **asdict(options.roles),
            **asdict(options.read),
            "memory": options.memory,
            "seed": options.seed,
        }
        self._settings: State = json.loads(json.dumps(fixed | goal))
        self._entries: list[_Entry] = []
        self.notes: list[str] = []  # What was decided about the columns.
        latest = self._progress if self._progress.exists() else self._whole
        self.summary = (
            self._load(latest) if latest.exists() else empty_summary(table, options, needs, self.notes)
        )

    def catch_up(self, workers: Workers) -> list[str]:
        """Read what has not been counted yet, and return notes on what was not read again."""
        before = sum(entry.done for entry in self._entries)
        waiting = self._waiting()
        try:
            self._read(waiting, workers)
        except InputError:
            self._progress.unlink(missing_ok=True)
            raise
        self.summary.settle()
        if waiting or self._progress.exists():
            self._save()
            os.replace(self._progress, self._whole)
        notes = [f"Files already counted in --state, and not read again: {before:,}."] if before else []
        return notes + self._repeats

    def _load(self, path: Path) -> TableSummary:
        _, state = read_archive(path, _KIND, _VERSION)
        try:
            changed = [name for name, value in state["settings"].items() if self._settings.get(name) != value]
            self._entries, self.notes = [_Entry(**entry) for entry in state["ledger"]], state["notes"]
            summary = TableSummary.from_state(state["summary"])
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise damaged(path, _KIND, error) from None
        if changed:
            then, now = (
                json.dumps(settings.get(changed[0])) for settings in (state["settings"], self._settings)
            )
            raise InputError(
                f"{self._folder}: the options have changed. This state was built with "
                f"--{changed[0].replace('_', '-')} {then}, not {now}. Use the same, or a new --state folder."
            )
        return summary

    def _save(self) -> None:
        ledger = [asdict(entry) for entry in self._entries]
        state = {
            "settings": self._settings,
            "ledger": ledger,
            "notes": self.notes,
            "summary": self.summary.to_state(),
        }
        write_archive(self._progress, _KIND, _VERSION, state)

    def _waiting(self) -> list[tuple[_Entry, Piece]]:
        """Enter new files in the ledger, and pair each unfinished entry with its rows."""
        given: dict[int, Part] = {}
        self._repeats = []
        for part in self._table.parts:
            path = os.path.realpath(str(part.path))
            number = self._enter(path, part)
            if given.setdefault(number, part) is not part or self._entries[number].path != path:
                self._repeats.append(
                    f"{part.name} has the same bytes as a file already given, and was counted once."
                )
        for number, entry in enumerate(self._entries):
            if not entry.done and number not in given:
                raise InputError(
                    f"{self._folder}: the last fit stopped before it had read all of {entry.path}. Give that "
                    f"file again, or delete {self._progress} to give up that fit's work."
                )
        unread = [(number, entry) for number, entry in enumerate(self._entries) if not entry.done]
        return [(entry, Piece(given[number], entry.start)) for number, entry in unread]

    def _enter(self, path: str, part: Part) -> int:
        """The number of a file in the ledger. One whose size and time are as recorded is not opened."""
        status = os.stat(path)
        known = next((entry for entry in self._entries if entry.path == path), None)
        untouched = known and (known.size, known.modified) == (status.st_size, status.st_mtime_ns)
        digest = known.sha256 if known and untouched else _file_digest(path)
        if known and known.sha256 != digest and not known.done:
            raise InputError(
                f"{part.name}: this file has changed since a fit stopped before it had read all of it. "
                f"Delete {self._progress} to give up that fit's work. Files of finished fits stay counted."
            )
        if known and known.sha256 != digest:
            raise InputError(
                f"{part.name}: this file has changed since it was counted in {self._folder}, and its old "
                "rows cannot be taken out. Put new rows in a new file, or use a new --state folder."
            )
        digests = [entry.sha256 for entry in self._entries]
        if digest not in digests:
            start = self._entries[-1].end if self._entries else 0
            end = position_after(Piece(part, start))
            self._entries.append(_Entry(path, status.st_size, status.st_mtime_ns, digest, start, end))
        return [*digests, digest].index(digest)

    def _read(self, waiting: list[tuple[_Entry, Piece]], workers: Workers) -> None:
        due = time.monotonic() + _CHECKPOINT_SECONDS
        for _ in self._steps(waiting, workers):
            if (now := time.monotonic()) >= due:
                self._save()
                due = time.monotonic() + max(_CHECKPOINT_SECONDS, _CHECKPOINT_COST * (time.monotonic() - now))

    def _steps(self, waiting: list[tuple[_Entry, Piece]], workers: Workers) -> Iterator[None]:
        """Read the files, pausing wherever the summary and the ledger agree."""
        counted = self.summary.tally.bytes_read
        for at, (entry, piece) in enumerate(waiting):
            if workers.remote and not entry.rows:
                read_on_workers(self.summary, [piece for _, piece in waiting[at:]], workers, self._seed)
                for later, _ in waiting[at:]:
                    later.done = True
                return
            for rows, _ in read_into(self.summary, piece, self._seed, entry.rows):
                entry.rows = rows
                advance("Reading", self.summary.tally.bytes_read - counted, sum(e.size for e, _ in waiting))
                yield
            entry.done = True
