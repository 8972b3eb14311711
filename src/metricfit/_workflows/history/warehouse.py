"""The query that `--sql` prints: the same window functions, over a table with the user's own columns."""

from collections.abc import Iterable

from metricfit._io.cells import date_numbers, labels, words
from metricfit._io.schema import Schema
from metricfit._workflows.history.columns import AddedColumns, Inputs, literal
from metricfit._workflows.history.events import EventTable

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
    own = list(map(_name, schema.kept))
    lines = [
        f"-- Windows: {', '.join(map(added.scale.spelled, added.windows))}."
        + " Times count microseconds." * added.scale.dated,
        "WITH prepared AS (",
        "  SELECT",
        _listed(["*", *(f"{value} AS {name}" for name, value in values.items())], "    "),
        "  FROM events",
        ")",
        "SELECT",
        _listed([*own, *(f"{formula} AS {_name(name)}" for name, formula in zip(added.names, formulas))]),
        "FROM prepared",
        "WINDOW",
        _listed(frames),
        *([] if since is None else [f"QUALIFY {inputs.time} >= {literal(since)}"]),
    ]
    return "\n".join(lines)


def _ranges(added: AddedColumns) -> dict[str, str]:
    """A range holds both its ends. For dates it stops a microsecond short; for numbers, see `edge`."""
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
    texts = {text for key in keys for text in (key, key + ".0" * key.lstrip("-").isdecimal())}
    return "(" + ", ".join("'" + text.replace("'", "''") + "'" for text in sorted(texts)) + ")"


def _declared(schema: Schema, column: str) -> frozenset[str]:
    return words.declared_words(schema.plan.missing_words(column))


def _time(table: EventTable) -> str:
    scale = table.reader.scale
    column = _name(scale.column)
    if scale.rule is None:
        return f"CAST({column} AS DOUBLE)"
    if unit := date_numbers.counted_in(date_numbers.given_numbers(table.first_times, ())):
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
