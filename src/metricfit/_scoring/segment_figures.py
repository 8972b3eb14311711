"""`evaluate --by`: each segment's figures, and the gaps between segments that are more than noise."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from statistics import NormalDist

import numpy as np

from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._forecast.forecast import (
    Forecast,
)
from metricfit._forecast.money import has_no_money, without_money
from metricfit._results import Interval, SegmentGap, SegmentResult
from metricfit._scoring.evaluation import Evaluation
from metricfit._scoring.segments import MOST_VALUES, POOLED, SegmentBinner, SegmentScores
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Z, corrected_wilson
from metricfit.metrics._measure import AUC, Measure

_FEWEST_ROWS, _FEWEST_FOR_AUC = 30, 20
_CROWDED = 0.15  # A share of the rows that is too much for the pool. A band may hold thrice that.
_CHANCE = 0.05  # That any gap is pointed out where there is none.


@dataclass(frozen=True)
class _Share:
    """A share of so many rows, as far as they tell of it; over `per`."""

    value: float
    rows: float
    per: float = 1.0

    def interval(self, z: float = Z) -> Interval:
        if self.rows <= 0:
            return Interval(value=0.0, low=0.0, high=1.0)
        low, high = corrected_wilson(self.value, self.rows, z)
        return Interval(value=self.value / self.per, low=low / self.per, high=high / self.per)


def _shares(curve: Curve, threshold: float, expected: float, widen: Mapping[str, float]) -> dict[str, _Share]:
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
    found = {}
    for name, (top, bottom) in parts.items():
        whole, factor = float(masses[bottom].sum()), widen.get(name, max(widen.values()))
        rows = whole**2 / squares[bottom].sum() / factor**2 if whole else 0.0
        found[name] = _Share(float(masses[top].sum() / whole) if whole else 0.0, float(rows))
    if expected > 0:
        found["calibration"] = replace(found["base_rate"], per=expected / curve.total)
    return found


@dataclass(frozen=True)
class _Segment:
    result: SegmentResult
    shares: dict[str, _Share]

    @classmethod
    def of(
        cls,
        segment: SegmentScores,
        measures: dict[str, Measure],
        threshold: float,
        widen: Mapping[str, float],
        seed: int,
    ) -> "_Segment":
        curve, rows, positives = segment.scores.curve(), segment.scores.rows, segment.scores.positives
        shares = _shares(curve, threshold, segment.expected, widen)
        at = {name: own.interval() for name, own in shares.items()}
        result = SegmentResult(
            rows=rows,
            positives=positives,
            metrics={},
            base_rate=at.pop("base_rate"),
            at_threshold=at,
            ratios={},
        )
        if "calibration" in at:
            result["calibration"] = at.pop("calibration")
        if min(curve.positives, curve.negatives) > 0:
            found = Forecast(curve, threshold, measures, widen, seed).estimates
            result["metrics"], result["at_threshold"] = found["metrics"], found["at_threshold"] | at
        return cls(without_money(result) if has_no_money(curve) else result, shares)

    def figures(self, z: float) -> dict[str, Interval]:
        """Those that it has rows for, with limits that lie `z` standard errors away."""
        found = {name: own.interval(z) for name, own in self.shares.items() if own.rows > 0}
        rows, positives = self.result["rows"], self.result["positives"]
        if min(positives, rows - positives) >= _FEWEST_FOR_AUC and (
            auc := self.result["metrics"].get(AUC.key)
        ):
            low, high = (auc["value"] + (auc[end] - auc["value"]) * z / Z for end in ("low", "high"))  # type: ignore[literal-required]
            found[AUC.key] = Interval(value=auc["value"], low=low, high=high)
        return found


def by_segment(
    done: Evaluation, measures: dict[str, Measure], threshold: float
) -> tuple[dict[str, dict[str, SegmentResult]], list[SegmentGap], list[Finding]]:
    """Groups widen each segment's intervals as they do those of the whole."""
    seed = done.options.seed
    widen = done.scored.groups.widening(measures, threshold, seed)
    pooled = {own.cutter.column: own.pooled(_FEWEST_ROWS) for own in done.segments}
    found = {
        column: {name: _Segment.of(own, measures, threshold, widen, seed) for name, own in parts.items()}
        for column, parts in pooled.items()
    }
    for segments in found.values():
        each = [
            {name: figure["value"] for name, figure in own.figures(Z).items()} for own in segments.values()
        ]
        for own, known in zip(segments.values(), each):
            highest = {name: max(other.get(name, 0) for other in each) for name in known}
            own.result["ratios"] = {name: known[name] / top for name, top in highest.items() if top}
    findings = [f for own in done.segments for f in _on_cuts(own.cutter, pooled[own.cutter.column])]
    if error := max(own.scores.error for parts in pooled.values() for own in parts.values()):
        message = (
            "The segments' scores did not fit in --memory, so close ones were grouped. Each AUC is within "
            f"{2 * error:.2g}."
        )
        findings.append(Finding.info("binned-scores", message))
    return (
        {column: {name: own.result for name, own in parts.items()} for column, parts in found.items()},
        _gaps(found),
        findings,
    )


def _on_cuts(cutter: SegmentBinner, parts: dict[str, SegmentScores]) -> Iterator[Finding]:
    name, sizes = cutter.column, {key: own.scores.rows for key, own in parts.items()}
    if POOLED in sizes:
        message = (
            f"{POOLED} pools {sizes[POOLED]:,} rows of {quote(name)}: its values beyond the {MOST_VALUES} "
            f"commonest, and segments of under {_FEWEST_ROWS} rows."
        )
        yield Finding.info("pooled-segments", message, [name])
    crowded = max(sizes.values()) / 3 if cutter.edges is not None else sizes.get(POOLED, 0)
    if cutter.from_start and crowded > _CROWDED * sum(sizes.values()):
        message = (
            f"The segments of {quote(name)} come from the first rows of a pipe, and many later rows fall "
            "together in one. If the rows are sorted, give a file instead."
        )
        yield Finding.warning("pooled-segments", message, [name])


def _gaps(found: dict[str, dict[str, _Segment]]) -> list[SegmentGap]:
    """Every pair is compared on every figure, by Newcombe's (1998) method and Bonferroni's bound."""
    looks = sum(
        len(a.figures(Z).keys() & b.figures(Z))
        for own in found.values()
        for a, b in permutations(own.values(), 2)
    )
    z, gaps = NormalDist().inv_cdf(1 - _CHANCE / max(looks, 1)), []
    for column, segments in found.items():
        figures = {name: own.figures(z) for name, own in segments.items()}
        surest: dict[str, tuple[float, SegmentGap]] = {}
        for higher, lower in permutations(figures, 2):
            for key in (key for key in figures[higher] if key in figures[lower]):
                ours, theirs = figures[higher][key], figures[lower][key]
                noise = math.hypot(ours["value"] - ours["low"], theirs["high"] - theirs["value"])
                lead = (ours["value"] - theirs["value"]) / max(noise, 1e-12)
                if lead > surest.get(key, (1.0,))[0]:
                    values = [ours["value"], theirs["value"]]
                    surest[key] = (
                        lead,
                        SegmentGap(column=column, figure=key, higher=higher, lower=lower, values=values),
                    )
        gaps += [gap for _, gap in sorted(surest.values(), key=lambda own: -own[0])]
    return gaps
