"""`predict`: one row of output for each row of input, in order, or the highest few."""

from typing import TYPE_CHECKING, Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.opening import open_dataset
from metricfit._execution.options import DataOptions
from metricfit._files import PathLike, check_outputs, check_standard_output
from metricfit._findings import reported
from metricfit._io import arrow
from metricfit._io.formats.writer import open_writer
from metricfit._model.predictor import Predictor
from metricfit._results import PredictResult
from metricfit._workflows.keywords import ScoringKeywords
from metricfit._workflows.model import Model
from metricfit._workflows.scoring import Scored, Scoring

if TYPE_CHECKING:
    from typing_extensions import Unpack


def write_predictions(
    model: Model,
    data: Any,
    output: PathLike | None,
    *,
    top: int | None = None,
    explain: int = 0,
    raw: bool = False,
    **options: "Unpack[ScoringKeywords]",
) -> PredictResult:
    """Write to a file, or without one to standard output."""
    for flag, count, least in (("--top", top, 1), ("--explain", explain, 0)):
        if count is not None and count < least:
            raise InputError(f"{flag} must be a whole number of {least} or more, not {quote(count)}.")
    predictor, settings = model._file.predictor, DataOptions.of(**options)
    run = Scoring.of(model._file, settings, ids=True, explain=explain, top=top)
    rows, best, id_name = 0, None, str(run.schema.roles.id)
    with open_dataset(data, settings) as dataset:
        check_outputs([output], dataset.table.files)
        if output is None:
            check_standard_output(dataset.table.files)
        with open_writer(output, raw=raw) as writer:
            for scored in run.over(dataset):
                if top is None:
                    writer.write(_columns(predictor, id_name, scored, rows))
                else:
                    best = best.then(scored).best(top) if best else scored
                rows += scored.read
            if best:
                writer.write(_columns(predictor, id_name, best, 0))
    return {"rows": rows, "flagged": run.flagged, **reported(run.findings() + writer.findings)}


def _columns(predictor: Predictor, id_name: str, scored: Scored, before: int) -> dict[str, Any]:
    unread = np.isnan(scored.scores)
    flagged = np.where(unread, -1, scored.scores > predictor.threshold)
    results = {
        "score": arrow.from_numpy(scored.scores, unread),
        "probability": arrow.from_numpy(predictor.calibration(np.nan_to_num(scored.risk)), unread),
        "prediction": arrow.take(arrow.from_objects(predictor.labels), flagged),
        **scored.reasons,
    }
    columns: dict[str, Any] = {"row": before + 1 + scored.row}
    if scored.ids is not None:
        columns[f"{id_name}_id" if id_name in (*columns, *results) else id_name] = scored.ids
    return columns | results
