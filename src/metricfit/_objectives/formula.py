"""A margin loss φ(t), given by name, by a formula in t, or as a Python function. No text is run as code."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from metricfit._errors import InputError, quote, suggest
from metricfit._types import Array

MAX_LENGTH = 1000
MAX_DEPTH = 50
MAX_EXPONENT = 300

NAMED_LOSSES = {
    "square": "(1 - t)^2",
    "exponential": "exp(-t)",
    "logistic": "log(1 + exp(-t))",
    "hinge": "max(0, 1 - t)",
    "squared_hinge": "max(0, 1 - t)^2",
    "q_norm_hinge": "max(0, 1 - t)^3",
    "absolute": "abs(1 - t)",
    "perceptron": "max(0, -t)",
    "modified_huber": "max(0, 1 - t)^2 - max(0, -1 - t)^2",
    "sigmoid": "1 / (1 + exp(t))",
    "ramp": "min(1, max(0, 1 - t))",
}
_BY_LETTERS = {name.replace("_", ""): name for name in NAMED_LOSSES} | {
    "squared": "square",
    "qnorm": "q_norm_hinge",
    "logloss": "logistic",
}

_ONE_ARGUMENT = ("exp", "log", "sqrt", "abs")
_FUNCTIONS = (*_ONE_ARGUMENT, "max", "min")
_ALLOWED = f"A formula may use t, e, numbers, + - * / ^, brackets and {', '.join(_FUNCTIONS)}."
_SPELLINGS = {"**": "^", "−": "-", "×": "*", "·": "*", "ln": "log"}
_TOKEN = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[A-Za-z_][A-Za-z_0-9]*|\*\*|\S")


class Step(NamedTuple):
    """One operation on the results of earlier steps. The last step is the formula's value.

    `op` is "t", "number", one of "+-*/^", "exp", "log" or "max". The rest is written with these.
    """

    op: str
    inputs: tuple[int, ...] = ()
    number: Fraction = Fraction(0)


class _Parser:
    """Recursive descent. Each method returns the position of its result among the steps."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [(_SPELLINGS.get(match[0], match[0]), match.start()) for match in _TOKEN.finditer(text)]
        self.tokens.append(("", len(text)))
        self.next = 0
        self.depth = 0
        self.steps: dict[Step, int] = {}

    def formula(self) -> tuple[Step, ...]:
        """The steps of the whole text. An error points at the place."""
        self.sum()
        if self.token == ")":
            self.fail('this ")" closes nothing. Remove it.')
        if self.token:
            self.unexpected("an operator such as *")
        return tuple(self.steps)

    @property
    def token(self) -> str:
        return self.tokens[self.next][0]

    def take(self, *options: str) -> str:
        token = self.token
        if token not in options:
            return ""
        self.next += 1
        return token

    def emit(self, op: str, *inputs: int, number: Fraction = Fraction(0)) -> int:
        return self.steps.setdefault(Step(op, inputs, number), len(self.steps))

    def negated(self, value: int) -> int:
        return self.emit("-", self.emit("number"), value)

    def sum(self) -> int:
        value = self.product()
        while op := self.take("+", "-"):
            value = self.emit(op, value, self.product())
        return value

    def product(self) -> int:
        value = self.power()
        while op := self.take("*", "/"):
            value = self.emit(op, value, self.power())
        return value

    def power(self) -> int:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it is nested too deeply; the limit is {MAX_DEPTH} levels. Simplify it.")
        if sign := self.take("+", "-"):
            value = self.negated(self.power()) if sign == "-" else self.power()
        else:
            value = self.atom()
            if self.take("^"):
                value = self.emit("^", value, self.power())
        self.depth -= 1
        return value

    def atom(self) -> int:
        if self.take("t"):
            return self.emit("t")
        if self.take("e"):
            return self.emit("exp", self.emit("number", number=Fraction(1)))
        if self.take("("):
            value = self.sum()
            self.expect(")")
            return value
        if name := self.take(*_FUNCTIONS):
            return self.call(name)
        if re.match(r"\.?[0-9]", self.token):
            return self.number()
        if re.match(r"[A-Za-z_]", self.token):
            whole = len(self.tokens) == 2 or "(" not in self.text
            hint = suggest(self.token, (*_FUNCTIONS, *(NAMED_LOSSES if whole else ())))
            hint = " Write the margin as t." if len(self.token) == 1 else hint
            named = f" Named losses: {', '.join(NAMED_LOSSES)}." if whole else ""
            self.fail(f"{quote(self.token)} is not a known name.{hint} {_ALLOWED}{named}")
        self.unexpected("a number, t or a function")

    def number(self) -> int:
        exponent = self.token.lower().partition("e")[2]
        # The written exponent is checked first: building 1e999999999 would take minutes.
        value = Fraction(self.token) if abs(int(exponent or 0)) <= MAX_LENGTH else None
        limit = Fraction(10) ** MAX_EXPONENT
        if value is None or (value and not 1 / limit <= value <= limit):
            self.fail(f"this number is past the limit of 1e-{MAX_EXPONENT} to 1e{MAX_EXPONENT}. Rescale it.")
        self.next += 1
        return self.emit("number", number=value)

    def call(self, name: str) -> int:
        self.expect("(")
        value = self.sum()
        if name not in _ONE_ARGUMENT:
            self.expect(",")
            value = self.extreme(name, value, self.sum())
            while self.take(","):
                value = self.extreme(name, value, self.sum())
        elif self.token == ",":
            self.fail(f"{name} takes one argument. Remove the others.")
        elif name == "sqrt":
            value = self.emit("^", value, self.emit("number", number=Fraction(1, 2)))
        elif name == "abs":
            value = self.emit("max", value, self.negated(value))
        else:
            value = self.emit(name, value)
        self.expect(")")
        return value

    def extreme(self, name: str, left: int, right: int) -> int:
        if name == "max":
            return self.emit("max", left, right)
        return self.negated(self.emit("max", self.negated(left), self.negated(right)))

    def expect(self, token: str) -> None:
        if not self.take(token):
            self.unexpected(quote(token))

    def unexpected(self, wanted: str) -> NoReturn:
        found = quote(self.token) if self.token else "the end"
        self.fail(f"expected {wanted}, but found {found}. {_ALLOWED}")

    def fail(self, cause: str) -> NoReturn:
        place = self.tokens[self.next][1]
        start = max(0, place - 40)
        shown = "".join(c if c.isprintable() else " " for c in self.text[start : place + 30])
        raise InputError(
            f"Loss formula, character {place + 1}: {cause}\n  {shown}\n  {' ' * (place - start)}^"
        )


