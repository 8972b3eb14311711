"""A small multilayer perceptron, trained in float32 on any gradient in its scores.

A layer is one array: a row of weights for each input, then a row of biases.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from metricfit._clock import check_time
from metricfit._jit import kernel
from metricfit._types import Array

# From a batch's scores, row numbers and weights, and the step's number, to the gradient in the scores.
BatchGradient = Callable[[Array, Array, Array, int], Array]

WIDEST_TURNED = 400  # Past this many inputs, turning a layer's gradient costs more than the batch does.
_RATE, _WARM_UP = 0.01, 32
_MEAN_RATE, _SQUARE_RATE = 0.1, 0.01
_AVERAGING = 8  # Step t counts about as t to this power, so the average is of the last tenth of the steps.
_NOISE_ROWS = 2048


@dataclass(frozen=True)
class NetworkPlan:
    hidden: tuple[int, ...]
    batch: int
    checkpoints: tuple[int, ...]  # Rising numbers of steps.
    decay: float  # The share of each weight that a step takes away.
    noise: float  # Added to the inputs, in standard deviations of each.


def forward(layers: Sequence[Array], X: Array, trace: list[tuple[Array, Array]] | None = None) -> Array:
    """The scores, in the precision of `X`. `trace` gets each hidden layer's outputs and their slopes."""
    for layer in layers[:-1]:
        X = X @ layer[:-1]
        X += layer[-1]
        gate = np.tanh(X)
        gate += 1
        gate *= 0.5
        X *= gate
        if trace is not None:
            trace.append((X, gate + 2 * X * (1 - gate)))
    return X @ layers[-1][:-1, 0] + layers[-1][-1, 0]


def backward(
    layers: Sequence[Array], X: Array, trace: list[tuple[Array, Array]], in_scores: Array
) -> list[Array]:
    """Each layer's gradient, from the gradient in the scores."""
    gradients, error = [np.empty_like(layer) for layer in layers], in_scores[:, None]
    for k in reversed(range(len(layers))):
        np.matmul((trace[k - 1][0] if k else X).T, error, out=gradients[k][:-1])
        gradients[k][-1] = error.sum(axis=0)
        if k:
            error = np.dot(error, layers[k][:-1].T)
            error *= trace[k - 1][1]
    return gradients


@kernel
def _adam(gradient: Array, mean: Array, square: Array, rate: float) -> None:
    """Update the running moments, and write the step over the gradient."""
    for i in range(len(gradient)):
        # The offset keeps an idle weight's moments clear of subnormal numbers, which are slow.
        g = gradient[i] + np.float32(1e-15)
        mean[i] += np.float32(_MEAN_RATE) * (g - mean[i])
        square[i] += np.float32(_SQUARE_RATE) * (g * g - square[i])
        gradient[i] = np.float32(rate) * mean[i] / (np.sqrt(square[i]) + np.float32(1e-8))


class _Optimiser:
    """Adam for one layer, along the principal axes of its gradients, which undoes correlated inputs."""

    def __init__(self, layer: Array) -> None:
        self.layer, self.mean, self.square = layer, np.zeros_like(layer), np.zeros_like(layer)
        self.turns = len(layer) <= WIDEST_TURNED + 1 and layer.shape[1] > 1
        self.axes = np.eye(len(layer) if self.turns else 0, dtype=np.float32)
        self.scatter = np.zeros(self.axes.shape)

    def update(self, gradient: Array, step: int, decay: float) -> None:
        if self.turns:
            self._follow(gradient, step)
            gradient = self.axes.T @ gradient
        warmth = min(step / _WARM_UP, 1)
        unbiased = math.sqrt(1 - (1 - _SQUARE_RATE) ** step) / (1 - (1 - _MEAN_RATE) ** step)
        _adam(gradient.ravel(), self.mean.ravel(), self.square.ravel(), _RATE * warmth * unbiased)
        self.layer[:-1] *= 1 - warmth * decay
        self.layer -= self.axes @ gradient if self.turns else gradient

    def _follow(self, gradient: Array, step: int) -> None:
        if step % 4 == 1:
            self.scatter *= 0.95
            self.scatter += gradient @ gradient.T
        if step in (1, 9, 25) or step % 64 == 0:
            axes = np.linalg.eigh(self.scatter)[1]
            axes = np.where(np.abs(axes) < 1e-9, 0, axes).astype(np.float32)  # Subnormal numbers again.
            turn = axes.T @ self.axes
            self.axes, self.mean, self.square = axes, turn @ self.mean, turn**2 @ self.square


def _draws(rows: Array, weight: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Endless batches, in which rows come as often as they weigh. With equal weights, once in each pass."""
    ends, size = np.cumsum(weight / weight.sum())[:-1], max(len(rows), count)
    waiting = rows[:0]
    while True:
        if len(waiting) < count:
            drawn = rows[ends.searchsorted((np.arange(size) + rng.random()) / size)]
            waiting = np.concatenate([waiting, rng.permutation(drawn)])
        yield waiting[:count]
        waiting = waiting[count:]


def train_network(
    X: Array, y: Array, weight: Array | None, gradient: BatchGradient, plan: NetworkPlan, seed: int
) -> Iterator[list[Array]]:
    """Yield the averaged layers at each checkpoint. `X` is centred float32, and has both classes.

    No step depends on how many follow it, so a shorter run repeats the start of a longer one.
    """
    rng = np.random.default_rng(seed)
    weight = np.ones(len(y)) if weight is None else weight
    share = float(np.clip(weight[y].sum() / weight.sum(), 1e-6, 1 - 1e-6))
    # Each class fills at least an eighth of a batch, and the batch's weights undo that.
    up = round(plan.batch * min(max(share, 1 / 8), 7 / 8))
    down = plan.batch - up
    positives = _draws(np.flatnonzero(y), weight[y], up, rng)
    negatives = _draws(np.flatnonzero(~y), weight[~y], down, rng)
    weights = np.repeat([share / up, (1 - share) / down], [up, down]) / (4 * share * (1 - share))

    layers = [
        rng.standard_normal((inputs + 1, outputs), np.float32) / math.sqrt(inputs + 1)
        for inputs, outputs in pairwise([X.shape[1], *plan.hidden, 1])
    ]
    layers[-1][:-1], layers[-1][-1] = 0, math.log(share / (1 - share))
    optimisers, averages = [_Optimiser(layer) for layer in layers], [layer.copy() for layer in layers]
    # Fresh noise for every batch would cost as much as the first layer.
    noise = rng.standard_normal((_NOISE_ROWS + plan.batch, X.shape[1]), np.float32)
    noise *= plan.noise * np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))

    for step in range(1, plan.checkpoints[-1] + 1):
        check_time()
        drawn = np.concatenate([next(positives), next(negatives)])
        batch = X.take(drawn, axis=0)
        batch += noise[rng.integers(_NOISE_ROWS) :][: plan.batch]
        trace: list[tuple[Array, Array]] = []
        scores = forward(layers, batch, trace).astype(float)
        in_scores = gradient(scores, drawn, weights, step).astype(np.float32)
        for optimiser, average, own in zip(optimisers, averages, backward(layers, batch, trace, in_scores)):
            optimiser.update(own, step, plan.decay)
            average += (_AVERAGING + 1) / (_AVERAGING + step) * (optimiser.layer - average)
        if step in plan.checkpoints:
            yield [average.copy() for average in averages]
