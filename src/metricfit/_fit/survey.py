"""The survey: how the rows are related, and whether time matters. That decides how they are held out.

It returns only facts, and `arrange` acts on them. A new check of the table itself belongs here; one of the
trained model belongs in `checks.py`.
"""

from dataclasses import dataclass, replace

from metricfit._data.sample import LabelledRows
from metricfit._fit.codes import examine_codes
from metricfit._fit.config import FitConfig
from metricfit._fit.drift import later_rows_differ
from metricfit._fit.probe import Probe
from metricfit._fit.read import Sample
from metricfit._fit.related import NEARLY_IDENTICAL, Together, find_related
from metricfit._fit.timeline import Timeline, find_timeline, windows


@dataclass(frozen=True)
class Structure:
    """What the survey found."""

    timeline: Timeline | None = None
    together: Together | None = None
    drifts: bool = False  # Whether later rows behave otherwise, although the user named no --time.
    asked: bool = False  # Whether the user did. Related rows then only widen the intervals.
    untested: bool = False  # Whether they do behave otherwise, but some of many classes allows no backtest.

    @property
    def apart(self) -> Together | None:
        """The groups that no split may part.

        The next period will have rows of known people too, so a backtest parts them. It will have no near
        copies of today's rows, and identical rows share their time.
        """
        is_near = self.together is not None and self.together.names[0] == NEARLY_IDENTICAL
        return self.together if not self.asked and (is_near or not self.drifts) else None


def survey(sample: Sample, config: FitConfig) -> Structure:
    """Look at the table as it came, before any column is dropped or any row is held out."""
    timeline, rows = find_timeline(sample.encoding, sample.rows, config.delay), sample.rows
    if timeline and config.recipe:
        timeline = replace(timeline, complete_from=config.recipe.complete_from)
    if sample.validation or rows.group is not None:  # The user has decided.
        return Structure(timeline)
    together = find_related(sample)
    if rows.time is not None:
        return Structure(timeline, together, asked=True)
    if timeline is None or timeline.is_tenure or config.shuffled:
        return Structure(timeline, together)
    rows = replace(rows, time=timeline.times(rows))
    related = replace(rows, group=together.groups(sample.drawn.rows()) if together else None)
    if any(
        _differ(view, replace(related, y=view.rows.y, classes=None), timeline, config)
        for view in sample.views()
    ):
        backtested = Structure(timeline, together, drifts=True)
        if windows(related if backtested.apart else rows, timeline.times(rows), 1):
            return backtested
        return Structure(timeline, together, untested=bool(sample.classes))
    return Structure(timeline, together)


def _differ(sample: Sample, related: LabelledRows, timeline: Timeline, config: FitConfig) -> bool:
    """Whether later rows behave otherwise. `related` are the sample's, with their times and any groups."""
    probe = Probe(related, config.families.rough_fits(), config.options.seed)
    differ = later_rows_differ(probe, timeline, looks=len(sample.classes) or 1)
    return differ or _codes_fade(sample, replace(related, group=None), timeline, config)


def _codes_fade(sample: Sample, rows: LabelledRows, timeline: Timeline, config: FitConfig) -> bool:
    """Whether what a code tells changes with time. On shuffled rows it would know the weeks around a row."""
    codes = sample.value_counts and examine_codes(sample, rows, timeline.counters, 0.0, config)
    return bool(codes and codes.half_lives)
