"""Forwards to `_curve` and `_intervals`, until its importers name those."""

from metricfit.metrics._curve import Outcomes
from metricfit.metrics._intervals import design_effects, paired_error, unthinned

__all__ = ["Outcomes", "design_effects", "paired_error", "unthinned"]
