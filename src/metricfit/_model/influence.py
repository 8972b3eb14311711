"""Which columns matter to a model, and how."""

from collections.abc import Mapping

import numpy as np

from metricfit._features.design import SPARSE, commonest, count_keys, split_keys
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._model.predictor import Predictor, Ranker
from metricfit._sampling import evenly
from metricfit._types import Array

_SCORED_ROWS, _AT_ONCE = 15_000, 32
_SPARSE_SOURCES = 100
_EFFECTS, _POINTS, _CATEGORIES, _AVERAGED_ROWS = 9, 30, 12, 100


def moves(ranker: Ranker, reference: Rows, seed: int) -> dict[str, float]:
    """How far scores move, on average, when a column is shuffled, or a sparse one emptied. Largest first."""
    encoding = ranker.encoding
    keys, counts = count_keys(reference)
    is_sparse = split_keys(keys)[0] == SPARSE
    sparse = encoding.sparse_sources(
        split_keys(commonest(keys[is_sparse], counts[is_sparse], _SPARSE_SOURCES))[2]
    )
    sources = np.unique(
        np.concatenate([encoding.number_sources, encoding.code_sources, encoding.value_sources, sparse])
    )
    count = int(np.clip(_SCORED_ROWS // max(len(sources), 1), 30, 1000))
    rows = reference[np.random.default_rng(seed).permutation(len(reference))[:count]]
    scores, order, sizes = ranker.steady_scores(rows), np.roll(np.arange(len(rows)), 1), list[float]()
    for start in range(0, len(sources), _AT_ONCE):
        changed = Rows.join(
            [encoding.shuffled(rows, own, order) for own in sources[start : start + _AT_ONCE]]
        )
        sizes += np.abs(ranker.steady_scores(changed).reshape(-1, len(rows)) - scores).mean(axis=1).tolist()
    return {encoding.source_name(sources[j]): sizes[j] for j in np.argsort(np.negative(sizes), kind="stable")}


def importance(encoding: Encoding, sizes: Mapping[str, float]) -> dict[str, float]:
    """The shares of the `moves`, and 0 for each column that training left out."""
    total = sum(sizes.values())
    unused = dict.fromkeys([*encoding.schema.features, *encoding.schema.plan.left_out], 0.0)
    found = {name: size / total if total else 0.0 for name, size in sizes.items()}
    return found | {name: 0.0 for name in unused if name not in found}


def importance_from_profile(predictor: Predictor) -> dict[str, float]:
    """For a model that saved none. It cannot tell of text or of sparse columns."""
    return importance(
        predictor.encoding, moves(predictor, predictor.profile.draw(predictor.encoding, 1000), 0)
    )


def effects(predictor: Predictor, rows: Rows) -> list[tuple[str, Array, Array]]:
    """For the main numbers and categories: how the mean score goes with the value (Friedman 2001).

    Each value comes from a real row, with all that is derived from it.
    """
    encoding, found = predictor.encoding, []
    schema, some = encoding.schema, rows[evenly(rows, _AVERAGED_ROWS)]
    numbers = encoding.own_numbers
    for name in [
        name for name, size in predictor.moves.items() if size and name in (*numbers, *schema.categories)
    ][:_EFFECTS]:
        if name in numbers:
            source, cells = encoding.number_sources[j := numbers.index(name)], rows.numbers[:, j]
            order = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
            donors = (
                order[(np.linspace(0.005, 0.995, _POINTS) * len(order)).astype(int)] if len(order) else order
            )
            donors = donors[np.unique(cells[donors], return_index=True)[1]]
            values = encoding.original(j, cells[donors])
        else:
            source, cells = encoding.code_sources[j := schema.categories.index(name)], rows.codes[:, j]
            _, first, counts = np.unique(cells, return_index=True, return_counts=True)
            donors = first[np.argsort(-counts)[:_CATEGORIES]]
            values = np.array(encoding.levels[j])[cells[donors]]
        copies = some[np.tile(np.arange(len(some)), len(donors))]
        given = rows[np.repeat(donors, len(some))]
        both, count = Rows.join([copies, given]), len(copies)
        changed = encoding.shuffled(both, source, np.roll(np.arange(2 * count), count))[:count]
        means = predictor.blend.score(changed).reshape(len(donors), len(some)).mean(axis=1)
        found.append((name, values, means - predictor.blend.score(some).mean()))
    return found
