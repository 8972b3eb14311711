"""The search for a blend: try the candidates, drop the hopeless, and give the others their shares."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._findings import Finding
from metricfit._fit.blending import Choice, HeldOutScores
from metricfit._fit.splits import Validation
from metricfit._fit.tail import Unsampled
from metricfit._fit.trials import Criterion, Entry, Trials
from metricfit._learners.family import Candidate, Trial
from metricfit._learners.registry import Candidates
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import TrainingSet
from metricfit._model.predictor import Blend
from metricfit._results import CandidateResult
from metricfit._runtime import time_left
from metricfit._sampling import Split, deal, thin
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._grouped import Outcomes, paired_error
from metricfit.metrics._intervals import Z
from metricfit.metrics._thresholds import choose_threshold, default_rule

# A choice reads at most this many held-out rows.
_CHOICE_ROWS = 40_000
# With this many held-out rows of each class, choosing by them flatters a figure too little to see.
_PLAIN_FROM = 10_000
_WITHIN_NOISE = 2.0
_REFIT_COST = 1.2  # In splits.


@dataclass(frozen=True)
class Selection:
    """A choice, and the held-out scores that describe it."""

    choice: Choice
    scores: Array  # Under the choice itself. They set the threshold and the probabilities.
    honest: Array  # Under choices made without the row's part. They give the reported figures.
    unsampled: Unsampled | None = None  # The held-out rows that the sample dropped, if they were scored.
    amount: Array | None = None

    def curve(self, labels: LabelledRows, scores: Array) -> Curve:
        """Of all the held-out rows, under their given labels."""
        if self.unsampled:
            return self.unsampled.joined(labels.given_y, scores)
        return labels.given_curve(scores)


class ModelSearch:
    """Making one runs the trials."""

    def __init__(
        self,
        training: TrainingSet,
        candidates: Candidates,
        validation: Validation,
        by: type[Criterion] = Criterion,
    ) -> None:
        self.training, self._planned, self._families = training, validation, candidates.families
        data, splits = training.data, validation.splits
        self._everyone = by(
            training.measure, training.scored.y, training.scored.weight, *training.held_out_noise(splits)
        )
        # The smallest samples pass a tiny --memory anyway, and cost little beside the interpreter.
        room = training.memory * 5 // 4 // (data.nbytes * 8 // 5) if data.nbytes > 2**23 else 4
        keep = not validation.refit or not training.complete
        self._trials = Trials(self._families, splits, self._everyone, keep_scorers=keep, most_at_once=room)
        self._trials.start()
        self._standing = self._trials.entries
        self._hold_out(1, refit=validation.refit)
        self._go_further()
        self._dropped = self._hopeless() if len(splits) > 1 and len(self._standing) > 1 else {}
        self._standing = [entry for entry in self._standing if entry not in self._dropped]
        count, refit = self._affordable()
        self._hold_out(self._trials.finish(self._standing, count), refit=refit)

    @property
    def candidates(self) -> list[Candidate]:
        """Those that were tried."""
        return [entry.candidate for entry in self._trials.entries]

    @property
    def hurried(self) -> bool:
        """Whether the deadline has changed anything."""
        return self.validation is not self._planned or self._late or bool(self._trials.untried)

    @property
    def _late(self) -> bool:
        return any(entry.trials[0].late for entry in self._trials.entries)

    def forgo_refit(self) -> None:
        """Make do with the first split's models, and with the rows that they were scored on."""
        self._hold_out(1, refit=False)

    def _hold_out(self, count: int, *, refit: bool) -> None:
        """Go by the first `count` splits from now on."""
        self.validation = self._planned.shortened(count, refit=refit)
        self.tested = self.validation.tested
        self.criterion = self._everyone[self.tested]
        self.labels = self.training.scored.labels[self.tested]
        families = [self._families[entry.candidate] for entry in self._standing]
        prior = np.array([family.prior_share / families.count(family) for family in families])
        self._scores = HeldOutScores(
            [entry.scores(count) for entry in self._standing],
            prior,
            np.array([family.holds_rows for family in families]),
        )

    def _go_further(self) -> None:
        """Train on, for as long as held-out rows clearly gain from one of its family's main candidates."""
        criterion, rows = self._choosers()

        def gains(trial: Trial) -> bool:
            return len(trial.scores) < 3 or criterion[rows].still_gains(trial.scores[-3:, rows])

        growing = self._standing if criterion.able else []
        while time_left() > 0:
            growing = [entry for entry in growing if entry.trials[0].further and gains(entry.trials[0])]
            main = self._main_entries() if growing else []
            if not (growing := [entry for entry in growing if entry in main]):
                return
            self._trials.go_further(growing)
            self._hold_out(1, refit=self._planned.refit)

    def _main_entries(self) -> list[Entry]:
        """In each family, those with over half of its largest share; or if it has no share, its first."""
        shares, main = dict(zip(self._standing, self.choose().shares)), []
        for _, entries in groupby(self._standing, lambda entry: self._families[entry.candidate]):
            own = list(entries)
            main += [entry for entry in own if 2 * shares[entry] > max(map(shares.__getitem__, own))] or own[
                :1
            ]
        return main

    def _affordable(self) -> tuple[int, bool]:
        """For how many splits there is time, and whether for a refit too, by what the first one took."""
        plan, seconds = self._planned, [entry.seconds for entry in self._standing]
        each = max(*seconds, sum(seconds) / self._trials.at_once(len(seconds)), 1e-3)
        spare = time_left() / each - _REFIT_COST * plan.refit * (1 + plan.is_backtest)
        if spare < 0 or self._late:
            return 1, False
        return 1 + int(min(spare, len(plan.splits) - 1)), plan.refit

    @property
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

    def choose(self) -> Choice:
        """Each candidate's setting and share: for the true labels, if there are flips."""
        return self._scores.choose(*self._choosers())

    def scores(self, choice: Choice) -> Array:
        return self._scores.blended(choice)

    def select(self) -> Selection:
        choice = self.choose()
        scores = honest = self.scores(choice)
        if self._needs_cross_fitting:
            honest = self._scores.cross_fitted(*self._choosers(), self._parts, scores)
        return Selection(choice, scores, honest)

    def blend(self, choice: Choice) -> Blend:
        """The chosen blend: trained on every row, or without a refit, that of the first split."""
        if self.validation.refit:
            return self.refitted(choice)
        return self.of_split(choice, 0)

    def of_split(self, choice: Choice, split: int) -> Blend:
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

    def describe(self, choice: Choice) -> list[CandidateResult]:
        each = zip(self._standing, self._scores.scores, choice.settings)
        values = self._dropped | {entry: self.criterion.value(scores[at]) for entry, scores, at in each}
        shares = dict(zip(self._standing, choice.shares))
        return [
            {
                "name": entry.candidate.name,
                "trained_for": entry.candidate.trained_for,
                "value": float(np.clip(values[entry], *self.training.measure.definition.limits)),
                "seconds": round(entry.seconds, 3),
                "weight": float(shares.get(entry, 0.0)),
                "dropped": entry in self._dropped,
            }
            for entry in self._trials.entries
        ]

    def findings(self, selection: Selection) -> list[Finding]:
        chosen, simplest = self.chosen(selection.choice), self._trials.entries[0]
        findings = sorted({f for entry in chosen for f in entry.candidate.findings}, key=lambda f: f.message)
        family = self._families[simplest.candidate]
        if family.has_points:
            return findings + self._on_gain(selection, simplest)
        if simplest in self._dropped or all(self._families[entry.candidate] is family for entry in chosen):
            return findings
        criterion, rows = self._choosers()
        own = self._scores.picked(selection.choice.settings, rows)[0]
        if criterion[rows].lead(selection.honest[rows], own) >= _WITHIN_NOISE:
            return findings
        message = (
            f"The simplest model, {simplest.candidate.name}, is within noise of the best. "
            f"Use --model {family.name} if a smaller model that is easier to explain is worth more."
        )
        return [Finding.info("within-noise", message), *findings]

    def _on_gain(self, selection: Selection, logistic: Entry) -> list[Finding]:
        """What the solvers that train for the measure add to the first, on the same features."""
        if logistic in self._dropped or len(self._standing) < 2 or self.training.noise:
            return []
        criterion, rows = self._choosers()
        measure, own = self.training.measure, criterion[rows]
        scores = selection.honest[rows], self._scores.picked(selection.choice.settings, rows)[0]
        ours, theirs = (Outcomes(own.y, some, own.weight) for some in scores)
        cuts = (choose_threshold(default_rule(measure), side.curve) for side in (ours, theirs))
        gain, reach = (
            own.value(scores[0]) - own.value(scores[1]),
            Z * paired_error(measure, (ours, theirs), (next(cuts), next(cuts)), 0),
        )
        message = (
            f"The gain in {self.training.measure_key} over logistic regression on the same features is "
            f"{gain:+.4f} ({gain - reach:+.4f} to {gain + reach:+.4f})."
        )
        return [Finding.info("gain-over-logistic", message)]

    def _choosers(self) -> tuple[Criterion, Array]:
        """A bounded draw of the held-out rows, and their criterion with weights that undo the draw."""
        criterion = self.criterion
        y, priority = criterion.y, self.training.scored.priority[self.tested]
        rows = thin(y, priority, np.ones(len(y), bool), _CHOICE_ROWS)
        if len(rows) == len(y):
            return criterion, rows
        factor = (np.bincount(y) / np.bincount(y[rows]))[y.view(np.uint8)]
        return replace(
            criterion, weight=factor if criterion.weight is None else factor * criterion.weight
        ), rows

    def _hopeless(self) -> dict[Entry, float]:
        """The entries that the first split rules out, with their values there."""
        criterion, first = self.criterion, self._scores
        verdicts = zip(self._standing, first.hopeless(*self._choosers()), first.scores)
        return {entry: max(map(criterion.value, scores)) for entry, hopeless, scores in verdicts if hopeless}
