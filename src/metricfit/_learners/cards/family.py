"""Scorecards and lists of rules as families. Each offers a card for log loss, and one for the measure."""

from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar

import numpy as np

from metricfit._data.first_pass import Needs
from metricfit._errors import InputError, listed
from metricfit._findings import Finding
from metricfit._learners.cards.points import PointsSearch
from metricfit._learners.cards.questions import MOST_ROWS, Questions
from metricfit._learners.cards.rules import RuleSearch
from metricfit._learners.cards.scorer import Card
from metricfit._learners.cards.search import Draft, Search
from metricfit._learners.family import (
    Candidate,
    Effort,
    Family,
    SimpleCandidate,
    Task,
    Trial,
    ValidationMetric,
)
from metricfit._learners.training_set import TrainingSet
from metricfit._sampling import Split


class CardCandidate(SimpleCandidate):
    """A card for log loss, or one that goes on from there for the measure."""

    def __init__(
        self, name: str, training: TrainingSet, start: Callable[[Split], tuple[Search, Draft]], *, aimed: bool
    ) -> None:
        super().__init__(f"aimed {name}" if aimed else name, training)
        self._start, self._aimed = start, aimed
        if aimed:
            self.trained_for = training.measure_key
        if texts := training.features.encoding.schema.texts:
            message = (
                f"Left out of the card, as free text (--type COLUMN=category keeps it): {listed(texts)}."
            )
            self.findings.add(Finding.info("card-text", message, texts))

    def fit(self, split: Split) -> Card:
        search, draft = self._start(split)
        return search.finished(search.for_measure(self.training.measure, draft) if self._aimed else draft)

    def trial(self, split: Split, validation_metric: ValidationMetric | None) -> Trial:
        """Each split's card counts its points otherwise, so a score is the share of the rows below it."""
        card, rows = self.fit(split), self.training.scored[split.test]
        totals = card.score(rows.rows).astype(int)
        mass = np.bincount(totals, rows.weight)
        return Trial(((mass.cumsum() - mass / 2) / mass.sum())[None, totals], lambda _: card)


class CardFamily(Family):
    is_card = keeps_monotone = portable = True
    search: ClassVar[type[Search]]
    usual_items: ClassVar[int]

    def needs(self, task: Task) -> Needs:
        """Counts of values tell which numbers are codes. The default model, its yardstick, needs them too."""
        return Needs(codes=task.effort >= Effort.NORMAL)

    def propose(self, training: TrainingSet, task: Task) -> list[Candidate]:
        encoding = training.features.encoding
        if encoding.schema.sparse and not encoding.plain_numbers:
            raise InputError(
                f"--model {self.name} needs named columns, and these sparse ones are too many or too empty "
                "for that. Give a table with the columns that matter."
            )

        @lru_cache(1)
        def start(split: Split) -> tuple[Search, Draft]:
            rows = training.training_rows(split, MOST_ROWS)
            labels = training.noise.unbiased(rows, split) if training.noise else rows.y.astype(float)
            search = self.search(
                Questions(rows, labels, training.features), task.max_items or self.usual_items
            )
            return search, search.for_log_loss()

        return [CardCandidate(self.name, training, start, aimed=aimed) for aimed in (False, True)]


class ScorecardFamily(CardFamily):
    name, search, usual_items = "scorecard", PointsSearch, 8


class RuleFamily(CardFamily):
    name, search, usual_items = "rules", RuleSearch, 5
