"""The figures that `fit` and `evaluate` both report, under their JSON keys."""

from collections.abc import Mapping
from dataclasses import astuple

from metricfit._results import Estimates, Interval, Rescaled
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import THRESHOLD_FIGURES, Estimate, estimate, figure_at
from metricfit.metrics._measure import Measure, mcclish, parse_measure
from metricfit.noise._corrected import corrected_estimate, corrected_figure_at
from metricfit.noise._rates import Rates


def estimates(
    measures: dict[str, Measure],
    curve: Curve,
    decided: Curve,
    rates: Rates | None,
    *,
    seed: int,
    widen: Mapping[str, float],
) -> Estimates:
    """`decided` has the rows on each side of the threshold. `widen` multiplies standard errors, by key."""
    cases = {key: (m, decided if m.needs_threshold else curve) for key, m in measures.items()}
    metrics = {key: estimate(*case, seed=seed, widen=widen[key]).as_dict() for key, case in cases.items()}
    figures: Estimates = {
        "metrics": metrics,
        "at_threshold": {
            name: figure_at(name, decided, 0.0, seed=seed, widen=widen[name]).as_dict()
            for name in THRESHOLD_FIGURES
        },
        **on_mcclish_scale(metrics),
    }
    if rates is None:
        return figures
    return {
        **figures,
        **rates.as_dict(),
        "corrected": {
            key: corrected_estimate(*case, rates, seed=seed, widen=widen[key]).as_dict()
            for key, case in cases.items()
        },
        "corrected_at_threshold": {
            name: corrected_figure_at(name, decided, rates, 0.0, seed=seed, widen=widen[name]).as_dict()
            for name in THRESHOLD_FIGURES
        },
    }


def intervals(figures: Estimates) -> dict[tuple[str, str], Interval]:
    """Each figure of a model, by its section and its key. Changing one changes `figures`."""
    sections = {
        "metrics": figures["metrics"],
        "at_threshold": figures["at_threshold"],
        "corrected": figures.get("corrected", {}),
        "corrected_at_threshold": figures.get("corrected_at_threshold", {}),
    }
    return {(name, key): interval for name, section in sections.items() for key, interval in section.items()}


def on_mcclish_scale(metrics: Mapping[str, Interval]) -> Rescaled:
    limits = {key: m.value for key in metrics if (m := parse_measure(key)).has_mcclish_scale and m.value}
    rescaled = {
        key: Estimate(*(mcclish(area, limit) for area in astuple(Estimate(**metrics[key])))).as_dict()
        for key, limit in limits.items()
    }
    return {"mcclish": rescaled} if rescaled else {}
