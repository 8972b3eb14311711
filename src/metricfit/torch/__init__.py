"""Losses for training a PyTorch network for a measure, and a sampler for rare positives."""

from metricfit._errors import import_extra

import_extra("torch", "torch", "metricfit.torch")

from metricfit.torch._losses import (  # noqa: E402
    AUCLoss,
    FBetaLoss,
    PartialAUCLoss,
    PrecisionAtKLoss,
    UnbiasedLoss,
)
from metricfit.torch._sampler import BalancedBatchSampler  # noqa: E402

__all__ = [
    "AUCLoss",
    "BalancedBatchSampler",
    "FBetaLoss",
    "PartialAUCLoss",
    "PrecisionAtKLoss",
    "UnbiasedLoss",
]
