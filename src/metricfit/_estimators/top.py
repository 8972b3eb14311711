"""Linear classifiers trained for partial AUC, precision at k and F-beta."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from metricfit._errors import InputError, check_choice, checked_number, quote
from metricfit._estimators.linear import LinearClassifier
from metricfit._solvers.held_out import FEWEST_ROWS
from metricfit._solvers.scaling import LinearFit, SolverWarning, class_counts
from metricfit._solvers.top import fit_best, fit_top
from metricfit._solvers.top_problem import SURROGATES
from metricfit._solvers.top_stream import OnePassStream
from metricfit._types import Array, Matrix
from metricfit.metrics._definitions import SURROGATE_SOLVERS
from metricfit.metrics._measure import Measure, parse_measure
from metricfit.metrics._thresholds import Rule, default_rule


@dataclass(eq=False, repr=False, kw_only=True)
class TopClassifier(LinearClassifier):
    """A linear classifier for the measure that `_measure` names."""

    solver: str = "auto"
    alpha: float | str = "auto"
    pos_label: Any = None
    random_state: Any = 0
    _stream_checks_finite = True

    def _measure(self) -> Measure:
        raise NotImplementedError

    def _surrogate(self) -> str:
        return "auto"

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        measure, surrogate = self._measure(), self._surrogate()
        if self.solver == surrogate == "auto":
            fit = fit_best(X, y, weight, measure, alpha, seed)
        else:
            solver = "1pmb" if self.solver == "auto" else self.solver
            fit = fit_top(
                X, y, weight, measure=measure, solver=solver, alpha=alpha, seed=seed, surrogate=surrogate
            )
        negatives, positives = class_counts(y, weight)
        if min(negatives, positives) < FEWEST_ROWS:
            problem = (
                f"There are only {positives:,} positive and {negatives:,} negative rows. Training for "
                f"{measure} needs at least {FEWEST_ROWS} of each, so this model and its threshold are rough."
            )
            fit.warnings.append(SolverWarning("few-rows", problem))
        return fit

    def _has_stream(self) -> bool:
        return self.solver in ("auto", "1pmb")

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> OnePassStream:
        return OnePassStream(d, self._measure(), alpha=alpha, seed=seed, surrogate=self._surrogate())

    def _rule(self) -> Rule:
        return default_rule(self._measure())


@dataclass(eq=False, repr=False)
class PartialAUCClassifier(TopClassifier):
    """A linear classifier for the area under the ROC curve up to a false-positive rate.

    `predict` flags about `max_fpr` of the negatives.

    Parameters
    ----------
    max_fpr : float, default=0.1
        The highest false-positive rate that matters, above 0 and up to 1.
    solver : {"auto", "smooth", "1pmb", "2pmb", "ftrl", "cutting-plane", "subgradient"}, default="auto"
        "auto" compares logistic regression, the exact AUC solution, "smooth" and "1pmb" on held-out
        rows. "1pmb" is the quickest, and the one that `partial_fit` uses. "ftrl" keeps its history:
        every update reads all earlier rows. All but "auto" and "smooth" minimise a hinge surrogate,
        and warn if its minimum is at zero weights.
    alpha : "auto" or float, default="auto"
        The ridge on the whitened weights. For "smooth", the pull towards logistic regression.
    pos_label, random_state
        As in `AUCClassifier`. The seed is for the shuffling and the choice of held-out rows.

    Attributes
    ----------
    classes_, coef_, intercept_, alpha_
        As in `AUCClassifier`.
    solver_ : str
        The solver that ran, or the candidate that "auto" kept.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import PartialAUCClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(4000) < 0.1
    >>> X = rng.normal(size=(4000, 5)) + y[:, None]
    >>> model = PartialAUCClassifier(max_fpr=0.1).fit(X, y)
    >>> print(f"{model.predict(X[~y]).mean():.1f}")
    0.1
    """

    max_fpr: float = 0.1

    def _measure(self) -> Measure:
        try:
            return Measure("pauc", self.max_fpr)
        except InputError:
            raise InputError(
                f"max_fpr must be a rate above 0 and up to 1, such as 0.05, not {quote(self.max_fpr)}."
            ) from None


@dataclass(eq=False, repr=False)
class PrecisionAtKClassifier(TopClassifier):
    """A linear classifier for the precision among the highest-scoring rows.

    `predict` flags about the same share of rows as `k` is of the training rows.

    Parameters
    ----------
    k : int, float or "prbep", default="prbep"
        The length of the list. An int is a count of the training rows, or of their total weight. A
        float up to 1 is a share of them. "prbep" or None is the number of positives, where precision
        equals recall.
    surrogate : {"auto", "avg", "structural"}, default="auto"
        What the solvers other than "smooth" minimise. "auto" is a ramp, which looks only at the top
        `k` positives and so learns where the classes overlap. "avg" is convex and bounds the loss, but
        is often least at zero weights. "structural" is convex too, and is sure to bound the loss only
        where `k` is the number of positives. At "prbep" all three are the same. With "avg" or
        "structural", the solver "auto" means "1pmb".
    solver, alpha, pos_label, random_state
        As in `PartialAUCClassifier`, which also lists the attributes.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import PrecisionAtKClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(4000) < 0.1
    >>> X = rng.normal(size=(4000, 5)) + y[:, None]
    >>> model = PrecisionAtKClassifier(k=0.02).fit(X, y)
    >>> print(f"{model.predict(X).mean():.2f}")
    0.02
    """

    k: int | float | str | None = "prbep"
    _: KW_ONLY
    surrogate: str = "auto"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.k not in (None, "prbep")  # A short list misses most positives.
        return tags

    def _surrogate(self) -> str:
        if check_choice("surrogate", self.surrogate, SURROGATES) != "auto" and self.solver == "smooth":
            raise InputError(
                f'The solver "smooth" has an objective of its own, and cannot minimise the surrogate '
                f"{quote(self.surrogate)}. Valid solvers for it: auto, {', '.join(SURROGATE_SOLVERS)}."
            )
        return self.surrogate

    def _measure(self) -> Measure:
        if self.k is None or self.k == "prbep":
            return Measure("prbep")
        try:
            return parse_measure(f"prec@{self.k}") if isinstance(self.k, str) else Measure("prec", self.k)
        except InputError:
            raise InputError(
                'k must be a count such as 500, a share above 0 and up to 1 such as 0.02, or "prbep", '
                f"not {quote(self.k)}."
            ) from None


@dataclass(eq=False, repr=False)
class FBetaClassifier(TopClassifier):
    """A linear classifier for the F-measure of its predictions.

    Parameters
    ----------
    beta : float, default=1.0
        How many times as much recall counts as precision.
    solver : str, default="auto"
        Any solver of `PartialAUCClassifier`; "plugin", which is logistic regression with a tuned
        threshold; or "stamp", which alternates cost-weighted descent with measuring F. "auto" tries
        "stamp" too.
    alpha, pos_label, random_state
        As in `PartialAUCClassifier`, which also lists the attributes.

    Examples
    --------
    >>> import numpy as np
    >>> from metricfit import FBetaClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(4000) < 0.1
    >>> X = rng.normal(size=(4000, 5)) + y[:, None]
    >>> recall = [FBetaClassifier(beta).fit(X, y).predict(X[y]).mean() for beta in (0.5, 2)]
    >>> print(recall[0] < recall[1])
    True
    """

    beta: float = 1.0

    def _measure(self) -> Measure:
        return Measure("fbeta", checked_number("beta", self.beta))
