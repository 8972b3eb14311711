"""The shape of a fit's result, checked when it comes from a model file."""

from typing import Any

from metricfit._findings import Finding, reported
from metricfit._results import FitResult
from metricfit._saved import saved_count, saved_number
from metricfit.metrics._intervals import THRESHOLD_FIGURES
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import parse_threshold

_NOISE_KEYS = {"corrected", "corrected_at_threshold", "tau_pos", "tau_neg", "rates_source"}


def checked_result(result: Any) -> FitResult:
    """Return the result if everything that prints it will find what it expects. Otherwise raise."""
    held = result["held_out"]
    for count in (result["rows"], result["positives"], result["passes"], held["rows"], held["positives"]):
        saved_count(count, high=2**62)
    saved_number(result["threshold"])
    texts = [result["chosen"], result["threshold_rule"], held["method"]]
    for candidate in _list(result["candidates"]):
        texts += [candidate["name"], candidate.get("trained_for", "")]
        for number in (
            candidate["value"],
            candidate["seconds"],
            candidate["weight"],
            int(candidate["dropped"]),
        ):
            saved_number(number)
    _check_figures(result, "metrics", "at_threshold")
    entities = [own[side] for own in result["entities"].values() for side in ("seen", "new")]
    for own in result["entities"].values():
        saved_count(int(own["hidden"]))
    for part in _list(result["backtest"]) + entities:
        _check_figures(part | {"metric": result["metric"]}, "metrics", "at_threshold")
        saved_count(part["positives"], high=saved_count(part["rows"], 1, 2**62))
    for window in result["backtest"]:
        for edge in (window["start"], window["end"]):
            texts += [edge] if isinstance(edge, str) else [str(saved_number(edge, -1e308, 1e308))]
    if not _NOISE_KEYS.isdisjoint(result):
        _check_figures(result, "corrected", "corrected_at_threshold")
        _check_interval(result["tau_pos"])
        _check_interval(result["tau_neg"])
        texts.append(result["rates_source"])
    if (money := result.get("amount")) is not None:
        texts.append(money["column"])
        saved_number(money["total"], 0, 1e300)
        _check_interval(result["at_threshold"]["amount"])
        for name in ("caught", "missed"):
            _check_interval(money[name], 0, 1e300)
    for share in result["importance"].values():
        saved_number(share, 0, 1)
    texts += result["monotone"].values()
    for step in _list(result["adjusted"]):
        texts += [step["threshold_rule"], step["earlier_rule"], step["by"]]
        for number in (step["threshold"], step["earlier_threshold"], int(step["recalibrated"])):
            saved_number(number)
    if (checked := result.get("checked")) is not None:
        saved_count(checked["wrong"], high=saved_count(checked["rows"], high=2**62))
        if checked.keys() - {"rows", "wrong"}:
            _check_figures(
                checked | {"metric": parse_measure(result["metric"]).for_training.key},
                "metrics",
                "at_threshold",
            )
    for key in result["metrics"]:
        if "mcclish" in result and parse_measure(key).has_mcclish_scale:
            _check_interval(result["mcclish"][key])
    if not all(isinstance(text, str) for text in texts) or not isinstance(
        result["positive_label"], str | int | float
    ):
        raise ValueError("a text of the summary is not text")
    parse_threshold(result["threshold_rule"])
    return result | reported(map(Finding.from_state, _list(result.get("findings", result["notes"]))))


def _check_figures(result: Any, measures: str, at_threshold: str) -> None:
    # Figures for the true labels count no money.
    keys = [
        key
        for key in result["metrics"]
        if measures == "metrics" or not parse_measure(key).definition.by_amount
    ]
    if [parse_measure(key).key for key in result[measures]] != keys or result["metric"] not in result[
        "metrics"
    ]:
        raise ValueError("a measure is misspelled")
    for key in keys:
        _check_interval(result[measures][key], *parse_measure(key).definition.limits)
    for name in (*THRESHOLD_FIGURES, *result[at_threshold]):
        _check_interval(result[at_threshold][name])


def _check_interval(interval: Any, low: float = 0, high: float = 1) -> None:
    for name in ("value", "low", "high", *interval):
        saved_number(interval[name], low, high)


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("a list of the summary is not a list")
    return value
