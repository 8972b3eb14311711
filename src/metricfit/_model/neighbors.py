"""A vote of the nearest training rows, as a part of a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from metricfit._features.design import Design
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._model.scorers import Scorer
from metricfit._saved import saved_array, saved_count, saved_number
from metricfit._types import Array, State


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

    @cached_property
    def _voters(self) -> Any:
        from metricfit._neighbors.vote import Voters

        return Voters(self.points, self.mass, self.k)

    def shares(self, rows: Rows, ks: Sequence[int]) -> Array:
        """Shaped (len(ks), rows)."""
        from metricfit._neighbors.vote import share

        votes = (self._voters.votes(self.design.matrix(block), ks) for block in rows.blocks(2**14))
        return np.concatenate([share(vote, self.mass) for vote in votes]).T

    def score(self, rows: Rows) -> Array:
        return self.shares(rows, [self.k])[0] * self.factor + self.shift

    def scaled(self, factor: float, shift: float = 0.0) -> "NeighborScorer":
        return replace(self, factor=self.factor * factor, shift=self.shift * factor + shift)

    @property
    def rows_held(self) -> int:
        return len(self.points)

    def describe(self) -> str:
        return (
            f"vote of the {self.k} nearest neighbours, which holds {self.rows_held:,} encoded training rows"
        )

    def to_state(self) -> State:
        plain = {name: getattr(self, name) for name in ("points", "mass", "k", "factor", "shift")}
        return plain | {"design": self.design.to_state()}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "NeighborScorer":
        design = Design.from_state(state["design"], encoding)
        points = saved_array(state["points"], np.float32, None, design.width, largest=1e19)
        mass = saved_array(state["mass"], np.float64, len(points), 2, largest=1e100)
        if (mass.sum(axis=1) < 0).any() or not design.dense or not design.width:
            raise ValueError("the neighbours have a negative weight, or no columns")
        k = saved_count(state["k"], 1, len(points))
        return cls(design, points, mass, k, saved_number(state["factor"]), saved_number(state["shift"]))
