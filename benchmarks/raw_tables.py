"""The default `fit` on raw tables, told only the target and the ID, against peers that are told the codes.

Exits with status 1 if a target is missed.
"""

import argparse
import json
import sys
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data, tables
from metricfit import metrics
from metricfit._types import Array

BY_TIME = ("flights", "handbook_simulated")
UNTUNED = ("avazu", "caravan", "hr_job_change", "telco")
WAYS = ("metricfit", "LightGBM", "CatBoost")
TOLD = "told"  # metricfit with --remember for the people, and --shuffled where the test rows are shuffled.
PEOPLE = ("CUSTOMER_ID", "patient_nbr")
MOST_ROWS, TRAINING_SHARE, MAX_FPR, MARGIN = 40_000, 0.7, 0.1, 0.005
LEAST_SPEED = 6


def about() -> dict[str, Any]:
    return json.loads((data.RAW_TABLES / "tables.json").read_text())


def split(name: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The earliest rows and the latest, or a shuffled cut of the table."""
    frame = pd.read_csv(data.RAW_TABLES / f"{name}.csv.gz", low_memory=False)
    if name in BY_TIME:
        frame = frame.sort_values(about()[name]["time"], kind="stable")
    else:
        frame = frame.sample(min(len(frame), MOST_ROWS), random_state=seed)
    cut = int(TRAINING_SHARE * len(frame))
    return frame[:cut], frame[cut:]


def for_peers(frame: pd.DataFrame, facts: dict[str, Any]) -> pd.DataFrame:
    """Codes as categories, and each date as a time, an hour and a weekday."""
    columns = {}
    for name, cells in frame.drop(columns=[facts["target"], *filter(None, [facts["id"]])]).items():
        numbers = pd.to_numeric(cells, errors="coerce")
        if numbers.count() > 0.995 * cells.count() and name not in facts["codes"]:
            columns[name] = numbers
        elif cells.astype(str).str.match(r"\d+[-/]\d+[-/]\d+").mean() > 0.9:
            times = pd.to_datetime(cells, utc=True, format="mixed")
            seconds = (times - times.min()).dt.total_seconds()
            columns |= {name: seconds, f"{name} hour": times.dt.hour, f"{name} weekday": times.dt.day_of_week}
        else:
            columns[name] = cells.astype(object).fillna("").astype(str).astype("category")
    return pd.DataFrame(columns).set_axis([f"c{j}" for j in range(len(columns))], axis=1)


def scores(way: str, train: pd.DataFrame, test: pd.DataFrame, facts: dict[str, Any], threads: int) -> Array:
    if way in ("metricfit", TOLD):
        roles = {name: facts[name] for name in ("target", "positive", "id")}
        if way == TOLD:
            roles["remember"] = [name for name in facts["entities"] if name in PEOPLE]
            roles["shuffled"] = facts["shuffled"]
        return metricfit.fit(train, threads=threads, **roles).decision_function(test)
    X, y = for_peers(pd.concat([train, test]), facts), train[facts["target"]] == facts["positive"]
    if way == "LightGBM":
        from lightgbm import LGBMClassifier

        peer = LGBMClassifier(n_jobs=threads, verbose=-1)
    else:
        from catboost import CatBoostClassifier

        codes = list(X.select_dtypes("category"))
        peer = CatBoostClassifier(
            cat_features=codes, thread_count=threads, verbose=0, allow_writing_files=False
        )
    return peer.fit(X[: len(y)], y).predict_proba(X[len(y) :])[:, 1]


def figures(name: str, seed: int, way: str, options: argparse.Namespace) -> Array:
    """AUC, partial AUC and CPU seconds. The peers' are kept from run to run."""
    file = data.SCRATCH / f"raw-{name}-{seed}-{way}.npy"
    if file.exists() and (options.cache or way not in ("metricfit", TOLD)):
        return np.load(file)
    (train, test), facts, start = (
        split(name, seed),
        about()[name] | {"shuffled": name not in BY_TIME},
        time.process_time(),
    )
    found, y = scores(way, train, test, facts, options.threads), test[facts["target"]] == facts["positive"]
    result = np.array(
        [metrics.auc(y, found), metrics.partial_auc(y, found, max_fpr=MAX_FPR), time.process_time() - start]
    )
    data.SCRATCH.mkdir(exist_ok=True)
    np.save(file, result)
    return result


def _cell(line: Array) -> str:
    return f"{line[0]:.4f} / {line[1]:.3f} / {line[2]:.0f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=list(about()))
    parser.add_argument("--ways", nargs="+", default=WAYS, choices=[*WAYS, TOLD])
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cache", action="store_true", help="go on from our own earlier figures too")
    options, lines = parser.parse_args(), {}
    warnings.simplefilter("ignore", metricfit.DataWarning)
    tables.header(["Table", *options.ways])
    for name in options.tables:
        seeds = range(1 if name in BY_TIME else options.splits)
        lines[name] = np.array(
            [np.mean([figures(name, s, way, options) for s in seeds], axis=0) for way in options.ways]
        )
        tables.row([name, *map(_cell, lines[name])])
    for title, names in (("Mean", list(lines)), ("Of those kept out of tuning", set(UNTUNED) & set(lines))):
        if names:
            tables.row([f"**{title}**", *map(_cell, np.mean([lines[name] for name in names], axis=0))])
    if tuple(options.ways) != WAYS:
        return 0
    every = np.array(list(lines.values()))
    best = every[:, 1:, :2].max(axis=1).mean(axis=0)
    print(f"\nThe mean of each table's best peer is {best[0]:.4f} / {best[1]:.3f}.")
    speed = every[:, 2, 2].sum() / every[:, 0, 2].sum()
    print(f"In total, metricfit is {speed:.1f} times as fast as CatBoost.")
    return int(
        speed < LEAST_SPEED
        or (every[:, 0, :2].mean(axis=0) <= best).any()
        or (every[:, 2, 0] - every[:, 0, 0] > MARGIN).any()
    )


if __name__ == "__main__":
    sys.exit(main())
