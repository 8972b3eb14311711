"""How often the intervals of a plain `fit` hold what the saved model then does, on tables that can mislead.

python -m benchmarks.coverage [--runs 100] [--tables KIND...] [--threshold RULE]
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import metricfit
from benchmarks.honesty import in_processes
from benchmarks.tables import header, row
from metricfit._types import Array

ROWS, FRESH_ROWS = 3_000, 50_000
FIGURES = ("auc", "flagged", "precision", "recall")
Generator = np.random.Generator
Tables = tuple[pd.DataFrame, pd.DataFrame]  # To train on, and the rows to come.


def table(rng: Generator, X: Array, risk: Array | float = 0.0, **columns: Any) -> pd.DataFrame:
    """About 15% positives, by five numbers and a `risk` that those do not show."""
    log_odds = -2.4 + 1.1 * X[:, 0] + 0.7 * X[:, 1] + 0.5 * X[:, 1] * X[:, 2] + risk
    numbers = pd.DataFrame(X.round(3), columns=list("abcde"))
    return numbers.assign(**columns, y=rng.logistic(size=len(X)) < log_odds)


def plain(rng: Generator, rows: int) -> pd.DataFrame:
    return table(rng, rng.normal(size=(rows, 5)))


def clean(rng: Generator) -> Tables:
    return plain(rng, ROWS), plain(rng, FRESH_ROWS)


def copies(rng: Generator) -> Tables:
    """Each row was exported one to three times."""
    rows = plain(rng, ROWS // 2)
    return rows.loc[rows.index.repeat(rng.integers(1, 4, len(rows)))], plain(rng, FRESH_ROWS)


def near_copies(rng: Generator) -> Tables:
    """Copies, with one column drawn anew and another a little off."""
    rows, fresh = copies(rng)
    return rows.assign(e=rng.normal(size=len(rows)), d=rows.d + rng.normal(0, 0.01, len(rows))), fresh


def repeated_people(rng: Generator) -> Tables:
    """Four visits each, with three fixed columns and a risk of the person's own. New people come."""

    def visits(rows: int, first: int) -> pd.DataFrame:
        person, X = rng.integers(rows // 4, size=rows), rng.normal(size=(rows, 5))
        X[:, 1:4] = rng.normal(size=(rows // 4, 3))[person]
        return table(rng, X, 1.5 * rng.normal(size=rows // 4)[person], patient_id=first + person)

    return visits(ROWS, 0), visits(FRESH_ROWS, ROWS)


def rare_codes(rng: Generator) -> Tables:
    """A telling column has two and a half rows for each value."""
    risk = 1.5 * rng.normal(size=4_000)

    def sales(rows: int) -> pd.DataFrame:
        shop = rng.integers(len(risk), size=rows)
        return table(rng, rng.normal(size=(rows, 5)), risk[shop], shop=np.char.add("s", shop.astype(str)))

    return sales(10_000), sales(FRESH_ROWS)


def weights(rng: Generator) -> Tables:
    """One row in 50 has half of the weight, and follows another rule. A quarter of the rows fit in memory."""

    def weighted(rows: int) -> pd.DataFrame:
        X, heavy = rng.normal(size=(rows, 5)), rng.random(rows) < 0.02
        return table(rng, X, heavy * (1 - 2 * X[:, 0]), w=np.where(heavy, 50.0, 1.0))

    return weighted(20_000), weighted(4 * FRESH_ROWS)


def drift(rng: Generator, speed: float = 1.0) -> Tables:
    """Over two years, the base rate, one column's mean and another's effect move along random lines.

    The rows to come are of the next tenth of that time.
    """
    level, mean, effect = speed * rng.normal(size=3) * [0.5, 0.4, 0.7]

    def dated(time: Array) -> pd.DataFrame:
        X = rng.normal(size=(len(time), 5))
        X[:, 0] += mean * time
        at = pd.Timestamp("2024-01-01") + pd.to_timedelta(730 * time, "D").round("s")
        return table(rng, X, time * (level + effect * X[:, 3]), at=at)

    return dated(rng.random(2 * ROWS)), dated(1 + rng.random(FRESH_ROWS) / 10)


TABLES: dict[str, Callable[[Generator], Tables]] = {
    "clean rows": clean,
    "copies": copies,
    "near copies": near_copies,
    "repeated people": repeated_people,
    "many rare codes": rare_codes,
    "weights past --memory": weights,
    "slow drift": drift,
    "dated, without drift": partial(drift, speed=0.0),
}


def one_run(kind: str, threshold: str | None, seed: int) -> list[float]:
    """For each figure, whether its interval holds; its error; its width; and how the rows were held out."""
    warnings.simplefilter("ignore", metricfit.DataWarning)
    rows, fresh = TABLES[kind](np.random.default_rng([seed, len(kind)]))
    options: dict[str, Any] = {"weight": "w", "memory": "300KB"} if "w" in rows else {}
    model = metricfit.fit(rows, target="y", threshold=threshold, seed=seed, threads=1, **options)
    scores, y, weight = model.decision_function(fresh, threads=1), fresh.y, fresh.get("w", fresh.y | True)
    flagged = scores > model.threshold
    truth = np.array(
        [
            metricfit.metrics.auc(y, scores, sample_weight=weight.astype(float)),
            np.average(flagged, weights=weight),
            np.average(y, weights=weight * flagged),
            np.average(flagged, weights=weight * y),
        ]
    )
    said = model.summary["metrics"] | model.summary["at_threshold"]
    value, low, high = (np.array([said[name][end] for name in FIGURES]) for end in ("value", "low", "high"))
    how = bool(model.summary["held_out"]["together"]), bool(model.summary["backtest"])
    return [*((low <= truth) & (truth <= high)), *(value - truth), *(high - low), *how]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--threshold", help="a rule, in place of the default")
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.runs)
    header(
        ["Table", "AUC", "Flagged", "Precision", "Recall", "AUC's bias", "Its width", "Grouped", "Backtest"]
    )
    for kind in asked.tables:
        means = np.mean(list(in_processes(partial(one_run, kind, asked.threshold), seeds)), axis=0)
        shares = [f"{share:.0%}" for share in (*means[:4], *means[-2:])]
        row([kind, *shares[:4], f"{means[4]:+.3f}", f"{means[8]:.3f}", *shares[4:]])


if __name__ == "__main__":
    main()
