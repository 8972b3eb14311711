"""TabArena's tables, trained on folds 1 and 2 and tested on fold 0: our place among the published methods."""

import argparse
import json
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd

import metricfit
from benchmarks import data, tables

FOLDER = data.FOLDER.parent / "arena"
NEVER_TUNED_ON = ("coil2000_insurance_policies", "HR_Analytics_Job_Change_of_Data_Scientists")


def about() -> dict[str, Any]:
    return json.loads((FOLDER / "tables.json").read_text())


def load(name: str) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """The training rows, the test rows, and what every method is told of the columns."""
    frame, facts = pd.read_csv(FOLDER / f"{name}.csv.gz", low_memory=False), about()[name]
    tested, types = frame.pop("fold") == 0, dict.fromkeys(facts["categorical"], "category")
    return (
        frame[~tested],
        frame[tested],
        {"target": facts["target"], "positive": facts["positive"], "types": types},
    )


def measure(name: str, seed: int, **options: Any) -> tuple[float, float]:
    """The test AUC, and the CPU seconds that `fit` took on one thread."""
    train, test, roles = load(name)
    start = time.process_time()
    model = metricfit.fit(train, **roles, **options, threads=1, seed=seed)
    seconds = time.process_time() - start
    return metricfit.metrics.auc(
        test[roles["target"]] == roles["positive"], model.decision_function(test)
    ), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--model", default="auto")
    given = parser.parse_args()
    options = {"effort": given.effort, "model": given.model}
    warnings.simplefilter("ignore", metricfit.DataWarning)
    published = pd.read_csv(FOLDER / "published.csv")
    aucs, seconds = (
        published.pivot(index="method", columns="dataset", values=v).dropna()
        for v in ("auc", "train_seconds")
    )
    measure("churn", 0, **options)  # It loads the kernels.
    tables.header(["Table", "AUC", "Seconds", "Published methods ahead", "The best of them"])
    ours = []
    for name in about():
        ours.append(np.mean([measure(name, seed, **options) for seed in range(given.seeds)], axis=0))
        tables.row(
            [name, ours[-1][0], f"{ours[-1][1]:.1f}", int((aucs[name] > ours[-1][0]).sum()), aucs[name].max()]
        )
    means, (auc, _), median = (
        aucs.mean(axis=1).sort_values(ascending=False),
        np.mean(ours, axis=0),
        np.median(ours, axis=0)[1],
    )
    tables.row(
        ["Mean, and median", auc, f"{median:.1f}", f"{(means > auc).sum()} of {len(means)}", means.max()]
    )
    tables.header(["Method", "Mean AUC", "Median seconds"])
    for method, mean in means.items():
        tables.row([method, mean, f"{seconds.loc[method].median():,.0f}" if method in seconds.index else ""])


if __name__ == "__main__":
    main()
