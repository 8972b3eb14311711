"""The one pass that scores a table, for `predict`, `evaluate`, `monitor`, `adjust` and `audit`.

It scores each batch once, and hands the result to the collectors that the command asked for.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from metricfit._errors import listed, quote
from metricfit._execution.dataset import Dataset, scan
from metricfit._execution.scan import Accumulator
from metricfit._features.categories import MANY_VALUES
from metricfit._features.encoding import Encoding
from metricfit._features.rows import OTHER_CODE, Rows
from metricfit._findings import Finding
from metricfit._io import arrow, words
from metricfit._io.schema import Batch, Schema
from metricfit._io.source import ReadStats
from metricfit._model.predictor import Predictor, is_flagged
from metricfit._sampling import C, ClassSample, ParallelArrays, mixed, uniform
from metricfit._types import Array
from metricfit.metrics._budget import with_wholes
from metricfit.metrics._curve import Outcomes

HUGE = 100.0  # Times the largest amount in training.
_MANY_UNSEEN = 0.01  # New rows always bring a few new categories.
_SAMPLE_SEED, _FEWEST_SAMPLED = 0x5C0E, 2_000


@dataclass
class ScoredChunk(ParallelArrays):
    """Scored rows, as a sample holds them."""

    y: Array  # The class. It is all False in a sample that does not go by label.
    position: Array
    scores: Array
    risk: Array | None = None  # A labelled sample has it only if it differs from the scores.
    against: Array | None = None
    weight: Array | None = None
    group: Array | None = None
    amount: Array | None = None
    time: Array | None = None
    rows: Rows | None = None
    label: Array | None = None  # As in a batch, for a sample that does not go by label.
    classes: Array | None = None  # As in a batch.
    slots: Array | None = None  # As in a batch.

    @property
    def priority(self) -> Array:
        return uniform(mixed(self.position, _SAMPLE_SEED))

    @property
    def risks(self) -> Array:
        """What the calibration takes."""
        return self.scores if self.risk is None else self.risk

    @staticmethod
    def join(parts: Sequence["ScoredChunk"]) -> "ScoredChunk":
        """Concatenate chunks. A file without weights or groups has rows of weight 1, each on its own."""
        joined: dict[str, Any] = {}
        for name in {name for part in parts for name in part._parts()}:
            columns = [getattr(part, name) for part in parts]
            for at, part in enumerate(parts):
                if columns[at] is None:
                    columns[at] = mixed(part.position, 0) if name == "group" else np.ones(len(part))
            joined[name] = Rows.join(columns) if name == "rows" else np.concatenate(columns)
        return type(parts[0])(**joined)

    def outcomes(self, thinning: Array | None = None) -> Outcomes:
        """The rows to measure, with weights that undo a sample's `thinning`."""
        weight = thinning if self.weight is None else self.weight * (1.0 if thinning is None else thinning)
        slots = None if self.slots is None else with_wholes(self.slots, weight)
        return Outcomes(self.y, self.scores, weight, self.group, self.amount, slots)


class BoundedSample(ClassSample[C]):
    """A `ClassSample` that trims itself, and counts the rows of each class that it was offered."""

    def __init__(self, capacity: int, budget: float = np.inf) -> None:
        super().__init__(capacity, budget, _FEWEST_SAMPLED)
        self.seen = np.zeros(2, np.int64)

    def add(self, new: C, where: Array | None = None) -> None:
        """Offer the rows, or those of a mask."""
        where = np.ones(len(new), bool) if where is None else where
        self.seen += np.bincount(new.y[where], minlength=2)
        if len(at := np.flatnonzero(where & self.admits(new))):
            self.offer(new if len(at) == len(new) else new[at])
        self.trim(self.slack)

    def merge(self, other: Any) -> None:
        self.seen += other.seen
        super().merge(other)
        self.trim(self.slack)

    def settled(self) -> C:
        """The final rows, in the table's order. There must be some."""
        self.trim()
        return self.chunks[0] if len(self.chunks) == 1 else self.rows()

    def thinning(self) -> Array | None:
        """How many rows each `settled` row stands for, unless that is one."""
        y = self.settled().y
        held = np.bincount(y, minlength=2)
        return None if (held == self.seen).all() else (self.seen / held.clip(min=1))[y.view(np.uint8)]


