"""`export`: refusing what no export carries, running the file on some rows if asked, and writing it."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, check_choice, import_extra, listed, quote
from metricfit._execution.dataset import DataOptions, check_options, open_dataset, scan_each
from metricfit._execution.scan import Relay
from metricfit._features.categories import WHOLE
from metricfit._features.encoding import Encoding, GraphEncoder
from metricfit._features.graph import Graph, Tensor
from metricfit._features.target_encoding import known_values
from metricfit._files import EXPORTS, PathLike, check_outputs, replace_whole
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._io import arrow, numbers
from metricfit._io.part import no_rows
from metricfit._io.schema import Batch, NumberRule, Schema
from metricfit._learners.scorer import PORTABLE_ADVICE
from metricfit._model.predictor import Predictor, is_flagged
from metricfit._report.spelling import counted
from metricfit._results import ExportResult
from metricfit._types import Array
from metricfit.metrics._calibration import PLAIN_LOG_ODDS, Calibration


def refuse_uncarried(predictor: Predictor) -> None:
    """Refuse a model whose columns no export carries. A part that none carries refuses in its `to_graph`."""
    encoding, schema = predictor.encoding, predictor.encoding.schema
    indices = np.concatenate([part.sparse_columns() for part in predictor.blend.parts])
    if len(indices) and schema.sparse:
        raise InputError(
            "No export carries the sparse columns of this model, which are too many or too empty to be "
            "named inputs. Train on a table with the columns that matter."
        )
    if len(indices):
        names = map(encoding.source_name, np.unique(encoding.sparse_sources(indices)))
        raise InputError(
            f"No export carries hashed text, and the model hashes {listed(names)}. {PORTABLE_ADVICE} "
            "To keep a column of short labels, add --type COLUMN=category."
        )
    if mixed := [
        name
        for at, (name, known) in enumerate(encoding.categories.items())
        if name in schema.undecided and any(known) and at not in encoding.dropped.codes
    ]:
        raise InputError(
            f"No export carries a column that is read both as numbers and as words: {listed(mixed)}. Train "
            "again with --type to say which it holds, or with --portable."
        )


def _is_plain(rule: NumberRule) -> bool:
    """Whether a database could cast the numbers. Release 0.1.0 saved no `plain`, so the rest must tell."""
    return rule.plain and not (rule.has_percent or rule.unit or (rule.decimal == "," and rule.grouped))


def unread_dates(schema: Schema) -> list[str]:
    """The columns whose dates, as training had them, must be converted for an export."""
    return [name for name in schema.dates if not (rule := schema.plan.dates[name]).plain or rule.order]


def _with_numbers(predictor: Predictor) -> list[str]:
    """The loosely read columns of text that have a whole number among their known values."""
    encoding = predictor.encoding
    known = [*encoding.categories.items(), *known_values(predictor.blend.value_tables, encoding).items()]
    loose = ((name, values) for name, values in known if name in encoding.schema.plan.loose)
    return list(dict.fromkeys(name for name, values in loose if any(map(WHOLE.fullmatch, map(str, values)))))


def check_spellings(predictor: Predictor) -> Iterator[Finding]:
    """Spellings that training had, and that an export does not read."""
    encoding, schema = predictor.encoding, predictor.encoding.schema
    if names := [name for name in schema.numbers if not _is_plain(schema.plan.numbers[name])]:
        message = (
            f"In training, {listed(names)} held more than plain numbers, as with 1,200, 12%, <3 or a "
            "length of time. The export takes plain numbers, so convert them first, by the rules that "
            "info lists; a time to seconds. SQL takes any other cell for missing."
        )
        yield Finding.warning("export-spelling", message, names)
    if names := unread_dates(schema):
        message = (
            f"In training, the dates of {listed(names)} were written in a way that the export does not read. "
            "Convert them first, as --check does: for SQL to a type of dates, and for ONNX to seconds."
        )
        yield Finding.warning("export-spelling", message, names)
    if names := _with_numbers(predictor):
        message = (
            f"The model reads 5, 5.0 and 0005 as one value of {listed(names)}. The export knows the first "
            "two, and zeros up to the length of the other values. --check finds any other spelling."
        )
        yield Finding.warning("export-spelling", message, names)
    if names := [name for name, known in encoding.categories.items() if not all(map(str.isascii, known))]:
        message = (
            f"{listed(names)}: the export knows a value with letters beyond ASCII in small letters, in "
            "capitals and with capital initials. Any other spelling counts as a new value. --check finds "
            "those."
        )
        yield Finding.warning("export-spelling", message, names)


def check_contents(predictor: Predictor) -> Iterator[Finding]:
    """What the export reveals of the training rows."""
    if held := sum(part.rows_held for part in predictor.blend.parts):
        message = f"The export holds {held:,} encoded training rows. A model of --portable holds none."
        yield Finding.warning("holds-rows", message)
    if names := [
        predictor.encoding.counted[j] for table in predictor.blend.value_tables for j in table.columns
    ]:
        message = f"The export lists the values of {listed(names)}, with statistics of their labels."
        yield Finding.info("holds-statistics", message, names)


Engine = Callable[[Batch], Sequence[Array]]


def _features(encoding: Encoding, batch: Batch) -> tuple[dict[str, arrow.Column], dict[str, Array]]:
    """By name, a batch's features as they came; and its numbers and dates, as the reader took them."""
    schema = encoding.schema
    if schema.sparse:
        values = dict(zip(encoding.plain_numbers, encoding.raw_numbers(batch).T.astype(float, order="C")))
        return {name: arrow.from_numpy(cells) for name, cells in values.items()}, values
    values = dict(zip(schema.numbers + schema.dates, [*batch.numbers.T.astype(float), *batch.dates.T]))
    return {name: batch.kept.get(name, pa.nulls(batch.rows)) for name in schema.features}, values


