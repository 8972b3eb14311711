"""Reading on Dask workers. First come the tasks that they run, then the client's side."""

import asyncio
import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count, cycle, islice
from threading import Lock, Timer, get_ident
from typing import Any, TypeVar
from uuid import uuid4

from metricfit._errors import InputError, import_extra, quote
from metricfit._execution.scan import Accumulator, AfterBatch, Ask, Executor, Piece, read_into
from metricfit._io.formats.frames import PandasFrame
from metricfit._io.options import ReadOptions
from metricfit._io.part import Part
from metricfit._io.spill import free_space
from metricfit._io.table import Table
from metricfit._runtime import advance, limit_threads, thread_count
from metricfit._version import __version__

R = TypeVar("R")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_ATTEMPTS = 5
# A client that was killed cannot release its accumulators. A live one would only have them read again.
_IDLE_SECONDS = 3600

# The accumulators that stay on a worker, with their temporary files, and the starts of each one's pieces.
# By the worker's address and the name of a pass; then by the attempt and the thread that filled it.
_residents: dict[tuple[str, str], dict[tuple[int, int], tuple[Accumulator, list[int]]]] = {}
_timers: dict[tuple[str, str], Timer] = {}


def _fill_resident(name: str, attempt: int, like: Accumulator, piece: Piece) -> None:
    """Add a piece to this thread's accumulator."""
    from distributed import get_worker

    worker, place = get_worker(), (attempt, get_ident())
    residents = _residents.setdefault((worker.address, name), {})
    if place not in residents:
        residents[place] = like.blank(), []
    accumulator, starts = residents[place]
    _keep_alive(name, worker)
    deque(read_into(accumulator, [piece]), maxlen=0)
    starts.append(piece.start)


async def answer(name: str, question: Callable[[Any], Any], dask_worker: Any) -> list[tuple[list[int], Any]]:
    """For each accumulator here, the pieces that it holds, and its answer or the error that it raised."""

    def one(accumulator: Accumulator, starts: list[int]) -> tuple[list[int], Any]:
        try:
            with limit_threads(1):
                return starts, question(accumulator)
        except Exception as error:  # The client raises it, and so tells it from a lost connection.
            return starts, error

    _keep_alive(name, dask_worker)
    residents = _residents.get((dask_worker.address, name), {})
    return await asyncio.gather(*(asyncio.to_thread(one, *each) for each in residents.values()))


def release(name: str, dask_worker: Any) -> None:
    if timer := _timers.pop((dask_worker.address, name), None):
        timer.cancel()
    for accumulator, _ in _residents.pop((dask_worker.address, name), {}).values():
        accumulator.close()


def _keep_alive(name: str, worker: Any) -> None:
    if timer := _timers.pop((worker.address, name), None):
        timer.cancel()
    timer = _timers[worker.address, name] = Timer(_IDLE_SECONDS, release, [name, worker])
    timer.daemon = True
    timer.start()


def _filled(like: Accumulator, piece: Piece) -> Accumulator:
    accumulator = like.blank()
    deque(read_into(accumulator, [piece]), maxlen=0)
    accumulator.finish()
    return accumulator


def _with_outputs(like: Accumulator, piece: Piece) -> tuple[Accumulator, list[Any]]:
    accumulator = like.blank()
    outputs = [step.output for step in read_into(accumulator, [piece])]
    accumulator.finish()
    return accumulator, outputs


def _run(work: Callable[[Piece], R], piece: Piece) -> R | InputError:
    """One task. Bad input is returned, not raised, so that the worker logs no traceback for it."""
    try:
        with limit_threads(1):
            return work(piece)
    except InputError as error:
        return InputError(str(error))


def _run_on_frame(
    work: Callable[[Piece], R], frame: Any, name: str, start: int, options: ReadOptions, block_bytes: int
) -> R | InputError:
    return _run(work, Piece(Part(PandasFrame(name, frame, {}), options, block_bytes), start))


def _merge(first: Any, second: Any) -> Any:
    """Merge copies of two results, since Dask may hand the same ones to a second attempt."""
    for result in (first, second):
        if isinstance(result, InputError):
            return result
    total = deepcopy(first)
    with limit_threads(1):
        total.merge(deepcopy(second))
    return total


def _raised(result: Any) -> Any:
    """The result of a task, unless that is an error, which is raised."""
    if isinstance(result, Exception):
        raise result
    return result


