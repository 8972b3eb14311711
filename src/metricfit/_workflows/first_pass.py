"""The first pass over the rows, and the training set that `fit` and `audit` make of it."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset, scan
from metricfit._families.family import Effort
from metricfit._families.training_set import TrainingSet
from metricfit._features.scaling import Scaling
from metricfit._findings import Finding
from metricfit._selection.splits import Folds
from metricfit._selection.tail import is_far
from metricfit._summaries.passes import PipeCopy, Rescan
from metricfit._summaries.table import TableSummary
from metricfit._workflows.goal import Goal
from metricfit.metrics._measure import Measure


def summarise(
    dataset: Dataset, goal: Goal, state: Path | None, files: ExitStack
) -> tuple[TableSummary, list[Finding]]:
    """Make the first pass over the data, or over what a state folder has not counted yet."""
    if state is not None:
        from metricfit._summaries.ledger import Ledger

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
