"""The passes of `audit`: every row of the table in order, with a score that its label had no part in."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from metricfit._execution.scan import Dataset, Summary, scan, scan_each
from metricfit._execution.spill import Spool
from metricfit._families.family import Effort, Task
from metricfit._families.registry import Families
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._io.batch import Batch
from metricfit._io.schema import Schema
from metricfit._io.tally import Tally
from metricfit._model.scorers import Blend
from metricfit._selection.criterion import LogLossCriterion
from metricfit._selection.search import ModelSearch
from metricfit._selection.splits import hashed_folds, plan_out_of_fold
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.table import Needs, TableSummary
from metricfit._threads import in_order
from metricfit._types import Array
from metricfit._workflows.first_pass import prepare
from metricfit.metrics._measure import AUC

# The fold models gain little from more rows than these.
_TRAINING_ROWS = 500_000


@dataclass(frozen=True)
class ScoredBatches:
    """Batches that hold scores and no features. `tally` is complete once they have all been read."""

    schema: Schema
    tally: Tally
    batches: Iterator[Batch]
    findings: list[Finding] = field(default_factory=list)


@dataclass
class _GivenScores(Summary):
    schema: Schema
    tally: Tally = field(default_factory=Tally)

    def update(self, batch: Batch) -> Batch:
        nothing, scores = np.empty((batch.rows, 0)), self._scores(batch)
        return replace(
            batch, numbers=nothing, dates=nothing, categories=[], sparse=None, hashed=None, scores=scores
        )

    def _scores(self, batch: Batch) -> Array | None:
        return batch.scores

    def blank(self) -> Summary:
        return replace(self, tally=Tally())

    def merge(self, other: "_GivenScores") -> None:
        self.tally.merge(other.tally)


@dataclass(kw_only=True)
class _OutOfFoldScores(_GivenScores):
    training = True

    encoding: Encoding
    seed: int
    models: dict[frozenset[int], Blend]  # By the folds that each was trained without.

    def _scores(self, batch: Batch) -> Array:
        assert batch.y is not None
        # A row of zero weight teaches nothing, but it can still be suspected.
        rows = LabelledRows.of(replace(batch, weight=None), self.encoding, self.seed)
        scores, labelled = np.full(batch.rows, np.nan), np.flatnonzero(batch.y >= 0)

        def fill(left_out: frozenset[int]) -> None:
            if len(own := np.flatnonzero(np.isin(rows.fold, list(left_out)))):
                scores[labelled[own]] = self.models[left_out].score(rows.rows[own])

        list(in_order(fill, self.models))
        return scores

    def blank(self) -> Summary:
        return replace(self, tally=Tally(), encoding=self.encoding.copy())

    def finish(self) -> None:
        self.models = {}


def scored_batches(dataset: Dataset, files: ExitStack) -> ScoredBatches:
    """Read the user's scores in one pass; or train on a sample from one pass, and score in a second."""
    options, rereadable = dataset.options, dataset.table.rereadable
    if options.roles.scores is not None:
        given = _GivenScores(dataset.table.infer(options.roles, features=False)[0])
        return ScoredBatches(given.schema, given.tally, scan_each(dataset, given, stage="Reading"))

    summary = TableSummary.start(dataset, Needs(most_rows=_TRAINING_ROWS))
    summary.ids = not rereadable
    copy: Spool[Batch] = Spool(options.memory // 8, files)
    scan(dataset, summary, after_batch=None if rereadable else lambda step: copy.append(step.batch))
    summary.labels()
    training = prepare(summary, hashed_folds(summary.sample.weighted_rows()), AUC, options)
    validation = plan_out_of_fold(training.data)
    candidates = Families.of("auto", Task(AUC, effort=Effort.ROUGH)).propose(training)
    search = ModelSearch(training, candidates, validation, LogLossCriterion)
    choice = search.choose()
    models = {split.left_out: search.of_split(choice, at) for at, split in enumerate(validation.splits)}
    scoring = _OutOfFoldScores(
        summary.schema, encoding=summary.encoding.copy(), seed=options.seed, models=models
    )
    batches = (
        scan_each(dataset, scoring, stage="Scoring") if rereadable else map(scoring.update, copy.drain())
    )
    return ScoredBatches(summary.schema, summary.tally, batches, summary.inferred + candidates.findings)
