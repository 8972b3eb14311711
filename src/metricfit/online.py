"""Online learning for losses that do not decompose into a sum over rows (Kar, Narasimhan and Jain 2014).

`regret_curve` replays rows as a stream and measures regret. `batch_gap` shows how large a batch must be
for its loss to stand in for the loss on all rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, check_choice, checked_count, checked_number
from metricfit._estimators.base import seed_of
from metricfit._estimators.top import TopClassifier
from metricfit._solvers.nonsmooth import Steps, minimise_subgradient
from metricfit._solvers.scaling import clip_outliers
from metricfit._solvers.top_online import leaders
from metricfit._solvers.top_problem import TopProblem
from metricfit._types import Array

__all__ = ["BatchGap", "RegretCurve", "batch_gap", "regret_curve"]

RADIUS = 3.0
_PROBES = 6  # Random weights at which Lipschitz constants are measured.


class Game:
    """An estimator's convex surrogate on rows in their order of arrival, and the ball of weights to play in.

    The estimator itself is not changed.
    """

    def __init__(self, estimator: Any, X: Any, y: ArrayLike, radius: float) -> None:
        if not isinstance(estimator, TopClassifier):
            raise InputError(
                "The estimator must be a PartialAUCClassifier, PrecisionAtKClassifier or FBetaClassifier, "
                f"not {type(estimator).__name__}."
            )
        from sklearn.base import clone  # Here, so that the estimators' import names a missing extra first.

        X, self.y, _ = clone(estimator)._training_rows(X, y, None)
        self.problem = TopProblem(
            clip_outliers(X), self.y, None, estimator._measure(), estimator._surrogate()
        )
        self.rows, self.objective = self.problem.rows, self.problem.surrogate.convex
        self.rng = np.random.default_rng(seed_of(estimator.random_state))
        self.radius = checked_number("radius", radius)

    def loss(self, w: Array, index: Array) -> tuple[float, Array]:
        """The surrogate on some rows, and its gradient in w. Both are 0 while it is undefined."""
        rows = self.rows.take(index)
        value, slopes = self.objective(rows @ w, self.y[index], None)
        return value, slopes @ rows

    def total(self, w: Array, t: int) -> tuple[float, Array]:
        """ℓ_t(w): t times the surrogate on the first t rows, and its gradient."""
        value, gradient = self.loss(w, np.arange(t))
        return t * value, t * gradient

    def penalty(self, w: Array, before: int, after: int) -> tuple[float, Array]:
        """What the rows from `before` up to `after` add to ℓ, and its gradient."""
        (new, new_gradient), (old, old_gradient) = self.total(w, after), self.total(w, before)
        return new - old, new_gradient - old_gradient

    def best(self) -> Array:
        """The weights in the ball with the least loss on all rows."""
        loss, zero = partial(self.objective, y=self.y), np.zeros(self.rows.shape[1])
        w = minimise_subgradient(self.rows, loss, alpha=0, radius=self.radius, steps=1000)
        return w if loss(self.rows @ w)[0] <= loss(self.rows @ zero)[0] else zero

    def probes(self, count: int) -> Array:
        """Weights in random directions: half on the ball's surface, and half at random lengths within."""
        w = self.rng.normal(size=(count, self.rows.shape[1]))
        lengths = np.where(np.arange(count) % 2, self.rng.random(count), 1) * self.radius
        return w * (lengths / np.linalg.norm(w, axis=1))[:, None]


@dataclass(frozen=True)
class RegretCurve:
    """One entry for each batch, in order.

    Attributes
    ----------
    rows : array of shape (n_batches,)
        The rows seen so far, t.
    penalty : array of shape (n_batches,)
        ℓ after the batch less ℓ before it, at the weights chosen before it. It can be negative.
    regret : array of shape (n_batches,)
        The penalties so far, less those of the fixed weights that are best on all rows.
    bound : array of shape (n_batches,), or None
        For "ftrl", the theorem's μ·radius²/2 + Σ G²/μ. Each penalty's Lipschitz constant G is measured
        at the weights played and at random ones, not derived. The theorem does not cover "1pmb".
    excess_loss : float
        The surrogate on all rows at the averaged weights, less its minimum over the ball.
    """

    rows: Array
    penalty: Array
    regret: Array
    bound: Array | None
    excess_loss: float


