"""What an export cannot carry: refused if the model needs it, and named if the rows might."""

from collections.abc import Iterator

import numpy as np

from metricfit._errors import InputError, listed
from metricfit._features.design import SPARSE, split_keys
from metricfit._findings import Finding
from metricfit._model.predictor import Predictor
from metricfit._model.scorers import LinearScorer, Scorer, TreeScorer
from metricfit._types import Array

_REMEDY = "Train again with --portable, which uses only what every export carries."


def refuse_uncarried(predictor: Predictor) -> None:
    encoding, schema = predictor.encoding, predictor.encoding.schema
    for part in predictor.blend.parts:
        if not isinstance(part, LinearScorer | TreeScorer):
            raise InputError(f"No export carries this part of the model: the {part.describe()}. {_REMEDY}")
    indices = np.concatenate([_sparse_columns(part) for part in predictor.blend.parts])
    if len(indices) and schema.sparse:
        raise InputError(
            "No export carries the sparse columns of this model, which are too many or too empty to be "
            "named inputs. Train on a table with the columns that matter."
        )
    if len(indices):
        names = map(encoding.source_name, np.unique(encoding.sparse_sources(indices)))
        raise InputError(f"No export carries hashed text, and the model hashes {listed(names)}. {_REMEDY}")
    if mixed := [
        name
        for at, (name, known) in enumerate(zip(schema.categories, encoding.vocabularies))
        if name in schema.undecided and any(known) and at not in encoding.muted.codes
    ]:
        raise InputError(
            f"No export carries a column that is read both as numbers and as words: {listed(mixed)}. Train "
            "again with --type to say which it holds, or with --portable."
        )


def _sparse_columns(part: Scorer) -> Array:
    """Those that can move a score."""
    if isinstance(part, TreeScorer):
        return split_keys(part.keys)[2]
    assert isinstance(part, LinearScorer)
    design = part.basis.design
    (kinds, _, levels), weights = split_keys(design.keys), part.coef[design.n_numbers : design.width]
    return levels[(kinds == SPARSE) & ((weights != 0) | bool(part.rows_held))]


def on_cells(predictor: Predictor) -> Iterator[Finding]:
    """Spellings that training had, and that an export does not read."""
    encoding, schema = predictor.encoding, predictor.encoding.schema
    rules = [(name, schema.plan.numbers[name]) for name in schema.numbers]
    if names := [
        n for n, rule in rules if rule.decimal == "," or rule.has_percent or rule.unit or rule.currency
    ]:
        message = (
            f"Training read {listed(names)} with a unit, a currency, a percent sign or a decimal comma. The "
            "export takes plain numbers, so convert them first, as `info` describes. SQL takes any other "
            "cell for missing."
        )
        yield Finding.warning("export-spelling", message, names)
    if names := [name for name in schema.dates if schema.plan.dates[name].order]:
        message = (
            f"Training read the dates of {listed(names)} with the day or the month first. The export does "
            "not, so convert them first: for SQL to dates or ISO 8601 text, and for ONNX to seconds."
        )
        yield Finding.warning("export-spelling", message, names)
    foreign = [not all(map(str.isascii, known)) for known in encoding.vocabularies]
    if names := [name for name, own in zip(schema.categories, foreign) if own]:
        message = (
            f"{listed(names)}: the export knows a value with letters beyond ASCII in small letters, in "
            "capitals and with capital initials. Any other spelling counts as a new value. --check finds "
            "those."
        )
        yield Finding.warning("export-spelling", message, names)


def on_contents(predictor: Predictor) -> Iterator[Finding]:
    if held := sum(part.rows_held for part in predictor.blend.parts):
        message = f"The export holds {held:,} encoded training rows. A model of --portable holds none."
        yield Finding.warning("holds-rows", message)
    counted = predictor.encoding.counted
    if names := [counted[j] for table in predictor.blend.value_tables for j in table.columns]:
        message = f"The export lists the values of {listed(names)}, with statistics of their labels."
        yield Finding.info("holds-statistics", message, list(dict.fromkeys(names)))
