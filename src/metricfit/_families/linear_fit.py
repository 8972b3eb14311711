"""Running a linear solver on a basis. The linear, additive and kernel families differ only in the basis."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import metricfit._sparse as sp
from metricfit._families.candidate import Candidate
from metricfit._families.family import SimpleCandidate
from metricfit._families.label_noise import corrected_name
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Basis
from metricfit._features.rows import Rows
from metricfit._findings import Finding
from metricfit._model.linear import LinearScorer
from metricfit._solvers.auc.exact import choose_alpha, solve_exact
from metricfit._solvers.auc.fit import fit_auc
from metricfit._solvers.linalg.moments import pooled
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.result import LinearFit
from metricfit._solvers.signs import with_signs, zeroed
from metricfit._solvers.top.fit import fit_top
from metricfit._splits import Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.moments import FoldMoments, moments_fit
from metricfit._types import Array, Matrix
from metricfit.metrics._definitions import Aim
from metricfit.metrics._measure import AUC


@dataclass(frozen=True)
class Features:
    """How a family gets its basis."""

    learn: Callable[[TrainingSet, Split], Basis]
    # Whether the basis holds training rows. Each split then learns its own, since a held-out row that
    # served as a landmark would be scored unlike a fresh one.
    holds_rows: bool = False
    # Whether the ridge is searched for again on all the rows. On a wide basis that search is dear.
    narrow: bool = False


def standardised(basis: Basis, fit: LinearFit, reference: Rows) -> LinearScorer:
    """The scorer of a fit, with mean 0 and spread 1 on the reference rows."""
    X = basis.matrix(reference)
    scores = fit.scores(X)
    typical = np.zeros(basis.width) if sp.issparse(X) else X.mean(axis=0, dtype=float)
    spread = float(scores.std()) if scores.std() > 1e-100 else 1.0
    return LinearScorer(basis, fit.coef / spread, (fit.intercept - float(scores.mean())) / spread, typical)


def solver_findings(fit: LinearFit) -> set[Finding]:
    """The solver's warnings, without their advice on `alpha`, which only the estimators have."""
    advised = (
        re.sub(r"Raise alpha.*", "Leave out columns that repeat others, or try another --model.", m)
        for m in fit.warnings
    )
    return {Finding.warning("solver", message) for message in advised}


def trained_for(solver: str, training: TrainingSet) -> str:
    if solver in ("logistic", "plugin"):
        return Candidate.trained_for
    return AUC.key if solver == "exact" else training.measure_key


class LinearCandidate(SimpleCandidate):
    """Its ridge is chosen on the first split, and serves the others."""

    def __init__(
        self,
        name: str,
        training: TrainingSet,
        features: Features,
        solver: str,
        most_rows: int,
        corrected: bool,
    ) -> None:
        super().__init__(corrected_name(name) if corrected else name, training)
        self._corrected = corrected  # Logistic regression can train through the flips.
        self._features, self._solver, self._most_rows = features, solver, most_rows
        self.trained_for = trained_for(solver, training)
        self._moments: FoldMoments | None = None
        self._first: LinearFit | None = None
        self._basis: Basis | None = None

    def use_every_row(self, moments: FoldMoments, learned_from: frozenset[int]) -> None:
        """Solve from moments of the whole table, on a basis that holds rows of `learned_from`."""
        self._moments, self.learned_from = moments, learned_from
        self.beyond_sample = "The exact solver learned from every row"

    def fit(self, split: Split) -> LinearScorer:
        moments = self._moments if split.by_folds else None
        basis, fit = self._from_moments(moments, split) if moments else self._from_rows(split)
        self._first = self._first or fit
        self.findings |= solver_findings(fit)
        return standardised(basis, fit, self.training.reference)

    def _from_moments(self, moments: FoldMoments, split: Split) -> tuple[Basis, LinearFit]:
        folds = [fold for k, fold in enumerate(moments.folds) if k not in split.left_out]
        known = None if self._features.narrow and split.by_folds and not split.left_out else self._first
        total, alpha = pooled(folds), known.alpha if known else choose_alpha(folds)

        def solve(without: Array) -> LinearFit:
            total.zero(without)
            return solve_exact(total, alpha)

        return moments.basis, with_signs(solve, moments.basis.signs(self.training.monotone))

    def _from_rows(self, split: Split) -> tuple[Basis, LinearFit]:
        training, basis, shared = self.training, self._basis, not self._features.holds_rows
        if basis is None or not shared:
            basis = self._basis = self._features.learn(training, split)
        if self._solver == "exact" and moments_fit(basis, training.memory):
            moments, shared = FoldMoments(basis), shared and split.by_folds
            moments.update(training.training_rows(training.whole if shared else split, self._most_rows))
            self._moments = moments if shared else self._moments
            return self._from_moments(moments, split)
        room = training.rows_that_fit(basis.width) if basis.design.dense else self._most_rows
        rows = training.training_rows(split, min(self._most_rows, room))
        X, signs = basis.matrix(rows.rows), basis.signs(training.monotone)
        return basis, with_signs(lambda without: self._solve(zeroed(X, without), rows, split), signs)

    def _solve(self, X: Matrix, rows: LabelledRows, split: Split) -> LinearFit:
        solver, first, measure, seed = self._solver, self._first, self.training.measure, self.training.seed
        if solver == "logistic":
            start = None if self._features.holds_rows else first
            flips = self.training.noise.flips(rows, split) if self._corrected else None
            return fit_logistic(
                X, rows.y, rows.weight, alpha=first.alpha if first else "auto", start=start, flips=flips
            )
        if solver == "exact" or measure.definition.aim is Aim.ALL_PAIRS:
            alpha = first.alpha if first and solver == "exact" else "auto"
            return fit_auc(X, rows.y, rows.weight, solver=solver, alpha=alpha, seed=seed)
        # Closeness to a landmark is near 0 for most rows, and the few that are close are no outliers.
        tame = self._features.holds_rows
        return fit_top(X, rows.y, rows.weight, measure=measure, solver=solver, seed=seed, tame=tame)
