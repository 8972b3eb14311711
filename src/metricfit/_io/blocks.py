"""Text as blocks of whole records in UTF-8, so that each block can be parsed alone, on any thread."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metricfit._errors import InputError
from metricfit._io import options
from metricfit._io.detect import TextFile, invalid_text
from metricfit._io.source import FileSource
from metricfit._types import Array

_QUOTE, _LF, _CR = b'"\n\r'


@dataclass
class Block:
    data: bytearray
    first_line: int
    newline: int  # The byte that lines are counted by.
    lines: int = 0
    quoted: bool = False
    regular: bool = True  # Every quote opens a field, closes one or is doubled, so parity finds the records.
    last: bool = False

    def record_lines(self) -> Array:
        """The line on which each record of a regular block starts."""
        view = np.frombuffer(self.data, np.uint8)
        ends = np.flatnonzero(view == self.newline)
        outside = np.searchsorted(np.flatnonzero(view == _QUOTE), ends) % 2 == 0
        return self.first_line + np.append(0, np.flatnonzero(outside) + 1)


class TextSource(FileSource):
    """A file in a text format."""

    def blocks(
        self, size: int, consume: bool = False, sep: str | None = None, skip_lines: int = 0
    ) -> Iterator[tuple[Block, int]]:
        """Each block, with the number of the file's bytes that have been read."""
        with self.origin.open(consume=consume) as (file, raw):
            text = TextFile(
                file, self.name, self.options.encoding or self.origin.encoding, self.origin.code_page
            )
            for block in blocks(text, size, sep, skip_lines):
                if text.encoding and not self.origin.encoding:
                    self.origin.encoding = text.encoding
                    if text.encoding not in (self.options.encoding, "utf-8"):
                        self.remarks += (f"The text is in {text.encoding} (--encoding).",)
                yield block, raw.tell()

    def decode(self, data: bytearray, first_line: int) -> str:
        try:
            return data.decode()
        except UnicodeError as error:
            raise invalid_text(self.name, first_line, "utf-8", error) from None


def blocks(text: TextFile, size: int, sep: str | None = None, skip_lines: int = 0) -> Iterator[Block]:
    """Cut a file into blocks of about `size` bytes. With `sep`, never inside a quoted field."""
    rest, line, newline, ended = bytearray(), 1, None, False
    size = min(size, options.LINE_BYTES)
    while not ended:
        asked = min(max(size, 2 * len(rest)), options.LINE_BYTES + 1)
        data = text.read(asked, rest, line)
        ended = len(data) < asked
        newline = newline or _newline(data, ended)
        while line <= skip_lines and newline and (end := data.find(newline) + 1):
            del data[:end]
            line += 1
        block = Block(data, line, newline or _LF, last=ended)
        cut = _cut(block, sep) if line > skip_lines else 0
        if cut == 0 and len(data) > options.LINE_BYTES:
            raise InputError(
                f"{text.name}, line {line}: this line is longer than the limit of {options.LINE_BYTES >> 20} "
                "MiB. Look for a quote that is never closed, and check that the file is a table."
            )
        rest = data[cut:]
        del data[cut:]
        if data:
            block.lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == block.newline))
            line += block.lines
            yield block


def _newline(data: bytearray, ended: bool) -> int | None:
    """A line feed, unless carriage returns alone end the lines; None while the data cannot tell."""
    first = data.find(b"\r", 0, len(data) - (not ended))
    if 0 <= (feed := data.find(_LF)) < first and data.find(_QUOTE, 0, feed) < 0:
        return _LF  # The first line has ended, and not inside a quoted name.
    if first >= 0 and data[first + 1 : first + 2] != b"\n" and data.count(b"\r") > 2 * data.count(b"\n"):
        return _CR
    return _LF if _LF in data else None


def _cut(block: Block, sep: str | None) -> int:
    """Where the last whole record ends. Also notes on the block how its quotes are used."""
    data = block.data
    end = len(data) if block.last else data.rfind(block.newline) + 1
    if sep is None or data.find(_QUOTE, 0, end) < 0:
        return end
    view = np.frombuffer(data, np.uint8, end)
    quotes = np.flatnonzero(view == _QUOTE)
    borders = np.zeros(256, bool)
    borders[[ord(sep), _QUOTE, _LF, _CR]] = True
    opening, closing = quotes[::2], quotes[1::2]
    block.quoted = True
    block.regular = bool(
        borders[view[np.maximum(opening - 1, 0)]].all()
        and borders[view[np.minimum(closing + 1, end - 1)]].all()
        and not (block.last and len(quotes) % 2)
    )
    if block.last:
        return end
    if not block.regular:
        opening, closing = _quoted_spans(data, end, sep)
    while end and np.searchsorted(opening, end - 1) > np.searchsorted(closing, end - 1):
        end = data.rfind(block.newline, 0, opening[np.searchsorted(opening, end - 1) - 1]) + 1
    return end


def quoted_field(sep: str) -> str:
    """The pattern of a field in quotes, perhaps padded. Any other quote is an ordinary character.

    Its text is in group 1 if a backslash escapes the quotes within, as Spark and MySQL write, in group 2
    if they are doubled, and in group 3 if the field is never closed.
    """
    pad = "" if sep == " " else " *"
    doubled, escaped = r'[^"]*(?:""[^"]*)*', r'(?=[^"]*\\")[^"\\]*(?:\\[\s\S][^"\\]*)*'
    close = rf'"{pad}(?![^{re.escape(sep)}\r\n])'
    return rf'{pad}"(?:({escaped}){close}|({doubled}){close}|({doubled}|{escaped})\Z)'


def _quoted_spans(data: bytearray, end: int, sep: str) -> tuple[Array, Array]:
    pattern = re.compile(rf"(?<![^{re.escape(sep)}\r\n]){quoted_field(sep)}".encode())
    fields = [field.span(field.lastindex or 0) for field in pattern.finditer(data, 0, end)]
    spans = np.array(fields, np.int64).reshape(-1, 2)
    return spans[:, 0] - 1, spans[:, 1]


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
