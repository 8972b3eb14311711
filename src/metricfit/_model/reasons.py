"""`predict --explain`: the columns that moved each row's score most."""

from typing import Any

import numpy as np

from metricfit._features.rows import Rows
from metricfit._io import arrow
from metricfit._model.predictor import Predictor
from metricfit._types import Array

_BLOCK_ROWS = 4096
# A LIBSVM model has no list of columns to bound the number of reasons.
_MOST_IF_SPARSE = 1024


def largest_terms(predictor: Predictor, rows: Rows, unread: Array, count: int) -> dict[str, Any]:
    """Output columns: `reason_N` and `contribution_N`, largest in size first, then `base`.

    All of a row's contributions and the base add up to its score. A row with fewer than `count`
    contributions other than 0 has empty cells.
    """
    encoding = predictor.encoding
    count = min(count, len(encoding.schema.features) or _MOST_IF_SPARSE)
    sources, terms = np.full((count, len(rows)), -1), np.zeros((count, len(rows)))
    base = 0.0
    for number, block in enumerate(rows.blocks(_BLOCK_ROWS)):
        matrix, base = predictor.blend.contributions(block, encoding)
        matrix.eliminate_zeros()
        row = np.repeat(np.arange(len(block)), np.diff(matrix.indptr))
        rank = np.arange(len(row)) - matrix.indptr[row]
        kept = rank < count
        order = np.lexsort((-np.abs(matrix.data), row))[kept]
        at = rank[kept], row[kept] + number * _BLOCK_ROWS
        sources[at], terms[at] = matrix.indices[order], matrix.data[order]
    sources[:, unread] = -1
    used = np.unique(sources[sources >= 0])
    names = arrow.strings([encoding.source_name(source) for source in used])
    columns = {}
    for place, (source, term) in enumerate(zip(sources, terms), 1):
        columns[f"reason_{place}"] = arrow.take(
            names, np.where(source < 0, -1, np.searchsorted(used, source))
        )
        columns[f"contribution_{place}"] = arrow.from_numpy(term, source < 0)
    return columns | {"base": arrow.from_numpy(np.full(len(rows), base), unread)}
