"""A summary of any number of scored rows, in bounded memory."""

import numpy as np

from metricfit._types import Array
from metricfit.metrics._curve import Curve, Outcomes, bin_starts
from metricfit.metrics._tie_groups import ratio

# What a distinct score costs at the peak, while curves are pooled and measured.
_BYTES_PER_SCORE = 160
_FEWEST_STEPS, _MOST_STEPS = 2**11, 2**15


class ScoreSummary:
    """Labels and scores, kept exactly until their distinct scores outgrow `memory_bytes`.

    Past that, neighbouring scores are joined into bins by rank, narrowest at the top of the list. Binned
    runs merge like the digits of a binary counter, so a row is binned about log2(rows / capacity) times.
    Each time moves at most 2 / steps of a class across any threshold, where steps grows with the memory
    from 2,048 to 32,768. `error` is the bound that was in fact reached.
    """

    def __init__(self, memory_bytes: int) -> None:
        self._steps = int(np.clip(memory_bytes // (64 * _BYTES_PER_SCORE), _FEWEST_STEPS, _MOST_STEPS))
        self._capacity = max(memory_bytes // _BYTES_PER_SCORE, 16 * self._steps)
        self._exact: list[Curve] = []
        self._held = 0
        self._runs: dict[int, Curve] = {}
        self._moved = np.zeros(2)  # The most weight of each class that binning moved across any threshold.
        self.rows = 0
        self.positives = 0

    def update(
        self, y: Array, scores: Array, weight: Array | None = None, amount: Array | None = None
    ) -> None:
        """Add rows."""
        self._hold(Curve.of(y, scores, weight, amount))
        self.rows += len(y)
        self.positives += int(np.count_nonzero(y))

    def merge(self, other: "ScoreSummary") -> "ScoreSummary":
        """Add the rows of another summary, which stays as it was."""
        for curve in list(other._exact):
            self._hold(curve)
        for level, run in list(other._runs.items()):
            self._carry(level, run)
        self._moved += other._moved
        self.rows += other.rows
        self.positives += other.positives
        return self

    def curve(self) -> Curve:
        """The curve of every row so far."""
        curves = self._curves()
        return Curve.pooled(curves) if curves else Curve.of(np.zeros(0, bool), np.zeros(0))

    @property
    def error(self) -> float:
        """The most by which a true- or false-positive rate can be off. AUC is within twice this."""
        masses = sum((np.r_[curve.pos.sum(), curve.neg.sum()] for curve in self._curves()), np.zeros(2))
        return float(ratio(self._moved, masses).max())

    def _curves(self) -> list[Curve]:
        return [*self._exact, *self._runs.values()]

    def _hold(self, curve: Curve) -> None:
        self._exact.append(curve)
        # The constant stands for a curve's own overhead, which matters when batches are tiny.
        self._held += len(curve.scores) + 8
        if self._held <= self._capacity:
            return
        pooled = Curve.pooled(self._exact)
        if len(pooled.scores) <= self._capacity // 2:
            self._exact, self._held = [pooled], len(pooled.scores)
        else:
            self._exact, self._held = [], 0
            self._carry(0, self._binned(pooled))

    def _carry(self, level: int, run: Curve) -> None:
        while (other := self._runs.pop(level, None)) is not None:
            run = self._binned(Curve.pooled([other, run]))
            level += 1
        self._runs[level] = run

    def _binned(self, curve: Curve) -> Curve:
        starts = bin_starts((curve.groups.tp, curve.groups.fp), np.linspace(0, 1, self._steps + 1) ** 2)
        binned = curve.binned(starts)
        joined = np.diff(starts, append=len(curve.scores)) > 1
        self._moved += [mass[joined].max(initial=0.0) for mass in (binned.pos, binned.neg)]
        return binned


class SidedSummary:
    """A `ScoreSummary` for each side of a cut. No bin spans it, so counts there are exact in any memory."""

    def __init__(self, memory_bytes: int) -> None:
        self._sides = ScoreSummary(memory_bytes // 2), ScoreSummary(memory_bytes // 2)

    def update(self, rows: Outcomes, above: Array) -> None:
        for summary, side in zip(self._sides, (rows[np.flatnonzero(above)], rows[np.flatnonzero(~above)])):
            summary.update(side.y, side.scores, side.weight, side.amount)

    def merge(self, other: "SidedSummary") -> None:
        for ours, theirs in zip(self._sides, other._sides):
            ours.merge(theirs)

    @property
    def rows(self) -> int:
        return sum(side.rows for side in self._sides)

    @property
    def positives(self) -> int:
        return sum(side.positives for side in self._sides)

    @property
    def error(self) -> float:
        return max(side.error for side in self._sides)

    def curve(self) -> Curve:
        return Curve.pooled([side.curve() for side in self._sides])
