"""Formats that metricfit does not read: how to know each, and how to convert it."""

import re

from metricfit._errors import InputError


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
