"""Running candidates on splits. `fit`, `audit` and the estimators' `solver="auto"` all do it here."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from metricfit._learners.family import Candidate, Trial
from metricfit._objectives.boosting import Flips
from metricfit._runtime import (
    OutOfTime,
    advance,
    check_time,
    in_order,
    limit_threads,
    thread_count,
    time_left,
    within,
)
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._formulas import auc_and_average_precision
from metricfit.metrics._measure import AUC, Measure, value
from metricfit.metrics._thresholds import choose_threshold, default_rule
from metricfit.noise._corrected import soft_curve

_STEADY = AUC, Measure("ap")
_DRAWS = 16
_WORTHWHILE, _CLEAR = 0.025, 2.0


@dataclass(frozen=True)
class Criterion:
    """Labels, and the measure to hold scores to. With `flips`, it aims at the true labels."""

    measure: Measure
    y: Array
    weight: Array | None
    flips: Flips | None = None
    truth: Array | None = None  # Unbiased labels, which go with the flips.

    def __getitem__(self, index: Array) -> "Criterion":
        weight, truth = (None if column is None else column[index] for column in (self.weight, self.truth))
        return replace(
            self, y=self.y[index], weight=weight, flips=self.flips and self.flips[index], truth=truth
        )

    @property
    def able(self) -> bool:
        """Whether its rows have both classes."""
        return bool(self.y.any() and not self.y.all())

    def value(self, scores: Array) -> float:
        """The measure, at its best threshold if it needs one."""
        return float(self._figures(scores, self._weights, steadied=False)[0])

    def steadied(self, scores: Array) -> float:
        """The measure plus AUC and average precision, which decide where it is noisy or saturated."""
        return float(self._alike._figures(scores, self._weights, steadied=True)[0])

    @property
    def _alike(self) -> "Criterion":
        measure = self.measure.for_comparing
        return self if measure is self.measure else replace(self, measure=measure)

    @property
    def _weights(self) -> Array:
        return np.ones((1, len(self.y))) if self.weight is None else self.weight[None]

    def _figures(self, scores: Array, weights: Array, *, steadied: bool) -> Array:
        """The value, or the steadied one, under each line of `weights`. The first are the rows' own."""
        wanted, found = [self.measure, *_STEADY * steadied], np.zeros(len(weights))
        if self.truth is None and (steadied or self.measure in _STEADY):
            quick = auc_and_average_precision(self.y, scores, weights)
            if (
                np.isfinite(quick).all() and np.isfinite(scores).all()
            ):  # Otherwise the curve says what is wrong.
                found = np.array([wanted.count(measure) for measure in _STEADY]) @ quick
                wanted = [measure for measure in wanted if measure not in _STEADY]
        for k, weight in enumerate(weights if wanted else ()):
            curve = (replace(self, weight=weight) if k else self).curve(scores)
            found[k] += sum(_at_best_cut(measure, curve) for measure in wanted)
        return found

    def validation_metric(self, scores: Array) -> float:
        """What a candidate's setting, such as its number of rounds, is chosen by."""
        return self.steadied(scores)

    def still_gains(self, scores: Array) -> bool:
        """Whether the last setting closed a good part of what was left, and clearly leads the first.

        One checkpoint's gain is lost in the noise of a measure at the top of the list, so AUC stands in.
        """
        judge = replace(self, measure=AUC)
        before, last = judge.steadied(scores[-2]), judge.steadied(scores[-1])
        large = last - before > _WORTHWHILE * (1 + len(_STEADY) - before)
        return large and judge.lead(scores[-1], scores[0], steadied=True) > _CLEAR

    def lead(
        self, first: Array, second: Array, *, steadied: bool = False, groups: Array | None = None
    ) -> float:
        """By how many standard errors the first scores beat the second, from a paired Bayesian bootstrap."""
        if np.array_equal(first, second):
            return 0.0
        drawn = np.random.default_rng(0).standard_exponential((_DRAWS, len(self.y)))
        if groups is not None:
            drawn = drawn[:, np.unique(groups, return_inverse=True)[1]]
        weights = np.vstack([self._weights, drawn * self._weights])
        ahead, behind = (
            self._alike._figures(scores, weights, steadied=steadied) for scores in (first, second)
        )
        gap, gaps = float(ahead[0] - behind[0]), (ahead - behind)[1:]
        # A gap that rests on one or two rows can look the same in every draw.
        floor = 0.1 / min(np.count_nonzero(self.y), np.count_nonzero(~self.y))
        return gap / max(float(np.std(gaps, ddof=1)), floor)

    def curve(self, scores: Array) -> Curve:
        true = None if self.truth is None else soft_curve(self.truth, scores, self.weight)
        return (
            true
            if true and min(true.positives, true.negatives) > 0
            else Curve.of(self.y, scores, self.weight)
        )

    def losses(self, log_odds: Array) -> Array:
        """Each label's negative log-likelihood."""
        if self.flips:
            return self.flips.loss(log_odds, self.y)
        return np.logaddexp(0.0, np.where(self.y, -log_odds, log_odds))


class LogLossCriterion(Criterion):
    """Chooses settings by log loss, a steady judge under wrong labels. The scores must be log-odds."""

    def validation_metric(self, scores: Array) -> float:
        return -float(np.average(self.losses(scores), weights=self.weight))


def _at_best_cut(measure: Measure, curve: Curve) -> float:
    """A corrected figure may pass the measure's limits. Clipped, the best scores would all tie."""
    cut = choose_threshold(default_rule(measure), curve) if measure.needs_threshold else 0.0
    return value(measure, curve, cut, clipped=curve.own is None)


R = TypeVar("R")


