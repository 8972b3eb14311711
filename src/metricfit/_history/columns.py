"""The added columns: their names, their window functions, and the query that `history --sql` prints."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from metricfit._errors import listed
from metricfit._findings import Finding
from metricfit._history.events import MICROSECONDS, EventTable, TimeScale
from metricfit._io import dates, labels, words
from metricfit._io.schema import Schema
from metricfit._io.words import fold


def literal(number: float) -> str:
    """A number in SQL. Without an exponent, a fraction would be a decimal, which rounds differently."""
    return f"{number!r}e0" if number % 1 and "e" not in repr(number) else repr(number)


class Inputs(NamedTuple):
    """What a query calls the values that it reads. Times are on a `TimeScale`, and labels are 1 or 0."""

    time: str
    amount: str
    label: str
    entities: tuple[str, ...]

    @classmethod
    def named(cls, entities: int, prefix: str = "_") -> "Inputs":
        keys = tuple(f"{prefix}entity_{number + 1}" for number in range(entities))
        return cls(f"{prefix}time", f"{prefix}amount", f"{prefix}label", keys)


class Frame(NamedTuple):
    """An entity's events that are older than `newest`, and at most as old as `oldest` if that is given."""

    oldest: float | None
    newest: float


@dataclass(frozen=True)
class AddedColumns:
    scale: TimeScale
    entities: tuple[str, ...]
    windows: list[float]
    amount: bool
    delay: float | None  # None without labels.
    taken: tuple[str, ...]  # The table's own columns.

    @cached_property
    def _plain_names(self) -> list[str]:
        endings = self.formulas(Inputs.named(0))
        return [f"{entity}_{ending}" for entity in self.entities for ending in endings]

    @cached_property
    def names(self) -> list[str]:
        """The columns' names, entity by entity. One that is in use, in any letter case, gets a number."""
        used, names = set(map(fold, self.taken)), []
        for plain in self._plain_names:
            name, number = plain, 1
            while fold(name) in used:
                number += 1
                name = f"{plain}_{number}"
            used.add(fold(name))
            names.append(name)
        return names

    def findings(self) -> list[Finding]:
        moved = {name: plain for name, plain in zip(self.names, self._plain_names) if name != plain}
        message = f"The table already has {listed(moved.values(), 3)}, so history added {listed(moved, 3)}."
        return [Finding.warning("name-taken", message, moved)] if moved else []

    @property
    def frames(self) -> dict[str, Frame]:
        """The earlier events that the formulas are taken over, by name."""
        frames = {"past": Frame(None, 0)}
        for at, length in enumerate(self.windows, 1):
            frames[f"window{at}"] = Frame(length, 0)
            if self.delay is not None:
                frames[f"labels{at}"] = Frame(self.delay + length, self.delay)
        return frames

    def formulas(self, inputs: Inputs, prefix: str = "", excess: str | None = None) -> dict[str, str]:
        """The SQL of one entity's columns, by the endings of their names. `prefix` starts each frame's name.

        `excess` is a frame of events that the frames of labels hold, and should not.
        """
        time, amount, label, _ = inputs
        windows = list(enumerate(map(self.scale.spelled, self.windows), 1))
        formulas = {f"count_{window}": f"count(*) OVER {prefix}window{at}" for at, window in windows}
        gap = f"{time} - last_value({time}) OVER {prefix}past"
        if self.scale.dated:
            formulas["seconds_since_last"] = f"({gap}) / {MICROSECONDS}"
        else:
            formulas["time_since_last"] = gap
        for at, window in windows if self.amount else ():
            formulas[f"amount_ratio_{window}"] = _ratio(amount, f"avg(abs({amount})) OVER {prefix}window{at}")
        for at, window in windows if self.delay is not None else ():
            positives = _total(f"sum({label})", f"{prefix}labels{at}", excess)
            known = _total(f"count({label})", f"{prefix}labels{at}", excess)
            formulas[f"positives_{window}"] = f"CAST({positives} AS BIGINT)"
            formulas[f"positive_share_{window}"] = _ratio(positives, known)
        return formulas


def _total(function: str, frame: str, excess: str | None) -> str:
    total = f"coalesce({function} OVER {frame}, 0)"
    return f"({total} - {_total(function, excess, None)})" if excess else total


def _ratio(above: str, below: str) -> str:
    """A quotient in single precision, which hides the order in which a sum was taken."""
    return f"CASE WHEN {below} > 0 THEN TRY_CAST({above} / {below} AS REAL) END"


# Microseconds since 1970, by what the numbers in a column of dates count.
_FROM_NUMBERS = {
    "digits": "epoch_us(strptime(CAST(CAST({} AS BIGINT) AS VARCHAR), '%Y%m%d'))",
    "days": "CAST((CAST({} AS DOUBLE) - 25569) * 86400 AS BIGINT) * 1000000",
    "s": "CAST(CAST({} AS DOUBLE) * 1000000 AS BIGINT)",
    "ms": "CAST(CAST({} AS DOUBLE) * 1000 AS BIGINT)",
    "us": "CAST({} AS BIGINT)",
    "ns": "(CAST({} AS BIGINT) + 500) // 1000",
}


