"""JSON Lines: one object on each line. Nested objects become columns such as "address.city"."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from metricfit._errors import quote
from metricfit._io import arrow, numbers, options, words
from metricfit._io.blocks import Block, TextSource
from metricfit._io.source import Chunk, Job, Jobs, Wanted, mask
from metricfit._io.streams import empty_file


class _Number(str):
    """A JSON number, kept as it was written, so that a long ID loses no digit."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number)


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    if not prefix and dict not in map(type, record.values()):
        return record
    cells = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells.update(_flat(value, f"{prefix}{key}."))
        else:
            cells[prefix + key] = value
    return cells


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        joined = " ".join(map(str, value))
        return f"[{', '.join(map(str, value))}]" if len(value) > 1 and numbers.read(joined) else joined
    return str(value).lower() if isinstance(value, bool) else value  # type: ignore[no-any-return]


def _column(values: list[Any]) -> arrow.Column:
    types = set(map(type, values)) - {type(None)}
    typed = [float(value) if type(value) is _Number else math.nan for value in values]
    texts = values if types <= {str, _Number} else [_text(value) for value in values]
    return arrow.mixed(arrow.strings(texts), np.array(typed, float))


def _as_written(column: arrow.Column) -> arrow.Column:
    """Whole numbers and flags from Arrow's reader, as `_column` gives them."""
    text = arrow.as_text(column)
    return arrow.mixed(text, arrow.floats(column)) if column.type == pa.int64() else text


class JsonLines(TextSource):
    format = "jsonl"
    _types: dict[str, set[type]]  # The keys of the first rows, and the types of their values.

    def _records(self, block: Block) -> Iterator[tuple[int, dict[str, Any] | None]]:
        line, end = block.first_line, 0
        for match in re.finditer(f"[^{chr(block.newline)}]+", self.decode(block.data, line)):
            line += match.start() - end
            text, end = match[0], match.end()
            if not text.strip() or text.startswith(("```", "#", "//")):
                continue
            try:
                record = _DECODER.decode(text)
                cells = _flat(record) if isinstance(record, dict) else None
                problem = "this is not a JSON object"
            except (ValueError, RecursionError) as error:
                cells = None
                problem = f"this is not one whole JSON object ({getattr(error, 'msg', 'too deep')})"
            if cells is None:
                self.refuse_row(line, problem)
            yield line, cells

    def read_header(self, expected: Collection[str]) -> list[str]:
        self._types = {}
        rows = size = 0
        for block, _ in self.blocks(options.PREFIX_BLOCK_BYTES):
            records = (record or {} for _, record in self._records(block))
            shapes = Counter((tuple(record), tuple(map(type, record.values()))) for record in records)
            for keys, kinds in shapes:
                for key, kind in zip(keys, kinds):
                    self._types.setdefault(key, set()).add(kind)
            options.check_columns(len(self._types), self.name)
            rows += shapes.total()
            size += len(block.data)
            if rows >= options.prefix_rows(len(self._types)) or size > options.PREFIX_BYTES:
                break
        if not self._types:
            raise empty_file(self.name)
        return list(self._types)

    def expect(self, names: Sequence[str]) -> bool:
        self._types |= {name: set() for name in names}
        self.stored_names = words.tidy(list(self._types), self.name)
        self.omitted = tuple(names)
        return True

    def read_rows(self, wanted: Wanted, block_bytes: int, consume: bool) -> Jobs:
        schema = self._arrow_schema(wanted)
        for block, position in self.blocks(block_bytes, consume):
            yield Job(partial(self._parse, block, wanted, schema), position)

    def _arrow_schema(self, wanted: Wanted) -> pa.Schema:
        fields, whole = [], set(wanted.columns) - wanted.plain  # An ID or a label must keep every digit.
        for at, (key, types) in enumerate(self._types.items()):
            number = pa.int64() if at in whole else pa.float64()
            # JSON allows half a surrogate pair, and Arrow does not.
            key = key.encode(errors="replace").decode()
            fields.append((key, number if _Number in types else pa.bool_() if bool in types else pa.string()))
        return pa.schema(fields)

    def _parse(self, block: Block, wanted: Wanted, schema: pa.Schema) -> Chunk:
        return self._typed(block, wanted, schema) or self._forgiving(block, wanted)

    def _typed(self, block: Block, wanted: Wanted, schema: pa.Schema) -> Chunk | None:
        """Arrow's reader, for flat objects with the keys and the types of the first rows."""
        if not wanted.plain:
            return None
        read = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1)
        parse = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
        try:
            table = pyarrow.json.read_json(pa.py_buffer(block.data), read, parse)
            table.validate(full=True)
        except pa.ArrowException:
            return None
        if table.num_rows != block.lines + (block.data[-1] != block.newline):
            return None
        columns = {at: arrow.single(table.column(at)) for at in wanted.columns}
        columns = {at: c if at in wanted.plain else _as_written(c) for at, c in columns.items()}
        return Chunk(table.num_rows, columns, lambda row: f"{self.name}, line {block.first_line + row}")

    def _forgiving(self, block: Block, wanted: Wanted) -> Chunk:
        keys = list(self._types)
        parsed = list(self._records(block))
        rows = [record or {} for _, record in parsed]
        late = sorted(set().union(*rows) - set(keys))
        columns = {at: _column([row.get(keys[at]) for row in rows]) for at in wanted.columns}
        bad = mask([record is None for _, record in parsed])
        chunk = Chunk(len(rows), columns, self.by_line([line for line, _ in parsed]), bad=bad)
        for key in late[:5]:
            chunk.tally.remark(f"The key {quote(key)} is not in the first rows, so it was not read.")
        return chunk