@dataclass(eq=False)
class Entry:
    """One candidate's trials, in the order of the splits."""

    candidate: Candidate
    trials: list[Trial] = field(default_factory=list)
    seconds: float = 0.0

    def scores(self, count: int) -> Array:
        """Held-out scores by setting, of the first trials. One that stopped early repeats its last."""
        if count == 1:
            return self.trials[0].scores
        most = max(len(trial.scores) for trial in self.trials[:count])
        return np.hstack(
            [t.scores[np.minimum(np.arange(most), len(t.scores) - 1)] for t in self.trials[:count]]
        )

    def scorer(self, split: int, setting: int) -> Any:
        """The model of one trial, if those were kept."""
        scorer = self.trials[split].scorer
        assert scorer is not None
        return scorer(setting)


class Trials:
    """`criterion` holds the labels of all the rows. Up to `most_at_once` fits run side by side.

    The first split's models are kept, and with `keep_scorers` the others' too.
    """

    def __init__(
        self,
        candidates: Iterable[Candidate],
        splits: Sequence[Split],
        criterion: Criterion,
        *,
        keep_scorers: bool,
        most_at_once: int = 1,
    ) -> None:
        self.entries, self.splits = [Entry(candidate) for candidate in candidates], splits
        self._criterion, self._keep_scorers, self._most_at_once = criterion, keep_scorers, most_at_once
        self._done, self._total = 0, len(self.entries) * (len(splits) + 1)
        self.untried: list[str] = []  # The candidates that there was no time for.
        if any(entry.candidate.learned_from & split.left_out for entry in self.entries for split in splits):
            raise ValueError("a candidate would be scored on a fold that it has learned from")

    def start(self) -> None:
        """Try every entry on the first split, each in its share of the time. One that runs out is let go."""
        waiting, lock = set(self.entries), Lock()

        def in_its_time(entry: Entry, threads: int) -> Trial | None:
            with lock:
                claims = sum(other.candidate.time_share for other in waiting)
                waiting.remove(entry)
            share = min(entry.candidate.time_share * self.at_once(len(self.entries)) / claims, 1)
            with within(share * time_left()), suppress(OutOfTime):
                check_time()
                return self._trial(entry, 0, threads)
            return None

        found = self._run([(entry, partial(in_its_time, entry)) for entry in self.entries])
        if not any(found):
            with within(math.inf):
                found[0] = self._run([(self.entries[0], partial(self._trial, self.entries[0], 0))])[0]
        for entry, trial in zip(self.entries, found):
            entry.trials += [trial] if trial else []
        self.untried = [entry.candidate.name for entry in self.entries if not entry.trials]
        self.entries = [entry for entry in self.entries if entry.trials]

    def go_further(self, entries: Sequence[Entry]) -> None:
        """Take the first trials of these entries on to later settings."""
        self._total += len(entries)
        jobs = [(entry, further) for entry in entries if (further := entry.trials[0].further)]
        for (entry, _), trial in zip(jobs, self._run(jobs)):
            entry.trials[0] = trial

    def finish(self, entries: Sequence[Entry], count: int) -> int:
        """Try the entries on the rest of the first `count` splits. Return how many there was time for."""

        def on_time(entry: Entry, place: int, threads: int) -> Trial | None:
            with suppress(OutOfTime):
                check_time()
                trial = self._trial(entry, place, threads)
                return (
                    None
                    if trial.late
                    else replace(trial, further=None, scorer=trial.scorer if self._keep_scorers else None)
                )
            return None

        for entry in self.entries:
            entry.trials[0].further = None
        jobs = [(entry, partial(on_time, entry, place)) for place in range(1, count) for entry in entries]
        found = self._run(jobs)
        whole = next((at for at, trial in enumerate(found) if trial is None), len(found)) // len(entries)
        for (entry, _), trial in zip(jobs, filter(None, found[: whole * len(entries)])):
            entry.trials.append(trial)
        return 1 + whole

    def refit(self, chosen: Sequence[tuple[Entry, int]], split: Split | None = None) -> list[Any]:
        """Train each entry at a setting, by default on every row."""
        self._total = self._done + len(chosen)
        return self._run([(entry, partial(entry.candidate.refit, at, split=split)) for entry, at in chosen])

    def at_once(self, jobs: int) -> int:
        return max(min(thread_count(), jobs, self._most_at_once), 1)

    def _trial(self, entry: Entry, place: int, threads: int) -> Trial:
        split = self.splits[place]
        criterion = self._criterion[split.test]
        return entry.candidate.trial(split, criterion.validation_metric if criterion.able else None, threads)

    def _run(self, jobs: Sequence[tuple[Entry, Callable[[int], R]]]) -> list[R]:
        """Each job takes a number of threads."""
        at_once, order = self.at_once(len(jobs)), list(range(len(jobs)))
        threads = thread_count() // at_once
        if at_once > 1:  # The dearest go first, so that no thread is left with a long job at the end.
            order.sort(key=lambda at: -self.entries.index(jobs[at][0]))
        if time_left() < math.inf:
            order.sort(key=lambda at: -jobs[at][0].candidate.time_share)

        def timed(at: int) -> tuple[R, float]:
            start = time.perf_counter()
            return jobs[at][1](threads), time.perf_counter() - start

        results = {}
        advance("Training", self._done, self._total)
        with limit_threads(at_once) if at_once > 1 else nullcontext():
            finished = in_order(timed, order, ahead=len(order)) if at_once > 1 else map(timed, order)
            for at, (result, seconds) in zip(order, finished, strict=True):
                results[at] = result
                jobs[at][0].seconds += seconds
                self._done += 1
                advance("Training", self._done, self._total)
        return [results[at] for at in range(len(jobs))]
