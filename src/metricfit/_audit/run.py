"""Finding wrong labels: how many there are, and every row in order of suspicion."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from metricfit._audit.ranking import SHOWN, Queue, Ranking
from metricfit._data.first_pass import Needs, TableSummary
from metricfit._data.sample import LabelledRows
from metricfit._errors import InputError, checked_count
from metricfit._execution.dataset import DataOptions, Dataset, on_options, open_dataset, scan, scan_each
from metricfit._execution.spill import Keyed, Spool
from metricfit._features.encoding import Encoding
from metricfit._files import PathLike, check_outputs
from metricfit._findings import Finding, raise_warnings, reported
from metricfit._fit.noise import MOST_ROWS, OutOfFold, audit_models
from metricfit._fit.read import Sample
from metricfit._forecast.forecast import verified_figures
from metricfit._io.schema import Batch, Schema, column_names
from metricfit._io.source import ReadStats
from metricfit._io.writer import open_writer
from metricfit._options import Column, Noise, TrainingKeywords, with_keywords
from metricfit._report.content import Content, call
from metricfit._results import AuditResult, Label
from metricfit._scoring.scored_rows import ScoredRows
from metricfit._scoring.scoring_pass import ScoredBatch, ScoringPass
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._intervals import Estimate, estimate
from metricfit.metrics._measure import AUC
from metricfit.noise._corrected import corrected_estimate, true_curve
from metricfit.noise._rates import Given, Rates, parse_rates
from metricfit.noise._suspects import Suspicion

if TYPE_CHECKING:
    from typing_extensions import Unpack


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
        return Estimate(**self._summary["tau_pos"])

    @property
    def tau_neg(self) -> Estimate:
        """The share of true negatives that are labelled positive."""
        return Estimate(**self._summary["tau_neg"])

    @property
    def suspects(self) -> list[dict[str, Any]]:
        """The 50 most suspect rows: `row` (from 1), any ID and kept columns, `label` and `p_wrong`."""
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
    report: PathLike | None = None,
    raw: bool = False,
    **options: "Unpack[TrainingKeywords]",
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
    >>> found = audit({"score": x, "fraud": labels}, target="fraud", scores="score")
    >>> found.suspects[0]["row"]
    1901
    """
    settings, given = DataOptions.of(target=target, **options), parse_rates(noise)
    size = None if review is None else checked_count("--review", review)
    with open_dataset(data, settings) as dataset, ExitStack() as files:
        check_outputs([output, report], dataset.table.files)
        writer = None if output is None else files.enter_context(open_writer(output, raw=raw))
        scored, waiting = ScoredRows(settings.memory // 2), Spool[Batch](settings.memory // 8, files)
        schema, tally, batches, findings = _score(dataset, given, column_names(keep), scored, files)
        for batch in batches:
            waiting.append(batch)
        curve = scored.scores.curve()
        curve.require_both_classes(f"{dataset.table.name}: audit")
        rates = scored.rates(given, curve)
        suspicion = Suspicion.of(curve, rates)
        queue = Queue(size, curve, suspicion, rates.verified, settings.seed) if size else None
        ranking = Ranking(suspicion, schema.roles.id, settings.memory, queue)
        for block in ranking.blocks(waiting.drain(), files):
            if writer and not queue:
                writer.write(block.columns)
        drawn = queue.table() if queue else None
        if writer and drawn is not None:
            writer.write({name: drawn[name].combine_chunks() for name in drawn.column_names})

    positive, learned = tally.label_pair(schema)[1], settings.roles.scores is None
    findings += tally.findings(schema) + scored.findings(curve, positive, learned=learned)
    findings += on_options(dataset, schema, "audit")
    findings += (queue.findings() if queue else []) + (writer.findings if writer else [])
    result = _result(scored, positive, curve, rates, ranking.expected_wrong, findings, settings.seed)
    audited = Audit(result, ranking.kept, ranking.whole, drawn)
    if report is not None:
        command = call("metricfit.audit", target=target, noise=noise, review=review, **options)
        _report(audited, dataset.table.name, curve, rates, command, report)
    raise_warnings(result)
    return audited


def _score(
    dataset: Dataset, given: Given, keep: tuple[str, ...], scored: ScoredRows, files: ExitStack
) -> tuple[Schema, ReadStats, Iterator[Batch], list[Finding]]:
    """Score every row without its own label. `scored` and the tally fill as the batches are taken.

    The user's scores take one pass. Otherwise a first pass draws a sample to train on, and a second scores.
    """
    options, rereadable = dataset.options, dataset.table.rereadable
    if options.roles.scores is not None:
        schema = replace(dataset.table.infer(options.roles, features=False)[0], kept=keep)
        scoring = ScoringPass(schema, None, [scored], _without_features)
        return schema, scoring.tally, scan_each(dataset, scoring, stage="Reading"), []

    summary = TableSummary.start(dataset, Needs(most_rows=MOST_ROWS))
    summary.encoding.schema = summary.schema = replace(summary.schema, kept=keep)
    summary.ids = not rereadable
    copy = Spool[Batch](options.memory // 8, files)
    scan(dataset, summary, after_batch=None if rereadable else lambda step: copy.append(step.batch))
    models = audit_models(Sample.of(summary, options.memory), given, options.seed)
    scorer = partial(_out_of_fold_scores, models, summary.encoding, options.seed)
    scoring = ScoringPass(summary.schema, scorer, [scored], _without_features, training=True)
    batches = (
        scan_each(dataset, scoring, stage="Scoring") if rereadable else map(scoring.update, copy.drain())
    )
    return summary.schema, summary.tally, batches, summary.inferred + models.findings


def _out_of_fold_scores(models: OutOfFold, encoding: Encoding, seed: int, batch: Batch) -> Array:
    # A row of zero weight teaches nothing, but it can still be suspected. Encoding may add a category.
    rows = LabelledRows.of(replace(batch, weight=None), encoding.copy(), seed)
    scores = np.full(batch.rows, np.nan)
    scores[batch.taught] = models.score(rows)
    return scores


def _without_features(scored: ScoredBatch) -> Batch:
    """The batch with its scores, and only what the ranking reads."""
    batch, nothing = scored.batch, np.empty((scored.batch.rows, 0))
    kept = {name: getattr(batch, name) for name in ("y", "checked", "ids", "labels", "kept")}
    return Batch(batch.rows, nothing, nothing, scores=scored.scores, **kept)


def _report(audited: Audit, source: str, curve: Curve, rates: Rates, command: str, path: PathLike) -> None:
    from metricfit._report.html import write_report

    true = None if (corrected := true_curve(curve, rates)) is curve else corrected
    content = Content("audit", audited.summary, source, AUC, curve, true, suspects=audited.suspects)
    write_report(replace(content, command=command), path)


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
