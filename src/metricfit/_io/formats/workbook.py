"""Choosing a workbook's sheet, and refusing one that is too large to hold."""

import re
import zipfile
from typing import Any
from xml.etree import ElementTree

from metricfit._errors import InputError, listed, quote, suggest
from metricfit._io import limits

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</)')
_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')


def check_size(file: Any, name: str) -> None:
    if zipfile.is_zipfile(file):
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        if size > limits.WORKBOOK_BYTES:
            raise InputError(
                f"{name}: unpacked, this workbook is past the limit of {limits.WORKBOOK_BYTES >> 30} GiB. "
                "Save the sheet as CSV."
            )
    file.seek(0)


def is_locked(file: Any) -> bool:
    """Excel wraps a locked workbook in a compound file, as a stream with this name."""
    file.seek(0)
    return "EncryptedPackage".encode("utf-16-le") in file.read()


def check_reach(file: Any, sheets: list[str], source: str) -> None:
    """Refuse a sheet whose farthest cell makes it huge and all but empty: every cell up to there is held."""
    if not zipfile.is_zipfile(file):
        return
    archive = zipfile.ZipFile(file)
    for sheet, member in _members(archive).items():
        if sheet not in sheets:
            continue
        with archive.open(member) as xml:
            size, stated = member.file_size, _DIMENSION.search(xml.read(2**12))
            most = max(limits.EMPTY_SHEET_CELLS, size)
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
                f"{limits.EMPTY_SHEET_CELLS:,} cells for one that is nearly empty. "
                "Delete the stray cell there."
            )


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Each sheet's file in an .xlsx workbook."""
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{n}"))
            for n in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        paths = {link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/xl/") for link in links}
        return {
            sheet.get("name", ""): archive.getinfo(paths[value])
            for sheet in book.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
    except (KeyError, ElementTree.ParseError):
        return {}


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def sheet_name(names: list[str], asked: str | int, source: str) -> str:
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


def cell_count(book: Any, name: str) -> int:
    sheet = book.get_sheet_by_name(name)
    return int(sheet.height * sheet.width)
