"""Cutting a formula into smooth pieces, while proving that it is defined and continuous."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from metricfit._objectives.formula_parser import Step
from metricfit.consistency._symbolic.algebra import Sum, U, Undecided, number, rational
from metricfit.consistency._symbolic.intervals import exactly, to_float
from metricfit.consistency._symbolic.operations import Operations, Undefined
from metricfit.consistency._symbolic.signs import HALF_LINE, Cell, Point, Signs, on_parts


class SmoothPiece(NamedTuple):
    """An expression in u that equals the formula on a cell, its ends included."""

    cell: Cell
    value: Sum


class Hole(Exception):
    """The formula has no value somewhere. The message says where and why."""


def show_place(side: int, u: Fraction) -> str:
    return f"t = {to_float(exactly(side * u)):.6g}"


def half_line(signs: Signs, steps: Sequence[Step], side: int) -> list[SmoothPiece]:
    """The pieces of the formula at t = side·u, for u from 0 upward."""
    cells: list[tuple[Cell, list[Sum]]] = [(HALF_LINE, [])]
    for step in steps:
        signs.algebra.spend(10 * len(cells))
        cells = [
            (part, [*results, result])
            for cell, results in cells
            for part, result in on_parts(cell, partial(_step, signs, side, step, results))
        ]
    return [SmoothPiece(cell, results[-1]) for cell, results in cells]


def _step(signs: Signs, side: int, step: Step, results: list[Sum], cell: Cell) -> Sum:
    if not step.inputs:
        return signs.algebra.scale(U, side) if step.op == "t" else number(step.number)
    x, y = results[step.inputs[0]], results[step.inputs[-1]]
    try:
        result, nonzero = _apply(Operations(signs.algebra, partial(signs.on, cell=cell)), step.op, x, y)
    except Undefined as error:
        raise Hole(f"it {error} at {show_place(side, cell.inside())}") from None
    ends: list[Point] = [end for end in cell if end is not None]
    for end in ends:
        if nonzero is None or signs.at(nonzero, end):
            continue
        if step.op == "^" and rational(y) is None:
            raise Undecided
        cause = "takes the logarithm of zero" if step.op == "log" else "divides by zero"
        raise Hole(f"it {cause} at {show_place(side, end.low)}")
    return result


def _apply(operations: Operations, op: str, x: Sum, y: Sum) -> tuple[Sum, Sum | None]:
    """The result, and the operand that must not vanish at the ends of the cell."""
    algebra = operations.algebra
    if op == "+":
        return algebra.add(x, y), None
    if op == "-":
        return algebra.subtract(x, y), None
    if op == "*":
        return operations.multiply(x, y), None
    if op == "/":
        return operations.multiply(x, operations.power(y, Fraction(-1))), y
    if op == "exp":
        return operations.exp(x), None
    if op == "log":
        return operations.log(x), x
    if op == "max":
        return x if operations.sign(algebra.subtract(x, y)) >= 0 else y, None
    exponent = rational(y if algebra.varies(y) else algebra.expand(y))
    if exponent is not None:
        return operations.power(x, exponent), x if exponent < 0 else None
    sign = operations.sign(x)
    if sign < 0 and algebra.varies(y):
        raise Undefined("raises a negative number to a varying power")
    if sign <= 0:
        raise Undecided
    return operations.exp(operations.multiply(y, operations.log(x))), x
