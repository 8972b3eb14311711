"""What the labels say of columns that may name things: which to target-encode, and whether they fade."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._data.target_encoder import CodeCounts, Columns, TargetEncoder
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask, Rows
from metricfit._features.target_encoding import SMOOTHING
from metricfit._fit.blending import Criterion
from metricfit._fit.config import FitConfig
from metricfit._fit.read import Sample
from metricfit._learners.registry import RoughFit
from metricfit._runtime import check_time
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._measure import AUC

_MOST_ROWS, _MOST_ROWS_FOR_PAIRS, _FEWEST_OF_A_CLASS = 200_000, 40_000, 30
_FEW_VALUES = 32  # Trees split a category of up to so many as well as its statistics would.
_FOLD_PERIODS = 30

_AGREEMENT_SMOOTHING = 10.0  # In rows.
_CHANCE, _CLEAR = 2.0, 4.0  # Standard errors: that chance may give, and that it does not.
_LEAST_SHARE, _LEAST_GAIN = 0.0005, 0.001  # Of the labels' variance: for a code, and for its fading.
# Numbers have no order to speak of if neighbours agree less than this much as equals do, and clearly so.
_ORDERED, _CLEARLY_LESS = 0.5, 3.0

_MOST_PAIRED, _MOST_PAIRS = 12, 36
_FINER = 1.05  # A pair must have this many times the values of either column.
_EARNED = 1.5  # The lead that the pairs must give a rough model, in standard errors.

_PERIODS, _AHEAD = 32, 6  # Each period is foretold from those that ended up to `_AHEAD` before it.
_HALF_LIVES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)  # As shares of the span of time.


@dataclass(frozen=True)
class Agreement:
    """How far the labels agree between rows that share a value, and lie in different folds."""

    z: float  # By how many standard errors they agree more than by chance.
    share: float  # About the share of the labels' variance that the value foretells.
    ordered: bool  # Whether neighbouring numbers agree too, so that their order may be all that matters.
    values: int

    @property
    def clear(self) -> bool:
        return self.z > _CLEAR and self.share > _LEAST_SHARE

    @classmethod
    def of(cls, cells: Array, y: Array, fold: Array) -> "Agreement":
        known, member = np.unique(cells, return_inverse=True)
        slots, away = member * FOLDS + fold, y - y.mean()
        by_fold = [
            np.bincount(slots, term, len(known) * FOLDS).reshape(-1, FOLDS) for term in (None, away, away**2)
        ]
        rows, sums, squares = (table.sum(axis=1) for table in by_fold)
        # For each value, sums over its pairs of rows: of 1, of their labels' product, and of its square.
        pairs, products, variances = (
            (total**2 - np.einsum("ij,ij->i", table, table)) / 2
            for total, table in zip((rows, sums, squares), by_fold)
        )
        weight = 1 / (rows + _AGREEMENT_SMOOTHING)
        total = float(weight @ products)
        if total <= 0:
            return cls(0.0, 0.0, True, len(known))
        share = 2 * total / squares.sum()
        z = total / max(weight**2 @ variances, 1e-300) ** 0.5
        # Here each value counts about once, or one common amount, such as 0, would pass for many codes.
        within, error = weight**2 @ products, (weight**4 @ variances) ** 0.5
        means, sizes = weight * sums, weight * rows
        beside = (weight**2 @ pairs) * (means[1:] @ means[:-1]) / max(sizes[1:] @ sizes[:-1], 1e-300)
        unordered = beside < _ORDERED * within and within - max(beside, 0) > _CLEARLY_LESS * error
        return cls(float(z), float(share), not unordered, len(known))


@dataclass(frozen=True)
class Codes:
    """What the labels say of each column of `Encoding.counted`, by its place there."""

    encoding: Encoding
    rows: LabelledRows  # Those that were examined.
    agreement: dict[int, Agreement]
    singles: list[int]  # The columns to target-encode.
    half_lives: dict[int, float]  # Of those whose statistics fade.
    forgone: list[str]  # Those that would be target-encoded, but for --monotone.

    @property
    def fading(self) -> list[str]:
        return [self.encoding.counted[j] for j in self.half_lives]

    @property
    def large(self) -> list[str]:
        """The target-encoded columns with so many values that trees need not split on them too."""
        return [self.encoding.counted[j] for j in self.singles if self.agreement[j].values > _FEW_VALUES]

    @property
    def idle(self) -> list[str]:
        """The categories of many values that say nothing of the labels."""
        return [
            self.encoding.counted[j]
            for j, agreement in self.agreement.items()
            if self.encoding.counts_text(j) and agreement.values > _FEW_VALUES and agreement.z < _CHANCE
        ]

    def useful_pairs(self, dropped: ColumnMask, fit: RoughFit, memory: int, seed: int) -> list[Columns]:
        """The likely pairs of columns, if together they help a rough model on held-out rows."""
        rows = self.rows.masked(dropped).subset(np.ones(len(self.rows), bool), _MOST_ROWS_FOR_PAIRS)
        rows = replace(rows, weight=None, time=None)
        pairs = self._likely_pairs(rows)
        folds = rows.folds_to_spare()[: 2 if len(rows) > 25_000 else None]
        if not pairs or not folds:
            return []
        splits = [Split.without([k], rows.fold) for k in folds]
        singles: list[Columns] = [(j,) for j in self.singles]
        counts = CodeCounts.of(rows, singles + pairs, memory)
        codes = np.delete(rows.rows.codes, self.encoding.dropping(self.large).codes, axis=1)

        def held_out_scores(wanted: list[Columns]) -> Array:
            encoder, scores = TargetEncoder.of(counts, wanted, rows, 0.0), []
            for split in splits:
                check_time()
                numbers = np.hstack([rows.rows.numbers, encoder.of_training(rows, split)])
                plain = replace(rows, rows=Rows(numbers, codes))
                scores.append(fit(plain[np.flatnonzero(split.train)], seed).score(plain.rows[split.test]))
            return np.concatenate(scores)

        with_pairs, without = held_out_scores(singles + pairs), held_out_scores(singles)
        criterion = Criterion(AUC, rows.y[np.concatenate([split.test for split in splits])], None)
        earned = criterion.able and criterion.paired_z(with_pairs, without, steadied=True) > _EARNED
        return pairs if earned else []

    def _likely_pairs(self, rows: LabelledRows) -> list[Columns]:
        """The pairs of two columns that matter, and those that matter where neither of their columns does."""
        able = [j for j, agreement in self.agreement.items() if j in self.singles or not agreement.clear]
        able.sort(key=lambda j: (j not in self.singles, -self.agreement[j].share))
        members = sorted(able[:_MOST_PAIRED])
        ranks = {j: np.unique(rows.rows.value_column(j), return_inverse=True)[1] for j in members}
        shares: dict[Columns, float] = {}
        for first, second in combinations(members, 2):
            check_time()
            joint = Agreement.of(ranks[first] * len(rows) + ranks[second], rows.y, rows.fold)
            apart = self.agreement[first].share + self.agreement[second].share
            named = not joint.ordered or self.encoding.counts_text(second)
            both = first in self.singles and second in self.singles
            finer = joint.values > _FINER * (1 + max(ranks[first].max(), ranks[second].max()))
            if finer and (both or (joint.clear and named and joint.share > 2 * apart)):
                shares[first, second] = joint.share + apart
        return sorted(sorted(shares, key=lambda pair: -shares[pair])[:_MOST_PAIRS])


def examine_codes(
    sample: Sample, data: LabelledRows, skipped: Collection[int], delay: float, config: FitConfig
) -> Codes | None:
    """Test each counted column against the labels, without the first held-out fold or the latest tenth.

    `data` is the sample in its folds. The `skipped` numbers count the time, and must not come back as codes.
    """
    if data.time is None:
        rows = data.subset(~np.isin(data.fold, data.folds_to_spare()[:1]), _MOST_ROWS)
    else:
        rows = data.subset(data.time <= np.quantile(data.time, 0.9), _MOST_ROWS)
    if rows.counts().min() < _FEWEST_OF_A_CLASS:
        return None
    if rows.time is not None and rows.group is None:
        # Rows of one moment may agree, as on a day of storms, and tell nothing of later ones.
        edges = np.quantile(rows.time, np.arange(1, _FOLD_PERIODS) / _FOLD_PERIODS)
        rows = replace(rows, fold=(edges.searchsorted(rows.time, "right") % FOLDS).astype(np.uint8))

    encoding, cells = sample.encoding, rows.rows.value_column
    counters, monotone = encoding.number_names(np.array(skipped, int)), config.monotone_directions(encoding)
    agreement, forgone = {}, []
    for j, name in enumerate(encoding.counted):
        if name not in counters:
            found = Agreement.of(cells(j), rows.y, rows.fold)
            if name not in monotone:
                agreement[j] = found
            elif found.clear and not found.ordered:
                forgone.append(name)
    singles = [j for j, a in agreement.items() if a.clear and (encoding.counts_text(j) or not a.ordered)]
    lives = {} if rows.time is None else {j: half_life(cells(j), rows.y, rows.time, delay) for j in singles}
    fading = {j: length for j, length in lives.items() if length < math.inf}
    return Codes(encoding, rows, agreement, singles, fading, forgone)


def half_life(cells: Array, y: Array, time: Array, delay: float) -> float:
    """The time in which a label should lose half its weight in its value's statistics. It may be infinite."""
    start, end = np.quantile(time, [0.005, 0.995])
    if end <= start:
        return math.inf
    period = ((time - start) / (end - start) * _PERIODS).clip(0, _PERIODS - 1).astype(int)
    member = np.unique(cells, return_inverse=True)[1]
    # A change in the share of positives of all rows is no fading.
    away = y - (np.bincount(period, y) / np.maximum(np.bincount(period), 1))[period]
    by_period = np.zeros((_PERIODS, 2, count := member.max() + 1), np.float32)
    for at in range(_PERIODS):
        inside = period == at
        by_period[at] = (
            np.bincount(member[inside], minlength=count),
            np.bincount(member[inside], away[inside], count),
        )
    lag = 1 + int(min(delay / (end - start), 1) * _PERIODS)
    lasting = _gains(by_period, 1.0, lag)
    gains = [_gains(by_period, 0.5 ** (1 / (share * _PERIODS)), lag) - lasting for share in _HALF_LIVES]
    best = int(np.argmax([gain.sum() for gain in gains]))
    needed = max(_CLEAR * float(np.linalg.norm(gains[best])), _LEAST_GAIN * float(away @ away))
    return float(_HALF_LIVES[best] * (end - start)) if gains[best].sum() > needed else math.inf


def _gains(by_period: Array, kept: float, lag: int) -> Array:
    """For each value, the squared error that its statistics take from its later rows."""
    past, products, squares = np.zeros(by_period.shape[1:]), *np.zeros((2, by_period.shape[2]))
    for period in range(_PERIODS - lag):
        past = kept * past + by_period[period]
        excess = past[1] / (past[0] + SMOOTHING)
        rows, sums = by_period[period + lag : period + lag + _AHEAD].sum(axis=0) / _AHEAD
        products += excess * sums
        squares += excess**2 * rows
    # Fading also shrinks the statistics, which trees would undo. So each gets its best factor.
    factor = max(products.sum(), 0.0) / max(squares.sum(), 1e-300)
    return 2 * factor * products - factor**2 * squares
