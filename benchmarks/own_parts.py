"""The parts that we wrote ourselves, each against the library that could stand in for it, on one thread.

Run with `python -m benchmarks.own_parts`. A time is the median of three runs that take turns.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import lightgbm as lgb
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks import data
from benchmarks.speed.harness import thread_limit
from benchmarks.tables import header, row
from metricfit import metrics
from metricfit._fit import blending
from metricfit._fit.blending import Criterion
from metricfit._learners.trees.booster import TreeRows
from metricfit._learners.trees.grow import CHECKPOINTS, grow
from metricfit._learners.trees.params import TreeParams, default_params
from metricfit._solvers.logistic import fit_logistic
from metricfit._types import Array
from metricfit.metrics._measure import AUC

Row = list[Any]


def race(ours: Callable[[], Any], theirs: Callable[[], Any]) -> tuple[list[float], list[Any]]:
    """Each side's median seconds, and its result."""
    results, seconds = [ours(), theirs()], np.zeros((3, 2))
    for turn, side in np.ndindex(seconds.shape):
        start = time.perf_counter()
        (ours, theirs)[side]()
        seconds[turn, side] = time.perf_counter() - start
    return np.median(seconds, axis=0).tolist(), results


def stacked_by_scipy(scores: Array, criterion: Criterion, prior: Array) -> Array:
    """The problem that `blending` solves, whose penalty is fixed at the size of the last solution."""
    y, count = criterion.y, len(scores)
    X, away = (
        np.vstack([scores, np.ones(len(y))]),
        np.hstack([np.eye(count) - prior[:, None], np.zeros((count, 1))]),
    )

    def cost(w: Array, penalty: Array) -> tuple[float, Array]:
        odds = w @ X
        return (np.logaddexp(0, odds) - y * odds).sum() + w @ penalty @ w / 2, X @ (
            expit(odds) - y
        ) + penalty @ w

    w = np.append(prior, np.log(y.mean() / (1 - y.mean())))
    for _ in range(2):
        penalty = 20 / max(w[:-1].sum(), 1) ** 2 * away.T @ away + np.diag([0.01] * count + [1e-6])
        bounds = [(0, None)] * count + [(None, None)]
        w = minimize(cost, w, (penalty,), "L-BFGS-B", jac=True, bounds=bounds, options={"ftol": 1e-6}).x
    return (w[:-1] + 0.01 * prior) / (w[:-1] + 0.01 * prior).sum()


def stacker() -> Iterator[Row]:
    for rows in (1000, 40_000):
        rng = np.random.default_rng(0)
        y = rng.random(rows) < 0.2
        scores = (
            1.5 * y + rng.normal(size=rows) + rng.normal(size=(7, rows)) * np.linspace(0.2, 1, 7)[:, None]
        )
        problem = scores / scores.std(axis=1)[:, None], Criterion(AUC, y, None), np.full(7, 1 / 7)
        seconds, shares = race(
            lambda p=problem: blending._stacked(*p), lambda p=problem: stacked_by_scipy(*p)
        )
        quality = "AUC {:.4f} / {:.4f}".format(*(metrics.auc(y, each @ problem[0]) for each in shares))
        yield [f"Shares of 7 candidates, {rows:,} rows", "SciPy's L-BFGS-B", *seconds, quality]


def logistic() -> Iterator[Row]:
    for name in ("magic04", "a9a", "covtype"):
        X, y = data.task(name)
        X, alpha = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1), 1e-5
        for solver in ("lbfgs", "newton-cholesky"):
            peer = LogisticRegression(C=1 / (alpha * len(y)), solver=solver, max_iter=5000)
            seconds, (ours, theirs) = race(
                lambda X=X, y=y, alpha=alpha: fit_logistic(X, y == 1, alpha=alpha),
                lambda X=X, y=y, p=peer: p.fit(X, y),
            )
            losses = (
                np.logaddexp(0, s * (1 - 2 * y)).mean() for s in (ours.scores(X), theirs.decision_function(X))
            )
            yield [
                f"L-BFGS, {name}",
                f"scikit-learn, `{solver}`",
                *seconds,
                "Log loss {:.4f} / {:.4f}".format(*losses),
            ]


def by_lightgbm(params: TreeParams, X: Array, y: Array) -> lgb.Booster:
    """LightGBM's trees with the same settings, and of the same size in each round."""
    fixed = {
        "objective": "binary",
        "bagging_freq": 1,
        "num_threads": 1,
        "force_row_wise": True,
        "verbosity": -1,
    }
    booster = lgb.Booster(params.settings | fixed, lgb.Dataset(X, y, params=params.settings | fixed))
    for first, end in pairwise([0, *(r for r in CHECKPOINTS if r < params.most_rounds), params.most_rounds]):
        booster.reset_parameter({"num_leaves": params.leaves_at(end)})
        for _ in range(first, end):
            booster.update()
    return booster


def booster() -> Iterator[Row]:
    """The first model of the default blend, grown to its usual limit."""
    for name in ("german.numer", "mammography", "magic04", "a9a", "ijcnn1"):
        X, y = data.task(name)
        X, y, (train, test) = X.astype(np.float32), y == 1, next(iter(data.folds(y, 3)))
        params = default_params(len(train), y[train].sum(), X.shape[1])[0]
        seconds, (ours, theirs) = race(
            partial(grow, params, TreeRows(X[train], y[train], None, []), seed=0),
            partial(by_lightgbm, params, X[train], y[train]),
        )
        scores = ours.forest().score(X[test]), theirs.predict(X[test])
        quality = "AUC {:.4f} / {:.4f}".format(*(metrics.auc(y[test], each) for each in scores))
        yield [f"Boosted trees, {name}", "LightGBM, same settings", *seconds, quality]


def main() -> None:
    with thread_limit(1):
        header(["Ours", "Library", "Ours, ms", "Library, ms", "Speed", "Result, ours / library"])
        for name, peer, ours, theirs, quality in (*booster(), *stacker(), *logistic()):
            row(
                [name, peer, f"{1000 * ours:,.1f}", f"{1000 * theirs:,.1f}", f"{theirs / ours:.1f}×", quality]
            )


if __name__ == "__main__":
    main()
