"""`predict` from file to file, against Polars and CatBoost, as whole processes. Quality is test AUC."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import polars as pl

import metricfit
from benchmarks import data
from benchmarks.speed.harness import Case, Side, run_command
from metricfit._cli.demo import write_payments
from metricfit._runtime import thread_count
from metricfit.metrics import auc

TRAINING_ROWS = 30_000
_PEER = """
import os, sys
model, rows, output, os.environ["POLARS_MAX_THREADS"] = sys.argv[1:]
import catboost, polars
frame = polars.read_csv(rows)
chances = catboost.CatBoostClassifier().load_model(model).predict_proba(
    frame.drop("payment", "fraud"), thread_count=int(sys.argv[-1])
)[:, 1]
frame.select("payment", probability=chances, prediction=chances > 0.5).write_csv(output)
"""


def payments(rows: int, seed: int) -> Path:
    """The demo's table: an ID, four numbers and a category."""
    if not (path := data.SCRATCH / f"payments-{rows}-{seed}.csv").exists():
        data.SCRATCH.mkdir(exist_ok=True)
        write_payments(draft := path.with_suffix(".part"), rows, seed)
        draft.replace(path)
    return path


@cache
def models() -> tuple[Path, Path]:
    """Both at their defaults."""
    from catboost import CatBoostClassifier

    ours, theirs, path = (
        data.SCRATCH / "payments.mfit",
        data.SCRATCH / "payments.cbm",
        payments(TRAINING_ROWS, 0),
    )
    metricfit.fit(path, target="fraud", id="payment", output=ours)
    frame, peer = pl.read_csv(path), CatBoostClassifier(verbose=0, allow_writing_files=False)
    peer.fit(
        frame.drop("payment", "fraud"), (frame["fraud"] == "yes").to_numpy() * 1, cat_features=["channel"]
    )
    peer.save_model(theirs)
    return ours, theirs


def cases(scale: float) -> Iterator[Case]:
    rows, output, theirs = (
        int(2_000_000 * scale),
        data.SCRATCH / "scored.csv",
        data.SCRATCH / "peer-scored.csv",
    )

    def ours() -> str:
        return run_command(
            "python", "-m", "metricfit", "predict", models()[0], payments(rows, 1), "-o", output
        )

    def peer() -> str:
        return run_command("python", "-c", _PEER, models()[1], payments(rows, 1), theirs, thread_count())

    def quality(file: Path, _: str) -> float:
        truth = pl.read_csv(payments(rows, 1), columns=["fraud"])["fraud"] == "yes"
        return auc(truth.to_numpy(), pl.read_csv(file)["probability"].to_numpy())

    yield Case(
        f"Whole process: predict, CSV to CSV, {rows:,} × 5",
        Side("metricfit", ours, partial(quality, output)),
        [Side("Polars and CatBoost", peer, partial(quality, theirs))],
        target=2,
    )
