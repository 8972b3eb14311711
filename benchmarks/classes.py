"""Many classes and many labels: the measures and the time beside peers, the intervals, and `audit`.

Name the parts to run: `python -m benchmarks.classes mild severe labels coverage audit`.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    average_precision_score,
    f1_score,
    precision_recall_curve,
    recall_score,
    roc_auc_score,
)
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import metricfit
from benchmarks import data, multilabel, tables
from metricfit._fit import classes as fitting
from metricfit._types import Array
from metricfit.metrics._classes import Goal, tune

SETS = ("connect-4", "letter", "optdigits", "pendigits", "satimage", "segment", "vehicle")
MEASURES = ("macro-f1", "balanced-accuracy", "g-mean")
SEEDS, MOST_ROWS = (1, 2, 3), 5_000
# The rate at which the rarest class is kept, and the fewest rows that a class keeps.
IMBALANCES = {"mild": (0.05, 15), "severe": (0.01, 10)}


def thinned(name: str, seed: int, imbalance: str) -> tuple[Array, Array, Array, Array, Array]:
    """Training rows with classes kept at rates that fall evenly from 1, and test rows weighted alike."""
    X, labels = data.libsvm(name)
    y, rng = np.unique(labels, return_inverse=True)[1], np.random.default_rng(seed)
    # Every seed has the same test rows, so that settings can be chosen on all the others.
    X, X_test, y, y_test = train_test_split(
        X, y, stratify=y, random_state=100, test_size=min(int(0.3 * len(y)), 10_000)
    )
    drawn = rng.permutation(len(y))[:MOST_ROWS]
    X, y = X[drawn], y[drawn]
    counts, (rarest, fewest) = np.bincount(y), IMBALANCES[imbalance]
    rates = np.maximum(rng.permutation(np.geomspace(1, rarest, len(counts))), fewest / counts)
    if counts.max() > 5 * counts.min():  # Its commonest class stays so, and it is mildly imbalanced as it is.
        rates = (
            np.ones(len(counts)) if imbalance == "mild" else np.sort(rates)[counts.argsort().argsort()] ** 0.5
        )
    kept = np.sort(np.concatenate([np.flatnonzero(y == k)[: round(n)] for k, n in enumerate(rates * counts)]))
    return X[kept], y[kept], X_test, y_test, rates[y_test]


def measured(y: Array, predicted: Array, weight: Array | None) -> list[float]:
    """The `MEASURES`, by scikit-learn."""
    recalls = recall_score(y, predicted, average=None, sample_weight=weight)
    f1 = f1_score(y, predicted, average="macro", sample_weight=weight)
    return [float(f1), float(recalls.mean()), float(recalls.prod() ** (1 / len(recalls)))]


def cached(key: str, work: Callable[[], Any]) -> Any:
    """A peer's result. Delete the file to measure it again."""
    if not (path := data.SCRATCH / f"classes-{key}.json").exists():
        path.write_text(json.dumps(work()))
    return json.loads(path.read_text())


def peer(name: str, seed: int, imbalance: str, which: str) -> list[float]:
    """A peer's measures at its defaults, and then its CPU seconds."""
    X, y, X_test, y_test, weight = thinned(name, seed, imbalance)

    def work() -> list[float]:
        if which == "catboost":
            from catboost import CatBoostClassifier

            model = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False)
        else:
            from lightgbm import LGBMClassifier

            model = LGBMClassifier(class_weight=None if which == "plain" else which, n_jobs=1, verbose=-1)
        start = time.process_time()
        model.fit(X, y)
        seconds = time.process_time() - start
        return [*measured(y_test, model.predict(X_test).ravel(), weight), seconds]

    return cached(f"{name}-{imbalance}-{which}-{seed}", work)


def frame(X: Array, **targets: Any) -> pd.DataFrame:
    return pd.DataFrame(X).add_prefix("x").assign(**targets)


def ours(name: str, seed: int, imbalance: str) -> list[float]:
    """Each measure of the model that is tuned for it, and then a fit's CPU seconds.

    The measure changes only the decision, so one fit's held-out probabilities serve all three.
    """
    X, y, X_test, y_test, weight = thinned(name, seed, imbalance)
    with patch.object(fitting, "forecast_classes", wraps=fitting.forecast_classes) as forecast:
        start = time.process_time()
        model = metricfit.fit(frame(X, y=y), target="y", threads=1)
        seconds = time.process_time() - start
    held, probabilities = forecast.call_args.args[0], model.predict_proba(frame(X_test))
    decisions = (tune(Goal(key, exclusive=True), held.probabilities, held.y, held.weight) for key in MEASURES)
    predicted = (decide(probabilities).argmax(axis=1) for decide in decisions)
    return [*(measured(y_test, each, weight)[at] for at, each in enumerate(predicted)), seconds]


def measures(imbalance: str) -> None:
    ours("vehicle", 0, imbalance)  # To load the kernels.
    tables.header(
        ["Data", "Rows", "Classes", *(f"{key} (LightGBM)" for key in MEASURES), "CPU seconds (CatBoost)"]
    )
    gains = []
    for name in SETS:
        own = np.mean([ours(name, seed, imbalance) for seed in SEEDS], axis=0)
        weightings = (
            [peer(name, seed, imbalance, which) for seed in SEEDS] for which in ("plain", "balanced")
        )
        better, y = np.mean(list(weightings), axis=1).max(axis=0), thinned(name, 0, imbalance)[1]
        seconds = peer(name, 0, imbalance, "catboost")[3]
        gains.append([*(own - better)[:3], seconds / own[3]])
        cells = (f"{a:.3f} ({b:.3f})" for a, b in zip(own[:3], better))
        tables.row([name, f"{len(y):,}", y.max() + 1, *cells, f"{own[3]:.1f} ({seconds:.1f})"])
    means, speeds = np.mean(gains, axis=0)[:3], np.array(gains)[:, 3]
    tables.row(
        [
            "Mean gain",
            "",
            "",
            *(f"{gain:+.3f}" for gain in means),
            f"{speeds.min():.1f} to {speeds.max():.1f} times as fast",
        ]
    )


