"""The fitted parts of a model, added up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._features.statistics import ValueTable
from metricfit._model import linear, neighbors, network  # noqa: F401  A file may hold any kind of scorer.
from metricfit._model.scorers import Scorer, by_source
from metricfit._model.shapley import Background
from metricfit._model.trees import TreeScorer
from metricfit._types import Array, Matrix, State


@dataclass
class Blend:
    """The sum of its parts' scores."""

    parts: list[Scorer]

    @classmethod
    def of(cls, parts: Sequence[Scorer]) -> "Blend":
        trees = [part for part in parts if isinstance(part, TreeScorer)]
        others = [part for part in parts if not isinstance(part, TreeScorer)]
        return cls([*others, TreeScorer.joined(trees)] if trees else others)

    @property
    def value_tables(self) -> list[ValueTable]:
        return [table for part in self.parts if isinstance(part, TreeScorer) for table in part.tables]

    def score(self, rows: Rows) -> Array:
        return sum((part.score(rows) for part in self.parts), np.zeros(len(rows)))

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """A CSR matrix of each row's terms by source column, and the base. They add up to the score."""
        terms, bases = zip(*(part.contributions(rows, encoding, background) for part in self.parts))
        found = sum(terms[1:], terms[0])
        if count := len(encoding.gaps):  # Each of a gap's two dates gets half.
            own = np.arange(len(encoding.schema.features))
            ends = (
                np.append(own, sources[-count:])
                for sources in (encoding.number_sources, encoding.other_sources)
            )
            found = (by_source(found, next(ends)) + by_source(found, next(ends))) / 2
        return found, sum(bases)

    def to_state(self) -> list[State]:
        return [{"kind": part.kind, **part.to_state()} for part in self.parts]

    @classmethod
    def from_state(cls, state: list[State], encoding: Encoding) -> "Blend":
        if not isinstance(state, list) or not state:
            raise ValueError("the model has no scorer")
        return cls([Scorer.kinds[part["kind"]].from_state(part, encoding) for part in state])
