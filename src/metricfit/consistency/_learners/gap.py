"""How far a classifier stays from the best possible one, as its sample grows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricfit._errors import InputError, check_choice, quote
from metricfit._types import Array
from metricfit.consistency._learners.problems import PROBLEMS, Problem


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

    from metricfit._errors import checked_count
    from metricfit._estimators.base import checked_number, seed_of
    from metricfit.consistency._learners.trial import GapTrial, checked_rates

    if isinstance(problem, str):
        problem = PROBLEMS[check_choice("problem", problem, PROBLEMS)]
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem cannot be {quote(problem)}. Give a Problem, or one of: {', '.join(PROBLEMS)}."
        )
    counts = [checked_count("Each size", n) for n in (sizes if isinstance(sizes, Iterable) else [sizes])]
    if not counts or checked_count("repeats", repeats) < 2:
        raise InputError("bayes_gap needs one or more sizes, and repeats of 2 or more for its intervals.")
    trial = GapTrial(
        estimator,
        problem,
        checked_rates(noise_rates),
        check_choice("metric", metric, ("accuracy", "auc")),
        checked_count("test_size", test_size),
        checked_number("tie_tolerance", tie_tolerance, zero=True),
    )
    seed = seed_of(random_state)
    results = np.array(
        [[trial.run(n, np.random.default_rng([seed, n, r])) for r in range(repeats)] for n in counts]
    )
    runs, floors = results[..., 0], results[..., 1]
    excess = runs.mean(axis=1)
    margin = student.ppf(0.975, repeats - 1) * runs.std(axis=1, ddof=1) / np.sqrt(repeats)
    known = problem.bayes_risk if metric == "accuracy" else None
    floor = float(floors.mean()) if known is None else known
    return BayesGap(
        np.array(counts), excess, np.maximum(excess - margin, 0), excess + margin, runs, floor, metric
    )
