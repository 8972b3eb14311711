"""How far a classifier stays from the best possible one, as its sample grows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import erfc, pi, sqrt
from typing import Any

import numpy as np

from metricfit._errors import InputError, check_choice, checked_count, checked_number, quote
from metricfit._types import Array
from metricfit.metrics import auc
from metricfit.noise import flip
from metricfit.noise._rates import parse_known_rates

_NO_AUTO = 'noise_rates makes the noise, so it needs two numbers, as in (0.3, 0.1), not "auto".'


@dataclass(frozen=True)
class Problem:
    """A distribution of rows, and the true probability of each label.

    Attributes
    ----------
    sample : callable
        `sample(n, rng)` returns n rows, drawn with the NumPy generator `rng`.
    eta : callable
        `eta(X)` returns each row's probability of being positive. For more than two classes it returns
        one column for each.
    bayes_risk : float, optional
        The least possible error. If it is not given, it is estimated from `eta`.

    Examples
    --------
    >>> steps = Problem(lambda n, rng: rng.random((n, 1)), lambda X: np.where(X[:, 0] > 0.5, 0.9, 0.1))
    >>> steps.eta(np.array([[0.7]])).tolist()
    [0.9]
    """

    sample: Callable[[int, np.random.Generator], Any]
    eta: Callable[[Any], Any]
    bayes_risk: float | None = None


def _uniform(columns: int) -> Callable[[int, np.random.Generator], Array]:
    return lambda n, rng: rng.random((n, columns))


def _two_clouds(n: int, rng: np.random.Generator) -> Array:
    return rng.normal(size=(n, 2)) + rng.choice([-1.0, 1.0], (n, 1)) / sqrt(2)


def _three_points(n: int, rng: np.random.Generator) -> Array:
    return np.eye(3)[rng.integers(3, size=n)]


PROBLEMS = {
    "ramp": Problem(_uniform(1), lambda X: X[:, 0], 1 / 4),
    "plateaus": Problem(_uniform(1), lambda X: np.clip(2 * X[:, 0] - 0.5, 0, 1), 1 / 8),
    "gaussians": Problem(
        _two_clouds, lambda X: (1 + np.tanh(X.sum(axis=1) / sqrt(2))) / 2, erfc(1 / sqrt(2)) / 2
    ),
    "waves": Problem(_uniform(2), lambda X: (1 + np.sin(2 * pi * X).prod(axis=1)) / 2, 1 / 2 - 2 / pi**2),
    "checkerboard": Problem(_uniform(2), lambda X: np.where(np.floor(3 * X).sum(axis=1) % 2, 0.9, 0.1), 0.1),
    "three-points": Problem(_three_points, lambda X: X @ [0.1, 0.35, 0.6], 0.85 / 3),
}


def draw_rows(problem: Problem, n: int, rng: np.random.Generator) -> tuple[Any, Array]:
    """n rows, and each one's probability of each class."""
    X = problem.sample(n, rng)
    if len(np.shape(X)) != 2 or np.shape(X)[0] != n:
        raise InputError(
            f"The problem's sample({n}, rng) has shape {np.shape(X)}. Return {n} rows of columns."
        )
    eta = np.asarray(problem.eta(X), dtype=float)
    if eta.shape in ((n,), (n, 1)):
        eta = np.column_stack([1 - eta, eta])
    if eta.ndim != 2 or len(eta) != n or not ((eta >= 0).all() and np.allclose(eta.sum(axis=1), 1)):
        raise InputError(
            "The problem's eta(X) must return a probability from 0 to 1 for each row, "
            "or a column for each class, with rows that sum to 1."
        )
    return X, eta


def draw_labels(eta: Array, rng: np.random.Generator) -> Array:
    """A class for each row of probabilities."""
    return (rng.random((len(eta), 1)) >= eta.cumsum(axis=1)[:, :-1]).sum(axis=1)


