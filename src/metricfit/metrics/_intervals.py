"""95% intervals for every measure, for rows that come in groups, and for the gap between two models.

AUC has DeLong's interval. Every other figure has a Bayesian bootstrap: see `Resampled`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from metricfit._results import Interval
from metricfit._types import Array
from metricfit.metrics._curve import Curve, Outcomes, bin_starts, counted_amount
from metricfit.metrics._measure import AUC, Measure, formula, value
from metricfit.metrics._tie_groups import TieGroups, ratio

Figure: TypeAlias = Measure | str  # A measure, or the name of one of the `threshold_figures`.

Z = 1.959963984540054
THRESHOLD_FIGURES = ("flagged", "precision", "recall", "fpr")
# How many degrees of freedom the model of AUC's variance counts for, beside DeLong's estimate.
_MODEL_FREEDOM = 4.0
# More groups of rows than this are drawn several at a time, which leaves the variance as it is.
_MOST_CLUSTERS = 400
DRAWS = 600
UNSEEN_ROWS = 0.7
# Bins are narrow at the top of the list, where most measures look.
_SHARES = np.concatenate([np.geomspace(1e-6, 0.1, 20, endpoint=False), np.linspace(0.1, 0.95, 15), [0.99]])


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
    """The figures to report at a threshold. With amounts, the share of them that is flagged is one."""
    return THRESHOLD_FIGURES if curve.amounts is None else (*THRESHOLD_FIGURES, "amount")


def needs_threshold(figure: Figure) -> bool:
    return isinstance(figure, str) or figure.needs_threshold


def _formula(figure: Figure, curve: Curve, threshold: float) -> Callable[[TieGroups], Array]:
    """The figure as a function of masses that are laid out like the curve's."""
    if isinstance(figure, Measure):
        return formula(figure, curve, threshold)
    return partial(TieGroups.at_cut, name=figure, cut=curve.cut(threshold))


def figure_value(figure: Figure, curve: Curve, threshold: float) -> float:
    if isinstance(figure, Measure):
        return value(figure, curve, threshold)
    return float(np.clip(curve.groups.at_cut(figure, curve.cut(threshold)), 0, 1))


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
    """Wilson's limits with the continuity correction of half a row, which keeps them true near 0 and 1."""
    low, high = wilson(np.clip(share + np.array([-0.5, 0.5]) / rows, 0, 1), np.array(rows), z)
    return float(low[0]), float(high[1])


def student(freedom: float) -> float:
    """Student's 97.5% quantile over the normal one, by its series. At one degree of freedom it is too low."""
    return 1 + (Z**2 + 1) / (4 * freedom) + (5 * Z**4 + 16 * Z**2 + 3) / (96 * freedom**2)


def _resampling_bins(curve: Curve, cuts: Iterable[int]) -> tuple[Array, Array]:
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
    return np.insert(values, [0, values.shape[-1]], 0, axis=-1)


def draw_masses(mass: Array, squares: Array, widen: float, rng: np.random.Generator) -> Array:
    """Draw each bin's mass from the gamma distribution with its mean and variance, shaped (DRAWS, bins)."""
    filled = np.flatnonzero((mass > 0) & (squares > 0))
    scale = squares[filled] / mass[filled] * widen**2
    drawn = np.zeros((DRAWS, len(mass)))
    drawn[:, filled] = rng.standard_gamma(mass[filled] / scale, (DRAWS, len(filled))) * scale
    return drawn


def _draw_amounts(curve: Curve, widen: float, rng: np.random.Generator) -> Array | None:
    return None if curve.amounts is None else draw_masses(curve.amounts[0], curve.amounts[1], widen, rng)


def _usual_amount(curve: Curve) -> float:
    """The weighted amount of the positive that a random unit of money lies in."""
    return 0.0 if curve.amounts is None else float(ratio(curve.amounts[1].sum(), curve.amounts[0].sum()))


