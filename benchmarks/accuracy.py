"""The default `fit` against logistic regression, LightGBM and CatBoost at their defaults, on the same folds.

Ours is fitted for each measure, unless --once is given, and its time includes the held-out estimate.
Exits with status 1 if a target is missed.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import metricfit
from benchmarks import data, tables
from benchmarks.speed.harness import thread_limit
from metricfit._runtime import thread_count
from metricfit._types import Array
from metricfit.metrics._functions import measured
from metricfit.metrics._measure import parse_measure

SETS = (
    *("diabetes", "german.numer", "heart", "ionosphere", "splice", "mammography", "magic04"),
    *("a9a", "w8a", "ijcnn1", "letter", "covtype", "adult", "bank-marketing"),
)
# Small, very imbalanced tasks: a multi-class set, its positive class, and the positives and rows to train on.
RARE = {
    "vehicle-30": ("vehicle", 1, 30, 450),
    "segment-30": ("segment", 5, 30, 1200),
    "optdigits-40": ("optdigits", 8, 40, 3000),
    "letter-50": ("letter", 2, 50, 5000),
    "usps-60": ("usps", 6, 60, 3000),
    "satimage-100": ("satimage", 4, 100, 3500),
    "pendigits-150": ("pendigits", 1, 150, 5000),
    "connect-4-300": ("connect-4", 0, 300, 10_000),
}
MEASURES = ("auc", "pauc@0.1", "prec@0.02")
PEERS = ("Logistic", "LightGBM", "CatBoost")
LARGE_ROWS, ALLOWED_SHORTFALL = 5000, 0.01
LONG_ROWS = 20_000


@dataclass(frozen=True)
class Split:
    key: str
    frame: pd.DataFrame
    y: Array
    train: Array
    test: Array
    test_weight: Array | None = None


@dataclass(frozen=True)
class Outcome:
    """One set's means over its folds. The first column is ours, and the peers follow."""

    name: str
    rows: int
    values: Array  # (measures, 4)
    seconds: Array  # The same.


def splits(name: str, folds: int, most_rows: int | None) -> Iterator[Split]:
    if name in RARE:
        yield from rare_splits(name, folds)
        return
    frame, y = data.labelled(name, most_rows)
    for fold, (train, test) in enumerate(data.folds(y, folds)):
        yield Split(f"{name}-{len(y)}-{fold}of{folds}", frame, y, train, test)


def rare_splits(name: str, draws: int) -> Iterator[Split]:
    """Random draws of the training rows. All other rows are the test, weighted to be as imbalanced."""
    source, label, positives, rows = RARE[name]
    X, labels = data.libsvm(source)
    frame, y = pd.DataFrame(X).add_prefix("x"), (labels == label).astype(int)
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(y))
        rank = np.where(y[order], np.cumsum(y[order]), np.cumsum(1 - y[order]))
        drawn = rank <= np.where(y[order], positives, rows - positives)
        train, test = np.random.default_rng(draw).permutation(order[drawn]), order[~drawn]
        odds = positives / (rows - positives) * (1 - y[test]).sum() / y[test].sum()
        yield Split(f"{name}-{draw}", frame, y, train, test, np.where(y[test], odds, 1.0))


def peer_model(peer: str, words: list[str], threads: int) -> Any:
    if peer == "LightGBM":
        return import_module("lightgbm").LGBMClassifier(n_jobs=threads, verbosity=-1)
    if peer == "CatBoost":
        quiet = {"verbose": False, "allow_writing_files": False}
        return import_module("catboost").CatBoostClassifier(thread_count=threads, cat_features=words, **quiet)
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), words),
        (SimpleImputer(), make_column_selector(dtype_include="number")),
    )
    return make_pipeline(encoder, StandardScaler(), LogisticRegression(max_iter=1000))


