"""Small multilayer perceptrons: their solver, their scorer and their family.

They are trained in float32 on any gradient in their scores. A layer is one array: a row of weights for each
input, then a row of biases. From RealMLP (Holzmüller, Grinsztajn and Steinwart 2024) come dropout, and a
scale for each input. That is learned much faster than the weights, so a network can ignore idle columns.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy.linalg import block_diag

from metricfit._features.basis import Basis, Ramps
from metricfit._features.design import SPARSE, split_keys, thinned
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._jit import kernel
from metricfit._learners.family import Candidate, Effort, Family, Task, Trial, ValidationMetric
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import TrainingSet, corrected_name
from metricfit._objectives.boosting import derivatives, log_loss
from metricfit._runtime import OutOfTime, check_time, in_order
from metricfit._sampling import Split
from metricfit._saved import Number, saved_array, saved_as, saved_count
from metricfit._types import Array, State

# From a batch's scores, row numbers and weights, and the step's number, to the gradient in the scores.
BatchGradient = Callable[[Array, Array, Array, int], Array]

WIDEST_TURNED = 400  # Past this many inputs, turning a layer's gradient costs more than the batch does.
_RATE, _SCALE_RATE, _WARM_UP = 0.01, 0.15, 32
_DROPOUT = 0.15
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
    members: int = 1  # Networks from different random starts, whose scores are averaged.


def forward(
    layers: Sequence[Array],
    X: Array,
    trace: list[tuple[Array, Array]] | None = None,
    kept: Sequence[Array] = (),
) -> Array:
    """The scores, in the precision of `X`. `trace` gets each hidden layer's outputs and their slopes.

    In training, `kept` has a factor for each of those outputs, which is 0 for the ones that are dropped.
    """
    for layer in layers[:-1]:
        X = X @ layer[:-1]
        X += layer[-1]
        gate = np.tanh(X)
        gate += 1
        gate *= 0.5
        X *= gate
        if trace is not None:
            slope, factor = gate + 2 * X * (1 - gate), kept[len(trace)][:, : X.shape[1]] if kept else 1
            X *= factor
            trace.append((X, slope * factor))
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

    def __init__(self, layer: Array, rate: float = _RATE) -> None:
        self.rate = rate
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
        _adam(gradient.ravel(), self.mean.ravel(), self.square.ravel(), self.rate * warmth * unbiased)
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
    scales = _Optimiser(np.ones((len(layers[0]), 1), np.float32), _SCALE_RATE)
    # Fresh noise for every batch would cost as much as the first layer.
    keeps = rng.random((_NOISE_ROWS + plan.batch, max(plan.hidden)), np.float32) >= _DROPOUT
    factors = keeps / np.float32(1 - _DROPOUT)
    noise = rng.standard_normal((_NOISE_ROWS + plan.batch, X.shape[1]), np.float32)
    noise *= plan.noise * np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))

    for step in range(1, plan.checkpoints[-1] + 1):
        check_time()
        drawn = np.concatenate([next(positives), next(negatives)])
        batch = X.take(drawn, axis=0)
        batch += noise[rng.integers(_NOISE_ROWS) :][: plan.batch]
        trace: list[tuple[Array, Array]] = []
        scaled = [layers[0] * scales.layer, *layers[1:]]
        kept = [factors[start:][: plan.batch] for start in rng.integers(_NOISE_ROWS, size=len(plan.hidden))]
        scores = forward(scaled, batch, trace, kept).astype(float)
        in_scores = gradient(scores, drawn, weights, step).astype(np.float32)
        slopes = backward(scaled, batch, trace, in_scores)
        of_scales = np.einsum("ij,ij->i", slopes[0], layers[0])[:, None]
        of_scales[-1] = 0  # The biases have no scale.
        slopes[0] *= scales.layer
        for average, layer in zip(averages, scaled):
            average += (_AVERAGING + 1) / (_AVERAGING + step) * (layer - average)
        scales.update(of_scales, step, 2 * plan.decay)
        for optimiser, slope in zip(optimisers, slopes):
            optimiser.update(slope, step, plan.decay)
        if step in plan.checkpoints:
            yield [average.copy() for average in averages]


def joined(members: Sequence[list[Array]]) -> list[Array]:
    """One wider network whose score is the mean of the members' scores."""
    first, *middle, last = zip(*members)
    inner = [
        np.vstack([block_diag(*(layer[:-1] for layer in layers)), np.hstack([layer[-1] for layer in layers])])
        for layers in middle
    ]
    output = np.vstack([*(layer[:-1] for layer in last), sum(layer[-1] for layer in last)])
    return [np.hstack(first), *inner, output / len(members)]


