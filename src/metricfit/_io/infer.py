"""Deciding the schema, with its reading plan, from the prefix of a table."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from metricfit._errors import InputError, listed, quote
from metricfit._findings import Finding
from metricfit._io import arrow, labels, numbers, rules, words
from metricfit._io import rules as kinds
from metricfit._io.file_plan import holds_dates
from metricfit._io.options import ReadOptions
from metricfit._io.part import Part, Prefix, read_prefix
from metricfit._io.schema import LEFT_OUT, NUMERIC_ROLES, ReadingPlan, Roles, Schema, flag
from metricfit._io.words import Finder, declared_words
from metricfit._types import Array

_QUEUE_NAMES, _FEWEST_COMPARED, _ROWS_COMPARED = ("chance", "p_wrong"), 10, 300
_NOTES = {
    "date": "Read as dates: {}.",
    "category": "Read as categories (--type overrides it): {}.",
    "text": "Read as free text, and hashed word by word: {}.",
    "wide": "Hashed, for having very many categories: {}.",
    "late": "Blank in the first rows, so judged by later ones: {}.",
    "undecided": "Blank in the first rows, so read as both numbers and categories (--type settles it): {}.",
    "id": "Left out as ID-like, since nearly every value differs (--id writes it out, --type keeps it): {}.",
    "index": "Left out, for being a frame's stored index (--id writes it out, --type keeps it): {}.",
    "review": "Left out, for being filled only in reviewed rows, which tells of their labels "
    "(--checked-chance takes a queue's chances, --type keeps it): {}.",
    "blank": "Left out, for being blank: {}.",
    "nested": "Left out, for holding lists or records: {}.",
}


def infer(
    parts: list[Part], roles: Roles, options: ReadOptions, features: bool
) -> tuple[Schema, list[Finding]]:
    prefix = read_prefix(parts, [*roles.columns.values(), *roles.ignore, *options.types])
    source, names = prefix.first.source, list(prefix.columns)
    finder = Finder(names, source.name)
    roles = _resolve(roles, finder, source.format)
    plan, declared = _first_plan(prefix, finder, options)
    schema = Schema(roles, sparse=source.sparse and features, plan=plan)
    schema, findings = _with_labels(schema, prefix, declared[roles.target or ""]), list[Finding]()
    told = {
        names[finder.find(name, "--type")]: kind
        for name, kind in options.types.items()
        if features and not source.sparse
    }
    if features and not source.sparse:
        schema, findings = _with_features(schema, prefix, told, declared)
    schema, assumed = _with_rules(schema, prefix, options, declared)
    schema, coded = _with_sentinels(schema, prefix, told, declared)
    return schema, findings + assumed + coded


def infer_copied(
    prefix: Prefix, roles: Roles, options: ReadOptions, *, numbers: Iterable[str], groups: Iterable[str]
) -> tuple[Schema, list[Finding]]:
    """A schema that copies every column, and reads only the roles, these numbers and these groups.

    Names are spelled as in the table, and the target is optional. It need not have both classes.
    """
    names = list(prefix.columns)
    finder = Finder(names, prefix.first.name)
    plan, declared = _first_plan(prefix, finder, options)
    told = {names[finder.find(name, "--type")]: kind for name, kind in options.types.items()}
    dates = [
        time
        for time in filter(None, [roles.time])
        if (told.get(time) or kinds.kind_of(time, prefix.columns[time], declared[time])) == "date"
    ]
    plan = replace(plan, loose={name: [] for name in groups}, order=names)
    schema = Schema(
        roles, tuple(numbers), tuple(dates), tuple(plan.loose), plan=plan, kept=tuple(names), copied=True
    )
    if roles.target is not None:
        schema = _with_labels(schema, replace(prefix, complete=False), declared[roles.target])
    return _with_rules(schema, prefix, options, declared)


def infer_apart(
    prefix: Prefix, options: ReadOptions, name: str, flag: str, trained: Schema
) -> tuple[str, Schema, frozenset[str]]:
    """One column as the table spells it, a schema that has it by its kind, and its words for missing.

    A feature of the `trained` schema is read as it was there, unless --type says otherwise.
    """
    finder = Finder(list(prefix.columns), prefix.first.name)
    (plan, declared), name = _first_plan(prefix, finder, options), finder.names[finder.find(name, flag)]
    told = {finder.names[finder.find(own, "--type")]: kind for own, kind in options.types.items()}.get(name)
    words = frozenset(declared[name]) | declared_words(trained.plan.missing_words(name))
    if name in trained.features and told is None:
        return name, trained, words
    kind = told or kinds.kind_of(name, prefix.columns[name], declared[name])
    kind = (
        "number" if kind == "id" and numbers.survey(prefix.columns[name], declared[name]).is_numeric else kind
    )
    schema = Schema(Roles(), (name,) * (kind == "number"), (name,) * (kind == "date"), plan=plan)
    return name, _with_rules(schema, prefix, options, declared)[0], words


def _first_plan(prefix: Prefix, finder: Finder, options: ReadOptions) -> tuple[ReadingPlan, rules.Declared]:
    """A plan without rules, and each column's words for missing."""
    everywhere, within = finder.sort_missing(options.missing)
    plan = ReadingPlan(
        missing=everywhere,
        missing_in={finder.names[at]: texts for at, texts in within.items()},
        sep=prefix.first.source.separator if len(prefix.separators) == 1 else None,
    )
    return plan, {name: declared_words(plan.missing_words(name)) for name in finder.names}


