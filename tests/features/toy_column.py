"""A whole kind of column in one file: an angle in degrees becomes its sine and its cosine."""

import math
from functools import cached_property

import numpy as np

from metricfit._features import one_row
from metricfit._features.columns import ColumnKind, Encoded, Slot, number_input
from metricfit._features.graph import GraphColumns

_PHASES = {"sine": 0.0, "cosine": 90.0}


class AngleColumns(ColumnKind):
    key, noun, group = "angles", "angle", "numbers"

    @classmethod
    def claims(cls, name):
        return name.endswith("_degrees")

    @cached_property
    def number_slots(self):
        return [Slot(name, f"{name}: {part}", part) for name in self.names for part in _PHASES]

    def encode(self, batch, *, learn=False):
        degrees = self.cells(batch)[:, :, None] + np.array(list(_PHASES.values()))
        return Encoded(np.sin(np.radians(degrees)).reshape(batch.rows, len(self.number_slots)))

    def cell_reader(self, name, *, dropped):
        return one_row.number_reader(self.schema, name)

    def encode_one(self, cells):
        return Encoded([math.sin(math.radians(cell + phase)) for cell in cells for phase in _PHASES.values()])

    def to_graph(self, graph, known):
        inputs = [number_input(graph, self.schema, name) for name in self.names]
        return GraphColumns([_sine(cells + phase) for cells in inputs for phase in _PHASES.values()], [], {})

    def describe(self, name):
        return ["It becomes its sine and cosine."]


def _sine(degrees):
    """By Taylor's series, since a graph has no such operation."""
    x = ((degrees + 180) % 360 - 180) * (math.pi / 180)
    square, total = x * x, 1.0
    for n in range(28, 0, -2):
        total = square * total * (-1 / (n * (n + 1))) + 1
    return x * total
