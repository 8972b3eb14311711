"""Ranking and Hamming loss of the multi-label learners, beside logistic regression for each label."""

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data, tables
from metricfit._types import Array
from metricfit.consistency import SurrogateClassifier
from metricfit.metrics import hamming_loss, ranking_loss

ALPHAS = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 1.0])
PEER = "scikit-learn, logistic regression per label"
LEARNERS = [
    ("logistic", "weighted"),
    ("exponential", "weighted"),
    ("logistic", "pairwise"),
    ("exponential", "pairwise"),
]


def load(name: str) -> tuple[Array, Array]:
    """A set's features, and its table of 0/1 labels."""
    frame = pd.read_csv(data.path(name))
    labels = frame.columns.str.startswith("label_")
    return frame.loc[:, ~labels].to_numpy(float), frame.loc[:, labels].to_numpy(int)


def searches(rows: int) -> dict[str, Any]:
    """Each learner, choosing from the same ridges by its ranking loss on three inner folds."""
    peer = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression(max_iter=1000)))
    grids = {PEER: (peer, {"onevsrestclassifier__estimator__C": 1 / (ALPHAS * rows)})}
    for loss, strategy in LEARNERS:
        grids[f"{strategy}, {loss}"] = SurrogateClassifier(loss, strategy=strategy), {"alpha": ALPHAS}
    scoring = make_scorer(ranking_loss, greater_is_better=False, response_method="decision_function")
    folds = KFold(3, shuffle=True, random_state=0)
    return {
        name: GridSearchCV(*pair, scoring=scoring, cv=folds, error_score="raise")
        for name, pair in grids.items()
    }


def main() -> None:
    tables.header(["Data", "Learner", "Ranking loss", "Against the peer", "Hamming loss", "CPU seconds"])
    for name in ("emotions", "yeast"):
        X, Y = load(name)
        results: dict[str, list[tuple[float, float, float]]] = {}
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            for learner, search in searches(len(train)).items():
                start = time.process_time()
                scores = search.fit(X[train], Y[train]).decision_function(X[test])
                row = (
                    ranking_loss(Y[test], scores),
                    hamming_loss(Y[test], scores > 0),
                    time.process_time() - start,
                )
                results.setdefault(learner, []).append(row)
        for learner, rows in results.items():
            ranking, hamming, seconds = np.transpose(rows)
            outcome = "" if learner == PEER else tables.outcome(-ranking, -np.transpose(results[PEER])[0])
            tables.row([name, learner, ranking.mean(), outcome, hamming.mean(), f"{seconds.mean():.1f}"])


if __name__ == "__main__":
    main()
