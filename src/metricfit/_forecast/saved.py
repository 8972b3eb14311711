"""A model's figures at another threshold, from the curves that it saved."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from metricfit._forecast.forecast import Forecast
from metricfit._forecast.held_out import FLAGGED_TOLERANCE
from metricfit._forecast.money import Amounts
from metricfit._model.file import HeldOutCurves
from metricfit._results import FitResult, Interval
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import ratio
from metricfit.metrics._intervals import Estimate, estimate, figure_at, standard_error
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold

_BANDS = np.array([0.002, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8])


def at_threshold(earlier: FitResult, curves: HeldOutCurves, threshold: float, rule: Rule) -> FitResult:
    """A model's result at a new threshold, without the figures of entities and of verified rows alone."""
    result, cut = deepcopy(earlier), threshold
    share = _flagged(curves.cuts, threshold)
    if share and abs(_flagged(curves.seen, cut) - share) > FLAGGED_TOLERANCE * min(share, 1 - share):
        cut = choose_threshold(Rule("top", share), curves.seen)  # Ties moved it.
    deciding = {key: measure for key in result["metrics"] if (measure := parse_measure(key)).needs_threshold}
    forecast = Forecast(curves.seen, cut, deciding, curves.widen)
    for window, curve in zip(result["backtest"], curves.windows):
        figures = replace(forecast, curve=curve).estimates
        window["metrics"] |= figures["metrics"]
        window["at_threshold"] = figures["at_threshold"]
    new = replace(forecast, rule=rule, flips=curves.flips, backtest=result["backtest"]).estimates
    result["metrics"] |= new["metrics"]
    result["at_threshold"] = new["at_threshold"]
    if (true := curves.corrected) is not None and "corrected" in result:
        bounded = result["rates_source"] == "estimated"
        moved = partial(_corrected, earlier["threshold"], cut)
        for key, measure in deciding.items():
            result["corrected"][key] = moved(
                partial(estimate, measure, true),
                result["corrected"][key],
                new["metrics"][key] if bounded else None,
            )
        at = result["corrected_at_threshold"]
        for name in at:
            at[name] = moved(
                partial(figure_at, name, true), at[name], new["at_threshold"][name] if bounded else None
            )
    if (checked := result.get("checked")) is not None:
        result["checked"] = {"rows": checked["rows"], "wrong": checked["wrong"]}
    if (before := result.get("amount")) is not None:
        result["amount"] = Amounts(before["column"], before["total"]).caught(new["at_threshold"]["amount"])
    return {**result, "entities": {}}


def _flagged(curve: Curve, threshold: float) -> float:
    return float(np.clip(curve.groups.at_cut("flagged", curve.cut(threshold)), 0, 1))


def _corrected(
    before: float, cut: float, figure: Callable[..., Estimate], earlier: Interval, observed: Interval | None
) -> Interval:
    """A corrected figure at `cut`, widened as much as at the earlier threshold, and holding `observed`."""
    widen = standard_error(earlier) / max(standard_error(figure(before).as_dict()), 1e-9)
    found = figure(cut, widen=float(np.clip(widen, 1, 30))).as_dict()
    if observed:
        found["low"], found["high"] = min(found["low"], observed["low"]), max(found["high"], observed["high"])
    return found


def reweighted(curves: HeldOutCurves, new: Curve, threshold: float) -> HeldOutCurves:
    """The curves as if the held-out rows had the scores of new ones, and each band kept its labels."""
    seen = curves.seen
    mass = seen.groups.tp[1:] + seen.groups.fp[1:]
    edges = np.unique([threshold, *seen.scores[mass.searchsorted(_BANDS * mass[-1])]])

    def shares(curve: Curve) -> Array:
        return (
            np.bincount(edges.searchsorted(curve.scores), curve.pos + curve.neg, len(edges) + 1) / curve.total
        )

    def moved(curve: Curve) -> Curve:
        factor = np.maximum(ratio(shares(new), shares(curve)), 1e-6)[edges.searchsorted(curve.scores)]
        amounts = None if curve.amounts is None else curve.amounts * [factor, factor**2]
        squares = curve.pos_squares * factor**2, curve.neg_squares * factor**2
        return Curve(curve.scores, curve.pos * factor, curve.neg * factor, *squares, 0.0, None, amounts)

    return replace(
        curves, cuts=moved(seen), seen=moved(seen), corrected=curves.corrected and moved(curves.corrected)
    )
