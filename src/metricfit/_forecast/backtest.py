"""What the spread between a backtest's windows says of the next period."""

import math
from collections.abc import Sequence

import numpy as np

from metricfit._results import WindowResult
from metricfit._types import Array
from metricfit.metrics._intervals import Z, standard_error, student

_HIDDEN_DRIFT = 0.6  # Chance can hide a drift of this size, in standard errors of one window.
_LATEST_WEIGHT = 0.7  # The share of the latest window's distance from the mean that its side gains.


def drift_reach(backtest: Sequence[WindowResult], key: str, at_threshold: bool) -> Array:
    """How far below and above its mean a figure may lie in the next window, if it follows a random walk.

    After n steps of variance v, the sample variance is v(n + 1)/6, and the next level has the variance
    v(n + 1)(2n + 1)/6n about the mean. A walk goes on from where it is, so the latest one's side gets more.
    """
    if at_threshold:  # A window that flags nothing has no precision.
        shown = (window["at_threshold"] for window in backtest)
        series = [at[key] for at in shown if key != "precision" or at["flagged"]["value"]]
    else:
        series = [window["metrics"][key] for window in backtest]
    if (count := len(series)) < 2:
        return np.zeros(2)
    values = np.array([interval["value"] for interval in series])
    noise = float(np.mean([standard_error(interval) ** 2 for interval in series]))
    beyond = max(float(values.var(ddof=1)) - noise, 0.0)
    reach = Z * math.sqrt(student(count - 1) ** 2 * (2 + 1 / count) * beyond + _HIDDEN_DRIFT**2 * noise)
    return reach + np.maximum([values.mean() - values[-1], values[-1] - values.mean()], 0) * _LATEST_WEIGHT


def spell_time(time: float, dated: bool) -> str | float:
    """A time as JSON holds it."""
    if not dated:
        return int(time) if time.is_integer() and abs(time) < 2**53 else time
    return str(np.datetime64(round(time), "s")).removesuffix("T00:00:00")