def checked_problem(problem: str | Problem) -> Problem:
    if isinstance(problem, str):
        return PROBLEMS[check_choice("problem", problem, PROBLEMS)]
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem cannot be {quote(problem)}. Give a Problem, or one of: {', '.join(PROBLEMS)}."
        )
    return problem


def checked_sizes(sizes: Iterable[int]) -> list[int]:
    counts = [checked_count("Each size", n) for n in (sizes if isinstance(sizes, Iterable) else [sizes])]
    if not counts:
        raise InputError("sizes is empty. Give one or more sizes, as numbers of training rows.")
    return counts


def model_for(estimator: Any, n: int, rng: np.random.Generator) -> Any:
    """A seeded copy of the classifier that is to learn from n rows."""
    from sklearn.base import clone

    model = estimator(n) if callable(estimator) and not hasattr(estimator, "fit") else estimator
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
        raise InputError(
            f"estimator cannot be {quote(model)}. Give an instance of a scikit-learn classifier, "
            "or a function from the number of rows to one."
        )
    params = model.get_params()
    unseeded = [key for key in params if key.endswith("random_state") and params[key] is None]
    return clone(model).set_params(**dict.fromkeys(unseeded, int(rng.integers(2**31))))


def _fitted(estimator: Any, X: Any, y: Array, rng: np.random.Generator) -> Any:
    from sklearn.dummy import DummyClassifier

    model = model_for(estimator, len(y), rng)
    # A tiny sample may hold one class, which many classifiers refuse.
    return (model if np.ptp(y) else DummyClassifier()).fit(X, y)


def _error_gap(model: Any, X: Any, eta: Array) -> tuple[float, float]:
    """The model's excess error on these rows, and their Bayes risk."""
    predicted = np.ravel(model.predict(X))
    if not np.isin(predicted, range(eta.shape[1])).all():
        raise InputError("The estimator predicts values that are not classes. bayes_gap needs a classifier.")
    chosen = eta[np.arange(len(eta)), predicted.astype(np.intp)]
    return float(np.mean(eta.max(axis=1) - chosen)), float(1 - eta.max(axis=1).mean())


def _auc_gap(model: Any, X: Any, eta: Array, tie_tolerance: float) -> tuple[float, float]:
    """The best possible AUC on these rows less the model's, and 1 less the best possible."""
    margins = hasattr(model, "decision_function")
    scores = model.decision_function(X) if margins else model.predict_proba(X)[:, -1]
    levels, index = np.unique(scores, return_inverse=True)
    ranks = np.r_[0, np.cumsum(np.diff(levels) > tie_tolerance)][index]
    best = _expected_auc(eta, eta[:, 1])
    return max(best - _expected_auc(eta, ranks), 0.0), 1 - best


def _expected_auc(chances: Array, scores: Array) -> float:
    """AUC where each row counts as a negative and as a positive, with those probabilities as weights."""
    return auc(np.tile([0, 1], len(scores)), np.repeat(scores, 2), sample_weight=chances.ravel())


@dataclass(frozen=True)
class BayesGap:
    """A classifier's excess risk at each sample size.

    Attributes
    ----------
    sizes : array of shape (n_sizes,)
    excess : array of shape (n_sizes,)
        The risk above the Bayes risk, on true labels, averaged over the repeats.
    low, high : arrays of shape (n_sizes,)
        A 95% interval for that average.
    runs : array of shape (n_sizes, repeats)
        The excess in each repeat.
    bayes_risk : float
        The least possible error; or for "auc", 1 minus the best possible AUC.
    metric : str
    """

    sizes: Array
    excess: Array
    low: Array
    high: Array
    runs: Array
    bayes_risk: float
    metric: str

    def plot(self, ax: Any = None, **style: Any) -> Any:
        """Draw the excess and its interval on Matplotlib axes, and return them. `style` goes to `ax.plot`."""
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        (line,) = ax.plot(self.sizes, self.excess, **{"marker": "o", **style})
        ax.fill_between(self.sizes, self.low, self.high, color=line.get_color(), alpha=0.2, linewidth=0)
        ylabel = "AUC below the best possible" if self.metric == "auc" else "Error above the Bayes risk"
        ax.set(xscale="log", xlabel="Training rows", ylabel=ylabel)
        ax.set_ylim(0, max(1.05 * ax.dataLim.y1, 1e-6))
        if "label" in style:
            ax.legend()
        return ax


