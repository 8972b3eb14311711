"""Settling each column's kind and its reading rule from the first rows, and saying what was assumed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import chain

import numpy as np
import pyarrow as pa

from metricfit._errors import listed, quote
from metricfit._findings import Finding, cited
from metricfit._io import arrow, date_text, dates, file_plan, numbers, styles, words
from metricfit._io.options import ReadOptions
from metricfit._io.part import Prefix
from metricfit._io.schema import DateRule, NumberRule
from metricfit._types import Array

Declared = Mapping[str, Collection[str]]  # Each column's words for missing.

BIRTH_NAME = re.compile("birth|born|dob", re.IGNORECASE)

_PLAIN_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:[-+]?inf(?:inity)?)"
_PLAIN_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?|-?\d+(?:\.\d+)?"


def number_rules(
    prefix: Prefix, names: Sequence[str], declared: Declared, flag: str | None
) -> tuple[dict[str, NumberRule], list[Finding]]:
    surveys = {name: numbers.survey(prefix.columns[name], declared[name]) for name in names}
    doubtful = [name for name, survey in surveys.items() if _is_ambiguous(survey, prefix)]
    agreed = styles.shared(survey.decimal for survey in surveys.values())
    if not any(survey.decimal for survey in surveys.values()):
        agreed = styles.shared(surveys[name].likely_decimal for name in doubtful)
    rules, remarks = {}, defaultdict[str, list[str]](list)
    for name, survey in surveys.items():
        is_money = survey.currency or (survey.unit and not numbers.is_unit(survey.unit))
        of_money = survey.likely_decimal if is_money else None  # "Rp 15.000" may stand beside "0.25".
        column, sign = prefix.columns[name], flag or survey.decimal or of_money or agreed
        if sign is None and name in doubtful:
            sign = survey.likely_decimal or _later_decimal(prefix, name, declared[name])
        elif sign is None and survey.two_ways:
            sign = "."
        rule = rules[name] = _number_rule(column, survey, sign if _has_text(column) else None, declared[name])
        unproved = survey.two_ways and not (flag or survey.decimal)
        for start, holds in (
            (f"The decimal sign was taken to be {quote(sign)} (--decimal) in", unproved and rule.grouped),
            (f"5% is read as {5 / rule.percent:g} in", rule.has_percent),
            (f"The unit {quote(rule.unit)} was dropped in", rule.unit),
            ("A bound, such as <5 or 5+, is read as its number in", survey.bounds),
        ):
            remarks[start] += [name] if holds else []
    return rules, _findings(remarks)


def _findings(remarks: Mapping[str, list[str]]) -> list[Finding]:
    """One finding for each start of a sentence, which the names of its columns complete."""
    return [Finding.info("dialect", f"{start} {listed(at, 5)}.", at) for start, at in remarks.items() if at]


def _has_text(column: arrow.Column) -> bool:
    return not arrow.is_number(column) and bool(arrow.matches(arrow.without_numbers(column)[0], r"\d").any())


def _is_ambiguous(survey: numbers.NumberSurvey, prefix: Prefix) -> bool:
    """Whether a cell may have either decimal sign. 1.234 may only between semicolons."""
    return any("," in cell or ";" in prefix.separators for cell in survey.two_ways)


def _later_decimal(prefix: Prefix, name: str, declared: Collection[str]) -> str | None:
    """The decimal sign of a column whose first rows give no hint. Without one, reading them is refused."""
    later = (numbers.survey(column, declared).decimal for column in prefix.later(name))
    return next(filter(None, later), "." if prefix.first.source.format in ("jsonl", "excel") else None)


def _is_plain(column: arrow.Column, values: Array, pattern: str) -> bool:
    """Whether every cell that has a value is typed as one, or written to the pattern."""
    if arrow.is_number(column) or arrow.is_date(column):
        return True
    if pa.types.is_temporal(column.type):
        return False
    return bool(arrow.matches(arrow.as_text(column), rf"^ *(?:{pattern}) *$")[~np.isnan(values)].all())


def _number_rule(
    column: arrow.Column, survey: numbers.NumberSurvey, sign: str | None, declared: Collection[str]
) -> NumberRule:
    grouped = any(sign not in cell for cell in survey.two_ways) if sign else False
    has_percent = survey.percent > 0
    rule = NumberRule(sign, grouped, has_percent=has_percent, unit=survey.unit, currency=survey.currency)
    values = numbers.parse(column, rule, declared).values
    values = np.where(numbers.is_declared(values, declared), np.nan, values)
    if survey.percent:
        # 5% is 0.05, unless the column's other cells have such numbers as 5.
        marked = arrow.matches(arrow.as_text(column), "[%％]")
        signed, bare = numbers.typical(values[marked]), numbers.typical(values[~marked])
        if signed and bare and bare > 10 * signed:
            rule, values = replace(rule, percent=1.0), np.where(marked, 100 * values, values)
    size = numbers.typical(values)
    if not survey.percent and size and size > 1:
        rule = replace(rule, percent=1.0)
    known = values[~np.isnan(values)]
    is_flag = bool(np.isin(known, (0, 1)).all())
    if is_flag and not (known == 0).any():
        is_flag = bool(arrow.matches(arrow.as_text(column[:1000]), "(?i)true").any())
    plain = is_flag or _is_plain(column, values, _PLAIN_NUMBER)
    return replace(rule, flag=is_flag, plain=plain, typical=size and min(float(f"{size:.0e}"), 1e308))


def sentinels(column: arrow.Column, rule: NumberRule, declared: Collection[str]) -> list[str]:
    """Codes for missing, such as 99999 and -999: all nines, repeated, and far from every other value."""
    values = numbers.parse(column, rule, declared).values
    values = values[np.isfinite(values) & ~numbers.is_declared(values, declared)]
    if not len(values):
        return []
    digits = 7 if column.type == "float" else 15
    ends = {f"{end:.{digits}g}": end for end in (float(values.min()), float(values.max()))}
    nines = {text: end for text, end in ends.items() if re.fullmatch(r"(?:-99|999)9*(?:\.9+)?", text)}
    rest = np.unique(values[~np.isin(values, list(nines.values()))]) if nines else values[:0]
    if len(rest) < 5:
        return []
    reach = 3 * (rest[-1] - rest[0])
    return [
        text
        for text, end in nines.items()
        if np.count_nonzero(values == end) > 1
        and (end - rest[-1] > reach or rest[0] - end > reach or end < 0 <= rest[0])
    ]


def date_rules(
    prefix: Prefix, names: Sequence[str], declared: Declared, options: ReadOptions
) -> tuple[dict[str, DateRule], list[Finding]]:
    formats = {name: _format(prefix, name, declared[name], options) for name in names}
    columns = {name: dates.respelled(prefix.columns[name], DateRule(format=formats[name])) for name in names}
    surveys = {name: dates.survey(columns[name], declared[name]) for name in names}
    agreed = styles.shared(survey.order for survey in surveys.values())
    rules, findings, remarks = {}, [], defaultdict(list)
    for name, survey in surveys.items():
        order = options.date_order or survey.order or (agreed if survey.ordered else None)
        if order is None and survey.two_ways:
            order = agreed = dates.first_order(prefix.later(name), declared[name])
        if order is None and survey.two_ways:
            order = survey.likelier
            message = (
                f"Column {quote(name)}: the order of day and month is ambiguous"
                f"{cited(quote(survey.two_ways))}. It was read {file_plan.ORDER_WORDS[order]}; "
                "set it with --date-order."
            )
            findings.append(Finding.warning("ambiguous-cells", message, [name]))
        if "%y" in (formats[name] or ""):
            survey.short_years = survey.dates
        rule = _date_rule(name, columns[name], survey, order, declared[name])
        rules[name] = replace(rule, format=formats[name], plain=rule.plain and not formats[name])
        for start in _date_remarks(columns[name], survey, rule):
            remarks[start].append(name)
    return rules, findings + _findings(remarks)


def _format(prefix: Prefix, name: str, declared: Collection[str], options: ReadOptions) -> str | None:
    """The format that a column of dates needs. 20240131 is read without one, by the exports too."""
    format = file_plan.stated_format(options, name) or dates.packed_format(prefix.columns[name], declared)
    return None if format == "%Y%m%d" else format


def _date_remarks(column: arrow.Column, survey: dates.DateSurvey, rule: DateRule) -> Iterator[str]:
    if survey.short_years:
        yield f"Years of two digits run from {rule.first_year} to {rule.first_year + 99} in"
    if survey.zones["offsets"] and not arrow.is_date(column):
        for zone, meant in date_text.SHARED_ZONES.items():
            if arrow.matches(arrow.as_text(column), rf"(?i)\b{zone}\b").any():
                yield f"{zone} was taken for {meant} in"


def _date_rule(
    name: str, column: arrow.Column, survey: dates.DateSurvey, order: str | None, declared: Collection[str]
) -> DateRule:
    # London's times are UTC in winter, so a few offsets make a column of offsets.
    zones = survey.zones
    zone = "none" if 2 * zones["none"] > zones.total() else "offsets" if zones["offsets"] else "utc"
    unit = dates.unit_of(dates.given_numbers(column, declared))
    rule = DateRule(order, zone=zone if zones.total() else None, unit=unit)
    seconds = dates.parse(column, rule, declared).values
    rule = replace(rule, plain=_is_plain(column, seconds, _PLAIN_DATE))
    if not len(years := _years(seconds)):
        return rule
    if 2 * survey.short_years > survey.dates:
        first, last = _in_century(np.unique(years % 100), bool(BIRTH_NAME.search(name)))
    else:
        first, last = int(years.min()), int(years.max())
    ahead = min(20, max(99 - (last - first), 0) // 2)
    return replace(rule, first_year=last + ahead - 99, early=first <= 1973)


def _years(seconds: Array) -> Array:
    """The years, but for such stand-ins for "never" as 9999."""
    years = seconds[np.isfinite(seconds)].astype("int64").astype("datetime64[s]").astype("datetime64[Y]")
    numbered = years.astype(int) + 1970
    return numbered[(numbered > 1900) & (numbered < 2099)]


def _in_century(years: Array, births: bool) -> tuple[int, int]:
    """The first and last of these two-digit years, which start after their longest gap.

    They are put in the latest century in which they start in the past and end within 40 years.
    """
    gaps = np.diff(np.append(years, years[0] + 100))
    first = int(years[(gaps.argmax() + 1) % len(years)])
    span, today = 100 - int(gaps.max()), date.today().year
    latest = today - span if births else min(today + 5, today + 40 - span)
    first = latest - (latest - first) % 100
    return first, first + span


def holds_ids(name: str, column: arrow.Column) -> bool:
    """Whether a category's values are keys, whose letter case counts: by their look, or by its name."""
    values = arrow.as_text(arrow.distinct(column)[1]).drop_null()
    are_codes = len(values) >= _ENOUGH or 2 * arrow.matches(values, r"\d").sum() > len(values)
    return bool(are_codes and _ID_NAME.search(name)) or words.case_matters(values.to_pylist())


