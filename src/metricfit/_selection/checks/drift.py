"""Without --time: whether a model of the earlier rows does on the latest what shuffled rows promise."""

from dataclasses import replace

from metricfit._errors import quote
from metricfit._findings import Finding
from metricfit._selection.checks.probe import Draw, Probe
from metricfit._selection.figures import HeldOut
from metricfit._selection.timeline import Timeline
from metricfit._selection.windows import spelled, windows
from metricfit.metrics._intervals import Estimate, errors_below, estimate, figure_at
from metricfit.metrics._measure import AUC
from metricfit.metrics._thresholds import Rule, choose_threshold

_LATEST = 0.25
# For each figure: the standard errors that a change must pass, and the part of the figure.
_CLEAR = {"auc": (2.3, 0.015), "precision": (2.6, 0.2), "flagged": (3.5, 0.3)}


def time_drift(probe: Probe, line: Timeline, flagged: float) -> list[Finding]:
    """`flagged` is the share of the rows that the model flags."""
    latest = windows(probe.rows, line.times, 1, share=_LATEST)
    forward = probe.draw(latest[0]) if latest else None
    shuffled = forward and probe.shuffled()
    if not (forward and shuffled):
        return []
    first = _held_out(shuffled, 0.0)
    cut = choose_threshold(Rule("top", min(max(flagged, 0.02), 0.5)), first.curve)
    promised, found = _figures(replace(first, cut=cut)), _figures(_held_out(forward, cut))
    if not any(_has_changed(name, promised[name], found[name]) for name in _CLEAR):
        return []

    def told(figures: dict[str, Estimate]) -> str:
        auc, precision, share = (figures[name].value for name in _CLEAR)
        return f"an AUC of {auc:.3f}, and flagged {share:.1%} at a precision of {precision:.0%}"

    start = spelled(float(line.times[latest[0].test].min()), line.dated)
    message = (
        f"The rows change along {quote(line.name)}, so these figures may not hold next month. A rough model "
        f"had {told(promised)} on shuffled rows. Trained on the rows before {str(start)[:10]}, it had "
        f"{told(found)} on the later ones. Add --time {quote(line.name)} for figures that allow for this."
    )
    return [Finding.warning("time-drift", message, [line.name])]


def _held_out(draw: Draw, cut: float) -> HeldOut:
    test = draw.test
    return HeldOut(test.y, draw.scores(), test.weight, test.group, {AUC.key: AUC}, cut, draw.seed)


def _figures(held: HeldOut) -> dict[str, Estimate]:
    widen = held.widening()
    at_cut = {
        name: figure_at(name, held.curve, held.cut, widen=widen[name]) for name in ("precision", "flagged")
    }
    return {"auc": estimate(AUC, held.curve, widen=widen[AUC.key]), **at_cut}


def _has_changed(name: str, promised: Estimate, found: Estimate) -> bool:
    """The share flagged may go wrong both ways."""
    errors, part = _CLEAR[name]
    higher, lower = (
        (found, promised) if name == "flagged" and found.value > promised.value else (promised, found)
    )
    return (
        errors_below(higher.as_dict(), lower.as_dict()) > errors
        and higher.value - lower.value > part * higher.value
    )