def _resolve(roles: Roles, finder: Finder, format: str) -> Roles:
    """Spell each name as the table does."""
    if format == "libsvm":
        roles = replace(roles, target="label")
    if roles.target is None:
        raise InputError(
            f"{finder.source}: name the column of labels with --target. The columns are "
            f"{listed(finder.names, 30)}."
        )
    found = {role: finder.names[finder.find(name, flag(role))] for role, name in roles.columns.items()}
    for role, name in found.items():
        if role != "target" and name == found["target"]:
            raise InputError(f"Column {quote(name)} cannot be both --target and {flag(role)}.")
    ignore = [
        finder.names[finder.find(name, "--ignore")]
        for entry in roles.ignore
        for name in ([entry] if finder.find_all([entry]) else entry.split(","))
    ]
    return replace(roles, ignore=tuple(ignore), **found)


def _with_labels(schema: Schema, prefix: Prefix, declared: Collection[str]) -> Schema:
    roles = schema.roles
    _, values, counts = labels.distinct(prefix.columns[roles.target or ""], typed=prefix.first.source.typed)
    seen = labels.real(list(zip(values, counts.tolist())), roles.positive, declared)
    where = (
        f"{prefix.first.name}: {'' if prefix.complete else 'in its first rows, '}column {quote(roles.target)}"
    )
    if not seen and prefix.complete:
        raise InputError(f"{where} is blank in every row. Check that --target names the labels.")
    negative, positive = labels.choose_pair(seen, roles.positive, where)
    schema = replace(
        schema, roles=replace(roles, positive=positive), negative=negative, closed=roles.positive is None
    )
    rule = labels.LabelRule(schema)
    if prefix.complete and all(rule.side(labels.key(label)) != 1 for label, _ in seen):
        raise InputError(f"{prefix.first.name}: {labels.never_positive(roles.target, positive, seen)}")
    return schema


def _with_features(
    schema: Schema, prefix: Prefix, told: dict[str, str], declared: rules.Declared
) -> tuple[Schema, list[Finding]]:
    source, names = prefix.first.source, list(prefix.columns)
    by_kind = _sort_columns(prefix, schema.roles, told, declared)
    findings = [
        Finding.info("column-kind", text.format(listed(by_kind[kind])), by_kind[kind])
        for kind, text in _NOTES.items()
        if by_kind[kind]
    ]

    def of_kind(*wanted: str) -> tuple[str, ...]:
        chosen = {name for kind in wanted for name in by_kind[kind]}
        return tuple(name for name in names if name in chosen)

    loose: dict[str, list[str]] = {name: [] for name in of_kind("text", "undecided")}
    loose |= {name: rules.kept_apart(prefix.columns[name], declared[name]) for name in by_kind["wide"]}
    left_out = {name: kind for kind in LEFT_OUT for name in by_kind[kind]}
    schema = replace(
        schema,
        numbers=of_kind("number", "undecided"),
        dates=of_kind("date"),
        categories=of_kind("category", "undecided"),
        texts=of_kind("text", "wide"),
        undecided=of_kind("undecided"),
        wide=of_kind("wide"),
        positional=source.positional,
        plan=replace(schema.plan, loose=loose, left_out=left_out, order=names[: len(names) - source.added]),
    )
    if not schema.features:
        reasons = [finding.message for finding in findings[-2:]]
        raise InputError(" ".join([f"{source.name}: no column is left to learn from.", *reasons]))
    return schema, findings


