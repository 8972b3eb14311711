"""A model's figures for entities that it saw in training, and for new ones, where it leans on their codes."""

from dataclasses import replace

import numpy as np

from metricfit._clock import check_time
from metricfit._features import values
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._model.predictor import Ranker
from metricfit._results import EntityResult
from metricfit._selection.criterion import Criterion
from metricfit._selection.figures import HeldOut
from metricfit._selection.search import ModelSearch, Selection
from metricfit._types import Array
from metricfit.metrics._measure import AUC

_MOST_COLUMNS, _MOST_ROWS, _FEWEST_OF_A_CLASS = 3, 20_000, 20
_LEANS, _CLEAR = 0.005, 2.0  # What hiding the values must cost: in AUC, and in standard errors.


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
    for column in [j for name in names for j in own if encoding.counted[j] == name][:_MOST_COLUMNS]:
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
            and judge.lead(known.scores, hidden.scores) > _CLEAR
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
    changed.value_column(column)[:] = values.UNSEEN
    return changed


def _on_scale(hidden: HeldOut, known: HeldOut, own: HeldOut) -> HeldOut:
    """After a backtest the threshold is on another scale than the split's model. `own` has the rows on it."""
    below: Array = np.sort(known.scores)[: np.count_nonzero(own.scores <= own.cut)]
    return replace(hidden, cut=float(below[-1]) if len(below) else float(known.scores.min()) - 1)
