"""Deciding, from the training rows, what each column is."""
