"""95% intervals for every measure.

A Bayesian bootstrap of a curve, at a cost that does not grow with the rows.

Groups are joined into a few hundred bins, and each class's mass in each bin is drawn from the gamma
distribution with its mean and variance. A plain bootstrap cannot imagine an error that it has not seen,
so the lower limit comes from draws with most of one extra row of each class in the worst place, and the
upper limit with them in the best. For a proportion, that lies between Jeffreys and Clopper-Pearson.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np

from metricfit._results import Interval
from metricfit._types import Array
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._formulas import Groups, ratio
from metricfit.metrics._measure import AUC, Measure, formula, value

DRAWS = 600
UNSEEN_ROWS = 0.7
# Bins are narrow at the top of the list, where most measures look.
_SHARES = np.concatenate([np.geomspace(1e-6, 0.1, 20, endpoint=False), np.linspace(0.1, 0.95, 15), [0.99]])


def resampling_bins(curve: Curve, cuts: Iterable[int]) -> tuple[Array, Array]:
    """The first group of each bin, and which bins hold several."""
    count = len(curve.scores)
    totals = curve.groups.tp, curve.groups.fp
    # Keeping one side of each crossing halves the bins. The other side matters only at a heavy tie.
    crossing = np.concatenate([np.searchsorted(total, _SHARES * total[-1]) for total in totals])
    heavy = bin_starts(totals, _SHARES)
    rows = ratio(curve.pos[heavy] ** 2, curve.pos_squares[heavy])
    rows += ratio(curve.neg[heavy] ** 2, curve.neg_squares[heavy])
    heavy = heavy[rows > 3]
    starts = np.unique(np.concatenate([[0], crossing, heavy, heavy + 1, np.fromiter(cuts, np.int64)]))
    starts = starts[starts < count]
    return starts, np.diff(starts, append=count) > 1


def _pad(values: Array) -> Array:
    """Add an empty group at each end, for the unseen rows."""
    padded = np.zeros((*values.shape[:-1], values.shape[-1] + 2), values.dtype)
    padded[..., 1:-1] = values
    return padded


def draw_masses(mass: Array, squares: Array, widen: float, rng: np.random.Generator) -> Array:
    """Shaped (DRAWS, bins)."""
    filled = np.flatnonzero((mass > 0) & (squares > 0))
    scale = squares[filled] / mass[filled] * widen**2
    drawn = np.zeros((DRAWS, len(mass)))
    drawn[:, filled] = rng.standard_gamma(mass[filled] / scale, (DRAWS, len(filled))) * scale
    return drawn


def draw_amounts(curve: Curve, widen: float, rng: np.random.Generator) -> Array | None:
    return None if curve.amounts is None else draw_masses(curve.amounts[0], curve.amounts[1], widen, rng)


def usual_amount(curve: Curve) -> float:
    """The weighted amount of the positive that a random unit of money lies in."""
    return 0.0 if curve.amounts is None else float(ratio(curve.amounts[1].sum(), curve.amounts[0].sum()))


@dataclass(frozen=True)
class Resampled:
    """A binned curve, and draws of it with unseen rows that favour it least and most."""

    curve: Curve
    centre: Groups
    worst: Groups
    best: Groups
    noise: float  # √(1/P + 1/N), for the effective numbers of rows.

    @classmethod
    def of(cls, curve: Curve, threshold: float | None, seed: int, widen: float) -> "Resampled":
        """Resample, keeping the rows on each side of the threshold apart."""
        starts, merged = resampling_bins(curve, [] if threshold is None else [curve.cut(threshold)])
        binned, rng = curve.binned(starts), np.random.default_rng(seed)
        merged = _pad(merged)
        padded = Curve(
            np.concatenate([[np.inf], binned.scores, [-np.inf]]),
            _pad(binned.pos),
            _pad(binned.neg),
            _pad(binned.pos_squares),
            _pad(binned.neg_squares),
            curve.unit,
            amounts=None if binned.amounts is None else _pad(binned.amounts),
        )
        pos = draw_masses(padded.pos, padded.pos_squares, widen, rng)
        neg = draw_masses(padded.neg, padded.neg_squares, widen, rng)
        unseen = rng.standard_gamma(UNSEEN_ROWS, (DRAWS, 2)) * curve.row_weights * widen**2
        worst, best = Groups(pos.copy(), neg.copy(), merged), Groups(pos, neg, merged)
        if (amount := draw_amounts(padded, widen, rng)) is not None:
            ends = (
                unseen[:, :1]
                / curve.row_weights[0]
                * usual_amount(curve)
                * np.eye(len(merged))[[-1, 0], None]
            )
            worst, best = replace(worst, amount=amount + ends[0]), replace(best, amount=amount + ends[1])
        worst.pos[:, -1], worst.neg[:, 0] = unseen.T
        best.pos[:, 0], best.neg[:, -1] = unseen.T
        noise = widen * float(
            np.sqrt(ratio(np.array(curve.row_weights), np.array([curve.positives, curve.negatives])).sum())
        )
        return cls(padded, replace(padded.groups, merged=merged), worst, best, noise)

    def limits(
        self, figure: Callable[[Groups], Array], exact: float, measure: Measure | None = None
    ) -> tuple[float, float]:
        """95% limits of a figure, moved by what binning did to its `exact` value."""
        return self.limits_around(
            exact, float(figure(self.centre)), [figure(self.worst), figure(self.best)], measure
        )

    def limits_around(
        self, exact: float, binned: float, draws: list[Array], measure: Measure | None
    ) -> tuple[float, float]:
        """The widest 95% limits of several sets of draws, on both sides of `exact`.

        They lie within the limits of the measure, or without one, of a share.
        """
        ordered = np.sort(draws, axis=1)
        tail = round(0.025 * (DRAWS + 1)) - 1
        low, high = ordered[:, tail].min() + exact - binned, ordered[:, -1 - tail].max() + exact - binned
        if measure and (by_chance := measure.definition.by_chance):
            # Draws overshoot a maximum as it overshoots the truth, so the upper limit is mirrored too.
            low = min(low, 2 * exact - high) if exact > by_chance * self.noise else 0.0
        bounds = measure.definition.limits if measure else (0, 1)
        return float(np.clip(min(low, exact), *bounds)), float(np.clip(max(high, exact), *bounds))


Z = 1.959963984540054
THRESHOLD_FIGURES = ("flagged", "precision", "recall", "fpr")
# How many degrees of freedom the model of AUC's variance counts for, beside DeLong's estimate.
_MODEL_FREEDOM = 4.0


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float

    def as_dict(self) -> Interval:
        """The form used in JSON."""
        return {"value": float(self.value), "low": float(self.low), "high": float(self.high)}

    def __float__(self) -> float:
        return float(self.value)


def threshold_figures(curve: Curve) -> tuple[str, ...]:
    """With amounts, the share of the positives' total that is flagged is a figure too."""
    return THRESHOLD_FIGURES + ("amount",) * (curve.amounts is not None)


