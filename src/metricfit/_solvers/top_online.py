"""The online solvers for the top of the list: mini-batches, STAMP and FTRL.

The one-pass and two-pass mini-batch methods are those of Kar, Narasimhan and Jain (2014). Batches are
dealt class by class, so that none lacks a class, and are weighted back to the true class ratio.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from metricfit._objectives.top import RampPrecisionAtK, RankedObjective
from metricfit._solvers.nonsmooth import FIRST_MOVE, Steps, minimise_subgradient
from metricfit._solvers.top_problem import TopProblem, WhitenedMatrix
from metricfit._types import Array, Matrix
from metricfit.metrics._tie_groups import f_beta

Ridges = dict[int, float]  # The ridge of each update, by the number of rows that it comes after.

_SMALLEST, _LARGEST = 128, 4096
_LEAST_STEPS = 200  # Rows held in memory are dealt again until they have given this many steps.
_BUFFER = 1 << 16
_FIRST_STAGE = 4  # STAMP's, in batches.
_MOST_UPDATES = 24  # Of FTRL.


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
        weight = np.ones(len(index)) if self.weight is None else self.weight[index]
        for part, mass in zip((weight[:cut], weight[cut:]), self.masses):
            part *= mass / part.sum()
        return MiniBatch(index, y, weight)

    def _next(self, label: int, count: int) -> Array:
        rows = self.classes[label]
        count, first = min(count, len(rows)), self.dealt[label] % len(rows)
        self.dealt[label] += count
        over = first + count - len(rows)
        return rows[first : first + count] if over <= 0 else np.concatenate((rows[first:], rows[:over]))


def smallest_batch(X: Matrix) -> int:
    """The fewest rows for a batch. A step costs O(d), so sparse rows should hold at least d values."""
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
    objective: RankedObjective,
    alpha: float,
    radius: float,
) -> Array:
    """From w = 0, take a projected subgradient step on each batch, and return the averaged iterate."""
    path = Steps.at(np.zeros(rows.shape[1]))
    for index, y, weight in batches:
        batch = rows.take(index)
        path.advance(objective(batch @ path.w, y, weight)[1] @ batch, alpha, radius)
    return path.average


def class_costs(beta: float, level: float) -> tuple[float, float]:
    """The costs of a false alarm and of a miss, at which the best classifier improves on `level`."""
    return level, 1 + beta**2 - level


def stamp(
    rows: WhitenedMatrix, batches: Iterator[MiniBatch], beta: float, share: float, alpha: float
) -> Array:
    """Weights whose sign classifies for F-beta, by STAMP (Narasimhan, Kar and Jain 2015).

        F_β ≥ v   ⇔   (1 + β² − v) · TP − v · FP ≥ v · β² · P

    So it alternates stochastic descent on a loss with those class weights, and measuring the level v on
    rows not yet trained on. Each stage is twice as long as the last. `rows` has an intercept, and `share`
    of their weight is positive.
    """
    path = Steps.at(np.zeros(rows.shape[1]))
    # At level 0 false alarms are free and the best classifier flags every row, so begin from there.
    level = float(f_beta(np.array(share), np.array(1 - share), np.array(share), beta))
    length = _FIRST_STAGE
    while stage := list(islice(batches, length)):
        if length > _FIRST_STAGE:
            level = max(level / 2, _level(rows, stage[: 4 * _FIRST_STAGE], path.average, beta))
        false_alarm, miss = class_costs(beta, level)
        for index, y, weight in stage:
            batch = rows.take(index)
            cost = np.where(y, miss, false_alarm) * weight / (miss * share + false_alarm * (1 - share))
            # The logistic loss. Its slope is the probability less the label.
            path.advance((cost * (0.5 + 0.5 * np.tanh(batch @ path.w / 2) - y)) @ batch, alpha, np.inf)
        length *= 2
    return path.average


def _level(rows: WhitenedMatrix, batches: list[MiniBatch], w: Array, beta: float) -> float:
    index, y, weight = map(np.concatenate, zip(*batches))
    flagged = weight * (rows.take(index) @ w > 0)
    return float(f_beta(flagged @ y, flagged @ ~y, weight @ y, beta))


def leaders(
    problem: TopProblem, objective: RankedObjective, order: Array, ridges: Ridges, radius: float, steps: int
) -> Iterator[Array]:
    """Follow the regularised leader, for losses that do not decompose (Kar, Narasimhan and Jain 2014).

        w ← argmin over ‖w‖ ≤ radius of  ℓ_t(w) + (μ / 2) · ‖w‖²

    for each t in `ridges`, where ℓ_t is t times the objective on the first t rows of `order`, and μ is t
    times its ridge. Every update reads the whole history, so all rows are kept.
    """
    # Ever shorter steps would keep a ramp in the local minimum that the first rows gave it.
    least_move = FIRST_MOVE if isinstance(objective, RampPrecisionAtK) else 0.0
    w, move = np.zeros(problem.rows.shape[1]), FIRST_MOVE
    y, weight = problem.y[order], None if problem.weight is None else problem.weight[order]
    for t, ridge in ridges.items():
        rows = problem.rows.take(order[:t])
        loss = partial(objective, y=y[:t], weight=None if weight is None else weight[:t])
        previous, start = w, w if w.any() else None
        w = minimise_subgradient(
            rows, loss, alpha=ridge, radius=radius, steps=steps, start=start, first_move=move
        )
        move = max(move / 2, float(np.linalg.norm(w - previous)) / 2, least_move)
        yield w


def averaged_leader(problem: TopProblem, order: Array, alpha: float) -> Array:
    """Online-to-batch: the mean of the leaders. μ grows as √t, to a ridge of `alpha` on all the rows."""
    n, surrogate = len(order), problem.surrogate
    ends = np.linspace(0, n, 1 + min(_MOST_UPDATES, int(np.sqrt(n)))).astype(int)[1:]
    ridges = {t: alpha * np.sqrt(n / t) for t in ends}
    path = leaders(problem, surrogate.objective, order, ridges, surrogate.radius(alpha), steps=20)
    return np.mean(list(path), axis=0)
