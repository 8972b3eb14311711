"""The rows that the candidates of one fit share, and what is worked out from them once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from metricfit._data.full import FullData
from metricfit._data.moments import FoldMoments
from metricfit._data.sample import LabelledRows
from metricfit._data.target_encoder import TargetEncoder
from metricfit._execution.scan import Ask
from metricfit._features.derived import Derived, widened
from metricfit._features.design import DENSE_LIMIT, Design, Scaling, commonest, count_keys
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._findings import Finding
from metricfit._learners.trees.bins import Bins
from metricfit._objectives.boosting import Derivatives, Flips, aimed_at
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._measure import Measure
from metricfit.noise._rates import Rates

# However subtle a positive, its label is taken to keep this much of the truth.
_LEAST_KEPT = 0.1
_REFERENCE_ROWS, _FEWEST_ROWS, _BLOCK_ROWS = 4_000, 5_000, 2**16


def corrected_name(name: str) -> str:
    """The name of the candidate that trains through the flips."""
    return f"corrected {name}"


@dataclass(frozen=True)
class LabelNoise:
    """What training knows of its wrong labels. It is true if there are flips to train through."""

    rates: tuple[float, float] = (0.0, 0.0)
    # Where that varies, each row's chance of being missed were it positive, by a split's own verdicts.
    misses: Callable[[LabelledRows, Split], Array] | None = None
    # A verified row's weight grows by this over its chance. So what is added stands for all rows alike.
    emphasis: float = 0.0
    least_chance: float = 0.0  # Among the verified rows. It is 0 if they were not drawn by lot.
    settled: Rates | None = None  # What the verified rows of the whole sample gave.
    reach: float = 1.0  # A verified row stands for this many rows, over its chance.

    def __bool__(self) -> bool:
        return any(self.rates) or self.misses is not None

    def flips(self, rows: LabelledRows, split: Split) -> Flips:
        """Each row's chances of a flip. They hold however the verified rows were chosen."""
        given, doubted = self._of_given_labels(rows, split), ~rows.verified
        return Flips(doubted * given.tau_pos, doubted * given.tau_neg)

    def unbiased(self, rows: LabelledRows, split: Split) -> Array:
        """Labels whose mean is the true one.

        Suspects are verified more often than other rows, so their verdicts correct them less.
        """
        share = np.where(
            rows.compared, self.least_chance / (1 if rows.chance is None else rows.chance), rows.verified
        )
        guess = self._of_given_labels(rows, split).unbiased(rows.given_y)
        return guess + np.minimum(share, 1) * (rows.y - guess)

    def for_judging(self, rows: LabelledRows, split: Split) -> Array:
        """The labels to compare candidates by: `unbiased`, unless misses vary.

        Their model would then favour the candidates that share its errors, so each verdict corrects the
        given label for all the rows that it stands for.
        """
        if self.misses is None:
            return self.unbiased(rows, split)
        share = np.where(
            rows.compared, self.reach / (1 if rows.chance is None else rows.chance), rows.verified
        )
        return rows.given_y + share * (rows.y.astype(float) - rows.given_y)

    def _of_given_labels(self, rows: LabelledRows, split: Split) -> Flips:
        tau_pos, tau_neg = (np.full(len(rows), rate) for rate in self.rates)
        if self.misses:
            tau_pos = np.minimum(self.misses(rows, split), (1 - _LEAST_KEPT) * (1 - tau_neg))
        return Flips(tau_pos, tau_neg)

    def emphasised(self, rows: LabelledRows) -> LabelledRows:
        """The rows, with more weight on the verified ones."""
        if not self.emphasis:
            return rows
        factor = 1 + rows.verified * self.emphasis / (1 if rows.chance is None else rows.chance)
        return replace(rows, weight=factor if rows.weight is None else factor * rows.weight)


def with_derived(derived: Sequence[Derived], rows: LabelledRows) -> tuple[list[Derived], LabelledRows]:
    """Learn the features' tables, and add them to the rows. A row's cross knows no label of its fold."""
    fitted, cells = [feature.fitted(rows.rows, rows.y, rows.weight) for feature in derived], []
    for feature in fitted:
        cells.append(feature(rows.rows))
        for fold in np.unique(rows.fold) if feature.operation == "cross" else ():
            inside = rows.fold == fold
            weight = ~inside * (1.0 if rows.weight is None else rows.weight)
            cells[-1][inside] = feature.fitted(rows.rows, rows.y, weight)(rows.rows)[inside]
    return fitted, replace(rows, rows=widened(rows.rows, fitted, cells))


class Disk(NamedTuple):
    """Every row of the table, as `RowsOnDisk`."""

    bins: Bins
    ask: Ask
    parts: int  # How many processes and threads hold some of them.
    has_held_out: bool  # Whether they also hold the held-out rows that the sample dropped.


