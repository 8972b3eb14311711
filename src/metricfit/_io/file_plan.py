"""How one file or frame is to be read for a schema: where each column is, and which rule reads it.

The reading plan as it applies to one file: a flag, or the file's own cells, may prove another dialect.

Whatever is settled here, a cell is never read otherwise than it would be alone without a warning.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._findings import Finding
from metricfit._io import arrow, dates, numbers
from metricfit._io import dates as date_numbers
from metricfit._io.numbers import Parsed
from metricfit._io.options import ReadOptions
from metricfit._io.schema import DATE_UNITS, NUMERIC_ROLES, DateRule, NumberRule, Schema, flag
from metricfit._io.source import Chunk, Head, Source, Wanted
from metricfit._io.words import Finder, declared_words, fold, loose


@dataclass
class Placement:
    """The position of each feature and kept column by its name, and of each role's column by the role."""

    features: dict[str, int] = field(default_factory=dict)
    roles: dict[str, int] = field(default_factory=dict)
    kept: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def find_columns(schema: Schema, names: list[str], source: str) -> tuple[Finder, dict[str, int]]:
    """A column that training had and left out is never taken for another."""
    finder = Finder(names, source)
    order = schema.plan.order
    respelled = {loose(name) for name in schema.roles.columns.values() if name not in order}
    others = [name for name in order if loose(name) not in respelled] if respelled else order
    return finder, finder.find_all(schema.needed, others=others)


def locate(schema: Schema, names: list[str], source: Source, *, labelled: bool, training: bool) -> Placement:
    placed = Placement()
    if source.positional or (schema.positional and not set(schema.features) <= set(names)):
        names = _by_position(schema, names, source)
        if source.format == "csv" and schema.features and not schema.positional:
            message = "The columns were matched to the model's by their position."
            placed.findings.append(Finding.info("column-names", message))
    finder, found = find_columns(schema, names, source.name)
    if absent := [
        name for name in schema.features if name not in found and (training or name != schema.time_feature)
    ]:
        user = "history" if schema.copied else "the model"
        raise finder.absent(absent, f"{user} needs {'it' if len(absent) == 1 else 'them'}", found.values())
    placed.features = {name: found[name] for name in schema.features if name in found}
    if (time := schema.time_feature) and time not in found:
        message = (
            f"There is no column {quote(time)}, which was the model's --time. The rows were scored without "
            "its hour, its weekday and its gaps to other dates, so the figures from training may not hold."
        )
        placed.findings.append(Finding.warning("absent-column", message, [time]))
    for role, name in schema.roles.columns.items():
        asked = role in schema.asked
        if not asked and ((role != "id" and not labelled) or (role == "time" and not training)):
            continue
        if name in found:
            placed.roles[role] = found[name]
        elif role == "target" and schema.copied:
            continue
        elif training or asked or role in ("target", "scores", "amount", "against"):
            raise finder.absent([name], flag(role), found.values())
        elif role in ("id", "weight", "group"):
            message = f"There is no column {quote(name)}, so --{role} was not applied."
            placed.findings.append(Finding.info("column-names", message, [name]))
    if schema.copied:
        placed.kept = finder.find_all(schema.kept)
        if lacking := [name for name in schema.kept if name not in placed.kept]:
            message = f"{source.name}: there is no column {listed(lacking)}, so its cells were left blank."
            placed.findings.append(Finding.info("column-names", message, lacking))
    else:
        placed.kept = {name: finder.find(name, "--keep") for name in schema.kept}
        placed.kept |= placed.features if schema.quoted else {}
    placed.findings += _on_names(schema, finder, placed, source)
    placed.findings += _late_columns(schema, finder) if training and schema.features else []
    return placed


def _on_names(schema: Schema, finder: Finder, placed: Placement, source: Source) -> list[Finding]:
    findings = []
    if renamed := [name for name, at in placed.features.items() if fold(finder.names[at]) != fold(name)]:
        theirs = listed(finder.names[placed.features[name]] for name in renamed)
        message = f"Matched without spaces and punctuation: {theirs} to {listed(renamed)}."
        findings.append(Finding.info("column-names", message, renamed))
    if omitted := [name for name in schema.features if name in source.omitted]:
        message = (
            f"None of the first rows has the key {listed(omitted)}. A row without it has a missing cell."
        )
        findings.append(Finding.warning("absent-column", message, omitted))
    return findings


