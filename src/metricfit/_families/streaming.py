"""Running a row-by-row solver during the pass, so that it learns from rows the sample cannot keep."""

from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._features.basis import Basis
from metricfit._features.design import DENSE_LIMIT, Design, count_keys
from metricfit._solvers.auc.fit import auc_stream
from metricfit._solvers.linalg.moments import ClassMoments
from metricfit._solvers.result import LinearFit
from metricfit._solvers.top.stream import OnePassStream
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.table import TableSummary
from metricfit._types import Array
from metricfit.metrics._spec import Measure

STREAMING_SOLVERS = ("opauc", "opauc-sketch", "1pmb")
# Rows of each class that the sample must hold before a solver can be steered by it.
_ENOUGH = 200
_POOL_ROWS = 50_000


class StreamingFit:
    """Feeds a stream every row outside fold 0, from the moment that the sample first drops a row.

    Each batch is shuffled together with rows drawn from the sample, as many as it takes to even out
    the classes. A file sorted by label therefore never shows the solver one class for long.
    """

    def __init__(self, summary: TableSummary, measure: Measure, solver: str, seed: int) -> None:
        self._summary, self._measure, self._solver, self._seed = summary, measure, solver, seed
        self._rng = np.random.default_rng(seed)
        self._stream: Any = None
        self._too_wide = False
        self._pooled_at = np.zeros(2, np.int64)
        self.rows = 0

    def __call__(self, new: LabelledRows) -> None:
        sample = self._summary.sample
        if self._too_wide or sample.complete or sample.seen.min() < _ENOUGH:
            return
        if (sample.seen > 2 * self._pooled_at).any():
            self._refresh_pool()
        if self._stream is None:
            self._begin()
            # It began on the sample, which may have dropped most of this batch already.
            new = new[np.flatnonzero(new.priority >= sample.cutoff[new.y.view(np.uint8)])]
        if self._stream is not None:
            self.rows += int(np.count_nonzero(new.fold))
            self._feed(new, sample.mass / sample.seen)

    def finish(self, design: Design) -> tuple[Basis, LinearFit] | None:
        """The fit, unless the stream never began or lacks columns that `design`, the sample's, has."""
        if self._stream is None or design.scaling is not self._summary.scaling:
            return None
        if not np.isin(design.keys, self._basis.design.keys).all():
            return None
        # A last look at both classes as they are over the whole file.
        self._refresh_pool()
        self._feed(self._pool)
        return self._basis, self._stream.result()

    def _refresh_pool(self) -> None:
        sample = self._summary.sample
        held = sample.rows()
        self._pool = held.subset(held.fold > 0, _POOL_ROWS)
        self._pooled_at = sample.seen.copy()

    def _begin(self) -> None:
        held = self._summary.sample.rows()
        self._basis = Basis(Design(self._summary.scaling, count_keys(held.rows)[0]))
        self._too_wide = self._basis.width > DENSE_LIMIT
        if self._too_wide:
            return
        if self._solver == "1pmb":
            moments, pool = ClassMoments(self._basis.width), self._pool
            moments.update(self._basis.matrix(pool.rows), pool.y, pool.weight)
            self._stream = OnePassStream(self._basis.width, self._measure, seed=self._seed, moments=moments)
        else:
            self._stream = auc_stream(self._basis.width, solver=self._solver, seed=self._seed)
        self.rows += int(np.count_nonzero(held.fold))
        order = self._rng.permutation(len(held))
        for start in range(0, len(order), _POOL_ROWS):
            self._feed(held[order[start : start + _POOL_ROWS]])

    def _feed(self, new: LabelledRows, usual: Array | None = None) -> None:
        """`usual` is each class's mean weight in the file, if `new` is a batch and not a fair draw."""
        own, seen = new[np.flatnonzero(new.fold > 0)], self._summary.sample.seen
        # Each class is filled up to its share of the file so far, and to a tenth of the batch at least.
        wanted = np.maximum(seen / seen.sum(), 0.1) * len(own)
        parts = [_plainly_weighted(own, usual)]
        for label, lacking in enumerate(np.maximum(wanted - own.counts(), 0).astype(int)):
            if len(choices := np.flatnonzero(self._pool.y == label)):
                parts.append(_plainly_weighted(self._pool[self._rng.choice(choices, lacking)]))
        mixed = LabelledRows.join(parts)
        for block in mixed[self._rng.permutation(len(mixed))].blocks(self._basis.block_rows()):
            self._stream.update(self._basis.matrix(block.rows), block.y, block.weight)


def _plainly_weighted(rows: LabelledRows, usual: Array | None = None) -> LabelledRows:
    """The rows with weights in units of each class's `usual` one, by default its mean among these rows."""
    weighted = rows.reweighted(rows.counts().astype(float) if usual is None else rows.masses() / usual)
    return weighted if weighted.weight is not None else replace(weighted, weight=np.ones(len(rows)))
