"""Simulated reviews: whether their rates and figures hold, and what training makes of the verdicts.

python -m benchmarks.review [coverage] [subtle] [clean]
"""

import json
import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import metricfit
from benchmarks import data
from benchmarks.corrected import Flipper, at_random
from benchmarks.tables import header, row
from metricfit import metrics
from metricfit._types import Array

ROWS, REVIEWED, REPEATS = 20_000, 500, 200
VERIFIED_SHARE, MOST_ROWS = 0.1, 15_000


def subtle_missed(truth: Array, plainness: Array, rng: np.random.Generator) -> Array:
    """The least plain positives are nearly all missed, and the plainest nearly never: 40% in all."""
    rank = pd.Series(plainness[truth]).rank(pct=True).to_numpy()
    labels = truth.copy()
    labels[truth] = rng.random(len(rank)) > expit(10 * (0.4 - rank))
    return labels


def reviewed(frame: pd.DataFrame, truth: Array, rounds: int, seed: int, rows: int = REVIEWED) -> pd.DataFrame:
    """The table after some rounds of `audit --review`, on its column of scores."""
    frame = frame.assign(verdict=np.nan, chance=np.nan)
    for _ in range(rounds):
        known = {"checked": "verdict", "checked_chance": "chance"} if frame["chance"].notna().any() else {}
        found = metricfit.audit(frame, target="y", scores="score", review=rows // rounds, seed=seed, **known)
        at = found.queue["row"].to_numpy() - 1
        frame.loc[at, "verdict"], frame.loc[at, "chance"] = 1.0 * truth[at], found.queue["chance"].to_numpy()
    return frame


def simulate(flipper: Flipper, share: float, gap: float, rounds: int, repeats: int) -> dict[str, float]:
    """Many reviews of one table. Each figure's bias, coverage and width, and the queue's yield."""
    rng = np.random.default_rng(0)
    truth = rng.random(ROWS) < share
    scores = rng.normal(size=ROWS) + gap * truth
    labels = flipper(truth, scores, rng)
    wrong, frame = labels != truth, pd.DataFrame({"score": scores, "y": labels.astype(int)})
    true = {"tau_pos": wrong[truth].mean(), "tau_neg": wrong[~truth].mean()}
    true |= {"auc": metrics.auc(truth, scores), "prec@0.1": metrics.precision_at_k(truth, scores, k=0.1)}
    found, hits = [], []
    for seed in range(repeats):
        table = reviewed(frame, truth, rounds, seed)
        roles = {"checked": "verdict", "checked_chance": "chance"}
        result = metricfit.evaluate(table, target="y", scores="score", metric=["auc", "prec@0.1"], **roles)
        found.append([list((result["corrected"] | result)[key].values()) for key in true])
        hits.append(wrong[table["chance"].notna()].mean())
    figures = {"yield": np.mean(hits) / wrong.mean() if wrong.any() else np.nan}
    for (key, aim), (value, low, high) in zip(true.items(), np.transpose(found, (1, 2, 0))):
        figures[f"{key} bias"], figures[f"{key} width"] = np.mean(value - aim), np.mean(high - low)
        figures[f"{key} coverage"] = np.mean((low <= aim) & (aim <= high))
    return figures


def coverage(repeats: int = REPEATS) -> None:
    keys = ("tau_pos", "tau_neg", "auc", "prec@0.1")
    header(["Labels", "Positives", "AUC", "Rounds", "Yield", *(f"`{key}`" for key in keys)])
    for name, flipper, share, gap, rounds in (
        ("Flips at (0.3, 0)", at_random((0.3, 0)), 0.1, 3, 1),
        ("Flips at (0.2, 0.1)", at_random((0.2, 0.1)), 0.3, 3, 1),
        ("Flips at (0.2, 0.1)", at_random((0.2, 0.1)), 0.3, 3, 4),
        ("Flips at (0.2, 0.1)", at_random((0.2, 0.1)), 0.3, 1, 1),
        ("Flips at (0.3, 0)", at_random((0.3, 0)), 0.02, 2, 1),
        ("Subtle ones missed", subtle_missed, 0.2, 2, 1),
        ("Subtle ones missed", subtle_missed, 0.2, 2, 2),
        ("Clean", at_random((0, 0)), 0.2, 1, 1),
    ):
        found = simulate(flipper, share, gap, rounds, repeats)
        cells = (
            f"{found[f'{key} bias']:+.3f}, {found[f'{key} coverage']:.0%}, ±{found[f'{key} width'] / 2:.3f}"
            for key in keys
        )
        gain = "" if np.isnan(found["yield"]) else f"{found['yield']:.1f}×"
        row([name, f"{share:.0%}", {1: "0.76", 2: "0.92", 3: "0.98"}[gap], rounds, gain, *cells])


def three_ways(
    rows: pd.DataFrame, truth: Array, plainness: Array, test: pd.DataFrame, answers: Array
) -> list[str]:
    """Test AUC and F1 from using the verdicts, from ignoring them, and from the verified rows alone."""
    labels = subtle_missed(truth == 1, plainness, np.random.default_rng(0)).astype(int)
    verified = np.random.default_rng(1).random(len(rows)) < VERIFIED_SHARE
    models = [
        metricfit.fit(rows.assign(y=labels, v=np.where(verified, truth, np.nan)), target="y", checked="v"),
        metricfit.fit(rows.assign(y=labels), target="y"),
        metricfit.fit(rows.assign(y=truth)[verified], target="y"),
    ]
    margins = [model.decision_function(test) - model.threshold for model in models]
    return [
        f"{metrics.auc(answers, own):.4f}, {metrics.fbeta(answers, own, threshold=0):.3f}" for own in margins
    ]


def subtle() -> None:
    """On public sets, a positive is as plain as a linear model of the true labels finds it."""
    header(["Set", "With the verdicts", "Ignoring them", "The verified rows alone"])
    for name in ("magic04", "letter", "ijcnn1", "covtype", "taiwan_default"):
        frame, y = data.labelled(name, 60_000)
        train, test = data.folds(y, 3)[0]
        rows, truth = frame.iloc[train[:MOST_ROWS]], y[train[:MOST_ROWS]]
        plain = metricfit.fit(rows.assign(y=truth), target="y", model="linear").decision_function(rows)
        row([name, *three_ways(rows, truth, plain, frame.iloc[test], y[test])])
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4 * MOST_ROWS, 8))).add_prefix("x")
    log_odds = frame.eval("3 * x0 + 2 * x1 + 1.5 * x2 * x3 + x4 - 4").to_numpy()
    y, own, rest = (
        (rng.logistic(size=len(frame)) < log_odds).astype(int),
        slice(MOST_ROWS),
        slice(MOST_ROWS, None),
    )
    row(
        [
            "Synthetic, by the true log odds",
            *three_ways(frame[own], y[own], log_odds[own], frame[rest], y[rest]),
        ]
    )


def clean() -> None:
    """What `audit` says of tables whose labels are facts."""
    header(["Table", "`tau_pos`", "`tau_neg`", "Highest `p_wrong`", "First warning"])
    for name in json.loads((data.RAW_TABLES / "tables.json").read_text()):
        frame, y = data.labelled(name)
        found = metricfit.audit(frame.assign(target=y), target="target")
        spans = (f"{rate.low:.3f} to {rate.high:.3f}" for rate in (found.tau_pos, found.tau_neg))
        row([name, *spans, found.suspects[0]["p_wrong"], f"`{found.summary['findings'][0]['code']}`"], 2)


if __name__ == "__main__":
    warnings.simplefilter("ignore", metricfit.DataWarning)
    for part in sys.argv[1:] or ["coverage", "subtle", "clean"]:
        {"coverage": coverage, "subtle": subtle, "clean": clean}[part]()
