"""How a delimited file is laid out: its separator, its header, and the rows above the data."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from metricfit._errors import InputError, quote
from metricfit._io import limits
from metricfit._io.bytes.blocks import quoted_field
from metricfit._io.cells import dates, numbers
from metricfit._io.cells.words import MISSING, fold
from metricfit._io.names import loose
from metricfit._io.options import ReadOptions

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_RECORDS = 200  # How many records are looked at,
_CELLS = 60  # and how many cells of each.
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_TOTALS = re.compile(r"(?:grand )?totals?:?|sum:?|summe|gesamt")


class Record(NamedTuple):
    line: int
    end_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """Whether it is empty, only separators, or the fence of a Markdown code block."""
        first = self.cells[0]
        fence = len(self.cells) == 1 and first.startswith(("```", "\x1a"))
        return fence or not (first.strip() or "".join(self.cells).strip())


@dataclass(frozen=True)
class Layout:
    sep: str
    header: list[str]  # One entry for each cell of a row; "" where there is no name.
    used: int  # The columns that hold something. Any others come from trailing separators.
    skip_lines: int  # The lines before the first row of data.
    has_header: bool = True
    numbered: bool = False  # Whether the first column holds numbers or dates.
    remarks: tuple[str, ...] = ()


def records(text: str, sep: str, line: int = 1) -> Iterator[Record]:
    """Split text into records, forgiving what Arrow does not: any width, padded quotes, stray quotes."""
    field = re.compile(quoted_field(sep))
    bare = re.compile(rf"[^{re.escape(sep)}\r\n]*")
    at = 0
    while at < len(text) and (whole := _LINE.match(text, at)):
        if '"' not in whole[1]:
            yield Record(line, line, whole[1].split(sep) if sep != " " else whole[1].split() or [""])
            at, line = whole.end(), line + 1
            continue
        cells, first = [], line
        while True:
            if (cell := field.match(text, at)) and cell[2] is None:
                cells.append(cell[1].replace('""', '"'))
                line += cell[1].count("\n")
            elif (cell := bare.match(text, at)) and (cell[0] or sep != " "):
                cells.append(cell[0])
            at = cell.end() + 1 if cell else len(text) + 1
            if text[at - 1 : at] != sep:
                break
        yield Record(first, line, cells or [""])
        at, line = at + (text[at - 1 : at + 1] == "\r\n"), line + 1


def _is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    reading = numbers.read(cell)
    return not reading.unit if reading else dates.read(cell) is not None


def is_total(cells: list[str], layout: Layout) -> bool:
    """Whether a last row is a spreadsheet's row of totals."""
    filled = [cell for cell in cells if cell.strip()]
    if len(filled) < 2 or not _TOTALS.fullmatch(fold(filled[0])) or not all(map(_is_value, filled[1:])):
        return False
    return layout.numbered or len(filled) < layout.used


def _rows(text: str, sep: str, first_line: int) -> list[Record]:
    kept = (r for r in records(text, sep) if r.line >= first_line and not r.is_blank)
    return list(islice(kept, _RECORDS))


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
    tidy = sum(not re.search("[,;\t|]", cell) or _is_value(cell) for cell in cells) / len(cells)
    return len(even) / len(rows) + tidy / 2 + (sep == ",") * 1e-6


