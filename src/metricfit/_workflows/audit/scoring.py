"""The passes of `audit`: every row of the table in order, with a score that its label had no part in."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from metricfit._execution.executor import Piece, Workers, pieces_of, report_reading
from metricfit._execution.spill import Spool
from metricfit._families.training_set import TrainingSet
from metricfit._features.encoding import Encoding
from metricfit._features.scaling import Scaling
from metricfit._io.batch import Batch
from metricfit._io.schema import Schema
from metricfit._io.table import Table
from metricfit._io.tally import Tally
from metricfit._selection.cross_fit import CrossFit, cross_fit
from metricfit._selection.splits import require_both_classes
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.passes import Needs, empty_summary, first_pass
from metricfit._summaries.table import TableSummary
from metricfit._types import Array
from metricfit._workflows.options import DataOptions
from metricfit.metrics._intervals import AUC

# The fold models gain little from more rows than these.
_TRAINING_ROWS = 500_000

Placed = tuple[int, Batch]  # A batch, after the position of its first row.


@dataclass(frozen=True)
class Scored:
    """Batches that hold scores and no features. `tally` is complete once they have all been read."""

    schema: Schema
    tally: Tally
    batches: Iterator[Placed]


def _bare(batch: Batch, scores: Array | None) -> Batch:
    nothing = np.empty((batch.rows, 0))
    return replace(
        batch, numbers=nothing, dates=nothing, categories=[], sparse=None, hashed=None, scores=scores
    )


def _with_given_scores(schema: Schema, piece: Piece, tally: Tally) -> Iterator[Placed]:
    for start, batch in piece.batches(schema, tally, labelled=True):
        yield start, _bare(batch, batch.scores)


def _out_of_fold(
    models: CrossFit, encoding: Encoding, seed: int, placed: Iterable[Placed]
) -> Iterator[Placed]:
    encoding = encoding.copy()
    for start, batch in placed:
        assert batch.y is not None
        scores = np.full(batch.rows, np.nan)
        # A row of zero weight teaches nothing, but it can still be suspected.
        scores[batch.y >= 0] = models.score(
            LabelledRows.of(replace(batch, weight=None), encoding, start, seed)
        )
        yield start, _bare(batch, scores)


def _read_again(
    models: CrossFit, encoding: Encoding, seed: int, piece: Piece, tally: Tally
) -> Iterator[Placed]:
    placed = piece.batches(encoding.schema, tally, labelled=True, training=True)
    return _out_of_fold(models, encoding, seed, placed)


def _listed(read: Callable[[Piece, Tally], Iterator[Placed]], piece: Piece) -> tuple[list[Placed], Tally]:
    tally = Tally()
    return list(read(piece, tally)), tally


def _every_piece(
    read: Callable[[Piece, Tally], Iterator[Placed]], table: Table, workers: Workers, tally: Tally
) -> Iterator[Placed]:
    if workers.remote:
        for placed, counted in workers.each(partial(_listed, read), pieces_of(table.parts)):
            tally.merge(counted)
            yield from placed
        return
    for piece in pieces_of(table.parts):
        for item in read(piece, tally):
            report_reading(table, tally, "Scoring")
            yield item


def _read_and_copy(summary: TableSummary, table: Table, seed: int, copy: Spool[Placed]) -> None:
    """The first pass over data that cannot be read twice."""
    for piece in pieces_of(table.parts):
        for start, batch in piece.batches(
            summary.encoding.schema, summary.tally, labelled=True, training=True
        ):
            copy.append((start, batch))
            summary.update(LabelledRows.of(batch, summary.encoding, start, seed))
            report_reading(table, summary.tally)
    summary.settle()


def scored_rows(
    table: Table, workers: Workers, options: DataOptions, files: ExitStack, notes: list[str]
) -> Scored:
    """Read the user's scores in one pass; or train on a sample from one pass, and score in a second."""
    if options.roles.scores is not None:
        schema, tally = table.infer(options.roles, notes, features=False), Tally()
        return Scored(schema, tally, _every_piece(partial(_with_given_scores, schema), table, workers, tally))

    summary = empty_summary(table, options, Needs(moments=False, most_rows=_TRAINING_ROWS), notes)
    encoding, seed = summary.encoding, options.seed
    copy: Spool[Placed] = Spool(options.memory // 8, files)
    if table.rereadable:
        first_pass(summary, table, workers, seed)
    else:
        _read_and_copy(summary, table, seed, copy)
    require_both_classes(summary.sample.seen, summary.tally.label_pair(encoding.schema))
    data = summary.sample.rows()
    scaling = Scaling.learn(data.rows.numbers)
    models = cross_fit(TrainingSet(data, scaling, scaling, AUC, options.memory, seed), notes)
    if table.rereadable:
        batches = _every_piece(partial(_read_again, models, encoding, seed), table, workers, Tally())
    else:
        batches = _out_of_fold(models, encoding, seed, copy.drain())
    return Scored(encoding.schema, summary.tally, batches)
