"""The candidates' trials, and the time that each of them gets."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from metricfit._fit.blending import Criterion
from metricfit._learners.family import Candidate, Trial
from metricfit._runtime import (
    OutOfTime,
    advance,
    check_time,
    no_deadline,
    side_by_side,
    thread_count,
    time_left,
    within,
)
from metricfit._sampling import Split
from metricfit._types import Array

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
    """Runs candidates on splits, up to `most_at_once` side by side, and within the deadline.

    `criterion` holds the labels of all the rows. The first split's models are kept, and with `keep_scorers`
    the others' too.
    """

    def __init__(
        self,
        candidates: Iterable[Candidate],
        splits: Sequence[Split],
        criterion: Criterion,
        *,
        keep_scorers: bool,
        most_at_once: int,
    ) -> None:
        self._offered, self.splits = [Entry(candidate) for candidate in candidates], splits
        self._criterion, self._keep_scorers, self._most_at_once = criterion, keep_scorers, most_at_once
        self._done = self._total = 0
        self.skipped_any = False  # Whether there was no time for some candidate.
        if any(entry.candidate.learned_from & split.left_out for entry in self._offered for split in splits):
            raise ValueError("a candidate would be scored on a fold that it has learned from")

    @property
    def entries(self) -> list[Entry]:
        """Those that have been tried."""
        return [entry for entry in self._offered if entry.trials]

    def start(self, *, reserves: bool) -> None:
        """Try the usual entries, or the reserves, on the first split. One that runs out of time is let go."""
        entries = [entry for entry in self._offered if entry.candidate.in_reserve == reserves]
        waiting, lock = set(entries), Lock()
        self._total += len(entries) * (len(self.splits) + 1)

        def in_its_time(entry: Entry) -> Trial | None:
            with lock:
                claims = sum(other.candidate.time_share for other in waiting)
                waiting.remove(entry)
            share = min(entry.candidate.time_share * self.at_once(len(entries)) / claims, 1)
            with within(share * time_left()), suppress(OutOfTime):
                check_time()
                return self._trial(entry, 0)
            return None

        trials = self._run([(entry, partial(in_its_time, entry)) for entry in entries])
        if not (reserves or any(trials)):
            with no_deadline():
                trials[0] = self._run([(entries[0], partial(self._trial, entries[0], 0))])[0]
        for entry, trial in zip(entries, trials):
            if trial:
                entry.trials.append(trial)
        self.skipped_any |= not all(trials)

    def go_further(self, entries: Sequence[Entry]) -> None:
        """Take the first trials of these entries on to later settings."""
        self._total += len(entries)
        jobs = [(entry, further) for entry in entries if (further := entry.trials[0].further)]
        for (entry, _), trial in zip(jobs, self._run(jobs)):
            entry.trials[0] = trial

    def finish(self, entries: Sequence[Entry], count: int) -> int:
        """Try the entries on the rest of the first `count` splits. Return how many there was time for."""

        def on_time(entry: Entry, place: int) -> Trial | None:
            with suppress(OutOfTime):
                check_time()
                trial = self._trial(entry, place)
                if not trial.late:
                    return replace(trial, further=None, scorer=trial.scorer if self._keep_scorers else None)
            return None

        for entry in self.entries:
            entry.trials[0].further = None
        jobs = [(entry, partial(on_time, entry, place)) for place in range(1, count) for entry in entries]
        trials = self._run(jobs)
        whole = next((at for at, trial in enumerate(trials) if trial is None), len(trials)) // len(entries)
        for (entry, _), trial in zip(jobs, filter(None, trials[: whole * len(entries)])):
            entry.trials.append(trial)
        return 1 + whole

    def refit(self, chosen: Sequence[tuple[Entry, int]], split: Split | None = None) -> list[Any]:
        """Train each entry at a setting, by default on every row."""
        self._total = self._done + len(chosen)
        return self._run([(entry, partial(entry.candidate.refit, at, split=split)) for entry, at in chosen])

    def at_once(self, jobs: int) -> int:
        return max(min(thread_count(), jobs, self._most_at_once), 1)

    def _trial(self, entry: Entry, place: int) -> Trial:
        split = self.splits[place]
        criterion = self._criterion[split.test]
        return entry.candidate.trial(split, criterion.validation_metric if criterion.able else None)

    def _run(self, jobs: Sequence[tuple[Entry, Callable[[], R]]]) -> list[R]:
        """Run jobs, and return their results in order."""
        at_once, order = self.at_once(len(jobs)), list(range(len(jobs)))
        if at_once > 1:  # The dearest go first, so that no thread is left with a long job at the end.
            order.sort(key=lambda at: -self._offered.index(jobs[at][0]))
        if time_left() < math.inf:
            order.sort(key=lambda at: -jobs[at][0].candidate.time_share)

        def timed(at: int) -> tuple[R, float]:
            start = time.perf_counter()
            return jobs[at][1](), time.perf_counter() - start

        results = {}
        advance("Training", self._done, self._total)
        with closing(side_by_side(timed, order, at_once)) as finished:
            for at, (result, seconds) in zip(order, finished, strict=True):
                results[at] = result
                jobs[at][0].seconds += seconds
                self._done += 1
                advance("Training", self._done, self._total)
        return [results[at] for at in range(len(jobs))]
