"""`export`: refusing what no export carries, writing the file, and checking it before it is saved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from metricfit._errors import InputError, check_choice, import_extra, listed, quote
from metricfit._execution.dataset import DataOptions
from metricfit._export.check import compare_on_given_rows, compare_on_made_up_rows
from metricfit._export.engines import Engine, database, onnx_runtime
from metricfit._features.graph import OUTPUTS, Graph, Tensor, joined
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.target_encoding import known_values
from metricfit._files import EXPORTS, PathLike, check_outputs, replace_whole
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._io.schema import Schema
from metricfit._io.words import free_name, lower_ascii
from metricfit._learners.cards.scorer import card_of
from metricfit._model.classes import ClassPredictor
from metricfit._model.predictor import Predictor
from metricfit._results import ExportResult
from metricfit.metrics._calibration import PLAIN_LOG_ODDS, Calibration

_HUGE = 1e100


@dataclass
class _Exported:
    file: bytes
    inputs: dict[str, str]
    findings: list[Finding]
    engine: Engine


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
    exported = _onnx(predictor, options.threads) if kind == "onnx" else _sql(predictor, dialect, table)
    if check is None:
        rows, largest, noticed = 0, 0.0, list(check_spellings(predictor))
    else:
        rows, largest, noticed = compare_on_given_rows(predictor, exported.engine, check, options)
    made_up, on_made_up = compare_on_made_up_rows(predictor, exported.engine)
    with replace_whole(path, EXPORTS[kind]) as file:
        file.write(exported.file)
    result: ExportResult = {
        "format": kind,
        "bytes": len(exported.file),
        "inputs": exported.inputs,
        "made_up_rows": made_up,
        "checked_rows": rows,
        "largest_difference": max(largest, on_made_up),
        **reported([*exported.findings, *noticed, *check_contents(predictor)]),
    }
    raise_warnings(result)
    return result


def refuse_uncarried(predictor: Predictor) -> None:
    """Refuse a model whose columns no export carries. A part that none carries refuses in its `to_graph`."""
    encoding = predictor.encoding
    indices = np.concatenate([part.sparse_columns() for part in predictor.blend.parts])
    if len(indices) and encoding.schema.sparse:
        raise InputError(
            "No export carries the sparse columns of this model, which are too many or too empty to be "
            "named inputs. Train on a table with the columns that matter."
        )
    if len(indices):
        names = map(encoding.source_name, np.unique(encoding.sparse_sources(indices)))
        raise InputError(
            f"No export carries hashed text, and the model hashes {listed(names)}. Train again with "
            "--portable, which leaves text out. To keep a column of short labels, add --type COLUMN=category."
        )


def check_spellings(predictor: Predictor) -> Iterator[Finding]:
    """Name the columns of words whose spellings the model does not hold, so that only rows can test them."""
    encoding, columns = predictor.encoding, predictor.encoding.category_columns
    counted = known_values(predictor.blend.value_tables, encoding)
    worded = [*encoding.categories, *(name for name in encoding.schema.wide if name in counted)]
    if names := [name for name in worded if not columns or name not in columns.spellings]:
        message = (
            f"The model does not hold the spellings of {listed(names)}: it is from an older release, or they "
            "were too many. The export may take an unusual one for a new value. Add --check with your rows."
        )
        yield Finding.warning("unknown-spellings", message, names)


def check_contents(predictor: Predictor) -> Iterator[Finding]:
    """What the export reveals of the training rows."""
    if held := sum(part.rows_held for part in predictor.blend.parts):
        message = f"The export holds {held:,} encoded training rows, so it is personal data."
        yield Finding.warning("holds-rows", message)
    if people := predictor.encoding.schema.roles.remember:
        message = f"The export may list the values of {listed(people)}, so it is personal data."
        yield Finding.info("personal-data", message, people)
    if names := [
        predictor.encoding.counted[j] for table in predictor.blend.value_tables for j in table.columns
    ]:
        message = f"The export lists the values of {listed(names)}, with statistics of their labels."
        yield Finding.info("holds-statistics", message, names)


def _outputs(predictor: Predictor) -> Sequence[str]:
    return [*chain(*predictor.outputs())] if isinstance(predictor, ClassPredictor) else OUTPUTS


def _onnx(predictor: Predictor, threads: int | None) -> _Exported:
    import_extra("onnx", "export", "Writing ONNX")
    from metricfit._export.onnx_graph import OnnxGraph

    file, findings = write_model(predictor, graph := OnnxGraph(predictor, _outputs(predictor))), []
    if renamed := {name: fed for name, fed in graph.names.items() if fed != name}:
        message = (
            f"Outputs have the names {listed(renamed)}, so those columns go in as {listed(renamed.values())}."
        )
        findings.append(Finding.warning("column-names", message, list(renamed)))
    inputs = {fed: "string" if graph.is_text[name] else "double" for name, fed in graph.names.items()}
    return _Exported(file, inputs, findings, onnx_runtime(file, graph.names, predictor.encoding, threads))


def _sql(predictor: Predictor, dialect: Any, table: Any) -> _Exported:
    sqlglot = import_extra("sqlglot", "export", "Writing SQL")
    from metricfit._export.sql_cells import RUN

    name = "duckdb" if dialect is None else str(dialect).lower().replace("postgresql", "postgres")
    dialects = [*RUN, *(known.value for known in sqlglot.Dialects if known.value)]
    check_choice("--dialect", name, dict.fromkeys(dialects))
    parts, most = ("data" if table is None else str(table)).split("."), 2 if name == "sqlite" else 3
    if not all(parts) or len(parts) > most:
        raise InputError(
            f"--table takes a name, or up to {most} parts with dots between, not {quote(table)}."
        )
    encoding, schema, findings = predictor.encoding, predictor.encoding.schema, []
    if (renamed := _names_alike(schema)) and name != "postgres":
        raise InputError(
            f"The names {listed(renamed)} differ only in letter case, so {name} may read one column for "
            "another. Rename one and train again, or export to ONNX or for postgres."
        )
    checked = file = _query(predictor, name, {}, parts)
    if name not in ("duckdb", "sqlite"):  # Only these two run without a server.
        checked = _query(predictor, "duckdb", renamed, parts)
    if name not in RUN:
        message = (
            f"Not run: SQLGlot wrote the query for {name}, where it has never been tried. It was checked "
            "in DuckDB's dialect. Compare the scores of some rows with those of predict."
        )
        findings.append(Finding.warning("not-run", message))
    numbers = encoding.plain_numbers if schema.sparse else schema.numbers
    inputs = dict.fromkeys(schema.features, "text") | dict.fromkeys(numbers, "number")
    inputs |= dict.fromkeys(schema.dates, "date") | dict.fromkeys(schema.undecided, "number or text")
    if (card := card_of(predictor.blend.parts)) and not predictor.expected:
        inputs = {column: inputs[column] for item in card.items for column in item.columns(encoding)}
    engine = database(checked.decode(), name, parts, encoding, renamed, len(_outputs(predictor)))
    return _Exported(file, inputs, findings, engine)


def _query(predictor: Predictor, dialect: str, renamed: dict[str, str], table: list[str]) -> bytes:
    from metricfit._export.sql_card import CardQuery
    from metricfit._export.sql_cells import SqlCells
    from metricfit._export.sql_graph import SqlGraph

    cells = SqlCells(predictor.encoding, dialect, renamed)
    if (card := card_of(predictor.blend.parts)) and not predictor.expected:
        return CardQuery(predictor, card, cells, table).text().encode()
    return write_model(predictor, SqlGraph(cells, table))


def _names_alike(schema: Schema) -> dict[str, str]:
    """A free name for each column whose name only its case tells from one that the query reads."""
    read = [*schema.features, *filter(None, [schema.roles.id])]
    groups: dict[str, list[str]] = {lower_ascii(name): [] for name in read}
    for name in dict.fromkeys([*schema.plan.order, *read]):
        groups.get(lower_ascii(name), []).append(name)
    alike = [name for same in groups.values() if len(same) > 1 for name in same]
    return {name: free_name(f"column {at}", groups, "_") for at, name in enumerate(alike)}


def write_model(predictor: Predictor, graph: Graph) -> bytes:
    """Write a model's whole path: its columns, its parts, their sum, the calibration and the threshold."""
    encoding, blend = predictor.encoding, predictor.blend
    inputs = GraphEncoder(encoding, graph, known_values(blend.value_tables, encoding))
    if isinstance(predictor, ClassPredictor):
        return _write_classes(predictor, inputs)
    risk = _risk(predictor, inputs)
    score, probability = risk, _probability(predictor.calibration, risk)
    if predictor.expected:
        amount = inputs.raw_numbers[encoding.slot(str(encoding.schema.roles.amount))]
        amount = amount.filled(predictor.expected.usual)
        score = probability * amount.above(0).pick(amount, 0)
    return graph.finish(
        {"score": score, "probability": probability}, {"flagged": score.above(predictor.threshold)}
    )


def _write_classes(predictor: ClassPredictor, inputs: GraphEncoder) -> bytes:
    decision, count, (predictions, names) = predictor.decision, len(predictor.members), predictor.outputs()
    chances = joined(
        [_probability(member.calibration, _risk(member, inputs)) for member in predictor.members]
    )
    if softmax := predictor.softmax:
        masses = (chances.apply("Log") * softmax.power + softmax.bias).apply("Exp")
        chances = masses / (masses @ np.ones(count))
    margins = chances @ decision.gains + decision.shift
    numbers = {name: chances[at] for at, name in enumerate(names)}
    if not decision.exclusive:
        return inputs.graph.finish(
            numbers, {name: margins[at].above(0) for at, name in enumerate(predictions)}
        )
    best, place = margins[0], inputs.graph.zero()
    for at in range(1, count):
        better = margins[at].above(best)
        best, place = better.pick(margins[at], best), better.pick(at, place)
    return inputs.graph.finish(numbers, {predictions[0]: place}, predictor.labels)


def _risk(predictor: Predictor, inputs: GraphEncoder) -> Tensor:
    return sum((part.to_graph(inputs) for part in predictor.blend.parts), inputs.graph.zero())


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
