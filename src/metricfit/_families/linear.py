"""The linear family: one weight for each number, category, missing cell and sparse column."""

import math
from typing import ClassVar

import numpy as np

from metricfit._errors import listed
from metricfit._families.candidate import Candidate
from metricfit._families.family import Effort, Family, Proposal, Task
from metricfit._families.linear_fit import Features, LinearCandidate
from metricfit._families.streaming import STREAMING_SOLVERS, StreamingFit
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Basis
from metricfit._features.design import Design, count_keys
from metricfit._features.scaling import Scaling
from metricfit._findings import Finding
from metricfit._model.linear import LinearScorer
from metricfit._solvers.logistic import fit_logistic
from metricfit._splits import Split
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.moments import FoldMoments, moments_fit
from metricfit._summaries.table import Needs, TableSummary
from metricfit._trees.recipes import LONG_FOR_QUICK
from metricfit.metrics._measure import Measure

# The exact solver learns from the moments. Its sample serves only the threshold and the figures.
_SAMPLE_FOR_EXACT = 200_000
# In haste, past this many rows it would add too little to the trees.
_LITTLE_TO_ADD = {Effort.ROUGH: LONG_FOR_QUICK, Effort.QUICK: 10_000}
_ROUGH_RIDGE = 1.0  # Over the rows of the rarer class.


class BasisFamily(Family):
    """A family of linear models on some basis."""

    features: ClassVar[Features]
    # Beside trees, which gain most from more rows, it trains on at most this many.
    rows_in_auto: ClassVar[int]

    def solvers(self, measure: Measure) -> tuple[str, ...]:
        return measure.definition.solvers

    def basis_for(self, task: Task) -> Features:
        return self.features

    def _beside_others(self, training: TrainingSet, task: Task, usual: str) -> list[Candidate]:
        """Its candidates in `auto`: one solver, and for the top of the list one that aims at it."""
        aimed = self.solvers(task.measure)[:1] if training.aimed else ()
        plain = [self._candidate(training, task, solver) for solver in (usual, *aimed)]
        return [*plain, *self._corrected(training, task)]

    def _corrected(self, training: TrainingSet, task: Task) -> list[Candidate]:
        """A named solver runs alone."""
        wanted = training.noise and task.solver == "auto"
        return [self._candidate(training, task, "logistic", corrected=True)] if wanted else []

    def _solvers_to_try(self, task: Task) -> list[str]:
        if task.effort <= Effort.QUICK and task.solver == "auto":
            return ["logistic"]
        usual = ["logistic", "exact", self.solvers(task.measure)[0]]
        return list(dict.fromkeys(usual)) if task.solver == "auto" else [task.solver]

    def _candidate(
        self, training: TrainingSet, task: Task, solver: str, *, corrected: bool = False
    ) -> LinearCandidate:
        most = len(training.data) if task.alone else self.rows_in_auto
        return LinearCandidate(
            f"{self.name} {solver}", training, self.basis_for(task), solver, most, corrected
        )

    def propose(self, training: TrainingSet, task: Task) -> Proposal:
        candidates = {
            solver: self._candidate(training, task, solver) for solver in self._solvers_to_try(task)
        }
        if "exact" in candidates and not training.complete:
            self._reach_every_row(training, candidates["exact"])
        return Proposal([*candidates.values(), *self._corrected(training, task)])

    def _reach_every_row(self, training: TrainingSet, exact: LinearCandidate) -> None:
        """Give the exact solver moments of every row, from a further pass, if that can be done."""
        source, learned_from = training.whole, frozenset[int]()
        if self.features.holds_rows:
            # One basis must serve every split, so its rows come from a fold that is then never held out.
            filled = [k for k, counts in enumerate(training.data.fold_counts()) if counts.any()]
            spare = [k for k in filled if training.can_test_without(frozenset([k]))]
            if not spare:
                return
            source = Split.without(set(filled) - {spare[-1]}, training.data.fold)
            learned_from = frozenset(spare[-1:])
        basis = self.features.learn(training, source)
        if training.rescan and moments_fit(basis, training.memory):
            training.scan(moments := FoldMoments(basis))
            exact.use_every_row(moments, learned_from)


class LinearFamily(BasisFamily):
    name = "linear"
    cheap = True
    fewest_rows = 0
    keeps_monotone = portable = True
    features = Features(lambda training, _: Basis(training.design), narrow=True)
    rows_in_auto = 100_000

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
        fit = fit_logistic(
            basis.matrix(rows.rows), rows.y, rows.weight, alpha=_ROUGH_RIDGE / rows.counts().min()
        )
        return LinearScorer(basis, fit.coef, fit.intercept, np.zeros(basis.width))

    def propose(self, training: TrainingSet, task: Task) -> Proposal:
        if (
            not task.alone
            and len(training.data) > _LITTLE_TO_ADD.get(task.effort, math.inf)
            and training.design.dense
        ):
            return Proposal([])
        stream: StreamingFit | None = training.observers.get(self.name)
        streamed: Candidate | None = stream.candidate(training) if stream else None
        if streamed:
            return Proposal([streamed])
        proposal = super().propose(training, task)
        if training.misled and not training.complete and self.needs(task).moments:
            again = any(candidate.beyond_sample for candidate in proposal.candidates)
            remedy = (
                "The data was read a second time." if again else "Their scale was learned from the sample."
            )
            message = f"The first rows are unlike the later ones in {listed(training.misled)}. {remedy}"
            proposal.findings.append(Finding.info("unlike-first-rows", message, training.misled))
        return proposal

    def _reach_every_row(self, training: TrainingSet, exact: LinearCandidate) -> None:
        if training.moments is None or training.misled:
            super()._reach_every_row(training, exact)
        elif training.moments.folds:
            exact.use_every_row(training.moments, frozenset())
