"""The linear, additive and kernel families: one set of solvers, on three bases."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from metricfit._data.first_pass import Needs, TableSummary
from metricfit._data.moments import FoldMoments, moments_fit
from metricfit._data.sample import LabelledRows
from metricfit._errors import listed
from metricfit._features.basis import Basis, Landmarks, Ramps
from metricfit._features.design import DENSE_LIMIT, Design, Scaling, count_keys
from metricfit._findings import Finding
from metricfit._learners.family import Candidate, Effort, Family, SimpleCandidate, Task
from metricfit._learners.linear.scorer import LinearScorer
from metricfit._learners.linear.solutions import solver_findings, standardised
from metricfit._learners.linear.streaming import StreamingFit
from metricfit._learners.training_set import TrainingSet, corrected_name
from metricfit._learners.trees.params import LONG_FOR_QUICK
from metricfit._sampling import Split
from metricfit._solvers.auc import fit_auc
from metricfit._solvers.exact import choose_alpha, solve_exact
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.moments import pooled
from metricfit._solvers.scaling import LinearFit, with_signs, zeroed
from metricfit._solvers.top import fit_top
from metricfit._types import Array, Matrix
from metricfit.metrics._definitions import Aim
from metricfit.metrics._measure import AUC, Measure

STREAMING_SOLVERS = ("opauc", "opauc-sketch", "1pmb")
# The exact solver learns from the moments. Its sample serves only the threshold and the figures.
_SAMPLE_FOR_EXACT = 200_000
# In haste, past this many rows it would add too little to the trees.
_LITTLE_TO_ADD = {Effort.ROUGH: LONG_FOR_QUICK, Effort.QUICK: 10_000}
_ROUGH_RIDGE = 1.0  # Over the rows of the rarer class.
_LANDMARK_POOL = 4096


class LinearCandidate(SimpleCandidate):
    """One solver on one basis. Its ridge is chosen on the first split, and serves the others."""

    def __init__(
        self, family: "BasisFamily", training: TrainingSet, task: Task, solver: str, corrected: bool = False
    ) -> None:
        name = f"{family.name} {solver}"
        super().__init__(corrected_name(name) if corrected else name, training)
        self._family, self._task, self._solver = family, task, solver
        self._corrected = corrected  # Logistic regression can train through the flips.
        self._most_rows = len(training.data) if task.alone else family.rows_in_auto
        if solver not in ("logistic", "plugin"):
            self.trained_for = AUC.key if solver == "exact" else training.measure_key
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
        known = None if self._family.narrow and split.by_folds and not split.left_out else self._first
        total, alpha = pooled(folds), known.alpha if known else choose_alpha(folds)

        def solve(without: Array) -> LinearFit:
            total.zero(without)
            return solve_exact(total, alpha)

        return moments.basis, with_signs(solve, moments.basis.signs(self.training.features.monotone))

    def _from_rows(self, split: Split) -> tuple[Basis, LinearFit]:
        training, basis, shared = self.training, self._basis, not self._family.has_landmarks
        # Each split learns its own landmarks: a held-out row that shaped one would score unlike a fresh row.
        if basis is None or not shared:
            basis = self._basis = self._family.basis(training, self._task, split)
        if self._solver == "exact" and moments_fit(basis, training.memory):
            moments, shared = FoldMoments(basis), shared and split.by_folds
            moments.update(training.training_rows(training.whole if shared else split, self._most_rows))
            self._moments = moments if shared else self._moments
            return self._from_moments(moments, split)
        room = training.rows_that_fit(basis.width) if basis.design.dense else self._most_rows
        rows = training.training_rows(split, min(self._most_rows, room))
        X, signs = basis.matrix(rows.rows), basis.signs(training.features.monotone)
        return basis, with_signs(lambda without: self._solve(zeroed(X, without), rows, split), signs)

    def _solve(self, X: Matrix, rows: LabelledRows, split: Split) -> LinearFit:
        solver, first, measure, seed = self._solver, self._first, self.training.measure, self.training.seed
        if solver == "logistic":
            start = None if self._family.has_landmarks else first
            flips = self.training.noise.flips(rows, split) if self._corrected else None
            return fit_logistic(
                X, rows.y, rows.weight, alpha=first.alpha if first else "auto", start=start, flips=flips
            )
        if solver == "exact" or measure.definition.aim is Aim.ALL_PAIRS:
            alpha = first.alpha if first and solver == "exact" else "auto"
            return fit_auc(X, rows.y, rows.weight, solver=solver, alpha=alpha, seed=seed)
        # Closeness to a landmark is near 0 for most rows, and the few that are close are no outliers.
        keep_outliers = self._family.has_landmarks
        return fit_top(
            X, rows.y, rows.weight, measure=measure, solver=solver, seed=seed, keep_outliers=keep_outliers
        )


class BasisFamily(Family):
    """A family of linear models on some basis."""

    # Whether the ridge is searched for again on all the rows. On a wide basis that search is dear.
    narrow: ClassVar[bool] = False
    has_landmarks: ClassVar[bool] = False
    # Beside trees, which gain most from more rows, it trains on at most this many.
    rows_in_auto: ClassVar[int]

    def solvers(self, measure: Measure) -> tuple[str, ...]:
        return measure.definition.solvers

    @abstractmethod
    def basis(self, training: TrainingSet, task: Task, split: Split) -> Basis: ...

    def _beside_others(self, training: TrainingSet, task: Task, usual: str) -> list[Candidate]:
        """Its candidates in `auto`: one solver, and for the top of the list one that aims at it."""
        aimed = self.solvers(task.measure)[:1] if training.aimed and task.aims else ()
        plain = [LinearCandidate(self, training, task, solver) for solver in (usual, *aimed)]
        return [*plain, *self._corrected(training, task)]

    def _corrected(self, training: TrainingSet, task: Task) -> list[Candidate]:
        """The candidate that trains through flips, if there are any and no solver was named."""
        wanted = training.noise and task.solver == "auto"
        return [LinearCandidate(self, training, task, "logistic", corrected=True)] if wanted else []

    def _solvers_to_try(self, task: Task) -> list[str]:
        if (task.effort <= Effort.QUICK or task.one_of_many) and task.solver == "auto":
            return ["logistic"]
        usual = ["logistic", "exact", *self.solvers(task.measure)[: task.aims]]
        return list(dict.fromkeys(usual)) if task.solver == "auto" else [task.solver]

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        candidates = {
            solver: LinearCandidate(self, training, task, solver) for solver in self._solvers_to_try(task)
        }
        if "exact" in candidates and not training.complete:
            self._reach_every_row(training, task, candidates["exact"])
        return [*candidates.values(), *self._corrected(training, task)]

    def _reach_every_row(self, training: TrainingSet, task: Task, exact: LinearCandidate) -> None:
        """Give the exact solver moments of every row, from a further pass, if that can be done."""
        source, learned_from = training.whole, frozenset[int]()
        if self.has_landmarks:
            # One basis must serve every split, so its rows come from a fold that is then never held out.
            filled = [k for k, counts in enumerate(training.data.fold_counts()) if counts.any()]
            spare = [k for k in filled if training.can_test_without(frozenset([k]))]
            if not spare:
                return
            source = Split.without(set(filled) - {spare[-1]}, training.data.fold)
            learned_from = frozenset(spare[-1:])
        basis = self.basis(training, task, source)
        if training.full and moments_fit(basis, training.memory):
            training.full.scan(moments := FoldMoments(basis), training.features.encoding)
            exact.use_every_row(moments, learned_from)


class LinearFamily(BasisFamily):
    """One weight for each number, category, missing cell and sparse column."""

    name = "linear"
    cheap = True
    fewest_rows = 0
    keeps_monotone = portable = True
    narrow = True
    rows_in_auto = 100_000

    def basis(self, training: TrainingSet, task: Task, split: Split) -> Basis:
        return Basis(training.design)

    def needs(self, task: Task) -> Needs:
        return Needs(
            "exact" in self._solvers_to_try(task), _SAMPLE_FOR_EXACT if task.solver == "exact" else None
        )

    def observer(self, task: Task, summary: TableSummary) -> StreamingFit | None:
        # A count such as prec@500 becomes a share only when the number of rows is known.
        streams = task.solver in STREAMING_SOLVERS and not task.measure.is_count and not task.monotone
        return StreamingFit(summary, task.measure, task.solver) if streams else None

    def rough_fit(self, rows: LabelledRows, seed: int) -> LinearScorer:
        basis = Basis(Design(Scaling.learn(rows.rows.numbers), count_keys(rows.rows)[0]))
        alpha = _ROUGH_RIDGE / rows.counts().min()
        fit = fit_logistic(basis.matrix(rows.rows), rows.y, rows.weight, alpha=alpha)
        return LinearScorer(basis, fit.coef, fit.intercept, np.zeros(basis.width))

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        long = len(training.data) > _LITTLE_TO_ADD.get(task.effort, math.inf)
        if long and not task.alone and training.design.dense:
            return []
        stream: StreamingFit | None = training.observers.get(self.name)
        streamed: Candidate | None = stream.candidate(training) if stream else None
        if streamed:
            return [streamed]
        candidates = super().propose(training, task)
        if training.features.misled and not training.complete and self.needs(task).moments:
            again = any(candidate.beyond_sample for candidate in candidates)
            remedy = (
                "The data was read a second time." if again else "Their scale was learned from the sample."
            )
            message = (
                f"The first rows are unlike the later ones in {listed(training.features.misled)}. {remedy}"
            )
            for candidate in candidates:
                candidate.findings.add(Finding.info("unlike-first-rows", message, training.features.misled))
        return candidates

    def _reach_every_row(self, training: TrainingSet, task: Task, exact: LinearCandidate) -> None:
        if training.moments is None or training.features.misled:
            super()._reach_every_row(training, task, exact)
        elif training.moments.folds:
            exact.use_every_row(training.moments, frozenset())


def _ramps(training: TrainingSet) -> Ramps:
    return Ramps.learn(training.narrow_design, training.features.spaced)


class AdditiveFamily(BasisFamily):
    """The linear family, with ramps between the quantiles of each number."""

    name = "additive"
    prior_share = 0.05
    least_effort = Effort.NORMAL
    has_points = True
    keeps_monotone = portable = True
    rows_in_auto = 30_000

    def basis(self, training: TrainingSet, task: Task, split: Split) -> Basis:
        return Basis(training.narrow_design, _ramps(training))

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        if task.alone:
            return super().propose(training, task)
        if task.lean:
            return []
        bends = training.design.width <= DENSE_LIMIT and len(Ramps.learn(training.design, training.reference))
        return self._beside_others(training, task, "logistic") if bends else []


class KernelFamily(BasisFamily):
    """The additive family, with each row's closeness to landmarks. In `auto` it has no ramps."""

    name = "kernel"
    has_landmarks = portable = True
    least_effort = Effort.NORMAL
    prior_share = 0.25
    rows_in_auto = 3_000

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        if task.alone:
            return super().propose(training, task)
        if task.lean or len(training.data) > self.rows_in_auto or training.design.width > DENSE_LIMIT:
            return []
        return [LinearCandidate(self, training, task, "exact")]

    def basis(self, training: TrainingSet, task: Task, split: Split) -> Basis:
        design, pool = training.narrow_design, training.training_rows(split, _LANDMARK_POOL)
        return Basis(
            design,
            _ramps(training) if task.alone else Ramps(),
            Landmarks.learn(design, pool.rows, pool.y, training.seed),
        )