def evaluate(steps: Sequence[Step], t: Array) -> tuple[Array, Array]:
    """The value and the slope at each t. At a kink the slope is the mean of both sides'.

    Both are NaN where the formula is not defined.
    """
    flat = t.ravel()
    with np.errstate(all="ignore"):
        value, slope = (np.array(np.broadcast_to(part, flat.shape)) for part in _run(steps, flat, np))
        # log(1 + exp(-t)) is about 1000 at t = -1000, though exp(1000) overflows.
        lost = ~(np.isfinite(value) & np.isfinite(slope))
        if lost.any():
            value[lost], slope[lost] = (part.plain() for part in _run(steps, flat[lost], _LogNumber))
    return value.reshape(t.shape), slope.reshape(t.shape)


def _run(steps: Sequence[Step], t: Array, kind: Any) -> tuple[Any, Any]:
    """Forward-mode differentiation. `kind` is NumPy, or `_LogNumber`, which has the same functions."""
    zero, one = kind.asarray(0.0), kind.asarray(1.0)
    results: list[tuple[Any, Any]] = []
    for step in steps:
        if step.op == "t":
            results.append((kind.asarray(t), one))
        elif step.op == "number":
            results.append((kind.asarray(float(step.number)), zero))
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
        tied = (da + db) * kind.asarray(0.5)
        value = kind.where(side < 0, b, kind.where(side >= 0, a, a + b))
        return value, kind.where(side > 0, da, kind.where(side < 0, db, tied))
    value, zero = a**b, kind.asarray(0.0)
    slope = kind.where(kind.sign(da) == 0, zero, b * a ** (b - kind.asarray(1.0)) * da)
    if np.any(kind.sign(db)):
        slope = slope + kind.where(kind.sign(value) == 0, zero, value * kind.log(a) * db)
    return value, slope


