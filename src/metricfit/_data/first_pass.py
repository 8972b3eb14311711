"""All that `fit` keeps from its pass over the data."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from metricfit._data.full import RowCopy
from metricfit._data.moments import FoldMoments
from metricfit._data.row_filter import RowHashes
from metricfit._data.sample import LabelledRows, TableSample
from metricfit._data.target_encoder import CodeCounts, Columns
from metricfit._errors import InputError, quote
from metricfit._execution.dataset import Dataset
from metricfit._execution.scan import Accumulator
from metricfit._features.basis import Basis
from metricfit._features.categories import WordColumns, without_texts
from metricfit._features.design import DENSE_LIMIT, Design, Scaling, count_keys
from metricfit._features.encoding import Encoding, prefix_length
from metricfit._findings import Finding
from metricfit._io import classes
from metricfit._io.labels import UnclearLabels, grouped
from metricfit._io.schema import Batch
from metricfit._io.source import ReadStats
from metricfit._io.words import loose
from metricfit._jit import kernel
from metricfit._results import Label
from metricfit._types import Array, State

FEWEST_OF_A_CLASS = 2
# A row's label, fold and priority, and a weight that undoes the sampling.
_ROW_OVERHEAD = 18
# Trees keep each held-out row's score at every checkpoint. In a narrow table those outweigh the rows.
_BYTES_FOR_TREES, _FEW_FOR_TREES = 160, 1_000_000
_ROLE_BYTES = {"weight": 8, "time": 8, "group": 8, "checked": 1, "checked_chance": 8}


@kernel
def _widen_extremes(numbers: Array, low: Array, high: Array) -> None:
    """Take each column's lowest and highest value into `low` and `high`.

    It reads two rows at a time: with one, the compiler uses masked stores, which some processors are slow at.
    """
    for i in range(0, len(numbers), 2):
        one, other = numbers[i], numbers[min(i + 1, len(numbers) - 1)]
        for j in range(numbers.shape[1]):
            a, b = one[j], other[j]
            least, most = a if a < low[j] else low[j], a if a > high[j] else high[j]
            low[j], high[j] = b if b < least else least, b if b > most else most


@dataclass(frozen=True)
class Needs:
    """What the first pass must keep."""

    moments: bool = False  # Class moments of every row, beside the sample.
    most_rows: int | None = None  # A cap on the sample, where the table is narrow enough for moments.
    again: bool = False  # A way to go over the rows again, even if they come from a pipe.
    codes: bool = False  # The counts of every value, in the columns that may name things.
    portable: bool = False  # Only the columns that an export carries.


class Observer(Protocol):
    """Learns from the rows of the first pass as they come, in this process only."""

    def update(self, new: LabelledRows) -> None: ...
    def finish(self) -> None: ...


@dataclass
class TableSummary(Accumulator):
    """A sample of the rows, and class moments of all of them once the sample has had to drop any."""

    training, ids = True, False

    encoding: Encoding
    scaling: Scaling  # From the prefix.
    sample: TableSample
    extremes: Array  # (2, p): each number column's lowest and highest value.
    wants_moments: bool
    seed: int
    moments: FoldMoments | None = None
    tally: ReadStats = field(default_factory=ReadStats)
    counts: CodeCounts | None = None
    hashes: RowHashes = field(default_factory=RowHashes)
    inferred: list[Finding] = field(default_factory=list)  # What was decided about the columns.
    observers: dict[str, Observer] = field(default_factory=dict)  # They get each batch after the sample.
    replay: RowCopy | None = None  # Gets every row, once the sample has had to drop any.

    def __post_init__(self) -> None:
        self.schema = self.encoding.schema

    @classmethod
    def start(cls, dataset: Dataset, needs: Needs) -> "TableSummary":
        """An empty summary, whose schema and encoding come from the first rows.

        The sample takes half of the memory allowed, and training on it takes the rest.
        """
        table, options = dataset.table, dataset.options
        schema, inferred = table.infer(options.roles)
        if needs.portable and schema.texts:
            schema, inferred = without_texts(schema, inferred)
        if schema.roles.classes:  # Every class learns from the sample, so that one read serves them all.
            needs = replace(needs, moments=False, most_rows=None)
        head = [batch for batch in table.head(schema, prefix_length(schema)) if batch.rows]
        if not head:
            raise InputError(f"{table.parts[0].name}: there are no rows to train on.")
        quantities = {loose(name) for name, kind in options.read.types.items() if kind == "number"}
        countable = {name for name in schema.features if loose(name) not in quantities} - {
            *schema.undecided,
            *schema.added,
        }
        encoding, prefix = Encoding.learn(schema, head, countable if needs.codes else ())
        singles: list[Columns] = [(column,) for column in range(len(encoding.counted))]
        counts = CodeCounts(singles, options.memory // 8) if singles else None
        budget = options.memory // 2
        beside = _ROW_OVERHEAD + sum(_ROLE_BYTES.get(role, 0) for role in schema.roles.columns)
        beside += 8 * len(schema.keys) + (max(len(schema.roles.targets), 8) if schema.roles.classes else 0)
        beside += 24 * schema.roles.has_budget
        capacity = int(budget / (prefix.nbytes / len(prefix) + beside))
        if needs.most_rows and prefix.numbers.shape[1] + len(count_keys(prefix)[0]) <= DENSE_LIMIT // 2:
            capacity = min(capacity, needs.most_rows)
        if needs.again:
            capacity = min(capacity, max(options.memory // _BYTES_FOR_TREES, _FEW_FOR_TREES))
        extremes = np.zeros((2, prefix.numbers.shape[1]), np.float32)
        usual_weight = None if head[0].weight is None else 2 * float(head[0].weight.mean())
        sample, scaling = TableSample(capacity, budget, usual_weight), Scaling.learn(prefix.numbers)
        return cls(
            encoding, scaling, sample, extremes, needs.moments, options.seed, counts=counts, inferred=inferred
        )

    def blank(self) -> "TableSummary":
        sample, extremes = self.sample.emptied(), np.zeros_like(self.extremes)
        counts = self.counts and CodeCounts(self.counts.wanted, self.counts.memory)
        return TableSummary(
            self.encoding.copy(), self.scaling, sample, extremes, self.wants_moments, self.seed, counts=counts
        )

    def update(self, batch: Batch) -> None:
        new = LabelledRows.of(batch, self.encoding, self.seed)
        self.hashes.update(batch, self.schema)
        _widen_extremes(new.rows.numbers, *self.extremes)
        if self.counts:
            for column, name in enumerate(self.encoding.counted):
                if isinstance(kind := self.encoding.kind_of[name], WordColumns):
                    self.counts.name(column, kind.spelled(batch, name, learning=True).values)
            self.counts.update(new)
        if self.moments is not None:
            self.moments.update(new)
        if self.replay and not self.sample.complete:
            self.replay.add([new])
        self.sample.update(new)
        if self.sample.overfull(self.sample.slack):
            self.finish()
        for observer in self.observers.values():
            observer.update(new)

    def merge(self, other: "TableSummary") -> None:
        tables = self.encoding.adopt(other.encoding)
        if self.moments is not None or other.moments is not None:
            self._count_held()
            other._count_held()
            assert self.moments is not None and other.moments is not None
            self.moments.merge(other.moments, tables)
        for chunk in other.sample.chunks if tables else ():
            codes = chunk.rows.codes.copy()
            for j, table in enumerate(tables):
                codes[:, j] = table[codes[:, j]]
            chunk.rows = replace(chunk.rows, codes=codes)
        self.sample.merge(other.sample)
        if self.counts and other.counts:
            self.counts.merge(other.counts)
        self.extremes[0] = np.minimum(self.extremes[0], other.extremes[0])
        self.extremes[1] = np.maximum(self.extremes[1], other.extremes[1])
        self.tally.merge(other.tally)
        self.hashes.merge(other.hashes)
        self.finish()

    def finish(self) -> None:
        """Bring the sample down to its capacity."""
        if self.sample.overfull(slack=1):
            self._count_held()
            if self.replay and self.sample.complete:
                self.replay.add(self.sample.chunks)
            self.sample.trim()

    def _count_held(self) -> None:
        """Begin the moments, from a sample that still holds every row."""
        if self.moments is None and self.wants_moments:
            self.moments = FoldMoments(Basis(Design(self.scaling, np.empty(0, np.int64))), DENSE_LIMIT)
            for chunk in self.sample.chunks:
                self.moments.update(chunk)

    def labels(self) -> tuple[Label, Label]:
        """The negative and the positive label, as the user wrote them. Training needs a few rows of each."""
        labels, counts = self.tally.label_pair(self.schema), self.sample.seen
        if counts.min() < FEWEST_OF_A_CLASS:
            raise InputError(
                f"Training needs at least {FEWEST_OF_A_CLASS} rows of each class, and the data has "
                f"{counts[1]:,} positive (label {labels[1]!r}) and {counts[0]:,} negative. "
                "Check the target and --positive."
            )
        return labels

    def classes(self) -> dict[Label, int]:
        """The rows of each of many classes or labels, in their order. Training needs a few of each."""
        roles, seen, total = self.schema.roles, self.tally.spellings(), int(self.sample.seen.sum())
        if not roles.targets:
            classes.check_classes(seen := grouped(seen), f"Column {quote(roles.target)}", "", told=True)
            return classes.in_order(seen, str(roles.target), FEWEST_OF_A_CLASS)
        counts: dict[Label, int] = dict.fromkeys(roles.targets, 0) | dict(seen)
        for name, count in counts.items():
            if min(count, total - count) < FEWEST_OF_A_CLASS:
                raise InputError(
                    f"Training needs at least {FEWEST_OF_A_CLASS} rows with each label and without it, and "
                    f"{quote(name)} is set in {count:,} of the {total:,} rows that have no blank label. Fill "
                    "any blanks with 0, or leave the column out with --ignore."
                )
        return counts

    def to_state(self) -> State:
        parts = ("encoding", "scaling", "sample", "moments", "tally", "counts", "hashes")
        saved = {name: None if (part := getattr(self, name)) is None else part.to_state() for name in parts}
        return saved | {"extremes": self.extremes, "wants_moments": self.wants_moments}

    @classmethod
    def from_state(cls, state: State, seed: int) -> "TableSummary":
        encoding = Encoding.from_state(state["encoding"])
        return cls(
            encoding,
            Scaling.from_state(state["scaling"], len(encoding.centre)),
            TableSample.from_state(state["sample"]),
            state["extremes"].copy(),
            state["wants_moments"],
            seed,
            state["moments"] and FoldMoments.from_state(state["moments"], encoding),
            ReadStats.from_state(state["tally"]),
            state["counts"] and CodeCounts.from_state(state["counts"]),
            RowHashes.from_state(state["hashes"]) if state["hashes"] else RowHashes(),
        )


def with_late_classes(dataset: Dataset, read: Callable[[Dataset], TableSummary]) -> TableSummary:
    """Make a first pass. If a third label comes after the first rows, and is no slip, read many classes."""
    try:
        return read(dataset)
    except UnclearLabels:
        if not (dataset.options.roles.classes and dataset.table.rereadable):
            raise
        with suppress(InputError):  # If they are no classes either, the first message says more.
            summary = read(replace(dataset, options=dataset.options.with_roles(classes="many")))
            if classes.are_many(grouped(summary.tally.spellings())):
                return summary
        raise
