"""Consistency by experiment: learners on problems whose best classifier is known."""
