"""Columns whose values name shops, devices or people: what the figures owe to knowing them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from metricfit._data.sample import BLANK_KEY, LabelledRows
from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import UNSEEN, Rows
from metricfit._findings import Finding
from metricfit._fit.blending import Criterion
from metricfit._fit.read import Sample
from metricfit._fit.search import SearchResult
from metricfit._fit.timeline import Timeline
from metricfit._forecast.forecast import ModelForecast
from metricfit._model.predictor import Ranker
from metricfit._results import EntityResult
from metricfit._runtime import check_time
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC

_MOST_HIDDEN, _MOST_ADVISED = 3, 2  # Columns.
_MOST_ROWS, _FEWEST_OF_A_CLASS = 20_000, 20
# What not knowing the values must cost, in AUC and in standard errors, for figures of their own.
_NOTABLE, _NOTABLE_Z = 0.005, 2.0
_LARGE = 0.15  # And for a warning.
_ID_NAME = re.compile(r"(?i:(?<![a-z])(?:id|uid|uuid|key|nr|nbr|no|code)\W*$|^id[\W_])|[a-z](?:Id|ID)$")
_THING_NAME = re.compile(
    r"(?i)(?:merchant|terminal|device|shop|store|seller|product|till)[\W_]?(?:id|code|no|num|number|name)?$"
)
_FEWEST_IF_NAMED, _FEWEST_VALUES = 20, 100
_PRIOR_PRECISIONS = (0.25, 1.0, 4.0)  # Of a person's own part in the log-odds.


def _is_named(name: str) -> bool:
    """Whether a column's name says that it is a code, and no measurement."""
    return bool(_ID_NAME.search(name) or _THING_NAME.search(name))


def seen_and_new(
    found: SearchResult, forecast: ModelForecast
) -> tuple[dict[str, EntityResult], dict[str, Curve]]:
    """The figures for seen and for new values, of the codes whose target encoding the model needs.

    If too few held-out rows are of new values, seen ones with their values hidden stand in for them. The
    curves behind the figures are for `HeldOutCurves.parts`.
    """
    features, scored, splits = found.training.features, found.training.scored, found.splits.splits
    if (encoder := features.target_encoder) is None:
        return {}, {}
    encoding, blend, held, results = features.encoding, found.blend_of_split(0), forecast.rows, {}
    score = Ranker(encoding, blend, forecast.calibration, forecast.expected).encoded_scores
    tables = [table for table in blend.value_tables if len(table.columns) == 1]
    codes = [
        (name, table.columns[0])
        for table in sorted(tables, key=lambda table: -len(table.statistics))
        if (name := encoding.counted[table.columns[0]])
        if len(table.statistics) >= (_FEWEST_IF_NAMED if _is_named(name) else _FEWEST_VALUES)
    ]
    first, curves = splits[0].test, dict[str, Curve]()
    for name, column in codes[:_MOST_HIDDEN]:
        check_time()
        cells = scored.rows.value_column(column)
        seen = np.concatenate([encoder.has_seen(column, cells[split.test], split) for split in splits])
        at = np.flatnonzero(seen[: len(first)])
        at = at[np.argsort(scored.priority[first[at]])[:_MOST_ROWS]]
        if held[at].minority_rows < _FEWEST_OF_A_CLASS:
            continue
        rows, criterion = scored.rows[first[at]], Criterion(AUC, held[at].y, held[at].weight)
        known, hidden = score(rows), score(_with_unseen_values(encoding, rows, column))
        loss = criterion.value(known) - criterion.value(hidden)
        if loss <= _NOTABLE or criterion.paired_z(known, hidden) <= _NOTABLE_Z:
            continue
        if too_few := held[~seen].minority_rows < _FEWEST_OF_A_CLASS:
            # After a backtest the cut is on another scale than this split's model, so flag as many as it did.
            below = np.sort(known)[: np.count_nonzero(held[at].scores <= forecast.cut)]
            cut = float(below[-1]) if len(below) else float(known.min()) - 1
            new = replace(held[at], scores=hidden - cut + forecast.cut)
        else:
            new = held[~seen]
        results[name] = EntityResult(seen=forecast.part(held[seen]), new=forecast.part(new), hidden=too_few)
        curves |= {f"seen {name}": held[seen].curve, f"new {name}": new.curve}
    return results, curves


