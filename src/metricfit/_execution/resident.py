"""Summaries that stay on a Dask worker, with their temporary files. These functions run there."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Timer, get_ident
from typing import Any

from metricfit._execution.scan import Piece, Summary, read_into
from metricfit._threads import limit_threads

# A client that was killed cannot release its summaries. A live one would only have them read again.
_IDLE_SECONDS = 3600


@dataclass
class _Resident:
    summary: Summary
    starts: list[int] = field(default_factory=list)  # Those of the pieces that it holds.


# By a worker's address and the name of a pass; then by the attempt and the thread that filled it.
_residents: dict[tuple[str, str], dict[tuple[int, int], _Resident]] = {}
_timers: dict[tuple[str, str], Timer] = {}


def take(name: str, attempt: int, like: Summary, piece: Piece) -> None:
    """Add a piece to this thread's summary."""
    from distributed import get_worker

    key = get_worker().address, name
    own, place = _residents.setdefault(key, {}), (attempt, get_ident())
    if place not in own:
        own[place] = _Resident(like.blank())
    _keep_alive(key)
    deque(read_into(own[place].summary, [piece]), maxlen=0)
    own[place].starts.append(piece.start)


async def answer(name: str, question: Callable[[Any], Any], dask_worker: Any) -> list[tuple[list[int], Any]]:
    """For each summary here, the pieces that it holds, and its answer or the error that it raised."""

    def one(resident: _Resident) -> tuple[list[int], Any]:
        try:
            with limit_threads(1):
                return resident.starts, question(resident.summary)
        except Exception as error:  # The client raises it, and so tells it from a lost connection.
            return resident.starts, error

    _keep_alive(key := (dask_worker.address, name))
    return await asyncio.gather(*(asyncio.to_thread(one, each) for each in _residents.get(key, {}).values()))


def release(name: str, dask_worker: Any) -> None:
    _release((dask_worker.address, name))


def _release(key: tuple[str, str]) -> None:
    if timer := _timers.pop(key, None):
        timer.cancel()
    for resident in _residents.pop(key, {}).values():
        resident.summary.close()


def _keep_alive(key: tuple[str, str]) -> None:
    if timer := _timers.pop(key, None):
        timer.cancel()
    timer = _timers[key] = Timer(_IDLE_SECONDS, _release, [key])
    timer.daemon = True
    timer.start()