def _separator(text: str, first_line: int, hints: set[str]) -> str:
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
        2 * sum(_is_value(row[j]) for row in later) > sum(fold(row[j]) not in MISSING for row in later)
        for j in shown
    ]
    seen = [Counter(row[j].strip() for row in full) for j in shown]

    def like(cells: list[str]) -> bool:
        filled = [(j, cell.strip()) for j, cell in zip(shown, cells) if fold(cell) not in MISSING]
        votes = [_is_value(cell) if valued[j] else seen[j][cell] > 1 for j, cell in filled]
        values = [vote for vote, (j, _) in zip(votes, filled) if valued[j]]
        return len(cells) >= width - 1 and any(2 * sum(poll) > len(poll) for poll in (values or votes, votes))

    return [like(row.cells) for row in rows[: _RECORDS // 2]], valued


def _find_header(rows: list[Record], width: int, data: list[bool], hints: set[str]) -> int | None:
    """The row that holds most of the expected names; failing that, the fullest row above the data."""
    first_data = data.index(True) if any(data) else len(data)

    def merit(at: int) -> tuple[int, bool, int]:
        names = {loose(cell) for cell in rows[at].cells} - {""}
        filled = sum(bool(cell.strip()) for cell in rows[at].cells)
        return len(names & hints), abs(len(rows[at].cells) - width) <= 1, min(filled, width)

    named = [at for at in range(len(data)) if (not data[at] or at == first_data) and merit(at)[0]]
    # A label may be spelled like its column, so a row of data can hold an expected name too.
    best = max(named, key=lambda at: (merit(at)[:2], min(merit(at)[2], width - 1), not data[at]), default=0)
    if named and len(rows[best].cells) > min(1, width - 1):
        # A first row of numbers is a header only if it has a word that is expected, or every expected name.
        words = any(loose(cell) in hints and not _is_value(cell) for cell in rows[best].cells)
        if words or merit(best)[0] >= min(len(hints), width):
            return best
    above = [at for at in range(first_data) if merit(at)[2] > min(1, width - 1)]
    return max(above, key=lambda at: merit(at)[1:], default=None)


def _units_rows(below: list[Record], data: list[bool], valued: list[bool]) -> int:
    """How many rows under the header give units: words above the numbers, and little above the words."""
    count = data.index(True) if True in data[:3] else 0
    for row in below[:count]:
        cells = list(zip(row.cells, valued))
        if any(map(_is_value, row.cells[:_CELLS])) or not any(
            value and cell.strip() for cell, value in cells
        ):
            return 0
        later = below[count:]
        words = [
            (j, cell) for j, (cell, value) in enumerate(cells) if not value and fold(cell) not in MISSING
        ]
        if any(other.cells[j : j + 1] == [cell] for j, cell in words for other in later):
            return 0
        if all(fold(cell) in MISSING - {"-", ""} for cell, value in cells if value):
            return 0
    return count


def detect(text: str, options: ReadOptions, expected: Collection[str], name: str) -> Layout:
    """Work out the layout from the first whole lines. `expected` are column names that may be there."""
    hints = {loose(hint) for hint in expected}
    declared = _SEP_LINE.match(text)
    first_line = options.header_row or (2 if declared else 1)
    stated = declared[1] if declared and declared[1].isascii() and declared[1] not in '"\r\0' else None
    _check_width(text, options.sep or stated, name)
    sep = options.sep or stated or _separator(text, first_line, hints)
    rows = _rows(text, sep, first_line)
    if not rows:
        where = f" from line {first_line} on" if options.header_row else ""
        raise InputError(f"{name}: the file is empty{where}. Check the step that wrote it.")
    limits.check_columns(max(len(row.cells) for row in rows), name)
    width = _usual_width(rows)
    data, valued = _look_like_data(rows, width)
    at = _find_header(rows, width, data, hints) if options.header_row is None else 0
    remarks = [] if sep == "," else [f"Fields are separated by {SEPARATORS.get(sep, quote(sep))} (--sep)."]
    if at is None or options.header_row == 0:
        start = data.index(True) if at is None and any(data) else 0
        remarks.append("There is no header (--header-row), so the columns are column1, column2 and so on.")
        used = _used([""] * width, rows[start:])
        return Layout(sep, [""] * width, used, rows[start].line - 1, False, valued[0], tuple(remarks))
    units = 0 if options.header_row else _units_rows(rows[at + 1 :], data[at + 1 :], valued)
    if at:
        remarks.append(
            f"The header is on line {rows[at].line}; the lines above it were skipped (--header-row)."
        )
    if units:
        remarks.append(f"Line {rows[at + 1].line} was taken for units, and skipped (--header-row keeps it).")
    body = rows[at + 1 + units :]
    header = _padded(rows[at].cells, body)
    skip = rows[at + units].end_line
    return Layout(sep, header, _used(header, body), skip, True, valued[0], tuple(remarks))


def _check_width(text: str, sep: str | None, name: str) -> None:
    """Refuse a table that is too wide before any work is done on its cells."""
    line = _LINE.match(text.lstrip())
    first = re.sub(r'"[^"]*"', "", line[1] if line else "")
    limits.check_columns(max(first.count(mark) for mark in sep or ",;\t|") + 1, name)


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


def _used(header: list[str], body: list[Record]) -> int:
    used = len(header)
    full = [row.cells for row in body if len(row.cells) == len(header)]
    while used > 1 and not header[used - 1].strip() and not any(cells[used - 1].strip() for cells in full):
        used -= 1
    return used
