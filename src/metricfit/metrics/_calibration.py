"""From scores to probabilities.

The log-odds are a rising broken line in the score. A penalty keeps the log-slopes of neighbouring pieces
close, and the evidence (the marginal likelihood) sets its strength: with few positives the line is
straight, which is Platt's scaling, and with many it bends as freely as an isotonic fit.
"""

import math
from bisect import bisect
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from metricfit._saved import saved_array
from metricfit._types import Array, State
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._tie_groups import non_decreasing

_PENALTIES = (3000.0, 100.0, 15.0, 3.0, 0.7)
_BIN_SHARES = np.concatenate([np.geomspace(1e-5, 0.02, 20, endpoint=False), np.linspace(0.02, 0.995, 80)])
PLAIN_LOG_ODDS = 15.0


def _compress(values: Array, low: float, high: float, width: float) -> Array:
    """Leave values from `low` to `high` alone, and let the rest grow only logarithmically."""
    inside = np.clip(values, low, high)
    with np.errstate(over="ignore"):
        beyond = np.asarray(np.clip((values - inside) / width, -1e300, 1e300))
    return inside + width * np.arcsinh(beyond, out=beyond, where=beyond != 0)


def _sigmoid(log_odds: Array) -> Array:
    return np.exp(-np.logaddexp(0.0, -log_odds))


def _ramps(scores: Array, knots: Array) -> Array:
    """How much of each piece lies below each score, in units of the knots' whole span."""
    span = knots[-1] - knots[0]
    along = _compress(scores, knots[0], knots[-1], span)[:, None] - knots[:-1]
    low, high = np.zeros(len(knots) - 1), np.diff(knots)
    low[0], high[-1] = -np.inf, np.inf
    return np.clip(along, low, high) / span


@dataclass(frozen=True, eq=False)
class Calibration:
    """A strictly increasing map from score to probability: the log-odds at rising `knots`."""

    knots: Array
    log_odds: Array

    def __call__(self, scores: ArrayLike) -> Array:
        knots, heights = self.knots, self.log_odds
        place = _compress(np.asarray(scores, np.float64), knots[0], knots[-1], knots[-1] - knots[0])
        slopes = np.diff(heights) / np.diff(knots)
        log_odds = np.interp(place, knots, heights)
        below, above = np.minimum(place - knots[0], 0), np.maximum(place - knots[-1], 0)
        log_odds += slopes[0] * below + slopes[-1] * above
        # Far out, the sigmoid would round to 0 or 1 and tie rows that the scores tell apart.
        return 1 / (1 + np.exp(-_compress(log_odds, -2 * PLAIN_LOG_ODDS, PLAIN_LOG_ODDS, 1.0)))

    def of_one(self, score: float) -> float:
        """The probability of one score. It equals a call, to rounding, in a twentieth of the time."""
        knots, heights = self._lists
        inside = min(max(score, knots[0]), knots[-1])
        span = knots[-1] - knots[0]
        place = inside + span * math.asinh((score - inside) / span)
        at = min(max(bisect(knots, place), 1), len(knots) - 1)
        slope = (heights[at] - heights[at - 1]) / (knots[at] - knots[at - 1])
        log_odds = heights[at - 1] + slope * (place - knots[at - 1])
        plain = min(max(log_odds, -2 * PLAIN_LOG_ODDS), PLAIN_LOG_ODDS)
        return 1 / (1 + math.exp(min(-plain - math.asinh(log_odds - plain), 700)))

    @cached_property
    def _lists(self) -> tuple[list[float], list[float]]:
        return self.knots.tolist(), self.log_odds.tolist()

    def to_state(self) -> State:
        return {"knots": self.knots, "log_odds": self.log_odds}

    @classmethod
    def from_state(cls, state: State) -> "Calibration":
        knots = saved_array(state["knots"], np.float64, None, largest=1e300)
        log_odds = saved_array(state["log_odds"], np.float64, len(knots), largest=1e100)
        if len(knots) < 2 or (np.diff(knots) < 1e-205).any() or (np.diff(log_odds) <= 0).any():
            raise ValueError("a calibration's knots and log-odds must rise")
        return cls(knots, log_odds)


@dataclass(frozen=True)
class _Likelihood:
    """Effective label counts by bin. The parameters are the lowest knot's log-odds, then the log-slopes."""

    ramps: Array
    pos: Array
    neg: Array
    offset: float  # Log-odds that weighting hides: how much more often positives were sampled.
    rates: tuple[float, float]

    def at(self, parameters: Array) -> tuple[float, Array, Array]:
        """The negative log-likelihood, its gradient and Fisher's information."""
        rises = self.ramps * np.exp(parameters[1:])
        log_odds = np.clip(parameters[0] + rises.sum(axis=1), -200, 200)
        tau_pos, tau_neg = self.rates
        kept = 1 - tau_pos - tau_neg
        yes, no = _sigmoid(log_odds), _sigmoid(-log_odds)
        seen_yes, seen_no = tau_neg + kept * yes, tau_pos + kept * no
        seen = np.log(seen_yes / seen_no) + self.offset
        loss = self.pos @ np.logaddexp(0.0, -seen) + self.neg @ np.logaddexp(0.0, seen)
        through_flips = kept * yes * no / seen_yes / seen_no
        jacobian = np.column_stack([np.ones(len(seen)), rises]) * through_flips[:, None]
        chance, rows = _sigmoid(seen), self.pos + self.neg
        information = (jacobian.T * (rows * chance * (1 - chance))) @ jacobian
        return float(loss), (rows * chance - self.pos) @ jacobian, information


