"""Our AUC solvers beside the table of Gao, Jin, Zhu and Zhou (2013), "One-Pass AUC Optimization", ICML.

The figures in published/auc.csv are theirs. Their protocol is five folds, five times over, with every
setting tuned by an inner five-fold search. `--full` follows it, very slowly. The default is cut:

- sets of up to 5,000 rows: five folds, five times; settings from a coarse grid, by three inner folds;
- larger sets: five folds once (three of the five on covtype and mnist); settings from a coarser grid,
  on one inner split of at most 10,000 training rows;
- mnist: each training part is cut to 15,000 rows, and its inner split to 3,000.

The paper scales columns to [−1, 1]. Every method here scales them itself, so they are left as they are.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid

from benchmarks import data, tables
from metricfit import AUCClassifier, InputError
from metricfit._solvers.auc import fit_auc
from metricfit._solvers.baselines import OAM
from metricfit._solvers.scaling import LinearFit
from metricfit._solvers.streams import BlockStream, feed
from metricfit._types import Array, Matrix
from metricfit.metrics import auc

PUBLISHED = pd.read_csv(Path(__file__).parent / "published" / "auc.csv").set_index(["data", "method"])
SETS = [
    *("diabetes", "fourclass", "german", "splice", "usps", "letter", "magic04"),
    *("a9a", "w8a", "mnist", "connect-4", "ijcnn1", "covtype"),
]
# Where the task is known to be the paper's: how far below published OPAUC the default may be.
ALLOWED = dict.fromkeys(("fourclass", "german", "splice", "magic04", "a9a", "w8a", "covtype"), 0.005) | {
    "diabetes": 0.01
}
ALLOWED_FOR_OPAUC = 0.01
SOLVERS: dict[str, dict[str, Any]] = {
    "OPAUC": {"solver": "opauc"},
    "SVM-perf": {"solver": "cutting-plane"},
    "SVM-OR": {"solver": "subgradient"},
    "Uni-Log": {"solver": "lbfgs", "loss": "uni-log"},
}
METHODS = ["exact", "OPAUC", "OAM_seq", "OAM_gra", "SVM-perf", "SVM-OR", "Uni-Log"]


@dataclass(frozen=True)
class Plan:
    """How much of the protocol to run. Grids hold powers of 2."""

    repeats: int = 5
    folds: int = 5
    inner_folds: int = 5
    steps: range = range(-12, 11)
    ridges: range = range(-10, 3)
    costs: range = range(-20, 11)
    training_rows: int | None = None
    tuning_rows: int | None = None


def cut_plan(name: str, rows: int) -> Plan:
    if rows <= 5000:
        return Plan(5, 5, 3, range(-10, -3, 2), range(-8, 1, 4), range(-14, -4, 3))
    grids = range(-12, -5, 2), range(-10, -4, 5), range(-17, -7, 3)
    if name == "mnist":
        return Plan(1, 3, 1, *grids, training_rows=15_000, tuning_rows=3000)
    return Plan(1, 3 if name == "covtype" else 5, 1, *grids, tuning_rows=10_000)


def train(method: str, X: Matrix, y: Array, **settings: Any) -> LinearFit:
    """The solver alone: AUC needs no threshold, and the search would spend most of its time setting one."""
    if method in SOLVERS:
        return fit_auc(X, y, **SOLVERS[method], **settings)
    learner = OAM(X.shape[1], sequential=method == "OAM_seq", buffer_size=100, seed=0, **settings)
    return feed(BlockStream(learner, X.shape[1]), X, y, None, seed=0)


def tuned(method: str, X: Matrix, y: Array, plan: Plan) -> dict[str, float]:
    """The settings with the best AUC on inner folds of the training rows."""
    powers = {"C": plan.costs} if method.startswith("OAM") else {"alpha": plan.ridges}
    if method == "OPAUC":
        powers["step"] = plan.steps
    grid = ParameterGrid({name: [2.0**power for power in span] for name, span in powers.items()})
    some = y[: plan.tuning_rows]
    splits = data.folds(some, max(3, plan.inner_folds))[: plan.inner_folds]

    def score(settings: dict[str, float]) -> float:
        try:
            return sum(auc(y[b], train(method, X[a], y[a], **settings).scores(X[b])) for a, b in splits)
        except InputError:  # The step was so large that OPAUC diverged.
            return -np.inf

    best = max(grid, key=score)
    if "C" in best:  # OAM's steps grow in proportion to the rows seen.
        best["C"] *= len(some) / len(y)
    return best


def fold_results(name: str, full: bool) -> dict[str, list[float]]:
    """Each method's test AUC on each fold. Many classes are split at random into two halves."""
    X, labels = data.libsvm("german.numer" if name == "german" else name)
    if np.count_nonzero(X) < X.size / 10:
        X = sp.csr_matrix(X)
    plan = Plan() if full else cut_plan(name, len(labels))
    found: dict[str, list[float]] = {method: [] for method in METHODS}
    for repeat in range(plan.repeats):
        classes = np.random.default_rng(repeat).permutation(np.unique(labels))
        y = np.isin(labels, classes[: len(classes) // 2])
        for rows, test in data.folds(y, 5, seed=repeat)[: plan.folds]:
            X_train, y_train = X[rows[: plan.training_rows]], y[rows[: plan.training_rows]]
            found["exact"].append(
                auc(y[test], AUCClassifier().fit(X_train, y_train).decision_function(X[test]))
            )
            for method in METHODS[1:]:
                fit = train(method, X_train, y_train, **tuned(method, X_train, y_train, plan))
                found[method].append(auc(y[test], fit.scores(X[test])))
    return found


def published(name: str, method: str) -> float:
    return float(PUBLISHED.loc[(name, method), "mean_auc"])


def print_outcomes(results: dict[str, dict[str, list[float]]]) -> None:
    tables.header(["Win / tie / loss of", *METHODS])
    for ours in METHODS[:2]:
        cells = []
        for other in METHODS:
            outcomes = [tables.outcome(found[ours], found[other]) for found in results.values()]
            cells.append(
                "" if other == ours else " / ".join(str(outcomes.count(o)) for o in ("win", "tie", "loss"))
            )
        tables.row([ours, *cells])


def print_gaps(results: dict[str, dict[str, list[float]]]) -> bool:
    """Print the distance to published OPAUC where the task is the paper's, and say if all are near."""
    tables.header(["Data", "exact − published OPAUC", "our OPAUC − published OPAUC", "Within the margins"])
    near = []
    for name in (name for name in results if name in ALLOWED):
        exact, opauc = (np.mean(results[name][method]) - published(name, "OPAUC") for method in METHODS[:2])
        near.append(exact >= -ALLOWED[name] and opauc >= -ALLOWED_FOR_OPAUC)
        tables.row([name, f"{exact:+.4f}", f"{opauc:+.4f}", "yes" if near[-1] else "NO"])
    return all(near)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(SETS))
    parser.add_argument("--full", action="store_true", help="the paper's repeats and grids")
    options = parser.parse_args()
    if unknown := set(options.sets) - set(SETS):
        parser.error(f"no published figures for {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", ConvergenceWarning)
    print('Mean test AUC, with the published figure in brackets. "exact" is the default AUCClassifier.')
    tables.header(["Data", "Runs", *METHODS])
    results = {}
    for name in options.sets or SETS:
        found = results[name] = fold_results(name, options.full)
        others = (f"{np.mean(found[m]):.4f} ({published(name, m):.4f})" for m in METHODS[1:])
        tables.row([name, len(found["exact"]), np.mean(found["exact"]), *others])
    print_outcomes(results)
    near = print_gaps(results)
    print(f"\n{time.process_time() / 60:.1f} minutes of processor time.")
    return int(not near)


if __name__ == "__main__":
    raise SystemExit(main())
