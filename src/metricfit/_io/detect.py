"""Telling a file's text encoding and its format from its first bytes."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from metricfit._errors import InputError
from metricfit._io.options import ReadOptions
from metricfit._io.streams import Origin, Pieces, peek, pieces_of, suffix

# A table has too few words to tell code pages apart: given more, chardet takes "Größe" for Chinese and "£12"
# for Thai. So Windows-1252 stands for whichever the model or the default names.
_WESTERN = "Windows-1252"
_ENCODINGS = ("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", _WESTERN)
_EVIDENCE = 1024  # In bytes, whatever the size of a block.


class TextFile:
    """A file's text in UTF-8, without a byte-order mark.

    ASCII says nothing of the encoding, so that is settled at the first other byte, however late it comes.
    """

    def __init__(self, file: Any, name: str, encoding: str | None, code_page: str | None = None) -> None:
        head, self._file = peek(file, _EVIDENCE)
        self.name, self.encoding, self._code_page = name, encoding, code_page or _WESTERN
        if head.startswith(codecs.BOM_UTF8):
            self._file.read(len(codecs.BOM_UTF8))
        if b"\0" in head and encoding in (None, "utf-16"):  # "utf-16" leaves the byte order open.
            self.encoding = self._detect(head)
        if self.encoding not in (None, "utf-8"):
            self._file = Pieces(self._transcoded(pieces_of(self._file), 1))

    def _detect(self, data: bytes) -> str | None:
        import chardet

        found = chardet.detect(data, include_encodings=_ENCODINGS)["encoding"] or "ascii"
        return {_WESTERN: self._code_page, "ascii": None}.get(found, found)

    def read(self, size: int, before: bytes | bytearray = b"", line: int = 1) -> bytearray:
        """`before`, which starts on `line`, and then more text: `size` bytes in all, unless the file ends."""
        data, filled = bytearray(size), len(before)
        data[:filled] = before
        while filled < size and (count := self._file.readinto(memoryview(data)[filled:])):
            filled += count
        del data[filled:]
        if self.encoding or np.frombuffer(data, np.uint8).max(initial=0) < 128:
            return data
        start = int((np.frombuffer(data, np.uint8) >= 128).argmax())
        rest = bytes(data[start:]) + self._file.read(_EVIDENCE)
        # One line decides, so that a stray byte further on is an error, and does not garble all the others.
        self.encoding = self._detect(rest[:_EVIDENCE].splitlines(keepends=True)[0]) or "utf-8"
        unread = pieces_of(self._file, rest)
        if self.encoding != "utf-8":
            unread = self._transcoded(unread, line + data.count(b"\n", 0, start))
        self._file = Pieces(unread)
        return self.read(size, data[:start], line)

    def _transcoded(self, pieces: Iterator[bytes], line: int) -> Iterator[bytes]:
        encoding = self.encoding or "utf-8"
        try:
            for number, text in enumerate(codecs.iterdecode(pieces, encoding)):
                line += text.count("\n")
                yield (text if number else text.removeprefix("\ufeff")).encode("utf-8", "replace")
        except UnicodeError as error:
            raise invalid_text(self.name, line, encoding, error) from None


def invalid_text(name: str, line: int, encoding: str, error: UnicodeError) -> InputError:
    """The error for bytes that start on `line` and could not be decoded."""
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].count(b"\n")
    return InputError(
        f"{name}, line {line}: this is not valid {encoding}. Give the right --encoding, or export it again."
    )


def _through(reader: str, writer: str = "to_parquet") -> str:
    return f'Convert it, as with {reader}.{writer}("table.parquet").'


_EXPORT = "Export the table as CSV or Parquet."
_UNPACK = "Unpack it, and give the file or folder."
# Formats that are not read: a pattern of the first bytes, the format, and the remedy.
_OTHER_BINARY = [
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "a SAS file", _through("pandas.read_sas(path)")),
    (rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\x00", "a Stata file", _through("pandas.read_stata(path)")),
    (rb"\$FL[23]@", "an SPSS file", _through("pandas.read_spss(path)")),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb".{8}DUCK.\0", "a DuckDB database", _EXPORT),
    (rb"PGDMP[\0-\x08]", "a PostgreSQL dump", "Restore it. " + _EXPORT),
    (rb".{257}ustar(?:\x0000|  \0)", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7z or RAR archive", _UNPACK),
    (rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY", "packed with LZ4 or Snappy", _UNPACK),
    (rb"ORC.{0,8}[\0-\x08]", "an ORC file", _through("pandas.read_orc(path)")),
    (rb"Obj\x01", "an Avro file", _through("polars.read_avro(path)", "write_parquet")),
    (rb"ARROW1\0|FEA1\0", "a Feather (Arrow IPC) file", _through("pandas.read_feather(path)")),
    (rb"\x89HDF", "an HDF5 file", _through("pandas.read_hdf(path)")),
    (rb"\x93NUMPY", "a NumPy file", "Load it in Python, and give the matrix."),
    (rb"\x80[\x02-\x05]", "a Python pickle", "If you trust it, load it and give the frame."),
    (rb"RD[XA][23]\n|X\n\0\0\0", "an R data file", "Load it in R, and save it with write.csv."),
    (rb"%PDF-\d", "a PDF document", _EXPORT),
]
_SQL = (
    r"create (?:table|database|schema) |insert into |drop table |set \w+ ?=|pragma |begin(?: transaction)?;"
)
# The same for the start of the text.
_OTHER_TEXT = [
    (r"\[\s*\{", "a JSON array", "Write one object on each line (JSON Lines)."),
    (
        r"(?:%.*\n)*@relation\s",
        "an ARFF file",
        "Load it with scipy.io.arff.loadarff(path), and give its first result or save that as CSV.",
    ),
    (rf"(?:(?:--|/\*|\\\w).*\n)*(?:{_SQL})", "an SQL dump", "Load it into its database. " + _EXPORT),
    (r"<\?xml |<!doctype html|<html[ >]", "XML or a web page", _EXPORT),
]
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LIBSVM_LINE = re.compile(r"(?:[-+.\d][-+.\de]*(?: |$))?(?:(?:qid|\d+):[^\s,;:]*(?: |$))*")


def detect_format(origin: Origin, options: ReadOptions) -> str | None:
    """A file's format by its first bytes, or by its name where they do not tell. None if it is empty."""
    with origin.open() as (file, _):
        head, file = peek(file, 512)
        if head.startswith(b"PAR1") and not head[4:8].decode("latin-1").isprintable():
            return "parquet"
        if head.startswith(_WORKBOOK):
            return "excel"
        _refuse_other_format(origin.name, _OTHER_BINARY, head, re.DOTALL)
        encoding = options.encoding or (None if b"\0" in head else "utf-8")  # Only ASCII tells formats apart.
        text = TextFile(file, origin.name, encoding).read(2**16).decode(errors="replace")
    if not text:
        return None
    lines = "\n".join(filter(None, map(str.strip, text.split("\n"))))
    _refuse_other_format(origin.name, _OTHER_TEXT, lines, re.IGNORECASE)
    if re.match(r'\s*\{\s*["}]', text):
        return "jsonl"
    if options.sep is None and ":" in text and _is_libsvm(text):
        return "libsvm"
    if suffix(origin.name) in (".libsvm", ".svm", ".svmlight"):
        return "libsvm"
    return "jsonl" if suffix(origin.name) in (".jsonl", ".ndjson") else "csv"


def _refuse_other_format(file: str, known: list[tuple[Any, str, str]], start: Any, flags: int) -> None:
    for pattern, format, remedy in known:
        if re.match(pattern, start, flags):
            raise InputError(f"{file}: this is {format}, which metricfit does not read. {remedy}")


def _is_libsvm(text: str) -> bool:
    lines = [" ".join(line[:2000].partition("#")[0].split()[:20]) for line in text.splitlines()]
    fitting = [line for line in lines if line and _LIBSVM_LINE.fullmatch(line)]
    filled = [line for line in lines if line]
    return (
        any(":" in line for line in fitting) and fitting[0] == filled[0] and len(fitting) >= len(filled) / 2
    )
