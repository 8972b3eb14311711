"""The first pass over the rows, and the training set that `fit` and `audit` make of it."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from metricfit._data.first_pass import TableSummary
from metricfit._data.full import PipeCopy, Rescan
from metricfit._data.sample import LabelledRows, TableSample
from metricfit._errors import InputError
from metricfit._execution.dataset import DataOptions, Dataset, scan
from metricfit._execution.scan import Accumulator
from metricfit._features.design import Scaling
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._fit.config import Goal
from metricfit._fit.splits import Folds
from metricfit._fit.tail import is_far
from metricfit._io.schema import Batch
from metricfit._io.source import ReadStats
from metricfit._learners.family import Effort
from metricfit._learners.training_set import TrainingSet
from metricfit._sampling import mixed
from metricfit._scoring.scoring_pass import UnseenCounts
from metricfit.metrics._measure import Measure


def summarise(
    dataset: Dataset, goal: Goal, state: Path | None, files: ExitStack
) -> tuple[TableSummary, list[Finding]]:
    """Make the first pass over the data, or over what a state folder has not counted yet."""
    if state is not None:
        from metricfit._fit.state import Ledger

        # A later run may ask for more effort, and cannot go back to these rows.
        needs = replace(goal.families, task=replace(goal.families.task, effort=Effort.NORMAL)).needs()
        ledger = Ledger(state, dataset, needs, goal.settings())
        goal.signs(ledger.summary.encoding)
        repeats = ledger.catch_up()
        return ledger.summary, ledger.summary.findings() + repeats
    needs = goal.families.needs()
    summary = TableSummary.start(dataset, needs)
    goal.signs(summary.encoding)  # A wrong name should not wait for the whole pass.
    if not dataset.table.rereadable and (needs.again or is_far(goal.rule)):
        summary.replay = PipeCopy(summary.encoding, files)
    # A learner that runs during the pass has seen the rows of every window, and so cannot be backtested.
    summary.observers = {} if dataset.options.roles.time else goal.families.observers(summary)
    scan(dataset, summary)
    return summary, summary.findings()


def prepare(
    summary: TableSummary,
    folds: Folds,
    measure: Measure,
    options: DataOptions,
    again: Rescan | PipeCopy | None = None,
) -> TrainingSet:
    """What the families train on. `again` goes over all the rows another time."""
    numbers = folds.rows.rows.numbers
    scaling = Scaling.learn(numbers)
    misled = summary.encoding.number_names(summary.scaling.misled(scaling, numbers, summary.extremes))
    training = TrainingSet(
        folds.rows,
        summary.sample.seen,
        folds.testable,
        scaling,
        scaling if misled else summary.scaling,
        measure.as_share(summary.sample.mass.sum()),
        measure.key,
        options.memory,
        options.seed,
        misled,
    )
    if folds.by_hash:
        training = replace(
            training, moments=summary.moments, observers=summary.observers, rescan=again, by_hash=True
        )
    return training


def way_back(dataset: Dataset, summary: TableSummary) -> Rescan | PipeCopy | None:
    """Not for a state folder: that also counts files that were not given this time."""
    if dataset.table.rereadable:
        return Rescan(dataset, summary.encoding)
    return summary.replay if summary.replay and summary.replay.whole else None


@dataclass
class HeldOutSample(Accumulator):
    ids = False

    encoding: Encoding
    sample: TableSample
    seed: int
    tally: ReadStats = field(default_factory=ReadStats)

    def __post_init__(self) -> None:
        self.schema = self.encoding.schema

    @classmethod
    def read(cls, dataset: Dataset, training: TableSummary) -> "HeldOutSample":
        """It may take half as much memory as the training sample."""
        sample = TableSample(training.sample.capacity // 2, training.sample.budget / 2)
        held = cls(training.encoding, sample, training.seed)
        scan(dataset, held, stage="Reading --validation")
        if not sample.seen.all():
            raise InputError(
                f"{dataset.table.name}: --validation needs rows of both classes, and this has "
                f"{sample.seen[1]:,} positive and {sample.seen[0]:,} negative."
            )
        return held

    def update(self, batch: Batch) -> None:
        # A file may lack a role's column, and its rows must still join those of a file that has it.
        roles = self.schema.roles
        if roles.weight and batch.weight is None:
            batch.weight = np.ones(batch.rows)
        if roles.group and batch.group is None:
            batch.group = mixed(batch.positions, self.seed)
        if roles.checked and batch.checked is None:
            batch.checked = np.full(batch.rows, -1, np.int8)
        if roles.checked_chance and batch.chance is None:
            batch.chance = np.ones(batch.rows)
        self.sample.update(LabelledRows.of(batch, self.encoding, self.seed, learn=False))
        if self.sample.overfull():
            self.finish()

    def blank(self) -> "HeldOutSample":
        return replace(self, sample=TableSample(self.sample.capacity, self.sample.budget), tally=ReadStats())

    def merge(self, other: "HeldOutSample") -> None:
        self.sample.merge(other.sample)
        self.tally.merge(other.tally)
        self.finish()

    def finish(self) -> None:
        if self.sample.overfull(slack=1):
            self.sample.trim()

    def findings(self, dataset: Dataset) -> list[Finding]:
        unseen = UnseenCounts(self.encoding)
        unseen.update(self.sample.rows().rows)
        found = dataset.table.findings() + self.tally.findings(self.schema) + unseen.findings()
        if not self.sample.complete:
            message = f"{len(self.sample):,} of the {self.sample.seen.sum():,} rows were kept (see --memory)."
            found.append(Finding.info("sampled", message))
        return [replace(finding, message=f"In --validation: {finding.message}") for finding in found]
