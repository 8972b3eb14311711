"""The threads that long work may use, its deadline, and the progress that it reports."""

import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from threading import Lock
from typing import Any, TypeVar

from metricfit._errors import checked_count

T = TypeVar("T")
R = TypeVar("R")

_limit: ContextVar[Callable[[], int] | None] = ContextVar("metricfit_threads", default=None)


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def thread_count() -> int:
    """The limit set by `limit_threads`, else OMP_NUM_THREADS, else the cores that we may use."""
    if limit := _limit.get():
        return limit()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(1)
def _blas_libraries(_modules: int) -> list[Any]:
    """The loaded BLAS libraries. Cached by the number of modules, since only an import brings a new one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _SerialBlas:
    """Holds BLAS at one thread. The setting is the whole process's, so the last caller out restores it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._callers = 0
        self._before: dict[str, tuple[Any, int]] = {}

    def __enter__(self) -> None:
        libraries = _blas_libraries(len(sys.modules))
        with self._lock:
            for library in libraries:
                self._before.setdefault(library.filepath, (library, library.num_threads))
                library.set_num_threads(1)
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            while self._before and not self._callers:
                library, count = self._before.popitem()[1]
                library.set_num_threads(count)


_serial_blas = _SerialBlas()


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    """Cap our own threads, and BLAS's at one: work is shared out in blocks by `in_order` instead."""
    limit = thread_count() if count is None else checked_count("--threads", count)
    with setting(_limit, lambda: limit), _serial_blas:
        yield


def in_order(work: Callable[[T], R], items: Iterable[T], *, ahead: int = 1) -> Iterator[R]:
    """Map `work` over `items` on threads, and yield the results in the items' order.

    At most `ahead` items wait beyond those being worked on, so memory stays bounded. Inside
    `work` the thread count is one, so nested calls do not multiply threads.
    """
    from concurrent.futures import Future, ThreadPoolExecutor  # With logging, it would slow `--help`.

    count = thread_count()
    if count == 1 or (isinstance(items, Sized) and len(items) == 1):
        yield from map(work, items)
        return

    def alone(item: T) -> R:
        _limit.set(lambda: 1)
        return work(item)

    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(count)
    interrupted = False
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, alone, item))
            if len(pending) >= count + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BaseException as error:
        # After an interrupt nobody wants to wait for a long task to end.
        interrupted = not isinstance(error, Exception | GeneratorExit)
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)


def one_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The items, none of which may be None. While one is used, another thread makes the next."""
    from concurrent.futures import ThreadPoolExecutor

    if thread_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def side_by_side(work: Callable[[int], R], jobs: Sequence[int], at_once: int) -> Generator[R, None, None]:
    """`in_order` for a few long jobs, so many at once. They share out the threads, anew as each one ends."""
    total, left = thread_count(), set(jobs)

    def sharing(job: int) -> R:
        with setting(_limit, lambda: total // min(at_once, len(left))):
            result = work(job)
        left.remove(job)
        return result

    with limit_threads(at_once):
        yield from in_order(sharing, jobs, ahead=len(jobs))


_deadline: ContextVar[float] = ContextVar("metricfit_deadline", default=math.inf)
_began: ContextVar[float | None] = ContextVar("metricfit_began", default=None)


class OutOfTime(Exception):
    """The deadline has passed. Whoever set it catches this."""


def counting() -> AbstractContextManager[None]:
    """Let a time limit count from here, as from the start of a command that has yet to load its libraries."""
    return setting(_began, time.monotonic())


def began() -> float:
    """When a time limit starts: at the start of `counting`, or else now."""
    return _began.get() or time.monotonic()


def within(seconds: float) -> AbstractContextManager[None]:
    """Set the deadline so far from now, in place of any other. Threads started by `in_order` share it."""
    return setting(_deadline, time.monotonic() + seconds)


def no_deadline() -> AbstractContextManager[None]:
    return within(math.inf)


def time_left() -> float:
    return _deadline.get() - time.monotonic()


def check_time() -> None:
    if time_left() <= 0:
        raise OutOfTime


Watcher = Callable[[str, float, float | None], None]

_watcher: ContextVar[Watcher | None] = ContextVar("metricfit_watcher", default=None)


def watching(watcher: Watcher) -> AbstractContextManager[None]:
    """Call `watcher(stage, done, total)` as work goes on. The total is None where it is unknown."""
    return setting(_watcher, watcher)


def advance(stage: str, done: float = 0, total: float | None = None) -> None:
    if watcher := _watcher.get():
        watcher(stage, done, total)


# Not a context variable, so that a kernel that compiles on any thread finds it.
_on_compile: list[Callable[[], None]] = []


@contextmanager
def on_first_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call back once, when a kernel is first compiled instead of being loaded from the cache."""
    _on_compile.append(callback)
    try:
        yield
    finally:
        _on_compile.clear()


def report_compiling() -> None:
    if _on_compile:  # Numba compiles under a lock, so no two threads are here at once.
        _on_compile.pop()()
