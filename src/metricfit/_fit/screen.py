"""The screen for derived features: try very many on a rough model's residuals, and keep the few that hold."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from metricfit._data.sample import LabelledRows
from metricfit._features.derived import MOST_LEVELS, Derived, Level, Operation, widened
from metricfit._features.encoding import Encoding
from metricfit._fit.probe import z_of_gain
from metricfit._jit import kernel
from metricfit._learners.registry import RoughFit
from metricfit._learners.training_set import FeaturePlan, with_derived
from metricfit._objectives.boosting import log_losses, sigmoid
from metricfit._runtime import check_time
from metricfit._sampling import Split, mixed_one
from metricfit._types import Array

_MOST_ROWS, _FEWEST_ROWS, _FEWEST_OF_A_CLASS = 20_000, 1_000, 50
_CELLS_A_SCREEN = 6_000_000  # Rows times features. A screen of more features reads fewer rows.
_MOST_NUMBERS, _MOST_CROSSED = 96, 24
_BINS, _EDGE_ROWS, _ROUNDED = 16, 64, 4
_OPERATIONS: tuple[Operation, ...] = ("difference", "ratio", "product")
# In standard errors: the lead over its own columns that lets a feature pass the screen, and the gain on
# held-out rows that keeps those that pass.
_PASSING, _EARNED = 3.5, 2.0
_MOST_KEPT, _MOST_USES = 12, 4  # Of each sort of feature, and of one column in them.


@kernel(inner=True)
def _clustering(sums: Array) -> float:
    """By how many standard errors residuals agree within bins. It empties the `sums` of `_add`."""
    total = variance = 0.0
    for b in range(len(sums)):
        weight = 1 / (sums[b, 2] + 1)
        total += weight * (sums[b, 0] ** 2 - sums[b, 1])
        variance += 2 * (weight * sums[b, 2]) ** 2 * (sums[b, 3] - 1) / max(sums[b, 3], 1)
        sums[b] = 0
    return total / np.sqrt(variance + 2)


@kernel(inner=True)
def _add(sums: Array, b: int, residuals: Array, i: int) -> None:
    sums[b, 0] += residuals[i, 0]
    sums[b, 1] += residuals[i, 0] ** 2
    sums[b, 2] += residuals[i, 1]
    sums[b, 3] += 1


@kernel
def _screen_numbers(columns: Array, triples: Array, residuals: Array, out: Array) -> None:
    """The `_clustering` in quantile bins, for each operation on two columns. Operation 3 takes the first."""
    rows = len(residuals)
    values, bins = np.empty(rows, np.float32), np.empty(rows, np.int32)
    drawn, sums = np.empty(_EDGE_ROWS, np.float32), np.zeros((_BINS + 1, 4))
    for t in range(len(triples)):
        operation, a, b = triples[t, 0], columns[triples[t, 1]], columns[triples[t, 2]]
        for i in range(rows):
            other = a[i] * b[i] if operation == 2 else a[i]
            values[i] = a[i] - b[i] if operation == 0 else a[i] / b[i] if operation == 1 else other
            bins[i] = 0
        for k in range(_EDGE_ROWS):  # An insertion sort, with NaN as the highest.
            value, at = values[k * rows // _EDGE_ROWS], k
            value = value if value == value else np.float32(np.inf)
            while at and drawn[at - 1] > value:
                drawn[at], at = drawn[at - 1], at - 1
            drawn[at] = value
        for k in range(1, _BINS):
            edge = drawn[k * _EDGE_ROWS // _BINS]
            for i in range(rows):  # A value that fills several bins gets one of its own.
                bins[i] += values[i] > edge if k % 2 else values[i] >= edge
        for i in range(rows):
            _add(sums, bins[i] if values[i] == values[i] else _BINS, residuals, i)
        out[t] = _clustering(sums)


@kernel
def _screen_crosses(levels: Array, sizes: Array, triples: Array, residuals: Array, out: Array) -> None:
    """The `_clustering` in the cells of three columns of levels. Past the rows' number, cells share bins."""
    sums = np.zeros((2 * len(residuals), 4))
    for t in range(len(triples)):
        a, b, c = triples[t, 0], triples[t, 1], triples[t, 2]
        cells = sizes[a] * sizes[b] * sizes[c]
        for i in range(len(residuals)):
            cell = (levels[a, i] * sizes[b] + levels[b, i]) * sizes[c] + levels[c, i]
            _add(sums, cell if cells <= len(sums) else mixed_one(cell, 0) % len(sums), residuals, i)
        out[t] = _clustering(sums[:cells])


