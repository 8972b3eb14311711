"""Scores to calibrate a linear fit on: like those of new rows, at the least cost that makes them so."""

from collections.abc import Callable

import numpy as np

from metricfit._errors import InputError
from metricfit._sampling import Split, deal
from metricfit._solvers.scaling import LinearFit, class_counts, class_rows
from metricfit._types import Array, Matrix

_SAMPLE_PER_CLASS = 16384
_ROWS_PER_WEIGHT = 20  # With this many rows of the rarer class per column, training scores barely flatter.
_FEWEST = 15  # With fewer rows of a class, a fit on part of them says little about the whole.


def held_out_splits(y: Array, weight: Array | None, seed: int) -> list[Split]:
    """Four stratified folds in turn, or with many rows a single split that holds out a tenth."""
    rng, classes = _generator(seed), class_rows(y, weight)
    if min(map(len, classes)) >= 5000:
        tenth = [_spread_over(rows, len(rows) // 10, rng) for rows in classes]
        return [Split.without([0], deal(tenth, 1, len(y)))]
    fold = deal([rng.permutation(rows) for rows in classes], 4, len(y))
    return [Split.without([k], fold) for k in range(4)]


def _generator(seed: int) -> np.random.Generator:
    """Not default_rng(seed), which may be the very stream that made the caller's labels."""
    return np.random.default_rng([seed, 2])


def _spread_over(rows: Array, count: int, rng: np.random.Generator) -> Array:
    """At most `count` of the rows: one from each equal stretch."""
    if len(rows) <= count:
        return rows
    edges = np.arange(count + 1, dtype=np.int64) * len(rows) // count
    return rows[rng.integers(edges[:-1], edges[1:])]


def held_out_scores(
    fit: LinearFit, X: Matrix, y: Array, weight: Array | None, refit: Callable[[Array], LinearFit], seed: int
) -> tuple[Array, Array, Array]:
    """Scores, labels and weights of some rows. `refit(weight)` trains again with other weights."""
    mass = np.ones(len(y)) if weight is None else weight
    held_out = fit.held_out
    if held_out is None and _FEWEST <= class_counts(y, weight).min() < _ROWS_PER_WEIGHT * X.shape[1]:
        held_out = _cross_fitted(fit, X, y, weight, refit, seed)
    if held_out is not None:
        rows, scores = held_out
        picked, factor = _class_sample(y[rows], mass[rows], seed)
        return scores[picked], y[rows[picked]], mass[rows[picked]] * factor
    rows, factor = _class_sample(y, weight, seed)
    step = max(1, (1 << 17) * X.shape[0] // max(X.size, 1))
    scores = np.concatenate([fit.scores(X[rows[i : i + step]]) for i in range(0, len(rows), step)])
    return scores, y[rows], mass[rows] * factor


def _cross_fitted(
    fit: LinearFit, X: Matrix, y: Array, weight: Array | None, refit: Callable[[Array], LinearFit], seed: int
) -> tuple[Array, Array] | None:
    """Each part's scores from a fit without it, brought to the scale of `fit` by the training rows."""
    splits, wanted, scores = held_out_splits(y, weight, seed), fit.scores(X), []
    for split in splits:
        kept = split.weights(weight)
        try:
            found = refit(kept).scores(X)
        except InputError:  # The settings ask for more rows than a part leaves.
            return None
        (mean, spread), (wanted_mean, wanted_spread) = (_mean_and_spread(s, kept) for s in (found, wanted))
        if not spread:
            return None
        scores.append((found[split.test] - mean) * (wanted_spread / spread) + wanted_mean)
    return np.concatenate([split.test for split in splits]), np.concatenate(scores)


def _mean_and_spread(scores: Array, weight: Array) -> tuple[float, float]:
    mean = np.average(scores, weights=weight)
    return mean, np.sqrt(np.average((scores - mean) ** 2, weights=weight))


def _class_sample(y: Array, weight: Array | None, seed: int) -> tuple[Array, Array]:
    """A bounded number of rows of each class, and how many rows each stands for."""
    rng, classes = _generator(seed), class_rows(y, weight)
    picked = [_spread_over(rows, _SAMPLE_PER_CLASS, rng) for rows in classes]
    factors = [np.full(len(some), len(rows) / len(some)) for rows, some in zip(classes, picked)]
    return np.concatenate(picked), np.concatenate(factors)
