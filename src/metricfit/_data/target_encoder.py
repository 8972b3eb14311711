"""Target encoding for training: counts of each value by class, from which no row learns its own label.

The counts are kept in cells, by fold and by time. A row sees no cell that is its own, held out or later.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock

import numpy as np

from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._features.rows import combined, from_utf8, of_rows, of_texts, places
from metricfit._features.target_encoding import STATISTICS, ValueTable, statistics
from metricfit._io import arrow
from metricfit._jit import kernel
from metricfit._sampling import Split, mixed
from metricfit._types import Array, State

_GRID_PERIODS, _SAMPLE_PERIODS = 16, 32
_BLOCK_ROWS, _USUAL_WAITING, _FEWEST_BYTES = 2**13, 2**17, 2**24
_PARTS, _MOST_IN_PARTS, _NAME_BYTES = 4, 1_500_000, 24

Columns = tuple[int, ...]  # Places in `Encoding.counted`: one, or a pair.


@dataclass(frozen=True)
class Cells:
    """A cell is a lane within a period of time. A lane is a fold, a part of one, or all of them."""

    ends: Array | None = None  # Each period's times lie below its end, and not below the one before.
    lanes: int = FOLDS

    @classmethod
    def of_sample(cls, rows: LabelledRows, tables: int) -> "Cells":
        """The cells for rows in memory. More lanes let a row see more of the others, but take room."""
        if rows.time is None:
            return cls(lanes=FOLDS * _PARTS if len(rows) * tables <= _MOST_IN_PARTS else FOLDS)
        count = _SAMPLE_PERIODS if rows.group is None else _GRID_PERIODS
        ends = np.unique(np.quantile(rows.time, np.arange(1, count) / count, method="higher"))
        return cls(np.append(ends, np.inf), 1 if rows.group is None else FOLDS)

    @classmethod
    def covering(cls, first: float, last: float) -> "Cells":
        """Periods of the shortest power of two that will do. Those of a longer span only ever join them."""
        least = max((last - first) / 2 / _GRID_PERIODS, abs(first) / 2**40, abs(last) / 2**40, 1e-200)
        length = 2.0 ** math.frexp(least)[1]
        while last // length - first // length >= _GRID_PERIODS:
            length *= 2
        return cls((first // length + 1 + np.arange(_GRID_PERIODS)) * length, lanes=1)

    @property
    def count(self) -> int:
        return self.lanes * (1 if self.ends is None else len(self.ends))

    def lane_of(self, rows: LabelledRows) -> Array:
        """Each row's lane. Its number leaves the fold as the remainder."""
        lots = rows.priority.view(np.uint64) if rows.group is None else rows.group
        part = (mixed(lots, 0) >> np.uint64(32)) % np.uint64(_PARTS) if self.lanes > FOLDS else 0
        return (rows.fold + FOLDS * part).astype(np.intp) % self.lanes

    def of(self, rows: LabelledRows) -> Array:
        if self.ends is None or rows.time is None:
            return self.lane_of(rows)
        return np.searchsorted(self.ends, rows.time, "right") * self.lanes + self.lane_of(rows)

    def visible(self, before: float, *, folds: Collection[int] = (), lane: int = -1) -> Array:
        """A mask of the cells whose times are all earlier than `before`, outside some folds and a lane."""
        periods = np.ones(1, bool) if self.ends is None else self.ends <= before
        lanes = np.arange(self.lanes)
        allowed = (self.lanes == 1) | ((lanes != lane) & ~np.isin(lanes % FOLDS, list(folds)))
        return np.outer(periods, allowed).ravel()


@dataclass
class ValueCounts:
    """The weight of each class in each cell, for every value of one column or of a pair."""

    known: Array  # The `combined` values, sorted.
    parts: Array  # (values, columns): what each is combined from.
    masses: Array  # (values, cells, 2), float32: the weight of the negatives and of the positives.

    @classmethod
    def of(cls, parts: Array, slots: Array, weight: Array | None, cells: int) -> "ValueCounts":
        """Count some rows. A row's slot is twice its cell, plus its label."""
        known, first, member = np.unique(combined(parts.T), return_index=True, return_inverse=True)
        masses = np.zeros((len(known), cells, 2), np.float32)
        each = np.float32(1) if weight is None else weight.astype(np.float32)
        np.add.at(masses.reshape(-1), member * (2 * cells) + slots, each)
        return cls(known, parts[first], masses)

    def __getitem__(self, index: Array) -> "ValueCounts":
        return ValueCounts(self.known[index], self.parts[index], self.masses[index])

    def plus(self, other: "ValueCounts") -> "ValueCounts":
        """The sum of two counts. It may change this one."""
        at = places(self.known, other.known)
        self.masses[at[at >= 0]] += other.masses[at >= 0]
        if not len((new := other[at < 0]).known):
            return self
        before = np.searchsorted(self.known, new.known)
        pairs = zip(vars(self).values(), vars(new).values())
        return ValueCounts(*(np.insert(ours, before, theirs, axis=0) for ours, theirs in pairs))


