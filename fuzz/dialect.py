"""A table must read the same in any dialect. Damaged, it must be read or refused alike by every path."""

import codecs
import csv
import io
import random
from datetime import datetime, timedelta, timezone
from typing import Any
from unittest import mock

import numpy as np

from fuzz.runner import mutated, run
from metricfit import InputError
from metricfit._io import options
from metricfit._io.file_plan import Purpose
from metricfit._io.formats.delimited import Delimited
from metricfit._io.options import ReadOptions
from metricfit._io.schema import Roles, Schema
from metricfit._io.source import ReadStats
from metricfit._io.table import open_table

TOKENS = [
    *(bytes([byte]) for byte in b',;\t|"\n .-%(e19\0\xe9'),
    b"\r\n",
    b'""',
    b', "',
    b"sep=;\n",
    b"1,234",
]
WORDS = ["red", "café", "a, b", 'say "hi"', "x;y", "two\nlines", "5'11\"", "a|b"]
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d 00:00"]


def _number(value: float, comma: bool, style: int) -> str:
    text = [f"{value:.2f}", f"{value:,.2f}", f"€{value:,.2f}", f"{value:.12e}", f"{value:.2f} USD"][style]
    if style == 2 and value < 0:
        text = f"({text.replace('-', '')})"
    return text.translate(str.maketrans(".,", ",.")) if comma else text


def _table(rng: random.Random) -> tuple[list[list[str]], dict[str, list[Any]]]:
    """Rows of text under a header, and the values that they stand for."""
    count, comma = rng.choice([4, 12, 150]), rng.random() < 0.3
    words, form = rng.choice([WORDS[:2], WORDS]), rng.choice(DATE_FORMATS)
    truth: dict[str, list[Any]] = {"label": [row % 2 for row in range(count)]}
    cells = {"label": [["no", "yes"][y] for y in truth["label"]]}
    for name in ("amount", "net (EUR)", "x, y")[: rng.randint(1, 3)]:
        style = rng.choice([0, 0, 0, 1, 2, 3, 4])
        truth[name] = [round(rng.gauss(0, 3000), 2) for _ in range(count)]
        cells[name] = [_number(value, comma, style) for value in truth[name]]
    if rng.random() < 0.7:
        cells["kind"] = rng.choices(words, k=count)
        truth["kind"] = [" ".join(word.split()) for word in cells["kind"]]
    if rng.random() < 0.4:
        days = [datetime(2021, 1, 25, tzinfo=timezone.utc) + timedelta(9 * row) for row in range(count)]
        truth["day"], cells["day"] = [day.timestamp() for day in days], [day.strftime(form) for day in days]
    order = rng.sample(list(cells), len(cells))
    return [order, *map(list, zip(*(cells[name] for name in order)))], truth


def _saved(rng: random.Random, rows: list[list[str]]) -> bytes:
    sep, end = rng.choice(",,;\t|"), rng.choice(["\n", "\n", "\r\n"])
    if rng.random() < 0.2:
        rows.insert(rng.randint(2, len(rows)), rng.choice([[], [""] * len(rows[0])]))
    if rng.random() < 0.2:
        rows = [[*row, ""] if row else row for row in rows]
    if rng.random() < 0.2:
        rows = [["Monthly report"] + [""] * rng.choice([0, len(rows[0]) - 1]), [], *rows]
    text = io.StringIO()
    quoting: Any = rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    csv.writer(text, delimiter=sep, lineterminator=end, quoting=quoting).writerows(rows)
    start = f"sep={sep}{end}" if rng.random() < 0.1 else ""
    return codecs.encode(
        start + text.getvalue(), rng.choice(["utf-8"] * 3 + ["utf-8-sig", "utf-16", "cp1252"])
    )


def _read(data: bytes, flags: ReadOptions, block_bytes: int) -> dict[str, list[Any]] | None:
    """Each column's values, or None if the data is refused."""
    try:
        table, tally = open_table(io.BytesIO(data), flags, block_bytes=block_bytes), ReadStats()
        schema = table.infer(Roles(target="label"))[0]
        batches = list(table.parts[0].batches(Purpose(schema, training=True), tally))
    except InputError:
        return None
    assert Schema.from_state(schema.to_state()) == schema
    assert ReadStats.from_state(tally.to_state()).to_state() == tally.to_state()
    values = np.concatenate([np.c_[batch.y, batch.numbers, batch.dates] for batch in batches])
    assert not np.isinf(values).any()
    cells = np.ma.masked_invalid(values).T.tolist()
    columns = dict(zip(["label", *schema.numbers, *schema.dates], cells))
    for j, name in enumerate(schema.categories):
        coded = [batch.categories[j] for batch in batches]
        columns[name] = [[*words, None][code] for codes, words in coded for code in codes]
    return columns


def case(rng: random.Random) -> None:
    rows, truth = _table(rng)
    data, flags = _saved(rng, rows), ReadOptions(skip_bad_rows=rng.random() < 0.7)
    damaged = rng.random() < 0.6
    data = mutated(rng, data, TOKENS) if damaged else data
    usual = _read(data, flags, 2**20)
    assert damaged or usual == truth, data
    with mock.patch.object(options, "COMPILED_BYTES", 0):
        assert _read(data, flags, 1) == usual, data
    with mock.patch.object(Delimited, "_arrow", return_value=None):
        assert _read(data, flags, 2**20) == usual, data


if __name__ == "__main__":
    run(case)
