"""CSV and its relatives. Each block takes the first of these readers that can handle it.

1. A compiled kernel, for the short, plain numbers of a large file.
2. Arrow, with the number columns typed.
3. Arrow, with every column as text.
4. `records`, in Python, for ragged rows and stray quotes.
"""

from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from metricfit._errors import InputError
from metricfit._io import arrow, options
from metricfit._io.blocks import Block, Record, TextSource, records
from metricfit._io.formats.dialect import FOOTER, TOTALS_REMARK, detect, is_total
from metricfit._io.source import Chunk, Job, Jobs, Wanted, mask

_NULLS = ["", "?", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-", "."]


class Delimited(TextSource):
    format = "csv"
    typed = False

    def read_header(self, expected: Collection[str]) -> list[str]:
        self.layout = detect(self._first_lines(), self.options, expected, self.name)
        self.separator = self.layout.sep
        return self.layout.apply_to(self)

    def _first_lines(self) -> str:
        data = bytearray()
        for block, _ in self.blocks(2**17):
            data += block.data
            enough = data.count(block.newline) > (self.options.header_row or 0) + 12
            if enough or len(data) > options.LINE_BYTES / 4:
                break
        if len(data) - len(data.translate(None, bytes([*range(2, 9), *range(14, 26)]))) > len(data) / 50:
            raise InputError(
                f"{self.name}: this is not a table in a format that metricfit reads. "
                "Save it as CSV, Parquet, LIBSVM, JSON Lines or Excel."
            )
        return self.decode(data, 1)

    def read_rows(self, wanted: Wanted, block_bytes: int, consume: bool) -> Jobs:
        layout = self.layout
        types = {str(at): pa.float64() if at in wanted.plain else pa.string() for at in wanted.columns}
        typed = csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=_NULLS)
        size = max(block_bytes, 512 * len(layout.header))  # Arrow pays for each column of each block.
        seen = 0
        simple = bool(wanted.matrix) and wanted.plain.issuperset(wanted.matrix) and layout.sep in ",;\t|"
        for block, position in self.blocks(size, consume, layout.sep, layout.skip_lines):
            seen += len(block.data)
            compiled = simple and max(seen, self.origin.size or 0) > options.COMPILED_BYTES
            yield Job(partial(self._parse, block, wanted, typed, compiled), position)

    def _parse(self, block: Block, wanted: Wanted, typed: csv.ConvertOptions, compiled: bool) -> Chunk:
        size = len(block.data)
        total = block.last and self._drop_ending(block)
        if wanted.wary and b"." in block.data:
            wanted, compiled = Wanted(wanted.columns), False
        compiled = compiled and bool(block.data) and not block.quoted and len(block.data) == size
        chunk = self._compiled(block, wanted) if compiled else None
        few = not wanted.plain and block.lines * len(self.layout.header) <= options.FEW_CELLS
        if chunk is None and block.regular and block.data and self.layout.sep != " " and not few:
            chunk = self._typed(block, wanted, typed) or self._as_text(block, wanted)
        chunk = chunk or self._forgiving(block, wanted)
        if total:
            chunk.tally.remark(TOTALS_REMARK)
        return chunk

    @property
    def _one_column(self) -> bool:
        """Whether there is one column. Then an empty line, unless at the end, is a missing cell."""
        return len(self.layout.header) == 1

    def _drop_ending(self, block: Block) -> bool:
        """Drop what follows the data in the last block, and say whether that held a row of totals."""
        if self._one_column:
            block.data = block.data.rstrip()
        while True:
            tail = block.data[-256:].rstrip()
            start = tail.rfind(block.newline) + 1
            if not FOOTER.fullmatch(tail[start:].decode("latin-1").strip()):
                break
            block.data = block.data[: max(len(block.data) - 256, 0) + start]
        tail = block.data[-(2**16) :].rstrip(b"\r\n " + self.layout.sep.encode())
        start = tail.rfind(block.newline) + 1
        last = next(records(tail[start:].decode(errors="replace"), self.layout.sep), None)
        if last is None or not is_total(last.cells, self.layout):
            return False
        block.data = block.data[: max(len(block.data) - 2**16, 0) + start]
        return True

    def _compiled(self, block: Block, wanted: Wanted) -> Chunk | None:
        from metricfit._io.formats.kernels import SKIP, parse_delimited

        width = len(self.layout.header)
        if block.newline != ord("\n") or block.data[-1] != ord("\n") or block.lines * width > len(block.data):
            return None
        texts = sorted(set(wanted.columns) - set(wanted.matrix))
        slots = np.full(width, SKIP)
        slots[list(wanted.matrix)], slots[texts] = range(len(wanted.matrix)), SKIP - 1 - np.arange(len(texts))
        matrix = np.empty((block.lines, len(wanted.matrix)))
        spans = np.empty((len(texts), block.lines, 2), np.int32)
        text = np.frombuffer(block.data, np.uint8)
        if not parse_delimited(text, ord(self.layout.sep), slots, matrix, spans):
            return None
        try:
            columns = {at: arrow.substrings(block.data, span) for at, span in zip(texts, spans)}
        except pa.ArrowInvalid:
            return None
        return Chunk(block.lines, columns, partial(self._place, block), matrix)

    def _arrow(self, block: Block, convert: csv.ConvertOptions) -> pa.Table | None:
        if block.lines * len(self.layout.header) > 1.5 * len(block.data):
            return None  # Mostly empty lines, each of which Arrow would widen to a whole row.
        # Arrow is quickest on pieces that fit the cache. A line that spans three is left to Python.
        read = csv.ReadOptions(
            use_threads=False,
            block_size=max(2**18, 4096 * len(self.layout.header)),
            column_names=[str(at) for at in range(len(self.layout.header))],
        )
        # Empty lines are kept, as rows of empty cells, so that a row's number gives its line.
        parse = csv.ParseOptions(
            delimiter=self.layout.sep, newlines_in_values=block.quoted, ignore_empty_lines=False
        )
        try:
            return csv.read_csv(pa.py_buffer(block.data), read, parse, convert)
        except pa.ArrowInvalid:
            return None

    def _place(self, block: Block, row: int) -> str:
        if not block.quoted:
            return f"{self.name}, line {block.first_line + row}"
        return f"{self.name}, line {block.record_lines().take(row, mode='clip')}"

    def _typed(self, block: Block, wanted: Wanted, convert: csv.ConvertOptions) -> Chunk | None:
        if not wanted.plain or (table := self._arrow(block, convert)) is None:
            return None
        columns = dict(zip(wanted.columns, map(arrow.single, table.columns)))
        if all(columns[at].null_count for at in wanted.plain):
            filled = np.logical_or.reduce([arrow.present(columns[at]) for at in wanted.plain])
            if not filled.all():  # A row without any number may be an empty row.
                return None
        return Chunk(table.num_rows, columns, partial(self._place, block))

    def _as_text(self, block: Block, wanted: Wanted) -> Chunk | None:
        header = self.layout.header
        types = {str(at): pa.string() for at in range(len(header))}
        if (table := self._arrow(block, csv.ConvertOptions(column_types=types))) is None:
            return None
        columns = [arrow.single(column) for column in table.columns]
        empty = np.arange(0) if self._one_column else _rows_equal_to([""] * len(header), columns)
        repeats = _rows_equal_to(header, columns) if self.layout.may_repeat else empty[:0]
        kept = np.delete(np.arange(table.num_rows), np.append(empty, repeats))
        whole = len(kept) == table.num_rows
        chunk = Chunk(
            len(kept),
            {at: columns[at] if whole else arrow.take(columns[at], kept) for at in wanted.columns},
            lambda row: self._place(block, int(kept[row])),
        )
        chunk.tally.count("empty rows", len(empty))
        chunk.tally.count("repeated headers", len(repeats))
        return chunk

    def _forgiving(self, block: Block, wanted: Wanted) -> Chunk:
        used, may_repeat = self.layout.used, self.layout.may_repeat
        header = [name.strip() for name in self.layout.header[:used]]
        rows: list[list[str] | None] = []
        lines, empty, repeats = list[int](), 0, 0
        for record in records(self.decode(block.data, block.first_line), self.layout.sep, block.first_line):
            cells = record.cells
            if record.cells == [""] and self._one_column:
                lines += range(record.line, record.end_line + 1)
                rows += [cells] * (len(lines) - len(rows))
            elif record.is_blank:
                empty += record.end_line - record.line + 1
            elif may_repeat and cells[1:] and all(c.strip("\ufeff ") == n for c, n in zip(cells, header)):
                repeats += 1
            else:
                rows.append(cells if self._fits(record) else None)
                lines.append(record.line)
        columns = {at: arrow.strings([row and row[at] for row in rows]) for at in wanted.columns}  # type: ignore[misc]
        chunk = Chunk(len(rows), columns, self.by_line(lines), bad=mask([row is None for row in rows]))
        chunk.tally.count("empty rows", empty)
        chunk.tally.count("repeated headers", repeats)
        return chunk

    def _fits(self, record: Record) -> bool:
        """Whether a row has the header's width, give or take trailing separators."""
        cells, width, used = record.cells, len(self.layout.header), self.layout.used
        if len(cells) == width:
            return True
        if len(cells) >= used and not "".join(cells[used:]).strip() and cells[used - 1].strip():
            return True
        count = len(cells) - (width - used) * (not cells[-1].strip())
        fields = "field" if count == 1 else "fields"
        basis = "the header" if self.layout.has_header else "the first row"
        self.refuse_row(record.line, f"the row has {count} {fields}, but {basis} has {used}")
        return False


def _rows_equal_to(cells: list[str], columns: list[arrow.Column]) -> np.ndarray:
    """The positions of the rows that hold just these cells, apart from padding."""
    rows = np.arange(len(columns[0]))
    for cell, column in zip(cells, columns):
        if not len(rows):
            break
        left = column if len(rows) == len(column) else arrow.take(column, rows)
        trimmed = pc.utf8_trim(left, " \t\xa0\ufeff")
        rows = rows[arrow.to_numpy(pc.equal(trimmed, arrow.strings([cell.strip()])[0]))]
    return rows
