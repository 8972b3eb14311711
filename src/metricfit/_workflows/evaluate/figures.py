"""The measures and the threshold that `evaluate` goes by, and its figures for all the rows."""

from dataclasses import replace

from metricfit._findings import Finding
from metricfit._results import Estimates, FitResult
from metricfit._selection.estimates import estimates, intervals
from metricfit._selection.optimism import as_on_new_rows
from metricfit._summaries.scores import ScoredRows
from metricfit._workflows.evaluate.request import Request
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import AUC, Measure, parse_measure
from metricfit.metrics._thresholds import (
    Rule,
    choose_threshold,
    default_rule,
    threshold_findings,
)
from metricfit.noise._rates import NO_NOISE, Rates

# Where a threshold falls depends on the rows, which adds to the error of each figure at it.
_FITTED_WIDENING = 1.15


def default_measures(trained: FitResult | None, total: float) -> tuple[list[Measure], list[Finding]]:
    """A model's own measure, as a share if it is a count of more rows than there are; and AUC."""
    measure = parse_measure(trained["metric"]) if trained else AUC
    if not trained or not isinstance(measure.value, int) or measure.value <= total:
        return list(dict.fromkeys([measure, AUC])), []
    share = replace(measure, value=min(1.0, float(f"{measure.value / max(trained['rows'], 1):.2g}")))
    message = f"There are too few rows for {measure.key}, so the same share is measured: {share.key}."
    return [share, AUC], [Finding.info("count-as-share", message)]


def as_shares(measures: list[Measure], curve: Curve) -> dict[str, Measure]:
    return {measure.key: measure.as_share(curve.total) for measure in measures}


def own_threshold(
    request: Request, measures: list[Measure], curve: Curve
) -> tuple[float, Rule | str, list[Finding]]:
    """A threshold that no model brought, and the rule that set it on these rows, or else its origin."""
    if request.threshold and request.threshold.is_fixed:
        return request.threshold.value, request.threshold.text, []
    if request.threshold is None and len(curve.scores) == 2:
        return float(curve.scores.mean()), "the higher of the two scores", []
    deciding = [measure for measure in measures if measure.needs_threshold]
    rule = request.threshold or default_rule((deciding or measures)[0])
    findings = threshold_findings(rule, curve)
    if deciding or request.threshold:
        message = (
            f"The threshold was set by {rule.text} on these same rows, so figures at it may be a little "
            "optimistic. To fix it beforehand, give --threshold a number."
        )
        findings.append(Finding.info("threshold-fitted", message))
    return choose_threshold(rule, curve), rule, findings


def overall_figures(
    scored: ScoredRows,
    curve: Curve,
    measures: list[Measure],
    threshold: float,
    rule: Rule | str,
    rates: Rates | None,
    seed: int,
) -> Estimates:
    """The values are those of these rows. The intervals are for new ones, which set no threshold."""
    by_key = {measure.key: measure for measure in measures}
    widen = scored.groups.widening(as_shares(measures, curve), threshold, seed)
    found = estimates(by_key, curve, threshold, rates, seed=seed, widen=widen)
    if isinstance(rule, str):
        return found
    decided = as_on_new_rows(curve, threshold, rule, rates.trusted if rates else NO_NOISE, seed)
    deciding = {key: measure for key, measure in by_key.items() if measure.needs_threshold}
    widen = {key: factor * _FITTED_WIDENING for key, factor in widen.items()}
    later = estimates(deciding, curve, threshold, rates, decided=decided, seed=seed, widen=widen)
    own = intervals(found)
    for key, theirs in intervals(later).items():
        ours = own[key]
        ours["low"], ours["high"] = min(theirs["low"], ours["value"]), max(theirs["high"], ours["value"])
    return found
