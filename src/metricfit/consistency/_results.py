"""Forwards to `_check`, until its importers name that."""

from metricfit.consistency._check import TASKS

__all__ = ["TASKS"]
