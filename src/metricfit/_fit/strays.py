"""Keeping a remark that somebody typed among a column's categories out of the model."""

from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE
from metricfit._features.target_encoding import ValueTable
from metricfit._io import arrow
from metricfit._io.people import holds_contact
from metricfit._model.predictor import Blend

_FEW_ROWS = 10  # A contact in more rows is a category, such as a shop's own address.
_RARE = 0.01  # Where more of the rows have a phrase of their own, the phrases are the column's codes.
_SENTENCE = 5  # Words.


def without_strays(encoding: Encoding, blend: Blend, sample: LabelledRows) -> tuple[Encoding, Blend]:
    """Put a stand-in for each stray value, which is then scored as a new one. No other score moves."""
    encoding, stand_ins = encoding.copy(), {}
    for at, (name, vocabulary) in enumerate(encoding.categories.items()):
        strays = [] if name in encoding.schema.roles.remember else _strays(vocabulary, sample, at)
        if strays and encoding.category_columns:
            stand_ins[name] = {value: f"(withheld {vocabulary[value]})" for value in strays}
            encoding.category_columns.rename(name, stand_ins[name])

    def renamed(table: ValueTable) -> ValueTable:
        cells = [
            arrow.strings([stand_ins[name].get(value, value) for value in values])
            if name in stand_ins
            else old
            for old, (name, values) in zip(table.cells, table.listed(encoding))
        ]
        return replace(table, cells=cells)

    parts: list[Any] = blend.parts
    if stand_ins:
        parts = [
            replace(part, tables=list(map(renamed, part.tables))) if part.tables else part for part in parts
        ]
    return encoding, Blend(parts)


def _strays(vocabulary: dict[str, int], sample: LabelledRows, column: int) -> list[str]:
    """The contacts that few rows hold, and the phrases that only one does."""
    codes, size = sample.rows.codes[:, column], FIRST_CODE + len(vocabulary)
    counts, masses = np.bincount(codes, minlength=size), np.bincount(codes, sample.weight, size)
    phrases = [value for value, code in vocabulary.items() if counts[code] <= 1 and " " in value]
    if masses[[vocabulary[value] for value in phrases]].sum() >= _RARE * masses.sum():
        phrases = [value for value in phrases if len(value.split()) >= _SENTENCE]
    return phrases + [
        value for value, code in vocabulary.items() if counts[code] < _FEW_ROWS and holds_contact(value)
    ]
