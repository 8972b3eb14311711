"""Published online classifiers that our methods are compared with."""

from metricfit._estimators.baselines import AROWClassifier, NHERDClassifier, OAMClassifier

__all__ = ["AROWClassifier", "NHERDClassifier", "OAMClassifier"]
