"""Printing. Results go to standard output; progress, notes and errors go to standard error."""

import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

from metricfit._errors import visible
from metricfit._report.notes import leading_notes
from metricfit._report.spelling import Result
from metricfit._results import Level
from metricfit._runtime import on_first_compile, watching

if TYPE_CHECKING:
    from metricfit._report.tables import TextTable

COMPILING = "Compiling code that has not run on this machine before. Later runs reuse it."
_LONGEST_LIST = 20
_MOST_SUSPECTS = 10
_WIDEST = 100
_PIPE_WIDTH = 1000  # In a pipe or a file, a table's row stays on one line.


def say(text: str = "") -> None:
    """Print a line of the result."""
    print(_wrapped(text, sys.stdout))


def tell(text: str) -> None:
    """Print a note or an error. A standard error that nobody reads never stops a command."""
    with suppress(OSError):
        sys.stderr.write(_wrapped(text, sys.stderr) + "\n")


@contextmanager
def waiting(*, quiet: bool = False, bar: bool = True) -> Iterator[None]:
    """Show progress on a terminal. Elsewhere say only that compiling has begun, unless `quiet`."""
    terminal = sys.stderr.isatty()
    with ExitStack() as stack:
        if terminal or not quiet:
            stack.enter_context(on_first_compile(lambda: tell(COMPILING)))
        if terminal and bar:
            stack.enter_context(_progress_bar())
        yield


@contextmanager
def _progress_bar() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    console = Console(file=sys.stderr)
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False)
    bar.add_task("Starting", total=None)

    def show(stage: str, done: float, total: float | None) -> None:
        task = bar.tasks[0]
        task.description, task.completed, task.total = visible(stage[:1].upper() + stage[1:]), done, total

    with bar, watching(show):
        yield


def print_result(result: Result, as_json: bool, print_text: Callable[[], None]) -> None:
    """Print a result as JSON, or else by `print_text`, after its warnings and before its leading notes."""
    if as_json:
        print_json(result)
        return
    _tell_each("Warning", _messages(result, "warning"))
    print_text()
    _tell_each("Note", leading_notes(result["findings"]))


def _messages(result: Result, level: Level) -> list[str]:
    return [finding["message"] for finding in result["findings"] if finding["level"] == level]


def _tell_each(heading: str, messages: list[str]) -> None:
    sys.stdout.flush()  # Keeps the order when both streams go to one file.
    for message in messages:
        tell(f"{heading}: {message}")


def print_json(result: Mapping[str, Any]) -> None:
    """Print one object of strict JSON, with null for a number that is not finite."""
    lenient = json.dumps(result, default=lambda value: value.tolist())  # For NumPy's arrays and scalars.
    print(json.dumps(json.loads(lenient, parse_constant=lambda _: None), indent=2))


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


def print_figures(
    result: Result, as_json: bool, suspects: Sequence[Result] = (), **written: str | None
) -> None:
    """Print the result of a command that gives figures. `written` names its files by what they hold."""
    print_result(result, as_json, lambda: _print_sentences_and_tables(result, suspects, written))


def print_info(info: Mapping[str, Any]) -> None:
    """Print a model's facts as an indented list, then the result of its training with every note."""
    apart = ("columns", "reading", "history", "holds_statistics", "adjusted", "summary", "findings", "notes")
    for line in _lines({key: value for key, value in info.items() if key not in apart}, ""):
        say(line)
    if held := info["holds_statistics"]:
        say("holds statistics for each value of:")
        for table in held:
            say(f"  {' with '.join(map(visible, table['columns']))}: {table['values']:,} values")
    for step in () if "classes" in info else info["adjusted"]:  # With many classes, a note tells it.
        recalibrated = ", recalibrated" if step["recalibrated"] else ""
        say(
            f"adjusted by {step['by']}: threshold {step['earlier_threshold']:.6g} ({step['earlier_rule']}) "
            f"to {step['threshold']:.6g} ({step['threshold_rule']}){recalibrated}"
        )
    say("columns:")
    for entry in info["reading"]:
        say(f"  {visible(entry['column'])}: {entry['kind']}. {entry['rule']}".rstrip())
    say()
    _tell_each("Warning", _messages(info["summary"], "warning"))
    _print_sentences_and_tables(info["summary"], (), {})
    _tell_each("Note", _messages(info["summary"], "info"))


def _print_sentences_and_tables(result: Result, suspects: Sequence[Result], written: Result) -> None:
    from metricfit._report import classes, sentences, tables

    for sentence in (classes if "classes" in result else sentences).opening(result):
        say(sentence)
    if "classes" in result:
        for table in classes.class_tables(result, terminal=True):
            print_table(table)
    else:
        _print_tables(result)
    print_table(tables.suspects(result, suspects[:_MOST_SUSPECTS]))
    say()
    if "chosen" in result:
        say(f"Model: {result['chosen']}. Passes over the data: {result['passes']}.")
    if result.get("threshold") is not None:
        rule = f" ({result['threshold_rule']})" if result.get("threshold_rule") else ""
        say(f"Threshold: score above {result['threshold']:.6g}{rule}.")
    for sentence in filter(None, (sentences.basis(result), sentences.rates_basis(result))):
        say(sentence)
    if files := [f"the {what} to {path}" for what, path in written.items() if path is not None]:
        say(f"Wrote {' and '.join(files)}.")


def _print_tables(result: Result) -> None:
    from metricfit._report import cards, sentences, tables

    for card in cards.card_tables(result):
        print_table(card)
    if "card" in result:
        say("\n" + "\n".join(cards.card_sentences(result)))
    print_table(tables.measures(result))
    if not sentences.is_audit(result):  # An audit's opening is its rates.
        print_table(tables.rates(result))
    for table in (tables.promises, tables.against, tables.periods, tables.drift, tables.backtest):
        print_table(table(result))
    for figures, _, gaps in tables.segments(result, ranges=False).values():
        print_table(figures)
        for sentence in gaps:
            say(sentence)
    print_table(tables.entities(result))
    print_table(tables.candidates(result))


def _lines(facts: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in facts.items():
        name = (
            f"{indent}{visible(key if indent else key.replace('_', ' '))}:"  # An inner key may be a column.
        )
        if value is None or (isinstance(value, Mapping | list | tuple) and not value):
            continue
        if isinstance(value, list) and isinstance(value[0], Mapping):
            value = dict(enumerate(value, 1))
        if isinstance(value, Mapping):
            yield name
            yield from _lines(value, indent + "  ")
        else:
            yield f"{name} {_spelled(value)}"


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = len(value) - _LONGEST_LIST
        return ", ".join(map(_spelled, value[:_LONGEST_LIST])) + (f" and {more:,} more" if more > 0 else "")
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else visible(value)
