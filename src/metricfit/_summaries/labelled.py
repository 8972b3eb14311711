"""Encoded rows with their labels, and the seeded hash that deals them into folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._io.batch import Batch
from metricfit._sampling import mixed, thin
from metricfit._types import Array, State

FOLDS = 5
# A verified label is too dear to leave out of the sample while other rows stay.
CHECKED_PRIORITY = 1e-6


@dataclass
class LabelledRows:
    rows: Rows
    y: Array  # bool
    fold: Array  # uint8
    priority: Array  # Uniform in [0, 1). The sample keeps each class's lowest.
    weight: Array | None = None
    time: Array | None = None
    group: Array | None = None
    checked: Array | None = None

    @classmethod
    def of(cls, batch: Batch, encoding: Encoding, seed: int, *, learn: bool = True) -> "LabelledRows":
        """The rows of a batch that have a label and some weight. With `learn`, new categories get codes."""
        assert batch.y is not None
        bits = mixed(batch.positions, seed)
        priority = (bits >> np.uint64(11)) * 2.0**-53
        if batch.checked is not None:
            priority[batch.checked >= 0] *= CHECKED_PRIORITY
        dealt = bits if batch.group is None else mixed(batch.group, seed)
        fold = (dealt.astype(np.uint16) % FOLDS).astype(np.uint8)
        roles = batch.weight, batch.time, batch.group, batch.checked
        whole = cls(encoding.encode(batch, learn=learn), batch.y == 1, fold, priority, *roles)
        counts = batch.y >= 0 if batch.weight is None else (batch.y >= 0) & (batch.weight > 0)
        return whole if counts.all() else whole[np.flatnonzero(counts)]

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Array | slice) -> "LabelledRows":
        return LabelledRows(**{name: part[index] for name, part in self._parts().items()})

    def _parts(self) -> State:
        return {name: part for name, part in vars(self).items() if part is not None}

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts().values())

    def counts(self) -> Array:
        """Negatives and positives."""
        positives = np.count_nonzero(self.y)
        return np.array([len(self) - positives, positives])

    def masses(self) -> Array:
        """The weight of the negatives and of the positives."""
        return self.counts().astype(float) if self.weight is None else np.bincount(self.y, self.weight, 2)

    def fold_counts(self) -> Array:
        """Negatives and positives in each fold, shaped (FOLDS, 2)."""
        return np.bincount(2 * self.fold + self.y, minlength=2 * FOLDS).reshape(FOLDS, 2)

    def folds_to_spare(self) -> list[int]:
        """The folds that hold rows, and without which both classes are left."""
        counts = self.fold_counts()
        return [k for k, inside in enumerate(counts) if inside.any() and (inside < counts.sum(axis=0)).all()]

    def blocks(self, size: int) -> Iterator["LabelledRows"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def reweighted(self, masses: Array) -> "LabelledRows":
        """The same rows, with weights that bring each class to the given total."""
        factors = masses / np.maximum(self.masses(), 1e-300)
        if np.allclose(factors, 1, rtol=1e-12, atol=0):
            return self
        weight = factors[self.y.view(np.uint8)] * (1 if self.weight is None else self.weight)
        return replace(self, weight=weight)

    def subset(self, where: Array, most: int) -> "LabelledRows":
        """At most `most` of the rows in a mask, drawn by class, with weights that undo the draw."""
        kept = thin(self.y, self.priority, where, most)
        mass = where if self.weight is None else where * self.weight
        return self[kept].reweighted(np.bincount(self.y, mass, 2))

    @staticmethod
    def join(parts: Sequence["LabelledRows"]) -> "LabelledRows":
        if len(parts) == 1:
            return parts[0]
        names = parts[0]._parts().keys() - {"rows"}
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return LabelledRows(Rows.join([part.rows for part in parts]), **columns)

    def to_state(self) -> State:
        return self._parts() | {"rows": self.rows.to_state()}

    @classmethod
    def from_state(cls, state: State) -> "LabelledRows":
        return replace(cls(**state), rows=Rows.from_state(state["rows"]))
