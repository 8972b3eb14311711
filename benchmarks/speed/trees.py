"""Our tree kernels against LightGBM's, on the same trees. Quality is AUC on the scored rows."""

from collections.abc import Iterator

import lightgbm as lgb
import numpy as np

from benchmarks.data import covtype_resampled
from benchmarks.speed.harness import Case, Side
from metricfit._runtime import thread_count
from metricfit.metrics import auc
from tests.trees.from_lightgbm import forest_of

TRAINING_ROWS = 30_000


def cases(scale: float) -> Iterator[Case]:
    X, y = covtype_resampled(TRAINING_ROWS + int(1_000_000 * scale))
    X = X.astype(np.float32)
    settings = {"objective": "binary", "num_leaves": 63, "verbosity": -1, "num_threads": thread_count()}
    booster = lgb.train(settings, lgb.Dataset(X[:TRAINING_ROWS], y[:TRAINING_ROWS]), 200)
    forest = forest_of(booster)
    X, y = X[TRAINING_ROWS:], y[TRAINING_ROWS:]
    few, threads = X[: max(len(X) // 1000, 1)], thread_count()
    yield Case(
        f"predict with {len(forest)} trees of 63 leaves, {len(X):,} rows",
        Side("metricfit", lambda: forest.score(X), lambda scores: auc(y, scores)),
        [
            Side(
                "LightGBM",
                lambda: booster.predict(X, raw_score=True, num_threads=threads),
                lambda s: auc(y, s),
            )
        ],
        target=1.5,
        floor=X.max,
    )
    yield Case(
        f"explain with the same trees, {len(few):,} rows",
        Side("metricfit", lambda: forest.contributions(few)),
        [Side("LightGBM", lambda: booster.predict(few, pred_contrib=True, num_threads=threads))],
    )
