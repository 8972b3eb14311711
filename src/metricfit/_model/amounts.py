"""The column of --amount, as a model holds it."""

from dataclasses import asdict, dataclass

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._saved import saved_number
from metricfit._types import Array, State


def amounts_of(encoding: Encoding, rows: Rows) -> Array | None:
    """To about seven digits. NaN is missing."""
    if (name := encoding.schema.roles.amount) is None:
        return None
    return encoding.decoded(encoding.schema.numbers.index(name), rows.numbers)


@dataclass(frozen=True)
class ExpectedAmount:
    """Turns probabilities into scores."""

    usual: float  # It stands in for a missing amount.
    largest: float

    @classmethod
    def learn(cls, amounts: Array) -> "ExpectedAmount":
        known = amounts[amounts > 0]
        return cls(float(np.median(known)), float(known.max())) if len(known) else cls(1.0, 1.0)

    def __call__(self, probability: Array, amounts: Array) -> Array:
        return probability * np.nan_to_num(amounts, nan=self.usual).clip(min=0)

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "ExpectedAmount":
        if encoding.schema.roles.amount is None:
            raise ValueError("the model ranks by an amount, and has no column of amounts")
        return cls(saved_number(state["usual"], 1e-300), saved_number(state["largest"], 1e-300))
