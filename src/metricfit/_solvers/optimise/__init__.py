"""General minimisers, which know nothing of the measure."""
