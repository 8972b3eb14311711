"""What `info` tells of a model: its parts, what of the rows is inside, and its reading plan in words."""

from copy import deepcopy

from metricfit._errors import listed, quote
from metricfit._io.file_plan import ORDER_WORDS, UNIT_WORDS
from metricfit._io.schema import DateRule, NumberRule, Schema
from metricfit._model.file import ModelFile
from metricfit._results import ColumnReading, InfoResult

_LEFT_OUT = {
    "review": "It is filled only in reviewed rows.",
    "id": "Nearly every value differs, as with an ID.",
    "index": "It is a frame's stored index.",
    "blank": "It is blank.",
    "nested": "It holds lists or records.",
}
_ZONES = {"none": "Times have no zone.", "utc": "Times are in UTC.", "offsets": "Times are turned to UTC."}


def model_info(file: ModelFile) -> InfoResult:
    predictor, result = file.predictor, deepcopy(file.result)
    schema = predictor.encoding.schema
    kinds = ("numbers", "dates", "categories", "texts")
    return {
        "format_version": file.version,
        "written_by": f"metricfit {file.written_by}",
        "target": schema.roles.target,
        "positive_label": predictor.labels[1],
        "negative_label": predictor.labels[0],
        "threshold": predictor.threshold,
        "columns": {kind: list(names) for kind in kinds if (names := getattr(schema, kind))},
        "reading": _reading(schema, predictor.encoding.vocabularies),
        "parts": [part.describe() for part in predictor.blend.parts],
        "holds_training_rows": any(part.rows_held for part in predictor.blend.parts),
        "holds_statistics": [
            {
                "columns": [predictor.encoding.counted[j] for j in table.columns],
                "values": len(table.statistics),
            }
            for table in predictor.blend.value_tables
        ],
        "ranks_by_amount": schema.roles.amount if predictor.expected else None,
        "monotone": result["monotone"],
        "adjusted": result["adjusted"],
        "summary": result,
        "findings": result["findings"],
        "notes": result["notes"],
    }


def _reading(schema: Schema, vocabularies: list[dict[str, int]]) -> list[ColumnReading]:
    """An entry for each column of the training table, in its order."""
    plan, roles = schema.plan, {name: role for role, name in schema.roles.columns.items()}
    sizes = {name: len(known) - ("" in known) for name, known in zip(schema.categories, vocabularies)}
    kinds = dict.fromkeys(schema.numbers, "number") | dict.fromkeys(schema.dates, "date")
    kinds |= dict.fromkeys(schema.texts, "text") | dict.fromkeys(schema.categories + schema.wide, "category")
    kinds |= dict.fromkeys(schema.undecided, "number or category") | roles
    wide, entries = set(schema.wide), []
    for name in dict.fromkeys([*plan.order, *schema.needed]):
        kind = kinds.get(name, "left out")
        sentences = _on_number(plan.numbers[name]) if name in plan.numbers else []
        sentences += _on_date(plan.dates[name]) if name in plan.dates else []
        if name in sizes:
            how = (
                "Spellings of one number are one value."
                if name in plan.loose
                else "Each is as it was written."
            )
            sentences += [f"{sizes[name]:,} value{'s' * (sizes[name] != 1)}.", how]
        elif kind in ("category", "text"):
            sentences.append("Each value is hashed whole." if name in wide else "Its words are hashed.")
        elif kind == "left out":
            named = "--ignore names it." if name in schema.roles.ignore else ""
            sentences.append(_LEFT_OUT.get(plan.left_out.get(name, ""), named))
        if name in kinds and name not in roles and (words := plan.missing_words(name)):
            sentences.append(f"Missing: {listed(words)}.")
        entries.append(ColumnReading(column=name, kind=kind, rule=" ".join(sentences)))
    return entries


def _on_number(rule: NumberRule) -> list[str]:
    sentences = {
        "The decimal sign is a comma.": rule.decimal == ",",
        "The decimal sign is a point.": rule.decimal == ".",
        f"5% is {5 / rule.percent:g}.": rule.has_percent,
        f"The unit is {quote(rule.unit)}.": rule.unit,
        f"The currency is {quote(rule.currency)}.": rule.currency,
        "Yes and no are 1 and 0.": rule.flag,
    }
    return [sentence for sentence, holds in sentences.items() if holds]


def _on_date(rule: DateRule) -> list[str]:
    sentences = [f"{ORDER_WORDS[rule.order].capitalize()}."] if rule.order else []
    sentences += [_ZONES[rule.zone]] if rule.zone else []
    sentences += [f"Numbers are {UNIT_WORDS[rule.unit]}."] if rule.unit else []
    return [*sentences, f"Years of two digits are {rule.first_year} to {rule.first_year + 99}."]
