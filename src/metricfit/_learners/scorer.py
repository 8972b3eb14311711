"""What every fitted part of a model does: it scores encoded rows, and is explained, exported and saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from metricfit._errors import InputError
from metricfit._features.basis import Basis
from metricfit._features.encoding import Encoding
from metricfit._features.graph import Tensor
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import SPARSE_WIDTH, Rows, keep_entries
from metricfit._features.target_encoding import ValueTable
from metricfit._sampling import mixed
from metricfit._saved import Saved
from metricfit._types import Array, Matrix, State

Background = Callable[[int], Rows]  # Gives so many rows that are spread as in training, the same each time.

FEW_ROWS = 8  # Up to so many are scored by the path that costs least to start.
PORTABLE_ADVICE = "Train again with --portable, which uses only what every export carries."
_STEPS, _FEWEST_DRAWS, _MOST_DRAWS = 192, 8, 48
# Loading a model imports only the scorers that it has. Any kind that is not here comes with the registry.
_MODULES = {
    "linear": "metricfit._learners.linear.scorer",
    "trees": "metricfit._learners.trees.scorer",
    "knn": "metricfit._learners.neighbors.family",
    "network": "metricfit._learners.network",
    "scorecard": "metricfit._learners.cards.scorer",
    "rules": "metricfit._learners.cards.scorer",
}


class Scorer(Saved, ABC):
    """One part of a model. Defining a dataclass of it is enough for model files to hold it, as its `kind`.

    Only the abstract methods are needed. The other members declare what more it supports.
    """

    _classes: ClassVar[dict[str, type["Scorer"]]] = {}
    kind: ClassVar[str]
    joins: str | None = None  # A blend makes one part, by `joined`, of those that have the same.
    is_card: ClassVar[bool] = False  # Whether it is a `Card`, whose scores are whole points.
    tables: Sequence[ValueTable] = ()  # The target encodings that it reads.
    rows_held: int = 0  # How many training rows it holds.
    takes_entries: bool = False  # Whether one row's sparse block may be a tuple, as `Rows.entries` gives.

    def __init_subclass__(cls) -> None:
        Scorer._classes[cls.kind] = cls

    @staticmethod
    def of_kind(kind: str) -> type["Scorer"]:
        if kind not in Scorer._classes:
            import_module(_MODULES.get(kind, "metricfit._learners.registry"))
        return Scorer._classes[kind]

    @abstractmethod
    def score(self, rows: Rows) -> Array: ...

    @abstractmethod
    def describe(self) -> str: ...

    @classmethod
    @abstractmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Scorer":
        """Rebuild a scorer, raising ValueError unless every shape, index and range is right."""

    def scaled(self: Any, factor: float, shift: float = 0.0) -> "Scorer":
        """The scorer of `factor` times the score, plus `shift`. One without these two fields overrides it."""
        return replace(self, factor=self.factor * factor, shift=self.shift * factor + shift)

    @classmethod
    def joined(cls, parts: Sequence[Any]) -> "Scorer":
        """One scorer for the sum of several of this kind."""
        raise NotImplementedError

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """Each row's Shapley values by source, or gap between dates, and the base to which they add."""
        return _sampled_shapley(self.score, rows, encoding, background)

    def additive_basis(self) -> Basis | None:
        """The basis of its score, if that is a sum of one term for each slot and so has a table of points."""
        return None

    def sparse_columns(self) -> Array:
        """The columns of the sparse block that its `to_graph` would need. No export carries them."""
        return np.empty(0, np.int64)

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        """`score` in an export."""
        raise InputError(
            f"No export carries this part of the model: the {self.describe()}. {PORTABLE_ADVICE}"
        )


def by_source(terms: Matrix, sources: Array) -> Matrix:
    """Add up the terms that come from one column of the user's table."""
    import scipy.sparse as sp

    if isinstance(terms, np.ndarray):
        used, place = np.unique(sources, return_inverse=True)
        sums = terms @ sp.csr_matrix(
            (np.ones(len(place)), place, np.arange(len(place) + 1)), (len(place), len(used))
        )
        layout = sums.ravel(), np.tile(used, len(sums)), len(used) * np.arange(len(sums) + 1)
        return sp.csr_matrix(layout, shape=(len(sums), SPARSE_WIDTH))
    terms = sp.coo_matrix(terms)
    return sp.csr_matrix((terms.data, (terms.row, sources[terms.col])), shape=(terms.shape[0], SPARSE_WIDTH))


def _sampled_shapley(
    score: Callable[[Rows], Array], rows: Rows, encoding: Encoding, background: Background
) -> tuple[Matrix, float]:
    """`Scorer.contributions` for any score.

    The players are the user's columns. One that is absent is drawn as in training, apart from the others.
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
                now.numbers[:, numbers == players[j]] = rows.numbers[:, numbers == players[j]]
                now.codes[:, codes == players[j]] = rows.codes[:, codes == players[j]]
                if rows.sparse is not None and players[j] not in dense:
                    kept = np.isin(entries, players[way[:step]])
                    now.sparse = keep_entries(rows.sparse, kept, rows.sparse.indices, SPARSE_WIDTH)
                after = last if step == len(way) else score(now)
                terms[j] += after - before
                before = after
    terms[np.abs(terms) < 1e-9] = 0  # Rounding, where a row stands elsewhere in a block.
    return by_source(terms.T / (2 * len(starts)), players), float(starts.mean())