class DaskExecutor(Executor):
    """Each task reads its own piece on one thread. Dask runs a lost task again, with the same result."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._slots = max(sum(client.nthreads().values()), 1)

    def fill(
        self, accumulator: Accumulator, pieces: Sequence[Piece], stage: str, after: AfterBatch | None
    ) -> None:
        advance(f"{stage} on the cluster")
        accumulator.merge(self._merged(partial(_filled, accumulator.blank()), pieces))

    def outputs(self, accumulator: Accumulator, pieces: Sequence[Piece], stage: str) -> Iterator[Any]:
        pieces = self._split(pieces, 16)
        sent = self._send(partial(_with_outputs, accumulator.blank()))
        futures = (self._submit(sent, piece) for piece in pieces)
        pending = deque(islice(futures, 2 * self._slots))  # Only so many run ahead, to bound the memory.
        for done in range(len(pieces)):
            pending.extend(islice(futures, 1))
            advance(f"{stage} on the cluster", done, len(pieces))
            filled, outputs = _raised(pending.popleft().result())
            accumulator.merge(filled)
            yield from outputs

    @contextmanager
    def keep(self, accumulator: Accumulator, pieces: Sequence[Piece], stage: str) -> Iterator[Ask]:
        """Fill accumulators that stay on the workers. Dask cannot see them, so this replaces lost ones."""
        name, lock, attempts = uuid4().hex, Lock(), count()
        by_start = {piece.start: piece for piece in self._split(pieces, 1)}

        def read(starts: Iterable[int]) -> None:
            advance(f"{stage} on the cluster")
            sent = self._send(partial(_fill_resident, name, next(attempts), accumulator.blank()))
            # Left to Dask, they would all go to the worker that has `sent`, and stay there for every stage.
            slots = cycle(
                worker for worker, threads in self._client.nthreads().items() for _ in range(threads)
            )
            places = ({"workers": slot, "allow_other_workers": True} for slot in slots)
            futures = [self._submit(sent, by_start[start], **next(places, {})) for start in starts]
            while futures:  # A result that is still held would be computed again if its worker were lost.
                _raised(futures.pop(0).result())

        def ask(question: Callable[[Any], Any]) -> list[Any]:
            with lock:
                for _ in range(_ATTEMPTS):
                    replies = self._client.run(answer, name, question, on_error="ignore").values()
                    answers = [each for reply in replies for each in reply]
                    held = [start for starts, _ in answers for start in starts]
                    if sorted(held) == sorted(by_start):
                        return [_raised(answer) for _, answer in answers]
                    if len(set(held)) < len(held):
                        self._client.run(release, name, on_error="ignore")
                        held = []
                    read(sorted(by_start.keys() - held))
            raise InputError(
                "The Dask workers keep being lost. Look in their logs, and give them more memory."
            )

        try:
            read(by_start)
            yield ask
        finally:
            with suppress(OSError):
                self._client.run(release, name, on_error="ignore")

    def free_space(self) -> int:
        """The least free space of any host, times the hosts, since each gets about as many rows."""
        by_host = {worker.rpartition(":")[0]: free for worker, free in self._client.run(free_space).items()}
        return min(by_host.values(), default=0) * len(by_host)

    def _merged(self, work: Callable[[Piece], Accumulator], pieces: Sequence[Piece]) -> Accumulator:
        """Run the work on each piece, and merge the results on the workers, so that only one comes back."""
        sent = self._send(work)
        level = [self._submit(sent, piece) for piece in self._split(pieces, 1)]
        while len(level) > 1:
            pairs = (level[at : at + 2] for at in range(0, len(level), 2))
            level = [
                self._client.submit(_merge, *pair, pure=False) if len(pair) > 1 else pair[0] for pair in pairs
            ]
        return _raised(level[0].result())

    def _submit(self, sent: Any, piece: Piece, **where: Any) -> Any:
        part = piece.part
        if part.partition is None:
            return self._client.submit(_run, sent, piece, pure=False, **where)
        frame = part.partition.tasks.future(part.partition.number, self._client)
        arguments = sent, frame, part.name, piece.start, part.options, part.block_bytes
        return self._client.submit(_run_on_frame, *arguments, pure=False, **where)

    def _send(self, work: Callable[[Piece], Any]) -> Any:
        """Send the work as a task: a large model travels once, and survives a lost worker."""
        return self._client.submit(pickle.loads, pickle.dumps(work), pure=False)

    def _split(self, pieces: Sequence[Piece], per_slot: int) -> list[Piece]:
        each = -(-per_slot * self._slots // len(pieces))
        return [
            replace(piece, part=part, start=piece.start + first)
            for piece in pieces
            for part, first in piece.part.split(1 if piece.skip else each)
        ]


def _check_versions(client: Any) -> None:
    # This travels as source, so it runs on a worker that has no metricfit.
    def installed() -> str | None:
        try:
            return __import__("metricfit").__version__
        except ImportError:
            return None

    for worker, version in client.run(installed).items():
        if version != __version__:
            has = f"metricfit {version}" if version else "no metricfit"
            raise InputError(
                f"Version mismatch: the Dask worker at {worker} has {has}, not {__version__}. "
                "Install the same version everywhere."
            )


def _client(scheduler: str | None, stack: ExitStack) -> Any:
    """The client of the named scheduler, or else the active one, if any."""
    distributed = import_extra("distributed", "dask", "Running on a cluster")
    if scheduler is None:
        try:
            return distributed.default_client()
        except ValueError:
            return None
    if scheduler != "local":
        try:
            return stack.enter_context(
                distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            )
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {quote(scheduler)} ({error}). Check the address, and that "
                "`dask scheduler` is running there."
            ) from None
    cluster = distributed.LocalCluster(
        n_workers=thread_count(),
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(distributed.Client(stack.enter_context(cluster), set_as_default=False))


@contextmanager
def connected(table: Table, scheduler: str | None) -> Iterator[Executor]:
    """An executor for the table: on a cluster if one is named or active, and otherwise in this process."""
    if not table.rereadable or table.address:
        raise InputError(
            "Dask workers cannot read a pipe, an iterator or a database. Give files, or no --scheduler."
        )
    with ExitStack() as stack:
        client = _client(scheduler, stack)
        if client is None:
            yield Executor()
            return
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The Dask scheduler had no worker for {_WORKER_SECONDS} s. Start one with `dask worker`."
            ) from None
        _check_versions(client)
        for tasks in {part.partition.tasks for part in table.parts if part.partition}:
            tasks.start_on(client)
        yield DaskExecutor(client)
