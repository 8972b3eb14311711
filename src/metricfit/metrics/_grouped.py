"""How much rows that come in groups widen each figure's interval.

Whole groups are resampled, and so are single rows. The ratio of a figure's two spreads scales its usual
interval, as Korn and Graubard (1998) do for a proportion. Few or unequal groups give an unsteady spread, so
Student's quantile then replaces the normal one.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve, at_stake
from metricfit.metrics._formulas import Groups
from metricfit.metrics._intervals import (
    DRAWS,
    THRESHOLD_FIGURES,
    draw_amounts,
    draw_masses,
    effective_rows,
    placements,
    resampling_bins,
    student,
    threshold_figures,
    usual_amount,
)
from metricfit.metrics._measure import AUC, Measure, formula, value

# More groups than this are drawn several at a time, which leaves the variance as it is.
_MOST_GROUPS = 400


@dataclass(frozen=True)
class Outcomes:
    """Labelled rows with their scores."""

    y: Array
    scores: Array
    weight: Array | None = None
    group: Array | None = None
    amount: Array | None = None

    def __getitem__(self, index: slice | Array) -> "Outcomes":
        columns = (self.y, self.scores, self.weight, self.group, self.amount)
        return Outcomes(*(None if column is None else column[index] for column in columns))  # type: ignore[arg-type]

    @property
    def fewest_of_a_class(self) -> int:
        """The rows of the rarer class, among those with some weight."""
        return int(np.bincount(self.y if self.weight is None else self.y[self.weight > 0], minlength=2).min())

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.y, self.scores, self.weight, self.amount)

    @cached_property
    def lots(self) -> Array:
        """Numbers from 0 for the rows that are drawn together."""
        own = np.arange(len(self.y)) if self.group is None else np.unique(self.group, return_inverse=True)[1]
        return own % _MOST_GROUPS

    def drawn(self, threshold: float, factors: Array) -> tuple[Curve, Groups]:
        """The curve in bins, and its masses once the lots are multiplied by each row of `factors`."""
        curve, count = self.curve, factors.shape[1]
        starts, merged = resampling_bins(curve, [curve.cut(threshold)])
        place = np.searchsorted(-curve.scores[starts], -np.asarray(self.scores, np.float64), side="right") - 1
        cells = (self.y * count + self.lots) * len(starts) + place.clip(min=0)

        def masses(weight: Array | None) -> Array:
            return factors @ np.bincount(cells, weight, 2 * count * len(starts)).reshape(2, count, -1)

        neg, pos = masses(self.weight)
        weight = 1.0 if self.weight is None else self.weight
        amount = None if self.amount is None else masses(weight * at_stake(self.amount))[1]
        return curve.binned(starts), Groups(pos, neg, merged, amount=amount)


def for_few_groups(pulls: Array) -> float:
    """The factor on a standard error that comes from groups, each with this pull on the figure."""
    squares = pulls**2
    freedom = max(min(len(pulls) - 1, 3 * squares.sum() ** 2 / max(squares @ squares, 1e-300)), 1.0)
    # Resampling few groups understates their spread. The constants are from `benchmarks/honesty.py`.
    return student(freedom) * math.sqrt(1 + max(2 / freedom, 7 / (freedom + 8)))


def design_effects(
    measures: Mapping[str, Measure], rows: Outcomes, threshold: float, seed: int
) -> dict[str, float]:
    """The factor, at least 1, on the standard error of each measure and of each figure at the threshold."""
    names = (*THRESHOLD_FIGURES, "amount")
    if rows.group is None or min(rows.curve.positives, rows.curve.negatives) <= 0 or not rows.lots.any():
        return dict.fromkeys([*measures, *names], 1.0)
    rng = np.random.default_rng([seed, 2])
    factors = rng.standard_exponential((DRAWS, rows.lots.max() + 1))
    binned, by_group = rows.drawn(threshold, factors)
    by_row = Groups(
        draw_masses(binned.pos, binned.pos_squares, 1.0, rng),
        draw_masses(binned.neg, binned.neg_squares, 1.0, rng),
        by_group.merged,
        amount=draw_amounts(binned, 1.0, rng),
    )

    def effect(figure: Callable[[Groups], Array], otherwise: float) -> float:
        together, apart = figure(by_group), figure(by_row)
        if apart.std() < 1e-12:  # No error was seen, so the figure itself cannot tell.
            return otherwise
        pulls = (together - together.mean()) @ (factors - 1)
        return max(1.0, for_few_groups(pulls) * float(together.std() / apart.std()))

    usual = effect(formula(AUC, binned), 1.0)
    figures = {key: formula(measure, binned, threshold) for key, measure in measures.items()}
    figures |= {
        name: partial(Groups.at_cut, name=name, cut=binned.cut(threshold))
        for name in threshold_figures(binned)
    }
    return {key: effect(figure, usual) for key, figure in figures.items()}


def unthinned(effect: float, share: float) -> float:
    """The design effect of whole groups, from that of a share of their rows: it grows with their size."""
    return float(np.sqrt(1 + (effect**2 - 1) / share))


def paired_error(
    measure: Measure, sides: tuple[Outcomes, Outcomes], thresholds: tuple[float, float], seed: int
) -> float:
    """The sides differ only in their scores. A count of rows must have been turned into a share."""
    if rescaled := measure.definition.of_auc:
        return (rescaled(1.0) - rescaled(0.0)) * _delong(*sides)
    factors = np.random.default_rng([seed, 3]).standard_exponential((DRAWS, sides[0].lots.max() + 1))
    draws, steps = [], []
    for side, threshold in zip(sides, thresholds):
        binned, drawn = side.drawn(threshold, factors)
        figure = formula(measure, binned, threshold)
        draws.append(figure(drawn))
        best, worst = (figure(_with_a_positive(binned, drawn.merged, at)) for at in (0, -1))
        steps.append(float(best - worst))
    gaps = draws[0] - draws[1]
    widen = 1.0 if sides[0].group is None else for_few_groups((gaps - gaps.mean()) @ (factors - 1))
    # Draws cannot imagine a row on which the scores disagree, if none was seen. One is added, as in Wilson's.
    return widen * math.hypot(gaps.std(), max(steps))


def _with_a_positive(curve: Curve, merged: Array | None, at: int) -> Groups:
    groups, one = curve.groups, np.eye(len(curve.scores))[at]
    amount = None if groups.amount is None else groups.amount + one * usual_amount(curve)
    return replace(groups, pos=groups.pos + one * curve.row_weights[0], merged=merged, amount=amount)


def _delong(first: Outcomes, second: Outcomes) -> float:
    """DeLong, DeLong and Clarke-Pearson (1988), or with groups Obuchowski (1997)."""
    pulls = (_pulls(first) - _pulls(second)) * (1.0 if first.weight is None else first.weight)
    if first.group is not None and first.lots.any():
        pulls = np.bincount(np.unique(first.group, return_inverse=True)[1], pulls)
        return for_few_groups(pulls) * float(np.linalg.norm(pulls))
    classes = zip((pulls[first.y], pulls[~first.y]), effective_rows(first.curve))
    return math.sqrt(sum(own @ own * rows / max(rows - 1, 1) for own, rows in classes))


def _pulls(rows: Outcomes) -> Array:
    curve = rows.curve
    at = np.searchsorted(-curve.scores, -rows.scores).clip(max=len(curve.scores) - 1)
    positive, negative = placements(curve, value(AUC, curve))
    return np.where(rows.y, positive[at], negative[at])
