"""The conditions that a card may use, and the sums over the training rows that meet each one."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.encoding import Encoding
from metricfit._features.rows import OTHER_CODE
from metricfit._jit import kernel
from metricfit._learners.cards.conditions import Condition, Test, encoded
from metricfit._learners.cards.cuts import round_cuts
from metricfit._learners.training_set import FeaturePlan
from metricfit._runtime import check_time
from metricfit._types import Array
from metricfit.metrics._tie_groups import ratio

# Nothing on a card is true of fewer rows, or of fewer people, so that it describes no one in particular.
FEWEST_ROWS, _FEWEST_GROUPS = 10, 5
MOST_ROWS, _MOST_COLUMNS = 100_000, 200  # A few items gain nothing from more.
_MOST_NAMED, _MOST_LISTED = 40, 5  # Values: of one column, and in one condition.
_PRIOR_ROWS = 20.0  # A value's share of positives is drawn towards that of all rows, by so many of them.
_EXACT = 2**23  # Up to this far from its centre, a whole number is stored exactly.


class _Question(NamedTuple):
    """A condition that holds in a run of its column's bins, and the one that holds in all the others."""

    start: int
    stop: int
    yes: Condition
    no: Condition
    sign: int = 0  # 1 if --monotone allows only `yes` to raise the score, and -1 if only `no`.


class _Column(NamedTuple):
    bins: Array  # Each row's.
    questions: list[_Question]
    strength: float = 0.0


@kernel
def _add(bins: Array, rows: Array, group: Array, values: Array, sums: Array) -> None:
    for column in bins:
        for at in range(len(rows)):
            place, within = column[np.uint64(rows[at])], np.uint64(group[at])
            for k in range(values.shape[1]):
                sums[place, within, k] += values[at, k]


