"""Finding and verifying distributions on which a loss misses the best value of a measure."""