@dataclass(frozen=True)
class FeaturePlan:
    """What the models may learn from: the columns that are kept, their scales, and their target encoding."""

    encoding: Encoding  # With the mask of the dropped columns.
    spaced: Rows  # The numbers of evenly spaced rows: enough to judge each column's distribution.
    scaling: Scaling  # Learned from the sample.
    # Linear models use the scaling of the table's first rows, so that they come out the same in any memory.
    # If that distorts some columns, which `misled` names, they use the sample's too.
    linear_scaling: Scaling
    misled: list[str]
    # By number: 1 if the score may only rise, or -1.
    monotone: Mapping[int, int] = field(default_factory=dict)
    target_encoder: TargetEncoder | None = None
    derived: Sequence[Derived] = ()  # Without their tables, which each fit learns.
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class TrainingSet:
    """Everything that a family gets to train its candidates on."""

    data: LabelledRows  # The sample, weighted to stand for every row, without the dropped columns.
    seen: Array  # How many negatives and positives the table has.
    features: FeaturePlan
    measure: Measure  # With any count of rows turned into a share.
    measure_key: str  # As the user knows it.
    memory: int
    seed: int
    # The ways to the rows that the sample dropped. Each is here only if its folds are those of `data`.
    moments: FoldMoments | None = None
    observers: Mapping[str, Any] = field(default_factory=dict)
    full: FullData | None = None
    disk: Disk | None = None
    held_out: LabelledRows | None = None  # The rows of --validation, which nothing trains on.
    noise: LabelNoise = field(default_factory=LabelNoise)
    refits: bool = False  # Whether the saved model is to learn from the held-out rows too.

    @property
    def complete(self) -> bool:
        """Whether the sample is every row."""
        return len(self.data) == self.seen.sum()

    @cached_property
    def aimed(self) -> Derivatives | None:
        """A loss for the measure, if that looks only at the top of the list."""
        masses = self.data.masses()
        return aimed_at(self.measure, masses[1] / masses.sum())

    @property
    def scored(self) -> LabelledRows:
        """The rows that a split's `test` points into."""
        return self.data if self.held_out is None else self.held_out

    @cached_property
    def whole(self) -> Split:
        return Split.whole(len(self.data))

    def training_rows(self, split: Split, most: int | None = None) -> LabelledRows:
        """A split's training rows, or `most` of them with weights that undo the draw."""
        most = most or len(self.data)
        if split.train.all() and len(self.data) <= most and not self.features.encoding.dropped:
            return self.noise.emphasised(self.data)
        return self.noise.emphasised(self.data.subset(split.train, most))

    def test_rows(self, split: Split) -> Rows:
        return self.scored.rows[split.test]

    def held_out_noise(self, splits: list[Split]) -> tuple[Flips | None, Array | None]:
        """The flips and the unbiased labels of the `scored` rows, as the split that scores each has them."""
        if not self.noise:
            return None, None
        flips, truth = Flips(*np.zeros((2, len(self.scored)))), self.scored.y.astype(float)
        for split in splits:
            rows = self.scored[split.test]
            scored = self.noise.flips(rows, split)
            flips.tau_pos[split.test], flips.tau_neg[split.test] = scored.tau_pos, scored.tau_neg
            truth[split.test] = self.noise.for_judging(rows, split)
        return flips, truth

    def can_test_without(self, folds: frozenset[int]) -> bool:
        """Whether rows of both classes can still be held out, if a candidate learns from these folds."""
        others = [k for k in self.data.folds_to_spare() if k not in folds]
        return bool(self.data.fold_counts()[others].sum(axis=0).all())

    @cached_property
    def key_counts(self) -> tuple[Array, Array]:
        """The `count_keys` of the sample."""
        keys, counts = map(np.concatenate, zip(*map(count_keys, self.data.rows.blocks(_BLOCK_ROWS))))
        keys, member = np.unique(keys, return_inverse=True)
        return keys, np.bincount(member, counts, len(keys)).astype(np.int64)

    @cached_property
    def widths(self) -> tuple[int, int]:
        """How many columns of numbers and of codes the rows have."""
        rows = self.data.rows[:0]
        return rows.numbers.shape[1], rows.codes.shape[1]

    @cached_property
    def design(self) -> Design:
        return Design(self.features.linear_scaling, self.key_counts[0])

    @cached_property
    def narrow_design(self) -> Design:
        """A dense design, without the rarest categories and sparse columns if there are too many."""
        return Design(self.features.scaling, commonest(*self.key_counts, DENSE_LIMIT - self.widths[0]))

    @cached_property
    def reference(self) -> Rows:
        """Rows on which each linear fit is standardised, so that all folds' scores have one scale."""
        return self.data.subset(self.whole.train, _REFERENCE_ROWS).rows

    def rows_that_fit(self, width: int) -> int:
        """How many dense float32 rows of this width one fit may hold."""
        return max(self.memory // 2 // (4 * max(width, 1)), _FEWEST_ROWS)
