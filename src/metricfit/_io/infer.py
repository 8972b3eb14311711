"""Deciding the schema, with its reading plan, from the prefix of a table."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._findings import Finding
from metricfit._io import arrow, classes, dates, labels, numbers, rules, words
from metricfit._io import options as limits
from metricfit._io.file_plan import holds_dates
from metricfit._io.options import ReadOptions
from metricfit._io.part import Part, Prefix, code_page, read_prefix
from metricfit._io.people import is_named_for_people, names_people
from metricfit._io.schema import CALENDAR, LEFT_OUT, NUMERIC_ROLES, ReadingPlan, Roles, Schema, flag
from metricfit._io.words import Finder, declared_words
from metricfit._types import Array

Inferred = tuple[Schema, list[Finding]]

_QUEUE_NAMES = ("chance", "p_wrong")
_MOST_KEYS = 3
_FEWEST_COMPARED, _ROWS_COMPARED = 10, 300
_NOTES = {
    "date": "Read as dates",
    "category": "Read as categories",
    "text": "Read as free text, and hashed word by word",
    "late": "Blank in the first rows, so judged by later ones",
    "undecided": "Blank in the first rows, so read as both numbers and categories",
    "id": "Left out as ID-like, since nearly every value differs",
    "index": "Left out, for being a frame's stored index",
    "review": "Left out, for being filled only in reviewed rows, which tells of their labels",
    "blank": "Left out, for being blank",
    "nested": "Left out, for holding lists or records",
}
_KEEPING = {"id": "--id writes it out", "type": "--type keeps it"}
# By kind and option, what a note advises unless that option was given.
_HINTS = {
    "category": {"type": "--type overrides it"},
    "undecided": {"type": "--type settles it"},
    "id": _KEEPING,
    "index": _KEEPING,
    "review": {"checked_chance": "--checked-chance takes a queue's chances", "type": _KEEPING["type"]},
}


class _Evidence:
    """What a schema is decided from: the first rows, and what the flags say of their columns."""

    def __init__(self, prefix: Prefix, options: ReadOptions, types: Mapping[str, str]) -> None:
        self.prefix, self.options = prefix, options
        self.columns, self.source = prefix.columns, prefix.first.source
        self.finder = Finder(list(prefix.columns), prefix.first.name)
        everywhere, within = self.finder.sort_missing(options.missing)
        self.plan = ReadingPlan(  # As yet without rules.
            missing=everywhere,
            missing_in={self.finder.names[at]: texts for at, texts in within.items()},
            sep=self.source.separator if len(prefix.separators) == 1 else None,
            encoding=code_page(prefix.parts),
        )
        self.declared = {name: declared_words(self.plan.missing_words(name)) for name in self.columns}
        self.told = {self.spelling(name, "--type"): kind.partition(":")[0] for name, kind in types.items()}
        self.told |= dict.fromkeys(self.source.computed, "number")

    def spelling(self, name: str, flag: str) -> str:
        """A column's name as the table spells it."""
        return self.finder.names[self.finder.find(name, flag)]

    def kind(self, name: str) -> str:
        return self.told.get(name) or rules.kind_of(name, self.columns[name], self.declared[name])

    def is_dated(self, time: str) -> bool:
        """Whether the column of --time holds dates, and not plain numbers."""
        if (kind := self.kind(time)) == "date" or time in self.told:
            return kind == "date"
        packed = dates.packed_format(self.columns[time], self.declared[time])
        later = self.prefix.later(time) if packed == "%Y%m" else ()  # Weeks start as months do.
        return bool(packed) and all(dates.packed_format(cells, self.declared[time]) for cells in later)

    def is_numeric(self, name: str) -> bool:
        return numbers.survey(self.columns[name], self.declared[name]).is_numeric


def infer(parts: list[Part], roles: Roles, options: ReadOptions, features: bool) -> Inferred:
    """Decide the schema, and say what was assumed. Without `features`, it has only the roles."""
    prefix = read_prefix(parts, [*roles.columns.values(), *roles.ignore, *roles.targets, *options.types])
    sparse = prefix.first.source.sparse
    evidence = _Evidence(prefix, options, options.types if features and not sparse else {})
    schema = Schema(_spelled_roles(roles, evidence), sparse=sparse and features, plan=evidence.plan)
    schema = _with_labels(schema, evidence, prefix.complete)
    schema, kinds = _with_features(schema, evidence) if features and not sparse else (schema, [])
    schema, assumed = _with_rules(schema, evidence)
    schema, sentinels = _with_sentinels(schema, evidence)
    return schema, kinds + assumed + sentinels