def _late_columns(schema: Schema, finder: Finder) -> list[Finding]:
    known = set(finder.find_all([*schema.needed, *schema.plan.order]).values())
    late = [name for at, name in enumerate(finder.names) if at not in known]
    message = (
        f"Not {'copied' if schema.copied else 'learned from'}, since the first file lacks it: "
        f"{listed(late)}. "
        "Add it to every file, even if it is blank there."
    )
    return [Finding.warning("late-column", message, late)] if late else []


def _by_position(schema: Schema, names: list[str], source: Source) -> list[str]:
    """Give nameless columns the names of the training table's, if there are as many."""
    roles = set(schema.roles.columns.values()) - set(schema.numbers)
    own = range(len(names) - source.added)
    free = [at for at in own if source.positional or names[at] not in roles]
    order = schema.plan.order or list(schema.features)
    others = set(order) - set(schema.features)
    for left_out in (
        set(),
        {schema.roles.target},
        roles - {schema.time_feature},
        roles,
        others,
        others | {schema.roles.time},
    ):
        known = [name for name in order if name not in left_out]
        if len(known) == len(free) and (source.positional or not roles & set(known)):
            renamed = dict(zip(free, known))
            return [renamed.get(at, name) for at, name in enumerate(names)]
    if not schema.features:
        return names
    raise InputError(
        f"{source.name}: there are {len(free)} columns, and they are matched by position, "
        f"but the model needs {len(schema.features)}: {listed(schema.features)}."
    )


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


# Gives later cells of the column at a position, a block at a time.
LookAhead = Callable[[int], Iterable[arrow.Column]]


