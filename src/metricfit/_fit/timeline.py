"""Time: the order of the rows, the windows that a backtest scores, and whether figures will hold later."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._errors import quote
from metricfit._features.columns import DAY
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._fit.probe import Probe
from metricfit._forecast.forecast import figures_of, spell_time
from metricfit._io.rules import BIRTH_NAME, RECENT_SECONDS
from metricfit._options import Delay
from metricfit._results import Interval, WindowResult
from metricfit._sampling import Reach, Split, evenly
from metricfit._types import Array
from metricfit.metrics._curve import Curve, Outcomes
from metricfit.metrics._intervals import errors_below, estimate, standard_error
from metricfit.metrics._measure import AUC
from metricfit.metrics._thresholds import Rule, choose_threshold

FEWEST_WINDOWS = 3
_YEARS = 1950, 2100
_LIFETIME = 25 * 365 * DAY  # Dates spread over longer describe the rows, and do not order them.
_FILLED = 0.95  # The share of the rows that must have a time.
_SORTED, _COUNTING = 0.9, 0.95  # Rank correlations: of a time with the rows, and of a number with the time.
_MOST_NUMBERS = 500  # Past this many, none is examined for counting time.
_LATEST = 0.25
# For each figure: the standard errors that a change must pass, and the part of the figure.
_CLEAR = {"auc": (2.3, 0.015), "precision": (2.6, 0.2), "flagged": (3.5, 0.3)}
_CLEAR_FALL, _LIKELY_FALL = 2.5, 0.3  # Standard errors.
_LARGE = 0.015  # A smaller fall, as a part of the figure, does not count.
_STRETCHES = 5


@dataclass(frozen=True)
class Timeline:
    """The column along which the rows came."""

    name: str
    times: Array  # Of the sample's rows. NaN is unknown.
    dated: bool
    in_order: bool  # Whether it was found by the rows being sorted by it.
    delay: float  # How long after its time a row's label is known.
    counters: list[int]  # The plain numbers that rise with the time.


def find_timeline(encoding: Encoding, rows: LabelledRows, delay: Delay) -> Timeline | None:
    """The column of --time; or a date, year or Unix time that sorts the rows; or the briefest date."""
    schema, numbers = encoding.schema, rows.rows.numbers
    if (name := schema.roles.time) is not None:
        assert rows.time is not None
        dated, counters = name in schema.plan.dates, _counters(encoding, numbers, rows.time)
        return Timeline(name, rows.time, dated, False, delay.along(name, dated), counters)
    places = {name: encoding.slot(name, "time") for name in encoding.names("dates")}
    places |= {
        name: at for at, name in enumerate(encoding.names("numbers")) if _may_be_time(encoding.centre[at])
    }
    candidates = []
    for name, at in places.items():
        times, dated = encoding.original(at, numbers[:, at]), name in encoding.names("dates")
        known = times[~np.isnan(times)]
        if len(known) < _FILLED * len(times) or not np.ptp(known) or BIRTH_NAME.search(name):
            continue
        whole = (known == known.round()).all()
        if not dated and not (whole and _may_be_time(known.min()) and _may_be_time(known.max())):
            continue
        span = float(np.ptp(np.quantile(known, [0.01, 0.99])))
        in_order = abs(rank_correlation(times, np.arange(len(rows)))) > _SORTED
        if in_order or (span < _LIFETIME if dated else re.fullmatch(r"(?i)\W*(?:year|yr)\W*", name)):
            candidates.append(((not in_order, not dated, span), name, times, dated, in_order))
    if not candidates:
        return None
    _, name, times, dated, in_order = min(candidates, key=lambda candidate: candidate[0])
    # A year in shuffled rows may be that of a car, and no time at all.
    counters = _counters(encoding, numbers, times) if dated or in_order else []
    return Timeline(name, times, dated, in_order, 0.0, counters)


def _may_be_time(value: float) -> bool:
    return any(low <= value <= high for low, high in (_YEARS, RECENT_SECONDS))


def _counters(encoding: Encoding, numbers: Array, times: Array) -> list[int]:
    """The plain numbers that rise with the time. The column of --amount is never taken for one."""
    if len(names := encoding.names("numbers")) > _MOST_NUMBERS:
        return []
    plain = (at for at, name in enumerate(names) if name != encoding.schema.roles.amount)
    return [at for at in plain if rank_correlation(numbers[:, at], times) > _COUNTING]


def rank_correlation(first: Array, second: Array) -> float:
    """The correlation of two columns' ranks, over the most that their ties would allow."""
    spaced = evenly(first, 2000)
    known = ~np.isnan(first[spaced]) & ~np.isnan(second[spaced])
    ranks = [_centred_ranks(values[spaced][known]) for values in (first, second)]
    most = float(np.sort(ranks[0]) @ np.sort(ranks[1]))
    # A column that is one value nearly throughout could agree by chance.
    varied = all(20 * np.count_nonzero(side != np.median(side)) > len(side) for side in ranks if len(side))
    return float(ranks[0] @ ranks[1]) / most if most > 0 and varied else 0.0


