"""The losses of `metricfit._objectives` as PyTorch modules, in tensor operations that stay on their device.

`a` holds the scores of positives and `b` those of negatives. `q` weighs the negatives and sums to 1.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from metricfit._errors import InputError, check_choice, checked_number, quote
from metricfit._objectives.pairwise import loss_name
from metricfit._objectives.top import list_length
from metricfit.metrics._measure import Measure
from metricfit.noise._rates import parse_known_rates

_PAIRWISE = ("square", "exponential", "squared_hinge", "logistic", "hinge")
# The logarithm of the largest exponential loss, by the type that must hold its gradient.
_LOG_LIMITS = {torch.float16: 10.0, torch.float64: 600.0}


def _sums(values: Tensor) -> Tensor:
    """The sum of the first 0, 1, 2, ... values."""
    return pad(values.cumsum(0), (1, 0))


def _top_share(scores: Tensor, count: float | Tensor) -> Tensor:
    """How much of each row lies among the `count` highest. Tied rows get equal shares."""
    falling = -scores.detach()
    order = falling.sort().values
    above = torch.searchsorted(order, falling)
    tied = torch.searchsorted(order, falling, right=True) - above
    return ((count - above.to(scores.dtype)) / tied).clamp(0, 1)


def _pairwise(loss: str, a: Tensor, b: Tensor, q: Tensor, dtype: torch.dtype) -> Tensor:
    """The weighted mean of a loss over all pairs, for scores that came as `dtype`."""
    if loss == "square":
        mean_b = q @ b
        return (1 - a.mean() + mean_b) ** 2 + a.var(correction=0) + q @ (b - mean_b) ** 2
    if loss == "exponential":
        # Beyond the limit the loss goes on along its tangent, so that its gradient cannot overflow.
        log = torch.logsumexp(-a, 0) + torch.logsumexp(b + (q / len(a)).log(), 0)
        held = log.clamp(max=_LOG_LIMITS.get(dtype, 40.0))
        return held.exp() * (1 + log - held)
    if loss == "logistic":
        # The one loss that forms all pairs, so it widens them no further than float32.
        narrow = torch.promote_types(dtype, torch.float32)
        return -(logsigmoid(a.to(narrow)[:, None] - b.to(narrow)).mean(0) * q).sum()
    return _hinge(a, b, q, power=1 if loss == "hinge" else 2)


def _hinge(a: Tensor, b: Tensor, q: Tensor, power: int) -> Tensor:
    """The hinge or its square, from running sums over the negatives by falling score."""
    b, order = b.sort(descending=True)
    q, highest = q[order], b[0].detach()
    u, v = 1 - (a - highest), b - highest  # A pair's loss is (u + v)₊.
    active = torch.searchsorted(-v.detach(), u.detach())
    mass, first = _sums(q)[active], _sums(q * v)[active]
    if power == 1:
        return (u * mass + first).mean()
    return (u * (u * mass + 2 * first) + _sums(q * v * v)[active]).mean()


def _precision_at_k(a: Tensor, b: Tensor, k: int) -> Tensor:
    """The "avg" surrogate, for 1 ≤ k ≤ P. It is linear in the scores once its maximiser is known."""
    with torch.no_grad():
        top_a, top_b = _sums(a.sort(descending=True).values), _sums(b.topk(min(k, len(b))).values)
        wrong = torch.arange(len(top_b), device=a.device)
        discount = wrong.to(a.dtype) / (len(a) - k + wrong).clamp(min=1)
        best = (wrong + top_b - discount * (top_a[-1] - top_a[k - wrong])).argmax()
    return (best + _top_share(b, best) @ b - discount[best] * ((1 - _top_share(a, k - best)) @ a)) / k


def _fbeta(a: Tensor, b: Tensor, beta: float) -> Tensor:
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
    return loss[best] + (_top_share(b, wrong[best]) @ b - (1 - _top_share(a, best)) @ a) / n


def _with_rows(moments: Tensor, scores: Tensor) -> Tensor:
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
            shown = quote(values.unique()[:6].tolist())
            raise InputError(f"{wanted}, but they hold {shown}. Compare them with the positive label first.")
    return positive.to(device)


def _check_batch(scores: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
    """The scores as a vector, and where they belong to positives."""
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        kind = getattr(scores, "dtype", "") if isinstance(scores, Tensor) else type(scores).__name__
        raise InputError(f"scores must be a floating-point tensor, not {kind}. Call loss(scores, labels).")
    scores, positive = _vector(scores, "scores"), positives(labels, scores.device)
    if len(scores) != len(positive):
        raise InputError(
            f"There are {len(scores):,} scores but {len(positive):,} labels. Give one of each a row."
        )
    return scores, positive


class _Loss(torch.nn.Module):
    """Checks a batch, and computes its loss in full precision."""

    def forward(self, scores: Tensor, labels: Any) -> Tensor:
        """The loss, in float32, or in float64 for float64 scores.

        Parameters
        ----------
        scores : tensor of shape (n,) or (n, 1)
        labels : tensor or array of shape (n,) or (n, 1)
            0 and 1, -1 and 1, or False and True.
        """
        scores, positive = _check_batch(scores, labels)
        device = scores.device.type
        autocast = torch.amp.is_autocast_available(device)
        with torch.autocast(device, enabled=False) if autocast else nullcontext():
            # Running sums cancel, so they get float64 on every device that has it.
            wide = scores.to(torch.float32 if device == "mps" else torch.float64)
            value = self._value(wide[positive], wide[~positive], scores.dtype)
        if value is None:
            value = scores[:0].sum()  # Zero, still joined to the graph.
        return value.to(torch.promote_types(scores.dtype, torch.float32))

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        """The loss of positives `a` and negatives `b`, which came as `dtype`; None where it is undefined."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        settings = [name for name in vars(self) if name != "training" and not name.startswith("_")]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in settings)


