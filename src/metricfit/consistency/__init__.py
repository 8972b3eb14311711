"""Does a loss, or a learner, reach the best possible value of a measure as the data grows?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metricfit.consistency._check import LossCheck, check_loss
from metricfit.consistency._counterexamples import Counterexample
from metricfit.consistency._gap import BayesGap, Problem, bayes_gap
from metricfit.consistency._psi import psi_transform

if TYPE_CHECKING:
    from metricfit.consistency._surrogate import SurrogateClassifier

__all__ = [
    "BayesGap",
    "Counterexample",
    "LossCheck",
    "Problem",
    "SurrogateClassifier",
    "bayes_gap",
    "check_loss",
    "psi_transform",
]


def __getattr__(name: str) -> Any:
    # The estimator loads on first use, so that `check-loss` does not pay for scikit-learn.
    if name == "SurrogateClassifier":
        return import_module("metricfit.consistency._surrogate").SurrogateClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
