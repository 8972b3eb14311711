"""The options of the shell and of Python, in one table, and the lengths of time that some of them take.

To add an option, give it a record here and a typed keyword: in `DataKeywords` if every function that reads
data takes it, or else in the function's own signature. `--help` loads this module, so it must stay light.
"""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeVar

from metricfit._errors import InputError, quote

F = TypeVar("F", bound=Callable[..., Any])

# A column's name. The columns of a frame may be numbered.
Column: TypeAlias = str | int
# "auto", "TAU_POS,TAU_NEG", or a pair of which either may be "auto".
Noise: TypeAlias = str | Sequence[float | str | None]


class Heading(Enum):
    """The headings of `--help`, in order. They follow the user's job, as the manual does."""

    GENERAL = "Options"
    COLUMNS = "Columns and labels"
    MODEL = "A first model"
    EVENTS = "Events and queues"
    TRUST = "Trusting the figures"
    NOISE = "Wrong labels"
    SIGN_OFF = "Sign-off"
    DEPLOY = "Deploy"
    WATCH = "Watch"
    THEORY = "Theory"
    READING = "Reading (guessed unless given)"
    RESOURCES = "Resources"


class Option(NamedTuple):
    type: Any  # As the shell gives it. A list is a flag that may be repeated.
    placeholder: str
    help: str
    flags: str = ""  # Where the flag is not the keyword with hyphens.
    default: Any = None  # Of a data option. Any other has its default in the function's signature.
    required: bool = False
    heading: Heading = Heading.GENERAL  # Set from its place in the table.


# Spelled out, since the definitions need NumPy. A test keeps the two alike.
MEASURES = (
    "auc, gini, ks, ap, pauc@0.05, recall@fpr=0.01, recall@precision=0.9, prec@500, prec@2%, lift@5%, "
    "amount@5%, prbep, f1, f2, f0.5, accuracy"
)
_OF_MANY = (
    "For many classes: macro-f1, balanced-accuracy, g-mean, accuracy, macro-auc. "
    "For --targets: macro-f1, micro-f1, hamming, ranking-loss, macro-auc."
)
_OUTPUT = "-o --output"

