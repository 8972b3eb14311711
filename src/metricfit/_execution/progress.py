"""Telling a front end how far the work has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, float, float | None], None]

_watcher: ContextVar[Watcher | None] = ContextVar("metricfit_watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Call `watcher(stage, done, total)` as work goes on. The total is None where it is unknown."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def advance(stage: str, done: float = 0, total: float | None = None) -> None:
    if watcher := _watcher.get():
        watcher(stage, done, total)
