"""What each --effort and --time-limit gives, beside LightGBM.

python -m benchmarks.effort [capacity] [best] [quick] [limit]
"""

import sys
import warnings
from functools import partial

import numpy as np
from lightgbm import LGBMClassifier

import metricfit
from benchmarks import data
from benchmarks.accuracy import Split, splits, timed
from benchmarks.processes import parquet_file, run_metricfit
from benchmarks.tables import header, row
from metricfit._runtime import thread_count
from metricfit.metrics import auc

LARGE = {"n_estimators": 400, "num_leaves": 255, "learning_rate": 0.2}
LONG_SETS = ("a9a", "w8a", "ijcnn1", "adult", "bank-marketing", "kick", "taiwan_default", "covtype")
REPEATS = 3


def ours(split: Split, effort: str) -> tuple[float, float]:
    """The test AUC, and the seconds of the fit."""
    training = split.frame.iloc[split.train].assign(target=split.y[split.train])
    model, seconds = timed(metricfit.fit, training, target="target", effort=effort)
    return auc(split.y[split.test], model.decision_function(split.frame.iloc[split.test])), seconds


def lightgbm(split: Split, **settings: float) -> tuple[float, float]:
    frame = split.frame.astype(dict.fromkeys(split.frame.select_dtypes(exclude="number"), "category"))
    peer = LGBMClassifier(n_jobs=thread_count(), verbosity=-1, **settings)
    model, seconds = timed(peer.fit, frame.iloc[split.train], split.y[split.train])
    return auc(split.y[split.test], model.predict(frame.iloc[split.test], raw_score=True)), seconds


def against_large(effort: str) -> None:
    """Three folds of letter, and the first of covtype."""
    header(["Set", f"`{effort}`, AUC", "Seconds", "Large LightGBM, AUC", "Seconds"])
    for name, count in (("letter", 3), ("covtype", 1)):
        runs = [
            (*ours(split, effort), *lightgbm(split, **LARGE)) for split in list(splits(name, 3, None))[:count]
        ]
        own, own_seconds, peer, peer_seconds = np.mean(runs, axis=0)
        row([name, own, round(own_seconds), peer, round(peer_seconds)], 5)


def quick() -> None:
    """The first of three folds, and the median of the times."""
    header(["Set", "`quick`, AUC", "Default LightGBM", "Seconds (ours / LightGBM)", "Ratio"])
    results = []
    for name in LONG_SETS:
        split = next(splits(name, 3, None))
        results.append(np.median([(*ours(split, "quick"), *lightgbm(split)) for _ in range(REPEATS)], axis=0))
        own, own_seconds, peer, seconds = results[-1]
        row([name, own, peer, f"{own_seconds:.2f} / {seconds:.2f}", f"{own_seconds / seconds:.1f}×"])
    row(["**Mean**", *np.mean(results, axis=0)[::2], "", ""])


def limit() -> None:
    """Whole processes, from the shell."""
    header(["Table", "Flags", "Limit, s", "Took, s", "Held-out AUC", "Held out"])
    covtype = [data.path("covtype"), "--positive", 2]
    long = [parquet_file(5_000_000), "--target", "y"]
    cases = [
        ("covtype", covtype, [], 10),
        ("covtype", covtype, ["--effort", "best"], 30),
        ("w8a", [data.path("w8a")], ["--metric", "pauc@0.02"], 5),
        ("5M × 20", long, [], 10),
        ("5M × 20", long, ["--memory", "50MB"], 20),
    ]
    for name, source, flags, seconds in cases:
        run = run_metricfit(
            "fit", *source, *flags, "--time-limit", seconds, "--json", "-o", data.SCRATCH / "limit.mfit"
        )
        figures = run.result["metrics"]["auc"]["value"], run.result["held_out"]["method"]
        row([name, " ".join(flags), seconds, f"{run.seconds:.1f}", *figures])


PARTS = {
    "capacity": partial(against_large, "normal"),
    "best": partial(against_large, "best"),
    "quick": quick,
    "limit": limit,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", metricfit.DataWarning)
    ours(next(splits("heart", 2, None)), "normal")  # Compiles and imports before anything is timed.
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
