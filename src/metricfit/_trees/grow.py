"""Growing one tree model, stopped by the user's measure."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import numpy as np

from metricfit._clock import time_left
from metricfit._trees.booster import Booster, TreeRows, library
from metricfit._trees.boosters import Draws, in_memory, in_stages
from metricfit._trees.forest import Forest
from metricfit._trees.recipes import Recipe
from metricfit._types import Array, Matrix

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
    recipe: Recipe,
    rows: TreeRows | Draws,
    *,
    seed: int,
    held_out: Matrix | None = None,
    merit: Callable[[Array], float] | None = None,
    rounds: int | None = None,
    threads: int = 1,
    after: Grown | None = None,
) -> Grown:
    """Boost one recipe, from the start or `after` earlier growth. Scores are log odds.

    Grow up to `rounds`, by default the recipe's limit. Stop early once `merit`, called on the scores of
    `held_out` (higher is better), stops gaining, or at the deadline.
    """
    before, last = after or Grown(), rounds or recipe.most_rounds
    grown = Grown(list(before.rounds), list(before.held_out_scores), list(before.added), before.late)
    verdicts = []
    done = grown.rounds[-1] if after else 0
    scores = grown.held_out_scores[-1] if after else np.zeros(0 if held_out is None else held_out.shape[0])
    with _booster(recipe, rows, before.added, seed + done, threads) as booster:
        started, first, over = time.monotonic(), done, False
        for checkpoint in [*(r for r in CHECKPOINTS if done < r < last), last]:
            # If the end is out of reach, take the larger steps that would have come later.
            if merit is not None and done > first:
                grown.late |= (time.monotonic() - started) / (done - first) * (last - done) > time_left()
            size, pace = (_AHEAD * checkpoint, math.inf) if grown.late else (checkpoint, checkpoint)
            booster.retune(recipe.leaves_at(size), recipe.rate_at(pace))
            while done < checkpoint and not over:
                booster.boost()
                done += 1
                over = done < last and time_left() <= 0
            grown.late |= over
            grown.added.append(booster.hand_over())
            if held_out is not None:
                scores = scores + grown.added[-1].score(held_out)
            grown.rounds.append(done)
            grown.held_out_scores.append(scores)
            # Earlier verdicts could stop nothing.
            if merit is not None and 3 * checkpoint >= recipe.least_rounds:
                verdicts.append(merit(scores))
            if over or (checkpoint >= recipe.least_rounds and _stalled(verdicts)):
                break
    return grown


def _booster(
    recipe: Recipe, rows: TreeRows | Draws, so_far: Sequence[Forest], seed: int, threads: int
) -> AbstractContextManager[Booster]:
    if isinstance(rows, Draws):
        return in_stages(recipe, rows, so_far, seed, threads)
    start = Forest.total(so_far).score(rows.X) if so_far else None
    return in_memory(recipe, replace(rows, start=start), seed, threads)


def _stalled(verdicts: list[float]) -> bool:
    """Whether the last two checkpoints both fall short of the mean of the two before.

    A tie is no evidence, and neither is failing to repeat one lucky verdict from long ago.
    """
    return len(verdicts) >= 4 and max(verdicts[-2:]) < sum(verdicts[-4:-2]) / 2
