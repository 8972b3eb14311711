"""Nearest neighbours that correct their vote for flipped labels."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, checked_count, quote
from metricfit._estimators.base import Classifier, checked_labels, distinct_labels
from metricfit._estimators.copies import first_copies
from metricfit._learners.neighbors import vote
from metricfit._learners.neighbors.vote import ROUNDING, Transition, Voters, range_scale
from metricfit._types import Array, Matrix
from metricfit.noise._rates import parse_rates

_WORST_CONDITION = 1e10


@dataclass(eq=False, repr=False)
class RobustKNNClassifier(Classifier):
    """Nearest neighbours for labels that were flipped at random, each class at its own rates.

    The vote h among the k nearest rows is turned into (h − tau_neg) / (1 − tau_pos − tau_neg), which
    estimates the chance of the true label (RkNN: Gao, Yang & Zhou 2018). For more than two classes, a
    transition matrix takes the place of the rates. The search is exact, and tied rows share their places.
    Where k or a rate is estimated, copies of a row count once.

    Parameters
    ----------
    n_neighbors : int or "auto", default="auto"
        "auto" picks k by leave-one-out accuracy, corrected for the noise.
    noise_rates : "auto", (tau_pos, tau_neg), or array of shape (n_classes, n_classes), default="auto"
        The share of true positives labelled negative, then the reverse; either may be "auto". In a
        matrix, entry [a, b] is the share of true `classes_[a]` labelled `classes_[b]`. Given rates are
        applied in full, and estimated ones only as far as they are certain. 0 gives plain k-NN.
    scale : bool or "auto", default="auto"
        Whether to divide each column by its range. "auto" does so unless `published` is set. Pass False
        where the columns already share a unit that matters, as embeddings do.
    published : bool, default=False
        Run the algorithm as published: k as given, and rates from the most extreme votes, not shrunk.
    n_rate_neighbors : int, optional
        The published algorithm's k′, the neighbours that estimate the rates. By default `n_neighbors`.
    pos_label : optional
        Which of two classes is positive. By default `classes_[1]`.

    Attributes
    ----------
    n_neighbors_ : int
    transition_ : array of shape (n_classes, n_classes)
        The matrix that is applied.
    estimated_transition_ : array of shape (n_classes, n_classes)
        The matrix before shrinking. Overlapping classes look like noise, so its rates are upper bounds.
    noise_rates_, estimated_rates_ : (tau_pos, tau_neg)
        The same two matrices as rates, for two classes.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit.noise import flip
    >>> X = np.random.default_rng(0).normal(size=(4000, 2))
    >>> y = X[:, 0] > 0
    >>> model = RobustKNNClassifier().fit(X, flip(y, (0.4, 0.1), random_state=0))
    >>> [round(rate, 1) for rate in model.noise_rates_]
    [0.4, 0.1]
    >>> bool(model.score(X, y) > 0.95)
    True
    """

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    noise_rates: Any = "auto"
    scale: bool | str = "auto"
    published: bool = False
    n_rate_neighbors: int | None = None
    pos_label: Any = None

    def fit(self, X: Any, y: ArrayLike) -> "RobustKNNClassifier":
        """Index the rows, of shape (n_samples, n_features), and settle the rates and k from their labels."""
        with self._all_or_nothing():
            self._check_options()
            X = self._rows(X, reset=True)
            codes = self._codes(checked_labels(y, X.shape[0]))
            given = self._given_transition()
            if not self.published and (self.n_neighbors == "auto" or np.isnan(given).any()):
                X, codes = _without_copies(X, codes)
            k = self._count("n_neighbors", len(codes))
            scaled = not self.published if self.scale == "auto" else self.scale
            marks = np.eye(len(self.classes_))[codes]
            self._voters = Voters(X, marks, k or 50, range_scale(X) if scaled else None)
            if k and not np.isnan(given).any():
                self.n_neighbors_, self._estimated, self._applied = k, given, given
            elif k and self.published:
                self._fit_published(marks, given, k)
            else:
                self._fit_cautious(marks, codes, given, k)
            self.transition_ = self._reordered(self._applied)
            self.estimated_transition_ = self._reordered(self._estimated)
        return self

    def decision_function(self, X: Any) -> Array:
        """Corrected votes, not clipped, of shape (n_samples, n_classes).

        With two classes the shape is (n_samples,), and the margin is above 0 for `classes_[1]`.
        """
        corrected = self._corrected(X)
        if len(self.classes_) > 2:
            return corrected
        # `predict` gives a tie to the positive class.
        margin = corrected[:, 1] - corrected[:, 0] + ROUNDING
        return margin if self._order[1] else -margin

    def predict_proba(self, X: Any) -> Array:
        """Chances of the true classes, of shape (n_samples, n_classes), in the order of `classes_`."""
        chances = self._corrected(X).clip(min=0)[:, self._order]
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:
        """The likeliest true class of each row."""
        codes = vote.likeliest(self._corrected(X))
        return self.classes_[self._order[codes]]

    @property
    def noise_rates_(self) -> tuple[float, float]:
        return _as_rates(self._applied)

    @property
    def estimated_rates_(self) -> tuple[float, float]:
        return _as_rates(self._estimated)

    def _corrected(self, X: Any) -> Array:
        X = self._rows(X, reset=False)
        votes = self._voters.votes(X, [self.n_neighbors_])[:, 0]
        return votes / self.n_neighbors_ @ np.linalg.inv(self._applied)

    def _check_options(self) -> None:
        if self.scale not in (True, False, "auto"):
            raise InputError(f'scale must be True, False or "auto", not {quote(self.scale)}.')
        if self.published not in (True, False):
            raise InputError(f"published must be True or False, not {quote(self.published)}.")
        if self.published and self.n_neighbors == "auto":
            raise InputError("The published algorithm does not choose k. Give n_neighbors as a number.")
        if self.n_rate_neighbors is not None and not self.published:
            raise InputError("n_rate_neighbors belongs to the published algorithm. Set published=True.")

    def _count(self, name: str, most: int) -> int | None:
        value = getattr(self, name)
        if value == ("auto" if name == "n_neighbors" else None):
            return None
        if checked_count(name, value) > most:
            raise InputError(f"{name} is {value}, but only {most} rows can vote. Lower it, or add rows.")
        return int(value)

    def _codes(self, labels: Array) -> Array:
        """Set `classes_`, and number the labels so that a positive class comes last."""
        self.classes_ = distinct_labels(labels)
        classes = self.classes_.tolist()
        if len(classes) < 2:
            raise InputError(f"y has only one class, {quote(classes[0])}. Training needs two or more.")
        if self.pos_label is not None and len(classes) > 2:
            raise InputError(f"pos_label is for two classes, and y has {len(classes)}.")
        last = self._place_of(self.pos_label, self.classes_)
        self._order = np.arange(len(classes)) if last else np.array([1, 0])
        return self._order[np.searchsorted(self.classes_, labels)]

    def _reordered(self, matrix: Array) -> Array:
        """From the order of `classes_` to that of the codes, or back."""
        return matrix[np.ix_(self._order, self._order)]

    def _given_transition(self) -> Array:
        """`noise_rates` as a matrix, with NaN for the entries to estimate."""
        rates, count = self.noise_rates, len(self.classes_)
        if np.isscalar(rates) and rates == 0:
            return np.eye(count)
        if np.asarray(rates, dtype=object).ndim == 2:
            return self._reordered(_checked_transition(rates, count))
        pair = parse_rates(rates)
        if count == 2:
            tau_pos, tau_neg = np.array(pair, dtype=float)
            return np.array([[1 - tau_neg, tau_neg], [tau_pos, 1 - tau_pos]])
        if pair not in ((None, None), (0, 0)):
            raise InputError(
                f'Two noise rates describe two classes, but y has {count}. Give "auto", or a {count} by '
                f"{count} matrix whose entry [a, b] is the share of true class a that is labelled b."
            )
        return np.eye(count) if pair == (0, 0) else np.full((count, count), np.nan)

    def _fit_published(self, marks: Array, given: Array, k: int) -> None:
        others = self._count("n_rate_neighbors", len(marks) - 1) or min(k, len(marks) - 1)
        votes = (self._voters.leave_one_out(marks, [others])[:, 0] + marks) / (others + 1)
        matrix = np.where(np.isnan(given), vote.published_transition(votes), given)
        if not _informative(matrix):
            raise InputError(
                "The estimated noise rates leave the labels no information: for two classes, they sum to "
                "1 or more. Lower n_rate_neighbors, or give noise_rates."
            )
        self.n_neighbors_, self._estimated, self._applied = k, matrix, matrix

    def _fit_cautious(self, marks: Array, codes: Array, given: Array, k: int | None) -> None:
        """One query, at every candidate k, serves both the rates and the choice of k."""
        ks = vote.candidate_ks(len(codes))
        asked = np.append(ks, min(k, len(codes) - 1)) if k else ks
        shares = self._voters.leave_one_out(marks, asked)
        shares /= asked[:, None]
        self._estimated, transition = given, Transition(given, np.zeros_like(given))
        if np.isnan(given).any():
            self._estimated, transition = vote.estimate_transition(shares[:, : len(ks)], ks, codes, given)
        slot, self._applied = vote.choose(shares[:, -1:] if k else shares, codes, transition)
        self.n_neighbors_ = k or int(ks[slot])


def _without_copies(X: Matrix, codes: Array) -> tuple[Matrix, Array]:
    """Each row once. A copy would vote for a row that is left out, and so hide every wrong label."""
    if (first := first_copies(X, codes != np.bincount(codes).argmax())) is None:
        return X, codes
    kept = np.flatnonzero((first == np.arange(len(codes))) | (codes != codes[first]))
    return X[kept], codes[kept]


def _as_rates(matrix: Array) -> tuple[float, float]:
    if len(matrix) != 2:
        raise AttributeError("Two rates describe two classes. For more, see `transition_`.")
    return float(matrix[1, 0]), float(matrix[0, 1])


def _informative(matrix: Array) -> bool:
    """Whether the matrix can be undone and, for two classes, the rates sum to less than 1."""
    return bool(np.linalg.cond(matrix) < _WORST_CONDITION and (len(matrix) > 2 or matrix.trace() > 1))


def _checked_transition(rates: Any, count: int) -> Array:
    try:
        matrix = np.array(rates, dtype=float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (count, count) or (matrix < 0).any() or not np.allclose(matrix.sum(axis=1), 1):
        raise InputError(
            f"As a matrix, noise_rates must be {count} by {count}, with a row for each true class that "
            "holds shares of 0 or more and sums to 1."
        )
    if not _informative(matrix):
        raise InputError(
            "This noise_rates matrix cannot be undone: it is singular, or its two rates sum to 1 or more."
        )
    return matrix