def standard_error(interval: Interval) -> float:
    return (interval["high"] - interval["low"]) / (2 * Z)


def errors_below(higher: Interval, lower: Interval) -> float:
    """By how many standard errors of their difference the second figure lies below the first."""
    noise = math.hypot(higher["value"] - higher["low"], lower["high"] - lower["value"]) / Z
    return (higher["value"] - lower["value"]) / max(noise, 1e-12)


def wilson(share: Array, rows: Array, z: float = Z) -> tuple[Array, Array]:
    """Wilson's limits for proportions."""
    middle = (share + z**2 / (2 * rows)) / (1 + z**2 / rows)
    half = z * np.sqrt(np.maximum(share * (1 - share), 0) / rows + z**2 / (4 * rows**2)) / (1 + z**2 / rows)
    return np.clip(middle - half, 0, share), np.clip(middle + half, share, 1)


def corrected_wilson(share: float, rows: float, z: float = Z) -> tuple[float, float]:
    """With the continuity correction, half a row to each side, which keeps them true near 0 and 1."""
    low, high = wilson(np.clip(share + np.array([-0.5, 0.5]) / rows, 0, 1), np.array(rows), z)
    return float(low[0]), float(high[1])


def effective_rows(curve: Curve) -> tuple[float, float]:
    """How many equally weighted positives and negatives would tell as much as the curve's."""
    return curve.positives / curve.row_weights[0], curve.negatives / curve.row_weights[1]


