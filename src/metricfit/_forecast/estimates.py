"""The figures that `fit` and `evaluate` both report, under their JSON keys.

A threshold that is the best on some rows owes a part of that to their luck. This takes the part away.
"""

from collections.abc import Mapping
from dataclasses import astuple, replace

import numpy as np

from metricfit._results import CheckedResult, Estimates, Interval, Rescaled
from metricfit._types import Array
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._formulas import ratio
from metricfit.metrics._intervals import THRESHOLD_FIGURES, Estimate, estimate, figure_at, threshold_figures
from metricfit.metrics._measure import Measure, mcclish, parse_measure
from metricfit.metrics._thresholds import Rule, choose_threshold
from metricfit.noise._corrected import corrected_estimate, corrected_figure_at, corrected_where_possible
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


_SEEKING = ("best", "cost", "precision")  # The other rules only count rows, and seek no lucky cut.
_DRAWS = 40
_SHARES = np.concatenate([np.geomspace(1e-5, 0.05, 300, endpoint=False), np.linspace(0.05, 1, 400)])


def as_on_new_rows(
    curve: Curve, threshold: float, rule: Rule, rates: tuple[float, float], seed: int
) -> Curve:
    """`curve.decided(threshold)`, less what choosing by `rule` gained, as a bootstrap has it (Efron 1983).

    Each draw sets a threshold of its own. The gain is how the share of each class that it flags differs
    between the draw and the rows themselves.
    """
    decided = curve.decided(threshold)
    if rule.kind not in _SEEKING or not 0 < curve.cut(threshold) < len(curve.scores):
        return decided
    binned, rng = (
        curve.binned(bin_starts((curve.groups.tp, curve.groups.fp), _SHARES)),
        np.random.default_rng(seed),
    )

    def drawn(mass: Array, squares: Array) -> Array:
        scale = ratio(squares, mass)
        return rng.standard_gamma(ratio(mass, scale)) * scale

    def shares(some: Curve, cut: int) -> Array:
        return np.array([some.groups.tp[cut] / some.positives, some.groups.fp[cut] / some.negatives])

    gains, own = [], binned.cut(threshold)
    for _ in range(_DRAWS):
        draw = replace(
            binned, pos=drawn(binned.pos, binned.pos_squares), neg=drawn(binned.neg, binned.neg_squares)
        )
        if draw.positives > 0 and draw.negatives > 0:
            cut = draw.cut(choose_threshold(rule, corrected_where_possible(draw, rates)))
            # The last two terms average to nothing, and cancel most of the draw's noise.
            gains.append(shares(draw, cut) - shares(binned, cut) - shares(draw, own) + shares(binned, own))
    gain = np.mean(gains, axis=0) if gains else np.zeros(2)
    pos, neg = (
        mass + np.array([-1, 1]) * np.clip(moved * mass.sum(), -mass[1] / 2, mass[0] / 2)
        for mass, moved in zip((decided.pos, decided.neg), gain)
    )
    pos_weight, neg_weight = curve.row_weights
    pos_squares = np.where(decided.pos > 0, ratio(decided.pos_squares, decided.pos), pos_weight) * pos
    neg_squares = np.where(decided.neg > 0, ratio(decided.neg_squares, decided.neg), neg_weight) * neg
    amounts = None if decided.amounts is None else decided.amounts * ratio(pos, decided.pos)
    return Curve(decided.scores, pos, neg, pos_squares, neg_squares, decided.unit, amounts=amounts)
