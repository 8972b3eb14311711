"""What kind of feature a column is, judged by its first cells."""

import re
from collections.abc import Collection
from itertools import chain

import numpy as np
import pyarrow as pa

from metricfit._io import arrow
from metricfit._io.cells import dates, numbers, words
from metricfit._types import Array

WIDE = 1_000  # A category with more values than this in the first rows is hashed.
_ENOUGH = 20  # Fewer cells may all differ by chance.
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|key|nr|no)[\W_]*$|^id[\W_]"
    r"|^(?:index|idx|row|row.?num(?:ber)?|unnamed: 0|#)$)"
    r"|[a-z](?:Id|ID)$"
)
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?:date|datetime|timestamp|when|dob)(?![a-z])|ed_at$)|[a-z]Date$")


def kind_of(name: str, column: arrow.Column, missing: Collection[str]) -> str:
    """Number, date, category, text or wide; or id, blank or nested, which are no features."""
    if arrow.is_nested(column):
        return "nested"
    if column.null_count == len(column):
        return "blank"
    if arrow.is_date(column):
        return "date"
    if arrow.is_number(column):
        return _number_kind(name, column, arrow.floats(column))
    survey = numbers.survey(column, missing)
    if survey.numbers + survey.words == 0:
        return "blank"
    if survey.is_numeric and not pa.types.is_dictionary(column.type):
        style = numbers.Style(survey.decimal or ".", unit=survey.unit)
        return _number_kind(name, column, numbers.parse(column, style, missing).values)
    if not survey.is_numeric and dates.survey(column, missing).is_dates:
        return "date"
    return text_kind(column, missing)


def _number_kind(name: str, column: arrow.Column, values: Array) -> str:
    values = values[~np.isnan(values)]
    if not len(values):
        return "blank"
    if _DATE_NAME.search(name) and values.min() >= 20_000 and not np.isnan(dates.from_numbers(values)).any():
        return "date"
    if len(values) < _ENOUGH or not np.isfinite(values).all() or (values != np.round(values)).any():
        return "number"
    if values.min() >= 1e14 and not pa.types.is_floating(column.type):
        # Neighbouring codes this long fall on one float, so they are compared as they were written.
        cells = arrow.as_text(arrow.distinct(column)[1])
        return "id" if arrow.matches(cells, r"^ *\d+ *$").sum() >= 0.99 * len(values) else "number"
    steps = np.diff(np.sort(values))
    named = _ID_NAME.search(name) and np.mean(steps > 0) >= 0.99
    return "id" if named or np.mean(steps == 1) >= 0.9 else "number"


def text_kind(column: arrow.Column, missing: Collection[str]) -> str:
    codes, values = words.coded(column, missing)
    filled = int(np.count_nonzero(codes >= 0))
    share = len(values) / max(filled, 1)
    if len(values) < _ENOUGH:
        return "category"
    sample = values[:WIDE]
    length = sum(value.count(" ") + 1 for value in sample) / len(sample)
    tokens = list(chain.from_iterable(map(words.tokens, sample)))
    if not all(value.isascii() for value in sample):
        length = len(tokens) / len(sample)  # Some scripts have no spaces.
    prose = length >= 2 and (len(set(tokens)) < len(tokens) / 2 or length >= 5)
    if prose and (share > 0.5 or len(values) > WIDE or (length >= 4 and len(values) > 100)):
        return "text"
    if share >= 0.99:
        return "id"
    return "wide" if len(values) > WIDE else "category"
