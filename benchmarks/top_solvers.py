"""Each surrogate solver at prec@2% against standardised logistic regression, over three folds.

python -m benchmarks.top_solvers [--surrogate NAME | --fit] [DATA SET]...

It fails if a solver collapses, or is more than 0.02 below logistic regression.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metricfit
from benchmarks import data, tables
from metricfit import PrecisionAtKClassifier
from metricfit._types import Array
from metricfit.metrics import precision_at_k

SETS = ("ijcnn1", "magic04", "letter")
SOLVERS = ("1pmb", "2pmb", "ftrl", "cutting-plane")
K, ALLOWED = 0.02, 0.02


def by_estimator(solver: str, X: Array, y: Array, X_test: Array, surrogate: str) -> tuple[Array, str]:
    """The test scores, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if solver == "partial_fit":
            model = PrecisionAtKClassifier(K, surrogate=surrogate)
            for start in range(0, len(y), 1000):
                model.partial_fit(X[start : start + 1000], y[start : start + 1000])
        else:
            model = PrecisionAtKClassifier(K, surrogate=surrogate, solver=solver).fit(X, y)
        return model.decision_function(X_test), " ".join(str(found.message) for found in caught)


def by_fit(solver: str, X: Array, y: Array, X_test: Array) -> tuple[Array, str]:
    train, test = (pd.DataFrame(rows).add_prefix("x") for rows in (X, X_test))
    model = metricfit.fit(train.assign(y=y), target="y", metric=f"prec@{K}", solver=solver)
    return model.decision_function(test), str(model.summary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SETS)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--surrogate", default="auto")
    either.add_argument("--fit", action="store_true", help="train with metricfit.fit, not the estimator")
    options, missed = parser.parse_args(), []
    solvers = SOLVERS if options.fit else (*SOLVERS, "partial_fit")
    train_by = by_fit if options.fit else partial(by_estimator, surrogate=options.surrogate)
    tables.header(["Data", "Logistic", *solvers])
    for name in options.names:
        X, y = data.task(name)
        folds = [(X[train], y[train], X[test], y[test]) for train, test in data.folds(y, 3)]
        peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        theirs = np.mean([precision_at_k(f[3], peer.fit(*f[:2]).decision_function(f[2]), k=K) for f in folds])
        cells = []
        for solver in solvers:
            runs = [train_by(solver, *fold[:3]) for fold in folds]
            ours = np.mean([precision_at_k(fold[3], scores, k=K) for fold, (scores, _) in zip(folds, runs)])
            collapsed = any("collapsed" in said for _, said in runs)
            cells.append(f"collapsed ({ours:.3f})" if collapsed else ours)
            if collapsed or ours < theirs - ALLOWED:
                missed.append(f"{solver} on {name}")
        tables.row([name, theirs, *cells], digits=3)
    if missed:
        raise SystemExit(
            f"\nCollapsed, or more than {ALLOWED} below logistic regression: {', '.join(missed)}."
        )


if __name__ == "__main__":
    main()
