"""Nearest neighbours: their scorer and their family. The search is imported on use, as it loads SciPy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from metricfit._features.design import Design
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._learners.family import Candidate, Family, Task, Trial, ValidationMetric
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import TrainingSet, corrected_name
from metricfit._runtime import check_time
from metricfit._sampling import Split
from metricfit._saved import Number, saved_array, saved_as, saved_count
from metricfit._types import Array, State


def binary_mass(y: Array, weight: Array | None) -> Array:
    """The `mass` of `Voters` for two classes. `y` may be any real numbers, as unbiased labels are."""
    weight = np.ones(len(y)) if weight is None else weight
    return np.column_stack([weight - weight * y, weight * y])


def share(votes: Array, mass: Array) -> Array:
    """The positive share of each vote. Where no neighbour has weight, that of all the rows."""
    total = votes.sum(axis=-1)
    overall = np.full(total.shape, mass[:, 1].sum() / (mass.sum() or 1.0))
    return np.divide(votes[..., 1], total, out=overall, where=total > 0)


@dataclass
class NeighborScorer(Scorer):
    """`factor` times the share of positives among the k nearest training rows, plus `shift`."""

    kind: ClassVar[str] = "knn"
    design: Design
    points: Array
    mass: Array  # Each point's weight, by class. Corrected for wrong labels, one part may be negative.
    k: int
    factor: float = 1.0
    shift: float = 0.0

    def __post_init__(self) -> None:
        self.rows_held = len(self.points)

    @cached_property
    def _voters(self) -> Any:
        from metricfit._learners.neighbors.vote import Voters

        return Voters(self.points, self.mass, self.k)

    def shares(self, rows: Rows, ks: Sequence[int]) -> Array:
        """The share of positives among each number of neighbours, shaped (len(ks), rows)."""
        votes = (self._voters.votes(self.design.matrix(block), ks) for block in rows.blocks(2**14))
        return np.concatenate([share(vote, self.mass) for vote in votes]).T

    def score(self, rows: Rows) -> Array:
        return self.shares(rows, [self.k])[0] * self.factor + self.shift

    def describe(self) -> str:
        return (
            f"vote of the {self.k} nearest neighbours, which holds {self.rows_held:,} encoded training rows"
        )

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "NeighborScorer":
        design = Design.from_state(state["design"], encoding)
        points = saved_array(state["points"], np.float32, None, design.width, largest=1e19)
        mass = saved_array(state["mass"], np.float64, len(points), 2, largest=1e100)
        if (mass.sum(axis=1) < 0).any() or not design.dense or not design.width:
            raise ValueError("the neighbours have a negative weight, or no columns")
        k = saved_count(state["k"], 1, len(points))
        factor, shift = saved_as([state["factor"], state["shift"]], list[Number])
        return cls(design, points, mass, k, factor, shift)


_MOST_ROWS, _BLOCK_ROWS = 100_000, 2048
_COUNTS = (3, 5, 9, 15, 25, 41, 65, 101, 161, 255)


class NeighborCandidate(Candidate):
    """Its settings are numbers of neighbours. With flips it is RkNN: the vote is of unbiased labels."""

    trained_for = "nothing"

    def trial(self, split: Split, validation_metric: ValidationMetric | None) -> Trial:
        scorer = self._scorer(split, _COUNTS[-1])
        counts = [min(k, scorer.k) for k in _COUNTS]
        shares = []
        for block in self.training.test_rows(split).blocks(_BLOCK_ROWS):
            check_time()
            shares.append(scorer.shares(block, counts))
        return Trial(np.hstack(shares), lambda setting: replace(scorer, k=counts[setting]))

    def refit(self, setting: int, split: Split | None) -> NeighborScorer:
        return self._scorer(split or self.training.whole, _COUNTS[setting])

    def _scorer(self, split: Split, k: int) -> NeighborScorer:
        training = self.training
        design = training.narrow_design
        rows = training.training_rows(split, min(_MOST_ROWS, training.rows_that_fit(2 * design.width)))
        y, weight = rows.y, rows.weight
        if training.noise:
            trust = training.noise.flips(rows, split).kept
            y, weight = training.noise.unbiased(rows, split), trust * (1 if weight is None else weight)
        return NeighborScorer(design, design.matrix(rows.rows), binary_mass(y, weight), min(k, len(rows)))


class NeighborFamily(Family):
    name = "knn"
    holds_rows = True

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        name = corrected_name(self.name) if training.noise else self.name
        return [NeighborCandidate(name, training)]
