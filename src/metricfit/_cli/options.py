"""Turning the records of `metricfit._options` into a command's flags, and the flags into keywords."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from metricfit._options import DATA_OPTIONS, OPTIONS, Option

Command = Callable[..., None]

_PATHS = ("DATA", "DIR", "FILE", "FILE.html", "MODEL")  # The placeholders of options that name a file.


def takes(keywords: str, *, reads_data: bool = True) -> Callable[[Command], Command]:
    """Give a command the flags of these options, and of the data options if it reads data.

    It receives only those that the user gave, so that a default has one home: the Python function.
    """

    def add_flags(command: Command) -> Command:
        names = [*keywords.split(), *(DATA_OPTIONS if reads_data else ())]
        options = {name: OPTIONS.get(f"{command.__name__}.{name}") or OPTIONS[name] for name in names}

        @functools.wraps(command)
        def with_flags(*arguments: Any, **values: Any) -> None:
            for name, option in options.items():
                value = values.pop(name, None)
                if value is not None and value is not False and value != []:
                    values[name] = value if option.placeholder in _PATHS else _decoded(value)
            command(*arguments, **values)

        declared = inspect.signature(command).parameters.values()
        parameters = [p for p in declared if p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in options]
        parameters += [_flag(name, option) for name, option in options.items()]
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        with_flags.__annotations__ = {p.name: p.annotation for p in parameters}
        return with_flags

    return add_flags


def _flag(keyword: str, option: Option) -> inspect.Parameter:
    """An option as Typer reads it from a signature."""
    flag = typer.Option(
        *(option.flags or "--" + keyword.replace("_", "-")).split(),
        metavar=option.placeholder or None,
        help=option.help,
        rich_help_panel=option.heading.value,
        show_default=False,
    )
    unset = False if option.type is bool else None
    return inspect.Parameter(
        keyword,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.required else unset,
        annotation=Annotated[option.type, flag],
    )


def _decoded(value: Any) -> Any:
    """Read as UTF-8 what an ASCII locale left as undecoded bytes."""
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if isinstance(value, str) and any("\udc80" <= c <= "\udcff" for c in value):
        return os.fsencode(value).decode("utf-8", "replace")
    return value
