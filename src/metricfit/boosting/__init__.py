"""Objectives and evaluation measures for LightGBM and XGBoost, native or through scikit-learn."""

from metricfit.boosting._callables import eval_metric, objective

__all__ = ["eval_metric", "objective"]
