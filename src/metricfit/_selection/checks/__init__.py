"""Experiments with rough models, which ask whether the figures will hold on the rows to come."""
