"""Wrong labels: how many there are, which they are, and what a measure would be without them."""

from metricfit.noise._functions import corrected, estimate_rates, flip, p_wrong

__all__ = ["corrected", "estimate_rates", "flip", "p_wrong"]
