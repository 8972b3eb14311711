"""From a backtest to the period after it: how its scores and labels will lie, and how far it may stray."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from statistics import NormalDist

import numpy as np

from metricfit._forecast.held_out import HeldOutPredictions
from metricfit._results import WindowResult
from metricfit._types import Array
from metricfit.metrics._budget import Cases
from metricfit.metrics._calibration import calibrate_curve
from metricfit.metrics._curve import Outcomes
from metricfit.metrics._intervals import Z, paired_error, standard_error, student
from metricfit.metrics._measure import AUC, Measure, parse_measure, value
from metricfit.metrics._thresholds import Rule, choose_threshold

# Chance can hide a drift of this size, in standard errors of one window. The figures at the threshold move
# with any trend in the rows, and a slope's error over five windows comes to 1 in the next.
_HIDDEN_DRIFT, _HIDDEN_AT_THRESHOLD = 0.6, 1.0
_LATEST_WEIGHT = 0.7  # The share of the latest window's distance from the mean that its side gains.
_SHARES = 0.02, 0.5  # Scores are followed at the share that the rule flags, but within these.
# The variances that a window's own luck, a walk's step and a slope may have, in units of the sampling noise.
_VARIANCES = (0.0, 0.0, 1.0, 10.0, 100.0)
_LEAST_SHIFT, _LARGEST_SHIFT = 0.05, 1.0  # In standard deviations.
_CLEAR = 2.0  # Standard errors.
_STEPS = 5
_AGE = 2  # In windows.
_NORMAL = NormalDist()


def with_next_scores(held: HeldOutPredictions, rule: Rule) -> HeldOutPredictions:
    """The predictions, moved and weighted so that their scores lie as the next period's should.

    Where the rows grow riskier or safer, a threshold for all the windows together would flag too many or too
    few of those to come. Weights that go by the score alone keep what each score means.
    """
    if held.aged is None:
        return held
    curve = held.curve(held.scores)
    mass = (curve.pos + curve.neg) / curve.total
    share = float(np.clip(mass[: curve.cut(choose_threshold(rule, curve))].sum(), *_SHARES))
    cut, aged_cut, later_cut = (
        choose_threshold(Rule("top", share), held.labels.given_curve(scores))
        for scores in (held.scores, held.aged, held.scores + held.later_gain)
    )
    now, later = _next_level(held, held.scores > cut)
    aged_now, aged_later = _next_level(held, held.aged > aged_cut)
    # The windows' models differ, and the earliest one ages. The rows have changed only if both show it.
    shift = float(np.median([0, later - now, aged_later - aged_now]))
    # The clock moves every score alike, which changes no row's rank or label.
    by_clock = later_cut - cut
    held = held.rescaled(lambda scores: scores + by_clock)
    if abs(shift) < _LEAST_SHIFT:
        return held
    # Normal scores that are weighted by exp(shift z) are normal still, about a mean of `shift`.
    grid, below = np.linspace(-3, 3, 25), mass[::-1].cumsum() - mass[::-1] / 2
    knots = np.interp([_NORMAL.cdf(z) for z in grid], below, curve.scores[::-1] + by_clock)
    return held.reweighted(lambda scores: np.exp(shift * np.interp(scores, knots, grid) - shift**2 / 2))


def with_next_labels(held: HeldOutPredictions, past: HeldOutPredictions) -> HeldOutPredictions:
    """The predictions, weighted to the share of positives that the `past` foretells, at the same scores."""
    if held.aged is None or held.unsampled:
        return held
    y, weight = held.labels.y, np.ones(len(held.scores)) if held.labels.weight is None else held.labels.weight
    later = _NORMAL.cdf(level := _next_level(past, y)[1])
    if abs(level - _NORMAL.inv_cdf(np.average(y, weights=weight))) < _LEAST_SHIFT:
        return held
    risk, odds = calibrate_curve(held.curve(held.scores))(held.scores), 1.0
    for _ in range(_STEPS):
        factor = np.where(y, odds, 1) / (1 - risk + risk * odds)
        odds *= later / (1 - later) * (weight * factor)[~y].sum() / (weight * factor)[y].sum()
    return replace(held, labels=replace(held.labels, weight=weight * factor))


def _next_level(held: HeldOutPredictions, marked: Array) -> tuple[float, float]:
    """The share of marked rows, as a normal deviate: in all the windows, and as expected of the next."""
    weight = np.ones(len(marked)) if held.labels.weight is None else held.labels.weight
    window = np.repeat(np.arange(len(held.window_sizes))[::-1], held.window_sizes)
    totals = np.bincount(window, weight)
    rows = totals**2 / np.bincount(window, weight**2)
    shares = (np.bincount(window, weight * marked) / totals * rows + 0.5) / (rows + 1)
    share = float(np.average(shares, weights=totals))
    level = _NORMAL.inv_cdf(share)
    noise = share * (1 - share) / rows.mean() / _NORMAL.pdf(level) ** 2
    later = _next_value(np.array([_NORMAL.inv_cdf(each) for each in shares]), noise)
    return level, float(np.clip(later, level - _LARGEST_SHIFT, level + _LARGEST_SHIFT))


def _next_value(series: Array, noise: float) -> float:
    """The expected next value of a level with luck, a random walk and a slope, each of unknown size.

    It averages the forecasts of every choice of `_VARIANCES`, by their likelihood.
    """
    steps, count = np.arange(len(series) + 1.0), len(series)
    luck, walk, slope = np.array(list(product(_VARIANCES, repeat=3))).T[:, :, None, None]
    shapes = np.eye(count + 1), np.minimum.outer(steps, steps), np.outer(steps, steps)
    covariance = 1e6 + (1 + luck) * shapes[0] + walk * shapes[1] + slope * shapes[2]  # The level is free.
    past, away = covariance[:, :count, :count], (series - series.mean()) / math.sqrt(noise)
    solved = np.linalg.inv(past) @ away
    log_likelihood = -(solved @ away + np.linalg.slogdet(past)[1]) / 2
    forecasts = np.sum(covariance[:, count, :count] * solved, axis=1)
    expected = np.average(forecasts, weights=np.exp(log_likelihood - log_likelihood.max()))
    return float(series.mean() + math.sqrt(noise) * expected)


def slight_trends(rows: Outcomes, cut: float, times: Array) -> dict[str, float]:
    """What to add to each figure's widening, for a trend that chance may or may not explain.

    Carried on to the next period, a trend of z standard errors moves a mean by about z half-intervals.
    """
    y, flagged, rank = rows.y, rows.scores > cut, np.sort(rows.scores).searchsorted(rows.scores)
    # A row's part in the AUC is how far it ranks beyond the usual row of its class, over the class's size.
    part = np.where(y, (rank - rank[y].mean()) / y.sum(), (rank[~y].mean() - rank) / (~y).sum())
    series = {
        AUC.key: (part, times),
        "flagged": (flagged, times),
        "precision": (y[flagged], times[flagged]),
        "recall": (flagged[y], times[y]),
    }
    return {
        name: max(abs(float(np.corrcoef(marks, when)[0, 1])) * math.sqrt(len(when)) - 1, 0.0)
        for name, (marks, when) in series.items()
        if len(when) and marks.std() and when.std()
    }


def ageing(held: HeldOutPredictions, measures: Mapping[str, Measure], seed: int) -> dict[str, float]:
    """How much of each measure the earliest model had lost some windows later, if that is clear.

    Each window is scored by a model that is new, but the saved one will be used as it grows old.
    """
    if held.aged is None:
        return {}
    ends = np.cumsum([0, *held.window_sizes])
    labels = held.labels[window := slice(ends[-2 - _AGE], ends[-1 - _AGE])]
    new = Outcomes(labels.given_y, held.scores[window], labels.given_weight, labels.group)
    old = replace(new, scores=held.aged[window])
    if not new.minority_rows:
        return {}
    if value(AUC, new.curve) - value(AUC, old.curve) < _CLEAR * paired_error(
        AUC, (new, old), (0.0, 0.0), seed
    ):
        return {}
    ranking = {key: m for key, m in measures.items() if not (m.needs_threshold or m.definition.by_amount)}
    lost = {}
    if labels.slots is not None:
        cases = [Cases.of(replace(side, slots=labels.slots)) for side in (new, old)]
        tops = {key: parse_measure(key) for key, m in ranking.items() if m.top}
        lost = {key: max(cases[0].value(m) - cases[1].value(m), 0.0) for key, m in tops.items()}
    return {key: max(value(m, new.curve) - value(m, old.curve), 0.0) for key, m in ranking.items()} | lost


def drift_reach(backtest: Sequence[WindowResult], key: str, at_threshold: bool) -> Array:
    """How far below and above its mean a figure may lie in the next window, if it follows a random walk.

    After n steps of variance v, the sample variance is v(n + 1)/6, and the next level has the variance
    v(n + 1)(2n + 1)/6n about the mean. A walk goes on from where it is, so the latest one's side gets more.
    """
    if at_threshold:  # A window that flags nothing has no precision.
        shown = (window["at_threshold"] for window in backtest)
        series = [at[key] for at in shown if key != "precision" or at["flagged"]["value"]]
    else:
        series = [window["metrics"][key] for window in backtest]
    if (count := len(series)) < 2:
        return np.zeros(2)
    values = np.array([interval["value"] for interval in series])
    noise = float(np.mean([standard_error(interval) ** 2 for interval in series]))
    beyond = max(float(values.var(ddof=1)) - noise, 0.0)
    hidden = _HIDDEN_AT_THRESHOLD if at_threshold else _HIDDEN_DRIFT
    reach = Z * math.sqrt(student(count - 1) ** 2 * (2 + 1 / count) * beyond + hidden**2 * noise)
    return reach + np.maximum([values.mean() - values[-1], values[-1] - values.mean()], 0) * _LATEST_WEIGHT