def infer_copied(
    prefix: Prefix, roles: Roles, options: ReadOptions, *, numbers: Iterable[str], groups: Iterable[str]
) -> Inferred:
    """A schema that copies every column, and reads only the roles, these numbers and these groups.

    Names are spelled as in the table, and the target is optional. It need not have both classes.
    """
    evidence, names = _Evidence(prefix, options, options.types), tuple(prefix.columns)
    dated = (roles.time,) if roles.time and evidence.is_dated(roles.time) else ()
    plan = replace(evidence.plan, ids=list(dict.fromkeys(groups)), order=list(names))
    schema = Schema(roles, tuple(numbers), dated, tuple(plan.ids), plan=plan, kept=names, copied=True)
    if roles.target is not None:
        schema = _with_labels(schema, evidence, complete=False)
    schema, assumed = _with_rules(schema, evidence)
    schema, sentinels = _with_sentinels(schema, evidence)
    return schema, assumed + sentinels


def kinds_of_events(prefix: Prefix, options: ReadOptions) -> dict[str, str]:
    """Whether each column of a table of events is a "date", a "number" to add up or a "code" to count."""
    evidence, kinds = _Evidence(prefix, options, options.types), {}
    for at, name in enumerate(prefix.columns):
        kind = evidence.told.get(name) or _guessed_kind(evidence, at, name)
        is_named = name not in evidence.told and (rules.names_a_code(name) or _is_personal(evidence, name))
        kinds[name] = "code" if kind in ("category", "id") or (kind == "number" and is_named) else kind
    return kinds


def infer_apart(
    prefix: Prefix, options: ReadOptions, name: str, flag: str, trained: Schema
) -> tuple[str, Schema, frozenset[str]]:
    """One column as the table spells it, a schema that has it by its kind, and its words for missing.

    A feature of the `trained` schema is read as it was there, unless --type says otherwise.
    """
    evidence = _Evidence(prefix, options, options.types)
    name = evidence.spelling(name, flag)
    missing = evidence.declared[name] | declared_words(trained.plan.missing_words(name))
    if name not in evidence.told and name in trained.features:
        return name, trained, missing
    kind, schema = evidence.kind(name), Schema(Roles(), plan=evidence.plan)
    if kind == "number" or (kind == "id" and evidence.is_numeric(name)):
        schema = replace(schema, numbers=(name,))
    elif kind == "date":
        schema = replace(schema, dates=(name,))
    return name, _with_rules(schema, evidence)[0], missing


def _spelled_roles(roles: Roles, evidence: _Evidence) -> Roles:
    """Spell each name as the table does."""
    finder = evidence.finder
    if roles.targets:
        targets = _label_columns(roles, finder)
        roles = replace(roles, target=targets[0], targets=targets)
    if evidence.source.format == "libsvm":
        roles = replace(roles, target="label")
    if roles.target is None:
        raise InputError(
            f"{finder.source}: name the column of labels with --target. The columns are "
            f"{listed(finder.names, 30)}."
        )
    columns: dict[str, Any] = {
        role: evidence.spelling(name, flag(role)) for role, name in roles.columns.items()
    }
    for role, name in columns.items():
        if role != "target" and name in (columns["target"], *roles.targets):
            raise InputError(f"Column {quote(name)} cannot be both --target and {flag(role)}.")
    if roles.per in CALENDAR and roles.time is None and not finder.find_all([roles.per]):
        raise InputError(f"--per {roles.per} needs --time, to name a column of dates.")
    ignore = finder.find_listed(roles.ignore, "--ignore")
    remember = [evidence.spelling(name, "--remember") for name in roles.remember]
    if taken := [name for name in remember if name in (*columns.values(), *ignore, *roles.targets)]:
        raise InputError(f"--remember learns a column, so {quote(taken[0])} cannot have another role too.")
    return replace(roles, ignore=tuple(ignore), remember=tuple(remember), **columns)


