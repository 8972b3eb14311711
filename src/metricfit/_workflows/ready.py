"""The steps of `fit` from the first pass to what the families learn from."""

from contextlib import suppress
from typing import Any, NamedTuple

from metricfit._clock import OutOfTime, within
from metricfit._execution.scan import Dataset
from metricfit._families.training_set import TrainingSet
from metricfit._findings import Finding
from metricfit._selection.checks.dates import settle_dates
from metricfit._selection.checks.probe import Probe
from metricfit._selection.codes import code_features, settle_codes
from metricfit._selection.label_noise import learn_noise
from metricfit._selection.splits import assign_folds
from metricfit._selection.timeline import Timeline, find_timeline
from metricfit._summaries.held_out import HeldOutSample
from metricfit._summaries.table import TableSummary
from metricfit._workflows.first_pass import prepare, way_back
from metricfit._workflows.goal import Goal
from metricfit._workflows.monotone import directions
from metricfit._workflows.portable import keep_portable


class Ready(NamedTuple):
    training: TrainingSet
    line: Timeline | None
    delay: float
    own: HeldOutSample | None  # The rows of --validation.
    ordered: dict[str, Any]  # The directions of --monotone.
    findings: list[Finding]


def get_ready(
    summary: TableSummary, dataset: Dataset, goal: Goal, validation: Dataset | None, *, resumable: bool
) -> Ready:
    ordered = directions(summary.encoding, signs := goal.signs(summary.encoding))
    left_out = keep_portable(summary) if goal.families.task.portable else []
    line, delay, on_dates = _settle_time(summary, goal)
    folds = assign_folds(summary.sample.weighted_rows(), summary.sample.complete)
    folds, codes, on_codes = settle_codes(summary, folds, None if validation else line, delay, ordered)
    own = HeldOutSample.read(validation, summary) if validation else None
    again = way_back(dataset, summary) if not resumable and goal.limit.allows_a_pass else None
    training = prepare(summary, folds, goal.measure.for_training, dataset.options, again)
    training.held_out = own.sample.weighted_rows() if own else None
    if codes:
        with within(goal.limit.for_training / 4), suppress(OutOfTime):
            training.codes, offered = code_features(
                codes, summary, training, goal.families.rough_fits().usual
            )
            on_codes += offered
    if goal.noise is not None:
        with within(goal.limit.for_training):
            training.noise = learn_noise(training, goal.noise, goal.families)
    training.monotone = signs
    return Ready(training, line, delay, own, ordered, [*left_out, *on_dates, *on_codes])


def _settle_time(summary: TableSummary, goal: Goal) -> tuple[Timeline | None, float, list[Finding]]:
    """Find what orders the rows, and take from the summary those parts of dates that will not last."""
    rows = summary.sample.weighted_rows()
    if (line := find_timeline(summary.encoding, rows)) is None:
        return None, 0.0, []
    delay = goal.delay.along(line.name, line.dated)
    probe = Probe(rows, goal.families.rough_fits(), summary.seed)
    muted, findings = settle_dates(summary.encoding, probe, line, delay)
    summary.mute(muted)
    return line, delay, findings
