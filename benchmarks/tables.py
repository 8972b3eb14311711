"""Printing benchmark results, and comparing paired runs."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import ttest_rel


def row(cells: Iterable[object], digits: int = 4) -> None:
    """Print one row of a Markdown table, at once, so that a long run shows its progress."""
    shown = (f"{c:.{digits}f}" if isinstance(c, float | np.floating) else str(c) for c in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def header(names: Sequence[str]) -> None:
    """Start a Markdown table."""
    print()
    row(names)
    row(["---"] * len(names))


def outcome(ours: ArrayLike, theirs: ArrayLike) -> str:
    """ "win", "tie" or "loss" for the first series, by a paired t-test at the 5% level."""
    gap = np.asarray(ours) - np.asarray(theirs)
    if not gap.any() or (np.ptp(gap) > 0 and ttest_rel(ours, theirs).pvalue >= 0.05):
        return "tie"
    return "win" if gap.mean() > 0 else "loss"
