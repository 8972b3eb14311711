"""What a pass keeps of the rows that a model scores, to compare them with training."""

import numpy as np

from metricfit._errors import quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import OTHER_CODE, Rows
from metricfit._findings import Finding
from metricfit._io.batch import Batch
from metricfit._model.predictor import Predictor, Scores
from metricfit._summaries.scored_sample import ScoredChunk, ScoredSample
from metricfit._types import Array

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


class Watch:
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

    def merge(self, other: "Watch") -> None:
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
