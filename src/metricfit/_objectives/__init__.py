"""Objectives: a value and a gradient in the scores, each defined once."""
