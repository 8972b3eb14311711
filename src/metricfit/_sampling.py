"""Drawing rows at random, and splitting them into those to train on and those to score.

Each row has a priority, uniform in [0, 1), and a sample is the rows of lowest priority in each class. So a
draw does not depend on how the rows arrive.
"""

import math
from collections.abc import Iterable, Sequence, Sized
from copy import copy
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from metricfit._jit import kernel
from metricfit._types import Array

_SMALL_CHUNK = 4096


def mixed(values: Array, seed: int) -> Array:
    """SplitMix64 (Steele, Lea and Flood 2014): evenly spread bits from 64-bit values."""
    bits = (values.astype(np.uint64) + np.uint64(1 + (seed << 32))) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


@kernel(inner=True)
def mixed_one(value: int, seed: int) -> int:
    """`mixed`, of one value, as a signed number."""
    bits = (np.uint64(value) + np.uint64(1 + (seed << 32))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ bits >> np.uint64(31))  # type: ignore[return-value]


def uniform(bits: Array) -> Array:
    """Floats in [0, 1), from the top 53 of each value's `mixed` bits."""
    return (bits >> np.uint64(11)).view(np.int64) * 2.0**-53


def evenly(rows: Sized, most: int) -> slice:
    """The slice that takes at most so many of the rows, evenly spaced."""
    return slice(None, None, max(-(-len(rows) // most), 1))


def cutoffs(y: Array, priority: Array, most: int) -> Array:
    """Per class, the priority below which rows fit in `most` places. The rarer class gets up to half."""
    limits = np.ones(2)
    for label in (0, 1):
        of_class = priority[y == label]
        quota = max(most // 2, most - (len(y) - len(of_class)))
        if len(of_class) > quota:
            of_class.partition(quota)
            limits[label] = of_class[quota]
    return limits


def prominence(weight: Array, usual: Array | float) -> Array:
    """By how much each row's weight raises its chance of being drawn, over that of a `usual` one."""
    return np.maximum(weight / usual, 1)


def thin(
    y: Array, priority: Array, weight: Array | None, where: Array, most: int
) -> tuple[Array, Array | None]:
    """The positions of at most `most` rows of a mask, and weights by which those stand for them all.

    A heavy row is the likelier to be drawn (Duffield, Lund and Thorup 2007), or the draw could miss the few
    that hold most of the weight.
    """
    at = np.flatnonzero(where)
    if len(at) <= most:
        return at, None if weight is None else weight[at]
    label, mass = y[at].view(np.uint8), np.ones(len(at)) if weight is None else weight[at]
    totals = np.bincount(label, mass, 2)
    factor = prominence(mass, 2 * (totals / np.bincount(label, minlength=2).clip(min=1))[label])
    chance = factor * cutoffs(label, priority[at] / factor, most)[label]
    kept = priority[at] < chance
    label, mass = label[kept], mass[kept] / chance[kept].clip(max=1)
    return at[kept], mass * (totals / np.bincount(label, mass, 2).clip(min=1e-300))[label]


class Sampled(Protocol):
    """Rows that nothing writes to, so that copies of a sample can share them."""

    @property
    def y(self) -> Array: ...
    @property
    def priority(self) -> Any: ...
    @property
    def nbytes(self) -> int: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Array) -> Any: ...
    @staticmethod
    def join(parts: Sequence[Any]) -> Any: ...


C = TypeVar("C", bound=Sampled)
P = TypeVar("P", bound="ParallelArrays")


class ParallelArrays:
    """For a dataclass whose fields each have an entry for every row, or are None."""

    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self: P, index: Array | slice) -> P:
        def picked(part: Any) -> Any:  # From a matrix, `take` is several times as fast as indexing.
            if isinstance(part, np.ndarray) and isinstance(index, np.ndarray) and index.dtype.kind == "i":
                return part.take(index, axis=0)
            return part[index]

        return type(self)(**{name: picked(part) for name, part in self._parts().items()})

    @classmethod
    def join(cls: type[P], parts: Sequence[Any]) -> P:
        """The rows of all the parts, in order. A field that is no array must have a `join` of its own."""
        if len(parts) == 1:
            return parts[0]
        joins = {name: getattr(part, "join", np.concatenate) for name, part in parts[0]._parts().items()}
        return cls(**{name: join([getattr(part, name) for part in parts]) for name, join in joins.items()})

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self._parts().values())


class ClassSample(Generic[C]):
    """The rows of lowest priority in each class, in the order that they were offered."""

    slack = 1.25  # Rows are let in past the capacity by this factor, so that evictions are rare.

    def __init__(self, capacity: int, budget: float = math.inf, fewest: int = 0) -> None:
        """It keeps `capacity` rows. If they far outgrow `budget` bytes it keeps less, down to `fewest`."""
        self.capacity, self.budget, self.fewest = max(capacity, fewest), budget, fewest
        self.chunks: list[C] = []
        self.cutoff = np.ones(2)  # By class. A row of this priority or more is not kept.
        self._rows = self._bytes = 0

    def __len__(self) -> int:
        return self._rows

    def copy(self) -> "ClassSample[C]":
        twin = copy(self)
        twin.chunks = list(self.chunks)
        return twin

    def admits(self, rows: C) -> Array:
        return rows.priority < self.cutoff[rows.y.view(np.uint8)]

    def offer(self, new: C) -> None:
        kept = np.flatnonzero(self.admits(new))
        if not len(kept):
            return
        chunks = self.chunks
        chunks.append(new if len(kept) == len(new) else new[kept])
        self._rows += len(kept)
        self._bytes += chunks[-1].nbytes
        # Late in a long file each batch adds a few rows. Joining chunks of like size bounds their number.
        while len(chunks) > 1 and len(chunks[-2]) <= min(2 * len(chunks[-1]), _SMALL_CHUNK - len(chunks[-1])):
            chunks[-2:] = [new.join(chunks[-2:])]

    def merge(self, other: "ClassSample[C]") -> None:
        """Add the rows of a sample of later data."""
        self.capacity = min(self.capacity, other.capacity)
        self.refill(np.minimum(self.cutoff, other.cutoff), [*self.chunks, *other.chunks])

    def overfull(self, slack: float) -> bool:
        # Sparse rows can grow longer than those from which the capacity was worked out.
        bloated = self._bytes > 1.6 * self.budget and self._rows > ClassSample.slack * self.fewest
        return bloated or self._rows > slack * self.capacity

    def trim(self, slack: float = 1) -> None:
        """Evict rows down to the capacity, if they are over it by more than this factor."""
        if self.overfull(slack):
            self._evict()

    def _evict(self) -> None:
        if self._bytes > 1.6 * self.budget:
            self.capacity = max(min(self.capacity, int(self._rows * self.budget // self._bytes)), self.fewest)
        self.refill(np.minimum(self.cutoff, self._fitting_cutoffs()), self.chunks)

    def _fitting_cutoffs(self) -> Array:
        return cutoffs(self._column("y"), self._column("priority"), self.capacity)

    def _column(self, name: str) -> Array:
        return np.concatenate([getattr(chunk, name) for chunk in self.chunks])

    def refill(self, cutoff: Array, chunks: list[C]) -> None:
        """Start again from these chunks under new cutoffs, letting go of each before the next is copied."""
        self.cutoff, self.chunks, self._rows, self._bytes = cutoff, [], 0, 0
        chunks.reverse()
        while chunks:
            self.offer(chunks.pop())

    def rows(self) -> C:
        """All the rows held, of which there must be some."""
        self.chunks = [self.chunks[0].join(self.chunks)]
        return self.chunks[0]


@dataclass(frozen=True)
class Reach:
    """A split told by folds and times, so that it holds for rows outside the sample too."""

    folds: frozenset[int] | None = None  # Those that are scored. None is all of them.
    start: float = -math.inf  # The scored times run from here
    end: float = math.inf  # up to, and without, here.
    before: float = math.inf  # The training rows come before this time.

    def scores(self, fold: Array, time: Array | None) -> Array:
        inside = np.ones(len(fold), bool) if self.folds is None else np.isin(fold, list(self.folds))
        if time is None or self.start == -math.inf:
            return inside
        return inside & (time >= self.start) & (time < self.end)

    def trains(self, fold: Array, time: Array | None) -> Array:
        outside = ~self.scores(fold, time)
        return outside if time is None or self.before == math.inf else outside & (time < self.before)


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to train on, and other rows to score.

    `left_out` are the folds of the scored rows. A learner that works from a summary of each fold must do
    without them, and unless `by_folds`, as in a backtest, cannot be used. One that has rows beyond those
    at hand goes by `reach`. With `apart`, `test` points into another table.
    """

    train: Array  # A mask.
    test: Array  # Positions.
    left_out: frozenset[int]
    by_folds: bool = True
    apart: bool = False
    period: Reach | None = None

    def __post_init__(self) -> None:
        if not self.apart and self.train[self.test].any():
            raise ValueError("a split would score rows that it trains on")

    @property
    def reach(self) -> Reach | None:
        """None if only the sample's rows can be placed."""
        return Reach(self.left_out) if self.by_folds else self.period

    @classmethod
    def without(cls, folds: Iterable[int], fold: Array) -> "Split":
        """Train outside some folds, and score their rows."""
        left_out = frozenset(map(int, folds))
        inside = np.isin(fold, list(left_out))
        return cls(~inside, np.flatnonzero(inside), left_out)

    @classmethod
    def whole(cls, rows: int) -> "Split":
        """Train on every row, and score none."""
        return cls(np.ones(rows, bool), np.empty(0, np.intp), frozenset())

    def weights(self, weight: Array | None) -> Array:
        """Weights that are 0 outside the training rows, which spares a copy of those."""
        return self.train * (1.0 if weight is None else weight)


def deal(runs: Sequence[Array], folds: int, size: int, starts: Iterable[int] | None = None) -> Array:
    """The fold of each of `size` rows, after dealing each run of positions to the folds in turn.

    A run goes on where the last one stopped, or from its own place in `starts`. A row in no run gets `folds`.
    """
    fold = np.full(size, folds, np.uint8)
    for rows, start in zip(runs, np.cumsum([0, *map(len, runs)]) if starts is None else starts):
        turn = np.roll(np.arange(folds, dtype=np.uint8), -int(start))
        fold[rows] = np.tile(turn, len(rows) // folds + 1)[: len(rows)]
    return fold
