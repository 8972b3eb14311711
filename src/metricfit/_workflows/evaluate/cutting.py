"""`evaluate --by`: settling each column's segments, before the rows are scored."""

from dataclasses import dataclass, field

import numpy as np

from metricfit._execution.scan import Dataset, Summary, scan
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.inference.infer import infer_apart
from metricfit._io.inference.prefix import read_prefix
from metricfit._io.schema import Roles, Schema
from metricfit._io.tally import Tally
from metricfit._sampling import mixed
from metricfit._summaries.segments import Cutter
from metricfit._types import Array

_SAMPLED_ROWS = 50_000


@dataclass
class _Cells(Summary):
    """The kept cells of the rows with the lowest lots."""

    labelled = False

    schema: Schema
    tally: Tally = field(default_factory=Tally)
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


def cutters(dataset: Dataset, names: tuple[str, ...], schema: Schema) -> list[Cutter]:
    """The segments come from a sample of the whole table, or of a pipe from its first rows."""
    prefix, found = read_prefix(dataset.table.parts, [*names, *schema.needed]), {}
    for given in names:
        name, own, declared = infer_apart(prefix, dataset.options.read, given, "--by", schema)
        rule = own.plan.numbers[name] if name in own.numbers and name not in own.undecided else None
        found[name] = Cutter(name, declared, own.plan.dates[name] if name in own.dates else rule)
    cells = prefix.columns
    if not prefix.complete and dataset.table.rereadable:
        scan(dataset, sample := _Cells(Schema(Roles(), kept=tuple(found))), stage="Reading for --by")
        cells = sample.cells
    for name, cutter in found.items():
        cutter.learn(cells[name])
        cutter.from_start = not prefix.complete and not dataset.table.rereadable
    return list(found.values())
