"""Findings on what a command was given: files that it passed over, and options that did nothing."""

from metricfit._errors import listed, quote
from metricfit._execution.scan import Dataset
from metricfit._findings import Finding
from metricfit._io.columns import find_columns
from metricfit._io.names import Finder, loose
from metricfit._io.schema import ROLE_NAMES, Schema, flag

# By command, the options for columns that it takes and does not use.
_IDLE = {
    "predict": ("positive", "ignore", *(role for role in ROLE_NAMES if role != "id"), "types"),
    "export": ("positive", "ignore", *ROLE_NAMES, "types"),
    "monitor": ("positive", "ignore", *(role for role in ROLE_NAMES if role != "time"), "types"),
    "evaluate": ("id", "ignore", "types"),
    "adjust": ("id", "ignore", "time", "checked", "checked_chance", "scores", "types"),
    "history": ("ignore", *(role for role in ROLE_NAMES if role not in ("target", "time"))),
}
# The formats that each option is for.
_FOR = {
    "sep": {"csv"},
    "encoding": {"csv", "jsonl", "libsvm"},
    "header_row": {"csv", "excel"},
    "sheet": {"excel"},
}


def on_options(
    dataset: Dataset, schema: Schema, command: str, trained: Schema | None = None
) -> list[Finding]:
    """`trained` is the model's own schema. An option that only repeats it is no mistake."""
    roles, read = dataset.options.roles, dataset.options.read
    idle = {
        "type" if name == "types" else name: f"{command} does not use it"
        for name in _IDLE.get(command, ())
        if getattr(read if name == "types" else roles, name) not in (None, (), {})
        and not (trained and _repeats(dataset, name, trained))
    }
    given = [name for name in _FOR if getattr(read, name) is not None]
    formats = {part.source.format for part in dataset.table.parts} if given else set()
    idle |= {name: "the data is in another format" for name in given if not formats & _FOR[name]}
    if read.date_order and not schema.plan.dates and not roles.time:
        idle["date_order"] = "no column is read as dates"
    messages = [f"{flag(name)} had no effect: {why}." for name, why in idle.items()]
    known = Finder(list(dict.fromkeys([*schema.needed, *schema.plan.order])), "--missing")
    if unplaced := [word for word in known.sort_missing(read.missing)[0] if "=" in word[1:]]:
        messages.append(
            f"--missing {listed(unplaced)} names no column, so it was taken for a word in every column."
        )
    return dataset.table.findings() + [Finding.warning("unused-option", message) for message in messages]


def _repeats(dataset: Dataset, name: str, trained: Schema) -> bool:
    roles, features = dataset.options.roles, {loose(feature) for feature in trained.features}
    if name == "ignore":
        return not features & {loose(column) for column in roles.ignore}
    if name == "types":
        kinds = {
            "number": trained.numbers,
            "date": trained.dates,
            "category": trained.categories + trained.wide,
            "text": trained.texts,
        }
        return all(
            loose(column) in map(loose, kinds[kind]) for column, kind in dataset.options.read.types.items()
        )
    return loose(str(getattr(roles, name))) == loose(str(getattr(trained.roles, name)))


def has_column(dataset: Dataset, schema: Schema, name: str | None) -> bool:
    """Whether the first file has a column that the schema names."""
    first = dataset.table.parts[0]
    return name in find_columns(schema, first.head(schema).names, first.name)[1]


def on_absent(role: str, name: str) -> Finding:
    return Finding.warning(
        "unused-option", f"{flag(role)} had no effect: there is no column {quote(name)}.", [name]
    )
