"""1PMB on a stream of any length, in constant memory.

Rows go in blocks whose ends depend only on how many rows came before, so the chunks in which they arrive do
not matter. A bounded sample of each class gives the whitening, and fills in for a class that a block lacks.
On rows sorted by label the method thereby turns into 2PMB.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from metricfit._errors import InputError
from metricfit._objectives.top import RampPrecisionAtK
from metricfit._sampling import ClassSample
from metricfit._solvers.moments import ClassMoments
from metricfit._solvers.nonsmooth import Steps
from metricfit._solvers.scaling import LinearFit, check_finite, class_rows, clip_outliers
from metricfit._solvers.streams import StreamRows, in_format
from metricfit._solvers.top_online import BatchDealer, MiniBatch, batch_counts, smallest_batch
from metricfit._solvers.top_problem import Surrogate, WhitenedMatrix, Whitening, hinge_alpha
from metricfit._types import Array, Matrix
from metricfit.metrics._measure import Measure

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
        sample.trim(slack=2)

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
