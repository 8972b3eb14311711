"""Scoring a table: as an array, or as rows written in the input's order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._features.drift import Watch
from metricfit._files import PathLike, check_output
from metricfit._readers import arrow
from metricfit._readers.batch import Batch
from metricfit._readers.schema import Schema
from metricfit._readers.table import Table
from metricfit._readers.tally import Tally
from metricfit._readers.writer import open_writer
from metricfit._training.fitted import Fitted
from metricfit._training.options import DataOptions
from metricfit._training.reasons import largest_terms
from metricfit._training.spread import Piece, Workers, pieces_of, report_reading, working_on
from metricfit._types import Array

if TYPE_CHECKING:
    from metricfit._training.model import Model


@dataclass
class _Scored:
    """Rows with their scores, and any further output columns in Arrow form."""

    scores: Array
    ids: Any = None
    reasons: dict[str, Any] = field(default_factory=dict)
    row: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def best(self, count: int) -> "_Scored":
        """The highest rows, best first. Ties keep their order."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        order = order[~np.isnan(self.scores[order])]
        ids = None if self.ids is None else arrow.take(self.ids, order)
        reasons = {name: arrow.take(column, order) for name, column in self.reasons.items()}
        return _Scored(self.scores[order], ids, reasons, self.row[order])

    def then(self, later: "_Scored") -> "_Scored":
        ids = None if self.ids is None or later.ids is None else arrow.concat([self.ids, later.ids])
        reasons = {name: arrow.concat([column, later.reasons[name]]) for name, column in self.reasons.items()}
        return _Scored(np.r_[self.scores, later.scores], ids, reasons, np.r_[self.row, later.row])


@dataclass
class _Scoring:
    """One run of a model over rows, and what it noticed about them."""

    fitted: Fitted
    schema: Schema
    explain: int = 0
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.watch: Watch = self.fitted.watch(drift=False)

    def over(self, table: Table, workers: Workers) -> Iterator[_Scored]:
        if workers.remote:
            for scored, tally, watch in workers.each(
                partial(_score_piece, self.fitted, self.schema, self.explain), pieces_of(table.parts)
            ):
                self.tally.merge(tally)
                self.watch.merge(watch)
                yield from scored
            return
        for batch in table.batches(self.schema, self.tally, labelled=False):
            report_reading(table, self.tally, "Scoring")
            yield self.of(batch)

    def of(self, batch: Batch) -> _Scored:
        reasons = largest_terms(self.fitted, batch, self.explain) if self.explain else {}
        return _Scored(self.fitted.score(batch, self.watch), batch.ids, reasons)

    def notes(self) -> list[str]:
        return self.tally.notes(self.schema) + self.watch.notes()


def _score_piece(
    fitted: Fitted, schema: Schema, explain: int, piece: Piece
) -> tuple[list[_Scored], Tally, Watch]:
    run = _Scoring(fitted, schema, explain)
    return (
        [run.of(batch) for _, batch in piece.batches(schema, run.tally, labelled=False)],
        run.tally,
        run.watch,
    )


def scores_of(fitted: Fitted, data: Any, options: DataOptions) -> tuple[Array, list[str]]:
    """Every row's score, and notes on the rows."""
    run = _Scoring(fitted, fitted.schema_with(options.roles, ids=False))
    with working_on(data, options) as (table, workers):
        return np.concatenate(
            [np.empty(0), *(scored.scores for scored in run.over(table, workers))]
        ), run.notes()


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
    run = _Scoring(fitted, fitted.schema_with(settings.roles), explain)
    rows, flagged, best = 0, 0, None
    with working_on(data, settings) as (table, workers):
        if output is not None:
            check_output(output, table.paths)
        with open_writer(output, raw=raw) as writer:
            for scored in run.over(table, workers):
                scored.row = np.arange(rows + 1, rows + 1 + len(scored.scores))
                rows += len(scored.scores)
                flagged += int((scored.scores > fitted.threshold).sum())
                if top is None:
                    writer.write(_columns(fitted, run.schema, scored))
                else:
                    best = (best.then(scored.best(top)) if best else scored).best(top)
            if best:
                writer.write(_columns(fitted, run.schema, best))
    return {"rows": rows, "flagged": flagged, "notes": [*run.notes(), *writer.notes]}


def _columns(fitted: Fitted, schema: Schema, scored: _Scored) -> dict[str, Any]:
    unread = np.isnan(scored.scores)
    results = {
        "score": arrow.from_numpy(scored.scores, unread),
        "probability": arrow.from_numpy(fitted.calibration(np.nan_to_num(scored.scores)), unread),
        "prediction": arrow.take(
            arrow.from_objects(fitted.labels), np.where(unread, -1, scored.scores > fitted.threshold)
        ),
        **scored.reasons,
    }
    columns: dict[str, Any] = {"row": scored.row}
    if scored.ids is not None:
        name = str(schema.roles.id)
        columns[f"{name}_id" if name in (*columns, *results) else name] = scored.ids
    return columns | results
