"""The objectives of `metricfit._objectives` in tensor operations, which stay on their device.

`a` holds the scores of positives and `b` those of negatives. `q` weighs the negatives and sums to 1.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from metricfit._errors import InputError, quote


def _sums(values: Tensor) -> Tensor:
    """The sum of the first 0, 1, 2, ... values."""
    return pad(values.cumsum(0), (1, 0))


def top_share(scores: Tensor, count: float | Tensor) -> Tensor:
    """How much of each row lies among the `count` highest. Tied rows get equal shares."""
    falling = -scores.detach()
    order = falling.sort().values
    above = torch.searchsorted(order, falling)
    tied = torch.searchsorted(order, falling, right=True) - above
    return ((count - above.to(scores.dtype)) / tied).clamp(0, 1)


def square(a: Tensor, b: Tensor, q: Tensor) -> Tensor:
    mean_b = q @ b
    return (1 - a.mean() + mean_b) ** 2 + a.var(correction=0) + q @ (b - mean_b) ** 2


def exponential(a: Tensor, b: Tensor, q: Tensor, limit: float) -> Tensor:
    """Beyond exp(`limit`) the loss goes on along its tangent, so that its gradient cannot overflow."""
    log = torch.logsumexp(-a, 0) + torch.logsumexp(b + (q / len(a)).log(), 0)
    held = log.clamp(max=limit)
    return held.exp() * (1 + log - held)


def logistic(a: Tensor, b: Tensor, q: Tensor, dtype: torch.dtype) -> Tensor:
    """The one loss that forms all pairs, in `dtype`."""
    return -(logsigmoid(a.to(dtype)[:, None] - b.to(dtype)).mean(0) * q).sum()


def hinge(a: Tensor, b: Tensor, q: Tensor, power: int) -> Tensor:
    """The hinge or its square, from running sums over the negatives by falling score."""
    b, order = b.sort(descending=True)
    q, highest = q[order], b[0].detach()
    u, v = 1 - (a - highest), b - highest  # A pair's loss is (u + v)₊.
    active = torch.searchsorted(-v.detach(), u.detach())
    mass, first = _sums(q)[active], _sums(q * v)[active]
    if power == 1:
        return (u * mass + first).mean()
    return (u * (u * mass + 2 * first) + _sums(q * v * v)[active]).mean()


def precision_at_k(a: Tensor, b: Tensor, k: int) -> Tensor:
    """The "avg" surrogate, for 1 ≤ k ≤ P. It is linear in the scores once its maximiser is known."""
    with torch.no_grad():
        top_a, top_b = _sums(a.sort(descending=True).values), _sums(b.topk(min(k, len(b))).values)
        wrong = torch.arange(len(top_b), device=a.device)
        discount = wrong.to(a.dtype) / (len(a) - k + wrong).clamp(min=1)
        best = (wrong + top_b - discount * (top_a[-1] - top_a[k - wrong])).argmax()
    return (best + top_share(b, best) @ b - discount[best] * ((1 - top_share(a, k - best)) @ a)) / k


def fbeta(a: Tensor, b: Tensor, beta: float) -> Tensor:
    """The structural surrogate. For each number of hits, bisection finds the worst number of false alarms."""
    n = len(a) + len(b)
    with torch.no_grad():
        falling = b.sort(descending=True).values
        hits = torch.arange(len(a) + 1, device=a.device, dtype=a.dtype)
        gain, base = (1 + beta**2) * hits, beta**2 * len(a) + hits
        wrong = torch.zeros_like(hits, dtype=torch.long)
        for bit in reversed(range(len(b).bit_length())):
            more = (wrong + (1 << bit)).clamp(max=len(b))
            rises = gain * n + falling[more - 1] * (base + more - 1) * (base + more) > 0
            wrong = torch.where(rises, more, wrong)
        loss = 1 - gain / (base + wrong)
        best = (loss + (_sums(a.sort(descending=True).values) + _sums(falling)[wrong]) / n).argmax()
    return loss[best] + (top_share(b, wrong[best]) @ b - (1 - top_share(a, best)) @ a) / n


def with_rows(moments: Tensor, scores: Tensor) -> Tensor:
    """A class's (count, mean, variance) once `scores` have joined it."""
    if not len(scores):
        return moments
    count, mean, variance = moments
    total = count + len(scores)
    new_mean = mean + (scores - mean).sum() / total
    scatter = count * (variance + (mean - new_mean) ** 2) + ((scores - new_mean) ** 2).sum()
    return torch.stack([total, new_mean, scatter / total])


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
