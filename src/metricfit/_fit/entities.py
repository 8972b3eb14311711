"""Whether the figures rest on knowing a customer, a patient or a device from other rows."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import FIRST_CODE, UNSEEN, Rows
from metricfit._findings import Finding
from metricfit._fit.probe import Probe
from metricfit._fit.search import ModelSearch, Selection
from metricfit._fit.trials import Criterion
from metricfit._forecast.figures import HeldOut
from metricfit._io.schema import HASH_WIDTH, Schema
from metricfit._model.predictor import Ranker
from metricfit._results import EntityResult
from metricfit._runtime import check_time
from metricfit._sampling import mixed, uniform
from metricfit._types import Array
from metricfit.metrics._measure import AUC

_ENTITY_NAME = re.compile(
    r"(?i:(?<![a-z])(?:id|uid|uuid|key|nr|nbr|no|num|number)\W*$|^id[\W_]|customer|client|user|patient|member"
    r"|account|person|subject|borrower|employee|student|household|merchant|terminal|device)|[a-z](?:Id|ID)$"
)
# Equal prices can tell of one product, but nobody wants the history of a price.
_AMOUNT_NAME = re.compile(r"(?i)(?:price|cost|amount|balance|income|salary)s?$")
# The fewest values of an entity, and the largest share of the rows that one may have. A city has more.
_NAMED, _UNNAMED = (20, 0.5), (100, 0.05)
_SCREENED_ROWS, _MOST_COLUMNS, _MOST_PROBED = 50_000, 200, 2
_REPEATING = 0.9
_GLANCED_ROWS = 500  # Enough to pass over a column of yes and no.
_CLUSTERED, _CLEAR, _LARGE = 3.0, 2.5, 0.02  # Standard errors, twice; then a loss of AUC.


class Entities(NamedTuple):
    """The columns that may name a person or a thing, the likeliest first."""

    repeating: list[str]
    telling: list[str]  # Those whose rows share their labels. Only they can flatter the figures.


def entities(encoding: Encoding, rows: LabelledRows) -> Entities:
    head, suspects, repeating = rows[:_SCREENED_ROWS], [], []
    for name, values, ordered in _columns(encoding, head.rows):
        if len(np.unique(values[:: 1 + len(values) // _GLANCED_ROWS])) <= 2:
            continue
        known = ~np.isnan(values)
        named = bool(_ENTITY_NAME.search(name))
        _, member, sizes = np.unique(values[known], return_inverse=True, return_counts=True)
        fewest, largest = _NAMED if named else _UNNAMED
        if len(sizes) < fewest or sizes.max() > largest * known.sum() or 2 * known.sum() < len(head):
            continue
        if (lead := _clustering(head.y[known], member, sizes, ordered and not named)) > _CLUSTERED:
            suspects.append((not named, -lead, name))
        repeating += [name] if named and len(sizes) < _REPEATING * known.sum() else []
    telling = [name for *_, name in sorted(suspects)]
    return Entities(
        [name for name in dict.fromkeys(telling + repeating) if not _AMOUNT_NAME.search(name)], telling
    )


def repeated_entities(
    encoding: Encoding, probe: Probe, names: list[str], leaned_on: dict[str, EntityResult]
) -> list[Finding]:
    """Without --group. A model can also know an entity by its other columns, which only a probe shows."""
    for name, result in leaned_on.items():
        seen, new = (side["metrics"][AUC.key]["value"] for side in (result["seen"], result["new"]))
        if seen - new >= _LARGE:
            return [
                _warning(
                    name,
                    "The model",
                    seen,
                    new,
                    "with those values hidden" if result["hidden"] else "for new ones",
                )
            ]
    probed = (_probed(encoding, probe, name) for name in names[:_MOST_PROBED])
    return next(([finding] for finding in probed if finding), [])


def history_hint(names: list[str], time: str, schema: Schema) -> list[Finding]:
    """`names` repeat, and `time` orders the rows. A table that `history` wrote needs no hint."""
    if not (names := names[:_MOST_PROBED]) or any(name.endswith("_since_last") for name in schema.features):
        return []
    flags = " ".join(f"--entity {quote(name)}" for name in names)
    message = (
        f"The values of {listed(names)} repeat over time, and their recent events may tell much. To add "
        f"those as columns, run: metricfit history DATA --time {quote(time)} {flags} -o FILE"
    )
    return [Finding.info("try-history", message, names)]


def _warning(name: str, model: str, seen: float, new: float, how: str) -> Finding:
    message = (
        f"The values of {quote(name)} repeat, and the figures owe something to knowing them. {model} "
        f"had an AUC of {seen:.3f} for values that it had seen, and {new:.3f} {how}. "
        f"If the rows to come have new values, add --group {quote(name)}."
    )
    return Finding.warning("repeated-entity", message, [name])


def _columns(encoding: Encoding, rows: Rows, only: str | None = None) -> Iterator[tuple[str, Array, bool]]:
    """Each column that could name something: its cells as numbers, and whether they have an order."""
    schema = encoding.schema
    for at, name in enumerate(schema.numbers[:_MOST_COLUMNS]):
        if only in (None, name) and at not in encoding.muted.numbers:
            first = encoding.original(at, rows.numbers[:200, at])
            if not (np.abs(first - first.round()) > 1e-3).any():
                yield name, rows.numbers[:, at], True
    for at, name in enumerate(schema.categories):
        if only in (None, name):
            yield name, np.where(rows.codes[:, at] >= FIRST_CODE, rows.codes[:, at], np.nan), False
    for at, name in enumerate(schema.texts):
        if only in (None, name) and name in schema.wide and rows.sparse is not None:
            block, values = rows.sparse.tocoo(), np.full(len(rows), np.nan)
            own = block.col // HASH_WIDTH == at
            values[block.row[own]] = block.col[own]
            yield name, values, False


def _clustering(y: Array, member: Array, sizes: Array, ordered: bool) -> float:
    """By how many standard errors rows of one value agree in their label.

    For a quantity, that is beyond the agreement of neighbouring values.
    """
    away = y - y.mean()
    sums, squares = np.bincount(member, away), np.bincount(member, away**2)
    pairs = float(sizes @ (sizes - 1.0)) / 2
    if not pairs or not y.var():
        return 0.0
    within, error = float((sums**2 - squares).sum()) / 2 / pairs, 1 / pairs
    if ordered:
        beside = float(sizes[1:] @ sizes[:-1].astype(float))
        within, error = within - float(sums[1:] @ sums[:-1]) / beside, error + 1 / beside
    return within / float(y.var()) / math.sqrt(error)


def _probed(encoding: Encoding, probe: Probe, name: str) -> Finding | None:
    """Two models each learn half of the values. Both score the same held-out rows, as known and as new."""
    rows = probe.rows
    values = np.nan_to_num(next(_columns(encoding, rows.rows, name))[1], nan=np.inf)
    lots = mixed(np.unique(values, return_inverse=True)[1], probe.seed)
    # Values are drawn whole, since a draw of rows would hide their repeats.
    share = min(1.0, 2.5 * probe.most_rows / len(rows))
    drawn, side = (
        np.isfinite(values) & (uniform(lots) <= share),
        lots % np.uint64(2) == 0,
    )
    held = drawn & (mixed(np.arange(len(rows)), probe.seed) % np.uint64(4) == 0)
    test = rows[np.flatnonzero(held)]
    draws = [
        probe.of(rows.subset(drawn & ~held & (side == half), probe.most_rows), test) for half in (True, False)
    ]
    if not (draws[0] and draws[1]):
        return None
    # A hashed value is one rare column among thousands, which only a linear model learns in a moment.
    fit = probe.fits.linear if name in encoding.schema.wide else probe.fits.usual
    first, second = (replace(draw, fit=fit).scores() for draw in (draws[0], draws[1]))
    known, new = np.where(side[held], first, second), np.where(side[held], second, first)
    criterion = Criterion(AUC, test.y, test.weight)
    figures = criterion.value(known), criterion.value(new)
    if figures[0] - figures[1] < _LARGE or criterion.lead(known, new, groups=lots[held]) < _CLEAR:
        return None
    return _warning(name, "A rough model", *figures, "for new ones")


_MOST_COLUMNS_SEEN_AND_NEW, _MOST_ROWS, _FEWEST_OF_A_CLASS = 3, 20_000, 20
_LEANS, _CLEAR_SEEN_AND_NEW = 0.005, 2.0  # What hiding the values must cost: in AUC, and in standard errors.


def seen_and_new(
    ranker: Ranker, search: ModelSearch, selection: Selection, held: HeldOut, names: list[str]
) -> dict[str, EntityResult]:
    """For those of the named columns whose statistics the first split's model leans on.

    If too few held-out rows are of new entities, seen ones with their values hidden stand in for them.
    """
    if (codes := search.training.codes) is None:
        return {}
    blend, scored, found = search.of_split(selection.choice, 0), search.training.scored, {}
    encoding, score = ranker.encoding, replace(ranker, blend=blend).encoded_scores
    splits, own = search.validation.splits, {t.columns[0] for t in blend.value_tables if len(t.columns) == 1}
    for column in [j for name in names for j in own if encoding.counted[j] == name][
        :_MOST_COLUMNS_SEEN_AND_NEW
    ]:
        check_time()
        cells = scored.rows.value_column(column)
        seen = np.concatenate([codes.has_seen(column, cells[split.test], split) for split in splits])
        at = np.flatnonzero(seen[: len(splits[0].test)])
        at = at[np.argsort(scored.priority[search.tested[at]])[:_MOST_ROWS]]
        if not _enough(held[at]):
            continue
        rows = scored.rows[search.tested[at]]
        known, hidden = (
            replace(held[at], scores=score(some)) for some in (rows, _hidden(encoding, rows, column))
        )
        judge = Criterion(AUC, known.y, known.weight)
        if (
            judge.value(known.scores) - judge.value(hidden.scores) > _LEANS
            and judge.lead(known.scores, hidden.scores) > _CLEAR_SEEN_AND_NEW
        ):
            old, new = held[np.flatnonzero(seen)], held[np.flatnonzero(~seen)]
            stand_in = not _enough(new)
            found[encoding.counted[column]] = EntityResult(
                seen=old.result(),
                new=(_on_scale(hidden, known, held[at]) if stand_in else new).result(),
                hidden=stand_in,
            )
    return found


def _enough(held: HeldOut) -> bool:
    return held.outcomes.fewest_of_a_class >= _FEWEST_OF_A_CLASS


def _hidden(encoding: Encoding, rows: Rows, column: int) -> Rows:
    """Each row gets a value that no table has, and in every other form the cell of another row."""
    order = np.random.default_rng(0).permutation(len(rows))
    changed = encoding.shuffled(rows, encoding.value_sources[column], order)
    changed.value_column(column)[:] = UNSEEN
    return changed


def _on_scale(hidden: HeldOut, known: HeldOut, own: HeldOut) -> HeldOut:
    """After a backtest the threshold is on another scale than the split's model. `own` has the rows on it."""
    below: Array = np.sort(known.scores)[: np.count_nonzero(own.scores <= own.cut)]
    return replace(hidden, cut=float(below[-1]) if len(below) else float(known.scores.min()) - 1)
