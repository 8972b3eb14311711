"""The trained model, and its file."""

import logging
from copy import deepcopy
from typing import Any

import numpy as np

from metricfit._files import PathLike
from metricfit._model.archive import damaged, read_archive, write_archive
from metricfit._model.predictor import Predictor
from metricfit._model.saved_result import check_summary
from metricfit._types import Array
from metricfit._version import __version__
from metricfit._workflows.options import DataOptions
from metricfit._workflows.predict import scores_of

FORMAT_VERSION = 1
# The most that a model file may hold, unpacked.
SIZE_LIMIT = 2**30
KIND = "metricfit model file"

_log = logging.getLogger("metricfit")


class Model:
    """Columns, features, scorer, calibration and threshold in one object.

    Get one from `metricfit.fit` or `metricfit.load`. Each method takes `data` in any form that `fit`
    does, and the command line's options for reading it as keywords.
    """

    __module__ = "metricfit"

    def __init__(self, fitted: Predictor, summary: dict[str, Any], written_by: str = __version__) -> None:
        self._fitted, self._summary, self._written_by = fitted, summary, written_by

    @property
    def summary(self) -> dict[str, Any]:
        """What `fit --json` printed: the held-out figures, the candidates and the notes."""
        return deepcopy(self._summary)

    @property
    def threshold(self) -> float:
        """A row is predicted positive if its score is above this."""
        return self._fitted.threshold

    def decision_function(self, data: Any, **options: Any) -> Array:
        """Each row's score, shaped (rows,). Higher is more likely positive; a skipped bad row gets NaN."""
        scores, notes = scores_of(self._fitted, data, DataOptions.of(**options))
        for note in notes:
            _log.info(note)
        return scores

    def predict_proba(self, data: Any, **options: Any) -> Array:
        """Calibrated probabilities, shaped (rows, 2): of the negative label, then of the positive."""
        positive = self._fitted.calibration(self.decision_function(data, **options))
        return np.column_stack([1 - positive, positive])

    def predict(self, data: Any, **options: Any) -> Array:
        """Each row's predicted label, as the training data spelled it. A skipped bad row gets None."""
        scores, labels = self.decision_function(data, **options), self._fitted.labels
        unread = np.isnan(scores)
        if unread.any() or isinstance(labels[0], str) != isinstance(labels[1], str):
            return np.array([*labels, None], object)[np.where(unread, 2, scores > self.threshold)]
        return np.array(labels)[(scores > self.threshold).view(np.uint8)]

    def evaluate(
        self,
        data: Any,
        *,
        metric: Any = None,
        noise: Any = None,
        threshold: str | None = None,
        report: PathLike | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Measure the model on labelled rows, and return what `evaluate --json` prints."""
        from metricfit._workflows.evaluate import evaluate_model

        given = {"metric": metric, "noise": noise, "threshold": threshold, "report": report}
        return evaluate_model(self._fitted, self._summary, data, **given, **options)

    def info(self) -> dict[str, Any]:
        """What `info --json` prints: the columns, the parts, and whether any training rows are inside."""
        fitted = self._fitted
        schema = fitted.encoding.schema
        kinds = ("numbers", "dates", "categories", "texts")
        return {
            "format_version": FORMAT_VERSION,
            "written_by": f"metricfit {self._written_by}",
            "target": schema.roles.target,
            "positive_label": fitted.labels[1],
            "negative_label": fitted.labels[0],
            "threshold": fitted.threshold,
            "columns": {kind: list(names) for kind in kinds if (names := getattr(schema, kind))},
            "parts": [part.describe() for part in fitted.blend.parts],
            "holds_training_rows": any(part.rows_held for part in fitted.blend.parts),
            "summary": self.summary,
        }

    def save(self, path: PathLike) -> None:
        """Write the model file. An earlier file at `path` stays whole until the new one is."""
        state = {"model": self._fitted.to_state(), "summary": self._summary, "written_by": self._written_by}
        write_archive(path, KIND, FORMAT_VERSION, state, SIZE_LIMIT)

    def __repr__(self) -> str:
        summary = self._summary
        figure = summary["metrics"][summary["metric"]]["value"]
        return f"<metricfit.Model: {summary['chosen']}, held-out {summary['metric']} {figure:.4f}>"

    def _repr_html_(self) -> str:
        from metricfit._report.html import summary_html

        return summary_html(self._summary)


def load(path: PathLike) -> Model:
    """Open a model file. It holds only arrays and JSON, so loading never runs code."""
    _, state = read_archive(path, KIND, FORMAT_VERSION, SIZE_LIMIT)
    try:
        return Model(
            Predictor.from_state(state["model"]), check_summary(state["summary"]), str(state["written_by"])
        )
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise damaged(path, KIND, error) from None
