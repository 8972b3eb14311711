"""The trained model as Python users hold it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from typing_extensions import Unpack

from metricfit import _results
from metricfit._errors import InputError
from metricfit._execution.dataset import DataOptions, Dataset, open_dataset
from metricfit._features.one_row import NeedsBatchPath
from metricfit._files import PathLike, check_outputs, check_standard_output
from metricfit._findings import raise_warnings
from metricfit._history.attach import open_with_history
from metricfit._io import arrow
from metricfit._io.into import into_address, open_table_writer
from metricfit._io.writer import PREDICTIONS, open_writer
from metricfit._model.classes import ClassPredictor
from metricfit._model.file import ModelFile, model_info
from metricfit._model.predictor import importance_from_profile, is_flagged
from metricfit._options import Column, DataKeywords, Noise, ScoringKeywords, with_keywords
from metricfit._report.content import call
from metricfit._scoring.class_health import refuse_for_classes
from metricfit._scoring.few_rows import FewRows, as_table, class_prediction
from metricfit._scoring.predict import Listing, Prediction, Predictions
from metricfit._types import Array

if TYPE_CHECKING:
    from metricfit._scoring.live import Live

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
    def summary(self) -> _results.FitResult:
        """What `fit --json` printed: the held-out figures, the candidates and the findings."""
        return deepcopy(self._file.result)

    @property
    def threshold(self) -> float:
        """A row is predicted positive if its score is above this. Many classes or labels have none."""
        if self._many:
            raise AttributeError("A model of many classes or labels has no threshold.")
        return self._file.predictor.threshold

    @property
    def classes(self) -> list[_results.Label]:
        """What the columns of `predict_proba` stand for: the classes, or the columns of many labels."""
        return list(self._file.predictor.labels)

    @property
    def _many(self) -> ClassPredictor | None:
        return predictor if isinstance(predictor := self._file.predictor, ClassPredictor) else None

    @property
    def importance(self) -> dict[str, float]:
        """Each input column's share of how far the scores move when a column is shuffled. Largest first."""
        return dict(self._file.result["importance"]) or importance_from_profile(self._file.predictor)

    @property
    def items(self) -> pa.Table:
        """A scorecard or a list of rules, as an Arrow table: `condition` in words, `columns` and `points`.

        Rules come in their order, with their `rows`, and their `precision` from `precision_low` to
        `precision_high`. Any other model has no items, and raises AttributeError.
        """
        from metricfit._report.cards import item_columns

        if (card := self._file.result.get("card")) is None:
            raise AttributeError('Only a model from model="scorecard" or model="rules" has items.')
        types = {"condition": pa.string(), "columns": pa.list_(pa.string())}
        types |= dict.fromkeys(("points", "rows"), pa.int64())
        columns = item_columns(card).items()
        return pa.table({name: pa.array(cells, types.get(name, pa.float64())) for name, cells in columns})

    @with_keywords(ScoringKeywords)
    def decision_function(self, data: Any, **options: Unpack[ScoringKeywords]) -> Array:
        """Each row's score, shaped (rows,). Higher is more likely positive; a skipped bad row gets NaN.

        Many classes have a column each, and the highest is predicted. So have many labels, and those above 0
        are predicted.
        """
        if self._many:
            return self._many.decision.margins(self.predict_proba(data, **options))
        return self._scored(data, options)[1]

    def _scored(self, data: Any, options: ScoringKeywords) -> tuple[Array, Array]:
        """The scores that the calibration takes, and those that rank."""
        if not self._file.recipe and all(
            name == "threads" and given in (None, 1) for name, given in options.items()
        ):
            with suppress(NeedsBatchPath):
                return self._few.frame(data)
        with open_with_history(self._file.recipe, data, DataOptions.of(**options)) as dataset:
            return self._scores_of(dataset)

    def _scores_of(self, dataset: Dataset) -> tuple[Array, Array]:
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
        with open_dataset(as_table(blank, sparse=schema.sparse), DataOptions.of()) as dataset:
            Predictions(self._file, dataset).scores()
        predictor.blend.score(predictor.profile.draw(predictor.encoding, 1).copy())
        return self._few

    def score_one(self, row: Mapping[Any, Any]) -> Prediction:
        """The `score`, `probability` and `prediction` of one `row`: a mapping of raw values, as in JSON.

        Its errors and warnings are those of a batch. Many threads may call it at once. The first call warms
        the model, and later ones take microseconds.
        """
        if self._file.recipe:
            raise InputError(
                "This model scores a row with its history. Use live, or decision_function with past=."
            )
        return self._score_whole_row(row)

    def _score_whole_row(self, row: Mapping[Any, Any]) -> Prediction:
        """Score a row that has any history columns already."""
        try:
            return self._warm.one(row)
        except NeedsBatchPath:
            if not isinstance(row, Mapping):
                raise InputError(
                    f"score_one takes a mapping from columns to values, not a {type(row).__name__}."
                ) from None
        predictor = self._file.predictor
        with open_dataset(
            as_table(row, sparse=predictor.encoding.schema.sparse), DataOptions.of()
        ) as dataset:
            risk, scores = self._scores_of(dataset)
        if self._many:
            return class_prediction(self._many, predictor.calibration(risk)[0])
        label = predictor.labels[is_flagged(scores.item(), predictor.threshold)]
        return Prediction(scores.item(), predictor.calibration(risk).item(), label)

    @with_keywords(DataKeywords)
    def live(
        self, past: Any = None, *, state: PathLike | None = None, **options: Unpack[DataKeywords]
    ) -> "Live":
        """The model with the recent events, to score new ones as they come. It needs a fit with `entity`.

        `past` has the events before them, with their labels. `state` names a file that keeps the events
        through a restart or a kill. Once that holds them, `past` may be left out.
        """
        from metricfit._scoring.live import Live

        live = Live(self._file.recipe, self._score_whole_row, past, state, DataOptions.of(**options))
        self._warm  # noqa: B018
        return live

    @with_keywords(ScoringKeywords)
    def predict_proba(self, data: Any, **options: Unpack[ScoringKeywords]) -> Array:
        """Calibrated probabilities, with a column for each of `classes`. Of two, the second is positive."""
        positive = self._file.predictor.calibration(self._scored(data, options)[0])
        return positive if self._many else np.column_stack([1 - positive, positive])

    @with_keywords(ScoringKeywords)
    def predict(self, data: Any, **options: Unpack[ScoringKeywords]) -> Array:
        """Each row's predicted label, as the training data spelled it. A skipped bad row gets None.

        A model of many labels gives 0 or 1 for each of its `classes`, shaped (rows, labels).
        """
        scores, labels = self.decision_function(data, **options), self._file.predictor.labels
        unread, places = np.isnan(scores), is_flagged(scores, 0 if self._many else self.threshold).astype(int)
        if self._many and self._many.decision.exclusive:
            unread, places = unread[:, 0], scores.argmax(axis=1)
        elif self._many:
            labels = 0, 1
        if unread.any() or isinstance(labels[0], str) != isinstance(labels[1], str):
            return np.array([*labels, None], object)[np.where(unread, -1, places)]
        return np.array(labels)[places]

    @with_keywords(ScoringKeywords)
    def explain(
        self,
        data: Any,
        top: int = 3,
        *,
        adverse: bool = False,
        keep: Column | Sequence[Column] | None = None,
        wording: PathLike | Mapping[Any, str | Mapping[Any, str]] | None = None,
        into: str | None = None,
        **options: Unpack[ScoringKeywords],
    ) -> pa.Table:
        """An Arrow table with the columns of `predict --explain`: each row's score, and its `top` reasons.

        `data` may also be one row, as `score_one` takes it. With `adverse`, the reasons are only those that
        raised the score. `keep` names columns to copy. `wording` has your own sentences: a file as for
        `--wording`, or a mapping such as `{"age": "Your age", "debt": {"high": "You owe {value}"}}`.
        `into` names a database's table to write them to as well.
        """
        if isinstance(data, Mapping) and all(isinstance(c, str) or not np.iterable(c) for c in data.values()):
            data = as_table(data, sparse=self._file.predictor.encoding.schema.sparse)
        return self._listed(
            data, into, options, top=None, explain=top, adverse=adverse, keep=keep, wording=wording
        )

    @with_keywords(ScoringKeywords)
    def queue(
        self,
        data: Any,
        top: str | float | None = None,
        *,
        explain: int = 0,
        keep: Column | Sequence[Column] | None = None,
        into: str | None = None,
        **options: Unpack[ScoringKeywords],
    ) -> pa.Table:
        """An Arrow table of the `top` rows, as `predict --top` writes them. By default the measure sets it.

        With `per` and `unit`, the model's own or given here, it has each period's highest units, once each.
        `explain` adds so many reasons. `keep` and `into` are as in `explain`.
        """
        top = Listing.size_of_queue(self._file) if top is None else top
        return self._listed(
            data, into, options, top=top, explain=explain, adverse=False, keep=keep, wording=None
        )

    def _listed(self, data: Any, into: str | None, options: ScoringKeywords, **asked: Any) -> pa.Table:
        blocks: list[dict[str, Any]] = []
        _tell(write_predictions(self, data, None, blocks.append, into=into, **asked, **options))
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
        **options: Unpack[ScoringKeywords],
    ) -> _results.EvaluateResult:
        """Measure the model on labelled rows, and return what `evaluate --json` prints.

        The arguments are those of `metricfit.evaluate`.
        """
        from metricfit._scoring.evaluate import Request, evaluate_model

        asked = {"metric": metric, "noise": noise, "threshold": threshold, "against": against, "by": by}
        command = call("model.evaluate", **asked, amount=amount, **options)
        if self._many:
            from metricfit._scoring.class_evaluate import evaluate_classes

            refuse_for_classes(noise=noise, threshold=threshold, against=against, by=by, amount=amount)
            return evaluate_classes(self._file, data, metric, DataOptions.of(**options), report, command)
        request = Request.of(DataOptions.of(**options), amount, report, command, **asked)
        return evaluate_model(self._file, data, request)

    @with_keywords(ScoringKeywords)
    def monitor(
        self, data: Any, *, report: PathLike | None = None, **options: Unpack[ScoringKeywords]
    ) -> _results.MonitorResult:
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
        metric: str | None = None,
        costs: Any = None,
        recalibrate: bool = False,
        output: PathLike | None = None,
        **options: Unpack[ScoringKeywords],
    ) -> "Model":
        """A new model with another threshold, whose `summary` has its figures. This one stays as it is.

        Parameters
        ----------
        data
            Without it, the held-out scores that `fit` saved set the threshold. Rows without labels can set
            "top=". Labelled rows that the model has not learned from can set any rule.
        threshold
            A rule as in `fit`, or a score. By default it is the model's own rule.
        metric, costs
            A model of many classes or labels has no threshold. Labelled rows tune its decision anew: for
            these, as in `fit`, or by default for its own measure.
        recalibrate
            Fit the probabilities anew, to labelled rows.
        output
            Where to write the new model file.
        **options
            The data options of the command line.
        """
        from metricfit._scoring.adjust import adjust_model

        settings = DataOptions.of(**options)
        if self._many:
            from metricfit._scoring.class_evaluate import adjust_classes

            refuse_for_classes(threshold=threshold)
            return Model(adjust_classes(self._file, data, metric, costs, recalibrate, output, settings))
        if metric is not None or costs is not None:
            raise InputError(
                "--metric and --costs are for many classes or labels. Give this model a --threshold."
            )
        return Model(adjust_model(self._file, data, threshold, recalibrate, output, settings))

    @with_keywords(ScoringKeywords)
    def export(  # type: ignore[misc]
        self,
        path: PathLike,
        *,
        dialect: str | None = None,
        table: str | None = None,
        check: Any = None,
        **options: Unpack[ScoringKeywords],
    ) -> _results.ExportResult:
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

        if self._file.recipe:
            raise InputError(
                "No export carries the history columns of --entity. Serve the model with live; or make the "
                "columns with history --sql, and fit on its output."
            )
        return export_model(self._file.predictor, path, dialect, table, check, DataOptions.of(**options))

    def info(self) -> _results.InfoResult:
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


