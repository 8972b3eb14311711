"""Reading the training rows again, for a learner that could not learn from them the first time."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from metricfit._execution.scan import Dataset, Summary, scan
from metricfit._features.encoding import Encoding
from metricfit._io.batch import Batch
from metricfit._io.tally import Tally
from metricfit._summaries.labelled import LabelledRows


class RowSummary(Protocol):
    """A summary of encoded, labelled rows. It is given empty, and copied for each worker."""

    def update(self, new: LabelledRows) -> None: ...
    def merge(self, other: Any) -> None: ...


@dataclass
class _Encoded(Summary):
    training, ids = True, False

    inner: RowSummary
    encoding: Encoding
    seed: int
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.schema = self.encoding.schema

    def update(self, batch: Batch) -> None:
        self.inner.update(LabelledRows.of(batch, self.encoding, self.seed))

    def blank(self) -> "_Encoded":
        return replace(self, inner=deepcopy(self.inner), encoding=self.encoding.copy(), tally=Tally())

    def merge(self, other: "_Encoded") -> None:
        self.inner.merge(other.inner)
        self.tally.merge(other.tally)


@dataclass
class Rescan:
    """Further passes over a table that can be read again."""

    dataset: Dataset
    encoding: Encoding
    passes: int = 0

    def __call__(self, summary: RowSummary) -> None:
        self.passes += 1
        encoded = _Encoded(summary, self.encoding.copy(), self.dataset.options.seed)
        scan(self.dataset, encoded, stage="Reading again")
