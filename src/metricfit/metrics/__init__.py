"""Measures of a ranking or a decision, exact under ties and weights."""
