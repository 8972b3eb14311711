"""Statistics of codes for training: no row sees its own cell, a held-out one, or a later one."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock

import numpy as np

from metricfit._features import values
from metricfit._features.statistics import STATISTICS, ValueTable, statistics
from metricfit._io import arrow
from metricfit._jit import kernel
from metricfit._splits import Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.value_counts import Cells, CodeCounts, Columns, ValueCounts
from metricfit._types import Array


@kernel(reorder=True)
def _add_up(masses: Array, at: Array, weights: Array, view: Array, out: Array) -> None:
    """Each known value's negatives and positives, over the cells as its row's view weights them."""
    for i in range(len(at)):
        if at[i] >= 0:
            own, weight, negatives, positives = masses[at[i]], weights[view[i]], np.float32(0), np.float32(0)
            for cell in range(len(weight)):
                negatives += weight[cell] * own[cell, 0]
                positives += weight[cell] * own[cell, 1]
            out[i, 0], out[i, 1] = negatives, positives


@dataclass
class CodeFeatures:
    tables: dict[Columns, ValueCounts]
    cells: Cells
    totals: Array  # (cells, 2)
    unit: float  # The weight of a usual row.
    sample: LabelledRows  # Those that splits point into, with their own weights.
    delay: float
    # For each column of text, its values in the order of their hashes.
    names: dict[int, arrow.Column] = field(default_factory=dict)
    # By column, the time in which a row loses half its weight, if it does. A pair has the shorter.
    half_lives: dict[int, float] = field(default_factory=dict)
    # Trees need not split these columns of `Rows.codes`, nor use these blocks of hashed values.
    replaced_codes: tuple[int, ...] = ()
    replaced_texts: tuple[int, ...] = ()
    _saved: dict[Split, list[ValueTable]] = field(default_factory=dict)
    _lock: Lock = field(default_factory=Lock)

    @classmethod
    def of(
        cls, counts: CodeCounts, wanted: list[Columns], sample: LabelledRows, delay: float
    ) -> "CodeFeatures":
        assert counts.cells is not None
        tables, unit = {own: counts.tables[own] for own in wanted}, counts.totals.sum() / counts.rows
        return cls(tables, counts.cells, counts.totals, float(unit), sample, delay)

    def of_training(self, rows: LabelledRows, split: Split) -> Array:
        """The features of some of a split's training rows."""
        found = np.zeros((len(rows), len(self.tables), len(STATISTICS)), np.float32)
        ends = np.array([-np.inf, *(() if self.cells.ends is None else self.cells.ends)])
        period = np.zeros(len(rows), np.intp)
        if rows.time is not None:
            period = np.searchsorted(ends, rows.time - self.delay, "right") - 1
        lanes, allowed = self.cells.lanes, self._visible(split)
        view = period * lanes + self.cells.lane_of(rows)
        seen, view = np.unique(view, return_inverse=True)
        visible = [allowed & self.cells.visible(ends[own // lanes], lane=own % lanes) for own in seen]
        for j, (columns, table) in enumerate(self.tables.items()):
            at = values.places(table.known, values.of_rows(rows.rows, columns))
            weights = np.array([self._faded(own, columns) for own in visible]).reshape(-1, len(self.totals))
            _add_up(table.masses, at, weights, view, masses := np.zeros((len(rows), 2), np.float32))
            found[:, j] = self._statistics(masses, (weights @ self.totals).take(view, axis=0))
        return found.reshape(len(rows), len(self.tables) * len(STATISTICS))

    def saved(self, split: Split) -> list[ValueTable]:
        """The tables of a model that was trained on a split. All its candidates get the same objects."""
        with self._lock:
            if split not in self._saved:
                self._saved[split] = [self._table(columns, split) for columns in self.tables]
            return self._saved[split]

    def has_seen(self, column: int, cells: Array, split: Split) -> Array:
        """Which of these values a split's model has statistics for."""
        table = self.tables[column,]
        seen = np.append(table.masses.sum(axis=2) @ self._visible(split) > 0, False)
        return seen[values.places(table.known, cells)]

    def _visible(self, split: Split) -> Array:
        before = split.period.before if split.period else math.inf
        if not (split.by_folds or split.period) and self.sample.time is not None:
            before = self.sample.time[~split.train].min()
        return self.cells.visible(before, folds=split.left_out)

    def _faded(self, visible: Array, columns: Columns) -> Array:
        """Each cell's weight: 1 for the latest that are visible, and 0 for those that are not."""
        length = min(self.half_lives.get(j, math.inf) for j in columns)
        if self.cells.ends is None or self.sample.time is None or length == math.inf or not visible.any():
            return visible.astype(np.float32)
        ends = np.repeat(self.cells.ends.clip(max=self._last_time), self.cells.lanes)
        return (visible * 0.5 ** ((ends[visible].max() - ends).clip(min=0) / length)).astype(np.float32)

    @cached_property
    def _last_time(self) -> float:
        assert self.sample.time is not None
        return float(self.sample.time.max())

    def _table(self, columns: Columns, split: Split) -> ValueTable:
        table, visible = self.tables[columns], self._faded(self._visible(split), columns)
        masses, totals = visible @ table.masses, visible @ self.totals
        # A split that goes neither by folds nor by time has held-out rows in visible cells.
        scored = self.sample[split.test[:0] if split.apart else split.test]
        if len(scored := scored[np.flatnonzero(visible[self.cells.of(scored)])]):
            at = values.places(table.known, values.of_rows(scored.rows, columns))
            weight = np.ones(len(scored)) if scored.weight is None else scored.weight
            np.subtract.at(masses, (at[at >= 0], scored.y.view(np.uint8)[at >= 0]), weight[at >= 0])
        kept = masses.sum(axis=1) > 1e-4 * self.unit
        where = {
            j: values.places(values.of_texts(self.names[c]), table.parts[:, j])
            for j, c in enumerate(columns)
            if c in self.names
        }
        for at in where.values():
            kept &= at >= 0
        cells = [
            arrow.take(self.names[c], where[j][kept]) if j in where else table.parts[kept, j]
            for j, c in enumerate(columns)
        ]
        return ValueTable(columns, cells, self._statistics(masses[kept], totals))

    def _statistics(self, masses: Array, totals: Array) -> Array:
        return statistics(masses / self.unit, totals / self.unit)
