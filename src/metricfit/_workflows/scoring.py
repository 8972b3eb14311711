"""A model's pass over rows that need no label."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset, Summary, scan_each
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.inference.prefix import no_rows
from metricfit._io.schema import Schema
from metricfit._io.tally import Tally
from metricfit._model.file import ModelFile
from metricfit._model.reasons import largest_terms
from metricfit._summaries.watch import Watch
from metricfit._types import Array
from metricfit._workflows.options import on_absent, on_options
from metricfit._workflows.verdict import FEWEST_ROWS, Verdict, on_alert_rate, on_columns

_WATCHED_ROWS = 2_000


@dataclass
class Scored:
    """Some of a run of rows, with their scores and any further output columns in Arrow form."""

    read: int  # The rows of the whole run.
    row: Array  # Each kept row's place in the run, from 0.
    scores: Array
    risk: Array
    ids: Any
    reasons: dict[str, Any] = field(default_factory=dict)

    def best(self, count: int) -> "Scored":
        """The highest rows, best first. Ties keep their order."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        order = order[~np.isnan(self.scores[order])]
        ids = None if self.ids is None else arrow.take(self.ids, order)
        reasons = {name: arrow.take(column, order) for name, column in self.reasons.items()}
        return Scored(self.read, self.row[order], self.scores[order], self.risk[order], ids, reasons)

    def then(self, later: "Scored") -> "Scored":
        return Scored(
            self.read + later.read,
            np.r_[self.row, self.read + later.row],
            np.r_[self.scores, later.scores],
            np.r_[self.risk, later.risk],
            None if self.ids is None else arrow.concat([self.ids, later.ids]),
            {name: arrow.concat([column, later.reasons[name]]) for name, column in self.reasons.items()},
        )


@dataclass
class Scoring(Summary):
    """One run of a model over rows, and what it noticed about them."""

    labelled = False

    model: ModelFile | None  # None once it has been sent back from a worker.
    schema: Schema
    memory: int
    explain: int = 0
    top: int | None = None

    def __post_init__(self) -> None:
        assert self.model is not None
        self.tally, self._watch = Tally(), Watch(self.model.predictor, _WATCHED_ROWS, self.memory)
        self._given: list[Finding] = []

    @classmethod
    def of(
        cls, model: ModelFile, options: DataOptions, *, ids: bool, explain: int = 0, top: int | None = None
    ) -> "Scoring":
        return cls(model, model.predictor.schema_with(options.roles, ids=ids), options.memory, explain, top)

    def over(self, dataset: Dataset) -> Iterator[Scored]:
        """Runs that all have IDs, or none: the first decides, as the output can have only one header."""
        assert self.model is not None
        first, trained, asked = None, self.model.predictor.encoding.schema, dataset.options.roles.id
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
            self._given.append(on_absent("id", asked))

    def update(self, batch: Batch) -> Scored:
        assert self.model is not None
        predictor = self.model.predictor
        self._watch.update(predictor, batch, found := predictor.score(batch))
        scored = Scored(batch.rows, np.arange(batch.rows), found.scores, found.risk, batch.ids)
        if self.top is not None:
            scored = scored.best(self.top)
        if self.explain:
            scored.reasons = largest_terms(
                predictor, found.rows[scored.row], np.isnan(scored.scores), self.explain
            )
        return scored

    def blank(self) -> "Scoring":
        return replace(self)

    def merge(self, other: "Scoring") -> None:
        self.tally.merge(other.tally)
        self._watch.merge(other._watch)

    def finish(self) -> None:
        self.model = None

    def findings(self) -> list[Finding]:
        assert self.model is not None
        watch, verdict = self._watch, Verdict()
        if watch.rows >= FEWEST_ROWS:
            verdict = on_alert_rate(self.model.result, watch.rows, watch.flagged) | on_columns(
                self.model, watch.sample.settled()
            )
        alarms = [finding for finding in verdict.findings if finding.level == "warning"]
        noticed = self._given + self.tally.findings(self.schema) + watch.unseen.findings()
        return alarms + watch.on_amounts(self.model.predictor) + noticed

    @property
    def flagged(self) -> int:
        return self._watch.flagged
