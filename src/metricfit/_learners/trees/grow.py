"""Growing one tree model on the columns worth trying, in memory or in stages, until held-out rows stop it."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from metricfit._learners.trees.bins import BinnedMatrix
from metricfit._learners.trees.booster import Booster, TreeRows
from metricfit._learners.trees.forest import Forest
from metricfit._learners.trees.leafwise import LeafwiseBooster, binned
from metricfit._learners.trees.params import TreeParams
from metricfit._learners.trees.symmetric import SymmetricBooster
from metricfit._runtime import time_left
from metricfit._types import Array, Matrix

_MOST_COLUMNS, _FEWEST_COLUMNS, _FEWEST_FOR_A_TREE = 2000, 600, 64
_SCREENED_CELLS = 2**22
_RANKS = 8
CHECKPOINTS = [round(2 ** (step / 2)) for step in range(6, 40)]  # 8, 11, 16, 23, 32, ...
_AHEAD = 4  # A model that is late takes the trees of a round so many times as far on.


def useful_columns(X: Matrix, y: Array, categorical: Sequence[int]) -> Array | None:
    """The columns to keep, in order, or None for all. Categories are always kept."""
    rows, columns = X.shape
    if isinstance(X, BinnedMatrix):
        return None
    if isinstance(X, np.ndarray):
        limit = int(np.clip(rows // 2, _FEWEST_COLUMNS, _MOST_COLUMNS))
        kept = _screen_dense(X, y, limit, categorical) if columns - len(categorical) > limit else None
    else:
        limit = int(np.clip(rows // 16, _FEWEST_COLUMNS, _MOST_COLUMNS))
        kept = _screen_sparse(X, y, limit) if columns > limit and X.nnz else None
    return None if kept is None else np.union1d(kept, np.array(categorical, int))


def thinned_settings(X: Matrix, settings: Mapping[str, Any]) -> dict[str, float]:
    """The settings that give each tree of a short, dense table one column for every two rows.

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


class _InMemory:
    """A booster on the useful columns of some rows."""

    def __init__(self, params: TreeParams, rows: TreeRows, seed: int) -> None:
        self._kept = kept = useful_columns(rows.X, rows.y, rows.categorical)
        if kept is not None:
            coded = np.searchsorted(kept, rows.categorical).tolist()
            signs = {at: rows.monotone[j] for at, j in enumerate(kept.tolist()) if j in rows.monotone}
            rows = replace(rows, X=rows.X[:, kept], categorical=coded, monotone=signs)
        rows, shift = _balance_weights(rows)
        self._offset = shift if rows.start is None else 0.0
        settings = params.settings | (thinned_settings(rows.X, params.settings) if params.thinned else {})
        settings |= {"objective": params.objective, "seed": seed % 2**31}
        self._booster: Booster = (
            SymmetricBooster(settings, rows)
            if params.symmetric
            else LeafwiseBooster(settings, rows, binned(rows, settings))
        )

    def boost(self, leaves: int, rate: float) -> None:
        self._booster.boost(leaves, rate)

    def pop_forest(self) -> Forest:
        forest = Forest.weighted_sum([self._booster.pop_forest()], [1], self._offset)
        self._offset = 0.0
        if self._kept is not None:
            forest.trees.column[:] = self._kept[forest.trees.column]
        return forest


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
    weight = None if np.allclose(within, 1.0) else within
    return replace(rows, weight=weight, start=None if start is None else start - shift), shift


@dataclass(frozen=True)
class Draws:
    """Where boosting in stages gets its rows."""

    base: float  # The log odds of the rows' positive rate.
    rounds: int  # Of each stage.
    draw: Callable[[Forest], TreeRows]  # From the trees so far to a fresh sample, with its scores.
    snap_thresholds: Callable[[Forest], Forest]  # See `Bins.snap_thresholds`.


class _Staged:
    """A booster that draws new rows every few rounds."""

    def __init__(self, params: TreeParams, draws: Draws, so_far: Sequence[Forest], seed: int) -> None:
        # The rows were drawn by their gradients, and a second such draw would only add noise.
        self._params = replace(params, settings=params.settings | {"sampling_threshold": 0})
        self._draws, self._seed = draws, seed
        self._pieces, self._popped = list(so_far) or [Forest(offset=draws.base)], len(so_far)
        self._booster: _InMemory | None = None
        self._rounds = 0

    def boost(self, leaves: int, rate: float) -> None:
        if self._booster is None or self._rounds == self._draws.rounds:
            self._collect()
            self._booster, self._rounds = None, 0  # Its rows go before the next ones are drawn.
            rows = self._draws.draw(Forest.total(self._pieces))
            self._booster = _InMemory(self._params, rows, self._seed + len(self._pieces))
        self._booster.boost(leaves, rate)
        self._rounds += 1

    def pop_forest(self) -> Forest:
        self._collect()
        new, self._popped = self._pieces[self._popped :], len(self._pieces)
        return Forest.total(new)

    def _collect(self) -> None:
        if self._booster:
            self._pieces.append(self._draws.snap_thresholds(self._booster.pop_forest()))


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


def grow(
    params: TreeParams,
    rows: TreeRows | Draws,
    *,
    seed: int,
    held_out: Matrix | None = None,
    validation_metric: Callable[[Array], float] | None = None,
    rounds: int | None = None,
    after: Grown | None = None,
) -> Grown:
    """Boost one tree model, from the start or `after` earlier growth. Scores are log odds.

    Grow up to `rounds`, by default the limit in `params`. Stop early once `validation_metric` of
    `held_out` (higher is better) stops gaining, or at the deadline.
    """
    before, last = after or Grown(), rounds or params.most_rounds
    grown = Grown(list(before.rounds), list(before.held_out_scores), list(before.added), before.late)
    history = []
    done = grown.rounds[-1] if after else 0
    scores = grown.held_out_scores[-1] if after else np.zeros(0 if held_out is None else held_out.shape[0])
    if isinstance(rows, Draws):
        booster: _Staged | _InMemory = _Staged(params, rows, before.added, seed + done)
    else:
        start = after.forest().score(rows.X) if after else None
        booster = _InMemory(params, replace(rows, start=start), seed + done)
    started, first, over = time.monotonic(), done, False
    for checkpoint in [*(r for r in CHECKPOINTS if done < r < last), last]:
        # If the end is out of reach, take the larger steps that would have come later.
        if validation_metric is not None and done > first:
            grown.late |= (time.monotonic() - started) / (done - first) * (last - done) > time_left()
        size, pace = (_AHEAD * checkpoint, math.inf) if grown.late else (checkpoint, checkpoint)
        leaves, rate = params.leaves_at(size), params.rate_at(pace)
        while done < checkpoint and not over:
            booster.boost(leaves, rate)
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


def _stalled(history: list[float]) -> bool:
    """Whether the last two checkpoints both fall short of the mean of the two before.

    A tie is no evidence, and neither is failing to repeat one lucky value from long ago.
    """
    return len(history) >= 4 and max(history[-2:]) < sum(history[-4:-2]) / 2
