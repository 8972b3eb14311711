"""A model's pass over rows that need no label."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._execution.scan import Dataset, Summary, scan_each
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.inference.prefix import no_rows
from metricfit._io.schema import Schema
from metricfit._io.tally import Tally
from metricfit._model.predictor import Predictor
from metricfit._model.reasons import largest_terms
from metricfit._types import Array
from metricfit._workflows.options import on_absent_id, on_options


@dataclass
class Scored:
    """Some of a run of rows, with their scores and any further output columns in Arrow form."""

    read: int  # The rows of the whole run,
    flagged: int  # and how many of them are above the threshold.
    row: Array  # Each kept row's place in the run, from 0.
    scores: Array
    ids: Any
    reasons: dict[str, Any] = field(default_factory=dict)

    def best(self, count: int) -> "Scored":
        """The highest rows, best first. Ties keep their order."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        order = order[~np.isnan(self.scores[order])]
        ids = None if self.ids is None else arrow.take(self.ids, order)
        reasons = {name: arrow.take(column, order) for name, column in self.reasons.items()}
        return Scored(self.read, self.flagged, self.row[order], self.scores[order], ids, reasons)

    def then(self, later: "Scored") -> "Scored":
        return Scored(
            self.read + later.read,
            self.flagged + later.flagged,
            np.r_[self.row, self.read + later.row],
            np.r_[self.scores, later.scores],
            None if self.ids is None else arrow.concat([self.ids, later.ids]),
            {name: arrow.concat([column, later.reasons[name]]) for name, column in self.reasons.items()},
        )


@dataclass
class Scoring(Summary):
    """One run of a model over rows, and what it noticed about them."""

    labelled = False

    predictor: Predictor | None  # None once it has been sent back from a worker.
    schema: Schema
    explain: int = 0
    top: int | None = None

    def __post_init__(self) -> None:
        assert self.predictor is not None
        self.tally, self._drift = Tally(), self.predictor.drift_counts(drift=False)
        self._given: list[Finding] = []

    def over(self, dataset: Dataset) -> Iterator[Scored]:
        """Runs that all have IDs, or none: the first decides, as the output can have only one header."""
        assert self.predictor is not None
        first, trained, asked = None, self.predictor.encoding.schema, dataset.options.roles.id
        for scored in scan_each(dataset, self, stage="Scoring"):
            first = first or scored
            if first.ids is None:
                scored.ids = None
            elif scored.ids is None:
                scored.ids = pa.nulls(len(scored.row), first.ids.type)
            yield scored
        if first is None:
            raise no_rows(dataset.table.parts)
        self._given = on_options(dataset, self.schema, "predict", trained)
        if asked is not None and self.schema.roles.id and first.ids is None:
            self._given.append(on_absent_id(asked))

    def update(self, batch: Batch) -> Scored:
        predictor = self.predictor
        assert predictor is not None
        scores = predictor.score(batch, self._drift)
        flagged = int((scores > predictor.threshold).sum())
        scored = Scored(batch.rows, flagged, np.arange(batch.rows), scores, batch.ids)
        if self.top is not None:
            scored = scored.best(self.top)
        if self.explain:
            rows = predictor.encoding.encode(batch)[scored.row]
            scored.reasons = largest_terms(predictor, rows, np.isnan(scored.scores), self.explain)
        return scored

    def blank(self) -> "Scoring":
        return replace(self)

    def merge(self, other: "Scoring") -> None:
        self.tally.merge(other.tally)
        self._drift.merge(other._drift)

    def finish(self) -> None:
        self.predictor = None

    def findings(self) -> list[Finding]:
        return self._given + self.tally.findings(self.schema) + self._drift.findings()
