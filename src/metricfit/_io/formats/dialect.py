"""How a sheet or a delimited file is laid out: its separator, its header, and the rows above the data."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise, zip_longest

from metricfit._io import date_text, numbers
from metricfit._io.blocks import LINE, Record, records
from metricfit._io.options import ReadOptions, check_columns
from metricfit._io.source import Source
from metricfit._io.streams import empty_file
from metricfit._io.words import MISSING, fold, loose

TOTALS_REMARK = "The last row was taken for a row of totals, and skipped."
_RECORDS = 200  # How many records are looked at,
_CELLS = 60  # and how many cells of each.
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
# What a database's client prints after the rows.
FOOTER = re.compile(r"\(\d+ rows?(?: affected)?\)|\d+ rows? (?:in set.*|selected\.?)|\+-[-+]+\+")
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
    return not (reading.unit or reading.bound) if reading else date_text.read(cell) is not None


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
    """How many rows under the header describe the columns, as units, types or a survey's questions do."""
    count = data.index(True) if True in data[:4] else 0
    columns = list(zip_longest(*(row.cells[:_CELLS] for row in below[count:]), fillvalue=""))
    return next((at for at in range(count) if not _describes(below[at].cells, columns, valued)), count)


def _describes(cells: list[str], columns: list[tuple[str, ...]], valued: list[bool]) -> bool:
    """Whether a row is unlike the `columns` below it, and more so than a row of data with a stray word."""
    words, oddities, doubt = set(), 0, False
    for cell, below, holds_values in zip(cells, columns, valued):
        if _is_value(cell) or (cell in below and not _is_missing(cell)):
            return False
        if _is_missing(cell) and (cell.strip() != "-" or cell in below):  # Otherwise "-" means "no unit".
            doubt |= bool(cell.strip())
        elif holds_values:
            words.add(fold(cell))
        elif 5 * len(set(below)) <= len(below):  # A new word, where the others repeat.
            oddities += 1 if _outline(cell) in map(_outline, below) else 2
        else:
            doubt |= _outline(cell) in map(_outline, below)
    if any(numbers.is_unit(word) or re.search(r"[(\[{%/°?]", word) for word in words):
        return True
    if doubt or (len(set(cells)) == 1 and (words != {"-"} or len(cells) == 1)):
        return len(words - {"-"}) + oddities >= 3
    return bool(words) or oddities >= 3


def _outline(cell: str) -> str:
    """A cell with one sign for each run of letters, and one for each run of digits."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell.strip()))


def _header_rows(rows: list[Record], at: int, data: list[bool]) -> tuple[int, int]:
    """The header's first and last row. There may be names under its headings, or headings over its names."""
    names = [cell.strip() for cell in rows[at].cells]
    filled = [name for name in names if name]
    for below, is_data in zip(rows[at + 1 : at + 2], data[at + 1 :]):
        nameless = any(cell.strip() and not name for name, cell in zip(names[1:], below.cells[1:]))
        years = all(re.fullmatch(r"(?:(?:19|20)\d\d)?", cell) for cell in below.cells)
        words = any(data) and not is_data and not any(map(_is_value, below.cells[:_CELLS]))
        if (nameless or len(set(filled)) < len(filled)) and (years or words):
            return at, at + 1
    above = at and len(rows[at - 1].cells) == len(names) and "".join(rows[at - 1].cells[1:]).strip()
    return at - 1 if above and rows[at - 1].end_line + 1 == rows[at].line else at, at


def _joined_names(upper: list[str], lower: list[str], upper_first: bool, hints: set[str]) -> list[str]:
    """Name each column by one of its two cells if no other has that, and otherwise by both."""
    pairs = [(over.strip(), name.strip()) for over, name in zip_longest(upper, lower, fillvalue="")]
    spread: Iterable[str] = accumulate([over for over, _ in pairs], lambda left, over: over or left)
    pairs = [(heading if name else over, name) for heading, (over, name) in zip(spread, pairs)]
    counts, names = Counter(cell for pair in pairs for cell in set(pair)), []
    for pair in pairs:
        choices = [cell for cell in (pair if upper_first else pair[::-1]) if cell and counts[cell] == 1]
        choices.append(" ".join(dict.fromkeys(pair)).strip())
        names.append(next((name for name in choices if loose(name) in hints), choices[0]))
    return names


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
    if at is None or options.header_row == 0:
        start = data.index(True) if at is None and any(data) else 0
        hint = " (--header-row)" if at is None else ""
        remark = f"There is no header{hint}, so the columns are column1, column2 and so on."
        used = _used([""] * width, rows[start:])
        return Layout(sep, [""] * width, used, rows[start].line - 1, False, valued[0], (remark,))
    first, last = _header_rows(rows, at, data)
    upper, lower = rows[first], rows[last]
    names = _joined_names(upper.cells, lower.cells, first == at, hints) if first < last else lower.cells
    units = 0 if options.header_row else _units_rows(rows[last + 1 :], data[last + 1 :], valued)
    where = f"lines {upper.line} and {lower.line}" if first < last else f"line {upper.line}"
    remarks = [f"The header is on {where}; any lines above it were skipped (--header-row)."]
    remarks = remarks if last and options.header_row is None else []
    for row in rows[last + 1 : last + 1 + units]:
        remarks.append(f"Line {row.line} describes the columns, and was skipped (--header-row keeps it).")
    body = rows[last + 1 + units :]
    header = _padded(names, body)
    if _has_row_names(header, body, quoted):
        header = ["", *header]
        remarks.append("The header is one name short, so the first field of each row was taken for its name.")
    skip = rows[last + units].end_line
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
