"""The threads that grow one tree together. Each has a run of the rows, and they pool their sums.

Those sums are whole numbers, or are taken over fixed blocks of rows. So the tree is the same for any number
of threads, and that number may change from one tree to the next.

The threads meet several times for each split, which is too often to put them to sleep. They meet at a board:
its first line holds two signals, its second the totals, and each further line the sums of one thread.
"""

import ctypes
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import intrinsic

from metricfit._jit import kernel
from metricfit._runtime import thread_count
from metricfit._simd import aligned_zeros, cell_address, padded
from metricfit._types import Array

R = TypeVar("R")

BLOCK_ROWS = 4096
_FEWEST_BLOCKS = 4  # Of a thread. With fewer, it would mostly wait for the others.
_ARRIVALS, _FAILED = 0, 1
_SPINS = 2**14  # After so many looks at the board, a waiting thread offers its core to others.
# Threads that got less than this share of a core, over so many seconds, leave the work to one for a while.
_LEAST_SHARE, _JUDGED_OVER, _PAUSE = 0.8, 0.1, 1.0

_YIELD = ctypes.CDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
add_symbol("metricfit_yield", ctypes.cast(_YIELD, ctypes.c_void_p).value)
_offer_core = types.ExternalFunction("metricfit_yield", types.int32())


@intrinsic
def _raise_signal(typing_context: Any, board: Any, cell: Any) -> Any:
    """Add 1 to a signal, and return what it was. Whoever then reads it sees all that this thread wrote."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = cell_address(context, builder, board, *arguments)
        return builder.atomic_rmw("add", place, context.get_constant(types.int64, 1), "acq_rel")

    return types.int64(board, types.intp), generate


@intrinsic
def _read_signal(typing_context: Any, board: Any, cell: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(cell_address(context, builder, board, *arguments), "acquire", 8)

    return types.int64(board, types.intp), generate


@kernel(inner=True)
def meet(board: Array) -> None:
    """Wait until every thread has come here, or one has failed."""
    size, spins = len(board) - 2, 0
    if size > 1:
        everyone = (_raise_signal(board, _ARRIVALS) // size + 1) * size
        while _read_signal(board, _ARRIVALS) < everyone and not _read_signal(board, _FAILED):
            spins += 1
            if spins > _SPINS:
                _offer_core()


@kernel(inner=True)
def pool(board: Array, member: int, sums: Array) -> None:
    """Replace each thread's `sums` with those of all. Each adds up one part of them."""
    size = len(board) - 2
    if size == 1:
        return
    own, totals = board[2 + member], board[1]
    for k in range(len(sums)):
        own[k] = sums[k]
    meet(board)
    first, end = np.uint64(len(sums) * member // size), np.uint64(len(sums) * (member + 1) // size)
    for other in range(size):
        for k in range(first, end):
            totals[k] = board[2 + other, k] + (totals[k] if other else 0)
    meet(board)
    for k in range(len(sums)):
        sums[k] = totals[k]


class Member(NamedTuple):
    """One thread of a team, and its rows."""

    board: Array
    number: int
    first: int
    end: int


class Team:
    """As many threads as are free and worth having, for so many rows and up to `width` sums at a time."""

    def __init__(self, rows: int, width: int) -> None:
        self._rows, self._width, self._blocks = rows, padded(width + 2), math.ceil(rows / BLOCK_ROWS)
        self.most = max(self._blocks // _FEWEST_BLOCKS, 1)
        self._members, self._threads = self._divided(1), ThreadPoolExecutor(self.most)
        self._running = self._passed = self._paused_until = 0.0

    def run(self, work: Callable[[Member], R]) -> list[R]:
        """Have every member do the work, all at once, and return their results."""
        alone = self.most == 1 or time.monotonic() < self._paused_until
        if (size := 1 if alone else min(thread_count(), self.most)) != len(self._members):
            self._members = self._divided(size)
        leader, *others = self._members
        if not others:
            return [work(leader)]
        try:
            started = [self._threads.submit(_timed, work, member) for member in others]
            results, running, passed = zip(_timed(work, leader), *(each.result() for each in started))
        except BaseException:
            leader.board[0, _FAILED] = 1
            raise
        self._judge(sum(running), sum(passed))
        return list(results)

    def _judge(self, running: float, passed: float) -> None:
        """On a busy machine, threads wait for one that has no core, and are slower than one alone."""
        self._running, self._passed = self._running + running, self._passed + passed
        if self._passed > _JUDGED_OVER * len(self._members):
            if self._running < _LEAST_SHARE * self._passed:
                self._paused_until = time.monotonic() + _PAUSE
            self._running = self._passed = 0.0

    def _divided(self, size: int) -> list[Member]:
        board = aligned_zeros((2 + size, self._width), np.int64)
        ends = [min(self._blocks * at // size * BLOCK_ROWS, self._rows) for at in range(size + 1)]
        return [Member(board, at, ends[at], ends[at + 1]) for at in range(size)]


def _timed(work: Callable[[Member], R], member: Member) -> tuple[R, float, float]:
    """The result, the seconds for which this thread had a core, and those that passed."""
    running, started = time.thread_time(), time.perf_counter()
    try:
        return work(member), time.thread_time() - running, time.perf_counter() - started
    except BaseException:
        member.board[0, _FAILED] = 1
        raise
