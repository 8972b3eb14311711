"""SQLite, DuckDB and PostgreSQL as data, and as the place for predictions. The peers' own drivers check."""

import json
import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import Mock
from uuid import uuid4

import duckdb
import numpy as np
import psycopg
import pytest

import metricfit
from metricfit import InputError
from metricfit._io import databases
from tests import postgres
from tests.events.payments import model, quietly, split

SECRET = "hun/ter2?x"
COLUMNS = 'tx TEXT, "at" TIMESTAMP, card TEXT, shop INTEGER, amount NUMERIC(12, 2), fraud INTEGER'


class Database:
    def __init__(self, kind, folder):
        self.kind, self.path, self.name = kind, folder / f"shop.{kind}", f"db{uuid4().hex}"
        self.url = f"{kind}:///{self.path}"
        if kind == "postgresql":
            with psycopg.connect(postgres.address(), autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {self.name}")
                self.url = f"postgresql://postgres:hunter2@/{self.name}?host={connection.info.host}"

    @contextmanager
    def connected(self):
        opening = {
            "sqlite": lambda: sqlite3.connect(self.path),
            "duckdb": lambda: duckdb.connect(self.path),
            "postgresql": lambda: psycopg.connect(postgres.address(), dbname=self.name),
        }
        with closing(opening[self.kind]()) as connection:
            yield connection
            connection.commit()

    def run(self, sql):
        with self.connected() as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def fill(self, name, table):
        rows = ", ".join(map(repr, table.astype({"at": str}).itertuples(index=False, name=None)))
        self.run(f"CREATE TABLE {name} ({COLUMNS})")
        self.run(f"INSERT INTO {name} VALUES {rows}")


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request, tmp_path):
    database, (past, today) = Database(request.param, tmp_path), split()
    database.fill("past", past[-2_000:])
    database.fill("today", today[:400])
    return database


def test_tables_and_queries_score_as_frames_do(database):
    past, today = split()
    expected = quietly(model().decision_function, today[:400], past=past)
    for data, options in [
        (database.url, {"table": "today", "past": "past"}),
        (database.url, {"query": "SELECT * FROM today;", "past": "SELECT * FROM past WHERE shop >= 0"}),
        (f"{database.url}#today", {"past": past}),
        (today[:400], {"past": f"{database.url}#past"}),
    ]:
        np.testing.assert_array_equal(quietly(model().decision_function, data, **options), expected)


def test_the_queue_replaces_only_its_own_table(database, monkeypatch):
    def write(into="queue", **options):
        return quietly(model().queue, database.url, table="today", past="past", into=into, **options)

    queue = write()
    database.run("CREATE VIEW first AS SELECT * FROM queue")
    write(top=2)
    assert database.run("SELECT count(*) FROM first") == [(2 * len(set(queue["period"].to_pylist())),)]
    database.run("DROP VIEW first")
    write(explain=1)
    rows = database.run("SELECT tx, score FROM queue ORDER BY period, score DESC, row")
    assert rows == list(zip(queue["tx"].to_pylist(), queue["score"].to_pylist()))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for kind in databases.Database.__subclasses__():  # By then the earlier table has been dropped.
            patch.setattr(kind, "insert", Mock(side_effect=KeyboardInterrupt))
        write(top=1)
    assert len(database.run("SELECT reason_1 FROM queue")) == len(queue)

    database.run("ALTER TABLE queue ADD COLUMN verdict TEXT")
    for name in ("queue", "past"):
        with pytest.raises(InputError, match="was not replaced"):
            write(name)
    assert database.run("SELECT count(*) FROM past") == [(2_000,)]
    write('a"; DROP TABLE past; --')
    assert len(database.run('SELECT * FROM "a""; DROP TABLE past; --"')) == len(queue) and database.run(
        "SELECT 1 FROM past"
    )


def test_errors_name_the_cause_and_reading_changes_nothing(database):
    for options, message in [
        ({}, 'with --table or --query. Its tables are .*"today"'),
        ({"table": "nothing"}, "cannot be read.*nothing"),
        ({"query": "DELETE FROM today RETURNING *"}, "cannot be read"),
        ({"query": "SELECT * FROM today WHERE shop < 0"}, "no rows"),
        ({"table": "today", "query": "SELECT 1"}, "only one"),
    ]:
        with pytest.raises(InputError, match=message) as caught:
            metricfit.fit(database.url, target="fraud", **options)
        assert "hunter2" not in str(caught.value)
    assert database.run("SELECT count(*) FROM today") == [(400,)]


def test_a_password_is_never_shown_or_saved(tmp_path, cli):
    database = Database("postgresql", tmp_path)
    database.fill("past", split()[0][-3_000:])
    flags = (
        "--table past --target fraud --time at --entity card --model linear -o m.mfit --report r.html --json"
    )
    fitted = cli("fit", database.url, "--past", f"{database.url}#past", *flags.split())
    query = "SELECT * FROM past WHERE \"at\" >= '2024-04-01'"
    scored = cli(
        "predict",
        "m.mfit",
        database.url,
        "--query",
        query,
        "--past",
        "past",
        "--into",
        f"{database.url}#scores",
    )
    assert (
        json.loads(fitted.out)["rows"] == 3_000
        and scored.status == 0
        and database.run("SELECT 1 FROM scores")
    )
    shown = [fitted.out, fitted.err, scored.out, scored.err, (tmp_path / "r.html").read_text()]
    shown.append(json.dumps(metricfit.load(tmp_path / "m.mfit").info()))
    host = database.url.partition("?")[2]
    for url in (f"postgresql://me:{SECRET}@/none?{host}", f"postgresql:///none?{host}&password=hun@ter2%zz"):
        shown.append((failed := cli("fit", url, *flags.split())).err)
        assert failed.status == 2
    assert not any(piece in text for text in shown for piece in ("hunter2", "hun/", "hun@", "ter2"))


def test_a_databases_own_types_are_read(tmp_path):
    database, key = Database("postgresql", tmp_path), uuid4()
    database.run("CREATE TYPE plan AS ENUM ('gold')")
    cells = {"key": f"'{key}'::uuid", "part": "1::numeric / 8", "plan": "'gold'::plan", "fee": "3.5::money"}
    cells |= {
        "wait": "interval '1 min'",
        "long": "12345678901234567891::numeric",
        "score": "1",
        "more": "ARRAY[1]",
    }
    database.run(f"CREATE TABLE t AS SELECT {', '.join(f'{cell} AS {name}' for name, cell in cells.items())}")
    fitted = quietly(
        metricfit.fit, {"score": np.arange(40) / 80, "y": np.arange(40) > 19}, target="y", model="linear"
    )
    (row,) = quietly(fitted.explain, database.url, top=0, keep=list(cells)[:6]).to_pylist()
    assert list(row.values())[1:7] == [str(key), 0.125, "gold", 3.5, 60, "12345678901234567891"]


def test_a_column_of_sqlite_may_change_its_type(tmp_path, monkeypatch):
    monkeypatch.setattr("metricfit._io.databases._BATCH_ROWS", 2)
    database = Database("sqlite", tmp_path)
    database.run("CREATE TABLE t (score, fraud)")
    database.run("INSERT INTO t VALUES (1, 0), (2, 0), (2.5, 1), ('3', 1)")
    assert (
        quietly(metricfit.evaluate, database.url, scores="score", target="fraud")["metrics"]["auc"]["value"]
        == 1
    )
    with pytest.raises(InputError, match="four slashes"):
        metricfit.evaluate("sqlite:///tmp/none.db", scores="score", target="fraud")
