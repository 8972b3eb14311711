"""From files and frames to batches of typed columns, and back to files."""
