"""Batches that always hold both classes."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from metricfit._errors import InputError, quote
from metricfit._types import Array
from metricfit.torch._inputs import positives


class BalancedBatchSampler(torch.utils.data.Sampler):
    """Batches of row numbers with a fixed number of positives. Give it to a DataLoader as `batch_sampler`.

    An epoch lasts until every row has been drawn. A class that runs out is shuffled and drawn again.

    Parameters
    ----------
    labels : tensor or array of shape (n,)
        0 and 1, -1 and 1, or False and True.
    batch_size : int
    positive_share : float
        The share of each batch that is positive. A batch holds at least one row of each class.
    random_state : int, optional
        By default the order follows `torch.manual_seed`. Each epoch has a new order.

    Examples
    --------
    >>> labels = [1, 0, 0, 0, 0, 0, 0]
    >>> sampler = BalancedBatchSampler(labels, batch_size=4, positive_share=0.25)
    >>> [sum(labels[row] for row in rows) for rows in sampler]
    [1, 1]
    """

    _classes: list[tuple[Array, int]]  # Each class's rows, and how many of them a batch holds.
    _rng: np.random.Generator | None

    def __init__(
        self, labels: Any, batch_size: int, *, positive_share: float = 0.5, random_state: int | None = None
    ) -> None:
        positive = positives(labels, "cpu").numpy()
        if positive.all() or not positive.any():
            raise InputError(
                f"Batches need both classes, but {positive.sum():,} of {len(positive):,} rows are positive."
            )
        if not isinstance(batch_size, Integral) or batch_size < 2:
            raise InputError(f"batch_size must be a whole number of 2 or more, not {quote(batch_size)}.")
        if not isinstance(positive_share, Real) or not 0 < positive_share < 1:
            raise InputError(f"positive_share must lie between 0 and 1, not {quote(positive_share)}.")
        if random_state is not None and (not isinstance(random_state, Integral) or random_state < 0):
            raise InputError(f"random_state must be a whole number of 0 or more, not {quote(random_state)}.")
        self.batch_size = int(batch_size)
        count = min(max(round(positive_share * self.batch_size), 1), self.batch_size - 1)
        self._classes = [
            (np.flatnonzero(positive), count),
            (np.flatnonzero(~positive), self.batch_size - count),
        ]
        self._rng = None if random_state is None else np.random.default_rng(random_state)

    def __len__(self) -> int:
        return max(-(-len(rows) // count) for rows, count in self._classes)

    def __iter__(self) -> Iterator[list[int]]:
        rng = self._rng or np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        drawn = []
        for rows, count in self._classes:
            needed = len(self) * count
            passes = rng.permuted(np.tile(rows, (-(-needed // len(rows)), 1)), axis=1)
            drawn.append(passes.ravel()[:needed].reshape(-1, count))
        # Shuffled within the batch too, so that a share of it, on one of several devices, is mixed.
        return (rows.tolist() for rows in rng.permuted(np.hstack(drawn), axis=1))
