"""The estimators' `solver="auto"`: fit a few quick candidates, and keep the best on held-out rows."""

from dataclasses import replace

import numpy as np

from metricfit._fit.trials import Criterion, Entry, Trials
from metricfit._learners.family import Candidate, Trial, ValidationMetric
from metricfit._sampling import Split, deal
from metricfit._solvers.exact import solve_exact
from metricfit._solvers.logistic import fit_logistic
from metricfit._solvers.scaling import LinearFit, class_rows
from metricfit._solvers.top import fit_smooth, solve, with_threshold
from metricfit._solvers.top_problem import TopProblem, hinge_alpha
from metricfit._solvers.whiten import can_whiten
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import value

FEWEST_ROWS = 15  # With fewer rows of a class, held-out rows cannot tell candidates apart.
_FOLDS = 4
_ENOUGH_HELD_OUT = 4000  # Rows of each class, after which no further fold is fitted.
_MOST_ROWS = 100_000  # Of each class, for the comparison. The winner is refitted on all rows.


class _Solving:
    """What the candidates share: a split's problem, and the logistic regression that some start from."""

    def __init__(
        self, problem: TopProblem, weight: Array, alpha: float | str, rng: np.random.Generator
    ) -> None:
        self.problem, self._weight, self._alpha, self._rng = problem, weight, alpha, rng
        self._latest: tuple[Split, TopProblem] | None = None
        self._logistic: LinearFit | None = None

    def on_split(self, name: str, split: Split) -> LinearFit:
        if self._latest is None or self._latest[0] is not split:
            whole, train = self.problem, split.train
            self._latest = (
                split,
                TopProblem(whole.X[train], whole.y[train], self._weight[train], whole.measure),
            )
            self._fit_logistic(self._latest[1])
        return _solved(name, self._latest[1], self._alpha, self._rng, self._logistic)

    def on_all_rows(self, name: str) -> LinearFit:
        if name in ("logistic", "smooth"):
            self._fit_logistic(self.problem)
        return _solved(name, self.problem, self._alpha, self._rng, self._logistic)

    def _fit_logistic(self, problem: TopProblem) -> None:
        self._logistic = fit_logistic(
            problem.X, problem.y, problem.weight, alpha=self._alpha, start=self._logistic
        )


class _SolverCandidate(Candidate):
    def __init__(self, name: str, solving: _Solving) -> None:
        super().__init__(name)
        self._solving = solving

    def trial(self, split: Split, validation_metric: ValidationMetric | None, threads: int) -> Trial:
        fit = self._solving.on_split(self.name, split)
        return Trial(fit.scores(self._solving.problem.X[split.test])[None], lambda _: fit)

    def refit(self, setting: int, threads: int, split: Split | None) -> LinearFit:
        return self._solving.on_all_rows(self.name)


def fit_best(problem: TopProblem, alpha: float | str, seed: int) -> LinearFit:
    """The candidate with the highest measure on held-out rows. A tie goes to the simplest."""
    rng, measure, y = np.random.default_rng(seed), problem.measure, problem.y
    if problem.counts.min() < FEWEST_ROWS:
        return _solved("logistic", problem, alpha, rng, None)
    names = ["logistic", *["exact"] * can_whiten(problem.X)]
    names += [name for name in ("smooth", "stamp", "1pmb") if name in measure.definition.solvers]
    splits, weight = _splits(problem, rng)
    solving = _Solving(problem, weight, alpha, rng)
    candidates = [_SolverCandidate(name, solving) for name in names]
    trials = Trials(candidates, splits, Criterion(measure, y, weight), keep_scorers=True)
    trials.start()
    trials.finish(trials.entries, len(splits))

    def validation_metric(entry: Entry) -> float:
        """Each split's fit has a scale and a threshold of its own, so their scores are not pooled."""
        scored = zip(splits, entry.trials)
        return sum(
            value(measure, Curve.of(y[s.test], trial.scores[0], weight[s.test])) for s, trial in scored
        )

    best = max(trials.entries, key=validation_metric)
    (fit,) = trials.refit([(best, 0)])
    # Held-out rows have vouched for the winner, so a collapse of its surrogate is no news.
    fit = replace(fit, warnings=fit.warnings if best.candidate.name == "logistic" else [])
    if sum(len(split.test) for split in splits) == len(y):
        fit.held_out = _on_scale_of(fit, [(s.test, best.scorer(k, 0)) for k, s in enumerate(splits)], problem)
    return fit


def _solved(
    name: str, problem: TopProblem, alpha: float | str, rng: np.random.Generator, logistic: LinearFit | None
) -> LinearFit:
    if name in ("logistic", "smooth"):
        fit = logistic or fit_logistic(problem.X, problem.y, problem.weight, alpha=alpha)
        fit = fit_smooth(problem, fit, alpha, rng) if name == "smooth" else fit
    elif name == "exact" and problem.moments is not None:
        fit = solve_exact(problem.moments, hinge_alpha(alpha, problem.whitening, problem.counts))
    else:
        fit = solve(problem, name, alpha, rng)
    return with_threshold(fit, problem) if problem.measure.needs_threshold else fit


def _splits(problem: TopProblem, rng: np.random.Generator) -> tuple[list[Split], Array]:
    """Splits of a bounded number of rows, and weights for all rows that undo the cap on each class."""
    classes = [rows[:_MOST_ROWS] for rows in class_rows(problem.y, rng=rng)]
    weight = (problem.counts / [len(rows) for rows in classes])[problem.y.astype(np.intp)]
    weight *= 1 if problem.weight is None else problem.weight
    fold = deal(classes, _FOLDS, len(problem.y))
    wanted = [k for k in range(_FOLDS) if k * min(map(len, classes)) < _FOLDS * _ENOUGH_HELD_OUT]
    return [Split.without([k, _FOLDS], fold, fold == k) for k in wanted], weight


def _on_scale_of(
    fit: LinearFit, folds: list[tuple[Array, LinearFit]], problem: TopProblem
) -> tuple[Array, Array]:
    """Each fold's held-out scores, moved to the mean and spread of the final fit's."""
    wanted, scores = fit.scores(problem.X), []
    for held, fold_fit in folds:
        found = fold_fit.scores(problem.X)
        scores.append((found[held] - found.mean()) * (wanted.std() / (found.std() or 1)) + wanted.mean())
    return problem.positions[np.concatenate([held for held, _ in folds])], np.concatenate(scores)
