"""Flags that were given more than once, where only the last counts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any

from metricfit._findings import Finding, reported

_flags: ContextVar[tuple[str, ...]] = ContextVar("metricfit_repeated_flags", default=())


def note_repeats(parameters: Iterable[Any]) -> None:
    """`parameters` has an entry for each time that one stands on the command line."""
    counts = Counter(p for p in parameters if p.param_type_name == "option" and not (p.multiple or p.is_flag))
    _flags.set(tuple(max(p.opts, key=len) for p, count in counts.items() if count > 1))


def with_repeats(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """The result, with a warning for each such flag."""
    messages = (f"{flag} was given more than once, and only the last counts." for flag in _flags.get())
    repeats = [Finding.warning("unused-option", message) for message in messages]
    return {**result, **reported([*repeats, *map(Finding.from_state, result["findings"])])}
