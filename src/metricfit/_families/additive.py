"""The additive family: the linear one, with ramps between the quantiles of each number."""

from metricfit._families.family import Effort, Proposal, Task
from metricfit._families.linear import BasisFamily
from metricfit._families.linear_fit import Features
from metricfit._families.training_set import TrainingSet
from metricfit._features.basis import Basis, Ramps
from metricfit._features.design import DENSE_LIMIT


def additive_basis(training: TrainingSet) -> Basis:
    design = training.narrow_design
    return Basis(design, Ramps.learn(design, training.data.rows))


class AdditiveFamily(BasisFamily):
    name = "additive"
    prior_share = 0.05
    least_effort = Effort.NORMAL
    has_points = True
    keeps_monotone = portable = True
    features = Features(lambda training, _: additive_basis(training))
    rows_in_auto = 30_000

    def propose(self, training: TrainingSet, task: Task) -> Proposal:
        if task.alone:
            return super().propose(training, task)
        bends = training.design.width <= DENSE_LIMIT and len(Ramps.learn(training.design, training.reference))
        return Proposal(self._beside_others(training, task, "logistic") if bends else [])
