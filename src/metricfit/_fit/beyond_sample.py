"""The rows that the sample dropped: trees learn from them, and they help to set a far threshold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np

from metricfit._data.sample import LabelledRows, TableSample
from metricfit._findings import Finding
from metricfit._fit.config import FitConfig
from metricfit._fit.read import Sample, is_far, short_of_disk
from metricfit._fit.splits import SplitPlan
from metricfit._forecast.held_out import Unsampled
from metricfit._learners.training_set import Disk, TrainingSet
from metricfit._learners.trees.bins import Bins
from metricfit._learners.trees.on_disk import RowsOnDisk
from metricfit._model.predictor import Blend
from metricfit._runtime import thread_count
from metricfit._sampling import Reach
from metricfit._types import Array
from metricfit.metrics._curve import Outcomes
from metricfit.metrics._summary import SidedSummary

# With fewer of the sample's rows beyond it, a threshold's rate is off by 3% or more.
_ENOUGH_BEYOND = 1_000
_ROWS_ABOVE_CUT = 100
_MODELS_ON_DISK = 4  # About so many keep a score for every row.


@dataclass(frozen=True)
class _Dropped:
    """Picks the rows that some split scores, and that the sample does not hold."""

    reaches: list[Reach]
    drawn: TableSample  # Without its rows.

    def __call__(self, rows: LabelledRows) -> LabelledRows:
        scored = np.any([reach.scores(rows.fold, rows.time) for reach in self.reaches], axis=0)
        return rows[np.flatnonzero(scored & ~self.drawn.admits(rows))]


class _DroppedScores:
    """Scores dropped rows, each by its split's blend. Those above `cut` are kept more finely."""

    def __init__(self, dropped: _Dropped, blends: list[Blend], cut: float, memory: int) -> None:
        self._models = [(replace(dropped, reaches=[reach]), b) for reach, b in zip(dropped.reaches, blends)]
        self._cut, self.summary = cut, SidedSummary(memory // 4)

    def update(self, new: LabelledRows) -> None:
        for pick, blend in self._models:
            if len(picked := pick(new)):
                scores = blend.score(picked.rows)
                self.summary.update(Outcomes(picked.y, scores, picked.weight), scores > self._cut)

    def merge(self, other: "_DroppedScores") -> None:
        self.summary.merge(other.summary)


def put_on_disk(
    sample: Sample, training: TrainingSet, plan: SplitPlan, config: FitConfig
) -> tuple[Disk | None, list[Finding]]:
    """Bin every row onto disk, if the sample lacks some, a family wants them, and it can be done."""
    families, full = config.families, training.full
    wanted = any(family.needs(families.task).again for family in families.suiting(training))
    if training.complete or not wanted or full is None or not all(split.reach for split in plan.splits):
        return None, []
    dropped = None if sample.validation else _wanted_rows(sample, training, plan, config)
    row_bytes, (numbers, codes) = training.data.nbytes / len(training.data), training.widths
    binned = row_bytes - 3 * numbers - 2 * codes
    scores = 4 * (_MODELS_ON_DISK + 2 * thread_count())
    held_out = row_bytes * len(plan.tested) / len(training.data) if dropped else 0
    needed, free = training.seen.sum() * (binned + scores + held_out), full.free_space()
    if needed > free:
        return None, [short_of_disk(f"about {needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB is free")]
    bins = Bins.learn(training.data.rows.numbers)
    ask = full.keep(RowsOnDisk(bins, dropped), training.features.encoding)
    return Disk(bins, ask, parts=len(ask(bool)), has_held_out=dropped is not None), []


def score_dropped_rows(
    sample: Sample,
    training: TrainingSet,
    plan: SplitPlan,
    blend_of_split: Callable[[int], Blend],
    scores: Array,
    config: FitConfig,
) -> Unsampled | None:
    """Score the held-out rows that the sample dropped, if the threshold needs them."""
    held = sample.validation or sample
    full = sample.validation.full if sample.validation else training.full
    disk = training.disk if training.disk and training.disk.has_held_out else None
    dropped = _wanted_rows(sample, training, plan, config)
    if full is None or dropped is None or not (disk or is_far(config.rule.as_share(sample.total_weight))):
        return None
    blends = [blend_of_split(at) for at in range(len(plan.splits))]
    cut = np.sort(scores[~held.rows.y[plan.tested]])[-_ROWS_ABOVE_CUT:][0]
    scored = _DroppedScores(dropped, blends, float(cut), training.memory)
    if disk:
        scored, *others = disk.ask(methodcaller("replay_held_out", scored))
        for other in others:
            scored.merge(other)
    else:
        full.scan(scored, training.features.encoding)
    summary, weight = scored.summary, held.drawn.rows().weight
    counts = np.array([summary.rows - summary.positives, summary.positives])
    return Unsampled(summary.curve(), counts, None if weight is None else weight[plan.tested])


def _wanted_rows(
    sample: Sample, training: TrainingSet, plan: SplitPlan, config: FitConfig
) -> _Dropped | None:
    """The held-out rows that the sample lacks, if few of its own will lie beyond the threshold."""
    drawn, rule = (sample.validation or sample).drawn, config.rule.as_share(sample.total_weight)
    reaches = [reach for split in plan.splits if (reach := Reach() if split.apart else split.reach)]
    if drawn.complete or len(reaches) < len(plan.splits):
        return None
    # The dropped rows would be scored without their amounts or units, or come with their verdicts for labels.
    roles = sample.encoding.schema.roles
    if roles.amount is not None or roles.has_budget or not drawn.holds_every_verdict:
        return None
    share = rule.value if rule.kind in ("fpr", "top") else drawn.mass.min() / drawn.mass.sum()
    common = np.count_nonzero(training.scored.y[plan.tested] == drawn.mass.argmax())
    return _Dropped(reaches, drawn.emptied()) if share * common < _ENOUGH_BEYOND else None
