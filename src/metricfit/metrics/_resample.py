"""A Bayesian bootstrap of a curve, at a cost that does not grow with the rows.

Groups are joined into a few hundred bins, and each class's mass in each bin is drawn from the gamma
distribution with its mean and variance. A plain bootstrap cannot imagine an error that it has not seen,
so the lower limit comes from draws with most of one extra row of each class in the worst place, and the
upper limit with them in the best. For a proportion, that lies between Jeffreys and Clopper-Pearson.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._formulas import Groups, ratio
from metricfit.metrics._measure import Measure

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
