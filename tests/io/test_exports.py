"""What other programs write is read, or named with a way to convert it."""

import gzip
import io
import pickle
import sqlite3
import struct
import tarfile
from contextlib import closing
from datetime import datetime, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from metricfit import InputError
from tests.io.tables import as_text, noted, read

ROWS = [(1.5, "a", 0), (2.5, "b", 1), (3.5, "a", 1)]


def lines(form):
    return "".join(form.format(*row, n=n) + "\n" for n, row in enumerate(ROWS, 1))


@pytest.mark.parametrize(
    "text",
    [
        '"x","kind","y"\n' + lines('"{n}",{},"{}",{}'),
        '"x" "kind" "y"\n' + lines('"row {n}" {} "{}" {}'),
        "x\tkind\ty\n" + lines("{n}\t{}\t{}\t{}"),
        "  x  | kind | y \n-----+------+---\n" + lines(" {} | {}    | {}") + "(3 rows)\n\n",
        "x,kind,y\n-,----,-\n" + lines("{},{},{}") + "\n(3 rows affected)\n",
        "+-----+------+---+\n| x   | kind | y |\n+-----+------+---+\n"
        + lines("| {} | {}    | {} |")
        + "+-----+------+---+\n3 rows in set (0.00 sec)\n",
        "| x | kind | y |\n|---|---|---|\n" + lines("| {} | {} | {} |"),
        "x\x01kind\x01y\n" + lines("{}\x01{}\x01{}"),
    ],
    ids=["R", "R spaces", "R bare", "psql", "sqlcmd", "mysql", "markdown", "hive"],
)
def test_the_output_of_r_and_database_clients(save, text):
    table = read(save(text))
    assert table.schema.features == ("x", "kind") and table.y.tolist() == [0, 1, 1]
    assert table.numbers[:, 0].tolist() == [1.5, 2.5, 3.5] and table.categories["kind"] == list("aba")


def test_one_field_too_many_is_still_an_error(save):
    with pytest.raises(InputError, match="line 2: the row has 3 fields"):
        read(save("x,y\n1.5,0,7\n2.5,1,7\n"))


@pytest.mark.parametrize("block_bytes", [1, 2**20])
def test_quotes_escaped_by_a_backslash(save, block_bytes):
    cells = [r'"say \"hi\", ok"', r'"5\""', '"two \\"\nlines"', r'"c:\dir\"']
    table = read(
        save("a,y\n" + "".join(f"{c},{n % 2}\n" for n, c in enumerate(cells))), block_bytes=block_bytes
    )
    assert table.categories["a"] == ['say "hi", ok', '5"', 'two " lines', "c:\\dir\\"]


def test_empty_parts_of_spark_are_passed_over(save, frame, tmp_path):
    save("", "part-0.csv")
    save(gzip.compress(b""), "part-1.csv.gz")
    save(frame, "part-2.csv")
    pq.write_table(pa.table({}), tmp_path / "part-3.parquet")
    table = read(tmp_path)
    assert table.y.tolist() == frame.y.tolist() and noted(table, "part-0.csv is empty")


