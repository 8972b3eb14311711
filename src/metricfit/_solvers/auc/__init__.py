"""Linear solvers for AUC."""
