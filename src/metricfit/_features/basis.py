"""Richer columns for the linear solvers: ramps per number, and closeness to landmark rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from metricfit._features.design import Design
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._features.scaling import thinned
from metricfit._saved import saved_array, saved_number
from metricfit._types import Array, Matrix, State

_RAMPS_PER_COLUMN, _RAMPS = 8, 768
_BLOCK = 1024
FARTHEST, LEAST_POWER = 1e6, -30.0  # Of a landmark's cell, and of its closeness.


@dataclass
class Ramps:
    """Each rises from 0 at `start` to 1 at `end` along one scaled number column."""

    column: Array = field(default_factory=lambda: np.empty(0, np.int64))
    start: Array = field(default_factory=lambda: np.empty(0, np.float32))
    end: Array = field(default_factory=lambda: np.empty(0, np.float32))

    @classmethod
    def learn(cls, design: Design, rows: Rows) -> "Ramps":
        """Ramps between the quantiles of each column that has more than two values."""
        scaled = design.scaling(thinned(rows.numbers))
        distinct = {j: values for j, column in enumerate(scaled.T) if len(values := np.unique(column)) > 2}
        count = min(_RAMPS_PER_COLUMN, _RAMPS // max(len(distinct), 1))
        if count < 2 or not distinct:
            return cls()
        knots = {j: _knots(scaled[:, j], values, count) for j, values in distinct.items()}
        return cls(
            np.concatenate([np.full(len(at) - 1, j) for j, at in knots.items()]),
            np.concatenate([at[:-1] for at in knots.values()]),
            np.concatenate([at[1:] for at in knots.values()]),
        )

    def __len__(self) -> int:
        return len(self.column)

    def __call__(self, scaled: Array) -> Array:
        rise = scaled.take(self.column, axis=1)
        rise.clip(self.start, self.end, out=rise)
        rise -= self.start
        rise /= self.end - self.start
        return rise


def _knots(column: Array, distinct: Array, count: int) -> Array:
    if len(distinct) <= count + 1:
        return distinct
    shares = np.linspace(0, 1, count + 1)
    knots = np.unique(np.quantile(column, shares, method="nearest"))
    # Where one value fills most of the column, the quantiles coincide and leave the rest bare.
    return knots if len(knots) > count // 2 + 1 else np.quantile(distinct, shares, method="nearest")


@dataclass
class Landmarks:
    """Column j is exp(-gamma * squared distance to points[j])."""

    points: Array
    gamma: float

    @classmethod
    def learn(cls, design: Design, rows: Rows, y: Array, seed: int, most: int = 512) -> "Landmarks":
        """Draw up to half of the landmarks from the rarer class."""
        rng = np.random.default_rng(seed)
        count = min(most, max(len(y) // 2, 2))
        rare, common = sorted((rng.permutation(np.flatnonzero(y == c)) for c in (True, False)), key=len)
        rare = rare[: count // 2]
        points = design.matrix(rows[np.concatenate([rare, common[: count - len(rare)]])])
        # Two landmarks at the mean squared distance, twice the total variance, have closeness exp(-2).
        points = points.clip(-FARTHEST, FARTHEST)
        return cls(points, 1 / max(float(points.var(axis=0, dtype=float).sum()), 1e-6))

    def __len__(self) -> int:
        return len(self.points)

    def __call__(self, X: Array) -> Array:
        X = X.clip(-FARTHEST, FARTHEST)
        power = X @ self.points.T
        power *= 2
        power -= np.einsum("ij,ij->i", self.points, self.points)
        power -= np.einsum("ij,ij->i", X, X)[:, None]
        power *= self.gamma
        # The floor keeps products of two cells clear of subnormal numbers, which are slow.
        return np.exp(power.clip(LEAST_POWER, 0, out=power), out=power)


@dataclass
class Basis:
    """A design, then its ramps, then its landmarks. A plain linear model has neither."""

    design: Design
    ramps: Ramps = field(default_factory=Ramps)
    landmarks: Landmarks | None = None

    @property
    def width(self) -> int:
        return self.design.width + len(self.ramps) + len(self.landmarks or ())

    def block_rows(self) -> int:
        """How many rows to expand at a time."""
        return max(2**21 // max(self.width, 1), 256) if self.design.dense else 8192

    def matrix(self, rows: Rows) -> Matrix:
        base = self.design.width
        out = self.design.matrix(rows, spare=self.width - base)
        for start in range(0, len(rows) if self.width > base else 0, _BLOCK):
            block = out[start : start + _BLOCK]
            block[:, base : base + len(self.ramps)] = self.ramps(block)
            if self.landmarks is not None:
                block[:, base + len(self.ramps) :] = self.landmarks(block[:, :base])
        return out

    def signs(self, monotone: Mapping[int, int]) -> Array:
        """The sign that each weight must have, or 0. A number and its ramps all rise with its value."""
        own, signs = np.zeros(self.design.n_numbers), np.zeros(self.width)
        own[list(monotone)] = list(monotone.values())
        signs[: len(own)] = own
        signs[self.design.width : self.design.width + len(self.ramps)] = own[self.ramps.column]
        return signs

    def sources(self, encoding: Encoding) -> Array:
        """The user's column behind each of ours. Landmarks have none."""
        return np.concatenate([self.design.sources(encoding), encoding.number_players[self.ramps.column]])

    def to_state(self) -> State:
        landmarks = None if self.landmarks is None else vars(self.landmarks)
        return {"design": self.design.to_state(), "ramps": vars(self.ramps), "landmarks": landmarks}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Basis":
        design = Design.from_state(state["design"], encoding)
        column = saved_array(state["ramps"]["column"], np.int64, None)
        ends = (
            saved_array(state["ramps"][end], np.float32, len(column), largest=1e19)
            for end in ("start", "end")
        )
        basis = cls(design, Ramps(column, *ends))
        if ((column < 0) | (column >= design.n_numbers) | (basis.ramps.end <= basis.ramps.start)).any():
            raise ValueError("a ramp has no column or no width")
        if (saved := state["landmarks"]) is not None:
            points = saved_array(saved["points"], np.float32, None, design.width, largest=1e19)
            basis.landmarks = Landmarks(
                points.clip(-FARTHEST, FARTHEST), saved_number(saved["gamma"], 0, 1e6)
            )
        if basis.width > design.width and not design.dense:
            raise ValueError("a sparse design has ramps or landmarks")
        return basis
