"""Establishing the shape of a formula on the whole real line."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from metricfit._objectives.formula import Loss, Step
from metricfit.consistency._algebra import (
    Algebra,
    Interval,
    Sum,
    U,
    Undecided,
    between,
    evident_sign,
    exactly,
    formula_value,
    lone,
    number,
    rational,
    sign_of,
    to_float,
)
from metricfit.consistency._signs import HALF_LINE, Cell, Operations, Point, Signs, Undefined, on_parts

# The work allowed for one question: a second or so.
_BUDGET = 1_500_000
_MAX_RANGES = 60
GAVE_UP = (Undecided, Undefined, RecursionError)


@dataclass
class Facts:
    """Each condition is True or False where that was established, and None where it is open."""

    defined: bool | None = None
    convex: bool | None = None
    calibrated: bool | None = None
    bounded_below: bool | None = None
    differentiable: bool | None = None
    non_increasing: bool | None = None
    quadratic: bool | None = None
    # These two are asked only of a loss that is not known to be convex.
    generally_calibrated: bool | None = None
    saturating: bool | None = None
    # For a condition that fails, a clause that says where.
    failures: dict[str, str] = field(default_factory=dict)

    def fail(self, condition: str, clause: str) -> None:
        setattr(self, condition, False)
        self.failures.setdefault(condition, clause)


class SmoothPiece(NamedTuple):
    """An expression in u that equals the formula on a cell, its ends included."""

    cell: Cell
    value: Sum


class Hole(Exception):
    """The formula has no value somewhere. The message says where and why."""


def _show_place(side: int, u: Fraction) -> str:
    return f"t = {to_float(exactly(side * u)):.6g}"


def _smooth_pieces(
    signs: Signs, steps: Sequence[Step], side: int, span: Cell = HALF_LINE
) -> list[SmoothPiece]:
    """The pieces of the formula at t = side·u, as u rises through `span`."""
    cells: list[tuple[Cell, list[Sum]]] = [(span, [])]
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
        raise Hole(f"it {error} at {_show_place(side, cell.inside())}") from None
    ends: list[Point] = [end for end in cell if end is not None]
    for end in ends:
        if nonzero is None or signs.at(nonzero, end):
            continue
        if step.op == "^" and rational(y) is None:
            raise Undecided
        cause = "takes the logarithm of zero" if step.op == "log" else "divides by zero"
        raise Hole(f"it {cause} at {_show_place(side, end.low)}")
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


class ProvedShape:
    """What the theorems and the searches need to know of a formula. Each half line is studied in u = |t|."""

    proved = True

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.facts = Facts()
        self.kinks: list[Point] = []  # Each k > 0 such that a convex loss has a kink at k or at -k.
        self._algebra = Algebra()
        self._signs = Signs(self._algebra)
        self._pieces: dict[int, list[SmoothPiece]] = {}
        self._slopes: dict[int, list[SmoothPiece]] = {}
        self._ask(self._cut_into_pieces)
        if self.facts.defined:
            self._ask(self._convex)
        if self.facts.convex:
            for question in (self._calibrated, self._non_increasing, self._bounded_below, self._quadratic):
                self._ask(question)
        elif self._slopes:
            self._ask(self._calibrated_by_slopes)
            if not self.facts.generally_calibrated:
                self._ask(self._calibrated_by_margin)
        if self.facts.generally_calibrated:
            for question in (self._non_increasing, self._bounded_below, self._saturating):
                self._ask(question)

    def allow(self) -> None:
        """Grant the budget for one more question. Past it, the other methods raise `Undecided`."""
        self._algebra.budget = _BUDGET

    def _ask(self, question: Callable[[], None]) -> None:
        self.allow()
        with suppress(*GAVE_UP):
            question()

    def _cut_into_pieces(self) -> None:
        try:
            self._pieces = {side: _smooth_pieces(self._signs, self.loss.steps, side) for side in (1, -1)}
        except Hole as hole:
            self.facts.fail("defined", str(hole))
        else:
            self.facts.defined = True

    def _convex(self) -> None:
        """Settle convexity: each piece must be convex, and the slope must not drop where pieces meet."""
        algebra, signs = self._algebra, self._signs
        self._slopes = {side: self._derivatives(pieces) for side, pieces in self._pieces.items()}
        jumps = self._jumps()
        bends = [(side, bend) for side, slopes in self._slopes.items() for bend in self._derivatives(slopes)]
        for side, point, jump in jumps:
            if jump < 0:
                return self.facts.fail("convex", f"its slope drops at {_show_place(side, point.low)}")
        # One point is enough to disprove convexity, and far cheaper than a failed proof.
        for side, (cell, bend) in bends:
            for u in (cell.inside(), cell.start.high + (cell.inside() - cell.start.high) / 2**40):
                if sign_of(algebra.enclose(bend, exactly(u))) < 0:
                    return self.facts.fail("convex", f"it bends downward at {_show_place(side, u)}")
        for (side, (cell, bend)), piece in zip(bends, self._pieces[1] + self._pieces[-1]):
            if self._convex_terms(piece.value):
                continue
            for part, sign in signs.pattern(bend, cell):
                if sign < 0:
                    place = _show_place(side, part.inside())
                    return self.facts.fail("convex", f"it bends downward at {place}")
        self.facts.convex = self.facts.differentiable = True
        for side, point, jump in jumps:
            if jump:
                self.facts.fail("differentiable", f"it has a kink at {_show_place(side, point.low)}")
        self.kinks = [point for _, point, jump in jumps if jump and point.low]

    def _derivatives(self, pieces: list[SmoothPiece]) -> list[SmoothPiece]:
        return [SmoothPiece(cell, self._algebra.derivative(value)) for cell, value in pieces]

    def _convex_terms(self, value: Sum) -> bool:
        """Whether each term is plainly convex, which spares a long sum its common denominator."""
        algebra = self._algebra
        bends = (algebra.derivative(algebra.derivative((term,))) for term in value)
        return all(evident_sign(algebra.reduced(bend)) in (0, 1) for bend in bends)

    def _jumps(self) -> list[tuple[int, Point, int]]:
        """Where pieces meet, with the sign of the change in slope."""
        algebra, signs = self._algebra, self._signs
        changes = [(1, HALF_LINE.start, algebra.add(self._start_slope(1), self._start_slope(-1)))]
        for side, slopes in self._slopes.items():
            for before, after in pairwise(slopes):
                point = after.cell.start
                right, left = signs.value_at(after.value, point), signs.value_at(before.value, point)
                changes.append((side, point, algebra.subtract(right, left)))
        return [(side, point, signs.of_constant(change)) for side, point, change in changes]

    def _start_slope(self, side: int) -> Sum:
        return self._signs.value_at(self._slopes[side][0].value, HALF_LINE.start)

    def _calibrated(self) -> None:
        right = self._start_slope(1)
        if self._signs.of_constant(self._algebra.add(right, self._start_slope(-1))):
            self.facts.fail("calibrated", "it has a kink at t = 0")
        elif self._signs.of_constant(right) >= 0:
            self.facts.fail("calibrated", "its slope at t = 0 is not negative")
        else:
            self.facts.calibrated = True

    def _calibrated_by_slopes(self) -> None:
        """If the loss falls from 0 no slower than it fell before, a small score beats φ(0) at any η > ½."""
        right = self._start_slope(1)
        change = self._algebra.add(right, self._start_slope(-1))
        if self._signs.of_constant(right) < 0 and self._signs.of_constant(change) <= 0:
            self._calibrated_by_level(self._exact(Fraction(0)))

    def _calibrated_by_margin(self) -> None:
        """If φ(u) < φ(-u), the score u beats their mean at any η > ½. Samples only suggest which u to try."""
        margins = np.geomspace(1e-9, 1e9, 1801)
        with np.errstate(all="ignore"):
            right, wrong = self.loss.value(margins), self.loss.value(-margins)
            best = np.where(right < wrong, right + wrong, np.inf).argmin()
        u = Fraction(f"{margins[best]:.3g}")
        if self._signs.of_constant(self._algebra.subtract(self._exact(u), self._exact(-u))) < 0:
            self._calibrated_by_level(self._risk(Fraction(1, 2), self._exact(u), self._exact(-u)))

    def _calibrated_by_level(self, level: Sum) -> None:
        """Given a level above the least risk H at every η > ½, prove that no negative margin costs less.

        A score -u of the wrong sign has the risk r·risk(u) + (1 - r)·φ(-u), where r = (1 - η)/η. That is
        then at least r·H + (1 - r)·level, which is above H, as the definition of calibration demands.
        """
        excesses = ((self._algebra.subtract(wrong, level), cell) for cell, wrong in self._pieces[-1])
        signs = (sign for excess in excesses for _, sign in self._signs.pattern(*excess))
        if self._well_above(Fraction(0), level) or all(sign >= 0 for sign in signs):
            self.facts.generally_calibrated = True

    def _non_increasing(self) -> None:
        pieces = [(side, piece) for side in (-1, 1) for piece in self._slopes[side]]
        # The slope of a convex function only grows, so the last piece settles this.
        for side, (cell, slope) in pieces[-1:] if self.facts.convex else pieces:
            for part, sign in self._signs.pattern(slope, cell):
                if side * sign > 0:
                    place = _show_place(side, part.inside())
                    return self.facts.fail("non_increasing", f"it rises at {place}")
        self.facts.non_increasing = True

    def _saturating(self) -> None:
        """Settle whether φ(t) + φ(-t) never grows with |t|."""
        for cell, right, wrong in self._both_sides():
            for part, sign in self._signs.pattern(
                self._algebra.derivative(self._algebra.add(right, wrong)), cell
            ):
                if sign > 0:
                    return self.facts.fail("saturating", f"that sum grows at {_show_place(1, part.inside())}")
        self.facts.saturating = True

    def _bounded_below(self) -> None:
        """Settle whether the right tail is bounded. Either proof of calibration has bounded the left one."""
        if not (self.facts.calibrated or self.facts.generally_calibrated):
            return
        algebra = self._algebra
        (cell, value), (_, slope) = self._pieces[1][-1], self._slopes[1][-1]
        tail = between(cell.inside(), float("inf"))
        ends_rising = self.facts.convex and self.facts.non_increasing is False
        if ends_rising or algebra.enclose(value, tail).a > float("-inf"):
            self.facts.bounded_below = True
        elif algebra.enclose(algebra.times(slope, U), tail).b < 0:
            self.facts.fail("bounded_below", "it falls without limit as t grows")
        else:
            # A slope that ends above -u^(-3/2) has a finite integral.
            *_, (_, last) = self._signs.pattern(algebra.add(slope, lone(0, Fraction(-3, 2))), cell)
            self.facts.bounded_below = True if last >= 0 else None

    def _quadratic(self) -> None:
        if not self.facts.differentiable or self.facts.non_increasing:
            self.facts.quadratic = False
            return
        algebra, signs = self._algebra, self._signs
        pieces = self._derivatives(self._slopes[1] + self._slopes[-1])
        first = signs.value_at(pieces[0].value, Point.of(pieces[0].cell.inside()))
        self.facts.quadratic = not any(algebra.reduced(algebra.subtract(bend, first)) for _, bend in pieces)

    def value(self, t: Fraction) -> Interval:
        """Bounds on φ(t)."""
        return self._bounds(exactly(t))

    def _bounds(self, t: Interval) -> Interval:
        steps = self.loss.steps
        self._algebra.spend(sum(250 if step.op in ("^", "exp", "log") else 25 for step in steps) // 2)
        return formula_value(steps, t)

    def slope(self, side: int, place: Point, toward: int) -> Interval:
        """Bounds on φ′ at t = side·place, to its right (`toward` 1) or to its left (-1)."""
        if place.high == 0:
            side = toward
        self._algebra.spend(5 * len(self._slopes[side]))
        for cell, slope in self._slopes[side]:
            if place == (cell.start if toward == side else cell.end):
                exact = self._signs.value_at(slope, place)
                return side * self._algebra.enclose(exact if self._signs.of_constant(exact) else ())
            if cell.start.high < place.low and (cell.end is None or place.high < cell.end.low):
                return side * self._algebra.enclose(slope, between(place.low, place.high))
        raise Undecided

    def best_on_left(self, share: Fraction, score: Fraction) -> bool:
        """Prove that risk(t) - risk(score) ≥ 0 for t > 0, where risk(t) = share·φ(t) + (1 - share)·φ(-t)."""
        lowest = self._risk(share, self._exact(score), self._exact(-score))
        return self._well_above(share, lowest) or all(
            sign >= 0
            for cell, right, wrong in self._both_sides()
            for _, sign in self._signs.pattern(
                self._algebra.subtract(self._risk(share, right, wrong), lowest), cell
            )
        )

    def _well_above(self, share: Fraction, level: Sum) -> bool:
        """Whether bounds on a few ranges show that share·φ(u) + (1 - share)·φ(-u) > level for all u ≥ 0."""
        least, pending = self._algebra.enclose(level), [HALF_LINE]
        if sign_of(self.value(Fraction(0)) - least) <= 0:
            return False
        for _ in range(_MAX_RANGES):
            cell = pending.pop()
            u = between(cell.start.low, cell.end.high if cell.end else float("inf"))
            risk = exactly(share) * self._bounds(u) + exactly(1 - share) * self._bounds(-u)
            if sign_of(risk - least) <= 0:
                middle = Point.of(cell.inside())
                pending += [Cell(middle, cell.end), Cell(cell.start, middle)]
            if not pending:
                return True
        return False

    def _exact(self, t: Fraction) -> Sum:
        constant = [Step("number", number=t) if step.op == "t" else step for step in self.loss.steps]
        return _smooth_pieces(self._signs, constant, 1)[0].value

    def _risk(self, share: Fraction, right: Sum, wrong: Sum) -> Sum:
        return self._algebra.add(self._algebra.scale(right, share), self._algebra.scale(wrong, 1 - share))

    def _both_sides(self) -> Iterator[tuple[Cell, Sum, Sum]]:
        """Cells that cover the half line, each with one expression for φ(u) and one for φ(-u)."""
        for cell, right in self._pieces[1]:
            for part, wrong in _smooth_pieces(self._signs, self.loss.steps, -1, cell):
                yield part, right, wrong