class Questions:
    """Every condition worth asking of some rows, by number. Each even one is followed by its opposite.

    `masses` has each row's positive and negative weight, and a 1. The weights are scaled so that their sums
    vary as counts of rows do.
    """

    def __init__(self, rows: LabelledRows, labels: Array, features: FeaturePlan) -> None:
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.max()
        rate = np.clip(np.average(labels, weights=weight), 1e-6, 1 - 1e-6)
        weight = weight * weight.sum() * rate * (1 - rate) / max(weight**2 @ (labels - rate) ** 2, 1e-9)
        self.masses = np.column_stack([weight * labels, weight * (1 - labels), np.ones(len(rows))])
        self._groups = None if rows.group is None else np.unique(rows.group, return_inverse=True)[1]
        # Where the groups are few, as hospitals are, they are no people.
        self._fewest_groups = 0 if self._groups is None else min(_FEWEST_GROUPS, self._groups.max() // 10)

        found = map(self._usable, _columns(rows, self.masses, features))
        columns = heapq.nlargest(_MOST_COLUMNS, (c for c in found if c.questions), lambda c: c.strength)
        offsets = np.cumsum([0, *(column.bins.max() + 1 for column in columns)])
        self._bins = np.array([c.bins + first for c, first in zip(columns, offsets)], np.uint16)
        self._bins, self._bin_count = self._bins.reshape(len(columns), len(rows)), int(offsets[-1])
        questions = [question for column in columns for question in column.questions]
        self.column = np.repeat(np.arange(len(columns)), [2 * len(column.questions) for column in columns])
        runs = np.array([question[:2] for question in questions], int).reshape(-1, 2)
        self._start, self._stop = runs.T + offsets[self.column[::2]]
        self.conditions = [side for question in questions for side in (question.yes, question.no)]
        self.allowed = np.array([side * q.sign >= 0 for q in questions for side in (1, -1)], bool)

    def _usable(self, column: _Column) -> _Column:
        """The column with the questions that enough rows answer each way, and the strength of the best."""
        check_time()
        running = np.vstack([np.zeros(3), totals_by(column.bins, self.masses).cumsum(axis=0)])
        kept, strength = [], 0.0
        for question in column.questions:
            stop = min(question.stop, len(running) - 1)
            pos, neg, rows = running[stop] - running[min(question.start, stop)]
            if not FEWEST_ROWS <= rows <= len(column.bins) - FEWEST_ROWS:
                continue
            if self._fewest_groups:
                met = (column.bins >= question.start) & (column.bins < stop)
                if not (self.is_shared(met) and self.is_shared(~met)):
                    continue
            kept.append(question._replace(stop=stop))
            share = (pos + neg) / running[-1, :2].sum()
            excess = abs(pos - share * running[-1, 0]) / math.sqrt(max(share * (1 - share), 1e-12))
            strength = max(strength, excess)
        return _Column(column.bins, kept, strength)

    def is_shared(self, met: Array) -> bool:
        """Whether these rows belong to enough groups."""
        groups = self._groups
        return groups is None or len(np.flatnonzero(np.bincount(groups[met]))) >= self._fewest_groups

    def holds(self, conditions: Sequence[int]) -> Array:
        """Which rows meet all these conditions."""
        met = np.ones(len(self.masses), bool)
        for at in conditions:
            bins, start, stop = self._bins[self.column[at]], self._start[at // 2], self._stop[at // 2]
            met &= ((bins >= int(start)) & (bins < int(stop))) != bool(at % 2)
        return met

    def sums(self, values: Array, group: Array, groups: int, among: Sequence[int] = ()) -> Array:
        """The sums of the values of the rows that meet `among`, shaped (conditions, groups, values)."""
        check_time()
        rows = np.flatnonzero(self.holds(among))
        by_bin = np.zeros((self._bin_count + 1, groups, values.shape[1]))
        _add(self._bins, rows, group[rows], values[rows], by_bin[1:])
        running = by_bin.cumsum(axis=0)
        inside = running[self._stop] - running[self._start]
        every = running[-1] / max(len(self._bins), 1)  # Each column has every row once.
        return np.stack([inside, every - inside], axis=1).reshape(-1, groups, values.shape[1])


def totals_by(group: Array, values: Array, groups: int = 0) -> Array:
    """The sums of the values in each group, shaped (groups, values)."""
    return np.column_stack([np.bincount(group, column, groups) for column in values.T])


def _columns(rows: LabelledRows, masses: Array, features: FeaturePlan) -> Iterator[_Column]:
    """Each number by its size, and each code by its value. A number that serves as a code comes both ways."""
    encoding, encoder = features.encoding, features.target_encoder
    codes = {encoding.counted[j] for j, *paired in (encoder.tables if encoder else ()) if not paired}
    for slot, cells in enumerate(rows.rows.numbers.T):
        known = ~np.isnan(cells)
        distinct, member = np.unique(cells[known], return_inverse=True)
        values, sign = encoding.original(slot, distinct), features.monotone.get(slot, 0)
        exact = (np.abs(values - encoding.centre[slot]) < _EXACT) & (values == np.rint(values))
        place = np.full(len(cells), len(distinct))
        place[known] = member
        is_flag = len(distinct) == 2 and exact.all() and not sign and not encoding.number_slots[slot].part
        if is_flag or (encoding.number_slots[slot].title in codes and not sign):
            yield _by_value(encoding, "=", slot, place, np.where(exact, values, np.nan), masses)
        by_value = totals_by(place, masses, len(distinct))[: len(distinct)]
        cuts = np.empty(0) if is_flag else round_cuts(encoding, slot, distinct, by_value)
        yield _by_size(encoding, slot, distinct, place, cuts, sign)
    for slot, cells in enumerate(rows.rows.codes.T):
        values = np.arange(cells.max() + 1.0)
        yield _by_value(encoding, "code", slot, cells, np.where(values == OTHER_CODE, np.nan, values), masses)


def _by_size(encoding: Encoding, slot: int, distinct: Array, place: Array, cuts: Array, sign: int) -> _Column:
    """The questions on a number's size, given each row's place among its values. Missing comes last."""
    firsts, kept = np.unique(distinct.searchsorted(encoded(encoding, slot, cuts)), return_index=True)
    missing = len(firsts) + 1
    bins = np.append(firsts.searchsorted(np.arange(len(distinct)), "right"), missing)[place]
    below = np.bincount(bins, minlength=missing)[:missing].cumsum()
    questions, has_gaps = [], below[-1] < len(bins)
    for at, cut in enumerate(cuts[kept].tolist(), 1):
        if not FEWEST_ROWS <= below[at - 1] <= below[-1] - FEWEST_ROWS:  # Missing cells must not make it up.
            continue
        over, under = Condition.of(encoding, ">=", slot, cut), Condition.of(encoding, "<", slot, cut)
        questions.append(_Question(at, missing, over, ~over if has_gaps else under, sign))
        if has_gaps:
            questions.append(_Question(0, at, under, ~under, -sign))
    gap = Condition.of(encoding, "missing", slot)
    return _Column(bins, [*questions, _Question(missing, missing + 1, gap, ~gap)])


def _by_value(
    encoding: Encoding, test: Test, slot: int, place: Array, values: Array, masses: Array
) -> _Column:
    """The questions on a column's values: each alone, and the riskiest and the safest few together.

    `place` is each row's among the `values`, of which NaN may not be named.
    """
    pos, neg, rows = totals_by(place, masses, len(values)).T
    rate = pos.sum() / (pos + neg).sum()
    excess = pos - rate * (pos + neg)
    able = np.flatnonzero((rows[: len(values)] >= FEWEST_ROWS) & ~np.isnan(values))
    telling = np.argsort(-ratio(excess**2, pos + neg)[able], kind="stable")[:_MOST_NAMED]
    named = able[telling][np.argsort(-(excess / (pos + neg + _PRIOR_ROWS))[able[telling]], kind="stable")]
    count, bins = len(named), np.full(len(rows), len(named))
    bins[named] = np.arange(count)

    def among(start: int, stop: int) -> Condition:
        return Condition.of(
            encoding, test, slot, *sorted(values[named[start:stop]].tolist(), key=_blank_last)
        )

    def _blank_last(value: float) -> tuple[bool, float]:
        return test == "code" and not value, value

    is_whole = rows[named].sum() == len(place)
    if count == 2 and is_whole:
        return _Column(bins[place], [_Question(0, 1, among(0, 1), among(1, 2))])
    runs = [(at, at + 1) for at in range(count)]
    for size in range(2, min(_MOST_LISTED, count // 2 if is_whole else count) + 1):
        runs += [(0, size), (count - size, count)]
    return _Column(bins[place], [_Question(*run, among(*run), ~among(*run)) for run in dict.fromkeys(runs)])
