"""Forwards to `_curve` and `_kernels`, until its importers name those."""

from metricfit._types import Array
from metricfit.metrics._curve import SLACK, f_beta, ratio, running, steady

__all__ = ["SLACK", "auc_and_average_precision", "f_beta", "ratio", "running", "steady"]


def auc_and_average_precision(y: Array, scores: Array, weights: Array) -> Array:
    from metricfit.metrics import _kernels

    return _kernels.auc_and_average_precision(y, scores, weights)
