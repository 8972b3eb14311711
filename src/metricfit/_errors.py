"""The error for bad input, and the helpers that keep its messages alike."""

import difflib
import math
import re
from collections.abc import Iterable
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """The data, a file or an option cannot be used. The message says where and why."""

    __module__ = "metricfit"


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message says how to install it."""


def visible(text: object) -> str:
    """Spell out the characters that would steer a terminal or reorder a line instead of showing."""
    shown = str(text)
    return shown if shown.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown)


def quote(value: object, width: int = 200) -> str:
    """Show a user's value in a message: quoted, with control characters spelled out, and cut if very long."""
    text = str(value)
    if len(text) > width:
        text = text[: width // 2] + "..." + text[3 - width // 2 :]
    return f'"{visible(text)}"'


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few distinct names, and count the rest."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(map(quote, distinct[:most])) + rest


def without_secrets(word: str) -> str:
    """Remove a URL's login, and its query, which may hold a signature."""
    # A database's password may have been typed with a slash in it.
    word = re.sub(r"(?is)(postgres[\w+]*://)(?:(?![?&]\w*password=).)*@", r"\1", word)
    return re.sub(r"(\w://)(?:[^/]*@)?([^?]*).*", r"\1\2", word, flags=re.DOTALL)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the nearest known name, or nothing when none is near."""
    by_folded = {k.casefold(): k for k in known}
    near = difflib.get_close_matches(name.casefold()[:200], by_folded, n=1, cutoff=0.5)
    return f" Did you mean {quote(by_folded[near[0]])}?" if near else ""


def check_choice(option: str, value: object, valid: Iterable[str]) -> str:
    """Return `value` if it is one of `valid`; otherwise raise an error that lists them."""
    choices = list(valid)
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} cannot be {quote(value)}. Valid values: {', '.join(choices)}.")
    return value


def checked_count(name: str, value: object, least: int = 1) -> int:
    """Return `value` if it is a whole number of `least` or more; otherwise raise an error."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {quote(value)}.")
    return int(value)


def checked_number(name: str, value: Any, *, auto: bool = False, zero: bool = False) -> Any:
    """A finite float above 0; or 0 itself, or "auto", where those are allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return value
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not number or not 0 <= float(value) < math.inf or (value == 0 and not zero):
        wanted = "a number of 0 or more" if zero else "a number above 0"
        if auto:
            wanted = f'"auto" or {wanted}'
        raise InputError(f"{name} must be {wanted}, not {quote(value)}.")
    return float(value)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs the "{extra}" extra ({error}). '
            f'From a checkout of metricfit, run: pip install ".[{extra}]"'
        ) from error
