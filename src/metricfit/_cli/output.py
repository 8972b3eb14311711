"""Printing. Results go to standard output and all else to standard error; users' text stays text."""

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from metricfit._report.spelling import visible
from metricfit._results import Level

if TYPE_CHECKING:
    from metricfit._report.tables import TextTable

_WIDEST = 100
_PIPE_WIDTH = 1000  # In a pipe or a file, a table's row stays on one line.


def say(text: str = "") -> None:
    """Print a line of the result."""
    print(_wrapped(text, sys.stdout))


def tell(text: str) -> None:
    """Print a note or an error. A standard error that nobody reads never stops a command."""
    with suppress(OSError):
        sys.stderr.write(_wrapped(text, sys.stderr) + "\n")


def print_findings(result: Mapping[str, Any], level: Level) -> None:
    """Print a result's warnings, which go before it, or its information, which goes after."""
    sys.stdout.flush()  # Keeps the order when both streams go to one file.
    for finding in result["findings"]:
        if finding["level"] == level:
            tell(f"{'Warning' if level == 'warning' else 'Note'}: {finding['message']}")


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object of strict JSON, with null for a number that is not finite."""
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def print_table(table: "TextTable | None") -> None:
    """Print a table after an empty line, or nothing when there is none."""
    if table is None:
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    console = Console(file=sys.stdout, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    if console.options.ascii_only:
        grid.box = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
    for name in table.header:
        grid.add_column(Text(visible(name)), overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(visible(cell)) for cell in row))
    # On a closed pipe, Rich's own writing would exit with status 1. So would its flush after a capture.
    sys.stdout.flush()
    with console.capture() as drawn:
        console.print(grid)
    print("", *(line.rstrip() for line in drawn.get().splitlines()), sep="\n")


def _wrapped(text: str, stream: TextIO) -> str:
    lines = [visible(line) for line in text.split("\n")]
    if stream.isatty():
        width = min(shutil.get_terminal_size().columns, _WIDEST)
        lines = [
            textwrap.fill(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
            for line in lines
        ]
    return "\n".join(lines)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # A NumPy array or scalar.
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
