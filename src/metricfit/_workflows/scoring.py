"""A model's pass over rows that need no label."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset, Summary, scan_each
from metricfit._features.rows import Rows
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.inference.prefix import no_rows
from metricfit._io.schema import Schema
from metricfit._io.tally import Tally
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._model.reasons import largest_terms
from metricfit._summaries.watch import Watch
from metricfit._types import Array
from metricfit._workflows.options import on_absent, on_options
from metricfit._workflows.verdict import FEWEST_ROWS, Verdict, on_alert_rate, on_columns

_WATCHED_ROWS = 2_000


@dataclass(frozen=True)
class Listing:
    """Which rows a list of predictions has, and which further columns."""

    top: int | float | None = None  # A count, or a share of the rows that have a score.
    explain: int = 0
    adverse: bool = False
    keep: tuple[str, ...] = ()


@dataclass
class Scored:
    """Some of a run of rows, with their scores and any further columns in Arrow form."""

    read: int  # The rows of the whole run.
    row: Array  # Each kept row's place in the run, from 0.
    scores: Array
    risk: Array
    ids: Any
    cells: dict[str, Any]  # The kept columns, and until the rows are explained, the features.
    encoded: Rows | None  # Until they are explained.
    reasons: dict[str, Any] = field(default_factory=dict)

    def best(self, count: int) -> "Scored":
        """The highest rows, best first. Ties keep their order."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        order = order[~np.isnan(self.scores[order])]
        ids = None if self.ids is None else arrow.take(self.ids, order)
        cells = {name: arrow.take(column, order) for name, column in self.cells.items()}
        encoded = None if self.encoded is None else self.encoded[order]
        return Scored(self.read, self.row[order], self.scores[order], self.risk[order], ids, cells, encoded)

    def then(self, later: "Scored") -> "Scored":
        def cells(run: Scored, name: str) -> Any:
            return run.cells.get(name, pa.nulls(len(run.row)))

        return Scored(
            self.read + later.read,
            np.r_[self.row, self.read + later.row],
            np.r_[self.scores, later.scores],
            np.r_[self.risk, later.risk],
            None if self.ids is None else arrow.concat([self.ids, later.ids]),
            {
                name: arrow.concat([cells(self, name), cells(later, name)])
                for name in self.cells | later.cells
            },
            None
            if self.encoded is None or later.encoded is None
            else Rows.join([self.encoded, later.encoded]),
        )

    def explained(self, predictor: Predictor, listing: Listing) -> "Scored":
        if self.encoded is None:
            return self
        unread = np.isnan(self.scores)
        reasons = largest_terms(
            predictor, self.encoded, self.cells, unread, listing.explain, adverse=listing.adverse
        )
        return replace(
            self, cells={name: self.cells[name] for name in listing.keep}, encoded=None, reasons=reasons
        )


@dataclass
class Scoring(Summary):
    """One run of a model over rows, and what it noticed about them."""

    labelled = False

    model: ModelFile | None  # None once it has been sent back from a worker.
    schema: Schema
    memory: int
    listing: Listing

    def __post_init__(self) -> None:
        assert self.model is not None
        self.tally, self._watch = Tally(), Watch(self.model.predictor, _WATCHED_ROWS, self.memory)
        self._given: list[Finding] = []

    @classmethod
    def of(cls, model: ModelFile, options: DataOptions, listing: Listing | None = None) -> "Scoring":
        """Without a listing, it gives only the scores."""
        schema = model.predictor.schema_with(options.roles, ids=listing is not None)
        if listing:
            schema = replace(schema, kept=listing.keep, quoted=listing.explain > 0)
        return cls(model, schema, options.memory, listing or Listing())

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
        top, encoded = self.listing.top, found.rows if self.listing.explain else None
        scored = Scored(
            batch.rows, np.arange(batch.rows), found.scores, found.risk, batch.ids, batch.kept, encoded
        )
        if top is None:
            return scored.explained(predictor, self.listing)
        return scored.best(top) if isinstance(top, int) else scored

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
