"""How a command ends: its exit status, and one line instead of a traceback."""

import _thread
import errno
import os
import select
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from metricfit._cli.output import tell
from metricfit._errors import InputError, MissingExtraError
from metricfit._findings import DataWarning
from metricfit._scratch import ENDING_SIGNALS, remove_scratch

SUCCESS, FAILURE, BAD_INPUT, ALARM = 0, 1, 2, 3
# These end a process too, unless it handles them.
_OTHER_SIGNALS = ("SIGABRT", "SIGALRM", "SIGIO", "SIGPROF", "SIGPWR", "SIGUSR1", "SIGUSR2", "SIGVTALRM")


class Interrupted(BaseException):
    """Ctrl-C, or a request to terminate. Unlike KeyboardInterrupt, it passes through Typer."""


def guarded(work: Callable[[], None], *, own_process: bool) -> int:
    """Run a command, and turn each foreseeable failure into a message and a status."""
    if own_process:
        _fill_closed_descriptors()
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is None:  # It was closed before Python started, as by `>&-`.
                stack.enter_context(redirect(stack.enter_context(open(os.devnull, "w", errors="replace"))))
            elif hasattr(stream, "reconfigure"):
                stream.reconfigure(errors="backslashreplace")
        status = _status_of(work, own_process)
        _flush_or_discard(sys.stderr)
    return status


def _fill_closed_descriptors() -> None:
    """Otherwise a file that we open could get number 1 or 2, and with it whatever a C library prints."""
    with suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(descriptor, True)
        os.close(descriptor)


def _status_of(work: Callable[[], None], own_process: bool) -> int:
    try:
        with _interruptible(own_process), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
            warnings.simplefilter("ignore", DataWarning)  # The commands print the findings themselves.
            try:
                work()
            except SystemExit as stop:  # From Typer, which has printed the help or the usage error.
                if stop.code:
                    return int(stop.code) if stop.code in (BAD_INPUT, ALARM) else FAILURE
            with quiet_when_the_reader_leaves():
                sys.stdout.flush()
    except (InputError, MissingExtraError) as error:
        return _fail(BAD_INPUT, f"Error: {error}")
    except (Interrupted, KeyboardInterrupt):
        _fail(FAILURE, "Interrupted. No output file was left half written.")
        if own_process and threading.active_count() > 1:
            os._exit(FAILURE)  # Python would wait for the threads, and trees can grow for minutes.
        return FAILURE
    except MemoryError:
        return _fail(FAILURE, "Error: out of memory. Try a smaller --memory.")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(FAILURE, f"Error: {place}{error.strerror or error}.")
    return SUCCESS


@contextmanager
def quiet_when_the_reader_leaves() -> Iterator[None]:
    """End with success when standard output was a pipe whose reader, such as `head`, has had enough."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError) and not _is_broken_pipe_on_windows(error):
            raise
        if not _reader_has_left():
            raise OSError(f"a pipe or connection closed early ({error})") from error
        _discard(sys.stdout)


def _is_broken_pipe_on_windows(error: OSError) -> bool:
    """There, a write to a pipe without a reader fails with EINVAL. So does a bad file name, but named."""
    if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
        with suppress(OSError, ValueError):
            return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return False


def _reader_has_left() -> bool:
    if not hasattr(select, "poll"):
        return True
    poll = select.poll()
    poll.register(1, 0)  # Errors and hang-ups are reported whatever the mask.
    return bool(poll.poll(0))


def _discard(stream: TextIO) -> None:
    """Python flushes the stream again as it exits, and would report the same failure with status 120."""
    with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _flush_or_discard(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:
        _discard(stream)


def _fail(status: int, message: str) -> int:
    _flush_or_discard(sys.stdout)
    tell(message)
    return status


@contextmanager
def _interruptible(own_process: bool) -> Iterator[None]:
    """Make each signal that would end the process unwind the stack, so that it leaves no rows on disk."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        remove_scratch()  # At once, since a second signal can cut the unwinding short.
        raise Interrupted

    def raise_again(unraisable: Any) -> None:
        # While Numba compiles, the signal may land in a callback from LLVM, where exceptions are dropped.
        if isinstance(unraisable.exc_value, Interrupted):
            timer = threading.Timer(0.02, _thread.interrupt_main, [received[-1]])
            timer.daemon = True
            timer.start()
        elif not received:
            earlier_hook(unraisable)

    names = ENDING_SIGNALS + _OTHER_SIGNALS if own_process else ENDING_SIGNALS
    unhandled = signal.SIG_DFL, signal.default_int_handler
    numbers = [n for n in signal.Signals if n.name in names and signal.getsignal(n) in unhandled]
    earlier = {number: signal.signal(number, stop) for number in numbers}
    earlier_hook, sys.unraisablehook = sys.unraisablehook, raise_again
    try:
        yield
    except Exception:
        if received:  # Compiled code wraps the interruption in an error of its own.
            raise Interrupted from None
        raise
    finally:
        sys.unraisablehook = earlier_hook
        for number, handler in earlier.items():
            signal.signal(number, handler)
