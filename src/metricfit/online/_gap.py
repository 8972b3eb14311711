"""How far a batch's loss lies from the loss on all rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, checked_count
from metricfit._types import Array
from metricfit.online._game import RADIUS, Game


@dataclass(frozen=True)
class BatchGap:
    """One entry for each batch size. Every surrogate is 1 at zero weights, which gives the gaps a scale.

    Attributes
    ----------
    batch_sizes : array of shape (n_sizes,)
    gap : array of shape (n_sizes,)
        A batch's largest gap over the weights, averaged over the batches.
    worst : array of shape (n_sizes,)
        The same, for the worst batch.
    """

    batch_sizes: Array
    gap: Array
    worst: Array


def batch_gap(
    estimator: Any,
    X: Any,
    y: ArrayLike,
    *,
    batch_sizes: Iterable[int] | None = None,
    radius: float = RADIUS,
    n_weights: int = 32,
    n_batches: int = 20,
) -> BatchGap:
    """Measure the largest gap, over many weights, between the surrogate on a batch and on all rows.

    A mini-batch solver's excess loss is at most twice this gap, plus a term that falls with the
    number of steps. Choose the smallest batch whose gap you can accept.

    Parameters
    ----------
    estimator : PartialAUCClassifier, PrecisionAtKClassifier or FBetaClassifier
        Gives the measure, the positive label and the seed. It need not be fitted, and is not changed.
    X : array or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,)
    batch_sizes : iterable of int, optional
        The default is 64, 256, 1,024 and so on, up to a quarter of the rows.
    radius : float, default=3.0
        The largest length of the whitened weights.
    n_weights : int, default=32
        How many weights in the ball to try. One is the best on all rows, and the rest are random.
    n_batches : int, default=20
        Random batches of each size. Where a batch's loss is undefined for want of a class, it is 0.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import PartialAUCClassifier
    >>> from metricfit.online import batch_gap
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(5000) < 0.3
    >>> X = rng.normal(size=(5000, 4)) + y[:, None]
    >>> gap = batch_gap(PartialAUCClassifier(0.3), X, y, batch_sizes=[50, 800]).gap
    >>> print(gap[1] < gap[0] / 3)
    True
    """
    game = Game.of(estimator, X, y, radius)
    n = len(game.y)
    if batch_sizes is None:
        batch_sizes = [4**power for power in range(3, 10) if 4 * 4**power <= n] or [max(1, n // 4)]
    given = batch_sizes if isinstance(batch_sizes, Iterable) else [batch_sizes]
    sizes = [checked_count("Each batch size", size) for size in given]
    if not sizes or max(sizes) > n:
        raise InputError(f"batch_sizes needs one or more sizes from 1 to {n:,}, the number of rows.")
    draws = range(checked_count("n_batches", n_batches))
    batches = [game.rng.choice(n, size, replace=False) for size in sizes for _ in draws]
    gaps = np.zeros(len(batches))
    for w in [game.best(), *game.probes(checked_count("n_weights", n_weights) - 1)]:
        scores = game.rows @ w
        losses = np.array([game.objective(scores[rows], game.y[rows], None)[0] for rows in batches])
        gaps = np.maximum(gaps, np.abs(losses - game.objective(scores, game.y, None)[0]))
    by_size = gaps.reshape(len(sizes), -1)
    return BatchGap(np.array(sizes), by_size.mean(axis=1), by_size.max(axis=1))
