"""AUC and partial AUC against scikit-learn's, input checks included. Quality is the value itself."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.speed.harness import Case, Side
from metricfit import metrics


def cases(scale: float) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=int(1_000_000 * scale))
    scores = rng.normal(size=len(y)) + y
    for ours, options, limit in (
        (metrics.auc, {}, None),
        (metrics.partial_auc, {"max_fpr": 0.1, "mcclish": True}, 0.1),
    ):
        yield Case(
            f"metrics.{ours.__name__}, {len(y):,} scores",
            Side(ours.__name__, partial(ours, y, scores, **options), float),
            [Side("roc_auc_score", partial(roc_auc_score, y, scores, max_fpr=limit), float)],
            target=15,
            floor=partial(np.sort, scores),
        )
