"""What the windows of a backtest say: each one's figures, and the spread between them."""

import math
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import numpy as np

from metricfit._fit.survey import Timeline
from metricfit._forecast.estimates import intervals, on_mcclish_scale
from metricfit._forecast.figures import Figures, HeldOut
from metricfit._results import Interval, WindowResult
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Z, standard_error, student
from metricfit.metrics._measure import parse_measure

# Chance can hide a drift of this size, in standard errors of one window.
_HIDDEN_DRIFT = 0.6
_LATEST_PULL = 0.7


def window_results(held: HeldOut, splits: list[Split], line: Timeline) -> list[tuple[WindowResult, Curve]]:
    """The earliest first. `held` has the rows of the splits in their order, which is the latest first."""
    results: list[tuple[WindowResult, Curve]] = []
    for split, ends in zip(splits, pairwise(np.cumsum([0, *(len(split.test) for split in splits)]))):
        own, times = held[slice(*ends)], line.times[split.test]
        # A window's only rows of one class may be so by their verdicts.
        if min(own.curve.positives, own.curve.negatives) <= 0:
            continue
        start, end = (spelled(float(edge), line.dated) for edge in (times.min(), times.max()))
        results.append(({"start": start, "end": end, **own.result()}, own.curve))
    return results[::-1]


def with_drift(figures: Figures, results: list[WindowResult]) -> Figures:
    """The figures, with intervals for the next period in place of the mean of the past ones."""
    found = deepcopy(figures.estimates)
    for (section, key), interval in intervals(found).items():
        at_threshold = section.endswith("at_threshold")
        series = _series(results, key, at_threshold)
        reach = _drift(series)
        if section.startswith("corrected"):  # Correcting stretches drift as it does noise.
            observed = intervals(figures.estimates)["at_threshold" if at_threshold else "metrics", key]
            reach *= max(standard_error(interval) / max(standard_error(observed), 1e-12), 1)
        lowest, highest = (0.0, 1.0) if at_threshold else parse_measure(key).definition.limits
        centre = interval["value"]
        interval["low"] = max(centre - math.hypot(centre - interval["low"], reach[0]), lowest)
        interval["high"] = min(centre + math.hypot(interval["high"] - centre, reach[1]), highest)
    return replace(figures, estimates={**found, **on_mcclish_scale(found["metrics"])})


def _series(results: list[WindowResult], key: str, at_threshold: bool) -> list[Interval]:
    """A window that flags nothing has no precision."""
    if not at_threshold:
        return [window["metrics"][key] for window in results]
    shown = (window["at_threshold"] for window in results)
    return [at[key] for at in shown if key != "precision" or at["flagged"]["value"]]


def _drift(series: list[Interval]) -> Array:
    """How far below and above the mean of these the next window may lie, if they follow a random walk.

    After n steps of variance v, the sample variance is v(n + 1)/6, and the next level has the variance
    v(n + 1)(2n + 1)/6n about the mean. A walk goes on from where it is, so the latest one's side gets more.
    """
    if (count := len(series)) < 2:
        return np.zeros(2)
    values = np.array([interval["value"] for interval in series])
    noise = float(np.mean([standard_error(interval) ** 2 for interval in series]))
    beyond = max(float(values.var(ddof=1)) - noise, 0.0)
    reach = Z * math.sqrt(student(count - 1) ** 2 * (2 + 1 / count) * beyond + _HIDDEN_DRIFT**2 * noise)
    return reach + np.maximum([values.mean() - values[-1], values[-1] - values.mean()], 0) * _LATEST_PULL


def spelled(time: float, dated: bool) -> str | float:
    """A time as JSON holds it."""
    if not dated:
        return int(time) if time.is_integer() and abs(time) < 2**53 else time
    return str(np.datetime64(round(time), "s")).removesuffix("T00:00:00")
