"""The compiled LIBSVM parser must agree with the slow one on any bytes, at any block size."""

import io
import math
import random

import numpy as np

from fuzz.runner import mutated, run
from metricfit import InputError
from metricfit._io import arrow
from metricfit._io.formats.libsvm import Libsvm, Line, parse_line
from metricfit._io.options import ReadOptions
from metricfit._io.source import Wanted
from metricfit._io.streams import Origin

TOKENS = [
    *(bytes([byte]) for byte in b" \t\n:#-+.e09\0\xff"),
    *b"qid: nan inf e400 e-70 2147483646 2147483647 4294967297 18446744073709551617 1:1".split(),
    b"\r\n",
]


def _value(rng: random.Random) -> str:
    value = rng.gauss(0, 1) * 10 ** rng.randint(-8, 8)
    return rng.choice(["1", f"{value:.4f}", f"{value:+e}", repr(value), f"{value:.25f}", f"{value:.0f}."])


def _line(rng: random.Random) -> str:
    indices = rng.sample(range(rng.choice([8, 1000, 2**31 - 1])), rng.randrange(7))
    pairs = [f"{index}:{_value(rng)}" for index in (sorted(indices) if rng.random() < 0.8 else indices)]
    qid = [f"qid:{rng.randrange(50)}"] * (rng.random() < 0.2)
    fields = [rng.choice(["1", "-1", "+1", "0", "2.5", ""]), *qid, *pairs, rng.choice(["", "", "# 1:2"])]
    return rng.choice([" ", " ", "\t", "  "]).join(fields)


def _slowly(data: bytes) -> list[Line | None]:
    lines: list[Line | None] = []
    for raw in data.split(b"\n"):
        if raw.partition(b"#")[0].strip(bytes(range(33))):
            try:
                lines.append(parse_line(raw.decode(errors="replace")))
            except ValueError:
                lines.append(None)
    return lines


def _quickly(data: bytes, block_bytes: int, skip: bool) -> list[Line | None]:
    options = ReadOptions(encoding="utf-8", skip_bad_rows=skip)  # So that every byte reaches the kernel.
    source = Libsvm(Origin.of_stream(io.BytesIO(data), "fuzz"), options)
    lines: list[Line | None] = []
    for job in source.jobs(Wanted([0, 1]), block_bytes, consume=True):
        chunk = job.parse()
        assert chunk.sparse is not None
        chunk.sparse.check_format(full_check=True)
        labels, qids = arrow.floats(chunk.columns[0]), chunk.columns[1].to_pylist()
        for row in range(chunk.rows):
            span = slice(*chunk.sparse.indptr[row : row + 2])
            assert (np.diff(chunk.sparse.indices[span]) > 0).all()
            entries = dict(zip(chunk.sparse.indices[span].tolist(), chunk.sparse.data[span].tolist()))
            line = Line(labels[row], -1 if qids[row] is None else qids[row], entries)
            lines.append(None if chunk.bad is not None and chunk.bad[row] else line)
    return lines


def case(rng: random.Random) -> None:
    data = "\n".join(_line(rng) for _ in range(rng.randint(1, 12))).encode()
    if rng.random() < 0.8:
        data = mutated(rng, data, TOKENS)
    data = b"# A first line, which fixes how lines end.\n" + data
    expected, skip = _slowly(data), rng.random() < 0.7
    try:
        found = _quickly(data, rng.choice([1, 100, 1200, 2**16]), skip)
    except InputError as error:
        assert not skip and None in expected and ", line " in str(error), error
        return
    assert [line is None for line in found] == [line is None for line in expected], data
    for ours, slow in zip(filter(None, found), filter(None, expected)):
        known = {index: value for index, value in sorted(slow.entries.items()) if not math.isnan(value)}
        assert ours.qid == slow.qid and list(ours.entries) == list(known), data
        values = [ours.label, *ours.entries.values()], [slow.label, *known.values()]
        assert np.allclose(*values, rtol=1e-7, atol=2e-45, equal_nan=True), data


if __name__ == "__main__":
    run(case)
