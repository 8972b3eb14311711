"""How often the paired intervals of `evaluate --against` hold the truth, and AUC's against DeLong's.

Exits with status 1 if one covers under 90%.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import metricfit
from benchmarks import tables
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import parse_measure, value

MEASURES = (
    "auc",
    "ap",
    "ks",
    "pauc@0.05",
    "recall@fpr=0.01",
    "recall@precision=0.5",
    "prec@0.02",
    "f1",
    "amount@0.05",
)
# Rows, the share of positives, the number of groups, and how alike the two scores are.
CASES = [
    (1000, 0.03, None, 0.8),
    (5000, 0.1, None, 0.8),
    (5000, 0.1, None, 0.99),
    (5000, 0.1, 20, 0.8),
    (5000, 0.1, 300, 0.8),
]
THRESHOLD, RUNS = 2.0, 300


def delong(y: Array, first: Array, second: Array) -> tuple[float, float]:
    """The difference in AUC and its standard error, from every pair of rows."""
    wins = [np.sign(scores[y, None] - scores[~y]).astype(np.float32) / 2 for scores in (first, second)]
    by_positive, by_negative = ((wins[0] - wins[1]).mean(axis=axis, dtype=float) for axis in (1, 0))
    variance = by_positive.var(ddof=1) / len(by_positive) + by_negative.var(ddof=1) / len(by_negative)
    return float(by_positive.mean()), float(variance**0.5)


def draw(rows: int, share: float, groups: int | None, alike: float, seed: int) -> pd.DataFrame:
    """A group has a risk of its own, and each score errs on it, and on its positives, in its own way."""
    rng = np.random.default_rng(seed)
    count = groups or rows
    group = rng.integers(count, size=rows) if groups else np.arange(rows)
    y = rng.random(rows) < rng.beta(2, 2 / share - 2, count)[group]
    one, other = rng.normal(size=(2, rows)) * 0.87 + rng.normal(size=(2, count))[:, group] * 0.5
    new, old = one + 1.7 * y, alike * one + (1 - alike**2) ** 0.5 * other + (1.7 - 1.5 * (1 - alike)) * y
    return pd.DataFrame({"y": y, "new": new, "old": old, "group": group, "amount": rng.lognormal(size=rows)})


def coverage(rows: int, share: float, groups: int | None, runs: int, alike: float = 0.8) -> dict[str, float]:
    whole = draw(2_000_000, share, None, alike, 10**6)
    curves = [Curve.of(whole["y"], whole[name], None, whole["amount"].to_numpy()) for name in ("new", "old")]
    cuts = THRESHOLD, whole["old"].quantile((whole["new"] <= THRESHOLD).mean())
    truth = {
        key: -np.diff([value(parse_measure(key), *side) for side in zip(curves, cuts)])[0] for key in MEASURES
    }
    options = {
        "scores": "new",
        "against": "old",
        "target": "y",
        "amount": "amount",
        "group": groups and "group",
    }
    covered = dict.fromkeys(MEASURES, 0.0)
    for seed in range(runs):
        frame = draw(rows, share, groups, alike, seed)
        result = metricfit.evaluate(frame, metric=MEASURES, threshold=THRESHOLD, **options)
        for key, own in result["against"]["difference"].items():
            covered[key] += (own["low"] <= truth[key] <= own["high"]) / runs
    return covered


def main() -> int:
    warnings.simplefilter("ignore", metricfit.DataWarning)
    tables.header(["Rows", "Positives", "Groups", "Alike", *MEASURES])
    lowest = 1.0
    for rows, share, groups, alike in CASES:
        found = coverage(rows, share, groups, RUNS, alike)
        tables.row([rows, f"{share:.0%}", groups or "", alike, *found.values()], digits=2)
        lowest = min(lowest, *found.values())
    frame = draw(5000, 0.1, None, 0.8, 0).round(1)
    ours = metricfit.evaluate(frame, scores="new", against="old", target="y")["against"]["difference"]["auc"]
    error = delong(*(frame[name].to_numpy() for name in ("y", "new", "old")))[1]
    print(
        f"\nOur interval for AUC is {(ours['high'] - ours['low']) / 2 / 1.959964 / error:.6f} times DeLong's."
    )
    return int(lowest < 0.9)


if __name__ == "__main__":
    sys.exit(main())
