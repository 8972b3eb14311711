"""The query that `history --sql` prints, and the check that it reads each cell as `history` does."""

import re
from collections.abc import Iterable
from contextlib import closing

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, import_extra, quote
from metricfit._history.events import AMOUNT, BLANK, LABEL, ReadEvents
from metricfit._history.table import EventTable
from metricfit._history.times import MICROSECONDS, SLACK
from metricfit._history.windows import AddedColumn, Aggregate
from metricfit._io import arrow, dates, labels, words
from metricfit._io.databases import NO_EXTENSIONS
from metricfit._io.schema import Schema
from metricfit._types import Array

# Microseconds since 1970, by what the numbers in a column of dates count.
_FROM_NUMBERS = {
    "digits": "epoch_us(strptime(CAST(CAST({} AS BIGINT) AS VARCHAR), '%Y%m%d'))",
    "days": "CAST((CAST({} AS DOUBLE) - 25569) * 86400 AS BIGINT) * 1000000",
    "s": "CAST(CAST({} AS DOUBLE) * 1000000 AS BIGINT)",
    "ms": "CAST(CAST({} AS DOUBLE) * 1000 AS BIGINT)",
    "us": "CAST({} AS BIGINT)",
    "ns": "(CAST({} AS BIGINT) + 500) // 1000",
}


def warehouse_query(table: EventTable) -> str:
    """One query that computes the added columns from a table called `events`. Read the events first."""
    if any(window.months for window in table.windows):
        raise InputError("--sql cannot count calendar months. Give --window in days, such as 90d.")
    prefix = "_"
    while any(name.startswith(prefix) for name in (*table.schema.plan.order, *(c.name for c in table.added))):
        prefix += "_"
    keys = [f"{prefix}entity_{at + 1}" for at in range(table.format.entities)]
    inputs = [f"{prefix}time", f"{prefix}label", f"{prefix}amount", *keys]  # As in `Events.values`.
    values = [f"{value} AS {name}" for name, (column, value) in zip(inputs, _readings(table)) if column]
    frames, outputs = dict[str, str](), []
    for column in table.added:
        key = keys[column.entity]
        over = f"PARTITION BY {key} ORDER BY {inputs[0]} RANGE {_range(table, inputs[0], column)}"
        formula = _formula(table, column, inputs, frames.setdefault(over, f"frame{len(frames) + 1}"))
        outputs.append(f"CASE WHEN {key} IS NOT NULL THEN {formula} END AS {_name(column.name)}")
    unit = " Times count microseconds." if table.scale.dated else ""
    lines = [
        f"-- Windows: {', '.join(map(table.scale.spelled, table.windows))}.{unit}",
        "WITH prepared AS (",
        "  SELECT",
        _listed(["*", *values], "    "),
        "  FROM events",
        ")",
        "SELECT",
        _listed([*map(_name, table.copied), *outputs]),
        "FROM prepared",
        "WINDOW",
        _listed(f"{name} AS ({over})" for over, name in frames.items()),
    ]
    if table.since is not None:
        lines.append(f"QUALIFY {inputs[0]} >= {_literal(table.since)}")
    return "\n".join(lines)


def _literal(number: float) -> str:
    """A number in SQL. Without an exponent, a fraction would be a decimal, which rounds differently."""
    return f"{number!r}e0" if number % 1 and "e" not in repr(number) else repr(number)


def _length(table: EventTable, time: str, length: float, sign: str) -> str:
    """A length back from a time, with the slack of `TimeScale.earliest` added or taken off."""
    if table.scale.dated:
        return _literal(length)
    return f"({_literal(length)} {sign} {SLACK} * (abs({time}) + {_literal(2 * length)}))"


def _range(table: EventTable, time: str, column: AddedColumn) -> str:
    """The edges of a frame. A RANGE holds both its ends, so it stops just short of the near one."""
    window, delay = column.window, column.delay
    far = "UNBOUNDED" if window is None else _length(table, time, window.ticks + delay, "+")
    near = _literal(delay + 1) if table.scale.dated else _length(table, time, delay, "+")
    return f"BETWEEN {far} PRECEDING AND " + (f"{near} PRECEDING" if delay else "CURRENT ROW EXCLUDE GROUP")


def _formula(table: EventTable, column: AddedColumn, inputs: list[str], frame: str) -> str:
    time, value = inputs[0], inputs[column.value]
    gap, total = f"{time} - last_value({time}) OVER {frame}", f"coalesce(sum({value}) OVER {frame}, 0)"
    formula = {
        Aggregate.COUNT: f"count(*) OVER {frame}",
        Aggregate.SINCE_LAST: f"({gap}) / {MICROSECONDS}" if table.scale.dated else gap,
        Aggregate.SUM: f"CAST({total} AS BIGINT)",
        Aggregate.MEAN: _ratio(total, f"count({value}) OVER {frame}"),
        Aggregate.RATIO: _ratio(value, f"avg(abs({value})) OVER {frame}"),
    }[column.aggregate]
    if table.since is None or column.window is None:
        return formula
    # With --since there are earlier events, so a window that reaches before the first lacks some.
    needed = _length(table, time, column.window.ticks + column.delay, "-")
    return f"CASE WHEN {time} - min({time}) OVER () >= {needed} THEN {formula} END"


def _ratio(above: str, below: str) -> str:
    """A quotient in single precision, which hides the order in which a sum was taken."""
    return f"CASE WHEN {below} > 0 THEN TRY_CAST({above} / {below} AS REAL) END"


