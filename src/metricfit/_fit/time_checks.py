"""Without --time: whether a model of the earlier rows does on the latest what shuffled rows promise."""

import math
from dataclasses import replace

import numpy as np

from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._fit.probe import Draw, Probe
from metricfit._fit.splits import FEWEST_WINDOWS, windows
from metricfit._fit.survey import Timeline
from metricfit._forecast.backtest import spelled
from metricfit._forecast.figures import HeldOut
from metricfit._results import Interval, WindowResult
from metricfit._sampling import Split
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, errors_below, estimate, figure_at, standard_error
from metricfit.metrics._measure import AUC
from metricfit.metrics._thresholds import Rule, choose_threshold

_LATEST = 0.25
# For each figure: the standard errors that a change must pass, and the part of the figure.
_CLEAR = {"auc": (2.3, 0.015), "precision": (2.6, 0.2), "flagged": (3.5, 0.3)}


def time_drift(probe: Probe, line: Timeline, flagged: float) -> list[Finding]:
    """`flagged` is the share of the rows that the model flags."""
    latest = windows(probe.rows, line.times, 1, share=_LATEST)
    forward = probe.draw(latest[0]) if latest else None
    shuffled = forward and probe.shuffled()
    if not (forward and shuffled):
        return []
    first = _held_out(shuffled, 0.0)
    cut = choose_threshold(Rule("top", min(max(flagged, 0.02), 0.5)), first.curve)
    promised, found = _figures(replace(first, cut=cut)), _figures(_held_out(forward, cut))
    if not any(_has_changed(name, promised[name], found[name]) for name in _CLEAR):
        return []

    def told(figures: dict[str, Estimate]) -> str:
        auc, precision, share = (figures[name].value for name in _CLEAR)
        return f"an AUC of {auc:.3f}, and flagged {share:.1%} at a precision of {precision:.0%}"

    start = spelled(float(line.times[latest[0].test].min()), line.dated)
    message = (
        f"The rows change along {quote(line.name)}, so these figures may not hold next month. A rough model "
        f"had {told(promised)} on shuffled rows. Trained on the rows before {str(start)[:10]}, it had "
        f"{told(found)} on the later ones. Add --time {quote(line.name)} for figures that allow for this."
    )
    return [Finding.warning("time-drift", message, [line.name])]


def _held_out(draw: Draw, cut: float) -> HeldOut:
    test = draw.test
    return HeldOut(test.y, draw.scores(), test.weight, test.group, {AUC.key: AUC}, cut, draw.seed)


def _figures(held: HeldOut) -> dict[str, Estimate]:
    widen = held.widening()
    at_cut = {
        name: figure_at(name, held.curve, held.cut, widen=widen[name]) for name in ("precision", "flagged")
    }
    return {"auc": estimate(AUC, held.curve, widen=widen[AUC.key]), **at_cut}


def _has_changed(name: str, promised: Estimate, found: Estimate) -> bool:
    """The share flagged may go wrong both ways."""
    errors, part = _CLEAR[name]
    higher, lower = (
        (found, promised) if name == "flagged" and found.value > promised.value else (promised, found)
    )
    return (
        errors_below(higher.as_dict(), lower.as_dict()) > errors
        and higher.value - lower.value > part * higher.value
    )


_CLEAR_TREND, _LIKELY = 2.5, 0.3  # Standard errors.
_LARGE = 0.015  # A smaller fall, as a part of the figure, does not count.
_STRETCHES = 5


def on_backtest(probe: Probe, line: Timeline, results: list[WindowResult]) -> list[Finding]:
    findings = []
    if falling := _falling(probe, line, results):
        message = f"{falling}. The next period may well be worse than the figures say. Retrain often."
        findings.append(Finding.warning("time-drift", message, [line.name]))
    if len(results) < FEWEST_WINDOWS:
        message = (
            f"The times in {quote(line.name)} allow only {len(results)} of the {FEWEST_WINDOWS} windows "
            "that a backtest needs. The next period may differ by more than the intervals allow."
        )
        findings.append(Finding.warning("few-windows", message, [line.name]))
    return findings


def _falling(probe: Probe, line: Timeline, results: list[WindowResult]) -> str | None:
    """A fall that the windows only hint at counts if it runs through the whole table."""
    series = {key: [window["metrics"][key] for window in results] for key in results[0]["metrics"]}
    for key, figures in series.items():
        if _fall(figures) > _CLEAR_TREND:
            return f"Along {quote(line.name)}, {key} falls from window to window: {_told(figures)}"
    if _fall(series[AUC.key], 0.0) > _LIKELY and _fall(whole := _by_stretch(probe, line)) > _CLEAR_TREND:
        return f"Along {quote(line.name)}, a rough model's AUC falls through the table: {_told(whole)}"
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


def _by_stretch(probe: Probe, line: Timeline) -> list[Interval]:
    """AUC in each fifth of the rows, by time, from two models that score each other's rows."""
    rows, edges = probe.rows, np.unique(np.quantile(line.times, np.arange(1, _STRETCHES) / _STRETCHES))
    draws = [probe.draw(Split.without(folds, rows.fold)) for folds in ((0, 1), (2, 3, 4))]
    curves: list[list[Curve]] = [[] for _ in range(len(edges) + 1)]
    for draw in filter(None, draws):
        test, scores = draw.test, draw.scores()
        assert test.time is not None
        for at, own in enumerate(edges.searchsorted(test.time, "right") == np.arange(len(curves))[:, None]):
            if own.any():
                curves[at].append(
                    Curve.of(test.y[own], scores[own], None if test.weight is None else test.weight[own])
                )
    pooled = (Curve.pooled(some) for some in curves if some)
    return [estimate(AUC, curve).as_dict() for curve in pooled if curve.positives and curve.negatives]
