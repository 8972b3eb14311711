"""`audit`: how many labels are wrong, every row in order of suspicion, and a draw of rows to verify."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from typing_extensions import Unpack

from metricfit._audit.ranking import SHOWN, Ranking, ReviewQueue
from metricfit._data.first_pass import Needs, TableSummary, with_late_classes
from metricfit._data.sample import LabelledRows
from metricfit._errors import InputError, checked_count
from metricfit._execution.dataset import DataOptions, Dataset, check_options, open_dataset, scan, scan_each
from metricfit._features.encoding import Encoding
from metricfit._files import REPORT, PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._fit.arrange import Arrangement, arrange
from metricfit._fit.noise import MOST_ROWS, audit_models
from metricfit._fit.read import Sample
from metricfit._fit.related import find_related
from metricfit._fit.survey import Structure
from metricfit._fit.suspects import ClassSuspicion
from metricfit._forecast.forecast import verified_figures
from metricfit._history.learn import HistoryRequest, learn_history
from metricfit._history.times import Length
from metricfit._io import arrow
from metricfit._io.classes import members
from metricfit._io.schema import Batch, Schema, column_names
from metricfit._io.source import ReadStats
from metricfit._io.spill import Keyed, Spool
from metricfit._io.writer import SUSPECTS, open_writer
from metricfit._options import Column, Noise, TrainingKeywords, with_keywords
from metricfit._report.content import Content, call
from metricfit._results import AuditResult, Label
from metricfit._scoring.class_health import refuse_for_classes
from metricfit._scoring.scored_rows import ScoredRows
from metricfit._scoring.scoring_pass import Collector, ScoredBatch, ScoringPass
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, estimate
from metricfit.metrics._measure import AUC
from metricfit.noise._corrected import corrected_estimate, true_curve
from metricfit.noise._rates import TO_SETTLE, GivenRates, Rates, parse_rates
from metricfit.noise._suspects import WrongLabelModel


class Audit:
    """What `metricfit.audit` found."""

    __module__ = "metricfit"

    def __init__(
        self, summary: AuditResult, blocks: list[Keyed], whole: bool, queue: pa.Table | None
    ) -> None:
        self._summary, self._blocks, self._whole, self._queue = summary, blocks, whole, queue

    @property
    def summary(self) -> AuditResult:
        """What `audit --json` prints."""
        return deepcopy(self._summary)

    @property
    def tau_pos(self) -> Estimate:
        """The share of true positives that are labelled negative, with `value`, `low` and `high`."""
        return self._rate("tau_pos")

    @property
    def tau_neg(self) -> Estimate:
        """The share of true negatives that are labelled positive."""
        return self._rate("tau_neg")

    def _rate(self, name: Literal["tau_pos", "tau_neg"]) -> Estimate:
        if name not in self._summary:
            raise AttributeError(
                f'Many classes have no {name}. Each has its wrong labels in summary["classes"].'
            )
        return Estimate(**self._summary[name])

    @property
    def suspects(self) -> list[dict[str, Any]]:
        """The 50 most suspect rows: `row` (from 1), any ID and kept columns, `label` and `p_wrong`.

        With many classes, `suggested` is the likeliest other class.
        """
        return self._table().slice(0, SHOWN).to_pylist()

    @property
    def queue(self) -> pa.Table:
        """The rows that `review` drew, with their `chance` and an empty `verdict`."""
        if self._queue is None:
            raise InputError("No rows were drawn. Pass review= with the number of rows to verify.")
        return self._queue

    def to_arrow(self) -> pa.Table:
        """Every row, most suspect first. The result's `to_pandas()` makes a frame of it."""
        if not self._whole:
            raise InputError("The ranked rows did not fit in memory. Pass output= to write them to a file.")
        return self._table()

    def _table(self) -> pa.Table:
        columns = Keyed.join(self._blocks).columns
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def __repr__(self) -> str:
        if "classes" in self._summary:
            rates = f"up to {self._summary['expected_wrong']:,.0f} wrong"
        else:
            rates = f"tau_pos {self.tau_pos.value:.3f}, tau_neg {self.tau_neg.value:.3f}"
        return f"<metricfit.Audit: {self._summary['rows']:,} rows, {rates}>"

    def _repr_html_(self) -> str:
        from metricfit._report.html import summary_html

        return summary_html(self._summary)


