"""Regret against the best fixed weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import check_choice, checked_count
from metricfit._solvers.optimise.subgradient import Steps
from metricfit._solvers.top.ftrl import leaders
from metricfit._types import Array
from metricfit.online._game import RADIUS, Game

_PROBES = 6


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
    game = Game.of(estimator, X, y, radius)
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
    """The stream's length is known here, so μ is the constant at which the bound is least."""
    ends = [after for _, after in spans]
    gradients = np.array([[game.total(w, t)[1] for t in ends] for w in game.probes(_PROBES)])
    lipschitz = np.linalg.norm(np.diff(gradients, axis=1, prepend=0), axis=2).max(axis=0)
    mu = max(float(np.sqrt(2 * lipschitz @ lipschitz)), 1e-12) / game.radius
    path = leaders(
        game.rows,
        np.arange(len(game.y)),
        game.y,
        None,
        game.objective,
        ends=ends,
        ridges=[mu / t for t in ends],
        radius=game.radius,
        steps=30,
    )
    played = [np.zeros(game.rows.shape[1]), *path]
    for step, span in enumerate(spans):
        on_path = [np.linalg.norm(game.penalty(w, *span)[1]) for w in played[step : step + 2]]
        lipschitz[step] = max(lipschitz[step], *on_path)
    return played, np.mean(played[1:], axis=0), mu * game.radius**2 / 2 + np.cumsum(lipschitz**2) / mu
