"""Which rows of a batch belong to one entity, such as a customer, and how much less they tell for that."""

import numpy as np

from metricfit._features.rows import Rows
from metricfit._model.predictor import Predictor
from metricfit._model.profile import FAR_ABOVE, FAR_BELOW
from metricfit._scoring.scoring_pass import ScoredChunk
from metricfit._types import Array

_MOST_SEARCHED = 30  # Columns, the most important first.
_UNEXPLAINED = 0.4  # The share of the rows that repeat a value, beyond what training's values explain.
_FEWEST_SHARED = 8  # Fewer repeated values are more like a broken column than like entities.
_DISCRETE = 0.1  # In such a column, this share of the training rows had one of the profile's common values.


def entities_in(predictor: Predictor | None, sample: ScoredChunk) -> Array | None:
    """Each row's entity, as a number from 0, or None if no two rows share one."""
    named = _numbered(sample.group)
    if named is None and predictor and sample.rows is not None:
        return _numbered(_shared_values(predictor, sample.rows))
    return named


def _numbered(group: Array | None) -> Array | None:
    """A row with a blank `group`, whose hash is 0, stands alone. So do those of one that holds most rows."""
    if group is None or not len(group):
        return None
    _, member, sizes = np.unique(group, return_inverse=True, return_counts=True)
    alone = (group == 0) | (sizes[member] > len(group) / 2)
    if (alone | (sizes[member] == 1)).all():
        return None
    return np.where(alone, len(sizes) + np.cumsum(alone) - 1, member)


def _shared_values(predictor: Predictor, rows: Rows) -> Array | None:
    """Groups for rows that no column groups, from a number that an entity's rows share, such as an income.

    Independent rows repeat values too, such as ages. But then they also hold the values that training had.
    """
    encoding, profile = predictor.encoding, predictor.profile
    if not len(profile.scores):  # Format 1 kept no values of training.
        return None
    sizes = [predictor.importances.get(encoding.source_name(j), 0.0) for j in encoding.number_sources]
    searched = [j for j in np.argsort(sizes)[::-1] if not profile.calendar[j]][:_MOST_SEARCHED]
    unexplained = {}
    for j in searched:
        cells, trained = rows.numbers[:, j], profile.counts[j, FAR_BELOW : FAR_ABOVE + 1]
        values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        repeats = counts[counts > 1].astype(float)
        if trained.any() and repeats.sum() ** 2 > _FEWEST_SHARED * (repeats @ repeats):
            recurring = np.average(np.isin(profile.middles[:, j], values), weights=trained)
            if (share := repeats.sum() / counts.sum() - recurring) >= _UNEXPLAINED:
                unexplained[j] = share
    if not unexplained:
        return None
    key = max(unexplained, key=unexplained.__getitem__)
    if len(unexplained) == 1 and profile.common_share(key) > _DISCRETE:  # Its unit may have changed.
        return None
    cells = rows.numbers[:, key]
    usual = np.isnan(cells) | np.isin(cells, profile.middles[:, key])
    return np.where(usual, 0, 1 + np.unique(cells, return_inverse=True)[1])


def design_effect(entities: Array | None, values: Array, *, if_constant: float = 1.0) -> float:
    """The factor by which entities raise the variance of the mean of some values (Kish 1965).

    It goes by how much nearer two values of one entity lie than two of different ones. Where all are equal
    that cannot be seen, and the correlation is taken to be `if_constant`.
    """
    if entities is None:
        return 1.0
    sizes, count = np.bincount(entities).astype(float), len(entities)
    pairs_within, pairs_between = sizes @ sizes - count, count**2 - sizes @ sizes
    if not (pairs_within and pairs_between):
        return 1.0
    correlation = if_constant
    if (values != values[0]).any():
        values = values - values.mean()
        sums = np.bincount(entities, values)
        within = sizes @ np.bincount(entities, values**2) - sums @ sums
        between = count * (values @ values) - within
        correlation = max(1 - within / pairs_within / (between / pairs_between), 0.0)
    return float(1 + correlation * pairs_within / count)


def in_full(effect: float, sampled: float, rows: float) -> float:
    """The design effect in all the rows, from that in a sample of them. It grows with the entities' size."""
    return 1 + (effect - 1) * rows / max(sampled, 1)