def _centred_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(values)) / 2


def windows(
    rows: LabelledRows, time: Array, most: int, *, share: float = 0.5, delay: float = 0.0
) -> list[Split]:
    """Up to `most` windows over the latest `share` of the rows, the latest first. Empty if no cut will do.

    Each has both classes, and so do its training rows. With groups, it scores only those that are new.
    """
    known = np.flatnonzero(~np.isnan(time))
    times, place = np.unique(time[known], return_inverse=True)
    mass = np.bincount(place, None if rows.weight is None else rows.weight[known])
    before = (np.cumsum(mass) - mass)[1:] / mass.sum()  # For each time but the first.
    best: list[Split] = []
    # A long delay, or a class that starts late, may leave room only for a shorter stretch.
    for stretch in (share, share / 2, share / 5) if len(before) else ():
        aims = 1 - stretch * np.arange(1, most + 1) / most
        starts = {int(np.abs(before - aim).argmin()) for aim in aims}
        spare = (at for at in reversed(range(len(before))) if at not in starts)
        while len(starts) < min(most, FEWEST_WINDOWS, len(before)):
            starts.add(next(spare))
        splits = _window_splits(rows, time, times[1:][sorted(starts, reverse=True)], delay)
        best = max(best, splits, key=len)
        if len(best) >= min(most, FEWEST_WINDOWS, len(before)):
            break
    return best


def _window_splits(rows: LabelledRows, time: Array, starts: Array, delay: float) -> list[Split]:
    """A split for each start. A window that lacks a class joins the one before it."""
    splits, end = [], np.inf
    for start in starts:
        train, test = time < start - delay, (time >= start) & (time < end)
        if rows.group is not None:
            test &= ~np.isin(rows.group, rows.group[train])
        if all(np.bincount(rows.y[part], minlength=2).all() for part in (train, test)):
            # Rows outside the sample could be of a scored row's group.
            period = Reach(start=start, end=end, before=start - delay) if rows.group is None else None
            splits.append(Split(train, np.flatnonzero(test), frozenset(), by_folds=False, period=period))
            end = start
    return splits


def check_drift(probe: Probe, timeline: Timeline, flagged: float) -> list[Finding]:
    """Warn if a model of the earlier rows does otherwise on the latest than shuffled rows promise.

    `flagged` is the share of the rows that the trained model flags.
    """
    latest = windows(probe.rows, timeline.times, 1, share=_LATEST)
    forward = probe.draw(latest[0]) if latest else None
    shuffled = forward and probe.shuffled()
    if not (forward and shuffled):
        return []
    first = shuffled.outcomes()
    cut = choose_threshold(Rule("top", min(max(flagged, 0.02), 0.5)), first.curve)
    promised, later = _figures(first, cut, probe.seed), _figures(forward.outcomes(), cut, probe.seed)
    if not any(_has_changed(name, promised[name], later[name]) for name in _CLEAR):
        return []

    def told(figures: dict[str, Interval]) -> str:
        auc, precision, share = (figures[name]["value"] for name in _CLEAR)
        return f"an AUC of {auc:.3f}, and flagged {share:.1%} at a precision of {precision:.0%}"

    start = spell_time(float(timeline.times[latest[0].test].min()), timeline.dated)
    message = (
        f"The rows change along {quote(timeline.name)}, so these figures may not hold next month. A rough "
        f"model had {told(promised)} on shuffled rows. Trained on the rows before {str(start)[:10]}, it had "
        f"{told(later)} on the later ones. Add --time {quote(timeline.name)} for figures that allow for this."
    )
    return [Finding.warning("time-drift", message, [timeline.name])]


