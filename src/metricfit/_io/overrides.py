"""The reading plan as it applies to one file: a flag, or the file's own cells, may prove another dialect.

Whatever is settled here, a cell is never read otherwise than it would be alone without a warning.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metricfit._errors import listed, quote
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.cells import date_numbers, dates, numbers
from metricfit._io.plan import DATE_UNITS, DateRule, NumberRule

ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
UNIT_WORDS = {
    "days": "a spreadsheet's days since 30 December 1899",
    "s": "Unix seconds",
    "ms": "Unix milliseconds",
    "us": "Unix microseconds",
    "ns": "Unix nanoseconds",
}
_AT_HOME = {";": ",", ",": "."}  # The decimal sign that goes with a separator.
_CLEAR = 10  # Fewer cells than this do not outweigh the plan by their size.


class NumberStyle(NamedTuple):
    rule: NumberRule
    watched: str = ""  # A cell that reads two ways with one of these signs gets a warning,
    settled: bool = True  # or, unless the sign is settled, needs the evidence of the cells around it.


class DateStyle(NamedTuple):
    rule: DateRule
    rival: str | None = None  # A cell that this order would make another date gets a warning.


def shared(proofs: Iterable[str | None]) -> str | None:
    """What the columns that prove anything agree on."""
    proven = set(proofs) - {None}
    return proven.pop() if len(proven) == 1 else None


def _from_others(
    planned: Mapping[int, str | None], proofs: Mapping[int, str | None]
) -> dict[int, str | None]:
    """Each column's proof, or the other columns'. Those that keep to their plan do not overturn another's."""
    agreed = shared(proofs.values())
    changed = any(proof not in (None, planned[at]) for at, proof in proofs.items())
    return {
        at: proof or (agreed if changed or planned[at] in (None, agreed) else None)
        for at, proof in proofs.items()
    }


def decimal_proofs(
    rules: Mapping[int, NumberRule], surveys: Mapping[int, numbers.NumberSurvey]
) -> dict[int, str | None]:
    return _from_others(
        {at: rules[at].decimal for at in surveys}, {at: s.decimal for at, s in surveys.items()}
    )


def order_proofs(
    rules: Mapping[int, DateRule], surveys: Mapping[int, dates.DateSurvey]
) -> dict[int, str | None]:
    planned = {at: rules[at].order for at in surveys}
    return _from_others(planned, {at: _order_beside(planned[at], survey) for at, survey in surveys.items()})


def _order_beside(planned: str | None, survey: dates.DateSurvey) -> str | None:
    """A cell that fits the plan proves no other order."""
    fits = planned and survey.order and survey.fits[planned] >= survey.fits[survey.order]
    return planned if fits else survey.order


def number_style(
    rule: NumberRule, proof: str | None, sep: str | None, trained_sep: str | None
) -> NumberStyle:
    # "1.234" is in doubt only where decimal commas are at home: between semicolons.
    planned = rule.decimal or (None if ";" in (sep, trained_sep) else ".")
    unsure = planned is None or (sep != trained_sep and _AT_HOME.get(sep or "", planned) != planned)
    if proof:
        contrary = ".," if rule.decimal else "." * (trained_sep != ";")
        return NumberStyle(replace(rule, decimal=proof), contrary * (proof != (rule.decimal or ".")))
    if unsure or rule.decimal is None:
        return NumberStyle(rule, ".," if unsure else ",", settled=False)
    return NumberStyle(rule)


def weighed(style: NumberStyle, survey: numbers.NumberSurvey, *, scoring: bool) -> NumberStyle:
    """The style after a look at cells that read two ways. It stays unsettled if they give no hint."""
    rule = style.rule
    if style.settled:
        return _checked_by_size(style, survey) if scoring else style
    if survey.decimal:
        return NumberStyle(replace(rule, decimal=survey.decimal), style.watched * scoring)
    if not any(sign in cell for cell in survey.two_ways for sign in style.watched):
        return style
    sign = (
        survey.likely_decimal or (_sign_by_size(rule, survey.two_ways) if scoring else None) or rule.decimal
    )
    return NumberStyle(replace(rule, decimal=sign), ".,") if sign else style


