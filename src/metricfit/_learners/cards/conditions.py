"""A yes-or-no question about one column: its answer for a row, in an export, and in words."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from metricfit._errors import quote
from metricfit._features.columns import Slot
from metricfit._features.date_columns import DAY
from metricfit._features.encoding import Encoding
from metricfit._features.graph import Tensor
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import MISSING_CODE, Rows
from metricfit._saved import Number, saved_as, saved_count
from metricfit._types import Array, State

Test: TypeAlias = Literal[">=", "<", "=", "missing", "code"]

TIME_UNITS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}


def encoded(encoding: Encoding, slot: int, values: Array) -> Array:
    """Values of one number column, as rows store them."""
    with np.errstate(over="ignore"):
        return ((values - encoding.centre[slot]) * encoding.unit[slot]).astype(np.float32)


@dataclass(frozen=True)
class Condition:
    """A test of one slot: of a code if the test is "code", and otherwise of a number.

    A missing number fails every comparison, so it meets a `negated` one.
    """

    test: Test
    slot: int
    values: tuple[float, ...]  # In the table's own units; or the codes.
    stored: tuple[float, ...]  # The same, as rows store them.
    negated: bool = False

    @classmethod
    def of(cls, encoding: Encoding, test: Test, slot: int, *values: float) -> "Condition":
        stored = values if test == "code" else encoded(encoding, slot, np.array(values)).tolist()
        return cls(test, slot, tuple(map(float, values)), tuple(stored))

    def __invert__(self) -> "Condition":
        return Condition(self.test, self.slot, self.values, self.stored, not self.negated)

    def holds(self, rows: Rows) -> Array:
        cells = (rows.codes if self.test == "code" else rows.numbers)[:, self.slot]
        if self.test == "missing":
            met = np.isnan(cells)
        elif self.test in (">=", "<"):
            met = cells >= self.stored[0] if self.test == ">=" else cells < self.stored[0]
        else:
            met = (cells[:, None] == self.stored).any(axis=1)
        return ~met if self.negated else met

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        """1 where it holds, and 0 elsewhere."""
        if self.test == "code":
            codes = np.arange(len(inputs.encoding.levels[self.slot]))
            return inputs.by_code(self.slot, np.isin(codes, self.values) != self.negated)
        cells, values = inputs.raw_numbers[self.slot], np.array(self.values)
        if self.test == "missing":
            met = cells.apply("IsNaN")
        elif self.test == "=":
            met = (cells.apply("Equal", values).pick(1, 0) @ np.ones(len(values))).above(0)
        else:
            met = cells.above(np.nextafter(values, -np.inf)) if self.test == ">=" else cells.below(values)
        return met.pick(not self.negated, self.negated)

    def slot_in(self, encoding: Encoding) -> Slot:
        return (encoding.code_slots if self.test == "code" else encoding.number_slots)[self.slot]

    def player(self, encoding: Encoding) -> int:
        """The source, or gap between dates, that its part of a score is credited to."""
        return (encoding.code_sources if self.test == "code" else encoding.number_players)[self.slot]

    def words(self, encoding: Encoding) -> str:
        """Such as "age is at least 30"."""
        slot = self.slot_in(encoding)
        subjects = {
            "": slot.column,
            "time": slot.column,
            "gap": f"the time from {slot.other} to {slot.column}",
        }
        subject = subjects.get(slot.part, f"the {slot.part} of {slot.column}")
        values = [self._spelled(encoding, value) for value in self.values] or ["missing"]
        if self.test in (">=", "<"):
            sides = ("before", "on or after") if slot.part == "time" else ("under", "at least")
            side = sides[(self.test == ">=") != self.negated]
            return f"{subject} is {side} {values[0]}{' or missing' if self.negated else ''}"
        either = " or ".join(filter(None, [", ".join(values[:-1]), values[-1]]))
        return f"{subject} is {'not ' if self.negated else ''}{either}"

    def _spelled(self, encoding: Encoding, value: float) -> str:
        slot = self.slot_in(encoding)
        if self.test == "code":
            name = encoding.levels[self.slot][int(value)]
            if value == MISSING_CODE or slot.part:
                return "missing" if value == MISSING_CODE else name
            words = encoding.category_columns
            return quote(words.as_written(slot.column, name) if words else name)
        if slot.part == "time":
            moment = np.datetime64(int(np.clip(value, -1e15, 1e15)), "s")
            return str(moment).removesuffix("T00:00:00").replace("T", " ")
        if slot.part == "gap":
            unit = next((unit for unit, length in TIME_UNITS.items() if value % length == 0), "second")
            count = value / TIME_UNITS[unit]
            return f"{count:,.15g} {unit}{'' if count == 1 else 's'}"
        rule = encoding.schema.plan.number_rule(slot.column)
        if rule.flag and self.test == "=" and value in (0, 1):
            return "yes" if value else "no"
        if rule.has_percent:
            return f"{value * rule.percent:.12g}%"
        return f"{value:.15g} {rule.unit or rule.currency}".rstrip()

    def to_state(self) -> State:
        return {"test": self.test, "slot": self.slot, "values": self.values, "negated": self.negated}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Condition":
        test, values = saved_as(state["test"], Test), saved_as(state["values"], list[Number])
        slots = encoding.code_slots if test == "code" else encoding.number_slots
        slot = saved_count(state["slot"], high=len(slots) - 1)
        if len(values) != {">=": 1, "<": 1, "missing": 0}.get(test, len(values) or 1):
            raise ValueError("a condition has too few or too many values")
        if test == "code" and not set(values) <= set(range(len(encoding.levels[slot]))):
            raise ValueError("a condition names a value that its column does not have")
        condition = cls.of(encoding, test, slot, *values)
        return ~condition if saved_as(state["negated"], bool) else condition
