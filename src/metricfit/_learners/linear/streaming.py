"""A linear model that learns from each batch of the first pass."""

from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._data.first_pass import TableSummary
from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._features.basis import Basis
from metricfit._features.design import DENSE_LIMIT, Design, count_keys
from metricfit._learners.family import SimpleCandidate
from metricfit._learners.linear.scorer import LinearScorer
from metricfit._learners.linear.solutions import solver_findings, standardised
from metricfit._learners.training_set import TrainingSet
from metricfit._sampling import Split
from metricfit._solvers.auc import auc_stream
from metricfit._solvers.moments import fold_moments
from metricfit._solvers.top_stream import OnePassStream
from metricfit._types import Array
from metricfit.metrics._measure import Measure

# Rows of each class that the sample must hold before a solver can be steered by it.
_ENOUGH = 200
_POOL_ROWS = 50_000


class _Streamed(SimpleCandidate):
    """A fit that was made during the pass, on every fold but one."""

    refits = False

    def __init__(self, name: str, training: TrainingSet, scorer: LinearScorer) -> None:
        super().__init__(name, training)
        self._scorer = scorer

    def fit(self, split: Split) -> LinearScorer:
        return self._scorer


class StreamingFit:
    """Feeds a stream every row outside one fold, from the moment that the sample first drops a row.

    Each batch is shuffled together with rows drawn from the sample, as many as it takes to even out
    the classes. A file sorted by label therefore never shows the solver one class for long.
    """

    def __init__(self, summary: TableSummary, measure: Measure, solver: str) -> None:
        self._summary, self._measure, self._solver, self._seed = summary, measure, solver, summary.seed
        self._rng = np.random.default_rng(summary.seed)
        self._stream: Any = None
        self._too_wide = False
        self._left_out: int | None = None
        self._pooled_at = np.zeros(2, np.int64)
        self._rows = 0

    def update(self, new: LabelledRows) -> None:
        sample = self._summary.sample
        if self._too_wide or sample.complete or sample.seen.min() < _ENOUGH:
            return
        if (sample.seen > 2 * self._pooled_at).any():
            self._refresh_pool()
        if self._left_out is None:
            return
        if self._stream is None:
            self._begin()
            # It began on the sample, which may have dropped most of this batch already.
            new = new[np.flatnonzero(~sample.admits(new))]
        if self._stream is not None:
            self._rows += int(np.count_nonzero(new.fold != self._left_out))
            self._feed(new, sample.mass / sample.seen)

    def finish(self) -> None:
        """Take a last look at both classes as they are over the whole file."""
        if self._stream is not None:
            self._refresh_pool()
            self._feed(self._pool)

    def candidate(self, training: TrainingSet) -> SimpleCandidate | None:
        """The fit, unless the stream never began, lacks columns that the sample has, or cannot be tested."""
        learned_from, design = frozenset(range(FOLDS)) - {self._left_out}, training.design
        if self._stream is None or training.features.misled or not training.can_test_without(learned_from):
            return None
        if not np.isin(design.keys, self._basis.design.keys).all():
            return None
        fit = self._stream.result()
        scorer = standardised(self._basis, fit, training.reference)
        streamed = _Streamed(f"linear {self._solver}", training, scorer)
        streamed.learned_from, streamed.findings = learned_from, solver_findings(fit)
        streamed.trained_for = training.measure_key
        streamed.beyond_sample = f"The solver saw {self._rows:,} rows as they came"
        return streamed

    def _refresh_pool(self) -> None:
        sample = self._summary.sample
        held, self._pooled_at = sample.weighted_rows(), sample.seen.copy()
        if self._left_out is None:
            # With few groups a fold can be empty, or hold every row.
            counts = held.fold_counts()
            self._left_out = next((k for k in held.folds_to_spare() if counts[k].all()), None)
        self._pool = held.subset(held.fold != self._left_out, _POOL_ROWS)

    def _begin(self) -> None:
        held = self._summary.sample.weighted_rows()
        self._basis = Basis(Design(self._summary.scaling, count_keys(held.rows)[0]))
        self._too_wide = self._basis.width > DENSE_LIMIT
        if self._too_wide:
            return
        if self._solver == "1pmb":
            moments = fold_moments(self._basis.matrix(self._pool.rows), self._pool.y, self._pool.weight)[0]
            self._stream = OnePassStream(self._basis.width, self._measure, seed=self._seed, moments=moments)
        else:
            self._stream = auc_stream(self._basis.width, solver=self._solver, seed=self._seed)
        self._rows += int(np.count_nonzero(held.fold != self._left_out))
        order = self._rng.permutation(len(held))
        for start in range(0, len(order), _POOL_ROWS):
            self._feed(held[order[start : start + _POOL_ROWS]])

    def _feed(self, new: LabelledRows, usual: Array | None = None) -> None:
        """Give the stream some rows. For a batch, `usual` is each class's mean weight in the file."""
        kept, seen = new[np.flatnonzero(new.fold != self._left_out)], self._summary.sample.seen
        # Each class is filled up to its share of the file so far, and to a tenth of the batch at least.
        wanted = np.maximum(seen / seen.sum(), 0.1) * len(kept)
        parts = [_plainly_weighted(kept, usual)]
        for label, lacking in enumerate(np.maximum(wanted - kept.counts(), 0).astype(int)):
            if len(choices := np.flatnonzero(self._pool.y == label)):
                parts.append(_plainly_weighted(self._pool[self._rng.choice(choices, lacking)]))
        mixed = LabelledRows.join(parts)
        for block in mixed[self._rng.permutation(len(mixed))].blocks(self._basis.block_rows()):
            self._stream.update(self._basis.matrix(block.rows), block.y, block.weight)


def _plainly_weighted(rows: LabelledRows, usual: Array | None = None) -> LabelledRows:
    """The rows with weights in units of each class's `usual` one, by default its mean among these rows."""
    usual = rows.masses() / rows.counts().clip(min=1) if usual is None else usual
    return replace(rows, weight=(1 if rows.weight is None else rows.weight) / usual[rows.y.view(np.uint8)])