# The options by keyword. "command.keyword" is the record of a keyword that means something else there.
_GENERAL = {
    # Of several commands.
    "as_json": Option(bool, "", "Print the result as one JSON object, and nothing else.", flags="--json"),
    "raw": Option(bool, "", "Write text that a spreadsheet would run as a formula unescaped."),
    "report": Option(str, "FILE.html", "Write a report: one file that needs no network."),
    "scores": Option(str, "COL", "A column of another model's scores."),
    "keep": Option(list[str], "COL", "Copy a column to the output. Repeatable."),
    "amount": Option(str, "COL", "A column of the money at stake in each row."),
    "threshold": Option(
        str,
        "RULE",
        "Which rows to flag: top=2%, fpr=1%, precision=0.9, recall=0.8, cost=1:20 "
        "(a false alarm's cost, then a miss's), or cost=50:amount (an expected loss above 50).",
    ),
    # fit
    "fit.output": Option(str, "MODEL", "The model file to write.", flags=_OUTPUT, required=True),
    "metric": Option(str, "M", f"What to train for: {MEASURES}. Default: auc. {_OF_MANY} Default: macro-f1."),
    "costs": Option(
        str,
        "FILE",
        "For many classes: a table of the cost of each prediction, with a row for each true class.",
    ),
    # predict
    "predict.output": Option(str, "FILE", "A CSV or Parquet file. Default: standard output.", flags=_OUTPUT),
    "into": Option(str, "TABLE", "Write a table of the database that is read, or of another: URL#TABLE."),
    "top": Option(str, "N", "Write only the highest scores, best first: a count, or a share such as 2%."),
    # evaluate
    "evaluate.metric": Option(list[str], "M", f"What to measure: {MEASURES}. Repeatable."),
    # audit
    "audit.output": Option(
        str,
        "FILE",
        "Write every row, most suspect first, or the --review queue, as CSV or Parquet.",
        flags=_OUTPUT,
    ),
    # monitor
    "fail": Option(bool, "", "Exit with status 3 unless the status is ok."),
    # adjust
    "adjust.output": Option(str, "MODEL", "The new model file to write.", flags=_OUTPUT, required=True),
    "adjust.metric": Option(str, "M", "For many classes or labels: the measure to tune the decision for."),
    "recalibrate": Option(bool, "", "Fit the probabilities anew, to labelled rows."),
    # export
    "export.output": Option(str, "FILE", "The .onnx or .sql file to write.", flags=_OUTPUT, required=True),
    "dialect": Option(
        str, "NAME", "duckdb, postgres or sqlite; or, never run, another of SQLGlot's. Default: duckdb."
    ),
    "export.table": Option(str, "NAME", "The table that the query reads. Default: data."),
    "check": Option(list[str], "DATA", "Run the export on these rows first, and fail if any differ."),
    # history
    "history.output": Option(str, "FILE", "The CSV or Parquet file to write.", flags=_OUTPUT),
    "history.amount": Option(str, "COL", "Numbers to compare with the entity's usual one."),
    "history.label_delay": Option(str, "LENGTH", "With --target: how late a label is known, such as 7d."),
    "since": Option(str, "TIME", "Write only the events from this time on. Needs --window."),
    "sql": Option(bool, "", "Print a query that computes the same columns. -o is then optional."),
    # check-loss
    "task": Option(str, "TASK", "binary, auc, multiclass or multilabel. Default: binary."),
    "strategy": Option(
        str,
        "FORM",
        "For several classes or labels: pairwise, one-vs-all or weighted. Default: all that apply.",
    ),
}
_BY_HEADING = {
    Heading.GENERAL: _GENERAL,
    Heading.COLUMNS: {
        "target": Option(str, "COL", "The column of labels. LIBSVM files need none."),
        "targets": Option(
            list[str], "COL|GLOB", "Columns of 0 and 1, for rows with several labels. Repeatable."
        ),
        "positive": Option(
            str,
            "VALUE",
            "The label to look for. Two labels need it unless they are 0/1, -1/1, true/false or yes/no.",
        ),
        "id": Option(str, "COL", "A column that names the rows: copied to outputs, never learned."),
        "ignore": Option(list[str], "COL", "Leave a column out. Repeatable."),
        "weight": Option(str, "COL", "A column of row weights."),
        "remember": Option(
            list[str], "COL", "Learn a column that names people. The model is then personal data. Repeatable."
        ),
    },
    Heading.MODEL: {
        "model": Option(
            str,
            "FAMILY",
            "linear, additive, kernel, trees, forest, knn or network; or, for a card, scorecard or rules. "
            "Default: auto, which compares and blends families.",
        ),
        "max_items": Option(int, "N", "The most conditions of a scorecard, or rules. Default: 8, or 5."),
        "solver": Option(str, "NAME", "Run one solver alone, such as exact or 1pmb. Default: auto."),
        "effort": Option(str, "LEVEL", "quick for a first look, or best to try much more. Default: normal."),
        "time_limit": Option(str, "LENGTH", "Save the best model found within this time, such as 90s."),
    },
    Heading.EVENTS: {
        "entity": Option(list[str], "COL", "Whose event it is, such as a card or a shop. Repeatable."),
        "window": Option(
            list[str],
            "LENGTH",
            "How far to look back, such as 1d or 3mo. Repeatable. Default: by the table's time span.",
        ),
        "past": Option(list[str], "DATA", "Earlier events, for the rows' history. Repeatable."),
        "events": Option(list[str], "DATA", "A related table of events, joined on --entity. Repeatable."),
        "events_time": Option(list[str], "COL", "The column of times in a table of --events. Repeatable."),
        "per": Option(str, "PERIOD", "day, week or a column: each period has its own top of the list."),
        "unit": Option(str, "COL", "What the top of the list counts, such as cards in place of rows."),
    },
    Heading.TRUST: {
        "group": Option(str, "COL", "Rows with the same value, such as a customer, are held out together."),
        "time": Option(
            str, "COL", "A column of times. fit runs a backtest, and evaluate and monitor show each period."
        ),
        "shuffled": Option(bool, "", "Hold out random rows, even if later rows behave otherwise."),
        "validation": Option(list[str], "DATA", "Your own held-out rows, never trained on. Repeatable."),
        "label_delay": Option(str, "LENGTH", "With --time: how late a label is known, such as 7d."),
    },
    Heading.NOISE: {
        "checked": Option(
            str, "COL", "A column of verified labels, filled for a random sample of rows or a review queue."
        ),
        "checked_chance": Option(
            str, "COL", "A column with the chance that each verified row had of being drawn."
        ),
        "noise": Option(
            str,
            "RATES",
            "Rates of wrong labels: auto, or TAU_POS,TAU_NEG, where either may be auto. "
            "auto,0 says that positives were missed and none was invented.",
        ),
        "review": Option(int, "N", "Draw N rows to verify: mostly suspects, and some at random."),
    },
    Heading.SIGN_OFF: {
        "monotone": Option(
            list[str], "COL=up|down", "Let the score only rise, or only fall, with a number. Repeatable."
        ),
        "explain": Option(int, "N", "Add the N reasons that move each row's score most."),
        "adverse": Option(bool, "", "With --explain: only the columns that raised the score."),
        "wording": Option(str, "FILE", "With --explain: your own sentences, as column, when, sentence."),
        "by": Option(list[str], "COL", "Give the figures of each value, or band, of a column. Repeatable."),
    },
    Heading.DEPLOY: {
        "portable": Option(bool, "", "Do without free text and networks, which export refuses."),
    },
    Heading.WATCH: {
        "against": Option(str, "MODEL|COL", "Compare with another model file, or a column of scores."),
    },
    Heading.READING: {
        "format": Option(str, "NAME", "csv, parquet, libsvm, jsonl or excel."),
        "sep": Option(str, "CHAR", "The separator: one character, tab or space."),
        "encoding": Option(str, "NAME", "The text encoding, such as utf-8 or cp1252."),
        "decimal": Option(str, "MARK", "The decimal mark: point or comma."),
        "date_order": Option(str, "ORDER", "dmy, mdy or ymd."),
        "header_row": Option(int, "N", "The line of column names, from 1; 0 for none."),
        "sheet": Option(str, "NAME", "A workbook's sheet, by name or by position from 1."),
        "table": Option(str, "NAME", "The table to read, where DATA is a database's URL."),
        "query": Option(str, "SQL", "A query to read, in place of --table."),
        "missing": Option(
            list[str], "TEXT", "Another spelling of a missing cell; COL=TEXT for one column. Repeatable."
        ),
        "types": Option(
            list[str],
            "COL=KIND",
            "Read a column as number, category, text, date or date:FORMAT. Repeatable.",
            flags="--type",
        ),
        "skip_bad_rows": Option(bool, "", "Skip and count rows that cannot be read.", default=False),
    },
    Heading.RESOURCES: {
        "memory": Option(str, "SIZE", "How much data to hold at once. Default: 1GB.", default="1GB"),
        "threads": Option(int, "N", "The most threads to use. Default: all cores."),
        "seed": Option(int, "N", "The seed of every random choice. Default: 0.", default=0),
        "scheduler": Option(str, "ADDRESS", "Read on Dask: local, or a cluster's address."),
        "state": Option(
            str, "DIR", "Keep summaries and sampled rows here, to go on after a kill or to add new files."
        ),
    },
}
OPTIONS = {
    keyword: option._replace(heading=heading)
    for heading, options in _BY_HEADING.items()
    for keyword, option in options.items()
}


