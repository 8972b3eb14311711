"""Finding a schema's columns in one file or frame."""

from dataclasses import dataclass, field

from metricfit._errors import InputError, listed, quote
from metricfit._findings import Finding
from metricfit._io.cells.words import fold
from metricfit._io.names import Finder, loose
from metricfit._io.schema import Schema, flag
from metricfit._io.source import Source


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
