"""The formulas of the measures, on groups of rows with the same score."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricfit._errors import InputError
from metricfit._types import Array

# Sums of weights round, so a limit that is met to this relative precision counts as met.
SLACK = 1e-11


def running(mass: Array) -> Array:
    """The mass flagged at each cut, from flagging nothing to flagging all."""
    total = np.zeros((*mass.shape[:-1], mass.shape[-1] + 1))
    np.cumsum(mass, axis=-1, out=total[..., 1:])
    return total


def non_decreasing(total: Array) -> Array:
    """A running total made non-decreasing: the middle of its upper and lower envelopes."""
    if (total[..., 1:] >= total[..., :-1]).all():
        return total
    upper = np.maximum.accumulate(total, axis=-1)
    lower = np.minimum.accumulate(total[..., ::-1], axis=-1)[..., ::-1]
    level = np.clip((upper + lower) / 2, 0, total[..., -1:])
    level[..., 0], level[..., -1] = 0, total[..., -1]
    return level


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, and 0 where the bottom is not positive."""
    return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0)


def _pick(values: Array, index: Array) -> Array:
    return np.take_along_axis(values, index[..., None], axis=-1)[..., 0]


def f_beta(tp: Array, fp: Array, positives: Array, beta: float) -> Array:
    """(1 + β²) TP / (β² P + TP + FP)."""
    return ratio((1 + beta**2) * tp, beta**2 * positives + tp + fp)


@dataclass(frozen=True)
class TieGroups:
    """The weight of each class in each group of tied scores, with the measures as formulas in those masses.

    Groups run along the last axis, highest score first, so one call serves one curve or many resampled
    ones. Masses may be negative, as they are once corrected for wrong labels.

    `merged` marks groups that stand for many distinct scores, and so can be cut through. `self_pairs` is the
    mass of pairs of a row with itself, which only corrected labels have. `amount` is the positives'.
    """

    pos: Array
    neg: Array
    merged: Array | None = None
    self_pairs: Array | None = None
    amount: Array | None = None

    @cached_property
    def tp(self) -> Array:
        return running(self.pos)

    @cached_property
    def fp(self) -> Array:
        return running(self.neg)

    @cached_property
    def caught(self) -> Array:
        """The positives' amount that is flagged at each cut."""
        if self.amount is None:
            raise InputError("To count money, fit or evaluate with --amount, naming the column of amounts.")
        return running(self.amount)

    @property
    def total(self) -> Array:
        return self.positives + self.negatives

    @property
    def positives(self) -> Array:
        return self.tp[..., -1]

    @property
    def negatives(self) -> Array:
        return self.fp[..., -1]

    def _reach(self, axis: Array, limit: Array) -> tuple[Array, Array]:
        """The group in which a rising `axis` passes `limit`, and how much of that group comes first."""
        group = np.asarray(np.count_nonzero(axis[..., 1:-1] <= limit[..., None] * (1 + SLACK), axis=-1))
        start = _pick(axis, group)
        width = _pick(axis, group + 1) - start
        return group, np.where(width > 0, np.clip(ratio(limit - start, width), 0, 1), 1.0)

    def _recall(self, group: Array, part: Array) -> Array:
        """Recall `part` of the way into a group. A true tie is flagged whole or not at all."""
        whole = part >= 1 - SLACK
        part = whole if self.merged is None else np.where(self.merged[group], part, whole)
        return ratio(_pick(self.tp, group) + part * _pick(self.pos, group), self.positives)

    def auc(self) -> Array:
        self_pairs = 0.0 if self.self_pairs is None else self.self_pairs.sum()
        ordered = np.einsum("...i,...i", self.neg, self.tp[..., :-1] + self.tp[..., 1:])
        return ratio((ordered - self_pairs) / 2, self.positives * self.negatives - self_pairs)

    def partial_auc(self, max_fpr: float) -> Array:
        fp = non_decreasing(self.fp)
        limit = max_fpr * self.negatives
        group, part = self._reach(fp, limit)
        end = int(group.max()) + 1
        heights = self.tp[..., :end] + self.pos[..., :end] / 2
        areas = running(np.diff(fp[..., : end + 1]) * heights)
        last = (limit - _pick(fp, group)) * (_pick(self.tp, group) + part * _pick(self.pos, group) / 2)
        return ratio(_pick(areas, group) + last, limit * self.positives)

    def average_precision(self) -> Array:
        tp, fp = self.tp[..., 1:], self.fp[..., 1:]
        if self.merged is not None:
            tp, fp = tp - self.merged * self.pos / 2, fp - self.merged * self.neg / 2
        hits = self.pos * tp if self.self_pairs is None else self.pos * tp + self.self_pairs
        return ratio(ratio(hits, tp + fp).sum(axis=-1), self.positives)

    def precision_in_top(self, mass: Array) -> Array:
        group, part = self._reach(self.tp + self.fp, mass)
        return ratio(_pick(self.tp, group) + part * _pick(self.pos, group), mass)

    def amount_in_top(self, mass: Array) -> Array:
        group, part = self._reach(self.tp + self.fp, mass)
        before, after = _pick(self.caught, group), _pick(self.caught, group + 1)
        return ratio(before + part * (after - before), self.caught[..., -1])

    def recall_at_fpr(self, limit: float) -> Array:
        return self._recall(*self._reach(non_decreasing(self.fp), limit * self.negatives))

    def recall_at_precision(self, limit: float) -> Array:
        surplus = self.tp - limit * (1 - SLACK) * (self.tp + self.fp)
        cuts = surplus.shape[-1]
        group = np.asarray(np.minimum(cuts - 1 - np.argmax(surplus[..., ::-1] >= 0, axis=-1), cuts - 2))
        before, after = _pick(surplus, group), _pick(surplus, group + 1)
        return self._recall(group, np.where(after >= 0, 1.0, ratio(before, before - after)))

    def at_cut(self, name: str, cut: int | slice, beta: float = 1.0) -> Array:
        """A figure of the decision that flags the first `cut` groups."""
        tp, fp = self.tp[..., cut], self.fp[..., cut]
        if name == "fbeta":
            return f_beta(tp, fp, self.positives, beta)
        if name == "amount":
            return ratio(self.caught[..., cut], self.caught[..., -1])
        top, bottom = {
            "accuracy": (tp + self.negatives - fp, self.total),
            "flagged": (tp + fp, self.total),
            "precision": (tp, tp + fp),
            "recall": (tp, self.positives),
            "fpr": (fp, self.negatives),
        }[name]
        return ratio(top, bottom)