class _LogNumber:
    """Numbers held as a sign and the logarithm of their size."""

    def __init__(self, signs: Any, size: Any) -> None:
        self.signs = np.where(size == -np.inf, 0.0, np.where(np.isnan(size), np.nan, signs))
        self.size = size

    @classmethod
    def asarray(cls, value: Any) -> "_LogNumber":
        return cls(np.sign(value), np.log(np.abs(value)))

    @classmethod
    def where(cls, condition: Any, a: "_LogNumber", b: "_LogNumber") -> "_LogNumber":
        return cls(np.where(condition, a.signs, b.signs), np.where(condition, a.size, b.size))

    def plain(self) -> Array:
        return self.signs * np.exp(self.size)

    def sign(self) -> Array:
        return self.signs

    def exp(self) -> "_LogNumber":
        return _LogNumber(1.0, self.plain())

    def log(self) -> "_LogNumber":
        return _LogNumber.asarray(np.where(self.signs < 0, np.nan, self.size))

    def __add__(self, other: "_LogNumber") -> "_LogNumber":
        top = np.maximum(self.size, other.size)
        top = np.where(np.isfinite(top), top, 0.0)
        total = self.signs * np.exp(self.size - top) + other.signs * np.exp(other.size - top)
        return _LogNumber(np.sign(total), top + np.log(np.abs(total)))

    def __sub__(self, other: "_LogNumber") -> "_LogNumber":
        return self + _LogNumber(-other.signs, other.size)

    def __mul__(self, other: "_LogNumber") -> "_LogNumber":
        return _LogNumber(self.signs * other.signs, self.size + other.size)

    def __truediv__(self, other: "_LogNumber") -> "_LogNumber":
        return _LogNumber(self.signs / other.signs, self.size - other.size)

    def __pow__(self, other: "_LogNumber") -> "_LogNumber":
        # Rounding restores a whole exponent, which a negative base needs, after its trip through log.
        power = np.round(other.plain(), 12)
        return _LogNumber(self.signs**power, np.where(power == 0, 0.0, power * self.size))


@dataclass(frozen=True)
class Loss:
    """A loss of the margin t. It has `steps` if it came as text, and `function` otherwise."""

    text: str
    name: str | None = None
    steps: tuple[Step, ...] = ()
    function: Callable[[Any], Any] | None = None

    def value(self, t: ArrayLike) -> Array:
        """φ(t), in the shape of t; NaN where it is not defined."""
        margins = np.asarray(t, dtype=float)
        return _call(self.function, margins) if self.function else evaluate(self.steps, margins)[0]

    def derivative(self, t: ArrayLike) -> Array:
        """φ′(t), in the shape of t; at a kink, the mean of the slopes on both sides."""
        margins = np.asarray(t, dtype=float)
        if self.function is None:
            return evaluate(self.steps, margins)[1]
        step = 1e-6 * np.maximum(1.0, np.abs(margins))
        with np.errstate(all="ignore"):
            return (self.value(margins + step) - self.value(margins - step)) / (2 * step)

    def value_and_derivative(self, t: ArrayLike) -> tuple[Array, Array]:
        """Both at once, which for a formula costs no more than either."""
        if self.function is None:
            return evaluate(self.steps, np.asarray(t, dtype=float))
        return self.value(t), self.derivative(t)


LossLike: TypeAlias = str | Callable[[Any], Any] | Loss


def parse_loss(loss: LossLike) -> Loss:
    """Read a loss from its name, a formula in t, or a function of one number or of an array.

    Examples
    --------
    >>> parse_loss("max(0, 1 - t)^2").derivative([0.0, 2.0]).tolist()
    [-2.0, 0.0]
    """
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return Loss(getattr(loss, "__name__", type(loss).__name__), function=loss)
    if not isinstance(loss, str):
        raise InputError(
            f"loss cannot be {quote(loss)}. Give a formula in t, a function, "
            f"or one of: {', '.join(NAMED_LOSSES)}."
        )
    if len(loss) > MAX_LENGTH:
        raise InputError(
            f"The loss formula has {len(loss):,} characters; the limit is {MAX_LENGTH:,}. Shorten it."
        )
    name = _BY_LETTERS.get(re.sub(r"[\s_-]", "", loss.casefold())) if loss.strip()[:1].isalpha() else None
    text = NAMED_LOSSES[name] if name else loss
    return Loss(" ".join(text.split()), name, _Parser(text).formula())


def _call(function: Callable[[Any], Any], t: Array) -> Array:
    """Apply a user's function to the whole array, or number by number if it takes only those."""
    with np.errstate(all="ignore"):
        try:
            # Two or more entries, so that a function of one number fails instead of seeming to work.
            values = np.asarray(function(np.append(t, [0.0, 0.0])), dtype=float)
            if values.shape == (t.size + 2,):
                return values[:-2].reshape(t.shape)
        except (TypeError, ValueError):
            pass
        return np.array([_call_one(function, x) for x in t.ravel().tolist()]).reshape(t.shape)


def _call_one(function: Callable[[Any], Any], t: float) -> float:
    try:
        return float(function(t))
    except OverflowError:
        return np.inf
    except (ValueError, ZeroDivisionError):
        return np.nan
    except TypeError as error:
        raise InputError(
            f"The loss function must take the margin t and return one real number ({error})."
        ) from error
