"""Test AUC and time of the default `fit` on TabArena's tables: trained on folds 1 and 2, tested on fold 0."""

import argparse
import json
import time
import warnings

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data, tables

FOLDER = data.FOLDER.parent / "arena"


def measure(name: str, facts: dict, seed: int) -> tuple[float, float]:
    """The test AUC, and the CPU seconds that `fit` took on one thread."""
    frame = pd.read_csv(FOLDER / f"{name}.csv.gz", low_memory=False)
    tested, target = frame.pop("fold") == 0, facts["target"]
    types = dict.fromkeys(facts["categorical"], "category")
    start = time.process_time()
    model = metricfit.fit(
        frame[~tested], target=target, positive=facts["positive"], types=types, threads=1, seed=seed
    )
    seconds, test = time.process_time() - start, frame[tested]
    return metricfit.metrics.auc(test[target] == facts["positive"], model.decision_function(test)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore", metricfit.DataWarning)
    about, means = json.loads((FOLDER / "tables.json").read_text()), []
    measure("churn", about["churn"], 0)  # It loads the kernels.
    tables.header(["Table", "AUC", "Seconds"])
    for name, facts in about.items():
        means.append(np.mean([measure(name, facts, seed) for seed in seeds], axis=0))
        tables.row([name, *means[-1]])
    tables.row(["Mean", *np.mean(means, axis=0)])


if __name__ == "__main__":
    main()
