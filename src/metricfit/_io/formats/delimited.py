"""CSV and its relatives: finding a file's separator and header, and reading its blocks.

Each block takes the first of these readers that can handle it.

1. A compiled kernel, for the short, plain numbers of a large file.
2. Arrow, with the number columns typed.
3. Arrow, with every column as text.
4. `records`, in Python, for ragged rows and stray quotes.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from metricfit._errors import InputError, quote
from metricfit._io import arrow, dates, numbers, options
from metricfit._io.blocks import LINE, Block, Record, TextSource, records
from metricfit._io.options import ReadOptions, check_columns
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted, mask
from metricfit._io.streams import empty_file
from metricfit._io.words import MISSING, fold, loose

SEPARATORS = {
    ",": "commas",
    ";": "semicolons",
    "\t": "tabs",
    "|": "bars",
    " ": "spaces",
    "\x01": "Hive's Ctrl-A",
}
TOTALS_REMARK = "The last row was taken for a row of totals, and skipped."
_RECORDS = 200  # How many records are looked at,
_CELLS = 60  # and how many cells of each.
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
# What a database's client prints after the rows.
FOOTER = re.compile(r"\(\d+ rows?(?: affected)?\)|\d+ rows? (?:in set.*|selected\.?)|\+-[-+]+\+")
# A cell of a row of units, or of types. "-" may stand beside such cells.
_UNIT = re.compile(
    r"[(\[].+[)\]]|.*[%/°²³].*|in .+|units?|count|number|numeric|(?:int|float)\d*|integer|double|real"
    r"|bool(?:ean)?|days?|seconds?|minutes?|percent|continuous|discrete"
)
_SEPARATOR = re.compile("[,;\t|]")
_PLAIN = re.compile(r" *-?\d+(?:\.\d+)? *")
_TOTALS = re.compile(r"(?:grand )?totals?:?|sum:?|summe|gesamt")


@dataclass(frozen=True)
class Layout:
    sep: str
    header: list[str]  # One entry for each cell of a row; "" where there is no name.
    used: int  # The columns that hold something. Any others come from trailing separators.
    skip_lines: int  # The lines before the first row of data.
    has_header: bool = True
    numbered: bool = False  # Whether the first column holds numbers or dates.
    remarks: tuple[str, ...] = ()

    @property
    def may_repeat(self) -> bool:
        """Whether a row that equals the header must be a header, as when files are joined end to end."""
        return self.has_header and any(any(map(str.isalpha, name)) for name in self.header[1:])

    def apply_to(self, source: Source) -> list[str]:
        """Tell a source what the layout says of it, and return the names of its columns."""
        source.positional = not self.has_header
        source.remarks += self.remarks
        if self.has_header and self.used > 1 and not self.header[0].strip():
            source.indexes = frozenset([0])  # pandas and R write the index first, under no name.
        return self.header[: self.used]


def _is_missing(cell: str) -> bool:
    return fold(cell) in MISSING


def _is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return len(cell) <= 80 and (bool(_PLAIN.fullmatch(cell)) or _is_spelled_value(cell))


@lru_cache(4096)
def _is_spelled_value(cell: str) -> bool:
    reading = numbers.read(cell)
    return not (reading.unit or reading.bound) if reading else dates.read(cell) is not None


def is_total(cells: list[str], layout: Layout) -> bool:
    """Whether a last row is a spreadsheet's row of totals."""
    filled = [cell for cell in cells if cell.strip()]
    if len(filled) < 2 or not _TOTALS.fullmatch(fold(filled[0])) or not all(map(_is_value, filled[1:])):
        return False
    return layout.numbered or len(filled) < layout.used


def _rows(text: str, sep: str, first_line: int) -> list[Record]:
    return first_records(records(text, sep), first_line)


def first_records(every: Iterable[Record], first_line: int) -> list[Record]:
    """The records that a layout is worked out from. A rule under one of them counts among its lines."""
    kept: list[Record] = []
    for record in every:
        if record.line < first_line or record.is_blank:
            continue
        if 0 < len(kept) < 5 and _is_rule(record, kept[-1]):
            kept[-1] = kept[-1]._replace(end_line=record.end_line)
        elif len(kept) == _RECORDS:
            break
        elif not FOOTER.fullmatch(record.cells[0].strip()):
            kept.append(record)
    return kept


def _is_rule(record: Record, above: Record) -> bool:
    """Whether it is the dashes that a database's client or Markdown draws under the names."""
    if "".join(record.cells).strip("-+:| "):
        return False
    widths = [len(cell) for cell in record.cells]
    return max(widths) > 2 or (max(widths) > 1 and widths == [len(cell) for cell in above.cells])