def load(path: PathLike) -> Model:
    """Open the model file at `path`. It holds only arrays and JSON, so loading never runs code."""
    return Model(ModelFile.read(path))


def write_predictions(
    model: Model,
    data: Any,
    output: PathLike | None,
    take: Callable[[dict[str, Any]], object] | None = None,
    *,
    into: str | None = None,
    top: str | float | None = None,
    explain: int = 0,
    adverse: bool = False,
    keep: Sequence[str] = (),
    wording: PathLike | None = None,
    raw: bool = False,
    **options: Unpack[ScoringKeywords],
) -> _results.PredictResult:
    """Write the predictions to a file or to a database's table, or hand them to `take`; or print them."""
    settings, file = DataOptions.of(**options), model._file
    listing = Listing.of(
        file, settings.roles, top=top, explain=explain, adverse=adverse, keep=keep, wording=wording
    )
    with open_with_history(file.recipe, data, settings) as dataset, ExitStack() as files:
        check_outputs({PREDICTIONS: output}, dataset.table.files)
        predictions, writers = Predictions(file, dataset, listing), list[Any]()
        if output is not None or (into is None and take is None):
            if output is None:
                check_standard_output(dataset.table.files)
            writers.append(files.enter_context(open_writer(output, PREDICTIONS, raw=raw)))
        if into is not None:
            writers.append(files.enter_context(open_table_writer(into_address(into, dataset.table.address))))
        for columns in predictions.columns():
            for write in filter(None, [take, *(writer.write for writer in writers)]):
                write(columns)
        return predictions.result(finding for writer in writers for finding in writer.findings)


def _tell(noticed: _results.Findings) -> None:
    """Log every finding, and issue the warnings."""
    for note in noticed["notes"]:
        _log.info(note)
    raise_warnings(noticed)