class Resampled:
    """A Bayesian bootstrap of a curve in a few hundred bins, at a cost that does not grow with the rows.

    A plain bootstrap cannot imagine an error that it has not seen. So the lower limit comes from the `worst`
    draws, with most of one extra row of each class in the worst place, and the upper limit from the `best`.
    For a proportion, that lies between Jeffreys and Clopper-Pearson.
    """

    def __init__(self, figure: Figure, curve: Curve, threshold: float, seed: int, widen: float) -> None:
        """Resample. If the figure has a threshold, the rows on each side of it are kept apart."""
        starts, merged = _resampling_bins(curve, [curve.cut(threshold)] if needs_threshold(figure) else [])
        binned = curve.binned(starts)
        merged = _pad(merged)
        padded = binned.regrouped(np.concatenate([[np.inf], binned.scores, [-np.inf]]), _pad)

        rng = np.random.default_rng(seed)
        pos = draw_masses(padded.pos, padded.pos_squares, widen, rng)
        neg = draw_masses(padded.neg, padded.neg_squares, widen, rng)
        unseen = rng.standard_gamma(UNSEEN_ROWS, (DRAWS, 2)) * curve.row_weights * widen**2
        worst, best = TieGroups(pos.copy(), neg.copy(), merged), TieGroups(pos, neg, merged)
        if (amount := _draw_amounts(padded, widen, rng)) is not None:
            unseen_amount = unseen[:, :1] / curve.row_weights[0] * _usual_amount(curve)
            ends = unseen_amount * np.eye(len(merged))[[-1, 0], None]
            worst, best = replace(worst, amount=amount + ends[0]), replace(best, amount=amount + ends[1])
        worst.pos[:, -1], worst.neg[:, 0] = unseen.T
        best.pos[:, 0], best.neg[:, -1] = unseen.T

        self.scores = padded.scores
        self.masses = replace(padded.groups, merged=merged), worst, best  # The observed ones come first.
        self._formula = _formula(figure, padded, threshold)
        self._definition = figure.definition if isinstance(figure, Measure) else None
        inverse_rows = ratio(np.array(curve.row_weights), np.array([curve.positives, curve.negatives]))
        self._noise = widen * float(np.sqrt(inverse_rows.sum()))  # √(1/P + 1/N), in effective rows.

    def estimate(self, exact: float, corrected: Sequence[TieGroups] = ()) -> Estimate:
        """The figure's `exact` value with its 95% limits, which are moved by what binning did to it.

        `corrected` takes the place of `masses`, to allow for wrong labels.
        """
        binned, *draws = map(self._formula, corrected or self.masses)
        ordered = np.sort(draws, axis=1)
        tail = round(0.025 * (DRAWS + 1)) - 1
        low, high = ordered[:, tail].min() + exact - binned, ordered[:, -1 - tail].max() + exact - binned
        if self._definition and (by_chance := self._definition.by_chance):
            # Draws overshoot a maximum as it overshoots the truth, so the upper limit is mirrored too.
            low = min(low, 2 * exact - high) if exact > by_chance * self._noise else 0.0
        bounds = self._definition.limits if self._definition else (0, 1)
        low, high = np.clip([min(low, exact), max(high, exact)], *bounds).tolist()
        return Estimate(exact, low, high)


def _placements(curve: Curve, auc: float) -> tuple[Array, Array]:
    """By group, the influence on AUC of a unit of positive weight, and of a unit of negative weight."""
    groups = curve.groups
    beaten = 1 - (groups.fp[:-1] + curve.neg / 2) / curve.negatives
    beating = (groups.tp[:-1] + curve.pos / 2) / curve.positives
    return (beaten - auc) / curve.positives, (beating - auc) / curve.negatives


def delong(curve: Curve, auc: float) -> tuple[float, float]:
    """DeLong's variance of AUC, and Satterthwaite's degrees of freedom for that variance."""
    variance = unsteadiness = 0.0
    classes = _placements(curve, auc), (curve.pos_squares, curve.neg_squares), curve.effective_rows
    for influence, squares, rows, row_weight in zip(*classes, curve.row_weights):
        influence *= influence
        variance += float(influence @ squares) * rows / max(rows - 1, 1)
        unsteadiness += float((influence * influence) @ squares) * row_weight**2
    return variance, 2 * variance**2 / unsteadiness if unsteadiness > 0 else 0.0


