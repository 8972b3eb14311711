"""What the default `fit` gains from `--noise`, on public sets with flipped training labels.

Test labels are clean. Exits with status 1 if a target is missed.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data, tables
from benchmarks.accuracy import Split, splits
from metricfit import metrics, noise
from metricfit._runtime import thread_count
from metricfit._types import Array

SETS = ("magic04", "letter", "ijcnn1", "mammography", "covtype", "taiwan_default")
RATES = ((0.3, 0.0), (0.2, 0.1))
WAYS = ("No --noise", "True rates", "--noise auto", "CleanLearning", "Clean labels")
COVTYPE_ROWS, MAX_FPR, GAIN, LOSS = 60_000, 0.1, 0.007, 0.005


def by_cleanlab(
    rows: pd.DataFrame, labels: Array, test: pd.DataFrame, rates: tuple[float, float], threads: int
) -> list[Array]:
    """Around default LightGBM, and around a slower and larger one; with and without the true rates."""
    from cleanlab.classification import CleanLearning
    from lightgbm import LGBMClassifier

    known = np.array([[1 - rates[1], rates[0]], [rates[1], 1 - rates[0]]])
    larger = {"n_estimators": 300, "learning_rate": 0.05, "num_leaves": 63, "colsample_bytree": 0.6}
    return [
        CleanLearning(
            LGBMClassifier(n_jobs=threads, verbose=-1, **settings),
            seed=0,
            find_label_issues_kwargs={"n_jobs": 1},
        )
        .fit(rows.to_numpy(float), labels, noise_matrix=matrix)
        .predict_proba(test.to_numpy(float))[:, 1]
        for settings in ({}, larger)
        for matrix in (None, known)
    ]


def figures(split: Split, rates: tuple[float, float], way: str, options: argparse.Namespace) -> Array:
    """The test figure of one way to train, or of each of the peer's settings."""
    file = data.SCRATCH / f"flips-{split.key}-{way}-{'' if way == WAYS[-1] else rates}.npy"
    if options.cache and file.exists():
        return np.load(file)
    rows, truth, test = split.frame.iloc[split.train], split.y[split.train], split.frame.iloc[split.test]
    labels = truth if way == WAYS[-1] else noise.flip(truth, rates, random_state=int(split.train[0]))
    if way == "CleanLearning":
        found = by_cleanlab(rows, labels, test, rates, options.threads or thread_count())
    else:
        told = {"True rates": rates, "--noise auto": "auto"}.get(way)
        model = metricfit.fit(
            rows.assign(target=labels),
            target="target",
            metric=f"pauc@{MAX_FPR}",
            noise=told,
            threads=options.threads,
        )
        found = [model.decision_function(test)]
    values = np.array([metrics.partial_auc(split.y[split.test], scores, max_fpr=MAX_FPR) for scores in found])
    if options.cache:
        data.SCRATCH.mkdir(exist_ok=True)
        np.save(file, values)
    return values


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--first", type=int, default=3, help="how many of the three folds to run")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cache", action="store_true", help="keep each fit's figure, and go on from them")
    options, lines = parser.parse_args(), []
    warnings.simplefilter("ignore")
    tables.header(["Set", "Rates", *WAYS, "Gain"])
    for name in options.sets:
        folds = list(splits(name, 3, COVTYPE_ROWS if name == "covtype" else None))[: options.first]
        for rates in RATES:
            # The peer gets the best of its settings for each case.
            line = [np.mean([figures(s, rates, way, options) for s in folds], axis=0).max() for way in WAYS]
            tables.row([name, rates, *line, f"{line[1] - line[0]:+.4f}"])
            lines.append(line)
    means, gains = np.mean(lines, axis=0), np.diff(lines, axis=1)[:, 0]
    tables.row(["**Mean**", "", *means, f"{gains.mean():+.4f}"])
    return int(gains.mean() < GAIN or gains.min() <= -LOSS or means[1] <= means[3])


if __name__ == "__main__":
    sys.exit(main())
