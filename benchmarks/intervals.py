"""How often each 95% interval covers the population's value, on synthetic normal scores.

Run with `python -m benchmarks.intervals`.
"""

import argparse

import numpy as np

from benchmarks.tables import header, row
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import estimate
from metricfit.metrics._measure import AUC, parse_measure, value

NAMES = (
    "auc",
    "ks",
    "lift@0.05",
    "ap",
    "pauc@0.1",
    "prec@0.02",
    "prbep",
    "f1",
    "recall@fpr=0.01",
    "recall@precision=0.5",
)
# Rows, the share of positives, the gap between the class means, and the share of negatives sampled.
CASES = {
    "15 positives": (1000, 0.015, 1.5, 1.0),
    "60 positives, nearly separated": (2000, 0.03, 4.0, 1.0),
    "2,000 positives": (20_000, 0.1, 2.0, 1.0),
    "200 positives, 1 negative in 50 kept": (50_000, 0.004, 2.5, 0.02),
}


def draw(rng: np.random.Generator, rows: int, share: float, gap: float, kept: float = 1.0) -> Curve:
    """Negatives are sampled at the rate `kept`, with weights that undo it."""
    sampled = share + (1 - share) * kept
    y = rng.random(int(rows * sampled)) < share / sampled
    return Curve.of(y, rng.normal(size=len(y)) + gap * y, None if kept == 1 else np.where(y, 1, 1 / kept))


def coverage(case: str, repeats: int) -> dict[str, float]:
    """By measure, the share of samples whose interval covers. "truth" is the population's AUC."""
    rng = np.random.default_rng(0)
    rows, share, gap, kept = CASES[case]
    population = draw(rng, 3_000_000, share, gap, kept=0.2)
    curves = [draw(rng, rows, share, gap, kept) for _ in range(repeats)]
    found = {"truth": value(AUC, population)}
    for name in NAMES:
        measure, threshold = parse_measure(name), 0.8 * gap
        truth = value(measure, population, threshold)
        results = [estimate(measure, curve, threshold) for curve in curves]
        found[name] = float(np.mean([result.low <= truth <= result.high for result in results]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    repeats = parser.parse_args().repeats
    header(["Sample", "True AUC", *NAMES])
    for case in CASES:
        truth, *covered = coverage(case, repeats).values()
        row([case, f"{truth:.3f}", *covered], digits=2)


if __name__ == "__main__":
    main()
