"""What a pass keeps of the rows that a model scores, to compare them with training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._errors import quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import OTHER_CODE, Rows
from metricfit._findings import Finding
from metricfit._io.schema import Batch
from metricfit._model.predictor import Predictor, Scores
from metricfit._sampling import ClassSample, ParallelArrays, mixed, uniform
from metricfit._types import Array
from metricfit.metrics._grouped import Outcomes

_SEED, _FEWEST = 0x5C0E, 2_000


@dataclass
class ScoredChunk(ParallelArrays):
    y: Array  # False where there is no label.
    position: Array
    scores: Array
    risk: Array | None = None
    against: Array | None = None
    weight: Array | None = None
    group: Array | None = None
    amount: Array | None = None
    cell: Array | None = None  # Of time, or a file.
    rows: Rows | None = None

    @property
    def priority(self) -> Array:
        return uniform(mixed(self.position, _SEED))

    @staticmethod
    def join(parts: Sequence["ScoredChunk"]) -> "ScoredChunk":
        """A file that lacks the weights or the groups has rows of weight 1, each on its own."""
        joined: dict[str, Any] = {}
        for name in {name for part in parts for name in part._parts()}:
            each = [getattr(part, name) for part in parts]
            for at, part in enumerate(parts):
                if each[at] is None:
                    each[at] = mixed(part.position, 0) if name == "group" else np.ones(len(part))
            joined[name] = Rows.join(each) if name == "rows" else np.concatenate(each)
        return ScoredChunk(**joined)

    def outcomes(self, thinning: Array | None = None, scores: Array | None = None) -> Outcomes:
        """With weights that undo the `thinning`, and perhaps under other scores."""
        weight = thinning if self.weight is None else self.weight * (1.0 if thinning is None else thinning)
        return Outcomes(self.y, self.scores if scores is None else scores, weight, self.group, self.amount)


class ScoredSample(ClassSample[ScoredChunk]):
    """Which rows it holds depends on their positions alone."""

    def __init__(self, capacity: int, budget: float) -> None:
        super().__init__(capacity, budget, _FEWEST)
        self.seen = np.zeros(2, np.int64)

    def update(self, new: ScoredChunk, kept: Array) -> None:
        """Offer the rows of a mask."""
        self.seen += np.bincount(new.y[kept], minlength=2)
        if len(at := np.flatnonzero(kept & self.admits(new))):
            self.offer(new if len(at) == len(new) else new[at])
        if self.overfull():
            self.trim()

    def merge(self, other: Any) -> None:
        self.seen += other.seen
        super().merge(other)
        if self.overfull():
            self.trim()

    def settled(self) -> ScoredChunk:
        """The rows, in their order. There must be some."""
        if self.overfull(slack=1):
            self.trim()
        return self.rows()

    def thinning(self, rows: ScoredChunk) -> Array | None:
        """How many rows each of all the held ones stands for, unless that is one."""
        held = np.bincount(rows.y, minlength=2)
        return None if (held == self.seen).all() else (self.seen / held.clip(min=1))[rows.y.view(np.uint8)]


# New rows always bring a few new categories.
_MANY_UNSEEN = 0.01
HUGE = 100.0  # Times the largest amount in training.


class UnseenCounts:
    """How many rows have a category that training did not. It merges."""

    def __init__(self, encoding: Encoding) -> None:
        self._names, self._rows = encoding.schema.categories, 0
        self._counts = np.zeros(len(self._names), np.int64)

    def update(self, rows: Rows) -> None:
        self._rows += len(rows)
        self._counts += (rows.codes[:, : len(self._names)] == OTHER_CODE).sum(axis=0)

    def merge(self, other: "UnseenCounts") -> None:
        self._counts += other._counts
        self._rows += other._rows

    def findings(self, *, warn: bool = True) -> list[Finding]:
        findings = []
        for name, count in zip(self._names, self._counts):
            message = (
                f"Column {quote(name)} has a category not seen in training in {count:,} of the rows. "
                "Those rows were scored on their other columns."
            )
            if warn and count >= max(_MANY_UNSEEN * self._rows, 1):
                findings.append(Finding.warning("unseen-category", message, [name]))
            elif count:
                findings.append(Finding.info("unseen-category", message, [name]))
        return findings


class DriftCollector:
    """Exact counts, and a sample of up to `capacity` encoded rows. It merges."""

    def __init__(self, predictor: Predictor, capacity: int, memory: int) -> None:
        self.unseen, self.sample = UnseenCounts(predictor.encoding), ScoredSample(capacity, memory // 4)
        self.flagged = self.huge = 0

    @property
    def rows(self) -> int:
        """Those that got a score."""
        return int(self.sample.seen.sum())

    def update(self, predictor: Predictor, batch: Batch, found: Scores, cell: Array | None = None) -> None:
        self.unseen.update(found.rows)
        self.flagged += int(np.count_nonzero(found.scores > predictor.threshold))
        if predictor.expected and (amounts := predictor.own_amounts(batch)) is not None:
            self.huge += int(np.count_nonzero(amounts > HUGE * predictor.expected.largest))
        chunk = ScoredChunk(
            np.zeros(batch.rows, bool),
            batch.positions,
            found.scores,
            weight=batch.weight,
            cell=cell,
            rows=found.rows,
        )
        self.sample.update(chunk, ~np.isnan(found.scores))

    def merge(self, other: "DriftCollector") -> None:
        self.unseen.merge(other.unseen)
        self.sample.merge(other.sample)
        self.flagged += other.flagged
        self.huge += other.huge

    def on_amounts(self, predictor: Predictor) -> list[Finding]:
        name = str(predictor.encoding.schema.roles.amount)
        message = (
            f"Column {quote(name)}: {self.huge:,} of the amounts are over {HUGE:g} times the largest in "
            "training, which puts their rows at the top of the list. Check them, and their unit."
        )
        return [Finding.warning("odd-amounts", message, [name])] if self.huge else []
