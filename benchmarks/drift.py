"""Whether `--time` forecasts the next period, and whether a fit without it warns when it must.

python -m benchmarks.drift [simulated] [harmless] [cost] [tables] [--runs 200] [--model linear]
"""

import argparse
import json
import time
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data
from benchmarks.honesty import in_processes, printed, true_figure
from benchmarks.tables import header, row
from metricfit._fit import checks, features, pipeline
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import estimate
from metricfit.metrics._measure import AUC

ROWS, PERIODS, FRESH_ROWS = 10_000, 10, 30_000
FIGURES = ("auc", "flagged", "precision", "recall", "fpr")
# By case, for each period: the spread of the random steps, and the loss of signal.
CASES = {
    "no drift": (0.0, 0.0),
    "slow random walk": (0.04, 0.0),
    "fast random walk": (0.15, 0.0),
    "steady decay": (0.0, 0.07),
}
TIMES = {
    "flights": "time_hour",
    "handbook_simulated": "TX_DATETIME",
    "kick": "PurchDate",
    "ecommerce_fraud": "purchase_time",
    "vehicle_claims": "Year",
}


def drifting(case: str, seed: int, rows: int, start: float, stop: float) -> pd.DataFrame:
    """The signal's strength and direction, the base rate and one column's mean all go on walking."""
    step, decay = CASES[case]
    grid = np.linspace(0, PERIODS + 1, 10 * (PERIODS + 1) + 1)
    walks = np.random.default_rng(seed).normal(0, step / np.sqrt(10), (4, len(grid))).cumsum(axis=1)
    rng = np.random.default_rng([seed, rows])
    when, X = np.sort(rng.uniform(start, stop, rows)), rng.normal(size=(3, rows))
    strength, turn, base, mean = (np.interp(when, grid, walk) for walk in walks)
    X[0] += mean / 2
    signal = np.cos(0.6 + turn) * X[0] + np.sin(0.6 + turn) * X[1]
    y = rng.logistic(size=rows) < -2.2 + base + 1.5 * np.exp(strength) * (1 - decay * when) * signal
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.floor(30 * when), "D")
    return pd.DataFrame({"day": day, "a": X[0], "b": X[1], "c": X[2], "y": y})


def quiet_fit(rows: Any, **options: Any) -> metricfit.Model:
    warnings.simplefilter("ignore", metricfit.DataWarning)
    return metricfit.fit(rows, threshold="top=5%", **options)


def warned(result: Mapping[str, Any]) -> list[str]:
    codes = (finding["code"] for finding in result["findings"])
    return [code for code in codes if code in ("time-drift", "repeated-entity", "few-windows")]


def one_run(case: str, family: str, seed: int) -> list[float]:
    """Whether each figure's interval covers the next period; AUC's width; and whether each fit warns."""
    past, fresh = (
        drifting(case, seed, ROWS, 0, PERIODS),
        drifting(case, seed, FRESH_ROWS, PERIODS, PERIODS + 1),
    )
    options = {"target": "y", "model": family, "seed": seed, "threads": 1}
    options |= {"solver": "exact"} if family == "linear" else {}
    timed, plain = quiet_fit(past, time="day", **options), quiet_fit(past, **options)
    curve, said = Curve.of(fresh["y"], timed.decision_function(fresh, threads=1)), printed(timed.summary)
    covered = [said[f]["low"] <= true_figure(f, curve, timed.threshold) <= said[f]["high"] for f in FIGURES]
    warns = ("time-drift" in warned(model.summary) for model in (timed, plain))
    return [*covered, said["auc"]["high"] - said["auc"]["low"], *warns]


def simulated(runs: int, family: str) -> None:
    header(["Case", *FIGURES, "Width of AUC's interval", "Warns with `--time`", "Warns without"])
    for case in CASES:
        row([case, *np.mean(list(in_processes(partial(one_run, case, family), range(runs))), axis=0)], 3)


