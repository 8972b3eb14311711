"""A pass that keeps nothing of the rows."""

from dataclasses import dataclass, field, replace
from typing import Any

from metricfit._execution.scan import Summary
from metricfit._io.batch import Batch
from metricfit._io.schema import Schema
from metricfit._io.tally import Tally


@dataclass
class Relay(Summary):
    """Hands each batch to `scan_each`, or whatever a subclass makes of it. Only the tally adds up."""

    schema: Schema
    tally: Tally = field(default_factory=Tally)

    def update(self, batch: Batch) -> Any:
        return batch

    def blank(self) -> Summary:
        return replace(self, tally=Tally())

    def merge(self, other: "Relay") -> None:
        self.tally.merge(other.tally)
