"""The search for a blend: try the candidates, drop the hopeless, and give the others their shares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from metricfit._data.sample import FOLDS
from metricfit._findings import Finding
from metricfit._fit.beyond_sample import put_on_disk
from metricfit._fit.blending import Choice, Criterion, HeldOutScores, LogLossCriterion
from metricfit._fit.config import FitConfig
from metricfit._fit.read import Sample
from metricfit._fit.rescaling import to_scale_of_refit
from metricfit._fit.splits import SplitPlan
from metricfit._fit.trials import Entry, Trials
from metricfit._learners.family import Candidate, Family, Trial
from metricfit._learners.scorer import Scorer
from metricfit._learners.training_set import LabelNoise, TrainingSet
from metricfit._model.predictor import Blend
from metricfit._results import CandidateResult, DefaultResult
from metricfit._runtime import OutOfTime, no_deadline, time_left, within
from metricfit._sampling import Split, deal, thin
from metricfit._types import Array
from metricfit.metrics._curve import Outcomes
from metricfit.metrics._intervals import Estimate, Z, paired_error
from metricfit.metrics._measure import parse_measure
from metricfit.metrics._thresholds import choose_threshold, default_rule

Rescale = Callable[[Array], Array]
# A choice reads at most this many held-out rows.
_CHOICE_ROWS = 40_000
# With this many held-out rows of each class, choosing by them flatters a figure too little to see.
_PLAIN_FROM = 10_000
_REFIT_COST = 1.2  # In splits.


@dataclass(frozen=True)
class SearchResult:
    """The blend to save, and how it scored the held-out rows."""

    training: TrainingSet
    splits: SplitPlan  # Those that were really used.
    blend: Blend
    # The blend of a split. After cross-validation of a whole table with a refit, only the first is kept.
    blend_of_split: Callable[[int], Blend]
    scores: Array  # Of the held-out rows, split by split.
    cross_fitted: Array  # The same, under settings and shares that were chosen without the row.
    rescale: Rescale | None  # After a backtest, it puts those on the blend's scale.
    chosen: str
    candidates: list[Candidate]  # Those that were tried.
    leaderboard: list[CandidateResult]
    hurried: bool  # Whether the deadline changed anything.
    findings: list[Finding]
    default: DefaultResult | None = None  # For a card, how the default model does.


def search(
    sample: Sample,
    training: TrainingSet,
    noise: LabelNoise,
    splits: SplitPlan,
    config: FitConfig,
    kind: "type[BlendSearch] | None" = None,
) -> SearchResult:
    """Find the best blend that the time allows. No `OutOfTime` gets past this."""
    training = replace(training, noise=noise)
    with within(config.limit.for_training):
        disk, findings = put_on_disk(sample, training, splits, config)
        training = replace(training, disk=disk)
        with no_deadline():
            candidates = config.families.propose(training)
        kind = kind or (LogLossSearch if config.families.task.one_of_many else BlendSearch)
        tried = kind(training, candidates, splits.suited_to(candidates, config.families))
        tried.run()
        try:
            found = tried.result()
        except OutOfTime:
            tried.forgo_refit()
            found = tried.result()
    return replace(found, findings=[*config.families.check_monotone(training), *findings, *found.findings])


class BlendSearch:
    """A search among candidates. `run` tries them and drops the hopeless, and `result` blends the others."""

    held_out_scores = HeldOutScores  # It chooses the shares.
    keeps_scorers = False  # Whether `result` always needs the models of every split.

    def __init__(
        self,
        training: TrainingSet,
        candidates: Mapping[Candidate, Family],
        plan: SplitPlan,
        by: type[Criterion] = Criterion,
    ) -> None:
        self.training, self._planned, self._families = training, plan, candidates
        data, splits = training.data, plan.splits
        scored, noise = training.scored, training.held_out_noise(splits)
        self._criterion_of_all = by(
            training.measure,
            scored.y,
            scored.weight,
            *noise,
            scored.slots,
            parse_measure(training.measure_key),
        )
        # A trial takes about 1.6 times the sample, and together they may pass --memory by a quarter. The
        # smallest samples pass a tiny --memory anyway, and cost little beside the interpreter.
        at_once = training.memory * 5 // 4 // (data.nbytes * 8 // 5) if data.nbytes > 2**23 else 4
        keep = self.keeps_scorers or not plan.refit or not training.complete or plan.is_backtest
        self._trials = Trials(
            candidates, splits, self._criterion_of_all, keep_scorers=keep, most_at_once=at_once
        )
        self._standing: list[Entry] = []

    def run(self) -> None:
        """Try every candidate on the first split, and the hopeful ones on as many more as time allows."""
        self._start(reserves=False)
        if any(candidate.in_reserve for candidate in self._families) and self._growing(self._standing):
            self._start(reserves=True)
        self._go_further()
        self._dropped = self._hopeless() if len(self._planned.splits) > 1 and len(self._standing) > 1 else {}
        self._standing = [entry for entry in self._standing if entry not in self._dropped]
        count, refit = self._affordable()
        self._hold_out(self._trials.finish(self._standing, count), refit=refit)

    def _start(self, *, reserves: bool) -> None:
        self._trials.start(reserves=reserves)
        self._standing = self._trials.entries
        self._hold_out(1, refit=self._planned.refit)

    @property
    def _late(self) -> bool:
        return any(entry.trials[0].late for entry in self._trials.entries)

    def forgo_refit(self) -> None:
        """Make do with the first split's models, and with the rows that they were scored on."""
        self._hold_out(1, refit=False)

    def _hold_out(self, count: int, *, refit: bool) -> None:
        """Go by the first `count` splits from now on."""
        self.plan = self._planned.shortened(count, refit=refit)
        self.tested = self.plan.tested
        self.criterion = self._criterion_of_all[self.tested]
        families = [self._families[entry.candidate] for entry in self._standing]
        prior = np.array([family.prior_share / families.count(family) for family in families])
        self._scores = self.held_out_scores([entry.scores(count) for entry in self._standing], prior)

    def _go_further(self) -> None:
        """Train on, for as long as held-out rows gain."""
        growing = self._standing
        while time_left() > 0 and (growing := self._growing(growing)):
            self._trials.go_further(growing)
            self._hold_out(1, refit=self._planned.refit)

    def _growing(self, entries: list[Entry]) -> list[Entry]:
        """Those that are main in their family, can train on, and clearly gained from their last setting."""
        criterion, rows = self._choosers()

        def gains(trial: Trial) -> bool:
            return len(trial.scores) < 3 or criterion[rows].still_gains(trial.scores[-3:, rows])

        able = [entry for entry in entries if criterion.able and entry.trials[0].further]
        growing = [entry for entry in able if gains(entry.trials[0])]
        main = self._main_entries() if growing else []
        return [entry for entry in growing if entry in main]

    def _main_entries(self) -> list[Entry]:
        """In each family, those with over half of its largest share; or if it has no share, its first."""
        shares, main = dict(zip(self._standing, self.choose().shares)), []
        for _, entries in groupby(self._standing, lambda entry: self._families[entry.candidate]):
            members = list(entries)
            largest = max(shares[entry] for entry in members)
            main += [entry for entry in members if 2 * shares[entry] > largest] or members[:1]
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

    def choose(self) -> Choice:
        """Each candidate's setting and share: for the true labels, if there are flips."""
        return self._scores.choose(*self._choosers())

    def result(self) -> SearchResult:
        """Choose the blend, and refit it on every row if the plan says so. That may raise `OutOfTime`."""
        splits = [entry.trials[0].splits for entry in self._standing]
        choice, plan = self._scores.smaller(self.choose(), splits, *self._choosers()), self.plan
        blend = self._refitted(choice) if plan.refit else self.blend_of_split(choice, 0)
        scores, cross_fitted, rescale = self._on_scale_of(blend, choice)
        chosen = [self._standing[c] for c in np.argsort(-choice.shares, kind="stable") if choice.shares[c]]
        findings = sorted({f for entry in chosen for f in entry.candidate.findings}, key=lambda f: f.message)
        return SearchResult(
            self.training,
            plan,
            blend,
            partial(self.blend_of_split, choice),
            scores,
            cross_fitted,
            rescale,
            " + ".join(entry.candidate.name for entry in chosen),
            [entry.candidate for entry in self._trials.entries],
            self._leaderboard(choice),
            hurried=plan is not self._planned or self._late or self._trials.skipped_any,
            findings=self._compare_with_logistic(choice, cross_fitted) + findings,
        )

    def _on_scale_of(self, blend: Blend, choice: Choice) -> tuple[Array, Array, Rescale | None]:
        """The `scores`, `cross_fitted` and `rescale` of the result that saves this blend."""
        scores = cross_fitted = self._scores.blended(choice)
        if np.bincount(self.criterion.y).min() < _PLAIN_FROM:
            cross_fitted = self._scores.cross_fitted_scores(*self._choosers(), self._parts, scores)
        if not (self.plan.is_backtest and self.plan.refit):
            return scores, cross_fitted, None
        train = partial(self._refitted, choice)
        return scores, cross_fitted, to_scale_of_refit(self.training.data, self.plan, scores, blend, train)

    def blend_of_split(self, choice: Choice, split: int) -> Blend:
        return self._blend_of(choice, [entry.scorer(split, setting) for entry, setting in self._used(choice)])

    def _refitted(self, choice: Choice, split: Split | None = None) -> Blend:
        return self._blend_of(choice, self._trials.refit(self._used(choice), split))

    def _used(self, choice: Choice) -> list[tuple[Entry, int]]:
        return [(self._standing[c], choice.settings[c]) for c in np.flatnonzero(choice.shares)]

    def _blend_of(self, choice: Choice, scorers: list[Scorer]) -> Blend:
        rescalings = (self._scores.rescaling(choice, int(c)) for c in np.flatnonzero(choice.shares))
        return Blend.of([scorer.scaled(*rescaling) for scorer, rescaling in zip(scorers, rescalings)])

    def _leaderboard(self, choice: Choice) -> list[CandidateResult]:
        """Every candidate's value on the same rows: those of the first split, if any was dropped after it."""
        rows = np.arange(len(self.plan.splits[0].test if self._dropped else self.tested))
        each, criterion = zip(self._standing, self._scores.scores, choice.settings), self.criterion[rows]
        values = self._dropped | {entry: criterion.value(scores[at, rows]) for entry, scores, at in each}
        shares = dict(zip(self._standing, choice.shares))
        return [
            {
                "name": entry.candidate.name,
                "trained_for": entry.candidate.trained_for,
                "value": float(np.clip(values[entry], *self.training.measure.definition.limits)),
                "rows": len(rows),
                "seconds": round(entry.seconds, 3),
                "weight": float(shares.get(entry, 0.0)),
                "dropped": entry in self._dropped,
            }
            for entry in self._trials.entries
        ]

    def _compare_with_logistic(self, choice: Choice, scores: Array) -> list[Finding]:
        """For a table of points, say what the blend gains over its first candidate, a logistic regression."""
        first = self._trials.entries[0]
        compared = first in self._standing and len(self._standing) > 1 and not self.training.noise
        if not (compared and self._families[first.candidate].has_points):
            return []
        criterion, rows = self._choosers()
        sides = scores[rows], self._scores.picked(choice.settings, rows)[0]
        return [_gain_over_logistic(criterion[rows], sides, self.training.measure_key)]

    def _choosers(self) -> tuple[Criterion, Array]:
        """A bounded draw of the held-out rows, and their criterion with weights that undo the draw."""
        criterion = self.criterion
        y, priority = criterion.y, self.training.scored.priority[self.tested]
        rows, drawn_weight = thin(y, priority, criterion.weight, np.ones(len(y), bool), _CHOICE_ROWS)
        if len(rows) == len(y):
            return criterion, rows
        weight = np.zeros(len(y))
        weight[rows] = drawn_weight
        return replace(criterion, weight=weight), rows

    def _hopeless(self) -> dict[Entry, float]:
        """The entries that the first split rules out, with their values there."""
        criterion, first = self.criterion, self._scores
        each = zip(self._standing, first.hopeless(*self._choosers()), first.scores)
        return {entry: max(map(criterion.value, scores)) for entry, hopeless, scores in each if hopeless}


