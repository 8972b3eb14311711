"""`metricfit.fit` as a scikit-learn estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data

from metricfit._errors import InputError, listed
from metricfit._estimators.base import (
    BinaryClassifier,
    as_input_error,
    checked_labels,
    distinct_labels,
    seed_of,
)
from metricfit._execution.dataset import DataOptions, open_dataset
from metricfit._findings import raise_warnings
from metricfit._fit.config import FitConfig
from metricfit._fit.pipeline import train
from metricfit._io.labels import key
from metricfit._model.file import ModelFile
from metricfit._scoring.model import Model
from metricfit._types import Array
from metricfit.metrics._classes import CLASS_MEASURES
from metricfit.metrics._curve import checked_weight
from metricfit.metrics._multilabel import label_matrix


@dataclass(eq=False, repr=False)
class MetricClassifier(BinaryClassifier):
    """Compare linear, additive, kernel and tree models by a measure, and keep the best blend.

    `X` may be a matrix, dense or sparse, or a frame with categories, dates, text and missing cells.
    The parameters are those of `metricfit.fit`. The columns of a matrix are named "x0", "x1" and so on.
    `y` may have two classes or many, or be a table of 0 and 1 with a column for each of many labels.

    Attributes
    ----------
    model_ : Model
        The trained model. Its `summary` holds the held-out figures, and it can be saved.
    feature_importances_ : ndarray
        Each column's share in `model_.importance`, in the order of `X`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(400, 2))
    >>> ring = np.hypot(*X.T) + rng.normal(0, 0.3, 400) > 1.5
    >>> MetricClassifier(metric="f1").fit(X, ring).predict([[0, 0], [2, 2]]).tolist()
    [False, True]
    """

    metric: str | None = None
    model: str = "auto"
    _: KW_ONLY
    costs: Any = None
    max_items: int | None = None
    solver: str = "auto"
    effort: str = "normal"
    time_limit: str | float | None = None
    threshold: str | None = None
    noise: Any = None
    monotone: Any = None
    portable: bool = False
    time: Any = None
    label_delay: Any = None
    shuffled: bool = False
    types: Any = None
    ignore: Any = None
    remember: Any = None
    memory: int | str = "1GB"
    threads: int | None = None
    pos_label: Any = None
    random_state: Any = 0

    _many = False  # Whether it has learned many classes or labels.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = True
        return tags

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> "MetricClassifier":
        """Train. Rows with the same entry in `groups` are never split between training and testing."""
        with self._all_or_nothing():
            X = self._table(X, reset=True)
            beside = self._targets(y, rows := X.shape[0])
            if groups is not None and np.shape(groups) != (rows,):
                raise InputError(f"groups has shape {np.shape(groups)}, but X has {rows} rows.")
            settings = self._settings(list(beside))
            for role, column in (("weight", checked_weight(sample_weight, rows)), ("group", groups)):
                if column is not None:
                    beside[f"({role})"], settings = (
                        np.asarray(column),
                        settings.with_roles(**{role: f"({role})"}),
                    )
            metric = self.metric or ("macro-f1" if self._many and self.costs is None else None)
            config = FitConfig.of(settings, vars(self) | {"metric": metric})
            with open_dataset(X, config.options, beside) as dataset:
                trained = train(dataset, config).model
            raise_warnings(trained.result)
            self.model_ = Model(trained if self._many else self._with_labels(trained))
            self._columns = self._columns_of_classes()
        return self

    def _targets(self, y: Any, rows: int) -> dict[str, Array]:
        """Set `classes_`, and give the columns of labels to put beside `X`."""
        if y is not None and len(shape := np.asarray(y).shape) == 2 and shape[1] > 1:
            self.classes_, self._many = np.arange(shape[1]), True
            return {
                f"(label {at})": column
                for at, column in enumerate(1 * label_matrix(y, "y", (rows, shape[1])).T)
            }
        labels = checked_labels(y, rows)
        self.classes_ = distinct_labels(labels)
        named = str(self.metric).strip().lower() in {*CLASS_MEASURES} - {"accuracy"}
        self._many = len(self.classes_) > 2 or named or self.costs is not None
        if self._many:
            return {"(target)": labels}
        self._set_classes(labels)
        return {"(target)": self._known_labels(labels)}

    def _settings(self, targets: list[str]) -> DataOptions:
        if self._many and self.pos_label is not None:
            raise InputError(
                "pos_label is for two classes. To learn one class against the rest, pass `y == pos_label`."
            )
        options = {name: getattr(self, name) for name in ("memory", "threads", "time", "types", "ignore")}
        settings = DataOptions.of(seed=seed_of(self.random_state), **options).with_roles(
            remember=self.remember
        )
        if len(targets) > 1:
            return settings.with_roles(targets=targets)
        read = replace(settings.read, types={**settings.read.types, targets[0]: "category"})
        return replace(settings, read=read if self._many else settings.read).with_roles(
            target=targets[0], classes="many" if self._many else None
        )

    def _columns_of_classes(self) -> list[int]:
        """Where each of many `classes_` stands among the model's."""
        roles = self.model_._file.predictor.encoding.schema.roles
        ours = list(map(key, self.classes_.tolist()))
        if roles.targets or not self._many:
            return list(range(len(ours)))
        if sorted(ours) != sorted(theirs := list(map(key, self.model_.classes))):
            raise InputError(
                f"y has the classes {listed(self.classes_, 20)}, and only {listed(self.model_.classes, 20)} "
                "were learned. Each needs some weight, and a name that is no word for missing, nor another's "
                "in a different spelling."
            )
        return list(map(theirs.index, ours))

    def _with_labels(self, model: ModelFile) -> ModelFile:
        """The model, which trained on "is positive", with the labels of `y`."""
        names = [
            name if isinstance(name, str | int | float) else str(name) for name in self.classes_.tolist()
        ]
        negative, positive = names if self._positive_index else names[::-1]
        encoding = model.predictor.encoding
        roles = replace(encoding.schema.roles, positive=positive)
        schema = replace(encoding.schema, roles=roles, negative=negative, closed=False)
        predictor = replace(
            model.predictor, encoding=replace(encoding, schema=schema), labels=(negative, positive)
        )
        return replace(model, predictor=predictor, result={**model.result, "positive_label": positive})

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self)
        schema, shares = self.model_._file.predictor.encoding.schema, self.model_.importance
        names = map(str, range(self.n_features_in_)) if schema.sparse else schema.plan.order
        return np.array([shares.get(name, 0.0) for name in names])

    def predict(self, X: Any) -> Array:
        """One of `classes_` for each row; or for many labels, a table of 0 and 1."""
        scores = self.decision_function(X)
        if self.model_._file.predictor.encoding.schema.roles.targets:
            return 1 * (scores > 0)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0)]

    def decision_function(self, X: Any) -> Array:
        """Scores less the threshold, rising towards `classes_[1]`. Many classes have a column each."""
        X = self._table(X, reset=False)
        if self._many:
            margins = self.model_.decision_function(X, threads=self.threads)[:, self._columns]
            is_pair = (
                len(self.classes_) == 2 and not self.model_._file.predictor.encoding.schema.roles.targets
            )
            return margins[:, 1] - margins[:, 0] if is_pair else margins
        margin = self.model_.decision_function(X, threads=self.threads) - self.model_.threshold
        # A row exactly at the threshold is not flagged, whichever class is the positive one.
        return margin if self._positive_index else np.where(margin == 0, np.finfo(float).tiny, -margin)

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities, in the order of `classes_`."""
        X = self._table(X, reset=False)
        chances = self.model_.predict_proba(X, threads=self.threads)
        return chances[:, self._columns] if self._many else self._two_columns(chances[:, 1])

    def _table(self, X: Any, *, reset: bool) -> Any:
        """A frame goes to the readers as it is; anything else must be a matrix of numbers."""
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            return self._rows(X, reset=reset, finite=False)
        with as_input_error():
            return validate_data(self, X, reset=reset, skip_check_array=True)
