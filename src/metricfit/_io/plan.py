"""How one file or frame is to be read for a schema: where each column is, and how its cells are written."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from metricfit._errors import InputError, listed, quote
from metricfit._io import arrow
from metricfit._io.cells import dates, numbers
from metricfit._io.cells.words import missing_words
from metricfit._io.names import Finder
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Schema
from metricfit._io.source import Chunk, Source, Wanted

_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

# Gives later cells of the column at a position, a block at a time.
LookAhead = Callable[[int], Iterable[arrow.Column]]


@dataclass
class Plan:
    schema: Schema
    features: dict[str, int]  # Positions by name,
    roles: dict[str, int]  # and by role.
    missing: frozenset[str]
    styles: dict[int, numbers.Style] = field(default_factory=dict)  # For numbers that come as text.
    orders: dict[int, str | None] = field(default_factory=dict)  # For every column of dates.
    percent: set[int] = field(default_factory=set)
    wanted: Wanted = field(default_factory=lambda: Wanted([]))
    remarks: list[str] = field(default_factory=list)


def locate(schema: Schema, names: list[str], source: Source, *, labelled: bool, training: bool) -> Plan:
    """Find the schema's columns among `names`."""
    plan = Plan(schema, {}, {}, frozenset())
    asked = schema.roles.columns
    if source.positional or (schema.positional and not set(schema.features) <= set(names)):
        names = _by_position(plan, names, source, asked.values())
    finder = Finder(names, source.name)
    found = finder.find_all([*schema.features, *asked.values()])
    if absent := [name for name in schema.features if name not in found]:
        raise finder.absent(
            absent, "the model needs it" if len(absent) == 1 else "the model needs them", found.values()
        )
    plan.features = {name: found[name] for name in schema.features}
    for role, name in asked.items():
        if role != "id" and not labelled:
            continue
        if name in found:
            plan.roles[role] = found[name]
        elif training or role in ("target", "scores"):
            raise finder.absent([name], f"--{role}", found.values())
        elif role in ("id", "weight", "group"):
            plan.remarks.append(f"There is no column {quote(name)}, so --{role} was not applied.")
    if not training:
        plan.roles.pop("time", None)
    return plan


def _by_position(plan: Plan, names: list[str], source: Source, roles: Iterable[str]) -> list[str]:
    """Give nameless columns the names of the training table's, if there are as many."""
    schema, roles = plan.schema, set(roles)
    own = range(len(names) - source.added)
    free = [at for at in own if source.positional or names[at] not in roles]
    order = schema.dialect.get("order", list(schema.features))
    for left_out in (set(), {schema.roles.target}, roles, set(order) - set(schema.features)):
        known = [name for name in order if name not in left_out]
        if len(known) == len(free) and (source.positional or not roles & set(known)):
            if source.format == "csv" and not schema.positional:
                plan.remarks.append("The columns were matched to the model's by their position.")
            renamed = dict(zip(free, known))
            return [renamed.get(at, name) for at, name in enumerate(names)]
    if not schema.features:
        return names
    raise InputError(
        f"{source.name}: there are {len(free)} columns, and they are matched by position, "
        f"but the model needs {len(schema.features)}: {listed(schema.features)}."
    )


