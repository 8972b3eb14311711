"""Does a loss, or a learner, reach the best possible value of a measure as the data grows?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metricfit._errors import import_extra
from metricfit.consistency._check import LossCheck, check_loss
from metricfit.consistency._counterexamples import Counterexample
from metricfit.consistency._gap import BayesGap, Problem, bayes_gap
from metricfit.consistency._psi import psi_transform

if TYPE_CHECKING:
    from metricfit.consistency._deep_forest import DeepForestClassifier
    from metricfit.consistency._partitions import CentredForestClassifier, HistogramClassifier
    from metricfit.consistency._stone import StoneConditions, stone_conditions
    from metricfit.consistency._surrogate import SurrogateClassifier

__all__ = [
    "BayesGap",
    "CentredForestClassifier",
    "Counterexample",
    "DeepForestClassifier",
    "HistogramClassifier",
    "LossCheck",
    "Problem",
    "StoneConditions",
    "SurrogateClassifier",
    "bayes_gap",
    "check_loss",
    "psi_transform",
    "stone_conditions",
]

# These load on first use, so that `check-loss` does not pay for scikit-learn.
_HOMES = {
    "CentredForestClassifier": "_partitions",
    "DeepForestClassifier": "_deep_forest",
    "HistogramClassifier": "_partitions",
    "StoneConditions": "_stone",
    "SurrogateClassifier": "_surrogate",
    "stone_conditions": "_stone",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        import_extra("sklearn", "theory", name)
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
