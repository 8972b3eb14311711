"""Checking a candidate counterexample from the loss's values alone, without the search's algebra."""

from fractions import Fraction
from functools import cache
from itertools import product
from math import isfinite

from metricfit.consistency._counterexamples.cases import Scores
from metricfit.consistency._counterexamples.search import PossibleCounterexample
from metricfit.consistency._results import Counterexample
from metricfit.consistency._shapes.shape import Shape
from metricfit.consistency._symbolic.intervals import Interval, exactly, to_float

_STEPS = [Fraction(10) ** k for k in (-9, -6, -3, -1, 0, 2)]
_NEAR = Fraction(1, 1000)


def verified(shape: Shape, candidate: PossibleCounterexample) -> Counterexample | None:
    """The counterexample, if its scores minimise the surrogate risk and fall short in the measure."""
    case, scores = candidate.case, candidate.scores
    value = cache(shape.value)

    def risk(at: Scores) -> Interval:
        return sum(exactly(term.weight) * value(Fraction(term.margin(at))) for term in case.terms)

    def rises(step: Fraction) -> list[Interval]:
        moved = ([f + step * m for f, m in zip(scores, move)] for move in case.moves())
        return [risk(other) - lowest for other in moved]

    lowest = risk(scores)
    if candidate.cause == "tie":
        holds = not any(rise.b < 0 for step in _STEPS for rise in rises(step * candidate.scale))
    elif candidate.cause == "wrong side":
        holds = not any((risk([f * -step for f in scores]) - lowest).b < 0 for step in _STEPS)
    else:
        # If no move of this size helps, a convex risk has a minimiser within one step per score.
        step = _NEAR * candidate.scale
        corners = product((-len(scores) * step, len(scores) * step), repeat=len(scores))
        holds = all(rise.a > 0 for rise in rises(step)) and all(
            case.evaluate([f + shift for f, shift in zip(scores, corner)]) == case.evaluate(scores)
            for corner in corners
        )
    best, reached = float(case.evaluate(case.bayes_scores)), float(case.evaluate(scores))
    minimiser = tuple(to_float(exactly(f)) for f in scores)
    printable = all(map(isfinite, minimiser)) and len(set(minimiser)) == len(set(scores))
    if not (holds and printable) or best == reached:
        return None
    surrogate = to_float(lowest)
    return Counterexample(
        case.measure, case.distribution, minimiser, surrogate if isfinite(surrogate) else None, best, reached
    )
