"""A list of predictions: one row of output for each row of input, in order, or the highest few."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import reduce
from typing import Any

import numpy as np

from metricfit._errors import InputError, quote
from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset
from metricfit._execution.spill import Spool
from metricfit._findings import reported
from metricfit._io import arrow
from metricfit._io.names import free_name
from metricfit._io.schema import column_names
from metricfit._model.file import ModelFile
from metricfit._results import PredictResult
from metricfit._workflows.scoring import Listing, Scored, Scoring
from metricfit.metrics._formulas import SLACK
from metricfit.metrics._spelling import check_top, parse_number


class Predictions:
    def __init__(
        self, model: ModelFile, options: DataOptions, *, top: Any, explain: int, adverse: bool, keep: Any
    ) -> None:
        if not isinstance(explain, int | np.integer) or explain < 0:
            raise InputError(
                f"The number of reasons must be a whole number of 0 or more, not {quote(explain)}."
            )
        if adverse and not explain:
            raise InputError("--adverse chooses among the reasons, so it needs --explain.")
        if top is not None:
            if (number := parse_number(str(top))) is None or (str(top).endswith("%") and number > 1):
                raise InputError(
                    f"--top must be a count such as 500, or a share such as 2%, not {quote(top)}."
                )
            top = check_top(number, "--top")
        self._listing = Listing(top, int(explain), adverse, tuple(dict.fromkeys(column_names(keep))))
        self._predictor, self._run, self._rows = model.predictor, Scoring.of(model, options, self._listing), 0

    def blocks(self, dataset: Dataset) -> Iterator[dict[str, Any]]:
        """The output columns, for a run of rows at a time."""
        runs, top = self._run.over(dataset), self._listing.top
        for scored in runs if top is None else self._highest(runs, top):
            yield self._columns(scored)
            self._rows += scored.read

    def result(self) -> PredictResult:
        return {"rows": self._rows, "flagged": self._run.flagged, **reported(self._run.findings())}

    def _highest(self, runs: Iterator[Scored], top: float) -> Iterator[Scored]:
        """A share is known only at the end, so until then the rows wait, on disk if need be."""
        with ExitStack() as files:
            count = top
            if not isinstance(count, int):
                waiting, rows = Spool[Scored](self._run.memory // 4, files), 0
                for run in runs:
                    waiting.append(run)
                    rows += int(np.count_nonzero(~np.isnan(run.scores)))
                runs, count = iter(waiting), math.ceil(top * rows * (1 - SLACK))
            best = reduce(lambda best, run: best.then(run).best(count), runs, next(runs).best(count))
        yield best.explained(self._predictor, self._listing)

    def _columns(self, scored: Scored) -> dict[str, Any]:
        predictor, unread, id_name = self._predictor, np.isnan(scored.scores), self._run.schema.roles.id
        flagged = np.where(unread, -1, scored.scores > predictor.threshold)
        results = {
            "score": arrow.from_numpy(scored.scores, unread),
            "probability": arrow.from_numpy(predictor.calibration(np.nan_to_num(scored.risk)), unread),
            "prediction": arrow.take(arrow.from_objects(predictor.labels), flagged),
            **scored.reasons,
        }
        columns: dict[str, Any] = {"row": arrow.from_numpy(self._rows + 1 + scored.row)}
        if scored.ids is not None:
            columns[free_name(str(id_name), {*columns, *results}, "_id")] = scored.ids
        for name in self._listing.keep:
            if name != id_name:
                columns[free_name(name, {*columns, *results}, "_kept")] = scored.cells[name]
        return columns | results
