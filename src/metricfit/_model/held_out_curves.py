"""What a model keeps of its held-out scores, so that another threshold needs no data."""

from dataclasses import dataclass, replace

import numpy as np

from metricfit._saved import saved_array, saved_number
from metricfit._types import State
from metricfit.metrics._curve import Curve, bin_starts
from metricfit.metrics._formulas import steady

_SHARES = np.union1d(np.geomspace(1e-5, 1, 250), np.linspace(0, 1, 80))
_MASSES = ("scores", "pos", "neg", "pos_squares", "neg_squares")


@dataclass(frozen=True)
class HeldOutCurves:
    """Each is `compact`."""

    cuts: Curve  # It sets thresholds: by true class, with the saved model's ties.
    seen: Curve  # It gives the figures.
    corrected: Curve | None  # It gives those for the true labels.
    windows: list[Curve]  # One for each of the backtest's.
    widen: dict[str, float]  # The factor on each figure's standard error, before any drift.
    flips: tuple[float, float]  # The rates of wrong labels that thresholds allow for.
    total: float  # The weight of the whole table, of which a count of rows is a share.

    def to_state(self) -> State:
        curves = {name: _to_state(getattr(self, name)) for name in ("cuts", "seen", "corrected")}
        return vars(self) | curves | {"windows": list(map(_to_state, self.windows))}

    @classmethod
    def from_state(cls, state: State) -> "HeldOutCurves":
        tau_pos, tau_neg = (saved_number(rate, 0, 1) for rate in state["flips"])
        return cls(
            _from_state(state["cuts"]),
            _from_state(state["seen"]),
            state["corrected"] and _from_state(state["corrected"]),
            list(map(_from_state, state["windows"])),
            {str(key): saved_number(factor, 1e-3, 1e6) for key, factor in state["widen"].items()},
            (tau_pos, tau_neg),
            saved_number(state["total"], 1e-300, 1e300),
        )


def compact(curve: Curve, every: int = 1) -> Curve:
    """In about a thousand bins, which are narrowest at the top of the list; or in fewer."""
    totals = steady(curve.groups.tp), steady(curve.groups.fp)
    return replace(curve.binned(bin_starts(totals, _SHARES[::every])), own=None)


def _to_state(curve: Curve | None) -> State | None:
    if curve is None:
        return None
    return {
        "masses": np.array([getattr(curve, name) for name in _MASSES]),
        "unit": curve.unit,
        "amounts": curve.amounts,
    }


def _from_state(state: State) -> Curve:
    scores, pos, neg, pos_squares, neg_squares = saved_array(
        state["masses"], np.float64, len(_MASSES), None, largest=1e300
    )
    amounts = state["amounts"]
    if amounts is not None:
        amounts = saved_array(amounts, np.float64, 2, len(scores), largest=1e300)
    if (np.diff(scores) >= 0).any() or min(own.sum() for own in (pos, neg, pos_squares, neg_squares)) <= 0:
        raise ValueError("a curve of held-out scores is out of order, or lacks a class")
    return Curve(scores, pos, neg, pos_squares, neg_squares, saved_number(state["unit"], 0), None, amounts)
