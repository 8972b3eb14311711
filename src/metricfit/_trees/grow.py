"""Growing one tree model, stopped by the user's measure."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from metricfit._trees.booster import boosting, library
from metricfit._trees.forest import Forest
from metricfit._trees.recipes import Recipe
from metricfit._trees.screen import useful_columns
from metricfit._trees.symmetric import SymmetricBooster
from metricfit._types import Array, Matrix

_GRID = [round(2 ** (step / 2)) for step in range(6, 40)]  # 8, 11, 16, 23, 32, ...
# Threads meet several times a split. On short tables that gains little, and on a busy machine it stalls.
_ROWS_FOR_THREADS = 100_000
_FIXED: dict[str, object] = {
    "objective": "binary",
    "metric": "none",
    "histogram_pool_size": 64,  # MB. Large trees on many columns would otherwise take gigabytes.
    "verbosity": -1,
    # LightGBM would otherwise choose a layout by timing both, and a seed would not repeat a run.
    "deterministic": True,
    "force_row_wise": True,
}


@dataclass(frozen=True)
class Grown:
    """A tree model at each of its checkpoints."""

    rounds: list[int]
    held_out_scores: Array  # (checkpoints, held-out rows)
    stages: list[Forest]  # What each checkpoint added to the one before.

    def forest(self, rounds: int | None = None) -> Forest:
        """The model at the last checkpoint within `rounds`, or at the very last."""
        stages = self.stages[: None if rounds is None else max(1, sum(r <= rounds for r in self.rounds))]
        return Forest.weighted_sum(stages, np.ones(len(stages)))


def unavailable() -> str | None:
    """Why LightGBM cannot be loaded, or None if it can."""
    try:
        library()
    except Exception as error:  # A broken install can fail in any way, and `auto` must go on without it.
        return f"{type(error).__name__}: {error}"
    return None


def grow(
    recipe: Recipe,
    X: Matrix,
    y: Array,
    weight: Array | None,
    categorical: Sequence[int],
    *,
    seed: int,
    held_out: Matrix | None = None,
    merit: Callable[[Array], float] | None = None,
    rounds: int | None = None,
    threads: int = 1,
) -> Grown:
    """Boost one recipe. Scores are log odds.

    With `rounds`, grow that many. Otherwise grow up to the recipe's limit, and stop early once
    `merit`, called on the scores of `held_out` (higher is better), stops gaining.

    LightGBM keeps one thread count for the whole process, so calls that overlap must agree on `threads`.
    """
    last = recipe.most_rounds if rounds is None else max(int(rounds), 1)
    weight, shift = _within_class(y, weight)
    threads = threads if len(y) >= _ROWS_FOR_THREADS else 1
    settings = _FIXED | recipe.settings
    settings |= {"num_leaves": recipe.leaves_at(0), "seed": seed % 2**31, "num_threads": threads}
    stages: list[Forest] = []
    reached, history, verdicts = [0], [], []
    scores = np.zeros(0 if held_out is None else held_out.shape[0])
    if (kept := useful_columns(X, y, categorical)) is not None:
        X, categorical = X[:, kept], np.searchsorted(kept, categorical).tolist()
    problem = settings, X, y, weight, categorical
    with nullcontext(SymmetricBooster(*problem)) if recipe.symmetric else boosting(*problem) as booster:
        for checkpoint in [*(r for r in _GRID if r < last), last]:
            # LightGBM cannot resize when no column can be split.
            if recipe.leaves_at(checkpoint) > recipe.leaves_at(reached[-1]) and any(map(len, stages)):
                booster.resize(recipe.leaves_at(checkpoint))
            stage = booster.advance(checkpoint - reached[-1])
            stage.offset += 0.0 if stages else shift
            if kept is not None:
                stage.trees.column[:] = kept[stage.trees.column]
            reached.append(checkpoint)
            stages.append(stage)
            if held_out is not None:
                scores = scores + stage.score(held_out)
            history.append(scores)
            if merit is not None and held_out is not None and rounds is None:
                verdicts.append(merit(scores))
                if checkpoint >= recipe.least_rounds and _stalled(verdicts):
                    break
    return Grown(reached[1:], np.array(history), stages)


def _stalled(verdicts: list[float]) -> bool:
    """Whether the last two checkpoints both fall short of the mean of the two before.

    A tie is no evidence, and neither is failing to repeat one lucky verdict from long ago.
    """
    return len(verdicts) >= 4 and max(verdicts[-2:]) < sum(verdicts[-4:-2]) / 2


def _within_class(y: Array, weight: Array | None) -> tuple[Array | None, float]:
    """Weights that average 1 in each class, and the shift in log odds that makes up for the change.

    Leaves are regularised by their weight. Weights that undo a per-class sample would hide from
    them how many rows of the rarer class there really are.
    """
    if weight is None:
        return None, 0.0
    means = np.bincount(y, weight, minlength=2) / np.maximum(np.bincount(y, minlength=2), 1)
    means[means == 0] = 1.0
    within = weight / means[y.astype(int)]
    return None if np.allclose(within, 1.0) else within, float(np.log(means[1]) - np.log(means[0]))
