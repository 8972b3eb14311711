"""Classifiers that cut the space into cells, and vote within the cell of a query."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from math import log2
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from typing_extensions import Self

from metricfit._errors import InputError, checked_count, listed
from metricfit._estimators.base import Classifier, checked_labels, distinct_labels, seed_of
from metricfit._types import Array


def count_or(name: str, value: Any, default: float) -> int:
    """A setting that is a whole number, or for "auto" the one nearest to `default`."""
    if isinstance(value, str) and value == "auto":
        return max(1, round(default))
    return checked_count(f'{name}, unless it is "auto",', value)


class CellClassifier(Classifier):
    """A classifier whose cells lie in the unit cube of ranks.

    A value is replaced by the share of its training column that is below it, with ties counted half. On the
    values themselves, a long tail would leave nearly all rows in one cell, however many there were.
    """

    def _learn(self, ranks: Array, y: Array) -> None:
        """Learn from classes that are numbered from 0."""
        raise NotImplementedError

    def _probabilities(self, ranks: Array) -> Array:
        raise NotImplementedError

    def _cells(self, ranks: Array) -> Iterator[Array]:
        """For each partition, a number for the cell of each row."""
        raise NotImplementedError

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Learn from rows of shape (n_samples, n_features), and a class for each."""
        with self._all_or_nothing():
            X = self._dense_rows(X, reset=True)
            labels = checked_labels(y, len(X))
            self.classes_ = distinct_labels(labels)
            if len(self.classes_) < 2:
                raise InputError(
                    f"y has only one class, {listed(self.classes_)}. Training needs two or more."
                )
            self._sorted_columns = np.sort(np.ascontiguousarray(X.T), axis=1)
            self._learn(self._ranks(X), np.searchsorted(self.classes_, labels))
        return self

    def predict_proba(self, X: Any) -> Array:
        """Probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._probabilities(self._ranks(self._dense_rows(X, reset=False)))

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def apply(self, X: Any) -> Array:
        """A number for each row's cell, with a column for each partition."""
        return np.column_stack(list(self._cells(self._ranks(self._dense_rows(X, reset=False)))))

    def _dense_rows(self, X: Any, *, reset: bool) -> Array:
        rows = self._rows(X, reset=reset)
        return rows.toarray() if sp.issparse(rows) else rows

    def _ranks(self, X: Array) -> Array:
        doubled = [
            np.searchsorted(known, column, "left") + np.searchsorted(known, column, "right")
            for known, column in zip(self._sorted_columns, X.T)
        ]
        return (np.column_stack(doubled) + 1) / (2 * self._sorted_columns.shape[1] + 2)


def leaf_rows(ranks: Array) -> float:
    """The default rows in a forest's leaf. Averaging steadies a vote, so it needs fewer than a histogram."""
    n, d = ranks.shape
    return n ** (1 / (d + 1))


class PartitionRule(CellClassifier):
    """The classes' shares in a query's cell, averaged over partitions that were drawn without the labels."""

    def _count_votes(self, ranks: Array, y: Array) -> None:
        self._prior = np.bincount(y) / len(y)
        self._votes = []
        for cells in self._cells(ranks):
            names, index = np.unique(cells, return_inverse=True)
            counts = np.zeros((len(names), len(self.classes_)))
            np.add.at(counts, (index, y), 1)
            self._votes.append((names, counts / counts.sum(axis=1, keepdims=True)))

    def _probabilities(self, ranks: Array) -> Array:
        total = np.zeros((len(ranks), len(self.classes_)))
        for cells, (names, shares) in zip(self._cells(ranks), self._votes):
            index = np.minimum(np.searchsorted(names, cells), len(names) - 1)
            filled = names[index] == cells
            total[filled] += shares[index[filled]]
        total[~total.any(axis=1)] = self._prior
        return total / total.sum(axis=1, keepdims=True)


def _subcell(cell: Array, part: Array) -> Array:
    """Name a part of each cell by a 64-bit hash, so that only the cells with rows need be stored."""
    name = cell + part.astype(np.uint64) + np.uint64(1)
    for _ in range(2):
        name *= np.uint64(0x9E3779B97F4A7C15)
        name ^= name >> np.uint64(32)
    return name


@dataclass(eq=False, repr=False)
class HistogramClassifier(PartitionRule):
    """A majority vote in the cell of a grid.

    Each column is cut at its quantiles, so its scale does not matter. A query in an empty cell gets the
    classes' shares among all training rows. With more than a few columns, most cells are empty.

    Parameters
    ----------
    bins : int or "auto", default="auto"
        The bins of each column. "auto" is n^(1/(d + 2)) for n rows of d columns, and at least 2. That
        meets Stone's conditions, so the error approaches the least possible as n grows.

    Attributes
    ----------
    classes_ : array
    bins_ : int

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5], [80], [900]], ["a", "a", "b", "b", "c", "c"]
    >>> HistogramClassifier(3).fit(X, y).predict([[0.5], [4.5], [100]]).tolist()
    ['a', 'b', 'c']
    """

    bins: int | str = "auto"

    def _learn(self, ranks: Array, y: Array) -> None:
        n, d = ranks.shape
        self.bins_ = count_or("bins", self.bins, max(2, n ** (1 / (d + 2))))
        self._count_votes(ranks, y)

    def _cells(self, ranks: Array) -> Iterator[Array]:
        cells = np.zeros(len(ranks), dtype=np.uint64)
        for column in ranks.T:
            cells = _subcell(cells, np.floor(column * self.bins_))
        yield cells


@dataclass(eq=False, repr=False)
class CentredForestClassifier(PartitionRule):
    """A forest whose nodes halve their cell along a random column, whatever the labels (Biau 2012).

    Cells are halved in quantiles, so a column's scale does not matter. The probabilities are the classes'
    shares in a query's cell, averaged over the trees in which that cell is not empty.

    Parameters
    ----------
    depth : int or "auto", default="auto"
        The splits on the way to each leaf. "auto" is d/(d + 1)·log₂ n for n rows of d columns. That meets
        Stone's conditions, so the error approaches the least possible as n grows.
    n_estimators : int, default=100
        The number of trees.
    random_state : int, Generator or None, default=0

    Attributes
    ----------
    classes_ : array
    depth_ : int

    Examples
    --------
    >>> X = np.random.default_rng(0).random((1000, 2))
    >>> forest = CentredForestClassifier().fit(X, X[:, 0] > X[:, 1])
    >>> forest.depth_, forest.predict([[0.7, 0.4], [0.2, 0.6]]).tolist()
    (7, [True, False])
    """

    depth: int | str = "auto"
    _: KW_ONLY
    n_estimators: int = 100
    random_state: Any = 0

    def _learn(self, ranks: Array, y: Array) -> None:
        self.depth_ = count_or("depth", self.depth, log2(len(y) / leaf_rows(ranks)))
        rng = np.random.default_rng(seed_of(self.random_state))
        self._roots = rng.integers(
            2**64, size=checked_count("n_estimators", self.n_estimators), dtype=np.uint64
        )
        self._count_votes(ranks, y)

    def _cells(self, ranks: Array) -> Iterator[Array]:
        rows = np.arange(len(ranks))
        for root in self._roots:
            cells, within = np.full(len(ranks), root), ranks.copy()
            for _ in range(self.depth_):
                # A cell's name is random, so it can also pick the column to split.
                column = (cells % np.uint64(ranks.shape[1])).astype(np.intp)
                within[rows, column], half = np.modf(2 * within[rows, column])
                cells = _subcell(cells, half)
            yield cells
