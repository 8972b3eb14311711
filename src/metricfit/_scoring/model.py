"""The trained model, as Python users hold it."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from metricfit._errors import InputError
from metricfit._execution.dataset import DataOptions, open_dataset
from metricfit._features.one_row import NeedsBatchPath
from metricfit._files import PathLike
from metricfit._findings import raise_warnings
from metricfit._io import arrow
from metricfit._model.file import ModelFile
from metricfit._model.info import model_info
from metricfit._model.predictor import importance_from_profile
from metricfit._options import Column, Noise, ScoringKeywords, with_keywords
from metricfit._report.content import call
from metricfit._results import EvaluateResult, ExportResult, Findings, FitResult, InfoResult, MonitorResult
from metricfit._scoring.few_rows import FewRows, Prediction
from metricfit._scoring.predict import Listing, Predictions
from metricfit._types import Array

if TYPE_CHECKING:
    from typing_extensions import Unpack


_log = logging.getLogger("metricfit")


class Model:
    """Columns, features, scorer, calibration and threshold in one object.

    Get one from `metricfit.fit` or `metricfit.load`. Each method takes `data` in any form that `fit`
    does, and the command line's options for reading it as keywords. A model is pickled as the bytes of
    its file, so its pickle opens in later releases too.
    """

    __module__ = "metricfit"

    def __init__(self, file: ModelFile) -> None:
        self._file = file

    def __getstate__(self) -> bytes:
        return self._file.to_bytes()

    def __setstate__(self, saved: bytes) -> None:
        self._file = ModelFile.from_bytes(saved)

    @property
    def summary(self) -> FitResult:
        """What `fit --json` printed: the held-out figures, the candidates and the findings."""
        return deepcopy(self._file.result)

    @property
    def threshold(self) -> float:
        """A row is predicted positive if its score is above this."""
        return self._file.predictor.threshold

    @property
    def importance(self) -> dict[str, float]:
        """Each input column's share of how far the scores move when a column is shuffled. Largest first."""
        return dict(self._file.result["importance"]) or importance_from_profile(self._file.predictor)

    @with_keywords(ScoringKeywords)
    def decision_function(self, data: Any, **options: "Unpack[ScoringKeywords]") -> Array:
        """Each row's score, shaped (rows,). Higher is more likely positive; a skipped bad row gets NaN."""
        return self._scored(data, options)[1]

    def _scored(self, data: Any, options: ScoringKeywords) -> tuple[Array, Array]:
        """The scores that the calibration takes, and those that rank."""
        if all(name == "threads" and given in (None, 1) for name, given in options.items()):
            with suppress(NeedsBatchPath):
                return self._few.frame(data)
        with open_dataset(data, DataOptions.of(**options)) as dataset:
            predictions = Predictions(self._file, dataset)
            scores = predictions.scores()
            _tell(predictions.result())
        return scores

    @cached_property
    def _few(self) -> FewRows:
        return FewRows(self._file.predictor)

    @cached_property
    def _warm(self) -> FewRows:
        """The path for few rows, after compiling or loading every kernel that a row can need."""
        predictor, schema = self._file.predictor, self._file.predictor.encoding.schema
        blank = dict.fromkeys(schema.features) | dict.fromkeys(schema.numbers, 1.0)
        with open_dataset(_as_table(blank, sparse=schema.sparse), DataOptions.of()) as dataset:
            Predictions(self._file, dataset).scores()
        predictor.blend.score(predictor.profile.draw(predictor.encoding, 1).copy())
        return self._few

    def score_one(self, row: Mapping[Any, Any]) -> Prediction:
        """The `score`, `probability` and `prediction` of one `row`: a mapping of raw values, as in JSON.

        Its errors and warnings are those of a batch. Many threads may call it at once. The first call warms
        the model, and later ones take microseconds.
        """
        try:
            return self._warm.one(row)
        except NeedsBatchPath:
            if not isinstance(row, Mapping):
                raise InputError(
                    f"score_one takes a mapping from columns to values, not a {type(row).__name__}."
                ) from None
        predictor = self._file.predictor
        risk, scores = self._scored(_as_table(row, sparse=predictor.encoding.schema.sparse), {})
        score = scores.item()
        return Prediction(
            score, predictor.calibration(risk).item(), predictor.labels[score > predictor.threshold]
        )

    @with_keywords(ScoringKeywords)
    def predict_proba(self, data: Any, **options: "Unpack[ScoringKeywords]") -> Array:
        """Calibrated probabilities, shaped (rows, 2): of the negative label, then of the positive."""
        positive = self._file.predictor.calibration(self._scored(data, options)[0])
        return np.column_stack([1 - positive, positive])

    @with_keywords(ScoringKeywords)
    def predict(self, data: Any, **options: "Unpack[ScoringKeywords]") -> Array:
        """Each row's predicted label, as the training data spelled it. A skipped bad row gets None."""
        scores, labels = self.decision_function(data, **options), self._file.predictor.labels
        unread, flagged = np.isnan(scores), scores > self.threshold
        if unread.any() or isinstance(labels[0], str) != isinstance(labels[1], str):
            return np.array([*labels, None], object)[np.where(unread, 2, flagged)]
        return np.array(labels)[flagged.view(np.uint8)]

    @with_keywords(ScoringKeywords)
    def explain(
        self,
        data: Any,
        top: int = 3,
        *,
        adverse: bool = False,
        keep: Column | Sequence[Column] | None = None,
        **options: "Unpack[ScoringKeywords]",
    ) -> pa.Table:
        """An Arrow table with the columns of `predict --explain`: each row's score, and its `top` reasons.

        With `adverse`, the reasons are only those that raised the score. `keep` names columns to copy.
        """
        settings = DataOptions.of(**options)
        listing = Listing.of(top=None, explain=top, adverse=adverse, keep=keep)
        with open_dataset(data, settings) as dataset:
            predictions = Predictions(self._file, dataset, listing)
            blocks = list(predictions.columns())
            _tell(predictions.result())
        columns = [arrow.verbatim(arrow.concat([block[name] for block in blocks])) for name in blocks[0]]
        return pa.Table.from_arrays(columns, list(blocks[0]))

    @with_keywords(ScoringKeywords)
    def evaluate(
        self,
        data: Any,
        *,
        metric: str | Sequence[str] | None = None,
        noise: Noise | None = None,
        threshold: str | float | None = None,
        against: "Model | PathLike | Column | None" = None,
        by: Column | Sequence[Column] | None = None,
        amount: Column | None = None,
        report: PathLike | None = None,
        **options: "Unpack[ScoringKeywords]",
    ) -> EvaluateResult:
        """Measure the model on labelled rows, and return what `evaluate --json` prints.

        The arguments are those of `metricfit.evaluate`.
        """
        from metricfit._scoring.evaluate import Request, evaluate_model

        asked = {"metric": metric, "noise": noise, "threshold": threshold, "against": against, "by": by}
        command = call("model.evaluate", **asked, amount=amount, **options)
        request = Request.of(DataOptions.of(**options), amount, report, command, **asked)
        return evaluate_model(self._file, data, request)

    @with_keywords(ScoringKeywords)
    def monitor(
        self, data: Any, *, report: PathLike | None = None, **options: "Unpack[ScoringKeywords]"
    ) -> MonitorResult:
        """Compare rows that need no label with training, and return what `monitor --json` prints.

        With `time`, or several files or frames, it judges each period too. `report` names an HTML file.
        """
        from metricfit._scoring.monitor import monitor_model

        command = call("model.monitor", **options)
        return monitor_model(self._file, data, DataOptions.of(**options), report, command)

    @with_keywords(ScoringKeywords)
    def adjust(
        self,
        data: Any = None,
        *,
        threshold: str | float | None = None,
        recalibrate: bool = False,
        output: PathLike | None = None,
        **options: "Unpack[ScoringKeywords]",
    ) -> "Model":
        """A new model with another threshold, whose `summary` has its figures. This one stays as it is.

        Parameters
        ----------
        data
            Without it, the held-out scores that `fit` saved set the threshold. Rows without labels can set
            "top=". Labelled rows that the model has not learned from can set any rule.
        threshold
            A rule as in `fit`, or a score. By default it is the model's own rule.
        recalibrate
            Fit the probabilities anew, to labelled rows.
        output
            Where to write the new model file.
        **options
            The data options of the command line.
        """
        from metricfit._scoring.adjust import adjust_model

        settings = DataOptions.of(**options)
        return Model(adjust_model(self._file, data, threshold, recalibrate, output, settings))

    @with_keywords(ScoringKeywords)
    def export(
        self,
        path: PathLike,
        *,
        dialect: str | None = None,
        table: str | None = None,
        check: Any = None,
        **options: "Unpack[ScoringKeywords]",
    ) -> ExportResult:
        """Write the whole path from raw columns to the decision, and return what `export --json` prints.

        Parameters
        ----------
        path
            A name that ends in ".onnx" or ".sql".
        dialect
            For SQL: "duckdb", which is the default, "postgres" or "sqlite". SQLGlot's others were never run.
        table
            The table that the query reads, such as "crm.customers". By default it is "data".
        check
            Rows to run the export on first. If it scores any of them otherwise, nothing is written.
        **options
            The data options of the command line, for `check`.
        """
        from metricfit._export.run import export_model

        return export_model(self._file.predictor, path, dialect, table, check, DataOptions.of(**options))

    def info(self) -> InfoResult:
        """What `info --json` prints: how each column is read, the parts, and what of the rows is inside."""
        return model_info(self._file)

    def save(self, path: PathLike) -> None:
        """Write the model file. An earlier file at `path` stays whole until the new one is."""
        self._file.write(path)

    def __repr__(self) -> str:
        result = self._file.result
        figure = result["metrics"][result["metric"]]["value"]
        return f"<metricfit.Model: {result['chosen']}, held-out {result['metric']} {figure:.4f}>"

    def _repr_html_(self) -> str:
        from metricfit._report.html import summary_html

        return summary_html(self._file.result)


def _as_table(row: Mapping[Any, Any], *, sparse: bool) -> Any:
    """A table of one row. A model of LIBSVM rows takes their indices for names."""
    if not sparse:
        return {name: [cell] for name, cell in row.items()}
    import scipy.sparse as sp

    try:
        indices, cells = np.array(list(row), np.int32), np.array(list(row.values()), float)
        return sp.csr_matrix((cells, (0 * indices, indices)), (1, indices.max(initial=0) + 1))
    except (TypeError, ValueError, OverflowError):
        raise InputError("This model takes sparse rows: a mapping from indices to numbers.") from None


def _tell(noticed: Findings) -> None:
    """Log every finding, and issue the warnings."""
    for note in noticed["notes"]:
        _log.info(note)
    raise_warnings(noticed)


def load(path: PathLike) -> Model:
    """Open the model file at `path`. It holds only arrays and JSON, so loading never runs code."""
    return Model(ModelFile.read(path))
