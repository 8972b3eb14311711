"""The checks that experiment with rough models: for repeated entities, for leaks and for drift."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from metricfit._errors import listed, quote
from metricfit._features.encoding import Encoding
from metricfit._features.rows import UNSEEN, ColumnMask, Rows
from metricfit._findings import Finding
from metricfit._fit.blending import Criterion
from metricfit._fit.probe import Probe
from metricfit._fit.read import Sample
from metricfit._fit.search import SearchResult
from metricfit._fit.survey import FEWEST_WINDOWS, Timeline, entity_columns, windows
from metricfit._forecast.forecast import ModelForecast, figures_of, spell_time
from metricfit._io.schema import Schema
from metricfit._learners.training_set import TrainingSet
from metricfit._model.predictor import Blend, Ranker
from metricfit._results import EntityResult, Interval, WindowResult
from metricfit._runtime import check_time
from metricfit._sampling import Split, mixed, uniform
from metricfit._types import Array
from metricfit.metrics._curve import Curve, Outcomes
from metricfit.metrics._intervals import errors_below, estimate, standard_error
from metricfit.metrics._measure import AUC, value
from metricfit.metrics._thresholds import Rule, choose_threshold

_MOST_HIDDEN, _MOST_PROBED = 3, 2  # Columns.
_MOST_ROWS, _FEWEST_OF_A_CLASS = 20_000, 20
# What not knowing the values must cost, in AUC and in standard errors: for figures of their own,
_NOTABLE, _NOTABLE_Z = 0.005, 2.0
_LARGE, _LARGE_Z = 0.02, 2.5  # and for a warning.

_LEAK_AUC, _ORDINARY_AUC, _COLLAPSE = 0.99, 0.92, 0.06
_SHUFFLED_CELLS, _MOST_REMOVED = 12_000, 3

_LATEST, _STRETCHES = 0.25, 5
# For each figure: the standard errors that a change must pass, and the part of the figure.
_CLEAR = {"auc": (2.3, 0.015), "precision": (2.6, 0.2), "flagged": (3.5, 0.3)}
_CLEAR_FALL, _LIKELY_FALL = 2.5, 0.3  # Standard errors.
_LARGE_FALL = 0.015  # A smaller fall, as a part of the figure, does not count.


def seen_and_new(found: SearchResult, forecast: ModelForecast, names: list[str]) -> dict[str, EntityResult]:
    """The figures for seen and for new values, of the named columns whose target encoding the model needs.

    If too few held-out rows are of new values, seen ones with their values hidden stand in for them.
    """
    features, scored, splits = found.training.features, found.training.scored, found.splits.splits
    if (encoder := features.target_encoder) is None:
        return {}
    encoding, blend, held, results = features.encoding, found.blend_of_split(0), forecast.rows, {}
    score = Ranker(encoding, blend, forecast.calibration, forecast.expected).encoded_scores
    encoded = {
        encoding.counted[t.columns[0]]: t.columns[0] for t in blend.value_tables if len(t.columns) == 1
    }
    for name in [name for name in names if name in encoded][:_MOST_HIDDEN]:
        check_time()
        column, first = encoded[name], splits[0].test
        cells = scored.rows.value_column(column)
        seen = np.concatenate([encoder.has_seen(column, cells[split.test], split) for split in splits])
        at = np.flatnonzero(seen[: len(first)])
        at = at[np.argsort(scored.priority[first[at]])[:_MOST_ROWS]]
        if held[at].minority_rows < _FEWEST_OF_A_CLASS:
            continue
        rows, criterion = scored.rows[first[at]], Criterion(AUC, held[at].y, held[at].weight)
        known, hidden = score(rows), score(_with_unseen_values(encoding, rows, column))
        loss = criterion.value(known) - criterion.value(hidden)
        if loss <= _NOTABLE or criterion.paired_z(known, hidden) <= _NOTABLE_Z:
            continue
        if too_few := held[~seen].minority_rows < _FEWEST_OF_A_CLASS:
            # After a backtest the cut is on another scale than this split's model, so flag as many as it did.
            below = np.sort(known)[: np.count_nonzero(held[at].scores <= forecast.cut)]
            cut = float(below[-1]) if len(below) else float(known.min()) - 1
            new = replace(forecast, cut=cut).part(replace(held[at], scores=hidden))
        else:
            new = forecast.part(held[~seen])
        results[name] = EntityResult(seen=forecast.part(held[seen]), new=new, hidden=too_few)
    return results


def check_entities(
    sample: Sample, probe: Probe, names: list[str], figures: dict[str, EntityResult]
) -> list[Finding]:
    """Warn if shuffled rows flatter the model, by its `seen_and_new` figures or else by a probe.

    A model can also know an entity by its other columns, which only the probe shows.
    """
    for name, result in figures.items():
        seen, new = (side["metrics"][AUC.key]["value"] for side in (result["seen"], result["new"]))
        if seen - new >= _LARGE:
            how = "with those values hidden" if result["hidden"] else "for new ones"
            return [_warning(name, "The model", seen, new, how)]
    probed = (_probed(sample, probe, name) for name in names[:_MOST_PROBED])
    return next(([finding] for finding in probed if finding), [])


def history_hint(names: list[str], time: str, schema: Schema) -> list[Finding]:
    """Suggest `history` for columns whose values repeat over time, unless it wrote this table."""
    if any(name.endswith("_since_last") for name in schema.features):
        return []
    names = names[:_MOST_PROBED]
    flags = " ".join(f"--entity {quote(name)}" for name in names)
    message = (
        f"The values of {listed(names)} repeat over time, and their recent events may tell much. To add "
        f"those as columns, run: metricfit history DATA --time {quote(time)} {flags} -o FILE"
    )
    return [Finding.info("try-history", message, names)]


def _warning(name: str, model: str, seen: float, new: float, how: str) -> Finding:
    message = (
        f"The values of {quote(name)} repeat, and the figures owe something to knowing them. {model} "
        f"had an AUC of {seen:.3f} for values that it had seen, and {new:.3f} {how}. "
        f"If the rows to come have new values, add --group {quote(name)}."
    )
    return Finding.warning("repeated-entity", message, [name])


def _with_unseen_values(encoding: Encoding, rows: Rows, column: int) -> Rows:
    """Give each row a value that no table has, and in every other form the cell of another row."""
    order = np.random.default_rng(0).permutation(len(rows))
    changed = encoding.shuffled(rows, encoding.value_sources[column], order)
    changed.value_column(column)[:] = UNSEEN
    return changed


def _probed(sample: Sample, probe: Probe, name: str) -> Finding | None:
    """Train two rough models, each on half of the values. Both score the same rows, as known and as new."""
    rows, encoding = probe.rows, sample.encoding
    values = np.nan_to_num(next(entity_columns(encoding, sample.rows.rows, name))[1], nan=np.inf)
    bits = mixed(np.unique(values, return_inverse=True)[1], probe.seed)
    # Values are drawn whole, since a draw of rows would hide their repeats.
    drawn = np.isfinite(values) & (uniform(bits) <= min(1.0, 2.5 * probe.most_rows / len(rows)))
    side = bits % np.uint64(2) == 0
    held = drawn & (mixed(np.arange(len(rows)), probe.seed) % np.uint64(4) == 0)
    test = rows[np.flatnonzero(held)]
    draws = [probe.of(rows.subset(drawn & ~held & half, probe.most_rows), test) for half in (side, ~side)]
    if not (draws[0] and draws[1]):
        return None
    # A hashed value is one rare column among thousands, which only a linear model learns in a moment.
    fit = probe.fits.linear if name in encoding.schema.wide else probe.fits.usual
    first, second = (replace(draw, fit=fit).scores() for draw in (draws[0], draws[1]))
    known, new = np.where(side[held], first, second), np.where(side[held], second, first)
    criterion = Criterion(AUC, test.y, test.weight)
    figures = criterion.value(known), criterion.value(new)
    if figures[0] - figures[1] < _LARGE or criterion.paired_z(known, new, groups=bits[held]) < _LARGE_Z:
        return None
    return _warning(name, "A rough model", *figures, "for new ones")


def check_leaks(training: TrainingSet, probe: Probe, blend: Blend, auc: float) -> list[Finding]:
    """Name the columns to which a near-perfect blend owes its held-out `auc`."""
    return _alone(training) or _beside_others(training.features.encoding, probe, blend, auc)


def _beside_others(encoding: Encoding, probe: Probe, blend: Blend, auc: float) -> list[Finding]:
    """Name the columns without which a near-perfect model is an ordinary one."""
    rows, sources = probe.rows, np.union1d(encoding.number_sources, encoding.code_sources)
    if not 1 < len(sources) <= _SHUFFLED_CELLS // 60 or (draw := probe.shuffled()) is None:
        return []
    few = rows.subset(np.ones(len(rows), bool), min(_SHUFFLED_CELLS // len(sources), 600))
    order = np.random.default_rng(probe.seed).permutation(len(few))
    parts = {
        source: ColumnMask(
            tuple(np.flatnonzero(encoding.number_sources == source).tolist()),
            tuple(np.flatnonzero(encoding.code_sources == source).tolist()),
        )
        for source in sources
    }

    # Shuffling a column costs a model at least as much as learning without it, so it finds the few to try.
    shuffled = Rows.join([encoding.shuffled(few.rows, source, order) for source in parts])
    each = blend.score(shuffled).reshape(len(parts), -1)
    left = {source: value(AUC, Curve.of(few.y, scores)) for source, scores in zip(parts, each)}
    worst = sorted(left, key=left.__getitem__)[:_MOST_REMOVED]
    suspects = [source for source in worst if left[source] < _ORDINARY_AUC]

    def reached(without: ColumnMask | None) -> float:
        return max(
            value(AUC, replace(draw, fit=fit).outcomes(without).curve) for fit in dict.fromkeys(probe.fits)
        )

    removed = {source: rest for source in suspects if (rest := reached(parts[source])) < _ORDINARY_AUC}
    # The rough model may be ordinary whatever it is given.
    whole = reached(None) if removed else 0.0
    removed = {encoding.source_name(s): rest for s, rest in removed.items() if rest < whole - _COLLAPSE}
    if not removed:
        return []
    falls = " and ".join(f"{rest:.2f} without {quote(name)}" for name, rest in removed.items())
    message = (
        f"Possible leak: the AUC is {auc:.3f}, but about {falls}. A column can give the label away beside "
        "others, as an amount repaid does beside the amount lent. If it is not known before the outcome, "
        "leave it out with --ignore."
    )
    return [Finding.warning("leak", message, removed)]


def _separation(y: Array, scores: Array) -> float:
    return abs(value(AUC, Curve.of(y, scores)) - 0.5) + 0.5


def _alone(training: TrainingSet) -> list[Finding]:
    """Name the columns that on their own all but give the label away."""
    encoding, data = training.features.encoding, training.training_rows(training.whole, 5_000)
    rows, y, suspects = data.rows, data.y, []
    for source, column in zip(encoding.number_sources, rows.numbers.T):
        gaps = np.isnan(column)
        by_gaps = _separation(y, gaps) if gaps.any() else 0
        if max(_separation(y, np.where(gaps, 0, column)), by_gaps) >= _LEAK_AUC:
            suspects.append(source)
    for source, codes in zip(encoding.code_sources, rows.codes.T):
        # Each half is scored by the other's rates, or a column of unique values would always pass.
        half, rates = np.arange(len(y)) % 2, np.zeros(len(y))
        for side in (0, 1):
            other = half != side
            positives = np.bincount(codes[other], y[other], codes.max() + 1)
            seen = np.bincount(codes[other], minlength=codes.max() + 1)
            rates[~other] = ((positives + y.mean()) / (seen + 1))[codes[~other]]
        if value(AUC, Curve.of(y, rates)) >= _LEAK_AUC:
            suspects.append(source)
    if rows.sparse is not None and rows.sparse.nnz:
        indices, column = np.unique(rows.sparse.indices, return_inverse=True)
        signed = np.repeat(np.where(y, 1 / y.sum(), -1 / (~y).sum()), np.diff(rows.sparse.indptr))
        telling = np.abs(np.bincount(column, signed)) >= 2 * _LEAK_AUC - 1
        suspects.extend(encoding.sparse_sources(indices[telling]))
    if not suspects or data.counts().min() < 10:
        return []
    names = [encoding.source_name(source) for source in suspects]
    message = (
        f"Possible leak: {listed(names)} alone all but gives the label away. "
        "If it is not known before the outcome, leave it out with --ignore."
    )
    return [Finding.warning("leak", message, names)]


def check_hidden_drift(probe: Probe, timeline: Timeline, flagged: float) -> list[Finding]:
    """Warn if a model of the earlier rows does otherwise on the latest than shuffled rows promise.

    `flagged` is the share of the rows that the trained model flags.
    """
    latest = windows(probe.rows, timeline.times, 1, share=_LATEST)
    forward = probe.draw(latest[0]) if latest else None
    shuffled = forward and probe.shuffled()
    if not (forward and shuffled):
        return []
    first = shuffled.outcomes()
    cut = choose_threshold(Rule("top", min(max(flagged, 0.02), 0.5)), first.curve)
    promised, later = _figures(first, cut, probe.seed), _figures(forward.outcomes(), cut, probe.seed)
    if not any(_has_changed(name, promised[name], later[name]) for name in _CLEAR):
        return []

    def told(figures: dict[str, Interval]) -> str:
        auc, precision, share = (figures[name]["value"] for name in _CLEAR)
        return f"an AUC of {auc:.3f}, and flagged {share:.1%} at a precision of {precision:.0%}"

    start = spell_time(float(timeline.times[latest[0].test].min()), timeline.dated)
    message = (
        f"The rows change along {quote(timeline.name)}, so these figures may not hold next month. A rough "
        f"model had {told(promised)} on shuffled rows. Trained on the rows before {str(start)[:10]}, it had "
        f"{told(later)} on the later ones. Add --time {quote(timeline.name)} for figures that allow for this."
    )
    return [Finding.warning("time-drift", message, [timeline.name])]


def _figures(rows: Outcomes, cut: float, seed: int) -> dict[str, Interval]:
    figures = figures_of(rows, cut, {AUC.key: AUC}, seed)
    return figures["metrics"] | figures["at_threshold"]


def _has_changed(name: str, promised: Interval, later: Interval) -> bool:
    """Whether a figure clearly fell; or for the share flagged, clearly moved either way."""
    errors, part = _CLEAR[name]
    rose = name == "flagged" and later["value"] > promised["value"]
    higher, lower = (later, promised) if rose else (promised, later)
    return errors_below(higher, lower) > errors and higher["value"] - lower["value"] > part * higher["value"]


def check_backtest(probe: Probe, timeline: Timeline, results: Sequence[WindowResult]) -> Iterator[Finding]:
    """Warn if the figures fall from window to window, or the windows are too few."""
    if falling := _falling(probe, timeline, results):
        message = f"{falling}. The next period may well be worse than the figures say. Retrain often."
        yield Finding.warning("time-drift", message, [timeline.name])
    if len(results) < FEWEST_WINDOWS:
        message = (
            f"The times in {quote(timeline.name)} allow only {len(results)} of the {FEWEST_WINDOWS} windows "
            "that a backtest needs. The next period may differ by more than the intervals allow."
        )
        yield Finding.warning("few-windows", message, [timeline.name])


def _falling(probe: Probe, timeline: Timeline, results: Sequence[WindowResult]) -> str | None:
    """Describe any fall. One that the windows only hint at must run through the whole table."""
    series = {key: [window["metrics"][key] for window in results] for key in results[0]["metrics"]}
    for key, figures in series.items():
        if _fall(figures) > _CLEAR_FALL:
            return f"Along {quote(timeline.name)}, {key} falls from window to window: {_told(figures)}"
    hinted = _fall(series[AUC.key], 0.0) > _LIKELY_FALL
    if hinted and _fall(whole := _by_stretch(probe, timeline)) > _CLEAR_FALL:
        return f"Along {quote(timeline.name)}, a rough model's AUC falls through the table: {_told(whole)}"
    return None


def _told(series: list[Interval]) -> str:
    return ", ".join(f"{interval['value']:.3f}" for interval in series)


def _fall(series: list[Interval], least: float = _LARGE_FALL) -> float:
    """By how many standard errors a weighted line through the figures falls."""
    if len(series) < 2:
        return 0.0
    values = np.array([interval["value"] for interval in series])
    weight = np.array([max(standard_error(interval), 1e-6) ** -2 for interval in series])
    steps = np.arange(len(series)) - np.average(np.arange(len(series)), weights=weight)
    information = float(weight @ steps**2)
    slope = float((weight * steps) @ values) / information
    return -slope * math.sqrt(information) if -slope * (len(series) - 1) > least * abs(values.mean()) else 0.0


def _by_stretch(probe: Probe, timeline: Timeline) -> list[Interval]:
    """AUC in each fifth of the rows, by time, from two models that score each other's rows."""
    rows, edges = probe.rows, np.unique(np.quantile(timeline.times, np.arange(1, _STRETCHES) / _STRETCHES))
    draws = [probe.draw(Split.without(folds, rows.fold)) for folds in ((0, 1), (2, 3, 4))]
    curves: list[list[Curve]] = [[] for _ in range(len(edges) + 1)]
    for draw in filter(None, draws):
        test, scored = draw.test, draw.outcomes()
        assert test.time is not None
        stretch = edges.searchsorted(test.time, "right")
        for at in np.unique(stretch):
            curves[at].append(scored[stretch == at].curve)
    pooled = (Curve.pooled(parts) for parts in curves if parts)
    return [estimate(AUC, curve).as_dict() for curve in pooled if curve.positives and curve.negatives]
