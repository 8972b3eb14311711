"""`predict --explain`: the columns that moved each row's score most."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows, select_columns
from metricfit._io import arrow
from metricfit._model.predictor import Predictor
from metricfit._types import Array

_BLOCK_ROWS = 4096
# A LIBSVM model has no list of columns to bound the number of reasons.
_MOST_IF_SPARSE = 1024


def largest_terms(
    predictor: Predictor,
    rows: Rows,
    cells: Mapping[str, arrow.Column],
    unread: Array,
    count: int,
    *,
    adverse: bool,
) -> dict[str, Any]:
    """Output columns: `reason_N` and `contribution_N`, largest in size first; `base`; then `value_N`.

    All of a row's contributions and the base add up to its score. A row with fewer than `count`
    contributions other than 0, or with `adverse` above 0, has empty cells. `cells` are the rows as they came.
    """
    encoding = predictor.encoding
    count = min(count, len(encoding.schema.features) or _MOST_IF_SPARSE)
    sources, terms = np.full((count, len(rows)), -1), np.zeros((count, len(rows)))
    base, background = 0.0, cache(partial(predictor.profile.draw, encoding))
    for number, block in enumerate(rows.blocks(_BLOCK_ROWS)):
        matrix, base = predictor.blend.contributions(block, encoding, background)
        matrix.data *= (matrix.data > 0) | (not adverse)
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
        among_used = np.where(source < 0, -1, np.searchsorted(used, source))
        columns[f"reason_{place}"] = arrow.take(names, among_used)
        columns[f"contribution_{place}"] = arrow.from_numpy(term, source < 0)
    values = {f"value_{place}": _values(encoding, rows, cells, at) for place, at in enumerate(sources, 1)}
    return columns | {"base": arrow.from_numpy(np.full(len(rows), base), unread)} | values


def _values(
    encoding: Encoding, rows: Rows, cells: Mapping[str, arrow.Column], sources: Array
) -> arrow.Column:
    """Each row's cell in its source, as text. A blank one is null."""
    pieces, places, count = [arrow.strings([])], np.full(len(rows), -1), 0
    for source in np.unique(sources[sources >= 0]):
        at, name = np.flatnonzero(sources == source), encoding.source_name(source)
        if name in cells:
            pieces.append(arrow.blanks_as_null(arrow.as_text(arrow.take(cells[name], at))))
        elif encoding.schema.sparse:
            pieces.append(arrow.strings([f"{value:.6g}" for value in _entries(encoding, rows[at], source)]))
        else:
            continue
        places[at], count = count + np.arange(len(at)), count + len(at)
    return arrow.take(arrow.concat(pieces), places)


def _entries(encoding: Encoding, rows: Rows, index: int) -> Array:
    if str(index) in encoding.kind_of:
        return encoding.decoded(encoding.slot(str(index)), rows.numbers)
    return select_columns(rows.sparse, np.array([index])).toarray()[:, 0]
