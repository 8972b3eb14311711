"""Using a trained model: one pass over new rows, and the commands that are built on it."""
