"""The sample of a table's encoded rows, which knows how many rows it stands for."""

from dataclasses import replace
from typing import Any

import numpy as np

from metricfit._sampling import ClassSample, cutoffs
from metricfit._saved import saved_array, saved_count
from metricfit._summaries.labelled import LabelledRows
from metricfit._types import Array, State

_FEWEST, _STRATA = 5_000, 4


class TableSample(ClassSample[LabelledRows]):
    """Which rows it holds depends on the seed and their positions alone.

    So batch sizes, restarts and the sharing of work among machines do not change it. Verified rows are
    too dear to drop like the others, so they have up to half of the places, and cutoffs of their own.
    """

    def __init__(self, capacity: int, budget: float) -> None:
        super().__init__(capacity, budget, _FEWEST)
        # By `LabelledRows.strata`. The last two count all the rows, and their weight.
        self.cutoff, self._seen, self._mass = np.ones(_STRATA), np.zeros(_STRATA, np.int64), np.zeros(_STRATA)
        self.given_positives = 0

    @property
    def seen(self) -> Array:
        """All the negatives and positives."""
        return self._seen[:2] + self._seen[2:]

    @property
    def mass(self) -> Array:
        """Their weight."""
        return self._mass[:2] + self._mass[2:]

    def update(self, new: LabelledRows) -> None:
        self._seen += np.bincount(new.strata, minlength=_STRATA)
        self._mass += np.bincount(new.strata, new.weight, _STRATA)
        self.given_positives += int(np.count_nonzero(new.given_y))
        self.offer(new)

    def merge(self, other: Any) -> None:
        self._seen += other._seen
        self._mass += other._mass
        self.given_positives += other.given_positives
        super().merge(other)

    def admits(self, rows: LabelledRows) -> Array:
        return rows.priority < self.cutoff[rows.strata]

    def _fitting_cutoffs(self) -> Array:
        y, priority, verified = (self._column(name) for name in ("y", "priority", "verified"))
        parts = (
            (own, max(self.capacity // 2, self.capacity - (~own).sum())) for own in (~verified, verified)
        )
        return np.concatenate([cutoffs(y[own], priority[own], places) for own, places in parts])

    @property
    def complete(self) -> bool:
        """Whether it holds every row seen."""
        return len(self) == self._seen.sum()

    @property
    def holds_every_verdict(self) -> bool:
        return bool((self.cutoff[2:] == 1).all())

    def weighted_rows(self) -> LabelledRows:
        """The rows held, with weights that make them stand for all the rows seen."""
        held = self.rows()
        if self.complete or not held.partly_verified:
            return held.reweighted(self.mass)
        strata = held.strata
        factors = self._mass / np.maximum(np.bincount(strata, held.weight, _STRATA), 1e-300)
        # A later draw by priority must treat the verified rows of a class as it does the others.
        priority = held.priority * (np.tile(self.cutoff[:2], 2) / self.cutoff)[strata]
        weight = factors[strata] * (1 if held.weight is None else held.weight)
        return replace(held, weight=weight, priority=priority)

    def fair_rows(self) -> Array:
        """The positions of those held rows that were all drawn at one rate."""
        return np.flatnonzero(self.rows().priority < self.cutoff.min())

    def to_state(self) -> State:
        kept = {name: getattr(self, name) for name in ("budget", "capacity", "cutoff", "given_positives")}
        return kept | {"seen": self._seen, "mass": self._mass, "chunks": [c.to_state() for c in self.chunks]}

    @classmethod
    def from_state(cls, state: State) -> "TableSample":
        sample = cls(state["capacity"], state["budget"])
        sample._seen = saved_array(state["seen"], np.int64, _STRATA).copy()
        sample._mass, sample.given_positives = (
            state["mass"].copy(),
            saved_count(state["given_positives"], high=2**62),
        )
        sample.refill(state["cutoff"], [LabelledRows.from_state(chunk) for chunk in state["chunks"]])
        return sample
