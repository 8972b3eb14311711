"""A model's held-out figures, moved to a new threshold or a new spread of the scores."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from metricfit._forecast.amounts import Amounts
from metricfit._forecast.forecast import Forecast
from metricfit._forecast.held_out import FLAGGED_TOLERANCE
from metricfit._model.file import HeldOutCurves
from metricfit._results import FitResult, Interval
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, estimate, figure_value, standard_error
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold
from metricfit.metrics._tie_groups import ratio

_BANDS = np.array([0.002, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.8])
_SIDES: tuple[Literal["seen"], Literal["new"]] = "seen", "new"


def at_threshold(earlier: FitResult, curves: HeldOutCurves, threshold: float, rule: Rule) -> FitResult:
    """A model's result at a new threshold."""
    result, cut = deepcopy(earlier), threshold
    share, seen = (figure_value("flagged", curve, threshold) for curve in (curves.cuts, curves.seen))
    if share and abs(seen - share) > FLAGGED_TOLERANCE * min(share, 1 - share):
        cut = choose_threshold(Rule("top", share), curves.seen)  # Ties moved it.
    deciding = {key: measure for key in result["metrics"] if (measure := parse_measure(key)).needs_threshold}
    result["backtest"] = [_moved(*each, curves, cut) for each in zip(result["backtest"], curves.windows)]
    new = Forecast(
        curves.seen, cut, deciding, curves.widen, rule=rule, flips=curves.flips, backtest=result["backtest"]
    ).estimates
    result["metrics"] |= new["metrics"]
    result["at_threshold"] = new["at_threshold"]
    if (true := curves.corrected) is not None and "corrected" in result:
        bounded = result["rates_source"] == "estimated"
        moved = partial(_corrected, earlier["threshold"], cut)
        metrics, at = result["corrected"], result["corrected_at_threshold"]
        for key, measure in deciding.items():
            observed = new["metrics"][key] if bounded else None
            metrics[key] = moved(partial(estimate, measure, true), metrics[key], observed)
        for name in at:
            observed = new["at_threshold"][name] if bounded else None
            at[name] = moved(partial(estimate, name, true), at[name], observed)
    if (before := result.get("amount")) is not None:
        result["amount"] = Amounts(before["column"], before["total"]).caught(new["at_threshold"]["amount"])
    return result | parts_at(earlier, curves, cut)


def parts_at(earlier: FitResult, curves: HeldOutCurves, cut: float) -> Any:
    """The figures of the entities and of the verified rows at a new cut, if their curves were saved."""
    parts, moved = curves.parts, dict[str, Any](entities={})
    for name, entity in earlier["entities"].items():
        if {f"seen {name}", f"new {name}"} <= parts.keys():
            seen, new = (_moved(entity[side], parts[f"{side} {name}"], curves, cut) for side in _SIDES)
            moved["entities"][name] = {**entity, "seen": seen, "new": new}
    if checked := earlier.get("checked"):
        counts = {"rows": checked["rows"], "wrong": checked["wrong"]}
        known = "checked" in parts and "metrics" in checked
        moved["checked"] = _moved(checked, parts["checked"], curves, cut) if known else counts
    return moved


def _moved(part: Any, curve: Curve, curves: HeldOutCurves, cut: float) -> Any:
    """The result of some of the held-out rows, whose `curve` this is, with its figures at a new cut."""
    deciding = {key: measure for key in part["metrics"] if (measure := parse_measure(key)).needs_threshold}
    figures = Forecast(curve, cut, deciding, curves.widen).estimates
    return part | {"metrics": part["metrics"] | figures["metrics"], "at_threshold": figures["at_threshold"]}


def _corrected(
    before: float, cut: float, figure: Callable[..., Estimate], earlier: Interval, observed: Interval | None
) -> Interval:
    """A corrected figure at `cut`, widened as much as at the earlier threshold, and holding `observed`."""
    widen = standard_error(earlier) / max(standard_error(figure(before).as_dict()), 1e-9)
    moved = figure(cut, widen=float(np.clip(widen, 1, 30))).as_dict()
    if observed:
        moved["low"], moved["high"] = min(moved["low"], observed["low"]), max(moved["high"], observed["high"])
    return moved


def reweighted(curves: HeldOutCurves, new: Curve, threshold: float) -> HeldOutCurves:
    """The curves as if the held-out rows had the scores of new ones, and each band kept its labels."""
    seen = curves.seen
    mass = seen.groups.tp[1:] + seen.groups.fp[1:]
    edges = np.unique([threshold, *seen.scores[mass.searchsorted(_BANDS * mass[-1])]])

    def shares(curve: Curve) -> Array:
        bands = edges.searchsorted(curve.scores)
        return np.bincount(bands, curve.pos + curve.neg, len(edges) + 1) / curve.total

    def moved(curve: Curve) -> Curve:
        return curve.reweighted(
            np.maximum(ratio(shares(new), shares(curve)), 1e-6)[edges.searchsorted(curve.scores)]
        )

    shifted = moved(seen)
    return replace(curves, cuts=shifted, seen=shifted, corrected=curves.corrected and moved(curves.corrected))