def _bisect(inside: float, outside: float, holds: Callable[[float], bool]) -> float:
    """The last value on the way from `inside` to `outside` for which a condition holds."""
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
    positives, negatives = curve.effective_rows

    def modelled(a: float) -> float:
        shape = (1 - a) / (2 - a) + a / (1 + a)
        return a * (1 - a) * (1 + ((positives + negatives) / 2 - 1) * shape) / (positives * negatives)

    variance, freedom = delong(curve, auc)
    scale = 1.0
    if modelled(auc) > 0:
        scale = (freedom * variance / modelled(auc) + _MODEL_FREEDOM) / (freedom + _MODEL_FREEDOM)

    def plausible(a: float) -> bool:
        return (a - auc) ** 2 <= (Z * widen) ** 2 * scale * modelled(a)

    return Estimate(auc, _bisect(auc, 0.0, plausible), _bisect(auc, 1.0, plausible))


def estimate(
    figure: Figure, curve: Curve, threshold: float = 0.0, *, seed: int = 0, widen: float = 1.0
) -> Estimate:
    """A figure with its interval. `widen` multiplies the standard error."""
    if isinstance(figure, Measure) and (rescaled := figure.definition.of_auc):
        return Estimate(*map(rescaled, astuple(_auc_estimate(curve, widen))))
    exact = figure_value(figure, curve, threshold)
    if needs_threshold(figure):
        curve, threshold = curve.decided(threshold), 0.0
    return Resampled(figure, curve, threshold, seed, widen).estimate(exact)


def _clusters(rows: Outcomes) -> Array:
    """Numbers from 0 for the rows that are drawn together."""
    numbers = np.arange(len(rows.y)) if rows.group is None else np.unique(rows.group, return_inverse=True)[1]
    return numbers % _MOST_CLUSTERS


def _draw_clusters(
    rows: Outcomes, clusters: Array, threshold: float, factors: Array
) -> tuple[Curve, TieGroups]:
    """The curve in bins, and its masses once the clusters are multiplied by each line of `factors`."""
    curve, count = rows.curve, factors.shape[1]
    starts, merged = _resampling_bins(curve, [curve.cut(threshold)])
    place = np.searchsorted(-curve.scores[starts], -np.asarray(rows.scores, np.float64), side="right") - 1
    cells = (rows.y * count + clusters) * len(starts) + place.clip(min=0)

    def masses(weight: Array | None) -> Array:
        return factors @ np.bincount(cells, weight, 2 * count * len(starts)).reshape(2, count, -1)

    neg, pos = masses(rows.weight)
    weight = 1.0 if rows.weight is None else rows.weight
    amount = None if rows.amount is None else masses(weight * counted_amount(rows.amount))[1]
    return curve.binned(starts), TieGroups(pos, neg, merged, amount=amount)


def few_groups_factor(influence: Array) -> float:
    """The factor on a standard error that comes from groups, each with this influence on the figure.

    Few or unequal groups give an unsteady spread, so Student's quantile replaces the normal one.
    """
    squares = influence**2
    freedom = max(min(len(influence) - 1, 3 * squares.sum() ** 2 / max(squares @ squares, 1e-300)), 1.0)
    # Resampling few groups understates their spread. The constants are from `benchmarks/honesty.py`.
    return student(freedom) * math.sqrt(1 + max(2 / freedom, 7 / (freedom + 8)))


