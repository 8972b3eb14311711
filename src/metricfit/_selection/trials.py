"""Running candidates on splits. `fit`, `audit` and the estimators' `solver="auto"` all do it here."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from metricfit._execution.progress import advance
from metricfit._families.candidate import Candidate, Trial
from metricfit._selection.criterion import Criterion
from metricfit._splits import Split
from metricfit._threads import in_order, limit_threads, thread_count
from metricfit._types import Array

R = TypeVar("R")


@dataclass(eq=False)
class Entry:
    """One candidate's trials, in the order of the splits."""

    candidate: Candidate
    trials: list[Trial] = field(default_factory=list)
    seconds: float = 0.0

    def scores(self) -> Array:
        """Held-out scores by setting. A trial that stopped early repeats its last."""
        most = max(len(trial.scores) for trial in self.trials)
        return np.hstack([t.scores[np.minimum(np.arange(most), len(t.scores) - 1)] for t in self.trials])

    def scorer(self, split: int, setting: int) -> Any:
        """The model of one trial, if those were kept."""
        scorer = self.trials[split].scorer
        assert scorer is not None
        return scorer(setting)


class Trials:
    """`criterion` holds the labels of all the rows. Up to `most_at_once` fits run side by side."""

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
        self._done, self._total = 0, len(self.entries) * (len(splits) + (not keep_scorers))
        if any(entry.candidate.learned_from & split.left_out for entry in self.entries for split in splits):
            raise ValueError("a candidate would be scored on a fold that it has learned from")

    def run(self, places: Iterable[int], entries: Sequence[Entry] | None = None) -> None:
        """Try the entries, by default all, on the splits at these places. The first must be run alone."""

        def trial(entry: Entry, place: int, threads: int) -> Trial:
            split = self.splits[place]
            criterion = self._criterion[split.test]
            found = entry.candidate.trial(split, criterion.merit if criterion.able else None, threads)
            return found if self._keep_scorers else replace(found, scorer=None)

        jobs = [
            (entry, place) for place in places for entry in (self.entries if entries is None else entries)
        ]
        for (entry, _), result in zip(jobs, self._run(trial, jobs)):
            entry.trials.append(result)

    def refit(self, chosen: Sequence[tuple[Entry, int]], split: Split | None = None) -> list[Any]:
        """Train each entry at a setting, by default on every row."""
        self._total = self._done + len(chosen)
        return self._run(
            lambda entry, setting, threads: entry.candidate.refit(setting, threads, split), chosen
        )

    def _run(self, work: Callable[[Entry, int, int], R], jobs: Sequence[tuple[Entry, int]]) -> list[R]:
        at_once = max(min(thread_count(), len(jobs), self._most_at_once), 1)
        threads = thread_count() // at_once
        # Side by side, the dearest go first, so that no thread is left with a long job at the end.
        order = sorted(jobs, key=lambda job: -self.entries.index(job[0])) if at_once > 1 else jobs

        def timed(job: tuple[Entry, int]) -> tuple[R, float]:
            start = time.perf_counter()
            return work(*job, threads), time.perf_counter() - start

        results = {}
        advance("Training", self._done, self._total)
        with limit_threads(at_once) if at_once > 1 else nullcontext():
            finished = in_order(timed, order, ahead=len(order)) if at_once > 1 else map(timed, order)
            for job, (result, seconds) in zip(order, finished, strict=True):
                results[job] = result
                job[0].seconds += seconds
                self._done += 1
                advance("Training", self._done, self._total)
        return [results[job] for job in jobs]
