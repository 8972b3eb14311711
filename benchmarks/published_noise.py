"""Robust k-NN, plain k-NN and six other methods, trained on flipped labels and scored on clean ones.

The protocol and the figures in published/noise.csv are those of Gao, Yang & Zhou (2018).
"""

import argparse
import csv
import sys
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import data, tables
from metricfit import NoiseCorrectedClassifier, RobustKNNClassifier
from metricfit._learners.neighbors import vote
from metricfit._learners.neighbors.family import binary_mass
from metricfit._learners.neighbors.vote import Voters, range_scale
from metricfit._types import Array, Matrix
from metricfit.baselines import AROWClassifier, NHERDClassifier
from metricfit.noise import flip

SETS = [
    "heart",
    "ionosphere",
    "housing",
    "breast-cancer",
    "diabetes",
    "vehicle",
    "fourclass",
    "german.numer",
    "splice",
    "segment",
    "optdigits",
    "satimage",
    "mushrooms",
    "usps",
    "pendigits",
    "letter",
    "magic04",
    "w8a",
    "shuttle",
]
RATES = [(0.0, 0.0), (0.1, 0.2), (0.3, 0.1), (0.4, 0.4)]
METHODS = ["RkNN", "As published", "k-NN", "IR-KSVM", "IR-LLog", "LD-KSVM", "UE-LLog", "AROW", "NHERD"]
LINEAR = ["IR-LLog", "UE-LLog", "AROW", "NHERD"]
SMALL = 1000  # Sets of up to this many rows are split more than once.
MARKS = {"win": " +", "tie": "", "loss": " −"}

Rates = tuple[float, float]
# Accuracies on each split, by data set, rates and method.
Results = dict[tuple[str, Rates], dict[str, list[float]]]


class QuickSVC(SVC):
    """The same machine, predicting by matrix products instead of one pair of rows at a time."""

    def decision_function(self, X: Array) -> Array:
        return rbf_kernel(X, self.support_vectors_, gamma=self._gamma) @ self.dual_coef_[0] + self.intercept_

    def predict(self, X: Array) -> Array:
        return self.classes_[(self.decision_function(X) > 0).astype(int)]


def plain_neighbours(X: Matrix, labelings: list[Array], queries: Matrix) -> list[Array]:
    """What `RobustKNNClassifier(noise_rates=0)` predicts for each labelling, from one shared search."""
    ks = vote.candidate_ks(X.shape[0])
    mass = np.hstack([binary_mass(labels, None) for labels in labelings])
    voters = Voters(X, mass, 50, range_scale(X))
    own, votes = voters.leave_one_out(mass, ks) / ks[:, None], voters.votes(queries, ks)
    uncorrected = vote.Transition(np.zeros((2, 2)), np.zeros((2, 2)))
    predictions = []
    for number, labels in enumerate(labelings):
        pair = slice(2 * number, 2 * number + 2)
        slot, _ = vote.choose(own[:, :, pair], labels, uncorrected)
        predictions.append(vote.likeliest(votes[:, slot, pair]))
    return predictions


def as_published(X: Matrix, labelings: list[Array], queries: Matrix) -> list[Array]:
    """What `published=True` predicts, with the k and k′ that do best on left-out noisy labels.

    It takes columns as they are given, so each is first divided by its range.
    """
    if isinstance(X, np.ndarray):
        ranges = np.ptp(X, axis=0)
        X, queries = (rows / np.where(ranges > 0, ranges, 1) for rows in (X, queries))
    ks = np.arange(5, min(101, X.shape[0] - 1), 5)
    mass = np.hstack([binary_mass(labels, None) for labels in labelings])
    votes, predictions = Voters(X, mass, 100, np.ones(X.shape[1])).leave_one_out(mass, ks), []
    for number, labels in enumerate(labelings):
        positives = votes[:, :, 2 * number + 1]
        shares = (positives + labels[:, None]) / (ks + 1)
        cuts = (shares.min(axis=0) + shares.max(axis=0)) / 2
        right = [((positives / ks >= cut) == labels[:, None]).mean(axis=0) for cut in cuts]
        rate_k, k = ks[list(np.unravel_index(np.argmax(right), (len(ks), len(ks))))].tolist()
        model = RobustKNNClassifier(published=True, n_neighbors=k, n_rate_neighbors=rate_k)
        predictions.append(model.fit(X, labels).predict(queries))
    return predictions


