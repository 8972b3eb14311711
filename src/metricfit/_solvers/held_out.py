"""Cross-validation for the linear solvers: the splits, and held-out scores to calibrate a fit on."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from metricfit._errors import InputError
from metricfit._sampling import Split, deal
from metricfit._solvers.scaling import LinearFit, class_counts, class_rows
from metricfit._types import Array, Matrix

FOLDS = 4
FEWEST_ROWS = 15  # With fewer rows of a class, a fit on part of them says little about the whole.
_CALIBRATION_ROWS = 16384  # Of each class.
_ROWS_PER_WEIGHT = 20  # With this many rows of the rarer class per column, training scores barely flatter.


def stratified_folds(y: Array, weight: Array | None, seed: int) -> list[Split]:
    """Splits that between them hold out every row with weight."""
    fold = deal(class_rows(y, weight, rng=_generator(seed)), FOLDS, len(y))
    return [Split.without([k], fold) for k in range(FOLDS)]


def held_out_splits(y: Array, weight: Array | None, seed: int) -> list[Split]:
    """The stratified folds, or with many rows a single split that holds out a tenth."""
    if class_counts(y, weight).min() < 5000:
        return stratified_folds(y, weight, seed)
    rng = _generator(seed)
    tenth = [_spread_over(rows, len(rows) // 10, rng) for rows in class_rows(y, weight)]
    return [Split.without([0], deal(tenth, 1, len(y)))]


def capped_sample(y: Array, weight: Array | None, most: int, seed: int) -> tuple[Array, Array]:
    """The positions of at most `most` rows of each class, and weights with which they stand for all."""
    rng, classes = _generator(seed), class_rows(y, weight)
    picked = [_spread_over(rows, most, rng) for rows in classes]
    factors = [np.full(len(kept), len(rows) / len(kept)) for rows, kept in zip(classes, picked)]
    rows = np.concatenate(picked)
    return rows, np.concatenate(factors) * (1 if weight is None else weight[rows])


def cross_fitted_scores(
    fit: LinearFit, fold_fits: Sequence[LinearFit], splits: Sequence[Split], X: Matrix, weight: Array | None
) -> tuple[Array, Array] | None:
    """The held-out rows' positions, and their scores from each split's fit on the scale of `fit`.

    The scales are matched on the split's training rows. None if a split's scores are constant.
    """
    final_scores, held_out = fit.scores(X), []
    for split, fold_fit in zip(splits, fold_fits):
        scores, trained = fold_fit.scores(X), split.weights(weight)
        mean, spread = _mean_and_spread(scores, trained)
        final_mean, final_spread = _mean_and_spread(final_scores, trained)
        if not spread:
            return None
        held_out.append((scores[split.test] - mean) * (final_spread / spread) + final_mean)
    return np.concatenate([split.test for split in splits]), np.concatenate(held_out)


def calibration_scores(
    fit: LinearFit, X: Matrix, y: Array, weight: Array | None, refit: Callable[[Array], LinearFit], seed: int
) -> tuple[Array, Array, Array]:
    """Scores like those of new rows, with their labels and weights.

    They are held-out scores where the solver made those anyway, or where training scores would flatter.
    `refit(weight)` trains again with other weights.
    """
    held_out = fit.held_out
    if held_out is None and FEWEST_ROWS <= class_counts(y, weight).min() < _ROWS_PER_WEIGHT * X.shape[1]:
        splits = held_out_splits(y, weight, seed)
        with suppress(InputError):  # The settings may ask for more rows than a split leaves.
            fold_fits = [refit(split.weights(weight)) for split in splits]
            held_out = cross_fitted_scores(fit, fold_fits, splits, X, weight)
    if held_out is not None:
        rows, scores = held_out
        held_weight = None if weight is None else weight[rows]
        picked, mass = capped_sample(y[rows], held_weight, _CALIBRATION_ROWS, seed)
        return scores[picked], y[rows[picked]], mass
    rows, mass = capped_sample(y, weight, _CALIBRATION_ROWS, seed)
    step = max(1, (1 << 17) * X.shape[0] // max(X.size, 1))
    scores = np.concatenate([fit.scores(X[rows[i : i + step]]) for i in range(0, len(rows), step)])
    return scores, y[rows], mass


def _generator(seed: int) -> np.random.Generator:
    """A generator apart from default_rng(seed), which may be the one that made the caller's labels."""
    return np.random.default_rng([seed, 2])


def _spread_over(rows: Array, count: int, rng: np.random.Generator) -> Array:
    """At most `count` of the rows: one from each equal stretch."""
    if len(rows) <= count:
        return rows
    edges = np.arange(count + 1, dtype=np.int64) * len(rows) // count
    return rows[rng.integers(edges[:-1], edges[1:])]


def _mean_and_spread(scores: Array, weight: Array) -> tuple[float, float]:
    mean = np.average(scores, weights=weight)
    return mean, np.sqrt(np.average((scores - mean) ** 2, weights=weight))
