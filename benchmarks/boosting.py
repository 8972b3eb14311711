"""Each boosting objective against log loss, in its own measure, with both boosters at their defaults."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import lightgbm as lgb
import numpy as np
import scipy.sparse as sp
import xgboost as xgb

from benchmarks import data, tables
from metricfit._types import Array, Matrix
from metricfit.boosting import eval_metric, objective

ROUNDS = 100
LOSSES = ("logistic", "exponential")
ALLOWED_SHORTFALL = 0.01
# Trains with an objective, or with log loss for None, and returns the test rows' raw scores.
Trainer = Callable[[Any], Array]


def lightgbm(X: Matrix, y: Array, X_test: Matrix) -> Trainer:
    rows = lgb.Dataset(X, y, params={"verbosity": -1})

    def scores(goal: Any) -> Array:
        booster = lgb.train({"objective": goal or "binary", "verbosity": -1}, rows, ROUNDS)
        return np.asarray(booster.predict(X_test, raw_score=True))

    return scores


def xgboost(X: Matrix, y: Array, X_test: Matrix) -> Trainer:
    rows, test = xgb.DMatrix(X, y), xgb.DMatrix(X_test)
    settings = {"objective": "binary:logistic"}
    return lambda goal: xgb.train(settings, rows, ROUNDS, obj=goal).predict(test, output_margin=True)


BOOSTERS = {"lightgbm": lightgbm, "xgboost": xgboost}


def compare(name: str, booster: str, goals: list[tuple[str, str]], folds: int) -> tuple[Array, Array]:
    """Our measures and log loss's, each shaped (goals, folds)."""
    X, y = data.task(name)
    if np.mean(X != 0) < 0.2:
        X = sp.csr_matrix(X)
    ours, theirs = [], []
    for train, test in data.folds(y, folds):
        scores = BOOSTERS[booster](X[train], y[train], X[test])
        log_loss = scores(None)
        theirs.append([eval_metric(measure)(y[test], log_loss) for measure, _ in goals])
        ours.append([eval_metric(m)(y[test], scores(objective(m, loss=loss))) for m, loss in goals])
    return np.transpose(ours), np.transpose(theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=["magic04", "w8a", "ijcnn1"])
    parser.add_argument("--boosters", nargs="+", choices=list(BOOSTERS), default=list(BOOSTERS))
    parser.add_argument("--measures", nargs="+", default=["auc", "pauc@0.1"])
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    parser.add_argument("--folds", type=int, default=3)
    options = parser.parse_args()
    goals = [(measure, loss) for measure in options.measures for loss in options.losses]
    print("Log loss's value, then each loss's gain over it, with a paired t-test over the folds at 5%.")
    tables.header(["Booster", "Set", "Measure", "Log loss", *options.losses])
    worst = 0.0
    for booster in options.boosters:
        for name in options.sets:
            shape = len(options.measures), len(options.losses), options.folds
            results = (values.reshape(shape) for values in compare(name, booster, goals, options.folds))
            for measure, ours, theirs in zip(options.measures, *results):
                gains = (ours - theirs).mean(axis=1)
                cells = (f"{gain:+.4f} {tables.outcome(a, b)}" for gain, a, b in zip(gains, ours, theirs))
                tables.row([booster, name, measure, theirs[0].mean(), *cells])
                worst = max(worst, -gains.min())
    print(f"\nThe largest shortfall is {worst:.4f}; {ALLOWED_SHORTFALL} is allowed.")
    return int(worst > ALLOWED_SHORTFALL)


if __name__ == "__main__":
    sys.exit(main())
