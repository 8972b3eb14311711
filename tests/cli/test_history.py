import io
import sys
from pathlib import Path

import duckdb
import pytest

ROWS = """\
at,card,amount,fraud,note
2024-01-20,a,30,,@x
2024-01-01,a,10,1,
2024-01-19,a ,-20,0,"b,c"
2024-01-19,,5,0,007
"""
COMMAND = ["history", "t.csv", "--time", "at", "--entity", "card"]
ALL = [*COMMAND, "--amount", "amount", "--target", "fraud", "--label-delay", "1w", "--window", "30 days"]


@pytest.fixture(autouse=True)
def events(cli):
    Path("t.csv").write_text(ROWS)


def test_it_writes_the_same_rows_with_columns_added(cli):
    done = cli(*ALL, "-o", "out.csv")
    assert done.out == "Windows: 30d.\nWrote 4 rows with 5 added columns to out.csv.\n"
    assert "Escaped 1 cell" in done.err and "Skipped" not in done.err
    assert Path("out.csv").read_text().splitlines() == [
        "at,card,amount,fraud,note,card_count_30d,card_seconds_since_last,card_amount_ratio_30d,"
        "card_positives_30d,card_positive_share_30d",
        "2024-01-20,a,30,,'@x,2,86400,2,1,1",
        "2024-01-01,a,10,1,,0,,,0,",
        '2024-01-19,a ,-20,0,"b,c",1,1555200,-2,1,1',
        "2024-01-19,,5,0,007,,,,,",
    ]
    piped = cli(*ALL, "-o", "-", "--raw")
    assert piped.out == Path("out.csv").read_text().replace("'@", "@") and "Windows: 30d" in piped.err


def test_chosen_windows_are_printed_as_flags(cli):
    assert "pass --window 1d --window 7d." in cli(*COMMAND, "-o", "out.csv").out
    assert cli(*COMMAND, "-o", "out.parquet", "--json").json == {
        "rows": 4,
        "windows": ["1d", "7d"],
        "columns": ["card_count_1d", "card_count_7d", "card_seconds_since_last"],
        "findings": [],
        "notes": [],
    }


def test_the_query_runs_as_printed(cli):
    query = cli(*ALL, "--sql", "-o", "out.csv").out
    assert cli(*ALL, "--sql").out == query == cli(*ALL, "--sql", "--json").json["sql"] + ";\n"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("CREATE TABLE events AS FROM 't.csv'")
        found, written = (
            {row[5:] for row in connection.sql(q).fetchall()} for q in (query, "FROM 'out.csv'")
        )
    assert found == written and len(found) == 4


def test_the_query_is_utf8_and_never_steers_a_terminal(cli, monkeypatch):
    Path("t.csv").write_text(ROWS.replace("note", "客户").replace("fraud", "\x1b[2J"), "utf-8")
    done = cli(*COMMAND, "--sql")
    assert done.status == 2 and "\x1b" not in done.out + done.err
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli(*COMMAND, "--sql", "--ignore", "\x1b[2J").status == 0
    assert '"客户"' in stdout.buffer.getvalue().decode("utf-8")


@pytest.mark.parametrize(
    ("flags", "code", "rows"),
    [
        ("--since 2025-01-01 --window 1d", "no-events", 0),
        ("--target fraud --label-delay 30d", "long-delay", 4),
        ("--since 2024-01-19 --window 30d", "short-past", 3),
        ("--group card", "unused-option", 4),
    ],
)
def test_warnings(cli, flags, code, rows):
    result = cli(*COMMAND, *flags.split(), "-o", "out.csv", "--json").json
    assert [finding["code"] for finding in result["findings"] if finding["level"] == "warning"] == [code]
    assert result["rows"] == rows == len(Path("out.csv").read_text().splitlines()) - 1


def test_bad_rows_are_refused_or_left_out(cli):
    Path("t.csv").write_text(ROWS + "2024-01-21,a\n" + ROWS.partition("\n")[2] * 3)
    assert "line 6" in cli(*ALL, "-o", "out.csv").err
    result = cli(*ALL, "-o", "out.csv", "--skip-bad-rows", "--json").json
    assert result["rows"] == 16 and result["findings"][0]["code"] == "bad-rows"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target fraud", "labels that nobody had yet"),
        ("--label-delay 7d", "--label-delay needs --target"),
        ("--target fraud --label-delay 7", "--label-delay needs a unit"),
        ("--target fraud --label-delay 7d --positive x", "No row has the positive label"),
        ("--target fraud --label-delay 7d --entity fraud", "cannot be both --target and --entity"),
        ("--since 2024-01-19", "--since needs --window"),
        ("--since soon --window 1d", '"soon"'),
        ("--window 7", "--window needs a unit"),
        ("--window 0d", '"0d"'),
        ("--window 1m", '"1m"'),
        ("--window 99999999999w", "limit"),
        ("--time amount --window 1d", "holds numbers"),
        ("--entity crad", 'Did you mean "card"?'),
        ("-o t.csv", "also an input"),
        ("-o out.xlsx", "CSV or Parquet"),
        ("-o query.sql --sql", "CSV or Parquet"),
        ("-o - --json", "standard output"),
    ],
)
def test_refusals_leave_the_earlier_output(cli, flags, message):
    Path("out.csv").write_text("earlier")
    usual = {"--time": "at", "--entity": "card", "-o": "out.csv"}
    kept = [word for pair in usual.items() if pair[0] not in flags.split() for word in pair]
    done = cli("history", "t.csv", *kept, *flags.split())
    assert done.status == 2 and message in done.err
    assert Path("out.csv").read_text() == "earlier" and Path("t.csv").read_text() == ROWS


@pytest.mark.parametrize("flag", ["--time", "--entity", "-o"])
def test_required_flags(cli, flag):
    flags = {"--time": "at", "--entity": "card", "-o": "out.csv"}
    done = cli("history", "t.csv", *(word for pair in flags.items() if pair[0] != flag for word in pair))
    assert done.status == 2 and f"history needs {flag}" in done.err


def test_only_the_query_needs_an_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert cli(*COMMAND, "-o", "out.csv").status == 0
    done = cli(*COMMAND, "--sql")
    assert done.status == 2 and 'pip install ".[history]"' in done.err