class LogLossSearch(BlendSearch):
    """A search whose settings are chosen by log loss, since its scores are to be probabilities."""

    def __init__(
        self, training: TrainingSet, candidates: Mapping[Candidate, Family], plan: SplitPlan
    ) -> None:
        super().__init__(training, candidates, plan, LogLossCriterion)


def paired_gain(
    criterion: Criterion, scores: tuple[Array, Array], group: Array | None = None, widen: float = 1.0
) -> Estimate:
    """What the first scores gain over the second, on the same rows. `widen` multiplies the standard error."""
    ours, theirs = (Outcomes(criterion.y, side, criterion.weight, group) for side in scores)
    rule = default_rule(criterion.measure)
    cuts = choose_threshold(rule, ours.curve), choose_threshold(rule, theirs.curve)
    gain = criterion.value(ours.scores) - criterion.value(theirs.scores)
    reach = Z * widen * paired_error(criterion.measure, (ours, theirs), cuts, 0)
    return Estimate(gain, gain - reach, gain + reach)


def _gain_over_logistic(criterion: Criterion, scores: tuple[Array, Array], measure_key: str) -> Finding:
    """Say what the blend's scores gain over those of logistic regression on the same features."""
    gain = paired_gain(criterion, scores)
    message = (
        f"The gain in {measure_key} over logistic regression on the same features is "
        f"{gain.value:+.4f} ({gain.low:+.4f} to {gain.high:+.4f})."
    )
    return Finding.info("gain-over-logistic", message)
