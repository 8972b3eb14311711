"""One-pass AUC optimisation, and its low-rank form (Gao, Jin, Zhu and Zhou 2013).

Each row updates its own class's moments. With the other class's mean c and covariance S, and u = x − c:

    w ← w − γ · (alpha · w − y · u + u (u·w) + S w)

We take the steps in scaled columns, default to γ = 1 / (alpha + the running maximum of ‖u‖² + tr S),
and return an average of the iterates in which step t counts t times.
"""

import numpy as np

from metricfit._errors import InputError
from metricfit._jit import kernel
from metricfit._saved import saved_array, saved_count, saved_number
from metricfit._solvers.blocks import BlockStream, RunningScales
from metricfit._solvers.exact import NEEDS_BOTH_CLASSES
from metricfit._solvers.result import LinearFit
from metricfit._solvers.ridge import effective_pairs
from metricfit._types import Array, State

WIDEST_FULL = 4096
DEFAULT_RANK = 50


class OPAUC:
    """The learner. `second` holds each class's scatter, or with a `rank` a sketch Y with YᵀY ≈ scatter."""

    def __init__(self, d: int, alpha: float | str, step: float | str, rank: int | None, seed: int) -> None:
        self.alpha, self.step, self.rank, self.seed = alpha, step, rank, seed
        self.scales = RunningScales(d)
        self.totals = np.zeros((2, 2))  # Each class's rows and weight.
        self.mean = np.zeros((2, d))
        self.second = np.zeros((2, rank or d, d))
        self.drawn = np.zeros((2, rank or 0))  # Each class's weighted sum of random vectors.
        self.w, self.average = np.zeros(d), np.zeros(d)
        self.pace = np.zeros(2)  # The steps taken, and the running maximum.

    def learn(self, X: Array, y: Array, weight: Array) -> None:
        rng = np.random.default_rng([self.seed, int(abs(self.scales.rows.sum())), 3])
        draws = rng.standard_normal((len(X), self.rank or 0)) / np.sqrt(self.rank or 1)
        self.scales.update(X, y, weight)
        step = 0.0 if isinstance(self.step, str) else self.step
        classes = self.totals, self.mean, self.second, self.drawn
        path = self.w, self.average, self.pace
        _learn(X, y, weight, draws, self.scales.inverse(), self._alpha(), step, *classes, *path)

    def result(self) -> LinearFit:
        if not self.scales.weight.all():
            raise InputError(NEEDS_BOTH_CLASSES)
        if not np.abs(self.average).max(initial=0) < 1e6:
            raise InputError(f'OPAUC diverged with step={self.step}. Use a smaller step, or step="auto".')
        return self.scales.fit(self.average, "opauc-sketch" if self.rank else "opauc", self._alpha())

    def _alpha(self) -> float:
        """The automatic ridge fades as rows arrive, down to the size of the sketch's own noise."""
        if not isinstance(self.alpha, str):
            return self.alpha
        ridge = 3 / effective_pairs(np.maximum(self.scales.rows, 3))
        return ridge + (0.1 * np.count_nonzero(self.scales.inverse()) / self.rank if self.rank else 0.0)


class OPAUCStream(BlockStream):
    """OPAUC over chunks of any size. With a `rank`, time per row and memory are O(rank · d), not O(d²)."""

    def __init__(
        self,
        d: int,
        *,
        alpha: float | str = "auto",
        step: float | str = "auto",
        rank: int | None = None,
        seed: int = 0,
    ) -> None:
        if rank is None and d > WIDEST_FULL:
            raise InputError(
                f'The "opauc" solver keeps d × d matrices, so it takes up to {WIDEST_FULL} columns, '
                f'not {d}. Use "opauc-sketch" or "exact".'
            )
        super().__init__(OPAUC(d, alpha, step, rank, seed), d)
        self._settings = {"alpha": alpha, "step": step, "rank": rank, "seed": seed}

    def to_state(self) -> State:
        return {**self._settings, "progress": self.progress()}

    @classmethod
    def from_state(cls, state: State) -> "OPAUCStream":
        progress, rank = state.get("progress"), state.get("rank")
        second = progress.get("learner.second") if isinstance(progress, dict) else None
        _, height, d = saved_array(second, np.float64, 2, None, None).shape
        if height != (d if rank is None else saved_count(rank, 1)):
            raise ValueError("the stream's rank does not match its arrays")
        alpha, step = (
            "auto" if state.get(k) == "auto" else saved_number(state.get(k), 0) for k in ("alpha", "step")
        )
        stream = cls(d, alpha=alpha, step=step, rank=rank, seed=saved_count(state.get("seed")))
        stream.restore(progress)
        return stream


@kernel(reorder=True)
def _learn(
    X: Array,
    y: Array,
    weight: Array,
    draws: Array,
    inverse: Array,
    alpha: float,
    step: float,
    totals: Array,
    mean: Array,
    second: Array,
    drawn: Array,
    w: Array,
    average: Array,
    pace: Array,
) -> None:
    """One step for each row. Moments are in the columns' own units and `w` in scaled ones."""
    d, sketched = X.shape[1], draws.shape[1] > 0
    u, coef, product = np.empty(d), np.empty(d), np.empty(d)
    for i in range(len(X)):
        own = 1 if y[i] else 0
        other = 1 - own
        totals[own, 0] += 1
        totals[own, 1] += weight[i]
        share = weight[i] / totals[own, 1]
        for j in range(d):
            u[j] = X[i, j] - mean[own, j]
            mean[own, j] += share * u[j]
        for r in range(second.shape[1]):
            if sketched:
                draw = np.sqrt(weight[i]) * draws[i, r]
                factor = (1 - share) * draw - share * drawn[own, r]
                drawn[own, r] += draw
            else:
                factor = (1 - share) * weight[i] * u[r]
            for j in range(d):
                second[own, r, j] += factor * u[j]
        if totals[other, 1] == 0:
            continue

        size = margin = 0.0
        for j in range(d):
            u[j] = (X[i, j] - mean[other, j]) * inverse[j]
            coef[j] = w[j] * inverse[j]
            size += u[j] * u[j]
            margin += u[j] * w[j]
        trace = _multiply(second[other], sketched, coef, inverse, product) / totals[other, 1]
        importance = share * totals[own, 0]  # The row's weight over its class's mean weight.
        pace[0] += 1
        pace[1] = max(pace[1], importance * (size + trace))
        rate = importance * (step if step > 0 else 1 / max(importance * alpha + pace[1], 1e-300))
        residual, per_weight, later = margin - (2 * own - 1), 1 / totals[other, 1], 2 / (pace[0] + 1)
        for j in range(d):
            w[j] -= rate * (alpha * w[j] + residual * u[j] + product[j] * inverse[j] * per_weight)
            average[j] += later * (w[j] - average[j])


@kernel(reorder=True)
def _multiply(second: Array, sketched: bool, coef: Array, inverse: Array, product: Array) -> float:
    """Put scatter @ coef in `product`, and return the scatter's trace in scaled columns."""
    d, trace = len(coef), 0.0
    for j in range(d):
        product[j] = 0.0
    for r in range(len(second)):
        if sketched:
            factor = 0.0
            for j in range(d):
                factor += second[r, j] * coef[j]
                trace += (second[r, j] * inverse[j]) ** 2
        else:
            factor = coef[r]
            trace += second[r, r] * inverse[r] ** 2
        for j in range(d):
            product[j] += factor * second[r, j]
    return trace
