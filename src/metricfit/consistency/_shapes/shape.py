"""What the theorems and the search for counterexamples need to know of a loss."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

from metricfit.consistency._symbolic.intervals import Interval
from metricfit.consistency._symbolic.signs import Point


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
    # For a condition that fails, a clause that says where.
    failures: dict[str, str] = field(default_factory=dict)

    def fail(self, condition: str, clause: str) -> None:
        setattr(self, condition, False)
        self.failures.setdefault(condition, clause)


class Shape(Protocol):
    """A loss, either proved (a formula) or only sampled (a function)."""

    proved: bool
    facts: Facts
    # The values k > 0 such that a convex loss has a kink at k or at -k.
    kinks: list[Point]

    def allow(self) -> None:
        """Grant the budget for one more question. Past it, the methods below raise `Undecided`."""

    def value(self, t: Fraction) -> Interval:
        """Bounds on φ(t)."""

    def slope(self, side: int, place: Point, toward: int) -> Interval:
        """Bounds on φ′ at t = side·place, to its right (`toward` 1) or to its left (-1)."""

    def best_on_left(self, share: Fraction, score: Fraction) -> bool:
        """Whether no a > 0 gives share·φ(a) + (1 - share)·φ(-a) a lower value than `score` does."""
