"""Writing rows as CSV or Parquet, so that an earlier file stays whole and no cell runs as a formula."""

import bz2
import codecs
import csv
import gzip
import os
import re
import string
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import WriteOptions, write_csv

from metricfit._errors import InputError
from metricfit._files import OutputKind, PathLike, replace_whole
from metricfit._findings import Finding
from metricfit._io import arrow
from metricfit._io.formats.frames import slicer
from metricfit._io.streams import Origin, peek, suffix
from metricfit._runtime import in_order

_FORMULA = r"^(?:[\t\r]|[\s\x00\x{A0}\x{FEFF}]*[-=+@＝＋－＠])"
_NUMBER = r"^ *[-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)? *$"
# What else the readers take for a number or for missing. None of it can call a function or name a cell.
_VALUE = r"(?i)^ *[-+](?:-?|inf(?:inity)?|nan|1\.#(?:ind|qnan)|[ $€£¥]*\d[\d.,' ]*[%$€£¥]?) *$"
CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"  # What a terminal would act on.
_PLAIN = (string.ascii_letters + string.digits + "_.:/").encode()
_ROWS_AT_ONCE = 2**14
_NOT_WRITTEN = re.compile(r"\.(?:xlsx?|ods|jsonl?|zip|zstd?|db|sqlite3?|duckdb|sql|onnx|mfit|html)\Z")


def _is_earlier_table(header: str, path: Path) -> bool:
    """Whether the columns' names, a line for each, match the pattern. One that a person added does not."""
    try:
        with Origin(str(path), str(path)).open() as (file, _):
            start, file = peek(file, 4)
            names, rows = _parquet_rows(path) if start == b"PAR1" else _text_rows(file, path)
            if not re.fullmatch(header, "\n".join(names), re.DOTALL):
                is_stub = len(names) < 2 and not any(rows)  # At most one cell, as in a placeholder.
                return suffix(path.name) in (".csv", ".tsv") and is_stub
            has_verdicts = names[-1] == "verdict" and any(
                "".join(row[len(names) - 1 :]).strip() for row in rows
            )
    except (ValueError, csv.Error):
        return False
    if has_verdicts:
        raise InputError(f"{path}: this queue holds verdicts, so it was not replaced. Choose another name.")
    return True


def _text_rows(file: Any, path: Path) -> tuple[list[str], Iterator[list[str]]]:
    rows = csv.reader(codecs.iterdecode(file, "utf-8"), delimiter=_separator(path.name))
    return next(rows, []), rows


def _parquet_rows(path: Path) -> tuple[list[str], Iterator[list[str]]]:
    import pyarrow.parquet as pq

    def rows() -> Iterator[list[str]]:
        for row in pq.read_table(path).to_pylist():
            yield ["" if cell is None else str(cell) for cell in row.values()]

    return pq.read_schema(path).names, rows()


def _table_kind(command: str, header: str) -> OutputKind:
    return OutputKind(f"a table as {command} wrote it", partial(_is_earlier_table, header))


PREDICTIONS = _table_kind(
    "predict",
    r"row\n(.*\n)?(score\nprobability\nprediction|prediction(_[^\n]*)?(\nprobability_[^\n]*){2,})"
    r"(\n(score|base|(reason|contribution|value|level|sentence)_\d+)(_of_[^\n]*)?)*",
)
SUSPECTS = _table_kind("audit", r"row\n(.*\n)?label\n(suggested\n)?p_wrong(\nchance\nverdict)?")
HISTORY = _table_kind(
    "history", r".*_(?:(?:seconds|time)_since_last|(?:amount_ratio|positive_share)_[\d.]+[a-z]*)(?:_\d+)?"
)


def _separator(name: str) -> str:
    return "\t" if suffix(name) in (".tsv", ".tab") else ","


def _scalar(text: str) -> Any:
    return arrow.strings([text])[0]


def _joined(*parts: Any, sep: str = "") -> arrow.Column:
    columns = (_scalar(part) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*columns, _scalar(sep), null_handling="replace")


def _column(values: Any) -> arrow.Column:
    """A column in which NaN is null, so that it is written as an empty cell."""
    column = arrow.verbatim(slicer(values)(slice(None)))
    if pa.types.is_floating(column.type):
        return arrow.from_numpy(arrow.to_numpy(column), np.isnan(arrow.floats(column)))
    return column


def _is_plain(text: arrow.Column) -> bool:
    """Whether no cell can need quotes or an escape. It spares IDs, times and numbers the patterns."""
    data, starts = arrow.utf8(text)
    if (beside_digits := data.tobytes().translate(None, b"0123456789.-")).translate(None, _PLAIN + b" +@"):
        return False
    if not data[starts[starts < len(data)]].tobytes().translate(None, _PLAIN):
        return True
    return not beside_digits and arrow.cast_text(text, pa.float64()) is not None


