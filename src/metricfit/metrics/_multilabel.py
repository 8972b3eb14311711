"""Measures for rows that carry several labels at once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError
from metricfit._types import Array
from metricfit.metrics._curve import checked_weight


def ranking_loss(y: ArrayLike, scores: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The share of a row's (relevant, irrelevant) label pairs that are in the wrong order, averaged.

    A tie counts half, where scikit-learn's `label_ranking_loss` counts it fully. A row with no
    such pair counts as 0. Lower is better.

    Parameters
    ----------
    y : array of shape (n_rows, n_labels)
        1 where the label is relevant, and 0 or -1 where it is not.
    scores : array of shape (n_rows, n_labels)
        Higher means more relevant.
    sample_weight : array of shape (n_rows,), optional

    Examples
    --------
    >>> ranking_loss([[1, 0, 0]], [[0.5, 0.5, 0.1]])
    0.25
    """
    relevant = label_matrix(y, "y")
    losses = misordered(relevant, _table(scores, "scores", relevant.shape))
    return float(np.average(losses, weights=checked_weight(sample_weight, len(losses))))


def misordered(relevant: Array, values: Array) -> Array:
    """Each row's ranking loss."""
    order = np.argsort(values, axis=1)
    ranked = np.take_along_axis(values, order, axis=1)
    # The mean of a tie group's first and last position is each member's rank.
    positions = np.arange(ranked.shape[1])
    changes = np.pad(ranked[:, 1:] != ranked[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    first = np.maximum.accumulate(np.where(changes[:, :-1], positions, 0), axis=1)
    last = np.minimum.accumulate(np.where(changes[:, 1:], positions, len(positions))[:, ::-1], axis=1)
    rank_sums = ((first + last[:, ::-1]) * np.take_along_axis(relevant, order, axis=1)).sum(axis=1) / 2
    count = relevant.sum(axis=1)
    highest = count * (2 * len(positions) - count - 1) / 2
    return (highest - rank_sums) * pair_weights(relevant)


def hamming_loss(y: ArrayLike, predicted: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The share of labels that are predicted wrongly. Lower is better.

    `predicted` is a table like `y`; for scores, pass `scores > 0`. Other parameters are as in `ranking_loss`.

    Examples
    --------
    >>> hamming_loss([[1, 0], [0, 1]], [[1, 1], [0, 1]])
    0.25
    """
    relevant = label_matrix(y, "y")
    wrong = relevant != label_matrix(predicted, "predicted", relevant.shape)
    return float(np.average(wrong.mean(axis=1), weights=checked_weight(sample_weight, len(wrong))))


def pair_weights(relevant: Array) -> Array:
    """For each row, 1 / (relevant labels × irrelevant labels), or 0 if it has no such pair."""
    count = relevant.sum(axis=1)
    pairs = count * (relevant.shape[1] - count)
    return (pairs > 0) / np.maximum(pairs, 1)


def label_matrix(labels: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """A table of 0/1 or ±1 labels as booleans."""
    values = _table(labels, name, shape)
    stray = np.argwhere((values != 0) & (np.abs(values) != 1))
    if len(stray):
        row, column = stray[0]
        raise InputError(
            f"{name}[{row}, {column}] is {values[row, column]:g}. Give 1 for a relevant label "
            "and 0 for any other; for scores, pass scores > 0."
        )
    return values > 0


def _table(data: Any, name: str, shape: tuple[int, ...] | None) -> Array:
    try:
        values = np.asarray(data.toarray() if hasattr(data, "toarray") else data, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a table of numbers, one column per label ({error}).") from None
    if values.ndim != 2 or not values.size:
        raise InputError(f"{name} has shape {values.shape}. Give one or more rows, and one column per label.")
    if shape is not None and values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}, but y has {shape}. Give the same shape.")
    if np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0]
        raise InputError(f"{name}[{row}, {column}] is NaN. Fill it in or drop the row.")
    return values
