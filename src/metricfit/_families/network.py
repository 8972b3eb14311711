"""The family of small networks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from metricfit._clock import OutOfTime
from metricfit._families.candidate import Candidate, Merit, Trial
from metricfit._families.family import Effort, Family, Proposal, Task
from metricfit._families.label_noise import corrected_name
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Basis, Ramps
from metricfit._model.network import NetworkInputs, NetworkScorer
from metricfit._objectives.boosting import derivatives, log_loss
from metricfit._objectives.flips import Flips
from metricfit._solvers.network import WIDEST_TURNED, NetworkPlan, train_network
from metricfit._splits import Split
from metricfit._types import Array

_RAMPS_FROM = 500  # With fewer rows of a class, ramps fit noise.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 40, 256, 4096
_CHECKPOINTS, _PATIENCE = 11, 3
# The measure's gradient can cost as much as the rest of a step, so only some steps add it.
_MEASURE_FROM, _MEASURE_EVERY, _MEASURE_WEIGHT = 32, 4, 2.0


def network_plan(rows: int, width: int) -> NetworkPlan:
    """The settings follow only the table's shape."""
    hidden: tuple[int, ...]
    if rows < 2_000:
        hidden, batch = (64, 64), 64
    elif rows < 100_000:
        hidden, batch = (128, 128), 256
    else:
        hidden, batch = (256, 128, 128), 1024
    products = sum(a * b * (3 * batch + 4 * a * (a <= WIDEST_TURNED)) for a, b in pairwise([width, *hidden]))
    affordable = min(max(2e7 * rows, 1e10), 1e12) / products
    steps = max(min(_PASSES * rows / batch, _MOST_STEPS, affordable), _FEWEST_STEPS)
    checkpoints = tuple(round(steps / 2 ** (k / 2)) for k in reversed(range(_CHECKPOINTS)))
    return NetworkPlan(
        hidden,
        batch,
        checkpoints,
        decay=min(batch / rows / 10, 0.003),
        noise=0.12 * min(4e4 / rows, 1) ** 0.5,
    )


class NetworkCandidate(Candidate):
    """Its settings are checkpoints: numbers of steps."""

    time_share = 3.0

    def __init__(self, name: str, training: TrainingSet, *, corrected: bool = False) -> None:
        super().__init__(name)
        self._training, self._corrected = training, corrected
        self.trained_for = self.trained_for if corrected else training.measure_key
        design, rare = training.narrow_design, int(training.data.counts().min())
        self._basis = Basis(
            design, Ramps.learn(design, training.data.rows) if rare >= _RAMPS_FROM else Ramps()
        )
        self._ramp_gain = min(max(math.sqrt(rare / 20_000), 0.4), 1.0)
        self._most_rows = training.rows_that_fit(self._basis.width)
        self._plan = network_plan(min(len(training.data), self._most_rows), self._basis.width)

    def trial(self, split: Split, merit: Merit | None, threads: int) -> Trial:
        held_out = self._training.test_rows(split)
        scorers, scores, merits, late = [], [], [], False
        try:
            for scorer in self._train(split, self._plan):
                scorers.append(scorer)
                scores.append(scorer.score(held_out))
                merits += [merit(scores[-1])] if merit else []
                if len(merits) > 2 * _PATIENCE and max(merits[-_PATIENCE:]) < max(merits):
                    break
        except OutOfTime:
            if not scorers:
                raise
            late = True
        return Trial(np.array(scores), lambda setting: scorers[min(setting, len(scorers) - 1)], late=late)

    def refit(self, setting: int, threads: int, split: Split | None) -> NetworkScorer:
        plan = replace(self._plan, checkpoints=self._plan.checkpoints[: setting + 1])
        return list(self._train(split or self._training.whole, plan))[-1]

    def _train(self, split: Split, plan: NetworkPlan) -> Iterator[NetworkScorer]:
        rows = self._training.training_rows(split, self._most_rows)
        inputs, X = NetworkInputs.learn(self._basis, rows.rows, self._ramp_gain)
        flips = self._training.noise.flips(rows, split) if self._corrected else None
        gradient = partial(self._gradient, rows.y, flips)
        for layers in train_network(X, rows.y, rows.weight, gradient, plan, self._training.seed):
            yield NetworkScorer(inputs, layers)

    def _gradient(
        self, labels: Array, flips: Flips | None, scores: Array, drawn: Array, weight: Array, step: int
    ) -> Array:
        y = labels[drawn]
        if flips:
            return flips[drawn].derivatives(scores, y, weight)[0]
        gradient = log_loss(scores, y, weight)[0]
        if step > _MEASURE_FROM and step % _MEASURE_EVERY == 0:
            gradient += _MEASURE_WEIGHT * derivatives(self._training.measure, scores, y, weight)[0]
        return gradient


class NetworkFamily(Family):
    name = "network"
    least_effort = Effort.BEST
    prior_share = 0.25
    fewest_rows = 50

    def propose(self, training: TrainingSet, task: Task) -> Proposal:
        candidates: list[Candidate] = [NetworkCandidate(self.name, training)]
        if training.noise:
            candidates.append(NetworkCandidate(corrected_name(self.name), training, corrected=True))
        return Proposal(candidates)
