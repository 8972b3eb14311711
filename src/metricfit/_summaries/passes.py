"""The passes of `fit` over the data: the first fills a summary, and a second may redo the moments."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from metricfit._errors import InputError
from metricfit._execution.executor import Piece, Workers, pieces_of, report_reading
from metricfit._execution.progress import advance
from metricfit._features.basis import Basis
from metricfit._features.encoding import Encoding, prefix_length
from metricfit._io.table import Table
from metricfit._io.tally import Tally
from metricfit._selection.splits import split_by_time
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.moments import FoldMoments
from metricfit._summaries.table import TableSummary
from metricfit._workflows.options import DataOptions


@dataclass(frozen=True)
class Needs:
    """What the candidates need from the pass."""

    moments: bool
    most_rows: int | None  # A cap on the sample, where moments of every row can be kept.


def empty_summary(table: Table, options: DataOptions, needs: Needs, notes: list[str]) -> TableSummary:
    """Fix the schema and the encoding from the first rows."""
    schema = table.infer(options.roles, notes)
    head = [batch for batch in table.head(schema, prefix_length(schema)) if batch.rows]
    if not head:
        raise InputError(f"{table.parts[0].name}: there are no rows to train on.")
    return TableSummary.start(*Encoding.learn(schema, head), options.memory, needs.most_rows, needs.moments)


def read_into(
    summary: TableSummary, piece: Piece, seed: int, skip: int = 0
) -> Iterator[tuple[int, LabelledRows]]:
    """Add a piece to a summary. After each batch, yield how many of its rows are done, and the new ones."""
    schema = summary.encoding.schema
    for start, batch in piece.batches(schema, summary.tally, labelled=True, training=True, skip_rows=skip):
        new = LabelledRows.of(batch, summary.encoding, start, seed)
        summary.update(new)
        yield start - piece.start + batch.rows, new


def _summarise(blank: TableSummary, seed: int, piece: Piece) -> TableSummary:
    summary = deepcopy(blank)
    for _ in read_into(summary, piece, seed):
        pass
    summary.settle()
    return summary


def read_on_workers(summary: TableSummary, pieces: list[Piece], workers: Workers, seed: int) -> None:
    summary.merge(workers.merged(partial(_summarise, summary.blank(), seed), pieces))


def first_pass(
    summary: TableSummary,
    table: Table,
    workers: Workers,
    seed: int,
    follow: Callable[[LabelledRows], None] | None = None,
) -> None:
    """Read every row into the summary. `follow` sees each batch, unless the work is on a cluster."""
    if workers.remote:
        read_on_workers(summary, pieces_of(table.parts), workers, seed)
        return
    for piece in pieces_of(table.parts):
        for _, new in read_into(summary, piece, seed):
            report_reading(table, summary.tally)
            if follow:
                follow(new)
    summary.settle()


def _moments_of(encoding: Encoding, basis: Basis, cut: float | None, seed: int, piece: Piece) -> FoldMoments:
    moments, encoding = FoldMoments(basis), encoding.copy()
    for start, batch in piece.batches(encoding.schema, Tally(), labelled=True, training=True):
        new = LabelledRows.of(batch, encoding, start, seed)
        moments.update(new if cut is None else split_by_time(new, cut))
    return moments


def second_pass(
    encoding: Encoding, basis: Basis, cut: float | None, table: Table, workers: Workers, seed: int
) -> FoldMoments:
    """The moments of every row, on a basis and with a time cut that were learned from the sample."""
    advance("Reading again")
    return workers.merged(partial(_moments_of, encoding, basis, cut, seed), pieces_of(table.parts))
