"""What kind of feature a column is, judged by its first cells."""

import re
from collections.abc import Collection
from itertools import chain

import numpy as np
import pyarrow as pa

from metricfit._io import arrow
from metricfit._io.cells import date_numbers, dates, numbers, words
from metricfit._io.plan import NumberRule
from metricfit._types import Array

WIDE = 1_000  # A category with more values than this in the first rows is hashed.
_ENOUGH = 20  # Fewer cells may all differ by chance.
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|key|nr|no)[\W_]*$|^id[\W_]|^(?:index|idx|row|row.?num(?:ber)?|#)$)"
    r"|[a-z](?:Id|ID)$"
)
# What pandas, Arrow, Dask and R call an index that has no name of its own.
INDEX_NAME = re.compile(r"Unnamed: 0(?:\.\d+)*|__index_level_\d+__|__null_dask_index__|\.\.\.1")
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?:(?<!to[\W_])date|datetime|timestamp|when|dob)(?![a-z]))|[a-z](?<!To)Date$"
)
_TIME_NAME = re.compile(r"(?i)ed_at$")  # "valued_at" is no date, so only Unix times count under this name.
# Seconds from 1900 to 2100, and from 1995 to 2040.
_CENTURIES, RECENT_SECONDS = (-2.21e9, 4.1e9), (7.9e8, 2.2e9)


def kind_of(name: str, column: arrow.Column, declared: Collection[str]) -> str:
    """Number, date, category, text or wide; or id, blank or nested, which are no features."""
    if arrow.is_nested(column):
        return "nested"
    if column.null_count == len(column):
        return "blank"
    if arrow.is_date(column):
        return "date"
    if arrow.is_number(column):
        return _number_kind(name, column, arrow.floats(column), declared)
    survey = numbers.survey(column, declared)
    if survey.numbers + survey.words == 0:
        return "blank"
    if survey.is_numeric and not pa.types.is_dictionary(column.type) and not _has_codes(column, survey):
        rule = NumberRule(survey.decimal or ".", unit=survey.unit)
        return _number_kind(name, column, numbers.parse(column, rule, declared).values, declared)
    if not survey.is_numeric and dates.survey(column, declared).is_dates:
        return "date"
    return text_kind(column, declared)


def _has_codes(column: arrow.Column, survey: numbers.NumberSurvey) -> bool:
    """Whether whole numbers are padded with zeros, or stand beside codes that have letters or masks."""
    text = arrow.as_text(column)
    if survey.words and 2 * arrow.matches(text, r"^ *\d+ *$").sum() >= survey.numbers:
        lettered = r"(?i)^ *(?:[a-z]{1,3}-?\d+(?:\.\d+)?[a-z]?|\d+[ac-jln-z]|[\dx*]*(?:xx|\*\*)[\dx*]*) *$"
        if arrow.matches(arrow.distinct(text)[1], lettered).sum() >= 3:
            return True
    if not (padded := arrow.matches(text, r"^ *0\d+ *$")).any():
        return False
    width = len(text[int(padded.argmax())].as_py().strip())
    alike = arrow.matches(text, rf"^ *\d{{{min(width, 999)}}} *$").sum() >= survey.numbers
    return bool(alike or padded.sum() >= max(2, survey.numbers / 100))


def _number_kind(name: str, column: arrow.Column, values: Array, declared: Collection[str]) -> str:
    values = values[~np.isnan(values) & ~numbers.is_declared(values, declared)]
    if not len(values):
        return "blank"
    if _is_named_date(name, values):
        return "date"
    if len(values) < _ENOUGH or not np.isfinite(values).all() or (values != np.round(values)).any():
        return "number"
    named = bool(_ID_NAME.search(name))
    if not named and _are_unix_times(values):
        return "number"
    if np.abs(values).min() >= 1e14 and not pa.types.is_floating(column.type):
        # Neighbouring codes this long fall on one float, so they are compared as they were written.
        is_code = arrow.matches(arrow.as_text(column), r"^ *-?\d+ *$").sum() >= len(values)
        return text_kind(column, declared) if is_code else "number"
    return "id" if _name_rows(values, named) else "number"


def _is_named_date(name: str, values: Array) -> bool:
    """Whether the name says "date", and every number is one."""
    if not (_DATE_NAME.search(name) or _TIME_NAME.search(name)):
        return False
    unit, seconds = (
        date_numbers.counted_in(values),
        date_numbers.from_numbers(values, date_numbers.unit_of(values)),
    )
    if unit == "days" and not (_DATE_NAME.search(name) and 10_000 <= values.min() <= values.max() < 55_000):
        return False
    return bool(((seconds >= _CENTURIES[0]) & (seconds <= _CENTURIES[1])).all())


def _are_unix_times(values: Array) -> bool:
    ends = date_numbers.from_numbers(np.array([values.min(), values.max()]))
    recent = RECENT_SECONDS[0] <= ends[0] <= ends[1] - 3600 <= RECENT_SECONDS[1]
    return bool(values.min() >= RECENT_SECONDS[0] and recent and np.mean(np.diff(values) == 1) < 0.9)


def _all_differ(share: float, cells: int) -> bool:
    """Among many cells, a few repeats tell of a million customers, and not of an ID with some duplicates."""
    return share >= (0.99 if cells < 10_000 else 0.998)


def _name_rows(values: Array, named: bool) -> bool:
    """Whether whole numbers name the rows: they run on, or they never repeat where a quantity would."""
    steps = np.diff(np.sort(values))
    if np.mean(steps == 1) >= 0.9 or (named and _all_differ(float(np.mean(steps > 0)), len(values))):
        return True
    # However a quantity is spread over this range, at least so many pairs of its values are expected equal.
    expected = len(values) ** 2 / (2 * (steps.sum() + 1))
    return bool(expected > 7 and np.count_nonzero(steps == 0) <= min(expected / 20, len(values) / 100))


def is_counter(column: arrow.Column) -> bool:
    """Whether a file's column counts its rows from 0 or 1, as it may do afresh in each file."""
    values = numbers.plain_values(column) if len(column) > 400 and not arrow.is_nested(column) else None
    return values is not None and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def text_kind(column: arrow.Column, declared: Collection[str]) -> str:
    codes, values = words.coded(column, declared, apart=())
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
    if _all_differ(share, filled):
        return "id"
    return "wide" if len(values) > WIDE else "category"
