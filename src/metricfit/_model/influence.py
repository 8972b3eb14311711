"""Which columns matter to a model, and how, for the report."""

import numpy as np

from metricfit._features.design import SPARSE, commonest, count_keys, split_keys
from metricfit._features.rows import Rows
from metricfit._model.predictor import Predictor
from metricfit._types import Array

_SCORED_ROWS = 60_000
_SPARSE_SOURCES = 100
_EFFECTS = 8


def importance(predictor: Predictor, reference: Rows, seed: int) -> list[tuple[str, float]]:
    """How far scores move, on average, when a column is shuffled, or a sparse one emptied. Largest first."""
    encoding = predictor.encoding
    keys, counts = count_keys(reference)
    is_sparse = split_keys(keys)[0] == SPARSE
    sparse = encoding.sparse_sources(
        split_keys(commonest(keys[is_sparse], counts[is_sparse], _SPARSE_SOURCES))[2]
    )
    sources = np.unique(
        np.concatenate([encoding.number_sources, encoding.code_sources, encoding.value_sources, sparse])
    )
    rng = np.random.default_rng(seed)
    count = int(np.clip(_SCORED_ROWS // max(len(sources), 1), 50, 2000))
    rows = reference[rng.permutation(len(reference))[:count]]
    scores, moves = predictor.blend.score(rows), []
    for source in sources:
        changed = encoding.shuffled(rows, source, np.roll(np.arange(len(rows)), 1))
        moves.append(float(np.abs(predictor.blend.score(changed) - scores).mean()))
    return [(encoding.source_name(sources[j]), moves[j]) for j in np.argsort(moves)[::-1]]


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
