"""Measures of a ranking or a decision, exact under ties and weights."""

from metricfit.metrics._functions import (
    accuracy,
    auc,
    average_precision,
    fbeta,
    interval,
    partial_auc,
    prbep,
    precision_at_k,
    recall_at_fpr,
    recall_at_precision,
)
from metricfit.metrics._multilabel import hamming_loss, ranking_loss
from metricfit.metrics._scorer import scorer

__all__ = [
    "accuracy",
    "auc",
    "average_precision",
    "fbeta",
    "hamming_loss",
    "interval",
    "partial_auc",
    "prbep",
    "precision_at_k",
    "ranking_loss",
    "recall_at_fpr",
    "recall_at_precision",
    "scorer",
]
