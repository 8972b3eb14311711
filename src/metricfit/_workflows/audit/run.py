"""Finding wrong labels: how many there are, and every row in order of suspicion."""

from contextlib import ExitStack
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from metricfit._errors import InputError
from metricfit._execution.opening import open_dataset
from metricfit._execution.options import DataOptions
from metricfit._execution.spill import Keyed, Spool
from metricfit._files import PathLike, check_outputs
from metricfit._findings import raise_warnings, reported
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.formats.writer import open_writer
from metricfit._report.content import Content
from metricfit._results import AuditResult
from metricfit._summaries.scores import ScoredRows
from metricfit._workflows.audit.ranking import SHOWN, Ranking
from metricfit._workflows.audit.scoring import scored_batches
from metricfit._workflows.keywords import Column, Noise, TrainingKeywords, with_keywords
from metricfit._workflows.options import on_options
from metricfit.metrics._intervals import Estimate, estimate
from metricfit.metrics._measure import AUC
from metricfit.noise._corrected import corrected_curve, corrected_estimate
from metricfit.noise._rates import parse_rates
from metricfit.noise._suspects import Suspicion

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Audit:
    """What `metricfit.audit` found."""

    __module__ = "metricfit"

    def __init__(self, summary: AuditResult, blocks: list[Keyed], whole: bool) -> None:
        self._summary, self._blocks, self._whole = summary, blocks, whole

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
        """The 50 most suspect rows: `row` (from 1), the ID if there is one, `label` and `p_wrong`."""
        return self._table().slice(0, SHOWN).to_pylist()

    def to_arrow(self) -> pa.Table:
        """Every row, most suspect first. The result's `to_pandas()` makes a frame of it."""
        if not self._whole:
            raise InputError("The ranked rows did not fit in memory. Pass output= to write them to a file.")
        return self._table()

    def _table(self) -> pa.Table:
        names = list(self._blocks[0].columns)
        columns = [arrow.concat([block.columns[name] for block in self._blocks]) for name in names]
        return pa.Table.from_arrays(columns, names)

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
        A CSV or Parquet file for every row, most suspect first.
    noise : "auto", "TAU_POS,TAU_NEG" or a pair, default "auto"
        Either rate may be "auto". "auto,0" says that positives were missed and none was invented.
    report : path, optional
        An HTML report.
    raw : bool, default False
        Write text that a spreadsheet could take for a formula as it is.
    **options
        As on the command line. `scores` names a column of another model's held-out scores, to use in
        place of out-of-fold ones. `checked` names a column of verified labels for a random sample.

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
    with open_dataset(data, settings) as dataset, ExitStack() as files:
        check_outputs([output, report], dataset.table.files)
        writer = None if output is None else files.enter_context(open_writer(output, raw=raw))
        source, scored = scored_batches(dataset, files), ScoredRows(settings.memory // 2)
        waiting: Spool[Batch] = Spool(settings.memory // 8, files)
        for batch in source.batches:
            assert batch.scores is not None
            scored.update(batch, batch.scores)
            waiting.append(batch)

        curve = scored.scores.curve()
        curve.require_both_classes(f"{dataset.table.name}: audit")
        positive, rates = source.tally.label_pair(source.schema)[1], scored.rates(given, curve)
        ranking = Ranking(Suspicion.of(curve, rates), source.schema.roles.id, settings.memory)
        for block in ranking.blocks(waiting.drain(), files):
            if writer:
                writer.write(block.columns)

    findings = (
        source.findings
        + source.tally.findings(source.schema)
        + scored.findings(curve, positive, learned=settings.roles.scores is None)
    )
    findings += on_options(dataset, source.schema, "audit")
    seed, widen = settings.seed, scored.groups.widening({AUC.key: AUC}, 0.0, settings.seed)[AUC.key]
    result: AuditResult = {
        **scored.counts(positive),
        **rates.as_dict(),
        "expected_wrong": ranking.expected_wrong,
        "metric": AUC.key,
        "metrics": {AUC.key: estimate(AUC, curve, seed=seed, widen=widen).as_dict()},
        "corrected": {AUC.key: corrected_estimate(AUC, curve, rates, seed=seed, widen=widen).as_dict()},
        **reported(findings + rates.findings + (writer.findings if writer else [])),
    }
    found = Audit(result, ranking.kept, ranking.whole)
    if report is not None:
        from metricfit._report.html import write_report

        true = corrected_curve(curve, rates.applied) if any(rates.applied) else None
        write_report(
            Content("audit", result, dataset.table.name, AUC, curve, true, suspects=found.suspects), report
        )
    raise_warnings(result)
    return found
