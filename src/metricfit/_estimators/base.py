"""What every estimator shares: checking rows, labels and weights by scikit-learn's rules."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from typing_extensions import Self

from metricfit._errors import InputError, listed, quote
from metricfit._solvers.scaling import LARGEST, check_finite
from metricfit._types import Array, Matrix
from metricfit.metrics._curve import checked_weight


class Classifier(ClassifierMixin, BaseEstimator):
    """A classifier of dense or sparse rows."""

    classes_: Array
    n_features_in_: int
    pos_label: Any = None
    _wrappers_classes: list[Any] | None = None

    def __sklearn_clone__(self) -> Self:
        """A copy. One for a wrapper knows its classes, as many number them 0 and 1 and do not tell."""
        copy = super().__sklearn_clone__()
        if self.pos_label is not None and (classes := _classes_of_caller() or self._wrappers_classes):
            copy._wrappers_classes = classes
        return copy

    def _place_of(self, label: Any, classes: Array) -> int:
        """Where the positive label stands among two classes. By default it is the last."""
        names = classes.tolist()
        if names == [0, 1] and label in (self._wrappers_classes or ()):
            names = self._wrappers_classes
        if label is not None and label not in names:
            raise InputError(f"pos_label is {quote(label)}, but the classes are {listed(classes)}.")
        return 1 if label is None else names.index(label)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Put every attribute back if the body fails. Objects that it changed in place are its own care."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _rows(self, X: Any, *, reset: bool, finite: bool = True) -> Matrix:
        """C-ordered or CSR rows of floats, not copied if they are so already.

        With `finite=False`, the caller looks for NaN and infinity itself while it reads the rows.
        """
        if not reset:
            check_is_fitted(self)
        if reset or not self._is_ready(X):
            with as_input_error():
                X = validate_data(
                    self,
                    X,
                    reset=reset,
                    accept_sparse="csr",
                    dtype=[np.float64, np.float32],
                    order="C",
                    ensure_all_finite=False,
                )
        if sp.issparse(X):
            _check_indices(X)
        if finite:
            check_finite(X)
        return X

    def _is_ready(self, X: Any) -> bool:
        """Whether scikit-learn's checks, which cost more than learning from a row, would pass X as it is."""
        return (
            type(X) is np.ndarray
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
            and X.dtype in (np.float64, np.float32)
            and X.flags.c_contiguous
            and not hasattr(self, "feature_names_in_")
        )


class BinaryClassifier(Classifier):
    """A classifier of two classes. `classes_` is sorted, and `pos_label` names the positive one.

    As scikit-learn's scorers expect, `decision_function` rises towards `classes_[1]` even where
    `pos_label` is `classes_[0]`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def predict(self, X: Any) -> Array:
        """Labels of shape (n_samples,): `classes_[1]` where `decision_function` is above 0."""
        above = self.decision_function(X) > 0
        return self.classes_[above.astype(np.intp)]

    def _training_rows(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, *, finite: bool = True
    ) -> tuple[Matrix, Array, Array | None]:
        """Check the arguments of `fit` and set `classes_`. Return rows, "is positive", and weights."""
        X = self._rows(X, reset=True, finite=finite)
        labels = checked_labels(y, X.shape[0])
        weight = checked_weight(sample_weight, len(labels))
        self._set_classes(labels)
        positive = labels == self.classes_[self._positive_index]
        if weight is not None and not np.bincount(positive, weight, 2).all():
            raise InputError("Only one class has any sample_weight. Training needs both classes.")
        return X, positive, weight

    def _set_classes(self, labels: Array) -> None:
        classes = distinct_labels(labels)
        if len(classes) > 2:
            raise InputError(
                f"Only binary classification is supported. y has {len(classes)} classes: {listed(classes)}. "
                "Pass `y == positive_class`, or wrap the estimator in OneVsRestClassifier."
            )
        if len(classes) < 2:
            raise InputError(f"y has only one class, {listed(classes)}. Training needs two classes.")
        self.classes_, self._positive_index = classes, self._place_of(self.pos_label, classes)

    def _known_labels(self, labels: Array) -> Array:
        """Which labels are positive, once `classes_` is set."""
        positive = labels == self.classes_[self._positive_index]
        known = positive | (labels == self.classes_[1 - self._positive_index])
        if not known.all():
            row = int(known.argmin())
            raise InputError(
                f"y[{row}] is {quote(labels[row])}, but the classes are {listed(self.classes_)}. "
                "Name both with `classes=` on the first call to partial_fit."
            )
        return positive

    def _two_columns(self, positive: Array) -> Array:
        """`predict_proba`'s table, from the probability of the positive class."""
        columns = (1 - positive, positive)
        return np.column_stack(columns if self._positive_index else columns[::-1])


