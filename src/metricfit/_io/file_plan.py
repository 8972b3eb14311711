"""How one file or frame is to be read for a schema: where each column is, and which rule reads it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._io import arrow, overrides
from metricfit._io.cells import dates, numbers
from metricfit._io.cells.parsed import Parsed
from metricfit._io.cells.words import declared_words
from metricfit._io.columns import Placement
from metricfit._io.names import Finder
from metricfit._io.options import ReadOptions
from metricfit._io.overrides import DateStyle, NumberStyle
from metricfit._io.plan import DateRule, NumberRule
from metricfit._io.schema import NUMERIC_ROLES, Schema
from metricfit._io.source import Chunk, Head, Source, Wanted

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
        proofs = overrides.decimal_proofs(rules, surveys)
        for at in () if flag else rules:
            style = overrides.number_style(rules[at], proofs.get(at), sep, self.schema.plan.sep)
            if at in surveys and proofs[at] in (None, rules[at].decimal):
                style = overrides.weighed(style, surveys[at], scoring=not self.training)
            self.numbers[at] = style
        for at, survey in surveys.items():
            if not survey.numbers or survey.unit:
                parsed = numbers.parse(first.columns[at], self.numbers[at].rule, self.declared[at])
                self._check_kind(first, at, parsed, "words", "numbers")
        signs = {at: self.numbers[at].rule.decimal for at in surveys}
        self.findings += overrides.remarks(
            (overrides.decimal_remark(signs[at], rules[at].decimal, survey), self.names[at])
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
        proofs = overrides.order_proofs(rules, surveys)
        for at, survey in surveys.items():
            rule, assumed = overrides.with_unit(
                rules[at], self.names[at], first.columns[at], self.declared[at]
            )
            self.findings += assumed
            if flag:
                self.dates[at] = DateStyle(replace(rule, order=flag))
            else:
                self.dates[at] = overrides.date_style(rule, survey, proofs[at], partial(later_order, at))
            if survey.words and not survey.dates:
                self._check_kind(
                    first, at, dates.parse(first.columns[at], rule, self.declared[at]), "not dates", "dates"
                )
            self.conflicting |= max(survey.fits.values(), default=0) < survey.ordered
        self.findings += overrides.remarks(
            (overrides.order_remark(style.rule.order), self.names[at])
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
