"""All that `fit` keeps from its pass over the data."""

from dataclasses import dataclass, field, replace

import numpy as np

from metricfit._features.basis import Basis
from metricfit._features.design import DENSE_LIMIT, Design, count_keys
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._features.scaling import Scaling
from metricfit._io.tally import Tally
from metricfit._jit import kernel
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.moments import FoldMoments
from metricfit._summaries.sample import ClassSample
from metricfit._types import Array, State

# A row's label, fold and priority, and a weight that undoes the sampling.
_ROW_OVERHEAD = 18
_ROLE_BYTES = {"weight": 8, "time": 8, "group": 8, "checked": 1}


@kernel
def _stretch(numbers: Array, low: Array, high: Array) -> None:
    for i in range(numbers.shape[0]):
        for j in range(numbers.shape[1]):
            value = numbers[i, j]
            low[j] = value if value < low[j] else low[j]
            high[j] = value if value > high[j] else high[j]


@dataclass
class TableSummary:
    """A sample of the rows, and class moments of all of them once the sample has had to drop any."""

    encoding: Encoding
    scaling: Scaling  # From the prefix.
    sample: ClassSample
    extremes: Array  # (2, p): each number column's lowest and highest value.
    wants_moments: bool
    moments: FoldMoments | None = None
    tally: Tally = field(default_factory=Tally)

    @classmethod
    def start(
        cls, encoding: Encoding, prefix: Rows, memory: int, most_rows: int | None, moments: bool
    ) -> "TableSummary":
        """An empty summary. The sample takes half of `memory`, and training on it takes the rest."""
        budget = memory // 2
        beside = _ROW_OVERHEAD + sum(_ROLE_BYTES.get(role, 0) for role in encoding.schema.roles.columns)
        capacity = int(budget / (prefix.nbytes / len(prefix) + beside))
        if most_rows and prefix.numbers.shape[1] + len(count_keys(prefix)[0]) <= DENSE_LIMIT // 2:
            capacity = min(capacity, most_rows)
        extremes = np.zeros((2, prefix.numbers.shape[1]), np.float32)
        return cls(encoding, Scaling.learn(prefix.numbers), ClassSample(budget, capacity), extremes, moments)

    def blank(self) -> "TableSummary":
        """An empty summary that can be merged into this one."""
        sample = ClassSample(self.sample.budget, self.sample.capacity)
        extremes = np.zeros_like(self.extremes)
        return TableSummary(self.encoding.copy(), self.scaling, sample, extremes, self.wants_moments)

    def update(self, new: LabelledRows) -> None:
        _stretch(new.rows.numbers, *self.extremes)
        if self.moments is not None:
            self.moments.update(new)
        self.sample.update(new)
        if self.sample.overfull():
            self.settle()

    def merge(self, other: "TableSummary") -> None:
        """Add the summary of later data, which is used up."""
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
        self.extremes[0] = np.minimum(self.extremes[0], other.extremes[0])
        self.extremes[1] = np.maximum(self.extremes[1], other.extremes[1])
        self.tally.merge(other.tally)
        self.settle()

    def settle(self) -> None:
        """Bring the sample down to its capacity."""
        if self.sample.overfull(slack=1):
            self._count_held()
            self.sample.trim()

    def _count_held(self) -> None:
        """Begin the moments, from a sample that still holds every row."""
        if self.moments is None and self.wants_moments:
            self.moments = FoldMoments(Basis(Design(self.scaling, np.empty(0, np.int64))), DENSE_LIMIT)
            for chunk in self.sample.chunks:
                self.moments.update(chunk)

    def to_state(self) -> State:
        parts = ("encoding", "scaling", "sample", "moments", "tally")
        saved = {name: None if (part := getattr(self, name)) is None else part.to_state() for name in parts}
        return saved | {"extremes": self.extremes, "wants_moments": self.wants_moments}

    @classmethod
    def from_state(cls, state: State) -> "TableSummary":
        encoding = Encoding.from_state(state["encoding"])
        return cls(
            encoding,
            Scaling.from_state(state["scaling"], len(encoding.centre)),
            ClassSample.from_state(state["sample"]),
            state["extremes"].copy(),
            state["wants_moments"],
            state["moments"] and FoldMoments.from_state(state["moments"], encoding),
            Tally.from_state(state["tally"]),
        )
