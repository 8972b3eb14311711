"""Which columns name things that matter, and which pairs of them say more than the two do apart."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from metricfit._data.first_pass import TableSummary
from metricfit._data.sample import FOLDS, LabelledRows
from metricfit._data.target_encoder import CodeCounts, Columns, TargetEncoder
from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import Rows
from metricfit._features.target_encoding import SMOOTHING
from metricfit._findings import Finding
from metricfit._fit.splits import FEWEST_WINDOWS, Folds, windows
from metricfit._fit.survey import Timeline
from metricfit._fit.trials import Criterion
from metricfit._learners.registry import RoughFit
from metricfit._learners.training_set import TrainingSet
from metricfit._model.predictor import Blend
from metricfit._runtime import check_time
from metricfit._sampling import Split
from metricfit._types import Array
from metricfit.metrics._measure import AUC

_SMOOTHING = 10.0
_CLEAR, _LEAST_SHARE = 4.0, 0.0005
# Numbers have no order to speak of if neighbours agree less than this much as equals do, and clearly so.
_ORDERED, _CLEARLY_LESS = 0.5, 3.0


@dataclass(frozen=True)
class Agreement:
    """How far the labels agree between rows that share a value, and lie in different folds."""

    errors: float  # By how many standard errors they agree more than by chance.
    share: float  # About the share of the labels' variance that the value foretells.
    ordered: bool  # Whether neighbouring numbers agree too, so that their order may be all that matters.
    values: int

    @property
    def clear(self) -> bool:
        return self.errors > _CLEAR and self.share > _LEAST_SHARE

    @classmethod
    def of(cls, cells: Array, y: Array, fold: Array) -> "Agreement":
        known, member = np.unique(cells, return_inverse=True)
        slots, away = member * FOLDS + fold, y - y.mean()
        by_fold = [
            np.bincount(slots, own, len(known) * FOLDS).reshape(-1, FOLDS) for own in (None, away, away**2)
        ]
        rows, sums, squares = (own.sum(axis=1) for own in by_fold)
        # For each value, sums over its pairs of rows: of 1, of their labels' product, and of its square.
        pairs, products, variances = (
            (total**2 - np.einsum("ij,ij->i", own, own)) / 2
            for total, own in zip((rows, sums, squares), by_fold)
        )
        weight = 1 / (rows + _SMOOTHING)
        total = float(weight @ products)
        if total <= 0:
            return cls(0.0, 0.0, True, len(known))
        share = 2 * total / squares.sum()
        errors = total / max(weight**2 @ variances, 1e-300) ** 0.5
        # Here each value counts about once, or one common amount, such as 0, would pass for many codes.
        within, error = weight**2 @ products, (weight**4 @ variances) ** 0.5
        means, sizes = weight * sums, weight * rows
        beside = (weight**2 @ pairs) * (means[1:] @ means[:-1]) / max(sizes[1:] @ sizes[:-1], 1e-300)
        unordered = beside < _ORDERED * within and within - max(beside, 0) > _CLEARLY_LESS * error
        return cls(float(errors), float(share), not unordered, len(known))


_PERIODS, _AHEAD = 32, 6  # Each period is foretold from those that ended up to `_AHEAD` before it.
_HALF_LIVES = (1 / 2, 1 / 4, 1 / 8, 1 / 16)  # As shares of the span of time.
_CLEAR_FADING, _LEAST_GAIN = 4.0, 0.001  # In standard errors, and as a share of the labels' variance.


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
        own = period == at
        by_period[at] = np.bincount(member[own], minlength=count), np.bincount(member[own], away[own], count)
    lag = 1 + int(min(delay / (end - start), 1) * _PERIODS)
    lasting = _gains(by_period, 1.0, lag)
    leads = [_gains(by_period, 0.5 ** (1 / (share * _PERIODS)), lag) - lasting for share in _HALF_LIVES]
    best = int(np.argmax([lead.sum() for lead in leads]))
    needed = max(_CLEAR_FADING * float(np.linalg.norm(leads[best])), _LEAST_GAIN * float(away @ away))
    return float(_HALF_LIVES[best] * (end - start)) if leads[best].sum() > needed else math.inf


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


_MOST_ROWS, _MOST_ROWS_FOR_PAIRS, _FEWEST_OF_A_CLASS = 200_000, 40_000, 30
_FEW_VALUES = 32  # Trees split a category of up to so many as well as its statistics would.
_MOST_PAIRED, _MOST_PAIRS = 12, 36
_PERIODS_CODES = 30
_FINER = 1.05  # A pair must have this many times the values of either column.
_CHANCE = 2.0  # Labels that agree by fewer standard errors may do so by chance.
_EARNED = 1.5  # The lead that the pairs must give a rough model, in standard errors.


def settle_codes(
    summary: TableSummary, folds: Folds, line: Timeline | None, delay: float, ordered: Collection[str]
) -> tuple[Folds, "Codes | None", list[Finding]]:
    """Mute the categories that tell nothing. Give the rows the times of `line`, if statistics fade along it.

    On shuffled rows such statistics know the weeks around each row, which they never will in use.
    """
    timed, findings = line and _along(line, folds, summary), []
    codes = Codes.of(summary, timed, delay, ordered) if timed else None
    if line and timed and codes and codes.half_lives:
        fading, name = [summary.encoding.counted[j] for j in codes.half_lives], quote(line.name)
        message = (
            f"What the values of {listed(fading)} tell changes along {name}, so shuffled rows would promise "
            f"too much. The figures come from a backtest instead. Add --time {name}, with --label-delay if "
            "labels arrive late."
        )
        folds, findings = timed, [Finding.warning("time-drift", message, [line.name])]
    else:
        codes = Codes.of(summary, folds, delay, ordered)
    if codes and codes.idle:
        muted = summary.encoding.muting(codes.idle)
        summary.mute(muted)
        muted.apply(codes.rows.rows)
        message = f"Not used alone, since their values say nothing of the labels: {listed(codes.idle)}."
        findings.append(Finding.info("idle-codes", message, codes.idle))
    if codes and codes.forgone:
        message = (
            "No statistics of each value were made, since they cannot keep --monotone: "
            f"{listed(codes.forgone)}."
        )
        findings.append(Finding.info("monotone", message, codes.forgone))
    return folds, codes, findings


def _along(line: Timeline, folds: Folds, summary: TableSummary) -> Folds | None:
    """The folds with times, if the table is sorted by them and allows a backtest."""
    rows, known = folds.rows, np.flatnonzero(~np.isnan(line.times))
    if not (line.in_order and summary.counts and summary.sample.complete) or rows.group is not None:
        return None
    times = np.interp(np.arange(len(rows)), known, line.times[known])
    able = len(windows(rows, times, FEWEST_WINDOWS)) == FEWEST_WINDOWS
    return replace(folds, rows=replace(rows, time=times)) if able else None


def code_features(
    choice: "Codes", summary: TableSummary, training: TrainingSet, fit: RoughFit
) -> tuple[TargetEncoder | None, list[Finding]]:
    encoding, data, counts = summary.encoding, training.data, summary.counts
    assert counts is not None
    # The first pass counted every row by its hash's fold, or by its time alone.
    streamed = not training.complete and (training.by_hash if data.time is None else data.group is None)
    pairs = choice.pairs(fit, training.seed) if not streamed or training.rescan else []
    numbers = [
        encoding.counted[j] for j in sorted({*choice.singles, *sum(pairs, ())}) if not encoding.counts_text(j)
    ]
    if not (numbers or pairs or choice.large):
        return None, []

    counts.settle()
    singles: list[Columns] = [(j,) for j in choice.singles]
    own = replace(data, weight=summary.sample.rows().weight)
    counted = counts if streamed else CodeCounts.of(own, singles + pairs, counts.memory)
    features = TargetEncoder.of(counted, singles if streamed else counted.wanted, own, choice.delay)
    if streamed and pairs:
        training.scan(more := CodeCounts(pairs, counts.memory, counts.cells))
        more.settle()
        features.tables |= more.tables
    features.names = {j: texts[0] for j, texts in counts.names.items()}
    features.half_lives = choice.half_lives
    features.replaced_codes = choice.replaced_codes
    features.replaced_texts = encoding.muting(encoding.counted).texts
    message = (
        "Offered to the trees as codes too, since their values matter more than their order "
        f"(--type overrides it): {listed(numbers)}."
    )
    return features, [Finding.info("integer-codes", message, numbers)] if numbers else []


def on_statistics(summary: TableSummary, blend: Blend) -> list[Finding]:
    names = list(
        dict.fromkeys(summary.encoding.counted[j] for table in blend.value_tables for j in table.columns)
    )
    if not names:
        return []
    message = (
        f"The model holds statistics for each value of {listed(names)}: how common it was, and how often "
        "positive. If a value is a person, treat the file as personal data."
    )
    if summary.counts and summary.counts.pooled:
        message += " The rarest values were pooled with unseen ones, to keep within --memory."
    return [Finding.info("holds-statistics", message, names)]


@dataclass
class Codes:
    """What the labels say of each column that may name things."""

    encoding: Encoding
    rows: LabelledRows
    memory: int
    delay: float
    ordered: Collection[str]  # The numbers of --monotone, whose order must be all that matters.

    @classmethod
    def of(
        cls, summary: TableSummary, folds: Folds, delay: float, ordered: Collection[str]
    ) -> "Codes | None":
        """The rows that are held out first have no part in it."""
        if summary.counts is None:
            return None
        data = folds.rows
        known = (
            ~np.isin(data.fold, folds.testable[:1])
            if data.time is None
            else data.time <= np.quantile(data.time, 0.9)
        )
        rows = data.subset(known, _MOST_ROWS)
        if rows.time is not None and rows.group is None:
            # Rows of one moment may agree, as on a day of storms, and tell nothing of later ones.
            edges = np.quantile(rows.time, np.arange(1, _PERIODS_CODES) / _PERIODS_CODES)
            rows.fold = (edges.searchsorted(rows.time, "right") % FOLDS).astype(np.uint8)
        enough = rows.counts().min() >= _FEWEST_OF_A_CLASS
        return cls(summary.encoding, rows, summary.counts.memory, delay, ordered) if enough else None

    def __post_init__(self) -> None:
        rows, encoding = self.rows, self.encoding
        # A number that counts the time is muted, and must not come back as a code.
        muted = encoding.number_names(np.array(encoding.muted.numbers, int))
        self.found = {
            j: Agreement.of(rows.rows.value_column(j), rows.y, rows.fold)
            for j, name in enumerate(encoding.counted)
            if name not in muted
        }
        ordered = {j: self.found.pop(j) for j in list(self.found) if encoding.counted[j] in self.ordered}
        self.forgone = [encoding.counted[j] for j, own in ordered.items() if own.clear and not own.ordered]
        self.singles = [
            j for j, own in self.found.items() if own.clear and (encoding.counts_text(j) or not own.ordered)
        ]
        self.large = [self.encoding.counted[j] for j in self.singles if self.found[j].values > _FEW_VALUES]
        self.replaced_codes = encoding.muting(self.large).codes
        self.idle = [
            encoding.counted[j]
            for j, own in self.found.items()
            if encoding.counts_text(j) and own.values > _FEW_VALUES and own.errors < _CHANCE
        ]

    @cached_property
    def half_lives(self) -> dict[int, float]:
        """Of the columns whose statistics fade."""
        rows, time = self.rows, self.rows.time
        if time is None:
            return {}
        found = {j: half_life(rows.rows.value_column(j), rows.y, time, self.delay) for j in self.singles}
        return {j: length for j, length in found.items() if length < math.inf}

    def pairs(self, fit: RoughFit, seed: int) -> list[Columns]:
        """The likely pairs, if together they help a rough model on rows that it has not learned."""
        rows = replace(
            self.rows.subset(np.ones(len(self.rows), bool), _MOST_ROWS_FOR_PAIRS), weight=None, time=None
        )
        pairs = self._likely_pairs(rows)
        splits = [Split.without([k], rows.fold) for k in rows.folds_to_spare()][
            : 2 if len(rows) > 25_000 else None
        ]
        if not pairs or not splits:
            return []
        singles: list[Columns] = [(j,) for j in self.singles]
        counts, scores = CodeCounts.of(rows, singles + pairs, self.memory), []
        codes = np.delete(rows.rows.codes, self.replaced_codes, axis=1)
        for wanted in (singles + pairs, singles):
            features, each = TargetEncoder.of(counts, wanted, rows, 0.0), []
            for split in splits:
                check_time()
                plain = replace(
                    rows, rows=Rows(np.hstack([rows.rows.numbers, features.of_training(rows, split)]), codes)
                )
                each.append(fit(plain[np.flatnonzero(split.train)], seed).score(plain.rows[split.test]))
            scores.append(np.concatenate(each))
        criterion = Criterion(AUC, rows.y[np.concatenate([split.test for split in splits])], None)
        return pairs if criterion.able and criterion.lead(*scores, steadied=True) > _EARNED else []

    def _likely_pairs(self, rows: LabelledRows) -> list[Columns]:
        """Those of two columns that matter, and those that matter where neither of their columns does."""
        able = [j for j, own in self.found.items() if j in self.singles or not own.clear]
        members = sorted(
            sorted(able, key=lambda j: (j not in self.singles, -self.found[j].share))[:_MOST_PAIRED]
        )
        ranks = {j: np.unique(rows.rows.value_column(j), return_inverse=True)[1] for j in members}
        shares: dict[Columns, float] = {}
        for first, second in combinations(members, 2):
            check_time()
            own = Agreement.of(ranks[first] * len(rows) + ranks[second], rows.y, rows.fold)
            apart = [self.found[j] for j in (first, second)]
            named = not own.ordered or self.encoding.counts_text(second)
            both = first in self.singles and second in self.singles
            finer = own.values > _FINER * (1 + max(ranks[first].max(), ranks[second].max()))
            if finer and (both or (own.clear and named and own.share > 2 * sum(a.share for a in apart))):
                shares[first, second] = own.share + sum(a.share for a in apart)
        return sorted(sorted(shares, key=lambda pair: -shares[pair])[:_MOST_PAIRS])
