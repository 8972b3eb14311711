"""Published online classifiers that our methods are compared with."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Self

from metricfit._errors import InputError, check_choice, checked_count, checked_number
from metricfit._estimators.base import OnlineClassifier
from metricfit._estimators.linear import LinearClassifier, Stream
from metricfit._solvers.baselines import OAM, Belief
from metricfit._solvers.scaling import LinearFit
from metricfit._solvers.streams import BlockStream, SampledStream, feed
from metricfit._types import Array, Matrix

__all__ = ["AROWClassifier", "NHERDClassifier", "OAMClassifier"]


@dataclass(eq=False, repr=False, kw_only=True)
class _ConfidenceWeighted(OnlineClassifier):
    _herd: ClassVar[bool]
    C: float = 1.0
    covariance: str = "full"
    fit_intercept: bool = True

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Forget any earlier training, and make one pass over the rows in their order."""
        with self._all_or_nothing():
            self.__dict__.pop("_belief", None)
            self._update(*self._training_rows(X, y, None))
        return self

    def decision_function(self, X: Any) -> Array:
        """Margins of shape (n_samples,). Above 0, `predict` gives `classes_[1]`."""
        return self._rows(X, reset=False) @ self.coef_[0] + self.intercept_[0]

    @property
    def coef_(self) -> Array:
        return self._belief.mean[None, :-1].copy()

    @property
    def intercept_(self) -> Array:
        return self._belief.mean[-1:].copy()

    @property
    def covariance_(self) -> Array:
        covariance = self._belief.covariance
        return (covariance[:-1, :-1] if covariance.ndim == 2 else covariance[:-1]).copy()

    def _update(self, X: Matrix, y: Array, weight: Array | None) -> None:
        costs = checked_number("C", self.C) * (np.ones(len(y)) if weight is None else weight)
        diagonal = check_choice("covariance", self.covariance, ("full", "diagonal")) == "diagonal"
        if not hasattr(self, "_belief"):
            self._belief = Belief.prior(X.shape[1], diagonal=diagonal, intercept=bool(self.fit_intercept))
        elif diagonal != (self._belief.covariance.ndim == 1):
            raise InputError(
                "covariance was changed during training. Set it back, or call fit to start afresh."
            )
        self._belief = self._belief.after(X, y, costs, herd=self._herd)


class AROWClassifier(_ConfidenceWeighted):
    """Adaptive regularisation of weights (Crammer, Kulesza & Dredze 2009).

    The rule is the published one, so scale the columns and shuffle the rows first.

    Parameters
    ----------
    C : float, default=1.0
        How far one row may move the weights; the paper's r is 1 / C. Lower it for noisier labels.
        In `partial_fit`, a row's `sample_weight` multiplies it, so a weight of 0 skips the row.
    covariance : "full" or "diagonal", default="full"
        A row costs the square of the column count, or only its own non-zero values.
    fit_intercept : bool, default=True
        Whether to add a column of ones.

    Attributes
    ----------
    coef_ : array of shape (1, n_features)
    intercept_ : array of shape (1,)
    covariance_ : array of shape (n_features, n_features), or (n_features,) if diagonal

    Examples
    --------
    >>> model = AROWClassifier(fit_intercept=False).partial_fit([[2.0]], [1], classes=[-1, 1])
    >>> print(model.coef_, model.covariance_)
    [[0.4]] [[0.2]]
    """

    _herd = False


class NHERDClassifier(_ConfidenceWeighted):
    """Gaussian herding (Crammer & Lee 2010): AROW's step, with a covariance that shrinks faster.

    It has the parameters and attributes of `AROWClassifier`.

    Examples
    --------
    >>> model = NHERDClassifier(fit_intercept=False).partial_fit([[2.0]], [1], classes=[-1, 1])
    >>> print(model.coef_, model.covariance_)
    [[0.4]] [[0.04]]
    """

    _herd = True


@dataclass(eq=False, repr=False)
class OAMClassifier(LinearClassifier):
    """Online AUC maximisation (Zhao, Hoi, Jin and Yang 2011), in one pass with `fit` or `partial_fit`.

    Each row takes a hinge step against a random buffer of the other class. It is here for
    comparison: `AUCClassifier` ranks better and needs no tuning. Unlike the paper, steps are taken
    in columns scaled to unit spread.

    Parameters
    ----------
    variant : {"seq", "gra"}, default="seq"
        "seq" steps on one pair after another; "gra" takes one gradient step on all of them.
    C : float, default=1e-4
        The size of the steps. They grow with the stream, so longer streams need a smaller C.
    buffer_size : int, default=100
        The rows kept of each class.
    pos_label, random_state
        As in `AUCClassifier`. The seed is for the buffers.

    Examples
    --------
    >>> from metricfit.baselines import OAMClassifier
    >>> model = OAMClassifier().fit([[2.0], [0.0], [4.0], [1.0]], [1, 0, 1, 0])
    >>> model.predict([[0.5], [3.0]]).tolist()
    [0, 1]
    """

    variant: str = "seq"
    _: KW_ONLY
    C: float = 1e-4
    buffer_size: int = 100
    pos_label: Any = None
    random_state: Any = 0

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        return feed(self._blocks(X.shape[1], seed), X, y, weight, seed)

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> Stream:
        return SampledStream(self._blocks(d, seed), d, seed)

    def _blocks(self, d: int, seed: int) -> BlockStream:
        sequential = check_choice("variant", self.variant, ("seq", "gra")) == "seq"
        C, size = checked_number("C", self.C), checked_count("buffer_size", self.buffer_size)
        return BlockStream(OAM(d, sequential=sequential, C=C, buffer_size=size, seed=seed), d)
