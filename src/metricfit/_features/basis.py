"""A design with ramps and landmarks beside its columns, for the additive and kernel models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from msgspec import Meta

from metricfit._features.design import Design, thinned
from metricfit._features.encoding import Encoding
from metricfit._features.graph import Tensor
from metricfit._features.rows import Rows
from metricfit._saved import Saved, saved_array, saved_as
from metricfit._types import Array, Matrix, State

_MOST_LANDMARKS, _AVERAGED = 512, 5


_RAMPS_PER_COLUMN, _RAMPS = 8, 768
_BLOCK = 1024
FARTHEST, LEAST_POWER = 1e6, -30.0  # Of a landmark's cell, and of its closeness.
_Gamma = Annotated[float, Meta(ge=0, le=1e6)]


@dataclass
class Ramps(Saved):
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
class Landmarks(Saved):
    """Column j is exp(-gamma * squared distance to points[j])."""

    points: Array
    gamma: float
    are_rows: bool = False  # Whether the points are training rows, as in formats 1 and 2, and not means.

    @classmethod
    def learn(cls, design: Design, rows: Rows, y: Array, seed: int) -> "Landmarks":
        """Each is the mean of a few neighbouring rows of one class. Up to half are of the rarer class.

        There are fewer of them than rows, so the rows cannot be solved for.
        """
        rng, means = np.random.default_rng(seed), list[Array]()
        rare, common = sorted((rng.permutation(np.flatnonzero(y == c)) for c in (True, False)), key=len)
        for drawn in (rare, common) if len(rare) >= _AVERAGED else (np.concatenate([rare, common]),):
            X = design.matrix(rows[drawn]).clip(-FARTHEST, FARTHEST)
            count = min(_MOST_LANDMARKS - len(means[0]) if means else _MOST_LANDMARKS // 2, len(X) // 2)
            nearness = 2 * X[:count] @ X.T - np.einsum("ij,ij->i", X, X)
            nearest = np.argpartition(nearness, -min(_AVERAGED, len(X)), axis=1)[:, -_AVERAGED:]
            means.append(X[np.unique(np.sort(nearest), axis=0)].mean(axis=1))
        points = np.concatenate(means)
        # Two rows at the mean squared distance, twice the total variance, have closeness exp(-1).
        return cls(points, 0.5 / max(float(X.var(axis=0, dtype=float).sum()), 1e-6))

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

    def to_graph(self, cells: Tensor) -> Tensor:
        points, cells = self.points[:, : cells.width].astype(float), cells.clip(-FARTHEST, FARTHEST)
        lengths = (cells * cells) @ np.ones(cells.width)
        power = (cells @ (2 * points.T) - (points**2).sum(axis=1) - lengths) * self.gamma
        return power.clip(LEAST_POWER, 0).apply("Exp")


@dataclass
class Basis(Saved):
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
        signs = np.zeros(self.width)
        signs[list(monotone)] = list(monotone.values())
        signs[self.design.width : self.design.width + len(self.ramps)] = signs[self.ramps.column]
        return signs

    def sources(self, encoding: Encoding) -> Array:
        """The user's column behind each of ours. Landmarks have none."""
        return np.concatenate([self.design.sources(encoding), encoding.number_players[self.ramps.column]])

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Basis":
        design = Design.from_state(state["design"], encoding)
        column = saved_array(state["ramps"]["column"], np.int64, None)
        start = saved_array(state["ramps"]["start"], np.float32, len(column), largest=1e19)
        end = saved_array(state["ramps"]["end"], np.float32, len(column), largest=1e19)
        basis = cls(design, Ramps(column, start, end))
        if ((column < 0) | (column >= design.n_numbers) | (end <= start)).any():
            raise ValueError("a ramp has no column or no width")
        if (saved := state["landmarks"]) is not None:
            points = saved_array(saved["points"], np.float32, None, design.width, largest=1e19)
            gamma, are_rows = saved_as(saved["gamma"], _Gamma), saved_as(saved.get("are_rows", True), bool)
            basis.landmarks = Landmarks(points.clip(-FARTHEST, FARTHEST), gamma, are_rows)
        if basis.width > design.width and not design.dense:
            raise ValueError("a sparse design has ramps or landmarks")
        return basis