def timed(run: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(*arguments, **options), time.perf_counter() - start


def run_peer(peer: str, split: Split, threads: int, cache: bool) -> tuple[Array, float]:
    """A peer's test scores, and the seconds of its fit."""
    file = data.SCRATCH / f"accuracy-{peer}-{split.key}-{threads}.npz"
    if cache and file.exists():
        with np.load(file) as saved:
            return saved["scores"], float(saved["seconds"])
    words = list(split.frame.select_dtypes(exclude="number"))
    frame = split.frame.fillna(dict.fromkeys(words, "missing")).astype(dict.fromkeys(words, "category"))
    model, seconds = timed(
        peer_model(peer, words, threads).fit, frame.iloc[split.train], split.y[split.train]
    )
    scores = model.predict_proba(frame.iloc[split.test])[:, 1]
    if cache:
        data.SCRATCH.mkdir(exist_ok=True)
        np.savez(file, scores=scores, seconds=seconds)
    return scores, seconds


def run_ours(split: Split, measure: str, options: argparse.Namespace) -> tuple[Array, float]:
    training = split.frame.iloc[split.train].assign(target=split.y[split.train])
    settings = {"target": "target", "metric": measure, "model": options.model, "threads": options.threads}
    model, seconds = timed(metricfit.fit, training, **settings)
    if options.verbose:
        print(f"{split.key}, {measure}: {model.summary['chosen']}, {seconds:.1f} s", file=sys.stderr)
    return model.decision_function(split.frame.iloc[split.test]), seconds


def run_set(name: str, options: argparse.Namespace) -> Outcome:
    values, seconds = [], []
    every = list(splits(name, options.folds, options.rows))
    for split in every[: options.first if len(every[0].train) >= LONG_ROWS else None]:
        peers = [run_peer(peer, split, options.threads, options.cache) for peer in PEERS]
        runs = []
        for measure in options.measures:
            if not (runs and options.once):
                runs = [run_ours(split, measure, options), *peers]
            parsed, y = parse_measure(measure), split.y[split.test]
            values.append([measured(parsed, y, scores, split.test_weight) for scores, _ in runs])
            seconds.append([spent for _, spent in runs])
    by_fold = np.reshape([values, seconds], (2, -1, len(options.measures), 1 + len(PEERS)))
    return Outcome(name, len(split.y), *by_fold.mean(axis=1))


def run_group(names: list[str], options: argparse.Namespace) -> list[str]:
    """Print a table for these sets, and return the targets that they miss."""
    tables.header(["Set", "Measure", "metricfit", *PEERS, "Over the best peer", "Seconds (ours / CatBoost)"])
    outcomes, misses = [], []
    for name in names:
        outcomes.append(outcome := run_set(name, options))
        for measure, values, spent in zip(options.measures, outcome.values, outcome.seconds):
            lead, times = values[0] - values[1:].max(), "{:.1f} / {:.1f}".format(*spent[[0, -1]])
            if measure == "auc" and spent[0] > spent[-1]:
                misses.append(f"{name} takes {spent[0] / spent[-1]:.2f} times as long as CatBoost")
            fitted = measure == options.measures[0] or not options.once
            tables.row([name, measure, *values, f"{lead:+.4f}", times * fitted])
            large = name in SETS and outcome.rows >= LARGE_ROWS and not measure.startswith("prec")
            if large and lead < -ALLOWED_SHORTFALL:
                misses.append(f"{name} is {-lead:.4f} below the best peer in {measure}")
    seconds = np.sum([outcome.seconds[0] for outcome in outcomes], axis=0)
    for measure, values in zip(options.measures, np.stack([o.values for o in outcomes], axis=1)):
        means, lead = values.mean(axis=0), np.mean(values[:, 0] - values[:, 1:].max(axis=1))
        tables.row(["**Mean**", measure, *means, f"{lead:+.4f}", ""])
        if means[0] <= means[1:].max():
            misses.append(f"the mean {measure} of {names[0]} to {names[-1]} is not above every peer's")
    tables.row(
        ["**Total seconds**", options.measures[0], *seconds, "", f"{seconds[0] / seconds[-1]:.2f}×"], digits=1
    )
    return misses


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*SETS, *RARE]
    parser.add_argument("--sets", nargs="+", choices=[*names, "main", "rare"], default=names, metavar="SET")
    parser.add_argument("--measures", nargs="+", default=MEASURES)
    parser.add_argument("--once", action="store_true", help="fit ours only for the first measure")
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument(
        "--first", type=int, help=f"run only so many folds where they train on {LONG_ROWS:,} rows"
    )
    parser.add_argument("--rows", type=int, help="cut longer sets to a random sample of so many rows")
    parser.add_argument("--model", default="auto")
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--cache", action="store_true", help="keep and reuse the peers' scores and times")
    parser.add_argument("--verbose", action="store_true", help="say what each fit chose")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    misses = []
    with thread_limit(options.threads):
        for measure in options.measures:  # Compile and import before anything is timed.
            run_ours(next(splits("heart", 2, None)), measure, options)
        for group, names in (("main", SETS), ("rare", tuple(RARE))):
            if chosen := [name for name in names if {name, group} & set(options.sets)]:
                misses += run_group(chosen, options)
    print("", *(f"Missed: {miss}." for miss in misses), sep="\n")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