def _maximise(likelihood: _Likelihood, start: Array, penalty: float) -> tuple[Array, float]:
    """Fisher scoring with halved steps. Returns the parameters, and Laplace's negative log-evidence."""
    count = len(start)
    steps = np.diff(np.eye(count)[1:], axis=0)
    prior = penalty * steps.T @ steps
    prior[1:, 1:] += 0.2 / (count - 1) ** 2  # Keeps the mean slope finite with no signal, or no overlap.
    prior[0, 0] = 1e-6

    def at(parameters: Array) -> tuple[float, Array, Array]:
        loss, gradient, information = likelihood.at(parameters)
        loss += float(parameters @ prior @ parameters) / 2
        return loss, gradient + prior @ parameters, information + prior

    parameters = start
    loss, gradient, curvature = at(start)
    for _ in range(60):
        step = np.linalg.solve(curvature, gradient)
        if step @ gradient < 1e-3:
            break
        step /= max(1.0, np.abs(step[1:]).max())
        for _ in range(20):
            trial = at(parameters - step)
            if trial[0] < loss:
                break
            step /= 2
        else:
            break
        parameters = parameters - step
        loss, gradient, curvature = trial
    return parameters, loss + (np.linalg.slogdet(curvature)[1] - (count - 2) * np.log(penalty)) / 2


def _knots(curve: Curve, rates: tuple[float, float]) -> Array:
    """Knots spread partly by each class's rows and partly by the score itself."""
    tp, fp = curve.groups.tp, curve.groups.fp
    true = non_decreasing(tp - rates[1] * (tp + fp)) if tp[-1] > rates[1] * curve.total else tp
    depth = (true[1:] + true[:-1]) / true[-1] / 4 + (fp[1:] + fp[:-1]) / fp[-1] / 4
    high, low = np.interp([0.01, 0.99], depth, curve.scores)
    if not high - low > 1e-9 * abs(high) + 1e-200:
        return low + np.array([-1.0, 1.0]) * max(1.0, abs(low) * 1e-6)
    pieces = int(np.clip(1.5 * min(curve.effective_rows) ** (1 / 3), 3, 24))
    spread = 2 * (depth - 0.01).clip(0, 0.98) / 0.98 + ((high - curve.scores) / (high - low)).clip(0, 1)
    inner = np.interp(np.linspace(3, 0, pieces + 1)[1:-1], spread, curve.scores)
    knots = np.concatenate([[low], np.sort(inner[(inner > low) & (inner < high)]), [high]])
    apart = np.diff(knots) > 1e-4 * (high - low)
    return np.concatenate([[low], knots[1:][apart]])


def calibrate_curve(curve: Curve, rates: tuple[float, float] = (0.0, 0.0)) -> Calibration:
    """Calibrate on a curve of observed labels. With flip `rates`, the result is for the true label."""
    curve.require_both_classes("Calibration")
    knots = _knots(curve, rates)
    binned = curve.binned(bin_starts((curve.groups.tp, curve.groups.fp), _BIN_SHARES))
    pos_weight, neg_weight = curve.row_weights
    positives, negatives = curve.effective_rows
    pos, neg = binned.pos / pos_weight, binned.neg / neg_weight
    # As in Platt's scaling, a little of each class counts as the other, so no probability is certain.
    swapped = (neg / (negatives + 2) - pos / (positives + 2)) / 2
    offset = float(np.log(neg_weight / pos_weight))
    likelihood = _Likelihood(_ramps(binned.scores, knots), pos + swapped, neg - swapped, offset, rates)

    base = np.clip((curve.positives / curve.total - rates[1]) / (1 - sum(rates)), 1e-9, 1 - 1e-9)
    parameters = np.concatenate([[np.log(base / (1 - base)) - 1], np.full(len(knots) - 1, np.log(2.0))])
    fits = []
    for penalty in _PENALTIES:
        parameters, cost = _maximise(likelihood, parameters, penalty)
        fits.append((cost, parameters))
    best = min(fits, key=lambda fit: fit[0])[1]
    rises = np.maximum(np.exp(best[1:]), 1e-3) * np.diff(knots) / (knots[-1] - knots[0])
    return Calibration(knots, best[0] + np.concatenate([[0.0], np.cumsum(np.maximum(rises, 1e-9))]))
