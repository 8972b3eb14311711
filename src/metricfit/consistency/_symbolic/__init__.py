"""Exact algebra and interval arithmetic on formulas."""
