"""Which decimal sign and date order read a column: those of the plan, or those that its cells prove."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from metricfit._io import arrow, dates, numbers
from metricfit._io.schema import DateRule, NumberRule

_USUAL_DECIMAL = {";": ",", ",": "."}  # The decimal sign that goes with a separator.
CLEAR = 10  # Fewer cells than this do not outweigh the plan by their size.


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


def pooled_proofs(planned: dict[int, str | None], proofs: dict[int, str | None]) -> dict[int, str | None]:
    """Each column's proof, or the other columns'. Those that keep to their plan do not overturn another's."""
    agreed = shared(proofs.values())
    changed = any(proof not in (None, planned[at]) for at, proof in proofs.items())
    return {
        at: proof or (agreed if changed or planned[at] in (None, agreed) else None)
        for at, proof in proofs.items()
    }


def order_beside(planned: str | None, survey: dates.DateSurvey) -> str | None:
    """The order of day and month that the cells prove. One that fits the plan proves no other."""
    fits = planned and survey.order and survey.fits[planned] >= survey.fits[survey.order]
    return planned if fits else survey.order


def number_style(rule: NumberRule, proof: str | None, sep: str | None, plan_sep: str | None) -> NumberStyle:
    # "1.234" is in doubt only between semicolons, where decimal commas are usual.
    planned = rule.decimal or (None if ";" in (sep, plan_sep) else ".")
    unsure = planned is None or (sep != plan_sep and _USUAL_DECIMAL.get(sep or "", planned) != planned)
    if proof:
        contrary = ".," if rule.decimal else "" if plan_sep == ";" else "."
        return NumberStyle(replace(rule, decimal=proof), contrary if proof != (rule.decimal or ".") else "")
    if unsure or rule.decimal is None:
        return NumberStyle(rule, ".," if unsure else ",", settled=False)
    return NumberStyle(rule)


def weighed(style: NumberStyle, survey: numbers.NumberSurvey, *, scoring: bool) -> NumberStyle:
    """The style after a look at cells that read two ways. It stays unsettled if they give no hint."""
    rule = style.rule
    if style.settled:
        return _checked_by_size(style, survey) if scoring else style
    if survey.decimal:
        return NumberStyle(replace(rule, decimal=survey.decimal), style.watched if scoring else "")
    if not any(sign in cell for cell in survey.two_ways for sign in style.watched):
        return style
    by_size = _sign_by_size(rule, survey.two_ways) if scoring else None
    sign = survey.likely_decimal or by_size or rule.decimal
    return NumberStyle(replace(rule, decimal=sign), ".,") if sign else style


def _checked_by_size(style: NumberStyle, survey: numbers.NumberSurvey) -> NumberStyle:
    """Many cells that the plan makes 1,000 times too large or small overturn it. A few get a warning."""
    rule = style.rule
    other = "." if rule.decimal == "," else ","
    many = len(survey.two_ways) >= CLEAR and not survey.decimal
    if many and _sign_by_size(rule, survey.two_ways) == other:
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


def date_style(rule: DateRule, survey: dates.DateSurvey, order: str | None) -> DateStyle:
    if order:
        return DateStyle(replace(rule, order=order), rule.order if order != rule.order else None)
    if not survey.two_ways or (rule.order and survey.fits[rule.order] >= max(survey.fits.values())):
        return DateStyle(rule)
    return DateStyle(replace(rule, order=survey.likelier), "dmy" if survey.likelier == "mdy" else "mdy")
