"""The kernel family: the additive one, with each row's closeness to some landmark rows."""

from dataclasses import replace

from metricfit._families.additive import additive_basis
from metricfit._families.family import Effort, Proposal, Task
from metricfit._families.linear import BasisFamily
from metricfit._families.linear_fit import Features
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Basis, Landmarks
from metricfit._features.design import DENSE_LIMIT
from metricfit._splits import Split

_LANDMARK_POOL = 4096
_FEW_LANDMARKS = 256


def _kernel_basis(training: TrainingSet, split: Split) -> Basis:
    basis, pool = additive_basis(training), training.training_rows(split, _LANDMARK_POOL)
    return replace(basis, landmarks=Landmarks.learn(basis.design, pool.rows, pool.y, training.seed))


def _light_basis(training: TrainingSet, split: Split) -> Basis:
    """Without the ramps, which other candidates make up for, and with half the landmarks."""
    design, pool = training.narrow_design, training.training_rows(split, _LANDMARK_POOL)
    return Basis(design, landmarks=Landmarks.learn(design, pool.rows, pool.y, training.seed, _FEW_LANDMARKS))


class KernelFamily(BasisFamily):
    name = "kernel"
    prior_share = 0.15
    holds_rows = True
    least_effort = Effort.NORMAL
    features = Features(_kernel_basis, holds_rows=True)
    rows_in_auto = 20_000

    def basis_for(self, task: Task) -> Features:
        """Beside other families it seldom earns a share, so it must cost little."""
        thorough = task.alone or task.effort is Effort.BEST
        return self.features if thorough else replace(self.features, learn=_light_basis)

    def propose(self, training: TrainingSet, task: Task) -> Proposal:
        if task.alone:
            return super().propose(training, task)
        return Proposal(
            self._beside_others(training, task, "exact") if training.design.width <= DENSE_LIMIT else []
        )