class CsvWriter:
    def __init__(
        self, write: Callable[[Any], object], sep: str, raw: bool, terminal: bool, decimal: str | None = None
    ) -> None:
        self._write, self._sep, self._raw, self._terminal = write, sep, raw, terminal
        self._decimal, self._harmless = decimal, f"{_NUMBER}|{_VALUE}" if decimal else _NUMBER
        self._unquoted = WriteOptions(include_header=False, delimiter=sep, quoting_style="none")
        self._started, self._escaped = False, list[int]()  # Threads append their counts.

    @property
    def findings(self) -> list[Finding]:
        cells = "cell" if (escaped := sum(self._escaped)) == 1 else "cells"
        message = (
            f"Escaped {escaped:,} {cells} with a leading apostrophe, so that a spreadsheet cannot run "
            "them as formulas. --raw writes them as they came."
        )
        return [Finding.info("escaped-cells", message)] if escaped else []

    def write(self, columns: Mapping[str, Any]) -> None:
        if not self._started:
            self._started = True
            self._write(self._lines([arrow.strings([name]) for name in columns]))
        whole = [_column(values) for values in columns.values()]
        starts = range(0, len(whole[0]), _ROWS_AT_ONCE)
        for lines in in_order(self._lines, [[c.slice(at, _ROWS_AT_ONCE) for c in whole] for at in starts]):
            self._write(lines)

    def _lines(self, columns: list[arrow.Column]) -> Any:
        cells = list(map(self._cells, columns))
        try:
            # Arrow's writer joins cells three times as fast, but refuses one that is already in quotes.
            lines = pa.BufferOutputStream()
            write_csv(pa.Table.from_arrays(cells, [""] * len(cells)), lines, self._unquoted)
            return lines.getvalue()
        except pa.ArrowInvalid:
            return arrow.utf8(_joined(_joined(*cells, sep=self._sep), "\n"))[0].data

    def _cells(self, column: arrow.Column) -> arrow.Column:
        if column.type == pa.bool_():
            return pc.if_else(column, _scalar("True"), _scalar("False"))
        text = arrow.as_text(column)
        if self._decimal == "," and pa.types.is_floating(column.type):
            text = pc.replace_substring(text, ".", ",")
        elif arrow.is_number(column):
            return text
        if _is_plain(text):
            return text
        codes, cells = arrow.distinct(text)
        if self._terminal and arrow.matches(cells, CONTROL).any():
            spelled = (re.sub(CONTROL, lambda sign: repr(sign[0])[1:-1], cell) for cell in cells.to_pylist())
            cells = arrow.strings(list(spelled))
        if not self._raw and (risky := arrow.matches(cells, _FORMULA)).any():
            risky &= ~arrow.matches(cells, self._harmless)
            self._escaped.append(int(arrow.spread(risky, codes, False).sum()))
            cells = pc.if_else(arrow.from_numpy(risky), _joined("'", cells), cells)
        # A semicolon is quoted too: a spreadsheet that splits there would find a new cell after it.
        if (special := arrow.matches(cells, '[",;\t\r\n]')).any():
            quoted = _joined('"', pc.replace_substring(cells, '"', '""'), '"')
            cells = pc.if_else(arrow.from_numpy(special), quoted, cells)
        return arrow.take(cells, codes)


class ParquetWriter:
    """Gathers small batches into row groups. Cells are written verbatim."""

    _GROUP_BYTES = 2**24

    def __init__(self, file: Any) -> None:
        self.findings: list[Finding] = []
        self._file, self._writer = file, None
        self._waiting: list[dict[str, arrow.Column]] = []
        self._bytes = 0

    def write(self, columns: Mapping[str, Any]) -> None:
        self._waiting.append({name: _column(values) for name, values in columns.items()})
        self._bytes += sum(column.nbytes for column in self._waiting[-1].values())
        if self._bytes >= self._GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        import pyarrow.parquet as pq

        if not self._waiting and self._writer:
            return
        names = list(self._waiting[0]) if self._waiting else []
        columns = [arrow.verbatim(arrow.concat([batch[name] for batch in self._waiting])) for name in names]
        table = pa.Table.from_arrays([arrow.as_text(c) if c.type == pa.null() else c for c in columns], names)
        writer = self._writer = self._writer or pq.ParquetWriter(self._file, table.schema)
        try:
            table = table.cast(writer.schema)
        except pa.ArrowInvalid as error:
            message = f"A column changes its type between input files ({error}). Write CSV instead."
            raise InputError(message) from None
        writer.write_table(table)
        self._waiting, self._bytes = [], 0

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def write_standard_output(data: Any) -> None:
    """Write text in UTF-8 as it is, whatever the encoding of standard output."""
    if stream := getattr(sys.stdout, "buffer", None):
        stream.write(data)
    else:
        sys.stdout.write(bytes(data).decode())


@contextmanager
def open_writer(
    path: PathLike | None, kind: OutputKind, *, raw: bool = False, decimal: str | None = None
) -> Iterator[CsvWriter | ParquetWriter]:
    """Write to `path` in the format that its name implies, or as CSV to standard output.

    `decimal` is the sign of a table that is copied to be read again. Numbers are then written with it,
    and cells such as "-1,5" and "-" are not escaped.
    """
    if path is None or path == "-":
        sys.stdout.flush()
        yield CsvWriter(write_standard_output, ",", raw, sys.stdout.isatty(), decimal)
        sys.stdout.flush()
        return
    name = os.fspath(path).lower()
    if _NOT_WRITTEN.search(name):
        raise InputError(
            f"{path}: rows are written as CSV or Parquet. End the name with .csv, .tsv or .parquet."
        )
    with replace_whole(path, kind) as file, ExitStack() as stack:
        if not name.endswith((".parquet", ".pq")):
            packed = stack.enter_context(_packed(file, name))
            yield CsvWriter(packed.write, _separator(name), raw, file.isatty(), decimal)
            return
        writer = ParquetWriter(file)
        try:
            yield writer
            writer.flush()
        except BaseException:
            with suppress(Exception):  # The draft is discarded, and the first error is the one to report.
                writer.close()
            raise
        writer.close()


def _packed(file: Any, name: str) -> Any:
    """A context whose file packs what is written as the name's ending asks."""
    if name.endswith(".gz"):
        return gzip.GzipFile("", "wb", 3, file, mtime=0)
    if name.endswith(".xz"):
        import lzma

        return lzma.LZMAFile(file, "wb")
    return bz2.BZ2File(file, "wb") if name.endswith(".bz2") else nullcontext(file)
