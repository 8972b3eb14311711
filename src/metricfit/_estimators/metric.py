"""`metricfit.fit` as a scikit-learn estimator."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data

from metricfit._errors import InputError
from metricfit._estimators.base import BinaryClassifier, as_input_error, checked_labels, seed_of
from metricfit._execution.dataset import DataOptions, open_dataset
from metricfit._findings import raise_warnings
from metricfit._fit.config import FitConfig
from metricfit._fit.pipeline import train
from metricfit._model.file import ModelFile
from metricfit._scoring.model import Model
from metricfit._types import Array
from metricfit.metrics._curve import checked_weight


@dataclass(eq=False, repr=False)
class MetricClassifier(BinaryClassifier):
    """Compare linear, additive, kernel and tree models by a measure, and keep the best blend.

    `X` may be a matrix, dense or sparse, or a frame with categories, dates, text and missing cells.
    The parameters are those of `metricfit.fit`. The columns of a matrix are named "x0", "x1" and so on.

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

    metric: str = "auc"
    model: str = "auto"
    _: KW_ONLY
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> "MetricClassifier":
        """Train. Rows with the same entry in `groups` are never split between training and testing."""
        with self._all_or_nothing():
            X = self._table(X, reset=True)
            labels = checked_labels(y, X.shape[0])
            self._set_classes(labels)
            if groups is not None and np.shape(groups) != labels.shape:
                raise InputError(f"groups has shape {np.shape(groups)}, but X has {len(labels)} rows.")
            beside = {
                "target": self._known_labels(labels),
                "weight": checked_weight(sample_weight, len(labels)),
                "group": None if groups is None else np.asarray(groups),
            }
            roles = {role: f"({role})" for role, column in beside.items() if column is not None}
            options = {name: getattr(self, name) for name in ("memory", "threads", "time", "types", "ignore")}
            settings = DataOptions.of(seed=seed_of(self.random_state), **options, **roles)
            settings = settings.with_roles(remember=self.remember)
            config = FitConfig.of(settings, vars(self))
            with open_dataset(X, settings, {name: beside[role] for role, name in roles.items()}) as dataset:
                trained = train(dataset, config).model
            raise_warnings(trained.result)
            self.model_ = Model(self._with_labels(trained))
        return self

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

    def decision_function(self, X: Any) -> Array:
        """Scores less the threshold, rising towards `classes_[1]`."""
        X = self._table(X, reset=False)
        margin = self.model_.decision_function(X, threads=self.threads) - self.model_.threshold
        # A row exactly at the threshold is not flagged, whichever class is the positive one.
        return margin if self._positive_index else np.where(margin == 0, np.finfo(float).tiny, -margin)

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities, in the order of `classes_`."""
        X = self._table(X, reset=False)
        return self._two_columns(self.model_.predict_proba(X, threads=self.threads)[:, 1])

    def _table(self, X: Any, *, reset: bool) -> Any:
        """A frame goes to the readers as it is; anything else must be a matrix of numbers."""
        if not reset:
            check_is_fitted(self)
        if not hasattr(X, "columns"):
            return self._rows(X, reset=reset, finite=False)
        with as_input_error():
            return validate_data(self, X, reset=reset, skip_check_array=True)