class Planner:
    """Settles each column's spelling from a flag, its own cells, the other columns, and then the model."""

    def __init__(
        self, plan: Plan, names: Sequence[str], sample: Chunk, source: Source, options: ReadOptions
    ) -> None:
        self.plan, self.names, self.sample, self.source, self.options = plan, names, sample, source, options
        self.trained = plan.schema.dialect
        self.trained_name = {at: name for name, at in plan.features.items()}

    def complete(self, look_ahead: LookAhead) -> Plan:
        plan, schema = self.plan, self.plan.schema
        plan.missing = missing_words([*self.options.missing, *self.trained.get("missing", ())])
        features = tuple(plan.features[name] for name in schema.numbers)
        numeric = [*features, *(plan.roles[role] for role in ("weight", "scores") if role in plan.roles)]
        dated = [plan.features[name] for name in schema.dates]
        if (time := plan.roles.get("time")) is not None:
            (dated if self._holds_dates(time) else numeric).append(time)
        plain = self._settle_numbers(numeric)
        self._settle_dates(dated, look_ahead)
        textual = {plan.features[name] for name in schema.categories + schema.texts}
        textual |= {at for role, at in plan.roles.items() if role in ("target", "id", "group", "checked")}
        columns = sorted({*plan.features.values(), *plan.roles.values()}) or (
            [] if self.source.sparse else [0]
        )
        apart = textual.union(plan.roles.values())
        plan.wanted = Wanted(columns, frozenset(plain - textual), () if apart & set(features) else features)
        return plan

    def _holds_dates(self, at: int) -> bool:
        column = self.sample.columns[at]
        if arrow.is_number(column) or arrow.is_date(column):
            return arrow.is_date(column)
        return not numbers.survey(column, self.plan.missing).is_numeric

    def _settle_numbers(self, positions: list[int]) -> set[int]:
        """Choose a style for each column of text, and return those that Arrow can read unaided."""
        surveys = {
            at: numbers.survey(self.sample.columns[at], self.plan.missing)
            for at in positions
            if not arrow.is_number(self.sample.columns[at])
        }
        proven = {survey.decimal for survey in surveys.values()} - {None}
        signs = proven or {self._likely_decimal(at, survey) for at, survey in surveys.items()} - {None}
        shared = self.source.decimal or (signs.pop() if len(signs) == 1 else None)
        for at, survey in surveys.items():
            self._check_kind(at, survey.numbers, survey.words, "numbers")
            decimal = self.options.decimal or survey.decimal or shared or self._last_resort(at, survey)
            style = numbers.Style(decimal, unit=survey.unit)
            self.plan.styles[at] = self._with_percent(at, style) if survey.percent else style
        self._remark_on_numbers(surveys)
        return {at for at, survey in surveys.items() if survey.plain and self.plan.styles[at].decimal != ","}

    def _remark_on_numbers(self, surveys: dict[int, numbers.NumberSurvey]) -> None:
        groups: dict[str, list[str]] = {}
        for at, survey in surveys.items():
            style = self.plan.styles[at]
            if style.decimal == "," and (survey.decimal or survey.two_ways):
                groups.setdefault("The decimal sign is a comma (--decimal) in", []).append(self.names[at])
            elif style.decimal == "." and any("," in cell for cell in survey.two_ways):
                groups.setdefault("Commas separate thousands (--decimal) in", []).append(self.names[at])
            if survey.percent:
                value = "0.05" if style.percent == 100 else "5"
                groups.setdefault(f"5% is read as {value} in", []).append(self.names[at])
            if style.unit:
                groups.setdefault(f"The unit {quote(style.unit)} was dropped in", []).append(self.names[at])
        self.plan.remarks += [f"{start} {listed(names, 5)}." for start, names in groups.items()]

    def _has_doubt(self, survey: numbers.NumberSurvey) -> bool:
        """Cells such as 1.234 are in doubt only where decimal commas are at home: between semicolons."""
        return any("," in cell or self.source.separator == ";" for cell in survey.two_ways)

    def _likely_decimal(self, at: int, survey: numbers.NumberSurvey) -> str | None:
        """Evidence short of proof, for a column in which every sign could be either kind."""
        if not self._has_doubt(survey):
            return None
        # Someone who writes 594 without decimals does not write 15.020 with them.
        zeros = any(cell.rstrip().endswith("0") for cell in survey.two_ways)
        if survey.small_integers and (zeros or len(survey.two_ways) >= 50):
            return "." if "," in survey.two_ways[0] else ","
        known = self.trained.get("typical", {}).get(self.trained_name.get(at))
        if known and len(survey.two_ways) >= 10:
            near = [sign for sign in ".," if self._distance(at, numbers.Style(sign), known) < 1]
            return near[0] if len(near) == 1 else None
        return None

    def _last_resort(self, at: int, survey: numbers.NumberSurvey) -> str | None:
        if not self._has_doubt(survey):
            return None
        trained = self.trained.get("decimal", {}).get(self.trained_name.get(at))
        if trained and self.trained.get("sep") == self.source.separator:
            return str(trained)
        if sign := self._likely_decimal(at, survey):
            return sign
        row = arrow.as_text(self.sample.columns[at]).to_pylist().index(survey.two_ways[0])
        raise InputError(two_ways(self.sample.place(row), self.names[at], survey.two_ways[0]))

    def _distance(self, at: int, style: numbers.Style, known: float) -> float:
        """How many powers of ten the column, read in this style, is from a known size."""
        size = numbers.typical(numbers.parse(self.sample.columns[at], style, self.plan.missing).values)
        return abs(math.log10(size) - math.log10(known)) if size else math.inf

    def _with_percent(self, at: int, style: numbers.Style) -> numbers.Style:
        """5% is 0.05, unless the model, or the column's other cells, have such numbers as 5."""
        self.plan.percent.add(at)
        name = self.trained_name.get(at)
        known = None if name in self.trained.get("percent", ()) else self.trained.get("typical", {}).get(name)
        if known is None:
            unmarked = numbers.parse(
                self.sample.columns[at], replace(style, percent=math.nan), self.plan.missing
            )
            known = numbers.typical(unmarked.values)
        if known is None:
            return style
        choices = [style, replace(style, percent=1.0)]
        return min(choices, key=lambda choice: self._distance(at, choice, known))

    def _check_kind(self, at: int, good: int, words: int, kind: str) -> None:
        """Refuse a column that holds nothing of its kind. In a handful of rows, a word may be a stray."""
        if good == 0 and words >= 10 and self.trained_name.get(at) not in self.plan.schema.undecided:
            cells = arrow.as_text(self.sample.columns[at]).to_pylist()
            row = next(row for row, cell in enumerate(cells) if cell and cell.strip())
            raise InputError(
                f"{self.sample.place(row)}, column {quote(self.names[at])}: {kind} are needed, "
                "but it holds text "
                f"such as {quote(cells[row])}. Check the column, or declare the text missing with --missing."
            )

    def _settle_dates(self, positions: list[int], look_ahead: LookAhead) -> None:
        surveys = {at: dates.survey(self.sample.columns[at], self.plan.missing) for at in positions}
        proven = {survey.order for survey in surveys.values()} - {None}
        shared = proven.pop() if len(proven) == 1 else None
        for at, survey in surveys.items():
            if survey.words and not survey.dates:
                strays = dates.parse(self.sample.columns[at], None, self.plan.missing).words
                failed = 0 if strays is None else int(strays.sum())
                self._check_kind(at, survey.words - failed, failed, "dates")
            order = self.options.date_order or survey.order or shared
            if order is None and survey.two_ways:
                later = (dates.survey(column, self.plan.missing).order for column in look_ahead(at))
                order = shared = next(filter(None, later), None)
            if order is None and survey.two_ways:
                order = self.trained.get("date_order", {}).get(self.trained_name.get(at), survey.likelier)
                self.plan.remarks.append(
                    f"Column {quote(self.names[at])}: the order of day and month is ambiguous, as in "
                    f"{quote(survey.two_ways)}. It was read {_ORDER_WORDS[order]}; set it with --date-order."
                )
            elif order and (survey.order or survey.two_ways) and not self.options.date_order:
                self.plan.remarks.append(
                    f"Dates in {quote(self.names[at])} are {_ORDER_WORDS[order]} (--date-order)."
                )
            self.plan.orders[at] = order


def two_ways(place: str, column: str, cell: str) -> str:
    return (
        f"{place}, column {quote(column)}: {quote(cell)} could have decimals or thousands, and no other cell "
        'settles it. Add --decimal "." or --decimal "," to say which is the decimal sign.'
    )
