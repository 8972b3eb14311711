"""Acting on the survey: the rows get their groups and times, and those with unripe labels go."""

import math
from dataclasses import dataclass, replace

import numpy as np

from metricfit._data.first_pass import FEWEST_OF_A_CLASS
from metricfit._data.full import FullData
from metricfit._data.moments import FoldMoments
from metricfit._data.sample import LabelledRows, TableSample, folds_of
from metricfit._data.target_encoder import CodeCounts
from metricfit._errors import InputError
from metricfit._findings import Finding
from metricfit._fit.read import Sample
from metricfit._fit.related import Together
from metricfit._fit.survey import Structure
from metricfit._fit.timeline import Timeline
from metricfit._forecast.forecast import spell_time
from metricfit._types import Array

_FEWEST_TO_TELL, _USUAL_ODDS = 50, math.log(1.25)


@dataclass(frozen=True)
class Arrangement:
    """What is done to every row of the table, whether or not the sample holds it."""

    seed: int
    together: Together | None
    timeline: Timeline | None = None  # That of a backtest which the user did not ask for.
    ripe_until: float = math.inf

    def __call__(self, rows: LabelledRows) -> LabelledRows:
        if self.timeline:
            rows = replace(rows, time=self.timeline.times(rows))
        if self.together:
            groups = self.together.groups(rows)
            rows = replace(rows, group=groups, fold=folds_of(groups, self.seed))
        if rows.time is None or self.ripe_until == math.inf:
            return rows
        return rows[np.flatnonzero(rows.time <= self.ripe_until)]


@dataclass
class _Recount:
    """The first pass's sums over every row, made again from arranged rows."""

    moments: FoldMoments | None
    counts: CodeCounts | None

    def update(self, new: LabelledRows) -> None:
        for sums in (self.moments, self.counts):
            if sums:
                sums.update(new)

    def merge(self, other: "_Recount") -> None:
        if self.moments and other.moments:
            self.moments.merge(other.moments)
        if self.counts and other.counts:
            self.counts.merge(other.counts)


def arrange(
    sample: Sample, full: FullData | None, structure: Structure, seed: int
) -> tuple[Sample, FullData | None]:
    """Arrange the sample, and the way to all the rows. That may take another pass."""
    timeline, together, before = structure.timeline, structure.apart, sample.drawn.rows()
    delay = timeline.delay if timeline else 0.0
    if not (together or structure.drifts or delay):
        return sample, full
    ripe_until = math.inf if before.time is None or not delay else _end(before.time) - delay
    if sample.encoding.schema.added and _have_arrived(sample.rows, ripe_until, delay):
        message = "The latest rows have their usual share of positives, so their labels were learned too."
        sample = replace(sample, findings=[*sample.findings, Finding.info("unripe-labels", message)])
        ripe_until = math.inf
    arrangement = Arrangement(seed, together, timeline if structure.drifts else None, ripe_until)
    after = arrangement(before)
    drawn = sample.drawn.holding(after)
    findings = (
        [_unripe(sample.drawn, drawn, timeline, ripe_until)] if timeline and ripe_until < math.inf else []
    )
    arranged = replace(
        sample,
        rows=drawn.weighted_rows(),
        drawn=drawn,
        hashes=replace(sample.hashes, before=math.nextafter(ripe_until, math.inf)),
        findings=[*sample.findings, *findings],
    )
    if together and not together.holds_beyond_sample:
        full = None
    full = full and full.arranged(arrangement)
    same_folds = np.array_equal(after.fold, before.fold)
    if not same_folds or structure.drifts:  # What learned during the first pass has seen the held-out rows.
        arranged = replace(arranged, observers={})
    if drawn.complete:
        return arranged, full
    return _recounted(arranged, full, moments=not same_folds, counts=not same_folds or structure.drifts), full


def _recounted(sample: Sample, full: FullData | None, *, moments: bool, counts: bool) -> Sample:
    """The sample with these sums made anew; or without them, if there is no way back to the rows."""
    stale = _Recount(sample.moments if moments else None, sample.value_counts if counts else None)
    if full is None or not (stale.moments or stale.counts):
        return replace(sample, moments=None if moments else sample.moments, counted_whole=not counts)
    fresh = _Recount(
        stale.moments and FoldMoments(stale.moments.basis, stale.moments.room),
        stale.counts and CodeCounts(stale.counts.wanted, stale.counts.memory),
    )
    full.scan(fresh, sample.encoding)
    if fresh.counts and stale.counts:
        fresh.counts.adopt_names(stale.counts)
    return replace(
        sample, moments=fresh.moments or sample.moments, value_counts=fresh.counts or sample.value_counts
    )


def _have_arrived(rows: LabelledRows, ripe_until: float, delay: float) -> bool:
    """Whether the newer half of the rows within the delay has about as many positives as ripe rows do.

    It is asked only with history columns, where the latest rows may be the only ones with a whole past.
    """
    if rows.time is None or rows.classes is not None or not delay:
        return False
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    sides = rows.time <= ripe_until, rows.time > ripe_until + delay / 2
    if min(np.bincount(rows.y[side], minlength=2).min() for side in sides) < _FEWEST_TO_TELL:
        return False
    ripe, new = (np.average(rows.y[side], weights=weight[side]) for side in sides)
    return bool(abs(math.log(new / (1 - new) * (1 - ripe) / ripe)) < _USUAL_ODDS)


def _end(times: Array) -> float:
    """The last time, unless that is a stray: further from the bulk of the rows than those are apart."""
    first, last = np.quantile(times, [0.001, 0.999])
    return float(times[times <= 2 * last - first].max())


def _unripe(every: TableSample, ripe: TableSample, timeline: Timeline, ripe_until: float) -> Finding:
    """Say which rows were left out for --label-delay. Refuse if too few are left."""
    until = spell_time(ripe_until, timeline.dated)
    if ripe.seen.min() < FEWEST_OF_A_CLASS:
        raise InputError(
            f"With --label-delay, only the labels up to {until} have arrived, and those rows have "
            f"{ripe.seen[1]:,} positives and {ripe.seen[0]:,} negatives. Add rows, or check the delay."
        )
    count = int((every.seen - ripe.seen).sum())
    about = "" if every.complete else "about "
    message = f"Left out {about}{count:,} rows after {until}, whose labels may not have arrived yet."
    return Finding.info("unripe-labels", message, [timeline.name])
