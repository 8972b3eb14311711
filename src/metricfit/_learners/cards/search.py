"""The local search that scorecards and lists of rules share, and what it maximises."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import numpy as np

from metricfit._learners.cards.questions import Questions, totals_by
from metricfit._learners.cards.scorer import Card, Item
from metricfit._types import Array
from metricfit.metrics._definitions import Parameter
from metricfit.metrics._measure import Measure
from metricfit.metrics._tie_groups import TieGroups, ratio

# The points of each item, by the numbers of its conditions.
Draft: TypeAlias = dict[tuple[int, ...], int]
# From the positive and the negative mass at each total, the highest first along the last axis, to a value.
Objective: TypeAlias = Callable[[Array, Array], Array]

_AUC_WEIGHT = 0.03  # It orders the rows that the measure does not look at.
# A total that only just keeps to a limit would break it on new rows, and then count for nothing. So such
# a measure is averaged over the limit times each of these.
_STRICTER = {Parameter.FPR_OR_ZERO: (1, 0.85, 0.7), Parameter.PRECISION: (1, 1.05, 1.1)}
_LEEWAY = 0.5  # In standard errors, below what the luckiest of the conditions would show by chance.
_LEAST_GAIN = 1e-9


def aimed_at(measure: Measure) -> Objective:
    """The measure, at its best threshold if it needs one, and a little of AUC."""
    definition, given = measure.for_comparing.definition, float(measure.value or 0)
    factors = definition.parameter and _STRICTER.get(definition.parameter)
    limits = [min(given * factor, 1) for factor in factors] if factors else [given]

    def objective(pos: Array, neg: Array) -> Array:
        groups, cuts = TieGroups(pos, neg), range(pos.shape[-1] + 1 if measure.needs_threshold else 1)
        values = np.array([[definition.formula(groups, limit, cut) for cut in cuts] for limit in limits])
        return values.max(axis=1).mean(axis=0) + _AUC_WEIGHT * groups.auc()

    return objective


class Search(ABC):
    """Finds a card of up to `most` items on some training rows."""

    card: ClassVar[type[Card]]

    def __init__(self, questions: Questions, most: int) -> None:
        self.questions, self.most = questions, most
        self.least_evidence = math.sqrt(2 * math.log(max(len(questions.conditions), 1))) - _LEEWAY

    @abstractmethod
    def for_log_loss(self) -> Draft: ...

    @abstractmethod
    def totals(self, draft: Draft) -> Array:
        """Each row's score."""

    @abstractmethod
    def extended(self, draft: Draft, objective: Objective, former: tuple[int, ...] = ()) -> Draft:
        """The draft with the best item added, if any can be. `former` is one that was just taken out."""

    def for_measure(self, measure: Measure, start: Draft) -> Draft:
        """The better of the drafts that the search reaches from `start` and from nothing."""
        objective = aimed_at(measure)
        found = [self.improved(draft, objective) for draft in (start, {})]
        return max(found, key=lambda draft: self.value(draft, objective))

    def improved(self, draft: Draft, objective: Objective) -> Draft:
        """Add items, and replace each in turn, until no such step gains."""
        value, tried = self.value(draft, objective), set[tuple[int, ...]]()
        while steps := [item for item in [()] * (len(draft) < self.most) + [*draft] if item not in tried]:
            rest = {item: points for item, points in draft.items() if item != steps[0]}
            rival = self.extended(rest, objective, steps[0])
            tried.add(steps[0])
            if (reached := self.value(rival, objective)) > value + _LEAST_GAIN:
                draft, value, tried = rival, reached, set(rival) - set(rest)
        return draft

    def value(self, draft: Draft, objective: Objective) -> float:
        return float(objective(*totals_by(self.totals(draft), self.questions.masses).T[:2, ::-1]))

    def convincing(self, inside: Array, whole: Array) -> tuple[Array, Array]:
        """The conditions whose rows are clearly riskier than others of the same total, and every one's z.

        That is Cochran's test (1954). It keeps out items that only break ties in a lucky way.
        """
        mass, met = whole[:, 0] + whole[:, 1], inside[..., 0] + inside[..., 1]
        rate = ratio(whole[:, 0], mass)
        variance = (met * (1 - ratio(met, mass))) @ (rate * (1 - rate)).clip(min=0)
        z = (inside[..., 0].sum(axis=1) - met @ rate) / np.sqrt(variance.clip(min=0) + 0.5)
        return np.flatnonzero(self.questions.allowed & (z > self.least_evidence)), z

    def finished(self, draft: Draft) -> Card:
        conditions, divisor = self.questions.conditions, math.gcd(*draft.values())
        items = [Item([conditions[at] for at in item], points // divisor) for item, points in draft.items()]
        return self.card(sorted(items, key=lambda item: -item.points))