_BOUND = 25.0  # Past any number that `Scaling` compresses. Sparse columns have no bound of their own.
_BLOCK = 512
_GRAIN = 2.0**-32
# Within these limits no score can overflow.
_MOST_LAYERS, _MOST_UNITS, _LARGEST = 8, 4096, 1e12


@dataclass
class NetworkScorer(Scorer):
    """`factor` times the network's output, plus `shift`.

    Its inputs are each column of the basis times its `gain`, clipped, less its `centre`.
    """

    kind: ClassVar[str] = "network"
    basis: Basis
    gain: Array
    centre: Array
    layers: list[Array]
    factor: float = 1.0
    shift: float = 0.0

    @classmethod
    def untrained(cls, basis: Basis, rows: Rows, ramp_gain: float) -> tuple["NetworkScorer", Array]:
        """A scorer without layers whose inputs suit these rows, and the rows as those inputs."""
        X, design = basis.matrix(rows), basis.design
        gain = np.ones(basis.width, np.float32)
        gain[design.width :] = ramp_gain
        for j in design.n_numbers + np.flatnonzero(split_keys(design.keys)[0] == SPARSE):
            sizes = np.abs(thinned(X[:, j : j + 1][X[:, j] != 0]))
            gain[j] = 1 / max(np.quantile(sizes, 0.9), 1e-9) if len(sizes) else 0
        # The weights of a column that never varies stay random, and must not meet a new value.
        gain[X.min(axis=0) == X.max(axis=0)] = 0
        scorer = cls(basis, gain, np.zeros_like(gain), layers=[])
        scorer.centre = scorer._inputs(X).mean(axis=0, dtype=float).astype(np.float32)
        X -= scorer.centre
        return scorer, X

    def _inputs(self, X: Array) -> Array:
        """Turn the columns of the basis into the inputs, in place."""
        with np.errstate(over="ignore"):
            X.clip(-1e30, 1e30, out=X)
            X *= self.gain
        X.clip(-_BOUND, _BOUND, out=X)
        X -= self.centre
        return X

    def score(self, rows: Rows) -> Array:
        # BLAS sums a row differently by its place in a block. In float64 that moves only the last digits,
        # and rounding those away lets equal rows tie.
        layers = [layer.astype(float) for layer in self.layers]

        def of_block(block: Rows) -> Array:
            return forward(layers, self._inputs(self.basis.matrix(block)).astype(float))

        outputs = np.concatenate(list(in_order(of_block, rows.blocks(_BLOCK))))
        return np.rint((outputs * self.factor + self.shift) / _GRAIN) * _GRAIN

    def describe(self) -> str:
        return f"network of {sum(layer.size for layer in self.layers):,} weights"

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "NetworkScorer":
        basis = Basis.from_state(state["basis"], encoding)
        if basis.landmarks is not None or not basis.design.dense:
            raise ValueError("a network has landmarks, or a sparse design")
        gain = saved_array(state["gain"], np.float32, basis.width, largest=_LARGEST)
        centre = saved_array(state["centre"], np.float32, basis.width, largest=_LARGEST)
        saved_count(len(state["layers"]), 1, _MOST_LAYERS)
        layers, width = [], basis.width
        for saved in state["layers"]:
            layers.append(saved_array(saved, np.float32, width + 1, None, largest=_LARGEST))
            width = saved_count(layers[-1].shape[1], 1, _MOST_UNITS)
        if width != 1:
            raise ValueError("a network has more than one output")
        factor, shift = saved_as([state["factor"], state["shift"]], list[Number])
        return cls(basis, gain, centre, layers, factor, shift)


_RAMPS_FROM = 50  # With fewer rows of a class, ramps fit noise.
_FEW_ROWS = 10_000  # Below this, one network depends much on its random start.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 40, 256, 4096
_WIDEST_IN_AUTO = 1_500  # On more inputs it takes most of the time, and adds little.
_CHECKPOINTS, _PATIENCE = 11, 3
# The measure's gradient can cost as much as the rest of a step, so only some steps add it.
_MEASURE_FROM, _MEASURE_EVERY, _MEASURE_WEIGHT = 32, 4, 2.0