class AUCLoss(_Loss):
    """The mean of φ(s₊ − s₋) over the batch's pairs of a positive and a negative.

    It is zero for a batch of one class, unless running moments stand in for the other.

    Parameters
    ----------
    loss : {"square", "exponential", "squared_hinge", "logistic", "hinge"}
        φ(t) is (1 − t)², exp(−t), max(0, 1 − t)², ln(1 + exp(−t)) or max(0, 1 − t). Only "logistic"
        forms the pairs. "hinge" is not consistent for AUC.
    running : bool
        For the square loss: keep each class's mean and variance across training batches, as OPAUC does.
        Use it when batches are too small to hold both classes. Evaluation mode uses the batch alone.
    decay : float
        What the weight of past rows is multiplied by at each batch. 1 never forgets.

    Examples
    --------
    >>> import torch
    >>> AUCLoss()(torch.tensor([2.0, 0.5, 1.0, 0.0]), torch.tensor([1, 1, 0, 0]))
    tensor(0.8750)
    """

    moments: Tensor
    _past: Tensor | None = None  # The decayed moments that the latest batch joined.

    def __init__(self, loss: str = "square", *, running: bool = False, decay: float = 0.9) -> None:
        super().__init__()
        self.loss = check_choice("loss", loss_name(loss) or loss, _PAIRWISE)
        if running and self.loss != "square":
            raise InputError(f'running=True needs loss="square", not {quote(loss)}.')
        if checked_number("decay", decay, zero=True) > 1:
            raise InputError(f"decay must be a number from 0 to 1, not {quote(decay)}.")
        self.running, self.decay = bool(running), float(decay)
        if running:  # The count, mean and variance of the positives, then of the negatives.
            self.register_buffer("moments", torch.zeros(2, 3))

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        if self.running and self.training:
            return self._running_square(a, b)
        if not len(a) or not len(b):
            return None
        return _pairwise(self.loss, a, b, torch.full_like(b, 1 / len(b)), dtype)

    def _running_square(self, a: Tensor, b: Tensor) -> Tensor | None:
        """The square loss of all rows so far, of which only this batch's have a gradient."""
        if not len(a) + len(b):
            return None
        # Gradient checkpointing repeats the call during the backward pass, and must get the same result.
        repeated = torch._C._current_graph_task_id() != -1
        if not repeated or self._past is None:
            self._past = self.moments.to(a) * a.new_tensor([self.decay, 1, 1])
        past = self._past
        pos, neg = _with_rows(past[0], a), _with_rows(past[1], b)
        moments = torch.stack([pos, neg]).detach()
        # One overflow in mixed precision must not spoil later batches.
        if not repeated and moments.float().isfinite().all():
            self.moments = moments
        return (1 - pos[1] + neg[1]) ** 2 + pos[2] + neg[2] if moments[:, 0].all() else None


