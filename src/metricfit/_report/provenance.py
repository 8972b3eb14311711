"""The command that made a report, as its reader could give it again."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_typed: ContextVar[str] = ContextVar("metricfit_command", default="")


@contextmanager
def typed(words: Iterable[str]) -> Iterator[None]:
    """While a command line runs, it stands in for the calls that it makes."""
    token = _typed.set(shlex.join(map(_without_secrets, words)))
    try:
        yield
    finally:
        _typed.reset(token)


def call(function: str, **keywords: object) -> str:
    given = (f", {name}={_spelled(value)}" for name, value in keywords.items() if value is not None)
    return _typed.get() or f"{function}(data{''.join(given)})"


def _spelled(value: object) -> str:
    """Rows and models are left out."""
    if isinstance(value, str | os.PathLike):
        return repr(_without_secrets(os.fsdecode(value)))
    if isinstance(value, list | tuple) and len(value) <= 100:
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, dict) and all(isinstance(own, str) for own in value.values()):
        return repr(value)
    return repr(value) if isinstance(value, int | float) else "..."


def _without_secrets(word: str) -> str:
    """A URL's login, and its query, which may hold a signature."""
    return re.sub(r"(\w://)(?:[^/]*@)?([^?]*).*", r"\1\2", word, flags=re.DOTALL)