class OnlineClassifier(BinaryClassifier):
    """A classifier of two classes that can also learn a chunk at a time. Subclasses give `_update`."""

    # True where `_update` raises InputError for NaN and infinity itself, before it changes anything.
    _stream_checks_finite = False

    def _update(self, X: Matrix, y: Array, weight: Array | None) -> None:
        raise NotImplementedError

    def _has_stream(self) -> bool:
        """Whether these settings allow `partial_fit`."""
        return True

    @available_if(lambda self: self._has_stream())
    def partial_fit(
        self, X: Any, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train on more rows. How the rows are cut into chunks does not change the model.

        A chunk that raises an error leaves the estimator as it was.

        Parameters
        ----------
        X, y
            As in `fit`, except that a chunk may hold one class only.
        classes : array of shape (2,), optional
            Both labels. Needed on the first call, unless that chunk holds both or they are 0 and 1.
        sample_weight : array of shape (n_samples,), optional
            Weights of 0 or more. All may be 0.
        """
        with self._all_or_nothing():
            first = not hasattr(self, "classes_")
            rows = self._rows(X, reset=first, finite=False)
            if not self._stream_checks_finite:
                check_finite(rows, LARGEST)
            labels = checked_labels(y, rows.shape[0])
            weight = checked_weight(sample_weight, len(labels), all_zero=True)
            if first:
                self._set_classes(_first_classes(labels, classes))
            elif classes is not None and set(np.ravel(classes).tolist()) != set(self.classes_.tolist()):
                raise InputError(
                    f"classes holds {listed(np.ravel(classes))}, but was {listed(self.classes_)} before."
                )
            self._update(rows, self._known_labels(labels), weight)
        return self


def _classes_of_caller() -> list[Any] | None:
    """The two classes of the scikit-learn wrapper that is being fitted, if that is what called."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").startswith("sklearn."):
            classes = getattr(frame.f_locals.get("self"), "__dict__", {}).get("classes_")
            if isinstance(classes, np.ndarray) and classes.shape == (2,) and classes.tolist() != [0, 1]:
                return classes.tolist()
    return None


@contextmanager
def as_input_error() -> Iterator[None]:
    """Raise scikit-learn's complaints about input as our own subclass of ValueError."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def checked_labels(y: ArrayLike | None, rows: int) -> Array:
    """One label for each row, as a flat array."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    with as_input_error():
        labels = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True)
    if len(labels) != rows:
        raise InputError(f"X and y have inconsistent numbers of samples: {rows} rows, {len(labels)} labels.")
    if labels.dtype.kind == "f" and not (finite := np.isfinite(labels)).all():
        raise InputError(f"y contains NaN or infinity at row {finite.argmin()}. Drop rows without a label.")
    return labels


def seed_of(random_state: Any) -> int:
    """A seed for our own generators. None draws a fresh one and leaves NumPy's global state alone."""
    if random_state is None:
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    with as_input_error():
        return int(check_random_state(random_state).randint(2**31 - 1))


def _check_indices(X: Matrix) -> None:
    """Refuse a CSR matrix with indices outside its shape. SciPy allows them, and kernels test no bounds."""
    unsigned = X.indices.view(f"u{X.indices.itemsize}")
    if unsigned.max(initial=0) >= X.shape[1] or (np.diff(X.indptr) < 0).any():
        raise InputError(f"The sparse matrix X holds indices that do not fit its shape, {X.shape}.")


def distinct_labels(labels: Array) -> Array:
    """The sorted classes. Two numeric ones, the usual case, are found without sorting."""
    if labels.dtype.kind in "biuf" and len(labels):
        ends = np.unique([labels.min(), labels.max()])
        if ((labels == ends[0]) | (labels == ends[-1])).all():
            labels = ends
    try:
        with as_input_error():
            check_classification_targets(labels)
        return np.unique(labels)
    except TypeError:
        raise InputError("y mixes labels of different types, or has missing ones. Use one type.") from None


def _first_classes(labels: Array, classes: ArrayLike | None) -> Array:
    if classes is not None:
        return np.ravel(classes)
    if (labels != labels[0]).any():
        return labels
    if labels.dtype.kind == "b" or (labels.dtype.kind in "iuf" and labels[0] in (0, 1)):
        return np.array([0, 1], dtype=labels.dtype)
    raise InputError("The first chunk has only one class. Pass both labels as `classes=`.")
