"""The loss modules."""

from contextlib import nullcontext
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from metricfit._errors import InputError, check_choice, quote
from metricfit._objectives.pairwise import loss_name
from metricfit._objectives.ranked import list_length
from metricfit.metrics._measure import Measure
from metricfit.noise._rates import parse_rates
from metricfit.torch import _formulas
from metricfit.torch._formulas import batch

_PAIRWISE = ("square", "exponential", "squared_hinge", "logistic", "hinge")
# The logarithm of the largest exponential loss, by the type that must hold its gradient.
_LOG_LIMITS = {torch.float16: 10.0, torch.float64: 600.0}


def _parameter(kind: str, value: Any) -> Any:
    return Measure(kind, value).value


def _pairwise(loss: str, a: Tensor, b: Tensor, q: Tensor, dtype: torch.dtype) -> Tensor:
    if loss == "square":
        return _formulas.square(a, b, q)
    if loss == "exponential":
        return _formulas.exponential(a, b, q, _LOG_LIMITS.get(dtype, 40.0))
    if loss == "logistic":
        return _formulas.logistic(a, b, q, torch.promote_types(dtype, torch.float32))
    return _formulas.hinge(a, b, q, power=1 if loss == "hinge" else 2)


class _Loss(torch.nn.Module):
    """Checks a batch, and computes its loss in full precision."""

    _shown: tuple[str, ...] = ()

    def forward(self, scores: Tensor, labels: Any) -> Tensor:
        """The loss, in float32, or in float64 for float64 scores.

        Parameters
        ----------
        scores : tensor of shape (n,) or (n, 1)
        labels : tensor or array of shape (n,) or (n, 1)
            0 and 1, -1 and 1, or False and True.
        """
        scores, positive = batch(scores, labels)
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
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)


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

    _shown = ("loss", "running", "decay")
    running: bool
    decay: float
    moments: Tensor
    _past: Tensor | None = None  # The decayed moments that the latest batch joined.

    def __init__(self, loss: str = "square", *, running: bool = False, decay: float = 0.9) -> None:
        super().__init__()
        self.loss = check_choice("loss", loss_name(loss) or loss, _PAIRWISE)
        if running and self.loss != "square":
            raise InputError(f'running=True needs loss="square", not {quote(loss)}.')
        if not isinstance(decay, Real) or not 0 <= decay <= 1:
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
        pos, neg = _formulas.with_rows(past[0], a), _formulas.with_rows(past[1], b)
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

    _shown = ("max_fpr", "loss")

    def __init__(self, max_fpr: float = 0.1, *, loss: str = "hinge") -> None:
        super().__init__()
        self.max_fpr = _parameter("pauc", max_fpr)
        self.loss = check_choice("loss", loss_name(loss) or loss, _PAIRWISE)

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        if not len(a) or not len(b):
            return None
        count = self.max_fpr * len(b)
        share = _formulas.top_share(b, count)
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

    _shown = ("k",)

    def __init__(self, k: float) -> None:
        super().__init__()
        self.k = _parameter("prec", k)

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        if not len(a) or not len(b):
            return None
        k = int(list_length(self.k, len(a) + len(b), whole=True))
        return _formulas.precision_at_k(a, b, min(k, len(a)))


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

    _shown = ("beta",)

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self.beta = _parameter("fbeta", beta)

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        return _formulas.fbeta(a, b, self.beta) if len(a) else None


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

    _shown = ("noise_rates",)

    def __init__(self, noise_rates: Any) -> None:
        super().__init__()
        tau_pos, tau_neg = parse_rates(noise_rates)
        if tau_pos is None or tau_neg is None:
            raise InputError(
                "UnbiasedLoss needs both noise rates, such as (0.3, 0.1). "
                "Estimate them first with metricfit.noise.estimate_rates."
            )
        self.noise_rates = tau_pos, tau_neg

    def _value(self, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor | None:
        tau_pos, tau_neg = self.noise_rates
        scores = torch.cat([a, b])
        credit = (a.sum() - tau_neg * scores.sum()) / (1 - tau_pos - tau_neg)
        return (-logsigmoid(-scores).sum() - credit) / len(scores) if len(scores) else None
