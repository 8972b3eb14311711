"""Whether probabilities hold on labelled rows: in all, in their spread, and band by band."""

import numpy as np

from metricfit._results import CalibrationBand, CalibrationResult, Interval
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Z, corrected_wilson

_BANDS, _BINS_IN_A_BAND = 12, 20
_PRIOR_PRECISION = 0.1  # It keeps the slope finite where the classes do not overlap.
_EDGE = 1e-12


def reliability(curve: Curve, probabilities: Array, widen: float = 1.0) -> CalibrationResult:
    """Compare the probability of each of a curve's scores with its labels. `widen` is for the intervals.

    Bands hold equal parts of the rows and the expected positives together, so rare positives fill several.
    """
    mass = curve.pos + curve.neg
    expected = mass * probabilities.clip(_EDGE, 1 - _EDGE)
    part = (mass / mass.sum() + expected / expected.sum()) / 2
    bins = ((np.cumsum(part) - part / 2) * _BANDS * _BINS_IN_A_BAND).astype(int)
    fine, bands = (_sums(at, mass, expected, curve.pos) for at in (bins, bins // _BINS_IN_A_BAND))

    def effective_rows(mass: Array, share: Array) -> Array:
        pos_weight, neg_weight = curve.row_weights
        return mass / ((1 - share) * pos_weight + share * neg_weight) / widen**2

    promised, observed = expected.sum() / curve.total, curve.positives / curve.total
    low, high = corrected_wilson(observed, float(effective_rows(mass.sum(), promised)))
    chances, shares = fine[1:] / fine[0]
    return CalibrationResult(
        observed=curve.positives,
        expected=float(expected.sum()),
        ratio=Interval(
            value=float(observed / promised), low=float(low / promised), high=float(high / promised)
        ),
        slope=_slope(np.log(chances / (1 - chances)), shares, effective_rows(fine[0], chances)),
        error=float(np.abs(bands[2] - bands[1]).sum() / curve.total),
        bands=[CalibrationBand(rows=n, expected=e, observed=o) for n, e, o in bands.T.tolist()],
    )


def _sums(bins: Array, *masses: Array) -> Array:
    """Each kind of mass by bin, without the bins in which the first is 0."""
    sums = np.array([np.bincount(bins, mass) for mass in masses])
    return sums[:, sums[0] > 0]


def _slope(log_odds: Array, shares: Array, rows: Array) -> Interval:
    """The slope of a logistic regression of the labels on the log-odds (Cox 1958), by Newton's method."""
    centre = np.average(log_odds, weights=rows)
    design, line = np.array([np.ones(len(rows)), log_odds - centre]), np.array([centre, 0.0])
    prior = np.diag([1e-6, _PRIOR_PRECISION])
    for _ in range(100):
        fitted = np.exp(-np.logaddexp(0.0, -line @ design))
        covariance = np.linalg.inv((design * rows * fitted * (1 - fitted)) @ design.T + prior)
        step = covariance @ (design @ (rows * (shares - fitted)) - prior @ (line - [centre, 1.0]))
        line += step / max(np.abs(step).max(), 1.0)
        if np.abs(step).max() < 1e-6:
            break
    slope, reach = float(line[1]), Z * float(np.sqrt(covariance[1, 1]))
    return Interval(value=slope, low=slope - reach, high=slope + reach)
