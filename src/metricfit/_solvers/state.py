"""Checks on saved solver state. Kernels test no bounds, so nothing reaches them unchecked."""

import numpy as np

from metricfit._types import Array, State


def saved_array(
    state: State, name: str, shape: tuple[int | None, ...], *, least: float = -np.inf, finite: bool = True
) -> Array:
    """A float64 copy of `state[name]`. None in `shape` allows any length."""
    value = state.get(name) if isinstance(state, dict) else None
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu" or value.ndim != len(shape):
        raise ValueError(f"{name} is not an array of numbers with {len(shape)} axes")
    if any(wanted not in (None, found) for wanted, found in zip(shape, value.shape)):
        raise ValueError(f"{name} has shape {value.shape}, not {shape}")
    if not (value >= least).all() or (finite and not np.isfinite(value).all()):
        raise ValueError(f"{name} holds a value that is out of range")
    return np.array(value, dtype=np.float64, order="C")
