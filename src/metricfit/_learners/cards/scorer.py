"""The saved scorecard and list of rules. Their scores are whole points."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, and_, mul
from typing import cast

import numpy as np

from metricfit._features.encoding import Encoding
from metricfit._features.graph import Tensor
from metricfit._features.graph_encoder import GraphEncoder
from metricfit._features.rows import Rows
from metricfit._learners.cards.conditions import Condition
from metricfit._learners.scorer import Background, Scorer, by_source
from metricfit._saved import Saved, saved_as, saved_count
from metricfit._types import Array, Matrix, State

MOST_ITEMS = 20


@dataclass
class Item(Saved):
    """The points of a row that meets all the conditions."""

    conditions: list[Condition]
    points: int

    def holds(self, rows: Rows) -> Array:
        return reduce(and_, (condition.holds(rows) for condition in self.conditions))

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        """1 where it holds, and 0 elsewhere."""
        return reduce(mul, (condition.to_graph(inputs) for condition in self.conditions))

    def words(self, encoding: Encoding) -> str:
        return ", and ".join(condition.words(encoding) for condition in self.conditions)

    def columns(self, encoding: Encoding) -> list[str]:
        slots = (condition.slot_in(encoding) for condition in self.conditions)
        return list(dict.fromkeys(name for s in slots for name in (s.other, s.column) if name is not None))

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Item":
        conditions = [Condition.from_state(each, encoding) for each in saved_as(state["conditions"], list)]
        saved_count(len(conditions), 1)
        return cls(conditions, saved_count(state["points"], 1, MOST_ITEMS))


@dataclass
class Card(Scorer):
    """Items, with the most points first. A row that meets none of them scores 0."""

    kind = "card"
    is_card = takes_entries = True

    items: list[Item]

    @abstractmethod
    def earned(self, met: Array) -> Array:
        """Which items give a row their points, of those that it meets. Both are shaped (items, rows)."""

    @property
    def most_points(self) -> int:
        """The score of a row that meets every item."""
        earned = self.earned(np.ones(len(self.items), bool))
        return sum(item.points for item, counts in zip(self.items, earned) if counts)

    def _points(self, rows: Rows) -> Array:
        met = np.array([item.holds(rows) for item in self.items], bool).reshape(len(self.items), len(rows))
        return self.earned(met) * np.array([item.points for item in self.items], float)[:, None]

    def score(self, rows: Rows) -> Array:
        return self._points(rows).sum(axis=0)

    def scaled(self, factor: float, shift: float = 0.0) -> Scorer:
        """A card is never blended, and keeps its whole points."""
        return self

    def contributions(self, rows: Rows, encoding: Encoding, background: Background) -> tuple[Matrix, float]:
        """The points that each row earns. The conditions of a rule share them equally."""
        sizes = np.array([len(item.conditions) for item in self.items], int)
        players = [condition.player(encoding) for item in self.items for condition in item.conditions]
        return by_source((self._points(rows).T / sizes).repeat(sizes, axis=1), np.array(players, int)), 0.0

    @classmethod
    def from_state(cls, state: State, encoding: Encoding) -> "Card":
        saved_count(len(saved_as(state["items"], list)), high=MOST_ITEMS)
        return cls([Item.from_state(item, encoding) for item in state["items"]])


class Scorecard(Card):
    """The sum of the points of the items that a row meets."""

    kind = "scorecard"

    def earned(self, met: Array) -> Array:
        return met

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        return reduce(add, (item.to_graph(inputs) * item.points for item in self.items), inputs.graph.zero())

    def describe(self) -> str:
        return f"scorecard of {len(self.items)} item{'' if len(self.items) == 1 else 's'}"


class RuleList(Card):
    """The points of the first rule that a row meets."""

    kind = "rules"

    def earned(self, met: Array) -> Array:
        return met & (met.cumsum(axis=0) == 1)

    def to_graph(self, inputs: GraphEncoder) -> Tensor:
        score = inputs.graph.zero()
        for item in reversed(self.items):
            score = item.to_graph(inputs).above(0).pick(item.points, score)
        return score

    def describe(self) -> str:
        return f"list of {len(self.items)} rule{'' if len(self.items) == 1 else 's'}"


def card_of(parts: Sequence[Scorer]) -> Card | None:
    """The card that these parts of a model are, if they are one."""
    return cast(Card, parts[0]) if len(parts) == 1 and parts[0].is_card else None
