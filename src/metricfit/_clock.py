"""Lengths of time, and the deadline that long loops look at under `--time-limit`."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from numbers import Real

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_UNITS = {"seconds?|secs?": "s", "minutes?|mins": "min", "hours?|hrs?": "h", "days?": "d", "weeks?": "w"}

_deadline: ContextVar[float] = ContextVar("metricfit_deadline", default=math.inf)
_began: ContextVar[float | None] = ContextVar("metricfit_began", default=None)


class OutOfTime(Exception):
    """The deadline has passed. Whoever set it catches this."""


def parse_length(given: object) -> tuple[float, bool] | None:
    """A length such as "90s" or 12, and whether it had a unit and so is in seconds. None if it is neither."""
    found = math.nan, False
    if isinstance(given, timedelta):
        found = given.total_seconds(), True
    elif isinstance(given, Real) and not isinstance(given, bool):
        found = float(given), False
    elif match := re.fullmatch(r"(\d{1,15}\.?\d*|\.\d+) *([a-z]*)", str(given).strip().lower(), re.ASCII):
        unit = next((short for long, short in _UNITS.items() if re.fullmatch(long, match[2])), match[2])
        found = float(match[1]) * _SECONDS.get(unit, math.nan if unit else 1), bool(unit)
    return found if 0 <= found[0] < math.inf else None


@contextmanager
def counting() -> Iterator[None]:
    """Let a time limit count from here, as from the start of a command that has yet to load its libraries."""
    token = _began.set(time.monotonic())
    try:
        yield
    finally:
        _began.reset(token)


def began() -> float:
    return _began.get() or time.monotonic()


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Set the deadline so far from now, in place of any other. Threads started by `in_order` share it."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left() -> float:
    return _deadline.get() - time.monotonic()


def check_time() -> None:
    if time_left() <= 0:
        raise OutOfTime