def check_readings(table: EventTable, batch: ReadEvents) -> ReadEvents:
    """Pass the events on, unless the query would misread a cell of theirs without an error."""
    duckdb, events = import_extra("duckdb", "history", "history --sql"), batch.events
    expected = [events.times, events.values[:, LABEL], events.values[:, AMOUNT:].ravel(), *events.keys.T]
    with closing(duckdb.connect(config=NO_EXTENSIONS)) as connection:
        for at, ((column, value), ours) in enumerate(zip(_readings(table), expected)):
            if not column:
                continue
            cells = batch.cells[column]
            connection.register("events", pa.table({column: cells}))
            try:
                read = arrow.single(connection.sql(f"SELECT TRY({value}) FROM events").to_arrow_table()[0])
            except duckdb.Error as error:
                raise InputError(f"The query cannot read column {quote(column)}: {error}") from None
            if column in table.schema.categories:
                wrong = _first_rows(read) != _first_rows(arrow.from_numpy(ours, ours == BLANK))
            elif at:
                wrong = ~np.isclose(arrow.floats(read), ours, 1e-6, 0, equal_nan=True)
            else:  # A time that the query cannot read stops it, and a warehouse holds real dates anyway.
                gaps = np.abs(arrow.floats(read) - events.times)
                wrong = gaps > table.scale.dated + 1e-15 * np.abs(events.times)
            if wrong.any():
                raise InputError(
                    f"The query would misread {quote(arrow.as_text(cells)[int(wrong.argmax())])} in column "
                    f"{quote(column)}. It takes values as a database holds them, so give history an export "
                    "of that table, best as Parquet."
                )
    return batch


def _first_rows(column: arrow.Column) -> Array:
    """For each row, the first that has the same value, or -1 if it has none."""
    codes = arrow.distinct(column)[0]
    _, first, places = np.unique(codes, return_index=True, return_inverse=True)
    return np.where(codes < 0, -1, first[places])


def _readings(table: EventTable) -> list[tuple[str, str]]:
    """The column and the SQL of the time, the label, the amount and each entity. Both may be empty."""
    schema, none = table.schema, ("", "")
    return [
        (table.scale.column, _time(table)),
        (schema.roles.target, _label(table, schema.roles.target)) if schema.roles.target else none,
        (schema.numbers[0], _amount(schema, schema.numbers[0])) if schema.numbers else none,
        *((name, _entity(schema, name)) for name in schema.categories),
    ]


def _time(table: EventTable) -> str:
    scale = table.scale
    column = _name(scale.column)
    if scale.rule is None:
        return f"CAST({_text(column) if scale.narrow else column} AS DOUBLE)"
    if format := scale.rule.format:
        packed = len(dates.given_numbers(table.first_times, ()))
        text = f"CAST(CAST({column} AS BIGINT) AS VARCHAR)" if packed else _text(column)
        return "epoch_us(strptime({}, '{}'))".format(text, format.replace("'", "''"))
    if unit := dates.counted_in(dates.given_numbers(table.first_times, ())):
        return _FROM_NUMBERS[unit].format(column)
    return f"epoch_us(CAST({column} AS {'TIMESTAMP' if scale.rule.zone == 'none' else 'TIMESTAMPTZ'}))"


def _amount(schema: Schema, column: str) -> str:
    cell, rule = _name(column), schema.plan.number_rule(column)
    if not rule.plain or rule.decimal == ",":
        signs = "',. $€£', '.'" if rule.decimal == "," else "', $€£', ''"
        cell = f"if(typeof({cell}) = 'VARCHAR', translate({_text(cell)}, {signs}), {_text(cell)})"
    value, declared = f"TRY_CAST({cell} AS DOUBLE)", _declared(schema, column)
    blank = f"WHEN {_is_one_of(cell, declared)} THEN NULL " if declared else ""
    return f"CASE {blank}WHEN isfinite({value}) THEN {value} END"


def _label(table: EventTable, column: str) -> str:
    schema, rule = table.schema, labels.LabelRule(table.schema)
    seen = {str(schema.roles.positive), *(str(label) for label, _ in table.tally.spellings())}
    known = {*seen, *map(labels.key, seen), *words.FLAGS, *words.MISSING, *_declared(schema, column)}
    positive, blank = (
        _is_one_of(_name(column), [cell for cell in known if rule.side(labels.key(cell)) == side])
        for side in (1, -1)
    )
    return f"CASE WHEN {positive} THEN 1 WHEN {blank} THEN NULL WHEN {_name(column)} IS NOT NULL THEN 0 END"


def _entity(schema: Schema, column: str) -> str:
    """The SQL of `words.id_of`."""
    blank = _is_one_of(_name(column), words.MISSING | _declared(schema, column))
    value = rf"regexp_replace(trim({_text(_name(column))}, ' '), '^(0|[1-9][0-9]*)\.0$', '\1')"
    return f"CASE WHEN {blank} THEN NULL ELSE {value} END"


def _is_one_of(value: str, cells: Iterable[str]) -> str:
    """A test that heeds neither letter case, nor padding, nor how a number is written or stored."""
    text, cells = f"lower(trim({_text(value)}))", sorted({words.lower_ascii(cell) for cell in cells})
    strings = ["'" + cell.replace("'", "''") + "'" for cell in cells]
    strings = [each if each == each.lower() else f"lower({each})" for each in strings]
    test = f"{text} IN ({', '.join(strings)})"
    if codes := [cell for cell in cells if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", cell)]:
        test += f" OR TRY_CAST({text} AS DOUBLE) IN ({', '.join(codes)})"
    return test


def _declared(schema: Schema, column: str) -> frozenset[str]:
    given = schema.plan.missing_words(column)
    return words.declared_words(given) | set(given)


def _listed(items: Iterable[str], indent: str = "  ") -> str:
    return ",\n".join(indent + item for item in items)


def _name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _text(value: str) -> str:
    return f"CAST({value} AS VARCHAR)"
