"""Each surrogate solver at prec@2% against standardised logistic regression, over three folds.

python -m benchmarks.top_solvers [--surrogate NAME] [DATA SET]...

It fails if a solver collapses, or is more than 0.02 below logistic regression.
"""

import argparse
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data, tables
from metricfit import PrecisionAtKClassifier
from metricfit._types import Array
from metricfit.metrics import precision_at_k

SETS = ("ijcnn1", "magic04", "letter")
SOLVERS = ("1pmb", "2pmb", "ftrl", "cutting-plane", "partial_fit")
K, ALLOWED = 0.02, 0.02


def run(solver: str, surrogate: str, X: Array, y: Array, X_test: Array, y_test: Array) -> tuple[float, bool]:
    """The test precision, and whether the solver collapsed."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if solver == "partial_fit":
            model = PrecisionAtKClassifier(K, surrogate=surrogate)
            for start in range(0, len(y), 1000):
                model.partial_fit(X[start : start + 1000], y[start : start + 1000])
        else:
            model = PrecisionAtKClassifier(K, surrogate=surrogate, solver=solver).fit(X, y)
        scores = model.decision_function(X_test)
    return precision_at_k(y_test, scores, k=K), any("collapsed" in str(found.message) for found in caught)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SETS)
    parser.add_argument("--surrogate", default="auto")
    options, missed = parser.parse_args(), []
    tables.header(["Data", "Logistic", *SOLVERS])
    for name in options.names:
        X, y = data.task(name)
        folds = [(X[train], y[train], X[test], y[test]) for train, test in data.folds(y, 3)]
        peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        theirs = np.mean([precision_at_k(f[3], peer.fit(*f[:2]).decision_function(f[2]), k=K) for f in folds])
        cells = []
        for solver in SOLVERS:
            ours, collapsed = np.mean([run(solver, options.surrogate, *fold) for fold in folds], axis=0)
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
