"""Running the candidates on the folds, dropping the hopeless, and building the blend that is saved."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from metricfit._execution.progress import advance
from metricfit._families.candidate import Candidate, Trial
from metricfit._families.lineup import prior_shares
from metricfit._families.training_set import TrainingSet
from metricfit._model.scorers import Blend, Scorer
from metricfit._selection.blending import Choice, HeldOutScores
from metricfit._selection.criterion import Criterion
from metricfit._selection.splits import Plan
from metricfit._summaries.labelled import FOLDS, thin
from metricfit._threads import in_order, limit_threads, thread_count
from metricfit._types import Array

R = TypeVar("R")

# A choice reads at most this many held-out rows.
_CHOICE_ROWS = 40_000
# With this many held-out rows of each class, choosing by them flatters a figure too little to see.
PLAIN_FROM = 10_000
_WITHIN_NOISE = 2.0


@dataclass
class _Entry:
    candidate: Candidate
    trials: list[Trial] = field(default_factory=list)
    seconds: float = 0.0
    value: float | None = None
    share: float = 0.0
    dropped: bool = False

    def scores(self) -> Array:
        """Held-out scores by setting. A trial that stopped early repeats its last."""
        most = max(len(trial.scores) for trial in self.trials)
        return np.hstack([t.scores[np.minimum(np.arange(most), len(t.scores) - 1)] for t in self.trials])


@dataclass
class Outcome:
    """The saved scorer, and the held-out scores that describe it."""

    blend: Blend
    scores: Array  # Under the choice that was saved. They set the threshold and the probabilities.
    honest: Array  # Under choices made without the row's part. They give the reported figures.
    chosen: str
    candidates: list[dict[str, Any]]


class ModelSearch:
    def __init__(self, candidates: list[Candidate], material: TrainingSet, plan: Plan) -> None:
        self.material, self.plan = material, plan
        self.entries = [_Entry(candidate) for candidate in candidates]
        self.held = np.concatenate(plan.scored)
        data = material.data
        self.judge = Criterion(material.measure, data.y, data.weight)[self.held]
        self._done, self._total = 0, len(candidates) * (len(plan.folds) + plan.refit)

    @property
    def _standing(self) -> list[_Entry]:
        return [entry for entry in self.entries if not entry.dropped]

    @property
    def parts(self) -> Array:
        """The held-out rows in parts, for cross-fitting. A group stays in one part."""
        group = self.material.data.group
        if group is not None:
            return (group[self.held] >> np.uint64(40)) % np.uint64(FOLDS)
        return self.judge.y.argsort(kind="stable").argsort() % FOLDS

    def run_trials(self) -> None:
        self._try([0])
        if len(self.plan.folds) > 1:
            if len(self.entries) > 1:
                self._drop_hopeless()
            self._try(range(1, len(self.plan.folds)))
        self.panel = self._panel()

    def first_scores(self) -> Array:
        """Held-out scores of a blend chosen by the labels as given."""
        return self.panel.blended(self.panel.choose(*self._choosers(self.judge)))

    def finish(self, rates: tuple[float, float], notes: list[str]) -> Outcome:
        """Choose, for the true labels if there are flip rates, and fit the blend."""
        panel, judge = self.panel, replace(self.judge, rates=rates)
        chooser, rows = self._choosers(judge)
        choice = panel.choose(chooser, rows)
        scores = honest = panel.blended(choice)
        if np.bincount(judge.y).min() < PLAIN_FROM:
            honest = panel.cross_fitted(chooser, rows, self.parts, scores)
        picked = panel.picked(choice.settings)
        for entry, own, share in zip(self._standing, picked, choice.shares):
            entry.value, entry.share = judge.value(own), float(share)
        simplest = self.entries[0]
        rich = any(
            entry.share and entry.candidate.family != simplest.candidate.family for entry in self.entries
        )
        if (
            rich
            and not simplest.dropped
            and chooser[rows].lead(honest[rows], picked[0, rows]) < _WITHIN_NOISE
        ):
            notes.append(
                f"The simplest model, {simplest.candidate.name}, is within noise of the best. "
                "Use --model linear if a smaller model that is easier to explain is worth more."
            )
        blend = self._build(choice)
        used = sorted((entry for entry in self.entries if entry.share), key=lambda entry: -entry.share)
        notes += sorted({warning for entry in used for warning in entry.candidate.warnings})
        chosen = " + ".join(entry.candidate.name for entry in used)
        return Outcome(blend, scores, honest, chosen, [_described(entry) for entry in self.entries])

    def _panel(self) -> HeldOutScores:
        standing = self._standing
        return HeldOutScores(
            [entry.scores() for entry in standing], prior_shares([e.candidate for e in standing])
        )

    def _choosers(self, judge: Criterion) -> tuple[Criterion, Array]:
        """A bounded draw of the judge's rows, and the judge with weights that undo the draw."""
        y, priority = judge.y, self.material.data.priority[self.held[: len(judge.y)]]
        rows = thin(y, priority, np.ones(len(y), bool), _CHOICE_ROWS)
        if len(rows) == len(y):
            return judge, rows
        factor = (np.bincount(y) / np.bincount(y[rows]))[y.view(np.uint8)]
        return replace(judge, weight=factor if judge.weight is None else factor * judge.weight), rows

    def _drop_hopeless(self) -> None:
        judge, panel = self.judge[np.arange(len(self.plan.scored[0]))], self._panel()
        for entry, hopeless, scores in zip(
            self.entries, panel.hopeless(*self._choosers(judge)), panel.scores
        ):
            if hopeless:
                entry.dropped, entry.value, entry.trials = True, max(map(judge.value, scores)), []
                self._total -= len(self.plan.folds) - 1

    def _try(self, places: Sequence[int]) -> None:
        data, plan = self.material.data, self.plan
        everyone = Criterion(self.material.measure, data.y, data.weight)

        def trial(entry: _Entry, place: int, threads: int) -> Trial:
            rows = plan.scored[place]
            return entry.candidate.trial(plan.folds[place], data.rows[rows], everyone[rows], threads)

        jobs = [(entry, place) for entry in reversed(self._standing) for place in places]
        for (entry, _), result in zip(jobs, self._run(trial, jobs)):
            # Only a model that is not refitted needs its trial's scorer.
            entry.trials.append(replace(result, scorer=None) if plan.refit else result)

    def _build(self, choice: Choice) -> Blend:
        def final(entry: _Entry, setting: int, threads: int) -> Scorer:
            kept = entry.trials[0].scorer
            return kept(setting) if kept else entry.candidate.final(setting, threads)

        used = [c for c, share in enumerate(choice.shares) if share][::-1]
        self._total = self._done + len(used)
        scorers = self._run(final, [(self._standing[c], choice.settings[c]) for c in used])
        parts = []
        for c, scorer in zip(used, scorers):
            factor = choice.shares[c] / self.panel.spreads[c][choice.settings[c]]
            parts.append(
                scorer.scaled(float(factor), float(-factor * self.panel.means[c][choice.settings[c]]))
            )
        return Blend.of(parts[::-1])

    def _run(self, work: Callable[[_Entry, int, int], R], jobs: list[tuple[_Entry, int]]) -> list[R]:
        """Run jobs, which come dearest first, as many at a time as threads and memory allow."""
        room = self.material.memory * 5 // 4 // max(self.material.data.nbytes * 8 // 5, 1)
        # The smallest samples pass a tiny --memory anyway, and cost little beside the interpreter.
        at_once = max(min(thread_count(), len(jobs), room if self.material.data.nbytes > 2**23 else 4), 1)
        threads = thread_count() // at_once

        def timed(job: tuple[_Entry, int]) -> tuple[R, float]:
            start = time.perf_counter()
            return work(*job, threads), time.perf_counter() - start

        results = []
        advance("Training", self._done, self._total)
        with limit_threads(at_once) if at_once > 1 else nullcontext():
            finished = in_order(timed, jobs, ahead=len(jobs)) if at_once > 1 else map(timed, jobs)
            for (entry, _), (result, seconds) in zip(jobs, finished, strict=True):
                entry.seconds += seconds
                results.append(result)
                self._done += 1
                advance("Training", self._done, self._total)
        return results


def _described(entry: _Entry) -> dict[str, Any]:
    return {
        "name": entry.candidate.name,
        "value": entry.value,
        "seconds": round(entry.seconds, 3),
        "weight": entry.share,
        "dropped": entry.dropped,
    }