def network_plan(rows: int, width: int) -> NetworkPlan:
    """The settings for a table, which follow only from its shape."""
    hidden: tuple[int, ...]
    if rows < 2_000:
        hidden, batch = (64, 64), 64
    elif rows < 100_000:
        hidden, batch = (128, 128), 256
    else:
        hidden, batch = (256, 128, 128), 1024
    products = sum(a * b * (3 * batch + 4 * a * (a <= WIDEST_TURNED)) for a, b in pairwise([width, *hidden]))
    affordable = min(max(2e7 * rows, 1e10), 1e12) / products
    steps = max(min(_PASSES * rows / batch, _MOST_STEPS, affordable), _FEWEST_STEPS)
    checkpoints = tuple(round(steps / 2 ** (k / 2)) for k in reversed(range(_CHECKPOINTS)))
    members, strength = (4, 5) if rows < _FEW_ROWS else (1, 1)
    decay = strength * min(batch / rows / 10, 0.003)
    noise = 0.12 * min(4e4 / rows, 1) ** 0.5
    return NetworkPlan(hidden, batch, checkpoints, decay, noise, members)


class NetworkCandidate(Candidate):
    """Trains a network. Its settings are checkpoints: numbers of steps."""

    time_share = 3.0

    def __init__(self, name: str, training: TrainingSet, *, corrected: bool = False) -> None:
        super().__init__(name, training)
        self._corrected = corrected
        self._aimed = training.aimed is not None and not corrected
        self.trained_for = training.measure_key if self._aimed else self.trained_for
        design, rare = training.narrow_design, int(training.data.counts().min())
        ramps = Ramps.learn(design, training.data.rows) if rare >= _RAMPS_FROM else Ramps()
        self._basis = Basis(design, ramps)
        self._ramp_gain = min(max(math.sqrt(rare / 20_000), 0.4), 1.0)
        self._most_rows = training.rows_that_fit(self._basis.width)
        self._plan = network_plan(min(len(training.data), self._most_rows), self._basis.width)

    def trial(self, split: Split, validation_metric: ValidationMetric | None) -> Trial:
        held_out = self.training.test_rows(split)
        scorers, scores, metrics, late = [], [], [], False
        try:
            for scorer in self._train(split, self._plan):
                scorers.append(scorer)
                scores.append(scorer.score(held_out))
                if validation_metric:
                    metrics.append(validation_metric(scores[-1]))
                if len(metrics) > 2 * _PATIENCE and max(metrics[-_PATIENCE:]) < max(metrics):
                    break
        except OutOfTime:
            if not scorers:
                raise
            late = True
        return Trial(np.array(scores), lambda setting: scorers[min(setting, len(scorers) - 1)], late=late)

    def refit(self, setting: int, split: Split | None) -> NetworkScorer:
        plan = replace(self._plan, checkpoints=self._plan.checkpoints[: setting + 1])
        return list(self._train(split or self.training.whole, plan))[-1]

    def _train(self, split: Split, plan: NetworkPlan) -> Iterator[NetworkScorer]:
        rows = self.training.training_rows(split, self._most_rows)
        untrained, X = NetworkScorer.untrained(self._basis, rows.rows, self._ramp_gain)
        flips = self.training.noise.flips(rows, split) if self._corrected else None

        def gradient(scores: Array, drawn: Array, weight: Array, step: int) -> Array:
            y = rows.y[drawn]
            if flips:
                return flips[drawn].derivatives(scores, y, weight)[0]
            total = log_loss(scores, y, weight)[0]
            if self._aimed and step > _MEASURE_FROM and step % _MEASURE_EVERY == 0:
                total += _MEASURE_WEIGHT * derivatives(self.training.measure, scores, y, weight)[0]
            return total

        seeds = range(self.training.seed, self.training.seed + plan.members)
        for members in zip(*(train_network(X, rows.y, rows.weight, gradient, plan, seed) for seed in seeds)):
            yield replace(untrained, layers=joined(members))


class NetworkFamily(Family):
    name = "network"
    least_effort = Effort.BEST
    prior_share = 0.25
    fewest_rows = 50

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        if not task.alone and training.design.width > _WIDEST_IN_AUTO:
            return []
        candidates: list[Candidate] = [NetworkCandidate(self.name, training)]
        if training.noise:
            candidates.append(NetworkCandidate(corrected_name(self.name), training, corrected=True))
        return candidates