def _label_columns(roles: Roles, finder: Finder) -> tuple[str, ...]:
    """The columns that --targets names, or whose names fit its patterns."""
    names: list[str] = []
    for entry in roles.targets:
        fitting = [] if entry in finder.names else [name for name in finder.names if fnmatchcase(name, entry)]
        names += fitting or finder.find_listed([entry], "--targets")
    ignored = finder.find_listed(roles.ignore, "--ignore")
    names = [name for name in dict.fromkeys(names) if name not in ignored]
    if not 2 <= len(names) <= classes.MOST_CLASSES:
        raise InputError(
            f"--targets takes from 2 to {classes.MOST_CLASSES} columns of labels, and names {len(names):,}: "
            f"{listed(names)}. For one column, use --target."
        )
    return tuple(names)


def _with_labels(schema: Schema, evidence: _Evidence, complete: bool) -> Schema:
    """Choose the negative and the positive label. `complete` says that every row has been seen."""
    roles, source, target = schema.roles, evidence.source, schema.roles.target or ""
    if roles.targets:
        return replace(schema, roles=replace(roles, positive=1), negative=0, closed=True)
    codes, values, counts = labels.distinct(evidence.columns[target], typed=source.typed)
    seen = labels.real(list(zip(values, counts.tolist())), roles.positive, evidence.declared[target])
    where = f"{source.name}: {'' if complete else 'in its first rows, '}column {quote(target)}"
    if not seen and complete:
        raise InputError(f"{where} is blank in every row. Check that --target names the labels.")
    every = classes.without_blanks(list(zip(values, counts.tolist())), evidence.declared[target])
    if roles.classes == "many" or (roles.classes and classes.are_many(every)):
        told = source.sparse or evidence.told.get(target) == "category"
        classes.check_classes(every, where, target, told=told)
        return replace(schema, roles=replace(roles, classes="many"))
    try:
        negative, positive = labels.choose_pair(seen, roles.positive, where)
    except InputError as error:  # If the rows are sorted by label, further classes may follow.
        is_sorted = not complete and np.count_nonzero(np.diff(codes[codes >= 0])) < len(values)
        raise (labels.UnclearLabels(*error.args) if is_sorted else error) from None
    closed = roles.positive is None
    schema = replace(
        schema, roles=replace(roles, positive=positive, classes=None), negative=negative, closed=closed
    )
    rule = labels.LabelRule(schema)
    if complete and all(rule.side(labels.key(label)) != 1 for label, _ in seen):
        raise InputError(f"{source.name}: {labels.never_positive(target, positive, seen)}")
    return schema


def _with_features(schema: Schema, evidence: _Evidence) -> Inferred:
    source, names = evidence.source, list(evidence.columns)
    by_kind = _sort_columns(evidence, schema.roles)
    given, findings = {*schema.roles.columns, *(["type"] if evidence.options.types else [])}, []
    for kind in (kind for kind in _NOTES if by_kind[kind]):
        hints = ", ".join(hint for option, hint in _HINTS.get(kind, {}).items() if option not in given)
        message = f"{_NOTES[kind]}{hints and f' ({hints})'}: {listed(by_kind[kind])}."
        findings.append(Finding.info("column-kind", message, by_kind[kind]))

    def of_kind(*wanted: str) -> tuple[str, ...]:
        chosen = {name for kind in wanted for name in by_kind[kind]}
        return tuple(name for name in names if name in chosen)

    loose: dict[str, list[str]] = {name: [] for name in of_kind("text", "undecided")}
    ids = [name for name in by_kind["category"] if rules.holds_ids(name, evidence.columns[name])]
    left_out = {name: kind for kind in LEFT_OUT for name in by_kind[kind]}
    order = names[: len(names) - source.added]
    schema = replace(
        schema,
        numbers=of_kind("number", "undecided"),
        dates=of_kind("date"),
        categories=of_kind("category", "undecided"),
        texts=of_kind("text"),
        undecided=of_kind("undecided"),
        keys=_keys(evidence, schema.roles, by_kind),
        positional=source.positional,
        added=source.computed,
        plan=replace(schema.plan, loose=loose, ids=ids, left_out=left_out, order=order),
    )
    if not schema.features:
        reasons = [finding.message for finding in findings[-2:]]
        if by_kind["person"]:
            reasons.append(
                f"Not learned, for naming people (--remember learns it): {listed(by_kind['person'])}."
            )
        raise InputError(" ".join([f"{source.name}: no column is left to learn from.", *reasons]))
    return schema, findings


