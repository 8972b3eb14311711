"""Rows that a stream holds on to: those waiting for a full block, and a sample of each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metricfit._saved import saved_array, saved_number
from metricfit._types import Array, Matrix, State

_CAPACITY = 8192


class Held(NamedTuple):
    """Labelled rows. Nothing writes to them, so copies of a stream can share them."""

    X: Matrix
    y: Array
    weight: Array | None

    @property
    def mass(self) -> Array:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    def part(self, rows: slice | Array) -> "Held":
        return Held(self.X[rows], self.y[rows], None if self.weight is None else self.weight[rows])

    def to_state(self) -> State:
        X = self.X
        if not isinstance(X, np.ndarray):
            X = {"data": X.data, "indices": X.indices.astype(np.int64), "indptr": X.indptr.astype(np.int64)}
        return {"X": X, "y": self.y, "weight": self.weight}

    @classmethod
    def from_state(cls, state: State, d: int, sparse: bool) -> "Held":
        y = saved_array(state["y"], np.bool_, None)
        weight = None if state["weight"] is None else saved_array(state["weight"], np.float64, len(y))
        if weight is not None and not (weight > 0).all():
            raise ValueError("a held row has no weight")
        values = state["X"]["data"] if sparse else state["X"]
        dtype = np.float32 if getattr(values, "dtype", None) == np.float32 else np.float64
        if not sparse:
            return cls(saved_array(values, dtype, len(y), d), y, weight)
        import scipy.sparse as sp

        indices, indptr = (saved_array(state["X"][name], np.int64, None) for name in ("indices", "indptr"))
        X = sp.csr_matrix((saved_array(values, dtype, None), indices, indptr), (len(y), d))
        X.check_format(full_check=True)
        return cls(X, y, weight)


def joined(parts: Sequence[Held]) -> Held:
    """A copy of all the parts' rows, in order."""
    if isinstance(parts[0].X, np.ndarray):
        X = np.concatenate([part.X for part in parts])
    else:
        import scipy.sparse as sp

        X = sp.vstack([part.X for part in parts], format="csr")
    weighted = any(part.weight is not None for part in parts)
    weight = np.concatenate([part.mass for part in parts]) if weighted else None
    return Held(X, np.concatenate([part.y for part in parts]), weight)


@dataclass(frozen=True)
class Reservoir:
    """A uniform sample of one class: the rows whose random key is below `rate`, which halves when full.

    Each part is in the order of its keys, so that halving copies no dense rows.
    """

    parts: tuple[Held, ...] = ()
    keys: tuple[Array, ...] = ()
    rate: float = 1.0

    def added(self, block: Held, rows: Array, rng: np.random.Generator) -> "Reservoir":
        """This sample after it has been offered these rows of a block."""
        rate, count = self.rate, rng.binomial(len(rows), self.rate)
        if count == 0:
            return self
        parts = (*self.parts, block.part(rng.choice(rows, count, replace=False)))
        keys = (*self.keys, np.sort(rate * (1 - rng.random(count))))
        while sum(map(len, keys)) > _CAPACITY:
            rate /= 2
            keys = tuple(some[: np.searchsorted(some, rate)] for some in keys)
            parts = tuple(part.part(slice(len(some))) for part, some in zip(parts, keys))
        if len(parts) > 64:
            order = np.concatenate(keys).argsort()
            parts, keys = (joined(parts).part(order),), (np.concatenate(keys)[order],)
        return Reservoir(parts, keys, rate)

    def to_state(self) -> State:
        return {"parts": [part.to_state() for part in self.parts], "keys": list(self.keys), "rate": self.rate}

    @classmethod
    def from_state(cls, state: State, d: int, sparse: bool, label: bool) -> "Reservoir":
        parts = tuple(Held.from_state(part, d, sparse) for part in state["parts"])
        keys = tuple(saved_array(k, np.float64, len(p.y)) for p, k in zip(parts, state["keys"], strict=True))
        if any((part.y != label).any() for part in parts) or any((some <= 0).any() for some in keys):
            raise ValueError("a class's sample holds rows that cannot be in it")
        return cls(parts, keys, saved_number(state["rate"], 1e-100, 1))