def design_effects(
    measures: Mapping[str, Measure], rows: Outcomes, threshold: float, seed: int
) -> dict[str, float]:
    """The factor, at least 1, by which grouping widens the standard error of each measure and figure.

    Whole groups are resampled, and so are single rows. The ratio of a figure's two spreads scales its usual
    interval, as Korn and Graubard (1998) do for a proportion.
    """
    ungrouped = rows.group is None or not (clusters := _clusters(rows)).any()
    if ungrouped or min(rows.curve.positives, rows.curve.negatives) <= 0:
        return dict.fromkeys([*measures, *THRESHOLD_FIGURES, "amount"], 1.0)
    rng = np.random.default_rng([seed, 2])
    factors = rng.standard_exponential((DRAWS, clusters.max() + 1))
    binned, by_group = _draw_clusters(rows, clusters, threshold, factors)
    by_row = TieGroups(
        draw_masses(binned.pos, binned.pos_squares, 1.0, rng),
        draw_masses(binned.neg, binned.neg_squares, 1.0, rng),
        by_group.merged,
        amount=_draw_amounts(binned, 1.0, rng),
    )

    def effect(figure: Figure, otherwise: float) -> float:
        together, apart = map(_formula(figure, binned, threshold), (by_group, by_row))
        if apart.std() < 1e-12:  # No error was seen, so the figure itself cannot tell.
            return otherwise
        influence = (together - together.mean()) @ (factors - 1)
        return max(1.0, few_groups_factor(influence) * float(together.std() / apart.std()))

    usual = effect(AUC, 1.0)
    figures: dict[str, Figure] = {**measures, **{name: name for name in threshold_figures(binned)}}
    return {key: effect(figure, usual) for key, figure in figures.items()}


def full_design_effect(effect: float, share: float) -> float:
    """The design effect of whole groups, from that of a share of their rows: it grows with their size."""
    return float(np.sqrt(1 + (effect**2 - 1) / share))


def paired_error(
    measure: Measure, sides: tuple[Outcomes, Outcomes], thresholds: tuple[float, float], seed: int
) -> float:
    """The standard error of the gap in a measure between two scorings of the same rows.

    A count of rows in the measure must have been turned into a share.
    """
    if rescaled := measure.definition.of_auc:
        return (rescaled(1.0) - rescaled(0.0)) * _paired_delong(*sides)
    clusters = _clusters(sides[0])
    factors = np.random.default_rng([seed, 3]).standard_exponential((DRAWS, clusters.max() + 1))
    draws, steps = [], []
    for side, threshold in zip(sides, thresholds):
        binned, drawn = _draw_clusters(side, clusters, threshold, factors)
        figure = formula(measure, binned, threshold)
        draws.append(figure(drawn))
        best, worst = (figure(_with_a_positive(binned, drawn.merged, at)) for at in (0, -1))
        steps.append(float(best - worst))
    gaps = draws[0] - draws[1]
    widen = 1.0 if sides[0].group is None else few_groups_factor((gaps - gaps.mean()) @ (factors - 1))
    # Draws cannot imagine a row on which the scores disagree, if none was seen. One is added, as in Wilson's.
    return widen * math.hypot(gaps.std(), max(steps))


def _with_a_positive(curve: Curve, merged: Array | None, at: int) -> TieGroups:
    """The curve's masses, with one more positive row in the group `at`."""
    groups, one = curve.groups, np.eye(len(curve.scores))[at]
    amount = None if groups.amount is None else groups.amount + one * _usual_amount(curve)
    return replace(groups, pos=groups.pos + one * curve.row_weights[0], merged=merged, amount=amount)


def _paired_delong(first: Outcomes, second: Outcomes) -> float:
    """The standard error of a gap in AUC, by DeLong et al. (1988), or with groups Obuchowski (1997)."""
    weight = 1.0 if first.weight is None else first.weight
    influence = weight * (auc_influence(first) - auc_influence(second))
    if first.group is not None and _clusters(first).any():
        influence = np.bincount(np.unique(first.group, return_inverse=True)[1], influence)
        return few_groups_factor(influence) * float(np.linalg.norm(influence))
    classes = zip((influence[first.y], influence[~first.y]), first.curve.effective_rows)
    return math.sqrt(sum(part @ part * rows / max(rows - 1, 1) for part, rows in classes))


def auc_influence(rows: Outcomes) -> Array:
    curve = rows.curve
    at = curve.groups_of(rows.scores)
    positive, negative = _placements(curve, value(AUC, curve))
    return np.where(rows.y, positive[at], negative[at])
