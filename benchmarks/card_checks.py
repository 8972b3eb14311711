"""Whether a card's forecast holds on new rows, and how near its search comes to brute force.

python -m benchmarks.card_checks [coverage] [optimum]
"""

import sys
import warnings
from collections.abc import Iterator
from itertools import combinations, permutations, product
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import metricfit
from benchmarks import tables
from benchmarks.cards import training_set
from metricfit import metrics
from metricfit._fit import cards
from metricfit._learners.cards.points import MOST_POINTS, PointsSearch
from metricfit._learners.cards.questions import FEWEST_ROWS, Questions
from metricfit._learners.cards.rules import RuleSearch
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import parse_measure, value

RUNS, NEW_ROWS, TINY_TABLES = 30, 100_000, 20
FIGURES = ("pauc@0.1", "auc", "flagged", "precision", "recall")
# Rows, the strength of the signal, and options.
CASES: dict[str, tuple[int, float, dict[str, Any]]] = {
    "Scorecard, 1,000 rows": (1000, 1.0, {}),
    "Scorecard, 8,000 rows": (8000, 1.0, {}),
    "Scorecard, no signal": (1000, 0.0, {}),
    "Scorecard, backtest": (3000, 1.0, {"time": "day"}),
    "Rules, 2,000 rows": (2000, 1.0, {"model": "rules", "max_items": 3}),
}


def table(rows: int, seed: int, signal: float) -> pd.DataFrame:
    """Smooth effects of like size, so that the folds' cards differ; and columns that tell nothing."""
    rng = np.random.default_rng(seed)
    X, shop = rng.normal(size=(rows, 8)), rng.integers(12, size=rows)
    risk = X[:, :5] @ [0.7, 0.6, 0.5, 0.4, 0.3] + 0.5 * X[:, 0] * X[:, 1] + 0.6 * np.sin(shop)
    frame = pd.DataFrame(X.round(2)).add_prefix("x").assign(shop=np.array(list("abcdefghijkl"))[shop])
    return frame.assign(y=rng.logistic(size=rows) < signal * risk - 2.3)


def covered(model: metricfit.Model, new: pd.DataFrame) -> list[float]:
    """Whether each interval holds on the new rows; the share of the card's lines that do; and the bias."""
    scores, y, summary = model.decision_function(new), new["y"].to_numpy(), model.summary
    flagged, promised = scores > model.threshold, summary["metrics"] | summary["at_threshold"]
    found = [metrics.partial_auc(y, scores, max_fpr=0.1), metrics.auc(y, scores), flagged.mean()]
    found += [y[flagged].mean() if flagged.any() else 0, flagged[y].mean()]
    pairs = [(promised[key], figure) for key, figure in zip(FIGURES, found)]
    for line in summary["card"]["totals"]:
        pairs.append((line["risk"], y[(scores >= line["lowest"]) & (scores <= line["highest"])].mean()))
    holds = [promise["low"] - 1e-9 <= figure <= promise["high"] + 1e-9 for promise, figure in pairs]
    return [*holds[: len(FIGURES)], np.mean(holds[len(FIGURES) :]), promised["pauc@0.1"]["value"] - found[0]]


def coverage() -> None:
    tables.header(
        ["Case", "pauc@0.1", "AUC", "Share flagged", "Precision", "Recall", "Risk at a total", "Bias"]
    )
    for name, (rows, signal, options) in CASES.items():
        new, runs = table(NEW_ROWS, RUNS, signal), []
        options = {"model": "scorecard", "metric": "pauc@0.1", "threshold": "top=10%", "threads": 1} | options
        for seed in range(RUNS):
            past = table(rows, seed, signal)
            if "time" in options:
                past, new = past.assign(day=np.arange(rows) // 10), new.assign(day=rows // 10)
            with patch.object(cards, "_against_default", lambda *_: None):
                runs.append(covered(metricfit.fit(past, target="y", **options), new))
        *shares, bias = np.mean(runs, axis=0)
        tables.row([name, *(f"{share:.0%}" for share in shares), f"{bias:+.3f}"])


def tiny(seed: int, rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 4)) < rng.uniform(0.2, 0.6, 4)
    risk = X @ rng.normal(0, 1.5, 4) + 2 * X[:, 0] * X[:, 1]
    return pd.DataFrame(X * 1).add_prefix("x").assign(y=rng.logistic(size=rows) < risk - risk.mean() - 1)


def every_scorecard(X: Array) -> Iterator[Array]:
    """The scores of each card of up to three items."""
    for columns in combinations(X.T, 3):
        for points in product(range(-MOST_POINTS, MOST_POINTS + 1), repeat=3):
            if np.gcd.reduce(points) == 1:
                yield np.dot(points, columns)


def every_list(X: Array) -> Iterator[Array]:
    """The scores of each list of up to two rules, in which every rule decides enough rows."""
    answers = [
        asked for asked in product((None, 0, 1), repeat=X.shape[1]) if 1 <= asked.count(None) < len(asked)
    ]
    rules = [np.all([x == a for x, a in zip(X.T, asked) if a is not None], axis=0) for asked in answers]
    for scores in (*(rule * 1 for rule in rules), *(np.where(a, 2, b) for a, b in permutations(rules, 2))):
        if np.bincount(scores).min() >= FEWEST_ROWS:
            yield scores


def gaps(frame: pd.DataFrame, model: str, metric: str) -> list[float]:
    """How far the search falls short on its training rows: without its test of evidence, and with it."""
    training, measure = training_set(frame, target="y"), parse_measure(metric)
    kind, most, every = (
        (PointsSearch, 3, every_scorecard) if model == "scorecard" else (RuleSearch, 2, every_list)
    )
    rows, X, y = training.data, frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
    best, reached = max(value(measure, Curve.of(y, scores)) for scores in every(X)), []
    for tested in (False, True):
        search = kind(Questions(rows, rows.y.astype(float), training.features), most)
        search.least_evidence *= tested
        card = search.finished(search.for_measure(measure, search.for_log_loss()))
        reached.append(value(measure, Curve.of(rows.y, card.score(rows.rows))))
    return [best - each for each in reached]


def optimum() -> None:
    tables.header(["Model", "Measure", "Without the test of evidence", "With it"])
    for model, metric in product(("scorecard", "rules"), ("auc", "pauc@0.2")):
        found = np.array([gaps(tiny(seed, 300), model, metric) for seed in range(TINY_TABLES)])
        cells = (f"{(gap < 1e-9).sum()} / {gap.mean():.4f} / {gap.max():.3f}" for gap in found.T)
        tables.row([model, metric, *cells])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (coverage, optimum)}
    for part in sys.argv[1:] or parts:
        parts[part]()
