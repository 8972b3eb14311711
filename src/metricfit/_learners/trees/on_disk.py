"""Every row of a long table, binned and on disk, from which boosting draws its samples."""

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from threading import Lock

import numpy as np

from metricfit._data.full import RowAccumulator
from metricfit._data.sample import LabelledRows
from metricfit._features.rows import Rows
from metricfit._io.spill import Spool
from metricfit._learners.trees.bins import Bins
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.scorer import tree_matrix
from metricfit._objectives.boosting import log_loss
from metricfit._runtime import in_order
from metricfit._sampling import ClassSample, ParallelArrays, Reach, mixed, uniform
from metricfit._types import Array

_BLOCK_ROWS, _BLOCK_BYTES = 2**16, 2**20
_LEAST_GRADIENT = 0.0003  # However well a row is scored, it keeps some chance of being drawn.
# Leaf values are rounded to this. Their sums are then exact in float32, in whatever pieces they are added.
_QUANTUM = 2.0**-16
_FLUSHING = Lock()


@dataclass(frozen=True)
class DrawRequest:
    """Asks for `size` of the rows that `reach` trains on, with chances that follow `forest`'s gradients."""

    track: Hashable  # Names the scores that are kept from one request to the next, as `forest` gains trees.
    reach: Reach
    forest: Forest
    keys: Array  # Of the forest's sparse columns.
    shift: float  # Gradients are taken at the scores less this.
    size: int
    seed: int


@dataclass
class Drawn(ParallelArrays):
    """Binned rows and their scores. Those are drawn whose uniform number over `importance` is lowest."""

    rows: LabelledRows  # Their priority is that ratio r, as r / (1 + r).
    scores: Array
    importance: Array

    y = property(lambda self: self.rows.y)
    priority = property(lambda self: self.rows.priority)


@dataclass
class RowsOnDisk:
    """One process's share of the rows. Those that `held_out` picks are also kept as they came."""

    bins: Bins
    held_out: Callable[[LabelledRows], LabelledRows] | None = None
    _files: ExitStack = field(default_factory=ExitStack)
    # Opened at first use, so that it travels.
    _spools: list[Spool[LabelledRows]] = field(default_factory=list)
    _waiting: list[LabelledRows] = field(default_factory=list)
    # For each model: how many of its trees have scored the rows, and those scores by block.
    _tracks: dict[Hashable, tuple[int, Spool[Array]]] = field(default_factory=dict)

    def update(self, new: LabelledRows) -> None:
        for block in new.blocks(_BLOCK_ROWS):
            rows = Rows(
                self.bins.of(block.rows.numbers), block.rows.codes.astype(np.uint16), block.rows.sparse
            )
            self._waiting.append(replace(block, rows=rows, group=None))
            if sum(part.nbytes for part in self._waiting) >= _BLOCK_BYTES:
                self._flush()
            if self.held_out:
                self._open()[1].append(self.held_out(block))

    def close(self) -> None:
        self._files.close()

    def replay_held_out(self, summary: RowAccumulator) -> RowAccumulator:
        summary = deepcopy(summary)  # A worker's threads are given the same one.
        for block in self._open()[1]:
            summary.update(block)
        return summary

    def forget(self, track: Hashable) -> None:
        if track in self._tracks:
            self._tracks.pop(track)[1].close()

    def draw(self, request: DrawRequest) -> ClassSample[Drawn]:
        """Bring the track's scores up to date, and draw by priority (Duffield, Lund and Thorup 2007)."""
        binned = self._flush()
        trees, scores = self._tracks.get(request.track, (0, None))
        gain = self._scorer(request.forest.after(trees), request.keys)
        sample, kept = ClassSample[Drawn](request.size), Spool[Array](0, self._files)

        def one(at: int) -> tuple[Array, Drawn]:
            block = binned[at]
            sums = gain(block.rows).astype(np.float32) + (0 if scores is None else scores[at])
            return sums, _candidates(block, sums + np.float32(request.forest.offset), request, sample.cutoff)

        for sums, drawn in in_order(one, range(len(binned))):
            kept.append(sums)
            sample.offer(drawn)
            sample.trim(sample.slack)
        self.forget(request.track)
        self._tracks[request.track] = len(request.forest), kept
        sample.trim()
        return sample

    def _flush(self) -> Spool[LabelledRows]:
        """The binned rows, with those that waited for their block to fill."""
        with _FLUSHING:
            if self._waiting:
                self._open()[0].append(LabelledRows.join(self._waiting))
                self._waiting = []
            return self._open()[0]

    def _open(self) -> list[Spool[LabelledRows]]:
        self._spools = self._spools or [Spool(0, self._files), Spool(0, self._files)]
        return self._spools

    def _scorer(self, forest: Forest, keys: Array) -> Callable[[Rows], Array]:
        forest = Forest(forest.trees._replace(values=np.round(forest.trees.values / _QUANTUM) * _QUANTUM))
        return lambda rows: forest.score(tree_matrix(unbinned(rows, self.bins), keys))


def _candidates(block: LabelledRows, scores: Array, request: DrawRequest, cutoff: Array) -> Drawn:
    """The rows of a block that a sample with these cutoffs would take."""
    gradient = log_loss(scores - np.float32(request.shift), block.y, np.ones(1, np.float32))[0]
    weight = 1 if block.weight is None else block.weight
    importance = (np.abs(gradient) + np.float32(_LEAST_GRADIENT)) * weight
    number = uniform(mixed(block.priority.view(np.uint64), request.seed))
    priority = number / (number + importance)
    at = np.flatnonzero(priority < cutoff[block.y.view(np.uint8)])
    at = at[request.reach.trains(block.fold[at], None if block.time is None else block.time[at])]
    return Drawn(replace(block, priority=priority)[at], scores[at], importance[at])


def unbinned(rows: Rows, bins: Bins) -> Rows:
    return replace(rows, numbers=bins.values(rows.numbers))


def pooled_draw(samples: list[ClassSample[Drawn]], size: int) -> Drawn:
    """The draw from all processes' rows, in an order that they have no part in. Weights undo the chances."""
    total = samples[0]
    while len(samples) > 1:
        total.merge(samples.pop())
    total.capacity = size
    total.trim()
    drawn = total.rows()
    drawn = drawn[np.argsort(drawn.priority)]
    cutoff = total.cutoff[drawn.y.view(np.uint8)]
    inverse_chance = np.maximum((1 - cutoff) / (cutoff * drawn.importance), 1)
    drawn.rows.weight = inverse_chance if drawn.rows.weight is None else inverse_chance * drawn.rows.weight
    return drawn
