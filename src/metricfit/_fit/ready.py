"""The steps of `fit` from the first pass to what the families learn from."""

from contextlib import suppress
from typing import Any, NamedTuple

from metricfit._data.first_pass import TableSummary
from metricfit._errors import InputError, listed
from metricfit._execution.dataset import Dataset
from metricfit._findings import Finding
from metricfit._fit.codes import code_features, settle_codes
from metricfit._fit.config import Goal, directions
from metricfit._fit.dates import settle_dates
from metricfit._fit.noise import learn_noise
from metricfit._fit.probe import Probe
from metricfit._fit.read import HeldOutSample, prepare, way_back
from metricfit._fit.splits import assign_folds
from metricfit._fit.survey import Timeline, find_timeline
from metricfit._learners.training_set import TrainingSet
from metricfit._runtime import OutOfTime, within


def keep_portable(summary: TableSummary) -> list[Finding]:
    encoding, schema = summary.encoding, summary.schema
    if schema.sparse and any(
        own.rows.sparse is not None and own.rows.sparse.nnz for own in summary.sample.chunks
    ):
        raise InputError(
            "--portable needs named columns, and these sparse ones are too many or too empty for that. "
            "Give a table with the columns that matter."
        )
    if set(schema.features) <= set(schema.texts) - set(encoding.counted):
        raise InputError(
            "--portable leaves out text, and the table has nothing else to learn from: "
            f"{listed(schema.texts)}."
        )
    summary.mute(encoding.muting((*schema.texts, *schema.undecided)))
    worded = [name for name, known in zip(schema.categories, encoding.vocabularies) if any(known)]
    left_out = [*schema.texts, *(name for name in schema.undecided if name in worded)]
    counted = [name for name in left_out if name in encoding.counted]
    lost = [name for name in left_out if name not in counted]
    told = [
        f"The words of {listed(lost)} were not used. Rows must still have them, unless you add --ignore."
    ] * bool(lost)
    told += [f"Only statistics of each value, and no hashes, were used of {listed(counted)}."] * bool(counted)
    return [Finding.info("portable", " ".join(["For --portable:", *told]), left_out)] if told else []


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