class PartialAUCLoss(_Loss):
    """The mean of φ(s₊ − s₋) over all positives and the batch's top `max_fpr` share of negatives.

    It is zero for a batch of one class.

    Parameters
    ----------
    max_fpr : float
        A batch should hold well over 1 / `max_fpr` negatives.
    loss : {"hinge", "squared_hinge", "logistic", "exponential", "square"}
        φ, as in `AUCLoss`. The hinge bounds 1 − partial AUC from above.

    Examples
    --------
    >>> import torch
    >>> PartialAUCLoss(0.5)(torch.tensor([2, 1, -1, 1.5, 0, -2]), torch.tensor([1, 1, 1, 0, 0, 0]))
    tensor(1.4444)
    """

    def __init__(self, max_fpr: float = 0.1, *, loss: str = "hinge") -> None:
        super().__init__()
        self.max_fpr: Any = Measure("pauc", max_fpr).value
        self.loss = check_choice("loss", loss_name(loss) or loss, _PAIRWISE)

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        if not len(a) or not len(b):
            return None
        count = self.max_fpr * len(b)
        share = _top_share(b, count)
        top = (share > 0) | b.isnan()  # A NaN must show in the loss.
        return _pairwise(self.loss, a, b[top], share[top] / count, dtype)


class PrecisionAtKLoss(_Loss):
    """A convex upper bound on 1 − precision among the batch's top `k` rows, which ignores shifts.

    This is the "avg" surrogate of Kar, Narasimhan and Jain (2015). It is zero for a batch of one class.

    Parameters
    ----------
    k : int or float
        A count of the batch's rows, or a share of them. More than the batch's positives counts as that many.

    Examples
    --------
    >>> import torch
    >>> PrecisionAtKLoss(2)(torch.tensor([2, 1, -1, 1.5, 0, -2]), torch.tensor([1, 1, 1, 0, 0, 0]))
    tensor(1.2500)
    """

    def __init__(self, k: float) -> None:
        super().__init__()
        self.k: Any = Measure("prec", k).value

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        if not len(a) or not len(b):
            return None
        k = int(list_length(self.k, len(a) + len(b), whole=True))
        return _precision_at_k(a, b, min(k, len(a)))


class FBetaLoss(_Loss):
    """The maximum over labellings z of 1 − F_β(z) + Σ (z − y)s / n.

    It bounds 1 − F_β of the rule `scores > 0` from above, so give it raw scores. It is zero for a batch
    without positives. F_β depends on the share of positives, so do not rebalance the batches.

    Parameters
    ----------
    beta : float
        Above 1 favours recall, and below 1 precision.

    Examples
    --------
    >>> import torch
    >>> FBetaLoss()(torch.tensor([2, 1, -1, 1.5, 0, -2]), torch.tensor([1, 1, 1, 0, 0, 0]))
    tensor(0.9167)
    """

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self.beta: Any = Measure("fbeta", beta).value

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        return _fbeta(a, b, self.beta) if len(a) else None


class UnbiasedLoss(_Loss):
    """The mean of ln(1 + exp(s)) − us, with u = (label − tau_neg) / (1 − tau_pos − tau_neg).

    Averaged over the label flips, it equals the log loss on the true labels (Natarajan et al., 2013).
    Every row counts, also in a batch of one class. It has no lower bound, so use weight decay or stop early.

    Parameters
    ----------
    noise_rates : (tau_pos, tau_neg)
        The share of true positives labelled negative, then the reverse. `metricfit.noise.estimate_rates`
        can find them.

    Examples
    --------
    >>> import torch
    >>> UnbiasedLoss((0.3, 0.1))(torch.tensor([2.0, -1.0]), torch.tensor([1, 0]))
    tensor(-0.3632)
    """

    def __init__(self, noise_rates: Any) -> None:
        super().__init__()
        self.noise_rates = parse_known_rates(
            noise_rates,
            "UnbiasedLoss needs both noise rates, such as (0.3, 0.1). "
            "Estimate them first with metricfit.noise.estimate_rates.",
        )

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        tau_pos, tau_neg = self.noise_rates
        scores = torch.cat([a, b])
        credit = (a.sum() - tau_neg * scores.sum()) / (1 - tau_pos - tau_neg)
        return (-logsigmoid(-scores).sum() - credit) / len(scores) if len(scores) else None
