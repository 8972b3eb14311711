"""Solver state and update rules, over plain arrays."""
