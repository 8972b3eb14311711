"""Train a classifier for the measure that it will be judged on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from metricfit._errors import InputError
from metricfit._findings import DataWarning
from metricfit._version import __version__

if TYPE_CHECKING:
    from metricfit._audit.workflow import Audit, audit
    from metricfit._estimators.knn import RobustKNNClassifier
    from metricfit._estimators.linear import AUCClassifier
    from metricfit._estimators.metric import MetricClassifier
    from metricfit._estimators.noise_corrected import NoiseCorrectedClassifier
    from metricfit._estimators.top import FBetaClassifier, PartialAUCClassifier, PrecisionAtKClassifier
    from metricfit._fit.pipeline import fit
    from metricfit._history.run import history
    from metricfit._scoring.evaluate import evaluate
    from metricfit._scoring.live import Live
    from metricfit._scoring.model import Model, load

__all__ = [
    "AUCClassifier",
    "Audit",
    "DataWarning",
    "FBetaClassifier",
    "InputError",
    "Live",
    "MetricClassifier",
    "Model",
    "NoiseCorrectedClassifier",
    "PartialAUCClassifier",
    "PrecisionAtKClassifier",
    "RobustKNNClassifier",
    "__version__",
    "audit",
    "evaluate",
    "fit",
    "history",
    "load",
]

# Names load on first use, so that `--help` and `predict` do not pay for scikit-learn.
_HOMES = {
    "AUCClassifier": "_estimators.linear",
    "Audit": "_audit.workflow",
    "FBetaClassifier": "_estimators.top",
    "Live": "_scoring.live",
    "MetricClassifier": "_estimators.metric",
    "Model": "_scoring.model",
    "NoiseCorrectedClassifier": "_estimators.noise_corrected",
    "PartialAUCClassifier": "_estimators.top",
    "PrecisionAtKClassifier": "_estimators.top",
    "RobustKNNClassifier": "_estimators.knn",
    "audit": "_audit.workflow",
    "evaluate": "_scoring.evaluate",
    "fit": "_fit.pipeline",
    "history": "_history.run",
    "load": "_scoring.model",
}
_MODULES = ("baselines", "boosting", "consistency", "metrics", "noise", "online", "torch")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"metricfit.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"metricfit.{name}")
    raise AttributeError(f"module 'metricfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES])
