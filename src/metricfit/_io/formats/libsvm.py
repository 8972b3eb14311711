"""LIBSVM text: a label, perhaps a qid, then index:value pairs. An index is a column as it is written."""

import math
import re
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from metricfit._errors import quote
from metricfit._io import arrow, options
from metricfit._io.blocks import Block, TextSource
from metricfit._io.formats.kernels import ODD, UNSORTED, parse_libsvm
from metricfit._io.source import Chunk, Job, Jobs, Wanted
from metricfit._io.words import MISSING, fold
from metricfit._types import Array

_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)")
_LARGEST = float(np.finfo(np.float32).max)


class Line(NamedTuple):
    label: float
    qid: int
    entries: dict[int, float]  # NaN where the value is missing.


def _number(text: str) -> float:
    if _NUMBER.fullmatch(text):
        return float(text) if abs(float(text)) <= _LARGEST else math.nan
    if text in MISSING and text not in ("", "-", "."):
        return math.nan
    raise ValueError(f"{quote(text)} is not a number")


def parse_line(text: str) -> Line:
    """Parse one line slowly, or raise a ValueError that says what is wrong with it."""
    fields = fold(re.sub("[\0- ]", " ", text.partition("#")[0])).split()
    label = _number(fields.pop(0)) if fields and ":" not in fields[0] else math.nan
    qid, entries = -1, {}
    for field in fields:
        index, colon, value = field.partition(":")
        if index == "qid" and re.fullmatch("[0-9]{1,18}", value):
            qid = int(value)
        elif not colon or not re.fullmatch("[0-9]+", index):
            raise ValueError(f"{quote(field)} is not of the form index:value")
        elif len(index := index.lstrip("0") or "0") > 10 or int(index) > options.INDEX:
            raise ValueError(f"the index {index[:30]} is past the limit of {options.INDEX}")
        elif int(index) in entries:
            raise ValueError(f"the index {index} is given twice")
        else:
            entries[int(index)] = _number(value)
    return Line(label, qid, entries)


class Libsvm(TextSource):
    format = "libsvm"
    sparse = True

    def read_header(self, expected: Collection[str]) -> list[str]:
        return ["label", "qid"]

    def read_rows(self, wanted: Wanted, block_bytes: int, consume: bool) -> Jobs:
        for block, position in self.blocks(block_bytes, consume):
            yield Job(partial(self._parse, block), position)

    def _parse(self, block: Block) -> Chunk:
        data = block.data
        if block.newline != ord("\n"):  # The kernel needs exactly the line ends that were counted.
            data = data.replace(b"\n", b" ").replace(b"\r", b"\n")
        if not data.endswith(b"\n"):
            data = data + b"\n"
        rows, labels = np.empty((block.lines + 1, 5), np.int64), np.empty(block.lines + 1)
        indices, values = np.empty(len(data) // 4 + 1, np.int32), np.empty(len(data) // 4 + 1, np.float32)
        count = parse_libsvm(np.frombuffer(data, np.uint8), options.INDEX, rows, labels, indices, values)
        ends, lines, starts, qids, states = rows[:count].T
        indptr, labels = np.append(0, ends), labels[:count]
        indices, values = indices[: indptr[-1]], values[: indptr[-1]]
        chunk = Chunk(count, {}, self.by_line(lines + block.first_line))
        if (states == UNSORTED).any():
            states[_sort_rows(indptr, indices, values)] = ODD
        if len(odd := np.flatnonzero(states == ODD)):
            texts = [data[start : data.index(b"\n", start)].decode(errors="replace") for start in starts[odd]]
            parsed = self._parse_odd(chunk, odd, texts, lines[odd] + block.first_line)
            labels[odd], qids[odd] = [line.label for line in parsed], [line.qid for line in parsed]
            indptr, indices, values = _replace_rows(indptr, indices, values, odd, parsed)
        # Filled in afterwards, because SciPy's constructor would copy these views of larger arrays.
        chunk.sparse = matrix = sp.csr_matrix((count, int(indices.max(initial=0)) + 1), dtype=np.float32)
        matrix.data, matrix.indices, matrix.indptr = values, indices, indptr.astype(np.int32)
        chunk.sparse.has_canonical_format = True
        chunk.columns = {0: _label_column(labels), 1: arrow.from_numpy(qids, qids < 0)}
        return chunk

    def _parse_odd(self, chunk: Chunk, rows: Array, texts: list[str], lines: Array) -> list[Line]:
        parsed = []
        for row, text, line in zip(rows.tolist(), texts, lines.tolist()):
            try:
                label, qid, entries = parse_line(text)
            except ValueError as error:
                self.refuse_row(line, str(error))
                chunk.bad = np.zeros(chunk.rows, bool) if chunk.bad is None else chunk.bad
                chunk.bad[row] = True
                label, qid, entries = math.nan, -1, {}
            known = {index: entries[index] for index in sorted(entries) if not math.isnan(entries[index])}
            chunk.tally.count("missing entries", len(entries) - len(known))
            parsed.append(Line(label, qid, known))
        return parsed


def _label_column(labels: Array) -> arrow.Column:
    blank = np.isnan(labels)
    whole = np.where(blank | (np.abs(labels) > 2**53), 0, labels).round()
    return arrow.from_numpy(whole.astype(np.int64) if ((whole == labels) | blank).all() else labels, blank)


def _sort_rows(indptr: Array, indices: Array, values: Array) -> Array:
    """Sort each row's entries in place, and return the rows that repeat an index."""
    rows = np.repeat(np.arange(len(indptr) - 1, dtype=np.int64), np.diff(indptr))
    keys = rows << 32 | indices
    order = np.argsort(keys, kind="stable")
    indices[:], values[:] = indices[order], values[order]
    return rows[1:][np.diff(keys[order]) == 0]


def _replace_rows(
    indptr: Array, indices: Array, values: Array, rows: Array, lines: list[Line]
) -> tuple[Array, Array, Array]:
    lengths = np.diff(indptr)
    replaced = np.zeros(len(lengths), bool)
    replaced[rows] = True
    kept = ~np.repeat(replaced, lengths)
    lengths[rows] = [len(line.entries) for line in lines]
    fresh = np.repeat(replaced, lengths)
    new_indices, new_values = np.empty(len(fresh), np.int32), np.empty(len(fresh), np.float32)
    new_indices[~fresh], new_values[~fresh] = indices[kept], values[kept]
    new_indices[fresh] = [index for line in lines for index in line.entries]
    new_values[fresh] = [value for line in lines for value in line.entries.values()]
    return np.append(0, np.cumsum(lengths)), new_indices, new_values
