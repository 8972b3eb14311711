"""Holding rows out, choosing among candidates, and estimating how the choice will do."""
