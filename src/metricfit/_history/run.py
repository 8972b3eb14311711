"""The steps of `history`: read the events, compute their columns, and write them beside the cells."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import ExitStack
from datetime import date
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from typing_extensions import Unpack

from metricfit._errors import InputError, quote
from metricfit._execution.dataset import DataOptions, check_options, open_dataset
from metricfit._files import PathLike, check_outputs, check_standard_output
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._history.cells import NumberColumns
from metricfit._history.compute import AddedCells, Job, StoredEvents
from metricfit._history.events import ReadEvents
from metricfit._history.query import check_readings, warehouse_query
from metricfit._history.table import EventTable
from metricfit._history.times import Length
from metricfit._history.windows import Aggregate
from metricfit._io import arrow
from metricfit._io.options import several
from metricfit._io.schema import Roles, column_names
from metricfit._io.spill import Keyed, Spool
from metricfit._io.writer import HISTORY, CsvWriter, open_writer
from metricfit._options import Column, DataKeywords, Delay, with_keywords
from metricfit._results import HistoryResult
from metricfit._runtime import advance

Write: TypeAlias = Callable[[Mapping[str, arrow.Column]], object]

_CELLS_AT_ONCE = 2**20
_TYPES = {Aggregate.COUNT: np.int64, Aggregate.SUM: np.int64, Aggregate.SINCE_LAST: np.float64}  # Or float32.


@with_keywords(DataKeywords)
def history(
    data: Any,
    *,
    entity: Column | Sequence[Column],
    output: PathLike | None = None,
    window: Length | Sequence[Length] | None = None,
    amount: Column | None = None,
    target: Column | None = None,
    label_delay: Length | None = None,
    since: str | float | date | None = None,
    sql: bool = False,
    raw: bool = False,
    **options: Unpack[DataKeywords],
) -> Any:
    """Add to each event what was known of its entities just before it.

    Parameters
    ----------
    data
        In any form that `fit` takes, and in any order. With `output`, it may be longer than memory.
    entity : str or list of str
        Columns that say whose event it is, such as a card and a shop. Each gets its own history.
    output : path, optional
        A CSV or Parquet file to write.
    window : length or list of lengths, optional
        How far to look back, such as "7d" or "3mo"; a plain number where the times are numbers. By default
        the windows follow the table's time span. Give them to get the same columns from another table.
    amount : str, optional
        A column of numbers, to compare with the entity's usual one.
    target : str, optional
        The column of labels, for the number and share of positives among earlier events. Needs `label_delay`.
    label_delay : length, optional
        How long after an event its label is known. Only the labels of older events are used.
    since : date or number, optional
        Give only the events from this time on. Needs `window`. A window that reaches before the first
        event gives a blank.
    sql : bool, default False
        Return a query that computes the same columns from a table called `events`.
    raw : bool, default False
        Write text that a spreadsheet could take for a formula as it is.
    **options
        As on the command line. `time`, the column of times, is required.

    Returns
    -------
    pyarrow.Table, dict or str
        The rows in their order, with the added columns. With `output`, what `history --json` prints.
        With `sql`, the query.

    Examples
    --------
    >>> events = {"day": [1, 2, 2, 9], "card": ["a", "a", "b", "a"]}
    >>> table = history(events, time="day", entity="card", window=7)
    >>> table["card_count_7"].to_pylist(), table["card_time_since_last"].to_pylist()
    ([0, 1, 0, 1], [None, 1.0, None, 7.0])
    """
    blocks: list[Mapping[str, arrow.Column]] = []
    result = run_history(
        data,
        output,
        None if sql else blocks.append,
        entity=entity,
        window=window,
        amount=amount,
        target=target,
        label_delay=label_delay,
        since=since,
        sql=sql,
        raw=raw,
        **options,
    )
    raise_warnings(result)
    if sql or output is not None:
        return result["sql"] if sql else result
    return pa.table({name: _joined([block[name] for block in blocks]) for name in blocks[0]})


def _joined(pieces: list[arrow.Column]) -> Any:
    if len({piece.type for piece in pieces}) == 1:
        return pa.chunked_array(pieces)
    return arrow.verbatim(arrow.concat(pieces))


def run_history(
    data: Any,
    output: PathLike | None,
    write: Write | None = None,
    *,
    entity: Column | Sequence[Column] | None = None,
    window: Length | Sequence[Length] | None = None,
    amount: Column | None = None,
    label_delay: Length | None = None,
    since: object = None,
    sql: bool = False,
    raw: bool = False,
    **options: Any,
) -> HistoryResult:
    """Run `history`. The rows go to `output`, or else to `write`. With neither, they are not computed."""
    settings = DataOptions.of(**options)
    entities, amounts, windows = column_names(entity), column_names(amount), several(window)
    _check(settings.roles, entities, amounts, windows, label_delay, since)
    delay = None if label_delay is None else Delay.of(label_delay)
    with open_dataset(data, settings) as dataset, ExitStack() as files:
        if output == "-" or sql:
            check_standard_output(dataset.table.files)
        check_outputs({HISTORY: None if output == "-" else output}, dataset.table.files)
        table = EventTable(dataset, entities, amounts, windows, delay, since)
        events = (check_readings(table, batch) if sql else batch for batch in table.read())
        writer, rows = None, 0
        if output is not None:
            writer = files.enter_context(open_writer(output, HISTORY, raw=raw, decimal=table.decimal or "."))
            write = writer.write
        if write:
            rows = _write_rows(table, events, write, writer)
        else:
            deque(events, maxlen=0)
        findings = table.findings() + check_options(dataset, table.schema, "history")
    if write and not rows:
        cause = "could be read" if since is None else f"is as late as --since {quote(since)}"
        findings.append(Finding.warning("no-events", f"No event {cause}, so the result has no rows."))
    result: HistoryResult = {
        "rows": rows,
        "windows": list(map(table.scale.spelled, table.windows)),
        "columns": [column.name for column in table.added],
        **reported(findings + (writer.findings if writer else [])),
    }
    if sql:
        result["sql"] = warehouse_query(table)
    return result


def _check(
    roles: Roles, entities: Sized, amounts: Sized, windows: Sized, label_delay: object, since: object
) -> None:
    """Refuse options that are missing, or that need another."""
    if roles.time is None:
        raise InputError("history needs --time, to name the column that says when each event happened.")
    if not entities:
        raise InputError("history needs --entity, to name a column such as a card, a customer or a shop.")
    if len(amounts) > 1:
        raise InputError("--amount takes one column.")
    if roles.target is not None and label_delay is None:
        raise InputError(
            "--target needs --label-delay. A label is known only some time after its event, so without a "
            "delay the columns would hold labels that nobody had yet, and a model would look better than it "
            "will be. Give the time that a label takes, such as --label-delay 7d, or 0 if there is none."
        )
    for flag, value in (("--label-delay", label_delay), ("--positive", roles.positive)):
        if value is not None and roles.target is None:
            raise InputError(f"{flag} needs --target, to name the column of labels.")
    if since is not None and not windows:
        raise InputError(
            "--since needs --window. Otherwise the windows follow this table's time span, and the columns "
            "could differ from those that the model was trained on. Give the windows that its run printed."
        )


def _write_rows(table: EventTable, batches: Iterable[ReadEvents], write: Write, writer: object) -> int:
    """Write the rows with their added columns, and return their number.

    The data is read once, and may be a pipe. So the cells wait meanwhile: on disk, if a `writer` gets them.
    """
    memory, since, written = table.dataset.options.memory, table.since, 0
    typed = not isinstance(writer, CsvWriter)
    numbers = NumberColumns(table.untyped if typed else [], table.schema.plan, table.decimal)
    with ExitStack() as files:
        waiting = Spool[Keyed](memory // 16, files) if writer else list[Keyed]()
        stored = StoredEvents(memory, files)
        for batch in batches:
            numbers.update(batch.cells)
            events = batch.events
            block = Keyed(events.row, {name: batch.cells[name] for name in table.copied})
            if since is not None:
                block = block.take(np.flatnonzero(events.times >= since))
                events.row = np.where(events.times >= since, events.row, -1)
            stored.append(events)
            if len(block) or not len(waiting):  # Without any, the header is still written.
                waiting.append(block)
        job = Job(table.added, table.scale, stored, first=None if since is None else table.span.first)
        added, size = AddedCells([job], memory, files), _CELLS_AT_ONCE // len(table.added) + 1
        for done, block in enumerate(waiting):
            advance("Writing", done, len(waiting))
            for start in range(0, max(len(block), 1), size):
                part = block.slice(start, start + size)
                columns = numbers.converted(part.columns)
                for column, cells in zip(table.added, added.of(part.key).T):
                    kind = _TYPES.get(column.aggregate, np.float32)
                    columns[column.name] = arrow.from_numpy(
                        np.nan_to_num(cells).astype(kind), np.isnan(cells)
                    )
                write(columns)
            written += len(block)
    return written
