"""Finding copies: identical rows, whose labels a model could learn by heart.

Rows that agree by chance flatter nothing, since new rows have such equals too. So copies must be far more
common than among shuffled columns, and must share their labels.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from metricfit._features.rows import Rows, fingerprints
from metricfit._types import Array, Matrix

_FEWEST_SETS, _LEAST_SHARE = 5, 0.01  # Of a class. Fewer copies than that move no figure.
SAME_LABEL = 0.8  # The least `agreement` of copies.
_OVER_CHANCE = 2.5  # A ratio of the mean logs of the sets' sizes.
# A value is too common to mark one case if it has so many times the usual rows, and this share of all.
_OUTSIZED, _COMMON_SHARE = 10, 0.01
_CELLS_AT_ONCE = 2**17


def sets_of(values: Array, common_share: float = _COMMON_SHARE) -> tuple[Array, Array]:
    """For each row, the first row with its value; and the values that are too common to join rows."""
    ordered = np.sort(values)
    if (ordered[1:] != ordered[:-1]).all():  # As is usual, and far quicker to tell.
        return np.arange(len(values)), values[:0]
    known, first, member, sizes = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True
    )
    usual = np.median(sizes[sizes > 1]) if (sizes > 1).sum() >= _FEWEST_SETS else 1
    common = sizes > max(_OUTSIZED * usual, common_share * len(values))
    return np.where(common[member], np.arange(len(values)), first[member]), known[common]


def joined(first: Array, second: Array, rows: int) -> Array:
    """For each row, the first row that a chain of these pairs joins it with."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    links = coo_matrix((np.ones(len(first), bool), (first, second)), (rows, rows))
    component = connected_components(links, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]


def agreement(leader: Array, y: Array, rates: Array) -> float:
    """How far the labels in a set agree, from 0 by chance to 1, in the class where they do so most.

    A class counts only if enough of its rows are in sets. `rates` are the shares of each that were sampled.
    """
    sizes, best = np.bincount(leader)[leader], 0.0
    for label in (0, 1):
        ours = y == label
        sets, base = leader[ours & (sizes > 1)], ours.mean()
        enough = len(sets) > _LEAST_SHARE * rates[label] * ours.sum()
        if enough and len(np.unique(sets)) * (1 - base) >= _FEWEST_SETS:
            same = np.mean((np.bincount(leader, ours)[sets] - 1) / (sizes[sets] - 1))
            best = max(best, float((same - base) / (1 - base)))
    return best


def are_copies(leader: Array, rows: Rows, y: Array, rates: Array) -> bool:
    """Whether these sets of identical rows are copies, and not equal by chance."""
    if agreement(leader, y, rates) < SAME_LABEL:
        return False
    numbers, codes = _shuffled_apart(rows.numbers, rows.codes)
    if not numbers.shape[1] + codes.shape[1]:
        return True
    by_chance = sets_of(fingerprints(replace(rows, numbers=numbers, codes=codes)))[0]
    found, expected = (np.log(np.bincount(each)[each]) for each in (leader, by_chance))
    return bool(max(found[y].mean(), found[~y].mean()) > _OVER_CHANCE * expected.mean())


def _shuffled_apart(*blocks: Array) -> Iterator[Array]:
    """The same columns, each in another order. Shifting each against one shuffle costs less than many do."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(blocks[0]))
    for block in blocks:
        columns, shifts = block.take(order, axis=0).T.copy(), rng.integers(len(order), size=block.shape[1])
        for column, shift in zip(columns, np.asarray(shifts)):
            column[:] = np.roll(column, -shift)
        yield columns.T


def _as_rows(X: Matrix) -> Rows:
    nothing = np.empty((X.shape[0], 0), np.int32)
    if isinstance(X, np.ndarray):
        return Rows(np.ascontiguousarray(X, np.float32), nothing)
    return Rows(nothing.view(np.float32), nothing, X.tocsr().astype(np.float32))


def equal_rows(X: Matrix) -> Array:
    """For each row of a matrix, the first row that equals it."""
    step = max(_CELLS_AT_ONCE * X.shape[0] // max(X.size, 1), 1)
    blocks = (_as_rows(X[start : start + step]) for start in range(0, X.shape[0], step))
    return sets_of(np.concatenate(list(map(fingerprints, blocks))))[0]


def has_copies(X: Matrix, y: Array) -> bool:
    return are_copies(equal_rows(X), _as_rows(X), y, np.ones(2))
