"""Cutting rows into segments by a column, and what is kept of each segment's scores."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from metricfit._execution.dataset import Dataset, scan
from metricfit._execution.scan import Accumulator
from metricfit._io import arrow, dates, numbers, words
from metricfit._io.infer import infer_apart
from metricfit._io.part import read_prefix
from metricfit._io.schema import Batch, DateRule, NumberRule, Roles, Schema
from metricfit._io.source import ReadStats
from metricfit._sampling import mixed
from metricfit._types import Array
from metricfit.metrics._grouped import Outcomes
from metricfit.metrics._summary import SidedSummary

POOLED, MISSING = "(other)", "(missing)"
MOST_VALUES, _FEW_NUMBERS, _BANDS = 30, 12, 5


@dataclass
class SegmentBinner:
    """Its segments are bands or values, then `POOLED` and `MISSING`."""

    column: str
    declared: frozenset[str]
    rule: NumberRule | DateRule | None
    names: list[str] = field(default_factory=list)
    edges: Array | None = None  # A band starts at its edge.
    values: dict[str | float, int] = field(default_factory=dict)
    from_start: bool = False  # Whether it learned from the first rows alone.

    def learn(self, cells: arrow.Column) -> None:
        """From a sample: the commonest values, or for many numbers, bands of about equal size."""
        if self.rule is None:
            codes, keys = words.coded(cells, self.declared)
            counts = np.bincount(codes[codes >= 0], minlength=len(keys))
            common = sorted(range(len(keys)), key=lambda code: (-counts[code], keys[code]))[:MOST_VALUES]
            texts = (
                arrow.as_text(arrow.take(cells, np.flatnonzero(codes == code)[:100])).to_pylist()
                for code in common
            )
            self.values = {keys[code]: at for at, code in enumerate(common)}
            self.names = [Counter(own).most_common(1)[0][0].strip() for own in texts]
        else:
            parsed = self._parsed(cells)
            known, first = np.unique(parsed[at := np.flatnonzero(np.isfinite(parsed))], return_index=True)
            if len(known) <= _FEW_NUMBERS:
                self.values = {value: place for place, value in enumerate(known.tolist())}
                self.names = [
                    text.strip() for text in arrow.as_text(arrow.take(cells, at[first])).to_pylist()
                ]
            else:
                self.edges, self.names = self._bands(parsed[at], known)
        self.names = [f'"{name}"' if name in (POOLED, MISSING) else name for name in self.names]
        self.names += [POOLED, MISSING]

    def __call__(self, cells: arrow.Column) -> Array:
        """Each row's place among the names."""
        pooled, missing = len(self.names) - 2, len(self.names) - 1
        if self.rule is None:
            codes, keys = words.coded(cells, self.declared)
            return np.array([*(self.values.get(key, pooled) for key in keys), missing])[codes]
        parsed = self._parsed(cells)
        if self.edges is not None:
            return np.where(np.isfinite(parsed), self.edges.searchsorted(parsed, "right"), missing)
        known, member = np.unique(parsed, return_inverse=True)
        return np.where(
            np.isfinite(parsed),
            np.array([self.values.get(own, pooled) for own in known.tolist()])[member],
            missing,
        )

    def _parsed(self, cells: arrow.Column) -> Array:
        if isinstance(self.rule, DateRule):
            return dates.parse(cells, self.rule, self.declared).values
        assert self.rule is not None
        values = numbers.parse(cells, self.rule, self.declared).values
        return np.where(numbers.is_declared(values, self.declared), np.nan, values)

    def _bands(self, values: Array, known: Array) -> tuple[Array, list[str]]:
        edges = np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="nearest")
        edges = np.unique(edges.clip(min=known[1]))  # Where the lowest value is common, it is a band.
        if isinstance(self.rule, DateRule):
            unit = "D" if len(np.unique(edges // 86_400)) == len(edges) > 1 else "s"
            moments = edges.astype("datetime64[s]").astype(f"datetime64[{unit}]")
            edges, ends = moments.astype("datetime64[s]").astype(float), list(map(str, moments))
        else:
            digits = 1 - int(np.floor(np.log10(np.diff([known[0], *edges]).min())))
            edges = edges.round(digits)
            ends = [f"{edge + 0.0:.15g}" for edge in edges]
        inner = (f"{low} to under {high}" for low, high in pairwise(ends))
        return edges, [f"under {ends[0]}", *inner, f"{ends[-1]} and over"]


class SegmentScores:
    """One segment's, on the two sides of the threshold."""

    def __init__(self, memory: int) -> None:
        self.scores = SidedSummary(memory)
        self.expected = 0.0  # The weighted sum of the probabilities.

    def update(self, rows: Outcomes, flagged: Array, chance: Array) -> None:
        self.expected += float((chance if rows.weight is None else chance * rows.weight).sum())
        self.scores.update(rows, flagged)

    def merge(self, other: "SegmentScores") -> None:
        self.expected += other.expected
        self.scores.merge(other.scores)


class Segments:
    """By one column. It merges."""

    def __init__(self, cutter: SegmentBinner, memory: int) -> None:
        self.cutter, self.each = cutter, [SegmentScores(memory // len(cutter.names)) for _ in cutter.names]

    def update(self, cells: arrow.Column, rows: Outcomes, flagged: Array, chance: Array) -> None:
        places = self.cutter(cells)
        for place in np.unique(places):
            at = np.flatnonzero(places == place)
            self.each[place].update(rows[at], flagged[at], chance[at])

    def merge(self, other: "Segments") -> None:
        for ours, theirs in zip(self.each, other.each):
            ours.merge(theirs)

    def pooled(self, fewest: int) -> dict[str, SegmentScores]:
        """Those with rows, by name. The ones with under `fewest` join `POOLED`, which comes last."""
        found = dict(zip(self.cutter.names, self.each))
        pool = found.pop(POOLED)
        for name in [name for name, own in found.items() if own.scores.rows < fewest]:
            pool.merge(found.pop(name))
        return found | ({POOLED: pool} if pool.scores.rows else {})


_SAMPLED_ROWS = 50_000


@dataclass
class _Cells(Accumulator):
    """The kept cells of the rows with the lowest lots."""

    labelled = False

    schema: Schema
    tally: ReadStats = field(default_factory=ReadStats)
    lots: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    cells: dict[str, arrow.Column] = field(default_factory=dict)

    def update(self, batch: Batch) -> None:
        self._add(mixed(batch.positions, 0), batch.kept)

    def blank(self) -> "_Cells":
        return _Cells(self.schema)

    def merge(self, other: "_Cells") -> None:
        if other.cells:
            self._add(other.lots, other.cells)

    def _add(self, lots: Array, cells: dict[str, arrow.Column]) -> None:
        kept = np.argsort(lots := np.append(self.lots, lots))[:_SAMPLED_ROWS]
        joined = {
            name: arrow.concat([self.cells[name], own]) if self.cells else own for name, own in cells.items()
        }
        self.lots, self.cells = lots[kept], {name: arrow.take(own, kept) for name, own in joined.items()}


def cutters(dataset: Dataset, names: tuple[str, ...], schema: Schema) -> list[SegmentBinner]:
    """The segments come from a sample of the whole table, or of a pipe from its first rows."""
    prefix, found = read_prefix(dataset.table.parts, [*names, *schema.needed]), {}
    for given in names:
        name, own, declared = infer_apart(prefix, dataset.options.read, given, "--by", schema)
        rule = own.plan.numbers[name] if name in own.numbers and name not in own.undecided else None
        found[name] = SegmentBinner(name, declared, own.plan.dates[name] if name in own.dates else rule)
    cells = prefix.columns
    if not prefix.complete and dataset.table.rereadable:
        scan(dataset, sample := _Cells(Schema(Roles(), kept=tuple(found))), stage="Reading for --by")
        cells = sample.cells
    for name, cutter in found.items():
        cutter.learn(cells[name])
        cutter.from_start = not prefix.complete and not dataset.table.rereadable
    return list(found.values())
