"""The partition rules beside scikit-learn's random forest: Stone's conditions, and the error on real rows."""

import time

from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

from benchmarks import tables
from metricfit.consistency import (
    CentredForestClassifier,
    DeepForestClassifier,
    HistogramClassifier,
    bayes_gap,
    stone_conditions,
)

RULES = [
    HistogramClassifier(),
    CentredForestClassifier(),
    DeepForestClassifier(),
    RandomForestClassifier(random_state=0),
]
SIZES = (100, 1000, 10_000)
DATA = {"iris": load_iris, "breast cancer": load_breast_cancer, "digits": load_digits}


def main() -> None:
    tables.header(["Classifier", "Training rows", "Width", "Rows in the cell", "Excess error"])
    for rule in RULES:
        cells = stone_conditions(rule, "waves", sizes=SIZES, repeats=2)
        gap = bayes_gap(rule, "waves", sizes=SIZES, repeats=3)
        for n, width, rows, excess in zip(SIZES, cells.width, cells.rows, gap.excess):
            tables.row([type(rule).__name__, f"{n:,}", width, str(rows), excess], digits=3)
    tables.header(["Classifier", *DATA, "CPU seconds"])
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for rule in RULES:
        start = time.process_time()
        scores = [cross_val_score(rule, *load(return_X_y=True), cv=folds).mean() for load in DATA.values()]
        tables.row([type(rule).__name__, *scores, f"{time.process_time() - start:.1f}"], digits=3)


if __name__ == "__main__":
    main()
