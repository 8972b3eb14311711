"""Growing one tree model on the columns worth trying, in memory or in stages, until held-out rows stop it."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import metricfit._sparse as sp
from metricfit._learners.trees import booster
from metricfit._learners.trees.bins import BinnedMatrix
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.histograms import BinnedColumns
from metricfit._learners.trees.lightgbm import Booster, TreeRows, boosting, library
from metricfit._learners.trees.params import TreeParams
from metricfit._learners.trees.symmetric import SymmetricBooster
from metricfit._runtime import time_left
from metricfit._types import Array, Matrix

_MOST_COLUMNS, _FEWEST_COLUMNS, _FEWEST_FOR_A_TREE = 2000, 600, 64
_SCREENED_CELLS = 2**22
_RANKS = 8


def useful_columns(X: Matrix, y: Array, categorical: Sequence[int]) -> Array | None:
    """The columns to keep, in order, or None for all. Categories are always kept."""
    rows, columns = X.shape
    if sp.issparse(X):
        limit = int(np.clip(rows // 16, _FEWEST_COLUMNS, _MOST_COLUMNS))
        kept = _screen_sparse(X, y, limit) if columns > limit and X.nnz else None
    else:
        limit = int(np.clip(rows // 2, _FEWEST_COLUMNS, _MOST_COLUMNS))
        wide = isinstance(X, np.ndarray) and columns - len(categorical) > limit
        kept = _screen_dense(X, y, limit, categorical) if wide else None
    return None if kept is None else np.union1d(kept, np.array(categorical, int))


def thinned_settings(X: Matrix, settings: Mapping[str, Any]) -> dict[str, float]:
    """LightGBM's settings that give each tree of a short, dense table one column for every two rows.

    Screening down to so few would lose what many weak columns say together.
    """
    share = max(X.shape[0] / 2, _FEWEST_FOR_A_TREE) / max(X.shape[1], 1)
    if not isinstance(X, np.ndarray) or share >= settings.get("feature_fraction", 1):
        return {}
    by_node = min(settings.get("feature_fraction_bynode", 1) / share, 1)
    return {"feature_fraction": share, "feature_fraction_bynode": by_node}


def _screen_sparse(X: Matrix, y: Array, limit: int) -> Array:
    """The fullest columns, and those whose presence or sum is most closely tied to the label."""
    present = np.flatnonzero(np.bincount(X.indices))
    place = np.zeros(X.shape[1], np.intp)
    place[present] = np.arange(len(present))
    column = place[X.indices]
    residual = np.repeat(y - y.mean(), np.diff(X.indptr))
    values = np.nan_to_num(X.data).astype(np.float64)
    counts = np.bincount(column)
    by_presence = np.bincount(column, residual) ** 2 / (counts + 10)
    squares = np.bincount(column, values**2) * (1 + 10 / counts)
    by_sum = np.bincount(column, residual * values) ** 2 / np.maximum(squares, 1e-300)
    association = np.maximum(by_presence, by_sum)
    association[np.argsort(-counts, kind="stable")[: limit // 3]] = np.inf
    return present[np.argsort(-association, kind="stable")[:limit]]


def _screen_dense(X: Array, y: Array, limit: int, categorical: Sequence[int]) -> Array:
    """The numbers whose rank, distance from the middle rank or absence is most closely tied to the label."""
    step, residual = max(_SCREENED_CELLS // len(X), 1), (y - y.mean()).astype(np.float32)
    association = np.concatenate(
        [_association(X[:, at : at + step], residual) for at in range(0, X.shape[1], step)]
    )
    association[list(categorical)] = -np.inf
    return np.argsort(-association, kind="stable")[:limit]


def _association(X: Array, residual: Array) -> Array:
    missing = np.isnan(X)
    places = (len(X) - missing.sum(axis=0)) * np.arange(1, _RANKS)[:, None] // _RANKS
    rank = np.zeros(X.shape, np.float32)
    for cut in np.take_along_axis(np.sort(X, axis=0), places, axis=0):
        rank += (cut < X).view(np.int8) - (cut > X).view(np.int8)
    strengths = []
    for shape in (rank, np.abs(rank), missing.astype(np.float32)):
        shape = shape - shape.mean(axis=0)
        strengths.append((residual @ shape) ** 2 / np.maximum(np.einsum("ij,ij->j", shape, shape), 1e-6))
    return np.max(strengths, axis=0)


_HISTOGRAM_MB = 64  # Large trees on many columns would otherwise take gigabytes.
_MOST_CELLS = 2**26
_FIXED: dict[str, object] = {
    "metric": "none",
    "histogram_pool_size": _HISTOGRAM_MB,
    "verbosity": -1,
    # LightGBM would otherwise choose a layout by timing both, and a seed would not repeat a run.
    "deterministic": True,
    "force_row_wise": True,
}


@dataclass
class _Bagged:
    """The mean of some boosters, which see only the `kept` columns."""

    members: list[Booster]
    kept: Array | None
    shift: float  # Added to the scores at the start.

    def set_step(self, leaves: int, rate: float) -> None:
        for member in self.members:
            member.set_step(leaves, rate)

    def boost(self) -> None:
        for member in self.members:
            member.boost()

    def pop_forest(self) -> Forest:
        forests = [member.pop_forest() for member in self.members]
        mean = Forest.weighted_sum(forests, np.full(len(forests), 1 / len(forests)), self.shift)
        self.shift = 0.0
        if self.kept is not None:
            mean.trees.column[:] = self.kept[mean.trees.column]
        return mean


@contextmanager
def in_memory(params: TreeParams, rows: TreeRows, seed: int, threads: int) -> Iterator[Booster]:
    """LightGBM keeps one thread count for the whole process, so boosters that overlap must agree on it."""
    if (kept := useful_columns(rows.X, rows.y, rows.categorical)) is not None:
        coded = np.searchsorted(kept, rows.categorical).tolist()
        signs = {at: rows.monotone[j] for at, j in enumerate(kept.tolist()) if j in rows.monotone}
        rows = replace(rows, X=rows.X[:, kept], categorical=coded, monotone=signs)
    rows, shift = _balance_weights(rows)
    shared = _FIXED | params.settings | {"num_threads": threads if len(rows.y) >= params.threads_from else 1}
    shared |= thinned_settings(rows.X, shared) if params.thinned else {}
    columns = None if params.symmetric else _binned_columns(params, rows, shared)
    with ExitStack() as stack:
        members: list[Booster] = []
        for bag in range(params.bags):
            settings = shared | {"num_leaves": params.leaves_at(0), "seed": (seed + 7919 * bag) % 2**31}
            if params.symmetric:
                members.append(SymmetricBooster(settings, rows))
            elif columns:
                members.append(booster.LeafwiseBooster(settings, rows, columns, params.objective))
            else:
                members.append(stack.enter_context(boosting(settings, rows, params.objective)))
        yield _Bagged(members, kept, shift if rows.start is None else 0.0)


def _binned_columns(
    params: TreeParams, rows: TreeRows, settings: Mapping[str, object]
) -> BinnedColumns | None:
    """The binned rows, unless LightGBM must grow the trees: it keeps constraints, and bounds its memory."""
    if rows.monotone or isinstance(rows.X, BinnedMatrix) or math.prod(rows.X.shape) > _MOST_CELLS:
        return None
    columns = booster.binned(rows, settings)
    return columns if 8 * params.leaves * int(columns.layouts["slots"].sum()) <= _HISTOGRAM_MB << 20 else None


def _balance_weights(rows: TreeRows) -> tuple[TreeRows, float]:
    """The rows with weights that average 1 in each class, and the shift in log odds that makes up for it.

    Leaves are regularised by their weight. Weights that undo a per-class sample would hide from
    them how many rows of the rarer class there really are.
    """
    y, weight, usual, start = rows.y, rows.weight, rows.usual, rows.start
    if weight is None:
        return rows, 0.0
    if usual is None:
        usual = np.bincount(y, weight, minlength=2) / np.maximum(np.bincount(y, minlength=2), 1)
        usual[usual == 0] = 1.0
    if rows.flips:  # Flips are no shift of the log odds, so both classes get the same factor.
        usual = np.full(2, usual.min())
    within, shift = weight / usual[y.astype(int)], float(np.log(usual[1]) - np.log(usual[0]))
    plain = np.allclose(within, 1.0)
    return replace(
        rows, weight=None if plain else within, start=None if start is None else start - shift
    ), shift


@dataclass(frozen=True)
class Draws:
    """Where boosting in stages gets its rows."""

    base: float  # The log odds of the rows' positive rate.
    rounds: int  # Of each stage.
    draw: Callable[[Forest], TreeRows]  # From the trees so far to a fresh sample, with its scores.
    # Trees grown on a sample, made to treat a raw row as they treat it when drawn.
    snap_thresholds: Callable[[Forest], Forest]


class _Staged:
    """A booster that draws new rows every few rounds."""

    def __init__(
        self, params: TreeParams, draws: Draws, so_far: Sequence[Forest], seed: int, threads: int
    ) -> None:
        self._params, self._draws, self._seed, self._threads = params, draws, seed, threads
        self._pieces, self._popped = list(so_far) or [Forest(offset=draws.base)], len(so_far)
        self._tuning = params.leaves_at(0), params.rate_at(0)
        self._booster: Booster | None = None
        self._rounds = 0
        self.stage = ExitStack()

    def set_step(self, leaves: int, rate: float) -> None:
        self._tuning = leaves, rate
        if self._booster:
            self._booster.set_step(leaves, rate)

    def boost(self) -> None:
        if self._booster is None or self._rounds == self._draws.rounds:
            self._collect()
            self.stage.close()
            self._booster, self._rounds = None, 0  # Its rows go before the next ones are drawn.
            rows, seed = self._draws.draw(Forest.total(self._pieces)), self._seed + len(self._pieces)
            self._booster = self.stage.enter_context(in_memory(self._params, rows, seed, self._threads))
            self._booster.set_step(*self._tuning)
        self._booster.boost()
        self._rounds += 1

    def pop_forest(self) -> Forest:
        self._collect()
        new, self._popped = self._pieces[self._popped :], len(self._pieces)
        return Forest.total(new)

    def _collect(self) -> None:
        if self._booster:
            self._pieces.append(self._draws.snap_thresholds(self._booster.pop_forest()))


@contextmanager
def in_stages(
    params: TreeParams, draws: Draws, so_far: Sequence[Forest], seed: int, threads: int
) -> Iterator[Booster]:
    staged = _Staged(params, draws, so_far, seed, threads)
    with staged.stage:
        yield staged


CHECKPOINTS = [round(2 ** (step / 2)) for step in range(6, 40)]  # 8, 11, 16, 23, 32, ...
_AHEAD = 4


@dataclass
class Grown:
    """A tree model at each of its checkpoints."""

    rounds: list[int] = field(default_factory=list)
    held_out_scores: list[Array] = field(default_factory=list)
    added: list[Forest] = field(default_factory=list)  # What each checkpoint added to the one before.
    late: bool = False  # Whether the deadline cut it short, or hurried it.

    def forest(self, rounds: int | None = None) -> Forest:
        """The model at the last checkpoint within `rounds`, or at the very last."""
        count = None if rounds is None else max(1, sum(r <= rounds for r in self.rounds))
        return Forest.total(self.added[:count])


def unavailable() -> str | None:
    """Why LightGBM cannot be loaded, or None if it can."""
    try:
        library()
    except Exception as error:  # A broken install can fail in any way, and `auto` must go on without it.
        return f"{type(error).__name__}: {error}"
    return None


def grow(
    params: TreeParams,
    rows: TreeRows | Draws,
    *,
    seed: int,
    held_out: Matrix | None = None,
    validation_metric: Callable[[Array], float] | None = None,
    rounds: int | None = None,
    threads: int = 1,
    after: Grown | None = None,
) -> Grown:
    """Boost one tree model, from the start or `after` earlier growth. Scores are log odds.

    Grow up to `rounds`, by default the limit in `params`. Stop early once `validation_metric` of
    `held_out` (higher is better), stops gaining, or at the deadline.
    """
    before, last = after or Grown(), rounds or params.most_rounds
    grown = Grown(list(before.rounds), list(before.held_out_scores), list(before.added), before.late)
    history = []
    done = grown.rounds[-1] if after else 0
    scores = grown.held_out_scores[-1] if after else np.zeros(0 if held_out is None else held_out.shape[0])
    with _booster(params, rows, before.added, seed + done, threads) as booster:
        started, first, over = time.monotonic(), done, False
        for checkpoint in [*(r for r in CHECKPOINTS if done < r < last), last]:
            # If the end is out of reach, take the larger steps that would have come later.
            if validation_metric is not None and done > first:
                grown.late |= (time.monotonic() - started) / (done - first) * (last - done) > time_left()
            size, pace = (_AHEAD * checkpoint, math.inf) if grown.late else (checkpoint, checkpoint)
            booster.set_step(params.leaves_at(size), params.rate_at(pace))
            while done < checkpoint and not over:
                booster.boost()
                done += 1
                over = done < last and time_left() <= 0
            grown.late |= over
            grown.added.append(booster.pop_forest())
            if held_out is not None:
                scores = scores + grown.added[-1].score(held_out)
            grown.rounds.append(done)
            grown.held_out_scores.append(scores)
            # Earlier values could stop nothing.
            if validation_metric is not None and 3 * checkpoint >= params.least_rounds:
                history.append(validation_metric(scores))
            if over or (checkpoint >= params.least_rounds and _stalled(history)):
                break
    return grown


def _booster(
    params: TreeParams, rows: TreeRows | Draws, so_far: Sequence[Forest], seed: int, threads: int
) -> AbstractContextManager[Booster]:
    if isinstance(rows, Draws):
        return in_stages(params, rows, so_far, seed, threads)
    start = Forest.total(so_far).score(rows.X) if so_far else None
    return in_memory(params, replace(rows, start=start), seed, threads)


def _stalled(history: list[float]) -> bool:
    """Whether the last two checkpoints both fall short of the mean of the two before.

    A tie is no evidence, and neither is failing to repeat one lucky value from long ago.
    """
    return len(history) >= 4 and max(history[-2:]) < sum(history[-4:-2]) / 2
