"""Measuring Stone's two conditions: a query's cell must shrink, and the rows in it must grow."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._errors import InputError, checked_count, checked_number, quote
from metricfit._estimators.base import seed_of
from metricfit._types import Array
from metricfit.consistency._gap import (
    Problem,
    checked_problem,
    checked_sizes,
    draw_labels,
    draw_rows,
    model_for,
)


@dataclass(frozen=True)
class StoneConditions:
    """The cells of fresh queries, at each sample size.

    Attributes
    ----------
    sizes : array of shape (n_sizes,)
    width : array of shape (n_sizes,)
        The cells of `share` of the queries are no wider than this. It should fall towards 0.
    rows : array of shape (n_sizes,)
        The cells of `share` of the queries hold at least this many training rows. It should keep growing.
    share : float
    """

    sizes: Array
    width: Array
    rows: Array
    share: float


def stone_conditions(
    estimator: Any,
    problem: str | Problem,
    *,
    sizes: Iterable[int] = (100, 300, 1000, 3000, 10_000),
    share: float = 0.9,
    repeats: int = 3,
    test_size: int = 2000,
    random_state: Any = 0,
) -> StoneConditions:
    """Train on growing samples, and measure the width of a query's cell and the training rows in it.

    A vote in cells that are drawn without the labels is consistent if the width falls to 0 and the rows
    grow without limit (Stone 1977). The width is the diagonal of the smallest box that holds the cell's
    training rows and queries, in the columns' own units. In a forest, each tree's cell counts alone.

    Parameters
    ----------
    estimator : scikit-learn classifier, or callable
        As for `bayes_gap`. Its `apply` must give each row's cell, as it does for the partition rules of
        this module and for scikit-learn's trees and forests.
    problem : str or Problem
        As for `bayes_gap`.
    sizes : iterable of int
    share : float, default=0.9
        The share of the queries for which the figures hold. 0.5 gives medians.
    repeats : int, default=3
        Independent samples of each size, whose queries are pooled.
    test_size : int, default=2000
        The queries in each repeat.
    random_state : int, Generator or None, default=0

    Examples
    --------
    >>> from metricfit.consistency import HistogramClassifier
    >>> cells = stone_conditions(HistogramClassifier(), "ramp", sizes=[125, 8000], share=0.5)
    >>> cells.width.round(2).tolist(), cells.rows.tolist()
    ([0.21, 0.05], [25, 400])
    """
    problem, counts = checked_problem(problem), checked_sizes(sizes)
    if checked_number("share", share) > 1:
        raise InputError(f"share must be at most 1, not {quote(share)}.")
    checked_count("repeats", repeats)
    checked_count("test_size", test_size)
    seed = seed_of(random_state)

    def run(n: int, repeat: int) -> list[Array]:
        rng = np.random.default_rng([seed, n, repeat])
        model = model_for(estimator, n, rng)
        if not hasattr(model, "apply"):
            raise InputError(
                f"{type(model).__name__} has no `apply` to tell each row's cell. "
                "Give a partition rule, a tree or a forest."
            )
        (X, eta), (queries, _) = draw_rows(problem, n, rng), draw_rows(problem, test_size, rng)
        model.fit(X, draw_labels(eta, rng))
        cells = np.concatenate([model.apply(X), model.apply(queries)]).reshape(n + test_size, -1)
        points = np.concatenate([X, queries], dtype=float)
        return [_query_cells(points, partition, n) for partition in cells.T]

    width, rows = [], []
    for n in counts:
        widths, held = np.hstack([found for repeat in range(repeats) for found in run(n, repeat)])
        width.append(np.quantile(widths, share, method="higher"))
        rows.append(int(np.quantile(held, 1 - share, method="lower")))
    return StoneConditions(np.array(counts), np.array(width), np.array(rows), float(share))


def _query_cells(points: Array, cells: Array, n: int) -> Array:
    """The width of each query's cell, then its training rows. The points after the first n are queries."""
    _, index, members = np.unique(cells, return_inverse=True, return_counts=True)
    grouped, starts = points[np.argsort(index)], np.cumsum(members) - members
    sides = np.maximum.reduceat(grouped, starts) - np.minimum.reduceat(grouped, starts)
    rows = np.bincount(index[:n], minlength=len(members))
    return np.array([np.linalg.norm(sides, axis=1), rows])[:, index[n:]]
