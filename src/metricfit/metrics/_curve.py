"""Scored rows as tie groups, with their weights checked.

Every measure, interval, threshold and plot is computed from a `Curve`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError
from metricfit._types import Array
from metricfit.metrics._tie_groups import TieGroups

# The range of a row's weight. Sums of squares and products of weights must not overflow or vanish.
_LIGHTEST, _HEAVIEST = 1e-50, 1e50
_NEGLIGIBLE = 1e-20  # As a share of another weight, this is lost in rounding.
WEIGHT_RANGE = f"0, or from {_LIGHTEST:g} to {_HEAVIEST:g}"


def screen_weights(weight: Array) -> tuple[Array, Array]:
    """The weights, and which of them must be refused.

    One that is too light becomes 0 if it is negligible beside the heaviest, as in the tail of a decay.
    """
    wrong = ~((weight >= 0) & (weight <= _HEAVIEST))
    light = (weight > 0) & (weight < _LIGHTEST)
    if not light.any():
        return weight, wrong
    negligible = light & (weight < _NEGLIGIBLE * weight[~wrong].max())
    return np.where(negligible, 0.0, weight), wrong | (light & ~negligible)


def checked_weight(sample_weight: ArrayLike | None, rows: int, *, all_zero: bool = False) -> Array | None:
    """One usable float64 weight for each row, or None. With `all_zero`, all may be 0."""
    if sample_weight is None:
        return None
    try:
        weight = np.asarray(sample_weight, dtype=np.float64, order="C")
    except ValueError as error:
        raise InputError(f"sample_weight must be real numbers: {error}.") from None
    if weight.ndim == 0:
        weight = np.full(rows, weight)
    if weight.shape != (rows,):
        raise InputError(f"sample_weight has shape {weight.shape}. Give one for each of the {rows} rows.")
    if not (all_zero or weight.any()):
        raise InputError("Every sample_weight is zero. At least one weight must be above zero.")
    screened, wrong = screen_weights(weight)
    if not wrong.any():
        return screened
    row = int(wrong.argmax())
    remedy = (
        f"A weight must be {WEIGHT_RANGE}. Multiply all the weights by one number."
        if 0 < weight[row] < np.inf
        else "Weights must be finite and not negative."
    )
    raise InputError(f"sample_weight is {weight[row]} at position {row:,}. {remedy}")


def check_finite(scores: Array) -> None:
    """Refuse scores that cannot be ranked."""
    finite = np.isfinite(scores)
    if not finite.all():
        first = int(finite.argmin())
        what = "NaN" if np.isnan(scores[first]) else "infinite"
        raise InputError(
            f"The score at position {first:,} is {what}, and {np.count_nonzero(~finite):,} of "
            f"{len(scores):,} scores are not finite. Give every row a finite score, or leave those rows out."
        )


@dataclass(frozen=True, eq=False)
class Curve:
    """The distinct scores, highest first, with each class's weight at each.

    `pos_squares` and `neg_squares` sum the squared weights, which intervals need. `unit` is the weight
    of one row, to which a share of the list is rounded up, or 0 if rows have no common weight.
    `self_pairs` is set only on curves corrected for wrong labels: see `TieGroups`. `amounts`, shaped
    (2, groups), has the positives' weighted amounts, and the sums of their squares.
    """

    scores: Array
    pos: Array
    neg: Array
    pos_squares: Array
    neg_squares: Array
    unit: float = 1.0
    self_pairs: Array | None = None
    amounts: Array | None = None

    @classmethod
    def of(cls, y: Array, scores: Array, weight: Array | None = None, amount: Array | None = None) -> "Curve":
        """Group rows by score. Rows of zero weight are left out, and a missing or negative amount is 0."""
        y, scores = np.asarray(y, bool), np.asarray(scores, np.float64)
        check_finite(scores)
        if weight is None and amount is None:
            return cls._of_unweighted(y, scores)
        weight = np.ones(len(y)) if weight is None else np.asarray(weight, np.float64)
        order = np.argsort(scores)[::-1]
        if not weight.all():
            order = order[weight[order] > 0]
        weight = weight[order]
        pos = weight * y[order]
        neg = weight - pos
        amounts = None if amount is None else (pos * counted_amount(amount[order])) ** np.array([[1], [2]])
        return cls(scores[order], pos, neg, pos * pos, neg * neg, _common_unit(weight), None, amounts)._tied()

    @classmethod
    def _of_unweighted(cls, y: Array, scores: Array) -> "Curve":
        # Sorting values is much quicker than sorting indices, and a stable sort merges two runs in one sweep.
        runs = np.concatenate([np.sort(scores.compress(y)), np.sort(scores.compress(~y))])
        order = np.argsort(runs, kind="stable")[::-1]
        pos = (order < np.count_nonzero(y)).astype(np.float64)
        neg = 1 - pos
        return cls(runs[order], pos, neg, pos, neg)._tied()

    @classmethod
    def pooled(cls, curves: Sequence["Curve"]) -> "Curve":
        """The curve of all the rows of several."""
        curves = [curve for curve in curves if len(curve.scores)] or curves[:1]
        if len(curves) == 1:
            return curves[0]
        order = np.argsort(-np.concatenate([curve.scores for curve in curves]), kind="stable")
        scores, pos, neg, pos_squares, neg_squares = (
            np.concatenate([getattr(curve, name) for curve in curves])[order]
            for name in ("scores", "pos", "neg", "pos_squares", "neg_squares")
        )
        unit = curves[0].unit if len({curve.unit for curve in curves}) == 1 else 0.0
        known = [curve.amounts for curve in curves if curve.amounts is not None]
        amounts = np.hstack(known)[:, order] if len(known) == len(curves) else None
        return cls(scores, pos, neg, pos_squares, neg_squares, unit, None, amounts)._tied()

    def _tied(self) -> "Curve":
        differs = self.scores[1:] != self.scores[:-1]
        return self if differs.all() else self.binned(np.flatnonzero(np.r_[True, differs]))

    def reweighted(self, factor: Array) -> "Curve":
        """The curve with the weight of each score's rows multiplied by a factor."""
        amounts = None if self.amounts is None else self.amounts * [factor, factor**2]
        squares = self.pos_squares * factor**2, self.neg_squares * factor**2
        return Curve(self.scores, self.pos * factor, self.neg * factor, *squares, 0.0, None, amounts)

    def binned(self, starts: Array) -> "Curve":
        """Join the groups from each of `starts` up to the next, under their middle score."""
        middles = (starts + np.append(starts[1:], len(self.scores)) - 1) // 2
        return self.regrouped(self.scores[middles], lambda mass: np.add.reduceat(mass, starts, axis=-1))

    def regrouped(self, scores: Array, regroup: Callable[[Array], Array]) -> "Curve":
        """The curve at other scores. `regroup` rearranges each array of masses along its last axis."""
        pos, neg = regroup(self.pos), regroup(self.neg)
        unweighted = self.pos_squares is self.pos
        squares = (pos, neg) if unweighted else (regroup(self.pos_squares), regroup(self.neg_squares))
        amounts = None if self.amounts is None else regroup(self.amounts)
        return Curve(scores, pos, neg, *squares, self.unit, None, amounts)

    @cached_property
    def groups(self) -> TieGroups:
        """The masses, with `tp` and `fp`: their running totals from the top, starting at 0."""
        amount = None if self.amounts is None else self.amounts[0]
        return TieGroups(self.pos, self.neg, self_pairs=self.self_pairs, amount=amount)

    @property
    def positives(self) -> float:
        return float(self.groups.positives)

    @property
    def negatives(self) -> float:
        return float(self.groups.negatives)

    @property
    def total(self) -> float:
        return self.positives + self.negatives

    @cached_property
    def row_weights(self) -> tuple[float, float]:
        """The typical weight of a positive and of a negative. Mass over this is an effective row count."""
        pos = float(self.pos_squares.sum()) / self.positives if self.positives > 0 else 0.0
        neg = float(self.neg_squares.sum()) / self.negatives if self.negatives > 0 else 0.0
        return pos or neg, neg or pos

    @property
    def effective_rows(self) -> tuple[float, float]:
        """How many equally weighted positives and negatives would tell as much as these."""
        return self.positives / self.row_weights[0], self.negatives / self.row_weights[1]

    def groups_of(self, scores: Array) -> Array:
        """The number of the group that holds each score."""
        return np.searchsorted(-self.scores, -scores).clip(max=len(self.scores) - 1)

    def cut(self, threshold: float) -> int:
        """How many groups score above the threshold."""
        return len(self.scores) - int(np.searchsorted(self.scores[::-1], threshold, side="right"))

    def decided(self, threshold: float) -> "Curve":
        """The same rows in two groups, flagged or not, for which the threshold is 0."""
        cut = self.cut(threshold)

        def sides(mass: Array) -> Array:
            return np.stack([mass[..., :cut].sum(axis=-1), mass[..., cut:].sum(axis=-1)], axis=-1)

        return self.regrouped(np.array([1.0, -1.0]), sides)

    def require_both_classes(self, purpose: str) -> None:
        """Refuse rows that lack a class."""
        if not len(self.scores):
            raise InputError(f"{purpose} needs labelled rows with a weight above 0, and there are none.")
        if self.positives <= 0 or self.negatives <= 0:
            only = "negative" if self.positives <= 0 else "positive"
            raise InputError(
                f"{purpose} needs both classes, but there is only one class: every row that counts is "
                f"{only}. Check the labels, the positive label and any weights."
            )


