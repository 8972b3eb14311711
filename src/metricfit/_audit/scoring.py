"""The passes of `audit`: every row of the table in order, with a score that its label had no part in."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from metricfit._data.first_pass import Needs, TableSummary
from metricfit._data.sample import LabelledRows
from metricfit._execution.dataset import Dataset, scan, scan_each
from metricfit._execution.scan import Accumulator, Relay
from metricfit._execution.spill import Spool
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._fit.noise import MOST_ROWS, OutOfFold, audit_models
from metricfit._fit.read import Sample
from metricfit._io.schema import Batch, Schema
from metricfit._io.source import ReadStats
from metricfit._types import Array
from metricfit.noise._rates import Given


@dataclass(frozen=True)
class ScoredBatches:
    """Batches that hold scores and no features. `tally` is complete once they have all been read."""

    schema: Schema
    tally: ReadStats
    batches: Iterator[Batch]
    findings: list[Finding] = field(default_factory=list)


class _GivenScores(Relay):
    def update(self, batch: Batch) -> Batch:
        nothing, scores = np.empty((batch.rows, 0)), self._scores(batch)
        return replace(
            batch,
            numbers=nothing,
            dates=nothing,
            categories=[],
            sparse=None,
            hashed=None,
            wide=[],
            scores=scores,
        )

    def _scores(self, batch: Batch) -> Array | None:
        return batch.scores


@dataclass(kw_only=True)
class _OutOfFoldScores(_GivenScores):
    training = True

    encoding: Encoding
    seed: int
    models: OutOfFold | None

    def _scores(self, batch: Batch) -> Array:
        assert self.models is not None
        # A row of zero weight teaches nothing, but it can still be suspected.
        rows = LabelledRows.of(replace(batch, weight=None), self.encoding, self.seed)
        scores = np.full(batch.rows, np.nan)
        scores[batch.taught] = self.models.score(rows)
        return scores

    def blank(self) -> Accumulator:
        return replace(self, tally=ReadStats(), encoding=self.encoding.copy())

    def finish(self) -> None:
        self.models = None


def scored_batches(dataset: Dataset, given: Given, keep: tuple[str, ...], files: ExitStack) -> ScoredBatches:
    """Read the user's scores in one pass; or train on a sample from one pass, and score in a second."""
    options, rereadable = dataset.options, dataset.table.rereadable
    if options.roles.scores is not None:
        own = _GivenScores(replace(dataset.table.infer(options.roles, features=False)[0], kept=keep))
        return ScoredBatches(own.schema, own.tally, scan_each(dataset, own, stage="Reading"))

    summary = TableSummary.start(dataset, Needs(most_rows=MOST_ROWS))
    summary.encoding.schema = summary.schema = replace(summary.schema, kept=keep)
    summary.ids = not rereadable
    copy: Spool[Batch] = Spool(options.memory // 8, files)
    scan(dataset, summary, after_batch=None if rereadable else lambda step: copy.append(step.batch))
    models = audit_models(Sample.of(summary, options.memory), given, options.seed)
    scoring = _OutOfFoldScores(
        summary.schema, encoding=summary.encoding.copy(), seed=options.seed, models=models
    )
    batches = (
        scan_each(dataset, scoring, stage="Scoring") if rereadable else map(scoring.update, copy.drain())
    )
    return ScoredBatches(summary.schema, summary.tally, batches, summary.inferred + models.findings)
