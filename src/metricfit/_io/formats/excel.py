"""One sheet of a workbook. It is held in memory, and its header is found as a text file's is."""

import math
import re
import zipfile
from collections.abc import Collection, Iterator
from datetime import timedelta
from functools import cached_property, partial
from typing import Any
from xml.etree import ElementTree

import numpy as np

from metricfit._errors import InputError, import_extra, listed, quote, suggest
from metricfit._io import arrow, options
from metricfit._io.blocks import Record
from metricfit._io.formats import dialect
from metricfit._io.source import Chunk, FileSource, Job, Jobs, Wanted, rows_per_block

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</)')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > options.WORKBOOK_BYTES:
        raise InputError(
            f"{name}: unpacked, this workbook is past the limit of {options.WORKBOOK_BYTES >> 30} GiB. "
            "Save the sheet as CSV."
        )


def _check_reach(archive: zipfile.ZipFile, sheets: list[str], source: str) -> None:
    """Refuse a sheet whose farthest cell makes it huge and all but empty: every cell up to there is held."""
    for sheet, member in _members(archive).items():
        if sheet not in sheets:
            continue
        with archive.open(member) as xml:
            size, stated = member.file_size, _DIMENSION.search(xml.read(2**12))
            most = max(options.EMPTY_SHEET_CELLS, size)
            if size > 2**22 and stated and _column_number(stated[1]) * int(stated[2]) <= most:
                continue
            xml.seek(0)
            right, bottom = (0, b""), (0, b"")
            while block := xml.read(2**22):
                for letters, digits in _FILLED_CELL.findall(block):
                    right = max(right, (_column_number(letters), letters + digits))
                    bottom = max(bottom, (int(digits), letters + digits))
        if right[0] * bottom[0] > most:
            cells = " and ".join(dict.fromkeys(cell.decode() for _, cell in (bottom, right)))
            raise InputError(
                f"{source}: the sheet {quote(sheet)} reaches to {cells}, and so is past the limit of "
                f"{options.EMPTY_SHEET_CELLS:,} cells for one that is nearly empty. "
                "Delete the stray cell there."
            )


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Each sheet's file in an .xlsx workbook."""
    try:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        paths = {link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/xl/") for link in links}
        return {
            sheet.get("name", ""): archive.getinfo(paths[value])
            for sheet in book.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
    except (KeyError, ElementTree.ParseError):
        return {}


def _merged_in_ods(xml: bytes, sheet: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The first and last cell of each merged range, which calamine gives only for Excel's formats."""
    top = 0
    tables = ElementTree.fromstring(xml).iter(f"{_ODS}table") if b"-spanned=" in xml else ()
    for row in (row for t in tables if t.get(f"{_ODS}name") == sheet for row in t.iter(f"{_ODS}table-row")):
        left = 0
        for cell in row:
            down, across = (int(cell.get(f"{_ODS}number-{way}-spanned", 1)) for way in ("rows", "columns"))
            if down * across > 1:
                yield (top, left), (top + down - 1, left + across - 1)
            left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _sheet_name(names: list[str], asked: str | int, source: str) -> str:
    """The sheet that was asked for, by name or position."""
    text = str(asked)
    for name in names:
        if name.strip().casefold() == text.strip().casefold():
            return name
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    raise InputError(
        f"{source}: there is no sheet {quote(text)}.{suggest(text, names)} The sheets are {listed(names)}."
    )


def _unreadable(file: Any, name: str, error: Exception) -> InputError:
    file.seek(0)
    # Excel wraps a locked workbook in a compound file, as a stream with this name.
    locked = "EncryptedPackage".encode("utf-16-le") in file.read()
    if locked or "password" in f"{type(error).__name__} {error}".lower():
        return InputError(f"{name}: the workbook is locked with a password. Save a copy without one.")
    return InputError(f"{name}: the workbook cannot be read ({error}). Save it again.")


class Sheet(FileSource):
    format = "excel"

    def read_header(self, expected: Collection[str]) -> list[str]:
        calamine = import_extra("python_calamine", "excel", f"Reading the workbook {self.name}")
        with self.origin.open(seekable=True) as (file, _):
            if archive := zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None:
                _check_size(archive, self.name)
            file.seek(0)
            try:
                self._rows = self._read_sheet(calamine.CalamineWorkbook.from_filelike(file), archive)
            except (calamine.CalamineError, ElementTree.ParseError) as error:
                raise _unreadable(file, self.name, error) from None
        every = (Record(line, line, list(map(_line, row))) for line, row in enumerate(self._rows, 1) if row)
        first = dialect.first_records(every, self.options.header_row or 1)
        self._layout = dialect.arrange(first, ",", self.options, expected, self.name, quoted=False)
        return self._layout.apply_to(self)

    def _read_sheet(self, book: Any, archive: zipfile.ZipFile | None) -> list[list[Any]]:
        """The rows of the sheet that was asked for, or else of the one with most cells."""
        asked = self.options.sheet
        names = book.sheet_names if asked is None else [_sheet_name(book.sheet_names, asked, self.name)]
        if archive:
            _check_reach(archive, names, self.name)
        ods = archive.read("content.xml") if archive and "content.xml" in archive.namelist() else None
        sheets = (book.get_sheet_by_name(name, load_merged_cells=not ods) for name in names or [""])
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        if len(names) > 1:
            self.remarks += (f"The sheet {quote(sheet.name)} was read, of {listed(names)} (--sheet).",)
        rows = sheet.to_python(skip_empty_area=False)
        self._merged = list(_merged_in_ods(ods, sheet.name)) if ods else sheet.merged_cell_ranges
        for (top, left), (bottom, _) in self._merged:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        return rows

    @cached_property
    def _body(self) -> Chunk:
        """Every row of data, converted once, since a fit reads the first rows three times."""
        layout, rows = self._layout, self._rows
        header, may_repeat = [name.strip() for name in layout.header], layout.may_repeat
        for (top, left), (bottom, right) in self._merged:
            named = [at for at in range(left + 1, min(right + 1, layout.used)) if header[at]]
            # What starts a row and spans other columns is a caption, such as a section's or "Total".
            for row in rows[top : bottom + 1] if top >= layout.skip_lines and any(header[:left]) else ():
                for at in named:
                    row[at] = row[left]
        end = next((at + 1 for at in reversed(range(len(rows))) if not _is_empty(rows[at])), 0)
        total = end > layout.skip_lines and dialect.is_total(list(map(_line, rows[end - 1])), layout)
        span = range(layout.skip_lines, end - total)
        filled = [at for at in span if len(header) == 1 or not _is_empty(rows[at])]
        kept = [at for at in filled if not (may_repeat and _is_header(rows[at], header))]
        columns = {column: _column([rows[at][column] for at in kept]) for column in range(layout.used)}
        body = Chunk(len(kept), columns, self.by_line([at + 1 for at in kept]))
        body.tally.count("empty rows", len(span) - len(filled))
        body.tally.count("repeated headers", len(filled) - len(kept))
        if total:
            body.tally.remark(dialect.TOTALS_REMARK)
        return body

    def read_rows(self, wanted: Wanted, block_bytes: int, consume: bool) -> Jobs:
        rows, step = max(self._body.rows, 1), rows_per_block(block_bytes, wanted)
        for start in range(0, rows, step):
            stop = min(start + step, rows)
            yield Job(partial(self._chunk, start, stop), (self.origin.size or 0) * stop // rows)

    def _chunk(self, start: int, stop: int) -> Chunk:
        chunk = self._body.between(start, stop)
        if not start:
            chunk.tally.merge(self._body.tally)
        return chunk


def _is_header(row: list[Any], header: list[str]) -> bool:
    return isinstance(row[1], str) and all(_line(cell).strip() == name for cell, name in zip(row, header))


def _is_empty(row: list[Any]) -> bool:
    return not row or (isinstance(row[0], str) and all(isinstance(c, str) and not c.strip() for c in row))


def _column(cells: list[Any]) -> arrow.Column:
    """A date is spelled as in ISO 8601, which has one reading."""
    types = set(map(type, cells))
    if types == {str}:
        return arrow.strings(cells)
    if types <= {float, str} and not any(cell for cell in cells if type(cell) is str):
        values = np.array([math.nan if cell == "" else cell for cell in cells] if str in types else cells)
        if not (np.abs(values) >= 1e10).any():  # Arrow would spell them with an exponent.
            return arrow.mixed(arrow.as_text(arrow.from_numpy(values + 0.0, np.isnan(values))), values)
    cells = [cell.total_seconds() if isinstance(cell, timedelta) else cell for cell in cells]
    numbers = [cell if type(cell) in (int, float) else math.nan for cell in cells]
    return arrow.mixed(arrow.strings([_text(cell) for cell in cells]), np.array(numbers, float))


def _line(cell: Any) -> str:
    return _text(cell).replace("\r", " ").replace("\n", " ")


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e19 else repr(cell)
    return str(cell)
