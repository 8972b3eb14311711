"""The booster that a recipe calls for: on rows in memory, or in stages on draws from more rows than fit."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from metricfit._trees import leafwise
from metricfit._trees.bins import BinnedMatrix
from metricfit._trees.booster import Booster, TreeRows, boosting
from metricfit._trees.columns import BinnedColumns
from metricfit._trees.forest import Forest
from metricfit._trees.recipes import Recipe
from metricfit._trees.screen import thinned_settings, useful_columns
from metricfit._trees.symmetric import SymmetricBooster
from metricfit._types import Array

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

    def retune(self, leaves: int, rate: float) -> None:
        for member in self.members:
            member.retune(leaves, rate)

    def boost(self) -> None:
        for member in self.members:
            member.boost()

    def hand_over(self) -> Forest:
        forests = [member.hand_over() for member in self.members]
        mean = Forest.weighted_sum(forests, np.full(len(forests), 1 / len(forests)), self.shift)
        self.shift = 0.0
        if self.kept is not None:
            mean.trees.column[:] = self.kept[mean.trees.column]
        return mean


@contextmanager
def in_memory(recipe: Recipe, rows: TreeRows, seed: int, threads: int) -> Iterator[Booster]:
    """LightGBM keeps one thread count for the whole process, so boosters that overlap must agree on it."""
    if (kept := useful_columns(rows.X, rows.y, rows.categorical)) is not None:
        coded = np.searchsorted(kept, rows.categorical).tolist()
        signs = {at: rows.monotone[j] for at, j in enumerate(kept.tolist()) if j in rows.monotone}
        rows = replace(rows, X=rows.X[:, kept], categorical=coded, monotone=signs)
    rows, shift = _within_class(rows)
    shared = _FIXED | recipe.settings | {"num_threads": threads if len(rows.y) >= recipe.threads_from else 1}
    shared |= thinned_settings(rows.X, shared) if recipe.thinned else {}
    columns = None if recipe.symmetric else _own_columns(recipe, rows, shared)
    with ExitStack() as stack:
        members: list[Booster] = []
        for bag in range(recipe.bags):
            settings = shared | {"num_leaves": recipe.leaves_at(0), "seed": (seed + 7919 * bag) % 2**31}
            if recipe.symmetric:
                members.append(SymmetricBooster(settings, rows))
            elif columns:
                members.append(leafwise.LeafwiseBooster(settings, rows, columns, recipe.objective))
            else:
                members.append(stack.enter_context(boosting(settings, rows, recipe.objective)))
        yield _Bagged(members, kept, shift if rows.start is None else 0.0)


def _own_columns(recipe: Recipe, rows: TreeRows, settings: Mapping[str, object]) -> BinnedColumns | None:
    """The binned rows, unless LightGBM must grow the trees: it keeps constraints, and bounds its memory."""
    if rows.monotone or isinstance(rows.X, BinnedMatrix) or math.prod(rows.X.shape) > _MOST_CELLS:
        return None
    columns = leafwise.binned(rows, settings)
    return columns if 8 * recipe.leaves * int(columns.shapes["slots"].sum()) <= _HISTOGRAM_MB << 20 else None


def _within_class(rows: TreeRows) -> tuple[TreeRows, float]:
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
    """Where the stages get their rows."""

    base: float  # The log odds of the rows' positive rate.
    rounds: int  # Of each stage.
    draw: Callable[[Forest], TreeRows]  # From the trees so far to a fresh sample, with its scores.
    # Trees grown on a sample, made to treat a raw row as they treat it when drawn.
    settled: Callable[[Forest], Forest]


class _Staged:
    def __init__(
        self, recipe: Recipe, draws: Draws, so_far: Sequence[Forest], seed: int, threads: int
    ) -> None:
        self._recipe, self._draws, self._seed, self._threads = recipe, draws, seed, threads
        self._pieces, self._handed_over = list(so_far) or [Forest(offset=draws.base)], len(so_far)
        self._tuning = recipe.leaves_at(0), recipe.rate_at(0)
        self._booster: Booster | None = None
        self._rounds = 0
        self.stage = ExitStack()

    def retune(self, leaves: int, rate: float) -> None:
        self._tuning = leaves, rate
        if self._booster:
            self._booster.retune(leaves, rate)

    def boost(self) -> None:
        if self._booster is None or self._rounds == self._draws.rounds:
            self._collect()
            self.stage.close()
            self._booster, self._rounds = None, 0  # Its rows go before the next ones are drawn.
            rows, seed = self._draws.draw(Forest.total(self._pieces)), self._seed + len(self._pieces)
            self._booster = self.stage.enter_context(in_memory(self._recipe, rows, seed, self._threads))
            self._booster.retune(*self._tuning)
        self._booster.boost()
        self._rounds += 1

    def hand_over(self) -> Forest:
        self._collect()
        new, self._handed_over = self._pieces[self._handed_over :], len(self._pieces)
        return Forest.total(new)

    def _collect(self) -> None:
        if self._booster:
            self._pieces.append(self._draws.settled(self._booster.hand_over()))


@contextmanager
def in_stages(
    recipe: Recipe, draws: Draws, so_far: Sequence[Forest], seed: int, threads: int
) -> Iterator[Booster]:
    staged = _Staged(recipe, draws, so_far, seed, threads)
    with staged.stage:
        yield staged
