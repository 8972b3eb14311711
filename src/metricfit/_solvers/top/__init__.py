"""Linear solvers for the measures that look at the top of the list."""
