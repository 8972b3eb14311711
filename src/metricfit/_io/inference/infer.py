"""Deciding the schema from the first rows of a table."""

from collections import defaultdict
from dataclasses import dataclass, replace

from metricfit._errors import InputError, listed, quote
from metricfit._findings import Finding
from metricfit._io import arrow, limits
from metricfit._io.cells import labels, numbers
from metricfit._io.cells.words import missing_words
from metricfit._io.inference import kinds
from metricfit._io.names import Finder
from metricfit._io.options import ReadOptions
from metricfit._io.part import Part
from metricfit._io.schema import Roles, Schema
from metricfit._types import State

_NOTES = {
    "date": "Read as dates: {}.",
    "category": "Read as categories: {}.",
    "text": "Read as free text, and hashed word by word: {}.",
    "wide": "Hashed, for having very many categories: {}.",
    "undecided": "Blank in the first rows, so read as both numbers and categories (--type settles it): {}.",
    "id": "Left out as ID-like, since nearly every value differs (--id writes it out, --type keeps it): {}.",
    "blank": "Left out, for being blank: {}.",
    "nested": "Left out, for holding lists or records: {}.",
}


@dataclass
class Prefix:
    """The first rows of a table, across as many of its parts as that takes."""

    first: Part
    names: list[str]
    columns: list[arrow.Column]
    complete: bool  # Whether these are all of the table's rows.


def read_prefix(parts: list[Part], expected: list[str]) -> Prefix:
    pieces: list[list[arrow.Column]] = []
    first, names, rows, complete = None, [], 0, True
    for part in parts:
        if first is not None and rows >= limits.prefix_rows(len(names)):
            complete = False
            break
        sample = part.sample(expected)
        complete &= sample.complete
        if not sample.chunk.rows:
            continue
        if first is None:
            first, names, pieces = part, sample.names, [[] for _ in sample.names]
        found = Finder(sample.names, part.name).find_all(names)
        for name, piece in zip(names, pieces):
            if name in found:
                piece.append(sample.chunk.columns[found[name]])
        rows += sample.chunk.rows
    if first is None:
        raise no_rows(parts)
    count = limits.prefix_rows(len(names))
    return Prefix(first, names, [arrow.concat(piece)[:count] for piece in pieces], complete and rows <= count)


def no_rows(parts: list[Part]) -> InputError:
    return InputError(
        f"{parts[0].name}: there are no rows of data, only a header at most. Check what wrote it."
    )


def infer(
    parts: list[Part], roles: Roles, options: ReadOptions, features: bool
) -> tuple[Schema, list[Finding]]:
    prefix = read_prefix(parts, [*roles.columns.values(), *roles.ignore, *options.types])
    source, finder = prefix.first.source, Finder(prefix.names, prefix.first.name)
    roles = _resolve(roles, finder, source.format)
    schema = _with_labels(Schema(roles, sparse=source.sparse and features), prefix, options)
    schema.dialect.update(format=source.format, sep=source.separator, missing=list(options.missing))
    if source.sparse or not features:
        return schema, []
    by_kind = _sort_columns(prefix, roles, finder, options)
    findings = [
        Finding.info("column-kind", text.format(listed(names)), names)
        for kind, text in _NOTES.items()
        if (names := by_kind[kind])
    ]

    def of_kind(*wanted: str) -> tuple[str, ...]:
        chosen = {name for kind in wanted for name in by_kind[kind]}
        return tuple(name for name in prefix.names if name in chosen)

    schema = replace(
        schema,
        numbers=of_kind("number", "undecided"),
        dates=of_kind("date"),
        categories=of_kind("category", "undecided"),
        texts=of_kind("text", "wide"),
        undecided=of_kind("undecided"),
        wide=of_kind("wide"),
        positional=source.positional,
    )
    if not schema.features:
        raise InputError(
            " ".join(
                [f"{source.name}: no column is left to learn from.", *(f.message for f in findings[-2:])]
            )
        )
    schema.dialect["order"] = prefix.names[: len(prefix.names) - source.added]
    schema.dialect.update(_spellings(prefix.first, schema))
    return schema, findings


def _resolve(roles: Roles, finder: Finder, format: str) -> Roles:
    """Spell each name as the table does."""
    if format == "libsvm":
        roles = replace(roles, target="label")
    if roles.target is None:
        raise InputError(
            f"{finder.source}: name the column of labels with --target. The columns are "
            f"{listed(finder.names, 30)}."
        )
    found = {role: finder.names[finder.find(name, f"--{role}")] for role, name in roles.columns.items()}
    for role, name in found.items():
        if role != "target" and name == found["target"]:
            raise InputError(f"Column {quote(name)} cannot be both --target and --{role}.")
    ignore = [
        finder.names[finder.find(name, "--ignore")]
        for entry in roles.ignore
        for name in ([entry] if finder.find_all([entry]) else entry.split(","))
    ]
    return replace(roles, ignore=tuple(ignore), **found)


def _with_labels(schema: Schema, prefix: Prefix, options: ReadOptions) -> Schema:
    roles = schema.roles
    _, values, counts = labels.distinct(prefix.columns[prefix.names.index(roles.target or "")])
    seen = labels.real(list(zip(values, counts.tolist())), roles.positive, options.missing)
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


def _sort_columns(prefix: Prefix, roles: Roles, finder: Finder, options: ReadOptions) -> dict[str, list[str]]:
    missing = missing_words(options.missing)
    taken = {*roles.columns.values(), *roles.ignore}
    declared = {finder.names[finder.find(name, "--type")]: kind for name, kind in options.types.items()}
    by_kind: dict[str, list[str]] = defaultdict(list)
    for name, column in zip(prefix.names, prefix.columns):
        if name in taken:
            continue
        kind = declared.get(name) or kinds.kind_of(name, column, missing)
        if declared.get(name) == "category" and len(arrow.distinct(column)[1]) > kinds.WIDE:
            kind = "wide"
        elif kind == "blank" and not prefix.complete:
            kind = "undecided"
        elif kind == "id" and prefix.first.source.format == "matrix" and arrow.is_number(column):
            kind = "number"  # Whoever builds a matrix has chosen its columns.
        by_kind[kind].append(name)
    if not any(by_kind[kind] for kind in ("number", "date", "category", "text", "wide", "undecided")):
        # With nothing else to learn from, a run of numbers is meant as a feature.
        columns = dict(zip(prefix.names, prefix.columns))
        by_kind["number"] = [
            name for name in by_kind["id"] if numbers.survey(columns[name], missing).is_numeric
        ]
        by_kind["id"] = [name for name in by_kind["id"] if name not in by_kind["number"]]
    return by_kind


def _spellings(part: Part, schema: Schema) -> State:
    """How the first part writes its cells, and their sizes: what a later file may fall back on."""
    plan, sample = part.plan(schema, labelled=True, training=True), part.sample([]).chunk
    styles = {name: plan.styles.get(plan.features[name], numbers.Style()) for name in schema.numbers}
    sizes = {
        name: numbers.typical(
            numbers.parse(sample.columns[plan.features[name]][:1000], style, plan.missing).values
        )
        for name, style in styles.items()
    }
    return {
        "decimal": {name: style.decimal for name, style in styles.items() if style.decimal},
        "date_order": {name: order for name in schema.dates if (order := plan.orders[plan.features[name]])},
        "typical": {name: float(f"{size:.0e}") for name, size in sizes.items() if size},
        "percent": [n for n in styles if plan.features[n] in plan.percent and styles[n].percent == 100],
    }
