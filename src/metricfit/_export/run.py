"""`export`: writing a model as ONNX or SQL, after running it on some rows if asked."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from metricfit._errors import InputError, check_choice, import_extra, listed, quote
from metricfit._execution.dataset import DataOptions, check_options, open_dataset, scan_each
from metricfit._execution.scan import Relay
from metricfit._export import engines
from metricfit._export.limits import check_contents, check_spellings, refuse_uncarried
from metricfit._features.encoding import GraphEncoder
from metricfit._features.graph import Graph, Tensor
from metricfit._features.target_encoding import known_values
from metricfit._files import PathLike, check_outputs, replace_whole
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._io.part import no_rows
from metricfit._io.schema import Batch
from metricfit._model.predictor import Predictor
from metricfit._results import ExportResult
from metricfit.metrics._calibration import PLAIN_LOG_ODDS, Calibration

_TOLERANCE = 1e-5  # Of a probability, and of the scores' standard deviation.
_MOST_SHOWN = 10
_HUGE = 1e100


class _Unlabelled(Relay):
    labelled = False


def _compare(
    predictor: Predictor, engine: engines.Engine, batches: Iterable[Batch], source: str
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
        same_decision = flagged == (ours > predictor.threshold)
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
        total = "1 row" if rows == 1 else f"{rows:,} rows"
        raise InputError(
            f"{source}: the export scores {differing:,} of the {total} otherwise "
            f"than the model, so it was not written. {'; '.join(shown).capitalize()}. {hints}"
        )
    return rows, largest


def _check_export(
    predictor: Predictor, engine: engines.Engine, data: Any, options: DataOptions, output: PathLike
) -> tuple[int, float, list[Finding]]:
    """Run an export on rows. Return their count, the largest difference of scores, and any findings."""
    schema = replace(predictor.schema_with(options.roles, ids=False), quoted=True)
    reading = _Unlabelled(schema)
    with open_dataset(data, options) as dataset:
        check_outputs([output], dataset.table.files)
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
    engine: engines.Engine | None


def export_model(
    predictor: Predictor, path: PathLike, dialect: Any, table: Any, check: Any, options: DataOptions
) -> ExportResult:
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in ("onnx", "sql"):
        raise InputError(f"{path}: the name must end in .onnx or .sql, to say what to write.")
    if kind == "onnx" and (dialect, table) != (None, None):
        raise InputError("--dialect and --table are for SQL. Leave them out, or write a .sql file.")
    check_outputs([path], [])
    refuse_uncarried(predictor)
    if kind == "onnx":
        exported = _onnx(predictor, options.threads, run=check is not None)
    else:
        exported = _sql(predictor, dialect, table, run=check is not None)
    rows, largest = 0, None
    if exported.engine:
        rows, largest, noticed = _check_export(predictor, exported.engine, check, options, path)
        exported.findings += noticed
    with replace_whole(path) as file:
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
    engine = engines.onnx_runtime(file, graph.names, predictor.encoding, threads) if run else None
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
    engine = engines.database(checked.decode(), name, parts, encoding) if run else None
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
