"""The risk at each total of a scorecard or a list of rules."""

from collections.abc import Iterator

import numpy as np

from metricfit._forecast.forecast import ModelForecast
from metricfit._results import Interval, TotalResult
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import estimate, standard_error

_FEWEST_ROWS = 20  # A scorecard's total of fewer rows shares its line with the next.


def risk_by_total(kind: str, forecast: ModelForecast, counted: Curve) -> list[TotalResult]:
    """A line for each total, the highest first. `counted` has the rows at each."""
    curve, rows, lines = forecast.risk, counted.pos + counted.neg, []
    # Whatever widened the interval of the precision, such as groups or drift, widens these as much.
    plain = standard_error(estimate("precision", forecast.curve, forecast.cut).as_dict())
    widened = standard_error(forecast.estimates["at_threshold"]["precision"]) / max(plain, 1e-9)
    widen, (tau_pos, tau_neg) = max(widened, forecast.widen["precision"]), forecast.flips
    for run in _runs(rows, 0 if kind == "rules" else _FEWEST_ROWS, counted.cut(forecast.threshold)):
        totals = counted.scores[run]
        risk = float(np.average(forecast.calibration(totals), weights=rows[run]))
        seen = estimate("precision", _apart(curve, totals), widen=widen)
        low, high = np.clip((np.array([seen.low, seen.high]) - tau_neg) / (1 - tau_pos - tau_neg), 0, 1)
        lines.append(
            TotalResult(
                lowest=int(totals[-1]),
                highest=int(totals[0]),
                rows=round(rows[run].sum()),
                risk=Interval(value=risk, low=min(float(low), risk), high=max(float(high), risk)),
                flagged=float(curve.groups.at_cut("flagged", curve.cut(totals[-1] - 0.5)).clip(0, 1)),
            )
        )
    return lines


def _runs(rows: Array, fewest: int, cut: int) -> Iterator[slice]:
    """Runs of neighbouring totals that have enough rows, as far as each side of the cut has them."""
    start = 0
    for end in range(1, len(rows) + 1):
        side = cut if end <= cut else len(rows)
        if end == side or min(rows[start:end].sum(), rows[end:side].sum()) >= fewest:
            yield slice(start, end)
            start = end


def _apart(curve: Curve, totals: Array) -> Curve:
    """The curve in two groups, of which that of these totals is flagged."""
    inside = (curve.scores >= totals[-1]) & (curve.scores <= totals[0])
    return curve.regrouped(np.array([1.0, -1.0]), lambda mass: mass @ np.column_stack([inside, ~inside]))
