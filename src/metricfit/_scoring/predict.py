"""A list of predictions: one row of output for each row of input, in order, or the highest few."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import DataOptions, Dataset, on_absent, on_options, scan_each
from metricfit._execution.scan import Accumulator
from metricfit._execution.spill import Spool
from metricfit._features.rows import Rows
from metricfit._findings import Finding, reported
from metricfit._io import arrow
from metricfit._io.part import no_rows
from metricfit._io.schema import Batch, Schema, column_names
from metricfit._io.source import ReadStats
from metricfit._io.words import free_name
from metricfit._model.file import ModelFile
from metricfit._model.predictor import Predictor
from metricfit._results import PredictResult
from metricfit._scoring.health import FEWEST_ROWS, HealthStatus, on_alert_rate, on_columns
from metricfit._scoring.reasons import largest_terms
from metricfit._scoring.scoring_pass import DriftCollector
from metricfit._types import Array
from metricfit.metrics._formulas import SLACK
from metricfit.metrics._measure import check_top, parse_number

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
class Scoring(Accumulator):
    """One run of a model over rows, and what it noticed about them."""

    labelled = False

    model: ModelFile | None  # None once it has been sent back from a worker.
    schema: Schema
    memory: int
    listing: Listing

    def __post_init__(self) -> None:
        assert self.model is not None
        self.tally, self._watch = (
            ReadStats(),
            DriftCollector(self.model.predictor, _WATCHED_ROWS, self.memory),
        )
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
        watch, verdict = self._watch, HealthStatus()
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


class Predictions:
    def __init__(
        self, model: ModelFile, options: DataOptions, *, top: Any, explain: int, adverse: bool, keep: Any
    ) -> None:
        if not isinstance(explain, int | np.integer) or explain < 0:
            raise InputError(
                f"The number of reasons must be a whole number of 0 or more, not {quote(explain)}."
            )
        if adverse and not explain:
            raise InputError("--adverse chooses among the reasons, so it needs --explain.")
        if top is not None:
            if (number := parse_number(str(top))) is None or (str(top).endswith("%") and number > 1):
                raise InputError(
                    f"--top must be a count such as 500, or a share such as 2%, not {quote(top)}."
                )
            top = check_top(number, "--top")
        self._listing = Listing(top, int(explain), adverse, tuple(dict.fromkeys(column_names(keep))))
        self._predictor, self._run, self._rows = model.predictor, Scoring.of(model, options, self._listing), 0

    def blocks(self, dataset: Dataset) -> Iterator[dict[str, Any]]:
        """The output columns, for a run of rows at a time."""
        runs, top = self._run.over(dataset), self._listing.top
        for scored in runs if top is None else self._highest(runs, top):
            yield self._columns(scored)
            self._rows += scored.read

    def result(self) -> PredictResult:
        return {"rows": self._rows, "flagged": self._run.flagged, **reported(self._run.findings())}

    def _highest(self, runs: Iterator[Scored], top: float) -> Iterator[Scored]:
        """A share is known only at the end, so until then the rows wait, on disk if need be."""
        with ExitStack() as files:
            count = top
            if not isinstance(count, int):
                waiting, rows = Spool[Scored](self._run.memory // 4, files), 0
                for run in runs:
                    waiting.append(run)
                    rows += int(np.count_nonzero(~np.isnan(run.scores)))
                runs, count = iter(waiting), math.ceil(top * rows * (1 - SLACK))
            best = reduce(lambda best, run: best.then(run).best(count), runs, next(runs).best(count))
        yield best.explained(self._predictor, self._listing)

    def _columns(self, scored: Scored) -> dict[str, Any]:
        predictor, unread, id_name = self._predictor, np.isnan(scored.scores), self._run.schema.roles.id
        flagged = np.where(unread, -1, scored.scores > predictor.threshold)
        results = {
            "score": arrow.from_numpy(scored.scores, unread),
            "probability": arrow.from_numpy(predictor.calibration(np.nan_to_num(scored.risk)), unread),
            "prediction": arrow.take(arrow.from_objects(predictor.labels), flagged),
            **scored.reasons,
        }
        columns: dict[str, Any] = {"row": arrow.from_numpy(self._rows + 1 + scored.row)}
        if scored.ids is not None:
            columns[free_name(str(id_name), {*columns, *results}, "_id")] = scored.ids
        for name in self._listing.keep:
            if name != id_name:
                columns[free_name(name, {*columns, *results}, "_kept")] = scored.cells[name]
        return columns | results
