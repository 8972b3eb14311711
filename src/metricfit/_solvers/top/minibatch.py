"""The one-pass and two-pass mini-batch methods of Kar, Narasimhan and Jain (2014).

Both take a projected subgradient step on each batch and return the averaged iterate. Batches are
dealt class by class, so that none lacks a class, and are weighted back to the true class ratio.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from metricfit._solvers.linalg.whiten import WhitenedMatrix
from metricfit._solvers.optimise.subgradient import Callback, Objective, Steps
from metricfit._types import Array, Matrix

_SMALLEST, _LARGEST = 128, 4096
_LEAST_STEPS = 200  # Rows held in memory are dealt again until they have given this many steps.
_BUFFER = 1 << 16


class MiniBatch(NamedTuple):
    positions: Array
    y: Array
    weight: Array | None


class BatchDealer:
    """Deals each class's rows in turn, and starts a class again when it runs out."""

    def __init__(self, classes: list[Array], weight: Array | None, share: float) -> None:
        self.classes, self.weight, self.masses = classes, weight, (1 - share, share)
        self.counts = np.array([len(rows) for rows in classes])
        self.dealt = [0, 0]

    def deal(self, negatives: int, positives: int) -> MiniBatch:
        """A batch whose weights sum to 1."""
        parts = self._next(0, negatives), self._next(1, positives)
        index, cut = np.concatenate(parts), len(parts[0])
        y = np.zeros(len(index), bool)
        y[cut:] = True
        weight = np.empty(len(index)) if self.weight is None else self.weight[index]
        for part, mass in zip((weight[:cut], weight[cut:]), self.masses):
            if self.weight is None:
                part.fill(mass / len(part))
            else:
                part *= mass / part.sum()
        return MiniBatch(index, y, weight)

    def _next(self, label: int, count: int) -> Array:
        rows = self.classes[label]
        count, first = min(count, len(rows)), self.dealt[label] % len(rows)
        self.dealt[label] += count
        over = first + count - len(rows)
        return rows[first : first + count] if over <= 0 else np.concatenate((rows[first:], rows[:over]))


def smallest_batch(X: Matrix) -> int:
    """A step costs O(d), so a batch of sparse rows should hold at least d values."""
    return max(_SMALLEST, X.shape[1] * X.shape[0] // max(X.size, X.shape[0]))


def batch_counts(seen: int, smallest: int, counts: Array, least: tuple[int, int]) -> tuple[int, int]:
    """The negatives and positives of the batch after `seen` rows.

    Small batches make quick progress at first, and large ones have less bias at the end. A batch
    also grows until it holds `least` rows of each class; past the largest size, rows are repeated.
    """
    positive = float(counts[1]) / float(counts[0] + counts[1])
    size = max(smallest, min(_LARGEST, max(seen / 64, least[0] / (1 - positive), least[1] / positive)))
    return max(least[0], int(size * (1 - positive)) + 1), max(least[1], int(size * positive) + 1)


def one_pass_batches(dealer: BatchDealer, smallest: int, least: tuple[int, int]) -> Iterator[MiniBatch]:
    """Batches in the classes' own proportions."""
    steps = 0
    while steps < _LEAST_STEPS or (dealer.counts > dealer.dealt).any():
        yield dealer.deal(*batch_counts(sum(dealer.dealt), smallest, dealer.counts, least))
        steps += 1


def two_pass_batches(dealer: BatchDealer, smallest: int, least: tuple[int, int]) -> Iterator[MiniBatch]:
    """Batches of negatives, each joined to as many rows from a buffer of the first positives."""
    negatives, positives = dealer.classes
    dealer = BatchDealer([negatives, positives[:_BUFFER]], dealer.weight, dealer.masses[1])
    steps = 0
    while steps < _LEAST_STEPS or dealer.dealt[0] < len(negatives):
        yield dealer.deal(*batch_counts(sum(dealer.dealt), 2 * smallest, np.ones(2), least))
        steps += 1


def descend(
    rows: WhitenedMatrix,
    batches: Iterable[MiniBatch],
    objective: Objective,
    alpha: float,
    radius: float,
    watch: Callback | None = None,
) -> Array:
    """Step from w = 0 on each batch, and return the averaged iterate."""
    path = Steps.at(np.zeros(rows.shape[1]))
    for index, y, weight in batches:
        batch = rows.take(index)
        path.advance(batch.pull(objective(batch @ path.w, y, weight)[1]), alpha, radius)
        if watch is not None and watch(path.average):
            break
    return path.average
