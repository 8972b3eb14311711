"""Settling the rule of each column from the pooled prefix, and saying what was assumed."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._findings import Finding
from metricfit._io import arrow, overrides
from metricfit._io.cells import date_numbers, date_text, dates, numbers, words
from metricfit._io.inference.prefix import Prefix
from metricfit._io.plan import DateRule, NumberRule
from metricfit._types import Array

Declared = Mapping[str, Collection[str]]  # Each column's words for missing.

BIRTH_NAME = re.compile("birth|born|dob", re.IGNORECASE)

_PLAIN_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:[-+]?inf(?:inity)?)"
_PLAIN_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?|-?\d+(?:\.\d+)?"


def number_rules(
    prefix: Prefix, names: Sequence[str], declared: Declared, flag: str | None
) -> tuple[dict[str, NumberRule], list[Finding]]:
    surveys = {name: numbers.survey(prefix.columns[name], declared[name]) for name in names}
    doubtful = [name for name, survey in surveys.items() if _has_doubt(survey, prefix)]
    agreed = overrides.shared(survey.decimal for survey in surveys.values())
    if not any(survey.decimal for survey in surveys.values()):
        agreed = overrides.shared(surveys[name].likely_decimal for name in doubtful)
    rules, starts = {}, []
    for name, survey in surveys.items():
        column, sign = prefix.columns[name], flag or survey.decimal or agreed
        if sign is None and name in doubtful:
            sign = _last_resort(prefix, name, survey, declared[name])
        elif sign is None and survey.two_ways:
            sign = "."
        rule = rules[name] = _number_rule(column, survey, sign if _has_text(column) else None, declared[name])
        found = {
            overrides.decimal_remark(sign, None, survey): True,
            f"5% is read as {5 / rule.percent:g} in": rule.has_percent,
            f"The unit {quote(rule.unit)} was dropped in": rule.unit,
            "A bound, such as <5 or 5+, is read as its number in": survey.bounds,
        }
        starts += [(start, name) for start, holds in found.items() if holds]
    return rules, overrides.remarks(starts)


def _says_true(column: arrow.Column) -> bool:
    return bool(arrow.matches(arrow.as_text(column[:1000]), "(?i)true").any())


def _has_text(column: arrow.Column) -> bool:
    return not arrow.is_number(column) and bool(arrow.matches(arrow.without_numbers(column)[0], r"\d").any())


def _has_doubt(survey: numbers.NumberSurvey, prefix: Prefix) -> bool:
    """Cells such as 1.234 are in doubt only where decimal commas are at home: between semicolons."""
    return any("," in cell or ";" in prefix.separators for cell in survey.two_ways)


def _last_resort(prefix: Prefix, name: str, survey: numbers.NumberSurvey, declared: Collection[str]) -> str:
    later = (numbers.survey(column, declared).decimal for column in prefix.later(name))
    if sign := survey.likely_decimal or next(filter(None, later), None):
        return sign
    if prefix.first.source.format in ("jsonl", "excel"):
        return "."
    cell = survey.two_ways[0]
    raise InputError(overrides.two_ways(prefix.place_of(name, cell), name, cell))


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
    currency = max(survey.currencies, key=survey.currencies.__getitem__, default="")
    grouped = any(sign not in cell for cell in survey.two_ways) if sign else False
    rule = NumberRule(sign, grouped, has_percent=survey.percent > 0, unit=survey.unit, currency=currency)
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
    is_flag = bool(np.isin(known, (0, 1)).all() and ((known == 0).any() or _says_true(column)))
    plain = is_flag or _is_plain(column, values, _PLAIN_NUMBER)
    return replace(rule, flag=is_flag, plain=plain, typical=size and min(float(f"{size:.0e}"), 1e308))


def sentinels(column: arrow.Column, rule: NumberRule, declared: Collection[str]) -> list[str]:
    """Codes for missing, such as 99999 and -999: all nines, repeated, and far from every other value."""
    values = numbers.parse(column, rule, declared).values
    values = values[np.isfinite(values) & ~numbers.is_declared(values, declared)]
    ends = [f"{end:.15g}" if column.type != "float" else f"{end:.7g}" for end in _ends(values)]
    nines = {
        text: end for text, end in zip(ends, _ends(values)) if re.fullmatch(r"(?:-99|999)9*(?:\.9+)?", text)
    }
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


def _ends(values: Array) -> list[float]:
    return [float(values.min()), float(values.max())] if len(values) else []


def date_rules(
    prefix: Prefix, names: Sequence[str], declared: Declared, flag: str | None
) -> tuple[dict[str, DateRule], list[Finding]]:
    surveys = {name: dates.survey(prefix.columns[name], declared[name]) for name in names}
    agreed = overrides.shared(survey.order for survey in surveys.values())
    rules, findings, starts = {}, [], []
    for name, survey in surveys.items():
        order = flag or survey.order or (agreed if survey.ordered else None)
        if order is None and survey.two_ways:
            later = (dates.survey(column, declared[name]).order for column in prefix.later(name))
            order = agreed = next(filter(None, later), None)
        if order is None and survey.two_ways:
            order = survey.likelier
            message = (
                f"Column {quote(name)}: the order of day and month is ambiguous, as in "
                f"{quote(survey.two_ways)}. It was read {overrides.ORDER_WORDS[order]}; "
                "set it with --date-order."
            )
            findings.append(Finding.warning("ambiguous-cells", message, [name]))
        elif survey.ordered and not flag:
            starts.append((overrides.order_remark(order), name))
        rule = rules[name] = _date_rule(name, prefix.columns[name], survey, order, declared[name])
        if survey.short_years:
            starts.append(
                (f"Years of two digits run from {rule.first_year} to {rule.first_year + 99} in", name)
            )
        starts += [(start, name) for start in _zone_remarks(prefix.columns[name], survey)]
    return rules, findings + overrides.remarks(starts)


def _zone_remarks(column: arrow.Column, survey: dates.DateSurvey) -> list[str]:
    if not survey.zones["offsets"] or arrow.is_date(column):
        return []
    text = arrow.as_text(column)
    shared = date_text.SHARED_ZONES.items()
    return [
        f"{zone} was taken for {meant} in"
        for zone, meant in shared
        if arrow.matches(text, rf"(?i)\b{zone}\b").any()
    ]


def _date_rule(
    name: str, column: arrow.Column, survey: dates.DateSurvey, order: str | None, declared: Collection[str]
) -> DateRule:
    # London's times are UTC in winter, so a few offsets make a column of offsets.
    zones = survey.zones
    zone = "none" if 2 * zones["none"] > zones.total() else "offsets" if zones["offsets"] else "utc"
    rule = DateRule(
        order,
        zone=zone if zones.total() else None,
        unit=date_numbers.unit_of(date_numbers.given_numbers(column, declared)),
    )
    seconds = dates.parse(column, rule, declared).values
    rule, years = replace(rule, plain=_is_plain(column, seconds, _PLAIN_DATE)), _years(seconds)
    if not len(years):
        return rule
    if 2 * survey.short_years > survey.dates:
        first, last = _placed(np.unique(years % 100), bool(BIRTH_NAME.search(name)))
    else:
        first, last = int(years.min()), int(years.max())
    ahead = min(20, max(99 - (last - first), 0) // 2)
    return replace(rule, first_year=last + ahead - 99, early=first <= 1973)


def _years(seconds: Array) -> Array:
    """The years, but for such stand-ins for "never" as 9999."""
    years = seconds[np.isfinite(seconds)].astype("int64").astype("datetime64[s]").astype("datetime64[Y]")
    numbered = years.astype(int) + 1970
    return numbered[(numbered > 1900) & (numbered < 2099)]


def _placed(years: Array, births: bool) -> tuple[int, int]:
    """The first and last of some two-digit years, which start after their longest gap.

    They are put in the latest century in which they start in the past and end within 40 years.
    """
    gaps = np.diff(np.append(years, years[0] + 100))
    first, span, today = (
        int(years[(gaps.argmax() + 1) % len(years)]),
        100 - int(gaps.max()),
        date.today().year,
    )
    latest = today - span if births else min(today + 5, today + 40 - span)
    first = latest - (latest - first) % 100
    return first, first + span


def kept_apart(column: arrow.Column, declared: Collection[str]) -> list[str]:
    """The values of a column that a loose spelling would merge with another of its values."""
    codes, values = words.coded(column, declared)
    groups = words.alike([*values, *[""] * bool((codes < 0).any())])
    return [value for same in groups.values() if len(same) > 1 for value in same if value]