def counted_amount(amount: Array) -> Array:
    """Amounts as floats, with 0 for a missing or negative one."""
    return np.fmax(np.asarray(amount, np.float64), 0.0)


def _common_unit(weight: Array) -> float:
    """The weight of one row, or 0. Whole weights act as repeated rows, and equal weights as none."""
    if (weight == np.rint(weight)).all():
        return 1.0
    return float(weight[0]) if (weight == weight[0]).all() else 0.0


def bin_starts(totals: Sequence[Array], shares: Array) -> Array:
    """Starts of bins such that no bin of several groups straddles one of `shares` of any running total."""
    count = len(totals[0]) - 1
    crossing = np.concatenate([np.searchsorted(total, shares * total[-1]) for total in totals])
    starts = np.unique(np.concatenate([[0], crossing - 1, crossing]))
    return starts[(starts >= 0) & (starts < count)]


@dataclass(frozen=True)
class Outcomes:
    """Labelled rows with their scores."""

    y: Array
    scores: Array
    weight: Array | None = None
    group: Array | None = None
    amount: Array | None = None
    slots: Array | None = None  # With --per or --unit. `_budget.py` reads them.

    def __getitem__(self, index: slice | Array) -> "Outcomes":
        columns = (self.y, self.scores, self.weight, self.group, self.amount, self.slots)
        return Outcomes(*(None if column is None else column[index] for column in columns))  # type: ignore[arg-type]

    @property
    def minority_rows(self) -> int:
        """The rows of the rarer class, among those with some weight."""
        return int(np.bincount(self.y if self.weight is None else self.y[self.weight > 0], minlength=2).min())

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.y, self.scores, self.weight, self.amount)
