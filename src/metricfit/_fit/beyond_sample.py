"""The rows that the sample dropped: trees learn from them, and they help to set a far threshold.

Putting a backtest's scores on the scale of the model that is refitted on every row.

That model spreads its scores otherwise than the windows' models did. It has learned the windows' rows, so its
own scores of them are no guide to new ones. A stand-in, trained on all but some of those rows, joins the two
scales. It is matched with the backtest on rows that neither has learned, and with the refit on rows that both
have. Each match is of quantiles, so no label enters it and no order changes.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from operator import methodcaller

import numpy as np

from metricfit._data.full import PipeCopy, Rescan
from metricfit._data.sample import TableSample
from metricfit._findings import Finding
from metricfit._fit.search import ModelSearch, Selection
from metricfit._fit.splits import Validation
from metricfit._fit.tail import Dropped, DroppedScores, Unsampled, is_far, is_thin
from metricfit._learners.registry import Candidates
from metricfit._learners.training_set import Disk, TrainingSet
from metricfit._learners.trees.bins import Bins
from metricfit._learners.trees.on_disk import RowsOnDisk
from metricfit._model.predictor import Blend
from metricfit._runtime import thread_count
from metricfit._sampling import Reach, Split
from metricfit._types import Array
from metricfit.metrics._thresholds import Rule

_ROWS_ABOVE_CUT = 100


@dataclass
class BeyondSample:
    training: TrainingSet
    rule: Rule
    scored: TableSample  # The sample that the held-out rows are in.
    source: Rescan | PipeCopy | None  # The way to all the rows of that sample's table.
    findings: list[Finding] = field(default_factory=list)
    _held_out_on_disk: bool = False

    def put_on_disk(self, candidates: Candidates, plan: Validation, files: ExitStack) -> None:
        """Give the candidates that want it every row, if that can be done. It goes when `files` closes."""
        training, rescan = self.training, self.training.rescan
        takers = [candidate for candidate in candidates.families if candidate.from_disk]
        if not takers or rescan is None or not all(split.reach for split in plan.splits):
            return
        dropped = self._dropped(plan) if self.source is rescan else None
        needed, free = self._bytes_needed(len(takers), plan if dropped else None), rescan.free_space()
        if needed > free:
            self.findings.append(
                short_of_disk(f"about {needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB is free")
            )
            return
        bins = Bins.learn(training.data.rows.numbers)
        ask = files.enter_context(rescan.keep(RowsOnDisk(bins, dropped)))
        training.disk = Disk(bins, ask, parts=len(ask(bool)))
        self._held_out_on_disk = dropped is not None
        for candidate in takers:
            candidate.beyond_sample = "The trees learned from every row, in stages"

    def scores_too(self, search: ModelSearch, selection: Selection) -> Selection:
        """The selection with the scores of all held-out rows, if the threshold needs them."""
        dropped, disk = self._dropped(search.validation), self.training.disk
        if dropped is None or not (self._held_out_on_disk or is_far(self.rule)):
            return selection
        blends = [search.of_split(selection.choice, at) for at in range(len(dropped.reaches))]
        cut = np.sort(selection.scores[~search.criterion.y])[-_ROWS_ABOVE_CUT:][0]
        scores = DroppedScores(dropped, blends, float(cut), self.training.memory)
        if disk and self._held_out_on_disk:
            scores, *others = disk.ask(methodcaller("replay_held_out", scores))
            for other in others:
                scores.merge(other)
        elif self.source:
            self.source(scores)
        weight = self.scored.rows().weight
        return replace(
            selection, unsampled=Unsampled.of(scores, None if weight is None else weight[search.tested])
        )

    def _dropped(self, plan: Validation) -> Dropped | None:
        """The held-out rows that the sample lacks, if they are wanted and within reach."""
        reaches = [reach for split in plan.splits if (reach := Reach() if split.apart else split.reach)]
        if self.source is None or self.scored.complete or len(reaches) < len(plan.splits):
            return None
        if not self.scored.holds_every_verdict:  # The others would come with their verdicts for labels.
            return None
        thin = is_thin(self.rule, self.training.scored.y[plan.tested], self.scored.mass)
        return Dropped(reaches, self.scored.cutoff) if thin else None

    def _bytes_needed(self, takers: int, held_out: Validation | None) -> int:
        data = self.training.data
        encoded = data.nbytes / len(data)
        binned = encoded - 3 * data.rows.numbers.shape[1] - 2 * data.rows.codes.shape[1]
        scores = 4 * (takers + 2 * thread_count())
        held = encoded * len(held_out.tested) / len(data) if held_out else 0
        return int(self.training.seen.sum() * (binned + scores + held))


def short_of_disk(how_much: str) -> Finding:
    message = (
        f"Training had only the sample, since keeping every row in temporary files takes {how_much}. "
        "Make room for them, or set TMPDIR to another folder."
    )
    return Finding.warning("disk-space", message)


_SPARED_FOLDS = (0, 1)
_FEWEST_ROWS, _ROWS_BEYOND = 100, 10
_TAILS = np.array([0.0001, 0.0003, 0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35])


def carried_over(search: ModelSearch, selection: Selection, refit: Blend) -> Selection:
    data, tested = search.training.data, search.tested
    spare = np.isin(data.fold[tested], _SPARED_FOLDS)
    if min(spare.sum(), (~spare).sum()) < _FEWEST_ROWS:
        return selection
    train = np.ones(len(data), bool)
    train[tested[spare]] = False
    earliest = search.validation.splits[-1].period
    period = earliest and Reach(frozenset(_SPARED_FOLDS), earliest.start)
    split = Split(train, tested[spare], frozenset(), by_folds=False, period=period)
    stand_in = search.refitted(selection.choice, split)
    unknown, known = data[tested[spare]], data[tested[~spare]]
    to_stand_in = _matching(selection.scores[spare], stand_in.score(unknown.rows), unknown.weight)
    to_refit = _matching(stand_in.score(known.rows), refit.score(known.rows), known.weight)

    def moved(scores: Array) -> Array:
        return to_refit(to_stand_in(scores))

    unsampled = selection.unsampled and selection.unsampled.moved(moved)
    return Selection(selection.choice, moved(selection.scores), moved(selection.honest), unsampled)


def _matching(source: Array, target: Array, weight: Array | None) -> Callable[[Array], Array]:
    """A rising broken line that takes the quantiles of one model's scores to those of another's."""
    tails = _TAILS[_TAILS * len(source) >= _ROWS_BEYOND]
    levels = np.concatenate([tails, [0.5], 1 - tails[::-1]])
    weight = np.ones(len(source)) if weight is None else weight
    knots, first = np.unique(_quantiles(source, weight, levels), return_index=True)
    heights = _quantiles(target, weight, levels)[first]
    slope = (heights[-1] - heights[0]) / (knots[-1] - knots[0]) if heights[-1] > heights[0] else 1.0

    def moved(scores: Array) -> Array:
        beyond = scores - scores.clip(knots[0], knots[-1])
        # The last term keeps scores apart where the target has ties.
        return np.interp(scores, knots, heights) + slope * (beyond + 1e-6 * scores)

    return moved


def _quantiles(values: Array, weight: Array, levels: Array) -> Array:
    order = np.argsort(values)
    total = np.cumsum(weight[order])
    return np.interp(levels * total[-1], total - weight[order] / 2, values[order])