@dataclass
class ScoredBatch:
    """A batch with its scores, which are NaN in rows that could not be read."""

    batch: Batch
    scores: Array
    risk: Array  # What the calibration takes: the scores, unless the model ranks by expected amount.
    predictor: Predictor | None = None
    rows: Rows | None = None  # As the predictor encoded them.

    @cached_property
    def flagged(self) -> Array:
        assert self.predictor is not None
        return is_flagged(self.scores, self.predictor.threshold)

    @cached_property
    def probability(self) -> Array:
        """Each row's calibrated probability, or 0 if the scores are not a predictor's."""
        if self.predictor is None:
            return np.zeros(self.batch.rows)
        return self.predictor.calibration(np.nan_to_num(self.risk))

    @cached_property
    def measured(self) -> Array:
        """The places of the rows that have both a label and a finite score."""
        assert self.batch.y is not None
        return np.flatnonzero((self.batch.y >= 0) & np.isfinite(self.scores))

    @cached_property
    def labelled(self) -> ScoredChunk:
        """The `measured` rows."""
        batch, risk = self.batch, None if self.risk is self.scores else self.risk
        assert batch.y is not None
        roles = batch.against, batch.weight, batch.group, batch.amount, batch.time
        rows = ScoredChunk(batch.y == 1, batch.positions, self.scores, risk, *roles)
        return replace(rows, classes=batch.classes, slots=batch.slots)[self.measured]

    @cached_property
    def weight(self) -> Array | None:
        """Each row's weight, or 1 if it is blank. A column that is all blank holds none."""
        weight = self.batch.weight
        return None if weight is None or np.isnan(weight).all() else np.nan_to_num(weight, nan=1.0)

    def unlabelled(self, **columns: Any) -> ScoredChunk:
        """Every row, as of one class, with its weight and any further columns."""
        nothing = np.zeros(self.batch.rows, bool)
        rows = ScoredChunk(nothing, self.batch.positions, self.scores, weight=self.weight, **columns)
        return replace(rows, slots=self.batch.slots)


class Collector(Protocol):
    """Keeps something of every scored batch, in bounded memory. It is pickled, so it holds no model."""

    def update(self, scored: ScoredBatch) -> None: ...

    def merge(self, other: Any) -> None:
        """Add a copy that was filled from later rows."""


@dataclass
class ScoringPass(Accumulator):
    """Scores each batch and fills the collectors, in this process or on a cluster. It runs once."""

    schema: Schema
    # A predictor, a function from a batch to its scores, or None for the column of --scores.
    scorer: Predictor | Callable[[Batch], Array] | None
    collectors: Sequence[Collector]
    output: Callable[[ScoredBatch], Any] | None = None  # Makes what `scan_each` yields.
    labelled: bool = True
    training: bool = False  # type: ignore[misc]
    tally: ReadStats = field(default_factory=ReadStats)

    def run(self, dataset: Dataset, stage: str = "Scoring") -> ReadStats:
        """Score every row, and return what was noticed while reading them."""
        scan(dataset, self, stage=stage)
        return self.tally

    def update(self, batch: Batch) -> Any:
        if isinstance(self.scorer, Predictor):
            rows, risk, scores = self.scorer.score(batch)
            scored = ScoredBatch(batch, scores, risk, self.scorer, rows)
        else:
            column = self.scorer(batch) if self.scorer else batch.scores
            assert column is not None
            scored = ScoredBatch(batch, column, column)
        for collector in self.collectors:
            collector.update(scored)
        return self.output(scored) if self.output else None

    def blank(self) -> "ScoringPass":
        """A copy for a worker. Executors ask for it before any row is read, so its collectors are empty."""
        return replace(self, collectors=deepcopy(self.collectors), tally=ReadStats())

    def merge(self, other: "ScoringPass") -> None:
        self.tally.merge(other.tally)
        for ours, theirs in zip(self.collectors, other.collectors):
            ours.merge(theirs)

    def finish(self) -> None:
        self.scorer = None


