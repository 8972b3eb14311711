"""Every figure that `fit` and `evaluate` print, against what the saved model does on fresh rows.

python -m benchmarks.honesty [--runs 200] [--model linear] [--tables KIND...] [--cells RULE...] [--each]
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from typing import Any, TypeVar

import numpy as np

import metricfit
from benchmarks.tables import header, row
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import THRESHOLD_FIGURES, Z
from metricfit.metrics._measure import mcclish, parse_measure, value

R = TypeVar("R")
Table = dict[str, Array]
ROWS, GROUPS, FRESH_ROWS = 3_000, 60, 100_000
KINDS = ("shuffled", "grouped", "weighted")
# Each threshold rule, with the measure that `fit` is given beside it.
CELLS = {
    "top=5%": "prec@5%",
    "top=100": "lift@5%",
    "fpr=2%": "pauc@0.1",
    "precision=0.4": "recall@precision=0.4",
    "recall=0.8": "ap",
    "cost=1:10": "recall@fpr=0.05",
    "prbep": "prbep",
    "f1": "f1",
    "f2": "f2",
    "ks": "ks",
    "accuracy": "accuracy",
}
MEASURES = ["auc", "gini", *CELLS.values()]
ROLES: dict[str, dict[str, Any]] = {
    "shuffled": {},
    "grouped": {"group": "group"},
    "weighted": {"weight": "weight"},
}


def simulated(kind: str, rows: int, seed: int) -> Table:
    """About 12% positives. Groups differ in size, in their columns, and in a risk that no column shows."""
    rng = np.random.default_rng([seed, rows])
    X, risk, beside = rng.normal(size=(4, rows)), np.zeros(rows), {}
    if kind == "grouped":
        count = GROUPS if rows == ROWS else rows // 5
        sizes = rng.gamma(4, size=count)
        group = beside["group"] = rng.choice(count, rows, p=sizes / sizes.sum())
        X[:2] = 0.7 * (X[:2] + rng.normal(size=(2, count))[:, group])
        risk = 0.6 * rng.normal(size=count)[group]
    if kind == "weighted":
        beside["weight"] = np.exp(0.3 * X[0] + 0.6 * rng.normal(size=rows))
    log_odds = -2.9 + 1.2 * X[0] + 0.8 * X[1] + 0.5 * X[2] + 0.4 * X[1] * X[3] + risk
    return {
        **{f"x{j}": column for j, column in enumerate(X)},
        **beside,
        "y": rng.logistic(size=rows) < log_odds,
    }


@cache
def _fresh(kind: str) -> Table:
    return simulated(kind, FRESH_ROWS, 0)


def printed(result: Mapping[str, Any]) -> dict[str, Any]:
    rescaled = {f"{key}, McClish": interval for key, interval in result.get("mcclish", {}).items()}
    return {**result["metrics"], **rescaled, **result["at_threshold"]}


def true_figure(name: str, curve: Curve, threshold: float) -> float:
    if name in THRESHOLD_FIGURES:
        return float(curve.groups.at_cut(name, curve.cut(threshold)))
    measure = parse_measure(name.removesuffix(", McClish"))
    found = value(measure, curve, threshold)
    return mcclish(found, measure.value or 1) if name.endswith("McClish") else found


def one_run(kind: str, rule: str, family: str, seed: int) -> dict[tuple[str, str], list[float]]:
    """By command and figure: whether the interval covers, its width, and the error.

    `evaluate` gets other rows. It runs at the model's threshold, and again setting one on those rows.
    """
    warnings.simplefilter("ignore", metricfit.DataWarning)
    options = {"target": "y", "seed": seed, "threads": 1, **ROLES[kind]}
    # One solver alone takes a third of the time of a choice among three.
    solver = parse_measure(CELLS[rule]).definition.solvers[0] if family == "linear" else "auto"
    model = metricfit.fit(
        simulated(kind, ROWS, 2 * seed + 1),
        metric=CELLS[rule],
        threshold=rule,
        model=family,
        solver=solver,
        **options,
    )
    other, fresh = simulated(kind, ROWS, 2 * seed + 2), _fresh(kind)
    results = {
        "fit": model.summary,
        "evaluate": model.evaluate(other, metric=MEASURES if rule == "f1" else CELLS[rule], threads=1),
        "evaluate --threshold": model.evaluate(other, metric=CELLS[rule], threshold=rule, threads=1),
    }
    curve = Curve.of(fresh["y"], model.decision_function(fresh, threads=1), fresh.get("weight"))
    outcomes = {}
    for command, result in results.items():
        for name, said in printed(result).items():
            true = true_figure(name, curve, result["threshold"])
            outcomes[command, name] = [
                said["low"] <= true <= said["high"],
                said["high"] - said["low"],
                said["value"] - true,
            ]
    return outcomes


def in_processes(work: Callable[[int], R], seeds: Iterable[int]) -> Iterator[R]:
    """Small fits spend their time in Python, so threads would not help."""
    return _pool().map(work, seeds, chunksize=2)


@cache
def _pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(mp_context=get_context("spawn"))


def judged(runs: list[list[float]]) -> tuple[float, float]:
    """The coverage, and the mean width over what the root mean square error requires."""
    covered, width, error = np.array(runs).T
    return float(covered.mean()), float(width.mean() / max(2 * Z * np.sqrt(np.mean(error**2)), 1e-12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--model", default="linear")
    parser.add_argument("--tables", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--cells", nargs="+", default=list(CELLS), choices=list(CELLS))
    parser.add_argument(
        "--each", action="store_true", help="a row for each figure, and not only the extremes"
    )
    asked = parser.parse_args()
    header(
        ["Table", "Command", "Figures", "Mean coverage", "Lowest coverage", "Mean width", "Greatest width"]
    )
    missed = []
    for kind in asked.tables:
        runs: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
        for at, rule in enumerate(asked.cells):
            seeds = range(at * asked.runs, (at + 1) * asked.runs)
            for outcomes in in_processes(partial(one_run, kind, rule, asked.model), seeds):
                for (command, name), outcome in outcomes.items():
                    runs[command][f"{name} under {rule}"].append(outcome)
        for command, figures in runs.items():
            verdicts = {name: judged(each) for name, each in figures.items()}
            coverage, width = np.array(list(verdicts.values())).T
            row(
                [
                    kind,
                    f"`{command}`",
                    len(verdicts),
                    coverage.mean(),
                    coverage.min(),
                    width.mean(),
                    width.max(),
                ],
                3,
            )
            shown = {name: v for name, v in verdicts.items() if asked.each or v[0] < 0.9 or v[1] > 1.5}
            missed += [
                f"{kind}, {command}, {name}: covers {c:.3f}, width {w:.2f}" for name, (c, w) in shown.items()
            ]
    print(
        "",
        *missed or ["Every interval covers 90% or more, and is at most 1.5 times as wide as it must be."],
        sep="\n",
    )


if __name__ == "__main__":
    main()
