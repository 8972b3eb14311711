"""The training rows: a sample in memory, what is counted of them all, and ways back to the rest."""
