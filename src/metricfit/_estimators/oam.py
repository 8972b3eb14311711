"""Online AUC maximisation with buffers, as a method to compare with."""

from typing import Any

from metricfit._errors import check_choice, checked_count
from metricfit._estimators.base import checked_number
from metricfit._estimators.linear import LinearClassifier, Stream
from metricfit._solvers.baselines.oam import OAM
from metricfit._solvers.result import LinearFit
from metricfit._solvers.streams.blocks import BlockStream, SampledStream, feed
from metricfit._types import Array, Matrix


class OAMClassifier(LinearClassifier):
    """Online AUC maximisation (Zhao, Hoi, Jin and Yang 2011), in one pass with `fit` or `partial_fit`.

    Each row takes a hinge step against a random buffer of the other class. It is here for
    comparison: `AUCClassifier` ranks better and needs no tuning. Unlike the paper, steps are taken
    in columns scaled to unit spread.

    Parameters
    ----------
    variant : {"seq", "gra"}, default="seq"
        "seq" steps on one pair after another; "gra" takes one gradient step on all of them.
    C : float, default=1e-4
        The size of the steps. They grow with the stream, so longer streams need a smaller C.
    buffer_size : int, default=100
        The rows kept of each class.
    pos_label : optional
        The positive class. By default it is `classes_[1]`.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the buffers.

    Examples
    --------
    >>> from metricfit.baselines import OAMClassifier
    >>> model = OAMClassifier().fit([[2.0], [0.0], [4.0], [1.0]], [1, 0, 1, 0])
    >>> model.predict([[0.5], [3.0]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        variant: str = "seq",
        *,
        C: float = 1e-4,
        buffer_size: int = 100,
        pos_label: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.variant = variant
        self.C = C
        self.buffer_size = buffer_size
        self.pos_label = pos_label
        self.random_state = random_state

    def _solve(self, X: Matrix, y: Array, weight: Array | None, *, alpha: Any, seed: int) -> LinearFit:
        return feed(self._blocks(X.shape[1], seed), X, y, weight, seed)

    def _has_stream(self) -> bool:
        return True

    def _new_stream(self, d: int, *, alpha: Any, seed: int) -> Stream:
        return SampledStream(self._blocks(d, seed), d, seed)

    def _blocks(self, d: int, seed: int) -> BlockStream:
        sequential = check_choice("variant", self.variant, ("seq", "gra")) == "seq"
        C, size = checked_number("C", self.C), checked_count("buffer_size", self.buffer_size)
        return BlockStream(OAM(d, sequential=sequential, C=C, buffer_size=size, seed=seed), d)
