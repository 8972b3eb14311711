"""How one file or frame is read for a schema: where each column is, and which rule reads it.

A flag, or the file's own cells, may prove another dialect than the reading plan's. Whatever is settled
here, a cell is never read otherwise than it would be alone without a warning.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._findings import Finding
from metricfit._io import arrow, dates, numbers
from metricfit._io.numbers import Parsed
from metricfit._io.options import ReadOptions
from metricfit._io.schema import DATE_UNITS, NUMERIC_ROLES, DateRule, NumberRule, Schema, flag
from metricfit._io.source import Chunk, Head, Source, Wanted
from metricfit._io.styles import (
    CLEAR,
    DateStyle,
    NumberStyle,
    date_style,
    number_style,
    order_beside,
    pooled_proofs,
    weighed,
)
from metricfit._io.words import Finder, declared_words, fold, loose

ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
UNIT_WORDS = {
    "days": "a spreadsheet's days since 30 December 1899",
    "s": "Unix seconds",
    "ms": "Unix milliseconds",
    "us": "Unix microseconds",
    "ns": "Unix nanoseconds",
}


def find_columns(schema: Schema, names: list[str], source: str) -> tuple[Finder, dict[str, int]]:
    """Find the columns that the schema needs. One that training left out is never taken for another."""
    finder = Finder(names, source)
    order = schema.plan.order
    respelled = {loose(name) for name in schema.roles.columns.values() if name not in order}
    others = [name for name in order if loose(name) not in respelled] if respelled else order
    return finder, finder.find_all(schema.needed, others=others)


def _by_position(schema: Schema, names: list[str], source: Source) -> list[str]:
    """Give nameless columns the names of the training table's, if there are as many."""
    roles = {*schema.roles.columns.values(), *schema.roles.targets} - set(schema.numbers)
    free = [at for at in range(len(names) - source.added) if source.positional or names[at] not in roles]
    order = schema.plan.order or list(schema.features)
    others = set(order) - set(schema.features)
    target, time = schema.roles.target, schema.roles.time
    for left_out in (set(), {target}, roles - {schema.time_feature}, roles, others, others | {time}):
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


def holds_dates(column: arrow.Column, declared: Collection[str]) -> bool:
    """Whether a column of times gives them as dates, and not as numbers."""
    return arrow.is_date(column) or not (
        arrow.is_number(column) or numbers.survey(column, declared).is_numeric
    )


def stated_format(options: ReadOptions, name: str) -> str | None:
    """The FORMAT of --type NAME=date:FORMAT."""
    kinds = (kind for column, kind in options.types.items() if loose(column) == loose(name))
    return next(kinds, "").partition(":")[2] or None


class Purpose(NamedTuple):
    """What a pass over the rows reads."""

    schema: Schema
    labelled: bool = True  # Whether it reads the label and the other roles, or only the ID.
    # Outside training, the ID, weight, group and checked columns may be absent, and the time is not read.
    training: bool = False
    ids: bool = True  # Whether it reads the ID and the kept columns.
    consume: bool = True  # Whether it uses up a pipe.


# Gives later cells of the column at a position, a block at a time.
LookAhead = Callable[[int], Iterable[arrow.Column]]


