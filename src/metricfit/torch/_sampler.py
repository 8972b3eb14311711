"""Batches that always hold both classes."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import torch

from metricfit._errors import InputError, checked_count, checked_number, quote
from metricfit.torch._losses import positives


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
        By default the order follows `torch.manual_seed`. Each epoch has a new order. Several processes
        must share one order, so there the default is 0, and all must give the same.
    num_replicas, rank : int, optional
        The number of processes that share each epoch's batches, and this one's place among them. As in
        `DistributedSampler`, they default to those of the process group, if there is one. Give
        `num_replicas=1` if the rows or the batches are already divided by other means.

    Examples
    --------
    >>> labels = [1, 0, 0, 0, 0, 0, 0]
    >>> sampler = BalancedBatchSampler(labels, batch_size=4, positive_share=0.25)
    >>> [sum(labels[row] for row in rows) for rows in sampler]
    [1, 1]
    """

    _epoch: int | None = None

    def __init__(
        self,
        labels: Any,
        batch_size: int,
        *,
        positive_share: float = 0.5,
        random_state: int | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        positive = positives(labels, "cpu").numpy()
        if positive.all() or not positive.any():
            raise InputError(
                f"Batches need both classes, but {positive.sum():,} of {len(positive):,} rows are positive."
            )
        self.batch_size = checked_count("batch_size", batch_size, least=2)
        if checked_number("positive_share", positive_share) >= 1:
            raise InputError(f"positive_share must lie between 0 and 1, not {quote(positive_share)}.")
        if random_state is not None:
            checked_count("random_state", random_state, least=0)
        count = min(max(round(positive_share * self.batch_size), 1), self.batch_size - 1)
        # Each class's rows, and how many of them a batch holds.
        self._classes = [
            (np.flatnonzero(positive), count),
            (np.flatnonzero(~positive), self.batch_size - count),
        ]
        self.num_replicas, self.rank = _replicas_and_rank(num_replicas, rank)
        self._seed = 0 if random_state is None and self.num_replicas > 1 else random_state
        self._rng = None if self._seed is None else np.random.default_rng(self._seed)

    def set_epoch(self, epoch: int) -> None:
        """Make the order depend only on the seed and `epoch`, until the next call."""
        self._epoch = checked_count("epoch", epoch, least=0)

    def __len__(self) -> int:
        return max(-(-len(rows) // (count * self.num_replicas)) for rows, count in self._classes)

    def _generator(self) -> np.random.Generator:
        if self._epoch is None:
            return self._rng or np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        seed = torch.initial_seed() if self._seed is None else self._seed
        return np.random.default_rng([seed, self._epoch])

    def __iter__(self) -> Iterator[list[int]]:
        rng = self._generator()
        drawn = []
        for rows, count in self._classes:
            needed = len(self) * self.num_replicas * count
            passes = rng.permuted(np.tile(rows, (-(-needed // len(rows)), 1)), axis=1)
            drawn.append(passes.ravel()[:needed].reshape(-1, count))
        # Shuffled within the batch too, so that a share of it, on one of several devices, is mixed.
        batches = rng.permuted(np.hstack(drawn), axis=1)
        return (rows.tolist() for rows in batches[self.rank :: self.num_replicas])


def _replicas_and_rank(num_replicas: int | None, rank: int | None) -> tuple[int, int]:
    """The number of processes and this one's rank, from the process group where they are not given."""
    grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
    if num_replicas is None:
        num_replicas = torch.distributed.get_world_size() if grouped else 1
    num_replicas = checked_count("num_replicas", num_replicas)
    if rank is None and num_replicas == 1:
        rank = 0
    elif rank is None and grouped:
        rank = torch.distributed.get_rank()
    if not isinstance(rank, Integral) or not 0 <= rank < num_replicas:
        raise InputError(
            f"With num_replicas={num_replicas}, rank must be a whole number from 0 to {num_replicas - 1}, "
            f"not {quote(rank)}. Give both, or call torch.distributed.init_process_group first."
        )
    return num_replicas, int(rank)
