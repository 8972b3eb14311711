"""Finding wrong labels: how many there are, and every row in order of suspicion."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError
from metricfit._execution.executor import working_on
from metricfit._execution.progress import advance
from metricfit._execution.spill import Keyed, Spool, sort_on_disk
from metricfit._files import PathLike, check_output
from metricfit._io import arrow
from metricfit._io.batch import Batch
from metricfit._io.formats.writer import open_writer
from metricfit._report.content import Content
from metricfit._summaries.scores import Evidence, source_name
from metricfit._workflows.audit.scoring import scored_rows
from metricfit._workflows.options import DataOptions
from metricfit.metrics._intervals import AUC, Estimate, estimate
from metricfit.noise._corrected import corrected_curve, corrected_estimate
from metricfit.noise._rates import parse_rates
from metricfit.noise._suspects import Suspicion

_SHOWN = 50
_OWN_COLUMNS = ("row", "label", "p_wrong")
# Sort keys are minus the chance, so these come after every row that may be wrong.
_SURELY_RIGHT, _UNLABELLED = 2.0, 3.0


class Audit:
    """What `metricfit.audit` found."""

    __module__ = "metricfit"

    def __init__(self, summary: dict[str, Any], blocks: list[Keyed], whole: bool) -> None:
        self._summary, self._blocks, self._whole = summary, blocks, whole

    @property
    def summary(self) -> dict[str, Any]:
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
        return self._table().slice(0, _SHOWN).to_pylist()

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


class _Ranking:
    """Gives rows their chance of a wrong label, sorts them by it, and keeps the first."""

    def __init__(self, suspicion: Suspicion, id_name: str | None, memory: int) -> None:
        self._suspicion, self._memory = suspicion, memory
        self._id_name = f"{id_name}_id" if id_name in _OWN_COLUMNS else id_name
        self._rows = self._bytes = self._kept_rows = 0
        self.kept: list[Keyed] = []
        self.expected_wrong = 0.0

    @property
    def whole(self) -> bool:
        return self._kept_rows == self._rows

    def blocks(self, batches: Iterable[Batch], files: ExitStack) -> Iterator[Keyed]:
        """Every row, most suspect first."""
        done = 0
        for block in sort_on_disk(map(self._keyed, batches), self._memory // 2, files):
            self._bytes += block.nbytes
            if self._kept_rows < _SHOWN or self._bytes <= self._memory // 4:
                self.kept.append(block)
                self._kept_rows += len(block)
            advance("Ranking", done := done + len(block), self._rows)
            yield block

    def _keyed(self, batch: Batch) -> Keyed:
        assert batch.y is not None and batch.scores is not None
        y, blank = batch.y == 1, (batch.y < 0) | ~np.isfinite(batch.scores)
        doubt = self._suspicion.doubt(y, np.where(blank, 0.0, batch.scores))
        chance = self._suspicion.p_wrong(y, doubt)
        # A label that the rates say cannot be wrong is still ranked by how far the score disagrees.
        key = np.where(chance > 0, -chance, 1 - doubt)
        if batch.checked is not None:
            verified, wrong = batch.checked >= 0, batch.checked != batch.y
            chance = np.where(verified, wrong, chance)
            key = np.where(verified, np.where(wrong, -2.0, _SURELY_RIGHT), key)
        self.expected_wrong += float(chance[~blank].sum())
        columns = {"row": arrow.from_numpy(np.arange(batch.rows) + self._rows + 1)}
        if self._id_name is not None and batch.ids is not None:
            columns[self._id_name] = batch.ids
        columns |= {"label": batch.labels, "p_wrong": arrow.from_numpy(chance, blank)}
        self._rows += batch.rows
        return Keyed(np.where(blank, _UNLABELLED, key), columns)


def audit(
    data: Any,
    *,
    target: str | None = None,
    output: PathLike | None = None,
    noise: Any = "auto",
    report: PathLike | None = None,
    raw: bool = False,
    **options: Any,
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
    >>> x = np.linspace(-1, 1, 2000)
    >>> labels = (x > 0) & (np.arange(2000) != 1900)
    >>> found = audit({"score": x, "fraud": labels}, target="fraud", scores="score")
    >>> found.suspects[0]["row"]
    1901
    """
    settings, given = DataOptions.of(target=target, **options), parse_rates(noise)
    notes: list[str] = []
    with working_on(data, settings) as (table, workers), ExitStack() as files:
        outputs = [path for path in (output, report) if path is not None]
        for number, path in enumerate(outputs):
            check_output(path, [*table.paths, *outputs[:number]])
        writer = None if output is None else files.enter_context(open_writer(output, raw=raw))
        scored, evidence = scored_rows(table, workers, settings, files, notes), Evidence(settings.memory // 2)
        waiting: Spool[Batch] = Spool(settings.memory // 8, files)
        for start, batch in scored.batches:
            assert batch.scores is not None
            evidence.update(batch, batch.scores, start)
            waiting.append(batch)

        curve = evidence.scores.curve()
        curve.require_both_classes(f"{source_name(table)}: audit")
        positive, rates = scored.tally.label_pair(scored.schema)[1], evidence.rates(given, curve)
        notes += scored.tally.notes(scored.schema) + evidence.notes(curve, positive) + rates.notes
        ranking = _Ranking(Suspicion.of(curve, rates), scored.schema.roles.id, settings.memory)
        for block in ranking.blocks(waiting.drain(), files):
            if writer:
                writer.write(block.columns)
        notes += writer.notes if writer else []

    how: dict[str, Any] = {"seed": settings.seed, "widen": evidence.groups.widening()}
    summary = {
        **evidence.counts(positive),
        **rates.as_dict(),
        "expected_wrong": ranking.expected_wrong,
        "metric": AUC.key,
        "metrics": {AUC.key: estimate(AUC, curve, **how).as_dict()},
        "corrected": {AUC.key: corrected_estimate(AUC, curve, rates, **how).as_dict()},
        "notes": notes,
    }
    found = Audit(summary, ranking.kept, ranking.whole)
    if report is not None:
        from metricfit._report.html import write_report

        true = corrected_curve(curve, rates.applied) if any(rates.applied) else None
        write_report(
            Content("audit", summary, source_name(table), AUC, curve, true, suspects=found.suspects), report
        )
    return found
