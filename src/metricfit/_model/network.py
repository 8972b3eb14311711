"""A fitted network, as a part of a model."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from metricfit._features.basis import Basis
from metricfit._features.design import SPARSE, split_keys
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._features.scaling import thinned
from metricfit._model.scorers import Scorer
from metricfit._saved import saved_array, saved_count, saved_number
from metricfit._solvers.network import forward
from metricfit._threads import in_order
from metricfit._types import Array, State

_BOUND = 25.0  # Past any number that `Scaling` compresses. Sparse columns have no bound of their own.
_BLOCK = 512
_GRAIN = 2.0**-32
# Within these limits no score can overflow.
_MOST_LAYERS, _MOST_UNITS, _LARGEST = 8, 4096, 1e12


@dataclass
class NetworkInputs:
    """Each column of a basis times its `gain`, clipped, less its `centre`."""

    basis: Basis
    gain: Array
    centre: Array

    @classmethod
    def learn(cls, basis: Basis, rows: Rows, ramp_gain: float) -> tuple["NetworkInputs", Array]:
        """The inputs that suit these rows, and the rows as those inputs."""
        X, design = basis.matrix(rows), basis.design
        gain = np.ones(basis.width, np.float32)
        gain[design.width :] = ramp_gain
        for j in design.n_numbers + np.flatnonzero(split_keys(design.keys)[0] == SPARSE):
            sizes = np.abs(thinned(X[:, j : j + 1][X[:, j] != 0]))
            gain[j] = 1 / max(np.quantile(sizes, 0.9), 1e-9) if len(sizes) else 0
        # The weights of a column that never varies stay random, and must not meet a new value.
        gain[X.min(axis=0) == X.max(axis=0)] = 0
        inputs = cls(basis, gain, np.zeros_like(gain))
        inputs.centre = inputs._adjust(X).mean(axis=0, dtype=float).astype(np.float32)
        X -= inputs.centre
        return inputs, X

    def __call__(self, rows: Rows) -> Array:
        return self._adjust(self.basis.matrix(rows))

    def _adjust(self, X: Array) -> Array:
        with np.errstate(over="ignore"):
            X.clip(-1e30, 1e30, out=X)
            X *= self.gain
        X.clip(-_BOUND, _BOUND, out=X)
        X -= self.centre
        return X


@dataclass
class NetworkScorer(Scorer):
    """`factor` times the network's output, plus `shift`."""

    kind: ClassVar[str] = "network"
    inputs: NetworkInputs
    layers: list[Array]
    factor: float = 1.0
    shift: float = 0.0

    def score(self, rows: Rows) -> Array:
        # BLAS sums a row differently by its place in a block. In float64 that moves only the last digits,
        # and rounding those away lets equal rows tie.
        layers = [layer.astype(float) for layer in self.layers]
        outputs = in_order(
            lambda block: forward(layers, self.inputs(block).astype(float)), rows.blocks(_BLOCK)
        )
        return np.rint((np.concatenate(list(outputs)) * self.factor + self.shift) / _GRAIN) * _GRAIN

    def scaled(self, factor: float, shift: float = 0.0) -> "NetworkScorer":
        return replace(self, factor=self.factor * factor, shift=self.shift * factor + shift)

    def describe(self) -> str:
        return f"network of {sum(layer.size for layer in self.layers):,} weights"

    def to_state(self) -> State:
        plain = {name: getattr(self, name) for name in ("layers", "factor", "shift")}
        return plain | vars(self.inputs) | {"basis": self.inputs.basis.to_state()}

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "NetworkScorer":
        basis = Basis.from_state(state["basis"], encoding)
        if basis.landmarks is not None or not basis.design.dense:
            raise ValueError("a network has landmarks, or a sparse design")
        gain, centre = (
            saved_array(state[name], np.float32, basis.width, largest=_LARGEST) for name in ("gain", "centre")
        )
        saved_count(len(state["layers"]), 1, _MOST_LAYERS)
        layers, width = [], basis.width
        for saved in state["layers"]:
            layers.append(saved_array(saved, np.float32, width + 1, None, largest=_LARGEST))
            width = saved_count(layers[-1].shape[1], 1, _MOST_UNITS)
        if width != 1:
            raise ValueError("a network has more than one output")
        inputs = NetworkInputs(basis, gain, centre)
        return cls(inputs, layers, saved_number(state["factor"]), saved_number(state["shift"]))
