"""Telling a file's format from its first bytes, and from its name where they do not tell."""

import re
from collections.abc import Collection

from metricfit._errors import InputError
from metricfit._io.bytes.blocks import as_utf8, decode
from metricfit._io.bytes.listing import suffix
from metricfit._io.bytes.streams import Origin, peek
from metricfit._io.formats.hive import Partitioned
from metricfit._io.formats.others import refuse_other_format
from metricfit._io.options import ReadOptions
from metricfit._io.source import Jobs, Source, Wanted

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
