"""What every fitted part of a model does: it maps encoded rows to scores, and is saved as plain arrays."""

from abc import ABC, abstractmethod
from typing import ClassVar

import metricfit._sparse as sp
from metricfit._features.encoding import Encoding
from metricfit._features.rows import SPARSE_WIDTH, Rows
from metricfit._model.shapley import Background, by_orders
from metricfit._types import Array, Matrix, State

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
