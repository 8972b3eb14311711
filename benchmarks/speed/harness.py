"""Timing us and our peers by turns, on the same data and under the same thread limit."""

import ctypes
import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

COLUMNS = (
    "Work",
    "Peer",
    "Ours, s",
    "Peer, s",
    "Ratio",
    "Spread",
    "Memory, MB (ours / peer)",
    "Quality (ours / peer)",
    "Peer's iterations",
    "× floor",
)
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Side:
    """One contender. Only `run` is timed; `quality` and `iterations` read what it returned."""

    name: str
    run: Callable[[], Any]
    quality: Callable[[Any], float | None] | None = None
    iterations: Callable[[Any], int | None] | None = None


@dataclass(frozen=True)
class Case:
    """One row of the suite. The fastest peer's time over ours should be at least `target`.

    `floor` does the least that the work could cost, such as one read of the data, and is timed too.
    """

    name: str
    ours: Side
    peers: Sequence[Side]
    target: float | None = None
    floor: Callable[[], Any] | None = None


@dataclass
class Timing:
    """What one side did."""

    name: str
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    quality: float | None = None
    iterations: int | None = None

    @property
    def median(self) -> float:
        return float(np.median(self.seconds))


@dataclass(frozen=True)
class Result:
    """A case's timings, against its fastest peer."""

    case: str
    ours: Timing
    peer: Timing
    target: float | None
    floor_seconds: float | None

    @property
    def ratios(self) -> list[float]:
        return [theirs / ours for ours, theirs in zip(self.ours.seconds, self.peer.seconds)]

    @property
    def met(self) -> bool:
        return self.target is None or bool(np.median(self.ratios) >= self.target)

    def cells(self) -> list[str]:
        """A row under COLUMNS."""
        sides = self.ours, self.peer
        return [
            self.case,
            self.peer.name,
            *(f"{side.median:.3g}" for side in sides),
            f"{np.median(self.ratios):.2f}×",
            f"{min(self.ratios):.2f} to {max(self.ratios):.2f}",
            " / ".join(f"{side.peak_bytes / 1e6:.0f}" for side in sides),
            " / ".join("–" if side.quality is None else f"{side.quality:.4f}" for side in sides),
            "" if self.peer.iterations is None else str(self.peer.iterations),
            f"{self.ours.median / self.floor_seconds:.1f}" if self.floor_seconds else "",
        ]


def measure(case: Case, repeats: int) -> Result:
    """Run the sides by turns, `repeats` times each.

    Each side runs once beforehand, to compile, import and write its input, and to show its quality.
    Memory is watched in a side's first counted run.
    """
    sides = [case.ours, *case.peers]
    timings = [_first_run(side) for side in sides]
    for turn in range(repeats):
        for side, timing in zip(sides, timings):
            with nullcontext() if turn else _watching_memory(timing):
                timing.seconds.append(_seconds(side.run))
    floor = min(_seconds(case.floor) for _ in range(3)) if case.floor else None
    return Result(case.name, timings[0], min(timings[1:], key=lambda t: t.median), case.target, floor)


def _first_run(side: Side) -> Timing:
    timing, result = Timing(side.name), side.run()
    timing.quality = side.quality(result) if side.quality else None
    timing.iterations = side.iterations(result) if side.iterations else None
    return timing


def _seconds(run: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


@contextmanager
def _watching_memory(timing: Timing) -> Iterator[None]:
    """Record the peak of this process's growth in resident memory, plus all of its children's."""
    process, done = psutil.Process(), threading.Event()
    gc.collect()
    with suppress(AttributeError, OSError, TypeError):  # glibc keeps freed memory, which would hide growth.
        ctypes.CDLL(None).malloc_trim(0)
    before = process.memory_info().rss

    def watch() -> None:
        children, tick = [], 0
        while not done.wait(0.004):
            if (tick := tick + 1) % 10 == 5:
                children = process.children(recursive=True)
            total = process.memory_info().rss - before
            for child in children:
                with suppress(psutil.Error):
                    total += child.memory_info().rss
            timing.peak_bytes = max(timing.peak_bytes, total)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """One limit for us, for BLAS and OpenMP, and for child processes."""
    before = {name: os.environ.get(name) for name in _THREAD_VARIABLES}
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(count)))
    try:
        with threadpool_limits(count):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def run_command(*arguments: Any) -> str:
    """Run a whole process and return its standard output. A leading "python" means this interpreter."""
    words = [str(word) for word in (arguments[0] if isinstance(arguments[0], list | tuple) else arguments)]
    if words[0] == "python":
        words[0] = sys.executable
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout
