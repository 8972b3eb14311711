"""Temporary files and folders that have names, and so must be removed even when a signal ends the process."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

# The requests to end. In a program that calls us, other signals may have handlers that Python cannot see.
ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGBREAK")

_owners: dict[Path, int] = {}  # The process that each path belongs to. A fork leaves its parent's alone.


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """Remove what is at `path` on leaving, or before a signal that nobody handles ends the process."""
    _owners[path] = os.getpid()
    _swap_handlers(signal.SIG_DFL, _clean_and_end)
    try:
        yield path
    finally:
        _remove(path)
        del _owners[path]
        if not _owners:
            _swap_handlers(_clean_and_end, signal.SIG_DFL)


def scratch_folder() -> AbstractContextManager[Path]:
    """A new temporary folder that only this user can read."""
    from tempfile import mkdtemp  # It would slow `--help`.

    return scratch(Path(mkdtemp(prefix="metricfit-")))


def remove_scratch() -> None:
    for path in list(_owners):
        _remove(path)


def _remove(path: Path) -> None:
    if _owners.get(path) == os.getpid():
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()


def _clean_and_end(number: int, _frame: object) -> None:
    remove_scratch()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _swap_handlers(old: Any, new: Any) -> None:
    with suppress(ValueError):  # Only the main thread may set a handler.
        for number in signal.Signals:
            if number.name in ENDING_SIGNALS and signal.getsignal(number) is old:
                signal.signal(number, new)
