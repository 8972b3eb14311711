"""A budget for each period, over units such as cards: the measures of the top, period by period."""

import math
from dataclasses import dataclass, replace

import numpy as np

from metricfit._sampling import ParallelArrays
from metricfit._types import Array
from metricfit.metrics._curve import Curve, Outcomes, counted_amount
from metricfit.metrics._intervals import Estimate, Z, student, wilson
from metricfit.metrics._measure import Measure
from metricfit.metrics._thresholds import Rule
from metricfit.metrics._tie_groups import SLACK, ratio

PERIOD, UNIT, WHOLE = range(3)  # The columns of a row's `slot`. The last is the weight of its whole period.


def with_wholes(slots: Array, weight: Array | None) -> Array:
    """The slots of a whole table's rows, by which any part of them gets its part of each budget."""
    member = np.unique(slots[:, PERIOD], return_inverse=True)[1]
    return np.column_stack([slots[:, :WHOLE], np.bincount(member, weight)[member]])


def periods_in(slots: Array) -> int:
    return len(np.unique(slots[:, PERIOD]))


@dataclass
class Cases(ParallelArrays):
    """One entry for each unit in each period. They are in order of period, and then the highest first."""

    period: Array
    unit: Array
    y: Array  # Whether any of its rows is positive.
    scores: Array  # Its highest.
    weight: Array  # That of its highest row, or if it is positive of its highest positive one.
    amount: Array  # What its positive rows hold.
    part: Array  # The share of its period's rows that it holds, or 0 if the rows are all of the period's.
    row: Array  # The place of its highest row, or any other number that goes with that row.

    @classmethod
    def of(cls, rows: Outcomes) -> "Cases":
        slots, weight = rows.slots, np.ones(len(rows.y)) if rows.weight is None else rows.weight
        assert slots is not None
        amount = 0.0 if rows.amount is None else counted_amount(rows.amount)
        part = ratio(weight, slots[:, WHOLE]) if slots.shape[1] > WHOLE else 0 * weight
        columns = rows.y, rows.scores, weight, amount * weight * rows.y, part, np.arange(len(weight))
        return cls(slots[:, PERIOD], slots[:, UNIT], *columns).merged()

    @classmethod
    def if_any(cls, rows: Outcomes) -> "Cases | None":
        return None if rows.slots is None else cls.of(rows)

    def merged(self) -> "Cases":
        """These entries with one for each unit in a period. Ties keep their order."""
        rows = self[np.lexsort((-self.scores, self.unit, self.period))]
        first = np.flatnonzero(_starts(rows.period, rows.unit))
        if not len(first):
            return rows
        highest, places = rows[first], np.arange(len(rows))
        positive = np.minimum.reduceat(np.where(rows.y, places, len(rows)), first)
        y, sums = (
            positive < len(rows),
            {n: np.add.reduceat(getattr(rows, n), first) for n in ("amount", "part")},
        )
        cases = replace(highest, y=y, weight=rows.weight[np.where(y, positive, first)], **sums)
        return cases[np.lexsort((cases.row, -cases.scores, cases.period))]

    @property
    def member(self) -> Array:
        """The number of each one's period, from 0."""
        return np.cumsum(_starts(self.period)) - 1

    def above(self, weight: Array) -> Array:
        """The weight of the entries before each in its period."""
        before = np.cumsum(weight) - weight
        return before - before[_starts(self.period)][self.member]

    def parts(self) -> Array:
        """The share of each period that these entries hold."""
        parts = np.bincount(self.member, self.part)
        return np.where(parts > 0, parts, 1.0)

    def budgets(self, top: float) -> Array:
        """The weight that each period may list: a count of entries, or a share of them."""
        totals = np.bincount(self.member, self.weight)
        return np.minimum(top * self.parts(), totals) if isinstance(top, int) else top * totals

    def listed(self, top: float) -> Array:
        """Which entries a queue holds."""
        budgets = np.ceil(self.budgets(top) * (1 - SLACK))
        return self.above(self.weight) < budgets[self.member]

    def chances(self, top: float) -> Array:
        """Each entry's chance of being listed. Tied ones share the places that are left."""
        first = _starts(self.period, self.scores)
        tie = np.cumsum(first) - 1
        room = (self.budgets(top)[self.member] - self.above(self.weight))[first]
        return ratio(room, np.bincount(tie, self.weight)).clip(0, 1)[tie]

    def values(self, measure: Measure) -> tuple[Array, Array]:
        """A measure of the top in each period, and how much each counts: not at all where it has none."""
        assert measure.top is not None
        member, chances = self.member, self.chances(measure.top)
        found = self.amount if measure.definition.by_amount else self.y * self.weight
        hits, held = np.bincount(member, found * chances), np.bincount(member, found)
        if measure.definition.by_amount:
            return ratio(hits, held), self.parts() * (held > 0)
        precision = ratio(hits, self.budgets(measure.top))
        if measure.kind == "prec":
            return precision, self.parts()
        return ratio(precision * np.bincount(member, self.weight), held), self.parts() * (held > 0)

    def value(self, measure: Measure) -> float:
        values, counts = self.values(measure)
        return float(ratio(values @ counts, counts.sum()))

    def estimate(self, measure: Measure, widen: float = 1.0) -> Estimate:
        """The mean over the periods. Its interval is by their spread, or by the chance in so few hits."""
        assert measure.top is not None
        value, (lowest, highest) = self.value(measure), measure.definition.limits
        listed = float(self.budgets(measure.top).sum())
        hits = float(self.chances(measure.top) @ (self.y * self.weight))
        unit = 1.0 if measure.kind == "prec" else (value or 1.0) * listed / (hits or 1.0)
        low, high = wilson(np.array(hits / listed), np.array(listed))
        by_chance = unit * np.array([hits / listed - low, high - hits / listed])
        below, above = widen * np.maximum(by_chance, spread_reach(*self.values(measure)))
        return Estimate(value, max(value - below, lowest), min(value + above, highest))

    def cut(self, top: float) -> float:
        """The score that as many entries reach, over all the periods, as their budgets allow."""
        order = np.argsort(-self.scores)
        place = np.cumsum(self.weight[order]).searchsorted(self.budgets(top).sum() * (1 - SLACK))
        return float(self.scores[order].take(place, mode="clip"))


def for_units(rule: Rule, cases: Cases | None, curve: Curve) -> Rule:
    """With `cases`, turn a rule of the top into the share of the rows that the listed units have."""
    if cases is None or rule.kind != "top":
        return rule
    listed = (curve.pos + curve.neg)[curve.scores >= cases.cut(rule.value)].sum()
    return Rule("top", float(np.clip(listed / curve.total, 1e-12, 1)))


def spread_reach(values: Array, counts: Array) -> float:
    """Half of the interval for the mean of some periods' values, which count so much each."""
    periods = float(ratio(counts.sum() ** 2, counts @ counts))
    if periods < 2:
        return 0.0
    variance = np.average((values - np.average(values, weights=counts)) ** 2, weights=counts)
    return Z * student(periods - 1) * math.sqrt(variance / (periods - 1))


def _starts(*keys: Array) -> Array:
    """Which entries differ from the one before them in any key."""
    starts = np.ones(len(keys[0]), bool)
    starts[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return starts
