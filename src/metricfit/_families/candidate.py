"""The models that `fit` can try. Each can be fitted without one fold, or on all of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any

import numpy as np
import scipy.sparse as sp

from metricfit._families.pairing import fit_named
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Basis, Landmarks, Ramps
from metricfit._features.rows import Rows
from metricfit._model.scorers import LinearScorer, NeighborScorer, Scorer, TreeScorer, tree_matrix
from metricfit._selection.criterion import Criterion
from metricfit._solvers.auc.exact import choose_alpha, solve_exact
from metricfit._solvers.linalg.moments import pooled
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.result import LinearFit
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.moments import FoldMoments, moments_fit
from metricfit._trees.grow import Grown, Recipe, grow
from metricfit._types import Array, Matrix

_NEIGHBOR_ROWS = 100_000
_NEIGHBOR_COUNTS = (3, 5, 9, 15, 25, 41, 65, 101, 161, 255)


@dataclass
class Trial:
    """A fit without one fold: the held-out scores of each setting, and the scorer of any setting."""

    scores: Array
    scorer: Callable[[int], Scorer] | None


@dataclass
class Candidate(ABC):
    name: str
    family: str
    material: TrainingSet
    warnings: set[str] = field(default_factory=set, init=False)

    @abstractmethod
    def trial(self, fold: int, held: Rows, judge: Criterion, threads: int) -> Trial:
        """Fit without a fold. The first trial ends before any other begins."""

    @abstractmethod
    def final(self, setting: int, threads: int) -> Scorer:
        """Fit on every fold."""


def learn_basis(family: str, material: TrainingSet, landmark_rows: LabelledRows) -> Basis:
    if family == "linear":
        return Basis(material.design)
    design = material.narrow_design
    basis = Basis(design, Ramps.learn(design, material.data.rows))
    if family == "kernel":
        basis.landmarks = Landmarks.learn(design, landmark_rows.rows, landmark_rows.y, material.seed)
    return basis


def standardised(basis: Basis, fit: LinearFit, reference: Rows) -> LinearScorer:
    """The scorer of a fit, with mean 0 and spread 1 on the reference rows."""
    X = basis.matrix(reference)
    scores = fit.scores(X)
    typical = np.zeros(basis.width) if sp.issparse(X) else X.mean(axis=0, dtype=float)
    spread = float(scores.std()) if scores.std() > 1e-100 else 1.0
    return LinearScorer(basis, fit.coef / spread, (fit.intercept - float(scores.mean())) / spread, typical)


@dataclass
class LinearCandidate(Candidate):
    """A linear solver, on the basis of the linear, additive or kernel family."""

    solver: str
    most_rows: int
    # Moments of every row read, where the sample does not hold them all.
    moments: FoldMoments | None = None
    _first: LinearFit | None = field(default=None, init=False)
    _basis: Basis | None = field(default=None, init=False)

    def trial(self, fold: int, held: Rows, judge: Criterion, threads: int) -> Trial:
        scorer = self._fit(fold)
        return Trial(scorer.score(held)[None], lambda _: scorer)

    def final(self, setting: int, threads: int) -> Scorer:
        return self._fit(None)

    def _fit(self, without: int | None) -> LinearScorer:
        basis, fit = self._from_moments(self.moments, without) if self.moments else self._from_rows(without)
        self._first = self._first or fit
        self.warnings.update(fit.warnings)
        return standardised(basis, fit, self.material.reference)

    def _from_moments(self, moments: FoldMoments, without: int | None) -> tuple[Basis, LinearFit]:
        folds = [fold for k, fold in enumerate(moments.folds) if k != without]
        # A wide search for the ridge is dear, so it is made once. A linear model's last is on all its rows.
        known = None if without is None and self.family == "linear" else self._first
        alpha = known.alpha if known else choose_alpha(folds)
        return moments.basis, solve_exact(pooled(folds), alpha)

    def _from_rows(self, without: int | None) -> tuple[Basis, LinearFit]:
        material, basis = self.material, self._basis
        # A held-out row that served as a landmark would be scored unlike a fresh one.
        if basis is None or self.family == "kernel":
            basis = self._basis = learn_basis(self.family, material, material.training(without, 4096))
        if self.solver == "exact" and moments_fit(basis, material.memory):
            moments = FoldMoments(basis)
            moments.update(material.training(without if self.family == "kernel" else None, self.most_rows))
            self.moments = None if self.family == "kernel" else moments
            return self._from_moments(moments, without)
        room = material.rows_that_fit(basis.width) if basis.design.dense else self.most_rows
        train = material.training(without, min(self.most_rows, room))
        return basis, self._solve(basis.matrix(train.rows), train)

    def _solve(self, X: Matrix, train: LabelledRows) -> LinearFit:
        first, material = self._first, self.material
        if self.solver != "logistic":
            return fit_named(X, train.y, train.weight, material.measure, self.solver, material.seed)
        if first is None:
            return fit_logistic(X, train.y, train.weight)
        return fit_logistic(
            X, train.y, train.weight, alpha=first.alpha, start=None if self.family == "kernel" else first
        )


@dataclass
class FittedCandidate(Candidate):
    """A scorer that was fitted during the pass, without fold 0."""

    scorer: Scorer

    def trial(self, fold: int, held: Rows, judge: Criterion, threads: int) -> Trial:
        return Trial(self.scorer.score(held)[None], lambda _: self.scorer)

    def final(self, setting: int, threads: int) -> Scorer:
        return self.scorer


@dataclass
class TreeCandidate(Candidate):
    """Its settings are numbers of rounds."""

    recipe: Recipe
    _rounds: list[int] = field(default_factory=list, init=False)
    _lock: Lock = field(default_factory=Lock, init=False)

    def trial(self, fold: int, held: Rows, judge: Criterion, threads: int) -> Trial:
        keys = self.material.tree_keys
        stop = judge.steadied if judge.able else None
        grown = self._grow(fold, threads, held_out=tree_matrix(held, keys), judge=stop)
        with self._lock:
            self._rounds = max(self._rounds, grown.rounds, key=len)
        return Trial(grown.held_out_scores, lambda at: TreeScorer(keys, grown.forest(self._rounds[at])))

    def final(self, setting: int, threads: int) -> Scorer:
        return TreeScorer(
            self.material.tree_keys, self._grow(None, threads, rounds=self._rounds[setting]).forest()
        )

    def _grow(self, without: int | None, threads: int, **stopping: Any) -> Grown:
        train = self.material.training(without, len(self.material.data))
        numbers, codes = train.rows.numbers.shape[1], train.rows.codes.shape[1]
        X, categorical = tree_matrix(train.rows, self.material.tree_keys), range(numbers, numbers + codes)
        seed = self.material.seed
        return grow(
            self.recipe, X, train.y, train.weight, categorical, seed=seed, threads=threads, **stopping
        )


@dataclass
class NeighborCandidate(Candidate):
    """Its settings are numbers of neighbours."""

    def trial(self, fold: int, held: Rows, judge: Criterion, threads: int) -> Trial:
        scorer = self._voters(fold)
        counts = [min(k, len(scorer.points)) for k in _NEIGHBOR_COUNTS]
        return Trial(scorer.shares(held, counts), lambda at: replace(scorer, k=counts[at]))

    def final(self, setting: int, threads: int) -> Scorer:
        scorer = self._voters(None)
        return replace(scorer, k=min(_NEIGHBOR_COUNTS[setting], len(scorer.points)))

    def _voters(self, without: int | None) -> NeighborScorer:
        from metricfit._neighbors.vote import binary_mass

        design = self.material.narrow_design
        train = self.material.training(
            without, min(_NEIGHBOR_ROWS, self.material.rows_that_fit(2 * design.width))
        )
        mass = binary_mass(train.y, train.weight)
        return NeighborScorer(design, design.matrix(train.rows), mass, min(_NEIGHBOR_COUNTS[-1], len(mass)))
