"""Rough models that between them score any row without having learned its label."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._clock import OutOfTime
from metricfit._families.family import Effort, Task
from metricfit._families.registry import Families
from metricfit._families.training_set import TrainingSet
from metricfit._findings import Finding
from metricfit._model.blend import Blend
from metricfit._selection.criterion import LogLossCriterion
from metricfit._selection.search import ModelSearch
from metricfit._selection.splits import plan_out_of_fold
from metricfit._summaries.labelled import LabelledRows
from metricfit._threads import in_order
from metricfit._types import Array
from metricfit.metrics._measure import AUC

MOST_ROWS = 500_000  # These models gain little from more.


@dataclass(frozen=True)
class OutOfFold:
    models: dict[frozenset[int], Blend]  # By the folds that each was trained without.
    findings: list[Finding]

    @classmethod
    def train(cls, training: TrainingSet, model: str = "auto") -> "OutOfFold":
        """Raises `OutOfTime` unless every fold gets its model."""
        data = training.data
        data = data if len(data) <= 2 * MOST_ROWS else data.subset(training.whole.train, MOST_ROWS)
        training = replace(
            training, data=data, measure=AUC, held_out=None, rescan=None, observers={}, codes=None
        )
        validation = plan_out_of_fold(data)
        candidates = Families.of(model, Task(AUC, effort=Effort.ROUGH)).propose(training)
        search = ModelSearch(training, candidates, validation, LogLossCriterion)
        if search.validation is not validation:
            raise OutOfTime
        choice = search.choose()
        return cls(
            {s.left_out: search.of_split(choice, at) for at, s in enumerate(validation.splits)},
            candidates.findings,
        )

    def score(self, rows: LabelledRows) -> Array:
        scores = np.empty(len(rows))

        def fill(left_out: frozenset[int]) -> None:
            if len(own := np.flatnonzero(np.isin(rows.fold, list(left_out)))):
                scores[own] = self.models[left_out].score(rows.rows[own])

        list(in_order(fill, self.models))
        return scores