def tuned(kind: type, X: Matrix, noisy: Array) -> Any:
    """An online learner with the C that does best on a held-out third of the first 4,500 noisy rows."""
    end = min(len(noisy), 4500)
    train, held = slice(2 * end // 3), slice(2 * end // 3, end)
    best = max(
        (1e-3, 0.03, 1.0), key=lambda C: kind(C=C).fit(X[train], noisy[train]).score(X[held], noisy[held])
    )
    return kind(C=best).fit(X, noisy)


def compared_methods(X: Matrix, noisy: Array, queries: Matrix, kernel_rows: int) -> dict[str, Array]:
    """Each estimates the rates for itself, as RkNN does. Columns are standardised unless sparse."""
    if sp.issparse(X):
        few, dense = X[:kernel_rows].toarray(), queries.toarray()
    else:
        scaler = StandardScaler().fit(X)
        X, queries = scaler.transform(X), scaler.transform(queries)
        few, dense = X[:kernel_rows], queries
    predictions = {}
    for name, method in ("IR-KSVM", "importance"), ("LD-KSVM", "costs"):
        model = NoiseCorrectedClassifier(QuickSVC(), method=method, cv=3)
        predictions[name] = model.fit(few, noisy[:kernel_rows]).predict(dense)
    for name, method in ("IR-LLog", "importance"), ("UE-LLog", "unbiased"):
        predictions[name] = NoiseCorrectedClassifier(method=method, cv=3).fit(X, noisy).predict(queries)
    for name, kind in ("AROW", AROWClassifier), ("NHERD", NHERDClassifier):
        predictions[name] = tuned(kind, X, noisy).predict(queries)
    return predictions


def load(name: str) -> tuple[Matrix, Array]:
    X, y = data.task(name)
    if name == "splice":  # The published table uses its training part.
        return X[:1000], y[:1000]
    return (sp.csr_matrix(X) if name == "w8a" else X), y


def run_set(name: str, options: argparse.Namespace) -> Results:
    X, y = load(name)
    repeats = options.repeats or (2 if len(y) <= SMALL else 1)
    rng = np.random.default_rng(0)
    results: Results = {(name, rates): {} for rates in RATES}
    for train, test in (split for seed in range(repeats) for split in data.folds(y, 4, seed)):
        labelings = [flip(y[train], rates, random_state=int(rng.integers(2**31))) for rates in RATES]
        others = (way(X[train], labelings, X[test]) for way in (plain_neighbours, as_published))
        for rates, noisy, plain, published in zip(RATES, labelings, *others):
            predictions = {"RkNN": RobustKNNClassifier().fit(X[train], noisy).predict(X[test]), "k-NN": plain}
            predictions["As published"] = published
            if any(rates):
                predictions |= compared_methods(X[train], noisy, X[test], options.kernel_rows)
            for method, predicted in predictions.items():
                results[name, rates].setdefault(method, []).append(float(np.mean(predicted == y[test])))
    return results


def read_published() -> dict[tuple[str, Rates, str], float]:
    with (Path(__file__).parent / "published" / "noise.csv").open() as file:
        return {
            (row["data"], (float(row["tau_pos"]), float(row["tau_neg"])), row["method"]): float(
                row["mean_accuracy"]
            )
            for row in csv.DictReader(file)
        }


def print_rows(results: Results) -> None:
    published = read_published()
    for (name, rates), runs in results.items():
        cells = dict.fromkeys(METHODS, "")
        for method, accuracies in runs.items():
            theirs = published.get((name, rates, method))
            cells[method] = f"{np.mean(accuracies):.4f}{MARKS[tables.outcome(runs['RkNN'], accuracies)]}"
            cells[method] += f" ({theirs:.4f})" if theirs else ""
        tables.row([name, f"{rates[0]:g}, {rates[1]:g}", *cells.values()])


def outcomes(results: Results, method: str, among: list[Rates]) -> Counter[str]:
    chosen = (runs for (_, rates), runs in results.items() if rates in among and method in runs)
    return Counter(tables.outcome(runs["RkNN"], runs[method]) for runs in chosen)


def print_outcomes(results: Results) -> None:
    tables.header(["RkNN's win/tie/loss at rates", *METHODS[1:]])
    for among in [*([rates] for rates in RATES), RATES[1:]]:
        counts = (outcomes(results, method, among) for method in METHODS[1:])
        title = f"{among[0][0]:g}, {among[0][1]:g}" if len(among) == 1 else "all three noisy pairs"
        tables.row([title, *(f"{c['win']}/{c['tie']}/{c['loss']}" if c else "" for c in counts)])


def targets(results: Results) -> list[tuple[str, float, float]]:
    """Each target's name, our figure, and the least that it may be."""
    published, found = read_published(), []
    for name, rates in [("shuttle", pair) for pair in RATES[1:]] + [("w8a", pair) for pair in RATES[1:3]]:
        if (name, rates) in results:
            gap = float(np.mean(results[name, rates]["RkNN"])) - published[name, rates, "RkNN"]
            found.append((f"{name} at {rates}, over the published accuracy", gap, -0.005))
    for method, among in [("k-NN", RATES[1:3]), *((method, RATES[1:]) for method in LINEAR)]:
        counts = outcomes(results, method, among)
        where = " at unequal rates" if method == "k-NN" else ""
        found.append((f"Wins less losses against {method}{where}", counts["win"] - counts["loss"], 1))
    large = {name for name in {name for name, _ in results} if len(load(name)[1]) >= 1000}
    gaps = {
        key: np.mean(runs["RkNN"]) - np.mean(runs["k-NN"]) for key, runs in results.items() if key[0] in large
    }
    if gaps:
        name, rates = min(gaps, key=gaps.__getitem__)
        found.append(
            (f"Worst against k-NN from 1,000 rows: {name} at {rates}", float(gaps[name, rates]), -0.02)
        )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published_noise", description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET", help=", ".join(SETS))
    parser.add_argument("--repeats", type=int, help="of the four folds (default 2 up to 1,000 rows, else 1)")
    parser.add_argument("--kernel-rows", type=int, default=1500, help="most rows for an SVM (default 1500)")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The noise rates could not be estimated")
    print(
        f"Mean accuracy on clean labels, with the published figure in brackets. The SVMs train on at most "
        f"{options.kernel_rows:,} rows. + and − mark RkNN's wins and losses, by a paired t-test at 5%."
    )
    tables.header(["Data", "Rates", *METHODS])
    results: Results = {}
    for name in options.sets:
        results |= (latest := run_set(name, options))
        print_rows(latest)
    print_outcomes(results)
    tables.header(["Target", "Ours", "At least", "Met"])
    found = targets(results)
    for title, ours, least in found:
        tables.row([title, ours, f"{least:g}", "yes" if ours >= least else "NO"])
    print(f"\n{time.process_time() / 60:.1f} minutes of processor time.")
    return int(any(ours < least for _, ours, least in found))


if __name__ == "__main__":
    sys.exit(main())
