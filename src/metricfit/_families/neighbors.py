"""The family of nearest neighbours."""

from dataclasses import replace

import numpy as np

from metricfit._clock import check_time
from metricfit._families.candidate import Candidate, Merit, Trial
from metricfit._families.family import Effort, Family, Proposal, Task
from metricfit._families.label_noise import corrected_name
from metricfit._families.training_set import TrainingSet
from metricfit._features.design import DENSE_LIMIT
from metricfit._model.neighbors import NeighborScorer
from metricfit._splits import Split

_MOST_ROWS, _BLOCK_ROWS = 100_000, 2048
_COUNTS = (3, 5, 9, 15, 25, 41, 65, 101, 161, 255)


class NeighborCandidate(Candidate):
    """Its settings are numbers of neighbours. With flips it is RkNN: the vote is of unbiased labels."""

    trained_for = "nothing"

    def __init__(self, name: str, training: TrainingSet) -> None:
        super().__init__(name)
        self._training = training

    def trial(self, split: Split, merit: Merit | None, threads: int) -> Trial:
        scorer = self._scorer(split, _COUNTS[-1])
        counts = [min(k, scorer.k) for k in _COUNTS]
        shares = []
        for block in self._training.test_rows(split).blocks(_BLOCK_ROWS):
            check_time()
            shares.append(scorer.shares(block, counts))
        return Trial(np.hstack(shares), lambda setting: replace(scorer, k=counts[setting]))

    def refit(self, setting: int, threads: int, split: Split | None) -> NeighborScorer:
        return self._scorer(split or self._training.whole, _COUNTS[setting])

    def _scorer(self, split: Split, k: int) -> NeighborScorer:
        from metricfit._neighbors.vote import binary_mass

        training = self._training
        design = training.narrow_design
        rows = training.training_rows(split, min(_MOST_ROWS, training.rows_that_fit(2 * design.width)))
        y, weight = rows.y, rows.weight
        if training.noise:
            trust = training.noise.flips(rows, split).kept
            y, weight = training.noise.unbiased(rows, split), trust * (1 if weight is None else weight)
        return NeighborScorer(design, design.matrix(rows.rows), binary_mass(y, weight), min(k, len(rows)))


class NeighborFamily(Family):
    name = "knn"
    holds_rows = True
    least_effort = Effort.BEST
    least_effort_with_noise = Effort.NORMAL

    def propose(self, training: TrainingSet, task: Task) -> Proposal:
        wanted = task.alone or training.design.width <= DENSE_LIMIT
        name = corrected_name(self.name) if training.noise else self.name
        return Proposal([NeighborCandidate(name, training)] if wanted else [])