def _sort_columns(
    prefix: Prefix, roles: Roles, told: dict[str, str], declared: rules.Declared
) -> dict[str, list[str]]:
    taken = {*(name for role, name in roles.columns.items() if role != "amount"), *roles.ignore}
    if (amount := roles.amount) is not None:
        if amount in taken or told.get(amount, "number") != "number":
            raise InputError(
                f"The column of --amount, {quote(amount)}, is learned from as a number. So it cannot be "
                "ignored, have another --type, or have another role."
            )
        told = told | {amount: "number"}
    by_kind: dict[str, list[str]] = defaultdict(list)
    places = {name: at for at, name in enumerate(prefix.columns) if name not in taken}
    guess = {
        name: _guessed_kind(prefix, at, name, declared[name])
        for name, at in places.items()
        if name not in told
    }
    guess |= dict.fromkeys(_of_a_review(prefix, roles.checked, list(guess), declared), "review")
    by_kind["late"] = prefix.fill([name for name, kind in guess.items() if kind == "undecided"], declared)
    guess |= {name: _guessed_kind(prefix, places[name], name, declared[name]) for name in by_kind["late"]}
    for name in places:
        kind, column = told.get(name) or guess[name], prefix.columns[name]
        if told.get(name) == "category" and len(arrow.distinct(column)[1]) > kinds.WIDE:
            kind = "wide"
        by_kind[kind].append(name)
    if (time := roles.time) and time not in (*roles.ignore, roles.weight, roles.scores, roles.checked):
        column = prefix.columns[time]
        kind = told.get(time) or kinds.kind_of(time, column, declared[time])
        by_kind["date"] += [time] * (kind == "date")
    if not any(by_kind[kind] for kind in ("number", "date", "category", "text", "wide", "undecided")):
        # With nothing else to learn from, a run of numbers is meant as a feature.
        by_kind["number"] = [
            n for n in by_kind["id"] if numbers.survey(prefix.columns[n], declared[n]).is_numeric
        ]
        by_kind["id"] = [name for name in by_kind["id"] if name not in by_kind["number"]]
    return by_kind


def _of_a_review(
    prefix: Prefix, checked: str | None, names: list[str], declared: rules.Declared
) -> list[str]:
    """The columns that came with the verdicts: filled in just their rows, or named as a queue's are."""

    def filled(name: str, rows: Array) -> Array:
        cells = arrow.take(prefix.columns[name], rows)
        return (
            np.zeros(len(rows), bool)
            if arrow.is_nested(cells)
            else words.coded(cells, declared[name], apart=()).codes >= 0
        )

    if checked is None:
        return []
    verified = filled(checked, np.arange(len(prefix.columns[checked])))
    drawn, others = np.flatnonzero(verified)[:_ROWS_COMPARED], np.flatnonzero(~verified)[:_ROWS_COMPARED]
    return [
        name
        for name in (names if len(others) >= _FEWEST_COMPARED else ())
        if (
            filled(name, others).mean() < 0.5
            if name in _QUEUE_NAMES
            else len(drawn) >= _FEWEST_COMPARED and not filled(name, others).any()
        )
        and filled(name, drawn).all()
    ]


def _guessed_kind(prefix: Prefix, at: int, name: str, declared: Collection[str]) -> str:
    source, column = prefix.first.source, prefix.columns[name]
    if kinds.INDEX_NAME.fullmatch(name) or (
        at in source.indexes and not _is_measurement(source.typed, column)
    ):
        return "index"
    kind = kinds.kind_of(name, column, declared)
    if source.format == "matrix" and arrow.is_number(column) and kind not in ("blank", "date"):
        return "number"  # Whoever builds a matrix has chosen its columns.
    if (
        kind == "number"
        and len(prefix.heads) > 1
        and kinds.is_counter(column[: prefix.heads[0][1].chunk.rows])
    ):
        return "id"
    return "undecided" if kind == "blank" and not prefix.complete else kind


def _is_measurement(typed: bool, column: arrow.Column) -> bool:
    """Whether a text file's nameless first column has fractions, which no row number has."""
    values = None if typed else numbers.plain_values(column)
    return values is not None and bool((np.nan_to_num(values) % 1).any())


def _with_rules(
    schema: Schema, prefix: Prefix, options: ReadOptions, declared: rules.Declared
) -> tuple[Schema, list[Finding]]:
    roles = schema.roles
    numeric = [*schema.numbers, *filter(None, map(roles.columns.get, NUMERIC_ROLES))]
    dated = list(schema.dates)
    if roles.time is not None and roles.time not in dated:
        (dated if holds_dates(prefix.columns[roles.time], declared[roles.time]) else numeric).append(
            roles.time
        )
    number_rules, on_numbers = rules.number_rules(prefix, numeric, declared, options.decimal)
    date_rules, on_dates = rules.date_rules(prefix, dated, declared, options.date_order)
    return replace(
        schema, plan=replace(schema.plan, numbers=number_rules, dates=date_rules)
    ), on_numbers + on_dates


def _with_sentinels(
    schema: Schema, prefix: Prefix, told: dict[str, str], declared: rules.Declared
) -> tuple[Schema, list[Finding]]:
    missing_in, findings = dict(schema.plan.missing_in), []
    for name in schema.numbers:
        if name in told or not (
            codes := rules.sentinels(prefix.columns[name], schema.plan.numbers[name], declared[name])
        ):
            continue
        missing_in[name] = [*missing_in.get(name, ()), *codes]
        message = (
            f"Column {quote(name)}: {listed(codes)} is far from every other value, and was taken for a code "
            f"for missing, as with --missing. --type {quote(name + '=number')} keeps it."
        )
        findings.append(Finding.info("missing-code", message, [name]))
    return replace(schema, plan=replace(schema.plan, missing_in=missing_in)), findings