class DataKeywords(TypedDict, total=False):
    """The types of the data options in Python, for editors and mypy. Some functions name `target` apart."""

    positive: str | int | float | None
    id: Column | None
    ignore: Column | Sequence[Column] | None
    weight: Column | None
    group: Column | None
    time: Column | None
    checked: Column | None
    checked_chance: Column | None
    format: str | None
    sep: str | None
    encoding: str | None
    decimal: str | None
    date_order: str | None
    header_row: int | None
    sheet: str | int | None
    table: str | None
    query: str | None
    missing: str | Sequence[str] | Mapping[str, str | float | Sequence[str | float]] | None
    types: Mapping[str, str] | Sequence[str] | None
    skip_bad_rows: bool
    memory: int | str
    threads: int | None
    seed: int
    scheduler: str | None


# The options of every command and function that reads data.
DATA_OPTIONS = {keyword: OPTIONS[keyword] for keyword in ("target", *DataKeywords.__annotations__)}


class TrainingKeywords(DataKeywords, total=False):
    scores: Column | None
    past: Any
    events: Any
    per: Column | None
    unit: Column | None


class ScoringKeywords(TrainingKeywords, total=False):
    target: Column | None


def with_keywords(keywords: Any) -> Callable[[F], F]:
    """Spell out a function's `**options`, which are of this TypedDict, in the signature that `help` shows."""

    def spell_out(function: F) -> F:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        shared = [
            inspect.Parameter(name, keyword_only, default=OPTIONS[name].default, annotation=kind)
            for name, kind in keywords.__annotations__.items()
            if name not in signature.parameters
        ]
        spelled = signature.replace(parameters=[*named, *shared])
        vars(function).update(__signature__=spelled, data_options=tuple(keywords.__annotations__))
        del function.__annotations__["options"]
        function.__annotations__.update(keywords.__annotations__ | function.__annotations__)
        return function

    return spell_out


