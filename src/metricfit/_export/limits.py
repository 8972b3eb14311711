"""What an export cannot carry: refused if the model needs it, and named if the rows might."""

from collections.abc import Iterator

import numpy as np

from metricfit._errors import InputError, listed
from metricfit._features.categories import WHOLE
from metricfit._features.target_encoding import known_values
from metricfit._findings import Finding
from metricfit._io.schema import NumberRule, Schema
from metricfit._learners.scorer import PORTABLE_ADVICE
from metricfit._model.predictor import Predictor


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
    counted = known_values(predictor.blend.value_tables, encoding)
    known = [*encoding.categories.items(), *counted.items()]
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
    counted = predictor.encoding.counted
    if names := [counted[j] for table in predictor.blend.value_tables for j in table.columns]:
        message = f"The export lists the values of {listed(names)}, with statistics of their labels."
        yield Finding.info("holds-statistics", message, list(dict.fromkeys(names)))
