"""The figures that `fit` and `evaluate` both report, under their JSON keys."""

from collections.abc import Mapping
from dataclasses import astuple

from metricfit._results import CheckedResult, Estimates, Interval, Rescaled
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import THRESHOLD_FIGURES, Estimate, estimate, figure_at, threshold_figures
from metricfit.metrics._measure import Measure, mcclish, parse_measure
from metricfit.noise._corrected import corrected_estimate, corrected_figure_at
from metricfit.noise._rates import Rates
from metricfit.noise._verified import Verified


def estimates(
    measures: dict[str, Measure],
    curve: Curve,
    threshold: float,
    rates: Rates | None,
    *,
    decided: Curve | None = None,
    seed: int,
    widen: Mapping[str, float],
) -> Estimates:
    """`decided` may stand in for the two sides of the threshold. `widen` multiplies standard errors."""
    decided = decided or curve.decided(threshold)
    cases = {key: (m, decided if m.needs_threshold else curve) for key, m in measures.items()}
    metrics = {key: estimate(*case, seed=seed, widen=widen[key]).as_dict() for key, case in cases.items()}
    figures: Estimates = {
        "metrics": metrics,
        "at_threshold": {
            name: figure_at(name, decided, 0.0, seed=seed, widen=widen[name]).as_dict()
            for name in threshold_figures(decided)
        },
        **on_mcclish_scale(metrics),
    }
    if rates is None:
        return figures
    cut = threshold if rates.by_row else 0.0
    figures = {
        **figures,
        **rates.as_dict(),
        "corrected": {
            key: corrected_estimate(*case, rates, cut, seed=seed, widen=widen[key]).as_dict()
            for key, case in cases.items()
            if not case[0].definition.by_amount
        },
        "corrected_at_threshold": {
            name: corrected_figure_at(name, decided, rates, cut, seed=seed, widen=widen[name]).as_dict()
            for name in THRESHOLD_FIGURES
        },
    }
    if rates.verified:
        figures["checked"] = on_checked_rows(measures, rates.verified, threshold, seed=seed, widen=widen)
    return figures


def on_checked_rows(
    measures: dict[str, Measure],
    verified: Verified,
    threshold: float | None,
    *,
    seed: int,
    widen: Mapping[str, float],
) -> CheckedResult:
    """The figures of the verified rows alone, against their verdicts."""
    curve, result = (
        verified.own_curve,
        CheckedResult(rows=len(verified.verdicts), wrong=int(verified.verdicts.wrong.sum())),
    )
    if min(curve.positives, curve.negatives) > 0:
        shares = {
            key: measure.as_share(verified.curve.total)
            for key, measure in measures.items()
            if not measure.definition.by_amount
        }
        found = estimates(shares, curve, threshold or 0.0, None, seed=seed, widen=widen)
        result["metrics"] = found["metrics"]
        if threshold is not None:
            result["at_threshold"] = found["at_threshold"]
    return result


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
