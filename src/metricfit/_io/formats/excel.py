"""Workbooks. One sheet is written out as CSV in memory, so that titles and units are handled in one place."""

import csv
import io
import zipfile
from dataclasses import replace
from datetime import timedelta
from typing import Any

from metricfit._errors import InputError, import_extra, listed, quote, suggest
from metricfit._io import limits
from metricfit._io.bytes.streams import Origin
from metricfit._io.formats.delimited import Delimited
from metricfit._io.options import ReadOptions


def open_sheet(origin: Origin, options: ReadOptions) -> Delimited:
    calamine = import_extra("python_calamine", "excel", f"Reading the workbook {origin.name}")
    with origin.open(seekable=True) as (file, _):
        _check_size(file, origin.name)
        try:
            book = calamine.CalamineWorkbook.from_filelike(file)
            name = _sheet_name(book, options.sheet, origin.name)
            rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        except calamine.CalamineError as error:
            raise InputError(
                f"{origin.name}: the workbook cannot be read ({error}). Save it again."
            ) from None
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_text(cell) for cell in row] for row in rows)
    data = text.getvalue().encode("utf-8", "replace")
    source = Delimited(Origin(origin.name, data=data), replace(options, sep=",", encoding=None))
    source.format = "excel"
    # Typed cells were written with a point, whatever the text cells use.
    source.decimal = "."
    if len(book.sheet_names) > 1 and options.sheet is None:
        source.remarks = (f"The sheet {quote(name)} was read, of {listed(book.sheet_names)} (--sheet).",)
    return source


def _check_size(file: Any, name: str) -> None:
    if zipfile.is_zipfile(file):
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        if size > limits.WORKBOOK_BYTES:
            raise InputError(
                f"{name}: unpacked, this workbook is past the limit of {limits.WORKBOOK_BYTES >> 30} GiB. "
                "Save the sheet as CSV."
            )
    file.seek(0)


def _sheet_name(book: Any, asked: str | int | None, source: str) -> str:
    """The sheet that was asked for, by name or position; otherwise the one with most cells."""
    names: list[str] = book.sheet_names
    if asked is None and names:
        return names[0] if len(names) == 1 else max(names, key=lambda name: _cells(book, name))
    text = str(asked)
    for name in names:
        if name.strip().casefold() == text.strip().casefold():
            return name
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    raise InputError(
        f"{source}: there is no sheet {quote(text)}.{suggest(text, names)} The sheets are {listed(names)}."
    )


def _cells(book: Any, name: str) -> int:
    sheet = book.get_sheet_by_name(name)
    return int(sheet.height * sheet.width)


def _text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e19 else repr(cell)
    # Without line breaks, a line's number is its row's number in the sheet.
    return str(cell).replace("\r", " ").replace("\n", " ")
