"""Finding files, and getting their bytes."""
