"""Reading tables of every format as typed batches."""
