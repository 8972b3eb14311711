"""Planning the features: which columns to drop, which to target-encode, and how to scale the numbers."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import or_

import numpy as np

from metricfit._data.full import FullData
from metricfit._data.target_encoder import CodeCounts, Columns, TargetEncoder
from metricfit._errors import InputError, listed
from metricfit._features.categories import CATEGORY_LIMIT
from metricfit._features.date_columns import DAY
from metricfit._features.design import Scaling, thinned
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask, Rows
from metricfit._findings import Finding
from metricfit._fit.codes import Codes, examine_codes
from metricfit._fit.config import FitConfig
from metricfit._fit.history_choice import idle_history
from metricfit._fit.probe import Probe, z_of_gain
from metricfit._fit.read import Sample
from metricfit._fit.screen import find_derived
from metricfit._fit.splits import SplitPlan
from metricfit._fit.survey import Structure
from metricfit._fit.timeline import FEWEST_WINDOWS, Timeline, windows
from metricfit._learners.training_set import FeaturePlan, TrainingSet
from metricfit._runtime import OutOfTime, within
from metricfit._sampling import Split
from metricfit._types import Array

_CONVINCING = 2.0  # Standard errors.


def plan_features(
    sample: Sample,
    structure: Structure,
    splits: SplitPlan,
    full: FullData | None,
    config: FitConfig,
    shared: ColumnMask | None = None,
) -> FeaturePlan:
    """Decide what the models may learn from. The sample stays as it is: dropped columns are a mask.

    Many classes encode a row once, so they drop the `shared` columns, which none of them wants.
    """
    dropped, codes, findings = columns_to_drop(sample, structure, splits, config)
    plan = plain_features(sample, dropped if shared is None else shared)
    plan = replace(plan, monotone=config.monotone_signs(sample.encoding))
    if codes:
        delay = structure.timeline.delay if structure.timeline else 0.0
        with within(config.limit.for_training / 4), suppress(OutOfTime):
            plan = _with_target_encoder(plan, codes, sample, splits, full, delay, config)
    if config.families.derives and not sample.classes:
        with within(config.limit.for_training / 4), suppress(OutOfTime):
            plan = _with_derived(plan, codes.idle if codes else [], splits, config)
    return replace(plan, findings=[*findings, *plan.findings])


def _with_derived(plan: FeaturePlan, idle: list[str], splits: SplitPlan, config: FitConfig) -> FeaturePlan:
    """Add the derived features that hold on a split. The rows of --validation have no part in that.

    A category that is `idle` alone may still be a number's group, or part of a cross. Then it is kept.
    """
    dropped = plan.encoding.dropped

    def keeping(codes: set[int]) -> ColumnMask:
        return replace(dropped, codes=tuple(at for at in dropped.codes if at not in codes))

    rows, split = splits.rows.masked(keeping({*plan.encoding.dropping(idle).codes})), splits.splits[0]
    split = Split.without(rows.folds_to_spare()[:1], rows.fold) if split.apart else split
    derived = find_derived(plan, rows, split, config.families.rough_fits().usual, config.options.seed)
    titles = [feature.describe(plan.encoding) for feature in derived]
    message = f"Offered to the trees too, since held-out rows gain from them: {listed(titles, 4)}."
    findings = [Finding.info("derived-features", message)] if derived else []
    used = {level.slot for feature in derived for level in feature.levels if level.edges is None}
    return replace(
        plan,
        encoding=replace(plan.encoding, dropped=keeping(used)),
        derived=derived,
        findings=[*plan.findings, *findings],
    )


def columns_to_drop(
    sample: Sample, structure: Structure, splits: SplitPlan, config: FitConfig
) -> tuple[ColumnMask, Codes | None, list[Finding]]:
    """The columns that would not help, and what the labels say of those that may name things."""
    dropped, findings = _unusable(sample, config.families.task.portable)
    timeline = structure.timeline
    delay = timeline.delay if timeline else 0.0
    if timeline:
        probe = Probe(splits.rows.masked(dropped), config.families.rough_fits(), config.options.seed)
        date_parts, of_dates = outdated_date_parts(sample, probe, timeline)
        dropped |= date_parts
        findings += of_dates
        if config.recipe:
            probe = replace(probe, rows=splits.rows.masked(dropped))
            idle, of_history = idle_history(config.recipe, sample.encoding, probe, timeline)
            dropped |= idle
            findings += of_history
    codes = (
        examine_codes(sample, splits.rows, dropped.numbers, delay, config) if sample.value_counts else None
    )
    if codes:
        dropped |= sample.encoding.dropping(codes.idle)
        findings += _check_codes(codes)
    return dropped, codes, findings


def plain_features(sample: Sample, dropped: ColumnMask) -> FeaturePlan:
    """The plan that only drops these columns, and scales the numbers."""
    numbers, extremes = thinned(sample.rows.rows.numbers), sample.extremes
    if dropped.numbers:
        kept = ~np.isin(np.arange(numbers.shape[1]), dropped.numbers)
        numbers, extremes = (np.where(kept, cells, np.float32(0)) for cells in (numbers, extremes))
    encoding, scaling = replace(sample.encoding, dropped=dropped), Scaling.learn(numbers)
    misled = encoding.number_names(sample.first_scaling.misled(scaling, numbers, extremes))
    spaced = Rows(numbers, np.empty((len(numbers), 0), np.int32))
    return FeaturePlan(encoding, spaced, scaling, scaling if misled else sample.first_scaling, misled)


def training_set(
    sample: Sample, splits: SplitPlan, features: FeaturePlan, full: FullData | None, config: FitConfig
) -> TrainingSet:
    """Show the families the sample through the feature plan."""
    dropped, measure = features.encoding.dropped, config.measure.for_training
    training = TrainingSet(
        splits.rows.masked(dropped),
        sample.drawn.seen,
        features,
        measure.as_share(sample.total_weight),
        measure.key,
        sample.memory,
        config.options.seed,
        held_out=sample.validation.rows.masked(dropped) if sample.validation else None,
        refits=splits.refit,
    )
    if not splits.folds_as_read:
        return training
    moments = sample.moments and sample.moments.masked(dropped)
    return replace(training, moments=moments, observers=sample.observers, full=full)


def _unusable(sample: Sample, portable: bool) -> tuple[ColumnMask, list[Finding]]:
    """The categories that ran out of codes, and for --portable any text that a state folder holds.

    Codes go to the first values. Where they run out, having one tells of a row's place in the table.
    """
    encoding, schema, sparse = sample.encoding, sample.encoding.schema, sample.rows.rows.sparse
    if portable and schema.sparse and sparse is not None and sparse.nnz:
        raise InputError(
            "--portable needs named columns, and these sparse ones are too many or too empty for that. "
            "Give a table with the columns that matter."
        )
    full = [name for name, known in encoding.categories.items() if len(known) >= CATEGORY_LIMIT]
    message = (
        f"With {CATEGORY_LIMIT:,} values or more, only the trees of --effort normal or best can learn from "
        f"{listed(full)}, by statistics of each value. For other models, --type COLUMN=text hashes it."
    )
    findings = [Finding.info("category-limit", message, full)] if full and not sample.value_counts else []
    return encoding.dropping([*full, *(schema.texts if portable else ())]), findings


@dataclass(frozen=True)
class _DateParts:
    """Parts of dates that are kept or dropped together."""

    part: str
    columns: list[str]
    mask: ColumnMask
    outgrown: bool = True  # Whether later rows have values that training did not.
    least_z: float = 0.0  # Otherwise, the gain that keeps them.


def outdated_date_parts(sample: Sample, probe: Probe, timeline: Timeline) -> tuple[ColumnMask, list[Finding]]:
    """The parts of the dates that will not work next month.

    An absolute time only grows, so a model that leans on it treats every later row as it did the last days
    of training. So it is dropped, unless successive windows of time are each predicted better with it.
    A month that was seen only once always is: it would stand for the time, and then come round again.
    Other months must help a little. The next period has few of them, so their luck would move all its scores.
    """
    once, findings = _calendar_seen_once(sample, timeline)
    times, doubted = timeline.times(sample.rows), _doubted_parts(sample.encoding, timeline, once)
    splits = windows(probe.rows, times, FEWEST_WINDOWS, delay=timeline.delay) if doubted else []
    draws = [draw for split in splits if (draw := probe.draw(split))]

    @cache
    def losses(window: int, mask: ColumnMask) -> Array:
        return draws[window].losses(mask)

    dropped = once
    for parts in doubted:
        others = reduce(or_, (own.mask for own in doubted if own is not parts and own.part != "month"), once)
        gains = []
        for window, draw in enumerate(draws):
            gains.append(z_of_gain(losses(window, others | parts.mask) - losses(window, others), draw.test))
            if parts.outgrown and gains[-1] <= 0:
                break
        kept = sum(gains) >= parts.least_z * math.sqrt(len(gains))
        if parts.outgrown:
            kept = bool(gains) and min(gains) > 0 and sum(gains) > _CONVINCING * math.sqrt(len(gains))
        if not kept:
            dropped |= parts.mask
        if parts.outgrown or not kept:
            outcome = (
                "Kept, since a backtest favours it" if kept else "Left out, since no backtest favours it"
            )
            message = f"{outcome}: the {parts.part} of {listed(parts.columns)}."
            findings.append(Finding.info("date-parts", message, parts.columns))
    return dropped, findings


def _doubted_parts(encoding: Encoding, timeline: Timeline, dropped: ColumnMask) -> list[_DateParts]:
    """The absolute times that move with the timeline; those that do not, such as a birth; and the months."""
    slots = {name: encoding.slot(name, "time") for name in encoding.names("dates")}
    still = [at for at in slots.values() if at not in timeline.clocks]
    doubted = [
        _DateParts("absolute time", encoding.number_names(np.array(own)), ColumnMask(tuple(own)), outgrown)
        for own, outgrown in ((timeline.clocks, True), (still, False))
        if own
    ]
    months = {name: encoding.slot(name, "month") for name, at in slots.items() if at in timeline.clocks}
    if months := {name: at for name, at in months.items() if at not in dropped.codes}:
        doubted.append(_DateParts("month", list(months), ColumnMask((), tuple(months.values())), False, 1.0))
    return doubted


def _calendar_seen_once(sample: Sample, timeline: Timeline) -> tuple[ColumnMask, list[Finding]]:
    encoding, numbers = sample.encoding, sample.rows.rows.numbers
    slots = {name: encoding.slot(name, "time") for name in encoding.names("dates")}
    seconds = {
        name: encoding.original(at, numbers[:, at]) for name, at in slots.items() if at in timeline.clocks
    }
    once = [name for name, values in seconds.items() if _months_seen_once(values)]
    brief = [name for name in once if np.nanmax(seconds[name]) - np.nanmin(seconds[name]) < 56 * DAY]
    days = tuple(encoding.slot(name, "day of the month") for name in brief)
    what = "month and its day" if brief else "month"
    message = f"Left out, for being seen only once: the {what} of {listed(once)}."
    mask = ColumnMask(days, tuple(encoding.slot(name, "month") for name in once))
    return mask, [Finding.info("date-parts", message, once)] if once else []


def _months_seen_once(seconds: Array) -> bool:
    """Whether most of the months were seen in only one year."""
    known = seconds[~np.isnan(seconds)].clip(-1e15, 1e15)
    months = np.unique(known.astype("datetime64[s]").astype("datetime64[M]"))
    years = np.bincount(months.astype(np.int64) % 12)
    return bool(np.count_nonzero(years == 1) > np.count_nonzero(years > 1))


def _check_codes(codes: Codes) -> Iterator[Finding]:
    if codes.idle:
        message = f"Not used alone, since their values say nothing of the labels: {listed(codes.idle)}."
        yield Finding.info("idle-codes", message, codes.idle)
    if names := codes.forgone:
        message = (
            f"No statistics of each value were made, since they cannot keep --monotone: {listed(names)}."
        )
        yield Finding.info("monotone", message, names)


def _with_target_encoder(
    plan: FeaturePlan,
    codes: Codes,
    sample: Sample,
    splits: SplitPlan,
    full: FullData | None,
    delay: float,
    config: FitConfig,
) -> FeaturePlan:
    """Add the statistics of the codes, and of pairs of them, if the trees would gain from those."""
    encoding, rows, counts = plan.encoding, splits.rows, sample.value_counts
    assert counts is not None
    # The first pass counted every row by the fold that it was read with, or by its time alone.
    alike = splits.folds_as_read if rows.time is None else rows.group is None
    streamed = alike and sample.counted_whole and not sample.drawn.complete
    pairs = []
    if not streamed or (full and splits.folds_as_read):
        fit = config.families.rough_fits().usual
        pairs = codes.useful_pairs(encoding.dropped, fit, counts.memory, config.options.seed)
    used = sorted({*codes.singles, *sum(pairs, ())})
    numbers = [encoding.counted[j] for j in used if not encoding.counts_text(j)]
    if not (numbers or pairs or codes.large):
        return plan

    wanted: list[Columns] = [(j,) for j in codes.singles]
    rows = replace(rows, weight=sample.drawn.rows().weight)
    if not streamed:
        wanted += pairs
    counted = counts if streamed else CodeCounts.of(rows, wanted, counts.memory)
    encoder = TargetEncoder.of(counted, wanted, rows, delay)
    of_pairs = CodeCounts(pairs, counts.memory, counts.cells)
    if streamed and pairs and full:
        full.scan(of_pairs, encoding)
        of_pairs.settle()
    encoder = replace(
        encoder,
        tables=encoder.tables | of_pairs.tables,
        names={j: texts[0] for j, texts in counts.names.items()},
        half_lives=codes.half_lives,
        replaced_codes=encoding.dropping(codes.large).codes,
        replaced_texts=encoding.dropping(encoding.counted).texts,
    )
    hint = "" if config.options.read.types else " (--type overrides it)"
    message = (
        f"Offered to the trees as codes too, since their values matter more than their order{hint}: "
        f"{listed(numbers)}."
    )
    findings = [Finding.info("integer-codes", message, numbers)] if numbers else []
    return replace(plan, target_encoder=encoder, findings=findings)
