"""The first stage: read every row once, and keep a sample and a way back to the rest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from metricfit._data.first_pass import TableSummary, with_late_classes
from metricfit._data.full import FullData, PipeCopy, Rescan
from metricfit._data.moments import FoldMoments
from metricfit._data.row_filter import RowHashes
from metricfit._data.sample import LabelledRows, TableSample, TrimmedSample
from metricfit._data.target_encoder import CodeCounts
from metricfit._errors import InputError
from metricfit._execution.dataset import Dataset, check_options, scan
from metricfit._features.design import Scaling
from metricfit._features.encoding import Encoding
from metricfit._features.rows import fingerprints
from metricfit._findings import Finding
from metricfit._fit.config import FitConfig
from metricfit._fit.copies import are_copies, sets_of
from metricfit._io.classes import members
from metricfit._learners.family import Effort
from metricfit._results import Counts, Label
from metricfit._types import Array
from metricfit.metrics._budget import periods_in
from metricfit.metrics._thresholds import Rule

_FAR_RATE = 0.005
_FEWEST_LEFT = 10  # Of each class in --validation, once the rows that DATA holds too are left out.


@dataclass(frozen=True)
class ValidationRows:
    """The rows of --validation."""

    rows: LabelledRows  # A sample, weighted to stand for them all.
    drawn: TableSample
    full: FullData | None
    findings: list[Finding]


@dataclass(frozen=True)
class Sample:
    """The rows that fit in memory, and what was counted of all the rows."""

    # Weighted to stand for every row. Each one's fold was drawn from its position or group.
    rows: LabelledRows
    drawn: TableSample  # How they were drawn, and from how many.
    counts: Counts  # Of the table as it was read.
    encoding: Encoding
    labels: tuple[Label, Label]  # The negative and the positive one, as the user wrote them.
    first_scaling: Scaling  # Learned from the table's first rows.
    extremes: Array  # (2, numbers): each one's lowest and highest value.
    moments: FoldMoments | None
    value_counts: CodeCounts | None
    hashes: RowHashes  # Of every row. The model keeps their `filter`.
    observers: Mapping[str, Any]  # By family, what learned from the rows as they came.
    memory: int
    findings: Sequence[Finding]
    validation: ValidationRows | None = None
    counted_whole: bool = True  # Whether the `value_counts` go by the folds and times that the rows now have.
    # The rows of each of many classes or labels. The other fields are then of the rarest against the rest.
    classes: Mapping[Label, int] = field(default_factory=dict)

    @classmethod
    def of(cls, summary: TableSummary, memory: int) -> "Sample":
        """Take over what a first pass kept. It must have seen a few rows of each class."""
        classes = summary.classes() if summary.schema.roles.classes else {}
        labels = (False, True) if classes else summary.labels()
        if summary.counts:
            summary.counts.settle()
        drawn = summary.sample
        counts = Counts(rows=int(drawn.seen.sum()), positives=drawn.given_positives, positive_label=labels[1])
        sample = cls(
            drawn.weighted_rows(),
            drawn,
            counts | {"weighted": True} if summary.schema.roles.weight else counts,
            summary.encoding,
            labels,
            summary.scaling,
            summary.extremes,
            summary.moments,
            summary.counts,
            summary.hashes,
            summary.observers,
            memory,
            summary.inferred + summary.tally.findings(summary.schema),
            classes=classes,
        )
        return min(sample.views(), key=lambda view: view.rows.counts().min())

    def views(self) -> Iterator["Sample"]:
        """Each class against the rest, on the same cells. A sample of two classes has only itself."""
        if not self.classes:
            yield self
        for at, name in enumerate(self.classes):

            def marked(rows: LabelledRows, at: int = at, name: Label = name) -> LabelledRows:
                cells = rows.classes
                assert cells is not None
                return replace(
                    rows, y=cells[:, at].copy() if cells.ndim == 2 else members(cells, [name])[:, 0]
                )

            rows, held = marked(self.rows), self.validation
            yield replace(
                self,
                rows=rows,
                drawn=self.drawn.relabelled(rows.y),
                labels=(f"not {name}", name),
                validation=held and replace(held, rows=marked(held.rows)),
                counted_whole=False,
            )

    @property
    def total_weight(self) -> float:
        """The weight of the whole table, or of a usual period. A count of rows is a share of it."""
        return float(self.drawn.mass.sum()) / self.periods

    @property
    def periods(self) -> int:
        return 1 if self.rows.slots is None else periods_in(self.rows.slots)


def read(
    dataset: Dataset, config: FitConfig, state: Path | None, validation: Dataset | None, files: ExitStack
) -> tuple[Sample, FullData | None]:
    """Sample the data, or add it to the sample in a state folder. Temporary files go when `files` closes."""
    full: FullData | None = None
    if state is not None:
        summary, full, findings = _catch_up(dataset, config, state, files)
    else:
        memory = config.limit.memory(dataset.options.memory)
        dataset = replace(dataset, options=replace(dataset.options, memory=memory))
        summary, findings = with_late_classes(dataset, lambda data: first_pass(data, config, files)), []
        if summary.replay and not summary.replay.whole:
            findings.append(short_of_disk("more than is free"))
        elif config.limit.allows_a_pass and not summary.schema.roles.classes:
            full = Rescan(dataset, files) if dataset.table.rereadable else summary.replay
    sample = Sample.of(summary, dataset.options.memory)
    if summary.hashes.repeats:
        equals = sets_of(fingerprints(sample.rows.rows))[0]
        summary.hashes.copied = any(
            are_copies(equals, view.rows.rows, view.rows.y, view.rows.counts() / view.drawn.seen)
            for view in sample.views()
        )
    findings = [*check_options(dataset, summary.schema, "fit"), *sample.findings, *findings]
    held_out = _read_validation(validation, summary, files) if validation else None
    return replace(sample, findings=findings, validation=held_out), full


def first_pass(dataset: Dataset, config: FitConfig, files: ExitStack) -> TableSummary:
    """Read every row, and keep what the families need."""
    needs = config.families.needs()
    summary = TableSummary.start(dataset, needs)
    config.check_table(summary.encoding)  # A wrong name should not wait for the whole pass.
    if not (dataset.table.rereadable or summary.schema.roles.classes) and (
        needs.again or is_far(config.rule)
    ):
        summary.replay = PipeCopy(files)
    # A learner that runs during the pass has seen the rows of every window, and so cannot be backtested.
    summary.observers = {} if dataset.options.roles.time else config.families.observers(summary)
    scan(dataset, summary)
    for observer in summary.observers.values():
        observer.finish()
    return summary


def _catch_up(
    dataset: Dataset, config: FitConfig, state: Path, files: ExitStack
) -> tuple[TableSummary, FullData | None, list[Finding]]:
    """Read what a state folder has not counted yet."""
    from metricfit._fit.state import Ledger

    families = config.families
    # A later run may ask for more effort, and cannot go back to these rows.
    needs = replace(families, task=replace(families.task, effort=Effort.NORMAL)).needs()
    fixed = {"metric": config.measure.key, "model": families.model, "solver": families.task.solver}
    ledger = Ledger(state, dataset, needs, fixed, files)
    config.check_table(ledger.summary.encoding)
    findings = ledger.catch_up()  # It may start a new summary.
    full, lacking = ledger.every_row() if config.limit.allows_a_pass else (None, [])
    return ledger.summary, full, findings + lacking


def is_far(rule: Rule) -> bool:
    """Whether the rule names a rate so small that it is worth a pass over the data. A count of rows may."""
    return rule.kind in ("fpr", "top") and (isinstance(rule.value, int) or rule.value <= _FAR_RATE)


def short_of_disk(how_much: str) -> Finding:
    message = (
        f"Training had only the sample, since keeping every row in temporary files takes {how_much}. "
        "Make room for them, or set TMPDIR to another folder."
    )
    return Finding.warning("disk-space", message)


def _read_validation(dataset: Dataset, training: TableSummary, files: ExitStack) -> ValidationRows:
    """Sample the user's own held-out rows, in half as much memory as the training rows have."""
    drawn = TrimmedSample(
        training.sample.capacity // 2, training.sample.budget / 2, training.sample.usual_weight
    )
    full = Rescan(dataset, files, apart=True)
    tally = full.read(drawn, training.encoding, "Reading --validation", training.hashes.filter())
    drawn.trim()
    fewest = drawn.seen.sum() if training.schema.roles.classes else drawn.seen.min()
    if full.left_out.rows and fewest < _FEWEST_LEFT:
        raise InputError(
            f"{dataset.table.name}: the training data holds {full.left_out.rows:,} of the rows of "
            f"--validation too. That leaves {drawn.seen[1]:,} positive and {drawn.seen[0]:,} negative, "
            "which is too few. Keep the two apart."
        )
    if not fewest:
        raise InputError(
            f"{dataset.table.name}: --validation needs rows of both classes, and this has "
            f"{drawn.seen[1]:,} positive and {drawn.seen[0]:,} negative."
        )
    findings = dataset.table.findings() + tally.findings(training.schema) + full.left_out.findings()
    if not drawn.complete:
        message = f"{len(drawn):,} of the {drawn.seen.sum():,} rows were kept (see --memory)."
        findings.append(Finding.info("sampled", message))
    return ValidationRows(
        drawn.weighted_rows(),
        drawn,
        full if dataset.table.rereadable and not training.schema.roles.classes else None,
        findings,
    )
