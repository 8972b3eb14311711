"""With --time: whether the model does worse from window to window."""

import math

import numpy as np

from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._results import Interval, WindowResult
from metricfit._selection.checks.probe import Probe
from metricfit._selection.timeline import Timeline
from metricfit._selection.windows import FEWEST_WINDOWS
from metricfit._splits import Split
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import estimate, standard_error
from metricfit.metrics._measure import AUC

_CLEAR, _LIKELY = 2.5, 0.3  # Standard errors.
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
        if _fall(figures) > _CLEAR:
            return f"Along {quote(line.name)}, {key} falls from window to window: {_told(figures)}"
    if _fall(series[AUC.key], 0.0) > _LIKELY and _fall(whole := _by_stretch(probe, line)) > _CLEAR:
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