def onnx_runtime(file: bytes, inputs: Mapping[str, str], encoding: Encoding, threads: int | None) -> Engine:
    """An engine for an ONNX file. `inputs` has the name of each column's input."""
    runtime = import_extra("onnxruntime", "export", "--check")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or 0, 4
    session = runtime.InferenceSession(file, options, ["CPUExecutionProvider"])
    texts = {each.name for each in session.get_inputs() if each.type == "tensor(string)"}

    def engine(batch: Batch) -> list[Array]:
        raw, values = _features(encoding, batch)
        fed = {}
        for name, given in inputs.items():
            if name in values:
                fed[given] = np.ascontiguousarray(values[name])
            elif given in texts:
                fed[given] = np.array([cell or "" for cell in arrow.as_text(raw[name]).to_pylist()], object)
            else:
                fed[given] = numbers.parse(raw[name], numbers.NumberRule(), ()).values
        return session.run(None, fed)

    return engine


def database(query: str, dialect: str, table: Sequence[str], encoding: Encoding) -> Engine:
    """An engine for a query: SQLite for its own dialect, and DuckDB for any other."""
    failure = sqlite3.Error if dialect == "sqlite" else import_extra("duckdb", "export", "--check").Error
    run = _in_sqlite if dialect == "sqlite" else partial(_in_duckdb, dialect)
    schema = encoding.schema

    def engine(batch: Batch) -> list[Array]:
        columns, values = _features(encoding, batch)
        columns |= {name: _as_dates(values[name]) for name in unread_dates(schema)}
        if schema.roles.id:
            columns.setdefault(schema.roles.id, pa.nulls(batch.rows, pa.string()))
        try:
            return list(np.array([row[-3:] for row in run(query, table, columns)], float).T)
        except failure as error:
            raise InputError(
                f"The query failed on these rows, so nothing was written: {str(error)[:500]}"
            ) from None

    return engine


def _quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def _in_sqlite(query: str, table: Sequence[str], columns: dict[str, arrow.Column]) -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as connection:
        if len(table) > 1 and table[0].lower() not in ("main", "temp"):
            connection.execute(f"ATTACH ':memory:' AS {_quoted(table[0])}")
        connection.execute(f"CREATE TABLE {_quoted(*table)} ({', '.join(map(_quoted, columns))})")
        rows = zip(*map(_for_sqlite, columns.values()))
        connection.executemany(f"INSERT INTO {_quoted(*table)} VALUES ({','.join('?' * len(columns))})", rows)
        return connection.execute(query).fetchall()


def _in_duckdb(dialect: str, query: str, table: Sequence[str], columns: dict[str, arrow.Column]) -> list[Any]:
    import duckdb

    with duckdb.connect() as connection:
        if dialect == "postgres":  # Its long lists would become joins.
            connection.execute("SET disabled_optimizers = 'in_clause'")
        if len(table) == 3:
            connection.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {_quoted(table[0])}")
        if len(table) > 1:
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {_quoted(*table[:-1])}")
        view = table[-1] + " rows"
        blank = {name: cells.cast(pa.string()) for name, cells in columns.items() if cells.type == pa.null()}
        connection.register(view, pa.table(columns | blank))
        connection.execute(f"CREATE TABLE {_quoted(*table)} AS SELECT * FROM {_quoted(view)}")
        return connection.execute(query).fetchall()