def _checked_by_size(style: NumberStyle, survey: numbers.NumberSurvey) -> NumberStyle:
    """Many cells that the plan makes 1,000 times too large or small overturn it. A few get a warning."""
    rule = style.rule
    other = "." if rule.decimal == "," else ","
    if (
        len(survey.two_ways) >= _CLEAR
        and not survey.decimal
        and _sign_by_size(rule, survey.two_ways) == other
    ):
        return NumberStyle(replace(rule, decimal=other), ".,")
    thousands = [] if rule.grouped else [cell for cell in survey.two_ways if other in cell]
    return NumberStyle(rule, other) if _sign_by_size(rule, thousands) == other else style


def _sign_by_size(rule: NumberRule, cells: list[str]) -> str | None:
    """The decimal sign that brings the cells nearer to the column's size in training."""
    if not rule.typical or not cells:
        return None
    column, distances = arrow.strings(cells[:1000]), {}
    for sign in ".,":
        size = numbers.typical(numbers.parse(column, replace(rule, decimal=sign), ()).values)
        distances[sign] = abs(math.log10(size) - math.log10(rule.typical)) if size else math.inf
    return min(distances, key=distances.__getitem__)


def date_style(
    rule: DateRule, survey: dates.DateSurvey, proof: str | None, look_ahead: Callable[[], str | None]
) -> DateStyle:
    order = proof or (look_ahead() if survey.two_ways else None)
    if order:
        return DateStyle(replace(rule, order=order), rule.order if order != rule.order else None)
    if not survey.two_ways or (rule.order and survey.fits[rule.order] >= max(survey.fits.values())):
        return DateStyle(rule)
    return DateStyle(replace(rule, order=survey.likelier), "dmy" if survey.likelier == "mdy" else "mdy")


def with_unit(
    rule: DateRule, name: str, column: arrow.Column, declared: Collection[str]
) -> tuple[DateRule, list[Finding]]:
    """The rule for a file that may give these dates as numbers, and what that assumes."""
    values = date_numbers.given_numbers(column, declared)
    counted, findings = date_numbers.counted_in(values), []
    if counted and rule.early and counted != rule.unit and (rule.unit or counted not in ("days", "digits")):
        if rule.unit is None or np.isfinite(values).sum() >= _CLEAR:
            rule = replace(rule, unit=counted if counted in DATE_UNITS else None)
        message = (
            f"Column {quote(name)}: its numbers were read as {UNIT_WORDS.get(rule.unit or '', 'YYYYMMDD')}, "
            "but near 1970 a number's size does not tell what it counts. Give dates, as in 1968-05-31."
        )
        findings.append(Finding.warning("ambiguous-cells", message, [name]))
    elif counted == "days" and (values >= date_numbers.SERIALS[0]).any():
        rule = replace(rule, unit="days") if rule.early else rule
        message = (
            f"Column {quote(name)}: its numbers were read as {UNIT_WORDS['days']}. "
            "SAS and Stata count from 1960, and R from 1970: export those as dates."
        )
        findings.append(Finding.info("dialect", message, [name]))
    return rule, findings


def decimal_remark(sign: str | None, planned: str | None, survey: numbers.NumberSurvey) -> str | None:
    """The start of a sentence on a decimal sign that is not the usual one, or the planned one."""
    if sign == planned or not (survey.decimal or survey.two_ways):
        return None
    if sign == ",":
        return "The decimal sign is a comma (--decimal) in"
    if planned:
        return "The decimal sign is a point (--decimal) in"
    return "Commas separate thousands (--decimal) in" if any("," in c for c in survey.two_ways) else None


def order_remark(order: str | None) -> str | None:
    return order and f"Dates are {ORDER_WORDS[order]} (--date-order) in"


def remarks(starts: Iterable[tuple[str | None, str]]) -> list[Finding]:
    """One finding for each start of a sentence, which the names of its columns complete."""
    groups: dict[str, list[str]] = {}
    for start, name in starts:
        if start:
            groups.setdefault(start, []).append(name)
    return [Finding.info("dialect", f"{start} {listed(names, 5)}.", names) for start, names in groups.items()]


def two_ways(place: str, column: str, cell: str) -> str:
    return (
        f"{place}, column {quote(column)}: {quote(cell)} could have decimals or thousands, and no other cell "
        'settles it. Add --decimal "." or --decimal "," to say which is the decimal sign.'
    )
