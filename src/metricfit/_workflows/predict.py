"""Scoring a table: as an array, or as rows written in the input's order."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError, quote
from metricfit._execution.executor import Piece, Workers, pieces_of, report_reading, working_on
from metricfit._features.drift import DriftCounts
from metricfit._files import PathLike, check_output
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.formats.writer import open_writer
from metricfit._io.schema import Schema
from metricfit._io.table import Table
from metricfit._io.tally import Tally
from metricfit._model.predictor import Predictor
from metricfit._model.reasons import largest_terms
from metricfit._types import Array
from metricfit._workflows.options import DataOptions

if TYPE_CHECKING:
    from metricfit._workflows.model import Model


@dataclass
class _Scored:
    """Some of a run of rows, with their scores and any further output columns in Arrow form."""

    read: int  # The rows of the whole run,
    flagged: int  # and how many of them are above the threshold.
    row: Array  # Each kept row's place in the run, from 0.
    scores: Array
    ids: Any
    reasons: dict[str, Any] = field(default_factory=dict)

    def best(self, count: int) -> "_Scored":
        """The highest rows, best first. Ties keep their order."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        order = order[~np.isnan(self.scores[order])]
        ids = None if self.ids is None else arrow.take(self.ids, order)
        reasons = {name: arrow.take(column, order) for name, column in self.reasons.items()}
        return _Scored(self.read, self.flagged, self.row[order], self.scores[order], ids, reasons)

    def then(self, later: "_Scored") -> "_Scored":
        return _Scored(
            self.read + later.read,
            self.flagged + later.flagged,
            np.r_[self.row, self.read + later.row],
            np.r_[self.scores, later.scores],
            None if self.ids is None else arrow.concat([self.ids, later.ids]),
            {name: arrow.concat([column, later.reasons[name]]) for name, column in self.reasons.items()},
        )


@dataclass
class _Scoring:
    """One run of a model over rows, and what it noticed about them."""

    fitted: Predictor
    schema: Schema
    explain: int = 0
    top: int | None = None

    def __post_init__(self) -> None:
        self.tally, self.watch = Tally(), self.fitted.watch(drift=False)

    def over(self, table: Table, workers: Workers) -> Iterator[_Scored]:
        """Runs that all have IDs, or none: the first decides, as the output can have only one header."""
        first = None
        for scored in self._runs(table, workers):
            first = first or scored
            if first.ids is None:
                scored.ids = None
            elif scored.ids is None:
                scored.ids = pa.nulls(len(scored.row), first.ids.type)
            yield scored

    def _runs(self, table: Table, workers: Workers) -> Iterator[_Scored]:
        if workers.remote:
            for scored, tally, watch in workers.each(partial(_score_piece, self), pieces_of(table.parts)):
                self.tally.merge(tally)
                self.watch.merge(watch)
                yield from scored
            return
        for batch in table.batches(self.schema, self.tally, labelled=False):
            report_reading(table, self.tally, "Scoring")
            yield self.of(batch)

    def of(self, batch: Batch) -> _Scored:
        scores = self.fitted.score(batch, self.watch)
        flagged = int((scores > self.fitted.threshold).sum())
        scored = _Scored(batch.rows, flagged, np.arange(batch.rows), scores, batch.ids)
        if self.top is not None:
            scored = scored.best(self.top)
        if self.explain:
            rows = self.fitted.encoding.encode(batch)[scored.row]
            scored.reasons = largest_terms(self.fitted, rows, np.isnan(scored.scores), self.explain)
        return scored

    def notes(self) -> list[str]:
        return self.tally.notes(self.schema) + self.watch.notes()


def _score_piece(like: _Scoring, piece: Piece) -> tuple[list[_Scored], Tally, DriftCounts]:
    run = replace(like)
    scored = [run.of(batch) for _, batch in piece.batches(run.schema, run.tally, labelled=False)]
    return scored, run.tally, run.watch


def scores_of(fitted: Predictor, data: Any, options: DataOptions) -> tuple[Array, list[str]]:
    """Every row's score, and notes on the rows."""
    run = _Scoring(fitted, fitted.schema_with(options.roles, ids=False))
    with working_on(data, options) as (table, workers):
        scores = [scored.scores for scored in run.over(table, workers)]
    return np.concatenate(scores or [np.empty(0)]), run.notes()


def write_predictions(
    model: "Model",
    data: Any,
    output: PathLike | None,
    *,
    top: int | None = None,
    explain: int = 0,
    raw: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write one row per input row, or the `top` highest. Return the counts and the notes."""
    for flag, count, least in (("--top", top, 1), ("--explain", explain, 0)):
        if count is not None and count < least:
            raise InputError(f"{flag} must be a whole number of {least} or more, not {quote(count)}.")
    fitted, settings = model._fitted, DataOptions.of(**options)
    run = _Scoring(fitted, fitted.schema_with(settings.roles), explain, top)
    rows, flagged, best = 0, 0, None
    with working_on(data, settings) as (table, workers):
        if output is not None:
            check_output(output, table.paths)
        with open_writer(output, raw=raw) as writer:
            for scored in run.over(table, workers):
                if top is None:
                    writer.write(_columns(run, scored, rows))
                else:
                    best = best.then(scored).best(top) if best else scored
                rows, flagged = rows + scored.read, flagged + scored.flagged
            if best:
                writer.write(_columns(run, best, 0))
    return {"rows": rows, "flagged": flagged, "notes": [*run.notes(), *writer.notes]}


def _columns(run: _Scoring, scored: _Scored, before: int) -> dict[str, Any]:
    fitted, unread = run.fitted, np.isnan(scored.scores)
    results = {
        "score": arrow.from_numpy(scored.scores, unread),
        "probability": arrow.from_numpy(fitted.calibration(np.nan_to_num(scored.scores)), unread),
        "prediction": arrow.take(
            arrow.from_objects(fitted.labels), np.where(unread, -1, scored.scores > fitted.threshold)
        ),
        **scored.reasons,
    }
    columns: dict[str, Any] = {"row": before + 1 + scored.row}
    if scored.ids is not None:
        name = str(run.schema.roles.id)
        columns[f"{name}_id" if name in (*columns, *results) else name] = scored.ids
    return columns | results