def _for_sqlite(cells: arrow.Column) -> list[Any]:
    """The cells as numbers or text, which is all that SQLite has."""
    if pa.types.is_timestamp(cells.type):
        times = cells.cast(pa.timestamp("us"), safe=False).to_pylist()
        return [time and str(time) for time in times]
    is_number = arrow.is_number(cells) and cells.type != pa.uint64()
    return (cells if is_number else arrow.as_text(cells)).to_pylist()


def _as_dates(seconds: Array) -> arrow.Column:
    known = np.abs(seconds) < 1e12
    microseconds = np.round(np.where(known, seconds, 0) * 1e6).astype(np.int64)
    return arrow.from_numpy(microseconds, ~known).view(pa.timestamp("us"))


_TOLERANCE = 1e-5  # Of a probability, and of the scores' standard deviation.
_MOST_SHOWN = 10
_HUGE = 1e100


class _Unlabelled(Relay):
    labelled = False


def _compare(
    predictor: Predictor, engine: Engine, batches: Iterable[Batch], source: str
) -> tuple[int, float]:
    """Return the count of rows and the largest difference, or raise if the export scores any otherwise."""
    held_out = predictor.profile.scores if predictor.expected is None else np.empty(0)
    end = rows = differing = 0
    largest, shown = 0.0, list[str]()
    for batch in batches:
        first, end = end + 1, end + batch.rows
        _, risk, ours = predictor.score(batch)
        if not (read := ~np.isnan(ours)).any():
            continue
        theirs, probability, flagged = engine(batch)
        spread = max(ours[read].std(), held_out.std() if len(held_out) else 0)
        apart = np.abs(theirs - ours) / (spread or max(np.abs(ours[read]).max(), 1))
        probability_apart = np.abs(probability - predictor.calibration(np.nan_to_num(risk)))
        same_decision = flagged == is_flagged(ours, predictor.threshold)
        close = (apart <= _TOLERANCE) & (probability_apart <= _TOLERANCE)
        wrong = np.flatnonzero(read & ~(close & same_decision))
        rows += int(read.sum())
        differing += len(wrong)
        largest = max(largest, float(apart[read].max()))
        for at in wrong[: _MOST_SHOWN - len(shown)]:
            other = "" if same_decision[at] else ", and another decision"
            shown.append(f"row {first + at:,}: {theirs[at]:.8g} for {ours[at]:.8g}{other}")
    if differing:
        hints = " ".join(finding.message for finding in check_spellings(predictor))
        hints = hints or "Look in them for a spelling that the export does not read: the manual lists those."
        raise InputError(
            f"{source}: the export scores {differing:,} of the {counted(rows, 'row')} otherwise "
            f"than the model, so it was not written. {'; '.join(shown).capitalize()}. {hints}"
        )
    return rows, largest


def _check_export(
    predictor: Predictor, engine: Engine, data: Any, options: DataOptions
) -> tuple[int, float, list[Finding]]:
    """Run an export on rows. Return their count, the largest difference of scores, and any findings."""
    schema = replace(predictor.schema_with(options.roles, ids=False), quoted=True)
    reading = _Unlabelled(schema)
    with open_dataset(data, options) as dataset:
        batches = scan_each(dataset, reading, stage="Checking")
        rows, largest = _compare(predictor, engine, batches, dataset.table.name)
        if not rows:
            raise no_rows(dataset.table.parts)
        findings = check_options(dataset, schema, "export", predictor.encoding.schema)
    return rows, largest, findings + reading.tally.findings(schema)


@dataclass
class _Exported:
    file: bytes
    inputs: dict[str, str]
    findings: list[Finding]
    engine: Engine | None


def export_model(
    predictor: Predictor, path: PathLike, dialect: Any, table: Any, check: Any, options: DataOptions
) -> ExportResult:
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in ("onnx", "sql"):
        raise InputError(f"{path}: the name must end in .onnx or .sql, to say what to write.")
    if kind == "onnx" and (dialect, table) != (None, None):
        raise InputError("--dialect and --table are for SQL. Leave them out, or write a .sql file.")
    check_outputs({EXPORTS[kind]: path})
    refuse_uncarried(predictor)
    if kind == "onnx":
        exported = _onnx(predictor, options.threads, run=check is not None)
    else:
        exported = _sql(predictor, dialect, table, run=check is not None)
    rows, largest = 0, None
    if exported.engine:
        rows, largest, noticed = _check_export(predictor, exported.engine, check, options)
        exported.findings += noticed
    with replace_whole(path, EXPORTS[kind]) as file:
        file.write(exported.file)
    result: ExportResult = {
        "format": kind,
        "bytes": len(exported.file),
        "inputs": exported.inputs,
        "checked_rows": rows,
        "largest_difference": largest,
        **reported([*exported.findings, *check_spellings(predictor), *check_contents(predictor)]),
    }
    raise_warnings(result)
    return result


