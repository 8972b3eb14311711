"""The linear classifier trained for AUC."""

from typing import Any

from metricfit._errors import InputError, checked_count
from metricfit._estimators.base import checked_number
from metricfit._estimators.linear import LinearClassifier, Stream
from metricfit._objectives.formula import LossLike
from metricfit._solvers.auc.fit import STREAM_SOLVERS, auc_stream, fit_auc, fit_exact_if_tame, pair_up
from metricfit._solvers.auc.opauc import DEFAULT_RANK
from metricfit._solvers.result import LinearFit
from metricfit._solvers.streams.blocks import SampledStream
from metricfit._types import Array, Matrix


class AUCClassifier(LinearClassifier):
    """A linear classifier that maximises the area under the ROC curve.

    It minimises the mean of a loss φ(t) over all pairs of a positive and a negative row, where t is
    the gap between their scores, plus a ridge. Columns may be in any units. Probabilities are
    calibrated, and `predict` uses the threshold with the best F1.

    Parameters
    ----------
    loss : str or callable, default="square"
        "square" has a closed form and is the one to try first. "logistic", "exponential",
        "squared_hinge" and "q-norm" can rank a little better, and take several passes. "hinge" is
        the loss of ranking SVMs; it is **not consistent with AUC**. "uni-log" is logistic regression
        in which each class has half the weight. Any other text is read as a formula in t, such as
        "log(1 + exp(-2*t))"; a function of t also works.
    solver : str, default="auto"
        For the square loss: "exact", "opauc" (row by row) or "opauc-sketch" (its low-rank form).
        These three have `partial_fit`. For smooth losses: "lbfgs". For the hinge: "cutting-plane"
        or "subgradient". "auto" takes the first that fits the loss. If `loss` is left at "square",
        "lbfgs" uses the logistic loss, and the last two use the hinge.
    alpha : float or "auto", default="auto"
        The ridge, on weights of columns scaled to unit spread. "auto" chooses it from the data.
    q : float, default=3
        The power of the "q-norm" hinge, from 1 to 10.
    step : float or "auto", default="auto"
        The step size of "opauc" and "opauc-sketch". "auto" cannot diverge.
    rank : int, default=50
        The rank of "opauc-sketch".
    pos_label : optional
        The positive class. By default it is `classes_[1]`.
    random_state : int, RandomState, Generator or None, default=0
        Seeds held-out rows, samples and the sketch.

    Attributes
    ----------
    classes_ : array of shape (2,)
    coef_ : array of shape (1, n_features)
    intercept_ : array of shape (1,)
        It includes the threshold, so `predict` is `decision_function > 0`.
    alpha_ : float
        The ridge that was used.
    solver_ : str
        The solver that was used.

    Examples
    --------
    >>> from metricfit import AUCClassifier
    >>> X, y = [[2.0], [0.0], [4.0], [1.0]], [1, 0, 1, 0]
    >>> model = AUCClassifier(alpha=0).fit(X, y)
    >>> model.coef_.round(4).tolist()
    [[0.3333]]
    >>> model.predict([[0.5], [3.0]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        loss: LossLike = "square",
        *,
        solver: str = "auto",
        alpha: float | str = "auto",
        q: float = 3,
        step: float | str = "auto",
        rank: int = DEFAULT_RANK,
        pos_label: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.loss = loss
        self.solver = solver
        self.alpha = alpha
        self.q = q
        self.step = step
        self.rank = rank
        self.pos_label = pos_label
        self.random_state = random_state

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        q = checked_number("q", self.q)
        return fit_auc(X, y, weight, loss=self.loss, alpha=alpha, seed=seed, q=q, **self._settings())

    def _solve_if_tame(self, X: Matrix, y: Array, alpha: Any) -> LinearFit | None:
        checked_number("q", self.q)
        exact = pair_up(self._settings()["solver"], self.loss)[0] == "exact"
        return fit_exact_if_tame(X, y, alpha) if exact else None

    def _has_stream(self) -> bool:
        try:
            return pair_up(self.solver, self.loss)[0] in STREAM_SOLVERS
        except InputError:
            return True  # So that partial_fit explains the mistake, instead of seeming not to exist.

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> Stream:
        pair_up(self.solver, self.loss)
        return SampledStream(auc_stream(d, alpha=alpha, seed=seed, **self._settings()), d, seed)

    def _settings(self) -> dict[str, Any]:
        step, rank = checked_number("step", self.step, auto=True), checked_count("rank", self.rank)
        return {"solver": self.solver, "step": step, "rank": rank}
