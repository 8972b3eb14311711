"""A bounded sample of scored rows, with whatever else a command wants to know of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._features.rows import Rows
from metricfit._sampling import ClassSample, ParallelArrays, mixed, uniform
from metricfit._types import Array
from metricfit.metrics._grouped import Outcomes

_SEED, _FEWEST = 0x5C0E, 2_000


@dataclass
class ScoredChunk(ParallelArrays):
    y: Array  # False where there is no label.
    position: Array
    scores: Array
    risk: Array | None = None
    against: Array | None = None
    weight: Array | None = None
    group: Array | None = None
    amount: Array | None = None
    cell: Array | None = None  # Of time, or a file.
    rows: Rows | None = None

    @property
    def priority(self) -> Array:
        return uniform(mixed(self.position, _SEED))

    @staticmethod
    def join(parts: Sequence["ScoredChunk"]) -> "ScoredChunk":
        """A file that lacks the weights or the groups has rows of weight 1, each on its own."""
        joined: dict[str, Any] = {}
        for name in {name for part in parts for name in part._parts()}:
            each = [getattr(part, name) for part in parts]
            for at, part in enumerate(parts):
                if each[at] is None:
                    each[at] = mixed(part.position, 0) if name == "group" else np.ones(len(part))
            joined[name] = Rows.join(each) if name == "rows" else np.concatenate(each)
        return ScoredChunk(**joined)

    def outcomes(self, thinning: Array | None = None, scores: Array | None = None) -> Outcomes:
        """With weights that undo the `thinning`, and perhaps under other scores."""
        weight = thinning if self.weight is None else self.weight * (1.0 if thinning is None else thinning)
        return Outcomes(self.y, self.scores if scores is None else scores, weight, self.group, self.amount)


class ScoredSample(ClassSample[ScoredChunk]):
    """Which rows it holds depends on their positions alone."""

    def __init__(self, capacity: int, budget: float) -> None:
        super().__init__(capacity, budget, _FEWEST)
        self.seen = np.zeros(2, np.int64)

    def update(self, new: ScoredChunk, kept: Array) -> None:
        """Offer the rows of a mask."""
        self.seen += np.bincount(new.y[kept], minlength=2)
        if len(at := np.flatnonzero(kept & self.admits(new))):
            self.offer(new if len(at) == len(new) else new[at])
        if self.overfull():
            self.trim()

    def merge(self, other: Any) -> None:
        self.seen += other.seen
        super().merge(other)
        if self.overfull():
            self.trim()

    def settled(self) -> ScoredChunk:
        """The rows, in their order. There must be some."""
        if self.overfull(slack=1):
            self.trim()
        return self.rows()

    def thinning(self, rows: ScoredChunk) -> Array | None:
        """How many rows each of all the held ones stands for, unless that is one."""
        held = np.bincount(rows.y, minlength=2)
        return None if (held == self.seen).all() else (self.seen / held.clip(min=1))[rows.y.view(np.uint8)]