@dataclass
class CodeCounts:
    """The `ValueCounts` of some columns and pairs, and the text of their values. It merges.

    Past its `memory`, the rarest values are let go, whatever their labels.
    """

    wanted: list[Columns]
    memory: int
    cells: Cells | None = None  # Those of a stream follow the times that it has seen.
    tables: dict[Columns, ValueCounts] = field(default_factory=dict)
    # By column. Settled, one in each list.
    names: dict[int, list[arrow.Column]] = field(default_factory=dict)
    totals: Array = field(default_factory=lambda: np.zeros((0, 2)))  # (cells, 2)
    rows: int = 0
    span: tuple[float, float] | None = None
    pooled: bool = False  # Whether any value was let go.
    _waiting: list[LabelledRows] = field(default_factory=list)

    @classmethod
    def of(cls, rows: LabelledRows, wanted: list[Columns], memory: int) -> "CodeCounts":
        counts = cls(wanted, memory, Cells.of_sample(rows, len(wanted)))
        for block in rows.blocks(_BLOCK_ROWS):
            counts.update(block)
        counts.settle()
        return counts

    def update(self, new: LabelledRows) -> None:
        labels = new.labels
        self._waiting.append(replace(labels, rows=replace(labels.rows, values=new.rows.values)))
        largest = max((len(table.known) for table in self.tables.values()), default=0)
        # Counting many rows at once is quicker, but each may bring a new value to every table.
        most = min(max(_USUAL_WAITING, largest // 2), self._room // len(self.wanted))
        if sum(map(len, self._waiting)) >= most:
            self.settle()

    def name(self, column: int, texts: Sequence[str]) -> None:
        """Take the text of values that the next rows have."""
        self.names.setdefault(column, []).append(arrow.strings(texts))

    def adopt_names(self, other: "CodeCounts") -> None:
        """Take the text of the values from counts of the same rows."""
        self.settle()
        self.names = other.names

    def merge(self, other: "CodeCounts") -> None:
        other.settle()
        self.settle()
        if other.span:
            self._cover(*other.span)
            assert self.span is not None
            other._cover(*self.span)
        self.cells = self.cells or other.cells
        self.pooled |= other.pooled
        for column, texts in other.names.items():
            self.names.setdefault(column, []).extend(texts)
        self._add(other.tables, other.totals, other.rows)

    def settle(self) -> None:
        """Count the rows that wait."""
        rows, self._waiting = LabelledRows.join(self._waiting) if self._waiting else None, []
        if not rows:
            return
        if rows.time is not None and (self.cells is None or self.span):
            self._cover(float(rows.time.min()), float(rows.time.max()))
        self.cells = self.cells or Cells()
        slots, count = 2 * self.cells.of(rows) + rows.y, self.cells.count
        assert rows.rows.values is not None
        tables = {
            columns: ValueCounts.of(rows.rows.values[:, columns], slots, rows.weight, count)
            for columns in self.wanted
        }
        totals = np.bincount(slots, rows.weight, 2 * count).reshape(count, 2).astype(float)
        self._add(tables, totals, len(rows))

    def _add(self, tables: dict[Columns, ValueCounts], totals: Array, rows: int) -> None:
        if not rows:
            return
        for columns, table in tables.items():
            self.tables[columns] = self.tables[columns].plus(table) if columns in self.tables else table
        self.totals, self.rows = self.totals + totals if self.rows else totals, self.rows + rows
        self._trim()
        for column, texts in self.names.items():
            joined = arrow.concat(texts)
            found, first = np.unique(of_texts(joined), return_index=True)
            self.names[column] = [arrow.take(joined, first[places(self.tables[column,].known, found) >= 0])]

    @property
    def _room(self) -> int:
        """For how many values there is room, in all tables together."""
        return max(self.memory, _FEWEST_BYTES) // (8 * (self.cells or Cells()).count + 16 + _NAME_BYTES)

    def _trim(self) -> None:
        if (extra := sum(len(table.known) for table in self.tables.values()) - self._room) <= 0:
            return
        sizes = [table.masses.sum(axis=(1, 2)) for table in self.tables.values()]
        lots = [mixed(table.known, 0) * 2.0**-64 for table in self.tables.values()]
        ranks = [size * (1 + 1e-6 * lot) for size, lot in zip(sizes, lots)]
        cutoff = np.partition(np.concatenate(ranks), extra)[extra]
        self.tables = {
            columns: table[rank >= cutoff] for (columns, table), rank in zip(self.tables.items(), ranks)
        }
        self.pooled = True

    def _cover(self, first: float, last: float) -> None:
        self.span = (min(self.span[0], first), max(self.span[1], last)) if self.span else (first, last)
        old, self.cells = self.cells, Cells.covering(*self.span)
        if old is None or old.ends is None or self.cells.ends is None or (old.ends == self.cells.ends).all():
            return
        periods = np.searchsorted(self.cells.ends, old.ends).clip(max=_GRID_PERIODS - 1)
        moved = np.eye(_GRID_PERIODS, dtype=np.float32)[:, periods]
        self.totals = moved @ self.totals
        for table in self.tables.values():
            table.masses = moved @ table.masses

    def to_state(self) -> State:
        self.settle()
        plain = {name: getattr(self, name) for name in ("memory", "totals", "rows", "span", "pooled")}
        tables = [vars(self.tables[columns]) if self.rows else None for columns in self.wanted]
        names = [[column, *arrow.utf8(arrow.concat(texts))] for column, texts in self.names.items()]
        return plain | {"wanted": self.wanted, "tables": tables, "names": names}

    @classmethod
    def from_state(cls, state: State) -> "CodeCounts":
        wanted, span = list(map(tuple, state["wanted"])), state["span"] and tuple(state["span"])
        cells = Cells.covering(*span) if span else Cells() if state["rows"] else None
        tables = {
            columns: ValueCounts(t["known"], t["parts"], t["masses"].copy())
            for columns, t in zip(wanted, state["tables"])
            if t
        }
        names = {column: [from_utf8(text, ends)] for column, text, ends in state["names"]}
        plain = {name: state[name] for name in ("memory", "totals", "rows", "pooled")}
        return cls(wanted, cells=cells, tables=tables, names=names, span=span, **plain)


@kernel(reorder=True)
def _add_up(masses: Array, at: Array, weights: Array, view: Array, out: Array) -> None:
    """Each known value's negatives and positives, over the cells as its row's view weights them."""
    for i in range(len(at)):
        if at[i] >= 0:
            counts, weight = masses[at[i]], weights[view[i]]
            negatives = positives = np.float32(0)
            for cell in range(len(weight)):
                negatives += weight[cell] * counts[cell, 0]
                positives += weight[cell] * counts[cell, 1]
            out[i, 0], out[i, 1] = negatives, positives


@dataclass
class TargetEncoder:
    """Gives training rows the statistics of their values, and a split's model the tables to save."""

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
    ) -> "TargetEncoder":
        assert counts.cells is not None
        tables = {columns: counts.tables[columns] for columns in wanted}
        unit = float(counts.totals.sum() / counts.rows)
        return cls(tables, counts.cells, counts.totals, unit, sample, delay)

    def of_training(self, rows: LabelledRows, split: Split) -> Array:
        """The features of some of a split's training rows."""
        features = np.zeros((len(rows), len(self.tables), len(STATISTICS)), np.float32)
        ends = np.array([-np.inf, *(() if self.cells.ends is None else self.cells.ends)])
        period = np.zeros(len(rows), np.intp)
        if rows.time is not None:
            period = np.searchsorted(ends, rows.time - self.delay, "right") - 1
        lanes, allowed = self.cells.lanes, self._visible(split)
        view = period * lanes + self.cells.lane_of(rows)
        seen, view = np.unique(view, return_inverse=True)
        visible = [
            allowed & self.cells.visible(ends[seen_by // lanes], lane=seen_by % lanes) for seen_by in seen
        ]
        for j, (columns, table) in enumerate(self.tables.items()):
            at = places(table.known, of_rows(rows.rows, columns))
            weights = np.array([self._faded(seen_by, columns) for seen_by in visible]).reshape(
                -1, len(self.totals)
            )
            _add_up(table.masses, at, weights, view, masses := np.zeros((len(rows), 2), np.float32))
            features[:, j] = self._statistics(masses, (weights @ self.totals).take(view, axis=0))
        return features.reshape(len(rows), len(self.tables) * len(STATISTICS))

    def of_held_out(self, split: Split) -> Array:
        """The features of a fold's rows, from every other row, as the refitted model will have them.

        From the other folds alone, rare values would be known less well than they will be, and the figures
        and the threshold would be those of a weaker model. A row still sees no label of its own or its group.
        """
        rows = self.sample[split.test]
        if rows.group is not None:
            return self.of_training(rows, Split.whole(len(self.sample)))
        own = np.eye(2)[rows.y.view(np.uint8)] * (1 if rows.weight is None else rows.weight[:, None])
        features = []
        for columns, table in self.tables.items():
            at = places(table.known, of_rows(rows.rows, columns))
            others = (table.masses[at].sum(axis=1) - own) * (at >= 0)[:, None]
            features.append(self._statistics(others * (others > 1e-4 * self.unit), self.totals.sum(axis=0)))
        return np.hstack(features)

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
        return seen[places(table.known, cells)]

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
            at = places(table.known, of_rows(scored.rows, columns))
            weight = np.ones(len(scored)) if scored.weight is None else scored.weight
            np.subtract.at(masses, (at[at >= 0], scored.y.view(np.uint8)[at >= 0]), weight[at >= 0])
        kept = masses.sum(axis=1) > 1e-4 * self.unit
        where = {
            j: places(of_texts(self.names[c]), table.parts[:, j])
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
