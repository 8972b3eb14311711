"""What `evaluate` keeps from its pass over the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import DataOptions
from metricfit._execution.scan import Accumulator
from metricfit._io import arrow
from metricfit._io.schema import Batch, Schema, flag
from metricfit._io.source import ReadStats
from metricfit._model.predictor import Predictor
from metricfit._scoring.periods import CellSums
from metricfit._scoring.scored_rows import ScoredRows
from metricfit._scoring.scoring_pass import DriftCollector, ScoredChunk, ScoredSample
from metricfit._scoring.segments import SegmentBinner, Segments
from metricfit.metrics._summary import ScoreSummary

_ROW_BYTES, _WATCHED_ROWS = 500, 10_000


@dataclass
class Evaluation(Accumulator):
    """A predictor's scores, or else a column's, by label; and what was noticed while reading them.

    With `by_row`, it also has a sample of the rows themselves, for periods and for comparisons.
    """

    schema: Schema
    predictor: Predictor | None
    options: DataOptions
    by_row: bool
    cutters: Sequence[SegmentBinner] = ()
    threshold: float = math.inf  # If it is known beforehand.

    def __post_init__(self) -> None:
        memory = self.options.memory
        self.scored, self.tally = ScoredRows(memory // 2 if self.by_row else memory), ReadStats()
        self.watch = DriftCollector(self.predictor, _WATCHED_ROWS, memory) if self.predictor else None
        self.sample, self.sums = ScoredSample(memory // _ROW_BYTES, memory), CellSums(2)
        self.segments = [Segments(own, memory // 2 // len(self.cutters)) for own in self.cutters]
        # The scores that the calibration takes, if they are not those that rank; and those of --against.
        self.risk, self.against = ScoreSummary(memory // 16), ScoreSummary(memory // 4)

    def update(self, batch: Batch) -> None:
        # A column that only the model's training named may be absent. One named now may not.
        read = {
            "weight": batch.weight,
            "group": batch.group,
            "checked": batch.checked,
            "checked_chance": batch.chance,
        }
        for role, column in read.items():
            if (name := getattr(self.options.roles, role)) is not None and column is None:
                raise InputError(f"{batch.source}: there is no column {quote(name)} for {flag(role)}.")
        scores = risk = batch.scores
        if self.predictor and self.watch:
            self.watch.update(self.predictor, batch, found := self.predictor.score(batch))
            scores, risk = found.scores, found.risk
        assert scores is not None and risk is not None and batch.y is not None
        self.scored.update(batch, scores)
        y, counts = batch.y == 1, (batch.y >= 0) & np.isfinite(scores)
        beside = batch.weight, batch.group, batch.amount
        chunk = ScoredChunk(y, batch.positions, scores, None, batch.against, *beside, batch.time)
        for summary, own in ((self.risk, None if risk is scores else risk), (self.against, batch.against)):
            if own is not None:
                rows = chunk.outcomes(scores=own)[np.flatnonzero(counts)]
                summary.update(rows.y, rows.scores, rows.weight, rows.amount)
        for segments in self.segments:
            at = np.flatnonzero(counts)
            chance = self.predictor.calibration(risk[at]) if self.predictor else np.zeros(len(at))
            cells = arrow.take(batch.kept[segments.cutter.column], at)
            segments.update(cells, chunk.outcomes()[at], scores[at] > self.threshold, chance)
        if self.by_row:
            self.sample.update(chunk, counts)
        if batch.time is not None:
            self.sums.update(batch.time[counts], np.column_stack([counts, y])[counts], dated=batch.dated)

    def blank(self) -> "Evaluation":
        return replace(self)

    def merge(self, other: "Evaluation") -> None:
        for name in ("scored", "tally", "watch", "sample", "sums", "risk", "against"):
            if (own := getattr(self, name)) is not None:
                own.merge(getattr(other, name))
        for ours, theirs in zip(self.segments, other.segments):
            ours.merge(theirs)

    def finish(self) -> None:
        self.predictor = None
