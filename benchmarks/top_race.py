"""The test measure against training time, for the mini-batch and the batch solvers.

    python -m benchmarks.top_race [--plot docs/images/top-race.png] [--scaled] [DATA SET]...

All start from w = 0 on the same whitened rows, already shuffled, and minimise the same objective.
Whitening, and scoring the test rows, are outside the clock.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks import data, tables
from metricfit._solvers import top
from metricfit._solvers.nonsmooth import Steps, _Bundle, minimise_subgradient
from metricfit._solvers.scaling import ScoreLoss
from metricfit._solvers.top import solve, with_threshold
from metricfit._solvers.top_problem import TopProblem, hinge_alpha
from metricfit._types import Array
from metricfit.metrics._curve import Curve
from metricfit.metrics._measure import parse_measure, value

SETS = ("ijcnn1", "letter", "w8a", "covtype")
MEASURES = ("pauc@0.1", "prbep", "f1")
SOLVERS = ("1pmb", "2pmb", "cutting-plane", "subgradient")
CAP_SECONDS = 3.0
WITHIN = 0.01
IN_ORDER: Any = SimpleNamespace(permutation=lambda rows: rows)  # For a generator: shuffling is not timed.


@dataclass(frozen=True)
class Run:
    seconds: Array
    values: Array
    collapsed: bool
    capped: bool

    def time_to(self, target: float) -> float:
        """When the measure first reached the target; infinite if it never did."""
        return float(self.seconds[self.values >= target].min(initial=np.inf))


@contextmanager
def watching(record: Callable[[Array], None]) -> Iterator[None]:
    """Give `record` a solver's current answer at each step.

    That is the best point for cutting planes, and the averaged iterate for mini-batches. For subgradient
    descent it is the iterate while the objective falls, and otherwise the average.
    """
    advance, minimise = Steps.advance, _Bundle.minimise
    last = lowest = np.inf  # Subgradient descent's latest loss, and its least objective.

    def watched_subgradient(rows: Any, loss: ScoreLoss, **options: Any) -> Array:
        def watched_loss(scores: Array) -> tuple[float, Array]:
            nonlocal last
            last, slopes = loss(scores)
            return last, slopes

        return minimise_subgradient(rows, watched_loss, **options)

    def watched_advance(path: Steps, gradient: Array, alpha: float, radius: float) -> None:
        nonlocal lowest
        objective = last + alpha / 2 * float(path.w @ path.w)
        advance(path, gradient, alpha, radius)
        record(path.w if objective < lowest - 1e-5 else path.average)
        if path.sums[0] > 1:  # The cold start is no candidate.
            lowest = min(lowest, objective)

    def watched_minimise(bundle: _Bundle, alpha: float, proximity: float, best: Array) -> Any:
        record(best)
        return minimise(bundle, alpha, proximity, best)

    with (
        patch.object(Steps, "advance", watched_advance),
        patch.object(_Bundle, "minimise", watched_minimise),
        patch.object(top, "minimise_subgradient", watched_subgradient),
        patch.object(top, "falls_short", lambda *_, **__: False),  # A check of the answer, and no step.
    ):
        yield


def steps_within(seconds: float, problem: TopProblem, solver: str) -> list[tuple[float, Array]]:
    """The time and the answer at each step, until the solver ends or the time is up."""
    trail: list[tuple[float, Array]] = []

    def record(w: Array) -> None:
        trail.append((time.perf_counter() - start, w.copy()))
        if trail[-1][0] > seconds:
            raise TimeoutError

    with watching(record), suppress(TimeoutError):
        start = time.perf_counter()
        solve(problem, solver, "auto", IN_ORDER)
    return trail


def race(problem: TopProblem, solver: str, X_test: Array, y_test: Array) -> Run:
    """Record the answer after every step, then score the first dozen and ever fewer of the rest."""
    steps_within(0, problem, solver)  # Compiles, and whitens.
    trail = steps_within(CAP_SECONDS, problem, solver)
    alpha = hinge_alpha("auto", problem.whitening, problem.counts)
    seconds, values = [], []
    for step in np.unique(np.geomspace(1, len(trail), 40).round().astype(int)) - 1:
        fit = problem.rows.fit(trail[step][1], solver, alpha)
        fit = with_threshold(fit, problem) if problem.measure.needs_threshold else fit
        seconds.append(trail[step][0])
        values.append(value(problem.measure, Curve.of(y_test, fit.scores(X_test))))
    last = problem.rows.fit(trail[-1][1], solver, alpha)
    collapsed = bool(problem.surrogate.check_collapse(last, problem.X, problem.y, problem.weight))
    return Run(np.array(seconds), np.array(values), collapsed, seconds[-1] > CAP_SECONDS)


def cells(runs: dict[str, Run]) -> list[str]:
    """The best value, each solver's milliseconds to come near it, and 1PMB's lead over cutting planes."""
    best = max(run.values.max() for run in runs.values())
    times = {solver: run.time_to(best - WITHIN) for solver, run in runs.items()}
    shown = [f"{best:.3f}"]
    for solver, run in runs.items():
        if run.collapsed:
            shown.append(f"collapsed ({run.values[-1]:.3f})")
        elif times[solver] < np.inf:
            shown.append(f"{times[solver] * 1e3:.1f}")
        else:
            shown.append(f"{'capped' if run.capped else 'never'} ({run.values[-1]:.3f})")
    fair = all(times[solver] < np.inf and not runs[solver].collapsed for solver in ("1pmb", "cutting-plane"))
    return [*shown, f"{times['cutting-plane'] / times['1pmb']:.1f}×" if fair else "–"]


def plot(results: dict[str, dict[str, dict[str, Run]]], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 2.5 * len(results) + 0.4), layout="constrained")
    grid = figure.subplots(len(results), len(MEASURES), squeeze=False)
    for row, (name, by_measure) in zip(grid, results.items()):
        for axes, (measure, runs) in zip(row, by_measure.items()):
            best = max(run.values.max() for run in runs.values())
            for solver, run in runs.items():
                axes.plot(
                    run.seconds * 1e3, run.values, ":" if run.collapsed else "-", marker=".", label=solver
                )
            axes.axhline(best - WITHIN, color="grey", linewidth=0.7)
            axes.set(xscale="log", ylim=(best - 0.12, best + 0.01), title=f"{name}, test {measure}")
    figure.supxlabel("Training time, ms. Dotted: collapsed. Grey: 0.01 below the best value.", fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(SOLVERS))
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--plot", help="where to save the plot")
    parser.add_argument("--scaled", action="store_true", help="only standardise the columns; do not whiten")
    arguments = parser.parse_args()
    tables.header(["Data", "Measure", "Best", *(f"{solver}, ms" for solver in SOLVERS), "1pmb's lead"])
    results: dict[str, dict[str, dict[str, Run]]] = {}
    for name in arguments.sets:
        X, y = data.task(name)
        X, X_test, y, y_test = train_test_split(X, y.astype(bool), test_size=0.3, stratify=y, random_state=0)
        for measure in MEASURES:
            problem = TopProblem(X, y, None, parse_measure(measure))
            if arguments.scaled:
                problem.whitening = replace(problem.whitening, root=None)
            runs = {solver: race(problem, solver, X_test, y_test) for solver in SOLVERS}
            results.setdefault(name, {})[measure] = runs
            tables.row([name, measure, *cells(runs)])
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