def bayes_gap(
    estimator: Any,
    problem: str | Problem,
    *,
    sizes: Iterable[int] = (100, 300, 1000, 3000, 10_000),
    noise_rates: Any = None,
    metric: str = "accuracy",
    repeats: int = 10,
    test_size: int = 10_000,
    tie_tolerance: float = 0.0,
    random_state: Any = 0,
) -> BayesGap:
    """Train on growing samples from a known problem, and measure the risk above the best possible.

    The gap of a consistent learner falls to 0. It is computed from the true probabilities of fresh
    rows, so drawing test labels adds no noise to it.

    Parameters
    ----------
    estimator : scikit-learn classifier, or callable
        It is cloned for each fit. To let a setting grow with the sample, pass a function that takes the
        number of rows and returns a classifier.
    problem : str or Problem
        "ramp", "plateaus", "gaussians", "waves", "checkerboard", "three-points", or your own.
    sizes : iterable of int
    noise_rates : (tau_pos, tau_neg), optional
        The chance that a positive training label is made negative, then the reverse.
    metric : {"accuracy", "auc"}, default="accuracy"
    repeats : int, default=10
        Independent samples of each size. The intervals need at least 2.
    test_size : int, default=10000
    tie_tolerance : float, default=0
        For "auc": neighbouring scores that differ by no more than this are tied. Use it for problems
        with a few distinct rows, where a solver's last digits would otherwise settle the order.
    random_state : int, Generator or None, default=0
        Seeds the samples, and an estimator that has no seed of its own.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> gap = bayes_gap(KNeighborsClassifier(1), "ramp", sizes=[2000])
    >>> print(f"{gap.bayes_risk} + {gap.excess[0]:.2f}")
    0.25 + 0.08
    """
    from scipy.stats import t as student

    from metricfit._estimators.base import seed_of

    problem, counts = checked_problem(problem), checked_sizes(sizes)
    if checked_count("repeats", repeats) < 2:
        raise InputError("bayes_gap needs repeats of 2 or more for its intervals.")
    rates = None if noise_rates is None else parse_known_rates(noise_rates, _NO_AUTO)
    check_choice("metric", metric, ("accuracy", "auc"))
    checked_count("test_size", test_size)
    checked_number("tie_tolerance", tie_tolerance, zero=True)
    seed = seed_of(random_state)

    def run(n: int, repeat: int) -> tuple[float, float]:
        rng = np.random.default_rng([seed, n, repeat])
        X, eta = draw_rows(problem, n, rng)
        if eta.shape[1] > 2 and (rates or metric == "auc"):
            raise InputError('noise_rates and metric="auc" need a problem with two classes.')
        y = draw_labels(eta, rng)
        test = draw_rows(problem, test_size, rng)
        model = _fitted(estimator, X, flip(y, rates, random_state=rng) if rates else y, rng)
        return _auc_gap(model, *test, tie_tolerance) if metric == "auc" else _error_gap(model, *test)

    results = np.array([[run(n, repeat) for repeat in range(repeats)] for n in counts])
    runs, floors = results[..., 0], results[..., 1]
    excess = runs.mean(axis=1)
    margin = student.ppf(0.975, repeats - 1) * runs.std(axis=1, ddof=1) / np.sqrt(repeats)
    known = problem.bayes_risk if metric == "accuracy" else None
    floor = float(floors.mean()) if known is None else known
    low, high = np.maximum(excess - margin, 0), excess + margin
    return BayesGap(np.array(counts), excess, low, high, runs, floor, metric)
