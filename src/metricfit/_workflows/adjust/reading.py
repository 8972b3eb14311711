"""What `adjust` keeps from its pass over the rows."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._execution.scan import Summary
from metricfit._io.batch import Batch
from metricfit._io.schema import Schema
from metricfit._io.tally import Tally
from metricfit._model.predictor import Predictor
from metricfit._summaries.scored_sample import ScoredChunk, ScoredSample
from metricfit._summaries.watch import Watch

_ROW_BYTES, _WATCHED_ROWS = 400, 2_000


@dataclass
class AdjustingRows(Summary):
    """The scores of a sample of `every` row, and of those whose label is `known`."""

    ids = False

    schema: Schema
    predictor: Predictor | None
    memory: int
    labelled: bool = True

    def __post_init__(self) -> None:
        assert self.predictor is not None
        self.tally, self.watch = Tally(), Watch(self.predictor, _WATCHED_ROWS, self.memory)
        self.every, self.known = (ScoredSample(self.memory // _ROW_BYTES, self.memory) for _ in range(2))

    def update(self, batch: Batch) -> None:
        assert self.predictor is not None
        self.watch.update(self.predictor, batch, found := self.predictor.score(batch))
        read = ~np.isnan(found.scores)
        weight = None if batch.weight is None else np.nan_to_num(batch.weight, nan=1.0)
        unlabelled = np.zeros(batch.rows, bool)
        self.every.update(ScoredChunk(unlabelled, batch.positions, found.scores, weight=weight), read)
        if batch.y is not None:
            chunk = ScoredChunk(batch.y == 1, batch.positions, found.scores, found.risk)
            chunk.weight, chunk.group, chunk.amount = batch.weight, batch.group, batch.amount
            self.known.update(chunk, read & (batch.y >= 0))

    def blank(self) -> "AdjustingRows":
        return replace(self)

    def merge(self, other: "AdjustingRows") -> None:
        for name in ("tally", "watch", "every", "known"):
            getattr(self, name).merge(getattr(other, name))

    def finish(self) -> None:
        self.predictor = None
