"""Which of the history columns to keep, by a backtest of rough models."""

import math
from functools import cache, reduce
from operator import or_

from metricfit._errors import listed
from metricfit._features.encoding import Encoding
from metricfit._features.rows import ColumnMask
from metricfit._findings import Finding
from metricfit._fit.probe import Probe, z_of_gain
from metricfit._fit.timeline import FEWEST_WINDOWS, Timeline, windows
from metricfit._history.recipe import Recipe
from metricfit._types import Array

_HELPS, _HARMS = 1.0, -2.0  # Standard errors.


def idle_history(
    recipe: Recipe, encoding: Encoding, probe: Probe, timeline: Timeline
) -> tuple[ColumnMask, list[Finding]]:
    """The groups of columns that clearly harm later rows, or that help neither alone nor beside the rest."""
    rows = probe.rows
    splits = windows(
        rows, timeline.times(rows), FEWEST_WINDOWS, share=timeline.tested_share(rows), delay=timeline.delay
    )
    draws, groups = [draw for split in splits if (draw := probe.draw(split))], recipe.groups()
    masks = [ColumnMask(tuple(map(encoding.slot, names))) for names in groups]

    @cache
    def losses(without: frozenset[int]) -> list[Array]:
        return [draw.losses(reduce(or_, (masks[at] for at in without), ColumnMask())) for draw in draws]

    def gain(group: int, without: frozenset[int]) -> float:
        """What a group adds to a model that lacks some others."""
        each = zip(losses(without | {group}), losses(without - {group}), draws)
        return sum(z_of_gain(a - b, draw.test) for a, b, draw in each) / math.sqrt(len(draws))

    every, idle = frozenset(range(len(groups))), frozenset[int]()
    for group in sorted(every) if draws else ():
        beside = gain(group, idle)
        if len(idle) + 1 < len(groups) and (
            beside < _HARMS or (beside < _HELPS and gain(group, every) < _HELPS)
        ):
            idle |= {group}
    names = [name for at in sorted(idle) for name in groups[at]]
    message = (
        f"Left out {len(names)} of the history columns, since no backtest favours them: {listed(names, 4)}."
    )
    mask = reduce(or_, (masks[at] for at in idle), ColumnMask())
    return mask, [Finding.info("idle-history", message, names)] if names else []
