"""A formula's values and slopes on NumPy arrays, safe from overflow along the way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from metricfit._objectives.formula_parser import Step
from metricfit._types import Array


def evaluate(steps: Sequence[Step], t: Array) -> tuple[Array, Array]:
    """The value and the slope at each t. At a kink the slope is the mean of both sides'.

    Both are NaN where the formula is not defined.
    """
    flat = t.ravel()
    with np.errstate(all="ignore"):
        value, slope = (np.array(np.broadcast_to(part, flat.shape)) for part in _run(steps, flat, _Plain))
        # log(1 + exp(-t)) is about 1000 at t = -1000, though exp(1000) overflows.
        lost = ~(np.isfinite(value) & np.isfinite(slope))
        if lost.any():
            value[lost], slope[lost] = (part.plain() for part in _run(steps, flat[lost], _Wide))
    return value.reshape(t.shape), slope.reshape(t.shape)


def _run(steps: Sequence[Step], t: Array, kind: Any) -> tuple[Any, Any]:
    """Forward-mode differentiation in the numbers of `kind`."""
    zero, one = kind.of(0.0), kind.of(1.0)
    results: list[tuple[Any, Any]] = []
    for step in steps:
        if step.op == "t":
            results.append((kind.of(t), one))
        elif step.op == "number":
            results.append((kind.of(float(step.number)), zero))
        else:
            results.append(_apply(kind, step.op, *results[step.inputs[0]], *results[step.inputs[-1]]))
    return results[-1]


def _apply(kind: Any, op: str, a: Any, da: Any, b: Any, db: Any) -> tuple[Any, Any]:
    if op == "+":
        return a + b, da + db
    if op == "-":
        return a - b, da - db
    if op == "*":
        return a * b, da * b + a * db
    if op == "/":
        ratio = a / b
        return ratio, (da - ratio * db) / b
    if op == "exp":
        value = kind.exp(a)
        return value, value * da
    if op == "log":
        return kind.log(a), da / a
    if op == "max":
        side = kind.sign(a - b)
        tied = (da + db) * kind.of(0.5)
        return kind.where(side < 0, b, kind.where(side >= 0, a, a + b)), kind.where(
            side > 0, da, kind.where(side < 0, db, tied)
        )
    value, zero = a**b, kind.of(0.0)
    slope = kind.where(kind.sign(da) == 0, zero, b * a ** (b - kind.of(1.0)) * da)
    if np.any(kind.sign(db)):
        slope = slope + kind.where(kind.sign(value) == 0, zero, value * kind.log(a) * db)
    return value, slope


class _Plain:
    """Ordinary floating-point numbers."""

    of = staticmethod(np.asarray)
    exp = staticmethod(np.exp)
    log = staticmethod(np.log)
    sign = staticmethod(np.sign)
    where = staticmethod(np.where)


class _Wide:
    """Numbers held as a sign and the logarithm of their size."""

    def __init__(self, signs: Any, size: Any) -> None:
        self.signs = np.where(size == -np.inf, 0.0, np.where(np.isnan(size), np.nan, signs))
        self.size = size

    @classmethod
    def of(cls, value: Any) -> "_Wide":
        return cls(np.sign(value), np.log(np.abs(value)))

    @classmethod
    def where(cls, condition: Any, a: "_Wide", b: "_Wide") -> "_Wide":
        return cls(np.where(condition, a.signs, b.signs), np.where(condition, a.size, b.size))

    def plain(self) -> Array:
        return self.signs * np.exp(self.size)

    def sign(self) -> Array:
        return self.signs

    def exp(self) -> "_Wide":
        return _Wide(1.0, self.plain())

    def log(self) -> "_Wide":
        return _Wide.of(np.where(self.signs < 0, np.nan, self.size))

    def __add__(self, other: "_Wide") -> "_Wide":
        top = np.maximum(self.size, other.size)
        top = np.where(np.isfinite(top), top, 0.0)
        total = self.signs * np.exp(self.size - top) + other.signs * np.exp(other.size - top)
        return _Wide(np.sign(total), top + np.log(np.abs(total)))

    def __sub__(self, other: "_Wide") -> "_Wide":
        return self + _Wide(-other.signs, other.size)

    def __mul__(self, other: "_Wide") -> "_Wide":
        return _Wide(self.signs * other.signs, self.size + other.size)

    def __truediv__(self, other: "_Wide") -> "_Wide":
        return _Wide(self.signs / other.signs, self.size - other.size)

    def __pow__(self, other: "_Wide") -> "_Wide":
        # Rounding restores a whole exponent, which a negative base needs, after its trip through log.
        power = np.round(other.plain(), 12)
        return _Wide(self.signs**power, np.where(power == 0, 0.0, power * self.size))
