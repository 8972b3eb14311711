"""Scored rows as tie groups. Every measure, interval, threshold and plot is computed from these."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricfit._errors import InputError
from metricfit._types import Array
from metricfit.metrics._formulas import Groups
from metricfit.metrics._inputs import check_finite


@dataclass(frozen=True, eq=False)
class Curve:
    """The distinct scores, highest first, with each class's weight at each.

    `pos_squares` and `neg_squares` sum the squared weights, which intervals need. `unit` is the weight
    of one row, to which a share of the list is rounded up, or 0 if rows have no common weight. `own` is
    set only on curves corrected for wrong labels: see `Groups`. `amounts`, shaped (2, groups), has the
    positives' weighted amounts, and the sums of their squares.
    """

    scores: Array
    pos: Array
    neg: Array
    pos_squares: Array
    neg_squares: Array
    unit: float = 1.0
    own: Array | None = None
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
        amounts = None if amount is None else (pos * at_stake(amount[order])) ** np.array([[1], [2]])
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

    def binned(self, starts: Array) -> "Curve":
        """Join the groups from each of `starts` up to the next, under their middle score."""
        middles = (starts + np.append(starts[1:], len(self.scores)) - 1) // 2
        pos, neg = np.add.reduceat(self.pos, starts), np.add.reduceat(self.neg, starts)
        amounts = None if self.amounts is None else np.add.reduceat(self.amounts, starts, axis=1)
        if self.pos_squares is self.pos:
            return Curve(self.scores[middles], pos, neg, pos, neg, self.unit, None, amounts)
        squares = np.add.reduceat(self.pos_squares, starts), np.add.reduceat(self.neg_squares, starts)
        return Curve(self.scores[middles], pos, neg, *squares, self.unit, None, amounts)

    @cached_property
    def groups(self) -> Groups:
        """The masses, with `tp` and `fp`: their running totals from the top, starting at 0."""
        return Groups(
            self.pos, self.neg, own=self.own, amount=None if self.amounts is None else self.amounts[0]
        )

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

    def cut(self, threshold: float) -> int:
        """How many groups score above the threshold."""
        return len(self.scores) - int(np.searchsorted(self.scores[::-1], threshold, side="right"))

    def decided(self, threshold: float) -> "Curve":
        """The same rows in two groups, flagged or not, for which the threshold is 0."""
        cut = self.cut(threshold)
        sides = (self.pos, self.neg, self.pos_squares, self.neg_squares)
        pos, neg, pos_squares, neg_squares = (np.array([m[:cut].sum(), m[cut:].sum()]) for m in sides)
        amounts = self.amounts
        if amounts is not None:
            amounts = np.column_stack([amounts[:, :cut].sum(axis=1), amounts[:, cut:].sum(axis=1)])
        return Curve(np.array([1.0, -1.0]), pos, neg, pos_squares, neg_squares, self.unit, None, amounts)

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


def at_stake(amount: Array) -> Array:
    """Amounts as they are added up."""
    return np.fmax(np.asarray(amount, np.float64), 0.0)


def _common_unit(weight: Array) -> float:
    """Whole weights act as repeated rows, and equal weights as none."""
    if (weight == np.rint(weight)).all():
        return 1.0
    return float(weight[0]) if (weight == weight[0]).all() else 0.0


def bin_starts(totals: Sequence[Array], shares: Array) -> Array:
    """Starts of bins such that no bin of several groups straddles one of `shares` of any running total."""
    count = len(totals[0]) - 1
    crossing = np.concatenate([np.searchsorted(total, shares * total[-1]) for total in totals])
    starts = np.unique(np.concatenate([[0], crossing - 1, crossing]))
    return starts[(starts >= 0) & (starts < count)]
