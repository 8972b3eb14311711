"""The sample of a table's encoded rows, which knows how many rows it stands for."""

from typing import Any

import numpy as np

from metricfit._sampling import ClassSample
from metricfit._summaries.labelled import CHECKED_PRIORITY, LabelledRows
from metricfit._types import Array, State

_FEWEST = 5_000


class TableSample(ClassSample[LabelledRows]):
    """Which rows it holds depends on the seed and their positions alone.

    So batch sizes, restarts and the sharing of work among machines do not change it.
    """

    def __init__(self, capacity: int, budget: float) -> None:
        super().__init__(capacity, budget, _FEWEST)
        self.seen, self.mass = np.zeros(2, np.int64), np.zeros(2)  # By class: all the rows, and their weight.

    def update(self, new: LabelledRows) -> None:
        self.seen += new.counts()
        self.mass += new.masses()
        self.offer(new)

    def merge(self, other: Any) -> None:
        self.seen += other.seen
        self.mass += other.mass
        super().merge(other)

    @property
    def complete(self) -> bool:
        """Whether it holds every row seen."""
        return len(self) == self.seen.sum()

    def weighted_rows(self) -> LabelledRows:
        """The rows held, with weights that make them stand for all the rows seen."""
        return self.rows().reweighted(self.mass)

    def checked_weight(self) -> Array:
        """Weights for the rows held, under which the checked ones stand for all the checked rows seen.

        Checked rows are kept ahead of others, so `weighted_rows` would count those of the commoner
        class many times over.
        """
        held = self.rows()
        chance = np.minimum(self.cutoff / CHECKED_PRIORITY, 1)[held.y.view(np.uint8)]
        return (1 if held.weight is None else held.weight) / chance

    def to_state(self) -> State:
        kept = {name: getattr(self, name) for name in ("budget", "capacity", "seen", "mass", "cutoff")}
        return kept | {"chunks": [chunk.to_state() for chunk in self.chunks]}

    @classmethod
    def from_state(cls, state: State) -> "TableSample":
        sample = cls(state["capacity"], state["budget"])
        sample.seen, sample.mass = state["seen"].copy(), state["mass"].copy()
        sample.refill(state["cutoff"], [LabelledRows.from_state(chunk) for chunk in state["chunks"]])
        return sample
