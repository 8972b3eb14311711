"""Encoding the inputs of an export."""

from functools import cached_property

import numpy as np

from metricfit._features.columns import KnownValues
from metricfit._features.encoding import LARGEST, Encoding
from metricfit._features.graph import Graph, Tensor, joined
from metricfit._features.rows import MISSING_CODE
from metricfit._types import Array


class GraphEncoder:
    """`Encoding.encode` as a graph. It is what a scorer's `to_graph` reads."""

    def __init__(self, encoding: Encoding, graph: Graph, known: KnownValues) -> None:
        self.encoding, self.graph = encoding, graph
        parts = [kind.to_graph(graph, known) for kind in encoding.kinds.values()]
        self.raw_numbers = [cells for part in parts for cells in part.numbers]
        self.values = {name: lookup for part in parts for name, lookup in part.values.items()}
        self._codes = [lookup for part in parts for lookup in part.codes]

    @cached_property
    def numbers(self) -> Tensor:
        """The encoded numbers, and then a column of zeros, so that there is one."""
        encoding, zero = self.encoding, self.graph.zero()
        raw = [*self.raw_numbers, zero]
        centre, unit = np.append(encoding.centre, 0), np.append(encoding.unit, 1)
        for at in encoding.dropped.numbers:
            raw[at], centre[at] = zero, 0
        with np.errstate(over="ignore"):
            reach = np.minimum(LARGEST / unit, 1e307)
        return (joined(raw).clip(centre - reach, centre + reach) - centre) * unit

    def by_code(self, slot: int, values: Array) -> Tensor:
        """Each row's value, by its code in one slot. A code past the last has 0."""
        lookup, values = self._codes[slot], np.append(values, 0.0)
        if slot in self.encoding.dropped.codes:
            return self.graph.zero() + values[MISSING_CODE]
        return lookup.finder(values.take(lookup.codes, mode="clip"))

    def code(self, slot: int) -> Tensor:
        return self.by_code(slot, np.arange(len(self.encoding.levels[slot])))
