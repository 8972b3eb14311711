"""The figures that `fit` and `evaluate` both report, under their JSON keys."""

from dataclasses import astuple

from metricfit._results import Estimates
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, at_threshold, estimate
from metricfit.metrics._measure import Measure, mcclish
from metricfit.noise._corrected import corrected_at_threshold, corrected_estimate
from metricfit.noise._rates import Rates


def estimates(
    measures: dict[str, Measure],
    curve: Curve,
    threshold: float,
    rates: Rates | None,
    ranked: Curve | None = None,
    *,
    seed: int,
    widen: float,
) -> Estimates:
    """Measures that need no threshold use `ranked`, if it is given. `widen` multiplies standard errors."""
    cases = {key: (m, curve if m.needs_threshold else ranked or curve) for key, m in measures.items()}
    metrics = {key: estimate(*case, threshold, seed=seed, widen=widen) for key, case in cases.items()}
    figures: Estimates = {
        "metrics": {key: found.as_dict() for key, found in metrics.items()},
        "at_threshold": at_threshold(curve, threshold, seed=seed, widen=widen),
    }
    for key, m in measures.items():
        if m.has_mcclish_scale and m.value:
            rescaled = Estimate(*(mcclish(area, m.value) for area in astuple(metrics[key])))
            figures.setdefault("mcclish", {})[key] = rescaled.as_dict()
    if rates is None:
        return figures
    return {
        **figures,
        **rates.as_dict(),
        "corrected": {
            key: corrected_estimate(*case, rates, threshold, seed=seed, widen=widen).as_dict()
            for key, case in cases.items()
        },
        "corrected_at_threshold": corrected_at_threshold(curve, rates, threshold, seed=seed, widen=widen),
    }