class FilePlan:
    """Columns are keyed by their positions in the file."""

    def __init__(
        self,
        schema: Schema,
        placed: Placement,
        head: Head,
        source: Source,
        options: ReadOptions,
        look_ahead: LookAhead,
        *,
        training: bool,
    ) -> None:
        self.schema, self.names, self.training, self.typed = schema, head.names, training, source.typed
        self.features, self.roles, self.findings = placed.features, placed.roles, placed.findings
        self.kept = placed.kept
        self.numbers: dict[int, NumberStyle] = {}
        self.dates: dict[int, DateStyle] = {}
        self.conflicting = False  # Whether the first rows prove two dialects.
        known = {at: name for name, at in self.features.items()}
        known |= {at: schema.roles.columns[role] for role, at in self.roles.items()}
        self.declared = self._declared(known, options)
        features = tuple(self.features[name] for name in schema.numbers)
        numeric = [*features, *(self.roles[role] for role in NUMERIC_ROLES if role in self.roles)]
        dated = [self.features[name] for name in schema.dates if name in self.features]
        first = head.chunk
        if (time := self.roles.get("time")) is not None and time not in dated:
            is_dated = known[time] in schema.plan.dates or holds_dates(
                first.columns[time], self.declared[time]
            )
            (dated if is_dated else numeric).append(time)
        rules = {at: schema.plan.numbers.get(known[at], NumberRule()) for at in numeric}
        plain = self._style_numbers(rules, first, options.decimal, source.separator)
        date_rules = {at: schema.plan.dates.get(known[at], DateRule()) for at in dated}
        self._style_dates(date_rules, first, options.date_order, look_ahead)
        self.wanted = self._wanted(features, plain, source.sparse)

    def _declared(self, known: dict[int, str], options: ReadOptions) -> dict[int, frozenset[str]]:
        """Each column's words for missing, from the model and from the flag."""
        plan = self.schema.plan
        names = [known.get(at, name) for at, name in enumerate(self.names)]
        words, within = Finder(names, "--missing").sort_missing(options.missing)
        everywhere = declared_words([*plan.missing, *words])
        own = {at: [*plan.missing_in.get(name, ()), *within.get(at, ())] for at, name in known.items()}
        return {at: everywhere | declared_words(more) if more else everywhere for at, more in own.items()}

    def _wanted(self, features: tuple[int, ...], plain: set[int], sparse: bool) -> Wanted:
        textual = {self.features[name] for name in self.schema.categories + self.schema.texts}
        textual |= {at for role, at in self.roles.items() if role in ("target", "id", "group", "checked")}
        textual |= set(self.kept.values())
        columns = sorted({*self.features.values(), *self.roles.values(), *textual}) or ([] if sparse else [0])
        apart = textual.union(
            self.roles.values(), (at for at, s in self.numbers.items() if s.rule.has_percent)
        )
        wary = any("." in self.numbers[at].watched for at in plain - textual)
        return Wanted(columns, frozenset(plain - textual), () if apart & set(features) else features, wary)

    def _style_numbers(
        self, rules: dict[int, NumberRule], first: Chunk, flag: str | None, sep: str | None
    ) -> set[int]:
        """Choose a style for each column, and return those of text that Arrow can read unaided."""
        self.numbers = {at: NumberStyle(replace(r, decimal=flag) if flag else r) for at, r in rules.items()}
        surveys = {
            at: numbers.survey(first.columns[at], self.declared[at])
            for at in rules
            if not arrow.is_number(first.columns[at])
        }
        proofs = decimal_proofs(rules, surveys)
        for at in () if flag else rules:
            style = number_style(rules[at], proofs.get(at), sep, self.schema.plan.sep)
            if at in surveys and proofs[at] in (None, rules[at].decimal):
                style = weighed(style, surveys[at], scoring=not self.training)
            self.numbers[at] = style
        for at, survey in surveys.items():
            if not survey.numbers or survey.unit:
                parsed = numbers.parse(first.columns[at], self.numbers[at].rule, self.declared[at])
                self._check_kind(first, at, parsed, "words", "numbers")
        signs = {at: self.numbers[at].rule.decimal for at in surveys}
        self.findings += remarks(
            (decimal_remark(signs[at], rules[at].decimal, survey), self.names[at])
            for at, survey in surveys.items()
        )
        self.conflicting |= any(survey.only["."] and survey.only[","] for survey in surveys.values())
        return {at for at, survey in surveys.items() if survey.plain and signs[at] != ","}

    def _style_dates(
        self, rules: dict[int, DateRule], first: Chunk, flag: str | None, look_ahead: LookAhead
    ) -> None:
        def later_order(at: int) -> str | None:
            later = (dates.survey(column, self.declared[at]).order for column in look_ahead(at))
            return next(filter(None, later), None)

        surveys = {at: dates.survey(first.columns[at], self.declared[at]) for at in rules}
        proofs = order_proofs(rules, surveys)
        for at, survey in surveys.items():
            rule, assumed = with_unit(rules[at], self.names[at], first.columns[at], self.declared[at])
            self.findings += assumed
            if flag:
                self.dates[at] = DateStyle(replace(rule, order=flag))
            else:
                self.dates[at] = date_style(rule, survey, proofs[at], partial(later_order, at))
            if survey.words and not survey.dates:
                self._check_kind(
                    first, at, dates.parse(first.columns[at], rule, self.declared[at]), "not dates", "dates"
                )
            self.conflicting |= max(survey.fits.values(), default=0) < survey.ordered
        self.findings += remarks(
            (order_remark(style.rule.order), self.names[at])
            for at, style in self.dates.items()
            if surveys[at].ordered and style.rule.order != rules[at].order and not flag
        )

    def _check_kind(self, first: Chunk, at: int, parsed: Parsed, stray: str, kind: str) -> None:
        """Refuse a column that holds nothing of its kind. In a handful of rows, a word may be a stray."""
        undecided = any(self.features[name] == at for name in self.schema.undecided)
        if parsed.count(stray) >= 10 and np.isnan(parsed.values).all() and not undecided:
            row = int(parsed.odd[stray].argmax())
            raise InputError(
                f"{first.place(row)}, column {quote(self.names[at])}: {kind} are needed, but it holds text "
                f"such as {quote(arrow.as_text(first.columns[at])[row])}. Check the column, or declare the "
                "text missing with --missing."
            )


def holds_dates(column: arrow.Column, declared: Collection[str]) -> bool:
    """Whether a column of times gives them as dates, and not as numbers."""
    return arrow.is_date(column) or not (
        arrow.is_number(column) or numbers.survey(column, declared).is_numeric
    )