def _keys(evidence: _Evidence, roles: Roles, by_kind: Mapping[str, list[str]]) -> tuple[str, ...]:
    """The unlearned columns whose values may repeat for one person or case, those of most values first."""
    ignored = [name for name in roles.ignore if _is_personal(evidence, name) or evidence.kind(name) == "id"]
    names = dict.fromkeys([*by_kind["person"], *filter(None, [roles.id]), *ignored, *by_kind["id"]])
    codes = {
        name: arrow.distinct(arrow.as_text(evidence.columns[name]))[0] for name in [*names, *roles.remember]
    }
    free = [name for name in names if not any(_holds(codes[name], codes[each]) for each in roles.remember)]
    ranked = sorted(free, key=lambda name: (name not in by_kind["person"], -codes[name].max(initial=0)))
    return () if roles.group else tuple(ranked[:_MOST_KEYS])


def _holds(key: Array, remembered: Array) -> bool:
    """Whether the rows of a remembered value mostly share their key, as a customer's do an email address.

    Such a key would hold each person out whole, and so nothing would be learned of any.
    """
    rows = min(len(key), len(remembered))  # A column that fills late has other rows.
    pairs = np.column_stack([remembered[:rows], key[:rows]])
    pairs = pairs[(pairs >= 0).all(axis=1)]
    with_key, alone = (np.unique(cells, axis=0, return_counts=True)[1] for cells in (pairs, pairs[:, 0]))
    return bool(2 * with_key @ (with_key - 1) > alone @ (alone - 1))


def _is_personal(evidence: _Evidence, name: str) -> bool:
    column = evidence.columns[name]
    in_matrix = evidence.source.format == "matrix" and arrow.is_number(column)
    if in_matrix or arrow.is_nested(column) or arrow.is_date(column):
        return False
    return names_people(name, column, complete=evidence.prefix.complete)


def _sort_columns(evidence: _Evidence, roles: Roles) -> dict[str, list[str]]:
    """The names of the columns that have no other role, by kind."""
    taken = {
        *(name for role, name in roles.columns.items() if role != "amount"),
        *roles.ignore,
        *roles.targets,
    }
    told = evidence.told
    if (amount := roles.amount) is not None:
        if amount in taken or told.get(amount, "number") != "number":
            raise InputError(
                f"The column of --amount, {quote(amount)}, is learned from as a number. So it cannot be "
                "ignored, have another --type, or have another role."
            )
        told = told | {amount: "number"}
    by_kind: dict[str, list[str]] = defaultdict(list)
    places = {name: at for at, name in enumerate(evidence.columns) if name not in taken}
    guess = {name: _guessed_kind(evidence, at, name) for name, at in places.items() if name not in told}
    if roles.checked is not None:
        guess |= dict.fromkeys(_review_columns(evidence, roles.checked, list(guess)), "review")
    blank = [name for name, kind in guess.items() if kind == "undecided"]
    by_kind["late"] = _fill_from_later_rows(evidence, blank)
    guess |= {name: _guessed_kind(evidence, places[name], name) for name in by_kind["late"]}
    people = [
        name
        for name in places
        if name not in (amount, *evidence.source.computed) and guess.get(name) != "date"
    ]
    people = [name for name in people if _is_personal(evidence, name)]
    people += [name for name in blank if guess[name] == "undecided" and is_named_for_people(name)]
    guess |= dict.fromkeys(people, "person")
    told = {name: kind for name, kind in told.items() if name in roles.remember or name not in people}
    told = {name: "category" for name in roles.remember if guess.get(name) in ("person", "id")} | told
    for name in places:
        by_kind[told.get(name) or guess[name]].append(name)
    time, hidden = roles.time, (*roles.ignore, roles.weight, roles.scores, roles.checked)
    if time and time not in hidden and evidence.is_dated(time):
        by_kind["date"].append(time)
    if not any(by_kind[kind] for kind in ("number", "date", "category", "text", "undecided")):
        # With nothing else to learn from, a run of numbers is meant as a feature.
        by_kind["number"] = list(filter(evidence.is_numeric, by_kind["id"]))
        by_kind["id"] = [name for name in by_kind["id"] if name not in by_kind["number"]]
    return by_kind


