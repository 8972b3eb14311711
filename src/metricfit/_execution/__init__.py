"""Where and how a pass over the rows runs: here or on Dask, with progress, spilling to disk."""
