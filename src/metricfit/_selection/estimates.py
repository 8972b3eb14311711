"""The figures that `fit` and `evaluate` both report, under their JSON keys."""

from typing import Any

from metricfit.metrics._curve import Curve, mcclish
from metricfit.metrics._intervals import at_threshold, estimate
from metricfit.metrics._spec import Measure
from metricfit.noise._corrected import corrected_at_threshold, corrected_estimate
from metricfit.noise._rates import Rates


def estimates(
    measures: dict[str, Measure],
    curve: Curve,
    threshold: float,
    rates: Rates | None,
    ranked: Curve | None = None,
    **how: Any,
) -> dict[str, Any]:
    """Measures that need no threshold use `ranked`, if it is given. `how` is passed to the intervals."""
    cases = {key: (m, curve if m.needs_threshold else ranked or curve) for key, m in measures.items()}
    metrics = {key: estimate(*case, threshold, **how).as_dict() for key, case in cases.items()}
    figures: dict[str, Any] = {"metrics": metrics, "at_threshold": at_threshold(curve, threshold, **how)}
    for key, m in measures.items():
        if m.kind == "pauc" and m.value:
            rescaled = {end: mcclish(area, m.value) for end, area in metrics[key].items()}
            figures.setdefault("mcclish", {})[key] = rescaled
    if rates:
        figures |= rates.as_dict()
        figures["corrected"] = {
            key: corrected_estimate(*case, rates, threshold, **how).as_dict() for key, case in cases.items()
        }
        figures["corrected_at_threshold"] = corrected_at_threshold(curve, rates, threshold, **how)
    return figures
