"""The flags that override what the readers would guess, and the limits on input."""

import codecs
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from metricfit._errors import InputError, check_choice, quote

FORMATS = ("csv", "parquet", "libsvm", "jsonl", "excel")
KINDS = ("number", "date", "category", "text")
DATE_ORDERS = ("dmy", "mdy", "ymd")
SOME_TIME = datetime(2001, 12, 31, tzinfo=timezone.utc)  # To try a format on.

LINE_BYTES = 32 * 2**20  # One record, quoted line breaks included.
COLUMNS = 50_000  # Named columns. LIBSVM files and SciPy matrices are bound by INDEX instead.
INDEX = 2**31 - 2  # The largest LIBSVM index.
LABELS = 1_000  # Distinct values of the target.
WORKBOOK_BYTES = 2 * 2**30  # A workbook, unpacked. It is read whole.
EMPTY_SHEET_CELLS = 5_000_000  # Up to its farthest cell, in a sheet with more such cells than bytes.

# Column kinds are decided from this prefix, whatever the memory and the threads.
PREFIX_ROWS = 10_000
PREFIX_CELLS = 2_000_000
BLOCK_BYTES = 4 * 2**20
COMPILED_BYTES = 32 * 2**20  # From this size on, a compiled parser repays its loading.
PREFIX_BLOCK_BYTES = 2**20
PREFIX_BYTES = 64 * 2**20
POOLED_PARTS = 128  # Of the files after the prefix, so many add their first rows to it.
LOOK_AHEAD_BLOCKS = 256  # How far a file is searched for a cell that settles a decimal sign or a day order.
BLANK_BLOCKS = 16  # How far it is searched for the first cells of a column that starts blank.
FEW_CELLS = 128  # Python splits so few sooner than Arrow starts.
SMALL_BYTES = 2**17  # Files up to this size are converted several at a time.

_FORMAT_NAMES = {"tsv": "csv", "svmlight": "libsvm", "ndjson": "jsonl", "xlsx": "excel"}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_DECIMAL_NAMES = {"point": ".", "dot": ".", "comma": ","}


@dataclass(frozen=True)
class ReadOptions:
    """One field per flag. None, or nothing, leaves the choice to the reader."""

    format: str | None = None
    sep: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None  # The line that holds the names, from 1; 0 for a table without names.
    sheet: str | int | None = None  # A name, or a position from 1.
    table: str | None = None
    query: str | None = None
    missing: tuple[str, ...] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        settled = {
            "format": _choice("--format", self.format, FORMATS, _FORMAT_NAMES),
            "decimal": _choice("--decimal", self.decimal, (".", ","), _DECIMAL_NAMES),
            "date_order": _choice("--date-order", self.date_order, DATE_ORDERS, {}),
            "sep": _separator(self.sep),
            "encoding": _encoding(self.encoding),
            "missing": _missing(self.missing),
            "types": _types(self.types),
            "skip_bad_rows": bool(self.skip_bad_rows),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        if self.table is not None and self.query is not None:
            raise InputError("--table and --query each say what to read. Give only one.")
        row = self.header_row
        if row is not None and (isinstance(row, bool) or not isinstance(row, int) or row < 0):
            raise InputError(f"--header-row must be a line number, or 0 for no header, not {quote(row)}.")


def _choice(flag: str, value: object, valid: tuple[str, ...], aliases: dict[str, str]) -> str | None:
    if value is None:
        return None
    text = str(value).lower()
    return check_choice(flag, aliases.get(text, text), valid)


def _separator(value: object) -> str | None:
    if value is None:
        return None
    text = _SEPARATOR_NAMES.get(str(value).lower(), str(value))
    if len(text) != 1 or not text.isascii() or text in '"\r\n\0':
        raise InputError(f'--sep must be one ASCII character, "tab" or "space", not {quote(value)}.')
    return text


def _encoding(value: object) -> str | None:
    if value is None:
        return None
    try:
        "a".encode(str(value))  # Refuses codecs that are not text encodings, such as "zlib".
        return codecs.lookup(str(value)).name
    except (LookupError, ValueError):
        raise InputError(f"--encoding {quote(value)} is not known. Try utf-8, utf-16 or cp1252.") from None


def several(given: Any) -> list[Any]:
    """The values of an option that takes none, one or several."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def _missing(value: object) -> tuple[str, ...]:
    """Accept words, or a mapping from a column to its own, which is spelled COLUMN=TEXT."""
    if isinstance(value, Mapping):
        return tuple(f"{column}={word}" for column, words in value.items() for word in several(words))
    return tuple(map(str, several(value)))


def _types(value: object) -> dict[str, str]:
    """Accept a mapping, or the command line's COLUMN=KIND strings."""
    if isinstance(value, Mapping):
        pairs = [(str(column), kind) for column, kind in value.items()]
    else:
        pairs = [str(text).rpartition("=")[::2] for text in several(value)]
    if any(not column for column, _ in pairs):
        raise InputError(f"--type is written COLUMN=KIND, where KIND is one of {', '.join(KINDS)}.")
    first: dict[str, str] = {}
    for column, kind in pairs:
        if first.setdefault(column, kind) != kind:
            raise InputError(f"--type gives {quote(column)} two kinds. Keep one.")
    return {column: _kind(f"--type for {quote(column)}", str(kind)) for column, kind in pairs}


def _kind(flag: str, given: str) -> str:
    """One of the kinds, or date:FORMAT."""
    kind, _, format = given.partition(":")
    if kind.lower() != "date" or not format:
        return check_choice(flag, given.lower(), (*KINDS, "date:FORMAT"))
    with suppress(ValueError, re.error):
        if "%" in format and datetime.strptime(SOME_TIME.strftime(format), format):
            return f"date:{format}"
    raise InputError(f"{flag}: {quote(format)} is not a format of Python's strptime, such as %d.%m.%Y.")


def prefix_rows(columns: int) -> int:
    """How many rows decide the kinds of a table this wide."""
    return max(200, min(PREFIX_ROWS, PREFIX_CELLS // max(columns, 1)))


def check_columns(count: int, name: str) -> None:
    if count > COLUMNS:
        raise InputError(
            f"{name}: {count:,} columns is past the limit of {COLUMNS:,}. "
            "Save wider data in the LIBSVM format, or pass a SciPy sparse matrix."
        )