def _fill_from_later_rows(evidence: _Evidence, blank: list[str]) -> list[str]:
    """Put later cells of the first file in the place of these columns, and return those that got some."""
    first, head = evidence.prefix.heads[0]
    places = Finder(head.names, first.name).find_all(blank)
    later: dict[str, list[arrow.Column]] = {}
    most = limits.prefix_rows(len(evidence.columns))
    for chunk in first.look_ahead(sorted(places.values()), limits.BLANK_BLOCKS) if places else ():
        for name, at in list(places.items()):
            column = arrow.as_printed(chunk.columns[at])
            if name in later or rules.kind_of(name, column, evidence.declared[name]) != "blank":
                later.setdefault(name, []).append(column)
                if len(later[name]) > 1 and sum(map(len, later[name])) >= most:
                    del places[name]
        if not places:
            break
    evidence.columns |= {name: arrow.concat(pieces) for name, pieces in later.items()}
    return list(later)


def _review_columns(evidence: _Evidence, checked: str, names: list[str]) -> list[str]:
    """The columns that came with the verdicts: filled in just their rows, or named as a queue's are."""

    def filled(name: str, rows: Array) -> Array:
        if arrow.is_nested(cells := arrow.take(evidence.columns[name], rows)):
            return np.zeros(len(rows), bool)
        return words.coded(cells, evidence.declared[name], apart=()).codes >= 0

    def is_rare_elsewhere(name: str) -> bool:
        if name in _QUEUE_NAMES:
            return bool(filled(name, others).mean() < 0.5)
        return len(drawn) >= _FEWEST_COMPARED and not filled(name, others).any()

    verified = filled(checked, np.arange(len(evidence.columns[checked])))
    drawn, others = np.flatnonzero(verified)[:_ROWS_COMPARED], np.flatnonzero(~verified)[:_ROWS_COMPARED]
    if len(others) < _FEWEST_COMPARED:
        return []
    return [name for name in names if is_rare_elsewhere(name) and filled(name, drawn).all()]


def _guessed_kind(evidence: _Evidence, at: int, name: str) -> str:
    source, column, heads = evidence.source, evidence.columns[name], evidence.prefix.heads
    stored_index = at in source.indexes and (source.typed or not _has_fractions(column))
    if stored_index or rules.INDEX_NAME.fullmatch(name):
        return "index"
    kind = evidence.kind(name)
    if source.format == "matrix" and arrow.is_number(column) and kind not in ("blank", "date"):
        return "number"  # Whoever builds a matrix has chosen its columns.
    if kind == "number" and len(heads) > 1 and rules.is_counter(column[: heads[0][1].chunk.rows]):
        return "id"
    return "undecided" if kind == "blank" and not evidence.prefix.complete else kind


def _has_fractions(column: arrow.Column) -> bool:
    """Whether a column has fractions, which no row number has."""
    values = numbers.plain_values(column)
    return values is not None and bool((np.nan_to_num(values) % 1).any())


def _with_rules(schema: Schema, evidence: _Evidence) -> Inferred:
    prefix, declared, options = evidence.prefix, evidence.declared, evidence.options
    numeric = [*schema.numbers, *filter(None, map(schema.roles.columns.get, NUMERIC_ROLES))]
    dated = list(schema.dates)
    if (time := schema.roles.time) is not None and time not in dated:
        is_dated = holds_dates(prefix.columns[time], declared[time]) or evidence.is_dated(time)
        (dated if is_dated else numeric).append(time)
    number_rules, number_findings = rules.number_rules(prefix, numeric, declared, options.decimal)
    date_rules, date_findings = rules.date_rules(prefix, dated, declared, options)
    plan = replace(schema.plan, numbers=number_rules, dates=date_rules)
    return replace(schema, plan=plan), number_findings + date_findings


def _with_sentinels(schema: Schema, evidence: _Evidence) -> Inferred:
    missing_in, findings = dict(schema.plan.missing_in), []
    for name in (name for name in schema.numbers if name not in evidence.told):
        rule = schema.plan.numbers[name]
        if codes := rules.sentinels(evidence.columns[name], rule, evidence.declared[name]):
            missing_in[name] = [*missing_in.get(name, ()), *codes]
            message = (
                f"Column {quote(name)}: {listed(codes)} is far from every other value, and was taken for a "
                f"code for missing, as with --missing. --type {quote(name + '=number')} keeps it."
            )
            findings.append(Finding.info("missing-code", message, [name]))
    return replace(schema, plan=replace(schema.plan, missing_in=missing_in)), findings
