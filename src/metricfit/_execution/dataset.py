"""Opening a command's data under its options, and saying which of those had no effect."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from metricfit._errors import InputError, listed, quote, suggest
from metricfit._execution.scan import Accumulator, AfterBatch, Executor, Piece
from metricfit._findings import Finding
from metricfit._io.file_plan import find_columns
from metricfit._io.options import ReadOptions
from metricfit._io.part import code_page
from metricfit._io.schema import ROLE_NAMES, Roles, Schema, flag
from metricfit._io.table import Table, open_table
from metricfit._io.words import Finder, loose
from metricfit._options import OPTIONS, Heading, ScoringKeywords
from metricfit._runtime import limit_threads

_SIZE = re.compile(
    r"\s*([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII
)
# The keywords of `DataOptions.of`. `scores` and the like are flags of only some commands.
_DEFAULTS = {name: OPTIONS[name].default for name in ScoringKeywords.__annotations__}


def parse_memory(value: object) -> int:
    """Bytes, from a number of bytes or from text such as "500MB" or "2GiB"."""
    size = 0.0
    if isinstance(value, Real) and not isinstance(value, bool):
        size = float(value)
    elif isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if not 1 <= size < 2**62:
        raise InputError(f"--memory must be a size such as 500MB or 2GB, not {quote(value)}.")
    return int(size)


@dataclass(frozen=True)
class DataOptions:
    """The options of every command that reads data, checked. `_options.DATA_OPTIONS` lists them."""

    roles: Roles
    read: ReadOptions
    memory: int
    threads: int | None
    seed: int
    scheduler: str | None
    past: Any = None
    events: Any = None

    def with_roles(self, **columns: Any) -> "DataOptions":
        return replace(self, roles=replace(self.roles, **columns))

    @classmethod
    def of(cls, **given: Any) -> "DataOptions":
        """Check a function's keywords, and sort them into their groups."""
        for name in given:
            if name not in _DEFAULTS:
                raise TypeError(f"There is no option {quote(name)}.{suggest(name, _DEFAULTS)}")
        values = _DEFAULTS | given
        memory, threads, seed, scheduler = map(values.pop, ("memory", "threads", "seed", "scheduler"))
        if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
            raise InputError(f"--seed must be a whole number from 0 to {2**32 - 1}, not {quote(seed)}.")
        if values["checked_chance"] is not None and values["checked"] is None:
            raise InputError("--checked-chance needs --checked, to name the column of verified labels.")
        read = {name: values.pop(name) for name in _DEFAULTS if OPTIONS[name].heading is Heading.READING}
        past, events = values.pop("past"), values.pop("events")
        return cls(
            Roles(**values),
            ReadOptions(**read),
            parse_memory(memory),
            threads,
            int(seed),
            scheduler,
            past,
            events,
        )


@dataclass(frozen=True)
class Dataset:
    """An open table, with the options that it was opened under and whatever will read it."""

    table: Table
    options: DataOptions
    executor: Executor
    plain: "Dataset | None" = None  # If the table has been given history columns, the one without.
    placed: Sequence[Piece] = ()  # Its parts with other positions than their order would give them.

    @property
    def pieces(self) -> list[Piece]:
        if self.placed:
            return list(self.placed)
        pieces = [Piece(self.table.parts[0], 0)]
        for part in self.table.parts[1:]:
            pieces.append(Piece(part, pieces[-1].end))
        return pieces


