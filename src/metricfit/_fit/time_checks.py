"""Whether the figures will hold in the next period."""

import math
from collections.abc import Sequence

import numpy as np

from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._fit.probe import Probe
from metricfit._fit.timeline import FEWEST_WINDOWS, Timeline, windows
from metricfit._forecast.backtest import spell_time
from metricfit._forecast.forecast import figures_of
from metricfit._results import Interval, WindowResult
from metricfit._sampling import Split
from metricfit.metrics._curve import Curve
from metricfit.metrics._grouped import Outcomes
from metricfit.metrics._intervals import errors_below, estimate, standard_error
from metricfit.metrics._measure import AUC
from metricfit.metrics._thresholds import Rule, choose_threshold

_LATEST = 0.25
# For each figure: the standard errors that a change must pass, and the part of the figure.
_CLEAR = {"auc": (2.3, 0.015), "precision": (2.6, 0.2), "flagged": (3.5, 0.3)}
_CLEAR_FALL, _LIKELY_FALL = 2.5, 0.3  # Standard errors.
_LARGE = 0.015  # A smaller fall, as a part of the figure, does not count.
_STRETCHES = 5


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
