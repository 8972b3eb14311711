"""`--state`: a folder that keeps the summary, with a ledger of the files in it.

`summary.npz` holds whole files only. While new files are read, `progress.npz` holds checkpoints, so a
file with a bad row can be given up without touching what was there before. Past the sample, each
names the files `rows-*.npz`, which hold every row.
"""

import hashlib
import json
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from metricfit._data.first_pass import Needs, TableSummary
from metricfit._data.full import FullData, Rescan
from metricfit._data.saved_rows import SavedRows
from metricfit._errors import InputError, listed
from metricfit._execution.dataset import Dataset, scan
from metricfit._execution.scan import Executor, Piece, Scanned
from metricfit._files import PathLike
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.part import Part, read_prefix
from metricfit._io.schema import flag
from metricfit._io.words import coded, loose
from metricfit._model import migrations
from metricfit._saved import damaged, read_archive, write_archive
from metricfit._types import State

_KIND, _VERSION = "metricfit state file", 3
_WHOLE, _PROGRESS, _LOCK = "summary.npz", "progress.npz", "lock"
_PRIVATE = 0o600  # The files hold sampled rows.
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
        folder.mkdir(0o700, parents=True, exist_ok=True)
        held = FileLock(folder / _LOCK, mode=_PRIVATE).acquire(blocking=False)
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
        for name in (_WHOLE, _PROGRESS):
            with suppress(OSError):  # An earlier release let everyone read them.
                (folder / name).chmod(_PRIVATE)
        yield folder


def _manifest(path: Path) -> State:
    """What a summary or a checkpoint says without its arrays. It says nothing if there is none."""
    return read_archive(path, _KIND, _VERSION, arrays=False)[1] if path.exists() else {"ledger": []}


def _saved_entries(path: Path) -> list[_Entry]:
    try:
        return [_Entry(**entry) for entry in _manifest(path)["ledger"]]
    except (TypeError, LookupError) as error:
        raise damaged(path, _KIND, error) from None


def kept_files(folder: Path) -> list[PathLike]:
    """The folder's own files, whose names no output may take."""
    return [*(folder / name for name in (_WHOLE, _PROGRESS, _LOCK)), *folder.glob("rows-*.npz")]


def _repeats(column: arrow.Column) -> bool:
    codes, values = coded(column, ())[:2]
    return len(values) < 0.9 * int((codes >= 0).sum())