class FilePlan:
    """The columns of one file, by their positions, and the style in which each is read."""

    def __init__(
        self, purpose: Purpose, head: Head, source: Source, options: ReadOptions, look_ahead: LookAhead
    ) -> None:
        self.schema = schema = purpose.schema
        self.names, self.training, self.typed = head.names, purpose.training, source.typed
        self.findings: list[Finding] = []
        self.conflicting = False  # Whether the first rows prove two dialects.
        self._locate(source, purpose.labelled)
        if not purpose.ids:
            self.roles.pop("id", None)
            self.kept.clear()
        known = {at: name for name, at in self.features.items()}
        known |= {at: schema.roles.columns[role] for role, at in self.roles.items()}
        known |= dict(zip(self.targets, schema.roles.targets))
        self.declared = self._declared(known, options)
        features = tuple(self.features[name] for name in schema.numbers)
        numeric = [*features, *(self.roles[role] for role in NUMERIC_ROLES if role in self.roles)]
        dated = [self.features[name] for name in schema.dates if name in self.features]
        first = head.chunk
        date_rules = {at: schema.plan.dates.get(known[at], DateRule()) for at in dated}
        if (at := self.roles.get("time")) is not None and at not in dated:
            name, cells = known[at], (first.columns[at], self.declared[at])
            packed = None if name in schema.plan.numbers else dates.packed_format(*cells)
            if name in schema.plan.dates or packed or stated_format(options, name) or holds_dates(*cells):
                date_rules[at] = schema.plan.dates.get(name, DateRule(format=packed))
            else:
                numeric.append(at)
        for at, rule in date_rules.items():
            date_rules[at] = replace(rule, format=stated_format(options, known[at]) or rule.format)
        rules = {at: schema.plan.number_rule(known[at]) for at in numeric}
        plain = self._style_numbers(rules, first, options.decimal, source.separator)
        self._style_dates(date_rules, first, options.date_order, look_ahead)
        self.wanted = self._wanted(features, plain, source.sparse)

    @property
    def may_lack_weights(self) -> bool:
        """Whether the weights are only training's, which the alarms use where they can be read."""
        return self.schema.watched and "weight" not in self.schema.asked

    def _locate(self, source: Source, labelled: bool) -> None:
        """Find each feature and kept column by its name, and each role's column by the role."""
        schema, names = self.schema, self.names
        if source.positional or (schema.positional and not set(schema.features) <= set(names)):
            names = _by_position(schema, names, source)
            if source.format == "csv" and schema.features and not schema.positional:
                self._note_names("The columns were matched to the model's by their position.", [])
        finder, positions = find_columns(schema, names, source.name)
        self.features = {name: positions[name] for name in schema.features if name in positions}
        absent = [name for name in schema.features if name not in positions]
        if needed := [name for name in absent if self.training or name != schema.time_feature]:
            purpose = f"{'history' if schema.copied else 'the model'} needs {'them' if needed[1:] else 'it'}"
            raise finder.absent(needed, purpose, positions.values())
        if absent:
            message = (
                f"There is no column {listed(absent)}, which was the model's --time. The rows were scored "
                "without its hour, its weekday and its gaps to other dates, so the figures from training may "
                "not hold."
            )
            self.findings.append(Finding.warning("absent-column", message, absent))
        self.roles = self._locate_roles(finder, positions, labelled)
        targets = schema.roles.targets if "target" in self.roles else ()
        if absent := [name for name in targets if name not in positions]:
            raise finder.absent(absent, "--targets", positions.values())
        self.targets = [positions[name] for name in targets]
        self.keys = [
            finder.find_all([name]).get(name) for name in schema.keys if self.training or schema.watched
        ]
        self.has_slots = schema.roles.has_budget and (self.training or "slots" in schema.asked)
        self.slots = {
            flag: finder.find(name, flag) for flag, name in schema.slot_columns.items() if self.has_slots
        }
        if schema.copied:
            self.kept = finder.find_all(schema.kept)
        else:
            self.kept = {name: finder.find(name, "--keep") for name in schema.kept}
            self.kept |= self.features if schema.quoted else {}
        self._check_names(finder, source)

    def _locate_roles(self, finder: Finder, positions: dict[str, int], labelled: bool) -> dict[str, int]:
        roles = {}
        for role, name in self.schema.roles.columns.items():
            asked = role in self.schema.asked or (
                role == "weight" and self.schema.watched and name in positions
            )
            if not asked and ((role != "id" and not labelled) or (role == "time" and not self.training)):
                continue
            if name in positions:
                roles[role] = positions[name]
            elif role == "target" and self.schema.copied:
                continue
            elif self.training or asked or role in ("target", "scores", "amount", "against"):
                raise finder.absent([name], flag(role), positions.values())
            elif role in ("id", "weight", "group"):
                self._note_names(f"There is no column {quote(name)}, so --{role} was not applied.", [name])
        return roles

    def _note_names(self, message: str, columns: list[str]) -> None:
        self.findings.append(Finding.info("column-names", message, columns))

    def _check_names(self, finder: Finder, source: Source) -> None:
        """Report the columns that are lacking, spelled otherwise, or unknown to the first file."""
        schema = self.schema
        if lacking := [name for name in schema.kept if name not in self.kept]:
            message = f"{source.name}: there is no column {listed(lacking)}, so its cells were left blank."
            self._note_names(message, lacking)
        if renamed := [name for name, at in self.features.items() if fold(finder.names[at]) != fold(name)]:
            theirs = listed(finder.names[self.features[name]] for name in renamed)
            self._note_names(
                f"Matched without spaces and punctuation: {theirs} to {listed(renamed)}.", renamed
            )
        if keys := [name for name in schema.features if name in source.omitted]:
            message = (
                f"None of the first rows has the key {listed(keys)}. A row without it has a missing cell."
            )
            self.findings.append(Finding.warning("absent-column", message, keys))
        if not (self.training and schema.features):
            return
        known = set(finder.find_all([*schema.needed, *schema.plan.order]).values())
        if late := [name for at, name in enumerate(finder.names) if at not in known]:
            message = (
                f"Not {'copied' if schema.copied else 'learned from'}, since the first file lacks it: "
                f"{listed(late)}. Add it to every file, even if it is blank there."
            )
            self.findings.append(Finding.warning("late-column", message, late))

    def _declared(self, known: dict[int, str], options: ReadOptions) -> dict[int, frozenset[str]]:
        """Each column's words for missing, from the model and from the flag."""
        plan = self.schema.plan
        names = [known.get(at, name) for at, name in enumerate(self.names)]
        words, within = Finder(names, "--missing").sort_missing(options.missing)
        everywhere = declared_words([*plan.missing, *words])
        added = {at: [*plan.missing_in.get(name, ()), *within.get(at, ())] for at, name in known.items()}
        return {at: everywhere | declared_words(more) if more else everywhere for at, more in added.items()}

    def _wanted(self, features: tuple[int, ...], plain: set[int], sparse: bool) -> Wanted:
        textual = {self.features[name] for name in self.schema.categories + self.schema.texts}
        textual |= {at for role, at in self.roles.items() if role in ("target", "id", "group", "checked")}
        textual |= {
            at
            for at in (*self.kept.values(), *self.keys, *self.targets, *self.slots.values())
            if at is not None
        }
        columns = sorted({*self.features.values(), *self.roles.values(), *textual}) or ([] if sparse else [0])
        percentages = (at for at, style in self.numbers.items() if style.rule.has_percent)
        apart = textual.union(self.roles.values(), percentages)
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
        planned = {at: rules[at].decimal for at in surveys}
        proofs = pooled_proofs(planned, {at: survey.decimal for at, survey in surveys.items()})
        for at in () if flag else rules:
            style = number_style(rules[at], proofs.get(at), sep, self.schema.plan.sep)
            if at in surveys and proofs[at] in (None, rules[at].decimal):
                style = weighed(style, surveys[at], scoring=not self.training)
            self.numbers[at] = style
        spared = self.roles.get("weight") if self.may_lack_weights else None
        for at, survey in surveys.items():
            if (not survey.numbers or survey.unit) and at != spared:
                parsed = numbers.parse(first.columns[at], self.numbers[at].rule, self.declared[at])
                self._check_kind(first, at, parsed, "words", "numbers")
        self.conflicting |= any(survey.only["."] and survey.only[","] for survey in surveys.values())
        return {at for at, survey in surveys.items() if survey.plain and self.numbers[at].rule.decimal != ","}

    def _style_dates(
        self, rules: dict[int, DateRule], first: Chunk, flag: str | None, look_ahead: LookAhead
    ) -> None:
        self.dates: dict[int, DateStyle] = {}
        columns = {at: dates.respelled(first.columns[at], rule) for at, rule in rules.items()}
        surveys = {at: dates.survey(columns[at], self.declared[at]) for at in rules}
        planned = {at: rule.order for at, rule in rules.items()}
        proofs = pooled_proofs(planned, {at: order_beside(planned[at], surveys[at]) for at in rules})
        for at, survey in surveys.items():
            rule = self._with_unit(rules[at], at, columns[at])
            if flag:
                self.dates[at] = DateStyle(replace(rule, order=flag))
            else:
                later = look_ahead(at) if survey.two_ways else ()
                order = proofs[at] or dates.first_order(later, self.declared[at])
                self.dates[at] = date_style(rule, survey, order)
            if survey.words and not survey.dates:
                parsed = dates.parse(first.columns[at], rule, self.declared[at])
                self._check_kind(first, at, parsed, "not dates", "dates")
            self.conflicting |= max(survey.fits.values(), default=0) < survey.ordered

    def _with_unit(self, rule: DateRule, at: int, column: arrow.Column) -> DateRule:
        """The rule for a file that may give these dates as numbers. A finding says what it assumes."""
        name, values = self.names[at], dates.given_numbers(column, self.declared[at])
        unit = dates.counted_in(values)
        if unit and rule.early and unit != rule.unit and (rule.unit or unit not in ("days", "digits")):
            if rule.unit is None or np.isfinite(values).sum() >= CLEAR:
                rule = replace(rule, unit=unit if unit in DATE_UNITS else None)
            read_as = UNIT_WORDS.get(rule.unit or "", "YYYYMMDD")
            message = (
                f"Column {quote(name)}: its numbers were read as {read_as}, but near 1970 a number's size "
                "does not tell what it counts. Give dates, as in 1968-05-31."
            )
            self.findings.append(Finding.warning("ambiguous-cells", message, [name]))
        elif unit == "days" and (values >= dates.SERIALS[0]).any():
            rule = replace(rule, unit="days") if rule.early else rule
            message = (
                f"Column {quote(name)}: its numbers were read as {UNIT_WORDS['days']}. "
                "SAS and Stata count from 1960, and R from 1970: export those as dates."
            )
            self.findings.append(Finding.info("dialect", message, [name]))
        return rule

    def _check_kind(self, first: Chunk, at: int, parsed: Parsed, stray: str, kind: str) -> None:
        """Refuse a column that holds nothing of its kind. In a handful of rows, a word may be a stray."""
        undecided = any(self.features[name] == at for name in self.schema.undecided)
        strays = parsed.odd.get(stray, np.zeros(0, bool))
        if strays.sum() >= 10 and np.isnan(parsed.values).all() and not undecided:
            place, cell = first.first_cell(at, strays)
            raise InputError(
                f"{place}, column {quote(self.names[at])}: {kind} are needed, but it holds text such as "
                f"{quote(cell)}. Check the column, or declare the text missing with --missing."
            )