def names_a_code(name: str) -> bool:
    """Whether a column's name ends as those of order_id, InvoiceNo and StockCode do."""
    return bool(_ID_NAME.search(name) or re.search(r"(?:[a-z](?:No|Nr|Code)|(?i:(?<![a-z])code))$", name))


_MANY = 1_000  # More values than this, of several words each, are text.
_ENOUGH = 20  # Fewer cells may all differ by chance.
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|key|nr|no)[\W_]*$|^id[\W_]|^(?:index|idx|row|row.?num(?:ber)?|#)$)"
    r"|[a-z](?:Id|ID)$"
)
# Numbers of one length are codes if they are long, or if they are shorter and have such a name.
_LONG_CODE, _SHORT_CODE = 9, 5
_CODE_NAME = re.compile(r"(?i)(?:id|n[or]|nbr|num(?:[bm]er|ero)?|code|ref)\W*$")
# What pandas, Arrow, Dask and R call an index that has no name of its own.
INDEX_NAME = re.compile(r"Unnamed: 0(?:\.\d+)*|__index_level_\d+__|__null_dask_index__|\.\.\.1")
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?:(?<!to[\W_])date|datetime|timestamp|when|dob)(?![a-z]))|[a-z](?<!To)Date$"
)
_TIME_NAME = re.compile(r"(?i)ed_at$")  # "valued_at" is no date, so only Unix times count under this name.
# Seconds from 1900 to 2100, and from 1995 to 2040.
_CENTURIES, RECENT_SECONDS = (-2.21e9, 4.1e9), (7.9e8, 2.2e9)


