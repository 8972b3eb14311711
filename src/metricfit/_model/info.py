"""What `info` tells of a model: its parts, what of the rows is inside, and its reading plan in words."""

from copy import deepcopy

from metricfit._errors import listed
from metricfit._features.columns import describe_date, describe_number
from metricfit._features.encoding import Encoding
from metricfit._model.file import ModelFile
from metricfit._results import ColumnReading, InfoResult

_GROUPS = ("numbers", "dates", "categories", "texts")
_LEFT_OUT = {
    "review": "It is filled only in reviewed rows.",
    "id": "Nearly every value differs, as with an ID.",
    "index": "It is a frame's stored index.",
    "blank": "It is blank.",
    "nested": "It holds lists or records.",
}


def model_info(file: ModelFile) -> InfoResult:
    predictor, result = file.predictor, deepcopy(file.result)
    encoding, schema = predictor.encoding, predictor.encoding.schema
    kinds = sorted(encoding.kinds.values(), key=lambda kind: _GROUPS.index(kind.group))
    return {
        "format_version": file.version,
        "written_by": f"metricfit {file.written_by}",
        "target": schema.roles.target,
        "positive_label": predictor.labels[1],
        "negative_label": predictor.labels[0],
        "threshold": predictor.threshold,
        "columns": {kind.key: list(kind.names) for kind in kinds if not schema.sparse},
        "reading": [_reading(encoding, name) for name in dict.fromkeys([*schema.plan.order, *schema.needed])],
        "parts": [part.describe() for part in predictor.blend.parts],
        "holds_training_rows": any(part.rows_held for part in predictor.blend.parts),
        "holds_statistics": [
            {"columns": [encoding.counted[j] for j in table.columns], "values": len(table.statistics)}
            for table in predictor.blend.value_tables
        ],
        "ranks_by_amount": schema.roles.amount if predictor.expected else None,
        "monotone": result["monotone"],
        "adjusted": result["adjusted"],
        "summary": result,
        "findings": result["findings"],
        "notes": result["notes"],
    }


def _reading(encoding: Encoding, name: str) -> ColumnReading:
    """What a column of the training table is, and how it is read."""
    schema, plan = encoding.schema, encoding.schema.plan
    role = {column: role for role, column in schema.roles.columns.items()}.get(name)
    if kinds := [kind for kind in encoding.kinds.values() if name in kind.places]:
        noun = "category" if name in schema.wide else " or ".join(kind.noun for kind in kinds)
        sentences = [sentence for kind in kinds for sentence in kind.describe(name)]
        if not role and (words := plan.missing_words(name)):
            sentences.append(f"Missing: {listed(words)}.")
    else:
        noun = "left out"
        sentences = describe_number(plan.numbers[name]) if name in plan.numbers else []
        sentences += describe_date(plan.dates[name]) if name in plan.dates else []
        if not role:
            named = "--ignore names it." if name in schema.roles.ignore else ""
            sentences.append(_LEFT_OUT.get(plan.left_out.get(name, ""), named))
    return ColumnReading(column=name, kind=role or noun, rule=" ".join(sentences))
