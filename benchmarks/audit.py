"""`audit` against cleanlab on five-fold LightGBM probabilities, with labels flipped on public data.

Run with `python -m benchmarks.audit`. The ranking is judged by its average precision in finding the flips.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data
from benchmarks.tables import header, row
from metricfit import metrics, noise
from metricfit._runtime import thread_count
from metricfit._types import Array

SETS = ("magic04", "letter", "shuttle", "mammography", "ijcnn1", "w8a")
RATES = ((0.1, 0.2), (0.3, 0.0))


@dataclass(frozen=True)
class Finding:
    """How suspect each row is, in the table's order, and the two estimated rates."""

    suspicion: Array
    rates: tuple[float, float]


def by_metricfit(X: Array, y: Array) -> Finding:
    found = metricfit.audit(pd.DataFrame(X).add_prefix("x").assign(label=y), target="label")
    ranked, suspicion = found.to_arrow(), np.empty(len(y))
    suspicion[ranked["row"].to_numpy() - 1] = ranked["p_wrong"].to_numpy()
    return Finding(suspicion, (found.tau_pos.value, found.tau_neg.value))


def by_cleanlab(X: Array, y: Array) -> Finding:
    """Its default ranking, by self-confidence, and its noise matrix."""
    from cleanlab.count import compute_confident_joint, estimate_latent
    from cleanlab.rank import get_label_quality_scores
    from lightgbm import LGBMClassifier
    from sklearn.model_selection import cross_val_predict

    model = LGBMClassifier(n_jobs=thread_count(), verbose=-1)
    chances = cross_val_predict(model, X, y, cv=data.folds(y, 5), method="predict_proba")
    matrix = estimate_latent(compute_confident_joint(y, chances), y)[1]
    return Finding(-get_label_quality_scores(y, chances), (matrix[0, 1], matrix[1, 0]))


def compare(X: Array, truth: Array, rates: tuple[float, float], seed: int) -> list[float]:
    """Both average precisions, then both estimates of each rate. Ours comes first."""
    y = noise.flip(truth, rates, random_state=seed)
    findings = by_metricfit(X, y), by_cleanlab(X, y)
    precisions = [metrics.average_precision(y != truth, finding.suspicion) for finding in findings]
    return precisions + [finding.rates[side] for side in (0, 1) for finding in findings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()

    header(["Data", "Rates", "AP", "cleanlab's", "tau_pos", "cleanlab's", "tau_neg", "cleanlab's"])
    wins, closer = [], []
    for name in asked.sets:
        X, truth = data.task(name)
        for rates in RATES:
            figures = compare(X, truth, rates, asked.seed)
            row([name, rates, *(f"{ap:.5f}" for ap in figures[:2]), *figures[2:]], digits=3)
            errors = np.abs(np.reshape(figures[2:], (2, 2)) - np.reshape(rates, (2, 1)))
            wins.append(figures[0] > figures[1])
            closer += list(errors[:, 0] < errors[:, 1])
    print(f"\nBetter ranking in {sum(wins)} of {len(wins)}; closer rate in {sum(closer)} of {len(closer)}.")

    header(["Data, with no label flipped", "tau_pos", "tau_neg"])
    for name in asked.sets:
        row([name, *by_metricfit(*data.task(name)).rates], digits=3)


if __name__ == "__main__":
    main()