def _usual_width(rows: list[Record]) -> int:
    """The commonest width. Titles have one cell, so a greater width at the end is preferred."""
    widths = Counter(len(row.cells) for row in rows)
    if widths[len(rows[-1].cells)] > 1 < len(rows[-1].cells):
        widths.pop(1, None)
    return max(widths, key=widths.__getitem__)


def _fitness(rows: list[Record], sep: str) -> float:
    """How well a separator explains the text: rows of one width, whose cells hold no other separator."""
    if not rows or (width := max(_usual_width(rows), min(len(rows[0].cells), 2))) < 2:
        return 0.0
    even = [row.cells for row in rows if len(row.cells) == width] or [rows[0].cells]
    cells = [cell for row in even[:5] + even[-5:] for cell in row[:_CELLS]]
    tidy = sum(not _SEPARATOR.search(cell) or _is_value(cell) for cell in cells) / len(cells)
    short_header = sep == " " and len(rows[0].cells) == width - 1 > 1  # As R writes it.
    return (len(even) + short_header) / len(rows) + tidy / 2 + (sep == ",") * 1e-6


def _separator(text: str, first_line: int, hints: set[str]) -> str:
    if text.count("\x01") >= max(text.count("\n"), 1):
        return "\x01"
    present = [sep for sep in ",;\t|" if sep in text]
    fitness = {sep: _fitness(_rows(text, sep, first_line), sep) for sep in present}
    best = max(fitness, key=fitness.__getitem__, default=",")
    if fitness.get(best, 0) > 0.75:
        return best
    spaced = _rows(text, " ", first_line)
    one_name = any(loose(" ".join(row.cells)) in hints for row in spaced[:5])
    if _fitness(spaced, " ") > 1.4 and not one_name:
        return " "
    return best if fitness.get(best) else next((sep for sep in ",;\t|" if sep not in present), ",")


