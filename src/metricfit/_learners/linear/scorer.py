"""A fitted linear, additive or kernel model, as a part of a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from metricfit._features.design import CATEGORY, MISSING, SPARSE, Basis, Landmarks, split_keys
from metricfit._features.encoding import CATEGORY_LIMIT, LARGEST, Encoding
from metricfit._features.rows import FIRST_CODE, Rows, place_of
from metricfit._jit import kernel
from metricfit._learners.scorer import FEW_ROWS, KERNEL_DRAWS, Background, Scorer, by_source, of_kernel
from metricfit._runtime import in_order
from metricfit._saved import saved_array, saved_number
from metricfit._types import Array, Matrix, State
from metricfit.metrics._formulas import ratio


class Terms(NamedTuple):
    """All but those of landmarks."""

    numbers: Array  # Of each scaled number,
    missing: Array  # and of its being missing.
    code_starts: Array  # Where each coded column begins among the next, and where the last one ends.
    by_code: Array
    ramps: Array
    ramp_column: Array
    ramp_start: Array
    ramp_end: Array
    sparse_columns: Array
    sparse: Array

    @classmethod
    def of(cls, basis: Basis, coef: Array) -> "Terms":
        design, ramps = basis.design, basis.ramps
        (kinds, columns, levels), keyed = split_keys(design.keys), coef[design.n_numbers : design.width]
        missing, coded = np.zeros(design.n_numbers), kinds == CATEGORY
        missing[columns[kinds == MISSING]] = keyed[kinds == MISSING]
        coded &= levels < FIRST_CODE + CATEGORY_LIMIT  # No row has a higher code.
        sizes = np.zeros(columns[coded].max(initial=-1) + 1, np.int64)
        np.maximum.at(sizes, columns[coded], levels[coded] + 1)
        starts = np.append(0, sizes.cumsum())
        by_code = np.zeros(starts[-1])
        by_code[starts[columns[coded]] + levels[coded]] = keyed[coded]
        parts = (
            coef[: design.n_numbers],
            missing,
            starts,
            by_code,
            coef[design.width : design.width + len(ramps)],
        )
        parts += (ramps.column, ramps.start, ramps.end, levels[kinds == SPARSE], keyed[kinds == SPARSE])  # type: ignore[assignment]
        return cls(*map(np.array, parts))  # Copies are writable, so the kernel is compiled for one kind.

    def sums(self, rows: Rows, scaled: Array) -> Array:
        out = np.empty(len(scaled))
        _add_up(rows.numbers, scaled, rows.codes, *rows.entries(), *self, out)
        return out


@kernel
def _add_up(
    cells: Array,
    scaled: Array,
    codes: Array,
    data: Array,
    indices: Array,
    indptr: Array,
    numbers: Array,
    missing: Array,
    code_starts: Array,
    by_code: Array,
    ramps: Array,
    ramp_column: Array,
    ramp_start: Array,
    ramp_end: Array,
    sparse_columns: Array,
    sparse: Array,
    out: Array,
) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(len(numbers)):
            total += missing[j] if cells[i, j] != cells[i, j] else numbers[j] * scaled[i, j]
        for j in range(len(code_starts) - 1):
            at = code_starts[j] + codes[i, j]
            total += by_code[at] if at < code_starts[j + 1] else 0.0
        for k in range(len(ramps)):
            start, end = ramp_start[k], ramp_end[k]
            total += ramps[k] * ((min(max(scaled[i, ramp_column[k]], start), end) - start) / (end - start))
        first, last = (indptr[i], indptr[i + 1]) if len(indptr) else (0, 0)
        for k in range(first, last):
            at = place_of(sparse_columns, indices[k])
            if at >= 0:
                total += sparse[at] * min(max(data[k], -LARGEST), LARGEST)
        out[i] = total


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
