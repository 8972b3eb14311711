"""Checking the scores and labels of a batch."""

from typing import Any

import torch
from torch import Tensor

from metricfit._errors import InputError, quote


def _vector(values: Tensor, name: str) -> Tensor:
    if values.ndim > 2 or (values.ndim == 2 and values.shape[1] != 1):
        raise InputError(
            f"{name} must hold one value per row, shaped (n,) or (n, 1), not {tuple(values.shape)}."
        )
    return values.reshape(-1)


def positives(labels: Any, device: Any = None) -> Tensor:
    """True where a label is positive."""
    wanted = "labels must be 0 and 1, -1 and 1, or False and True"
    try:
        # torch.tensor copies, and so takes read-only arrays without a warning.
        values = labels if isinstance(labels, Tensor) else torch.tensor(getattr(labels, "values", labels))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{wanted}. Compare them with the positive label first ({error}).") from error
    values = _vector(values, "labels")
    positive = values == 1
    if values.dtype != torch.bool and not (positive | (values == 0)).all():
        signed = values.dtype.is_signed and (positive | (values == -1)).all()
        if not signed:
            found = quote(values.unique()[:6].tolist())
            raise InputError(f"{wanted}, but they hold {found}. Compare them with the positive label first.")
    return positive.to(device)


def batch(scores: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
    """The scores as a vector, and where they belong to positives."""
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        found = getattr(scores, "dtype", "") if isinstance(scores, Tensor) else type(scores).__name__
        raise InputError(f"scores must be a floating-point tensor, not {found}. Call loss(scores, labels).")
    scores, positive = _vector(scores, "scores"), positives(labels, scores.device)
    if len(scores) != len(positive):
        raise InputError(
            f"There are {len(scores):,} scores but {len(positive):,} labels. Give one of each a row."
        )
    return scores, positive
