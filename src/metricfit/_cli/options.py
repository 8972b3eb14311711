"""The options that several commands share, each declared once.

The headings of `--help`. They follow the job, as the manual does.
"""

import functools
import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from enum import Enum
from typing import Annotated, Any

import typer

from metricfit._files import check_output
from metricfit._findings import Finding, reported


class Heading(Enum):
    GENERAL = "Options"
    COLUMNS = "Columns and labels"
    MODEL = "A first model"
    TRUST = "Trusting the figures"
    WRONG_LABELS = "Wrong labels"
    SIGN_OFF = "Sign-off"
    DEPLOY = "Deploy"
    WATCH = "Watch"
    THEORY = "Theory"
    READING = "Reading (guessed unless given)"
    RESOURCES = "Resources"


_COLUMNS, _READING, _RESOURCES = Heading.COLUMNS, Heading.READING, Heading.RESOURCES


def option(
    *names: str, metavar: str | None = None, help: str, group: Heading = Heading.GENERAL, **more: Any
) -> Any:
    """A flag whose default, where it has one, is told in its help."""
    return typer.Option(
        *names, metavar=metavar, help=help, rich_help_panel=group.value, show_default=False, **more
    )


Data = Annotated[list[str], typer.Argument(metavar="DATA...")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL")]
Json = Annotated[bool, option("--json", help="Print the result as one JSON object, and nothing else.")]
Raw = Annotated[bool, option("--raw", help="Write text that a spreadsheet would run as a formula unescaped.")]
Report = Annotated[
    str | None,
    option("--report", metavar="FILE.html", help="Write a report: one file that needs no network."),
]
Scores = Annotated[str | None, option("--scores", metavar="COL", help="A column of another model's scores.")]
Keep = Annotated[
    list[str] | None, option("--keep", metavar="COL", help="Copy a column to the output. Repeatable.")
]
Amount = Annotated[
    str | None, option("--amount", metavar="COL", help="A column of the money at stake in each row.")
]
Noise = Annotated[
    str | None,
    option(
        "--noise",
        metavar="RATES",
        help="Rates of wrong labels: auto, or TAU_POS,TAU_NEG, where either may be auto. "
        "auto,0 says that positives were missed and none was invented.",
        group=Heading.WRONG_LABELS,
    ),
]
Threshold = Annotated[
    str | None,
    option(
        "--threshold",
        metavar="RULE",
        help="Which rows to flag: top=2%, fpr=1%, precision=0.9, recall=0.8, cost=1:20 "
        "(a false alarm's cost, then a miss's), or cost=50:amount (an expected loss above 50).",
    ),
]

# Keyword in Python: type, flag, placeholder, heading in the help, and meaning.
_DATA_OPTIONS: dict[str, tuple[Any, str, str, Heading, str]] = {
    "target": (str, "--target", "COL", _COLUMNS, "The column of labels. LIBSVM files need none."),
    "positive": (
        str,
        "--positive",
        "VALUE",
        _COLUMNS,
        "The label to look for. Needed unless the labels are 0/1, -1/1, true/false or yes/no.",
    ),
    "id": (str, "--id", "COL", _COLUMNS, "A column that names the rows: copied to outputs, never learned."),
    "ignore": (list[str], "--ignore", "COL", _COLUMNS, "Leave a column out. Repeatable."),
    "weight": (str, "--weight", "COL", _COLUMNS, "A column of row weights."),
    "group": (
        str,
        "--group",
        "COL",
        Heading.TRUST,
        "Rows with the same value, such as a customer, are held out together.",
    ),
    "time": (
        str,
        "--time",
        "COL",
        Heading.TRUST,
        "A column of times. fit runs a backtest, and evaluate and monitor show each period.",
    ),
    "checked": (
        str,
        "--checked",
        "COL",
        Heading.WRONG_LABELS,
        "A column of verified labels, filled for a random sample of rows or a review queue.",
    ),
    "checked_chance": (
        str,
        "--checked-chance",
        "COL",
        Heading.WRONG_LABELS,
        "A column with the chance that each verified row had of being drawn.",
    ),
    "format": (str, "--format", "NAME", _READING, "csv, parquet, libsvm, jsonl or excel."),
    "sep": (str, "--sep", "CHAR", _READING, "The separator: one character, tab or space."),
    "encoding": (str, "--encoding", "NAME", _READING, "The text encoding, such as utf-8 or cp1252."),
    "decimal": (str, "--decimal", "MARK", _READING, "The decimal mark: point or comma."),
    "date_order": (str, "--date-order", "ORDER", _READING, "dmy, mdy or ymd."),
    "header_row": (int, "--header-row", "N", _READING, "The line of column names, from 1; 0 for none."),
    "sheet": (str, "--sheet", "NAME", _READING, "A workbook's sheet, by name or by position from 1."),
    "missing": (
        list[str],
        "--missing",
        "TEXT",
        _READING,
        "Another spelling of a missing cell; COL=TEXT for one column. Repeatable.",
    ),
    "types": (
        list[str],
        "--type",
        "COL=KIND",
        _READING,
        "Read a column as number, date, category or text. Repeatable.",
    ),
    "skip_bad_rows": (bool, "--skip-bad-rows", "", _READING, "Skip and count rows that cannot be read."),
    "memory": (str, "--memory", "SIZE", _RESOURCES, "How much data to hold at once. Default: 1GB."),
    "threads": (int, "--threads", "N", _RESOURCES, "The most threads to use. Default: all cores."),
    "seed": (int, "--seed", "N", _RESOURCES, "The seed of every random choice. Default: 0."),
    "scheduler": (str, "--scheduler", "ADDRESS", _RESOURCES, "Read on Dask: local, or a cluster's address."),
}
_USERS_TEXT = {name for name, (_, _, _, group, _) in _DATA_OPTIONS.items() if group != _RESOURCES} | {
    "scores",
    "keep",
    "entity",
    "amount",
    "against",
    "by",
    "monotone",
}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the data options, which it receives as its `**options`."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if kind is bool else None,
            annotation=Annotated[
                kind if kind is bool else kind | None,
                option(flag, metavar=metavar or None, help=meaning, group=group),
            ],
        )
        for name, (kind, flag, metavar, group, meaning) in _DATA_OPTIONS.items()
    ]

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        options = given(**{name: values.pop(name) for name in _DATA_OPTIONS})
        command(**values, **options)

    with_options.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
    return with_options


def source(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def protect(model: str, output: str | None) -> None:
    """Refuse to write over the model file, which only the command line knows to be an input."""
    if output is not None:
        check_output(output, [model])


def given(**values: Any) -> dict[str, Any]:
    """The options that the user gave, so that defaults have one home: the Python function."""
    return {
        name: _decoded(value) if name in _USERS_TEXT else value
        for name, value in values.items()
        if value is not None and value is not False and value not in ([], ())
    }


def _decoded(value: Any) -> Any:
    """Under an ASCII locale, a name typed in UTF-8 arrives as undecoded bytes."""
    if isinstance(value, list):
        return tuple(map(_decoded, value))
    if isinstance(value, str) and any("\udc80" <= c <= "\udcff" for c in value):
        return os.fsencode(value).decode("utf-8", "replace")
    return value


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
