"""Reading a formula in t into a list of arithmetic steps. The text is never run as code."""

import re
from fractions import Fraction
from typing import NamedTuple, NoReturn

from metricfit._errors import InputError, quote, suggest

MAX_LENGTH = 1000
MAX_DEPTH = 50
MAX_EXPONENT = 300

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


def parse_formula(text: str, names: tuple[str, ...] = ()) -> tuple[Step, ...]:
    """Parse `text`, or raise an error that points at the place. `names` are offered for a misspelt word."""
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"The loss formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. Shorten it."
        )
    return _Parser(text, names).formula()


class _Parser:
    """Recursive descent. Each method returns the position of its result among the steps."""

    def __init__(self, text: str, names: tuple[str, ...]) -> None:
        self.text = text
        self.names = names
        self.tokens = [(_SPELLINGS.get(match[0], match[0]), match.start()) for match in _TOKEN.finditer(text)]
        self.tokens.append(("", len(text)))
        self.next = 0
        self.depth = 0
        self.steps: dict[Step, int] = {}

    def formula(self) -> tuple[Step, ...]:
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
            hint = suggest(self.token, (*_FUNCTIONS, *(self.names if whole else ())))
            hint = " Write the margin as t." if len(self.token) == 1 else hint
            named = f" Named losses: {', '.join(self.names)}." if whole and self.names else ""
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