def harmless_table(rows: int, seed: int) -> pd.DataFrame:
    """Shuffled rows. The dates, the year and the customer say nothing, and a closed set of shops a little."""
    rng = np.random.default_rng([seed, rows])
    X, shop = rng.normal(size=(4, rows)), rng.integers(0, 40, rows)
    day = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 500, rows), "D")
    age = rng.integers(18, 130, rows)
    log_odds = -2.5 + X[0] + 0.8 * X[1] * X[2] + 0.01 * (age - 70) + 0.3 * rng.normal(size=40)[shop]
    codes = {
        "day": day,
        "due": day + pd.to_timedelta(rng.integers(1, 60, rows), "D"),
        "year": rng.integers(2005, 2020, rows),
        "customer_id": rng.integers(0, rows // 4, rows),
        "zip": [f"{code:05d}" for code in rng.integers(0, 300, rows)],
        "shop": [f"s{code}" for code in shop],
    }
    return pd.DataFrame(X.T, columns=list("abcd")).assign(
        **codes, age=age, y=rng.logistic(size=rows) < log_odds
    )


def _warns_in_vain(family: str, seed: int) -> bool:
    table = harmless_table((1_000, 3_000, 10_000)[seed % 3], seed)
    return bool(warned(quiet_fit(table, target="y", model=family, seed=seed, threads=1).summary))


def _share_of_checks(rows: Any, **options: Any) -> float:
    """What the checks add to the time of the rest of a default fit."""
    spent = [0.0]

    def timed(check: Any, *arguments: Any) -> Any:
        start = time.perf_counter()
        result = check(*arguments)
        spent[0] += time.perf_counter() - start
        return result

    start = time.perf_counter()
    with (
        patch.object(pipeline, "survey", partial(timed, pipeline.survey)),
        patch.object(features, "outdated_date_parts", partial(timed, features.outdated_date_parts)),
        patch.object(checks, "_experiments", partial(timed, checks._experiments)),
    ):
        quiet_fit(rows, **options)
    return spent[0] / (time.perf_counter() - start - spent[0])


def harmless(runs: int, family: str) -> None:
    header(["Harmless tables", "Model", "Fits that warn"])
    row([runs, family, float(np.mean(list(in_processes(partial(_warns_in_vain, family), range(runs)))))], 3)


def cost() -> None:
    header(["Rows", "Time that the checks add to a default fit", "Spread"])
    for rows in (1_000, 10_000, 100_000):
        shares = [_share_of_checks(harmless_table(rows, seed), target="y") for seed in range(4)][1:]
        row([f"{rows:,}", f"{np.median(shares):.0%}", f"{min(shares):.0%} to {max(shares):.0%}"])


def _paired(y: Array, first: Array, second: Array) -> tuple[float, float]:
    """The difference in AUC, and half of its 95% interval."""
    rng = np.random.default_rng(0)
    weights = [None, *(rng.standard_exponential(len(y)) for _ in range(60))]
    gaps = [
        metricfit.metrics.auc(y, first, sample_weight=w) - metricfit.metrics.auc(y, second, sample_weight=w)
        for w in weights
    ]
    return gaps[0], 1.96 * float(np.std(gaps[1:], ddof=1))


def _outcome(model: metricfit.Model, y: Array, scores: Array) -> list[str]:
    said, found = model.summary["metrics"]["auc"], estimate(AUC, Curve.of(y, scores))
    edge = said["high" if found.value > said["value"] else "low"]
    agrees = abs(found.value - said["value"]) <= np.hypot(edge - said["value"], (found.high - found.low) / 2)
    return [
        f"{said['value']:.3f} ({said['low']:.3f} to {said['high']:.3f})",
        f"{found.value:.3f}",
        "yes" if agrees else "NO",
        f"{np.mean(scores > model.threshold):.1%}",
        ", ".join(warned(model.summary)) or "none",
    ]


def tables(names: list[str]) -> None:
    folder = data.RAW_TABLES
    about = json.loads((folder / "tables.json").read_text())
    header(
        [
            "Table",
            "Fit",
            "Promised AUC",
            "Test AUC",
            "Agrees",
            "Flagged",
            "Warnings",
            "Gain in AUC from `--time`",
        ]
    )
    for name in names:
        table, column = pd.read_csv(next(folder.glob(f"{name}.*")), low_memory=False), TIMES[name]
        times = (
            table[column]
            if pd.api.types.is_numeric_dtype(table[column])
            else pd.to_datetime(table[column], format="mixed")
        )
        table = table.iloc[np.argsort(times.to_numpy(), kind="stable")]
        past, later = table[: len(table) * 7 // 10], table[len(table) * 7 // 10 :]
        options = {key: about[name].get(key) for key in ("target", "positive", "id")}
        y = (later[options["target"]] == options["positive"]).to_numpy()
        plain, timed = quiet_fit(past, **options), quiet_fit(past, time=column, **options)
        without, with_time = (model.decision_function(later) for model in (plain, timed))
        row([name, "plain", *_outcome(plain, y, without), ""])
        row(
            [
                name,
                "`--time`",
                *_outcome(timed, y, with_time),
                "{:+.4f} ± {:.4f}".format(*_paired(y, with_time, without)),
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["simulated", "harmless", "cost", "tables"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--model", default="linear")
    parser.add_argument("--tables", nargs="+", default=list(TIMES), choices=list(TIMES))
    asked = parser.parse_args()
    parts = {
        "simulated": partial(simulated, asked.runs, asked.model),
        "harmless": partial(harmless, asked.runs, asked.model),
        "cost": cost,
        "tables": partial(tables, asked.tables),
    }
    for name in asked.parts:
        parts[name]()


if __name__ == "__main__":
    main()
