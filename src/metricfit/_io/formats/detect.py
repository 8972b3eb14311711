"""Telling a file's format from its first bytes, and from its name where they do not tell."""

import re
from collections.abc import Collection, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from metricfit._errors import InputError
from metricfit._io import arrow
from metricfit._io.blocks import as_utf8, decode
from metricfit._io.options import ReadOptions
from metricfit._io.source import Chunk, Job, Jobs, Source, Wanted
from metricfit._io.streams import Origin, peek, suffix


def _through(reader: str) -> str:
    return f'Convert it, as with {reader}.to_parquet("table.parquet").'


_EXPORT = "Export the table as CSV or Parquet."
_UNPACK = "Unpack it, and give the file or folder."
# A pattern of the first bytes, the format, and the remedy.
_BINARY = [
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
    (
        rb"Obj\x01",
        "an Avro file",
        'Convert it, as with polars.read_avro(path).write_parquet("table.parquet").',
    ),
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
_TEXT = [
    (r"\[\s*\{", "a JSON array", "Write one object on each line (JSON Lines)."),
    (
        r"(?:%.*\n)*@relation\s",
        "an ARFF file",
        "Load it with scipy.io.arff.loadarff(path), and give its first result or save that as CSV.",
    ),
    (rf"(?:(?:--|/\*|\\\w).*\n)*(?:{_SQL})", "an SQL dump", "Load it into its database. " + _EXPORT),
    (r"<\?xml |<!doctype html|<html[ >]", "XML or a web page", _EXPORT),
]
_IN_BYTES = [(re.compile(pattern, re.DOTALL), name, remedy) for pattern, name, remedy in _BINARY]
_IN_TEXT = [(re.compile(pattern, re.IGNORECASE), name, remedy) for pattern, name, remedy in _TEXT]


def refuse_other_format(file: str, head: bytes, text: str) -> None:
    """`head` has the first 512 bytes, and `text` the start of the file as text."""
    lines = "\n".join(filter(None, map(str.strip, text.split("\n"))))
    found = [(name, remedy) for pattern, name, remedy in _IN_BYTES if pattern.match(head)]
    found += [(name, remedy) for pattern, name, remedy in _IN_TEXT if pattern.match(lines)]
    for name, remedy in found:
        raise InputError(f"{file}: this is {name}, which metricfit does not read. {remedy}")


def _folder_value(text: str) -> arrow.Column:
    """A folder's name has no type, so a whole number in it is a number."""
    number = float(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else np.nan
    return arrow.mixed(arrow.strings([text]), np.array([number]))


class Partitioned(Source):
    """A file under folders named key=value, each of which adds a constant column."""

    def __init__(self, inner: Source, values: dict[str, str]) -> None:
        self.inner, self.values = inner, values
        self.name, self.format, self.typed = inner.name, inner.format, inner.typed
        self._added: dict[int, str] = {}

    def names(self, expected: Collection[str]) -> list[str]:
        own = self.inner.names(expected)
        self.separator, self.remarks = self.inner.separator, self.inner.remarks
        self.indexes, self.omitted = self.inner.indexes, self.inner.omitted
        keys = [key for key in self.values if key not in own]
        self._added = {at: self.values[key] for at, key in enumerate(keys, len(own))}
        return own + keys

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        columns = [at for at in wanted.columns if at not in self._added] or [0]
        own = Wanted(columns, wanted.plain - set(self._added), wary=wanted.wary)
        with closing(self.inner.jobs(own, block_bytes, consume=consume)) as jobs:
            for job in jobs:
                yield Job(partial(self._extended, job), job.position)

    def _extended(self, job: Job) -> Chunk:
        chunk = job.parse()
        rows = np.zeros(chunk.rows, np.int32) if chunk.bad is None else -chunk.bad.astype(np.int32)
        chunk.columns.update(
            {at: arrow.take(_folder_value(value), rows) for at, value in self._added.items()}
        )
        return chunk

    def expect(self, names: Sequence[str]) -> bool:
        return self.inner.expect(names)

    def row_count(self) -> int | None:
        return self.inner.row_count()

    def split(self, count: int) -> list[tuple[Source, int]]:
        return [(Partitioned(piece, self.values), before) for piece, before in self.inner.split(count)]


_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LIBSVM_LINE = re.compile(r"(?:[-+.\d][-+.\de]*(?: |$))?(?:(?:qid|\d+):[^\s,;:]*(?: |$))*")
_BY_SUFFIX = {
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}


def detect_format(origin: Origin, options: ReadOptions) -> str | None:
    """None for a file that is empty."""
    with origin.open() as (file, _):
        head, file = peek(file, 512)
        if head.startswith(b"PAR1") and not head[4:8].decode("latin-1").isprintable():
            return "parquet"
        if head.startswith(_WORKBOOK):
            return "excel"
        text = decode(as_utf8(file, options.encoding, origin.name)[0].read(2**16))[0]
    if not text:
        return None
    refuse_other_format(origin.name, head, text)
    if re.match(r'\s*\{\s*["}]', text):
        return "jsonl"
    if options.sep is None and ":" in text and _is_libsvm(text):
        return "libsvm"
    return _BY_SUFFIX.get(suffix(origin.name), "csv")


def _is_libsvm(text: str) -> bool:
    lines = [" ".join(line[:2000].partition("#")[0].split()[:20]) for line in text.splitlines()]
    fitting = [line for line in lines if line and _LIBSVM_LINE.fullmatch(line)]
    filled = [line for line in lines if line]
    return (
        any(":" in line for line in fitting) and fitting[0] == filled[0] and len(fitting) >= len(filled) / 2
    )


def open_source(origin: Origin, options: ReadOptions, *, may_be_empty: bool = False) -> Source:
    """The reader for a file. Each is imported on use: most runs need only one."""
    format = None if origin.size == 0 else options.format or detect_format(origin, options)
    if format is None and may_be_empty:
        return Nothing(origin.name)
    if format is None:
        raise InputError(f"{origin.name}: the file is empty. Check the step that wrote it.")
    source: Source
    if format == "parquet":
        from metricfit._io.formats.parquet import Parquet

        source = Parquet(origin, options)
    elif format == "libsvm":
        from metricfit._io.formats.libsvm import Libsvm

        return Libsvm(origin, options)
    elif format == "jsonl":
        from metricfit._io.formats.jsonl import JsonLines

        source = JsonLines(origin, options)
    elif format == "excel":
        from metricfit._io.formats.excel import Sheet

        source = Sheet(origin, options)
    else:
        from metricfit._io.formats.delimited import Delimited

        source = Delimited(origin, options)
    return Partitioned(source, origin.partition) if origin.partition else source


class Nothing(Source):
    """An empty file among others."""

    format = "empty"

    def __init__(self, name: str) -> None:
        self.name, self.remarks = name, (f"{name} is empty.",)

    def names(self, expected: Collection[str]) -> list[str]:
        return []

    def jobs(self, wanted: Wanted, block_bytes: int, *, consume: bool) -> Jobs:
        yield from ()
