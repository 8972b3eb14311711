"""A sample of the rows that the user has held out, encoded as the saved model will encode them."""

from dataclasses import dataclass, field, replace

import numpy as np

from metricfit._errors import InputError
from metricfit._execution.scan import Dataset, Summary, scan
from metricfit._features.encoding import Encoding
from metricfit._findings import Finding
from metricfit._io.batch import Batch
from metricfit._io.tally import Tally
from metricfit._sampling import mixed
from metricfit._summaries.labelled import LabelledRows
from metricfit._summaries.sample import TableSample
from metricfit._summaries.table import TableSummary
from metricfit._summaries.watch import UnseenCounts


@dataclass
class HeldOutSample(Summary):
    ids = False

    encoding: Encoding
    sample: TableSample
    seed: int
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        self.schema = self.encoding.schema

    @classmethod
    def read(cls, dataset: Dataset, training: TableSummary) -> "HeldOutSample":
        """It may take half as much memory as the training sample."""
        sample = TableSample(training.sample.capacity // 2, training.sample.budget / 2)
        held = cls(training.encoding, sample, training.seed)
        scan(dataset, held, stage="Reading --validation")
        if not sample.seen.all():
            raise InputError(
                f"{dataset.table.name}: --validation needs rows of both classes, and this has "
                f"{sample.seen[1]:,} positive and {sample.seen[0]:,} negative."
            )
        return held

    def update(self, batch: Batch) -> None:
        # A file may lack a role's column, and its rows must still join those of a file that has it.
        roles = self.schema.roles
        if roles.weight and batch.weight is None:
            batch.weight = np.ones(batch.rows)
        if roles.group and batch.group is None:
            batch.group = mixed(batch.positions, self.seed)
        if roles.checked and batch.checked is None:
            batch.checked = np.full(batch.rows, -1, np.int8)
        if roles.checked_chance and batch.chance is None:
            batch.chance = np.ones(batch.rows)
        self.sample.update(LabelledRows.of(batch, self.encoding, self.seed, learn=False))
        if self.sample.overfull():
            self.finish()

    def blank(self) -> "HeldOutSample":
        return replace(self, sample=TableSample(self.sample.capacity, self.sample.budget), tally=Tally())

    def merge(self, other: "HeldOutSample") -> None:
        self.sample.merge(other.sample)
        self.tally.merge(other.tally)
        self.finish()

    def finish(self) -> None:
        if self.sample.overfull(slack=1):
            self.sample.trim()

    def findings(self, dataset: Dataset) -> list[Finding]:
        unseen = UnseenCounts(self.encoding)
        unseen.update(self.sample.rows().rows)
        found = dataset.table.findings() + self.tally.findings(self.schema) + unseen.findings()
        if not self.sample.complete:
            message = f"{len(self.sample):,} of the {self.sample.seen.sum():,} rows were kept (see --memory)."
            found.append(Finding.info("sampled", message))
        return [replace(finding, message=f"In --validation: {finding.message}") for finding in found]
