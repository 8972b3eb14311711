"""What every fitted part of a model does: it maps encoded rows to scores, and is saved as plain arrays.

Shapley values for the parts that are neither sums nor trees.

The players are the user's columns. One that is absent is drawn as in training, apart from the others.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np

import metricfit._sparse as sp
from metricfit._features.design import FARTHEST, LEAST_POWER, Landmarks
from metricfit._features.encoding import Encoding
from metricfit._features.rows import SPARSE_WIDTH, Rows, keep_entries
from metricfit._runtime import in_order
from metricfit._sampling import mixed
from metricfit._types import Array, Matrix, State

Background = Callable[[int], Rows]  # Gives so many such rows, the same each time.

_STEPS, _FEWEST_DRAWS, _MOST_DRAWS = 192, 8, 48
KERNEL_DRAWS = 256
_MOST_POINTS, _BLOCK_CELLS = 6, 2**17


def by_orders(
    score: Callable[[Rows], Array], rows: Rows, encoding: Encoding, background: Background
) -> tuple[Array, Array, float]:
    """The terms, their players and the base, for any score.

    Each drawn row is turned into the given one a column at a time, in a random order and in its reverse
    (Štrumbelj and Kononenko 2014). The reverse makes that exact for effects of one column or of two.
    """
    numbers, codes = encoding.number_players, encoding.code_sources
    entries = np.empty(0, int) if rows.sparse is None else encoding.sparse_sources(rows.sparse.indices)
    dense = np.union1d(numbers, codes)
    players = np.union1d(dense, entries)
    drawn = background(int(np.clip(_STEPS // max(len(dense), 1), _FEWEST_DRAWS, _MOST_DRAWS)))
    starts, terms, last = score(drawn), np.zeros((len(players), len(rows))), score(rows)
    for at, start in enumerate(starts):
        # By hash, so that the order does not depend on which other rows are being explained.
        order = np.argsort(mixed(players, at))
        for way in (order, order[::-1]):
            now, before = drawn[np.full(len(rows), at)], np.full(len(rows), start)
            for step, j in enumerate(way, 1):
                for ours, theirs, owners in (
                    (now.numbers, rows.numbers, numbers),
                    (now.codes, rows.codes, codes),
                ):
                    ours[:, owners == players[j]] = theirs[:, owners == players[j]]
                if rows.sparse is not None and players[j] not in dense:
                    kept = np.isin(entries, players[way[:step]])
                    now = replace(
                        now, sparse=keep_entries(rows.sparse, kept, rows.sparse.indices, SPARSE_WIDTH)
                    )
                after = last if step == len(way) else score(now)
                terms[j] += after - before
                before = after
    terms[np.abs(terms) < 1e-9] = 0  # Rounding, where a row stands elsewhere in a block.
    return terms.T / (2 * len(starts)), players, float(starts.mean())


def of_kernel(
    landmarks: Landmarks, coef: Array, X: Array, owners: Array, drawn: Array
) -> tuple[Array, Array, float]:
    """The same, for the closeness to landmarks of the rows of a design, whose columns have these owners.

    A closeness is a product of one factor k for each player. With m its mean over the drawn rows, the player
    gets (k − m) ∫₀¹ Π over the others of (m + t(k − m)) dt. A few Gauss-Legendre points give that.
    """
    players = np.unique(owners)
    columns = [np.flatnonzero(owners == player) for player in players]
    points = [landmarks.points[:, own].astype(float) for own in columns]

    def factors(block: Array) -> Array:
        power = np.empty((len(players), len(block), len(landmarks)), np.float32)
        for out, own, theirs in zip(power, columns, points):
            cells = block[:, own].clip(-FARTHEST, FARTHEST).astype(float)
            out[:] = 2 * cells @ theirs.T - (cells**2).sum(axis=1)[:, None] - (theirs**2).sum(axis=1)
        return np.exp((power * np.float32(landmarks.gamma)).clip(LEAST_POWER, 0))

    size = max(_BLOCK_CELLS // max(len(players) * len(landmarks), 1), 16)

    def blocks(matrix: Array) -> list[Array]:
        return np.split(matrix, range(size, len(matrix), size))

    means = np.sum([factors(block).sum(axis=1, dtype=float) for block in blocks(drawn)], axis=0)[
        :, None
    ] / len(drawn)
    places, weights = np.polynomial.legendre.leggauss(int(np.clip((len(players) + 1) // 2, 1, _MOST_POINTS)))

    def work(block: Array) -> Array:
        gaps, terms = factors(block) - means.astype(np.float32), np.zeros((len(players), len(block)))
        for place, weight in zip((places + 1) / 2, weights / 2):
            between = gaps * np.float32(place) + means.astype(np.float32)
            whole = between.prod(axis=0) * coef.astype(np.float32)
            terms += weight * np.einsum("grl,rl->gr", np.divide(gaps, between, out=between), whole)
        return terms.T

    return np.vstack(list(in_order(work, blocks(X)))), players, float(means.prod(axis=0)[0] @ coef)


FEW_ROWS = 8  # Up to so many are scored by the path that costs least to start.


def by_source(terms: Matrix, sources: Array) -> Matrix:
    """Add up the terms that come from one column of the user's table."""
    terms = sp.coo_matrix(terms)
    return sp.csr_matrix((terms.data, (terms.row, sources[terms.col])), shape=(terms.shape[0], SPARSE_WIDTH))


class Scorer(ABC):
    """One part of a model. Defining a subclass is enough for model files to hold it, under its `kind`."""

    kinds: ClassVar[dict[str, type["Scorer"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        Scorer.kinds[cls.kind] = cls

    @abstractmethod
    def score(self, rows: Rows) -> Array: ...

    @abstractmethod
    def scaled(self, factor: float, shift: float = 0.0) -> "Scorer":
        """The scorer of `factor` times the score, plus `shift`."""

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """Each row's terms by source column, or gap between dates, and the base to which they add."""
        terms, players, base = by_orders(self.score, rows, encoding, background)
        return by_source(terms, players), base

    @property
    def rows_held(self) -> int:
        """How many training rows it holds."""
        return 0

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def to_state(self) -> State: ...

    @classmethod
    @abstractmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Scorer":
        """Raise ValueError unless every shape, index and range is right."""
