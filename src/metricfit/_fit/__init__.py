"""`fit`, from a table to a model. Start at `pipeline.py`, which calls each stage in turn."""
