"""`audit` against cleanlab with five-fold LightGBM. Quality is average precision in finding the flips."""

from collections.abc import Iterator

import numpy as np

from benchmarks import data
from benchmarks.audit import Finding, by_cleanlab, by_metricfit
from benchmarks.speed.harness import Case, Side
from metricfit import metrics, noise


def cases(scale: float) -> Iterator[Case]:
    X, truth = data.task("covtype")
    # Drawn without replacement: copies of a row would vouch for each other across folds.
    rows = np.random.default_rng(0).permutation(len(truth))[: int(100_000 * scale)]
    X, truth = X[rows], truth[rows]
    y = noise.flip(truth, (0.1, 0.2), random_state=0)

    def quality(finding: Finding) -> float:
        return metrics.average_precision(y != truth, finding.suspicion)

    yield Case(
        f"audit, {len(y):,} × {X.shape[1]}",
        Side("audit", lambda: by_metricfit(X, y), quality),
        [Side("cleanlab, five-fold LightGBM", lambda: by_cleanlab(X, y), quality)],
        target=1,
    )