def kind_of(name: str, column: arrow.Column, declared: Collection[str]) -> str:
    """Number, date, category or text; or id, blank or nested, which are no features."""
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
        values = numbers.parse(column, NumberRule(survey.decimal or ".", unit=survey.unit), declared).values
        return "number" if survey.currency else _number_kind(name, column, values, declared)
    if not survey.is_numeric and dates.survey(column, declared).is_dates:
        return "date"
    return _text_kind(column, declared)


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
    # A month such as 202401 is as good a number as it is a date, and looks like many a code.
    if values.max() > 1e7 and dates.packed_format(column, declared) and len(set(values)) >= _ENOUGH / 2:
        return "date"
    if len(values) < _ENOUGH or not np.isfinite(values).all() or (values != np.round(values)).any():
        return "number"
    lengths = {len(f"{max(end, 0):.0f}") for end in (values.min(), values.max())}
    digits = lengths.pop() if len(lengths) == 1 else 0
    named = bool(_ID_NAME.search(name) or (digits >= _SHORT_CODE and _CODE_NAME.search(name)))
    if not named and _are_unix_times(values):
        return "number"
    if np.abs(values).min() >= 1e14 and not pa.types.is_floating(column.type):
        # Neighbouring codes this long fall on one float, so they are compared as they were written.
        is_code = arrow.matches(arrow.as_text(column), r"^ *-?\d+ *$").sum() >= len(values)
        return _text_kind(column, declared) if is_code else "number"
    return "id" if _are_ids(values, named or digits >= _LONG_CODE) else "number"


