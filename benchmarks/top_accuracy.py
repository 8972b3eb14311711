"""The default top-of-list estimators against standardised logistic regression, over three folds.

python -m benchmarks.top_accuracy [DATA SET]...
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data, tables
from metricfit import FBetaClassifier, PartialAUCClassifier, PrecisionAtKClassifier
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import parse_measure, value
from metricfit.metrics._thresholds import choose_threshold, parse_rule

# Every binary task of 5,000 rows or more.
SETS = (
    "a9a adult bank-marketing connect-4 covtype ijcnn1 letter magic04 mammography mnist "
    "mushrooms optdigits pendigits satimage shuttle usps w8a"
)
OURS: dict[str, Any] = {
    "pauc@0.1": PartialAUCClassifier(0.1),
    "prbep": PrecisionAtKClassifier("prbep"),
    "prec@0.02": PrecisionAtKClassifier(0.02),
    "f1": FBetaClassifier(1.0),
}


def one_fold(X: Array, y: Array, X_test: Array, y_test: Array, chosen: Counter[str]) -> list[list[float]]:
    """Our value and the peer's, for each measure. The peer's threshold is its best for F1 in training."""
    peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(X, y)
    threshold = choose_threshold(parse_rule("f1"), Curve.of(y, peer.decision_function(X)))
    theirs, values = Curve.of(y_test, peer.decision_function(X_test) - threshold), []
    for text, model in OURS.items():
        ours = Curve.of(y_test, model.fit(X, y).decision_function(X_test))
        values.append([value(parse_measure(text), curve) for curve in (ours, theirs)])
        chosen[model.solver_] += 1
    return values


def cells(values: Array) -> list[str]:
    return [cell for ours, theirs in values for cell in (f"{ours:.3f}", f"{ours - theirs:+.3f}")]


def main(names: list[str]) -> None:
    tables.header(["Data", *(name for text in OURS for name in (text, "gain"))])
    results, chosen = [], Counter[str]()
    for name in names:
        X, y = data.task(name)
        folds = [one_fold(X[train], y[train], X[test], y[test], chosen) for train, test in data.folds(y, 3)]
        results.append(np.mean(folds, axis=0))
        tables.row([name, *cells(results[-1])])
    tables.row(["Mean", *cells(np.mean(results, axis=0))])
    print("\nCandidates kept:", ", ".join(f"{name} {count}" for name, count in chosen.most_common()))


if __name__ == "__main__":
    main(sys.argv[1:] or SETS.split())