def regret_curve(
    estimator: Any, X: Any, y: ArrayLike, *, batch_size: int | None = None, radius: float = RADIUS
) -> RegretCurve:
    """Replay rows as a stream, in the order given, and measure an online solver's regret.

    ℓ_t(w) is t times the estimator's surrogate on the first t rows. Every step reads all earlier
    rows, so the cost grows as rows² / batch_size: this is for samples of up to about 100,000 rows.

    Parameters
    ----------
    estimator : PartialAUCClassifier, PrecisionAtKClassifier or FBetaClassifier
        Gives the measure, the positive label and the solver: "ftrl" or "1pmb", which "auto" means
        here. It need not be fitted, and is not changed.
    X : array or sparse matrix of shape (n_samples, n_features)
        It is whitened once, from all rows, so that every step is judged on the same features.
    y : array of shape (n_samples,)
    batch_size : int, optional
        Rows between updates. The default is the square root of their number.
    radius : float, default=3.0
        The largest length of the whitened weights. It takes the place of the estimator's `alpha`.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import PartialAUCClassifier
    >>> from metricfit.online import regret_curve
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(900) < 0.3
    >>> X = rng.normal(size=(900, 4)) + y[:, None]
    >>> curve = regret_curve(PartialAUCClassifier(0.3, solver="ftrl"), X, y)
    >>> print(len(curve.rows), (curve.regret < curve.bound).all())
    30 True
    """
    game = Game(estimator, X, y, radius)
    solver = check_choice("For regret_curve, solver", estimator.solver, ("ftrl", "1pmb", "auto"))
    n = len(game.y)
    size = round(n**0.5) if batch_size is None else checked_count("batch_size", batch_size)
    ends = [*range(size, n, size), n]
    spans = list(zip([0, *ends], ends))
    played, average, bound = (_play_ftrl if solver == "ftrl" else _play_one_pass)(game, spans)
    penalty = np.array([game.penalty(w, *span)[0] for w, span in zip(played, spans)])
    best = game.best()
    fixed = np.array([game.total(best, t)[0] for t in ends])
    excess = (game.total(average, n)[0] - fixed[-1]) / n
    return RegretCurve(np.array(ends), penalty, np.cumsum(penalty) - fixed, bound, float(excess))


def _play_one_pass(game: Game, spans: list[tuple[int, int]]) -> tuple[list[Array], Array, Array | None]:
    path, played = Steps.at(np.zeros(game.rows.shape[1])), []
    for span in spans:
        played.append(path.w.copy())
        path.advance(game.loss(path.w, np.arange(*span))[1], 0.0, game.radius)
    return played, path.average, None


def _play_ftrl(game: Game, spans: list[tuple[int, int]]) -> tuple[list[Array], Array, Array | None]:
    """The weights that FTRL plays, their mean and its bound. μ is the constant that minimises the bound."""
    ends = [after for _, after in spans]
    gradients = np.array([[game.total(w, t)[1] for t in ends] for w in game.probes(_PROBES)])
    lipschitz = np.linalg.norm(np.diff(gradients, axis=1, prepend=0), axis=2).max(axis=0)
    mu = max(float(np.sqrt(2 * lipschitz @ lipschitz)), 1e-12) / game.radius
    ridges = {t: mu / t for t in ends}
    path = leaders(game.problem, game.objective, np.arange(len(game.y)), ridges, game.radius, steps=30)
    played = [np.zeros(game.rows.shape[1]), *path]
    for step, span in enumerate(spans):
        on_path = [np.linalg.norm(game.penalty(w, *span)[1]) for w in played[step : step + 2]]
        lipschitz[step] = max(lipschitz[step], *on_path)
    return played, np.mean(played[1:], axis=0), mu * game.radius**2 / 2 + np.cumsum(lipschitz**2) / mu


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
    estimator, X, y, radius
        As in `regret_curve`. The estimator gives the seed, and its solver does not matter.
    batch_sizes : iterable of int, optional
        The default is 64, 256, 1,024 and so on, up to a quarter of the rows.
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
    game = Game(estimator, X, y, radius)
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