def _is_named_date(name: str, values: Array) -> bool:
    """Whether the name says "date", and every number is one."""
    if not (_DATE_NAME.search(name) or _TIME_NAME.search(name)):
        return False
    unit = dates.counted_in(values)
    seconds = dates.from_numbers(values, dates.unit_of(values))
    if unit == "days" and not (_DATE_NAME.search(name) and 10_000 <= values.min() <= values.max() < 55_000):
        return False
    return bool(((seconds >= _CENTURIES[0]) & (seconds <= _CENTURIES[1])).all())


def _are_unix_times(values: Array) -> bool:
    ends = dates.from_numbers(np.array([values.min(), values.max()]))
    recent = RECENT_SECONDS[0] <= ends[0] <= ends[1] - 3600 <= RECENT_SECONDS[1]
    return bool(values.min() >= RECENT_SECONDS[0] and recent and np.mean(np.diff(values) == 1) < 0.9)


def _all_differ(share: float, cells: int) -> bool:
    """Whether this share of distinct values marks an ID."""
    # Among many cells, a few repeats tell of a million customers, and not of an ID with some duplicates.
    return share >= (0.99 if cells < 10_000 else 0.998)


def _are_ids(values: Array, coded: bool) -> bool:
    """Whether whole numbers name the rows: they run on, or they never repeat where a quantity would."""
    steps = np.diff(np.sort(values))
    if np.mean(steps == 1) >= 0.9 or (coded and _all_differ(float(np.mean(steps > 0)), len(values))):
        return True
    # However a quantity is spread over this range, at least so many pairs of its values are expected equal.
    expected = len(values) ** 2 / (2 * (steps.sum() + 1))
    return bool(expected > 7 and np.count_nonzero(steps == 0) <= min(expected / 20, len(values) / 100))


def is_counter(column: arrow.Column) -> bool:
    """Whether a file's column counts its rows from 0 or 1, as it may do afresh in each file."""
    values = numbers.plain_values(column) if len(column) > 400 and not arrow.is_nested(column) else None
    return values is not None and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _text_kind(column: arrow.Column, declared: Collection[str]) -> str:
    codes, values = words.coded(column, declared, apart=())
    filled = int(np.count_nonzero(codes >= 0))
    share = len(values) / max(filled, 1)
    if len(values) < _ENOUGH:
        return "category"
    sample = values[:_MANY]
    length = sum(value.count(" ") + 1 for value in sample) / len(sample)
    tokens = list(chain.from_iterable(map(words.tokens, sample)))
    if not all(value.isascii() for value in sample):
        length = len(tokens) / len(sample)  # Some scripts have no spaces.
    prose = length >= 2 and (len(set(tokens)) < len(tokens) / 2 or length >= 5)
    if prose and (share > 0.5 or len(values) > _MANY or (length >= 4 and len(values) > 100)):
        return "text"
    if holds_ids("", column):
        share = len(words.coded(column, declared, is_id=True).values) / filled
    return "id" if _all_differ(share, filled) else "category"