class UnseenCounts:
    """How many rows have a category that training did not."""

    def __init__(self, encoding: Encoding) -> None:
        self._names = list(encoding.categories)
        self._open = {name for name, known in encoding.categories.items() if len(known) > MANY_VALUES}
        self._rows = 0
        self._counts = np.zeros(len(self._names), np.int64)

    def update(self, rows: Rows) -> None:
        self._rows += len(rows)
        self._counts += (rows.codes[:, : len(self._names)] == OTHER_CODE).sum(axis=0)

    def merge(self, other: "UnseenCounts") -> None:
        self._counts += other._counts
        self._rows += other._rows

    def findings(self, *, warn: bool = True) -> list[Finding]:
        counts = {name: int(count) for name, count in zip(self._names, self._counts) if count}
        many = [name for name in counts if warn and counts[name] >= _MANY_UNSEEN * self._rows]
        findings = [Finding.warning("unseen-category", _unseen([name], counts), [name]) for name in many]
        if few := sorted(counts.keys() - many, key=lambda name: (-counts[name], name)):
            findings.append(Finding.info("unseen-category", _unseen(few, counts), few))
        return findings


def _unseen(names: list[str], counts: dict[str, int]) -> str:
    others = f", and {listed(names[1:])} in as many or fewer" if names[1:] else ""
    return (
        f"Column {quote(names[0])} has a category not seen in training in {counts[names[0]]:,} of the rows"
        f"{others}. Those rows were scored on their other columns."
    )


class DriftCollector:
    """What it takes to compare a predictor's rows with training: exact counts, and a sample of the rows."""

    def __init__(self, predictor: Predictor, capacity: int, memory: int) -> None:
        self.unseen = UnseenCounts(predictor.encoding)
        self.sample = BoundedSample[ScoredChunk](capacity, memory // 4)
        self.flagged = self._huge = 0
        # The sums of the weights and of their squares, each over all the rows and over the flagged ones.
        self.weights = np.zeros(4)
        self._amount_column = str(predictor.encoding.schema.roles.amount)

    @property
    def rows(self) -> int:
        """How many rows got a score."""
        return int(self.sample.seen.sum())

    def update(self, scored: ScoredBatch) -> None:
        predictor, batch = scored.predictor, scored.batch
        assert predictor is not None and scored.rows is not None
        self.unseen.update(scored.rows)
        read = ~np.isnan(scored.scores)
        self.flagged += int(np.count_nonzero(scored.flagged))
        if (weight := scored.weight) is None:
            self.weights += 2 * [np.count_nonzero(read), np.count_nonzero(scored.flagged)]
        else:
            self.weights += [mass @ rows for mass in (weight, weight**2) for rows in (read, scored.flagged)]
        if predictor.expected and (amounts := predictor.batch_amounts(batch)) is not None:
            self._huge += int(np.count_nonzero(amounts > HUGE * predictor.expected.largest))
        new = scored.unlabelled(
            risk=scored.risk,
            group=batch.group,
            time=batch.time,
            rows=scored.rows,
            label=batch.y,
            classes=batch.classes,
        )
        keys = [key for key in batch.keys if key.null_count < len(key)]
        if batch.group is None and keys:  # Hashing is slow, so only the rows that the sample takes get it.
            new.group, taken = np.zeros(batch.rows, np.uint64), np.flatnonzero(self.sample.admits(new))
            new.group[taken] = words.group_hashes(words.coded(arrow.take(keys[0], taken), ()))
        self.sample.add(new, read)

    def merge(self, other: "DriftCollector") -> None:
        self.unseen.merge(other.unseen)
        self.sample.merge(other.sample)
        self.flagged += other.flagged
        self.weights += other.weights
        self._huge += other._huge

    def check_huge_amounts(self) -> list[Finding]:
        message = (
            f"Column {quote(self._amount_column)}: {self._huge:,} of the amounts are over {HUGE:g} times the "
            "largest in training, which puts their rows at the top of the list. Check them, and their unit."
        )
        return [Finding.warning("odd-amounts", message, [self._amount_column])] if self._huge else []