class Ledger:
    """The summary in a locked folder, and the files that it has counted."""

    def __init__(
        self, folder: Path, dataset: Dataset, needs: Needs, fixed_options: State, files: ExitStack
    ) -> None:
        """Open the folder. The dataset's options must not have changed, nor may `fixed_options`."""
        self._whole, self._progress = folder / _WHOLE, folder / _PROGRESS
        self._folder, self._dataset, options = folder, dataset, dataset.options
        self._needs, self._files, self._rows = needs, files, SavedRows(folder, files)
        if not all(part.path and os.path.isfile(part.path) for part in dataset.table.parts):
            raise InputError(
                "--state needs local files: it cannot tell whether it has counted a pipe, frame or URL."
            )
        fixed = asdict(options.roles) | asdict(options.read)
        fixed |= {"memory": options.memory, "seed": options.seed, **fixed_options}
        del fixed["classes"]  # The saved schema has settled it.
        self._settings: State = json.loads(json.dumps(fixed))
        self._entries: list[_Entry] = []
        self._stale = self._drop_stale_progress()
        latest = self._progress if self._progress.exists() else self._whole
        self.summary = self._load(latest) if latest.exists() else TableSummary.start(dataset, needs)

    def _drop_stale_progress(self) -> list[str]:
        """Delete a checkpoint that does not go on from the summary. It is older, and would lose files."""
        if not self._progress.exists():
            return []
        whole = [entry.sha256 for entry in _saved_entries(self._whole)]
        if [entry.sha256 for entry in _saved_entries(self._progress) if entry.done][: len(whole)] == whole:
            return []
        self._progress.unlink()
        return [f"{self._progress} was older than {self._whole}, and was given up."]

    def catch_up(self) -> list[Finding]:
        """Read what has not been counted yet, and say what was not read again."""
        before = sum(entry.done for entry in self._entries)
        waiting, repeats = self._waiting()
        if before and waiting and self._start_afresh():
            before, (waiting, repeats) = 0, self._waiting()
        self.summary.replay = self._rows if self._copies_rows else None
        try:
            self._read(waiting)
            if waiting or self._progress.exists():
                self._save()
                os.replace(self._progress, self._whole)
        except InputError:
            self._progress.unlink(missing_ok=True)
            raise
        finally:
            if not self._progress.exists():
                self._rows.delete_others(_manifest(self._whole).get("rows", ()))
        counted = [f"Files already counted in --state, and not read again: {before:,}."] if before else []
        return [Finding.info("already-counted", message) for message in self._stale + counted + repeats]

    def every_row(self) -> tuple[FullData | None, list[Finding]]:
        """The way to all the counted rows: the folder's copy, or else the files if all of them are given."""
        sample = self.summary.sample
        if sample.complete or self.summary.schema.roles.classes:
            return None, []
        if self._rows.holds(int(sample.seen.sum())):
            return self._rows, []
        if len(given := self._given()) == len(self._entries):
            placed = [Piece(given[number], entry.start) for number, entry in enumerate(self._entries)]
            return Rescan(replace(self._dataset, placed=placed), self._files), []
        message = (
            f"Training had only the sample, since {self._folder} has no copy of some rows. Give all the "
            "counted files, to have them read again."
        )
        return None, [Finding.warning("state-rows", message)] if self._needs.again else []

    @property
    def _copies_rows(self) -> bool:
        """Whether trees want a copy of the rows to come, and it would be whole. Workers send back no rows."""
        sample = self.summary.sample
        wanted = self._needs.again and not self.summary.schema.roles.classes
        is_whole = self._rows.holds(0 if sample.complete else int(sample.seen.sum()))
        return wanted and is_whole and type(self._dataset.executor) is Executor

    def _given(self) -> dict[int, Part]:
        """The files given, by their numbers in the ledger."""
        return {
            self._enter(os.path.realpath(str(part.path)), part): part for part in self._dataset.table.parts
        }

    def _start_afresh(self) -> bool:
        """Forget what was counted if a column that was left out as blank or ID-like can now be learned."""
        table, old = self._dataset.table, self.summary.schema
        if not (left_out := {name: why for name, why in old.plan.left_out.items() if why in ("blank", "id")}):
            return False
        for part in table.parts:
            part.use_code_page(old)
        try:
            new = table.infer(self._dataset.options.roles)[0]
        except InputError:  # The new files alone may be too few to train on.
            return False
        names = [name for name in new.features if name in left_out]
        if names and len(self._given()) == len(self._entries):
            self._rows = SavedRows(self._folder, self._files)
            self.summary = TableSummary.start(self._dataset, self._needs)
            self._entries = [replace(entry, rows=0, done=False) for entry in self._entries]
            return True
        # In a short file an ID passes for a feature, so only repeats show that it is one.
        columns = read_prefix(table.parts, new.needed).columns
        names = [name for name in names if left_out[name] == "blank" or _repeats(columns[name])]
        if names := [name for name in names if name not in new.undecided]:
            raise InputError(
                f"{self._folder}: {listed(names)} was left out of this state as blank or ID-like, and can "
                "now be learned. Give the counted files as well, so that all are read again, or use a "
                "new --state folder. To go on without it, add --ignore."
            )
        return False

    def _load(self, path: Path) -> TableSummary:
        version, state = read_archive(path, _KIND, _VERSION)
        try:
            state = migrations.folder_state(version, state)
            self._entries = [_Entry(**entry) for entry in state["ledger"]]
            summary = TableSummary.from_state(state["summary"], self._dataset.options.seed)
            self._rows = SavedRows(self._folder, self._files, state.get("rows"))
            summary.inferred = [Finding.from_state(finding) for finding in state["notes"]]
            changed = [name for name, value in state["settings"].items() if self._settings.get(name) != value]
            ignored = set(map(loose, state["settings"]["ignore"])) ^ set(map(loose, self._settings["ignore"]))
            if "ignore" in changed and ignored <= set(map(loose, summary.schema.plan.left_out)):
                changed.remove("ignore")
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise damaged(path, _KIND, error) from None
        if changed:
            then, now = (json.dumps(side.get(changed[0])) for side in (state["settings"], self._settings))
            raise InputError(
                f"{self._folder}: the options have changed. This state was built with "
                f"{flag(changed[0])} {then}, not {now}. Use the same, or a new --state folder."
            )
        return summary

    def _save(self) -> None:
        state = {
            "settings": self._settings,
            "ledger": [asdict(entry) for entry in self._entries],
            "notes": [finding.uncited().as_dict() for finding in self.summary.inferred],
            "summary": self.summary.to_state(),
            "rows": self._rows.to_state() if self.summary.replay else {},
        }
        write_archive(self._progress, _KIND, _VERSION, state, mode=_PRIVATE)

    def _waiting(self) -> tuple[dict[Piece, _Entry], list[str]]:
        """Enter new files in the ledger. Return each entry's unread rows, and notes on repeated files."""
        given: dict[int, Part] = {}
        repeats = []
        for part in self._dataset.table.parts:
            path = os.path.realpath(str(part.path))
            number = self._enter(path, part)
            if given.setdefault(number, part) is not part or self._entries[number].path != path:
                repeats.append(
                    f"{part.name} has the same bytes as a file already given, and was counted once."
                )
        for number, entry in enumerate(self._entries):
            if not entry.done and number not in given:
                raise InputError(
                    f"{self._folder}: the last fit stopped before it had read all of {entry.path}. Give that "
                    f"file again, or delete {self._progress} to give up that fit's work."
                )
        unread = [(number, entry) for number, entry in enumerate(self._entries) if not entry.done]
        return {Piece(given[number], entry.start, entry.rows): entry for number, entry in unread}, repeats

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
            end = Piece(part, start).end
            self._entries.append(_Entry(path, status.st_size, status.st_mtime_ns, digest, start, end))
        return [*digests, digest].index(digest)

    def _read(self, waiting: dict[Piece, _Entry]) -> None:
        unfinished, due = deque(waiting.values()), time.monotonic() + _CHECKPOINT_SECONDS

        def checkpoint(step: Scanned) -> None:
            nonlocal due
            while unfinished[0] is not waiting[step.piece]:
                unfinished.popleft().done = True
            unfinished[0].rows += step.rows
            if (now := time.monotonic()) >= due:
                self._save()
                due = time.monotonic() + max(_CHECKPOINT_SECONDS, _CHECKPOINT_COST * (time.monotonic() - now))

        scan(self._dataset, self.summary, pieces=list(waiting), after_batch=checkpoint)
        for entry in unfinished:
            entry.done = True
