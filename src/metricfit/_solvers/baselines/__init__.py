"""Published online learners that ours are compared with."""
