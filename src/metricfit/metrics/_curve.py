"""Scored rows as tie groups. Every measure, interval, threshold and plot is computed from these.

Which row weights can be used. Sums of their squares and products must not overflow or vanish.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, listed, quote
from metricfit._types import Array
from metricfit.metrics._formulas import Groups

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


def check_weights(weight: Array) -> Array:
    """A flat float64 `sample_weight` as it can be used, or an error that names its first bad cell."""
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


_CONVENTIONS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))


def _column(values: ArrayLike, name: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must hold one value per row: {error}") from None
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        hint = " From predict_proba, pass the positive class's column." if name == "scores" else ""
        raise InputError(f"{name} must hold one value per row, but its shape is {array.shape}.{hint}")
    return array


def _numbers(values: ArrayLike, name: str, rows: int) -> Array:
    array = _column(values, name)
    if len(array) != rows:
        raise InputError(f"y has {rows:,} rows but {name} has {len(array):,}. They must match row by row.")
    try:
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        return np.ascontiguousarray(array, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be real numbers: {error}.") from None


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


def is_blank(label: Any) -> bool:
    """Whether a label is None, NaN or the like."""
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        return True


def _spelling(label: Any) -> str:
    return str(label).strip().lower().removesuffix(".0")


def _positive_of(distinct: list[Any], pos_label: Any, name: str) -> list[Any]:
    """Which of the distinct labels are positive."""
    if any(is_blank(label) for label in distinct):
        raise InputError(f"{name} holds a missing label (NaN or None). Leave those rows out.")
    shown = listed(sorted(distinct, key=str), 10)
    if pos_label is not None:
        if pos_label not in distinct and len(distinct) > 1:
            raise InputError(f"pos_label is {quote(pos_label)}, but the labels are {shown}.")
        return [label for label in distinct if label == pos_label]
    for pair in _CONVENTIONS:
        if {_spelling(label) for label in distinct} <= set(pair):
            return [label for label in distinct if _spelling(label) == pair[1]]
    if len(distinct) == 1:
        raise InputError(f"{name} has only one class, {shown}. Both classes are needed.")
    raise InputError(
        f"{name} has {len(distinct):,} distinct labels ({shown}), and which is positive is never guessed. "
        "Pass pos_label, or use 0 and 1."
    )


def check_labels(y: ArrayLike, pos_label: Any = None, name: str = "y") -> Array:
    """Labels as booleans. Without `pos_label` they must be 0/1, ±1, true/false or yes/no."""
    labels = _column(y, name)
    if not len(labels):
        raise InputError(f"{name} is empty. At least one row of each class is needed.")
    if pos_label is None and labels.dtype.kind == "b":
        return np.ascontiguousarray(labels)
    if pos_label is None and labels.dtype.kind in "iuf":
        positive = labels == 1
        others = len(labels) - np.count_nonzero(positive)
        if others == np.count_nonzero(labels == 0) or others == np.count_nonzero(labels == -1):
            return positive
    distinct = list(set(labels.tolist())) if labels.dtype == object else np.unique(labels).tolist()
    positive = np.zeros(len(labels), bool)
    for label in _positive_of(distinct, pos_label, name):
        positive |= labels == label
    return positive


def check_rows(
    y: ArrayLike, scores: ArrayLike, sample_weight: ArrayLike | None = None, pos_label: Any = None
) -> tuple[Array, Array, Array | None]:
    """Labels, finite scores and weights, as the internal functions take them."""
    labels = check_labels(y, pos_label)
    values = _numbers(scores, "scores", len(labels))
    check_finite(values)
    if sample_weight is None:
        return labels, values, None
    return labels, values, check_weights(_numbers(sample_weight, "sample_weight", len(labels)))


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
