"""Encoded rows with their labels, and the sample of them that training holds in memory."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask, Rows, of_texts
from metricfit._io import arrow
from metricfit._io.schema import Batch
from metricfit._sampling import ClassSample, ParallelArrays, cutoffs, mixed, prominence, thin, uniform
from metricfit._saved import Count, Share, saved_array, saved_as
from metricfit._types import Array, State
from metricfit.metrics._curve import Curve
from metricfit.noise._verified import VerifiedLabels

FOLDS = 5
FEW_OF_A_CLASS = 100  # With fewer rows of a class, figures are uncertain.
BLANK_KEY = np.uint64(0)
_WAS_BLANK = 2


def folds_of(groups: Array, seed: int) -> Array:
    """The fold of each row, which depends on its group alone."""
    return (mixed(groups, seed).astype(np.uint16) % FOLDS).astype(np.uint8)


def hash_keys(texts: arrow.Column) -> Array:
    """A hash of each cell of a key."""
    hashes = of_texts(texts).view(np.uint64)
    return np.where(arrow.present(arrow.blanks_as_null(texts)), hashes, BLANK_KEY)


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
    keys: Array | None = None  # (n, k) uint64: the hashes of `Schema.keys`.
    # As in `Batch`. With these, `y` is that of one class against the rest, or all False.
    classes: Array | None = None
    slots: Array | None = None  # As in `Batch`, or `with_wholes`.

    @classmethod
    def of(cls, batch: Batch, encoding: Encoding, seed: int, *, learn: bool = True) -> "LabelledRows":
        """The rows of a batch that have a label and some weight. With `learn`, new categories get codes."""
        assert batch.y is not None
        y, given = batch.y, None
        if batch.checked is not None:
            verified = batch.checked >= 0
            given = np.where(verified, np.where(y < 0, np.int8(_WAS_BLANK), y), np.int8(-1))
            y = np.where(verified, batch.checked, y)
        keys = np.column_stack([hash_keys(key) for key in batch.keys]) if batch.keys else None
        dealt = batch.positions if batch.group is None else batch.group
        if keys is not None and encoding.schema.has_people:  # This usually spares `arrange` another pass.
            dealt = np.where(keys[:, 0] == BLANK_KEY, dealt.astype(np.uint64), keys[:, 0])
        roles = batch.weight, batch.time, batch.group, given, batch.chance, keys, batch.classes, batch.slots
        priority = uniform(mixed(batch.positions, seed))
        whole = cls(encoding.encode(batch, learn=learn), y == 1, folds_of(dealt, seed), priority, *roles)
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

    def by_class(self) -> dict[int, Array]:
        """A mask of the rows of each of the `classes`, by its ID or its place."""
        if (cells := self.classes) is None:
            return {}
        return (
            dict(enumerate(cells.T)) if cells.ndim == 2 else {int(id): cells == id for id in np.unique(cells)}
        )

    def fold_counts(self) -> Array:
        """Negatives and positives in each fold, shaped (FOLDS, 2)."""
        return np.bincount(2 * self.fold + self.y, minlength=2 * FOLDS).reshape(FOLDS, 2)

    def folds_to_spare(self) -> list[int]:
        """The folds that hold rows, and without which both classes are left."""
        counts = self.fold_counts()
        return [k for k, inside in enumerate(counts) if inside.any() and (inside < counts.sum(axis=0)).all()]

    def blocks(self, size: int) -> Iterator["LabelledRows"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def subset(self, where: Array, most: int) -> "LabelledRows":
        """At most `most` of the rows in a mask, drawn by class, with weights that undo the draw."""
        kept, weight = thin(self.y, self.priority, self.weight, where, most)
        return replace(self[kept], weight=weight)

    def to_state(self) -> State:
        return self._parts() | {"rows": self.rows.to_state()}

    @classmethod
    def from_state(cls, state: State) -> "LabelledRows":
        return replace(cls(**state), rows=Rows.from_state(state["rows"]))


_FEWEST, _STRATA = 5_000, 4
_FOR_CLASSES = 0.25  # The share of the places that many classes divide evenly.


class TableSample(ClassSample[LabelledRows]):
    """A bounded sample of a table's rows, which knows how many rows it stands for.

    Which rows it holds depends on the seed and their positions alone, and not on batch sizes, restarts or
    the sharing of work. Verified rows are too dear to drop like the others, so they have up to half of the
    places, and cutoffs of their own. A row over the `usual_weight` is the likelier to be kept.
    With many classes, each has some places of its own beside a plain random sample, so none is lost.
    """

    def __init__(self, capacity: int, budget: float, usual_weight: float | None = None) -> None:
        super().__init__(capacity, budget, _FEWEST)
        self.usual_weight = usual_weight
        # By `LabelledRows.strata`. The last two count all the rows, and their weight.
        self.cutoff, self._seen, self._mass = np.ones(_STRATA), np.zeros(_STRATA, np.int64), np.zeros(_STRATA)
        self.given_positives = 0
        self.floors: dict[int, float] = {}  # By class, the least chance of its rows. It is 1 until it is set.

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
        self.floors = self.floors | {
            id: min(floor, self.floors.get(id, 1)) for id, floor in other.floors.items()
        }
        super().merge(other)

    def admits(self, rows: LabelledRows) -> Array:
        return rows.priority < self.chances(rows)

    def chances(self, rows: LabelledRows) -> Array:
        """The chance that each of these rows had of being kept."""
        chances = np.minimum(self.cutoff[rows.strata] * self._prominence(rows), 1)
        for id, inside in rows.by_class().items() if self.floors else ():
            np.maximum(chances, inside * self.floors.get(id, 1.0), out=chances)
        return chances

    def overfull(self, slack: float) -> bool:
        # The classes' places overlap the others, so the last trim is due even if all the rows would fit.
        return super().overfull(slack) or (slack == 1 and bool(self.floors))

    def _prominence(self, rows: LabelledRows) -> Array | float:
        return (
            1.0
            if rows.weight is None or not self.usual_weight
            else prominence(rows.weight, self.usual_weight)
        )

    def _fitting_cutoffs(self) -> Array:
        y, verified = self._column("y"), self._column("verified")
        priority = np.concatenate([chunk.priority / self._prominence(chunk) for chunk in self.chunks])
        if self.chunks[0].classes is not None:
            self._lower_floors()
            return np.repeat(cutoffs(y, priority, int(self.capacity * (1 - _FOR_CLASSES)))[0], _STRATA)
        limits = []
        for part in (~verified, verified):
            places = max(self.capacity // 2, self.capacity - (~part).sum())
            limits.append(cutoffs(y[part], priority[part], places))
        return np.concatenate(limits)

    def _lower_floors(self) -> None:
        rows = LabelledRows.join([chunk.labels for chunk in self.chunks])
        classes = rows.by_class()
        places, self.floors = int(self.capacity * _FOR_CLASSES) // len(classes), dict(self.floors)
        for id, inside in classes.items():
            own = np.sort(np.append(rows.priority[inside], 1.0))
            self.floors[id] = min(self.floors.get(id, 1.0), float(own.take(places, mode="clip")))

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
        if self.complete:
            return held
        strata, chance = held.strata, self.chances(held)
        weight = (1 if held.weight is None else held.weight) / chance
        weight *= (self._mass / np.bincount(strata, weight, _STRATA).clip(min=1e-300))[strata]
        # A later draw by priority must treat all the rows of a class alike.
        return replace(held, weight=weight, priority=held.priority * (self.cutoff[strata % 2] / chance))

    def uniform_sample(self) -> Array:
        """The positions of held rows that were drawn at one rate, or nearly: that of the least likely."""
        chances = self.chances(self.rows())
        return np.flatnonzero(self.rows().priority < np.quantile(chances, 0.05))

    def holding(self, rows: LabelledRows) -> "TableSample":
        """A copy that holds these rows, which are some of its own. Its totals shrink in proportion."""
        held, twin = self.rows(), copy(self)
        twin.refill(self.cutoff, [rows])

        def kept(weights: Callable[[LabelledRows], Array]) -> Array:
            part, whole = (np.bincount(each.strata, weights(each), _STRATA) for each in (rows, held))
            return part / whole.clip(min=1e-300)

        twin._seen = (self._seen * kept(lambda each: 1 / self.chances(each))).round().astype(np.int64)
        twin._mass = self._mass * kept(
            lambda each: (1 if each.weight is None else each.weight) / self.chances(each)
        )
        return twin

    def relabelled(self, y: Array) -> "TableSample":
        """A copy of a sample of many classes, with the same cells, in which these rows are positive."""
        twin, total = copy(self), self._seen.sum()
        twin.chunks = [rows := replace(self.rows(), y=y)]
        stands_for = 1 / self.chances(rows)
        positives = round(total * np.average(y, weights=stands_for))
        masses = np.bincount(y, stands_for * (1 if rows.weight is None else rows.weight), _STRATA)
        twin._seen = np.array([total - positives, positives, 0, 0])
        twin._mass = masses / masses.sum() * self._mass.sum()
        return twin

    def emptied(self) -> "TableSample":
        """A sample that draws as this one does, and holds nothing."""
        twin = TableSample(self.capacity, self.budget, self.usual_weight)
        twin.cutoff, twin.floors = self.cutoff, self.floors
        return twin

    def to_state(self) -> State:
        names = "budget", "capacity", "cutoff", "given_positives", "usual_weight"
        kept = {name: getattr(self, name) for name in names} | {"floors": list(self.floors.items())}
        return kept | {"seen": self._seen, "mass": self._mass, "chunks": [c.to_state() for c in self.chunks]}

    @classmethod
    def from_state(cls, state: State) -> "TableSample":
        sample = cls(state["capacity"], state["budget"], state.get("usual_weight"))
        sample._seen = saved_array(state["seen"], np.int64, _STRATA).copy()
        sample._mass = state["mass"].copy()
        sample.given_positives = saved_as(state["given_positives"], Count)
        sample.floors = dict(saved_as(state.get("floors", []), list[tuple[int, Share]]))
        sample.refill(state["cutoff"], [LabelledRows.from_state(chunk) for chunk in state["chunks"]])
        return sample


class TrimmedSample(TableSample):
    """A sample that trims itself as it fills."""

    def update(self, new: LabelledRows) -> None:
        super().update(new)
        self.trim(self.slack)

    def merge(self, other: Any) -> None:
        super().merge(other)
        self.trim(self.slack)
