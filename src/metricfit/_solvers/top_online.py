"""The online solvers for the top of the list: mini-batches, STAMP, FTRL, and 1PMB on a stream.

The one-pass and two-pass mini-batch methods are those of Kar, Narasimhan and Jain (2014). Batches are
dealt class by class, so that none lacks a class, and are weighted back to the true class ratio.

A stream takes constant memory. Its rows go in blocks whose ends depend only on how many rows came
before, so the chunks in which they arrive do not matter. A bounded sample of each class gives the whitening,
and fills in for a class that a block lacks. On rows sorted by label the method thereby turns into 2PMB.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from metricfit._errors import InputError
from metricfit._objectives.top import RampPrecisionAtK, RankedObjective
from metricfit._sampling import ClassSample
from metricfit._solvers.moments import ClassMoments
from metricfit._solvers.nonsmooth import FIRST_MOVE, Steps, minimise_subgradient
from metricfit._solvers.scaling import LinearFit, check_finite, class_rows, clip_outliers
from metricfit._solvers.streams import StreamRows, in_format
from metricfit._solvers.top_problem import Surrogate, TopProblem, WhitenedMatrix, Whitening, hinge_alpha
from metricfit._types import Array, Matrix
from metricfit.metrics._curve import f_beta
from metricfit.metrics._measure import Measure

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


_FIRST_BLOCK, _LARGEST_BLOCK, _BLOCK_CELLS = 4096, 32768, 1 << 21
_LEAST_STREAM_STEPS = 48
_SAMPLE_ROWS = 4096  # Of each class. Up to twice as many are held between evictions.
_SUSPECT = 5.0  # A gradient this many times the usual length is checked for wild cells.


class OnePassStream:
    """The one-pass mini-batch solver. Give it rows with `update`, and ask for `result` at any time.

    `moments`, if they are known, fix the whitening and the class ratio from the first row on. The
    classes may then arrive in any proportion, and weights matter only within a class.
    """

    def __init__(
        self,
        d: int,
        measure: Measure,
        *,
        alpha: float | str = "auto",
        seed: int = 0,
        moments: ClassMoments | None = None,
        surrogate: str = "auto",
    ) -> None:
        self.d, self.measure, self.alpha, self.seed = d, measure, alpha, seed
        self.surrogate = surrogate
        self.ramp: RampPrecisionAtK | None = None
        self.sparse: bool | None = None
        self.waiting: tuple[StreamRows, ...] = ()
        self.samples: list[ClassSample[StreamRows]] = [ClassSample(_SAMPLE_ROWS), ClassSample(_SAMPLE_ROWS)]
        # By class: the rows and the weight in finished blocks, and the rows at the last whitening and ramp.
        self.counts, self.masses, self.whitened_at, self.ramp_at = np.zeros((4, 2))
        self.known = None if moments is None else np.array([moments.rows, moments.weight])
        self.whitening = None if moments is None else Whitening.of_moments(moments)
        self.path = Steps.at(np.zeros(d + Surrogate(measure, 0.5).objective.needs_intercept))
        self.trained = 0

    def update(self, X: Matrix, y: Array, weight: Array | None = None) -> None:
        """Learn from more rows. A NaN or an infinity raises `InputError`, and changes nothing."""
        draft = self._draft()
        if draft.sparse is None:  # The first chunk decides.
            draft.sparse = not isinstance(X, np.ndarray)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                draft._take(StreamRows(in_format(X, sparse=draft.sparse), np.asarray(y, bool), weight))
        except InputError:
            check_finite(X)  # Names the row of X, and not that of a block.
            raise
        vars(self).update(vars(draft))

    def flushed(self) -> "OnePassStream":
        """A copy that has also learned from the rows still waiting for their block to fill."""
        if not self.waiting:
            return self
        draft = self._draft()
        draft._learn(StreamRows.join(self.waiting))
        draft.waiting = ()
        return draft

    def result(self) -> LinearFit:
        """The averaged weights. They are zero until both classes have been seen."""
        done = self.flushed()
        if done.whitening is None or not done.counts.all():
            alpha = 0.0 if isinstance(self.alpha, str) else self.alpha
            return LinearFit(np.zeros(self.d), 0.0, "1pmb", alpha)
        sample, surrogate = done.sample(), done._surrogate()
        rows = surrogate.rows(sample[0], done.whitening)
        fit = rows.fit(done.path.average, "1pmb", done._alpha(done.whitening))
        return replace(fit, warnings=surrogate.check_collapse(fit, *sample))

    def sample(self) -> tuple[Matrix, Array, Array]:
        """A bounded sample of the rows so far, without wild cells, weighted to stand for them all."""
        return self.flushed()._sampled()

    def _sampled(self) -> tuple[Matrix, Array, Array]:
        if not (parts := [part for sample in self.samples for part in sample.chunks]):
            return np.empty((0, self.d)), np.empty(0, bool), np.empty(0)
        sample = StreamRows.join(parts)
        X, y = sample.X, sample.y
        scale = self._totals()[1] / np.maximum(np.bincount(y, sample.mass, 2), 1e-300)
        return clip_outliers(X), y, sample.mass * np.where(y, scale[1], scale[0])

    def _draft(self) -> "OnePassStream":
        """A copy that can learn without changing this stream."""
        draft = copy(self)
        draft.path, draft.samples = self.path.copy(), [sample.copy() for sample in self.samples]
        return draft

    def _take(self, chunk: StreamRows) -> None:
        if chunk.weight is not None and not chunk.weight.all():
            check_finite(chunk.X)
            chunk = chunk[chunk.weight > 0]
        start = 0
        while start < len(chunk.y):
            largest = _LARGEST_BLOCK if self.sparse else min(_LARGEST_BLOCK, _BLOCK_CELLS // max(self.d, 1))
            size = max(_FIRST_BLOCK, min(int(self.counts.sum()), largest))
            room = max(1, size - sum(len(part.y) for part in self.waiting))
            part, start = chunk[start : start + room], start + room
            if len(part.y) < room:
                self._wait(part)
            else:
                self._learn(StreamRows.join([*self.waiting, part]) if self.waiting else part)
                self.waiting = ()

    def _wait(self, part: StreamRows) -> None:
        """Keep a copy. Only parts of like size are joined, so single rows do not cost a whole block each."""
        check_finite(part.X)
        parts = [*self.waiting, StreamRows.join([part])]
        while len(parts) > 1 and len(parts[-2].y) <= 2 * len(parts[-1].y):
            parts[-2:] = [StreamRows.join(parts[-2:])]
        self.waiting = tuple(parts)

    def _learn(self, block: StreamRows) -> None:
        rng = np.random.default_rng([self.seed, int(self.counts.sum())])
        classes = class_rows(block.y)
        counts = np.array([len(rows) for rows in classes])
        self.counts = self.counts + counts
        self.masses = self.masses + np.bincount(block.y, block.weight, 2)
        for label, rows in enumerate(classes):
            self._offer(block, rows, label, rng)
        if not self.counts.all():
            check_finite(block.X)
            return
        if self.known is None:
            self._renew_whitening(block)
        self._renew_ramp()
        surrogate = self._surrogate()
        wanted = np.maximum(surrogate.least_rows, self.counts * counts.sum() / self.counts.sum() / 2)
        for label in np.flatnonzero((counts < wanted) & (counts < self.counts)).tolist():
            end, block = len(block.y), StreamRows.join([block, *self.samples[label].chunks])
            classes[label] = np.append(classes[label], rng.permutation(np.arange(end, len(block.y))))
        self._train(block, BatchDealer(classes, block.weight, surrogate.share), counts, surrogate)

    def _offer(self, block: StreamRows, rows: Array, label: int, rng: np.random.Generator) -> None:
        """Offer one class's rows to its sample. Only the few that it would keep are given a priority."""
        sample = self.samples[label]
        if count := rng.binomial(len(rows), cutoff := sample.cutoff[label]):
            drawn = block[rng.choice(rows, count, replace=False)]
            sample.offer(replace(drawn, priority=cutoff * rng.random(count)))
        if sample.overfull(slack=2):
            sample.trim()

    def _renew_whitening(self, block: StreamRows) -> None:
        """Whiten anew when a class has grown eightfold (twofold while small), or a column starts to vary."""
        if self.whitening is not None and not self.sparse and not self.whitening.inverse.all():
            constant = block.X[:: 1 + len(block.y) // 64, self.whitening.inverse == 0]
            if ((constant != constant[0]).sum(axis=0) > 8).any():
                self._whiten()
                # The past knew nothing of that column: count it as a few steps, and look again soon.
                self.path.sums[::2] *= min(1, 8 / max(self.path.sums[0], 1))
                self.trained, self.whitened_at = 0, self.counts / 6
        if (self.counts >= self.whitened_at * np.where(self.whitened_at < 256, 2, 8)).any():
            self._whiten()

    def _renew_ramp(self) -> None:
        """Suit the ramp to the sample anew when a class has doubled."""
        surrogate = self._surrogate()
        if surrogate.wants_ramp and (self.counts >= 2 * self.ramp_at).any():
            assert self.whitening is not None
            self.ramp, self.ramp_at = surrogate.suited_to(*self._sampled(), self.whitening).ramp, self.counts

    def _whiten(self) -> None:
        most = max(1024, 8 * self.d)
        parts = [part[:: 1 + len(sample) // most] for sample in self.samples for part in sample.chunks]
        rows, old = StreamRows.join(parts), self.whitening
        self.whitening = Whitening.of_rows(clip_outliers(rows.X), rows.y, rows.weight)
        self.whitened_at = self.counts
        if self.sparse and self.whitening.inverse.any():
            # Most columns of wide rows are missing from the sample. They get the usual scale.
            unseen = np.bincount(rows.X.indices, minlength=self.d) == 0
            self.whitening.inverse[unseen] = np.median(self.whitening.inverse[self.whitening.inverse > 0])
        if old is not None:
            before, after = (self._surrogate().rows(rows.X, whitening) for whitening in (old, self.whitening))
            for w in (self.path.w, self.path.average):
                w[:] = after.weights(before.fit(w, "1pmb", 0.0))

    def _train(self, block: StreamRows, dealer: BatchDealer, fresh: Array, surrogate: Surrogate) -> None:
        """Deal batches until the first `fresh` rows of each class have been used."""
        assert self.whitening is not None
        rows, alpha = surrogate.rows(block.X, self.whitening), self._alpha(self.whitening)
        smallest, least, radius = smallest_batch(block.X), surrogate.least_rows, surrogate.radius(alpha)
        negatives, positives = fresh.tolist()
        steps = int(self.path.sums[0])
        while dealer.dealt[0] < negatives or dealer.dealt[1] < positives or steps < _LEAST_STREAM_STEPS:
            batch = dealer.deal(*batch_counts(self.trained, smallest, dealer.counts, least))
            self.path.advance(self._gradient(rows, batch, surrogate), alpha, radius)
            self.trained += len(batch.y)
            steps += 1

    def _gradient(self, rows: WhitenedMatrix, batch: MiniBatch, surrogate: Surrogate) -> Array:
        """The batch's gradient. An unusually long one is taken again without wild cells, and capped."""

        def gradient_of(rows: WhitenedMatrix) -> Array:
            scores = rows @ self.path.w
            # A NaN or an infinity in a row spoils its score, so the rows need no second read.
            if not np.isfinite(scores.sum()):
                raise InputError("X holds values so large that scores overflow. Rescale or remove them.")
            return surrogate.objective(scores, batch.y, batch.weight)[1] @ rows

        steps, _, squares = self.path.sums
        limit = _SUSPECT**2 * squares / max(steps, 1)
        gradient = gradient_of(rows.take(batch.positions))
        if gradient @ gradient <= limit:
            return gradient
        gradient = gradient_of(surrogate.rows(clip_outliers(rows.X[batch.positions]), rows.whitening))
        return gradient * np.sqrt(limit / max(limit, gradient @ gradient)) if limit else gradient

    def _totals(self) -> Array:
        return np.array([self.counts, self.masses]) if self.known is None else self.known

    def _surrogate(self) -> Surrogate:
        masses, measure = self._totals()[1], self.measure
        if isinstance(measure.value, int):
            measure = measure.as_share(max(masses.sum(), measure.value))
        ramp = self.ramp and replace(self.ramp, k=float(measure.value or 0))
        return Surrogate(measure, float(masses[1] / masses.sum()), self.surrogate, ramp)

    def _alpha(self, whitening: Whitening) -> float:
        return hinge_alpha(self.alpha, whitening, self._totals()[0])
