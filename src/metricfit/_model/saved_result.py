"""The shape of a fit's summary, checked when it comes from a model file."""

from typing import Any

from metricfit._saved import saved_count, saved_number
from metricfit.metrics._spec import parse_measure
from metricfit.metrics._thresholds import parse_rule

_FIGURES = ("flagged", "precision", "recall", "fpr")


def check_summary(summary: Any) -> dict[str, Any]:
    """Return the summary if everything that prints it will find what it expects. Otherwise raise."""
    for count in (summary["rows"], summary["positives"], summary["passes"]):
        saved_count(count, high=2**62)
    held = summary["held_out"]
    for count in (held["rows"], held["positives"]):
        saved_count(count, high=2**62)
    saved_number(summary["threshold"])
    texts = [summary["chosen"], summary["threshold_rule"], held["method"], *_list(summary["notes"])]
    for candidate in _list(summary["candidates"]):
        texts.append(candidate["name"])
        for number in (
            candidate["value"],
            candidate["seconds"],
            candidate["weight"],
            int(candidate["dropped"]),
        ):
            saved_number(number)
    noisy = not {"corrected", "corrected_at_threshold", "tau_pos", "tau_neg", "rates_source"}.isdisjoint(
        summary
    )
    estimates = [summary["tau_pos"], summary["tau_neg"]] if noisy else []
    texts += [summary["rates_source"]] if noisy else []
    for measures, figures in [("metrics", "at_threshold"), ("corrected", "corrected_at_threshold")][
        : 1 + noisy
    ]:
        if [parse_measure(key).key for key in summary[measures]] != list(summary["metrics"]):
            raise ValueError("a measure is misspelled")
        estimates += [summary[measures][summary["metric"]], *summary[measures].values()]
        estimates += [summary[figures][name] for name in (*_FIGURES, *summary[figures])]
    for key in (key for key in summary["metrics"] if "mcclish" in summary and key.startswith("pauc")):
        estimates.append(summary["mcclish"][key])
    for estimate in estimates:
        for name in ("value", "low", "high", *estimate):
            saved_number(estimate[name], 0, 1)
    if not all(isinstance(text, str) for text in texts) or not isinstance(
        summary["positive_label"], str | int | float
    ):
        raise ValueError("a text of the summary is not text")
    parse_rule(summary["threshold_rule"])
    return summary


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError("a list of the summary is not a list")
    return value