def _onnx(predictor: Predictor, threads: int | None, *, run: bool) -> _Exported:
    import_extra("onnx", "export", "Writing ONNX")
    from metricfit._export.onnx_graph import OnnxGraph

    file, findings = write_model(predictor, graph := OnnxGraph(predictor)), []
    if renamed := {name: fed for name, fed in graph.names.items() if fed != name}:
        message = (
            f"Outputs have the names {listed(renamed)}, so those columns go in as {listed(renamed.values())}."
        )
        findings.append(Finding.warning("column-names", message, list(renamed)))
    inputs = {fed: "string" if graph.is_text[name] else "double" for name, fed in graph.names.items()}
    engine = onnx_runtime(file, graph.names, predictor.encoding, threads) if run else None
    return _Exported(file, inputs, findings, engine)


def _sql(predictor: Predictor, dialect: Any, table: Any, *, run: bool) -> _Exported:
    sqlglot = import_extra("sqlglot", "export", "Writing SQL")
    from metricfit._export.sql_graph import RUN, SqlGraph

    name = "duckdb" if dialect is None else str(dialect).lower().replace("postgresql", "postgres")
    dialects = [*RUN, *(known.value for known in sqlglot.Dialects if known.value)]
    check_choice("--dialect", name, dict.fromkeys(dialects))
    parts, most = ("data" if table is None else str(table)).split("."), 2 if name == "sqlite" else 3
    if not all(parts) or len(parts) > most:
        raise InputError(
            f"--table takes a name, or up to {most} parts with dots between, not {quote(table)}."
        )
    encoding, schema, findings = predictor.encoding, predictor.encoding.schema, []
    checked = file = write_model(predictor, SqlGraph(schema, name, parts))
    if name not in RUN:
        message = (
            f"Not run: SQLGlot wrote the query for {name}, where it has never been tried. --check runs the "
            "same query in DuckDB's dialect. Compare the scores of some rows with those of predict."
        )
        findings.append(Finding.warning("not-run", message))
        checked = write_model(predictor, SqlGraph(schema, "duckdb", parts)) if run else file
    numbers = encoding.plain_numbers if schema.sparse else schema.numbers
    inputs = dict.fromkeys(schema.features, "text") | dict.fromkeys(numbers, "number")
    engine = database(checked.decode(), name, parts, encoding) if run else None
    return _Exported(file, inputs | dict.fromkeys(schema.dates, "date"), findings, engine)


def write_model(predictor: Predictor, graph: Graph) -> bytes:
    """Write a model's whole path: its columns, its parts, their sum, the calibration and the threshold."""
    encoding, blend = predictor.encoding, predictor.blend
    inputs = GraphEncoder(encoding, graph, known_values(blend.value_tables, encoding))
    risk = sum((part.to_graph(inputs) for part in blend.parts), graph.zero())
    score, probability = risk, _probability(predictor.calibration, risk)
    if predictor.expected:
        amount = inputs.raw_numbers[encoding.slot(str(encoding.schema.roles.amount))]
        amount = amount.filled(predictor.expected.usual)
        score = probability * amount.above(0).pick(amount, 0)
    return graph.finish([score, probability, score.above(predictor.threshold)])


def _probability(calibration: Calibration, risk: Tensor) -> Tensor:
    knots, heights = calibration.knots, calibration.log_odds
    place = _compressed(risk, knots[0], knots[-1], knots[-1] - knots[0])
    low, high = np.append(-_HUGE, knots[1:-1]), np.append(knots[1:-1], _HUGE)
    log_odds = (place.clip(low, high) - knots[:-1]) @ (np.diff(heights) / np.diff(knots)) + heights[0]
    odds = _compressed(log_odds, -2 * PLAIN_LOG_ODDS, PLAIN_LOG_ODDS, 1.0).apply("Exp")
    return odds / (odds + 1)


def _compressed(cells: Tensor, low: float, high: float, width: float) -> Tensor:
    """The cells, growing past the two ends as the inverse hyperbolic sine, which not every engine has."""
    beyond = ((cells - (inside := cells.clip(low, high))) / width).clip(-_HUGE, _HUGE)
    size = (beyond.apply("Abs") + (beyond * beyond + 1).apply("Sqrt")).apply("Log")
    return inside + beyond.apply("Sign") * size * width
