"""Training a linear scorer for AUC: which solver takes which loss, and running it.

Every solver minimises  mean over pairs of φ(s₊ − s₋) + (alpha / 2) · ‖w‖²  in scaled columns.
The square loss counts half, as in Gao, Jin, Zhu and Zhou (2013).
"""

from dataclasses import replace
from functools import partial

import numpy as np

from metricfit._errors import InputError, check_choice, quote
from metricfit._objectives.formula import LossLike, parse_loss
from metricfit._objectives.pairwise import PAIRWISE_LOSSES, PairwiseObjective, loss_name, pairwise_objective
from metricfit._sampling import deal
from metricfit._solvers.exact import NEEDS_BOTH_CLASSES, choose_alpha, solve_conjugate, solve_exact
from metricfit._solvers.logistic import Curvature, Descent, fit_logistic
from metricfit._solvers.moments import ClassMoments, fold_moments, pooled
from metricfit._solvers.nonsmooth import falls_short, minimise_cutting_plane, minimise_subgradient
from metricfit._solvers.opauc import DEFAULT_RANK, OPAUC, WIDEST_FULL
from metricfit._solvers.scaling import (
    LinearFit,
    ScaledMatrix,
    ScoreLoss,
    class_counts,
    class_rows,
    class_shares,
    sampled_fences,
)
from metricfit._solvers.streams import BlockStream, feed
from metricfit._types import Array, Matrix
from metricfit.metrics._definitions import AUC_SOLVERS

Ridge = float | str  # A number, or "auto".

STREAM_SOLVERS = ("exact", "opauc", "opauc-sketch")
# Not a pairwise loss: logistic regression in which each class has half the weight.
UNI_LOG = "uni-log"

_NARROW = 512  # Up to this width, moments are always used, and are small enough to keep with the fit.
_DEFAULT_LOSS = {"lbfgs": "logistic", "cutting-plane": "hinge", "subgradient": "hinge"}
_SMOOTH = ("lbfgs", "cutting-plane", "subgradient")
_SOLVERS_OF = {"square": AUC_SOLVERS, "hinge": ("cutting-plane", "subgradient"), UNI_LOG: ("lbfgs",)}


def resolve_solver(solver: str, loss: LossLike) -> tuple[str, LossLike]:
    """Settle "auto" and the loss's spelling. The default loss, "square", gives way to the solver's."""
    check_choice("solver", solver, ("auto", *AUC_SOLVERS))
    if isinstance(loss, str) and loss.lower().replace("_", "-") == UNI_LOG:
        name = loss = UNI_LOG
    elif named := loss_name(loss):
        name = loss = _DEFAULT_LOSS.get(solver, named) if named == "square" else named
    else:
        loss = parse_loss(loss)
        name = loss.name or loss.text
        if name in PAIRWISE_LOSSES or name == "q_norm_hinge":
            return resolve_solver(solver, name.replace("q_norm_hinge", "q-norm"))
    valid = _SOLVERS_OF.get(name, _SMOOTH)
    if solver not in ("auto", *valid):
        raise InputError(
            f"The solver {quote(solver)} cannot minimise the loss {quote(name)}. "
            f"Valid solvers for it: auto, {', '.join(valid)}."
        )
    return valid[0] if solver == "auto" else solver, loss


def fit_auc(
    X: Matrix,
    y: Array,
    weight: Array | None = None,
    *,
    solver: str,
    loss: LossLike = "square",
    alpha: Ridge = "auto",
    seed: int = 0,
    q: float = 3,
    step: float | str = "auto",
    rank: int = DEFAULT_RANK,
) -> LinearFit:
    """Train on finite dense or CSR rows. `q` is for the q-norm hinge; `step` and `rank` are for OPAUC."""
    solver, loss = resolve_solver(solver, "hinge" if q == 1 and loss_name(loss) == "q-norm" else loss)
    if not class_counts(y, weight).all():
        raise InputError(NEEDS_BOTH_CLASSES)
    if solver == "exact":
        return _fit_exact(X, y, weight, alpha, seed)
    if solver in STREAM_SOLVERS:
        stream = auc_stream(X.shape[1], solver=solver, alpha=alpha, seed=seed, step=step, rank=rank)
        return feed(stream, X, y, weight, seed)
    if loss == UNI_LOG:
        return replace(fit_logistic(X, y, class_shares(y, weight), alpha=alpha), solver=solver)
    objective = pairwise_objective(loss, q=q)  # type: ignore[arg-type]
    if solver == "lbfgs" and isinstance(objective, PairwiseObjective):
        return _fit_smooth(X, y, weight, objective, alpha, seed)
    if isinstance(alpha, str):
        alpha = max(_fit_exact(X, y, weight, "auto", seed).alpha / 2, 1e-4)
    matrix = ScaledMatrix(X, class_shares(y, weight) / 2)
    return _fit_kinked(matrix, partial(objective, y=y, weight=weight), alpha, solver)