def placements(curve: Curve, auc: float) -> tuple[Array, Array]:
    """By group, the pull on AUC of a unit of positive weight, and of a unit of negative weight."""
    groups = curve.groups
    beaten = 1 - (groups.fp[:-1] + curve.neg / 2) / curve.negatives
    beating = (groups.tp[:-1] + curve.pos / 2) / curve.positives
    return (beaten - auc) / curve.positives, (beating - auc) / curve.negatives


def delong(curve: Curve, auc: float) -> tuple[float, float]:
    """DeLong's variance of AUC, and Satterthwaite's degrees of freedom for that variance."""
    variance = unsteadiness = 0.0
    classes = placements(curve, auc), (curve.pos_squares, curve.neg_squares), effective_rows(curve)
    for pull, squares, rows, row_weight in zip(*classes, curve.row_weights):
        pull *= pull
        variance += float(pull @ squares) * rows / max(rows - 1, 1)
        unsteadiness += float((pull * pull) @ squares) * row_weight**2
    return variance, 2 * variance**2 / unsteadiness if unsteadiness > 0 else 0.0


def _edge(inside: float, outside: float, holds: Callable[[float], bool]) -> float:
    for _ in range(45):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside


def _auc_estimate(curve: Curve, widen: float) -> Estimate:
    """DeLong's interval in score form, as Wilson's is for a proportion.

    The variance follows the supposed AUC as in Newcombe (2006), scaled to DeLong's at the observed one.
    Where few rows are misordered DeLong's variance is unreliable, and the scale leans towards 1.
    """
    auc = value(AUC, curve)
    positives, negatives = effective_rows(curve)

    def modelled(a: float) -> float:
        shape = (1 - a) / (2 - a) + a / (1 + a)
        return a * (1 - a) * (1 + ((positives + negatives) / 2 - 1) * shape) / (positives * negatives)

    variance, freedom = delong(curve, auc)
    scale = 1.0
    if modelled(auc) > 0:
        scale = (freedom * variance / modelled(auc) + _MODEL_FREEDOM) / (freedom + _MODEL_FREEDOM)

    def plausible(a: float) -> bool:
        return (a - auc) ** 2 <= (Z * widen) ** 2 * scale * modelled(a)

    return Estimate(auc, _edge(auc, 0.0, plausible), _edge(auc, 1.0, plausible))


def estimate(
    measure: Measure, curve: Curve, threshold: float = 0.0, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """A measure with its interval. `widen` multiplies the standard error."""
    if rescaled := measure.definition.of_auc:
        return Estimate(*map(rescaled, astuple(_auc_estimate(curve, widen))))
    exact = value(measure, curve, threshold)
    if measure.needs_threshold:
        curve, threshold = curve.decided(threshold), 0.0
    resampled = Resampled.of(curve, threshold if measure.needs_threshold else None, seed, widen)
    return Estimate(exact, *resampled.limits(formula(measure, resampled.curve, threshold), exact, measure))


def figure_at(name: str, curve: Curve, threshold: float, *, seed: int = 0, widen: float = 1.0) -> Estimate:
    """One of the `threshold_figures`, with its interval."""
    decided = curve.decided(threshold)
    resampled = Resampled.of(decided, 0.0, seed, widen)
    exact = float(np.clip(decided.groups.at_cut(name, 1), 0, 1))
    figure = partial(Groups.at_cut, name=name, cut=resampled.curve.cut(0.0))
    return Estimate(exact, *resampled.limits(figure, exact))


def student(freedom: float) -> float:
    """Student's 97.5% quantile over the normal one, by its series. At one degree of freedom it is too low."""
    return 1 + (Z**2 + 1) / (4 * freedom) + (5 * Z**4 + 16 * Z**2 + 3) / (96 * freedom**2)