def warehouse_query(table: EventTable, added: AddedColumns, since: float | None) -> str:
    """One query that computes the added columns from a table called `events`."""
    schema, prefix = table.reader.schema, "_"
    while any(name.startswith(prefix) for name in (*schema.kept, *added.names)):
        prefix += "_"
    inputs = Inputs.named(len(added.entities), prefix)
    values = {inputs.time: _time(table)}
    values |= {key: _entity(schema, name) for key, name in zip(inputs.entities, added.entities)}
    if schema.numbers:
        values[inputs.amount] = _amount(schema, schema.numbers[0])
    if schema.roles.target is not None:
        values[inputs.label] = _label(schema, schema.roles.target)
    formulas, frames = [], []
    for number, key in enumerate(inputs.entities, 1):
        start, ranges = f"e{number}_", _ranges(added)
        order = f"PARTITION BY {key} ORDER BY {inputs.time}"
        frames += [f"{start}{name} AS ({order} RANGE BETWEEN {edges})" for name, edges in ranges.items()]
        plain = added.formulas(inputs, start, start + "edge" if "edge" in ranges else None)
        formulas += [f"CASE WHEN {key} IS NOT NULL THEN {formula} END" for formula in plain.values()]
    outputs = [f"{formula} AS {_name(name)}" for name, formula in zip(added.names, formulas)]
    unit = " Times count microseconds." if added.scale.dated else ""
    lines = [
        f"-- Windows: {', '.join(map(added.scale.spelled, added.windows))}.{unit}",
        "WITH prepared AS (",
        "  SELECT",
        _listed(["*", *(f"{value} AS {name}" for name, value in values.items())], "    "),
        "  FROM events",
        ")",
        "SELECT",
        _listed([*map(_name, schema.kept), *outputs]),
        "FROM prepared",
        "WINDOW",
        _listed(frames),
    ]
    if since is not None:
        lines.append(f"QUALIFY {inputs.time} >= {literal(since)}")
    return "\n".join(lines)


def _ranges(added: AddedColumns) -> dict[str, str]:
    """The edges of each frame, as a RANGE.

    A range holds both its ends. So for dates it stops a microsecond short, and for numbers the events on
    its near end get a frame, `edge`, to be subtracted.
    """
    ranges = {}
    for name, (oldest, newest) in added.frames.items():
        end = f"{literal(newest + added.scale.dated)} PRECEDING" if newest else "CURRENT ROW EXCLUDE GROUP"
        ranges[name] = f"{'UNBOUNDED' if oldest is None else literal(oldest)} PRECEDING AND {end}"
    if added.delay and not added.scale.dated:
        ranges["edge"] = " AND ".join([f"{literal(added.delay)} PRECEDING"] * 2)
    return ranges


def _listed(items: Iterable[str], indent: str = "  ") -> str:
    return ",\n".join(indent + item for item in items)


def _name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _text(column: str) -> str:
    return f"lower(trim(CAST({_name(column)} AS VARCHAR)))"


def _spellings(keys: Iterable[str]) -> str:
    """A list of strings. A whole number is also there as a column of floats spells it."""
    texts = set(keys)
    texts |= {f"{key}.0" for key in texts if key.lstrip("-").isdecimal()}
    return "(" + ", ".join("'" + text.replace("'", "''") + "'" for text in sorted(texts)) + ")"


def _declared(schema: Schema, column: str) -> frozenset[str]:
    return words.declared_words(schema.plan.missing_words(column))


def _time(table: EventTable) -> str:
    scale = table.reader.scale
    column = _name(scale.column)
    if scale.rule is None:
        return f"CAST({column} AS DOUBLE)"
    if unit := dates.counted_in(dates.given_numbers(table.first_times, ())):
        return _FROM_NUMBERS[unit].format(column)
    return f"epoch_us(CAST({column} AS {'TIMESTAMP' if scale.rule.zone == 'none' else 'TIMESTAMPTZ'}))"


def _entity(schema: Schema, column: str) -> str:
    blanks = _spellings(words.MISSING | _declared(schema, column))
    return f"CASE WHEN {_text(column)} NOT IN {blanks} THEN {_text(column)} END"


def _amount(schema: Schema, column: str) -> str:
    value = f"TRY_CAST({_name(column)} AS DOUBLE)"
    tests = [f"isfinite({value})"]
    if declared := _declared(schema, column):
        tests.append(f"CAST({value} AS VARCHAR) NOT IN {_spellings(declared)}")
    return f"CASE WHEN {' AND '.join(tests)} THEN {value} END"


def _label(schema: Schema, column: str) -> str:
    rule = labels.LabelRule(schema)
    known = {labels.key(schema.roles.positive), *words.FLAGS, *words.MISSING, *_declared(schema, column)}
    positives, blanks = (_spellings(key for key in known if rule.side(key) == side) for side in (1, -1))
    text = _text(column)
    return f"CASE WHEN {text} IN {positives} THEN 1 WHEN {text} NOT IN {blanks} THEN 0 END"
