"""Which columns matter to a model, and how."""

from collections.abc import Mapping

import numpy as np

from metricfit._features.design import SPARSE, commonest, count_keys, split_keys
from metricfit._features.rows import Rows
from metricfit._model.predictor import Predictor, Ranker
from metricfit._types import Array

_SCORED_ROWS, _AT_ONCE = 15_000, 32
_SPARSE_SOURCES = 100
_EFFECTS = 8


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


def shares(sizes: Mapping[str, float]) -> dict[str, float]:
    total = sum(sizes.values())
    return {name: size / total if total else 0.0 for name, size in sizes.items()}


def effects(predictor: Predictor, rows: Rows, names: list[str]) -> list[tuple[str, Array, Array]]:
    """For an additive model: what each value of the named number and category columns adds to the score."""
    encoding, found = predictor.encoding, []
    schema = encoding.schema
    numbers = [
        encoding.source_name(s)
        for s in encoding.number_sources[: None if schema.sparse else len(schema.numbers)]
    ]
    for name in names:
        if name in numbers:
            j = numbers.index(name)
            known = rows.numbers[~np.isnan(rows.numbers[:, j]), j]
            if len(known):
                values = np.unique(np.quantile(known, np.linspace(0.005, 0.995, 100), method="nearest"))
                found.append(
                    (name, encoding.original(j, values), _varied(predictor, rows, "numbers", j, values))
                )
        elif name in schema.categories:
            j = schema.categories.index(name)
            counts = np.bincount(rows.codes[:, j])
            codes = np.argsort(-counts)[: min(np.count_nonzero(counts), 12)]
            found.append(
                (name, np.array(encoding.levels[j])[codes], _varied(predictor, rows, "codes", j, codes))
            )
    return found[:_EFFECTS]


def _varied(predictor: Predictor, rows: Rows, block: str, column: int, values: Array) -> Array:
    """One row's score at each value of a column, less its mean over the values that the rows have."""
    cells = np.concatenate([values, getattr(rows, block)[:, column]])
    copies = rows[np.zeros(len(cells), int)]
    getattr(copies, block)[:, column] = cells
    scores = predictor.blend.score(copies)
    return scores[: len(values)] - scores[len(values) :].mean()
