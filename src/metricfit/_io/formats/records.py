"""Splitting delimited text into records in Python, forgiving what Arrow does not."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from metricfit._io.bytes.blocks import quoted_field

LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_ESCAPE = re.compile(r'\\(["\\])')
_EMPTY_LINES = re.compile(r"[\r\n]+")


class Record(NamedTuple):
    line: int
    end_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        """Whether it is empty, only separators, or the fence of a Markdown code block."""
        first = self.cells[0]
        fence = len(self.cells) == 1 and first.startswith(("```", "\x1a"))
        return fence or not (first.strip() or "".join(self.cells).strip())


def records(text: str, sep: str, line: int = 1) -> Iterator[Record]:
    """Records of any width, with padded, stray or escaped quotes. A run of empty lines is one record."""
    field = re.compile(quoted_field(sep))
    bare = re.compile(rf"[^{re.escape(sep)}\r\n]*")
    at = 0
    while at < len(text) and (whole := LINE.match(text, at)):
        if not whole[1] and (empty := _EMPTY_LINES.match(text, at)):
            count = len(empty[0]) - empty[0].count("\r\n")
            yield Record(line, line + count - 1, [""])
            at, line = empty.end(), line + count
            continue
        if '"' not in whole[1]:
            yield Record(line, line, whole[1].split(sep) if sep != " " else whole[1].split() or [""])
            at, line = whole.end(), line + 1
            continue
        cells, first = [], line
        while True:
            if (cell := field.match(text, at)) and cell.lastindex != 3:
                cells.append(_ESCAPE.sub(r"\1", cell[1]) if cell[1] else cell[2].replace('""', '"'))
                line += cells[-1].count("\n")
            elif (cell := bare.match(text, at)) and (cell[0] or sep != " "):
                cells.append(cell[0])
            at = cell.end() + 1 if cell else len(text) + 1
            if text[at - 1 : at] != sep:
                break
        yield Record(first, line, cells or [""])
        at, line = at + (text[at - 1 : at + 1] == "\r\n"), line + 1