def _look_like_data(rows: list[Record], width: int) -> tuple[list[bool], list[bool]]:
    """For each of the first rows, whether it is like the later ones; and which columns hold values."""
    full = [row.cells for row in rows if len(row.cells) == width]
    later = full[len(full) // 2 :][-20:]
    shown = range(min(width, _CELLS))
    valued = [
        2 * sum(_is_value(row[j]) for row in later) > sum(not _is_missing(row[j]) for row in later)
        for j in shown
    ]
    seen = [Counter(row[j].strip() for row in full) for j in shown]

    def like(cells: list[str]) -> bool:
        filled = [(j, cell.strip()) for j, cell in zip(shown, cells) if not _is_missing(cell)]
        votes = [_is_value(cell) if valued[j] else seen[j][cell] > 1 for j, cell in filled]
        values = [vote for vote, (j, _) in zip(votes, filled) if valued[j]]
        return len(cells) >= width - 1 and any(2 * sum(poll) > len(poll) for poll in (values or votes, votes))

    return [like(row.cells) for row in rows[: _RECORDS // 2]], valued


def _find_header(rows: list[Record], width: int, data: list[bool], hints: set[str]) -> int | None:
    """The row that holds most of the expected names; failing that, the fullest row above the data."""
    first_data = data.index(True) if any(data) else len(data)

    def rank(at: int) -> tuple[int, bool, int]:
        names = {loose(cell) for cell in rows[at].cells} - {""}
        filled = sum(bool(cell.strip()) for cell in rows[at].cells)
        return len(names & hints), abs(len(rows[at].cells) - width) <= 1, min(filled, width)

    named = [at for at in range(len(data)) if (not data[at] or at == first_data) and rank(at)[0]]
    # A label may be spelled like its column, so a row of data can hold an expected name too.
    best = max(named, key=lambda at: (rank(at)[:2], min(rank(at)[2], width - 1), not data[at]), default=0)
    if named and len(rows[best].cells) > min(1, width - 1):
        # A first row of numbers is a header only if it has a word that is expected, or every expected name.
        words = any(loose(cell) in hints and not _is_value(cell) for cell in rows[best].cells)
        if words or rank(best)[0] >= min(len(hints), width):
            return best
    above = [at for at in range(first_data) if rank(at)[2] > min(1, width - 1)]
    return max(above, key=lambda at: rank(at)[1:], default=None)


def _units_rows(below: list[Record], data: list[bool], valued: list[bool]) -> int:
    """How many rows under the header give units: words above the numbers, and little above the words."""
    count = data.index(True) if True in data[:3] else 0
    for row in below[:count]:
        cells = list(zip(row.cells, valued))
        above_values = [fold(cell) for cell, value in cells if value]
        if any(map(_is_value, row.cells[:_CELLS])) or not _gives_units(above_values):
            return 0
        later = below[count:]
        words = [(j, cell) for j, (cell, value) in enumerate(cells) if not value and not _is_missing(cell)]
        if any(other.cells[j : j + 1] == [cell] for j, cell in words for other in later):
            return 0
    return count


def _gives_units(cells: list[str]) -> bool:
    """Whether the words above the numbers are units or descriptions, and not strays in a row of data."""
    words = {cell for cell in cells if cell not in MISSING}
    if any(_UNIT.fullmatch(word) or numbers.is_unit(word) for word in words):
        return True
    return len(words) == len(cells) and len(words) + any(" " in word for word in words) >= 3


def detect(text: str, options: ReadOptions, expected: Collection[str], name: str) -> Layout:
    """Work out the layout from the first whole lines. `expected` are column names that may be there."""
    hints = {loose(hint) for hint in expected}
    declared = _SEP_LINE.match(text)
    first_line = options.header_row or (2 if declared else 1)
    stated = declared[1] if declared and declared[1].isascii() and declared[1] not in '"\r\0' else None
    _check_width(text, options.sep or stated, name)
    sep = options.sep or stated or _separator(text, first_line, hints)
    return arrange(_rows(text, sep, first_line), sep, options, expected, name, quoted=text.startswith('"'))


def arrange(
    rows: list[Record], sep: str, options: ReadOptions, expected: Collection[str], name: str, quoted: bool
) -> Layout:
    """Find the header and the start of the data among the `first_records`."""
    if not rows:
        raise empty_file(name, f" from line {options.header_row} on" if options.header_row else "")
    check_columns(max(len(row.cells) for row in rows), name)
    width = _usual_width(rows)
    data, valued = _look_like_data(rows, width)
    hints = {loose(hint) for hint in expected}
    at = _find_header(rows, width, data, hints) if options.header_row is None else 0
    remarks = [] if sep == "," else [f"Fields are separated by {SEPARATORS.get(sep, quote(sep))} (--sep)."]
    if at is None or options.header_row == 0:
        start = data.index(True) if at is None and any(data) else 0
        remarks.append("There is no header (--header-row), so the columns are column1, column2 and so on.")
        used = _used([""] * width, rows[start:])
        return Layout(sep, [""] * width, used, rows[start].line - 1, False, valued[0], tuple(remarks))
    units = 0 if options.header_row else _units_rows(rows[at + 1 :], data[at + 1 :], valued)
    if at:
        line = rows[at].line
        remarks.append(f"The header is on line {line}; the lines above it were skipped (--header-row).")
    if units:
        remarks.append(f"Line {rows[at + 1].line} was taken for units, and skipped (--header-row keeps it).")
    body = rows[at + 1 + units :]
    header = _padded(rows[at].cells, body)
    if _has_row_names(header, body, quoted):
        header = ["", *header]
        remarks.append("The header is one name short, so the first field of each row was taken for its name.")
    skip = rows[at + units].end_line
    return Layout(sep, header, _used(header, body), skip, True, valued[0], tuple(remarks))


def _check_width(text: str, sep: str | None, name: str) -> None:
    """Refuse a table that is too wide before any work is done on its cells."""
    line = LINE.match(text.lstrip())
    first = re.sub(r'"[^"]*"', "", line[1] if line else "")
    check_columns(max(first.count(mark) for mark in sep or ",;\t|") + 1, name)


def _padded(header: list[str], body: list[Record]) -> list[str]:
    """Make the header as wide as the rows, where they differ only by trailing separators."""
    header = [re.sub(r"^# +", "", header[0]) or header[0], *header[1:]]  # NumPy writes it as a comment.
    width = _usual_width(body) if body else len(header)
    if header[0] == "#" and len(header) == width + 1 and header[-1].strip():
        return header[1:]
    full = [row.cells for row in body if len(row.cells) == width]
    if width > len(header) and not any("".join(cells[len(header) :]).strip() for cells in full):
        return header + [""] * (width - len(header))
    return header if "".join(header[width:]).strip() else header[:width]


def _has_row_names(header: list[str], body: list[Record], quoted: bool) -> bool:
    """Whether each row starts with a name that has no cell in the header, as R's `write.table` has it."""
    names = [row.cells[0] for row in body]
    if not body or any(len(row.cells) != len(header) + 1 for row in body) or len(set(names)) < len(names):
        return False
    if not all(name.isdecimal() and len(name) < 19 for name in names):
        return quoted and not any(map(_is_value, names))
    return quoted or (len(names) > 2 and all(int(a) < int(b) for a, b in pairwise(names)))


def _used(header: list[str], body: list[Record]) -> int:
    used = len(header)
    full = [row.cells for row in body if len(row.cells) == len(header)]
    while used > 1 and not header[used - 1].strip() and not any(cells[used - 1].strip() for cells in full):
        used -= 1
    return used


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