@with_keywords(TrainingKeywords)
def audit(
    data: Any,
    *,
    target: Column | None = None,
    output: PathLike | None = None,
    noise: Noise | None = "auto",
    review: int | None = None,
    keep: Column | Sequence[Column] | None = None,
    entity: Column | Sequence[Column] | None = None,
    window: Length | Sequence[Length] | None = None,
    label_delay: Length | None = None,
    events_time: Column | Sequence[Column] | None = None,
    report: PathLike | None = None,
    raw: bool = False,
    **options: Unpack[TrainingKeywords],
) -> Audit:
    """Estimate how often labels are wrong, and rank every row by the chance that its own is.

    Parameters
    ----------
    data
        In any form that `fit` takes. It may be longer than memory.
    target : str
        The column of labels. LIBSVM files need none.
    output : path, optional
        A CSV or Parquet file for every row, most suspect first; or with `review`, for the queue.
    noise : "auto", "TAU_POS,TAU_NEG" or a pair, default "auto"
        Either rate may be "auto". "auto,0" says that positives were missed and none was invented.
    review : int, optional
        Draw this many rows to verify: mostly suspects, and some at random. Join their verdicts and chances to
        the table, and pass those columns as `checked` and `checked_chance`.
    keep : str or list of str, optional
        Columns to copy to the output.
    entity, window, label_delay, events_time : optional
        As in `fit`: the rows are judged with their history.
    report : path, optional
        An HTML report.
    raw : bool, default False
        Write text that a spreadsheet could take for a formula as it is.
    **options
        As on the command line. `scores` names a column of another model's held-out scores, to use in
        place of out-of-fold ones. `checked` names a column of verified labels.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(-1, 1, 2000)
    >>> labels = (x > 0) & (np.arange(2000) != 1900)
    >>> found = audit({"score": x, "fraud": labels}, target="fraud", scores="score", noise=(0.01, 0))
    >>> found.suspects[0]["row"]
    1901
    """
    asked = dict(locals())  # Every argument, by name.
    settings, given = _allowing_classes(DataOptions.of(target=target, **options)), parse_rates(noise)
    size = None if review is None else checked_count("--review", review)
    with open_dataset(data, settings) as dataset, ExitStack() as files:
        if history := HistoryRequest.of(settings, asked):
            dataset = learn_history(dataset, history, files)[1]
        check_outputs({SUSPECTS: output, REPORT: report}, dataset.table.files)
        writer = None if output is None else files.enter_context(open_writer(output, SUSPECTS, raw=raw))
        scored, waiting = ScoredRows(settings.memory // 2), Spool[Batch](settings.memory // 8, files)
        first = None if settings.roles.scores is not None else _first_pass(dataset, column_names(keep), files)
        if first and first.sample.classes:
            known_noise = None if given == (None, None) else noise
            refuse_for_classes(noise=known_noise, review=size, checked=settings.roles.checked)
            command = call("metricfit.audit", target=target, **options)
            return _audit_classes(dataset, first, writer, report, command, files)
        schema, tally, batches, findings = _score(dataset, first, given, column_names(keep), scored)
        for batch in batches:
            waiting.append(batch)
        curve = scored.scores.curve()
        curve.require_both_classes(f"{dataset.table.name}: audit")
        rates = scored.rates(given, curve)
        if size and not rates.verified:
            rates = replace(rates, findings=list(map(_for_the_queue, rates.findings)))
        suspicion = WrongLabelModel.of(curve, rates)
        queue = ReviewQueue(size, curve, suspicion, rates.verified, settings.seed) if size else None
        ranking = Ranking(suspicion.at, schema.roles.id, settings.memory, queue)
        ranking.rank(waiting.drain(), None if queue else writer, files)
        drawn = queue.table() if queue else None
        if writer and drawn is not None:
            writer.write({name: drawn[name].combine_chunks() for name in drawn.column_names})

    positive, learned = tally.label_pair(schema)[1], settings.roles.scores is None
    findings += tally.findings(schema) + scored.findings(curve, positive, learned=learned)
    findings += check_options(dataset, schema, "audit")
    findings += (queue.findings() if queue else []) + (writer.findings if writer else [])
    result = _result(scored, positive, curve, rates, ranking.expected_wrong, findings, settings.seed)
    audited = Audit(result, ranking.kept, ranking.whole, drawn)
    if report is not None:
        command = call("metricfit.audit", target=target, noise=noise, review=review, **options)
        true = None if (corrected := true_curve(curve, rates)) is curve else corrected
        _report(
            audited, Content("audit", result, dataset.table.name, AUC, curve, true, command=command), report
        )
    raise_warnings(result)
    return audited


def _for_the_queue(finding: Finding) -> Finding:
    """The finding, with any advice to draw a queue turned into advice on the one that was drawn."""
    start, advice, _ = finding.message.partition(TO_SETTLE)
    message = f"{start}{advice} verify the rows of the queue, and pass --checked."
    return replace(finding, message=message) if advice else finding


class _FirstPass(NamedTuple):
    """A sample to train on, and the way to score every row after that."""

    summary: TableSummary
    sample: Sample
    arrangement: Arrangement
    copy: Spool[Batch]  # Of a table that cannot be read again.

    def scored(
        self, dataset: Dataset, scorer: Callable[[Batch], Array], *collectors: Collector
    ) -> Iterator[Batch]:
        scoring = ScoringPass(self.summary.schema, scorer, collectors, _without_features, training=True)
        if dataset.table.rereadable:
            return scan_each(dataset, scoring, stage="Scoring")
        return map(scoring.update, self.copy.drain())


def _first_pass(dataset: Dataset, keep: tuple[str, ...], files: ExitStack) -> _FirstPass:
    options, rereadable = dataset.options, dataset.table.rereadable
    copy = Spool[Batch](options.memory // 8, files)

    def read(dataset: Dataset) -> TableSummary:
        summary = TableSummary.start(dataset, Needs(most_rows=MOST_ROWS))
        summary.encoding.schema = summary.schema = replace(summary.schema, kept=keep)
        summary.ids = not rereadable
        scan(dataset, summary, after_batch=None if rereadable else lambda step: copy.append(step.batch))
        return summary

    sample = Sample.of(summary := with_late_classes(dataset, read), options.memory)
    together = find_related(sample) if options.roles.group is None else None
    sample = arrange(sample, None, Structure(together=together), options.seed)[0]
    return _FirstPass(summary, sample, Arrangement(options.seed, together), copy)


def _score(
    dataset: Dataset, first: _FirstPass | None, given: GivenRates, keep: tuple[str, ...], scored: ScoredRows
) -> tuple[Schema, ReadStats, Iterator[Batch], list[Finding]]:
    """Score every row without its own label. `scored` and the tally fill as the batches are taken.

    The user's scores take one pass. Otherwise a `first` pass has drawn a sample to train on.
    """
    if first is None:
        schema = replace(dataset.table.infer(dataset.options.roles, features=False)[0], kept=keep)
        scoring = ScoringPass(schema, None, [scored], _without_features)
        return schema, scoring.tally, scan_each(dataset, scoring, stage="Reading"), []
    summary, models = first.summary, audit_models(first.sample, given, dataset.options.seed)
    scorer = partial(_out_of_fold_scores, models.score, summary.encoding, first.arrangement)
    return summary.schema, summary.tally, first.scored(dataset, scorer, scored), summary.inferred


def _out_of_fold_scores(
    score: Callable[[LabelledRows], Array], encoding: Encoding, arrangement: Arrangement, batch: Batch
) -> Array:
    # A row of zero weight teaches nothing, but it can still be suspected. Encoding may add a category.
    rows = arrangement(LabelledRows.of(replace(batch, weight=None), encoding.copy(), arrangement.seed))
    if arrangement.together:  # The figures' intervals allow for the groups.
        batch.group = np.zeros(batch.rows, np.uint64)
        batch.group[batch.taught] = rows.group
    known = score(rows)
    scores = np.full((batch.rows, *known.shape[1:]), np.nan)
    scores[batch.taught] = known
    return scores


def _allowing_classes(settings: DataOptions) -> DataOptions:
    binary = settings.roles.positive is not None or settings.roles.scores is not None
    return settings if binary else settings.with_roles(classes="maybe")


def _audit_classes(
    dataset: Dataset, first: _FirstPass, writer: Any, report: PathLike | None, command: str, files: ExitStack
) -> Audit:
    """Rank the rows of many classes, each with the class that it seems to be."""
    summary, counts, options = first.summary, first.sample.classes, dataset.options
    suspicion, wrong = ClassSuspicion.learn(first.sample, options.seed), np.zeros(len(counts))

    def suspected(batch: Batch) -> Batch:
        assert batch.scores is not None and batch.classes is not None
        batch.scores, places = batch.scores.T
        batch.suggested = arrow.take(
            arrow.from_objects(list(counts)), np.nan_to_num(places, nan=-1).astype(int)
        )
        wrong[:] += np.nan_to_num(batch.scores) @ members(batch.classes, list(counts))
        return batch

    batches = first.scored(
        dataset, partial(_out_of_fold_scores, suspicion, summary.encoding, first.arrangement)
    )
    ranking = Ranking(lambda _, chance: (chance, chance), summary.schema.roles.id, options.memory, None)
    ranking.rank(map(suspected, batches), writer, files)
    findings = [*first.sample.findings, *check_options(dataset, summary.schema, "audit")]
    result: Any = {
        "rows": sum(counts.values()),
        "expected_wrong": ranking.expected_wrong,
        "classes": {
            str(name): {"rows": counts[name], "expected_wrong": own}
            for name, own in zip(counts, wrong.tolist())
        },
        **reported(findings + (writer.findings if writer else [])),
    }
    audited = Audit(result, ranking.kept, ranking.whole, None)
    if report is not None:
        _report(audited, Content("audit", result, dataset.table.name, command=command), report)
    raise_warnings(result)
    return audited


def _without_features(scored: ScoredBatch) -> Batch:
    """The batch with its scores, and only what the ranking reads."""
    batch, nothing = scored.batch, np.empty((scored.batch.rows, 0))
    kept = {name: getattr(batch, name) for name in ("y", "classes", "checked", "ids", "labels", "kept")}
    return Batch(batch.rows, nothing, nothing, scores=scored.scores, **kept)


def _report(audited: Audit, content: Content, path: PathLike) -> None:
    from metricfit._report.html import write_report

    # A report gets passed on, so it gives a suspect's place and none of its cells.
    places = [{key: row[key] for key in ("row", "p_wrong")} for row in audited.suspects]
    write_report(replace(content, suspects=places), path)


def _result(
    scored: ScoredRows,
    positive: Label,
    curve: Curve,
    rates: Rates,
    expected_wrong: float,
    findings: list[Finding],
    seed: int,
) -> AuditResult:
    widening = scored.groups.widening({AUC.key: AUC}, 0.0, seed)
    widen = widening[AUC.key]
    result: AuditResult = {
        **scored.counts(positive),
        **rates.as_dict(),
        "expected_wrong": expected_wrong,
        "metric": AUC.key,
        "metrics": {AUC.key: estimate(AUC, curve, seed=seed, widen=widen).as_dict()},
        "corrected": {AUC.key: corrected_estimate(AUC, curve, rates, seed=seed, widen=widen).as_dict()},
        **reported(rates.findings + findings),
    }
    if rates.verified:
        result["checked"] = verified_figures(rates.verified, None, {AUC.key: AUC}, widening, seed)
    return result