def check_entities(figures: dict[str, EntityResult], remembered: Sequence[str]) -> Iterator[Finding]:
    """Warn of a column that is learned as a code of things, is not named as one, and carries the figures."""
    for name, result in figures.items():
        seen, new = (side["metrics"][AUC.key]["value"] for side in (result["seen"], result["new"]))
        if seen - new >= _LARGE and not _THING_NAME.search(name) and name not in remembered:
            message = (
                f"The AUC is {seen:.3f} for values of {quote(name)} that the model has seen, and {new:.3f} "
                f"for new ones. If they are people, or only new ones will come, add --group {quote(name)}."
            )
            yield Finding.warning("repeated-entity", message, [name])


def _with_unseen_values(encoding: Encoding, rows: Rows, column: int) -> Rows:
    """Give each row a value that no table has, and in every other form the cell of another row."""
    order = np.random.default_rng(0).permutation(len(rows))
    changed = encoding.shuffled(rows, encoding.value_sources[column], order)
    changed.value_column(column)[:] = UNSEEN
    return changed


def check_people(sample: Sample, found: SearchResult, forecast: ModelForecast) -> Iterator[Finding]:
    """Say which columns were not learned for naming people, and what learning them would gain."""
    schema, held = sample.encoding.schema, found.training.scored.labels[found.splits.tested]
    if not (people := [name for name, why in schema.plan.left_out.items() if why == "person"]):
        return
    message = f"Not learned, for naming people: {listed(people)}."
    risk = forecast.calibration(found.scores).clip(1e-6, 1 - 1e-6)
    gains = {
        name: _gain_from_knowing(held.keys[:, at], held, risk)
        for at, name in enumerate(schema.keys)
        if name in people and held.keys is not None
    }
    if gains and (gain := gains[best := max(gains, key=gains.__getitem__)]) >= 0.001:
        message += f" --remember {quote(best)} would gain about {gain:.3f} in AUC, for people seen before."
    elif gains:
        message += " Learning that would gain next to nothing."
    yield Finding.info("people", message, people)


def _gain_from_knowing(people: Array, held: LabelledRows, risk: Array) -> float:
    """The gain in AUC from moving each row's log-odds by the residuals of its person's other rows.

    In a backtest, only the earlier ones count.
    """
    member = np.unique(people, return_inverse=True)[1]
    order = np.argsort(member) if held.time is None else np.lexsort((held.time, member))
    sums = []
    for term in (held.y - risk, risk * (1 - risk)):
        others = np.bincount(member, term)[member] - term
        if held.time is not None:
            before = np.cumsum(term[order]) - term[order]
            others[order] = before - before[member[order].searchsorted(member[order])]
        sums.append(others * (people != BLANK_KEY))
    log_odds, criterion = np.log(risk / (1 - risk)), Criterion(AUC, held.y, held.weight)
    moved = (log_odds + sums[0] / (sums[1] + precision) for precision in _PRIOR_PRECISIONS)
    return max(map(criterion.value, moved)) - criterion.value(log_odds)


def history_hint(sample: Sample, timeline: Timeline) -> Iterator[Finding]:
    """Suggest --entity for the people and the named codes that repeat, unless `history` wrote this table."""
    encoding, rows = sample.encoding, sample.rows
    cells = dict(zip(encoding.names("numbers"), rows.rows.numbers.T))
    cells |= dict(zip(encoding.categories, rows.rows.codes.T))
    cells = {name: column for name, column in cells.items() if _is_named(name)}
    if encoding.schema.has_people and rows.keys is not None:
        cells = {encoding.schema.keys[0]: rows.keys[:, 0]} | cells
    names = [name for name in cells if _FEWEST_IF_NAMED <= len(np.unique(cells[name])) < 0.9 * len(rows)]
    has_history = any(name.endswith("_since_last") for name in encoding.schema.features)
    if has_history or not (names := names[:_MOST_ADVISED]):
        return
    flags = " ".join(f"--entity {quote(name)}" for name in names)
    message = (
        f"The values of {listed(names)} repeat over time, and their recent events may tell much. To learn "
        f"from those, add: --time {quote(timeline.name)} {flags}"
    )
    yield Finding.info("try-history", message, names)
