"""The query that `history --sql` prints, and the check that it reads each cell as `history` does."""

import re
from collections.abc import Iterable
from contextlib import closing

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._history.columns import AddedColumns, Inputs, literal
from metricfit._history.database import NO_EXTENSIONS, load_duckdb
from metricfit._history.events import Events, EventTable
from metricfit._io import arrow, dates, labels, words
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


def warehouse_query(added: AddedColumns) -> str:
    """One query that computes the added columns from a table called `events`. Read the events first."""
    table, prefix = added.table, "_"
    while any(name.startswith(prefix) for name in (*table.schema.plan.order, *added.names)):
        prefix += "_"
    inputs = Inputs.named(len(table.schema.categories), prefix)
    names = [inputs.time, inputs.amount, inputs.label, *inputs.entities]
    values = [f"{value} AS {name}" for name, (column, value) in zip(names, _readings(table)) if column]
    formulas, frames = [], []
    for number, key in enumerate(inputs.entities, 1):
        start, order = f"e{number}_", f"PARTITION BY {key} ORDER BY {inputs.time}"
        for name, (oldest, newest) in added.frames.items():
            frames.append(f"{start}{name} AS ({order} RANGE {_range(added, inputs.time, oldest, newest)})")
        plain = added.formulas(inputs, f"min({inputs.time}) OVER ()", start)
        formulas += [f"CASE WHEN {key} IS NOT NULL THEN {formula} END" for formula in plain.values()]
    outputs = [f"{formula} AS {_name(name)}" for name, formula in zip(added.names, formulas)]
    unit = " Times count microseconds." if added.scale.dated else ""
    lines = [
        f"-- Windows: {', '.join(map(added.scale.spelled, added.windows))}.{unit}",
        "WITH prepared AS (",
        "  SELECT",
        _listed(["*", *values], "    "),
        "  FROM events",
        ")",
        "SELECT",
        _listed([*map(_name, table.copied), *outputs]),
        "FROM prepared",
        "WINDOW",
        _listed(frames),
    ]
    if table.since is not None:
        lines.append(f"QUALIFY {inputs.time} >= {literal(table.since)}")
    return "\n".join(lines)


def _range(added: AddedColumns, time: str, oldest: float | None, newest: float) -> str:
    """The edges of a frame. A RANGE holds both its ends, so it stops just short of the near one."""
    far = "UNBOUNDED" if oldest is None else added.length(time, oldest, "+")
    near = literal(newest + 1) if added.scale.dated else added.length(time, newest, "+")
    return f"BETWEEN {far} PRECEDING AND " + (f"{near} PRECEDING" if newest else "CURRENT ROW EXCLUDE GROUP")


def check_readings(table: EventTable, events: Events) -> Events:
    """Pass the events on, unless the query would misread a cell of theirs without an error."""
    duckdb = load_duckdb()
    expected = [arrow.from_numpy(events.times), *events.inputs]
    with closing(duckdb.connect(config=NO_EXTENSIONS)) as connection:
        for at, ((column, value), ours) in enumerate(zip(_readings(table), expected)):
            if not column:
                continue
            cells = events.cells[column]
            connection.register("events", pa.table({column: cells}))
            try:
                read = arrow.single(connection.sql(f"SELECT TRY({value}) FROM events").to_arrow_table()[0])
            except duckdb.Error as error:
                raise InputError(f"The query cannot read column {quote(column)}: {error}") from None
            if column in table.schema.categories:
                wrong = _first_rows(read) != _first_rows(ours)
            elif at:
                wrong = ~np.isclose(arrow.floats(read), arrow.floats(ours), 1e-6, 0, equal_nan=True)
            else:  # A time that the query cannot read stops it, and a warehouse holds real dates anyway.
                gaps = np.abs(arrow.floats(read) - events.times)
                wrong = gaps > table.scale.dated + 1e-15 * np.abs(events.times)
            if wrong.any():
                raise InputError(
                    f"The query would misread {quote(arrow.as_text(cells)[int(wrong.argmax())])} in column "
                    f"{quote(column)}. It takes values as a database holds them, so give history an export "
                    "of that table, best as Parquet."
                )
    return events


def _first_rows(column: arrow.Column) -> Array:
    """For each row, the first that has the same value, or -1 if it has none."""
    codes = arrow.distinct(column)[0]
    _, first, places = np.unique(codes, return_index=True, return_inverse=True)
    return np.where(codes < 0, -1, first[places])


def _readings(table: EventTable) -> list[tuple[str, str]]:
    """The column and the SQL of the time, the amount, the label and each entity. Both may be empty."""
    schema, none = table.schema, ("", "")
    return [
        (table.scale.column, _time(table)),
        (schema.numbers[0], _amount(schema, schema.numbers[0])) if schema.numbers else none,
        (schema.roles.target, _label(table, schema.roles.target)) if schema.roles.target else none,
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
