"""The search for a blend: try the candidates, drop the hopeless, and give the others their shares."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metricfit._families.registry import Candidates
from metricfit._families.training_set import TrainingSet
from metricfit._findings import Finding
from metricfit._model.scorers import Blend, Scorer
from metricfit._results import CandidateResult
from metricfit._sampling import thin
from metricfit._selection.blending import Choice, HeldOutScores
from metricfit._selection.criterion import Criterion
from metricfit._selection.splits import Validation
from metricfit._selection.trials import Entry, Trials
from metricfit._splits import Split, deal
from metricfit._summaries.labelled import FOLDS
from metricfit._types import Array

# A choice reads at most this many held-out rows.
_CHOICE_ROWS = 40_000
# With this many held-out rows of each class, choosing by them flatters a figure too little to see.
_PLAIN_FROM = 10_000
_WITHIN_NOISE = 2.0
NO_NOISE = (0.0, 0.0)


@dataclass(frozen=True)
class Selection:
    """A choice, and the held-out scores that describe it."""

    choice: Choice
    scores: Array  # Under the choice itself. They set the threshold and the probabilities.
    honest: Array  # Under choices made without the row's part. They give the reported figures.


class ModelSearch:
    """Making one runs the trials."""

    def __init__(
        self,
        training: TrainingSet,
        candidates: Candidates,
        validation: Validation,
        by: type[Criterion] = Criterion,
    ) -> None:
        self.training, self.validation, self._families = training, validation, candidates.families
        data, splits = training.data, validation.splits
        everyone = by(training.measure, training.scored.y, training.scored.weight)
        self.tested = validation.tested
        self.criterion = everyone[self.tested]
        # The smallest samples pass a tiny --memory anyway, and cost little beside the interpreter.
        room = training.memory * 5 // 4 // (data.nbytes * 8 // 5) if data.nbytes > 2**23 else 4
        self._trials = Trials(
            self._families, splits, everyone, keep_scorers=not validation.refit, most_at_once=room
        )
        self._trials.run([0])
        self._standing = self._trials.entries
        self._dropped = self._hopeless() if len(splits) > 1 and len(self._standing) > 1 else {}
        self._standing = [entry for entry in self._standing if entry not in self._dropped]
        self._trials.run(range(1, len(splits)), self._standing)
        self._scores = self._held_out_scores()

    @cached_property
    def _parts(self) -> Array:
        """The held-out rows in parts, for cross-fitting. A group stays in one part."""
        group, y = self.training.scored.group, self.criterion.y
        if group is not None:
            return (group[self.tested] >> np.uint64(40)) % np.uint64(FOLDS)
        return deal([y.argsort(kind="stable")], FOLDS, len(y))

    @property
    def _needs_cross_fitting(self) -> bool:
        """Whether there are so few held-out rows that a choice made on them would flatter the figures."""
        return bool(np.bincount(self.criterion.y).min() < _PLAIN_FROM)

    def choose(self, rates: tuple[float, float] = NO_NOISE) -> Choice:
        """Each candidate's setting and share: for the true labels, if there are flip rates."""
        return self._scores.choose(*self._choosers(replace(self.criterion, rates=rates)))

    def scores(self, choice: Choice) -> Array:
        return self._scores.blended(choice)

    def select(self, rates: tuple[float, float]) -> Selection:
        choice = self.choose(rates)
        scores = honest = self.scores(choice)
        if self._needs_cross_fitting:
            choosers = self._choosers(replace(self.criterion, rates=rates))
            honest = self._scores.cross_fitted(*choosers, self._parts, scores)
        return Selection(choice, scores, honest)

    def blend(self, choice: Choice, split: int = 0) -> Blend:
        """The chosen blend: trained on every row, or if the validation has no refit, that of one split."""
        if self.validation.refit:
            return self.refitted(choice)
        return self._blend_of(choice, [entry.scorer(split, setting) for entry, setting in self._used(choice)])

    def refitted(self, choice: Choice, split: Split | None = None) -> Blend:
        return self._blend_of(choice, self._trials.refit(self._used(choice), split))

    def _used(self, choice: Choice) -> list[tuple[Entry, int]]:
        return [(self._standing[c], choice.settings[c]) for c in np.flatnonzero(choice.shares)]

    def _blend_of(self, choice: Choice, scorers: list[Scorer]) -> Blend:
        rescalings = (self._scores.rescaling(choice, int(c)) for c in np.flatnonzero(choice.shares))
        return Blend.of([scorer.scaled(*rescaling) for scorer, rescaling in zip(scorers, rescalings)])

    def chosen(self, choice: Choice) -> list[Entry]:
        """The entries of the blend, the largest share first."""
        order = np.argsort(-choice.shares, kind="stable")
        return [self._standing[c] for c in order if choice.shares[c]]

    def describe(self, choice: Choice, rates: tuple[float, float]) -> list[CandidateResult]:
        criterion = replace(self.criterion, rates=rates)
        values = self._dropped | dict(
            zip(self._standing, map(criterion.value, self._scores.picked(choice.settings)))
        )
        shares = dict(zip(self._standing, choice.shares))
        return [
            {
                "name": entry.candidate.name,
                "value": values[entry],
                "seconds": round(entry.seconds, 3),
                "weight": float(shares.get(entry, 0.0)),
                "dropped": entry in self._dropped,
            }
            for entry in self._trials.entries
        ]

    def findings(self, selection: Selection, rates: tuple[float, float]) -> list[Finding]:
        chosen, simplest = self.chosen(selection.choice), self._trials.entries[0]
        findings = sorted({f for entry in chosen for f in entry.candidate.findings}, key=lambda f: f.message)
        family = self._families[simplest.candidate]
        if simplest in self._dropped or all(self._families[entry.candidate] is family for entry in chosen):
            return findings
        criterion, rows = self._choosers(replace(self.criterion, rates=rates))
        own = self._scores.picked(selection.choice.settings, rows)[0]
        if criterion[rows].lead(selection.honest[rows], own) >= _WITHIN_NOISE:
            return findings
        message = (
            f"The simplest model, {simplest.candidate.name}, is within noise of the best. "
            f"Use --model {family.name} if a smaller model that is easier to explain is worth more."
        )
        return [Finding.info("within-noise", message), *findings]

    def _held_out_scores(self) -> HeldOutScores:
        families = [self._families[entry.candidate] for entry in self._standing]
        prior = np.array([family.prior_share / families.count(family) for family in families])
        return HeldOutScores([entry.scores() for entry in self._standing], prior)

    def _choosers(self, criterion: Criterion) -> tuple[Criterion, Array]:
        """A bounded draw of the first held-out rows, and their criterion with weights that undo the draw."""
        y, priority = criterion.y, self.training.scored.priority[self.tested[: len(criterion.y)]]
        rows = thin(y, priority, np.ones(len(y), bool), _CHOICE_ROWS)
        if len(rows) == len(y):
            return criterion, rows
        factor = (np.bincount(y) / np.bincount(y[rows]))[y.view(np.uint8)]
        return replace(
            criterion, weight=factor if criterion.weight is None else factor * criterion.weight
        ), rows

    def _hopeless(self) -> dict[Entry, float]:
        """The entries that the first split rules out, with their values there."""
        criterion = self.criterion[np.arange(len(self.validation.splits[0].test))]
        first = self._held_out_scores()
        verdicts = zip(self._standing, first.hopeless(*self._choosers(criterion)), first.scores)
        return {entry: max(map(criterion.value, scores)) for entry, hopeless, scores in verdicts if hopeless}
