"""Trees past --memory: their accuracy, on Dask, and their time and memory beside XGBoost's external memory.

python -m benchmarks.every_row [thinned] [tail] [long]
"""

import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import metricfit
from benchmarks import data
from benchmarks.processes import parquet_file, run_metricfit, run_process, synthetic
from benchmarks.tables import header, row
from metricfit.metrics import auc, average_precision, partial_auc

POSITIVE_SHARE, ROOM = 0.02, 0.07
MEMORY_MB, REPEATS = 100, 3
_TEST_SEED = 10**9


def thinned() -> None:
    """Covtype with few positives, in memory and in stages."""
    from distributed import Client, LocalCluster

    frame, y = data.table("covtype")
    odds = POSITIVE_SHARE / (1 - POSITIVE_SHARE) * (1 - y.mean()) / y.mean()
    kept = (y == 0) | (np.random.default_rng(0).random(len(y)) < odds)
    frame, y = frame[kept], y[kept]
    train, test = data.folds(y, 3)[0]
    memory = int(2 * ROOM * len(train) * (4 * frame.shape[1] + 18))
    header(["Fit", "pauc@0.01", "Average precision", "Seconds", "Largest difference from one machine"])
    with TemporaryDirectory() as folder:
        path, scores = Path(folder, "train.parquet"), {}
        frame.iloc[train].assign(y=y[train]).to_parquet(path, index=False, row_group_size=20_000)

        def fit(name: str, metric: str = "pauc@0.01", **options: Any) -> None:
            start = time.perf_counter()
            model = metricfit.fit(path, target="y", metric=metric, **options)
            seconds, own = time.perf_counter() - start, model.decision_function(frame.iloc[test])
            scores[name] = own
            gap = f"{np.abs(own - scores['In stages']).max():.1g}" if "scheduler" in options else ""
            figures = partial_auc(y[test], own, max_fpr=0.01), average_precision(y[test], own)
            row([name, *figures, round(seconds), gap])

        fit("In memory, trained for AUC", "auc")
        fit("In memory")
        fit("In stages", memory=memory)
        local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=2, **local) as cluster, Client(cluster, set_as_default=False) as client:
            fit("Two workers", memory=memory, scheduler=cluster.scheduler_address)
            threading.Timer(15, os.kill, [min(client.run(os.getpid).values()), signal.SIGKILL]).start()
            fit("Two workers, one killed", memory=memory, scheduler=cluster.scheduler_address)


def tail() -> None:
    """The false-positive rate on new rows, of a threshold that the sample alone is too small to set."""
    fresh, rates = synthetic(5_000_000, seed=_TEST_SEED), []
    fresh = fresh.filter(fresh["y"].to_numpy() == 0)
    for seed in range(5):
        options: dict[str, Any] = {"threshold": "fpr=0.01%", "solver": "exact", "memory": "10MB"}
        model = metricfit.fit(parquet_file(5_000_000), target="y", seed=seed, **options)
        rates.append(np.mean(model.decision_function(fresh) > model.threshold) / 1e-4)
    print("fpr=0.01% on new rows, over its aim:", ", ".join(f"{rate:.2f}" for rate in rates))


def xgboost_fit(path: str, output: str) -> None:
    """XGBoost's external memory, as its manual sets it up: quantised pages on disk, and `hist`."""
    import xgboost

    class Batches(xgboost.DataIter):
        def __init__(self, folder: str) -> None:
            super().__init__(cache_prefix=f"{folder}/cache")
            self.file, self.at = pq.ParquetFile(path), 0

        def next(self, input_data: Any) -> bool:
            if not (groups := range(self.at, min(self.at + 4, self.file.num_row_groups))):
                return False
            frame, self.at = self.file.read_row_groups(groups).to_pandas(), groups.stop
            input_data(label=frame.pop("y"), data=frame)
            return True

        def reset(self) -> None:
            self.at = 0

    with TemporaryDirectory() as folder:
        rows = xgboost.ExtMemQuantileDMatrix(Batches(folder))
        xgboost.train({"objective": "binary:logistic", "tree_method": "hist"}, rows, 100).save_model(output)


def long() -> None:
    import xgboost

    fresh = synthetic(1_000_000, seed=_TEST_SEED).to_pandas()
    y, ours, theirs = fresh.pop("y"), data.SCRATCH / "long.mfit", data.SCRATCH / "long.ubj"
    flags = "--target", "y", "--model", "trees", "--memory", f"{MEMORY_MB}MB", "-o", ours, "--json"
    run_metricfit("fit", parquet_file(200_000), *flags, "--memory", "5MB")  # Compiles what is needed.
    print(f"A fit of 1,000 rows takes {run_metricfit('fit', parquet_file(1000), *flags).peak_mb:.0f} MB.")
    header(["Rows", "Trainer", "Seconds", "Peak, MB", "AUC on new rows"])
    for rows in (2_000_000, 20_000_000):
        path = parquet_file(rows)
        for _ in range(REPEATS):
            run = run_metricfit("fit", path, *flags)
            scores = metricfit.load(ours).decision_function(fresh)
            row([f"{rows:,}", "metricfit", round(run.seconds), round(run.peak_mb), auc(y, scores)], 5)
            run = run_process([sys.executable, "-m", __spec__.name, "xgboost", path, theirs])
            scores = xgboost.Booster(model_file=theirs).inplace_predict(fresh)
            row([f"{rows:,}", "XGBoost", round(run.seconds), round(run.peak_mb), auc(y, scores)], 5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", metricfit.DataWarning)
    if sys.argv[1:2] == ["xgboost"]:
        xgboost_fit(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or ["thinned", "tail", "long"]:
            {"thinned": thinned, "tail": tail, "long": long}[part]()
