"""The rows that a table's schema is decided from: its first ones, and the first few of its later files."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from metricfit._errors import InputError
from metricfit._io import arrow, limits
from metricfit._io.cells import numbers
from metricfit._io.cells.words import is_missing
from metricfit._io.formats.pandas_types import as_printed
from metricfit._io.names import Finder
from metricfit._io.part import Part
from metricfit._io.source import Head


@dataclass
class Prefix:
    parts: list[Part]
    expected: list[str]
    heads: list[tuple[Part, Head]]  # Those with rows.
    columns: dict[str, arrow.Column]
    complete: bool  # Whether these are all of the table's rows.

    @property
    def first(self) -> Part:
        return self.heads[0][0]

    @property
    def separators(self) -> set[str | None]:
        return {part.source.separator for part, _ in self.heads}

    def later(self, name: str) -> Iterator[arrow.Column]:
        """More of a column: the start of every file, then each file further on, up to a limit."""
        parts = [part for part in self.parts if part.origin and (part.rereadable or part is self.first)]
        placed = [(part, at) for part in parts for at in _position(part, self.expected, name)]
        yield from (part.glance(self.expected, 200).chunk.columns[at] for part, at in placed)
        blocks = (c.columns[at] for part, at in placed or self._in_first(name) for c in part.look_ahead([at]))
        yield from (column for _, column in zip(range(limits.LOOK_AHEAD_BLOCKS), blocks))

    def fill(self, blank: list[str], declared: Mapping[str, Collection[str]]) -> list[str]:
        """Put later cells of the first file in the place of these columns, and return those that got some."""
        places = Finder(self.heads[0][1].names, self.first.name).find_all(blank)
        found: dict[str, list[arrow.Column]] = {}
        most = limits.prefix_rows(len(self.columns))
        for chunk in self.first.look_ahead(sorted(places.values()), limits.BLANK_BLOCKS) if places else ():
            for name, at in list(places.items()):
                if name in found or not is_blank(chunk.columns[at], declared[name]):
                    found.setdefault(name, []).append(as_printed(chunk.columns[at]))
                    if len(found[name]) > 1 and sum(map(len, found[name])) >= most:
                        del places[name]
            if not places:
                break
        self.columns |= {name: arrow.concat(pieces) for name, pieces in found.items()}
        return list(found)

    def _in_first(self, name: str) -> list[tuple[Part, int]]:
        return [(self.first, at) for at in _position(self.first, self.expected, name)]

    def place_of(self, name: str, cell: str) -> str:
        """Where a cell of the prefix first is."""
        for part, head in self.heads:
            for at in _position(part, self.expected, name):
                if cell in (cells := arrow.as_text(head.chunk.columns[at]).to_pylist()):
                    return head.chunk.place(cells.index(cell))
        return self.first.name


def is_blank(column: arrow.Column, declared: Collection[str]) -> bool:
    if column.null_count == len(column) or arrow.is_nested(column):
        return column.null_count == len(column)
    if arrow.is_number(column):
        values = arrow.floats(column)
        return bool((np.isnan(values) | numbers.is_declared(values, declared)).all())
    return all(
        is_missing(cell or "", declared) for cell in arrow.as_text(arrow.distinct(column)[1]).to_pylist()
    )


def _position(part: Part, expected: list[str], name: str) -> list[int]:
    return list(Finder(part.source.names(expected), part.name).find_all([name]).values())


def read_prefix(parts: list[Part], expected: list[str]) -> Prefix:
    heads: list[tuple[Part, Head]] = []
    room, read, complete = 1, 0, True
    while read < len(parts) and room > 0:
        head = parts[read].sample(expected)
        if head.chunk.rows:
            room = room if heads else limits.prefix_rows(len(head.names))
            heads.append((parts[read], head._replace(chunk=head.chunk.first(room))))
            room -= head.chunk.rows
        read, complete = read + 1, complete and head.complete
    if not heads:
        raise no_rows(parts)
    names = heads[0][1].names
    # A pipe or a partition of a Dask frame costs too much to look into ahead of its turn.
    later = [part for part in parts[read:] if part.rereadable and part.partition is None]
    chosen = np.unique(np.linspace(len(later) - 1, 0, min(len(later), limits.POOLED_PARTS)).astype(int))
    share = max(20, limits.prefix_rows(len(names)) // max(len(chosen), 2))
    glances = ((later[n], later[n].glance(expected, share)) for n in chosen)
    heads += [(part, head) for part, head in glances if head.chunk.rows]
    return Prefix(parts, expected, heads, _pooled(heads), complete and room >= 0 and read == len(parts))


def _pooled(heads: list[tuple[Part, Head]]) -> dict[str, arrow.Column]:
    """The columns of the first file. Where a format omits what is missing, those of the later ones too."""
    (first, head), pieces = heads[0], dict[str, list[arrow.Column]]()
    names, grows = list(head.names), first.source.format == "jsonl"
    for part, head in heads:
        found = (
            dict(zip(names, range(len(names))))
            if head.names == names
            else Finder(head.names, part.name).find_all(names)
        )
        if grows and (new := sorted(set(range(len(head.names))) - set(found.values()))):
            found |= {head.names[at]: at for at in new}
            names += [head.names[at] for at in new]
        for name, at in found.items():
            pieces.setdefault(name, []).append(as_printed(head.chunk.columns[at]))
    return {name: arrow.concat(pieces[name]) for name in names}


def no_rows(parts: list[Part]) -> InputError:
    return InputError(
        f"{parts[0].name}: there are no rows of data, only a header at most. Check what wrote it."
    )
