"""Encoded rows with their labels, and the sample of them that training holds in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask, Rows
from metricfit._io.schema import Batch
from metricfit._sampling import ClassSample, ParallelArrays, cutoffs, mixed, thin, uniform
from metricfit._saved import Count, saved_array, saved_as
from metricfit._types import Array, State
from metricfit.metrics._curve import Curve
from metricfit.noise._verified import VerifiedLabels

FOLDS = 5
FEW_OF_A_CLASS = 100  # With fewer rows of a class, figures are uncertain.
_WAS_BLANK = 2


class MaskedRows(Rows):
    """A view of rows without some columns. Only the rows that are taken from it are copied."""

    def __init__(self, rows: Rows, mask: ColumnMask) -> None:
        self._rows, self._mask, self.values = rows, mask, rows.values

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Array | slice) -> Rows:
        taken = self._rows[index]
        return self._mask.apply(taken.copy() if isinstance(index, slice) else taken)

    def block_rows(self) -> int:
        return self._rows.block_rows()

    nbytes = property(lambda self: self._rows.nbytes)
    # Asking for a whole block takes every row.
    numbers: Any = property(lambda self: self[:].numbers)
    codes: Any = property(lambda self: self[:].codes)
    sparse: Any = property(lambda self: self[:].sparse)


@dataclass
class LabelledRows(ParallelArrays):
    """Encoded rows, each with its label, its fold, and whatever roles the table has."""

    rows: Rows
    y: Array  # bool. Where a row was verified, the verdict.
    fold: Array  # uint8
    priority: Array  # Uniform in [0, 1). The sample keeps each class's lowest.
    weight: Array | None = None
    time: Array | None = None
    group: Array | None = None  # uint64: a hash of the group's name. Pass any other number through `mixed`.
    given: Array | None = None  # int8: the label that a verdict replaced, or _WAS_BLANK; else -1.
    chance: Array | None = None  # As in `Batch`.

    @classmethod
    def of(cls, batch: Batch, encoding: Encoding, seed: int, *, learn: bool = True) -> "LabelledRows":
        """The rows of a batch that have a label and some weight. With `learn`, new categories get codes."""
        assert batch.y is not None
        bits = mixed(batch.positions, seed)
        priority = uniform(bits)
        y, given = batch.y, None
        if batch.checked is not None:
            verified = batch.checked >= 0
            given = np.where(verified, np.where(y < 0, np.int8(_WAS_BLANK), y), np.int8(-1))
            y = np.where(verified, batch.checked, y)
        dealt = bits if batch.group is None else mixed(batch.group, seed)
        fold = (dealt.astype(np.uint16) % FOLDS).astype(np.uint8)
        roles = batch.weight, batch.time, batch.group, given, batch.chance
        whole = cls(encoding.encode(batch, learn=learn), y == 1, fold, priority, *roles)
        counts = batch.taught if batch.weight is None else batch.taught & (batch.weight > 0)
        return whole if counts.all() else whole[np.flatnonzero(counts)]

    @classmethod
    def of_labels(cls, y: Array, weight: Array | None, group: Array | None) -> "LabelledRows":
        """Rows of which only the labels are known."""
        nothing = np.empty((len(y), 0))
        fold, priority = np.zeros(len(y), np.uint8), np.zeros(len(y))
        return cls(Rows(nothing, nothing), y, fold, priority, weight, group=group)

    def masked(self, mask: ColumnMask) -> "LabelledRows":
        """A view of the rows without some columns."""
        return replace(self, rows=MaskedRows(self.rows, mask)) if mask else self

    @property
    def verified(self) -> Array:
        return np.zeros(len(self), bool) if self.given is None else self.given >= 0

    @property
    def partly_verified(self) -> bool:
        return bool(self.verified.any() and not self.verified.all())

    @property
    def given_y(self) -> Array:
        """The labels as they came, or the verdicts on those that came blank."""
        return self.y if self.given is None else np.where(self.compared, self.given == 1, self.y)

    @property
    def compared(self) -> Array:
        """Which rows have both a label and a verdict."""
        return self.verified if self.given is None else self.verified & (self.given != _WAS_BLANK)

    @property
    def given_weight(self) -> Array | None:
        """Weights that leave out the rows whose label came blank."""
        if self.given is None or (labelled := self.given != _WAS_BLANK).all():
            return self.weight
        return labelled * (1.0 if self.weight is None else self.weight)

    def given_curve(self, scores: Array) -> Curve:
        return Curve.of(self.given_y, scores, self.given_weight)

    @property
    def strata(self) -> Array:
        """0 for a negative and 1 for a positive, or 2 and 3 if verified."""
        y = self.y.view(np.uint8)
        return y if self.given is None else y + 2 * self.verified.view(np.uint8)

    @property
    def labels(self) -> "LabelledRows":
        """The same rows without their features, which are dear to copy."""
        nothing = np.empty((len(self), 0), np.float32)
        return replace(self, rows=Rows(nothing, nothing))

    def verified_labels(self, scores: Array) -> VerifiedLabels | None:
        """The rows that have both a label and a verdict, with their scores."""
        if self.given is None:
            return None
        return VerifiedLabels(self.given_y, self.y, scores, self.weight, self.chance)[self.compared]

    def counts(self) -> Array:
        """How many are negative, and how many positive."""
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

    def to_state(self) -> State:
        return self._parts() | {"rows": self.rows.to_state()}

    @classmethod
    def from_state(cls, state: State) -> "LabelledRows":
        return replace(cls(**state), rows=Rows.from_state(state["rows"]))


_FEWEST, _STRATA = 5_000, 4


class TableSample(ClassSample[LabelledRows]):
    """A bounded sample of a table's rows, which knows how many rows it stands for.

    Which rows it holds depends on the seed and their positions alone, and not on batch sizes, restarts or
    the sharing of work. Verified rows are too dear to drop like the others, so they have up to half of the
    places, and cutoffs of their own.
    """

    def __init__(self, capacity: int, budget: float) -> None:
        super().__init__(capacity, budget, _FEWEST)
        # By `LabelledRows.strata`. The last two count all the rows, and their weight.
        self.cutoff, self._seen, self._mass = np.ones(_STRATA), np.zeros(_STRATA, np.int64), np.zeros(_STRATA)
        self.given_positives = 0

    @property
    def seen(self) -> Array:
        """How many negatives and positives the table has."""
        return self._seen[:2] + self._seen[2:]

    @property
    def mass(self) -> Array:
        """The weight of all the negatives and of all the positives."""
        return self._mass[:2] + self._mass[2:]

    def update(self, new: LabelledRows) -> None:
        self._seen += np.bincount(new.strata, minlength=_STRATA)
        self._mass += np.bincount(new.strata, new.weight, _STRATA)
        self.given_positives += int(np.count_nonzero(new.given_y))
        self.offer(new)

    def merge(self, other: Any) -> None:
        self._seen += other._seen
        self._mass += other._mass
        self.given_positives += other.given_positives
        super().merge(other)

    def admits(self, rows: LabelledRows) -> Array:
        return rows.priority < self.cutoff[rows.strata]

    def _fitting_cutoffs(self) -> Array:
        y, priority, verified = (self._column(name) for name in ("y", "priority", "verified"))
        limits = []
        for part in (~verified, verified):
            places = max(self.capacity // 2, self.capacity - (~part).sum())
            limits.append(cutoffs(y[part], priority[part], places))
        return np.concatenate(limits)

    @property
    def complete(self) -> bool:
        """Whether it holds every row seen."""
        return len(self) == self._seen.sum()

    @property
    def holds_every_verdict(self) -> bool:
        return bool((self.cutoff[2:] == 1).all())

    def weighted_rows(self) -> LabelledRows:
        """The rows held, with weights that make them stand for all the rows seen."""
        held = self.rows()
        if self.complete or not held.partly_verified:
            return held.reweighted(self.mass)
        strata = held.strata
        factors = self._mass / np.maximum(np.bincount(strata, held.weight, _STRATA), 1e-300)
        # A later draw by priority must treat the verified rows of a class as it does the others.
        priority = held.priority * (np.tile(self.cutoff[:2], 2) / self.cutoff)[strata]
        weight = factors[strata] * (1 if held.weight is None else held.weight)
        return replace(held, weight=weight, priority=priority)

    def uniform_sample(self) -> Array:
        """The positions of those held rows that were all drawn at one rate."""
        return np.flatnonzero(self.rows().priority < self.cutoff.min())

    def to_state(self) -> State:
        kept = {name: getattr(self, name) for name in ("budget", "capacity", "cutoff", "given_positives")}
        return kept | {"seen": self._seen, "mass": self._mass, "chunks": [c.to_state() for c in self.chunks]}

    @classmethod
    def from_state(cls, state: State) -> "TableSample":
        sample = cls(state["capacity"], state["budget"])
        sample._seen = saved_array(state["seen"], np.int64, _STRATA).copy()
        sample._mass = state["mass"].copy()
        sample.given_positives = saved_as(state["given_positives"], Count)
        sample.refill(state["cutoff"], [LabelledRows.from_state(chunk) for chunk in state["chunks"]])
        return sample
