"""A fitted linear, additive or kernel model, as a part of a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from metricfit._features.basis import Basis, Landmarks
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._model.scorers import FEW_ROWS, Scorer, by_source
from metricfit._model.shapley import KERNEL_DRAWS, Background, of_kernel
from metricfit._model.terms import Terms
from metricfit._saved import saved_array, saved_number
from metricfit._threads import in_order
from metricfit._types import Array, Matrix, State
from metricfit.metrics._formulas import ratio


@dataclass
class LinearScorer(Scorer):
    kind: ClassVar[str] = "linear"
    basis: Basis
    coef: Array
    intercept: float
    typical: Array  # Each column's mean, from which a row's terms are measured.

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.basis, self.coef)

    def score(self, rows: Rows) -> Array:
        if len(rows) <= FEW_ROWS:
            return self._of_block(rows)
        return np.concatenate(list(in_order(self._of_block, list(rows.blocks(self.basis.block_rows())))))

    def _of_block(self, rows: Rows) -> Array:
        scores = self.terms.sums(rows, self.basis.design.scaling(rows.numbers)) + self.intercept
        if (landmarks := self.basis.landmarks) is not None:
            closeness = landmarks(self.basis.design.matrix(rows))
            # Unlike BLAS, einsum gives a row the same sum wherever it stands in a block.
            scores += np.einsum("ij,j->i", closeness, self.coef[-len(landmarks) :])
        return scores

    def scaled(self, factor: float, shift: float = 0.0) -> "LinearScorer":
        return replace(self, coef=self.coef * factor, intercept=self.intercept * factor + shift)

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        X, sources = self.basis.matrix(rows), self.basis.sources(encoding)
        if self.basis.landmarks is not None:
            return self._with_kernel(
                self.basis.landmarks, X, sources, self.basis.matrix(background(KERNEL_DRAWS))
            )
        if not isinstance(X, np.ndarray):
            return by_source(X.multiply(self.coef), sources), self.intercept
        return by_source((X - self.typical) * self.coef, sources), self.intercept + self.typical @ self.coef

    def _with_kernel(
        self, landmarks: Landmarks, X: Array, sources: Array, drawn: Array
    ) -> tuple[Matrix, float]:
        plain, width = len(sources), self.basis.design.width
        means, coef = drawn[:, :plain].mean(axis=0, dtype=float), self.coef[plain:]
        terms, players, base = of_kernel(landmarks, coef, X[:, :width], sources[:width], drawn[:, :width])
        # What rounding and the quadrature leave over is shared by size.
        left = np.einsum("ij,j->i", X[:, plain:], coef) - base - terms.sum(axis=1)
        terms += ratio(np.abs(terms), np.abs(terms).sum(axis=1, keepdims=True)) * left[:, None]
        found = by_source((X[:, :plain] - means) * self.coef[:plain], sources) + by_source(terms, players)
        return found, self.intercept + means @ self.coef[:plain] + base

    @property
    def rows_held(self) -> int:
        return len(self.basis.landmarks or ())

    def describe(self) -> str:
        if self.rows_held:
            return f"kernel model, which holds {self.rows_held:,} encoded training rows as landmarks"
        return f"{'additive' if len(self.basis.ramps) else 'linear'} model of {self.basis.width:,} weights"

    def to_state(self) -> State:
        plain = {name: getattr(self, name) for name in ("coef", "intercept", "typical")}
        return {"basis": self.basis.to_state()} | plain

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "LinearScorer":
        basis = Basis.from_state(state["basis"], encoding)
        coef, typical = (
            saved_array(state[name], np.float64, basis.width, largest=1e100) for name in ("coef", "typical")
        )
        return cls(basis, coef, saved_number(state["intercept"]), typical)
