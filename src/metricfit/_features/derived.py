"""Derived features: numbers that are worked out from a few encoded columns, for trees to split on.

Each is computed in double precision from the encoded numbers, so that an export can repeat it exactly.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.graph import Tensor
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import Rows
from metricfit._saved import Count, Number, Saved, saved_array, saved_as
from metricfit._types import Array, State

Operation = Literal["difference", "ratio", "product", "relative", "cross"]
MOST_LEVELS = 2**17  # Of one part of a key. Three such make a number that a double holds exactly.
FEWEST_ROWS = 3  # A table holds no cell of fewer, so that it tells of no single row.
_SMOOTHING = 10.0  # In rows.
_ROUNDER = 2.0**29 + 1  # Veltkamp's factor, which leaves a double the digits of a float32.
_ZERO = 1e-6  # Encoding leaves a 0 within this share of its column's centre.
_WORDS = {"difference": "{} less {}", "ratio": "{} over {}", "product": "{} times {}"}


@dataclass(frozen=True)
class Level:
    """A part of a key: a code slot, or a number slot that is cut at some edges."""

    slot: Count
    edges: tuple[Number, ...] | None = None

    def of(self, rows: Rows) -> Array:
        if self.edges is None:
            return rows.codes[:, self.slot].astype(np.int64)
        cells = rows.numbers[:, self.slot].astype(float)
        return np.where(np.isnan(cells), 0, 1 + np.searchsorted(self.edges, cells))

    def of_one(self, numbers: list[float], codes: list[int]) -> int:
        if self.edges is None:
            return codes[self.slot]
        return 0 if math.isnan(cell := numbers[self.slot]) else 1 + bisect_left(self.edges, cell)

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        if self.edges is None:
            return inputs.code(self.slot)
        cells = _as_float32(inputs.numbers[self.slot])
        level = inputs.graph.zero() + 1
        for edge in self.edges:
            level = level + cells.above(edge).pick(1, 0)
        return cells.apply("IsNaN").pick(0, level)


@dataclass(frozen=True)
class Derived(Saved):
    """Two numbers combined; a number less the mean of its group; or the share of positives in a cross."""

    operation: Operation
    # Each number's slot, with the centre and the unit that undo its encoding.
    numbers: tuple[tuple[Count, Number, Number], ...] = ()
    levels: tuple[Level, ...] = ()
    keys: Array = field(default_factory=lambda: np.empty(0, np.int64))  # The sorted cells of its table.
    table: Array = field(default_factory=lambda: np.zeros(1))  # A value for each, and then for any other.

    @classmethod
    def of(cls, operation: Operation, encoding: Encoding, slots: Sequence[int], *levels: Level) -> "Derived":
        numbers = tuple((at, float(encoding.centre[at]), float(1 / encoding.unit[at])) for at in slots)
        return cls(operation, numbers, levels)

    def __call__(self, rows: Rows) -> Array:
        cells = [rows.numbers[:, slot].astype(float) for slot, _, _ in self.numbers]
        with np.errstate(all="ignore"):
            if not self.levels:
                return self._combined(cells, lambda size, least, x: np.where(np.abs(size) > least, x, np.nan))
            found = self._looked_up(self.key(rows))
            return cells[0] - found if cells else found

    def of_one(self, numbers: list[float], codes: list[int]) -> float:
        """The feature of one row, without the fixed costs of NumPy."""
        cells = [numbers[slot] for slot, _, _ in self.numbers]
        if not self.levels:
            return self._combined(cells, lambda size, least, x: x if abs(size) > least else math.nan)
        key = sum(level.of_one(numbers, codes) * MOST_LEVELS**at for at, level in enumerate(self.levels))
        found = self._by_key.get(key, self.table[-1])
        return cells[0] - found if cells else found

    @cached_property
    def _by_key(self) -> dict[int, float]:
        return dict(zip(self.keys.tolist(), self.table.tolist()))

    def _combined(self, cells: list[Any], where_above: Any) -> Any:
        """Of arrays or of tensors. A ratio is missing where it would divide by 0."""
        a, b = (cell * step + centre for cell, (_, centre, step) in zip(cells, self.numbers))
        if self.operation == "ratio":
            divisor = where_above(b, _ZERO * abs(self.numbers[1][1]), b)
            return a / divisor
        return a - b if self.operation == "difference" else a * b

    def key(self, rows: Rows) -> Array:
        return sum(level.of(rows) * MOST_LEVELS**at for at, level in enumerate(self.levels))  # type: ignore[return-value]

    def _looked_up(self, key: Array) -> Array:
        at = self.keys.searchsorted(key)
        return self.table[np.where(np.append(self.keys, -1)[at] == key, at, -1)]

    def fitted(self, rows: Rows, y: Array, weight: Array | None) -> "Derived":
        """The same feature with its table, if it has one, learned from the rows that have weight."""
        if not self.levels:
            return self
        terms = rows.numbers[:, self.numbers[0][0]].astype(float) if self.numbers else y.astype(float)
        weight = np.ones(len(y)) if weight is None else weight / weight[weight > 0].mean()
        known = ~np.isnan(terms) & (weight > 0)
        keys, member, counts = np.unique(self.key(rows)[known], return_inverse=True, return_counts=True)
        smoothing = 0.0 if self.numbers else _SMOOTHING
        usual = np.average(terms[known], weights=weight[known]) if known.any() else 0.0
        sums, masses = (np.bincount(member, (each * weight)[known], len(keys)) for each in (terms - usual, 1))
        table = np.append((sums / (masses + smoothing))[counts >= FEWEST_ROWS], 0) + usual * len(self.numbers)
        return replace(self, keys=keys[counts >= FEWEST_ROWS], table=table.astype(np.float32).astype(float))

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        cells = [_as_float32(inputs.numbers[slot]) for slot, _, _ in self.numbers]
        if not self.levels:
            return self._combined(
                cells, lambda size, least, x: size.apply("Abs").above(least).pick(x, np.nan)
            )
        key = inputs.graph.zero()
        for at, level in enumerate(self.levels):
            key = key + level.to_graph(inputs) * float(MOST_LEVELS**at)
        found = inputs.graph.find(key, self.keys, np.arange(len(self.keys)))(self.table)
        return cells[0] - found if cells else found

    def sources(self, encoding: Encoding) -> list[int]:
        """The players that share its part of a score."""
        slots = [slot for slot, _, _ in self.numbers] + [
            lv.slot for lv in self.levels if lv.edges is not None
        ]
        codes = [level.slot for level in self.levels if level.edges is None]
        return [*encoding.number_players[slots].tolist(), *encoding.code_sources[codes].tolist()]

    def describe(self, encoding: Encoding) -> str:
        titles = [encoding.number_slots[slot].title for slot, _, _ in self.numbers]
        slots = (
            encoding.code_slots if level.edges is None else encoding.number_slots for level in self.levels
        )
        within = " with ".join(each[level.slot].title for each, level in zip(slots, self.levels))
        return _WORDS.get(self.operation, "{} within {}" if titles else "{}").format(*titles, within)

    def to_state(self) -> State:
        levels = [{"slot": level.slot, "edges": level.edges and list(level.edges)} for level in self.levels]
        return super().to_state() | {"numbers": list(map(list, self.numbers)), "levels": levels}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Derived":
        operation = saved_as(state["operation"], Operation)
        numbers = saved_as(state["numbers"], tuple[tuple[Count, Number, Number], ...])
        levels, keys = (
            saved_as(state["levels"], tuple[Level, ...]),
            saved_array(state["keys"], np.int64, None),
        )
        shapes = {"relative": [(1, 1)], "cross": [(0, 2), (0, 3)]}.get(operation, [(2, 0)])
        if (len(numbers), len(levels)) not in shapes or (np.diff(keys) <= 0).any():
            raise ValueError("a derived feature has the wrong parts")
        table = saved_array(state["table"], np.float64, len(keys) + 1, largest=2 * LARGEST)
        (derived := cls(operation, numbers, levels, keys, table)).sources(encoding)  # It checks the slots.
        return derived


def _as_float32(cells: Tensor) -> Tensor:
    scaled = cells * _ROUNDER
    return scaled - (scaled - cells)


def widened(rows: Rows, derived: Sequence[Derived], cells: Sequence[Array] | None = None) -> Rows:
    """The rows with the derived features, or with these `cells` for them, after their numbers."""
    if not derived:
        return rows
    if cells is None and len(rows) == 1:
        row = rows.numbers[0].tolist(), rows.codes[0].tolist()
        added = np.array([[feature.of_one(*row) for feature in derived]])
    else:
        added = np.column_stack([feature(rows) for feature in derived] if cells is None else cells)
    numbers = np.hstack([rows.numbers, added.clip(-LARGEST, LARGEST)], dtype=np.float32, casting="same_kind")
    return Rows(numbers, rows.codes, rows.sparse, rows.values)
