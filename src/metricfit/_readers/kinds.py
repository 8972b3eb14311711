"""What kind of feature a column is, judged by its first cells."""

import re
from collections.abc import Collection
from itertools import chain

import numpy as np
import pyarrow as pa

from metricfit._readers import arrow, dates, numbers, words
from metricfit._types import Array

WIDE = 1_000  # A category with more values than this in the first rows is hashed.
_ENOUGH = 20  # Fewer cells may all differ by chance.
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|key|nr|no)[\W_]*$|^id[\W_]"
    r"|^(?:index|idx|row|row.?num(?:ber)?|unnamed: 0|#)$)"
    r"|[a-z](?:Id|ID)$"
)


def kind_of(name: str, column: arrow.Column, missing: Collection[str]) -> str:
    """Number, date, category, text or wide; or id, blank or nested, which are no features."""
    if arrow.is_nested(column):
        return "nested"
    if column.null_count == len(column):
        return "blank"
    if arrow.is_date(column):
        return "date"
    if arrow.is_number(column):
        return _number_kind(name, arrow.floats(column))
    survey = numbers.survey(column, missing)
    if survey.numbers + survey.words == 0:
        return "blank"
    if survey.is_numeric and not pa.types.is_dictionary(column.type):
        style = numbers.Style(survey.decimal or ".", unit=survey.unit)
        return _number_kind(name, numbers.parse(column, style, missing).values)
    if not survey.is_numeric and dates.survey(column, missing).is_dates:
        return "date"
    return text_kind(column, missing)


def _number_kind(name: str, values: Array) -> str:
    values = values[~np.isnan(values)]
    if not len(values):
        return "blank"
    if len(values) < _ENOUGH or not np.isfinite(values).all() or (values != np.round(values)).any():
        return "number"
    ordered = np.sort(values)
    # Above 2**53 neighbouring codes fall on one float, so there length alone marks a code.
    long = ordered[0] >= 1e14 and ordered[-1] < 1e20 and np.ptp(np.floor(np.log10(ordered[[0, -1]]))) <= 1
    if long and _ID_NAME.search(name):
        return "id"
    running = np.mean(np.diff(ordered) == 1) >= 0.9
    all_differ = np.mean(np.diff(ordered) > 0) >= 0.99
    return "id" if running or (all_differ and _ID_NAME.search(name)) else "number"


def text_kind(column: arrow.Column, missing: Collection[str]) -> str:
    codes, values = words.coded(column, missing)
    filled = np.count_nonzero(codes >= 0)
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
