"""Rows that a stream holds on to: those waiting for a full block, and those in its samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import metricfit._sparse as sp
from metricfit._types import Array, Matrix


@dataclass(frozen=True)
class Held:
    """Labelled rows. Nothing writes to them, so copies of a stream can share them."""

    X: Matrix
    y: Array
    weight: Array | None
    priority: Array | None = None  # In a sample.

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | Array) -> "Held":
        return Held(*(None if part is None else part[rows] for part in vars(self).values()))  # type: ignore[arg-type]

    @property
    def nbytes(self) -> int:
        return self.X.size * self.X.dtype.itemsize

    @property
    def mass(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @staticmethod
    def join(parts: Sequence["Held"]) -> "Held":
        """A copy of all the parts' rows, in order."""
        if isinstance(parts[0].X, np.ndarray):
            X = np.concatenate([part.X for part in parts])
        else:
            X = sp.vstack([part.X for part in parts], format="csr")
        weighted = any(part.weight is not None for part in parts)
        priorities = [part.priority for part in parts if part.priority is not None]
        return Held(
            X,
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.mass for part in parts]) if weighted else None,
            np.concatenate(priorities) if len(priorities) == len(parts) else None,
        )
