"""`export --check`: an exported file against its model, row by row."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from metricfit._errors import InputError
from metricfit._execution.opening import open_dataset
from metricfit._execution.options import DataOptions
from metricfit._execution.scan import scan_each
from metricfit._export import engines
from metricfit._export.limits import on_cells
from metricfit._files import PathLike, check_outputs
from metricfit._findings import Finding
from metricfit._io.batch import Batch
from metricfit._io.inference.prefix import no_rows
from metricfit._model.predictor import Predictor
from metricfit._report.spelling import counted
from metricfit._summaries.relay import Relay
from metricfit._workflows.options import on_options

_TOLERANCE = 1e-5  # Of a probability, and of the scores' standard deviation.
_MOST_SHOWN = 10


class _Unlabelled(Relay):
    labelled = False


@dataclass
class _Comparison:
    """Of the export with the model."""

    predictor: Predictor
    engine: engines.Engine
    read: int = 0
    rows: int = 0
    differing: int = 0
    largest: float = 0.0  # In standard deviations of the scores.
    shown: list[str] = field(default_factory=list)

    def update(self, batch: Batch) -> None:
        predictor, first, self.read = self.predictor, self.read + 1, self.read + batch.rows
        _, risk, ours = predictor.score(batch)
        if not (read := ~np.isnan(ours)).any():
            return
        theirs, probability, flagged = self.engine(engines.FedCells.of(predictor.encoding, batch))
        held_out = predictor.profile.scores if predictor.expected is None else np.empty(0)
        spread = max(ours[read].std(), held_out.std() if len(held_out) else 0) or max(
            np.abs(ours[read]).max(), 1
        )
        apart = np.abs(theirs - ours) / spread
        close = (apart <= _TOLERANCE) & (
            np.abs(probability - predictor.calibration(np.nan_to_num(risk))) <= _TOLERANCE
        )
        wrong = np.flatnonzero(read & ~(close & (flagged == (ours > predictor.threshold))))
        self.rows, self.differing = self.rows + int(read.sum()), self.differing + len(wrong)
        self.largest = max(self.largest, float(apart[read].max()))
        for at in wrong[: _MOST_SHOWN - len(self.shown)]:
            other = ", and another decision" * bool(flagged[at] != (ours[at] > predictor.threshold))
            self.shown.append(f"row {first + at:,}: {theirs[at]:.8g} for {ours[at]:.8g}{other}")

    def refuse_differences(self, source: str) -> None:
        if not self.differing:
            return
        hints = [own.message for own in on_cells(self.predictor)]
        hints = hints or [
            "Look in them for a spelling that the export does not read: the manual lists those."
        ]
        raise InputError(
            f"{source}: the export scores {self.differing:,} of the {counted(self.rows, 'row')} otherwise "
            f"than the model, so it was not written. {'; '.join(self.shown).capitalize()}. {' '.join(hints)}"
        )


def check_export(
    predictor: Predictor, engine: engines.Engine, data: Any, options: DataOptions, output: PathLike
) -> tuple[int, float, list[Finding]]:
    """The rows, the largest difference between their scores, and what was noticed in reading them."""
    schema = replace(predictor.schema_with(options.roles, ids=False), quoted=True)
    done, reading = _Comparison(predictor, engine), _Unlabelled(schema)
    with open_dataset(data, options) as dataset:
        check_outputs([output], dataset.table.files)
        for batch in scan_each(dataset, reading, stage="Checking"):
            done.update(batch)
        if not done.rows:
            raise no_rows(dataset.table.parts)
        done.refuse_differences(dataset.table.name)
        findings = on_options(dataset, schema, "export", predictor.encoding.schema)
    return done.rows, done.largest, findings + reading.tally.findings(schema)
