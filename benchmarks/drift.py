"""Whether a plain fit forecasts the next period, how often it backtests in vain, and what the survey costs.

python -m benchmarks.drift [simulated] [harmless] [cost] [tables] [--runs 200] [--model linear]
"""

import argparse
import json
import time
import warnings
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data
from benchmarks.honesty import in_processes, printed, true_figure
from benchmarks.tables import header, row
from metricfit._fit import pipeline
from metricfit.metrics._curve import Curve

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


def one_run(case: str, family: str, seed: int) -> list[float]:
    """Whether each figure's interval covers the next period; AUC's width; and whether it backtested."""
    past, fresh = (
        drifting(case, seed, ROWS, 0, PERIODS),
        drifting(case, seed, FRESH_ROWS, PERIODS, PERIODS + 1),
    )
    options = {"target": "y", "model": family, "seed": seed, "threads": 1}
    options |= {"solver": "exact"} if family == "linear" else {}
    model = quiet_fit(past, **options)
    curve, said = Curve.of(fresh["y"], model.decision_function(fresh, threads=1)), printed(model.summary)
    covered = [said[f]["low"] <= true_figure(f, curve, model.threshold) <= said[f]["high"] for f in FIGURES]
    return [*covered, said["auc"]["high"] - said["auc"]["low"], bool(model.summary["backtest"])]


def simulated(runs: int, family: str) -> None:
    header(["Case", *FIGURES, "Width of AUC's interval", "Backtests"])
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


def backtests_in_vain(family: str, seed: int) -> bool:
    table = harmless_table((1_000, 3_000, 10_000)[seed % 3], seed)
    return bool(quiet_fit(table, target="y", model=family, seed=seed, threads=1).summary["backtest"])


def _share_of_survey(rows: Any, **options: Any) -> float:
    """The part of a default fit's time that the survey, and acting on it, take."""
    spent = [0.0]

    def timed(stage: Any, *arguments: Any) -> Any:
        start = time.perf_counter()
        result = stage(*arguments)
        spent[0] += time.perf_counter() - start
        return result

    start = time.perf_counter()
    with (
        patch.object(pipeline, "survey", partial(timed, pipeline.survey)),
        patch.object(pipeline, "arrange", partial(timed, pipeline.arrange)),
    ):
        quiet_fit(rows, **options)
    return spent[0] / (time.perf_counter() - start)


def harmless(runs: int, family: str) -> None:
    header(["Harmless tables", "Model", "Fits that backtest"])
    row(
        [runs, family, float(np.mean(list(in_processes(partial(backtests_in_vain, family), range(runs)))))], 3
    )


def cost() -> None:
    header(["Rows", "The survey's part of a default fit", "Spread"])
    for rows in (1_000, 10_000, 100_000):
        shares = [_share_of_survey(harmless_table(rows, seed), target="y") for seed in range(4)][1:]
        row([f"{rows:,}", f"{np.median(shares):.0%}", f"{min(shares):.0%} to {max(shares):.0%}"])


def tables(names: list[str]) -> None:
    """Fit on the earliest 70% of each table. Test on the next 7%, which is one window, and on all."""
    folder = data.RAW_TABLES
    about = json.loads((folder / "tables.json").read_text())
    header(
        [
            "Table",
            "Held out",
            "Promised AUC",
            "Next period",
            "All later rows",
            "Flagged next",
            "Flagged later",
        ]
    )
    for name in names:
        table = pd.read_csv(next(folder.glob(f"{name}.*")), low_memory=False)
        times = table[TIMES[name]]
        times = times if pd.api.types.is_numeric_dtype(times) else pd.to_datetime(times, format="mixed")
        table, count = table.iloc[np.argsort(times.to_numpy(), kind="stable")], len(table) * 7 // 10
        model = quiet_fit(table[:count], target=about[name]["target"], positive=about[name]["positive"])
        y = (table[count:][about[name]["target"]] == about[name]["positive"]).to_numpy()
        scores, parts = model.decision_function(table[count:]), (slice(count // 10), slice(None))
        said, how = model.summary["metrics"]["auc"], model.summary["held_out"]["method"].split(",")[0]
        promised = f"{said['value']:.3f} ({said['low']:.3f} to {said['high']:.3f})"
        aucs = [metricfit.metrics.auc(y[part], scores[part]) for part in parts]
        row(
            [
                name,
                how,
                promised,
                *aucs,
                *(f"{np.mean(scores[part] > model.threshold):.1%}" for part in parts),
            ],
            3,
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