@contextmanager
def open_dataset(
    data: Any, options: DataOptions, extra: Mapping[str, Any] | None = None
) -> Iterator[Dataset]:
    """Open the data, set the thread limit, and join the cluster if the options or the data call for one.

    `extra` puts more columns, such as the labels, beside one frame or matrix.
    """
    with limit_threads(options.threads):
        block_bytes = min(max(options.memory // 32, 2**20), 2**23)
        table = open_table(data, options.read, block_bytes=block_bytes, extra=extra)
        with _naming_the_encoding(table):
            if options.scheduler is None and not type(data).__module__.startswith("dask"):
                yield Dataset(table, options, Executor())
                return
            from metricfit._execution.cluster import connected

            with connected(table, options.scheduler) as executor:
                yield Dataset(table, options, executor)


@contextmanager
def _naming_the_encoding(table: Table) -> Iterator[None]:
    """Add the code page to an error that quotes a name or a label which another would spell otherwise."""
    try:
        yield
    except InputError as error:
        if not (encoding := code_page(table.parts)) or str(error).isascii() or "--encoding" in str(error):
            raise
        raise InputError(
            f"{error} The text was read as {encoding}. If it is garbled, give its --encoding, such as "
            "cp1250, cp1251, cp932 or gbk."
        ) from None


def scan(
    dataset: Dataset,
    accumulator: Accumulator,
    *,
    stage: str = "Reading",
    pieces: Sequence[Piece] | None = None,
    after_batch: AfterBatch | None = None,
) -> None:
    """Add every row, or those of `pieces`, to the accumulator. `after_batch` is not called on a cluster."""
    if pieces := dataset.pieces if pieces is None else pieces:
        dataset.executor.fill(accumulator, pieces, stage, after_batch)
    accumulator.finish()


def scan_each(dataset: Dataset, accumulator: Accumulator, *, stage: str) -> Iterator[Any]:
    """Scan every row, and yield what the accumulator makes of each batch, in the order of the rows."""
    return dataset.executor.outputs(accumulator, dataset.pieces, stage)


_MONITORED = ("time", "weight", "group")
# By command, the options for columns that it takes and does not use.
_IDLE = {
    "predict": ("positive", "ignore", *(role for role in ROLE_NAMES if role != "id"), "types"),
    "export": ("positive", "ignore", *ROLE_NAMES, "types"),
    "monitor": ("positive", "ignore", *(role for role in ROLE_NAMES if role not in _MONITORED), "types"),
    "evaluate": ("id", "ignore", "types"),
    "adjust": ("id", "ignore", "time", "checked", "checked_chance", "scores", "types"),
    "history": tuple(role for role in ROLE_NAMES if role not in ("target", "time")),
}
# The formats that each option is for.
_FOR = {
    "sep": {"csv"},
    "encoding": {"csv", "jsonl", "libsvm"},
    "header_row": {"csv", "excel"},
    "sheet": {"excel"},
}


def check_options(
    dataset: Dataset, schema: Schema, command: str, trained: Schema | None = None
) -> list[Finding]:
    """Warn of options that had no effect, unless they only repeat `trained`, the model's schema."""
    roles, read = dataset.options.roles, dataset.options.read
    idle = {
        "type" if name == "types" else name: f"{command} does not use it"
        for name in _IDLE.get(command, ())
        if getattr(read if name == "types" else roles, name) not in (None, (), {})
        and not (trained and _repeats(dataset, name, trained))
    }
    given = [name for name in _FOR if getattr(read, name) is not None]
    formats = {part.source.format for part in dataset.table.parts} if given else set()
    idle |= {name: "the data is in another format" for name in given if not formats & _FOR[name]}
    idle |= _idle_for_events(dataset, schema, command)
    if read.date_order and not schema.plan.dates and not roles.time:
        idle["date_order"] = "no column is read as dates"
    messages = [f"{flag(name)} had no effect: {why}." for name, why in idle.items()]
    known = Finder(list(dict.fromkeys([*schema.needed, *schema.plan.order])), "--missing")
    if unplaced := [word for word in known.sort_missing(read.missing)[0] if "=" in word[1:]]:
        messages.append(
            f"--missing {listed(unplaced)} names no column, so it was taken for a word in every column."
        )
    return dataset.table.findings() + [Finding.warning("unused-option", message) for message in messages]


def _idle_for_events(dataset: Dataset, schema: Schema, command: str) -> dict[str, str]:
    options, idle = dataset.options, dict[str, str]()
    if dataset.plain is None:
        given = (name for name in ("past", "events") if getattr(options, name) is not None)
        idle |= dict.fromkeys(given, "the model has no history columns")
    if command != "fit" and "slots" not in schema.asked:
        given = (name for name in ("per", "unit") if getattr(options.roles, name) is not None)
        idle |= dict.fromkeys(given, f"{command} makes no queue of these rows")
    if not (dataset.table.address or dataset.plain):
        given = (name for name in ("table", "query") if getattr(options.read, name) is not None)
        idle |= dict.fromkeys(given, "the data is no database")
    return idle


def _repeats(dataset: Dataset, name: str, trained: Schema) -> bool:
    """Whether an option says no more than the model knows."""
    roles = dataset.options.roles
    if name == "ignore":
        return not set(map(loose, trained.features)) & set(map(loose, roles.ignore))
    if name == "types":
        kinds = {
            "number": trained.numbers,
            "date": trained.dates,
            "category": trained.categories + trained.wide,
            "text": trained.texts,
        }
        types = dataset.options.read.types.items()  # A date's format is used by every command.
        return all(":" in kind or loose(column) in map(loose, kinds[kind]) for column, kind in types)
    return loose(str(getattr(roles, name))) == loose(str(getattr(trained.roles, name)))


def has_column(dataset: Dataset, schema: Schema, name: str | None) -> bool:
    """Whether the first file has a column that the schema names."""
    first = dataset.table.parts[0]
    return name in find_columns(schema, first.head(schema).names, first.name)[1]


def absent_column_warning(role: str, name: str) -> Finding:
    return Finding.warning(
        "unused-option", f"{flag(role)} had no effect: there is no column {quote(name)}.", [name]
    )