def test_int96_times_in_the_year_9999(tmp_path):
    far = datetime(9999, 12, 31, tzinfo=timezone.utc)
    table = pa.table({"a": [far, datetime(2024, 1, 1, tzinfo=timezone.utc)], "y": [0, 1]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path / "t.parquet").dates[0, 0] == far.timestamp()


def test_a_parquet_footer_that_says_no_rows(tmp_path):
    pq.write_table(pa.table({"a": np.arange(50) / 2, "y": [0, 1] * 25}), path := tmp_path / "t.parquet")
    # In Thrift, the count of 50 rows stands just before the list of one row group.
    path.write_bytes(path.read_bytes().replace(b"\x16\x64\x19\x1c", b"\x16\x00\x19\x1c"))
    assert pq.read_metadata(path).num_rows == 0 and len(read(path).y) == 50


def test_long_parquet_strings_come_in_bounded_batches(tmp_path):
    cells = pa.DictionaryArray.from_arrays(np.arange(4000, dtype="i4") % 2, ["x" * 20_000, "y"])
    pq.write_table(
        pa.table({"id": cells, "a": np.arange(4000) / 7, "y": [0, 1] * 2000}),
        tmp_path / "t",
        store_schema=False,
    )
    table = read(tmp_path / "t", id="id")
    assert len(table.y) == 4000 and max(batch.ids.nbytes for batch in table.batches) < 5 * 2**20


def test_a_run_of_empty_lines_is_counted_and_keeps_the_line_numbers(save, frame):
    text = as_text(frame) + "\n" * 300_000
    assert noted(read(save(text)), "300,000 empty rows")
    with pytest.raises(InputError, match="line 300302"):
        read(save(text + "1,2\n"))
    with pytest.raises(InputError, match="line 1003"):
        read(save('{"a":1,"y":0}\n{"a":1,"y":1}' + "\n" * 1001 + "{"))


def test_a_stray_cell_far_down_a_workbook_is_named(tmp_path):
    openpyxl, _ = pytest.importorskip("openpyxl"), pytest.importorskip("python_calamine")
    book = openpyxl.Workbook()
    for row in [("x", "kind", "y"), *ROWS]:
        book.active.append(row)
    book.active["Z900000"].number_format = "0.0"  # A cell that is only formatted costs nothing.
    book.create_sheet("notes")["Z1048576"] = "x"
    book.save(path := tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r'"notes" reaches to Z1048576.*limit'):
        read(path)
    assert read(path, sheet=1).y.tolist() == [0, 1, 1]


def _written(path, frame, format):
    if format == "tar":
        with tarfile.open(path, "w:gz") as archive:
            archive.addfile(tarfile.TarInfo("t.csv"), io.BytesIO())
    elif format == "SQLite":
        with closing(sqlite3.connect(path)) as database:
            frame.to_sql("t", database)
    elif format == "pickle":
        path.write_bytes(pickle.dumps(frame))
    else:
        getattr(frame, f"to_{format.lower()}")(path)


@pytest.mark.parametrize("format", ["tar", "SQLite", "pickle", "Stata", "Feather", "ORC"])
def test_a_binary_format_that_is_not_read_is_named(tmp_path, format):
    _written(tmp_path / "t", pd.DataFrame(ROWS, columns=["x", "kind", "y"]), format)
    with pytest.raises(InputError, match=f"{format}.*which metricfit does not read. [A-Z]"):
        read(tmp_path / "t")


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("% made up\n\n@RELATION t\n@attribute y {0,1}\n@data\n0\n", "ARFF"),
        ("--\n-- A dump\n--\n\nSET client_encoding = 'UTF8';\n", "SQL dump"),
        ("CREATE TABLE t (\n x real,\n y integer\n);\n", "SQL dump"),
        (bytes(12) + b"\xc2\xea\x81\x60" + bytes(300), "SAS"),
        (b"$FL2@(#) IBM SPSS" + bytes(300), "SPSS"),
        ("<!DOCTYPE html>\n<p>Please log in", "web page"),
    ],
)
def test_a_format_is_named_by_its_start(save, content, name):
    with pytest.raises(InputError, match=name):
        read(save(content))


def test_a_locked_workbook_is_named(tmp_path):
    end, free = 0xFFFFFFFE, 0xFFFFFFFF

    def entry(name, kind, child):
        spelled = (name + "\0").encode("utf-16-le")
        return struct.pack("<64sHBB3I36xIQ", spelled, len(spelled), kind, 1, free, free, child, end, 0)

    magic = bytes.fromhex("d0cf11e0a1b11ae1")
    header = struct.pack("<8s16x5H6x10I", magic, 0x3E, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, end, 0, end, 0, 0)
    sectors = struct.pack("<2I", 0xFFFFFFFD, end).ljust(512, b"\xff")
    listing = (entry("Root Entry", 5, 1) + entry("EncryptedPackage", 2, free)).ljust(512, b"\0")
    (tmp_path / "t.xlsx").write_bytes(header.ljust(512, b"\xff") + sectors + listing)
    with pytest.raises(InputError, match="locked with a password"):
        read(tmp_path / "t.xlsx")