def tuned_logistic(X: Array, y: Array, X_test: Array) -> Array:
    """One label by logistic regression, with the ridge and the threshold of the best cross-validated F1."""
    best = []
    for C in (0.003, 0.03, 0.3):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=C, max_iter=1000))
        held_out = cross_val_predict(model, X, y, cv=5, method="decision_function")
        precision, recall, cuts = precision_recall_curve(y, held_out)
        f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-12))[:-1]
        best.append((f1.max(), cuts[f1.argmax()], model))
    _, cut, model = max(best, key=lambda each: each[0])
    return model.fit(X, y).decision_function(X_test) >= cut


def labels() -> None:
    tables.header(["Data", "metricfit", "Logistic regression, tuned thresholds"])
    for name in ("emotions", "yeast"):
        X, Y = multilabel.load(name)
        own, theirs = np.zeros_like(Y), np.zeros_like(Y)
        for train, test in KFold(3, shuffle=True, random_state=0).split(X):
            table = frame(X[train], **{f"label_{at}": column for at, column in enumerate(Y[train].T)})
            own[test] = metricfit.fit(table, targets=["label_*"], threads=1).predict(frame(X[test]))
            theirs[test] = np.column_stack([tuned_logistic(X[train], y, X[test]) for y in Y[train].T])
        tables.row([name, *(f1_score(Y, side, average="macro") for side in (own, theirs))], digits=3)


def simulated(rows: int, seed: int) -> pd.DataFrame:
    """Three overlapping classes, of 85%, 12% and 3% of the rows."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, rows, p=[0.85, 0.12, 0.03])
    return frame(rng.normal(size=(rows, 4)) + np.array([[0, 0, 0, 0], [2, 0, 0, 0], [0.5, 2, 0, 0]])[y], y=y)


def coverage(runs: int = 120) -> None:
    """How often an interval from 1,000 rows holds what the model then does on 100,000."""
    later, held = simulated(100_000, 10**6), dict[str, list[bool]]()
    for seed in range(runs):
        model = metricfit.fit(simulated(1_000, seed), target="y", metric=MEASURES[seed % 3], threads=1)
        result, probabilities = model.summary, model.predict_proba(later)
        predicted, y = model._file.predictor.decision(probabilities).argmax(axis=1), later["y"].to_numpy()  # type: ignore[attr-defined]
        aucs = [roc_auc_score(y == k, probabilities[:, k]) for k in range(3)]
        hits = np.sum(predicted[y == 2] == 2)
        truth = dict(zip(MEASURES, measured(y, predicted, None))) | {
            "accuracy": np.mean(predicted == y),
            "macro-auc": np.mean(aucs),
        }
        of_rare = {
            "precision": hits / max(np.sum(predicted == 2), 1),
            "recall": hits / np.sum(y == 2),
            "auc": aucs[2],
        }
        rare = result["classes"]["2"]["metrics"] | result["classes"]["2"]["at_threshold"]
        cases = {key: (result["metrics"][key], value) for key, value in truth.items()}
        for key, (figure, value) in (
            cases | {f"{key} of the rarest class": (rare[key], value) for key, value in of_rare.items()}
        ).items():
            held.setdefault(key, []).append(figure["low"] <= value <= figure["high"])
    tables.header(["Figure", "Coverage"])
    for key, each in held.items():
        tables.row([key, f"{np.mean(each):.0%}"])


def audit() -> None:
    """Average precision for the tenth of the labels that are flipped, to any other class or to the next."""
    from cleanlab.rank import get_label_quality_scores

    tables.header(["Data", "Flips", "metricfit", "cleanlab", "Right class suggested"])
    for name, flips in zip(("optdigits", "pendigits", "satimage", "segment"), ("any", "next") * 2):
        X, true = data.libsvm(name)
        rng = np.random.default_rng(0)
        kept = rng.permutation(len(true))[:2_000]
        X, (names, true) = X[kept], np.unique(true[kept], return_inverse=True)
        flipped = rng.random(len(true)) < 0.1
        y = (true + flipped * (rng.integers(1, len(names), len(true)) if flips == "any" else 1)) % len(names)
        ranked = metricfit.audit(frame(X, y=y), target="y", threads=1).to_arrow().sort_by("row")

        def theirs(X: Array = X, y: Array = y, flipped: Array = flipped) -> float:
            """The best of its three scores, on held-out probabilities from either of two models."""
            models = (
                HistGradientBoostingClassifier(random_state=0),
                make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
            )
            return max(
                float(
                    average_precision_score(
                        flipped, -get_label_quality_scores(y, probabilities, method=method)
                    )
                )
                for probabilities in (
                    cross_val_predict(model, X, y, cv=5, method="predict_proba") for model in models
                )
                for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
            )

        own = average_precision_score(flipped, ranked["p_wrong"])
        right = np.array(ranked["suggested"]) == true
        tables.row(
            [name, flips, own, cached(f"{name}-cleanlab", theirs), f"{right[flipped].mean():.0%}"], digits=3
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", metricfit.DataWarning)
    parts: dict[str, Callable[[], None]] = {
        **{imbalance: partial(measures, imbalance) for imbalance in IMBALANCES},
        "labels": labels,
        "coverage": coverage,
        "audit": audit,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