@dataclass(frozen=True)
class _Screen:
    """Rows in random order, with their residuals and curvatures."""

    encoding: Encoding
    rows: LabelledRows
    residuals: Array

    def _rows_for(self, features: int) -> int:
        return max(_CELLS_A_SCREEN // max(features, 1), _FEWEST_ROWS)

    def _of_numbers(self, columns: Array, triples: list[tuple[int, int, int]], rows: int) -> Array:
        check_time()
        columns, out = np.ascontiguousarray(columns[:, :rows], np.float32), np.empty(len(triples))
        _screen_numbers(columns, np.array(triples, np.int64).reshape(-1, 3), self.residuals[:rows], out)
        return out

    @cached_property
    def _numbers(self) -> tuple[list[int], Array]:
        """The slots of the numbers that have several values, and their cells as they came."""
        cells, encoding = self.rows.rows.numbers, self.encoding
        varied = (np.diff(np.sort(cells[:_FEWEST_ROWS], axis=0), axis=0) > 0).sum(axis=0) >= _ROUNDED
        slots = [at for at in np.flatnonzero(varied).tolist() if not encoding.number_slots[at].calendar]
        slots = slots[:_MOST_NUMBERS]
        return slots, np.array([encoding.decoded(at, cells) for at in slots]).reshape(len(slots), len(cells))

    def pairs(self) -> Iterator[tuple[float, Derived]]:
        slots, columns = self._numbers
        triples = [(kind, a, b) for a, b in combinations(range(len(slots)), 2) for kind in range(3)]
        count = self._rows_for(len(triples))
        alone = self._of_numbers(columns, [(3, at, at) for at in range(len(slots))], count).clip(min=0)
        for (kind, a, b), z in zip(triples, self._of_numbers(columns, triples, count).tolist()):
            if (lead := z - alone[a] - alone[b]) > _PASSING:
                yield lead, Derived.of(_OPERATIONS[kind], self.encoding, [slots[a], slots[b]])

    def relatives(self) -> Iterator[tuple[float, Derived]]:
        slots, codes = self._numbers[0][:_MOST_CROSSED], self._levels(rounded=False)
        count = self._rows_for(30 * len(slots) * len(codes))  # Each takes NumPy so much longer than a pair.
        rows, y = self.rows.rows[:count], self.rows.y[:count]
        cells = rows.numbers[:, slots].T
        relative = []
        for level in codes:
            member = np.unique(level.of(rows), return_inverse=True)[1]
            for known, column in zip(~np.isnan(cells), cells):
                means = np.bincount(member, np.where(known, column, 0)) / np.bincount(member, known).clip(
                    min=1
                )
                relative.append(column - means[member])
        columns = np.array([*cells, *relative]).reshape(-1, len(y))
        z = self._of_numbers(columns, [(3, at, at) for at in range(len(columns))], count).clip(min=0)
        leads = (z[len(slots) :].reshape(len(codes), len(slots)) - z[: len(slots)]).T.ravel()
        for lead, (at, level) in zip(leads.tolist(), product(slots, codes)):
            if lead > _PASSING:
                yield lead, Derived.of("relative", self.encoding, [at], level)

    def _levels(self, *, rounded: bool) -> list[Level]:
        """The categories that vary, and with `rounded` then the numbers, each cut at a few quantiles."""
        rows, levels = self.rows.rows, []
        for at, codes in enumerate(rows.codes.T):
            if np.bincount(codes).max() < 0.95 * len(codes) and len(self.encoding.levels[at]) < MOST_LEVELS:
                levels.append(Level(at))
        for at, cells in enumerate(rows.numbers.T[:_MOST_NUMBERS] if rounded else ()):
            known = np.sort(cells[:_FEWEST_ROWS][~np.isnan(cells[:_FEWEST_ROWS])]).astype(float)
            edges = np.unique(known[len(known) * np.arange(1, _ROUNDED) // _ROUNDED]) if len(known) else known
            if len(edges := edges[edges < known.max(initial=-np.inf)]):  # Half way to the next value.
                levels.append(
                    Level(at, tuple((edges / 2 + known[known.searchsorted(edges, "right")] / 2).tolist()))
                )
        return levels[:_MOST_CROSSED]

    def crosses(self) -> Iterator[tuple[float, Derived]]:
        levels = self._levels(rounded=True)
        crosses = [cross for size in (1, 2, 3) for cross in combinations(range(len(levels)), size)]
        rows = self.rows.rows[: self._rows_for(len(crosses))]
        ranks = [np.unique(level.of(rows), return_inverse=True)[1] for level in levels]
        cells = np.array([*ranks, np.zeros(len(rows), np.int64)])  # The last stands in for no column.
        triples = np.array([(*cross, -1, -1)[:3] for cross in crosses], np.int64).reshape(-1, 3)
        check_time()
        _screen_crosses(
            cells, cells.max(axis=1) + 1, triples, self.residuals[: len(rows)], out := np.empty(len(triples))
        )
        z = dict(zip(crosses, out.clip(min=0).tolist()))
        for cross in crosses[len(levels) :]:
            if (lead := z[cross] - max(z[part] for part in combinations(cross, len(cross) - 1))) > _PASSING:
                yield lead, Derived("cross", levels=tuple(levels[at] for at in cross))


def _best(found: Iterator[tuple[float, Derived]], encoding: Encoding) -> list[Derived]:
    """The leading few, without the same columns twice, or one column very often."""
    kept: dict[frozenset[int], Derived] = {}
    for _, feature in sorted(found, key=lambda pair: -pair[0]):
        sources = frozenset(feature.sources(encoding))
        if len(kept) < _MOST_KEPT and all(sum(one in each for each in kept) < _MOST_USES for one in sources):
            kept.setdefault(sources, feature)
    return list(kept.values())


def find_derived(
    plan: FeaturePlan, data: LabelledRows, split: Split, fit: RoughFit, seed: int
) -> list[Derived]:
    """Screen on a split's training rows. Keep each sort of feature if its held-out rows gain."""
    tested = np.zeros(len(data), bool)
    tested[split.test] = True
    train, test = (data.subset(where, _MOST_ROWS) for where in (split.train, tested))
    if min(train.counts()) < _FEWEST_OF_A_CLASS or min(test.counts()) < _FEWEST_OF_A_CLASS // 5:
        return []
    train, encoder = replace(train[train.priority.argsort()], weight=None), plan.target_encoder
    statistics = [np.empty((len(rows), 0), np.float32) for rows in (train, test)]
    if encoder:
        statistics = [
            encoder.of_training(train, split),
            np.hstack([t.lookup(test.rows) for t in encoder.saved(split)]),
        ]

    def scores(derived: list[Derived]) -> list[Array]:
        check_time()
        fitted, own = with_derived(derived, train)
        sides = [own, replace(test, rows=widened(test.rows, fitted))]
        sides = [
            replace(s, rows=replace(s.rows, numbers=np.hstack([s.rows.numbers, more])))
            for s, more in zip(sides, statistics)
        ]
        model = fit(sides[0], seed)
        return [model.score(side.rows) for side in sides]

    on_train, on_test = scores(kept := list[Derived]())
    chance = sigmoid(on_train)
    screen = _Screen(plan.encoding, train, np.column_stack([train.y - chance, chance * (1 - chance)]))
    for found in (screen.pairs(), screen.relatives(), screen.crosses()):
        if features := _best(found, plan.encoding):
            with_them = scores(kept + features)[1]
            gains = log_losses(test.y, on_test) - log_losses(test.y, with_them)
            if z_of_gain(gains, replace(test, weight=None)) > _EARNED:
                kept, on_test = kept + features, with_them
    return kept
