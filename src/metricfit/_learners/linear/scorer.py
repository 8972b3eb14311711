"""A fitted linear, additive or kernel model, as a part of a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from metricfit._features.basis import FARTHEST, LEAST_POWER, Basis, Landmarks
from metricfit._features.categories import CATEGORY_LIMIT
from metricfit._features.design import CATEGORY, MISSING, SPARSE, split_keys
from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.graph import Tensor, joined
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import FIRST_CODE, Rows, place_of
from metricfit._jit import kernel
from metricfit._learners.scorer import FEW_ROWS, Background, Scorer, by_source
from metricfit._runtime import in_order
from metricfit._saved import Number, saved_array, saved_as
from metricfit._types import Array, Matrix, State
from metricfit.metrics._tie_groups import ratio

_KERNEL_DRAWS, _MOST_POINTS, _BLOCK_CELLS = 256, 6, 2**17


class Terms(NamedTuple):
    """The weights, all but those of landmarks, laid out for the kernel that adds them up."""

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
        numbers, rises = coef[: design.n_numbers], coef[design.width : design.width + len(ramps)]
        dense = numbers, missing, starts, by_code, rises, ramps.column, ramps.start, ramps.end
        sparse = levels[kinds == SPARSE], keyed[kinds == SPARSE]
        return cls(*map(np.array, dense + sparse))  # Copies are writable, so the kernel is compiled once.

    def sums(self, rows: Rows, scaled: Array) -> Array:
        out = np.empty(len(scaled))
        _add_up(rows.numbers, scaled, rows.codes, *rows.entries(), *self, out)
        return out


# The arrays come one by one, since Numba takes longer over a tuple, which counts for a single row.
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

    def __post_init__(self) -> None:
        landmarks = self.basis.landmarks
        self.rows_held = len(landmarks) if landmarks and landmarks.are_rows else 0
        self.takes_entries = self.basis.landmarks is None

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
        if (landmarks := self.basis.landmarks) is not None:
            return self._with_kernel(landmarks, X, sources, self.basis.matrix(background(_KERNEL_DRAWS)))
        if not isinstance(X, np.ndarray):
            return by_source(X.multiply(self.coef), sources), self.intercept
        return by_source((X - self.typical) * self.coef, sources), self.intercept + self.typical @ self.coef

    def _with_kernel(
        self, landmarks: Landmarks, X: Array, sources: Array, drawn: Array
    ) -> tuple[Matrix, float]:
        plain, width = len(sources), self.basis.design.width
        means, coef = drawn[:, :plain].mean(axis=0, dtype=float), self.coef[plain:]
        terms, players, base = _kernel_shapley(
            landmarks, coef, X[:, :width], sources[:width], drawn[:, :width]
        )
        # What rounding and the quadrature leave over is shared by size.
        left = np.einsum("ij,j->i", X[:, plain:], coef) - base - terms.sum(axis=1)
        terms += ratio(np.abs(terms), np.abs(terms).sum(axis=1, keepdims=True)) * left[:, None]
        total = by_source((X[:, :plain] - means) * self.coef[:plain], sources) + by_source(terms, players)
        return total, self.intercept + means @ self.coef[:plain] + base

    def additive_basis(self) -> Basis | None:
        return self.basis if self.basis.landmarks is None else None

    def sparse_columns(self) -> Array:
        return self.terms.sparse_columns[(self.terms.sparse != 0) | bool(self.basis.landmarks)]

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        terms, design = self.terms, self.basis.design
        scaled = design.scaling.to_graph(inputs.numbers)
        missing = inputs.numbers.apply("IsNaN").pick(1, 0)
        sums = [scaled @ np.append(terms.numbers, 0), missing @ np.append(terms.missing, 0)]
        by_code = np.split(terms.by_code, terms.code_starts[1:-1])
        sums += [inputs.by_code(slot, weights) for slot, weights in enumerate(by_code) if weights.any()]
        if len(terms.ramps):
            start, end = terms.ramp_start.astype(float), terms.ramp_end.astype(float)
            sums.append((scaled[terms.ramp_column].clip(start, end) - start) @ (terms.ramps / (end - start)))
        if landmarks := self.basis.landmarks:
            closeness = landmarks.to_graph(design.to_graph(scaled, missing, inputs))
            sums.append(closeness @ self.coef[-len(landmarks) :])
        return joined(sums) @ np.ones(len(sums)) + self.intercept

    def describe(self) -> str:
        if self.rows_held:
            return f"kernel model, which holds {self.rows_held:,} encoded training rows as landmarks"
        if self.basis.landmarks:
            return f"kernel model of {len(self.basis.landmarks):,} landmarks, each a mean of several rows"
        return f"{'additive' if len(self.basis.ramps) else 'linear'} model of {self.basis.width:,} weights"

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "LinearScorer":
        basis = Basis.from_state(state["basis"], encoding)
        coef = saved_array(state["coef"], np.float64, basis.width, largest=1e100)
        typical = saved_array(state["typical"], np.float64, basis.width, largest=1e100)
        return cls(basis, coef, saved_as(state["intercept"], Number), typical)


def _kernel_shapley(
    landmarks: Landmarks, coef: Array, X: Array, owners: Array, drawn: Array
) -> tuple[Array, Array, float]:
    """Shapley terms, their players and the base, for the closeness of a design's rows to landmarks.

    A closeness is a product of one factor k for each player. With m its mean over the drawn rows, the player
    gets (k − m) ∫₀¹ Π over the others of (m + t(k − m)) dt. A few Gauss-Legendre points give that.
    """
    players = np.unique(owners)
    columns = [np.flatnonzero(owners == player) for player in players]
    points = [landmarks.points[:, at].astype(float) for at in columns]

    def factors(block: Array) -> Array:
        power = np.empty((len(players), len(block), len(landmarks)), np.float32)
        for out, at, theirs in zip(power, columns, points):
            cells = block[:, at].clip(-FARTHEST, FARTHEST).astype(float)
            out[:] = 2 * cells @ theirs.T - (cells**2).sum(axis=1)[:, None] - (theirs**2).sum(axis=1)
        return np.exp((power * np.float32(landmarks.gamma)).clip(LEAST_POWER, 0))

    size = max(_BLOCK_CELLS // max(len(players) * len(landmarks), 1), 16)

    def blocks(matrix: Array) -> list[Array]:
        return np.split(matrix, range(size, len(matrix), size))

    totals = np.sum([factors(block).sum(axis=1, dtype=float) for block in blocks(drawn)], axis=0)
    means = totals[:, None] / len(drawn)
    places, weights = np.polynomial.legendre.leggauss(int(np.clip((len(players) + 1) // 2, 1, _MOST_POINTS)))

    def work(block: Array) -> Array:
        gaps, terms = factors(block) - means.astype(np.float32), np.zeros((len(players), len(block)))
        for place, weight in zip((places + 1) / 2, weights / 2):
            between = gaps * np.float32(place) + means.astype(np.float32)
            whole = between.prod(axis=0) * coef.astype(np.float32)
            terms += weight * np.einsum("grl,rl->gr", np.divide(gaps, between, out=between), whole)
        return terms.T

    return np.vstack(list(in_order(work, blocks(X)))), players, float(means.prod(axis=0)[0] @ coef)