def _figures(rows: Outcomes, cut: float, seed: int) -> dict[str, Interval]:
    figures = figures_of(rows, cut, {AUC.key: AUC}, seed)
    return figures["metrics"] | figures["at_threshold"]


def _has_changed(name: str, promised: Interval, later: Interval) -> bool:
    """Whether a figure clearly fell; or for the share flagged, clearly moved either way."""
    errors, part = _CLEAR[name]
    rose = name == "flagged" and later["value"] > promised["value"]
    higher, lower = (later, promised) if rose else (promised, later)
    return errors_below(higher, lower) > errors and higher["value"] - lower["value"] > part * higher["value"]


def check_backtest(probe: Probe, timeline: Timeline, results: Sequence[WindowResult]) -> list[Finding]:
    """Warn if the figures fall from window to window, or the windows are too few."""
    findings = []
    if falling := _falling(probe, timeline, results):
        message = f"{falling}. The next period may well be worse than the figures say. Retrain often."
        findings.append(Finding.warning("time-drift", message, [timeline.name]))
    if len(results) < FEWEST_WINDOWS:
        message = (
            f"The times in {quote(timeline.name)} allow only {len(results)} of the {FEWEST_WINDOWS} windows "
            "that a backtest needs. The next period may differ by more than the intervals allow."
        )
        findings.append(Finding.warning("few-windows", message, [timeline.name]))
    return findings


def _falling(probe: Probe, timeline: Timeline, results: Sequence[WindowResult]) -> str | None:
    """Describe any fall. One that the windows only hint at must run through the whole table."""
    series = {key: [window["metrics"][key] for window in results] for key in results[0]["metrics"]}
    for key, figures in series.items():
        if _fall(figures) > _CLEAR_FALL:
            return f"Along {quote(timeline.name)}, {key} falls from window to window: {_told(figures)}"
    if (
        _fall(series[AUC.key], 0.0) > _LIKELY_FALL
        and _fall(whole := _by_stretch(probe, timeline)) > _CLEAR_FALL
    ):
        return f"Along {quote(timeline.name)}, a rough model's AUC falls through the table: {_told(whole)}"
    return None


def _told(series: list[Interval]) -> str:
    return ", ".join(f"{interval['value']:.3f}" for interval in series)


def _fall(series: list[Interval], least: float = _LARGE) -> float:
    """By how many standard errors a weighted line through the figures falls."""
    if len(series) < 2:
        return 0.0
    values = np.array([interval["value"] for interval in series])
    weight = np.array([max(standard_error(interval), 1e-6) ** -2 for interval in series])
    steps = np.arange(len(series)) - np.average(np.arange(len(series)), weights=weight)
    information = float(weight @ steps**2)
    slope = float((weight * steps) @ values) / information
    return -slope * math.sqrt(information) if -slope * (len(series) - 1) > least * abs(values.mean()) else 0.0


def _by_stretch(probe: Probe, timeline: Timeline) -> list[Interval]:
    """AUC in each fifth of the rows, by time, from two models that score each other's rows."""
    rows, edges = probe.rows, np.unique(np.quantile(timeline.times, np.arange(1, _STRETCHES) / _STRETCHES))
    draws = [probe.draw(Split.without(folds, rows.fold)) for folds in ((0, 1), (2, 3, 4))]
    curves: list[list[Curve]] = [[] for _ in range(len(edges) + 1)]
    for draw in filter(None, draws):
        test, scored = draw.test, draw.outcomes()
        assert test.time is not None
        stretch = edges.searchsorted(test.time, "right")
        for at in np.unique(stretch):
            curves[at].append(scored[stretch == at].curve)
    pooled = (Curve.pooled(parts) for parts in curves if parts)
    return [estimate(AUC, curve).as_dict() for curve in pooled if curve.positives and curve.negatives]
