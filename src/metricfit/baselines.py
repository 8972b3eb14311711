"""Published online classifiers that our methods are compared with."""

from metricfit._estimators.confidence import AROWClassifier, NHERDClassifier
from metricfit._estimators.oam import OAMClassifier

__all__ = ["AROWClassifier", "NHERDClassifier", "OAMClassifier"]
