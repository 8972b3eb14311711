"""`evaluate --by`: the segments of a column, their figures, and the gaps that are more than noise."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, permutations
from statistics import NormalDist
from typing import Any

import numpy as np

from metricfit._errors import quote
from metricfit._execution.dataset import Dataset, scan
from metricfit._execution.scan import Accumulator
from metricfit._findings import Finding
from metricfit._forecast.amounts import has_no_money, without_money
from metricfit._forecast.forecast import Forecast
from metricfit._io import arrow, dates, numbers, words
from metricfit._io.infer import infer_apart
from metricfit._io.part import read_prefix
from metricfit._io.schema import Batch, DateRule, NumberRule, Roles, Schema
from metricfit._io.source import ReadStats
from metricfit._io.spill import Keyed
from metricfit._model.predictor import is_flagged
from metricfit._results import Interval, SegmentGap, SegmentResult
from metricfit._sampling import mixed, uniform
from metricfit._scoring.scoring_pass import BoundedSample, ScoredBatch
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Z, corrected_wilson, errors_below
from metricfit.metrics._measure import AUC
from metricfit.metrics._summary import SidedSummary

POOLED, MISSING = "(other)", "(missing)"
MOST_VALUES, _FEW_NUMBERS, _BANDS = 30, 12, 5
_SAMPLED_ROWS = 50_000
_FEWEST_ROWS, _FEWEST_FOR_AUC = 30, 20
_CROWDED = 0.15  # A share of the rows that is too much for the pool. A band may hold thrice that.
_CHANCE = 0.05  # That any gap is pointed out where there is none.


@dataclass
class SegmentBinner:
    """Puts each cell of a column in a segment: a band or a value, then `POOLED` and `MISSING`."""

    column: str
    declared: frozenset[str]
    rule: NumberRule | DateRule | None
    names: list[str] = field(default_factory=list)
    edges: Array | None = None  # A band starts at its edge.
    values: dict[str | float, int] = field(default_factory=dict)
    from_start: bool = False  # Whether it learned from the first rows alone.

    def learn(self, cells: arrow.Column) -> None:
        """Choose the segments from a sample: its commonest values, or for many numbers, equal bands."""
        if self.rule is None:
            codes, keys = words.coded(cells, self.declared)
            counts = np.bincount(codes[codes >= 0], minlength=len(keys))
            common = sorted(range(len(keys)), key=lambda code: (-counts[code], keys[code]))[:MOST_VALUES]
            self.values = {keys[code]: at for at, code in enumerate(common)}
            for code in common:
                spellings = arrow.as_text(arrow.take(cells, np.flatnonzero(codes == code)[:100])).to_pylist()
                self.names.append(Counter(spellings).most_common(1)[0][0].strip())
        else:
            parsed = self._parsed(cells)
            known, first = np.unique(parsed[at := np.flatnonzero(np.isfinite(parsed))], return_index=True)
            if len(known) <= _FEW_NUMBERS:
                self.values = {value: place for place, value in enumerate(known.tolist())}
                spellings = arrow.as_text(arrow.take(cells, at[first])).to_pylist()
                self.names = [text.strip() for text in spellings]
            else:
                self.edges, self.names = self._bands(parsed[at], known)
        self.names = [f'"{name}"' if name in (POOLED, MISSING) else name for name in self.names]
        self.names += [POOLED, MISSING]

    def __call__(self, cells: arrow.Column) -> Array:
        """Each row's place among the names."""
        pooled, missing = len(self.names) - 2, len(self.names) - 1
        if self.rule is None:
            codes, keys = words.coded(cells, self.declared)
            return np.array([*(self.values.get(key, pooled) for key in keys), missing])[codes]
        parsed = self._parsed(cells)
        if self.edges is not None:
            return np.where(np.isfinite(parsed), self.edges.searchsorted(parsed, "right"), missing)
        known, member = np.unique(parsed, return_inverse=True)
        places = np.array([self.values.get(number, pooled) for number in known.tolist()])
        return np.where(np.isfinite(parsed), places[member], missing)

    def _parsed(self, cells: arrow.Column) -> Array:
        if isinstance(self.rule, DateRule):
            return dates.parse(cells, self.rule, self.declared).values
        assert self.rule is not None
        values = numbers.parse(cells, self.rule, self.declared).values
        return np.where(numbers.is_declared(values, self.declared), np.nan, values)

    def _bands(self, values: Array, known: Array) -> tuple[Array, list[str]]:
        edges = np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="nearest")
        edges = np.unique(edges.clip(min=known[1]))  # Where the lowest value is common, it is a band.
        if isinstance(self.rule, DateRule):
            unit = "D" if len(np.unique(edges // 86_400)) == len(edges) > 1 else "s"
            moments = edges.astype("datetime64[s]").astype(f"datetime64[{unit}]")
            edges, ends = moments.astype("datetime64[s]").astype(float), list(map(str, moments))
        else:
            digits = 1 - int(np.floor(np.log10(np.diff([known[0], *edges]).min())))
            edges = edges.round(digits)
            ends = [f"{edge + 0.0:.15g}" for edge in edges]
        inner = (f"{low} to under {high}" for low, high in pairwise(ends))
        return edges, [f"under {ends[0]}", *inner, f"{ends[-1]} and over"]


class _Cells(Keyed):
    """Raw cells as a sample takes them: all of one class, with their key for a priority."""

    y = property(lambda self: np.zeros(len(self), bool))
    priority = property(lambda self: self.key)
    __getitem__ = Keyed.take


class _CellPass(Accumulator):
    """Draws a sample of the kept columns."""

    labelled = False

    def __init__(self, schema: Schema) -> None:
        self.schema, self.tally = schema, ReadStats()
        self.sample = BoundedSample[_Cells](_SAMPLED_ROWS)

    def update(self, batch: Batch) -> None:
        self.sample.add(_Cells(uniform(mixed(batch.positions, 0)), batch.kept))

    def blank(self) -> "_CellPass":
        return _CellPass(self.schema)

    def merge(self, other: "_CellPass") -> None:
        self.sample.merge(other.sample)


def learn_binners(dataset: Dataset, names: tuple[str, ...], schema: Schema) -> list[SegmentBinner]:
    """Choose each column's segments, from a sample of the whole table, or from a pipe's first rows."""
    for part in dataset.table.parts:
        part.use_code_page(schema)
    prefix = read_prefix(dataset.table.parts, [*names, *schema.needed])
    from_start = not prefix.complete and not dataset.table.rereadable
    binners = {}
    for given in names:
        name, inferred, declared = infer_apart(prefix, dataset.options.read, given, "--by", schema)
        is_number = name in inferred.numbers and name not in inferred.undecided
        number_rule = inferred.plan.numbers[name] if is_number else None
        rule = inferred.plan.dates[name] if name in inferred.dates else number_rule
        binners[name] = SegmentBinner(name, declared, rule, from_start=from_start)
    cells = prefix.columns
    if not prefix.complete and dataset.table.rereadable:
        scan(dataset, drawn := _CellPass(Schema(Roles(), kept=tuple(binners))), stage="Reading for --by")
        sample = drawn.sample.settled()
        cells = sample[np.argsort(sample.priority)].columns
    for name, binner in binners.items():
        binner.learn(cells[name])
    return list(binners.values())


class _SegmentScores(SidedSummary):
    """One segment's scores, on the two sides of the threshold."""

    expected = 0.0  # The weighted sum of the probabilities.

    def merge(self, other: Any) -> None:
        self.expected += other.expected
        super().merge(other)


class SegmentCollector:
    """The scores of each segment of one column. Its counts at `threshold` are exact in any memory."""

    def __init__(self, binner: SegmentBinner, threshold: float, memory: int) -> None:
        self.binner, self._threshold = binner, threshold
        self._segments = [_SegmentScores(memory // len(binner.names)) for _ in binner.names]

    def update(self, scored: ScoredBatch) -> None:
        rows, expected = scored.labelled.outcomes(), scored.probability[scored.measured]
        if rows.weight is not None:
            expected = expected * rows.weight
        places = self.binner(arrow.take(scored.batch.kept[self.binner.column], scored.measured))
        for place in np.unique(places):
            at, segment = np.flatnonzero(places == place), self._segments[place]
            segment.update(rows[at], is_flagged(rows.scores[at], self._threshold))
            segment.expected += float(expected[at].sum())

    def merge(self, other: "SegmentCollector") -> None:
        for ours, theirs in zip(self._segments, other._segments):
            ours.merge(theirs)

    def pooled(self) -> dict[str, _SegmentScores]:
        """The segments by name, once the small ones have joined `POOLED`, which comes last."""
        segments = dict(zip(self.binner.names, self._segments))
        pool = segments.pop(POOLED)
        for name in [name for name, segment in segments.items() if segment.rows < _FEWEST_ROWS]:
            pool.merge(segments.pop(name))
        return segments | ({POOLED: pool} if pool.rows else {})


@dataclass(frozen=True)
class _Share:
    """A share, divided by `per`, with the effective number of rows behind it."""

    value: float
    rows: float
    per: float = 1.0

    def interval(self, z: float = Z) -> Interval:
        if self.rows <= 0:
            return Interval(value=0.0, low=0.0, high=1.0)
        low, high = corrected_wilson(self.value, self.rows, z)
        return Interval(value=self.value / self.per, low=low / self.per, high=high / self.per)


def _shares(curve: Curve, threshold: float, expected: float, widen: Mapping[str, float]) -> dict[str, _Share]:
    """A segment's figures that are shares. Unlike its measures, they need only one class."""
    cut = curve.decided(threshold)
    masses, squares = np.append(cut.pos, cut.neg), np.append(cut.pos_squares, cut.neg_squares)
    # Of the flagged positives, the other positives, the flagged negatives and the other negatives.
    parts = {
        "base_rate": ([0, 1], [0, 1, 2, 3]),
        "flagged": ([0, 2], [0, 1, 2, 3]),
        "precision": ([0], [0, 2]),
        "recall": ([0], [0, 1]),
        "fpr": ([2], [2, 3]),
    }
    shares = {}
    for name, (top, bottom) in parts.items():
        whole, factor = float(masses[bottom].sum()), widen.get(name, max(widen.values()))
        rows = whole**2 / squares[bottom].sum() / factor**2 if whole else 0.0
        shares[name] = _Share(float(masses[top].sum() / whole) if whole else 0.0, float(rows))
    if expected > 0:
        shares["calibration"] = replace(shares["base_rate"], per=expected / curve.total)
    return shares


@dataclass(frozen=True)
class _Segment:
    result: SegmentResult
    shares: dict[str, _Share]

    @classmethod
    def of(cls, segment: _SegmentScores, whole: Forecast) -> "_Segment":
        curve = segment.curve()
        shares = _shares(curve, whole.cut, segment.expected, whole.widen)
        at = {name: share.interval() for name, share in shares.items()}
        result = SegmentResult(
            rows=segment.rows,
            positives=segment.positives,
            metrics={},
            base_rate=at.pop("base_rate"),
            at_threshold=at,
            ratios={},
        )
        if "calibration" in at:
            result["calibration"] = at.pop("calibration")
        if min(curve.positives, curve.negatives) > 0:
            figures = replace(whole, curve=curve).estimates
            result["metrics"], result["at_threshold"] = figures["metrics"], figures["at_threshold"] | at
        return cls(without_money(result) if has_no_money(curve) else result, shares)

    def figures(self, z: float = Z) -> dict[str, Interval]:
        """The figures that it has rows for, with limits that lie `z` standard errors away."""
        figures = {name: share.interval(z) for name, share in self.shares.items() if share.rows > 0}
        rows, positives = self.result["rows"], self.result["positives"]
        auc = self.result["metrics"].get(AUC.key)
        if auc and min(positives, rows - positives) >= _FEWEST_FOR_AUC:
            low, high = (auc["value"] + (end - auc["value"]) * z / Z for end in (auc["low"], auc["high"]))
            figures[AUC.key] = Interval(value=auc["value"], low=low, high=high)
        return figures


def by_segment(
    collectors: Sequence[SegmentCollector], whole: Forecast
) -> tuple[dict[str, dict[str, SegmentResult]], list[SegmentGap], list[Finding]]:
    """Each segment's figures, by column. Groups widen their intervals as they do those of the `whole`."""
    columns, results, findings, error = {}, {}, list[Finding](), 0.0
    for collector in collectors:
        column, pooled = collector.binner.column, collector.pooled()
        columns[column] = {name: _Segment.of(scores, whole) for name, scores in pooled.items()}
        results[column] = _with_ratios(columns[column])
        findings += _check_pooling(collector.binner, pooled)
        error = max(error, *(segment.error for segment in pooled.values()))
    if error:
        message = (
            "The segments' scores did not fit in --memory, so close ones were grouped. Each AUC is within "
            f"{2 * error:.2g}."
        )
        findings.append(Finding.info("binned-scores", message))
    return results, _gaps(columns), findings


def _with_ratios(segments: dict[str, _Segment]) -> dict[str, SegmentResult]:
    """The results, with each figure also as a share of its highest value in any segment."""
    figures = {name: segment.figures() for name, segment in segments.items()}
    for name, segment in segments.items():
        for key, figure in figures[name].items():
            if highest := max(other[key]["value"] for other in figures.values() if key in other):
                segment.result["ratios"][key] = figure["value"] / highest
    return {name: segment.result for name, segment in segments.items()}


def _check_pooling(binner: SegmentBinner, segments: dict[str, _SegmentScores]) -> Iterator[Finding]:
    name, sizes = binner.column, {key: segment.rows for key, segment in segments.items()}
    if POOLED in sizes:
        message = (
            f"{POOLED} pools {sizes[POOLED]:,} rows of {quote(name)}: its values beyond the {MOST_VALUES} "
            f"commonest, and segments of under {_FEWEST_ROWS} rows."
        )
        yield Finding.info("pooled-segments", message, [name])
    crowded = max(sizes.values()) / 3 if binner.edges is not None else sizes.get(POOLED, 0)
    if binner.from_start and crowded > _CROWDED * sum(sizes.values()):
        message = (
            f"The segments of {quote(name)} come from the first rows of a pipe, and many later rows fall "
            "together in one. If the rows are sorted, give a file instead."
        )
        yield Finding.warning("pooled-segments", message, [name])


def _gaps(columns: dict[str, dict[str, _Segment]]) -> list[SegmentGap]:
    """For each column and figure, the surest gap between two segments, if it is more than noise.

    Every pair is compared on every figure, by Newcombe's (1998) method and Bonferroni's bound.
    """
    pairs = (pair for segments in columns.values() for pair in permutations(segments.values(), 2))
    looks = sum(len(a.figures().keys() & b.figures()) for a, b in pairs)
    z, gaps = NormalDist().inv_cdf(1 - _CHANCE / max(looks, 1)), []
    for column, segments in columns.items():
        figures = {name: segment.figures(z) for name, segment in segments.items()}
        surest: dict[str, tuple[float, SegmentGap]] = {}
        for higher, lower in permutations(figures, 2):
            for key in (key for key in figures[higher] if key in figures[lower]):
                ours, theirs = figures[higher][key], figures[lower][key]
                sureness = errors_below(ours, theirs) / Z
                if sureness > surest.get(key, (1.0,))[0]:
                    values = [ours["value"], theirs["value"]]
                    gap = SegmentGap(column=column, figure=key, higher=higher, lower=lower, values=values)
                    surest[key] = sureness, gap
        gaps += [gap for _, gap in sorted(surest.values(), key=lambda pair: -pair[0])]
    return gaps
