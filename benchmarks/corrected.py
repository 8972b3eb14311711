"""Corrected measures against the clean ones, over simulated flips, and where the correction fails.

Run with `python -m benchmarks.corrected`. The scores are synthetic, so the clean values are known.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.tables import header, row
from metricfit import metrics, noise
from metricfit._types import Array

MEASURES = ("auc", "prec@0.1", "f1")
Flipper = Callable[[Array, Array, np.random.Generator], Array]


@dataclass(frozen=True)
class Outcome:
    """One measure over many flips of the same rows."""

    measure: str
    clean: float
    observed_bias: float
    corrected_bias: float
    coverage: float
    width: float


def rows(rng: np.random.Generator, count: int, share: float, gap: float) -> tuple[Array, Array]:
    """True labels, and normal scores whose class means are `gap` apart, on either side of 0."""
    truth = rng.random(count) < share
    return truth, rng.normal(size=count) + gap * (truth - 0.5)


def at_random(rates: tuple[float, float]) -> Flipper:
    return lambda truth, _, rng: noise.flip(truth, rates, random_state=rng)


def hard_ones_missed(truth: Array, scores: Array, rng: np.random.Generator) -> Array:
    """Flips that depend on the features: 60% of the lower-scoring half of the positives are missed."""
    return truth & ~((scores < np.median(scores[truth])) & (rng.random(len(truth)) < 0.6))


def simulate(
    flipper: Flipper,
    rates: object,
    *,
    count: int,
    share: float,
    gap: float,
    repeats: int,
    redraw: bool = False,
) -> Iterator[Outcome]:
    """Flip one table again and again, or with `redraw` a new table each time, and correct by `rates`."""
    rng = np.random.default_rng(0)
    truth, scores = rows(rng, 2_000_000 if redraw else count, share, gap)
    clean = np.array([metrics.interval(name, truth, scores).value for name in MEASURES])
    found = np.empty((4, repeats, len(MEASURES)))
    for repeat in range(repeats):
        if redraw:
            truth, scores = rows(rng, count, share, gap)
        y = flipper(truth, scores, rng)
        for j, name in enumerate(MEASURES):
            result = noise.corrected(name, y, scores, rates=rates)
            found[:, repeat, j] = (
                metrics.interval(name, y, scores).value,
                result.value,
                result.low,
                result.high,
            )
    observed, corrected, low, high = found
    columns = observed - clean, corrected - clean, (low <= clean) & (clean <= high), high - low
    for name, *figures in zip(MEASURES, clean, *(column.mean(axis=0) for column in columns)):
        yield Outcome(name, *figures)


def with_checked_rows(flipper: Flipper, gap: float, repeats: int, count: int = 10_000) -> tuple[float, ...]:
    """Mean tau_pos from the scores alone and with a tenth of the rows checked, and how often we warn."""
    rng = np.random.default_rng(0)
    found = []
    for _ in range(repeats):
        truth, scores = rows(rng, count, 0.2, gap)
        y = flipper(truth, scores, rng)
        checked = noise.estimate_rates(y, scores, checked=np.where(rng.random(count) < 0.1, truth, np.nan))
        warned = any("contradict" in note for note in checked.notes)
        found.append((noise.estimate_rates(y, scores).tau_pos.value, checked.tau_pos.value, warned))
    return tuple(np.mean(found, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats
    cases: dict[str, tuple[Flipper, object, float, bool]] = {
        "flips at (0.1, 0.2), rates given": (at_random((0.1, 0.2)), (0.1, 0.2), 2.0, False),
        "flips at (0.3, 0), rates given": (at_random((0.3, 0)), (0.3, 0), 2.0, False),
        "flips at (0.3, 0.1), auto": (at_random((0.3, 0.1)), "auto", 2.0, False),
        "clean and overlapping, auto": (at_random((0, 0)), "auto", 1.0, True),
        "hard positives missed, rates given": (hard_ones_missed, (0.3, 0), 2.0, False),
    }
    header(["Labels", "Measure", "Clean", "Observed bias", "Corrected bias", "Coverage", "Width"])
    for name, (flipper, rates, gap, redraw) in cases.items():
        for outcome in simulate(
            flipper, rates, count=10_000, share=0.2, gap=gap, repeats=repeats, redraw=redraw
        ):
            row([name, *vars(outcome).values()], digits=3)

    header(["Labels", "True tau_pos", "From scores", "With checked rows", "Share warned"])
    row(["flips at (0.3, 0)", 0.3, *with_checked_rows(at_random((0.3, 0)), 2.0, repeats)], digits=3)
    row(["clean and overlapping", 0.0, *with_checked_rows(at_random((0, 0)), 1.0, repeats)], digits=3)
    row(["hard positives missed", 0.3, *with_checked_rows(hard_ones_missed, 2.0, repeats)], digits=3)


if __name__ == "__main__":
    main()
