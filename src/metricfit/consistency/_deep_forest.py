"""A cascade of forests."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from metricfit._errors import checked_count
from metricfit._estimators.base import seed_of
from metricfit._types import Array
from metricfit.consistency._partitions import CellClassifier, count_or, leaf_rows


@dataclass(eq=False, repr=False)
class DeepForestClassifier(CellClassifier):
    """A cascade of forests, in which each level also sees the last one's probabilities (Zhou and Feng).

    A level is a random forest and a forest of completely random trees. It passes on out-of-bag
    probabilities, and is kept only if their squared error is clearly below that of the level before.

    By default its leaves both shrink and fill up as the sample grows, which `stone_conditions` shows. But
    its splits depend on the labels, so Stone's theorem does not prove it consistent.

    Parameters
    ----------
    max_levels : int, default=3
    n_estimators : int, default=100
        The trees in each forest. With fewer than about 30, some rows are never out of bag.
    leaf_size : int or "auto", default="auto"
        A node with fewer than twice this many rows is not split. "auto" is n^(1/(d + 1)), for n rows of d
        columns.
    random_state : int, Generator or None, default=0

    Attributes
    ----------
    classes_ : array
    levels_ : list of pairs of forests
        The levels that were kept. They take the columns' ranks, from 0 to 1, in place of their values.
    leaf_size_ : int

    Examples
    --------
    >>> X = np.random.default_rng(0).random((300, 2))
    >>> cascade = DeepForestClassifier(n_estimators=30).fit(X, X[:, 0] > X[:, 1])
    >>> cascade.predict([[0.7, 0.4], [0.2, 0.6]]).tolist()
    [True, False]
    """

    max_levels: int = 3
    _: KW_ONLY
    n_estimators: int = 100
    leaf_size: int | str = "auto"
    random_state: Any = 0

    def _learn(self, ranks: Array, y: Array) -> None:
        self.leaf_size_ = count_or("leaf_size", self.leaf_size, leaf_rows(ranks))
        settings = {
            "n_estimators": checked_count("n_estimators", self.n_estimators),
            "bootstrap": True,
            "oob_score": True,
            "random_state": np.random.RandomState(seed_of(self.random_state)),
        }
        self.levels_: list[tuple[Any, Any]] = []
        inputs, last_errors = ranks, np.zeros(len(y))
        for _ in range(checked_count("max_levels", self.max_levels)):
            level = (
                RandomForestClassifier(min_samples_leaf=self.leaf_size_, **settings),
                # With min_samples_leaf, one random cut near an edge would end a branch that is still wide.
                ExtraTreesClassifier(max_features=1, min_samples_split=2 * self.leaf_size_, **settings),
            )
            output = np.mean([forest.fit(inputs, y).oob_decision_function_ for forest in level], axis=0)
            errors = np.sum((output - np.eye(len(self.classes_))[y]) ** 2, axis=1)
            gains = last_errors - errors
            if self.levels_ and gains.mean() <= 2 * gains.std() / np.sqrt(len(y)):
                break
            self.levels_.append(level)
            inputs, last_errors = _next_inputs(ranks, output), errors

    def _last_inputs(self, ranks: Array) -> Array:
        inputs = ranks
        for level in self.levels_[:-1]:
            inputs = _next_inputs(ranks, _output(level, inputs))
        return inputs

    def _probabilities(self, ranks: Array) -> Array:
        return _output(self.levels_[-1], self._last_inputs(ranks))

    def _cells(self, ranks: Array) -> Iterator[Array]:
        inputs = self._last_inputs(ranks)
        for forest in self.levels_[-1]:
            yield from forest.apply(inputs).T


def _output(level: tuple[Any, Any], inputs: Array) -> Array:
    return np.mean([forest.predict_proba(inputs) for forest in level], axis=0)


def _next_inputs(ranks: Array, output: Array) -> Array:
    """Add all probabilities but the first, which the rest imply. Each split on one leaves a cell as wide."""
    return np.hstack([ranks, output[:, 1:]])
