"""The fitted parts of a model. Each maps encoded rows to scores, and is saved as plain arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp

from metricfit._features.basis import Basis, Landmarks
from metricfit._features.design import SPARSE, Design, key_sources, saved_keys, split_keys
from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.rows import SPARSE_WIDTH, Rows, select_columns
from metricfit._features.statistics import STATISTICS, ValueTable
from metricfit._model.shapley import KERNEL_DRAWS, Background, by_orders, of_kernel
from metricfit._model.terms import Terms
from metricfit._model.tree_inputs import TreeInputs
from metricfit._saved import saved_array, saved_count, saved_number
from metricfit._threads import in_order
from metricfit._trees.forest import Forest
from metricfit._types import Array, Matrix, State
from metricfit.metrics._formulas import ratio

_FEW_ROWS = 8


def _by_source(terms: Matrix, sources: Array) -> Matrix:
    """Add up the terms that come from one column of the user's table."""
    terms = sp.coo_matrix(terms)
    return sp.csr_matrix((terms.data, (terms.row, sources[terms.col])), shape=(terms.shape[0], SPARSE_WIDTH))


class Scorer(ABC):
    """One part of a model. Defining a subclass is enough for model files to hold it, under its `kind`."""

    kinds: ClassVar[dict[str, type["Scorer"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        Scorer.kinds[cls.kind] = cls

    @abstractmethod
    def score(self, rows: Rows) -> Array: ...

    @abstractmethod
    def scaled(self, factor: float, shift: float = 0.0) -> "Scorer":
        """The scorer of `factor` times the score, plus `shift`."""

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """Each row's terms by source column, or gap between dates, and the base to which they add."""
        terms, players, base = by_orders(self.score, rows, encoding, background)
        return _by_source(terms, players), base

    @property
    def rows_held(self) -> int:
        """How many training rows it holds."""
        return 0

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def to_state(self) -> State: ...

    @classmethod
    @abstractmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Scorer":
        """Raise ValueError unless every shape, index and range is right."""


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
        if len(rows) <= _FEW_ROWS:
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
            return _by_source(X.multiply(self.coef), sources), self.intercept
        return _by_source((X - self.typical) * self.coef, sources), self.intercept + self.typical @ self.coef

    def _with_kernel(
        self, landmarks: Landmarks, X: Array, sources: Array, drawn: Array
    ) -> tuple[Matrix, float]:
        plain, width = len(sources), self.basis.design.width
        means, coef = drawn[:, :plain].mean(axis=0, dtype=float), self.coef[plain:]
        terms, players, base = of_kernel(landmarks, coef, X[:, :width], sources[:width], drawn[:, :width])
        # What rounding and the quadrature leave over is shared by size.
        left = np.einsum("ij,j->i", X[:, plain:], coef) - base - terms.sum(axis=1)
        terms += ratio(np.abs(terms), np.abs(terms).sum(axis=1, keepdims=True)) * left[:, None]
        found = _by_source((X[:, :plain] - means) * self.coef[:plain], sources) + _by_source(terms, players)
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


def tree_matrix(rows: Rows, keys: Array, statistics: Sequence[Array] = ()) -> Matrix:
    """What trees split on: numbers, category codes, their statistics, then the sparse columns of `keys`."""
    blocks = [rows.numbers, rows.codes, *statistics]
    dense = np.hstack(blocks, dtype=np.float32) if rows.codes.shape[1] or statistics else rows.numbers
    if not len(keys):
        return dense
    block = select_columns(rows.sparse, split_keys(keys)[2])
    block.data = block.data.clip(-LARGEST, LARGEST)
    return sp.hstack([sp.csr_matrix(dense), block], format="csr", dtype=np.float32)


@dataclass
class TreeScorer(Scorer):
    kind: ClassVar[str] = "trees"
    dense: int  # How many of the forest's columns are numbers and codes.
    keys: Array  # Of the sparse columns, which come last.
    forest: Forest
    tables: Sequence[ValueTable] = ()  # Their statistics come between.

    @classmethod
    def joined(cls, parts: Sequence["TreeScorer"]) -> "TreeScorer":
        """The sum of the parts as one forest, on only the tables and sparse columns that it splits."""
        dense, every, each = parts[0].dense, max((part.tables for part in parts), key=len), len(STATISTICS)
        forest = Forest.total([part.forest for part in parts])
        sparse = [part.forest.trees.column - dense - each * len(part.tables) for part in parts]
        split_on = np.concatenate([part.keys[own[own >= 0]] for part, own in zip(parts, sparse)])
        column, is_sparse, keys = forest.trees.column, np.concatenate(sparse) >= 0, np.unique(split_on)
        table, statistic = np.divmod(column[counted := (column >= dense) & ~is_sparse] - dense, each)
        used, place = np.unique(table, return_inverse=True)
        column[counted] = dense + each * place + statistic
        column[is_sparse] = dense + each * len(used) + np.searchsorted(keys, split_on)
        return cls(dense, keys, forest, [every[at] for at in used])

    @cached_property
    def _inputs(self) -> TreeInputs:
        return TreeInputs.of(self.tables, self.keys)

    def matrix(self, rows: Rows) -> Matrix:
        return tree_matrix(rows, self.keys, [table.lookup(rows) for table in self.tables])

    def score(self, rows: Rows) -> Array:
        if len(rows) <= _FEW_ROWS:
            return self.forest.score_few(self._inputs.matrix(rows))
        return np.concatenate([self.forest.score(self.matrix(block)) for block in rows.blocks(2**17)])

    def scaled(self, factor: float, shift: float = 0.0) -> "TreeScorer":
        return replace(self, forest=Forest.weighted_sum([self.forest], [factor], shift))

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """The statistics of a pair are credited half to each of its columns."""
        terms = self.forest.contributions(self.matrix(rows))
        counted = encoding.value_sources
        first, second = (
            np.concatenate(
                [
                    encoding.number_players,
                    encoding.code_sources,
                    np.repeat([counted[table.columns[member]] for table in self.tables], len(STATISTICS)),
                    key_sources(self.keys, encoding),
                ]
            ).astype(np.int64)
            for member in (0, -1)
        )
        found = _by_source(terms[:, :-1], first)
        found = found if (first == second).all() else (found + _by_source(terms[:, :-1], second)) / 2
        return found, float(terms[0, -1]) if len(terms) else 0.0

    def describe(self) -> str:
        return (
            f"{len(self.forest):,} trees"
            + ", which hold statistics for each value of some columns" * bool(self.tables)
        )

    def to_state(self) -> State:
        return {
            "keys": self.keys,
            "forest": self.forest.to_state(),
            "tables": [t.to_state() for t in self.tables],
        }

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "TreeScorer":
        keys = saved_keys(state["keys"], encoding)
        if (split_keys(keys)[0] != SPARSE).any():
            raise ValueError("trees refer to a column that is not sparse")
        dense = len(encoding.centre) + len(encoding.code_sources)
        tables = [ValueTable.from_state(table, encoding) for table in state.get("tables", ())]
        width = dense + len(STATISTICS) * len(tables) + len(keys)
        return cls(dense, keys, Forest.from_state(state["forest"], width), tables)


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


@dataclass
class Blend:
    """The sum of its parts' scores."""

    parts: list[Scorer]

    @classmethod
    def of(cls, parts: Sequence[Scorer]) -> "Blend":
        trees = [part for part in parts if isinstance(part, TreeScorer)]
        others = [part for part in parts if not isinstance(part, TreeScorer)]
        return cls([*others, TreeScorer.joined(trees)] if trees else others)

    @property
    def value_tables(self) -> list[ValueTable]:
        return [table for part in self.parts if isinstance(part, TreeScorer) for table in part.tables]

    def score(self, rows: Rows) -> Array:
        return sum((part.score(rows) for part in self.parts), np.zeros(len(rows)))

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """A CSR matrix of each row's terms by source column, and the base. They add up to the score."""
        terms, bases = zip(*(part.contributions(rows, encoding, background) for part in self.parts))
        found = sum(terms[1:], terms[0])
        if count := len(encoding.gaps):  # Each of a gap's two dates gets half.
            own = np.arange(len(encoding.schema.features))
            ends = (
                np.append(own, sources[-count:])
                for sources in (encoding.number_sources, encoding.other_sources)
            )
            found = (_by_source(found, next(ends)) + _by_source(found, next(ends))) / 2
        return found, sum(bases)

    def to_state(self) -> list[State]:
        return [{"kind": part.kind, **part.to_state()} for part in self.parts]

    @classmethod
    def from_state(cls, state: list[State], encoding: Encoding) -> "Blend":
        if not isinstance(state, list) or not state:
            raise ValueError("the model has no scorer")
        return cls([Scorer.kinds[part["kind"]].from_state(part, encoding) for part in state])