def auc_stream(
    d: int,
    *,
    solver: str,
    alpha: Ridge = "auto",
    seed: int = 0,
    step: float | str = "auto",
    rank: int = DEFAULT_RANK,
) -> BlockStream:
    """A solver that takes rows a chunk at a time. "auto" is exact wherever d × d matrices are practical."""
    if solver == "auto":
        solver = "exact" if d <= WIDEST_FULL else "opauc-sketch"
    if check_choice("solver", solver, STREAM_SOLVERS) != "opauc-sketch" and d > WIDEST_FULL:
        remedy = 'fit, or the solver "opauc-sketch"' if solver == "exact" else '"opauc-sketch" or "exact"'
        raise InputError(
            f"Taking rows a chunk at a time, the solver {quote(solver)} keeps d × d matrices, so it takes "
            f"up to {WIDEST_FULL} columns, not {d}. Use {remedy}."
        )
    if solver != "exact":
        return BlockStream(OPAUC(d, alpha, step, None if solver == "opauc" else rank, seed), d)
    return BlockStream(_ExactLearner(d, alpha), d)


class _ExactLearner:
    """The exact solver as a learner of blocks. Each class's rows are dealt to its folds in turn."""

    def __init__(self, d: int, alpha: Ridge) -> None:
        affordable = 5 if d <= 1600 else 2  # Each fold costs 16 · d² bytes.
        self.folds = [ClassMoments(d) for _ in range(affordable if isinstance(alpha, str) else 1)]
        self.alpha = alpha

    def learn(self, X: Matrix, y: Array, weight: Array | None) -> None:
        count, seen = len(self.folds), np.sum([part.rows for part in self.folds], axis=0)
        fold = deal(class_rows(y, weight), count, len(y), seen) % count if count > 1 else None
        parts = fold_moments(X, y, weight, fold, count)
        if seen.any():
            for total, part in zip(self.folds, parts):
                total.merge(part)
        else:
            self.folds = parts

    def result(self) -> LinearFit:
        alpha = choose_alpha(self.folds) if isinstance(self.alpha, str) else self.alpha
        return solve_exact(pooled(self.folds), alpha)


def _fit_exact(X: Matrix, y: Array, weight: Array | None, alpha: Ridge, seed: int) -> LinearFit:
    rows, d = X.shape
    # Moments cost about (rows + d) · d² operations at the rate of a matrix product. Conjugate gradients
    # cost about a hundred reads of the stored values, each operation some forty times dearer.
    if d > _NARROW and (d > WIDEST_FULL or (rows + 10 * d) * d**2 > 4000 * X.size):
        return solve_conjugate(ScaledMatrix(X, class_shares(y, weight) / 2), y, weight, alpha, seed)
    learner = _ExactLearner(d, alpha)
    learner.learn(X, y, weight)
    return replace(learner.result(), learner=learner if d <= _NARROW else None)


def fit_exact_unchecked(X: Matrix, y: Array, alpha: Ridge) -> LinearFit | None:
    """The exact solution in one read of unchecked rows. None unless their moments rule out wild cells."""
    if not isinstance(X, np.ndarray) or X.shape[1] > _NARROW:
        return None
    learner = _ExactLearner(X.shape[1], alpha)
    learner.learn(X, y, None)
    with np.errstate(all="ignore"):
        total = pooled(learner.folds)
    if sampled_fences(X, None).contain(np.array([total.low, total.high])) and np.isfinite(total.mean).all():
        return replace(learner.result(), learner=learner)
    return None


def _fit_smooth(
    X: Matrix, y: Array, weight: Array | None, objective: PairwiseObjective, alpha: Ridge, seed: int
) -> LinearFit:
    """L-BFGS from the exact solution. "auto" takes that one's ridge, times this loss's mean curvature."""
    shares = class_shares(y, weight)
    matrix, exact = ScaledMatrix(X, shares / 2), _fit_exact(X, y, weight, alpha, seed)
    w = matrix.scaled(exact)[0]
    with np.errstate(all="ignore"):
        at_zero, at_exact = (objective(matrix.scores(v), y, weight)[0] for v in (0 * w, w))
    if not np.isfinite(at_zero) or np.isnan(at_exact):
        raise InputError("The loss is not defined at every margin. It must be finite for all real t.")
    descent = Descent(matrix, lambda scores: objective(scores, y, weight), w * (at_exact < at_zero), 0.0)
    ridge = exact.alpha if isinstance(alpha, str) else alpha
    for round_, steps in enumerate((4, 8, 16, 400)):
        h = np.maximum(objective.hessian_diagonal(descent.scores, y, weight), 0)
        h = h + 0.02 * h.sum() * shares if h.any() else shares  # A loss can be flat or concave in places.
        if isinstance(alpha, str) and round_ < 2:
            ridge = exact.alpha * float(np.clip(h.sum() / 2, 0.01, 10))
        converged = descent.run(Curvature(matrix, h), ridge, steps, tolerance=1e-9)
        if converged and round_:
            break
    return matrix.unscaled(descent.w, 0.0, "lbfgs", ridge).warn_unless(converged)


def _fit_kinked(matrix: ScaledMatrix, loss: ScoreLoss, alpha: float, solver: str) -> LinearFit:
    def checked(scores: Array) -> tuple[float, Array]:
        value, slopes = loss(scores)
        if not np.isfinite(value + slopes.sum()):
            raise InputError(f'The loss is not finite at a margin that "{solver}" tried. Use "lbfgs".')
        return value, slopes

    if solver == "subgradient":
        w = minimise_subgradient(matrix, checked, alpha=alpha)
        converged = not falls_short(matrix, checked, w, alpha=alpha)
    else:
        w, _, converged, _ = minimise_cutting_plane(matrix, checked, alpha=alpha)
    return matrix.unscaled(w, 0.0, solver, alpha).warn_unless(converged)