_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_UNITS = {"seconds?|secs?": "s", "minutes?|mins": "min", "hours?|hrs?": "h", "days?": "d", "weeks?": "w"}


def parse_length(given: Any) -> tuple[float, bool] | None:
    """A length such as "90s" or 12, and whether it had a unit and so is in seconds. None if it is neither."""
    length = math.nan, False
    if type(given).__name__ == "timedelta64":  # NumPy's, which passes for a whole number.
        given = given.astype("timedelta64[us]").item()
    if isinstance(given, timedelta):
        length = given.total_seconds(), True
    elif isinstance(given, Real) and not isinstance(given, bool):
        length = float(given), False
    elif match := re.fullmatch(r"(\d{1,15}\.?\d*|\.\d+) *([a-z]*)", str(given).strip().lower(), re.ASCII):
        unit = next((short for long, short in _UNITS.items() if re.fullmatch(long, match[2])), match[2])
        length = float(match[1]) * _SECONDS.get(unit, math.nan if unit else 1), bool(unit)
    return length if 0 <= length[0] < math.inf else None


@dataclass(frozen=True)
class Delay:
    """How long after a row's time its label is known: in seconds, or without `unit` as --time counts."""

    amount: float = 0.0
    unit: bool = False

    @classmethod
    def of(cls, given: str | float | timedelta) -> "Delay":
        if (length := parse_length(given)) is None:
            raise InputError(
                f"--label-delay must be a length of time such as 30min, 12h, 7d or 2w, not {quote(given)}."
            )
        return cls(*length)

    def along(self, column: str, dated: bool) -> float:
        """The delay in the units of a column of times."""
        if self.amount:
            check_unit("--label-delay", self.unit, column, dated)
        return self.amount


def check_unit(flag: str, unit: bool, column: str, dated: bool) -> None:
    """Refuse a length without a unit for a column of dates, and one with a unit for a column of numbers."""
    if dated and not unit:
        raise InputError(f"{flag} needs a unit, as in 7d, since {quote(column)} holds dates.")
    if unit and not dated:
        raise InputError(
            f"{quote(column)} holds numbers, so give {flag} as a plain number in the same units. "
            f"If they stand for dates, as Unix times do, add --type {quote(column + '=date')}."
        )
