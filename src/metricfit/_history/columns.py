"""The added columns: their names, their window functions, and the query that `history --sql` prints."""

from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import NamedTuple

from metricfit._errors import listed
from metricfit._findings import Finding
from metricfit._history.events import MICROSECONDS, EventTable, Length
from metricfit._io import dates, labels, words
from metricfit._io.schema import Schema
from metricfit._io.words import fold
from metricfit._options import Delay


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


class AddedColumns:
    """The columns that a table gets, with the options on the scale of its times."""

    def __init__(self, table: EventTable, windows: list[Length], delay: Delay | None) -> None:
        self.table, self.schema, self.scale = table, table.schema, table.scale
        self._asked = sorted(set(map(self.scale.window, windows)))
        self.delay = None if delay is None else self.scale.delay(delay)  # None without labels.

    @cached_property
    def windows(self) -> list[float]:
        """Those that were asked for. Without any they follow the span, so read the events first."""
        return self._asked or self.table.span.windows()

    @cached_property
    def names(self) -> dict[str, str]:
        """The columns' names, entity by entity, each with its usual name.

        One that is in use, in any letter case, gets a number.
        """
        used, names = set(map(fold, self.schema.kept)), {}
        for entity, ending in product(self.schema.categories, self.formulas(Inputs.named(0))):
            name = usual = f"{entity}_{ending}"
            number = 1
            while fold(name) in used:
                number += 1
                name = f"{usual}_{number}"
            used.add(fold(name))
            names[name] = usual
        return names

    def findings(self) -> list[Finding]:
        moved = {name: usual for name, usual in self.names.items() if name != usual}
        findings, span = self.table.findings(), self.table.span
        if self.delay is not None and 0 <= span.last - span.first <= self.delay:
            message = "--label-delay is as long as the table's time span, so no label could be used."
            findings.append(Finding.warning("long-delay", message))
        message = f"The table already has {listed(moved.values(), 3)}, so history added {listed(moved, 3)}."
        return findings + ([Finding.warning("name-taken", message, moved)] if moved else [])

    @property
    def frames(self) -> dict[str, tuple[float | None, float]]:
        """The earlier events that the formulas are taken over, by name, as two ages: `oldest` and `newest`.

        A frame holds those that are older than `newest`, and at most as old as `oldest` if that is given.
        """
        frames: dict[str, tuple[float | None, float]] = {"past": (None, 0)}
        for at, length in enumerate(self.windows, 1):
            frames[f"window{at}"] = length, 0
            if self.delay is not None:
                frames[f"labels{at}"] = self.delay + length, self.delay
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
        for at, window in windows if self.schema.numbers else ():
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


def warehouse_query(added: AddedColumns, since: float | None) -> str:
    """One query that computes the added columns from a table called `events`."""
    schema, prefix = added.schema, "_"
    while any(name.startswith(prefix) for name in (*schema.kept, *added.names)):
        prefix += "_"
    inputs = Inputs.named(len(schema.categories), prefix)
    values = {inputs.time: _time(added.table)}
    values |= {key: _entity(schema, name) for key, name in zip(inputs.entities, schema.categories)}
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
    scale = table.scale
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
