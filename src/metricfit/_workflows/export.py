"""`export`: writing a model as ONNX or SQL, after running it on some rows if asked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metricfit._errors import InputError, check_choice, import_extra, listed, quote
from metricfit._execution.options import DataOptions
from metricfit._export import engines
from metricfit._export.limits import on_cells, on_contents, refuse_uncarried
from metricfit._export.path import write_model
from metricfit._files import PathLike, check_outputs, replace_whole
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._model.predictor import Predictor
from metricfit._results import ExportResult
from metricfit._workflows.export_check import check_export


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
        rows, largest, noticed = check_export(predictor, exported.engine, check, options, path)
        exported.findings += noticed
    with replace_whole(path) as file:
        file.write(exported.file)
    result: ExportResult = {
        "format": kind,
        "bytes": len(exported.file),
        "inputs": exported.inputs,
        "checked_rows": rows,
        "largest_difference": largest,
        **reported([*exported.findings, *on_cells(predictor), *on_contents(predictor)]),
    }
    raise_warnings(result)
    return result


def _onnx(predictor: Predictor, threads: int | None, *, run: bool) -> _Exported:
    import_extra("onnx", "export", "Writing ONNX")
    from metricfit._export.onnx_graph import OnnxGraph

    file, findings = write_model(predictor, graph := OnnxGraph(predictor)), []
    if renamed := {name: own for name, own in graph.names.items() if own != name}:
        message = (
            f"Outputs have the names {listed(renamed)}, so those columns go in as {listed(renamed.values())}."
        )
        findings.append(Finding.warning("column-names", message, list(renamed)))
    inputs = {own: "string" if graph.is_text[name] else "double" for name, own in graph.names.items()}
    return _Exported(
        file, inputs, findings, engines.onnx_runtime(file, graph.names, threads) if run else None
    )


def _sql(predictor: Predictor, dialect: Any, table: Any, *, run: bool) -> _Exported:
    sqlglot = import_extra("sqlglot", "export", "Writing SQL")
    from metricfit._export.sql_graph import SqlGraph
    from metricfit._export.sql_query import RUN

    name = "duckdb" if dialect is None else str(dialect).lower().replace("postgresql", "postgres")
    check_choice(
        "--dialect", name, dict.fromkeys([*RUN, *(own.value for own in sqlglot.Dialects if own.value)])
    )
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
    inputs = dict.fromkeys(schema.features, "text") | dict.fromkeys(encoding.own_numbers, "number")
    engine = engines.database(checked.decode(), name, parts, encoding) if run else None
    return _Exported(file, inputs | dict.fromkeys(schema.dates, "date"), findings, engine)
