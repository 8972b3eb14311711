"""A bounded, mergeable sample of each class."""

import numpy as np

from metricfit._summaries.labelled import CHECKED_PRIORITY, LabelledRows, cutoffs
from metricfit._types import Array, State

_SMALLEST = 5_000
# Rows are let in past the capacity by this factor, so that evictions are rare.
_SLACK = 1.25


class ClassSample:
    """The rows of lowest priority in each class, in the order that they were read.

    Which rows those are depends on the seed and their positions alone, so batch sizes, restarts
    and the sharing of work among machines do not change the sample.
    """

    def __init__(self, budget: int, capacity: int) -> None:
        self.budget = budget
        self.capacity = max(capacity, _SMALLEST)
        self.chunks: list[LabelledRows] = []
        self.seen = np.zeros(2, np.int64)
        self.mass = np.zeros(2)
        self.cutoff = np.ones(2)
        self._rows = self._bytes = 0

    def update(self, new: LabelledRows) -> None:
        self.seen += new.counts()
        self.mass += new.masses()
        self._keep(new)

    def merge(self, other: "ClassSample") -> None:
        """Add the rows of a sample of later data."""
        self.seen += other.seen
        self.mass += other.mass
        self.capacity = min(self.capacity, other.capacity)
        self._refill(np.minimum(self.cutoff, other.cutoff), [*self.chunks, *other.chunks])

    @property
    def complete(self) -> bool:
        """Whether it holds every row seen."""
        return self._rows == self.seen.sum()

    def overfull(self, slack: float = _SLACK) -> bool:
        # Sparse rows can grow longer than those from which the capacity was worked out.
        bloated = self._bytes > 1.6 * self.budget and self._rows > _SLACK * _SMALLEST
        return bloated or self._rows > slack * self.capacity

    def trim(self) -> None:
        """Evict rows down to the capacity."""
        if self._bytes > 1.6 * self.budget:
            self.capacity = max(min(self.capacity, self._rows * self.budget // self._bytes), _SMALLEST)
        y, priority = (np.concatenate([getattr(c, name) for c in self.chunks]) for name in ("y", "priority"))
        self._refill(np.minimum(self.cutoff, cutoffs(y, priority, self.capacity)), self.chunks)

    def _refill(self, cutoff: Array, chunks: list[LabelledRows]) -> None:
        """Pass chunks through new cutoffs, letting go of each before the next is copied."""
        self.cutoff, self.chunks, self._rows, self._bytes = cutoff, [], 0, 0
        chunks.reverse()
        while chunks:
            self._keep(chunks.pop())

    def _keep(self, new: LabelledRows) -> None:
        kept = np.flatnonzero(new.priority < self.cutoff[new.y.view(np.uint8)])
        if len(kept):
            self.chunks.append(new if len(kept) == len(new) else new[kept])
            self._rows += len(kept)
            self._bytes += self.chunks[-1].nbytes
        # Late in a long file each batch adds a few rows. Joining them bounds the number of chunks.
        if len(self.chunks) > 1 and len(self.chunks[-1]) + len(self.chunks[-2]) < 4096:
            self.chunks[-2:] = [LabelledRows.join(self.chunks[-2:])]

    def rows(self) -> LabelledRows:
        """The rows held, with weights that make them stand for all the rows seen."""
        self.chunks = [LabelledRows.join(self.chunks)]
        return self.chunks[0].reweighted(self.mass)

    def checked_weight(self) -> Array:
        """Weights for `rows` under which the checked ones stand for all the checked rows seen.

        Checked rows are kept ahead of others, so the weights of `rows` would count those of the
        commoner class many times over.
        """
        held = LabelledRows.join(self.chunks)
        chance = np.minimum(self.cutoff / CHECKED_PRIORITY, 1)[held.y.view(np.uint8)]
        return (1 if held.weight is None else held.weight) / chance

    def to_state(self) -> State:
        kept = {name: getattr(self, name) for name in ("budget", "capacity", "seen", "mass", "cutoff")}
        return kept | {"chunks": [chunk.to_state() for chunk in self.chunks]}

    @classmethod
    def from_state(cls, state: State) -> "ClassSample":
        sample = cls(state["budget"], state["capacity"])
        sample.seen, sample.mass = state["seen"].copy(), state["mass"].copy()
        sample._refill(state["cutoff"], [LabelledRows.from_state(chunk) for chunk in state["chunks"]])
        return sample
